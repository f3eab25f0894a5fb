//! Brings tensors of any rank and strides to one form, so that one kernel serves them all.
//!
//! The form has six axes. Those that count come last, the fastest at the end, and neighbours are
//! merged wherever every operand allows. A kernel divides its program's number among only those.

use std::array::from_fn;
use tile::Result;
use tile::prelude::*;

pub(crate) const RANK: usize = 6;

/// A shape with axes of 1 in front.
pub(crate) fn padded(shape: &[usize]) -> [usize; RANK] {
    from_fn(|axis| (axis + shape.len()).checked_sub(RANK).map_or(1, |own| shape[own]))
}

/// How the operands of one launch are rearranged.
pub(crate) struct Axes {
    order: [usize; RANK],
    /// How many of the first axes take part. The others stay as they are.
    free: usize,
    /// The extents afterwards.
    pub shape: [usize; RANK],
}

impl Axes {
    /// For operands with these strides, in the order that suits the first.
    pub fn new(old: [usize; RANK], strides: &[[isize; RANK]], free: usize) -> Axes {
        let mut order = from_fn(|axis| axis);
        let speed = |axis: usize| std::cmp::Reverse(strides[0][axis].unsigned_abs());
        order[..free].sort_by_key(|&axis| (old[axis] != 1, speed(axis)));
        let (mut shape, mut at) = (old, free);
        shape[..free].fill(1);
        for place in (0..free).rev().take_while(|&place| old[order[place]] != 1) {
            let follows = |strides: &[isize; RANK]| {
                let inner = order[place + 1];
                strides[order[place]] == strides[inner].wrapping_mul(old[inner] as isize)
            };
            at -= usize::from(at == free || !strides.iter().all(follows));
            shape[at] *= old[order[place]];
        }
        Axes { order, free, shape }
    }

    fn shape_of(&self, own: [usize; RANK]) -> [usize; RANK] {
        from_fn(|axis| if axis < self.free { self.shape[axis] } else { own[axis] })
    }

    pub fn view<'a, T: Elem>(&self, x: View<'a, T, RANK>) -> Result<View<'a, T, RANK>> {
        x.permute(self.order).reshape(self.shape_of(x.shape()))
    }

    pub fn view_mut<'a, T: Elem>(&self, x: ViewMut<'a, T, RANK>) -> Result<ViewMut<'a, T, RANK>> {
        let shape = self.shape_of(x.shape());
        x.permute_mut(self.order).reshape_mut(shape)
    }
}

/// How many of the last axes of a grid need a position.
pub(crate) fn counting(grid: [usize; RANK]) -> usize {
    RANK - grid.iter().take_while(|&&extent| extent == 1).count()
}

/// This program's position in a grid whose axes all have the extent 1, except the last `counting`.
pub(crate) fn position(grid: [Scalar<i64>; RANK], counting: usize) -> [Scalar<i64>; RANK] {
    let (mut left, mut at) = (program_id(0), [scalar::<i64>(0); RANK]);
    for axis in (RANK - counting..RANK).rev() {
        (at[axis], left) = if axis + counting == RANK {
            (left, left)
        } else {
            (left % grid[axis], left / grid[axis])
        };
    }
    at
}

/// How many tiles of `B` cover the axis `N`.
pub(crate) fn tile_count<N: Dim, B: Block>() -> Scalar<i64> {
    (N::len() + (B::get() - 1)) / B::get()
}

/// The least power of two that covers an extent, but at most `most`, which is one too.
pub(crate) fn tile_size(extent: usize, most: usize) -> usize {
    extent.min(most).next_power_of_two()
}
