//! Tiles, what combines with them, and how they are made. A scalar is a tile of rank 0.

use crate::elem::{self, Elem, Fits, Host};
use crate::operators::Number;
use crate::shape::rules::Broadcast;
use crate::shape::{Axis, Shape};
use crate::trace::{self, Raw};
use std::fmt;
use std::marker::PhantomData;
use std::panic::{RefUnwindSafe, UnwindSafe};
use tile_ir::{CompareOp, ElemType, Op, UnaryOp};

/// A block of elements of type `T` in the shape `S`, which one program holds and works on at once.
///
/// Operators and methods work element by element, and broadcast. Element types never convert
/// silently, but a Rust number adapts to the tile beside it.
// The raw pointer keeps a tile on the thread that traces it.
pub struct Tile<T, S>(pub(crate) Raw, PhantomData<(T, S, *const ())>);

/// One value on the device.
pub type Scalar<T> = Tile<T, ()>;

impl<T, S> Clone for Tile<T, S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T, S> Copy for Tile<T, S> {}

impl<T, S> RefUnwindSafe for Tile<T, S> {}

impl<T, S> UnwindSafe for Tile<T, S> {}

/// Shows the type, such as `f32[64, 32]`. To see the elements, use [`print!`](crate::print).
impl<T, S> fmt::Debug for Tile<T, S> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(&self.0.ty(), f)
    }
}

impl<T, S> Tile<T, S> {
    pub(crate) fn new(raw: Raw) -> Self {
        Tile(raw, PhantomData)
    }

    /// Its value. This also moves the trace to the caller's line.
    #[track_caller]
    pub(crate) fn raw(self) -> Raw {
        trace::here();
        self.0
    }
}

/// Two element types that are the same.
#[diagnostic::on_unimplemented(
    message = "expected elements of `{T}`, found `{Self}`",
    label = "element types never convert silently",
    note = "write `.cast::<{T}>()` on the tile of `{Self}`"
)]
pub trait SameElem<T> {}

#[diagnostic::do_not_recommend]
impl<T> SameElem<T> for T {}

/// A tile of `T` in any shape, or a constant that fits one.
#[diagnostic::on_unimplemented(
    message = "expected a tile of `{T}`, found `{Self}`",
    label = "element types never convert silently",
    note = "write `.cast::<{T}>()` on the tile"
)]
pub trait TileOf<T> {
    #[doc(hidden)]
    fn any_shape(self) -> Raw;
}

#[diagnostic::do_not_recommend]
impl<T, S> TileOf<T> for Tile<T, S> {
    #[track_caller]
    fn any_shape(self) -> Raw {
        self.raw()
    }
}

impl<T: Elem, H: Fits<T>> TileOf<T> for Number<H> {
    #[track_caller]
    fn any_shape(self) -> Raw {
        elem::operand(T::TYPE, self.0)
    }
}

/// A tile or a Rust number.
// Telling the two apart here leaves `Operand` and `Fill` one impl each, so that rustc reports which of
// its rules failed: the element type, or the shape.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is neither a tile nor a number",
    note = "write `*` before a reference, `.index()` on a span, and `.load(..)` on a tensor"
)]
pub trait Term: Copy {
    /// Its shape. A number has that of a scalar.
    type Shape;
    #[doc(hidden)]
    type Kind;
    #[doc(hidden)]
    fn kind(self) -> Self::Kind;
}

#[diagnostic::do_not_recommend]
impl<T, S> Term for Tile<T, S> {
    type Shape = S;
    type Kind = Self;
    fn kind(self) -> Self {
        self
    }
}

// One impl for all Rust numbers. With one for each, `Shape` would stay unknown until a literal falls
// back to `f64`, too late for a method call on the result.
#[diagnostic::do_not_recommend]
impl<H: Host> Term for H {
    type Shape = ();
    type Kind = Number<H>;
    fn kind(self) -> Number<H> {
        Number(self)
    }
}

/// What combines with a `Tile<T, S>`: a tile of `T` whose shape broadcasts with `S`, or a Rust number.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not combine with a `Tile<{T}, {S}>`",
    label = "element types never convert silently",
    note = "write `.cast::<{T}>()` on a tile; an integer constant fits any number, and a float constant any float"
)]
pub trait Operand<T, S>: Copy {
    /// The shape of the result.
    type Shape: Shape;
    #[doc(hidden)]
    fn operand(self) -> Raw;
}

impl<T, S: Broadcast<X::Shape>, X: Term<Kind: TileOf<T>>> Operand<T, S> for X {
    type Shape = S::Output;
    #[track_caller]
    fn operand(self) -> Raw {
        self.kind().any_shape()
    }
}

/// A shape that broadcasts to exactly `S`.
#[diagnostic::on_unimplemented(
    message = "a tile shaped `{Self}` does not fit a place shaped `{S}`",
    label = "sizes match by name, from the last",
    note = "use `.t()` to swap two axes, a reduction and `.squeeze()` to drop one, or `.reshape()` to rename one"
)]
pub trait Within<S> {}

#[diagnostic::do_not_recommend]
impl<R, S: Broadcast<R, Output: SameElem<S>>> Within<S> for R {}

/// What fills a place for a `Tile<T, S>`: a tile of `T` that broadcasts to `S`, or a Rust number.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot stand for a `Tile<{T}, {S}>`",
    label = "element types never convert silently",
    note = "write `.cast::<{T}>()` on a tile; an integer constant fits any number, and a float constant any float"
)]
pub trait Fill<T, S>: Copy {
    #[doc(hidden)]
    fn fill(self) -> Raw;
}

impl<T, S, X: Term<Kind: TileOf<T>, Shape: Within<S>>> Fill<T, S> for X {
    #[track_caller]
    fn fill(self) -> Raw {
        self.kind().any_shape()
    }
}

/// An element type of the same size as `T`.
#[diagnostic::on_unimplemented(
    message = "`{T}` and `{Self}` differ in size, so one's bits are not the other's",
    note = "write `.cast()` to convert the value"
)]
pub trait SameSize<T> {}

#[diagnostic::do_not_recommend]
impl<T: Elem, U: Elem<Bits: SameElem<T::Bits>>> SameSize<T> for U {}

/// 0, 1, 2 and so on, up to the size `A`.
#[track_caller]
pub fn arange<A: Axis>() -> Tile<i64, (A,)> {
    trace::here();
    Tile::new(Raw::positions(&[A::side()], 0))
}

/// A tile of zeros, or of `false`.
#[track_caller]
pub fn zeros<T: Elem, S: Shape>() -> Tile<T, S> {
    trace::here();
    Tile::new(Raw::int(T::TYPE, 0).broadcast(&S::sides()))
}

/// A tile filled with a number, a scalar or a smaller tile.
#[track_caller]
pub fn full<T: Elem, S: Shape>(value: impl Fill<T, S>) -> Tile<T, S> {
    Tile::new(value.fill().broadcast(&S::sides()))
}

/// A device scalar, from a Rust number.
#[track_caller]
pub fn scalar<T: Elem>(value: impl Fill<T, ()>) -> Scalar<T> {
    Tile::new(value.fill())
}

impl<T: Elem, S: Shape> Tile<T, S> {
    /// Converts each element as Rust's `as` does: floats round to nearest, and become integers by
    /// truncating and saturating. A number becomes `true` unless it is 0.
    #[track_caller]
    pub fn cast<U: Elem>(self) -> Tile<U, S> {
        if T::IS_CODE || U::IS_CODE {
            return Tile::new(crate::scaled::cast_code::<T, U>(self.raw()));
        }
        Tile::new(self.raw().cast(U::TYPE))
    }

    /// The same bits, as a type of the same size.
    #[track_caller]
    pub fn bitcast<U: Elem + SameSize<T>>(self) -> Tile<U, S> {
        Tile::new(self.raw().bitcast(U::TYPE))
    }

    /// Zeros of the same type and shape.
    #[track_caller]
    pub fn zeros_like(self) -> Self {
        zeros()
    }

    /// For each element of this mask, that of `a` where it is true and that of `b` elsewhere.
    #[track_caller]
    pub fn select<U: Elem, A: Operand<U, S>, B: Operand<U, A::Shape>>(
        self,
        a: A,
        b: B,
    ) -> Tile<U, B::Shape>
    where
        T: SameElem<bool>,
    {
        Tile::new(self.raw().select(a.operand(), b.operand()))
    }

    /// Converts to another float, rounding towards zero.
    #[track_caller]
    pub fn cast_toward_zero<U: crate::Float>(self) -> Tile<U, S>
    where
        T: crate::Float,
    {
        Tile::new(toward_zero(self.raw(), U::TYPE))
    }
}

/// Steps back by one unit wherever rounding to nearest went away from zero.
fn toward_zero(x: Raw, to: ElemType) -> Raw {
    let wide = if [x.elem(), to].contains(&ElemType::F64) { ElemType::F64 } else { ElemType::F32 };
    let nearest = x.cast(to);
    let [before, after] = [x, nearest].map(|value| value.cast(wide).unary(UnaryOp::Abs));
    let grew = Raw::elementwise(Op::Compare(CompareOp::Gt), &[after, before]);
    (nearest.bitcast(to.unsigned()) - grew.cast(to.unsigned()))
        .bitcast(to)
        .differentiated_as(|| nearest)
}
