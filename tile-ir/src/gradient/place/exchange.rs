//! Exchanges a loop with the grid axes that an addition ignores, so that one program owns each element.
//!
//! ```text
//! program (m, h): for n { d_k[h, n] += f(m, n) }     becomes     program (n, h): d_k[h, n] = sum over m of f(m, n)
//! ```
//!
//! The new loop visits the programs whose old loop would have reached this tile. Bounds that are affine in the
//! program's id, as causal ones are, are inverted. Any others become a branch.

use super::Destination;
use super::orient::orient;
use crate::gradient::analysis::{Atom, Nest, Sweep};
use crate::gradient::memory::{Memory, Size};
use crate::gradient::prune::settle;
use crate::*;

/// What becomes of an axis of the old grid.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Kept,
    Looped,
    /// The index on this axis of the tensor is the program's id over a number, as a shared head's is. The
    /// quotient goes into the grid, and the remainder into a loop.
    Grouped {
        axis: usize,
        by: Value,
        extent: Extent,
    },
}

/// Additions with equal exchanges share a kernel.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Exchange {
    pub repeat: InstId,
    /// That of the tensor's axis which the loop runs along.
    extent: Extent,
    fates: [Option<Fate>; 3],
}

impl Exchange {
    pub fn of(nest: &Nest, id: InstId) -> Option<Exchange> {
        let (kernel, access) = (nest.kernel, nest.access(id));
        let [along @ Sweep::Loop(repeat)] = nest.loops(id)[..] else { return None };
        let axes = &kernel.signature.tensors[access.tensor].axes;
        let axis = access.indices.iter().position(|&index| nest.shift(index, along) == Some(0))?;
        let carried = &kernel.regions[kernel.insts[repeat].regions[0]].params[1..];
        let needed = crate::uses::upstream(kernel, &steering(nest, id), |_| false);
        let mut inputs = needed
            .iter()
            .flat_map(|&it| crate::uses::inputs(kernel, &kernel.insts[it]))
            .chain(steering(nest, id));
        if !nest.is_aligned(repeat) || inputs.any(|input| carried.contains(&input)) {
            return None;
        }
        let fate = |grid: usize| {
            let following = Vec::from_iter((0..axes.len()).filter(|&it| {
                it != axis && nest.follow(&access.indices[it..=it], Sweep::Grid(grid))
            }));
            let quotient = following
                .first()
                .and_then(|&it| kernel.def(access.indices[it]))
                .filter(|it| it.op == Op::Binary(BinaryOp::Div));
            match (&following[..], quotient.map(|it| &it.args[..])) {
                ([], _) => Fate::Looped,
                (&[axis], Some(&[id, by]))
                    if nest.tile(Sweep::Grid(grid)) == Some(1)
                        && nest.shift(id, Sweep::Grid(grid)) == Some(0)
                        && nest.all(&[by]) == 0
                        && kernel.ty(by).is_scalar() =>
                {
                    Fate::Grouped { axis, by, extent: axes[axis] }
                }
                _ => Fate::Kept,
            }
        };
        let fates = [0, 1, 2].map(|grid| kernel.grid[grid].map(|_| fate(grid)));
        let kept = (0..3).filter(|&it| fates[it] == Some(Fate::Kept)).map(Sweep::Grid);
        let is_exchange = fates.contains(&Some(Fate::Looped));
        (is_exchange && nest.is_distinct(id, &Vec::from_iter(kept.chain([along]))))
            .then_some(Exchange { repeat, extent: axes[axis], fates })
    }

    /// The grid axes that become loops.
    pub fn looped(&self) -> Vec<Sweep> {
        (0..3)
            .filter(|&axis| self.fates[axis].is_some_and(|it| it != Fate::Kept))
            .map(Sweep::Grid)
            .collect()
    }

    /// The kernel that stores the sums of these additions.
    pub fn build(
        &self,
        nest: &Nest,
        sites: &[(InstId, Destination)],
        memory: &mut Memory,
    ) -> Result<Kernel> {
        let (old, mut r) = (nest.kernel, Rewriter::new(nest.kernel));
        let mut dim = |extent: Extent| memory.dim("positions", Size::Of(extent));
        let tile = nest.tile(Sweep::Loop(self.repeat)).unwrap_or(1);
        let mut grid = vec![GridAxis { dim: dim(self.extent), tile }];
        let mut ids = [None; 3];
        for (axis, sized) in old.grid.iter().enumerate() {
            grid.push(match (self.fates[axis], sized) {
                (Some(Fate::Kept), &Some(sized)) => sized,
                (Some(Fate::Grouped { extent, .. }), _) => GridAxis { dim: dim(extent), tile: 1 },
                _ => continue,
            });
            ids[axis] = Some(r.b.op(Op::ProgramId(grid.len() - 1), &[]));
        }
        memory.share(&mut r.b);
        r.b.kernel.grid = [0, 1, 2].map(|axis| grid.get(axis).copied());
        r.b.loc = old.insts[self.repeat].loc;
        let position = r.b.program_start(0, tile);
        r.bind(&old.regions[old.insts[self.repeat].regions[0]].params[..1], &[position]);

        // The axis on which the bounds depend goes innermost, where they can be inverted.
        let mut loops =
            Vec::from_iter((0..3).rev().filter(|&axis| self.looped().contains(&Sweep::Grid(axis))));
        loops.sort_by_key(|&axis| {
            (
                self.fates[axis] == Some(Fate::Looped),
                nest.follow(&old.insts[self.repeat].args[..2], Sweep::Grid(axis)),
            )
        });
        let mut writer =
            Writer { r, nest, exchange: self, sites, position, starts: [None; 3], ids };
        let places = Vec::from_iter(sites.iter().map(|&(id, _)| writer.place(id)));
        let shapes = sites.iter().map(|&(id, _)| old.ty(nest.access(id).values[0]));
        let zeros = Values::from_iter(shapes.map(|ty| writer.r.b.zeros(ty)));
        let sums = writer.loops(&loops, &zeros);
        for ((&(id, destination), place), sum) in sites.iter().zip(places).zip(sums) {
            writer.r.b.loc = old.insts[id].loc;
            destination.store(&mut writer.r.b, &place, sum);
        }
        orient(&settle(writer.r.b.finish("exchange")?)?)
    }
}

/// An addition's operands, and the conditions of the branches around it.
pub(super) fn steering(nest: &Nest, id: InstId) -> Vec<Value> {
    let around = nest.around(id).into_iter().map(|(parent, _)| &nest.kernel.insts[parent]);
    around
        .filter(|it| it.op == Op::If)
        .map(|it| it.args[0])
        .chain(nest.kernel.insts[id].args.clone())
        .collect()
}

struct Writer<'a> {
    r: Rewriter<'a>,
    nest: &'a Nest<'a>,
    exchange: &'a Exchange,
    sites: &'a [(InstId, Destination)],
    /// What the old loop's counter is now.
    position: Value,
    /// For each old grid axis whose loop is open, the first position of its tile.
    starts: [Option<Value>; 3],
    /// For each that is in the new grid, the program's id there.
    ids: [Option<Value>; 3],
}

impl Writer<'_> {
    /// Computes old values here. An axis whose loop is not open counts as at its start.
    fn computed(&mut self, values: &[Value]) -> Values {
        let (nest, starts, ids) = (self.nest, self.starts, self.ids);
        self.r.recompute(values, &[], &|_| true, &mut |r, inst, _| {
            let form = nest.form(*inst.results.first()?);
            let [(Atom::Program(axis), by)] = form.terms[..] else { return None };
            let (b, tile) = (&mut r.b, nest.tile(Sweep::Grid(axis))? as i64);
            let (base, by) = match (starts[axis], ids[axis]) {
                (Some(start), _) if by % tile == 0 => (start, by / tile),
                (Some(start), _) => (b.with(BinaryOp::Div, start, tile as f64), by),
                (None, id) => (id.unwrap_or_else(|| b.index(0)), by),
            };
            let scaled = b.with(BinaryOp::Mul, base, by as f64);
            let sum = b.with(BinaryOp::Add, scaled, form.constant as f64);
            Some(Values::from_elem(b.broadcast(sum, nest.kernel.shape(inst.results[0])), 1))
        })
    }

    fn place(&mut self, id: InstId) -> Values {
        let mut indices = self.computed(self.nest.access(id).indices);
        for (fate, id) in self.exchange.fates.into_iter().zip(self.ids) {
            if let (Some(Fate::Grouped { axis, .. }), Some(id)) = (fate, id) {
                indices[axis] = id;
            }
        }
        indices
    }

    /// Writes the loops over these axes, outermost first, and gives the sums after them.
    fn loops(&mut self, axes: &[usize], sums: &[Value]) -> Values {
        let Some(sized) = axes.first().and_then(|&axis| self.nest.kernel.grid[axis]) else {
            return sums.into();
        };
        let (axis, b) = (axes[0], &mut self.r.b);
        let (mut bounds, mut tests) =
            ([b.index(0), b.dim(sized.dim), b.index(sized.tile as i64)], Vec::new());
        if let (Some(Fate::Grouped { by, .. }), Some(group)) =
            (self.exchange.fates[axis], self.ids[axis])
        {
            let by = self.computed(&[by])[0];
            narrow_to_group(&mut self.r.b, &mut bounds, group, by);
        }
        if axes.len() == 1 {
            tests = self.narrow(axis, &mut bounds);
        }
        let params = self.r.b.open_loop(sums);
        self.starts[axis] = Some(params[0]);
        let next = if axes.len() > 1 {
            self.loops(&axes[1..], &params[1..])
        } else {
            self.add(&tests, &params[1..])
        };
        self.starts[axis] = None;
        self.r.b.loc = self.nest.kernel.insts[self.exchange.repeat].loc;
        self.r.b.close_loop(bounds, sums, &next)
    }

    /// Limits a loop to the programs whose old loop ran over this position. Gives the old bounds that it could
    /// not invert, each with the comparison that the position must pass.
    fn narrow(&mut self, axis: usize, bounds: &mut [Value; 3]) -> Vec<(CompareOp, Value)> {
        let (nest, args) = (self.nest, &self.nest.kernel.insts[self.exchange.repeat].args);
        let starts =
            nest.extremes(args[0], BinaryOp::Max).into_iter().map(|it| (CompareOp::Ge, it));
        let ends = nest.extremes(args[1], BinaryOp::Min).into_iter().map(|it| (CompareOp::Lt, it));
        let mut tests = Vec::new();
        for (test, bound) in starts.chain(ends) {
            let (form, own) = (nest.form(bound), Atom::Program(axis));
            let is_affine = form
                .terms
                .iter()
                .all(|it| it.0 == own || nest.movers(it.0) & nest.bit(Sweep::Grid(axis)) == 0);
            let slope = form.coefficient(own);
            let always_holds = match test {
                CompareOp::Ge => form.as_number().is_some_and(|start| start <= 0),
                _ => nest.is_extent(bound, self.exchange.extent),
            };
            if !is_affine || slope < 0 {
                tests.push((test, bound));
            } else if !always_holds {
                let (first, b) = (self.computed(&[bound])[0], &mut self.r.b);
                if slope == 0 {
                    let holds = b.compare(test, self.position, first);
                    bounds[1] = b.only_if(holds, bounds[1]);
                    continue;
                }
                // The bound passes the position in the program `(position - first) / slope + 1`.
                let gap = b.sub(self.position, first);
                let gap = b.with(BinaryOp::Add, gap, slope as f64);
                let gap = b.with(BinaryOp::Max, gap, 0.0);
                let program = b.with(BinaryOp::Div, gap, slope as f64);
                let passed = b.mul(program, bounds[2]);
                match test {
                    CompareOp::Ge => bounds[1] = b.min(bounds[1], passed),
                    _ => bounds[0] = b.max(bounds[0], passed),
                }
            }
        }
        tests
    }

    /// One iteration.
    fn add(&mut self, tests: &[(CompareOp, Value)], sums: &[Value]) -> Values {
        let (nest, mut sums) = (self.nest, Values::from(sums));
        let mut runs = self.r.b.truth(true);
        for &(test, bound) in tests {
            let bound = self.computed(&[bound])[0];
            let holds = self.r.b.compare(test, self.position, bound);
            runs = self.r.b.and(runs, holds);
        }
        let mut waiting = Vec::from_iter(0..sums.len());
        while let Some(&first) = waiting.first() {
            let around = nest.around(self.sites[first].0);
            let together = Vec::from_iter(
                waiting.extract_if(.., |at| nest.around(self.sites[*at].0) == around),
            );
            let branches =
                Vec::from_iter(around.into_iter().filter(|it| it.0 != self.exchange.repeat));
            let mut conditions = vec![runs];
            self.r.b.open(&[]);
            for (branch, arm) in branches {
                let (condition, b) =
                    (self.computed(&nest.kernel.insts[branch].args)[0], &mut self.r.b);
                conditions.push(if arm == 0 {
                    condition
                } else {
                    b.unary(UnaryOp::Not, condition)
                });
                b.open(&[]);
            }
            let terms = self.computed(&Vec::from_iter(
                together.iter().map(|&at| nest.access(self.sites[at].0).values[0]),
            ));
            let (before, b) =
                (Values::from_iter(together.iter().map(|&at| sums[at])), &mut self.r.b);
            let added =
                Values::from_iter(before.iter().zip(terms).map(|(&sum, term)| b.add(sum, term)));
            let after = conditions
                .into_iter()
                .rev()
                .fold(added, |next, condition| b.close_branch(condition, &next, &before));
            together.into_iter().zip(after).for_each(|(at, sum)| sums[at] = sum);
        }
        sums
    }
}

/// Limits a loop to the ids whose quotient by a number is `group`. A quotient by 0 is 0.
fn narrow_to_group(b: &mut Builder, bounds: &mut [Value; 3], group: Value, by: Value) {
    let (size, is_positive) = (b.unary(UnaryOp::Abs, by), b.test(CompareOp::Gt, by, 0.0));
    let (is_zero, is_first) = (b.test(CompareOp::Eq, by, 0.0), b.test(CompareOp::Eq, group, 0.0));
    let size = b.select(is_zero, bounds[1], size);
    bounds[0] = b.mul(group, size);
    let (end, exists) = (b.add(bounds[0], size), b.binary(BinaryOp::Or, is_positive, is_first));
    let end = b.min(end, bounds[1]);
    bounds[1] = b.only_if(exists, end);
}
