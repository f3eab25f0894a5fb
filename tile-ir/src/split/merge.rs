//! Writes the state from which a later part starts, and the merge of two parts' states.

use super::softmax::Scaling;
use super::state::Merge;
use crate::{BinaryOp, Builder, ElemType, Op, Value, Values};

/// A value that changes nothing when it is merged into another, given the loop's initial one.
pub(super) fn neutral(b: &mut Builder, merge: &Merge, initial: Value) -> Value {
    let ty = b.kernel.ty(initial).clone();
    let number = match merge {
        // To take these twice is to take them once.
        Merge::Fold(BinaryOp::Min | BinaryOp::Max | BinaryOp::And | BinaryOp::Or)
        | Merge::Pick { .. } => {
            return initial;
        }
        // From negative infinity, a part whose scores are all masked would compute `exp(-inf + inf)`.
        Merge::Top(_) if ty.elem == ElemType::F32 => f32::MIN.into(),
        Merge::Top(_) => f64::MIN,
        Merge::Fold(BinaryOp::Mul) => 1.0,
        _ if b.kernel.constant(initial).is_some_and(|it| it.bits == 0) => return initial,
        Merge::Fold(_) | Merge::Scaled(_) => -0.0,
    };
    let number = b.float(ty.elem, number);
    b.broadcast(number, &ty.shape)
}

/// The state after the iterations of `earlier`, and then those of `later`.
pub(super) fn merge(
    b: &mut Builder,
    merges: &[Merge],
    earlier: &[Value],
    later: &[Value],
) -> Values {
    let merged = |(slot, merge): (usize, &Merge)| match *merge {
        Merge::Fold(op) => b.binary(op, earlier[slot], later[slot]),
        Merge::Top(_) => b.binary(BinaryOp::Max, earlier[slot], later[slot]),
        Merge::Pick { key, beats } => {
            let is_better = b.compare(beats, later[key], earlier[key]);
            b.select(is_better, later[slot], earlier[slot])
        }
        Merge::Scaled(scaling) => {
            let top = b.binary(BinaryOp::Max, earlier[scaling.top], later[scaling.top]);
            let [first, second] =
                [earlier, later].map(|part| fade(b, scaling, part[scaling.top], top, part[slot]));
            let faded = b.binary(BinaryOp::Mul, earlier[slot], first);
            b.op(Op::Fma, &[later[slot], second, faded])
        }
    };
    merges.iter().enumerate().map(merged).collect()
}

/// What takes `sum` from one top to another.
fn fade(b: &mut Builder, scaling: Scaling, from: Value, to: Value, sum: Value) -> Value {
    let gap = b.binary(BinaryOp::Sub, from, to);
    let factor = b.float(b.kernel.elem(gap), scaling.factor);
    let exponent = b.binary(BinaryOp::Mul, gap, factor);
    let fade = b.op(Op::Math { op: scaling.function, fast: false }, &[exponent]);
    let sides = b.kernel.shape(sum).iter().enumerate();
    let shape = Vec::from_iter(
        sides.map(|(axis, &side)| if Some(axis) == scaling.axis { side } else { 1 }),
    );
    b.reshape(fade, &shape)
}
