//! Whether the iterations of a loop access different elements.

use super::nesting::Nesting;
use super::span::start_of_run;
use tile_ir::{BinaryOp, InstId, Kernel, Op, Value};

/// Whether no two iterations of `repeat` touch one element in `access`. That holds if, on some axis, the
/// index is a run whose start moves by at least its length in each iteration.
pub fn is_disjoint_across(
    nesting: &Nesting,
    kernel: &Kernel,
    access: InstId,
    repeat: InstId,
) -> bool {
    let header = &kernel.insts[repeat];
    let (Op::For, Some(access)) = (&header.op, kernel.access(&kernel.insts[access])) else {
        return false;
    };
    let counter = kernel.regions[header.regions[0]].params[0];
    let number = |value| kernel.constant(value).and_then(|constant| constant.as_int());
    let Some(step) = number(header.args[2]) else { return false };
    let factor = |term: Value| match kernel.def(term).map(|inst| (&inst.op, &inst.args[..])) {
        None => (term == counter).then_some(1),
        Some((Op::Binary(BinaryOp::Mul), &[a, b] | &[b, a])) if a == counter => number(b),
        Some(_) => None,
    };
    access.indices.iter().any(|&index| {
        let shape = kernel.shape(index);
        let length = kernel.ty(index).count();
        let terms = match shape.iter().position(|&side| side == length && side > 1) {
            Some(axis) => start_of_run(kernel, index, axis),
            None => (length == 1).then(|| vec![(index, false)]),
        };
        let mut moving = terms.iter().flatten().filter(|term| nesting.is_inside(term.0, repeat));
        let only = moving.next().filter(|_| moving.next().is_none());
        let distance = only.and_then(|term| factor(term.0)?.checked_mul(step));
        // With longer strides, the start could wrap around to an earlier one.
        distance.is_some_and(|distance| (length as _..=i32::MAX.into()).contains(&distance.abs()))
    })
}
