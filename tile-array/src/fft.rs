//! Fourier transforms of any length, as in NumPy: only the inverse ones divide by the length.
//!
//! The library transforms powers of two. Any other length becomes a convolution of such a length, by Bluestein's method.

use crate::array::axis;
use crate::graph::{Node, Primitive, Run};
use crate::{Array, Complex, Real, stack};
use std::f64::consts::PI;
use std::marker::PhantomData;
use tile::Result;
use tile_kernels::array;

/// Along the last axis but one. The last holds the two parts.
struct Fourier<T> {
    is_inverse: bool,
    elem: PhantomData<T>,
}

impl<T: Real> Fourier<T> {
    fn of(pairs: &Node, is_inverse: bool) -> Node {
        Node::call_for(
            Fourier::<T> { is_inverse, elem: PhantomData },
            &[pairs],
            pairs.elem(),
            pairs.shape(),
        )
    }
}

impl<T: Real> Primitive for Fourier<T> {
    fn name(&self) -> &'static str {
        "fft"
    }

    fn run(&self, Run { dev, inputs, outputs, .. }: Run) -> Result<()> {
        let (rows, pairs) = inputs[0].shape().split_at(inputs[0].shape().len() - 2);
        let shape = [rows.iter().product(), pairs[0], 2];
        let (x, mut out) =
            (inputs[0].reshape(&shape)?.typed::<T>()?, outputs[0].reshape(&shape)?.typed::<T>()?);
        if self.is_inverse {
            array::inverse_fft(dev, &x.view()?, &mut out.view_mut()?)
        } else {
            array::fft(dev, &x.view()?, &mut out.view_mut()?)
        }
    }

    fn pull(&self, _: &Node, inputs: &[Node], seeds: &[Option<Node>], _: &[usize]) -> Vec<Node> {
        let len = Node::length(inputs[0].elem(), inputs[0].shape()[inputs[0].rank() - 2] as i64);
        let back = seeds.iter().flatten().map(|g| Fourier::<T>::of(g, !self.is_inverse));
        back.map(|it| if self.is_inverse { it / &len } else { it * &len }).collect()
    }

    fn settings(&self) -> Vec<usize> {
        vec![self.is_inverse.into()]
    }

    fn takes_batches(&self) -> bool {
        true
    }
}

/// Along the last axis.
fn transform<T: Real>(z: &Complex<T>, is_inverse: bool) -> Complex<T> {
    let (Some(&len), Ok(dev), false) = (z.shape().last(), z.re.device(), z.re.is_empty()) else {
        return z.clone();
    };
    if len.is_power_of_two() {
        let pairs = Array::<T>::of(Fourier::<T>::of(stack(&[&z.re, &z.im], -1).node(), is_inverse));
        return Complex { re: pairs.index_axis(-1, 0), im: pairs.index_axis(-1, 1) };
    }
    // With `jk = (j² + k² - (k - j)²) / 2`, the sum is a convolution with a chirp. Its angles are reduced exactly.
    let padded = (2 * len - 1).next_power_of_two();
    let chirp = |at: Array<i64>| {
        let angle = (at.square() % (2 * len)).cast::<f64>()
            * (if is_inverse { PI } else { -PI } / len as f64);
        Complex { re: angle.cos().cast::<T>(), im: angle.sin().cast::<T>() }
    };
    let (turn, at) =
        (chirp(Array::arange(dev, len)).each(Array::contiguous), Array::<i64>::arange(dev, padded));
    let distance = at.minimum(padded as i64 - &at);
    let filter = chirp(distance.clone()).conj().each(|part| distance.less(len).select(part, 0));
    let spectrum = transform(&(z * &turn).each(|part| part.pad(&[(0, padded - len)])), false)
        * transform(&filter, false);
    let sums = transform(&spectrum, true).each(|part| part.slice(-1, ..len as isize)) * turn;
    if is_inverse { sums.each(|part| part / len) } else { sums }
}

#[track_caller]
fn along<T: Real>(z: &Complex<T>, at: isize, is_inverse: bool) -> Complex<T> {
    let checked =
        Complex { re: z.re.then(|x| axis(at, x.shape()).map(|_| x.clone())), im: z.im.clone() };
    transform(
        &Complex::new(&checked.re, &checked.im).each(|part| part.moveaxis(at, -1)),
        is_inverse,
    )
    .each(|part| part.moveaxis(-1, at))
}

/// The transform along an axis.
#[track_caller]
pub fn fft<T: Real>(z: &Complex<T>, axis: isize) -> Complex<T> {
    along(z, axis, false)
}

/// Undoes [`fft`].
#[track_caller]
pub fn ifft<T: Real>(z: &Complex<T>, axis: isize) -> Complex<T> {
    along(z, axis, true)
}

/// The transform along the last two axes.
#[track_caller]
pub fn fft2<T: Real>(z: &Complex<T>) -> Complex<T> {
    fft(&fft(z, -1), -2)
}

/// Undoes [`fft2`].
#[track_caller]
pub fn ifft2<T: Real>(z: &Complex<T>) -> Complex<T> {
    ifft(&ifft(z, -1), -2)
}
