//! Principal components. The device takes the covariance in `f64`, and the host finds its eigenvectors.

use super::{computed, gram, means, rows_to_use, shape_to_fit};
use crate::error::refuse;
use tile::Result;
use tile_array::{Array, Real};

/// Finds the directions in which the rows vary most.
#[derive(Clone, Copy, Debug)]
pub struct Pca {
    /// How many.
    pub n_components: usize,
}

/// A fitted [`Pca`].
#[derive(Clone, Debug)]
pub struct Components {
    /// Of each column.
    pub mean: Array<f64>,
    /// A row of unit length for each direction, whose largest element is positive.
    pub components: Array<f64>,
    /// The variance along each, from the greatest down.
    pub explained_variance: Vec<f64>,
    /// Its share of all the variance.
    pub explained_variance_ratio: Vec<f64>,
}

impl Pca {
    /// Fits some rows.
    pub fn fit<T: Real>(&self, x: &Array<T>) -> Result<Components> {
        let ((rows, columns), count) = (shape_to_fit(x)?, self.n_components);
        if rows < 2 || !(1..=rows.min(columns)).contains(&count) {
            refuse!("a matrix of the shape {:?} has no {count} principal components", x.shape());
        }
        let mean = means(x)?;
        let covariance = gram(&computed(x.cast::<f64>() - &mean)?)? / (rows - 1) as f64;
        let (total, eigen) = (covariance.trace(), covariance.symmetric_eigen());
        let mut order = Vec::from_iter(0..columns);
        order.sort_by(|&a, &b| eigen.eigenvalues[b].total_cmp(&eigen.eigenvalues[a]));
        let (mut components, mut variances) = (Vec::new(), Vec::new());
        for &at in &order[..count] {
            let direction = eigen.eigenvectors.column(at);
            components.extend(&(direction * direction[direction.iamax()].signum()));
            variances.push(eigen.eigenvalues[at].max(0.0));
        }
        Ok(Components {
            mean,
            components: computed(Array::from_slice(x.device()?, &components, &[count, columns]))?,
            explained_variance_ratio: variances
                .iter()
                .map(|it| if total > 0.0 { it / total } else { 0.0 })
                .collect(),
            explained_variance: variances,
        })
    }
}

impl Components {
    /// Each row's coordinates along the directions.
    pub fn transform<T: Real>(&self, x: &Array<T>) -> Result<Array<T>> {
        rows_to_use(x, self.mean.len())?;
        computed((x.cast::<f64>() - &self.mean).matmul(&self.components.t()).cast())
    }

    /// The rows that have these coordinates.
    pub fn inverse_transform<T: Real>(&self, x: &Array<T>) -> Result<Array<T>> {
        rows_to_use(x, self.explained_variance.len())?;
        computed((x.cast::<f64>().matmul(&self.components) + &self.mean).cast())
    }
}
