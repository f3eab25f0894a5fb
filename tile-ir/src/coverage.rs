//! Proves that a launch overwrites a whole tensor, so that new memory for it need not be cleared.
//!
//! The proof knows the usual form of an output. Every program reaches one store with no mask, whose
//! blocks tile the tensor:
//!
//! ```text
//! out[program_id(0) * 4 + arange(4), arange(256)] = ..
//! ```
//!
//! covers a shape of up to `[4 * grid[0], 256]`. A loop's counter may stand in for a program's position, also
//! where the programs share its iterations in turn. Several stores may share the work, each at its own
//! constant position on some axes. For any other form the answer is no, which is safe.

use crate::{Access, BinaryOp, Id, Inst, Kernel, MAX_RANK, Op, RegionId, TensorId, Value};

/// A strip takes only a few operations to build, so a longer chain is not followed.
const MAX_DEPTH: usize = 8;

/// The sizes of a launch.
#[derive(Clone, Copy)]
pub struct Sizes<'a> {
    /// The value of each extent.
    pub dims: &'a [usize],
    /// The programs on each axis.
    pub grid: [u64; 3],
}

/// Whether a launch that succeeds writes every element of a tensor of this shape, and reads none.
pub fn overwrites(kernel: &Kernel, tensor: TensorId, shape: &[usize], sizes: Sizes) -> bool {
    let (mut may_end_early, mut is_read) = (false, false);
    kernel.walk(Kernel::BODY, &mut |_, inst| {
        may_end_early |= matches!(inst.op, Op::Exit | Op::InlinePtx { .. });
        is_read |= inst.op.tensor() == Some(tensor) && inst.op != Op::Store(tensor);
    });
    if may_end_early || is_read || sizes.grid.contains(&0) {
        return false;
    }
    let mut prover =
        Prover { kernel, sizes, counters: Vec::new(), dealt_axes: 0, slabs: Vec::new() };
    prover.search(Kernel::BODY, tensor, shape) || prover.slabs_cover(shape)
}

/// A scalar that takes each of `0, step, 2 * step` and so on, `count` values in all, whatever the others are.
#[derive(Clone, Copy)]
struct Sweep {
    /// A grid axis, or from 3 on, a loop.
    id: usize,
    step: u128,
    count: u128,
}

/// The index `sweep + arange(len)`. At most one of its sides is more than 1.
struct Strip {
    /// Without one the strip starts at 0.
    sweep: Option<Sweep>,
    len: usize,
}

/// The elements at one position on some axes, and at every position on the others.
type Slab = [Option<usize>; MAX_RANK];
const WHOLE: Slab = [None; MAX_RANK];

struct Prover<'a> {
    kernel: &'a Kernel,
    sizes: Sizes<'a>,
    /// Of the loops around the current place.
    counters: Vec<(Value, Sweep)>,
    /// The grid axes whose programs share the iterations of those loops, one bit for each.
    dealt_axes: u64,
    /// What the stores so far have covered, short of the whole.
    slabs: Vec<Slab>,
}

impl Prover<'_> {
    fn search(&mut self, region: RegionId, tensor: TensorId, shape: &[usize]) -> bool {
        let kernel = self.kernel;
        kernel.regions[region].insts.iter().map(|&id| &kernel.insts[id]).any(|inst| {
            if let Some(store) = kernel.access(inst).filter(|_| inst.op == Op::Store(tensor)) {
                let slab = self.slab(store, shape);
                self.slabs.extend(slab.filter(|slab| *slab != WHOLE));
                return slab == Some(WHOLE);
            }
            let Some((sweep, dealt)) = self.counter(inst) else { return false };
            self.counters.push((kernel.regions[inst.regions[0]].params[0], sweep));
            self.dealt_axes ^= dealt;
            let is_covered = self.search(inst.regions[0], tensor, shape);
            self.dealt_axes ^= dealt;
            self.counters.pop();
            is_covered
        })
    }

    /// What a loop's counter takes, if that is anything, and the bit of the grid axis that shares it.
    fn counter(&self, inst: &Inst) -> Option<(Sweep, u64)> {
        let id = Some(3 + self.counters.len()).filter(|&id| inst.op == Op::For && id < 64)?;
        let (end, stride) = (self.number(inst.args[1], 0)?, self.number(inst.args[2], 0)?);
        let (step, dealt) = match self.strip(inst.args[0], 0)?.sweep {
            None => (stride, 0),
            Some(Sweep { id: axis @ 0..3, step, count })
                if step.checked_mul(count) == Some(stride) =>
            {
                (step, 1 << axis)
            }
            Some(_) => return None,
        };
        let is_valid = end > 0 && step > 0 && self.dealt_axes & dealt == 0;
        is_valid.then(|| (Sweep { id, step, count: end.div_ceil(step) }, dealt))
    }

    /// Whether the slabs that fix the same axes as the first take every position on those.
    fn slabs_cover(mut self, shape: &[usize]) -> bool {
        let Some(fixed) = self.slabs.first().map(|first| first.map(|at| at.is_some())) else {
            return false;
        };
        self.slabs.retain(|slab| slab.map(|at| at.is_some()) == fixed);
        self.slabs.sort_unstable();
        self.slabs.dedup();
        let extents = shape.iter().zip(fixed).filter(|(_, is_fixed)| *is_fixed);
        self.slabs.len() == extents.map(|(extent, _)| extent).product()
    }

    /// What a store is sure to cover.
    fn slab(&self, store: Access, shape: &[usize]) -> Option<Slab> {
        let kernel = self.kernel;
        if kernel.constant(store.mask).is_none_or(|mask| mask.bits == 0) {
            return None;
        }
        // Two indices that follow one sweep, or one axis of the tile, would cover only a diagonal.
        let (mut sweeps, mut tile_axes) = (self.dealt_axes, 0);
        let claim = |taken: &mut u64, id: usize| {
            let was_free = *taken & (1 << id) == 0;
            *taken |= 1 << id;
            was_free
        };
        let mut slab = WHOLE;
        let is_covered =
            store.indices.iter().zip(shape).zip(&mut slab).all(|((&index, &extent), fixed)| {
                if let Some(position) = kernel.constant(index).filter(|_| extent > 1) {
                    *fixed = usize::try_from(position.bits).ok().filter(|&at| at < extent);
                    return fixed.is_some();
                }
                let Some(Strip { sweep, len }) = self.strip(index, 0) else { return false };
                let tile_axis = kernel.shape(index).iter().position(|&side| side > 1);
                if !tile_axis.is_none_or(|axis| claim(&mut tile_axes, axis)) {
                    return false;
                }
                let last_start = match sweep {
                    None => 0,
                    Some(Sweep { id, step, count })
                        if step <= len as u128 && claim(&mut sweeps, id) =>
                    {
                        (count - 1) * step
                    }
                    Some(_) => return false,
                };
                last_start + len as u128 >= extent as u128
            });
        is_covered.then_some(slab)
    }

    fn strip(&self, index: Value, depth: usize) -> Option<Strip> {
        let kernel = self.kernel;
        if let Some(&(_, sweep)) = self.counters.iter().find(|it| it.0 == index) {
            return Some(Strip { sweep: Some(sweep), len: 1 });
        }
        let inst = kernel.def(index).filter(|_| depth < MAX_DEPTH)?;
        let operand = |at: usize| self.strip(inst.args[at], depth + 1);
        match &inst.op {
            Op::Const(start) if start.bits == 0 => Some(Strip { sweep: None, len: 1 }),
            &Op::ProgramId(id) => {
                let count = self.sizes.grid[id].into();
                Some(Strip { sweep: Some(Sweep { id, step: 1, count }), len: 1 })
            }
            &Op::Arange(len) => Some(Strip { sweep: None, len }),
            Op::Reshape(shape) if shape.iter().filter(|&&side| side > 1).count() <= 1 => operand(0),
            Op::Binary(BinaryOp::Mul) if kernel.ty(index).count() == 1 => {
                let (sweep, factor) = (operand(0)?.sweep?, self.number(inst.args[1], depth + 1)?);
                Some(Strip {
                    sweep: Some(Sweep { step: sweep.step.checked_mul(factor)?, ..sweep }),
                    len: 1,
                })
            }
            Op::Binary(BinaryOp::Add) => {
                let (a, b) = (operand(0)?, operand(1)?);
                let has_each_once = a.sweep.and(b.sweep).is_none() && a.len.min(b.len) == 1;
                has_each_once.then(|| Strip { sweep: a.sweep.or(b.sweep), len: a.len.max(b.len) })
            }
            _ => None,
        }
    }

    /// A scalar that the launch's sizes fix, if it is not negative.
    fn number(&self, value: Value, depth: usize) -> Option<u128> {
        let inst = self.kernel.def(value).filter(|_| depth < MAX_DEPTH)?;
        let operand = |at: usize| self.number(inst.args[at], depth + 1);
        let number = match inst.op {
            Op::Const(constant) => u128::try_from(constant.as_int()?).ok()?,
            Op::Extent(dim) => self.sizes.dims[dim.index()] as u128,
            Op::NumPrograms(axis) => self.sizes.grid[axis].into(),
            Op::Binary(BinaryOp::Mul) => operand(0)? * operand(1)?,
            _ => return None,
        };
        (number <= i64::MAX as u128).then_some(number)
    }
}
