//! Standardises columns.

use super::{computed, means, rows_to_use, shape_to_fit};
use tile::Result;
use tile_array::{Array, Real};

/// Gives each column a mean of 0 and a variance of 1. A constant column becomes zeros.
#[derive(Clone, Copy, Debug, Default)]
pub struct StandardScaler;

/// A fitted [`StandardScaler`].
#[derive(Clone, Debug)]
pub struct Scaling {
    /// Of each column.
    pub mean: Array<f64>,
    /// Its standard deviation, or 1 if that is 0.
    pub scale: Array<f64>,
}

impl StandardScaler {
    /// Measures the columns.
    pub fn fit<T: Real>(&self, x: &Array<T>) -> Result<Scaling> {
        shape_to_fit(x)?;
        let mean = means(x)?;
        let deviation = (x.cast::<f64>() - &mean).square().mean_axis(0).sqrt();
        Ok(Scaling { mean, scale: computed(deviation.equal(0).select(1, &deviation))? })
    }
}

impl Scaling {
    /// The standardised rows.
    pub fn transform<T: Real>(&self, x: &Array<T>) -> Result<Array<T>> {
        rows_to_use(x, self.mean.len())?;
        computed(((x.cast::<f64>() - &self.mean) / &self.scale).cast())
    }

    /// The rows that these stem from.
    pub fn inverse_transform<T: Real>(&self, x: &Array<T>) -> Result<Array<T>> {
        rows_to_use(x, self.mean.len())?;
        computed((x.cast::<f64>() * &self.scale + &self.mean).cast())
    }
}
