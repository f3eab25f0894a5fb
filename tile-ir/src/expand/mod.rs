//! Rewrites what hardware lacks (math functions, small floats) as operations that it has.
//!
//! Requires a verified kernel. Afterwards no `Math` remains, and a float narrower than `f32` is only
//! moved, selected, multiplied in a `Dot`, or given to an operation that [`Native`] says the target has.
//!
//! The expansions count on every rounding that they spell out, so no later pass may fuse or
//! reassociate float operations.

mod algebraic;
mod coefficients;
mod exponential;
mod expr;
mod fast;
mod gamma;
mod inverse_trigonometry;
mod logarithm;
mod pair;
mod power;
mod round_to_odd;
mod saturating;
mod small_float;
#[cfg(test)]
mod tests;
mod trigonometry;

use crate::{
    BinaryOp, Builder, ElemType, Inst, Kernel, MathOp, Op, Result, Rewriter, Value, Values,
};
use expr::Expr;
use std::cell::RefCell;

/// The types that a target converts to and from `f32` itself. Every target does that for `f16`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Native {
    /// `bf16`.
    pub bf16: bool,
    /// Both fp8 types. The conversion to `f8e5m2` may turn an infinity into the nearest finite value.
    pub fp8: bool,
    /// Whether it also adds, subtracts and multiplies `f16` and `bf16` itself. That gives what rounding the
    /// `f32` result does, since `f32` has more than twice their digits.
    pub pairs: bool,
}

/// The same kernel, in the operations of a target.
pub fn expand(kernel: &Kernel, native: Native) -> Result<Kernel> {
    Rewriter::run(kernel, "expand", |rewriter, inst, args| {
        needs_expansion(kernel, inst, native)
            .then(|| Values::from_slice(&[expansion(&mut rewriter.b, kernel, inst, args, native)]))
    })
}

fn needs_expansion(kernel: &Kernel, inst: &Inst, native: Native) -> bool {
    match inst.op {
        Op::Binary(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul)
            if native.pairs && kernel.elem(inst.args[0]).bytes() == 2 =>
        {
            false
        }
        Op::Math { .. } => true,
        Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Fma | Op::Cast(_) => {
            inst.args.iter().chain(&inst.results).any(|&value| kernel.elem(value).is_small_float())
        }
        _ => false,
    }
}

fn expansion(b: &mut Builder, old: &Kernel, inst: &Inst, args: &[Value], native: Native) -> Value {
    let ty = old.ty(inst.results[0]);
    let args: Values = args.iter().map(|&arg| before_broadcast(&b.kernel, arg)).collect();
    let rounds_twice =
        matches!(inst.op, Op::Cast(to) if round_to_odd::is_needed(&b.kernel, args[0], to));
    let shared = RefCell::new(&mut *b);
    let args: Vec<Expr> = args.iter().map(|&arg| Expr::new(&shared, arg)).collect();
    let result = small_float::change_sign(&inst.op, &args).unwrap_or_else(|| {
        let wide = match rounds_twice {
            true => round_to_odd::to_f32(args[0]),
            false => widened(&inst.op, &args, native),
        };
        small_float::narrow(wide, ty.elem, native)
    });
    let result = result.value();
    b.broadcast(result, &ty.shape)
}

/// The operation, with `f32` for each small float.
fn widened<'a>(op: &Op, args: &[Expr<'a>], native: Native) -> Expr<'a> {
    let args: Vec<Expr> = args.iter().map(|&arg| small_float::widen(arg, native)).collect();
    match *op {
        Op::Math { op, fast } => function(op, fast, &args),
        Op::Cast(to) => args[0].cast(if to.is_small_float() { ElemType::F32 } else { to }),
        ref op => args[0].apply(op.clone(), &args[1..]),
    }
}

/// Work on one operand, such as a divisor's reciprocal, is cheapest at that operand's own shape.
fn before_broadcast(kernel: &Kernel, mut value: Value) -> Value {
    while let Some(Inst { op: Op::Broadcast(_), args, .. }) = kernel.def(value) {
        value = args[0];
    }
    value
}

fn function<'a>(op: MathOp, fast: bool, args: &[Expr<'a>]) -> Expr<'a> {
    let (x, y) = (args[0], args[args.len() - 1]);
    if let Some(result) = (fast && x.is_single()).then(|| fast::function(op, x, y)).flatten() {
        return result;
    }
    match op {
        MathOp::Exp => exponential::exp(x),
        MathOp::Exp2 => exponential::exp2(x),
        MathOp::Expm1 => exponential::expm1(x),
        MathOp::Ln => logarithm::ln(x),
        MathOp::Log2 => logarithm::log2(x),
        MathOp::Log10 => logarithm::log10(x),
        MathOp::Ln1p => logarithm::ln_1p(x),
        MathOp::Sin => trigonometry::sin(x),
        MathOp::Cos => trigonometry::cos(x),
        MathOp::Tan => trigonometry::tan(x),
        MathOp::Asin => inverse_trigonometry::asin(x),
        MathOp::Acos => inverse_trigonometry::acos(x),
        MathOp::Atan => inverse_trigonometry::atan(x),
        MathOp::Atan2 => inverse_trigonometry::atan2(x, y),
        MathOp::Sinh => exponential::sinh(x),
        MathOp::Cosh => exponential::cosh(x),
        MathOp::Tanh => saturating::tanh(x),
        MathOp::Erf => saturating::erf(x),
        MathOp::Erfc => saturating::erfc(x),
        MathOp::Sigmoid => saturating::sigmoid(x),
        MathOp::Lgamma => gamma::lgamma(x),
        MathOp::Pow => power::pow(x, y),
        MathOp::Rsqrt => algebraic::rsqrt(x),
        MathOp::Cbrt => algebraic::cbrt(x),
        MathOp::Hypot => algebraic::hypot(x, y),
        MathOp::Rem => algebraic::fmod(x, y),
        MathOp::Div => x / y,
        MathOp::Sqrt => x.sqrt(),
    }
}
