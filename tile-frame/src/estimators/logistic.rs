//! Logistic regression. The device gives the loss and its gradient in `f64`.

use super::{
    accuracy_score, check_targets, classes_of, computed, lbfgs, means, rows_to_use, shape_to_fit,
};
use crate::error::refuse;
use nalgebra::DVector;
use tile::Result;
use tile_array::{Array, Real, value_and_grad};

/// A linear classifier with a penalty on the coefficients. With more than two classes it is multinomial.
#[derive(Clone, Copy, Debug)]
pub struct LogisticRegression {
    /// The inverse of the penalty's weight. The default is 1.
    pub c: f64,
    /// More steps are an error. The default is 1,000.
    pub max_iter: usize,
    /// It ends once no slope of the mean loss on standardised columns exceeds this. The default is 1e-7.
    pub tol: f64,
}

impl Default for LogisticRegression {
    fn default() -> Self {
        LogisticRegression { c: 1.0, max_iter: 1000, tol: 1e-7 }
    }
}

/// A fitted [`LogisticRegression`].
#[derive(Clone, Debug)]
pub struct Classifier {
    /// The labels, in rising order.
    pub classes: Array<i64>,
    /// A row for each class. Of two classes, only the second has one.
    pub coef: Array<f64>,
    /// One for each such row.
    pub intercept: Array<f64>,
    /// The steps that it took.
    pub n_iter: usize,
}

/// One for each class.
fn logits(x: &Array<f64>, coef: &Array<f64>, intercept: &Array<f64>) -> Array<f64> {
    (x.matmul(&coef.t()) + intercept).pad(&[(0, 0), (usize::from(intercept.len() == 1), 0)])
}

impl LogisticRegression {
    /// Fits a label for each row.
    pub fn fit<T: Real>(&self, x: &Array<T>, y: &Array<i64>) -> Result<Classifier> {
        let ((rows, columns), dev) = (shape_to_fit(x)?, x.device()?);
        check_targets(y, rows)?;
        let (classes, places) = classes_of(y)?;
        if classes.len() < 2 || self.c.is_nan() || self.c <= 0.0 {
            refuse!(
                "it needs two classes and a positive `c`, and has {} and {}",
                classes.len(),
                self.c
            );
        }
        // It works on columns in which the loss curves about equally.
        let (mean, penalty) = (means(x)?, 1.0 / (self.c * rows as f64));
        let scale = ((x.cast::<f64>() - &mean).square().mean_axis(0) + penalty).sqrt();
        let scale = computed(scale.equal(0).select(1, &scale))?;
        let x = computed((x.cast::<f64>() - &mean) / &scale)?;

        let shape = [if classes.len() == 2 { 1 } else { classes.len() }, columns + 1];
        let parts = |weights: &Array<f64>| (weights.slice(1, ..-1), weights.index_axis(1, -1));
        let loss = value_and_grad(|weights: &Array<f64>| {
            let (coef, intercept) = parts(weights);
            let chosen =
                logits(&x, &coef, &intercept).log_softmax(1) * places.one_hot(classes.len());
            (coef / &scale).square().sum() * (penalty / 2.0) - chosen.sum() / rows as f64
        });
        let found = lbfgs::minimise(shape[0] * shape[1], self.tol, self.max_iter, |point| {
            let (value, slope) = loss(&Array::from_slice(dev, point.as_slice(), &shape));
            tile_array::eval(&[&value, &slope])?;
            Ok((value.item()?, DVector::from_vec(slope.to_vec()?)))
        })?;
        let Some((point, n_iter)) = found else {
            refuse!(
                "it has not converged in {} steps: raise `max_iter` or `tol`, or lower `c`",
                self.max_iter
            );
        };
        let (coef, intercept) = parts(&Array::from_slice(dev, point.as_slice(), &shape));
        let coef = computed(coef / &scale)?;
        let intercept = computed(intercept - (&coef * mean).sum_axis(1))?;
        Ok(Classifier { classes: classes.clone(), coef, intercept, n_iter })
    }
}

impl Classifier {
    fn logits<T: Real>(&self, x: &Array<T>) -> Result<Array<f64>> {
        rows_to_use(x, self.coef.shape()[1])?;
        Ok(logits(&x.cast(), &self.coef, &self.intercept))
    }

    /// For each row, the probability of each class.
    pub fn predict_proba<T: Real>(&self, x: &Array<T>) -> Result<Array<T>> {
        computed(self.logits(x)?.softmax(1).cast())
    }

    /// The likeliest label of each row.
    pub fn predict<T: Real>(&self, x: &Array<T>) -> Result<Array<i64>> {
        computed(self.classes.take(&self.logits(x)?.argmax_axis(1), 0))
    }

    /// The [`accuracy_score`] of its predictions.
    pub fn score<T: Real>(&self, x: &Array<T>, y: &Array<i64>) -> Result<f64> {
        accuracy_score(y, &self.predict(x)?)
    }
}
