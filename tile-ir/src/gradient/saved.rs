//! What the forward pass saves, so that the backward pass need not compute it again: the results of its
//! outermost loops and of its long reductions. Each is offered, and those that the backward pass loads are kept.

use super::analysis::{Nest, Spans, is_view};
use super::exits::has_exit;
use super::kept::Kept;
use super::memory::{Memory, Role};
use crate::{Builder, GradientOp, Id, Inst, Kernel, Op, RegionId, Result, Rewriter, Table, Value};

/// A shorter axis is reduced again.
const MIN_REDUCED: usize = 32;

pub(super) fn candidates(kernel: &Kernel, memory: &mut Memory) -> Vec<Kept> {
    let nest = Nest::of(kernel);
    let (spans, may_exit) = (Spans::of(&nest), has_exit(kernel, Kernel::BODY));
    let (compared, mut found) = (compared(kernel), Vec::new());
    for inst in kernel.regions[Kernel::BODY].insts.iter().map(|&id| &kernel.insts[id]) {
        let name = match inst.op {
            Op::For | Op::While => "carried",
            Op::Reduce { axis, .. } if kernel.shape(inst.args[0])[axis] >= MIN_REDUCED => "reduced",
            _ => continue,
        };
        let keep = |&result: &Value| {
            Kept::new(result, name, Role::Saved, may_exit, (&nest, &spans), memory)
        };
        found.extend(inst.results.iter().filter(|&&result| !compared[result]).filter_map(keep));
    }
    found.iter().filter(|_| may_exit).for_each(|kept| memory.cleared[kept.tensor] = true);
    found
}

/// The floats that are compared with others as they are. In `x == x.amax()`, both sides must come from one kernel,
/// since another may round `x` otherwise.
fn compared(kernel: &Kernel) -> Table<Value, bool> {
    let (mut pending, mut found) = (Vec::new(), Table::<Value, bool>::default());
    kernel.walk(Kernel::BODY, &mut |_, inst| match (&inst.op, &inst.args[..]) {
        (Op::Compare(_), &[a, b])
            if a != b && kernel.constant(a).or(kernel.constant(b)).is_none() =>
        {
            pending.extend([a, b])
        }
        (Op::Map | Op::ForEach, args) => pending.extend(args),
        _ => {}
    });
    while let Some(value) = pending.pop() {
        if kernel.elem(value).is_float() && !std::mem::replace(&mut found[value], true) {
            let is_copy = |inst: &&Inst| {
                matches!(inst.op, Op::Cast(_) | Op::Select | Op::Gradient(_))
                    || is_view(kernel, inst)
            };
            pending
                .extend(kernel.def(value).filter(is_copy).into_iter().flat_map(|inst| &inst.args));
        }
    }
    found
}

/// The forward kernel, which also stores these values.
pub(super) fn storing(kernel: &Kernel, saved: &[Kept], memory: &Memory) -> Result<Kernel> {
    replace(kernel, saved, memory, |b, kept, value| {
        kept.store(b, value);
        value
    })
}

/// The same kernel with each of these values loaded, while its gradient flows as before.
///
/// A store anchors each, since a loop's running maximum is needed although the kernel has no use for its last value.
pub(super) fn loading(kernel: &Kernel, saved: &[Kept], memory: &Memory) -> Result<Kernel> {
    replace(kernel, saved, memory, |b, kept, value| {
        let loaded = kept.load(b);
        let value = b.op(Op::Gradient(GradientOp::Through), &[value, loaded]);
        kept.store(b, value);
        value
    })
}

/// The kernel without the anchors of [`loading`].
pub(super) fn unanchored(mut kernel: Kernel, memory: &Memory) -> Kernel {
    let Kernel { regions, insts, .. } = &mut kernel;
    let is_anchor =
        |op: &Op| matches!(*op, Op::Store(tensor) if memory.role(tensor) == Role::Saved);
    for region in (0..regions.len()).map(RegionId::new) {
        regions[region].insts.retain(|&id| !is_anchor(&insts[id].op));
    }
    kernel
}

fn replace(
    kernel: &Kernel,
    saved: &[Kept],
    memory: &Memory,
    by: impl Fn(&mut Builder, &Kept, Value) -> Value,
) -> Result<Kernel> {
    let mut r = Rewriter::new(kernel);
    memory.share(&mut r.b);
    for &id in &kernel.regions[Kernel::BODY].insts {
        r.rewrite(id, &mut |_, _, _| None);
        for kept in saved.iter().filter(|kept| kernel.def_id(kept.value) == Some(id)) {
            let value = r.get(kept.value);
            let value = by(&mut r.b, kept, value);
            r.bind(&[kept.value], &[value]);
        }
    }
    r.b.finish("save values")
}
