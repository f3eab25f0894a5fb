//! Writes the code after the loop for one slice of its stores, so that several blocks can share it.
//!
//! That works where each stored element needs only its own row, or its own column, of the loop's results.

use super::task::{Task, with};
use crate::{BinaryOp, Builder, Inst, InstId, Kernel, Op, Rewriter, Shape, Value, Values};
use rustc_hash::{FxHashMap, FxHashSet};

/// One of `count` equal runs along an axis.
#[derive(Clone, Copy)]
pub(super) struct Slice {
    pub index: Value,
    pub count: usize,
}

impl Slice {
    /// Its positions on an axis of this side.
    pub fn positions(self, b: &mut Builder, side: usize) -> Value {
        let start = with(b, BinaryOp::Mul, self.index, (side / self.count) as i64);
        let offsets = b.op(Op::Arange(side / self.count), &[]);
        b.binary(BinaryOp::Add, start, offsets)
    }

    pub fn shape(self, whole: &[usize], axis: usize) -> Shape {
        let mut shape = Shape::from_slice(whole);
        shape[axis] /= self.count;
        shape
    }
}

pub(super) struct Slicer<'a, 'r> {
    r: &'r mut Rewriter<'a>,
    task: &'r Task,
    slice: Slice,
    results: &'a [Value],
    /// Gives the slice of a result of the loop, by its position and an axis.
    merge: &'r dyn Fn(&mut Builder, usize, usize) -> Value,
    /// The values that depend on those results.
    merged: FxHashSet<Value>,
    sliced: FxHashMap<(Value, usize), Option<Value>>,
}

impl<'a, 'r> Slicer<'a, 'r> {
    /// Gives `None` if the code cannot be sliced, and then leaves the kernel unfinished.
    pub fn run(
        r: &'r mut Rewriter<'a>,
        task: &'r Task,
        (results, epilogue): (&'a [Value], &[InstId]),
        slice: Slice,
        merge: &'r dyn Fn(&mut Builder, usize, usize) -> Value,
    ) -> Option<()> {
        let (old, merged) = (r.old, results.iter().copied().collect());
        let mut slicer =
            Slicer { r, task, slice, results, merge, merged, sliced: FxHashMap::default() };
        let mut stores = Vec::new();
        for inst in epilogue.iter().map(|&id| &old.insts[id]) {
            let is_plain =
                !inst.op.has_effect() && (inst.regions.is_empty() || inst.op.has_scalar_region());
            if matches!(inst.op, Op::Store(_)) && is_independent(old, inst, &stores) {
                stores.push(inst);
            } else if !is_plain || stores.iter().any(|it| it.op.tensor() == inst.op.tensor()) {
                return None;
            } else if inst.args.iter().any(|arg| slicer.merged.contains(arg)) {
                inst.results.iter().all(|&it| !old.ty(it).is_scalar()).then_some(())?;
                slicer.merged.extend(&inst.results);
            } else {
                task.copy(slicer.r, inst);
            }
        }
        // A slice loads only when a store needs that, so no store may be written before.
        let operands = Option::<Vec<_>>::from_iter(stores.iter().map(|it| slicer.operands(it)))?;
        for (store, args) in stores.iter().zip(operands) {
            slicer.r.copy(store, &args, &mut |_, _, _| None);
        }
        Some(())
    }

    fn operands(&mut self, store: &Inst) -> Option<Values> {
        let (old, count) = (self.r.old, self.slice.count);
        let shape = old.common_shape(old.access(store)?.indices);
        let mut axes = (0..shape.len()).filter(|&axis| shape[axis].is_multiple_of(count));
        axes.find_map(|axis| self.all(&store.args, axis))
    }

    fn all(&mut self, values: &[Value], axis: usize) -> Option<Values> {
        values.iter().map(|&value| self.value(value, axis)).collect()
    }

    /// A value's slice, or all of it if it broadcasts along the axis.
    fn value(&mut self, value: Value, axis: usize) -> Option<Value> {
        if self.r.old.shape(value).get(axis).is_none_or(|&side| side == 1) {
            return (!self.merged.contains(&value)).then(|| self.r.get(value));
        } else if let Some(&known) = self.sliced.get(&(value, axis)) {
            return known;
        }
        let sliced = match self.results.iter().position(|&result| result == value) {
            Some(slot) => Some((self.merge)(&mut self.r.b, slot, axis)),
            None => self.result(value, axis),
        };
        self.sliced.insert((value, axis), sliced);
        sliced
    }

    fn result(&mut self, value: Value, axis: usize) -> Option<Value> {
        let (old, inst) = (self.r.old, self.r.old.def(value)?);
        let (whole, shape) = (old.shape(value), self.slice.shape(old.shape(value), axis));
        let (op, from) = match inst.op {
            Op::Arange(side) => return Some(self.slice.positions(&mut self.r.b, side)),
            Op::Broadcast(_) => (Op::Broadcast(shape), axis),
            Op::Permute(ref order) => (inst.op.clone(), order[axis]),
            Op::Reshape(_) => {
                (Op::Reshape(shape), same_axis(whole, axis, old.shape(inst.args[0]))?)
            }
            Op::Reduce { axis: along, .. } | Op::Scan { axis: along, .. } if along != axis => {
                (inst.op.clone(), axis)
            }
            Op::Load(_) => (inst.op.clone(), axis),
            _ if inst.op.is_elementwise() => (inst.op.clone(), axis),
            _ => return None,
        };
        let args = self.all(&inst.args, from)?;
        let inst = Inst { op, ..inst.clone() };
        let results = self.r.copy(&inst, &args, &mut |_, it, _| self.task.replace(it));
        Some(results[inst.results.iter().position(|&result| result == value)?])
    }
}

/// The axis of `other` that a reshape leaves as it is, and makes this one.
fn same_axis(shape: &[usize], axis: usize, other: &[usize]) -> Option<usize> {
    let before = |shape: &[usize], axis: usize| shape[..axis].iter().product::<usize>();
    (0..other.len())
        .find(|&at| other[at] == shape[axis] && before(other, at) == before(shape, axis))
}

/// Whether no slice of a store touches an element that another slice reads or writes.
fn is_independent(kernel: &Kernel, store: &Inst, earlier: &[&Inst]) -> bool {
    let indices = |inst| kernel.access(inst).map(|access| access.indices);
    let mut is_apart = earlier.iter().all(|it| it.op.tensor() != store.op.tensor());
    kernel.walk(Kernel::BODY, &mut |_, inst| {
        if matches!(inst.op, Op::Load(tensor) if store.op == Op::Store(tensor)) {
            let is_block = indices(store).into_iter().flatten().all(|&it| is_run(kernel, it));
            is_apart &= indices(inst) == indices(store) && is_block;
        }
    });
    is_apart
}

/// Whether the elements of an index all differ.
fn is_run(kernel: &Kernel, index: Value) -> bool {
    let is_scalar = |value: Value| kernel.ty(value).is_scalar();
    is_scalar(index)
        || kernel.def(index).is_some_and(|inst| match (&inst.op, &inst.args[..]) {
            (Op::Arange(_), _) => true,
            (Op::Reshape(_), &[x]) => is_run(kernel, x),
            (Op::Binary(BinaryOp::Add), &[x, y]) => {
                (is_scalar(x) || is_scalar(y)) && is_run(kernel, x) && is_run(kernel, y)
            }
            _ => false,
        })
}
