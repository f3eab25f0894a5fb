//! Fast Fourier transforms of rows whose length is a power of two.
//!
//! A program transforms 4096 points in three stages. In each, the rows of a tile are the operands of a
//! small transform, which is then element-wise work, and a transpose brings the next digit of the index
//! to the front. A longer row is first split into 16 shorter ones. The inverse is the same transform
//! with the real and imaginary parts swapped.

use crate::Item;
use crate::refusal::{refusal, shape_of};
use std::f64::consts::{FRAC_1_SQRT_2, TAU};
use std::ops::{Add, Mul, Sub};
use tile::Result;
use tile::argument::{Ranked, RankedMut};
use tile::bounds::Append;
use tile::prelude::*;

const RADIX: usize = 16;
const POINTS: usize = RADIX * RADIX * RADIX;
/// The points of each shorter row that a program splits off, or joins again.
const STRIP: usize = 256;
const JOINED: usize = 2 * STRIP * RADIX;

#[derive(Clone, Copy)]
struct Complex<W, S>(Tile<W, S>, Tile<W, S>);

impl<W: Float, S: Shape> Add for Complex<W, S> {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Complex(self.0 + other.0, self.1 + other.1)
    }
}

impl<W: Float, S: Shape> Sub for Complex<W, S> {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Complex(self.0 - other.0, self.1 - other.1)
    }
}

impl<W: Float, S: Shape> Mul for Complex<W, S> {
    type Output = Self;
    fn mul(self, other: Self) -> Self {
        Complex(self.0 * other.0 - self.1 * other.1, self.0 * other.1 + self.1 * other.0)
    }
}

impl<W: Float, S: Shape> Complex<W, S> {
    fn map<R>(self, each: impl Fn(Tile<W, S>) -> Tile<W, R>) -> Complex<W, R> {
        Complex(each(self.0), each(self.1))
    }

    /// Turned clockwise by `step` of `steps` parts of the circle, which is under half of it.
    fn turned(self, step: usize, steps: usize) -> Self {
        let (Complex(re, im), (sin, cos)) = (self, (TAU * step as f64 / steps as f64).sin_cos());
        match (8 * step / steps, 8 * step % steps) {
            (0, 0) => self,
            (1, 0) => Complex(re + im, im - re).map(|x| x * FRAC_1_SQRT_2),
            (2, 0) => Complex(im, -re),
            (3, 0) => Complex(im - re, -re - im).map(|x| x * FRAC_1_SQRT_2),
            _ => Complex(re * cos + im * sin, im * cos - re * sin),
        }
    }

    /// From real and imaginary parts that alternate.
    fn from_pairs<T: Float>(x: Tile<T, impl Shape>, swapped: bool) -> Self
    where
        S: Append<(Size<2>,), Output: tile::bounds::Last<Side = Size<2>, Rest = S>>,
    {
        let (re, im) = x.cast::<W>().reshape::<<S as Append<(Size<2>,)>>::Output>().split();
        if swapped { Complex(im, re) } else { Complex(re, im) }
    }

    /// Undoes `from_pairs`. For an inverse, it also divides by the length.
    fn into_pairs<T: Float, R: Shape>(self, inverse: bool, len: usize) -> Tile<T, R>
    where
        S: Append<(Size<2>,)>,
    {
        let Complex(re, im) =
            if inverse { Complex(self.1, self.0).map(|x| x * (1.0 / len as f64)) } else { self };
        re.join(im).reshape::<R>().cast()
    }
}

/// The discrete Fourier transform across some tiles.
fn butterflies<W: Float, S: Shape>(x: Vec<Complex<W, S>>) -> Vec<Complex<W, S>> {
    if x.len() == 1 {
        return x;
    }
    let [even, odd] = [0, 1].map(|at| butterflies(x[at..].iter().copied().step_by(2).collect()));
    let odd = odd.iter().enumerate().map(|(step, odd)| odd.turned(step, x.len()));
    let (low, high): (Vec<_>, Vec<_>) = even.iter().zip(odd).map(|(&a, b)| (a + b, a - b)).unzip();
    [low, high].concat()
}

/// Transforms along the first axis. With an angle, row `k` is then turned by `k` times that.
fn stage<W: Float, R: Block, M: Block>(
    x: Complex<W, (R, M)>,
    angle: Option<Tile<W, (M,)>>,
) -> Complex<W, (R, M)> {
    let rows = x.0.unstack().into_iter().zip(x.1.unstack()).map(|(re, im)| Complex(re, im));
    let mut rows = butterflies(rows.collect());
    if let Some(angle) = angle {
        // No turn is a product of more than four computed ones, which keeps its error to a few ulps.
        let computed = |angle: Tile<W, (M,)>| Complex(angle.cos(), angle.sin());
        let mut turns = vec![computed(angle); 2];
        for k in 2..rows.len() {
            let high = 1 << (k - 1).ilog2();
            turns.push(if k == 4 { computed(angle * 4) } else { turns[high] * turns[k - high] });
        }
        rows.iter_mut().zip(turns).skip(1).for_each(|(row, turn)| *row = *row * turn);
    }
    let (re, im): (Vec<_>, Vec<_>) = rows.into_iter().map(|row| (row.0, row.1)).unzip();
    Complex(Tile::stack(&re), Tile::stack(&im))
}

/// The clockwise angle of `steps` out of a circle of `len`, unless that is the only step.
fn angle<W: Float, M: Block>(
    steps: Tile<i64, (M,)>,
    len: usize,
    radix: usize,
) -> Option<Tile<W, (M,)>> {
    (len > radix).then(|| steps.cast::<W>() * (-TAU / len as f64))
}

/// A row has `RA * RB * RC` points, and a program takes `L` rows.
#[tile::jit(warps = 4)]
#[tile::derive(
    RA = (WIDTH / 2).min(RADIX), RB = (WIDTH / 2 / RA).min(RADIX), RC = WIDTH / 2 / RA / RB,
    L = 2 * POINTS / WIDTH,
)]
fn transform_rows<
    T: Float + Item<Wide: Float>,
    Rows: Dim,
    const WIDTH: usize,
    const RA: usize,
    const RB: usize,
    const RC: usize,
    const L: usize,
    const INVERSE: bool,
>(
    x: &Tensor<T, (Rows, WIDTH)>,
    out: &mut Tensor<T, (Rows, WIDTH)>,
) {
    let rows = Rows::program_tile::<L>(0);
    let x = Complex::<T::Wide, shape![L, RA, { RB * RC }]>::from_pairs(x.load((rows, ..)), INVERSE);
    let x = x.map(|x| x.permute::<1, 0, 2>().reshape::<shape![RA, { L * RB * RC }]>());
    let x = stage(x, angle(arange::<{ L * RB * RC }>() % (RB * RC), RA * RB * RC, RA));
    let x = x.map(|x| x.reshape::<(RA, L, RB, RC)>().permute::<2, 1, 3, 0>());
    let x = x.map(|x| x.reshape::<shape![RB, { L * RC * RA }]>());
    let x = stage(x, angle(arange::<{ L * RC * RA }>() / RA % RC, RB * RC, RB));
    let x = x.map(|x| x.reshape::<(RB, L, RC, RA)>().permute::<2, 1, 0, 3>());
    let x = stage(x.map(|x| x.reshape::<shape![RC, { L * RB * RA }]>()), None);
    let x = x.map(|x| x.reshape::<shape![RC, L, { RB * RA }]>().permute::<1, 0, 2>());
    out.store((rows, ..), x.into_pairs::<T, (L, WIDTH)>(INVERSE, WIDTH / 2));
}

/// Makes of each row `RADIX` shorter ones, whose transforms are every `RADIX`th point of its own.
#[tile::jit(grid = Rows * Width / (2 * STRIP), warps = 4)]
fn split_rows<T: Float + Item<Wide: Float>, Rows: Dim, Width: Dim, const INVERSE: bool>(
    x: &Tensor<T, shape![Rows, RADIX, Width]>,
    step: f64,
    out: &mut Tensor<T, shape![Rows, RADIX, Width]>,
) {
    let strips = Width::len() / (2 * STRIP);
    let (row, first) = (program_id(0) / strips, program_id(0) % strips * STRIP);
    let at = (row, .., Width::tile::<{ 2 * STRIP }>(2 * first));
    let x = Complex::<T::Wide, shape![RADIX, STRIP]>::from_pairs(x.load(at), INVERSE);
    let x = stage(x, Some((first + arange::<STRIP>()).cast::<T::Wide>() * step.cast::<T::Wide>()));
    out.store(at, x.into_pairs::<T, shape![RADIX, { 2 * STRIP }]>(INVERSE, RADIX));
}

/// Takes a point from each of those transforms in turn.
#[tile::jit(grid = Rows * Width / (2 * STRIP), warps = 8)]
fn join_rows<T: Float, Rows: Dim, Width: Dim, Whole: Dim>(
    x: &Tensor<T, shape![Rows, RADIX, Width]>,
    out: &mut Tensor<T, (Rows, Whole)>,
) {
    let strips = Width::len() / (2 * STRIP);
    let (row, first) = (program_id(0) / strips, program_id(0) % strips * (2 * STRIP));
    let parts = x.load((row, .., Width::tile::<{ 2 * STRIP }>(first)));
    let points = parts.reshape::<shape![RADIX, STRIP, 2]>().permute::<1, 0, 2>();
    let span = Whole::tile::<JOINED>(first * RADIX);
    out.store((row, span), points.reshape::<(JOINED,)>());
}

/// Each row holds real and imaginary parts in turn.
fn transform<T: Float + Item<Wide: Float>>(
    stream: &Stream,
    x: View<T, 2>,
    inverse: bool,
    mut out: ViewMut<T, 2>,
) -> Result<()> {
    let [rows, width] = x.shape();
    if width <= 2 * POINTS {
        return transform_rows(&x, &mut out, inverse).launch(stream);
    }
    let (parts, shorter) = ([rows, RADIX, width / RADIX], [rows * RADIX, width / RADIX]);
    let (mut split, mut done) = (stream.scratch(shorter)?, stream.scratch(shorter)?);
    let step = -2.0 * TAU / width as f64;
    split_rows(&x.reshape(parts)?, step, &mut split.reshape_mut(parts)?, inverse).launch(stream)?;
    transform(stream, split.view(), inverse, done.view_mut())?;
    join_rows(&done.reshape(parts)?, &mut out).launch(stream)
}

fn checked<T: Float + Item<Wide: Float>>(
    stream: &Stream,
    x: View<T, 3>,
    inverse: bool,
    out: ViewMut<T, 3>,
) -> Result<()> {
    let (shape, found) = (shape_of(&x)?, shape_of(&out)?);
    let [rows, len, parts] = shape;
    if parts != 2 || !len.is_power_of_two() {
        return Err(refusal(format!(
            "an FFT takes the shape [rows, a power of two, 2], and `x` has {shape:?}"
        )));
    }
    if found != shape {
        return Err(refusal(format!("`x` has the shape {shape:?}, and `out` has {found:?}")));
    }
    transform(stream, x.reshape([rows, 2 * len])?, inverse, out.reshape_mut([rows, 2 * len])?)
}

/// The discrete Fourier transform of each row: `out[k]` is the sum of `x[j] e^(-2πi jk/n)`.
///
/// The shape is `[rows, n, 2]`, where `n` is a power of two, and the last axis holds the real and the
/// imaginary part. Those two axes must be contiguous with each other.
pub fn fft<T: Float + Item<Wide: Float>>(
    stream: &Stream,
    x: &impl Ranked<T, 3>,
    out: &mut impl RankedMut<T, 3>,
) -> Result<()> {
    checked(stream, x.as_view(), false, out.as_view_mut())
}

/// Undoes [`fft`], so it divides by `n`.
pub fn inverse_fft<T: Float + Item<Wide: Float>>(
    stream: &Stream,
    x: &impl Ranked<T, 3>,
    out: &mut impl RankedMut<T, 3>,
) -> Result<()> {
    checked(stream, x.as_view(), true, out.as_view_mut())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_moves_in_whole_vectors_and_changes_threads_twice() -> Result<()> {
        let sim = Device::sim(Target::Sm90)?;
        let (x, mut out) = (sim.zeros::<f32, 2>([1, 2 * POINTS])?, sim.zeros([1, 2 * POINTS])?);
        let counters = transform_rows(&x, &mut out, false).simulate(&sim)?;
        assert!(counters.is_fully_coalesced() && counters.is_conflict_free(), "{counters}");
        let total = &counters.total;
        let widths = [&total.global_loads, &total.global_stores].map(|all| all.narrowest_bytes());
        assert_eq!(widths, [Some(16); 2]);
        assert_eq!(total.shared_stores.bytes, 2 * 8 * POINTS as u64);
        Ok(())
    }
}
