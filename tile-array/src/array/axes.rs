//! How axes are named. A negative one counts from the last.

use crate::graph::Shape;
use std::ops::RangeFull;

/// The axes that a reduction folds: one, an array of them, or `..` for all. [`Keep`] keeps them with an extent of 1.
pub trait Axes {
    /// The shape with 1 on these axes, and the shape of the result.
    #[doc(hidden)]
    fn shapes(&self, shape: &[usize]) -> Result<[Shape; 2], String>;
}

/// Axes that stay with an extent of 1, so that the result broadcasts back. It is NumPy's `keepdims`.
#[derive(Clone, Copy, Debug)]
pub struct Keep<A>(pub A);

pub fn axis(axis: isize, shape: &[usize]) -> Result<usize, String> {
    let found = if axis < 0 { shape.len().checked_add_signed(axis) } else { Some(axis as usize) };
    found
        .filter(|&it| it < shape.len())
        .ok_or_else(|| format!("the shape {shape:?} has no axis {axis}"))
}

impl Axes for &[isize] {
    fn shapes(&self, shape: &[usize]) -> Result<[Shape; 2], String> {
        let folded = self.iter().map(|&it| axis(it, shape)).collect::<Result<Shape, _>>()?;
        let dropped = Shape::from_iter(
            (0..shape.len()).filter(|it| !folded.contains(it)).map(|it| shape[it]),
        );
        if dropped.len() + folded.len() != shape.len() {
            return Err(format!("{self:?} names an axis twice"));
        }
        Ok([
            (0..shape.len()).map(|it| if folded.contains(&it) { 1 } else { shape[it] }).collect(),
            dropped,
        ])
    }
}

impl<const N: usize> Axes for [isize; N] {
    fn shapes(&self, shape: &[usize]) -> Result<[Shape; 2], String> {
        (&self[..]).shapes(shape)
    }
}

impl Axes for isize {
    fn shapes(&self, shape: &[usize]) -> Result<[Shape; 2], String> {
        [*self].shapes(shape)
    }
}

impl Axes for RangeFull {
    fn shapes(&self, shape: &[usize]) -> Result<[Shape; 2], String> {
        Ok([Shape::from_elem(1, shape.len()), Shape::new()])
    }
}

impl<A: Axes> Axes for Keep<A> {
    fn shapes(&self, shape: &[usize]) -> Result<[Shape; 2], String> {
        self.0.shapes(shape).map(|[kept, _]| [kept.clone(), kept])
    }
}
