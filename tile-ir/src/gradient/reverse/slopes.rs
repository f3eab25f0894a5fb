//! The derivatives of element-wise operations.
//!
//! Where there is none, these follow PyTorch: `abs` has the slope 0 at 0, and equal operands of `min` and
//! `max` share the gradient.

use super::cotangent::Cotangent;
use crate::BinaryOp::{Add, Mul};
use crate::{ApproxOp, BinaryOp, Builder, CompareOp, MathOp, Op, UnaryOp, Value};
use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LOG2_E, LOG10_E, PI};

/// An operation on floats that are at least `f32`.
pub(super) struct Applied<'a> {
    pub op: &'a Op,
    pub args: &'a [Value],
    pub result: Value,
}

impl Applied<'_> {
    /// What the operand at a position gets of the result's cotangent, in the result's shape.
    pub fn pull_back(&self, b: &mut Builder, at: usize, g: Cotangent) -> Option<Cotangent> {
        let (x, y) = (self.args[at], self.result);
        let (other, shape) =
            (self.args[(at ^ 1).min(self.args.len() - 1)], b.kernel.shape(x).clone());
        let math = |op| Op::Math { op, fast: true };
        Some(match *self.op {
            Op::Select => g.within(b, self.args[0], at == 1),
            Op::Binary(Add) => g,
            Op::Binary(BinaryOp::Sub) | Op::Math { op: MathOp::Rem, .. } if at == 0 => g,
            Op::Binary(BinaryOp::Sub) | Op::Unary(UnaryOp::Neg) => g.times_number(b, -1.0),
            Op::Fma if at == 2 => g,
            Op::Fma | Op::Binary(Mul) => g.times(b, other),
            Op::Binary(BinaryOp::Div) | Op::Math { op: MathOp::Div, .. } if at == 0 => {
                g.over(b, other)
            }
            Op::Binary(BinaryOp::Div) | Op::Math { op: MathOp::Div, .. } => {
                let share = g.times(b, y).summed_to(b, &shape).over(b, x).times_number(b, -1.0);
                // Whatever made the divisor infinite, as in `1 / (1 + exp(-x))`, has no say.
                let size = b.unary(UnaryOp::Abs, x);
                let is_infinite = b.test(CompareOp::Eq, size, f64::INFINITY);
                share.within(b, is_infinite, false)
            }
            Op::Binary(BinaryOp::Min | BinaryOp::Max) => {
                let (wins, is_tie) =
                    (b.compare(CompareOp::Eq, x, y), b.compare(CompareOp::Eq, x, other));
                let (half, one) = (b.like(x, 0.5), b.like(x, 1.0));
                let share = b.select(is_tie, half, one);
                g.times(b, share).within(b, wins, true)
            }
            Op::Unary(UnaryOp::Abs) | Op::Binary(BinaryOp::CopySign) if at == 0 => {
                let (from, to) = (sign(b, x), sign(b, y));
                let (slope, is_zero) = (b.mul(from, to), b.test(CompareOp::Eq, x, 0.0));
                g.times(b, slope).within(b, is_zero, false)
            }
            Op::Unary(UnaryOp::Sqrt) | Op::Math { op: MathOp::Sqrt, .. } => {
                g.over(b, y).times_number(b, 0.5)
            }
            Op::Math { op, fast } => self.math(b, op, fast, at, g),
            Op::Approx(op) => {
                let op = match op {
                    ApproxOp::Recip => {
                        return Some(g.times(b, y).times(b, y).times_number(b, -1.0));
                    }
                    ApproxOp::Exp2 => math(MathOp::Exp2),
                    ApproxOp::Log2 => math(MathOp::Log2),
                    ApproxOp::Sqrt => math(MathOp::Sqrt),
                    ApproxOp::Rsqrt => math(MathOp::Rsqrt),
                    ApproxOp::Sin => math(MathOp::Sin),
                    ApproxOp::Cos => math(MathOp::Cos),
                    ApproxOp::Tanh => math(MathOp::Tanh),
                };
                return Applied { op: &op, ..*self }.pull_back(b, at, g);
            }
            _ => return None,
        })
    }

    fn math(&self, b: &mut Builder, op: MathOp, fast: bool, at: usize, g: Cotangent) -> Cotangent {
        use MathOp::*;
        let (x, y, one) = (self.args[0], self.result, b.like(self.result, 1.0));
        let call = |b: &mut Builder, op, args: &[Value]| b.op(Op::Math { op, fast }, args);
        let (slope, factor) = match op {
            Exp => (y, 1.0),
            Exp2 => (y, LN_2),
            Expm1 => (call(b, Exp, &[x]), 1.0),
            Ln => return g.over(b, x),
            Log2 => return g.over(b, x).times_number(b, LOG2_E),
            Log10 => return g.over(b, x).times_number(b, LOG10_E),
            Ln1p => {
                let sum = b.add(x, one);
                return g.over(b, sum);
            }
            Sin => (call(b, Cos, &[x]), 1.0),
            Cos => (call(b, Sin, &[x]), -1.0),
            Sinh => (call(b, Cosh, &[x]), 1.0),
            Cosh => (call(b, Sinh, &[x]), 1.0),
            Tan => (b.op(Op::Fma, &[y, y, one]), 1.0),
            Tanh | Sigmoid => {
                let negated = b.unary(UnaryOp::Neg, y);
                (b.op(Op::Fma, &[negated, y, if op == Tanh { one } else { y }]), 1.0)
            }
            Asin | Acos => {
                let negated = b.unary(UnaryOp::Neg, x);
                let rest = b.op(Op::Fma, &[negated, x, one]);
                (call(b, Rsqrt, &[rest]), if op == Asin { 1.0 } else { -1.0 })
            }
            Atan => {
                let sum = b.op(Op::Fma, &[x, x, one]);
                return g.over(b, sum);
            }
            Erf | Erfc => {
                let square = b.mul(x, x);
                let exponent = b.unary(UnaryOp::Neg, square);
                (
                    call(b, Exp, &[exponent]),
                    if op == Erf { FRAC_2_SQRT_PI } else { -FRAC_2_SQRT_PI },
                )
            }
            Lgamma => (digamma(b, x), 1.0),
            Rsqrt => {
                let square = b.mul(y, y);
                (b.mul(square, y), -0.5)
            }
            Cbrt => {
                let square = b.mul(y, y);
                return g.over(b, square).times_number(b, 1.0 / 3.0);
            }
            Pow => {
                let power = self.args[1];
                let lower = b.sub(power, one);
                let (factor, slope) = if at == 0 {
                    (power, call(b, Pow, &[x, lower]))
                } else {
                    (y, call(b, Ln, &[x]))
                };
                let is_flat = b.test(CompareOp::Eq, if at == 0 { power } else { x }, 0.0);
                return g.times(b, slope).times(b, factor).within(b, is_flat, false);
            }
            Atan2 | Hypot => {
                let length = if op == Hypot { y } else { call(b, Hypot, self.args) };
                let is_origin = b.test(CompareOp::Eq, length, 0.0);
                let cosine = b.div(self.args[if op == Hypot { at } else { 1 - at }], length);
                let g = g.times(b, cosine).within(b, is_origin, false);
                return if op == Hypot {
                    g
                } else {
                    g.over(b, length).times_number(b, [1.0, -1.0][at])
                };
            }
            Rem => {
                let whole = b.sub(x, y);
                let quotient = b.div(whole, self.args[1]);
                (b.unary(UnaryOp::RoundEven, quotient), -1.0)
            }
            Div | Sqrt => unreachable!("they share the rules of the exact operations"),
        };
        let g = g.times(b, slope);
        if factor == 1.0 { g } else { g.times_number(b, factor) }
    }
}

fn sign(b: &mut Builder, x: Value) -> Value {
    let one = b.like(x, 1.0);
    b.binary(BinaryOp::CopySign, one, x)
}

/// The slope of `lgamma`. Below 1/2 it is reflected. `ψ(x) = ψ(x + 1) - 1 / x` then reaches the asymptotic series.
fn digamma(b: &mut Builder, x: Value) -> Value {
    const SHIFTS: usize = 10;
    /// The Bernoulli numbers `B(2k) / 2k`, from the highest `k` down.
    const SERIES: [f64; 6] =
        [-691.0 / 32760.0, 1.0 / 132.0, -1.0 / 240.0, 1.0 / 252.0, -1.0 / 120.0, 1.0 / 12.0];
    let call = |b: &mut Builder, op, x| b.op(Op::Math { op, fast: false }, &[x]);
    let (one, is_low) = (b.like(x, 1.0), b.test(CompareOp::Lt, x, 0.5));
    let mirrored = b.sub(one, x);
    let mut z = b.select(is_low, mirrored, x);

    let nearest = b.unary(UnaryOp::RoundEven, x);
    let fraction = b.sub(x, nearest);
    let (angle, pi) = (b.with(Mul, fraction, PI), b.like(x, PI));
    let tangent = call(b, MathOp::Tan, angle);
    let reflection = b.div(pi, tangent);
    let mut excess = b.only_if(is_low, reflection);
    for _ in 0..SHIFTS {
        let step = b.div(one, z);
        (excess, z) = (b.add(excess, step), b.add(z, one));
    }

    let inverse = b.div(one, z);
    let square = b.mul(inverse, inverse);
    let mut series = b.like(x, 0.0);
    for coefficient in SERIES {
        let sum = b.with(Add, series, coefficient);
        series = b.mul(sum, square);
    }
    let half = b.with(Mul, inverse, 0.5);
    [half, series, excess].into_iter().fold(call(b, MathOp::Ln, z), |sum, term| b.sub(sum, term))
}
