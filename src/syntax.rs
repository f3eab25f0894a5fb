//! The traits behind the syntax that Rust does not let a type overload: comparisons, `as`, literals
//! in typed places, and `let` without a value.

use crate::dim::Span;
use crate::elem::{self, Elem, Fits, Host};
use crate::shape::Shape;
use crate::tile::{Operand, Scalar, Tile};
use crate::trace::{self, Raw};
use std::ops::{Index, IndexMut};
use tile_ir::CompareOp;

/// Declares a comparison trait, which gives a mask if either side is a tile, and else a `bool`.
macro_rules! comparison {
    ($(#[$doc:meta])* $name:ident: $rust:ident { $($method:ident is $op:ident),* }) => {
        $(#[$doc])*
        #[diagnostic::on_unimplemented(
            message = "`{Self}` cannot be compared with `{R}`",
            note = "if the element types differ, write `.cast()` on one tile; an integer tile takes no float constant",
            note = "if the shapes differ, use `.t()` to swap two axes, or `.col()` and `.row()` to add one"
        )]
        pub trait $name<R> {
            /// A mask, or a `bool`.
            type Output;
            $(#[doc(hidden)]
            fn $method(&self, right: &R) -> Self::Output;)*
        }

        #[diagnostic::do_not_recommend]
        impl<T, S, R: Operand<T, S>> $name<R> for Tile<T, S> {
            type Output = Tile<bool, R::Shape>;
            $(#[track_caller]
            fn $method(&self, right: &R) -> Self::Output {
                Tile::new(self.0.compare(CompareOp::$op, right.operand()))
            })*
        }

        #[diagnostic::do_not_recommend]
        impl<T: Elem, S, H: Host + Fits<T>> $name<Tile<T, S>> for H {
            type Output = Tile<bool, S>;
            $(#[track_caller]
            fn $method(&self, right: &Tile<T, S>) -> Self::Output {
                Tile::new(elem::operand(T::TYPE, *self).compare(CompareOp::$op, right.0))
            })*
        }

        #[diagnostic::do_not_recommend]
        impl<A: $rust> $name<A> for A {
            type Output = bool;
            $(fn $method(&self, right: &A) -> bool {
                $rust::$method(self, right)
            })*
        }
    };
}
comparison! {
    /// `==` and `!=` in a kernel.
    Equate: PartialEq { eq is Eq, ne is Ne }
}
comparison! {
    /// `<`, `<=`, `>` and `>=` in a kernel.
    Compare: PartialOrd { lt is Lt, le is Le, gt is Gt, ge is Ge }
}

/// `x as U` in a kernel: a cast on the device, or Rust's own on a compile-time number. On the device
/// a `usize` is an `i64` that is read without a sign, and an `isize` is an `i64`.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot cast `{Self}` to `{U}`",
    note = "`as` converts tiles, scalars and numbers to an element type or to `usize`"
)]
pub trait As<U> {
    /// A tile of `U`, or a `U`.
    type Output;
    #[doc(hidden)]
    fn convert(self) -> Self::Output;
}

#[diagnostic::do_not_recommend]
impl<T: Elem, S: Shape, U: Elem> As<U> for Tile<T, S> {
    type Output = Tile<U, S>;
    #[track_caller]
    fn convert(self) -> Tile<U, S> {
        self.cast()
    }
}

#[diagnostic::do_not_recommend]
impl<T: Elem, S: Shape> As<usize> for Tile<T, S> {
    type Output = Tile<i64, S>;
    #[track_caller]
    fn convert(self) -> Tile<i64, S> {
        Tile::new(self.raw().to_usize())
    }
}

#[diagnostic::do_not_recommend]
impl<T: Elem, S: Shape> As<isize> for Tile<T, S> {
    type Output = Tile<i64, S>;
    #[track_caller]
    fn convert(self) -> Tile<i64, S> {
        self.cast()
    }
}

#[diagnostic::do_not_recommend]
impl<H: Host, U: Host> As<U> for H {
    type Output = U;
    fn convert(self) -> U {
        const { assert!(!H::IS_CODE && !U::IS_CODE, "`as` does not convert `f4e2m1x2` or `f8e8m0`") }
        U::from_exact(self.exact())
    }
}

/// What a literal `H` becomes in a place whose type is decided: `done = true`, `Stats { count: 0 }`.
#[diagnostic::on_unimplemented(
    message = "a `{H}` constant cannot stand for a `{Self}`",
    note = "integers fit any number, floats only floats, and `bool` only `bool`"
)]
pub trait Literal<H> {
    #[doc(hidden)]
    fn literal(value: H) -> Self;
}

#[diagnostic::do_not_recommend]
impl<H: Host> Literal<H> for H {
    fn literal(value: H) -> H {
        value
    }
}

#[diagnostic::do_not_recommend]
impl<T: Elem, S: Shape, H: Host + Fits<T>> Literal<H> for Tile<T, S> {
    #[track_caller]
    fn literal(value: H) -> Self {
        Tile::new(elem::constant(T::TYPE, value.exact()).broadcast(&S::sides()))
    }
}

/// An integer literal as a device scalar. Rust infers its type, and falls back to `i32`.
#[track_caller]
pub fn integer<T: Elem>(value: T) -> Scalar<T> {
    Tile::new(elem::constant(T::TYPE, value.exact()))
}

/// What `let v;` can declare in a kernel, to be set in branches.
#[diagnostic::on_unimplemented(
    message = "in a kernel, `let` without a value declares a tile, a scalar or a span, not `{Self}`",
    note = "write `let v = if c {{ a }} else {{ b }};`"
)]
pub trait Unset {
    #[doc(hidden)]
    fn unset() -> Self;
}

#[diagnostic::do_not_recommend]
impl<T, S> Unset for Tile<T, S> {
    fn unset() -> Self {
        Tile::new(Raw::unset())
    }
}

#[diagnostic::do_not_recommend]
impl<D, B> Unset for Span<D, B> {
    fn unset() -> Self {
        Span::new(Raw::unset())
    }
}

/// What Rust's own `assert!` takes in a kernel, where it runs while the kernel is compiled.
#[diagnostic::on_unimplemented(
    message = "Rust's `assert!` runs while the kernel is compiled, so it cannot test `{Self}`",
    label = "known only on the device",
    note = "write `tile::assert!(..)`"
)]
pub trait Known {
    #[doc(hidden)]
    fn known(self) -> bool;
}

#[diagnostic::do_not_recommend]
impl Known for bool {
    fn known(self) -> bool {
        self
    }
}

#[track_caller]
fn known_index(index: Scalar<i64>, len: usize) -> usize {
    let Some(index) = index.raw().known() else {
        trace::fail(
            "this index is known only on the device, so it cannot pick from a Rust array: write \
             the loop as `for k in unroll(..)`, or choose with `select` or `gather`",
        )
    };
    usize::try_from(index).ok().filter(|&index| index < len).unwrap_or_else(|| {
        trace::fail(format!("index {index} lies outside an array of {len}: change the index"))
    })
}

/// A scalar indexes an array if its value follows from constants, as a counter's does when unrolled.
impl<V> Index<Scalar<i64>> for [V] {
    type Output = V;
    #[track_caller]
    fn index(&self, index: Scalar<i64>) -> &V {
        &self[known_index(index, self.len())]
    }
}

impl<V> IndexMut<Scalar<i64>> for [V] {
    #[track_caller]
    fn index_mut(&mut self, index: Scalar<i64>) -> &mut V {
        &mut self[known_index(index, self.len())]
    }
}
