//! Loads and stores. No lane reaches memory unless its mask is true and its indices are in range.
//!
//! Adjacent elements are one vector access, which has no mask where a scalar test shows that all its
//! lanes are in. The loads of one step share that branch, and masks are computed only behind it. Other
//! elements are gathered or scattered.

use super::Lowering;
use super::element::long_axes;
use super::lanes::{Lanes, Point};
use super::nest::last_axis;
use crate::mlir::emit::Val;
use tile_ir::{Access, BinaryOp, CompareOp, Id, Inst, Op};

pub struct Tensor<'c> {
    /// All from its lowest element to its highest.
    pub memory: Val<'c>,
    /// The offset of element 0.
    pub origin: Val<'c>,
    /// The extent and the stride of each axis.
    pub axes: Vec<(Val<'c>, Val<'c>)>,
}

/// The elements that one step of an access names.
pub struct Reach<'c> {
    pub memory: Val<'c>,
    pub offsets: Lanes<'c>,
    pub mask: Lanes<'c>,
    /// Whether an index varies on an axis whose stride is 1.
    may_be_adjacent: bool,
}

/// An access to adjacent elements.
#[derive(Clone, Copy)]
pub struct Run<'c> {
    memory: Val<'c>,
    first: Val<'c>,
    /// True only if all its lanes are in.
    is_whole: Val<'c>,
}

impl<'a, 'c> Lowering<'a, 'c> {
    pub(super) fn access(&self, inst: &'a Inst) -> Access<'a> {
        self.kernel.access(inst).expect("the instruction names a tensor")
    }

    /// The axis of a tile along which an access may reach adjacent elements.
    pub(super) fn access_grain(&self, inst: &Inst) -> Option<usize> {
        let access = self.kernel.access(inst)?;
        let axes = access.indices.iter().zip(&self.params.tensors[access.tensor.index()].axes);
        let unit = axes.filter(|(_, (_, stride))| stride.as_int() == Some(1));
        unit.filter_map(|(&index, _)| long_axes(self.shape(index)).next_back()).max()
    }

    pub(super) fn reach(&mut self, access: &Access, point: &Point<'c>) -> Reach<'c> {
        let (e, Tensor { memory, origin, axes }) =
            (self.e, &self.params.tensors[access.tensor.index()]);
        let (memory, mut offsets, axes) = (*memory, Lanes::from(*origin), axes.clone());
        let (mut mask, mut may_be_adjacent) = (self.element(access.mask, point), false);
        for (&index, (extent, stride)) in access.indices.iter().zip(axes) {
            let index = self.element(index, point);
            let in_range =
                index.unsigned().compare(e, CompareOp::Lt, Lanes::from(extent).unsigned());
            mask = mask.apply(e, BinaryOp::And, in_range);
            offsets = offsets.apply(e, BinaryOp::Add, index.apply(e, BinaryOp::Mul, stride.into()));
            may_be_adjacent |= index.val.lanes > 1 && stride.as_int() == Some(1);
        }
        Reach { memory, offsets, mask, may_be_adjacent }
    }

    /// The access as a run, if it is one. Its masked path computes operands again, so they must not
    /// come from fused loads.
    pub(super) fn as_run(&mut self, inst: &'a Inst, point: &Point<'c>) -> Option<Run<'c>> {
        let access = self.access(inst);
        let fill = access.values.first().filter(|_| matches!(inst.op, Op::Load(_)));
        let mut operands = access.indices.iter().chain([&access.mask]).chain(fill);
        if point.lanes == 1 || operands.any(|&operand| self.has_loads(operand)) {
            return None;
        }
        let Reach { memory, offsets, mask, .. } = self.reach(&access, point);
        let (first, 1) = offsets.line? else { return None };
        Some(Run { memory, first, is_whole: mask.all? })
    }

    /// Gives `take` the first offset of an access whose lanes are adjacent, or else each lane's.
    fn take_path(
        &self,
        reach: &Reach<'c>,
        lanes: usize,
        take: impl Fn(Val<'c>) -> Vec<Val<'c>>,
    ) -> Vec<Val<'c>> {
        let (e, offsets) = (self.e, self.e.splat(reach.offsets.val, lanes));
        match reach.offsets.line {
            Some((first, 1)) => take(first),
            None if reach.may_be_adjacent => {
                let first = e.pick(offsets, offsets, [0]);
                let strays = e.compare(CompareOp::Ne, offsets, e.count_from(first, lanes));
                e.branch(e.any(strays), |is_apart| take(if is_apart { offsets } else { first }))
            }
            _ => take(offsets),
        }
    }

    pub(super) fn load(&mut self, inst: &'a Inst, point: &Point<'c>) -> Val<'c> {
        match self.as_run(inst, point) {
            Some(run) => self.load_runs(&[(inst, point.clone(), run)])[0],
            None => self.load_masked(inst, point),
        }
    }

    /// Loads several runs behind one test that all are whole.
    pub(super) fn load_runs(&mut self, runs: &[(&'a Inst, Point<'c>, Run<'c>)]) -> Vec<Val<'c>> {
        let e = self.e;
        let are_whole = runs.iter().fold(e.truth(true), |all, (.., run)| e.and(all, run.is_whole));
        e.branch(are_whole, |are_whole| {
            let load = |(inst, point, run): &(&'a Inst, Point<'c>, Run<'c>)| match runs.len() {
                _ if are_whole => {
                    let elem = self.kernel.elem(inst.results[0]);
                    e.bitcast(e.load(run.memory, run.first, point.lanes), elem)
                }
                1 => self.load_masked(inst, point),
                _ => self.load_runs(&[(inst, point.clone(), *run)])[0],
            };
            runs.iter().map(load).collect()
        })
    }

    fn load_masked(&mut self, inst: &'a Inst, point: &Point<'c>) -> Val<'c> {
        let (e, access) = (self.e, self.access(inst));
        let (reach, fill) = (self.reach(&access, point), self.element(access.values[0], point).val);
        let (memory, mask, offsets) = (reach.memory, reach.mask.val, reach.offsets.val);
        let (elem, fill, lanes) = (fill.elem, e.bitcast(fill, memory.elem), offsets.lanes);
        let loaded = if lanes == 1 {
            let one = e.branch(e.any(mask), |is_read| {
                vec![if is_read { e.load(memory, offsets, 1) } else { e.int(memory.elem, 0) }]
            });
            e.select(mask, one[0], fill)
        } else {
            let mask = e.splat(mask, lanes);
            self.take_path(&reach, lanes, |at| vec![e.load_where(memory, at, mask, fill)])[0]
        };
        e.bitcast(loaded, elem)
    }

    pub(super) fn store(&mut self, inst: &'a Inst) {
        let (e, access, shape) = (self.e, self.access(inst), self.kernel.common_shape(&inst.args));
        let axis = self.access_grain(inst).or(last_axis(&shape));
        let elem = self.params.tensors[access.tensor.index()].memory.elem;
        self.transfer(access.values[0], &shape, axis, &mut |this, point, val| {
            let (val, run) = (e.splat(e.bitcast(val, elem), point.lanes), this.as_run(inst, point));
            e.branch(run.map_or(e.truth(false), |run| run.is_whole), |is_whole| {
                match run.filter(|_| is_whole) {
                    Some(run) => e.store(run.memory, run.first, val),
                    None => this.store_masked(&access, point, val),
                }
                Vec::new()
            });
        });
    }

    fn store_masked(&mut self, access: &Access, point: &Point<'c>, val: Val<'c>) {
        let (e, reach) = (self.e, self.reach(access, point));
        let (memory, mask) = (reach.memory, reach.mask.val);
        if point.lanes == 1 {
            return e.when(mask, || e.store(memory, reach.offsets.val, val));
        }
        self.take_path(&reach, point.lanes, |at| {
            e.store_where(memory, at, mask, val);
            Vec::new()
        });
    }
}
