//! Least squares. The device takes the products of the columns in `f64`, and the host solves the small system.

use super::{
    check_finite, check_targets, computed, gram, means, r2_score, rows_to_use, shape_to_fit,
};
use crate::error::refuse;
use nalgebra::{DMatrix, DVector};
use tile::Result;
use tile_array::{Array, Real};

/// A direction with less than this share of the greatest variance is taken for a dependence among the columns.
const LEAST_SHARE: f64 = 1e-12;
/// Each after the first makes up for the rounding of the one before.
const SOLVES: usize = 3;

/// Ordinary least squares, with an intercept. Columns that depend on each other share their weight.
#[derive(Clone, Copy, Debug, Default)]
pub struct LinearRegression;

/// Least squares with a penalty on the coefficients.
#[derive(Clone, Copy, Debug)]
pub struct Ridge {
    /// The weight of their sum of squares.
    pub alpha: f64,
}

/// A fitted [`LinearRegression`] or [`Ridge`].
#[derive(Clone, Debug)]
pub struct LinearModel {
    /// One for each column.
    pub coef: Array<f64>,
    /// The prediction for a row of zeros.
    pub intercept: f64,
}

impl LinearRegression {
    /// Fits a value for each row.
    pub fn fit<T: Real>(&self, x: &Array<T>, y: &Array<T>) -> Result<LinearModel> {
        Ridge { alpha: 0.0 }.fit(x, y)
    }
}

impl Ridge {
    /// Fits a value for each row.
    pub fn fit<T: Real>(&self, x: &Array<T>, y: &Array<T>) -> Result<LinearModel> {
        if !(0.0..f64::INFINITY).contains(&self.alpha) {
            refuse!("`alpha` must be finite and not negative, and is {}", self.alpha);
        }
        let ((rows, columns), dev) = (shape_to_fit(x)?, x.device()?);
        check_targets(y, rows).and_then(|()| check_finite(y, "y"))?;
        let (x_mean, y_mean) = (means(x)?, means(y)?);
        let (x, y) = (computed(x.cast::<f64>() - &x_mean)?, y.cast::<f64>() - &y_mean);
        let inverse = pseudo_inverse(gram(&x)? + DMatrix::identity(columns, columns) * self.alpha);
        let mut coef = Array::zeros(dev, &[columns]);
        for _ in 0..SOLVES {
            let slope = (&y - x.matmul(&coef)).matmul(&x) - &coef * self.alpha;
            let step = &inverse * DVector::from_vec(slope.to_vec()?);
            coef = computed(coef + Array::vector(dev, step.as_slice()))?;
        }
        Ok(LinearModel { intercept: (y_mean - (x_mean * &coef).sum()).item()?, coef })
    }
}

/// It scales the matrix to a diagonal of ones first, so that the units of the columns do not matter.
fn pseudo_inverse(matrix: DMatrix<f64>) -> DMatrix<f64> {
    let scale = matrix.diagonal().map(|it| if it > 0.0 { it.sqrt().recip() } else { 0.0 });
    let scale = &scale * scale.transpose();
    let mut eigen = matrix.component_mul(&scale).symmetric_eigen();
    let least = LEAST_SHARE * eigen.eigenvalues.max();
    eigen.eigenvalues.apply(|it| *it = if *it > least { it.recip() } else { 0.0 });
    eigen.recompose().component_mul(&scale)
}

impl LinearModel {
    /// A value for each row.
    pub fn predict<T: Real>(&self, x: &Array<T>) -> Result<Array<T>> {
        rows_to_use(x, self.coef.len())?;
        computed(((x.cast::<f64>() * &self.coef).sum_axis(1) + self.intercept).cast())
    }

    /// The [`r2_score`] of its predictions.
    pub fn score<T: Real>(&self, x: &Array<T>, y: &Array<T>) -> Result<f64> {
        r2_score(y, &self.predict(x)?)
    }
}
