//! The adjoints of operations that take a closure. The closure is reversed as scalar code, in a `Map`.
//!
//! A scan computes `y[i] = f(y[i - 1], x[i])`. The cotangent of `y[i]` is its own, plus that of `y[i + 1]` times
//! the Jacobian of `f` in its first argument. That is a linear recurrence, and so a scan from the other end,
//! over pairs of a matrix and a vector. A reduction is the last element of a scan.

use super::Reverse;
use super::cotangent::Cotangent;
use crate::gradient::shorthand::wide;
use crate::{Builder, CompareOp, ElemType, Inst, Op, Result, Type, Value, Values};

/// Tiles of cotangents, where some may be absent.
type Dense = Vec<Option<Value>>;

/// What a closure gives its parameters, and the values that it captures, for each element.
struct Pulled {
    params: Dense,
    captured: Vec<(Value, Value)>,
}

impl Reverse<'_> {
    fn pull_through(
        &mut self,
        inst: &Inst,
        args: &[Value],
        seeds: &[Option<Value>],
    ) -> Result<Pulled> {
        let operands = Vec::from_iter(args.iter().chain(seeds.iter().flatten()).copied());
        let b = &mut self.r.b;
        let params =
            b.open(&Vec::from_iter(operands.iter().map(|&it| Type::scalar(b.kernel.elem(it)))));
        let mut given = params[args.len()..].iter();
        let mut seed = |seed: &Option<Value>| {
            seed.and_then(|_| given.next()).map(|&it| Cotangent::unless_zero(b, it))
        };
        let seeds = Vec::from_iter(seeds.iter().map(&mut seed));
        let (outer, was_in_closure) = (
            std::mem::take(&mut self.cotangents),
            std::mem::replace(&mut self.is_in_closure, true),
        );
        let (_, found) = self.reverse_region(inst.regions[0], &params[..args.len()], &seeds)?;
        let captured = std::mem::replace(&mut self.cotangents, outer);
        self.is_in_closure = was_in_closure;

        let b = &mut self.r.b;
        b.loc = inst.loc;
        let mut yields =
            Values::from_iter(found.iter().flatten().chain(captured.values()).map(|g| g.dense(b)));
        // A closure must yield something.
        yields.push(b.int(ElemType::I32, 0));
        let region = b.close(&yields);
        let op = if inst.op == Op::ForEach { Op::ForEach } else { Op::Map };
        let mut results = b.push(op, &operands, &[region]).into_iter();
        let params = found.iter().map(|g| g.as_ref().and_then(|_| results.next())).collect();
        Ok(Pulled { params, captured: captured.into_keys().zip(results).collect() })
    }

    fn give_dense(&mut self, value: Value, dense: Value) {
        let g = Cotangent::unless_zero(&mut self.r.b, dense);
        self.give(value, g);
    }

    pub(super) fn map(&mut self, inst: &Inst, seeds: &[Option<Cotangent>]) -> Result<()> {
        let dense =
            Dense::from_iter(seeds.iter().map(|g| g.as_ref().map(|g| g.dense(&mut self.r.b))));
        let Pulled { params, captured } =
            self.pull_through(inst, &self.r.get_all(&inst.args), &dense)?;
        let reached = inst.args.iter().zip(params).filter_map(|(&arg, g)| Some((arg, g?)));
        reached.chain(captured).for_each(|(value, g)| self.give_dense(value, g));
        Ok(())
    }

    /// A `Reduce` or a `Scan`.
    pub(super) fn fold(&mut self, inst: &Inst, seeds: &[Option<Cotangent>]) -> Result<()> {
        let (axis, reverse) = match inst.op {
            Op::Scan { axis, reverse } => (axis, reverse),
            Op::Reduce { axis, .. } => (axis, false),
            _ => unreachable!("it is a reduction or a scan"),
        };
        let (x, count) = (self.r.get_all(&inst.args), inst.args.len());
        let (shape, ahead) = (self.r.old.shape(inst.args[0]), if reverse { -1 } else { 1 });
        let scan = Inst { op: Op::Scan { axis, reverse }, ..inst.clone() };
        let y = self.r.copy(&scan, &x, &mut |r, inst, args| super::replayed(r, inst, args));
        let b = &mut self.r.b;
        let (positions, last) = (b.positions(shape, axis), (shape[axis] - 1) as f64);
        let [is_first, is_last] = if reverse { [last, 0.0] } else { [0.0, last] }
            .map(|end| b.test(CompareOp::Eq, positions, end));
        let mut own = |g: &Cotangent| match inst.op {
            Op::Reduce { .. } => g.clone().broadcast(b, shape).within(b, is_last, true).dense(b),
            _ => g.dense(b),
        };
        let own = Dense::from_iter(seeds.iter().map(|g| g.as_ref().map(&mut own)));
        // The first element has no predecessor, and the closure may not end on arbitrary values.
        let before = Vec::from_iter((0..count).map(|at| {
            let shifted = b.shifted(y[at], shape, axis, -ahead);
            b.select(is_first, x[at], shifted)
        }));
        let pairs = [&before[..], &x[..]].concat();

        // `slopes[i][j]` is that of the next `y[j]` with respect to `y[i]`.
        let mut slopes = vec![vec![None; count]; count];
        for j in (0..count).filter(|&j| self.is_live(inst.results[j])).collect::<Vec<_>>() {
            let mut unit = vec![None; count];
            unit[j] = Some(self.r.b.float(wide(self.r.old.elem(inst.results[j])), 1.0));
            let column = self.pull_through(inst, &pairs, &unit)?.params;
            for (row, slope) in slopes.iter_mut().zip(column) {
                row[j] = slope.map(|slope| self.r.b.shifted(slope, shape, axis, ahead));
            }
        }
        let total = solve(&mut self.r.b, slopes, own, Op::Scan { axis, reverse: !reverse }, shape);

        let b = &mut self.r.b;
        let but_first = |b: &mut Builder, g: Value, first: Option<Value>| {
            let first = first.unwrap_or_else(|| b.like(g, 0.0));
            b.select(is_first, first, g)
        };
        let later = Dense::from_iter(total.iter().map(|g| g.map(|g| but_first(b, g, None))));
        let Pulled { params, captured } = self.pull_through(inst, &pairs, &later)?;
        for (at, &arg) in inst.args.iter().enumerate() {
            let b = &mut self.r.b;
            let g = match (params[count + at], total[at]) {
                (Some(g), first) => but_first(b, g, first),
                (None, Some(first)) => b.only_if(is_first, first),
                (None, None) => continue,
            };
            self.give_dense(arg, g);
        }
        captured.into_iter().for_each(|(value, g)| self.give_dense(value, g));
        Ok(())
    }
}

/// Solves `total[k] = slopes[k] · total[k + 1] + own[k]` by a scan. Entries that are always zero are left out.
fn solve(
    b: &mut Builder,
    mut slopes: Vec<Dense>,
    mut own: Dense,
    scan: Op,
    shape: &[usize],
) -> Dense {
    let count = own.len();
    let all = slopes.iter().flatten().chain(&own).flatten();
    let elem = all.map(|&it| b.kernel.elem(it)).max().unwrap_or(ElemType::F32);
    let elems =
        Vec::from_iter((0..count).map(|i| {
            slopes[i].iter().chain([&own[i]]).flatten().next().map(|&it| b.kernel.elem(it))
        }));
    let zero = b.zeros(&Type::new(elem, shape));
    // Products of the matrices fill in what their paths reach.
    for via in 0..count {
        for i in (0..count).filter(|&i| slopes[i][via].is_some()).collect::<Vec<_>>() {
            let onward = slopes[via].clone();
            for (slope, onward) in slopes[i].iter_mut().zip(onward) {
                *slope = slope.or(onward.map(|_| zero));
            }
        }
    }
    for i in 0..count {
        own[i] = own[i].or((0..count).any(|j| slopes[i][j].and(own[j]).is_some()).then_some(zero));
    }
    // The vector is the last column of the matrix.
    let entry = |i: usize, j: usize| {
        if j == count { own[i] } else { slopes[i][j].filter(|_| own[j].is_some()) }
    };
    let cells = Vec::from_iter(
        (0..count)
            .flat_map(|i| (0..=count).map(move |j| (i, j)))
            .filter(|&(i, j)| entry(i, j).is_some()),
    );
    let args = Vec::from_iter(cells.iter().filter_map(|&(i, j)| entry(i, j)).map(|it| {
        let it = b.cast(it, elem);
        b.broadcast(it, shape)
    }));
    let region = b.region(&vec![Type::scalar(elem); 2 * cells.len()], |b, params| {
        let (earlier, later) = params.split_at(cells.len());
        let of = |side: &[Value], cell| cells.iter().position(|&it| it == cell).map(|at| side[at]);
        let mut combined = |&(i, j): &(usize, usize)| {
            let start =
                of(later, (i, j)).filter(|_| j == count).unwrap_or_else(|| b.float(elem, 0.0));
            let pairs = (0..count).filter_map(|via| of(later, (i, via)).zip(of(earlier, (via, j))));
            pairs.fold(start, |sum, (x, y)| {
                // A zero wins over a NaN, which may stem from a position that is masked.
                let (product, x, y) =
                    (b.mul(x, y), b.test(CompareOp::Ne, x, 0.0), b.test(CompareOp::Ne, y, 0.0));
                let is_live = b.and(x, y);
                let product = b.only_if(is_live, product);
                b.add(sum, product)
            })
        };
        cells.iter().map(&mut combined).collect()
    });
    let results = b.push(scan, &args, &[region]);
    let total =
        |i| Some(b.cast(results[cells.iter().position(|&it| it == (i, count))?], elems[i]?));
    (0..count).map(total).collect()
}
