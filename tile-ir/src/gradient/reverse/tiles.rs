//! The adjoints of operations on whole tiles: changes of shape, plain reductions, gathers and products.

use super::Reverse;
use super::cotangent::{Cotangent, Mask};
use crate::gradient::analysis::{is_view, moved_axis, without_views};
use crate::{
    BinaryOp, Builder, CompareOp, ElemType, Extent, Inst, Kernel, Op, Precision, Type, UnaryOp,
    Value,
};

impl Reverse<'_> {
    /// What the operand at a position gets of the result's cotangent.
    pub(super) fn of_tile(&mut self, inst: &Inst, at: usize, g: Cotangent) -> Option<Cotangent> {
        let (old, args, y) = (self.r.old, self.r.get_all(&inst.args), self.r.get(inst.results[0]));
        let (b, shape) = (&mut self.r.b, old.shape(inst.args[at]));
        let zeros = |b: &mut Builder, like: Value, shape: &[usize]| {
            b.zeros(&Type::new(b.kernel.elem(like), shape))
        };
        Some(match inst.op {
            Op::Broadcast(_) => g,
            Op::Reshape(_) => g.reshape(b, shape),
            Op::Permute(ref order) => g.permute(
                b,
                (0..order.len())
                    .filter_map(|axis| order.iter().position(|&it| it == axis))
                    .collect(),
            ),
            // Joining zeros to it would make tiles with odd sides, which threads share badly.
            Op::Slice { axis, start, len } => {
                let positions = b.positions(shape, axis);
                let from = b.test(CompareOp::Ge, positions, start as f64);
                let to = b.test(CompareOp::Lt, positions, (start + len) as f64);
                let spread = g.along(b, axis, |b, g| match len {
                    1 => b.broadcast(g, shape),
                    _ => b.shifted(g, shape, axis, -(start as i64)),
                });
                spread.within(b, from, true).within(b, to, true)
            }
            Op::Concat { axis } => {
                let start = at * old.shape(inst.args[0])[axis];
                g.along(b, axis, |b, g| b.op(Op::Slice { axis, start, len: shape[axis] }, &[g]))
            }
            Op::Gather { axis } => g.along(b, axis, |b, g| {
                let (base, index) =
                    (zeros(b, g, shape), b.broadcast(args[1], old.shape(inst.results[0])));
                b.op(Op::Scatter { axis, add: true }, &[base, index, g])
            }),
            Op::Scatter { add: true, .. } if at == 0 => g,
            Op::Scatter { axis, .. } if at == 0 => g.along(b, axis, |b, g| {
                let blank = zeros(b, g, old.shape(inst.args[2]));
                b.op(Op::Scatter { axis, add: false }, &[g, args[1], blank])
            }),
            Op::Scatter { axis, add } => {
                let g = g.along(b, axis, |b, g| b.op(Op::Gather { axis }, &[g, args[1]]));
                if add {
                    g
                } else {
                    let wins = winners(b, args[0], args[1], axis);
                    g.within(b, wins, true)
                }
            }
            Op::Scan { axis, reverse } => g.along(b, axis, |b, g| {
                let scalar = Type::scalar(b.kernel.elem(g));
                let sum = b.region(&[scalar.clone(), scalar], |b, pair| {
                    b.push(Op::Binary(BinaryOp::Add), pair, &[])
                });
                b.push(Op::Scan { axis, reverse: !reverse }, &[g], &[sum])[0]
            }),
            Op::Reduce { .. } if old.binary_region(inst.regions[0]) == Some(BinaryOp::Add) => {
                g.broadcast(b, shape)
            }
            // The elements that equal an extreme share its gradient. That is never a saved one, which may round otherwise.
            Op::Reduce { axis, .. } => {
                let wins = b.compare(CompareOp::Eq, args[0], y);
                let ones = b.cast(wins, crate::gradient::shorthand::wide(old.elem(inst.args[0])));
                let count = b.reduce(BinaryOp::Add, ones, axis);
                g.over(b, count).broadcast(b, shape).within(b, wins, true)
            }
            Op::Dot(_) if at == 2 => g,
            Op::Dot(precision) => product(b, precision, [args[0], args[1]], at, &g),
            Op::Dequantize => dequantized(b, [args[0], args[1]], at, g),
            _ => return None,
        })
    }
}

/// Which elements of a scatter stay, where several go to one place.
fn winners(b: &mut Builder, base: Value, index: Value, axis: usize) -> Value {
    let shape = b.kernel.shape(index).clone();
    let positions = b.positions(&shape, axis);
    let positions = b.cast(positions, ElemType::I32);
    let (positions, empty) =
        (b.broadcast(positions, &shape), b.zeros(&Type::new(ElemType::I32, b.kernel.shape(base))));
    let placed = b.op(Op::Scatter { axis, add: false }, &[empty, index, positions]);
    let found = b.op(Op::Gather { axis }, &[placed, index]);
    b.compare(CompareOp::Eq, found, positions)
}

/// The cotangent of one operand of `a · b`: `g · bᵀ` or `aᵀ · g`.
fn product(
    b: &mut Builder,
    precision: Precision,
    operands: [Value; 2],
    at: usize,
    g: &Cotangent,
) -> Cotangent {
    let (own, mut other) = (b.kernel.ty(operands[at]).clone(), operands[1 - at]);
    // The axis of `g` that this product sums over. The other operand has it in the same place.
    let summed = own.shape.len() - 1 - at;
    let is_line = |b: &Builder, mask: &Mask| !mask.varies_along(b, own.shape.len() - 2 + at);
    let is_loaded = load_behind(&b.kernel, other, summed).is_some();
    // A line of `g` that is masked must not meet a NaN, as a row past the end of its axis may hold.
    for mask in &g.masks {
        if is_line(b, mask) && !is_load_bound(&b.kernel, operands[1 - at], summed, mask) {
            other = mask.apply(b, other);
        }
    }
    if !is_loaded && !g.masks.iter().all(|mask| is_line(b, mask)) {
        // In a line that counts, the forward pass has spread the NaN already.
        let size = b.unary(UnaryOp::Abs, other);
        let size = b.widened(size);
        let is_finite = b.test(CompareOp::Lt, size, f64::INFINITY);
        other = b.only_if(is_finite, other);
    }
    // A gradient needs more range and bits than fp8 has.
    let (elem, precision) = match own.elem {
        ElemType::E4M3 | ElemType::E5M2 => (ElemType::BF16, Precision::Exact),
        elem => (elem, precision),
    };
    let (dense, other) = (g.dense(b), b.cast(other, elem));
    let zeros = b.zeros(&Type::new(b.kernel.elem(dense), &own.shape));
    let (dense, other) = (b.cast(dense, elem), b.transposed(other));
    let [left, right] = if at == 0 { [dense, other] } else { [other, dense] };
    let value = b.op(Op::Dot(precision), &[left, right, zeros]);
    let (kept, lost): (Vec<Mask>, _) =
        g.masks.iter().partition(|mask| !mask.varies_along(b, summed));
    let mut result =
        if lost.is_empty() { Cotangent::new(value) } else { Cotangent::unless_zero(b, value) };
    result.masks.extend(kept.into_iter().map(|mask| Mask { is_applied: true, ..mask }));
    result
}

/// The load of which a value is a view or a cast, and the axis of its tile that becomes this one.
fn load_behind(kernel: &Kernel, value: Value, axis: usize) -> Option<(&Inst, Option<usize>)> {
    let inst = kernel.def(value)?;
    match inst.op {
        Op::Load(_) => Some((inst, Some(axis))),
        Op::Cast(_) => load_behind(kernel, inst.args[0], axis),
        _ if is_view(kernel, inst) => {
            let shape = kernel.shape(inst.args[0]);
            let from =
                (0..shape.len()).find(|&it| shape[it] > 1 && moved_axis(kernel, inst, it) == axis);
            load_behind(kernel, inst.args[0], from.unwrap_or(0))
                .map(|(load, axis)| (load, from.and(axis)))
        }
        _ => None,
    }
}

/// Whether a mask only says that an operand's load is within its tensor along an axis, so that it changes nothing.
fn is_load_bound(kernel: &Kernel, operand: Value, axis: usize, mask: &Mask) -> bool {
    let is_bound = || {
        let (load, axis) = load_behind(kernel, operand, axis)?;
        let (access, test) = (kernel.access(load)?, kernel.def(without_views(kernel, mask.value))?);
        let &[tested, bound] = &test.args[..] else { return None };
        let mut indices = access.indices.iter().zip(&kernel.signature.tensors[access.tensor].axes);
        let (_, extent) = indices.find(|&(&index, _)| {
            let is_along = axis.and_then(|axis| kernel.shape(index).get(axis))
                == Some(&kernel.ty(index).count());
            is_along && without_views(kernel, index) == without_views(kernel, tested)
        })?;
        let is_limit = match (&test.op, &kernel.def(bound)?.op) {
            (Op::Compare(CompareOp::Lt), &Op::Extent(dim)) => *extent == Extent::Dim(dim),
            (Op::Compare(CompareOp::Ge), Op::Const(least)) => least.bits == 0,
            _ => false,
        };
        Some(is_limit && mask.holds && kernel.constant(access.values[0])?.as_float()? == 0.0)
    };
    is_bound() == Some(true)
}

/// The slope with respect to a number is its scale, and that with respect to a scale is its numbers.
fn dequantized(b: &mut Builder, mut operands: [Value; 2], at: usize, g: Cotangent) -> Cotangent {
    let (own, shape) = (operands[at], b.kernel.shape(operands[at]).clone());
    let one = b.like(own, 1.0);
    operands[at] = b.broadcast(one, &shape);
    let slope = b.op(Op::Dequantize, &operands);
    let slope = b.widened(slope);
    let g = g.times(b, slope);
    if at == 0 {
        return g;
    }
    let (blocks, scales) = ([shape[0], shape[1], g.shape(b)[1] / shape[1]], b.widened(own));
    let one = b.widened(one);
    let sign = b.binary(BinaryOp::CopySign, one, scales);
    g.reshape(b, &blocks).summed_to(b, &[shape[0], shape[1], 1]).reshape(b, &shape).times(b, sign)
}
