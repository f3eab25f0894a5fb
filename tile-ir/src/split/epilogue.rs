//! Writes the code after the loop for one slice of its stores, so that several blocks can share it.
//!
//! That works where each stored element needs only its own row, or its own column, of the loop's results.

use super::task::Task;
use crate::slice::{Slice, Slicer, Sources};
use crate::{BinaryOp, Builder, Inst, InstId, Kernel, Op, Rewriter, TensorId, Value, Values};
use rustc_hash::FxHashSet;

/// Gives the slice of a result of the loop, by its position and an axis.
type Merge<'a> = &'a dyn Fn(&mut Builder, usize, usize) -> Value;

struct Epilogue<'a> {
    task: &'a Task,
    results: &'a [Value],
    merge: Merge<'a>,
    /// The values that depend on those results.
    merged: FxHashSet<Value>,
}

impl Sources for Epilogue<'_> {
    fn may_load(&self, _: TensorId) -> bool {
        true
    }

    fn has_whole(&self, value: Value) -> bool {
        !self.merged.contains(&value)
    }

    fn provide(&self, b: &mut Builder, value: Value, axis: usize) -> Option<Value> {
        Some((self.merge)(b, self.results.iter().position(|&result| result == value)?, axis))
    }

    fn replace(&self, inst: &Inst) -> Option<Values> {
        self.task.replace(inst)
    }
}

/// Gives `None` if these instructions cannot be sliced, and then leaves the kernel unfinished.
pub(super) fn write_slice(
    r: &mut Rewriter,
    task: &Task,
    (results, insts): (&[Value], &[InstId]),
    slice: Slice,
    merge: Merge,
) -> Option<()> {
    let (old, mut stores) = (r.old, Vec::new());
    let mut epilogue = Epilogue { task, results, merge, merged: results.iter().copied().collect() };
    for inst in insts.iter().map(|&id| &old.insts[id]) {
        let is_plain =
            !inst.op.has_effect() && (inst.regions.is_empty() || inst.op.has_scalar_region());
        if matches!(inst.op, Op::Store(_)) && is_independent(old, inst, &stores) {
            stores.push(inst);
        } else if !is_plain || stores.iter().any(|it| it.op.tensor() == inst.op.tensor()) {
            return None;
        } else if inst.args.iter().all(|&arg| epilogue.has_whole(arg)) {
            task.copy(r, inst);
        } else {
            inst.results.iter().all(|&it| !old.ty(it).is_scalar()).then_some(())?;
            epilogue.merged.extend(&inst.results);
        }
    }
    let mut slicer = Slicer::new(slice, &epilogue);
    let operands = |store: &&Inst| {
        let shape = old.common_shape(old.access(store)?.indices);
        let mut axes = (0..shape.len()).filter(|&axis| shape[axis].is_multiple_of(slice.count));
        axes.find_map(|axis| slicer.values(r, &store.args, axis))
    };
    // A slice loads only when a store needs that, so no store may be written before.
    for (store, args) in
        stores.iter().zip(Option::<Vec<_>>::from_iter(stores.iter().map(operands))?)
    {
        r.copy(store, &args, &mut |_, _, _| None);
    }
    Some(())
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
