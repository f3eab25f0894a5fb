//! Sets some rows aside for a test.

use super::{check_targets, computed};
use crate::error::refuse;
use tile::{Elem, Result};
use tile_array::Array;

/// What [`train_test_split`] gives.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Split<T: Elem, U: Elem> {
    pub x_train: Array<T>,
    pub x_test: Array<T>,
    pub y_train: Array<U>,
    pub y_test: Array<U>,
}

/// Shuffles the rows, and sets a share of them aside, rounded up.
pub fn train_test_split<T: Elem, U: Elem>(
    x: &Array<T>,
    y: &Array<U>,
    test_size: f64,
    seed: u64,
) -> Result<Split<T, U>> {
    let (dev, rows) = (x.device()?, x.shape().first().map_or(0, |&it| it));
    check_targets(y, rows)?;
    let tested = (test_size * rows as f64).ceil() as usize;
    if !(1..rows).contains(&tested) {
        refuse!(
            "a share of {test_size} of {rows} rows leaves none for training or none for the test"
        );
    }
    let mut order = Vec::from_iter(0..rows as i64);
    fastrand::Rng::with_seed(seed).shuffle(&mut order);
    let [test, train] = [&order[..tested], &order[tested..]].map(|rows| Array::vector(dev, rows));
    Ok(Split {
        x_train: computed(x.take(&train, 0))?,
        x_test: computed(x.take(&test, 0))?,
        y_train: computed(y.take(&train, 0))?,
        y_test: computed(y.take(&test, 0))?,
    })
}
