//! Which tensors a kernel only adds to. Nothing in the launch can then tell when an addition arrives.

use super::nesting::{Nesting, find_all};
use super::usage::{Evaluation, Usage};
use tile_ir::{AtomicOp, Extent, Inst, Kernel, Op, Ordering, TensorId};

/// A block's private copy of a table takes this much shared memory.
pub const TABLE_BYTES: usize = 8192;
const MAX_TABLES: usize = 4;

/// Whether every access to a tensor is a relaxed addition whose result is unused.
pub fn is_only_added_to(kernel: &Kernel, usage: &Usage, tensor: TensorId) -> bool {
    let is_addition = |inst: &Inst| match inst.op {
        Op::Atomic { op: AtomicOp::Add, ordering: Ordering::Relaxed, .. } => {
            usage.users[inst.results[0]].is_empty()
        }
        _ => inst.op == Op::TmaAdd(tensor),
    };
    find_all(kernel, |inst| inst.op.tensor() == Some(tensor) && !is_addition(inst)).is_empty()
}

/// Those of them that may be small, and whose cells the data picks, as for a histogram.
pub fn tables(kernel: &Kernel, usage: &Usage) -> Vec<TensorId> {
    let (mut found, atomics) =
        (Vec::new(), find_all(kernel, |it| matches!(it.op, Op::Atomic { .. })));
    let nesting = (!atomics.is_empty()).then(|| Nesting::of(kernel));
    for id in atomics {
        let access = kernel.access(&kernel.insts[id]).expect("an atomic is an access");
        let tensor = &kernel.signature.tensors[access.tensor];
        let least = |bytes: usize, axis: &Extent| match *axis {
            Extent::Fixed(len) => bytes.saturating_mul(len),
            Extent::Dim(_) => bytes,
        };
        let is_data = |&index: &_| {
            kernel.ty(index).count() > 1 && usage.evaluation[index] != Evaluation::Rematerializable
        };
        let is_picked = access.indices.iter().any(is_data)
            || nesting.as_ref().is_some_and(|nesting| nesting.is_per_element(id));
        if is_picked
            && tensor.elem.bytes() >= 4
            && tensor.axes.iter().fold(tensor.elem.bytes(), least) <= TABLE_BYTES
            && !found.contains(&access.tensor)
            && is_only_added_to(kernel, usage, access.tensor)
        {
            found.push(access.tensor);
        }
    }
    found.truncate(MAX_TABLES);
    found
}
