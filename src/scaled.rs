//! Block-scaled products, and the conversions to and from their formats.

use crate::dot::product;
use crate::elem::Elem;
use crate::shape::{Axis, Shape};
use crate::tile::Tile;
use crate::trace::{self, Raw};
use half::bf16;
use std::any::TypeId;
use tile_ir::ElemType::{BF16, F16, F32, U8, U16, U32};
use tile_ir::{BinaryOp, CompareOp, Op, Precision, UnaryOp, f4e2m1x2, f8e4m3, f8e5m2, f8e8m0};

/// Blocks of `Self` may have scales of `U`.
#[diagnostic::on_unimplemented(
    message = "blocks of `{Self}` do not take scales of `{U}`",
    note = "fp8 takes `f8e8m0` or `f32`, and `f4e2m1x2` takes `f8e8m0` or `f8e4m3`; `.bitcast()` makes those of `u8`"
)]
pub trait ScaledBy<U>: Elem {}

macro_rules! scaled_by {
    ($($elem:ty: $($scale:ty),*;)*) => {$($(
        #[diagnostic::do_not_recommend]
        impl ScaledBy<$scale> for $elem {}
    )*)*};
}
scaled_by! {
    f8e4m3: f8e8m0, f32;
    f8e5m2: f8e8m0, f32;
    f4e2m1x2: f8e8m0, f8e4m3;
}

/// An operand of [`dot_scaled`]: a pair of a tile and its scales, or a tile of `bf16` or fp8 alone.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is no operand of `dot_scaled`",
    note = "pass `(tile, scales)`, both of rank 2, or a tile of `bf16` or fp8"
)]
pub trait Scaled {
    /// The shape of the tile.
    type Shape;
    #[doc(hidden)]
    fn factor(self) -> Factor;
}

impl<T: ScaledBy<U>, U: Elem, S: Shape, A: Axis, B: Axis> Scaled for (Tile<T, S>, Tile<U, (A, B)>) {
    type Shape = S;
    fn factor(self) -> Factor {
        Factor { tile: self.0.raw(), scales: Some(self.1.raw()) }
    }
}

macro_rules! unscaled {
    ($($elem:ty),*) => {$(
        impl<S: Shape> Scaled for Tile<$elem, S> {
            type Shape = S;
            fn factor(self) -> Factor {
                Factor { tile: self.raw(), scales: None }
            }
        }
    )*};
}
unscaled!(bf16, f8e4m3, f8e5m2);

/// The matrix product of operands in which each block along the sum has a scale, summed in `f32`.
///
/// Scales are `(M, G)` on the left and `(G, N)` on the right, for `G` blocks of equal length. A side of 1 in
/// place of `M` or `N` serves the whole tile. A tile of `f4e2m1x2` is packed along the sum, so that side is
/// half as long.
#[track_caller]
pub fn dot_scaled<M: Axis, K, L, N: Axis>(
    a: impl Scaled<Shape = (M, K)>,
    b: impl Scaled<Shape = (L, N)>,
) -> Tile<f32, (M, N)> {
    let (a, b) = (a.factor(), b.factor());
    trace::here();
    let (a, b) = (a.decoded(1, b.tile), b.decoded(0, a.tile));
    let (depth, other) = (a.tile.shape()[1], b.tile.shape()[0]);
    if depth != other {
        trace::fail(format!(
            "the left operand has {depth} numbers along the sum, and the right one {other}: an \
             `f4e2m1x2` counts as two"
        ));
    }
    let blocks = match (a.blocks(1), b.blocks(0)) {
        (Some(left), Some(right)) if left != right => trace::fail(format!(
            "the left operand has {left} blocks with scales of `f32`, and the right one {right}: they \
             must have equally many"
        )),
        (left, right) => left.or(right).unwrap_or(1),
    };
    // A scale of `f32` is wider than any operand, so it multiplies its block's sum.
    let is_fast = a.scales.and(b.scales).is_some();
    let precision = if is_fast { Precision::FastSum } else { Precision::Exact };
    let [x, y] = [a.tile, b.tile].map(|tile| if is_fast { tile } else { tile.cast(BF16) });
    let (len, shape) = (depth / blocks, <(M, N)>::sides());
    let terms = (0..blocks).map(|at| {
        let sum = product(precision, x.slice(1, at * len, len), y.slice(0, at * len, len), &shape);
        let scales = [(a, 1), (b, 0)].map(|(it, summed)| Some(it.scales?.slice(summed, at, 1)));
        scales.into_iter().flatten().reduce(|p, q| p * q).map_or(sum, |scale| sum * scale)
    });
    Tile::new(terms.reduce(|sum, term| sum + term).expect("a tile has a block"))
}

/// An operand as it is traced.
#[derive(Clone, Copy)]
pub struct Factor {
    tile: Raw,
    scales: Option<Raw>,
}

impl Factor {
    fn blocks(self, summed: usize) -> Option<usize> {
        Some(self.scales?.shape()[summed])
    }

    /// The same, with a number in each element and no scales but those of `f32`.
    fn decoded(self, summed: usize, other: Raw) -> Factor {
        let Some(scales) = self.scales else { return self };
        let (shape, sides) = (self.tile.shape(), scales.shape());
        let (outer, blocks) = (shape[1 - summed], sides[summed]);
        let depth = shape[summed];
        if !depth.is_multiple_of(blocks) || ![1, outer].contains(&sides[1 - summed]) {
            trace::fail(format!(
                "scales shaped {sides:?} do not fit a tile shaped {shape:?}: their axis {summed} must \
                 divide its {depth} elements along the sum, and their other axis must be {outer} or 1"
            ));
        }
        let by_rows = |x: Raw| match summed {
            0 => Raw::op(Op::Permute([1, 0][..].into()), &[x]),
            _ => x,
        };
        // Tables of scales are often padded, and NaN there must not reach the sum.
        let starts = [(self.tile, summed), (other, 1 - summed)]
            .map(|(x, axis)| block_starts(x, axis, blocks));
        let scales = starts.into_iter().flatten().fold(by_rows(scales), Raw::absent_like);
        let scales = scales.filled(1, scales.like(0));
        if scales.elem() == F32 {
            return Factor { tile: self.tile, scales: Some(by_rows(scales)) };
        }
        let numbers =
            Raw::op(Op::Dequantize, &[by_rows(self.tile), scales.broadcast(&[outer, blocks])]);
        Factor { tile: by_rows(numbers), scales: None }
    }
}

/// The first element of each block in a tile's first row or column. Only whether those are absent matters.
fn block_starts(x: Raw, summed: usize, blocks: usize) -> Option<Raw> {
    let depth = x.shape()[summed];
    let line = || x.slice(1 - summed, 0, 1).reshape(&[blocks, depth / blocks]).slice(1, 0, 1);
    (blocks > 1 && depth.is_multiple_of(blocks)).then(|| line().reshape(&[1, blocks]))
}

impl<S: Shape> Tile<f32, S> {
    /// Rounds this tile and `second` to fp4 and pairs them, as [`f4e2m1x2::from_f32`] does.
    #[track_caller]
    pub fn pack_fp4(self, second: Self) -> Tile<f4e2m1x2, S> {
        let [first, second] = [self.raw(), second.raw()].map(round_to_fp4);
        Tile::new(first | second.binary(BinaryOp::Shl, second.like(4)))
    }

    /// The least power of two that is at least each element's magnitude, as [`f8e8m0::at_least`] gives.
    #[track_caller]
    pub fn ceil_to_scale(self) -> Tile<f8e8m0, S> {
        let bits = self.raw().stopped().unary(UnaryOp::Abs).bitcast(U32);
        let exponent = (bits + bits.like(0x7F_FFFF)).binary(BinaryOp::Shr, bits.like(23));
        let is_least = bits.compare(CompareOp::Le, bits.like(0x40_0000));
        let code = is_least.select(bits.like(0), exponent.binary(BinaryOp::Min, bits.like(254)));
        Tile::new(self.raw().is_nan().select(bits.like(255), code).cast(U8))
    }
}

impl<S: Shape> Tile<f4e2m1x2, S> {
    /// The first and the second number of each pair.
    #[track_caller]
    pub fn unpack_fp4(self) -> (Tile<f32, S>, Tile<f32, S>) {
        let byte = self.raw().cast(U32);
        let [first, second] = [byte, byte.binary(BinaryOp::Shr, byte.like(4))].map(|code| {
            let field = |mask, by| (code & code.like(mask)).binary(BinaryOp::Shl, code.like(by));
            // An `f16` with these bits is 2¹⁴ times too small.
            let tiny = (field(7, 9) | field(8, 12)).cast(U16);
            let tiny = tiny.bitcast(F16).cast(F32);
            Tile::new(tiny * tiny.like(1 << 14))
        });
        (first, second)
    }
}

/// The codes count in steps of 0.5 up to 2, of 1 up to 4, and then of 2.
fn round_to_fp4(x: Raw) -> Raw {
    let size = x.unary(UnaryOp::Abs).binary(BinaryOp::Min, x.like(6));
    let [fine, middle, coarse] = [(2.0, 0), (1.0, 2), (0.5, 4)].map(|(steps, first)| {
        (size * x.like_float(steps)).unary(UnaryOp::RoundEven) + x.like(first)
    });
    let is_below = |limit| size.compare(CompareOp::Lt, x.like(limit));
    let code = is_below(2).select(fine, is_below(4).select(middle, coarse)).cast(U8);
    let bits = x.bitcast(U32);
    let is_negative = bits.compare(CompareOp::Ge, bits.like(1 << 31)) & !x.is_nan();
    is_negative.select(code | code.like(8), code)
}

/// A cast from or to one of the types whose bytes are codes.
pub(crate) fn cast_code<T: Elem, U: Elem>(x: Raw) -> Raw {
    if TypeId::of::<T>() == TypeId::of::<U>() {
        return x;
    } else if U::IS_CODE || TypeId::of::<T>() != TypeId::of::<f8e8m0>() {
        trace::fail(
            "there is no cast to `f8e8m0`, and none to or from `f4e2m1x2`: write `.ceil_to_scale()`, \
             `.pack_fp4(second)` or `.unpack_fp4()`, or `.bitcast()` for the bits",
        );
    }
    let exponent = x.cast(U32);
    let shifted = exponent.binary(BinaryOp::Shl, exponent.like(23));
    let number = shifted.binary(BinaryOp::Max, exponent.like(0x40_0000));
    let is_nan = exponent.compare(CompareOp::Eq, exponent.like(255));
    is_nan.select(exponent.like(0x7FC0_0000), number).bitcast(F32).cast(U::TYPE)
}
