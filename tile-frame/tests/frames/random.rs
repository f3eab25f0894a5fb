//! Seeded random queries, against the reference. `TILE_FRAME_SEEDS` sets how many run on each device.

use super::reference::{self, Cell, Cell::*, Row, pick, rows_of, scale};
use super::*;
use DataType::{Boolean, Date32, Decimal128, Float64, Int8, Int32, Int64, UInt64, Utf8};
use fastrand::Rng;
use std::collections::BTreeSet;
use tile_frame::Scan;
use tile_frame::arrow_array::RecordBatchIterator;

const MOST: i128 = 10i128.pow(38) - 1;

/// The types, and the values that their columns draw from. Sums of these floats are exact.
fn pools() -> Vec<(DataType, String)> {
    let many = |step: i64| Vec::from_iter((-200..200).map(|it| (it * step).to_string())).join(", ");
    vec![
        (Boolean, "true, false".into()),
        (Int8, "-128, -1, 0, 1, 2, 127".into()),
        (Int32, many(1)),
        (Int64, many(10_000_000_019)),
        (Int64, "-9223372036854775808, -1, 0, 1, 4294967296, 9223372036854775807".into()),
        (UInt64, "0, 1, 2, 9223372036854775808, 18446744073709551615".into()),
        (Decimal128(9, 2), "-12.5, -1, 0, 0.01, 1, 2, 9999999.99".into()),
        (Decimal128(38, 3), "-1000000000000000000000000.001, -0.001, 0, 1, 18446744073709551.616, 18446744073709551.617".into()),
        (Float64, "-2.5, -0.0, 0.0, 0.25, 1, 1000".into()),
        (Float64, "-inf, -1, 0, 2, inf, NaN, -NaN".into()),
        (Date32, "1969-12-31, 1970-01-01, 2024-02-29".into()),
        (Utf8, "a, ab, b, Z, é, ö".into()),
    ]
}

fn table(rng: &mut Rng, prefix: &str, kinds: &[usize], most_rows: usize) -> RecordBatch {
    let rows = [0, 1, 9, most_rows / 3, most_rows, most_rows][rng.usize(..6)];
    let columns = kinds.iter().enumerate().map(|(at, &kind)| {
        let (dtype, pool) = pools().swap_remove(kind);
        let mut pool = Vec::from_iter(pool.split(", "));
        rng.shuffle(&mut pool);
        pool.truncate(rng.usize(1..2 * pool.len()));
        let nulls = [0.0, 0.0, 0.2, 0.2, 0.6, 1.0][rng.usize(..6)];
        let cells = (0..rows)
            .map(|_| if rng.f64() < nulls { "null" } else { pool[rng.usize(..pool.len())] });
        (format!("{prefix}{at}"), array(&dtype, &Vec::from_iter(cells).join(", ")))
    });
    RecordBatch::try_from_iter(columns).unwrap()
}

/// An expression, and its value in each row.
struct Formula {
    expr: Expr,
    dtype: DataType,
    cells: Vec<Cell>,
}

fn is_exact(dtype: &DataType) -> bool {
    dtype.is_numeric() && !dtype.is_floating()
}

fn fits(cell: &Cell, dtype: &DataType) -> bool {
    match (cell, dtype) {
        (&Exact(it), Int64) => i64::try_from(it).is_ok(),
        (&Exact(it), UInt64) => u64::try_from(it).is_ok(),
        (&Exact(it), _) => (-MOST..=MOST).contains(&it),
        _ => true,
    }
}

/// A frame, and the same table in plain Rust.
#[derive(Clone)]
struct Query {
    rng: Rng,
    frame: Frame,
    rows: Vec<Row>,
    steps: Vec<String>,
}

impl Query {
    fn new(mut rng: Rng, dev: &Device, prefix: &str, kinds: &[usize], most_rows: usize) -> Query {
        let batch = table(&mut rng, prefix, kinds, most_rows);
        Query {
            rng,
            frame: Frame::from_arrow(dev, &batch).unwrap(),
            rows: rows_of(&batch),
            steps: Vec::new(),
        }
    }

    fn column(&self, at: usize) -> Formula {
        let field = self.frame.schema().field(at).clone();
        let cells = self.rows.iter().map(|row| row[at].clone()).collect();
        Formula { expr: col(field.name()), dtype: field.data_type().clone(), cells }
    }

    fn some_columns(&mut self, counts: std::ops::Range<usize>) -> Vec<usize> {
        let mut all = Vec::from_iter(0..self.frame.names().len());
        self.rng.shuffle(&mut all);
        all.truncate(self.rng.usize(counts));
        all
    }

    fn names(&self, columns: &[usize]) -> Vec<&str> {
        columns.iter().map(|&at| self.frame.names()[at]).collect()
    }

    /// It gives none where the types do not go together, or a value would overflow.
    fn try_formula(&mut self, depth: usize) -> Option<Formula> {
        if depth == 0 {
            let at = self.some_columns(1..2)[0];
            return Some(self.column(at));
        }
        let [a, b] =
            [depth - 1, self.rng.usize(..depth)].map(|depth| self.formula(depth, |_| true));
        let (x, y, op) = (a.expr.clone(), b.expr.clone(), self.rng.usize(..11));
        let (is_alike, are_exact) = (a.dtype == b.dtype, is_exact(&a.dtype) && is_exact(&b.dtype));
        let most_scale = scale(&a.dtype).max(scale(&b.dtype));
        let aligned = |cell: &Cell, dtype| match cell {
            Exact(it) => it
                .checked_mul(10i128.pow(most_scale - scale(dtype)))
                .filter(|it| (-MOST..=MOST).contains(it))
                .map(Exact),
            other => Some(other.clone()),
        };
        let exact_type = |digits: u32| match (&a.dtype, &b.dtype) {
            (UInt64, UInt64) => UInt64,
            (a, b) if a.is_integer() && b.is_integer() => Int64,
            _ => Decimal128(38, digits as i8),
        };
        let (expr, dtype) = match op {
            0 | 1 if are_exact => (if op == 0 { x + y } else { x - y }, exact_type(most_scale)),
            2 if are_exact && most_scale < 7 => {
                (x * y, exact_type(scale(&a.dtype) + scale(&b.dtype)))
            }
            3 if is_alike && a.dtype == Float64 => (x - y, Float64),
            4 | 5 if is_alike || are_exact => (if op == 4 { x.lt(y) } else { x.eq(y) }, Boolean),
            6 | 7 if is_alike && a.dtype == Boolean => {
                (if op == 6 { x & y } else { x | !y }, Boolean)
            }
            8 if is_alike => (x.fill_null(y), a.dtype.clone()),
            9 if a.dtype == Boolean => (when(x).then(y).otherwise(None::<i32>), b.dtype.clone()),
            10 if self.rng.u8(..4) == 0 => (x.is_null(), Boolean),
            _ => return None,
        };
        let cell = |(p, q): (&Cell, &Cell)| {
            let (s, t) = (p.truth(), q.truth());
            let cell = match (op, aligned(p, &a.dtype)?, aligned(q, &b.dtype)?) {
                (6, ..) if s == Some(false) || t == Some(false) => Exact(0),
                (7, ..) if s == Some(true) || t == Some(false) => Exact(1),
                (6 | 7, ..) => Cell::of_truth(s.and(t).map(|_| op == 6)),
                (8, ..) => if p.is_null() { q } else { p }.clone(),
                (9, ..) => if s == Some(true) { q } else { &Null }.clone(),
                (10, ..) => Exact(p.is_null().into()),
                (_, Null, _) | (_, _, Null) => Null,
                (0, Exact(p), Exact(q)) => Exact(p.checked_add(q)?),
                (1, Exact(p), Exact(q)) => Exact(p.checked_sub(q)?),
                (2, ..) => match (p, q) {
                    (Exact(p), Exact(q)) => Exact(p.checked_mul(*q)?),
                    _ => unreachable!(),
                },
                (3, Float(p), Float(q)) => Float(p - q),
                (_, p, q) => Exact(if op == 4 { p < q } else { p == q }.into()),
            };
            fits(&cell, &dtype).then_some(cell)
        };
        let cells = a.cells.iter().zip(&b.cells).map(cell).collect::<Option<_>>()?;
        Some(Formula { expr, dtype, cells })
    }

    fn formula(&mut self, depth: usize, suits: fn(&DataType) -> bool) -> Formula {
        std::iter::repeat_with(|| self.try_formula(depth))
            .flatten()
            .find(|it| suits(&it.dtype))
            .unwrap()
    }

    fn filter(&mut self) {
        let depth = self.rng.usize(1..3);
        let Formula { expr, cells, .. } = self.formula(depth, |it| *it == Boolean);
        // The side with more rows, so that some are left for later steps.
        let count = |truth| cells.iter().filter(|it| it.truth() == Some(truth)).count();
        let kept = count(true) >= count(false);
        self.frame = self.frame.filter(if kept { expr } else { !expr }).unwrap();
        let mut cells = cells.iter();
        self.rows.retain(|_| cells.next().unwrap().truth() == Some(kept));
    }

    fn derive(&mut self) {
        let (depth, name) = (self.rng.usize(1..3), format!("d{}", self.rng.u32(..)));
        let Formula { expr, cells, dtype } = self.formula(depth, |_| true);
        self.frame = self.frame.with_columns([expr.alias(&name)]).unwrap();
        assert_eq!(self.frame.schema().field_with_name(&name).unwrap().data_type(), &dtype);
        self.rows.iter_mut().zip(cells).for_each(|(row, cell)| row.push(cell));
    }

    fn sort(&mut self, top: Option<usize>) {
        let keys = Vec::from_iter(
            self.some_columns(1..4).into_iter().map(|at| (at, self.rng.bool(), self.rng.bool())),
        );
        let by = Vec::from_iter(keys.iter().map(|&(at, falls, nulls_first)| {
            let key = self.column(at).expr;
            let key = if falls == top.is_some() {
                key
            } else if falls {
                key.desc()
            } else {
                key.asc()
            };
            if nulls_first { key.nulls_first() } else { key }
        }));
        self.frame =
            top.map_or_else(|| self.frame.sort(&by), |k| self.frame.top_k(k, &by)).unwrap();
        reference::sort(&mut self.rows, &keys);
        self.rows.truncate(top.unwrap_or(usize::MAX));
    }

    fn unique(&mut self, keys: &[usize]) {
        self.frame = self.frame.unique(&self.names(keys)).unwrap();
        let mut seen = BTreeSet::new();
        self.rows.retain(|row| seen.insert(pick(row, keys)));
    }

    fn join(&mut self) {
        let (pools, schema) = (pools(), self.frame.schema());
        let mut own = self.some_columns(1..3);
        own.retain(|&at| pools.iter().any(|it| it.0 == *schema.field(at).data_type()));
        let mut kinds = Vec::from_iter(own.iter().map(|&at| {
            let dtype = schema.field(at).data_type();
            let suits = |kind: &usize| {
                pools[*kind].0 == *dtype || pools[*kind].0.is_integer() && dtype.is_integer()
            };
            std::iter::repeat_with(|| self.rng.usize(..pools.len())).find(suits).unwrap()
        }));
        kinds.push(self.rng.usize(..pools.len()));
        let prefix = format!("r{}_", self.rng.u32(..));
        let mut right = Query::new(self.rng.fork(), self.frame.device(), &prefix, &kinds, 30);
        let keys = Vec::from_iter(0..own.len());
        if own.is_empty() || self.rows.len() > 3000 {
            return;
        }
        if self.rng.bool() {
            right.unique(&keys);
        }
        if self.rng.bool() {
            right.filter();
        }
        let how =
            [JoinType::Inner, JoinType::Left, JoinType::Semi, JoinType::Anti][self.rng.usize(..4)];
        self.frame =
            self.frame.join(&right.frame, &self.names(&own), &right.names(&keys), how).unwrap();
        self.rows = reference::join(&self.rows, &right.rows, [&own, &keys], &[keys.len()], how);
    }

    /// The last step. Half of them stream.
    fn group(&mut self) {
        let keys = self.some_columns(0..4);
        let groups = reference::groups(&self.rows, &keys);
        let (mut rows, mut exprs) = (Vec::from_iter(groups.keys().cloned()), vec![len()]);
        rows.iter_mut()
            .zip(groups.values())
            .for_each(|(row, group)| row.push(Exact(group.len() as i128)));
        type Method = fn(Expr) -> Expr;
        let methods: [(&str, Method); 7] = [
            ("count", Expr::count),
            ("n_unique", Expr::n_unique),
            ("min", Expr::min),
            ("max", Expr::max),
            ("sum", Expr::sum),
            ("mean", Expr::mean),
            ("var", |it| it.var(1)),
        ];
        for at in self.some_columns(1..5) {
            let Formula { expr, dtype, cells } = self.column(at);
            // A float cannot tell huge values apart, so their variance is all rounding.
            let is_huge = cells.iter().any(|it| matches!(it, Exact(it) if it.abs() > 1 << 45));
            let (name, method) = methods[self.rng.usize(
                ..if !dtype.is_numeric() {
                    4
                } else if is_huge {
                    6
                } else {
                    7
                },
            )];
            let result = if dtype.is_signed_integer() { Int64 } else { dtype.clone() };
            let cell = |group: &Vec<Row>| {
                let cell = reference::aggregate(
                    name,
                    &Vec::from_iter(group.iter().map(|it| it[at].clone())),
                    &dtype,
                );
                cell.filter(|it| name != "sum" || fits(it, &result))
            };
            if let Some(cells) = groups.values().map(cell).collect::<Option<Vec<_>>>() {
                rows.iter_mut().zip(cells).for_each(|(row, cell)| row.push(cell));
                exprs.push(method(expr).alias(&format!("{name} {at}")));
            }
        }
        let batch_rows = self.rng.bool().then(|| self.rows.len() / self.rng.usize(2..5));
        let (names, dev) = (self.names(&keys), self.frame.device());
        let grouped = match batch_rows {
            None => self.frame.group_by(names.clone()).agg(exprs),
            Some(rows) => {
                let batch = self.frame.to_arrow().unwrap();
                let reader = RecordBatchIterator::new([Ok(batch.clone())], batch.schema());
                Scan::batches(dev, reader).batch_rows(rows).group_by(names.clone()).agg(exprs)
            }
        };
        (self.frame, self.rows) = (grouped.unwrap().sort(names).unwrap(), rows);
    }

    fn step(&mut self) {
        let (step, k, keys) = (self.rng.usize(..9), self.rng.usize(..60), self.some_columns(1..4));
        self.steps.push(
            ["filter", "filter", "derive", "derive", "join", "join", "sort", "top_k", "unique"]
                [step]
                .into(),
        );
        match step {
            0 | 1 => self.filter(),
            2 | 3 => self.derive(),
            4 | 5 => self.join(),
            6 | 7 => self.sort((step == 7).then_some(k)),
            _ => self.unique(&keys),
        }
    }
}

#[test]
fn queries_agree_with_plain_rust() {
    let count = std::env::var("TILE_FRAME_SEEDS").ok().map(|it| it.parse().unwrap());
    for (first, dev) in (0..).step_by(1_000_000).zip(devices()) {
        // The driver compiles each query's kernels, and the simulator is slow to run them.
        let (usual, most_rows) = if dev.is_sim() {
            (8, 150)
        } else if dev.target().is_some() {
            (40, 3000)
        } else {
            (150, 150)
        };
        for seed in first..first + count.unwrap_or(usual) {
            let mut rng = Rng::with_seed(seed);
            let kinds = [(); 6].map(|()| rng.usize(..pools().len()));
            let mut query = Query::new(rng, &dev, "c", &kinds, most_rows);
            let agrees = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                (0..query.rng.usize(..5)).for_each(|_| query.step());
                if query.rng.bool() {
                    query.group();
                }
                let got = rows_of(&query.frame.to_arrow().unwrap());
                assert_eq!(got.len(), query.rows.len());
                for (got, want) in got.iter().zip(&query.rows) {
                    let is_close =
                        got.len() == want.len() && got.iter().zip(want).all(|(a, b)| a.is_close(b));
                    assert!(is_close, "got {got:?}, and not {want:?}");
                }
            }));
            assert!(
                agrees.is_ok(),
                "seed {seed} on {dev}: {:?} gives {:?}",
                query.steps,
                query.frame
            );
        }
    }
}
