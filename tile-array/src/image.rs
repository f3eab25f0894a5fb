//! Filters and connected components, as in SciPy's `ndimage`. An image is the last two axes of an array.

use crate::Array;
use crate::array::axis;
use crate::graph::{Node, Stride};
use tile::dynamic::ElemType;
use tile::prelude::{Collective, Dim, Flat, Float, Ordering, Tensor};

/// What lies beyond an image's edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Border {
    /// Zeros.
    Zero,
    /// The nearest element.
    Nearest,
    /// The image in a mirror at its edge: `c b a | a b c`.
    Reflect,
}

/// The sum of each element's neighbours along an axis, weighted by a vector whose middle is at `len / 2`.
#[track_caller]
pub fn correlate1d<T: Float>(
    x: &Array<T>,
    weights: &Array<T>,
    along: isize,
    border: Border,
) -> Array<T> {
    let weights = weights.node();
    x.then(|x| {
        let along = axis(along, x.shape())?;
        let (len, &[taps @ 1..=usize::MAX]) = (x.shape()[along], weights.shape()) else {
            return Ok(Node::checked([weights], || {
                Err(format!("the weights are a vector, and have the shape {:?}", weights.shape()))
            }));
        };
        let wider = Stride { start: -(taps as i64 / 2), step: 1 };
        let mut padded = x.along(along, wider, len + taps - 1);
        if border != Border::Zero && len > 0 {
            let at = Array::<i64>::of(
                padded.positions(along).reshape(&[len + taps - 1])
                    + Node::length(ElemType::I64, wider.start),
            );
            let folded = (&at % (2 * len) + 2 * len) % (2 * len);
            let inside = if border == Border::Nearest {
                at.clip(0, len - 1)
            } else {
                folded.minimum(2 * len as i64 - 1 - &folded)
            };
            padded = Array::<T>::of(x.clone()).take(&inside, along as isize).node().clone();
        }
        let term = |start| {
            padded.along(along, Stride { start, step: 1 }, len).widened()
                * weights.along(0, Stride { start, step: 1 }, 1).widened()
        };
        Ok((1..taps as i64).map(term).fold(term(0), |sum, term| sum + term).cast(x.elem()))
    })
}

/// Filters each column by one vector of weights, and each row by another.
#[track_caller]
pub fn separable_filter<T: Float>(
    x: &Array<T>,
    [down, across]: [&Array<T>; 2],
    border: Border,
) -> Array<T> {
    correlate1d(&correlate1d(x, across, -1, border), down, -2, border)
}

/// Blurs by a Gaussian of this deviation, which is cut off at four times that.
#[track_caller]
pub fn gaussian_filter<T: Float>(x: &Array<T>, deviation: f64, border: Border) -> Array<T> {
    let (Ok(dev), true) = (x.device(), deviation > 0.0 && deviation <= 1000.0) else {
        return x.then(|_| {
            Err(format!("a deviation is over 0 and at most 1000, and this is {deviation}"))
        });
    };
    let radius = (4.0 * deviation + 0.5) as usize;
    let bell =
        (-0.5 * ((Array::<f64>::arange(dev, 2 * radius + 1) - radius) / deviation).square()).exp();
    let weights = (&bell / bell.sum()).cast::<T>().contiguous();
    separable_filter(x, [&weights, &weights], border)
}

/// The root of a tree in which each element holds how far before it its parent is.
#[tile::func]
fn root_of(links: &mut Tensor<i64, Flat>, at: i64) -> i64 {
    let mut root = at;
    loop {
        let back = links.atomic_load(root, Ordering::Relaxed);
        if back == 0 {
            return root;
        }
        root -= back;
    }
}

/// Joins each pixel of the mask to those before it that it touches. A root only ever gets an earlier parent.
#[tile::jit]
fn join_neighbours<B: Dim, Y: Dim, X: Dim>(
    mask: &Tensor<bool, (B, Y, X)>,
    diagonals: bool,
    links: &mut [i64],
) {
    let (columns, y, b) = (X::program_tile::<128>(0), Y::program(1), B::program(2));
    mask.load((b, y, columns)).select(columns.index(), -1).map_elementwise(|x| {
        // To the left, above, and then above to the left and to the right.
        for side in 0..(x >= 0) as i64 * (2 + 2 * diagonals as i64) {
            let (up, across) = (side.min(1), (side == 3) as i64 - (side % 2 == 0) as i64);
            if mask.load((b, y - up, x + across)) {
                let mut own = (b * Y::len() + y) * X::len() + x;
                let mut other = own - up * X::len() + across;
                loop {
                    (own, other) = (root_of(links, own), root_of(links, other));
                    let (first, last) = (own.min(other), own.max(other));
                    if first == last
                        || links.atomic_compare_exchange(last, 0, last - first, Ordering::Relaxed)
                            == 0
                    {
                        break;
                    }
                }
            }
        }
    });
}

#[tile::jit]
fn find_roots<N: Dim>(links: &Tensor<i64, (N,)>, roots: &mut Tensor<i64, (N,)>) {
    let n = N::program_tile::<128>(0);
    let found = n.index().map_elementwise(|at| {
        let mut root = at;
        while links.load(root) != 0 {
            root -= links.load(root);
        }
        root
    });
    roots.store(n, found);
}

/// Numbers the connected components of each image of a mask from 1, in the order of their first pixels, and gives
/// 0 elsewhere. Pixels touch by their sides, and with `diagonals` by their corners too.
#[track_caller]
pub fn label(mask: &Array<bool>, diagonals: bool) -> Array<i32> {
    let images = mask.then::<bool>(|x| {
        let (batch, sides) = x.shape().split_at(axis(-2, x.shape())?);
        Ok(x.reshape(&[batch.iter().product(), sides[0], sides[1]]))
    });
    let (&[count, rows, columns], Ok(dev)) = (images.shape(), images.device()) else {
        return images.cast();
    };
    let (places, flat) = (Array::<i64>::arange(dev, images.len()), images.flatten());
    let links =
        crate::call(&images, &places, move |mask, links| join_neighbours(mask, diagonals, links));
    let roots = crate::call(&links, &places, find_roots);
    let numbers = (links.equal(0) & &flat)
        .cast::<i32>()
        .reshape(&[count, rows * columns])
        .cumulative_sum(1)
        .flatten();
    flat.select(numbers.take(&roots, 0), 0).reshape(mask.shape())
}
