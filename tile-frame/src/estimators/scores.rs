//! How well predictions match the truth. Each takes the truth first, and sums in `f64`.

use super::{check_finite, means};
use crate::error::refuse;
use tile::{Elem, Result};
use tile_array::{Array, Real};

fn check_alike<T: Elem>(truth: &Array<T>, predicted: &Array<T>) -> Result<()> {
    let shapes = [truth.eval()?.shape(), predicted.eval()?.shape()];
    if shapes[0] != shapes[1] || !matches!(shapes[0], [len] if *len > 0) {
        refuse!(
            "a score needs two vectors of one length, of at least 1, and has the shapes {:?} and {:?}",
            shapes[0],
            shapes[1]
        );
    }
    Ok(())
}

fn errors<T: Real>(truth: &Array<T>, predicted: &Array<T>) -> Result<Array<f64>> {
    check_alike(truth, predicted)?;
    check_finite(truth, "truth").and(check_finite(predicted, "predicted"))?;
    Ok(truth.cast::<f64>() - predicted.cast::<f64>())
}

/// The mean of the squared errors.
pub fn mean_squared_error<T: Real>(truth: &Array<T>, predicted: &Array<T>) -> Result<f64> {
    errors(truth, predicted)?.square().mean().item()
}

/// The mean size of the errors.
pub fn mean_absolute_error<T: Real>(truth: &Array<T>, predicted: &Array<T>) -> Result<f64> {
    errors(truth, predicted)?.abs().mean().item()
}

/// The share of the variance that is explained. Of a constant truth it is 1 if there is no error, and else 0.
pub fn r2_score<T: Real>(truth: &Array<T>, predicted: &Array<T>) -> Result<f64> {
    let left = mean_squared_error(truth, predicted)?;
    let variance = (truth.cast::<f64>() - means(truth)?).square().mean().item()?;
    Ok(if variance > 0.0 { 1.0 - left / variance } else { f64::from(left == 0.0) })
}

/// The share of labels that are right.
pub fn accuracy_score(truth: &Array<i64>, predicted: &Array<i64>) -> Result<f64> {
    check_alike(truth, predicted)?;
    truth.equal(predicted).cast::<f64>().mean().item()
}

/// The rows that have the label 1 in both, over a weighted sum of those that have it in each. It is 0 without any.
fn share_of_hits(truth: &Array<i64>, predicted: &Array<i64>, weights: [f64; 2]) -> Result<f64> {
    check_alike(truth, predicted)?;
    let (is_true, is_predicted) = (truth.equal(1).cast::<f64>(), predicted.equal(1).cast::<f64>());
    let all = (&is_true * weights[0] + &is_predicted * weights[1]).sum().item()?;
    Ok(if all > 0.0 { (is_true * is_predicted).sum().item()? / all } else { 0.0 })
}

/// The share that is right, of the rows that are predicted to have the label 1.
pub fn precision_score(truth: &Array<i64>, predicted: &Array<i64>) -> Result<f64> {
    share_of_hits(truth, predicted, [0.0, 1.0])
}

/// The share that is found, of the rows that have the label 1.
pub fn recall_score(truth: &Array<i64>, predicted: &Array<i64>) -> Result<f64> {
    share_of_hits(truth, predicted, [1.0, 0.0])
}

/// The harmonic mean of those two.
pub fn f1_score(truth: &Array<i64>, predicted: &Array<i64>) -> Result<f64> {
    share_of_hits(truth, predicted, [0.5, 0.5])
}
