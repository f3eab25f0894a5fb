//! Layer norm's gradients on the host.

use rayon::prelude::*;

/// A row with mean 0 and variance 1, and the standard deviation that it had.
pub fn normalise(x: &[f64]) -> (Vec<f64>, f64) {
    let mean = x.iter().sum::<f64>() / x.len() as f64;
    let variance = x.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / x.len() as f64;
    let spread = (variance + 1e-5).sqrt();
    (x.iter().map(|x| (x - mean) / spread).collect(), spread)
}

/// The gradient of one row of the input.
pub fn input_gradient(x: &[f64], weight: &[f64], dy: &[f64]) -> Vec<f64> {
    let ((normal, spread), count) = (normalise(x), x.len() as f64);
    let pulls = Vec::from_iter(dy.iter().zip(weight).map(|(dy, w)| dy * w));
    let level = pulls.iter().sum::<f64>() / count;
    let along = pulls.iter().zip(&normal).map(|(pull, x)| pull * x).sum::<f64>() / count;
    pulls.iter().zip(normal).map(|(pull, x)| (pull - level - x * along) / spread).collect()
}

/// The gradient of the weight, then that of the bias.
pub fn parameter_gradients(
    rows: usize,
    x: impl Fn(usize) -> Vec<f64> + Sync,
    dy: impl Fn(usize) -> Vec<f64> + Sync,
) -> Vec<f64> {
    let of_row = |row| {
        let (normal, dy) = (normalise(&x(row)).0, dy(row));
        Vec::from_iter(normal.iter().zip(&dy).map(|(x, dy)| x * dy).chain(dy.iter().copied()))
    };
    let add = |a: Vec<f64>, b: Vec<f64>| a.into_iter().zip(b).map(|(a, b)| a + b).collect();
    (0..rows).into_par_iter().map(of_row).reduce_with(add).unwrap_or_default()
}
