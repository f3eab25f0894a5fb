//! Removes the work of a derived kernel that nothing needs.

use super::memory::{Memory, Role};
use crate::{Id, Inst, Kernel, Op, Result, Rewriter, Table, TensorId, Values, simplify};

/// Whether an instruction may change its tensor.
pub(super) fn is_write(inst: &Inst) -> bool {
    matches!(inst.op, Op::Store(_))
        || matches!(inst.op, Op::Atomic { op, .. } if op != crate::AtomicOp::Load)
}

/// The tensors that pass a test at some instruction.
pub(super) fn accessed(kernel: &Kernel, test: impl Fn(&Inst) -> bool) -> Table<TensorId, bool> {
    let mut found = Table::<TensorId, bool>::default();
    kernel.walk(Kernel::BODY, &mut |_, inst| {
        inst.op.tensor().filter(|_| test(inst)).into_iter().for_each(|tensor| found[tensor] = true);
    });
    found
}

/// Simplifies a kernel, in which only the tensors that it writes stay mutable.
pub(super) fn settle(mut kernel: Kernel) -> Result<Kernel> {
    let written = accessed(&kernel, is_write);
    for tensor in (0..kernel.signature.tensors.len()).map(TensorId::new) {
        kernel.signature.tensors[tensor].mutable = written[tensor];
    }
    simplify(&kernel)
}

/// The same, and drops the tapes that it never reads and the closures that only load what it never uses.
pub(super) fn prune(kernel: Kernel, memory: &Memory) -> Result<Kernel> {
    let mut kernel = settle(kernel)?;
    loop {
        let (read, uses) = (
            accessed(&kernel, |inst| matches!(inst.op, Op::Load(_))),
            crate::uses::use_counts(&kernel),
        );
        let mut has_changed = false;
        let pruned = Rewriter::run(&kernel, "prune", |r, inst, _| {
            let is_dead = match inst.op {
                Op::Store(tensor) => memory.role(tensor) == Role::Scratch && !read[tensor],
                Op::ForEach => {
                    let mut writes = false;
                    r.old.walk(inst.regions[0], &mut |_, inner| writes |= is_write(inner));
                    !writes && inst.results.iter().all(|&result| uses[result] == 0)
                }
                _ => false,
            };
            has_changed |= is_dead;
            is_dead
                .then(|| Values::from_iter(inst.results.iter().map(|&it| r.b.zeros(r.old.ty(it)))))
        })?;
        if !has_changed {
            return Ok(kernel);
        }
        kernel = settle(pruned)?;
    }
}
