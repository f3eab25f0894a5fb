//! Constructors. All but the first two are expressions, and take no memory where they fuse.

use super::{Array, Operand};
use crate::graph::{Node, Op, here};
use tile::Device;
use tile::dynamic::{CompareOp, ElemType, type_of};
use tile::prelude::{Elem, Float, Int, Num};
use tile::random;

/// What random numbers depend on, besides their positions: a `u64`, or an array of one, which can change under
/// [`jit`](crate::jit). Different seeds give independent numbers.
pub trait Seed: Operand<u64> {}

impl Seed for u64 {}
impl Seed for Array<u64> {}
impl Seed for &Array<u64> {}

impl<T: Elem> Array<T> {
    /// A copy of some elements in row-major order.
    #[track_caller]
    pub fn from_slice(dev: &Device, elements: &[T], shape: &[usize]) -> Self {
        here();
        dev.upload(elements, [elements.len()])
            .map_or_else(|error| Array::of(Node::failed(error)), Array::from)
            .reshape(shape)
    }

    /// The same, as a vector.
    #[track_caller]
    pub fn vector(dev: &Device, elements: &[T]) -> Self {
        Array::from_slice(dev, elements, &[elements.len()])
    }

    /// Zeros, or `false`.
    #[track_caller]
    pub fn zeros(dev: &Device, shape: &[usize]) -> Self {
        here();
        Array::of(Node::full(Some(dev), type_of::<T>(), shape, 0.0))
    }

    /// Ones, or `true`.
    #[track_caller]
    pub fn ones(dev: &Device, shape: &[usize]) -> Self {
        here();
        Array::of(Node::full(Some(dev), type_of::<T>(), shape, 1.0))
    }

    /// One value everywhere.
    #[track_caller]
    pub fn full(dev: &Device, shape: &[usize], value: impl Operand<T>) -> Self {
        let everywhere = Array::<bool>::ones(dev, shape);
        Array::of(value.operand().broadcast(shape).only_if(everywhere.node()))
    }

    /// Zeros of its shape, on its device.
    #[track_caller]
    pub fn zeros_like(&self) -> Self {
        Array::of(self.node().full_like(0.0))
    }

    /// Ones, likewise.
    #[track_caller]
    pub fn ones_like(&self) -> Self {
        Array::of(self.node().full_like(1.0))
    }

    /// The identity matrix.
    #[track_caller]
    pub fn eye(dev: &Device, len: usize) -> Self {
        let positions = Array::<i64>::arange(dev, len);
        Array::<bool>::of(positions.node().with_axis(1).compare(CompareOp::Eq, positions.node()))
            .cast()
    }
}

impl<T: Num> Array<T> {
    /// `0, 1, 2, ..`, so many.
    #[track_caller]
    pub fn arange(dev: &Device, len: usize) -> Self {
        here();
        Array::of(Node::leaf(Op::Iota, ElemType::I64, &[len], Some(dev)).cast(type_of::<T>()))
    }
}

/// The seed, and the row-major position of each element.
#[track_caller]
fn draws(dev: &Device, seed: impl Seed, shape: &[usize]) -> (Array<u64>, Array<i64>) {
    let all = Array::<bool>::zeros(dev, shape);
    (
        Array::of(seed.operand()),
        all.then(|all| Ok(Array::<i64>::arange(dev, all.len()).reshape(shape).node().clone())),
    )
}

impl<T: Float> Array<T> {
    /// So many evenly spaced numbers, with both ends.
    #[track_caller]
    pub fn linspace(dev: &Device, first: f64, last: f64, len: usize) -> Self {
        let share = Array::<f64>::arange(dev, len) / (len.max(2) - 1);
        ((1.0 - &share) * first + share * last).cast()
    }

    /// Random numbers from 0 up to, but never, 1. They are those of [`tile::random`].
    #[track_caller]
    pub fn uniform(dev: &Device, seed: impl Seed, shape: &[usize]) -> Self {
        match draws(dev, seed, shape) {
            draws if size_of::<T>() == 8 => {
                crate::map(&draws, |(seed, at)| random::rand_f64(seed, at).cast())
            }
            draws => crate::map(&draws, |(seed, at)| random::rand(seed, at).cast_toward_zero()),
        }
    }

    /// Random numbers with the mean 0 and the deviation 1.
    #[track_caller]
    pub fn normal(dev: &Device, seed: impl Seed, shape: &[usize]) -> Self {
        match draws(dev, seed, shape) {
            draws if size_of::<T>() == 8 => {
                crate::map(&draws, |(seed, at)| random::randn_f64(seed, at).cast())
            }
            draws => crate::map(&draws, |(seed, at)| random::randn(seed, at).cast()),
        }
    }
}

impl<T: Int> Array<T> {
    /// Random integers from 0 up to, but never, `end`.
    #[track_caller]
    pub fn integers(dev: &Device, seed: impl Seed, end: usize, shape: &[usize]) -> Self {
        let uniform = Array::<f64>::uniform(dev, seed, shape);
        let fits = end > 0 && end as i128 - 1 <= type_of::<T>().int_range().1;
        (uniform * end).then(|x| {
            if fits {
                Ok(x.cast(type_of::<T>()))
            } else {
                Err(format!("0..{end} is no range of {}", type_of::<T>()))
            }
        })
    }
}
