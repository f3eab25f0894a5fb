//! The meaning of arithmetic on integers and `Bool`.

use super::function::{Loop, compare, each};
use super::lanes::by_width;
use crate::{BinaryOp::*, CompareOp, ElemType, Op, UnaryOp::*};

/// The operations that depend on the sign. `$wide` holds any product of two `$ty`.
macro_rules! by_sign {
    ($op:expr, $ty:ty, $wide:ty) => {
        match *$op {
            Op::Unary(Abs) => each!(|a: $ty| a.abs_diff(0)),
            Op::Binary(Div) => each!(|a, b: $ty| if b == 0 { 0 } else { a.wrapping_div(b) }),
            Op::Binary(Rem) => each!(|a, b: $ty| if b == 0 { a } else { a.wrapping_rem(b) }),
            Op::Binary(MulHigh) => {
                each!(|a, b: $ty| ((a as $wide * b as $wide) >> <$ty>::BITS) as $ty)
            }
            Op::Binary(Min) => each!(|a, b: $ty| if a < b { a } else { b }),
            Op::Binary(Max) => each!(|a, b: $ty| if a > b { a } else { b }),
            Op::Binary(Shr) => {
                each!(|a, b: $ty| (a as $wide >> (b as u64).min(<$ty>::BITS.into())) as $ty)
            }
            Op::Compare(op) => compare::<$ty>(op),
            _ => return None,
        }
    };
}

/// The loop of a `Unary`, `Binary` or `Compare`.
#[allow(clippy::unnecessary_cast)]
pub(super) fn exact(op: &Op, elem: ElemType) -> Option<Loop> {
    let bytes = elem.bytes();
    Some(match *op {
        Op::Unary(Not) if elem == ElemType::Bool => each!(|a: u8| a ^ 1),
        Op::Unary(Not) => by_width!(bytes, T => each!(|a: T| !a)),
        Op::Unary(Neg) => by_width!(bytes, T => each!(|a: T| a.wrapping_neg())),
        Op::Unary(CountOnes) => by_width!(bytes, T => each!(|a: T| a.count_ones() as T)),
        Op::Unary(LeadingZeros) => by_width!(bytes, T => each!(|a: T| a.leading_zeros() as T)),
        Op::Binary(Add) => by_width!(bytes, T => each!(|a, b: T| a.wrapping_add(b))),
        Op::Binary(Sub) => by_width!(bytes, T => each!(|a, b: T| a.wrapping_sub(b))),
        Op::Binary(Mul) => by_width!(bytes, T => each!(|a, b: T| a.wrapping_mul(b))),
        Op::Binary(And) => by_width!(bytes, T => each!(|a, b: T| a & b)),
        Op::Binary(Or) => by_width!(bytes, T => each!(|a, b: T| a | b)),
        Op::Binary(Xor) => by_width!(bytes, T => each!(|a, b: T| a ^ b)),
        Op::Binary(Shl) => {
            by_width!(bytes, T => each!(|a, b: T| if b < T::BITS as T { a << b } else { 0 }))
        }
        Op::Compare(op @ (CompareOp::Eq | CompareOp::Ne)) => {
            by_width!(bytes, T => compare::<T>(op))
        }
        _ => match elem {
            ElemType::I8 => by_sign!(op, i8, i16),
            ElemType::I16 => by_sign!(op, i16, i32),
            ElemType::I32 => by_sign!(op, i32, i64),
            ElemType::I64 => by_sign!(op, i64, i128),
            ElemType::U16 => by_sign!(op, u16, u32),
            ElemType::U32 => by_sign!(op, u32, u64),
            ElemType::U64 => by_sign!(op, u64, u128),
            _ => by_sign!(op, u8, u16),
        },
    })
}
