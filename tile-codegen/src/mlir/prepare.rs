//! Rewrites a kernel in the operations that the lowering knows.
//!
//! Afterwards there is no `Math`, `Dequantize` or `Prefetch`, an `Approx` is no sine, cosine or `tanh`, a `Dot` is
//! exact, fp8 is only moved, and `f16` and `bf16` are only moved and cast.

use tile_ir::expand::{Native, expand};
use tile_ir::{ApproxOp, ElemType, Error, Kernel, MathOp, Op, Precision, Result, Rewriter, Values};

/// Why a kernel has no MLIR, if it has none.
pub fn refusal(kernel: &Kernel) -> Option<Error> {
    let mut first = None;
    kernel.walk(Kernel::BODY, &mut |_, inst| {
        if let Op::InlinePtx { .. } = inst.op {
            first.get_or_insert(inst.loc);
        }
    });
    let message = "inline PTX cannot be lowered to MLIR: to compile the closure of `inline_ptx`, \
                   pass it to `map_elementwise`";
    first.map(|loc| kernel.error(loc, message))
}

pub fn prepare(kernel: &Kernel) -> Result<Kernel> {
    tile_ir::verify(kernel)?;
    if let Some(error) = refusal(kernel) {
        return Err(error);
    }
    let kernel = Rewriter::run(kernel, "prepare for MLIR", |rewriter, inst, args| {
        let b = &mut rewriter.b;
        let accurate = |op| Op::Math { op, fast: false };
        let result = match inst.op {
            Op::Dot(precision) => {
                let [x, y] = [args[0], args[1]].map(|operand| match precision {
                    Precision::Tf32 => crate::legalize::round_to_tf32(b, operand),
                    _ if b.kernel.elem(operand).is_small_float() => b.cast(operand, ElemType::F32),
                    _ => operand,
                });
                b.op(Op::Dot(Precision::Exact), &[x, y, args[2]])
            }
            Op::Dequantize => crate::legalize::dequantize(b, args[0], args[1]),
            Op::Prefetch { .. } => return Some(Values::new()),
            // A CPU has no instruction that would make the fast forms of these any faster.
            Op::Math {
                op: op @ (MathOp::Sin | MathOp::Cos | MathOp::Tan | MathOp::Tanh), ..
            } => b.op(accurate(op), args),
            Op::Approx(ApproxOp::Sin) => b.op(accurate(MathOp::Sin), args),
            Op::Approx(ApproxOp::Cos) => b.op(accurate(MathOp::Cos), args),
            Op::Approx(ApproxOp::Tanh) => b.op(accurate(MathOp::Tanh), args),
            _ => return None,
        };
        Some(Values::from_elem(result, 1))
    })?;
    tile_ir::simplify(&expand(&kernel, Native { bf16: true, fp8: false, pairs: false })?)
}
