//! Functions of a tile's elements. Each method states its class in a `where` clause, so that a tile of
//! the wrong type gets that class's advice.

mod fast;
pub(crate) mod float;

use crate::elem::{Elem, Int, Num};
use crate::shape::Shape;
use crate::tile::{Fill, Operand, Tile};
use crate::trace::Raw;
use tile_ir::{BinaryOp, CompareOp, ElemType, UnaryOp};

impl<T: Elem, S: Shape> Tile<T, S> {
    /// The absolute value. The least integer wraps to itself.
    #[track_caller]
    pub fn abs(self) -> Self
    where
        T: Num,
    {
        Tile::new(self.raw().unary(UnaryOp::Abs))
    }

    /// -1, 0 or 1 by an integer's sign. A float gives 1 with its sign, even if it is a zero, and NaN
    /// stays NaN, as in Rust.
    #[track_caller]
    pub fn signum(self) -> Self
    where
        T: Num,
    {
        Tile::new(signum(self.raw()))
    }

    /// The lesser of each pair, skipping NaN.
    #[track_caller]
    pub fn min<R: Operand<T, S>>(self, other: R) -> Tile<T, R::Shape>
    where
        T: Num,
    {
        Tile::new(self.0.binary(BinaryOp::Min, other.operand()))
    }

    /// The greater of each pair, skipping NaN.
    #[track_caller]
    pub fn max<R: Operand<T, S>>(self, other: R) -> Tile<T, R::Shape>
    where
        T: Num,
    {
        Tile::new(self.0.binary(BinaryOp::Max, other.operand()))
    }

    /// Each element, brought into `low..=high`. NaN stays NaN, as in Rust.
    #[track_caller]
    pub fn clamp(self, low: impl Fill<T, S>, high: impl Fill<T, S>) -> Self
    where
        T: Num,
    {
        Tile::new(clamp(self.0, low.fill(), high.fill()))
    }

    /// How many bits are set.
    #[track_caller]
    pub fn count_ones(self) -> Self
    where
        T: Int,
    {
        Tile::new(self.raw().unary(UnaryOp::CountOnes))
    }

    /// How many of the highest bits are clear.
    #[track_caller]
    pub fn leading_zeros(self) -> Self
    where
        T: Int,
    {
        Tile::new(self.raw().unary(UnaryOp::LeadingZeros))
    }

    /// How many of the lowest bits are clear.
    #[track_caller]
    pub fn trailing_zeros(self) -> Self
    where
        T: Int,
    {
        Tile::new(trailing_zeros(self.raw()))
    }

    /// The quotient, rounded up.
    #[track_caller]
    pub fn div_ceil<R: Operand<T, S>>(self, other: R) -> Tile<T, R::Shape>
    where
        T: Int,
    {
        Tile::new(div_ceil(self.0, other.operand()))
    }

    /// The quotient that goes with `rem_euclid`.
    #[track_caller]
    pub fn div_euclid<R: Operand<T, S>>(self, other: R) -> Tile<T, R::Shape>
    where
        T: Int,
    {
        Tile::new(div_euclid(self.0, other.operand()))
    }

    /// The remainder that is never negative.
    #[track_caller]
    pub fn rem_euclid<R: Operand<T, S>>(self, other: R) -> Tile<T, R::Shape>
    where
        T: Int,
    {
        Tile::new(rem_euclid(self.0, other.operand()))
    }

    /// The upper half of the double-width product.
    #[track_caller]
    pub fn mul_high<R: Operand<T, S>>(self, other: R) -> Tile<T, R::Shape>
    where
        T: Int,
    {
        Tile::new(self.0.binary(BinaryOp::MulHigh, other.operand()))
    }
}

fn clamp(x: Raw, low: Raw, high: Raw) -> Raw {
    let clamped = x.binary(BinaryOp::Max, low).binary(BinaryOp::Min, high);
    let clamped = if x.elem().is_float() { x.is_nan().select(x, clamped) } else { clamped };
    // An element that equals a bound keeps its whole gradient.
    clamped.differentiated_as(|| {
        let raised = x.compare(CompareOp::Lt, low).select(low, x);
        raised.compare(CompareOp::Gt, high).select(high, raised)
    })
}

fn signum(x: Raw) -> Raw {
    if x.elem().is_float() {
        return x.is_nan().select(x, x.like(1).binary(BinaryOp::CopySign, x));
    }
    clamp(x, x.like(if x.elem().is_signed() { -1 } else { 0 }), x.like(1))
}

fn trailing_zeros(x: Raw) -> Raw {
    (!x & (x - x.like(1))).unary(UnaryOp::CountOnes)
}

fn is_negative(x: Raw) -> Raw {
    x.compare(CompareOp::Lt, x.like(0))
}

fn div_ceil(a: Raw, b: Raw) -> Raw {
    let rest = a % b;
    let mut falls_short = rest.cast(ElemType::Bool) & b.cast(ElemType::Bool);
    if a.elem().is_signed() {
        falls_short = falls_short & !is_negative(rest ^ b);
    }
    a / b + falls_short.cast(a.elem())
}

fn div_euclid(a: Raw, b: Raw) -> Raw {
    if !a.elem().is_signed() {
        return a / b;
    }
    let quotient = a / b;
    is_negative(a % b).select(quotient - clamp(b, a.like(-1), a.like(1)), quotient)
}

fn rem_euclid(a: Raw, b: Raw) -> Raw {
    let rest = a % b;
    if !a.elem().is_signed() {
        return rest;
    }
    is_negative(rest).select(rest + b.unary(UnaryOp::Abs), rest)
}
