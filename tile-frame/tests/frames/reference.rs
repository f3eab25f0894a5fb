//! Tables and their operations in plain Rust.

use super::*;
use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use tile_frame::arrow_array::cast::AsArray;
use tile_frame::arrow_array::types::{Decimal128Type, Float64Type};

#[derive(Clone, Debug)]
pub enum Cell {
    /// A boolean, an integer, a date, or a decimal without its point.
    Exact(i128),
    Float(f64),
    Text(String),
    Null,
}

use Cell::*;

/// Nulls are last, and NaN is before them.
impl Ord for Cell {
    fn cmp(&self, other: &Cell) -> Ordering {
        match (self, other) {
            (Exact(a), Exact(b)) => a.cmp(b),
            (Float(a), Float(b)) => a.partial_cmp(b).unwrap_or(a.is_nan().cmp(&b.is_nan())),
            (Text(a), Text(b)) => a.cmp(b),
            _ => self.is_null().cmp(&other.is_null()),
        }
    }
}

impl PartialOrd for Cell {
    fn partial_cmp(&self, other: &Cell) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Cell {
    fn eq(&self, other: &Cell) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Cell {}

pub fn scale(dtype: &DataType) -> u32 {
    if let DataType::Decimal128(_, scale) = dtype { *scale as u32 } else { 0 }
}

impl Cell {
    pub fn is_null(&self) -> bool {
        matches!(self, Null)
    }

    pub fn truth(&self) -> Option<bool> {
        (!self.is_null()).then(|| *self == Exact(1))
    }

    pub fn of_truth(truth: Option<bool>) -> Cell {
        truth.map_or(Null, |it| Exact(it.into()))
    }

    pub fn float(&self, dtype: &DataType) -> f64 {
        match *self {
            Exact(value) => value as f64 / 10f64.powi(scale(dtype) as i32),
            Float(value) => value,
            _ => panic!("{self:?} is no number"),
        }
    }

    pub fn is_close(&self, other: &Cell) -> bool {
        self == other
            || matches!((self, other), (Float(a), Float(b)) if (a - b).abs() <= 1e-9 * b.abs())
    }
}

pub type Row = Vec<Cell>;

pub fn rows_of(batch: &RecordBatch) -> Vec<Row> {
    let column = |array: &ArrayRef| -> Vec<Cell> {
        let cast = |array: &ArrayRef, dtype| arrow_cast::cast(array, &dtype).unwrap();
        let exact = |array: &ArrayRef| {
            let array = cast(array, DataType::Decimal128(38, scale(array.data_type()) as i8));
            array.as_primitive::<Decimal128Type>().iter().map(|it| it.map_or(Null, Exact)).collect()
        };
        match array.data_type() {
            DataType::Utf8 => array
                .as_string::<i32>()
                .iter()
                .map(|it| it.map_or(Null, |it| Text(it.into())))
                .collect(),
            DataType::Float64 => array
                .as_primitive::<Float64Type>()
                .iter()
                .map(|it| it.map_or(Null, Float))
                .collect(),
            DataType::Boolean | DataType::Date32 => exact(&cast(array, DataType::Int32)),
            _ => exact(array),
        }
    };
    let columns = Vec::from_iter(batch.columns().iter().map(column));
    (0..batch.num_rows()).map(|row| columns.iter().map(|it| it[row].clone()).collect()).collect()
}

pub fn pick(row: &Row, columns: &[usize]) -> Row {
    columns.iter().map(|&at| row[at].clone()).collect()
}

/// Each key is a column, whether it falls, and whether its nulls go first.
pub fn sort(rows: &mut [Row], keys: &[(usize, bool, bool)]) {
    rows.sort_by(|a, b| {
        keys.iter().fold(Ordering::Equal, |order, &(at, falls, nulls_first)| {
            let is_turned = if a[at].is_null() || b[at].is_null() { nulls_first } else { falls };
            order.then(if is_turned { b[at].cmp(&a[at]) } else { a[at].cmp(&b[at]) })
        })
    });
}

pub fn groups(rows: &[Row], keys: &[usize]) -> BTreeMap<Row, Vec<Row>> {
    let mut groups = BTreeMap::from_iter(keys.is_empty().then(|| (Vec::new(), Vec::new())));
    rows.iter().for_each(|row| groups.entry(pick(row, keys)).or_default().push(row.clone()));
    groups
}

/// It gives none for a sum that does not fit 128 bits.
pub fn aggregate(name: &str, cells: &[Cell], dtype: &DataType) -> Option<Cell> {
    let cells = Vec::from_iter(cells.iter().filter(|it| !it.is_null()));
    let (count, floats) = (cells.len() as f64, || cells.iter().map(|it| it.float(dtype)));
    let exact =
        |sum: i128, cell: &&Cell| if let Exact(it) = cell { sum.checked_add(*it) } else { None };
    Some(match name {
        "count" => Exact(cells.len() as i128),
        "n_unique" => Exact(BTreeSet::from_iter(&cells).len() as i128),
        _ if cells.len() <= usize::from(name == "var") => Null,
        "min" => (*cells.iter().min()?).clone(),
        "max" => (*cells.iter().max()?).clone(),
        "sum" if dtype.is_floating() => Float(floats().sum()),
        "sum" => Exact(cells.iter().try_fold(0, exact)?),
        "mean" => Float(
            aggregate("sum", &Vec::from_iter(cells.iter().copied().cloned()), dtype)?.float(dtype)
                / count,
        ),
        _ => {
            let shifted = || floats().map(|it| it - cells[0].float(dtype));
            let mean = shifted().sum::<f64>() / count;
            Float(shifted().map(|it| (it - mean).powi(2)).sum::<f64>() / (count - 1.0))
        }
    })
}

/// It gives the right side's columns `others` too.
pub fn join(
    left: &[Row],
    right: &[Row],
    keys: [&[usize]; 2],
    others: &[usize],
    how: JoinType,
) -> Vec<Row> {
    let (groups, mut joined) = (groups(right, keys[1]), Vec::new());
    for row in left {
        let key = pick(row, keys[0]);
        let partners = groups.get(&key).filter(|_| !key.iter().any(Cell::is_null));
        match (how, partners) {
            (JoinType::Semi, Some(_)) | (JoinType::Anti, None) => joined.push(row.clone()),
            (JoinType::Left, None) => joined.push([row.clone(), vec![Null; others.len()]].concat()),
            (JoinType::Inner | JoinType::Left, Some(partners)) => {
                joined.extend(partners.iter().map(|it| [row.clone(), pick(it, others)].concat()));
            }
            _ => {}
        }
    }
    joined
}
