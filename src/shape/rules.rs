//! How operations change shapes, as rustc checks it.

use super::{Axis, NotOne, One, Shape};

/// Two sizes that broadcast: they are the same, or one is [`One`].
#[diagnostic::on_unimplemented(
    message = "the tile sizes `{Self}` and `{R}` do not match",
    label = "sizes match by name, from the last",
    note = "use `.t()` to swap two axes, `.col()` or `.row()` to add an axis that broadcasts, or `.reshape()` to rename one"
)]
pub trait Meet<R> {
    /// The size of the result.
    type Output: Axis;
}

#[diagnostic::do_not_recommend]
impl<B: NotOne> Meet<B> for B {
    type Output = B;
}

#[diagnostic::do_not_recommend]
impl<B: NotOne> Meet<One> for B {
    type Output = B;
}

#[diagnostic::do_not_recommend]
impl<B: Axis> Meet<B> for One {
    type Output = B;
}

/// Two shapes that broadcast. They align at their last axis, as in NumPy.
#[diagnostic::on_unimplemented(
    message = "the shapes `{Self}` and `{R}` do not broadcast",
    label = "sizes match by name, from the last",
    note = "use `.t()` to swap two axes, `.col()` or `.row()` to add an axis that broadcasts, or `.reshape()` to rename one"
)]
pub trait Broadcast<R> {
    /// The shape of the result.
    type Output: Shape;
}

impl<S: Shape> Broadcast<S> for () {
    type Output = S;
}

/// The sizes that only the left shape has, those that only the right has, then the pairs that meet.
macro_rules! broadcast {
    ([$($L:ident)*] [$($R:ident)*] $($A:ident ~ $X:ident)*) => {
        #[diagnostic::do_not_recommend]
        impl<$($L: Axis,)* $($R: Axis,)* $($A: Meet<$X>, $X,)*> Broadcast<($($R,)* $($X,)*)>
            for ($($L,)* $($A,)*)
        {
            type Output = ($($L,)* $($R,)* $($A::Output,)*);
        }
    };
}
broadcast!([A] []);
broadcast!([] [] A~W);
broadcast!([] [W] A~X);
broadcast!([] [W X] A~Y);
broadcast!([] [W X Y] A~Z);
broadcast!([A B] []);
broadcast!([A] [] B~W);
broadcast!([] [] A~W B~X);
broadcast!([] [W] A~X B~Y);
broadcast!([] [W X] A~Y B~Z);
broadcast!([A B C] []);
broadcast!([A B] [] C~W);
broadcast!([A] [] B~W C~X);
broadcast!([] [] A~W B~X C~Y);
broadcast!([] [W] A~X B~Y C~Z);
broadcast!([A B C D] []);
broadcast!([A B C] [] D~W);
broadcast!([A B] [] C~W D~X);
broadcast!([A] [] B~W C~X D~Y);
broadcast!([] [] A~W B~X C~Y D~Z);

/// A shape that has the axis `AXIS`, counted from 0.
#[diagnostic::on_unimplemented(
    message = "a tile shaped `{Self}` has no axis {AXIS}",
    label = "axes count from 0, outermost first",
    note = "write a number below the tile's rank"
)]
pub trait HasAxis<const AXIS: usize>: Shape {
    /// The size on that axis.
    type Side: Axis;
    /// The shape with another size there.
    type With<X: Axis>: Shape;
    /// The shape without it.
    type Without: Shape;
    /// The shape after a reduction: the size is [`One`], so that the result broadcasts back, except
    /// that rank 1 gives a scalar.
    type Reduced: Shape;
}

#[diagnostic::do_not_recommend]
impl<A: Axis> HasAxis<0> for (A,) {
    type Side = A;
    type With<X: Axis> = (X,);
    type Without = ();
    type Reduced = ();
}

/// The sizes before the axis, and those after it.
macro_rules! has_axis {
    ($axis:literal: [$($L:ident)*] [$($R:ident)*]) => {
        #[diagnostic::do_not_recommend]
        impl<$($L: Axis,)* S: Axis, $($R: Axis),*> HasAxis<$axis> for ($($L,)* S, $($R),*) {
            type Side = S;
            type With<X: Axis> = ($($L,)* X, $($R),*);
            type Without = ($($L,)* $($R,)*);
            type Reduced = ($($L,)* One, $($R),*);
        }
    };
}
has_axis!(0: [] [B]);
has_axis!(1: [A] []);
has_axis!(0: [] [B C]);
has_axis!(1: [A] [C]);
has_axis!(2: [A B] []);
has_axis!(0: [] [B C D]);
has_axis!(1: [A] [C D]);
has_axis!(2: [A B] [D]);
has_axis!(3: [A B C] []);

/// A shape that can take a new axis at `AXIS`.
#[diagnostic::on_unimplemented(
    message = "a tile shaped `{Self}` cannot take a new axis {AXIS}",
    note = "write a number from 0 to the tile's rank; a tile has at most four axes"
)]
pub trait Insert<const AXIS: usize>: Shape {
    /// The shape with an axis of size [`One`] there.
    type Output: Shape;
}

macro_rules! insert {
    ($axis:literal: [$($L:ident)*] [$($R:ident)*]) => {
        #[diagnostic::do_not_recommend]
        impl<$($L: Axis,)* $($R: Axis),*> Insert<$axis> for ($($L,)* $($R,)*) {
            type Output = ($($L,)* One, $($R),*);
        }
    };
}
insert!(0: [] []);
insert!(0: [] [A]);
insert!(1: [A] []);
insert!(0: [] [A B]);
insert!(1: [A] [B]);
insert!(2: [A B] []);
insert!(0: [] [A B C]);
insert!(1: [A] [B C]);
insert!(2: [A B] [C]);
insert!(3: [A B C] []);

/// A shape followed by the sizes of another. This builds the shape of a load from its indices.
#[diagnostic::on_unimplemented(
    message = "the sizes `{Self}` and `{R}` make a tile of more than four axes",
    note = "index the other axes with scalars"
)]
pub trait Append<R> {
    /// Both, in order.
    type Output: Shape;
}

#[diagnostic::do_not_recommend]
impl<S: Shape> Append<()> for S {
    type Output = S;
}

macro_rules! append {
    ([$($L:ident)*] [$($R:ident)*]) => {
        #[diagnostic::do_not_recommend]
        impl<$($L: Axis,)* $($R: Axis),*> Append<($($R,)*)> for ($($L,)*) {
            type Output = ($($L,)* $($R,)*);
        }
    };
}
append!([][W]);
append!([] [W X]);
append!([] [W X Y]);
append!([] [W X Y Z]);
append!([A][W]);
append!([A] [W X]);
append!([A] [W X Y]);
append!([A B] [W]);
append!([A B] [W X]);
append!([A B C] [W]);

/// A shape of rank 1 or more, seen from its last axis.
#[diagnostic::on_unimplemented(
    message = "a tile shaped `{Self}` has no last axis",
    note = "give a scalar an axis with `.unsqueeze::<0>()`"
)]
pub trait Last: Shape {
    /// The last size.
    type Side: Axis;
    /// The other sizes.
    type Rest: Shape;
    /// The shape with another last size.
    type With<X: Axis>: Shape;
}

macro_rules! last {
    ($($L:ident)*) => {
        #[diagnostic::do_not_recommend]
        impl<$($L: Axis,)* S: Axis> Last for ($($L,)* S,) {
            type Side = S;
            type Rest = ($($L,)*);
            type With<X: Axis> = ($($L,)* X,);
        }
    };
}
last!();
last!(A);
last!(A B);
last!(A B C);

/// A shape of rank 2 or more, whose last two axes can swap.
#[diagnostic::on_unimplemented(
    message = "a tile shaped `{Self}` has no two axes to swap",
    note = "write `.col()` or `.row()` to make a matrix of a vector"
)]
pub trait Transpose {
    /// The shape after the swap.
    type Output: Shape;
}

macro_rules! transpose {
    ($($L:ident)*) => {
        #[diagnostic::do_not_recommend]
        impl<$($L: Axis,)* X: Axis, Y: Axis> Transpose for ($($L,)* X, Y) {
            type Output = ($($L,)* Y, X);
        }
    };
}
transpose!();
transpose!(A);
transpose!(A B);
