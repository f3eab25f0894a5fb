//! What indexes a tensor, and the shape of the tile that it then gives.
//!
//! Each axis takes an index of its own, and their shapes follow one another, so two rank-1 indices
//! give every row with every column. [`pairs`] broadcasts them against each other instead.

use crate::dim::{Dim, Span};
use crate::elem::{self, Fits, Host, Int};
use crate::flow::value::{Parts, Value};
use crate::shape::rules::{Append, Broadcast};
use crate::shape::{Axis, Shape};
use crate::tensor::Flat;
use crate::tile::{Operand, Scalar, Tile};
use crate::trace::{self, Raw};
use std::ops::RangeFull;
use tile_ir::{ElemType, OverhangOp};

/// One position: an integer scalar of any type, or a Rust integer.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not one position",
    label = "not an integer or an integer scalar",
    note = "write `as i64` on a float, and reduce a tile first"
)]
pub trait Position: Copy {
    #[doc(hidden)]
    fn position(self) -> Raw;
    /// The end of a range, in a type that holds it.
    #[doc(hidden)]
    fn bound(self) -> Raw;
}

#[diagnostic::do_not_recommend]
impl<H: Host + Fits<i64>> Position for H {
    #[track_caller]
    fn position(self) -> Raw {
        elem::constant(ElemType::I64, self.exact())
    }
    #[track_caller]
    fn bound(self) -> Raw {
        let is_huge = self.exact().integer() > i64::MAX.into();
        elem::constant(if is_huge { ElemType::U64 } else { ElemType::I64 }, self.exact())
    }
}

#[diagnostic::do_not_recommend]
impl<I: Int> Position for Scalar<I> {
    #[track_caller]
    fn position(self) -> Raw {
        self.raw().cast(ElemType::I64)
    }
    #[track_caller]
    fn bound(self) -> Raw {
        self.raw()
    }
}

/// The indices and masks of an access, each with the number of axes that follow its own.
#[derive(Default)]
pub struct Place {
    indices: Vec<(Raw, usize)>,
    masks: Vec<(Raw, usize)>,
    parts: Vec<Part>,
    rank: usize,
}

/// An index that names each position of its axis once: a span that partitions it, or `..`.
#[derive(Clone, Copy)]
struct Part {
    index: Raw,
    extent: Raw,
    /// Whether it can hang over the end.
    is_span: bool,
    /// How many axes follow its own.
    after: usize,
}

impl Place {
    fn of(index: Raw) -> Place {
        let index = index.cast(ElemType::I64);
        Place { indices: vec![(index, 0)], rank: index.shape().len(), ..Place::default() }
    }

    fn part(index: Raw, extent: Raw, is_span: bool) -> Place {
        Place { parts: vec![Part { index, extent, is_span, after: 0 }], ..Place::of(index) }
    }

    /// With the next tensor axis, whose sizes come after these.
    fn then(mut self, next: Place) -> Place {
        self.indices.iter_mut().chain(&mut self.masks).for_each(|part| part.1 += next.rank);
        self.parts.iter_mut().for_each(|part| part.after += next.rank);
        let rank = self.rank + next.rank;
        Place { rank, ..self.beside(next) }
    }

    /// With the next tensor axis, whose sizes broadcast with these.
    fn beside(mut self, next: Place) -> Place {
        self.indices.extend(next.indices);
        self.masks.extend(next.masks);
        self.parts.extend(next.parts);
        Place { rank: self.rank.max(next.rank), ..self }
    }

    fn when(mut self, mask: Raw) -> Place {
        self.masks.push((mask, 0));
        Place { rank: self.rank.max(mask.shape().len()), ..self }
    }

    /// What a plain load has given, with the overhang of its spans marked as absent.
    pub(crate) fn mark_overhang(&self, loaded: Raw) -> Raw {
        let spans = self.parts.iter().filter(|part| part.is_span);
        spans.fold(loaded, |x, part| self.note(OverhangOp::Mark, x, part))
    }

    /// A value to store. Where an index names every position of an axis, every one is written.
    pub(crate) fn written_whole(&self, value: Raw) -> Raw {
        let value = value.with_rank(self.rank, 0);
        let parts = self.parts.iter().filter(|_| !value.shape().is_empty());
        parts.fold(value, |x, part| self.note(OverhangOp::Write, x, part))
    }

    fn note(&self, op: OverhangOp, x: Raw, part: &Part) -> Raw {
        x.overhang(op, self.rank - 1 - part.after, &[part.index, part.extent])
    }

    /// The operands of an access with these values.
    pub(crate) fn operands(&self, values: &[Raw]) -> Vec<Raw> {
        let place = |&(part, after): &(Raw, usize)| part.with_rank(self.rank, after);
        let mut operands: Vec<Raw> = self.indices.iter().map(place).collect();
        let mask = self.masks.iter().map(place).reduce(|a, b| a & b);
        operands.push(mask.unwrap_or_else(|| Raw::int(ElemType::Bool, 1)));
        let mut shape = vec![1; self.rank];
        for operand in &operands {
            shape.iter_mut().zip(operand.shape()).for_each(|(size, own)| *size = own.max(*size));
        }
        trace::with(|trace| trace.check_size(&shape));
        operands.extend(values.iter().map(|value| value.with_rank(self.rank, 0)));
        operands
    }
}

/// What indexes the one tensor axis `A`: an integer, an integer scalar or tile, a [`Span`] along it,
/// or `..` if its size is `const`. A scalar drops the axis, and the others give their own sizes.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot index the axis `{A}`",
    label = "expected an integer, an integer tile or a span along `{A}`",
    note = "indices go in the order of the tensor's axes; to use a span on another axis, write `.index()` on it",
    note = "`..` takes only an axis of `const` size; on a `Dim`, write `N::whole::<B>()` or loop over `N::tiles::<B>()`"
)]
pub trait Along<A>: Copy {
    /// The sizes that it gives.
    type Shape: Shape;
    #[doc(hidden)]
    fn along(self) -> Place;
}

#[diagnostic::do_not_recommend]
impl<A, H: Host + Fits<i64>> Along<A> for H {
    type Shape = ();
    #[track_caller]
    fn along(self) -> Place {
        Place::of(self.position())
    }
}

#[diagnostic::do_not_recommend]
impl<A, I: Int, S: Shape> Along<A> for Tile<I, S> {
    type Shape = S;
    #[track_caller]
    fn along(self) -> Place {
        Place::of(self.raw())
    }
}

#[diagnostic::do_not_recommend]
impl<D: Dim, B: Axis> Along<D> for Span<D, B> {
    type Shape = (B,);
    #[track_caller]
    fn along(self) -> Place {
        let index = self.index().0;
        self.partitioned()
            .map_or_else(|| Place::of(index), |extent| Place::part(index, extent, true))
    }
}

#[diagnostic::do_not_recommend]
impl<A: Axis> Along<A> for RangeFull {
    type Shape = (A,);
    #[track_caller]
    fn along(self) -> Place {
        Place::part(crate::arange::<A>().0, Raw::index(A::side()), false)
    }
}

#[diagnostic::do_not_recommend]
impl<A, I: Along<A>, M: Operand<bool, I::Shape>> Along<A> for When<I, M> {
    type Shape = M::Shape;
    #[track_caller]
    fn along(self) -> Place {
        self.0.along().when(self.1.operand())
    }
}

/// What indexes a tensor with the axes `D`: a tuple with an [`Along`] for each, or just one for a slice
/// or a tensor of rank 1.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not index a tensor with the axes `{D}`",
    label = "give one index for each axis",
    note = "write a tuple, as in `x.load((m, n))`; a slice takes one integer or integer tile",
    note = "an index is an integer: write `.cast::<i64>()` on a tile of floats"
)]
pub trait At<D>: Copy {
    /// The shape of the tile.
    type Shape: Shape;
    #[doc(hidden)]
    fn place(self) -> Place;
}

#[diagnostic::do_not_recommend]
impl<H: Host + Fits<i64>> At<Flat> for H {
    type Shape = ();
    #[track_caller]
    fn place(self) -> Place {
        Along::<Flat>::along(self)
    }
}

#[diagnostic::do_not_recommend]
impl<H: Host + Fits<i64>, A> At<(A,)> for H {
    type Shape = ();
    #[track_caller]
    fn place(self) -> Place {
        Along::<A>::along(self)
    }
}

#[diagnostic::do_not_recommend]
impl<I: Int, S: Shape> At<Flat> for Tile<I, S> {
    type Shape = S;
    #[track_caller]
    fn place(self) -> Place {
        Along::<Flat>::along(self)
    }
}

#[diagnostic::do_not_recommend]
impl<I: Int, S: Shape, A> At<(A,)> for Tile<I, S> {
    type Shape = S;
    #[track_caller]
    fn place(self) -> Place {
        Along::<A>::along(self)
    }
}

#[diagnostic::do_not_recommend]
impl<D: Dim, B: Axis> At<(D,)> for Span<D, B> {
    type Shape = (B,);
    #[track_caller]
    fn place(self) -> Place {
        Along::<D>::along(self)
    }
}

#[diagnostic::do_not_recommend]
impl<A: Axis> At<(A,)> for RangeFull {
    type Shape = (A,);
    #[track_caller]
    fn place(self) -> Place {
        Along::<A>::along(self)
    }
}

#[diagnostic::do_not_recommend]
impl<A, I: Along<A>> At<(A,)> for (I,) {
    type Shape = I::Shape;
    #[track_caller]
    fn place(self) -> Place {
        self.0.along()
    }
}

/// A tuple of indices that broadcast against each other, to name one element each.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not name elements of a tensor with the axes `{D}`",
    label = "give one index for each axis",
    note = "write a tuple of integer tiles that broadcast, as in `x.gather((rows, cols))`"
)]
pub trait Paired<D>: Copy {
    /// The shape that they broadcast to.
    type Shape: Shape;
    #[doc(hidden)]
    fn paired(self) -> Place;
}

impl<A, B, I: Along<A, Shape: Append<J::Shape>>, J: Along<B>> At<(A, B)> for (I, J) {
    type Shape = <I::Shape as Append<J::Shape>>::Output;
    #[track_caller]
    fn place(self) -> Place {
        self.0.along().then(self.1.along())
    }
}

impl<A, B, I: Along<A, Shape: Broadcast<J::Shape>>, J: Along<B>> Paired<(A, B)> for (I, J) {
    type Shape = <I::Shape as Broadcast<J::Shape>>::Output;
    #[track_caller]
    fn paired(self) -> Place {
        self.0.along().beside(self.1.along())
    }
}

/// A longer tuple is all its indices but the last, then the last.
macro_rules! tuple {
    ($($field:tt: $I:ident on $A:ident),*; $last:tt) => {
        impl<$($A, $I: Copy,)* Z, Last: Along<Z>> At<($($A,)* Z)> for ($($I,)* Last)
        where
            ($($I,)*): At<($($A,)*), Shape: Append<Last::Shape>>,
        {
            type Shape = <<($($I,)*) as At<($($A,)*)>>::Shape as Append<Last::Shape>>::Output;
            #[track_caller]
            fn place(self) -> Place {
                ($(self.$field,)*).place().then(self.$last.along())
            }
        }

        impl<$($A, $I: Copy,)* Z, Last: Along<Z>> Paired<($($A,)* Z)> for ($($I,)* Last)
        where
            ($($I,)*): Paired<($($A,)*), Shape: Broadcast<Last::Shape>>,
        {
            type Shape =
                <<($($I,)*) as Paired<($($A,)*)>>::Shape as Broadcast<Last::Shape>>::Output;
            #[track_caller]
            fn paired(self) -> Place {
                ($(self.$field,)*).paired().beside(self.$last.along())
            }
        }

        impl<$($I,)* Last> Maskable for ($($I,)* Last) {}
    };
}
tuple!(0: I on A, 1: J on B; 2);
tuple!(0: I on A, 1: J on B, 2: K on C; 3);
tuple!(0: I on A, 1: J on B, 2: K on C, 3: L on D; 4);
tuple!(0: I on A, 1: J on B, 2: K on C, 3: L on D, 4: M on E; 5);

/// An index with a mask, from [`Maskable::when`].
#[derive(Clone, Copy)]
pub struct When<I, M>(I, M);

/// Gives indices their `when`. The mask travels with the index, as Rust has no optional arguments.
pub trait Maskable: Sized {
    /// The same index, where the mask is true. Elsewhere a load gives its fill, and a store or an
    /// atomic is dropped. It takes one axis's index, or a whole tuple.
    fn when<M>(self, mask: M) -> When<Self, M> {
        When(self, mask)
    }
}

impl<I, S> Maskable for Tile<I, S> {}
impl<D, B> Maskable for Span<D, B> {}
impl<I, M> Maskable for When<I, M> {}
impl<I> Maskable for Pairs<I> {}
impl<I> Maskable for (I,) {}
impl<I, J> Maskable for (I, J) {}

impl<D, I: At<D>, M: Operand<bool, I::Shape>> At<D> for When<I, M> {
    type Shape = M::Shape;
    #[track_caller]
    fn place(self) -> Place {
        self.0.place().when(self.1.operand())
    }
}

impl<D, I: Paired<D>, M: Operand<bool, I::Shape>> Paired<D> for When<I, M> {
    type Shape = M::Shape;
    #[track_caller]
    fn paired(self) -> Place {
        self.0.paired().when(self.1.operand())
    }
}

#[diagnostic::do_not_recommend]
impl<I: Value, M: Value> Value for When<I, M> {
    fn visit(&mut self, parts: &mut Parts<'_>) {
        self.0.visit(parts);
        self.1.visit(parts);
    }
}

/// Indices that go in pairs, from [`pairs`].
#[derive(Clone, Copy)]
pub struct Pairs<I>(I);

/// Makes a tuple of indices broadcast against each other, so that `pairs((rows, cols))` names the
/// elements `[rows[i], cols[i]]`. Any access takes it, atomics too.
pub fn pairs<I>(indices: I) -> Pairs<I> {
    Pairs(indices)
}

impl<D, I: Paired<D>> At<D> for Pairs<I> {
    type Shape = I::Shape;
    #[track_caller]
    fn place(self) -> Place {
        self.0.paired()
    }
}
