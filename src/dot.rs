//! Matrix products.

use crate::elem::{Elem, Float, Num};
use crate::shape::{Axis, Shape};
use crate::tile::{SameElem, Tile};
use crate::trace::{self, Raw};
use tile_ir::{ElemType, Op, Precision, f8e4m3, f8e5m2};

/// The shape of a matrix that can be multiplied by one shaped `R`: `(M, K)` by `(K, N)`, or
/// `(B, M, K)` by `(B, K, N)` for a batch.
#[diagnostic::on_unimplemented(
    message = "tiles shaped `{Self}` and `{R}` have no matrix product",
    label = "expected `(M, K)` and `(K, N)`, or a batch of those",
    note = "write `.t()` to swap a tile's last two axes, and `.row()` or `.col()` to make a matrix of a vector"
)]
pub trait MatMul<R> {
    /// The shape of the product.
    type Output: Shape;
}

#[diagnostic::do_not_recommend]
impl<M: Axis, K: Axis, L: SameElem<K>, N: Axis> MatMul<(L, N)> for (M, K) {
    type Output = (M, N);
}

#[diagnostic::do_not_recommend]
impl<B: Axis, C: SameElem<B>, M: Axis, K: Axis, L: SameElem<K>, N: Axis> MatMul<(C, L, N)>
    for (B, M, K)
{
    type Output = (B, M, N);
}

/// A type in which products of `T` are summed: `f64` for `f64`, `i32` for `i8` and `u8`, and `f32` for
/// the other floats.
#[diagnostic::on_unimplemented(
    message = "a tile of `{Self}` cannot accumulate products of `{T}`",
    note = "accumulate `f64` in `f64`, `i8` and `u8` in `i32`, and other floats in `f32`"
)]
pub trait Accumulates<T>: Elem {}

#[diagnostic::do_not_recommend]
impl<T: Float> Accumulates<T> for f32 {}
#[diagnostic::do_not_recommend]
impl Accumulates<f64> for f64 {}
#[diagnostic::do_not_recommend]
impl Accumulates<i8> for i32 {}
#[diagnostic::do_not_recommend]
impl Accumulates<u8> for i32 {}

/// A type of 8 bits that [`dot_mixed`] multiplies by `R`, the other of its kind.
#[diagnostic::on_unimplemented(
    message = "`dot_mixed` does not multiply `{Self}` by `{R}`",
    note = "it takes `f8e4m3` with `f8e5m2`, and `u8` with `i8`: cast other operands to one type"
)]
pub trait Mixes<R>: Elem {
    /// The type of the sums.
    type Sum: Num;
}

#[diagnostic::do_not_recommend]
impl Mixes<f8e5m2> for f8e4m3 {
    type Sum = f32;
}
#[diagnostic::do_not_recommend]
impl Mixes<f8e4m3> for f8e5m2 {
    type Sum = f32;
}
#[diagnostic::do_not_recommend]
impl Mixes<i8> for u8 {
    type Sum = i32;
}
#[diagnostic::do_not_recommend]
impl Mixes<u8> for i8 {
    type Sum = i32;
}

/// The matrix product, summed in `f32`. Operands keep their full precision, `f32` too.
///
/// `acc += dot(a, b)` accumulates in place. For `f64` and 8-bit integers use [`Tile::add_dot`], which
/// serves every float with an accumulator of [`Float::Acc`].
// Always `f32`: an associated accumulator type would be opaque in a kernel generic over `T`.
#[track_caller]
pub fn dot<T: Float, A: MatMul<B>, B>(a: Tile<T, A>, b: Tile<T, B>) -> Tile<f32, A::Output> {
    Tile::new(product(Precision::Exact, a.raw(), b.0, &A::Output::sides()))
}

/// As [`dot`], with the operands rounded to TF32's 10 bits of mantissa, so that tensor cores take them.
#[track_caller]
pub fn dot_tf32<A: MatMul<B>, B>(a: Tile<f32, A>, b: Tile<f32, B>) -> Tile<f32, A::Output> {
    Tile::new(product(Precision::Tf32, a.raw(), b.0, &A::Output::sides()))
}

/// As [`dot`] for fp8, whose sums may then keep as few as 14 bits. Some GPUs are faster so.
#[track_caller]
pub fn dot_fast_sum<T: Float, A: MatMul<B>, B>(
    a: Tile<T, A>,
    b: Tile<T, B>,
) -> Tile<f32, A::Output> {
    Tile::new(product(Precision::FastSum, a.raw(), b.0, &A::Output::sides()))
}

/// The product of `u8` and `i8`, summed in `i32`, or of the two kinds of fp8, summed as by [`dot_fast_sum`].
// A function of its own, since `dot(p.cast(), v)` infers one operand's type from the other's.
#[track_caller]
pub fn dot_mixed<T: Mixes<U>, U: Elem, A: MatMul<B>, B>(
    a: Tile<T, A>,
    b: Tile<U, B>,
) -> Tile<T::Sum, A::Output> {
    let precision = if a.raw().elem().is_float() { Precision::FastSum } else { Precision::Exact };
    Tile::new(product(precision, a.raw(), b.0, &A::Output::sides()))
}

impl<T: Elem, S: Shape> Tile<T, S> {
    /// `self + a · b`, summed in the type of `self`.
    #[track_caller]
    #[must_use = "this gives the sum, and leaves the accumulator as it was"]
    pub fn add_dot<U: Elem, A: MatMul<B, Output = S>, B>(self, a: Tile<U, A>, b: Tile<U, B>) -> Self
    where
        T: Accumulates<U>,
    {
        Tile::new(accumulate(Precision::Exact, a.raw(), b.0, self.0))
    }
}

pub(crate) fn product(precision: Precision, a: Raw, b: Raw, shape: &[usize]) -> Raw {
    let sum = if a.elem().is_float() { ElemType::F32 } else { ElemType::I32 };
    accumulate(precision, a, b, Raw::int(sum, 0).broadcast(shape))
}

fn accumulate(precision: Precision, a: Raw, b: Raw, acc: Raw) -> Raw {
    let elem = a.elem();
    if elem.accumulator() != Some(acc.elem()) {
        trace::fail(
            "summing `f64` products in `f32` would lose their precision: write `acc.add_dot(a, b)` \
             with an accumulator of `f64`",
        );
    } else if precision == Precision::FastSum && elem.bytes() > 1 {
        trace::fail(format!("`dot_fast_sum` takes fp8, not `{elem}`: write `dot`"));
    }
    Raw::op(Op::Dot(precision), &[a, b, acc])
}
