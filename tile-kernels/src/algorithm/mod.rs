//! Parallel algorithms on sequences: arrays and views of rank 1, of any length and stride.

mod hashing;
mod histograms;
mod look_back;
pub mod probing;
mod runs;
mod scans;
mod search;
mod segments;
mod selection;
mod sorting;
mod top;

pub use hashing::HashTable;
pub use histograms::{histogram, histogram_even};
pub use runs::reduce_by_key;
pub use scans::{exclusive_scan, scan};
pub use search::{lower_bound, upper_bound};
pub use segments::{segmented_reduce, segmented_scan};
pub use selection::{partition, select, unique};
pub use sorting::{argsort, sort, sort_pairs};
pub use top::top_k;

use crate::{Operator, Source, array};
use tile::argument::RankedMut;
use tile::{Result, Stream};

/// Folds all of `x` into `out`, which gets the identity if `x` is empty. It gives the same floats in
/// every run.
pub fn reduce<X: Source<1>>(
    stream: &Stream,
    x: X,
    operator: impl Operator<X::Item>,
    out: &mut impl RankedMut<X::Item, 0>,
) -> Result<()> {
    array::reduce_axis(stream, x, 0, operator, out)
}

/// Where the least element is, as [`argmin_axis`](array::argmin_axis) finds it.
pub fn argmin(stream: &Stream, x: impl Source<1>, out: &mut impl RankedMut<i64, 0>) -> Result<()> {
    array::argmin_axis(stream, x, 0, out)
}

/// Where the greatest element is, as [`argmax_axis`](array::argmax_axis) finds it.
pub fn argmax(stream: &Stream, x: impl Source<1>, out: &mut impl RankedMut<i64, 0>) -> Result<()> {
    array::argmax_axis(stream, x, 0, out)
}
