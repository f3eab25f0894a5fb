//! Operations that move a tile's elements about, without changing them.

use crate::elem::{Elem, Int};
use crate::shape::rules::{Append, HasAxis, Insert, Last, Transpose};
use crate::shape::{Axis, One, Shape, Size};
use crate::tile::{Fill, Tile, TileOf, Within};
use crate::trace::{self, Raw};
use tile_ir::{ElemType, Op};

/// The size of `S` on an axis.
type SizeOn<S, const AXIS: usize> = <S as HasAxis<AXIS>>::Side;

/// Two sizes of a tile that are the same.
#[diagnostic::on_unimplemented(
    message = "expected an axis of size `{A}`, found `{Self}`",
    note = "write `.reshape()` to give a tile other sizes"
)]
pub trait SameSide<A> {}

#[diagnostic::do_not_recommend]
impl<A> SameSide<A> for A {}

impl<T: Elem, S: Shape> Tile<T, S> {
    /// The same elements in row-major order, in a shape that holds as many.
    #[track_caller]
    pub fn reshape<R: Shape>(self) -> Tile<T, R> {
        Tile::new(reshape(self.raw(), &R::sides()))
    }

    /// Repeats the axes of size [`One`], and adds axes in front, to make the shape `R`.
    #[track_caller]
    pub fn broadcast<R: Shape>(self) -> Tile<T, R>
    where
        S: Within<R>,
    {
        Tile::new(self.raw().broadcast(&R::sides()))
    }

    /// Drops an axis whose size is [`One`].
    #[track_caller]
    pub fn squeeze<const AXIS: usize>(self) -> Tile<T, S::Without>
    where
        S: HasAxis<AXIS, Side: SameSide<One>>,
    {
        self.reshape()
    }

    /// Adds an axis whose size is [`One`].
    #[track_caller]
    pub fn unsqueeze<const AXIS: usize>(self) -> Tile<T, <S as Insert<AXIS>>::Output>
    where
        S: Insert<AXIS>,
    {
        self.reshape()
    }

    /// Swaps the last two axes.
    #[track_caller]
    pub fn t(self) -> Tile<T, <S as Transpose>::Output>
    where
        S: Transpose,
    {
        Tile::new(transpose(self.raw()))
    }

    /// The `B` positions of an axis from `start`, which is known while compiling.
    #[track_caller]
    pub fn slice<const AXIS: usize, B: Axis>(self, start: usize) -> Tile<T, S::With<B>>
    where
        S: HasAxis<AXIS>,
    {
        Tile::new(self.raw().slice(AXIS, start, B::side()))
    }

    /// This tile, then another, along an axis. `B` names the size that they make together.
    #[track_caller]
    pub fn concat<const AXIS: usize, B: Axis>(self, other: impl TileOf<T>) -> Tile<T, S::With<B>>
    where
        S: HasAxis<AXIS>,
    {
        Tile::new(concat(self.raw(), other.any_shape(), AXIS, B::side()))
    }

    /// Pairs two tiles' elements along a new last axis of size 2.
    #[track_caller]
    pub fn join(self, other: Self) -> Tile<T, <S as Append<(Size<2>,)>>::Output>
    where
        S: Append<(Size<2>,)>,
    {
        Tile::new(join(self.raw(), other.0))
    }

    /// The two tiles along a last axis of size 2. It undoes `join`.
    #[track_caller]
    pub fn split(self) -> (Tile<T, S::Rest>, Tile<T, S::Rest>)
    where
        S: Last<Side: SameSide<Size<2>>>,
    {
        let (first, second) = split(self.raw());
        (Tile::new(first), Tile::new(second))
    }

    /// Takes elements from the two tiles in turn along the last axis. `B` names its doubled size.
    #[track_caller]
    pub fn interleave<B: Axis>(self, other: Self) -> Tile<T, S::With<B>>
    where
        S: Last,
    {
        Tile::new(reshape(join(self.raw(), other.0), &S::With::<B>::sides()))
    }

    /// The tiles along the first axis, without that axis.
    #[track_caller]
    pub fn unstack(self) -> Vec<Tile<T, S::Without>>
    where
        S: HasAxis<0>,
    {
        unstack(self.raw()).into_iter().map(Tile::new).collect()
    }

    /// The tile that has these along its first axis. It undoes `unstack`.
    #[track_caller]
    pub fn stack(parts: &[Tile<T, S::Without>]) -> Self
    where
        S: HasAxis<0>,
    {
        trace::here();
        Tile::new(stack(&Vec::from_iter(parts.iter().map(|part| part.0)), &S::sides()))
    }

    /// This tile, with a real value in place of each element that is [absent](crate::Span) along an axis.
    #[track_caller]
    pub fn or_fill<const AXIS: usize>(self, fill: impl Fill<T, S>) -> Self
    where
        S: HasAxis<AXIS>,
    {
        Tile::new(self.raw().filled(AXIS, fill.fill()))
    }

    /// Reverses an axis.
    #[track_caller]
    pub fn flip<const AXIS: usize>(self) -> Self
    where
        S: HasAxis<AXIS>,
    {
        Tile::new(flip(self.raw(), AXIS))
    }

    /// This tile, with each of `values` put at its `index` along an axis. An index out of range is
    /// dropped, and of several values for one place, one wins.
    #[track_caller]
    pub fn scatter<const AXIS: usize>(self, index: impl Indices, values: impl TileOf<T>) -> Self
    where
        S: HasAxis<AXIS>,
    {
        Tile::new(scatter(self.raw(), index.indices(), values.any_shape(), AXIS, false))
    }

    /// As `scatter`, but every value is added to its place. It takes 32- and 64-bit types.
    #[track_caller]
    pub fn scatter_add<const AXIS: usize>(self, index: impl Indices, values: impl TileOf<T>) -> Self
    where
        S: HasAxis<AXIS>,
    {
        Tile::new(scatter(self.raw(), index.indices(), values.any_shape(), AXIS, true))
    }

    /// How many elements equal 0, 1, 2 and so on up to `B`. Any other is not counted.
    #[track_caller]
    pub fn histogram<B: Axis>(self) -> Tile<i32, (B,)>
    where
        T: Int,
    {
        Tile::new(histogram(self.raw(), B::side()))
    }
}

/// A tile of integers, of any type and shape.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tile of indices",
    note = "write `.cast::<i64>()` on a tile of floats"
)]
pub trait Indices {
    #[doc(hidden)]
    fn indices(self) -> Raw;
}

#[diagnostic::do_not_recommend]
impl<I: Int, S> Indices for Tile<I, S> {
    fn indices(self) -> Raw {
        self.0.cast(ElemType::I64)
    }
}

/// Gives tiles their `gather`. It is a trait so that a call names the axis alone.
pub trait Gather<I, R>: Sized {
    /// The type of the elements.
    type Elem;
    /// The shape of the tile.
    type Shape;

    /// Picks along an axis: `y[.., i, ..] = self[.., index[.., i, ..], ..]`, or zero where the index is
    /// out of range. `index` has the same rank, and on the other axes the same sizes or [`One`].
    #[allow(clippy::type_complexity)]
    fn gather<const AXIS: usize>(
        self,
        index: Tile<I, R>,
    ) -> Tile<Self::Elem, <Self::Shape as HasAxis<AXIS>>::With<SizeOn<R, AXIS>>>
    where
        Self::Shape: HasAxis<AXIS>,
        R: HasAxis<AXIS>;
}

impl<T: Elem, S: Shape, I: Int, R> Gather<I, R> for Tile<T, S> {
    type Elem = T;
    type Shape = S;

    #[track_caller]
    fn gather<const AXIS: usize>(self, index: Tile<I, R>) -> Tile<T, S::With<SizeOn<R, AXIS>>>
    where
        S: HasAxis<AXIS>,
        R: HasAxis<AXIS>,
    {
        Tile::new(gather(self.raw(), index.indices(), AXIS))
    }
}

impl<T: Elem, A: Axis> Tile<T, (A,)> {
    /// As a column, which broadcasts along rows.
    #[track_caller]
    pub fn col(self) -> Tile<T, (A, One)> {
        self.reshape()
    }

    /// As a row, which broadcasts down columns.
    #[track_caller]
    pub fn row(self) -> Tile<T, (One, A)> {
        self.reshape()
    }
}

impl<B: Axis> Tile<i32, (B,)> {
    /// Hands out tickets in order, from counters that start at this tile's elements. Each element of
    /// `index` takes the next one from the counter that it names, or -1 if there is no such counter.
    ///
    /// If each counter starts at the number of smaller indices, the tickets are the elements' places
    /// after a stable sort. The usual names are stable rank and multisplit.
    #[track_caller]
    pub fn tickets<I: Int, N: Axis>(self, index: Tile<I, (N,)>) -> Tile<i32, (N,)> {
        Tile::new(Raw::op(Op::Tickets, &[self.raw(), index.indices()]))
    }
}

impl<T: Elem, A: Axis, B: Axis, C: Axis> Tile<T, (A, B, C)> {
    /// The tile whose axes are this one's `I`, `J` and `K`.
    #[track_caller]
    #[allow(clippy::type_complexity)]
    pub fn permute<const I: usize, const J: usize, const K: usize>(
        self,
    ) -> Tile<T, (SizeOn<(A, B, C), I>, SizeOn<(A, B, C), J>, SizeOn<(A, B, C), K>)>
    where
        (A, B, C): HasAxis<I> + HasAxis<J> + HasAxis<K>,
    {
        Tile::new(permute(self.raw(), &[I, J, K]))
    }
}

impl<T: Elem, A: Axis, B: Axis, C: Axis, D: Axis> Tile<T, (A, B, C, D)> {
    /// The tile whose axes are this one's `I`, `J`, `K` and `L`.
    #[track_caller]
    #[allow(clippy::type_complexity)]
    pub fn permute<const I: usize, const J: usize, const K: usize, const L: usize>(
        self,
    ) -> Tile<
        T,
        (
            SizeOn<(A, B, C, D), I>,
            SizeOn<(A, B, C, D), J>,
            SizeOn<(A, B, C, D), K>,
            SizeOn<(A, B, C, D), L>,
        ),
    >
    where
        (A, B, C, D): HasAxis<I> + HasAxis<J> + HasAxis<K> + HasAxis<L>,
    {
        Tile::new(permute(self.raw(), &[I, J, K, L]))
    }
}

fn reshape(x: Raw, shape: &[usize]) -> Raw {
    let (from, to) = (x.ty(), tile_ir::Type::new(x.elem(), shape));
    if from.count() != to.count() {
        trace::fail(format!(
            "`{from}` has {} elements, and `{to}` has {}: give a shape that holds as many, or use \
             `slice` or `broadcast`",
            from.count(),
            to.count()
        ));
    }
    // It is recorded even if the sizes make it idle, so that `a * b` rounds alike for all sizes.
    if shape.is_empty() { x.reshape(shape) } else { Raw::op(Op::Reshape(shape.into()), &[x]) }
}

fn permute(x: Raw, order: &[usize]) -> Raw {
    Raw::op(Op::Permute(order.into()), &[x])
}

fn transpose(x: Raw) -> Raw {
    let rank = x.shape().len();
    permute(x, &Vec::from_iter((0..rank - 2).chain([rank - 1, rank - 2])))
}

fn concat(a: Raw, b: Raw, axis: usize, named: usize) -> Raw {
    let both = Raw::op(Op::Concat { axis }, &[a, b]);
    let size = both.shape()[axis];
    if size != named {
        trace::fail(format!("these tiles make an axis of {size}, not {named}: name that size"));
    }
    both
}

fn join(a: Raw, b: Raw) -> Raw {
    let shape = [a.shape(), vec![1]].concat();
    Raw::op(Op::Concat { axis: shape.len() - 1 }, &[a.reshape(&shape), b.reshape(&shape)])
}

fn split(x: Raw) -> (Raw, Raw) {
    let (shape, axis) = (x.shape(), x.shape().len() - 1);
    [0, 1].map(|start| x.slice(axis, start, 1).reshape(&shape[..axis])).into()
}

fn unstack(x: Raw) -> Vec<Raw> {
    let shape = x.shape();
    (0..shape[0]).map(|at| x.slice(0, at, 1).reshape(&shape[1..])).collect()
}

fn stack(parts: &[Raw], shape: &[usize]) -> Raw {
    if parts.len() != shape[0] || parts.is_empty() {
        let (count, size) = (parts.len(), shape[0]);
        trace::fail(format!("{count} tiles make an axis of {count}, not {size}: name that size"));
    }
    if let [part] = parts {
        return part.reshape(shape);
    }
    let (first, second) = parts.split_at(parts.len().next_power_of_two() / 2);
    let halves = [first, second].map(|half| stack(half, &[&[half.len()], &shape[1..]].concat()));
    Raw::op(Op::Concat { axis: 0 }, &halves)
}

fn flip(x: Raw, axis: usize) -> Raw {
    let size = x.shape()[axis];
    let (positions, last) = (Raw::positions(&x.shape(), axis), Raw::index(size - 1));
    gather(x, if size.is_power_of_two() { positions ^ last } else { last - positions }, axis)
}

pub(crate) fn gather(x: Raw, index: Raw, axis: usize) -> Raw {
    if index.shape().len() != x.shape().len() {
        trace::fail(format!(
            "the index is `{}` and the tile is `{}`: give the index the same rank, with \
             `.row()`, `.col()` or `.unsqueeze()`",
            index.ty(),
            x.ty()
        ));
    }
    Raw::op(Op::Gather { axis }, &[x, index])
}

/// The index and the values broadcast to the base's other sizes.
fn scatter(base: Raw, index: Raw, values: Raw, axis: usize, add: bool) -> Raw {
    let mut shape = base.shape();
    let parts = [index, values].map(|part| part.with_rank(shape.len(), 0));
    shape[axis] =
        parts.iter().filter_map(|part| part.shape().get(axis).copied()).max().unwrap_or(1);
    let [index, values] = parts.map(|part| part.broadcast(&shape));
    Raw::op(Op::Scatter { axis, add }, &[base, index, values])
}

fn histogram(x: Raw, bins: usize) -> Raw {
    let index = x.cast(ElemType::I64).reshape(&[x.ty().count()]);
    let [zero, one] = [0, 1].map(|count| Raw::int(ElemType::I32, count));
    scatter(zero.broadcast(&[bins]), index, one, 0, true)
}
