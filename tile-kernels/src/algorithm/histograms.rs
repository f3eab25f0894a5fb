//! Counts elements by bin. With few bins, a program counts its own before it adds them to the output.

use crate::axes::tile_size;
use crate::function::Transform;
use crate::refusal::refusal;
use crate::{Item, Source, array};
use std::ops::Range;
use tile::Result;
use tile::argument::RankedMut;
use tile::prelude::*;

/// A program reads this many bytes.
const TILE_BYTES: usize = 32 << 10;
/// With more bins than this, each element goes straight to the output.
const MAX_OWN_BINS: usize = 2048;

/// Which of `bins` even bins holds each `x` of `low..high`. Bin `i` starts at
/// `low + i * (high - low) / bins`.
#[tile::func]
fn even_bin<S: Shape>(x: Tile<f64, S>, low: f64, high: f64, bins: i64) -> Tile<i64, S> {
    // A power of two keeps the products and quotients of an extreme width in range.
    let (width, count) = (high - low, bins as f64);
    let unit = (width > 1e200).select(0.5f64.powi(200), scalar::<f64>(1.0));
    let unit = (width < 1e-200).select(2f64.powi(200), unit);
    let width = width * unit;

    // Rounding may put `x` on the wrong side of its nearest edge, so it is compared with that edge.
    let nearest = ((x - low) * unit * (count / width)).round_ties_even();
    // This is `nearest * width / count`, by one reciprocal for all and a correction by the remainder.
    let (product, inverse) = (nearest * width, count.recip());
    let rough = product * inverse;
    let edge = rough.mul_add(-count, product).mul_add(inverse, rough).mul_add(unit.recip(), low);
    (nearest.cast::<i64>() - (x < edge).cast::<i64>()).min(bins - 1)
}

/// Each element's bin, or for one that has none, a number that is not a bin.
#[tile::func]
fn bin<U: Item, S: Shape>(x: Tile<U, S>, low: Option<f64>, high: f64, bins: i64) -> Tile<i64, S> {
    match low {
        Some(low) => {
            let x = x.cast::<f64>();
            ((x >= low) & (x < high)).select(even_bin(x, low, high, bins), -1)
        }
        None => x.cast::<i64>(),
    }
}

#[tile::jit(warps = 8)]
#[tile::derive(B = TILE_BYTES / size_of::<T>(), OWN = tile_size(Bins.max(256), 2 * MAX_OWN_BINS))]
fn count_bins<
    T: Item,
    P: Elem + Item,
    F: Transform<T, P>,
    N: Dim,
    Bins: Dim,
    const B: usize,
    const OWN: usize,
>(
    x: &Tensor<T, (N,)>,
    param: P,
    low: Option<f64>,
    high: f64,
    counts: &mut Tensor<i64, (Bins,)>,
) {
    let n = N::program_tile::<B>(0);
    let bins_of = |x: Tile<T, (B,)>| bin(F::apply(x, param), low, high, Bins::len());
    if OWN > MAX_OWN_BINS {
        counts.atomic_add(bins_of(x.load(n)), 1, Ordering::Relaxed);
    } else {
        // A warp counts equal bins in one step only if every element counts. So zeros past the end are
        // counted too, and taken out at once.
        let bins = bins_of(x.load_or(n, zeros::<T, ()>()));
        let of_zero = bin(F::apply(zeros::<T, (One,)>(), param), low, high, Bins::len());
        let (at, excess) = (arange::<OWN>(), (n.end() - N::len()).max(0));
        let own = bins.histogram::<OWN>() as i64 - (at == of_zero).select(excess, 0);
        counts.atomic_add(at.when(own > 0), own, Ordering::Relaxed);
    }
}

fn count<X: Source<1>>(
    stream: &Stream,
    x: X,
    range: Option<Range<f64>>,
    mut counts: ViewMut<i64, 1>,
) -> Result<()> {
    let (x, param) = x.parts();
    let (low, high) = range.map(|range| (range.start, range.end)).unzip();
    let (kernel, high) = (count_bins::<_, _, X::Transform>, high.unwrap_or_default());
    // Whatever is wrong with `x` shows before the counts are cleared.
    kernel(&x, param, low, high, &mut counts).prepare(stream)?;
    array::fill(stream, 0, &mut counts)?;
    count_bins::<_, _, X::Transform>(&x, param, low, high, &mut counts).launch(stream)
}

/// `counts[i]` is the number of elements that equal `i`. Any other element is not counted.
pub fn histogram(
    stream: &Stream,
    x: impl Source<1, Item: Int>,
    counts: &mut impl RankedMut<i64, 1>,
) -> Result<()> {
    count(stream, x, None, counts.as_view_mut())
}

/// As [`histogram`], for bins that divide `range` evenly, computed in `f64`. A value on an edge
/// is in the bin that starts there. NaN and the range's end are outside all bins.
pub fn histogram_even(
    stream: &Stream,
    x: impl Source<1, Item: Num>,
    range: Range<f64>,
    counts: &mut impl RankedMut<i64, 1>,
) -> Result<()> {
    if range.is_empty() || !(range.end - range.start).is_finite() {
        return Err(refusal(format!(
            "a histogram's range must be finite and rise, unlike {range:?}"
        )));
    }
    count(stream, x, Some(range), counts.as_view_mut())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::function::Cast;

    #[test]
    fn bytes_are_counted_without_bank_conflicts() -> Result<()> {
        let sim = Device::sim(Target::Sm90)?;
        let x =
            sim.upload(&Vec::from_iter((0..TILE_BYTES).map(|i| (i * i / 7) as u8)), [TILE_BYTES])?;
        let kernel = count_bins::<u8, _, Cast<u8>>;
        let counters = kernel(&x, false, None, 0.0, &mut sim.zeros([256])?).simulate(&sim)?;
        assert!(counters.is_conflict_free(), "{counters}");
        assert_eq!(counters.total.global_loads.narrowest_bytes(), Some(16));
        Ok(())
    }
}
