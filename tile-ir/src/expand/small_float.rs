//! Exact conversions between `f32` and the narrower floats, by the target's own cast or by hand.

use super::Native;
use super::expr::{Expr, power_of_two};
use crate::ElemType::{self, *};
use crate::{BinaryOp, Constant, Op, UnaryOp, f8e4m3, f8e5m2};

/// The result, if `op` touches only a small float's sign bit. A conversion could lose that of a NaN.
pub(super) fn change_sign<'a>(op: &Op, args: &[Expr<'a>]) -> Option<Expr<'a>> {
    let elem = args[0].elem();
    let (bits, sign) = (|at: usize| args[at].bitcast(elem.unsigned()), 1 << (elem.bits() - 1));
    let result = match op {
        Op::Unary(UnaryOp::Neg) => bits(0).binary(BinaryOp::Xor, sign),
        Op::Unary(UnaryOp::Abs) => bits(0) & !sign,
        Op::Binary(BinaryOp::CopySign) => (bits(0) & !sign) | (bits(1) & sign),
        _ => return None,
    };
    Some(result.bitcast(elem))
}

/// A small float as `f32`. Other types stay as they are.
pub(super) fn widen(x: Expr, native: Native) -> Expr {
    let from = x.elem();
    if !from.is_small_float() {
        return x;
    }
    if let Some(number) = x.as_constant().and_then(Constant::as_float) {
        return x.constant(Constant::float(F32, number));
    }
    match from {
        BF16 if !native.bf16 => (x.bitcast(U16).cast(U32) << 16).bitcast(F32),
        // It is the upper byte of an f16.
        E5M2 if !native.fp8 => (x.bitcast(U8).cast(U16) << 8).bitcast(F16).cast(F32),
        E4M3 if !native.fp8 => {
            // Moved into an f16, whose exponent has a bias greater by 8.
            let code = x.bitcast(I8).cast(I16);
            let half = ((code << 7) & 0xBF80).bitcast(F16);
            (half.cast(F32) * 256.0).unless((code & 0x7F).eq(0x7F), f64::NAN)
        }
        _ => x.cast(F32),
    }
}

/// An `f32` rounded to `to`, if that is a small float. Otherwise `x` has that type already.
pub(super) fn narrow(x: Expr, to: ElemType, native: Native) -> Expr {
    match to {
        BF16 if !native.bf16 => {
            let bits = x.bitcast(U32);
            let rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
            rounded.unless(x.ne(x), 0x7FFF).cast(U16).bitcast(BF16)
        }
        E4M3 if !native.fp8 => saturate(x, 3, 7, f8e4m3::MAX.into()).bitcast(E4M3),
        E5M2 => {
            let finite = match native.fp8 {
                true => x.cast(E5M2).bitcast(U8),
                false => saturate(x, 2, 15, f8e5m2::MAX.into()),
            };
            let infinity = (finite & 0x80) | 0x7C;
            finite.unless(x.abs().eq(f64::INFINITY), infinity).bitcast(E5M2)
        }
        _ => x.cast(to),
    }
}

/// The bits of the nearest finite fp8 value, or of NaN.
fn saturate(x: Expr, mantissa_bits: i64, bias: i64, max: f64) -> Expr {
    let (size, least_normal) = (x.abs().min(max), power_of_two(1 - bias));
    let binade = size.max(least_normal).bits() & (-1 << 23);
    // The ulp of this power of two is the step between fp8 values, so adding it rounds and counts.
    let dropped = 23 - mantissa_bits;
    let rounder = binade + (dropped << 23);
    let steps = (size + rounder.bitcast(F32)).bits() - rounder;
    let code = ((binade - x.bits_of(least_normal)) >> dropped) + steps;
    (code | ((x.bits() >> 24) & 0x80)).unless(x.ne(x), 0x7F).cast(U8)
}
