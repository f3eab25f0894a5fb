//! Methods that only move elements. They copy nothing, and fuse into whatever reads them.

use super::{Array, axis};
use crate::graph::{Node, Shape, Stride, here};
use std::borrow::Borrow;
use std::ops::{Bound, RangeBounds};
use tile::dynamic::{CompareOp, ElemType};
use tile::prelude::Elem;

/// A range of an axis as in Python: a negative end counts from the last, and ends beyond the axis stop there.
fn clamped(range: impl RangeBounds<isize>, extent: usize) -> (usize, usize) {
    let place = |at: isize, after: isize| {
        (at.saturating_add(if at < 0 { extent as isize } else { 0 }).saturating_add(after))
            .clamp(0, extent as isize) as usize
    };
    let bound = |bound: Bound<&isize>, is_start: bool| match bound {
        Bound::Included(&at) => place(at, (!is_start).into()),
        Bound::Excluded(&at) => place(at, is_start.into()),
        Bound::Unbounded => {
            if is_start {
                0
            } else {
                extent
            }
        }
    };
    let start = bound(range.start_bound(), true);
    (start, bound(range.end_bound(), false).saturating_sub(start))
}

impl<T: Elem> Array<T> {
    /// The same elements in row-major order.
    #[track_caller]
    pub fn reshape(&self, shape: &[usize]) -> Self {
        Array::of(self.node().reshape(shape))
    }

    /// The same, on one axis.
    #[track_caller]
    pub fn flatten(&self) -> Self {
        self.reshape(&[self.len()])
    }

    /// Repeats of it, as in NumPy.
    #[track_caller]
    pub fn broadcast_to(&self, shape: &[usize]) -> Self {
        Array::of(self.node().broadcast(shape))
    }

    /// The result's axis `i` is its axis `order[i]`.
    #[track_caller]
    pub fn permute_dims(&self, order: &[usize]) -> Self {
        Array::of(self.node().permute(order))
    }

    /// With its last two axes exchanged. A vector stays as it is.
    #[track_caller]
    pub fn t(&self) -> Self {
        if self.ndim() < 2 { self.clone() } else { Array::of(self.node().transposed()) }
    }

    /// With one axis at another position.
    #[track_caller]
    pub fn moveaxis(&self, from: isize, to: isize) -> Self {
        self.then(|x| Ok(x.move_axis(axis(from, x.shape())?, axis(to, x.shape())?)))
    }

    /// With a new axis of extent 1 at this position of the result.
    #[track_caller]
    pub fn expand_dims(&self, at: isize) -> Self {
        self.then(|x| Ok(x.with_axis(axis(at, &[x.shape(), &[1]].concat())?)))
    }

    /// Without an axis of extent 1.
    #[track_caller]
    pub fn squeeze(&self, at: isize) -> Self {
        self.then(|x| {
            let mut shape = Shape::from(x.shape());
            match shape.remove(axis(at, x.shape())?) {
                1 => Ok(x.reshape(&shape)),
                _ => Err(format!("axis {at} of the shape {:?} is not 1", x.shape())),
            }
        })
    }

    /// A range of an axis, as in Python: `x.slice(0, 1..-1)` drops the first row and the last.
    #[track_caller]
    pub fn slice(&self, along: isize, range: impl RangeBounds<isize>) -> Self {
        self.slice_by(along, range, 1)
    }

    /// Every `step`th position of such a range. A negative step starts from its end, as in ndarray.
    #[track_caller]
    pub fn slice_by(&self, along: isize, range: impl RangeBounds<isize>, step: isize) -> Self {
        self.then(|x| {
            let along = axis(along, x.shape())?;
            let (start, len) = clamped(range, x.shape()[along]);
            let count = (step != 0)
                .then(|| len.div_ceil(step.unsigned_abs()))
                .ok_or("the step of a slice is 0")?;
            let start = if step < 0 { (start + len).saturating_sub(1) } else { start } as i64;
            Ok(x.along(
                along,
                Stride { start, step: if count > 1 { step as i64 } else { 1 } },
                count,
            ))
        })
    }

    /// One position of an axis, without that axis. A negative one counts from the last.
    #[track_caller]
    pub fn index_axis(&self, along: isize, at: isize) -> Self {
        let one = self.then::<T>(|x| {
            let extent = x.shape()[axis(along, x.shape())?] as isize;
            if (-extent..extent).contains(&at) {
                Ok(x.clone())
            } else {
                Err(format!("axis {along} of the shape {:?} has no position {at}", x.shape()))
            }
        });
        one.slice(along, at..=at).squeeze(along)
    }

    /// With an axis reversed.
    #[track_caller]
    pub fn flip(&self, along: isize) -> Self {
        self.slice_by(along, .., -1)
    }

    /// With its elements moved on along an axis, and those that fall off its end at its start.
    #[track_caller]
    pub fn roll(&self, along: isize, by: isize) -> Self {
        let extent = axis(along, self.shape()).map_or(1, |it| self.shape()[it].max(1)) as isize;
        let cut = extent - by.rem_euclid(extent);
        concat(&[self.slice(along, cut..), self.slice(along, ..cut)], along)
    }

    /// With so many zeros before and after each of its last axes.
    #[track_caller]
    pub fn pad(&self, widths: &[(usize, usize)]) -> Self {
        self.then(|x| {
            let first = x.rank().checked_sub(widths.len()).ok_or_else(|| {
                format!("the shape {:?} has too few axes for {widths:?}", x.shape())
            })?;
            let widths = || std::iter::repeat_n(&(0, 0), first).chain(widths);
            let strides = Vec::from_iter(
                widths().map(|it| Stride { start: (it.0 as i64).wrapping_neg(), step: 1 }),
            );
            Ok(x.slice(
                &strides,
                &Shape::from_iter(
                    widths()
                        .zip(x.shape())
                        .map(|(it, len)| len.saturating_add(it.0).saturating_add(it.1)),
                ),
            ))
        })
    }

    /// The same, stored densely where [`call`](crate::call) takes it.
    #[track_caller]
    pub fn contiguous(&self) -> Self {
        Array::of(self.node().contiguous())
    }

    fn triangle(&self, keeps: CompareOp, diagonal: isize) -> Self {
        self.then(|x| {
            let rows = axis(-2, x.shape())?;
            Ok(x.only_if(
                &(x.positions(rows + 1) - x.positions(rows))
                    .compare(keeps, &Node::length(ElemType::I64, diagonal as i64)),
            ))
        })
    }

    /// With zeros above a diagonal of its last two axes. The main one is 0, and those above it are positive.
    #[track_caller]
    pub fn tril(&self, diagonal: isize) -> Self {
        here();
        self.triangle(CompareOp::Le, diagonal)
    }

    /// With zeros below one.
    #[track_caller]
    pub fn triu(&self, diagonal: isize) -> Self {
        here();
        self.triangle(CompareOp::Ge, diagonal)
    }

    /// The main diagonal of its last two axes.
    #[track_caller]
    pub fn diagonal(&self) -> Self {
        self.then(|x| {
            let (batch, &[rows, columns]) = x.shape().split_at(axis(-2, x.shape())?) else {
                unreachable!("two axes follow")
            };
            let step = Stride { start: 0, step: columns as i64 + 1 };
            Ok(x.reshape(&[batch, &[rows * columns]].concat()).along(
                batch.len(),
                step,
                rows.min(columns),
            ))
        })
    }
}

/// Some arrays one after another along an axis. They have one shape on the others.
#[track_caller]
pub fn concat<T: Elem>(parts: &[impl Borrow<Array<T>>], along: isize) -> Array<T> {
    here();
    let nodes = Vec::from_iter(parts.iter().map(|it| it.borrow().node()));
    Array::of(Node::checked(nodes.iter().copied(), || {
        let first = nodes.first().ok_or("there is no array to join")?.shape();
        let along = axis(along, first)?;
        let fits = |shape: &[usize]| {
            shape.len() == first.len()
                && (0..first.len()).all(|it| it == along || shape[it] == first[it])
        };
        match nodes.iter().find(|it| !fits(it.shape())) {
            Some(other) => Err(format!(
                "the shapes {first:?} and {:?} do not join along axis {along}",
                other.shape()
            )),
            None => Ok(joined(&nodes, along)),
        }
    }))
}

/// By halves, so that many parts take few passes over the result.
fn joined(nodes: &[&Node], along: usize) -> Node {
    let (left, right) = nodes.split_at(nodes.len() / 2);
    if left.is_empty() {
        return right[0].clone();
    }
    let (left, right) = (joined(left, along), joined(right, along));
    Node::checked([&left, &right], || {
        let (cut, len) = (left.shape()[along], left.shape()[along] + right.shape()[along]);
        let (left, right) = (
            left.along(along, Stride::WHOLE, len),
            right.along(along, Stride { start: -(cut as i64), step: 1 }, len),
        );
        Ok(Node::checked([&left], || {
            Ok(left
                .positions(along)
                .compare(CompareOp::Lt, &Node::length(ElemType::I64, cut as i64))
                .select(&left, &right))
        }))
    })
}

/// Some arrays of one shape along a new axis.
#[track_caller]
pub fn stack<T: Elem>(parts: &[impl Borrow<Array<T>>], along: isize) -> Array<T> {
    here();
    concat(&Vec::from_iter(parts.iter().map(|it| it.borrow().expand_dims(along))), along)
}
