//! Random fills. Element `i`, in row-major order, takes number `i % 4` of Philox's block `i / 4`.

use super::copy;
use crate::Item;
use crate::refusal::{refusal, shape_of};
use std::ops::Range;
use tile::Result;
use tile::argument::RankedMut;
use tile::prelude::*;
use tile::random::{rand4, randn4};

#[tile::jit(B = 2048)]
fn draw<T: Item<Wide: Float> + Float, N: Dim, const B: usize, const NORMAL: bool>(
    seed: u64,
    offset: f64,
    scale: f64,
    out: &mut Tensor<T, (N,)>,
) {
    let n = N::program_tile::<B>(0);
    let blocks = n.start() / 4 + arange::<{ B / 4 }>();
    let [a, b, c, d] = if NORMAL { randn4(seed, blocks) } else { rand4(seed, blocks) };
    let numbers = a.join(c).join(b.join(d)).reshape::<(B,)>().cast::<T::Wide>();
    let numbers = numbers * scale.cast::<T::Wide>() + offset.cast::<T::Wide>();
    out.store(n, if NORMAL { numbers.cast::<T>() } else { numbers.cast_toward_zero::<T>() });
}

fn fill_with<T: Item<Wide: Float> + Float, const R: usize>(
    stream: &Stream,
    (seed, offset, scale, normal): (u64, f64, f64, bool),
    mut out: ViewMut<T, R>,
) -> Result<()> {
    let (shape, len) = (shape_of(&out)?, out.len());
    if let Ok(mut flat) = out.view_mut().reshape_mut([len]) {
        return draw(seed, offset, scale, &mut flat, normal).launch(stream);
    }
    let mut flat = stream.scratch::<T, 1>([len])?;
    draw(seed, offset, scale, &mut flat.view_mut(), normal).launch(stream)?;
    copy(stream, &flat.reshape(shape)?, &mut out)
}

/// Fills `out` evenly from a range, with the precision of `f32`. `0.0..1.0` never gives 1, but rounding
/// may reach the end of another range.
///
/// An element depends only on the seed and on its position in row-major order.
pub fn fill_uniform<T: Item<Wide: Float> + Float, const R: usize>(
    stream: &Stream,
    seed: u64,
    range: Range<f64>,
    out: &mut impl RankedMut<T, R>,
) -> Result<()> {
    let width = range.end - range.start;
    if range.is_empty() || !width.is_finite() {
        return Err(refusal(format!("a uniform range must be finite and rise, unlike {range:?}")));
    }
    fill_with(stream, (seed, range.start, width, false), out.as_view_mut())
}

/// As [`fill_uniform`], from a normal distribution.
pub fn fill_normal<T: Item<Wide: Float> + Float, const R: usize>(
    stream: &Stream,
    seed: u64,
    mean: f64,
    deviation: f64,
    out: &mut impl RankedMut<T, R>,
) -> Result<()> {
    if !(mean.is_finite() && deviation.is_finite() && deviation >= 0.0) {
        return Err(refusal(format!(
            "no normal distribution has the mean {mean} and the deviation {deviation}"
        )));
    }
    fill_with(stream, (seed, mean, deviation, true), out.as_view_mut())
}
