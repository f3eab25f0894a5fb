//! Shapes are tuples of axis *names*, whose sizes are looked up while tracing. Real const generics
//! cannot do this: their broadcasting rules overlap, and each tuned size would be compiled anew.

pub(crate) mod rules;
pub mod size;

use crate::trace;
use rules::{Broadcast, Meet};
use std::panic::{RefUnwindSafe, UnwindSafe};
use tile_ir::Generic;

/// A size that is known while the kernel is compiled. `const B: usize` in a signature means `B: Block`.
// The supertraits let code that is generic over a shape go without `where` clauses.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a size known while the kernel is compiled",
    note = "declare it as a parameter, `const B: usize`, or write a number"
)]
pub trait Block:
    Copy + RefUnwindSafe + UnwindSafe + Meet<Self, Output = Self> + Meet<One, Output = Self> + 'static
{
    /// The size.
    fn get() -> usize;
}

/// Every [`Block`] but [`One`]. It keeps the rules of broadcasting from overlapping, so a type that
/// implements `Block` implements this too.
pub trait NotOne: Block {}

/// A switch that is known while the kernel is compiled. `const F: bool` in a signature means `F: Flag`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a flag known while the kernel is compiled",
    note = "declare it as a parameter, `const F: bool`, or write `true` or `false`"
)]
pub trait Flag {
    /// Whether it is on.
    fn get() -> bool;
}

/// The size of a tile along one axis, which any [`Block`] can be.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a size of a tile",
    label = "not known while the kernel is compiled",
    note = "a tile's size is a `const` parameter or a number; cut a `Dim` into tiles with `program_tile`, `tiles` or `whole`"
)]
pub trait Axis: Block {
    /// Its length.
    fn side() -> usize;
}

/// The shape of a tile: a tuple of up to four [`Axis`] types. A scalar's is `()`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not the shape of a tile",
    note = "write a tuple of up to four sizes, such as `(B,)`, `(BM, BN)` or `shape![BM, 64]`"
)]
pub trait Shape:
    Copy + RefUnwindSafe + UnwindSafe + Broadcast<Self, Output = Self> + Broadcast<(), Output = Self>
{
    /// The size along each axis.
    fn sides() -> Vec<usize>;
}

/// A size written as a number. In a kernel, `arange::<128>()` means `arange::<Size<128>>()`.
#[derive(Clone, Copy, Debug)]
pub struct Size<const N: usize>;

/// The size 1, which broadcasts. In a kernel, `1` means this.
#[derive(Clone, Copy, Debug)]
pub struct One;

/// The kernel's `I`th `Dim` or `const` parameter.
#[derive(Clone, Copy)]
pub struct Param<const I: usize>;

/// A flag written as `true` or `false`.
pub struct Bool<const ON: bool>;

fn parameter(index: usize) -> usize {
    trace::with(|trace| match trace.request.generics[index] {
        (_, Generic::Const(value)) => value,
        (name, Generic::Dim(_)) => trace.fail(format!(
            "`{name}` is known only at launch: write `{name}::len()`, or declare it `const`"
        )),
    })
}

impl<const I: usize> Block for Param<I> {
    fn get() -> usize {
        parameter(I)
    }
}

impl<const I: usize> Flag for Param<I> {
    fn get() -> bool {
        parameter(I) != 0
    }
}

impl<const N: usize> Block for Size<N> {
    fn get() -> usize {
        N
    }
}

impl Block for One {
    fn get() -> usize {
        1
    }
}

impl<const I: usize> NotOne for Param<I> {}

impl<const N: usize> NotOne for Size<N> {}

impl<const ON: bool> Flag for Bool<ON> {
    fn get() -> bool {
        ON
    }
}

#[diagnostic::do_not_recommend]
impl<B: Block> Axis for B {
    fn side() -> usize {
        B::get()
    }
}

macro_rules! shape {
    ($($A:ident),*) => {
        impl<$($A: Axis),*> Shape for ($($A,)*) {
            fn sides() -> Vec<usize> {
                Vec::from([$($A::side()),*])
            }
        }
    };
}
shape!();
shape!(A);
shape!(A, B);
shape!(A, B, C);
shape!(A, B, C, D);
