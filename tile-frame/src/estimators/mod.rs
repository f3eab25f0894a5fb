//! Models in the manner of scikit-learn. A struct holds the settings, its `fit` gives a model, and that has `predict`
//! or `transform`.
//!
//! Data is a matrix of `f32` or `f64` with a row for each example, as [`Frame::to_array`](crate::Frame::to_array)
//! gives. NaN or an infinity in it is an error.

mod kmeans;
mod lbfgs;
mod linear;
mod logistic;
mod neighbors;
mod pca;
mod scaler;
mod scores;
mod split;

pub use kmeans::{Clusters, KMeans};
pub use linear::{LinearModel, LinearRegression, Ridge};
pub use logistic::{Classifier, LogisticRegression};
pub use neighbors::{NearestNeighbors, Neighbors};
pub use pca::{Components, Pca};
pub use scaler::{Scaling, StandardScaler};
pub use scores::*;
pub use split::{Split, train_test_split};

use crate::error::refuse;
use nalgebra::DMatrix;
use tile::{Elem, Result};
use tile_array::{Array, Real};

fn check_finite<T: Real>(values: &Array<T>, name: &str) -> Result<()> {
    if !values.isfinite().all().item()? {
        refuse!("`{name}` holds NaN or an infinity: drop or fill those first");
    }
    Ok(())
}

/// The rows and the columns of what a model is fitted to.
fn shape_to_fit<T: Real>(x: &Array<T>) -> Result<(usize, usize)> {
    match *x.eval()?.shape() {
        [rows, columns] if rows * columns > 0 => check_finite(x, "x").map(|()| (rows, columns)),
        _ => refuse!(
            "`x` must be a matrix with at least one row and one column, and has the shape {:?}",
            x.shape()
        ),
    }
}

/// The rows of what a model is applied to.
fn rows_to_use<T: Real>(x: &Array<T>, columns: usize) -> Result<usize> {
    match *x.eval()?.shape() {
        [rows, own] if own == columns => check_finite(x, "x").map(|()| rows),
        _ => refuse!(
            "the model takes a matrix of {columns} columns, and `x` has the shape {:?}",
            x.shape()
        ),
    }
}

fn check_targets<T: Elem>(y: &Array<T>, rows: usize) -> Result<()> {
    if y.eval()?.shape() != [rows] {
        refuse!(
            "`y` must be a vector with a value for each of {rows} rows, and has the shape {:?}",
            y.shape()
        );
    }
    Ok(())
}

fn computed<T: Elem>(array: Array<T>) -> Result<Array<T>> {
    array.eval().cloned()
}

/// The mean of each column, in `f64`. That of a constant column is exact, so that its deviations are zeros.
fn means<T: Real>(x: &Array<T>) -> Result<Array<f64>> {
    let x = x.cast::<f64>();
    let first = x.index_axis(0, 0);
    computed((x - &first).mean_axis(0) + first)
}

/// The product of each column with each, on the host.
fn gram(x: &Array<f64>) -> Result<DMatrix<f64>> {
    let products = x.t().matmul(x).to_vec()?;
    if !products.iter().all(|it| it.is_finite()) {
        refuse!("the squares of `x` overflow: scale it down first");
    }
    Ok(DMatrix::from_vec(x.shape()[1], x.shape()[1], products))
}

/// The distinct labels in rising order, and each example's place among them.
fn classes_of(y: &Array<i64>) -> Result<(Array<i64>, Array<i64>)> {
    let (dev, labels) = (y.device()?, y.to_vec()?);
    let classes = Vec::from_iter(std::collections::BTreeSet::from_iter(labels.iter().copied()));
    let places =
        Vec::from_iter(labels.iter().map(|label| classes.partition_point(|it| it < label) as i64));
    Ok((Array::vector(dev, &classes), Array::vector(dev, &places)))
}
