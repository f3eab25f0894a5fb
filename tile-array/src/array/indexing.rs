//! Indexing by arrays. A negative index counts from the end. One that is out of range reads a zero, and adds nothing.

use super::{Array, Operand, axis};
use crate::graph::{Node, Shape};
use tile::dynamic::{CompareOp, ElemType};
use tile::prelude::{Elem, Int, Num};

fn wrapped(index: &Node, extent: usize) -> Node {
    let wide = index.cast(ElemType::I64);
    if !index.elem().is_signed() {
        return wide;
    }
    wide.compare(CompareOp::Lt, &wide.like(0.0))
        .select(&(&wide + Node::length(ElemType::I64, extent as i64)), &wide)
}

/// The order that moves `count` axes from the front to after the next `past`.
fn moving(count: usize, past: usize, rank: usize) -> Shape {
    (count..count + past).chain(0..count).chain(count + past..rank).collect()
}

impl<T: Elem> Array<T> {
    /// The positions of an axis that an array names. Its axes take the place of that one, so `table.take(&ids, 0)`
    /// is NumPy's `table[ids]`.
    #[track_caller]
    pub fn take<I: Int>(&self, index: &Array<I>, along: isize) -> Self {
        self.then(|x| {
            let along = axis(along, x.shape())?;
            let picked = x.move_axis(along, 0).gather(&[wrapped(index.node(), x.shape()[along])]);
            Ok(picked.permute(&moving(index.ndim(), along, picked.rank())))
        })
    }

    /// For each position of `index`, the element that it names along an axis. The other axes broadcast.
    #[track_caller]
    pub fn take_along_axis<I: Int>(&self, index: &Array<I>, along: isize) -> Self {
        let (x, index) = (self.node(), index.node());
        Array::of(Node::checked([x, index], || {
            let along = axis(along, x.shape())?;
            let fits = |(at, (&own, &its)): (usize, (&usize, &usize))| {
                at == along || own == its || own == 1 || its == 1
            };
            if index.rank() != x.rank()
                || !x.shape().iter().zip(index.shape()).enumerate().all(fits)
            {
                return Err(format!(
                    "the shape {:?} does not index the shape {:?} along axis {along}",
                    index.shape(),
                    x.shape()
                ));
            }
            Ok(x.gather(&Vec::from_iter((0..x.rank()).map(|it| {
                if it == along { wrapped(index, x.shape()[it]) } else { x.positions(it) }
            }))))
        }))
    }

    /// NumPy's `x[i, j]`: an array of indices for each of the first axes. Those broadcast.
    #[track_caller]
    pub fn gather<I: Int>(&self, indices: &[&Array<I>]) -> Self {
        self.then(|x| {
            axis(indices.len() as isize - 1, x.shape())?;
            Ok(x.gather(&Vec::from_iter(
                indices.iter().zip(x.shape()).map(|(index, &extent)| wrapped(index.node(), extent)),
            )))
        })
    }
}

impl<T: Num> Array<T> {
    /// With `values` added where [`take`](Self::take) would find them, so it is NumPy's `add.at`. Floats that meet
    /// are added in no fixed order.
    #[track_caller]
    pub fn scatter_add<I: Int>(
        &self,
        index: &Array<I>,
        along: isize,
        values: impl Operand<T>,
    ) -> Self {
        self.then(|x| {
            let along = axis(along, x.shape())?;
            let shape = [&x.shape()[..along], index.shape(), &x.shape()[along + 1..]].concat();
            let indices = [wrapped(index.node(), x.shape()[along])];
            let values = Node::checked(&indices, || {
                Ok(values.operand().broadcast(&shape).permute(&moving(
                    along,
                    index.ndim(),
                    shape.len(),
                )))
            });
            Ok(x + values.scatter_add(&indices, x.move_axis(along, 0).shape()).move_axis(0, along))
        })
    }
}

impl<I: Int> Array<I> {
    /// With a new last axis of `count` positions, which holds 1 at each element's value and 0 elsewhere.
    #[track_caller]
    pub fn one_hot<T: Elem>(&self, count: usize) -> Array<T> {
        let classes = self.node().with_axis(self.ndim()).cast(ElemType::I64);
        let all = Node::leaf(crate::graph::Op::Iota, ElemType::I64, &[count], None);
        Array::<bool>::of(classes.compare(CompareOp::Eq, &all)).cast()
    }
}
