//! Views: the operations that repeat or rearrange elements, and keep each long axis whole.

use crate::{Inst, Kernel, Op, Shape, Value};

fn long_axes(shape: &[usize]) -> impl Iterator<Item = usize> {
    (0..shape.len()).filter(|&axis| shape[axis] > 1)
}

/// Whether it is a broadcast, a permutation, or a reshape that only adds and drops sides of 1.
pub(crate) fn is_view(kernel: &Kernel, inst: &Inst) -> bool {
    match &inst.op {
        Op::Broadcast(_) | Op::Permute(_) => true,
        Op::Reshape(to) => {
            let is_long = |side: &&usize| **side > 1;
            kernel.shape(inst.args[0]).iter().filter(is_long).eq(to.iter().filter(is_long))
        }
        _ => false,
    }
}

/// The axis of a view's result that a long axis of its operand becomes.
pub(crate) fn moved_axis(kernel: &Kernel, view: &Inst, axis: usize) -> usize {
    let moved = match &view.op {
        Op::Permute(order) => order.iter().position(|&it| it == axis),
        Op::Reshape(to) => {
            long_axes(to).nth(long_axes(&kernel.shape(view.args[0])[..axis]).count())
        }
        _ => Some(axis),
    };
    moved.expect("a view keeps each long axis")
}

/// The shape that broadcasts to `to`, as `shape` does to `from`. Those two differ only in sides of 1.
pub(crate) fn moved_shape(shape: &[usize], from: &[usize], to: &[usize]) -> Shape {
    let mut moved = Shape::from_elem(1, to.len());
    for (old, new) in long_axes(from).zip(long_axes(to)) {
        moved[new] = shape.get(old).copied().unwrap_or(1);
    }
    moved
}

/// The value of which this is a view, or else itself.
pub(crate) fn without_views(kernel: &Kernel, mut value: Value) -> Value {
    while let Some(view) = kernel.def(value).filter(|inst| is_view(kernel, inst)) {
        value = view.args[0];
    }
    value
}
