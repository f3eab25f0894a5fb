//! Rewrites the operations that lowering has no direct form for.
//!
//! Afterwards an fp8 or TF32 `Dot` is one that the target's tensor cores take, and each `Slice` and
//! `Concat` cuts where it leaves enough whole bits for the threads.

use crate::layout::LANE_BITS;
use crate::target::{Machine, Mma};
use tile_ir::{
    BinaryOp, Builder, CompareOp, ElemType, Kernel, Op, Precision, Result, Rewriter, Value, Values,
};

/// A cut may leave this many thread bits holding duplicates before shared memory is the better way.
const MAX_IDLE_BITS: usize = 2;

pub fn legalize_ops(kernel: &Kernel, machine: Machine) -> Result<Kernel> {
    let thread_bits = machine.thread_bits;
    Rewriter::run(kernel, "legalize", |rewriter, inst, args| {
        let b = &mut rewriter.b;
        let awkward = || {
            let bits = |shape: &[usize]| {
                shape
                    .iter()
                    .map(|side| side.trailing_zeros() as usize)
                    .sum::<usize>()
                    .min(thread_bits)
            };
            let most =
                inst.args.iter().chain(&inst.results).map(|&value| bits(kernel.shape(value))).max();
            bits(&kernel.common_block(inst)) + MAX_IDLE_BITS < most.unwrap_or(0)
        };
        let result = match inst.op {
            Op::Dot(precision) if Mma::of(kernel, inst, machine).is_none() => {
                let [x, y] =
                    [args[0], args[1]].map(|operand| match (precision, b.kernel.elem(operand)) {
                        (Precision::Tf32, _) => round_to_tf32(b, operand),
                        (_, ElemType::E4M3 | ElemType::E5M2) => b.cast(operand, ElemType::F16),
                        _ => operand,
                    });
                b.op(Op::Dot(Precision::Exact), &[x, y, args[2]])
            }
            // A shuffle reads one element of a tile that fits a warp.
            Op::Slice { len: 1, axis, .. } if is_short_line(kernel.shape(inst.args[0]), axis) => {
                return None;
            }
            Op::Slice { axis, start, .. } if awkward() => {
                b.shifted(args[0], kernel.shape(inst.results[0]), axis, start as i64)
            }
            Op::Concat { axis } if awkward() => {
                let first = kernel.shape(inst.args[0])[axis];
                b.joined([args[0], args[1]], kernel.shape(inst.results[0]), axis, first)
            }
            _ => return None,
        };
        Some(Values::from_elem(result, 1))
    })
}

fn is_short_line(shape: &[usize], axis: usize) -> bool {
    shape[axis] <= 1 << LANE_BITS && shape[axis] == shape.iter().product()
}

/// Drops 13 bits of mantissa, ties away from zero.
pub fn round_to_tf32(b: &mut Builder, x: Value) -> Value {
    let bits = b.bitcast(x, ElemType::U32);
    let (half, mask) = (b.int(ElemType::U32, 0x1000), b.int(ElemType::U32, !0x1FFF));
    let raised = b.binary(BinaryOp::Add, bits, half);
    let cut = b.binary(BinaryOp::And, raised, mask);
    let (rounded, is_number) = (b.bitcast(cut, ElemType::F32), b.compare(CompareOp::Eq, x, x));
    b.select(is_number, rounded, x)
}
