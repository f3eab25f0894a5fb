//! Operations on arrays and views of any rank and strides.

mod convolution;
mod elementwise;
mod fourier;
mod products;
mod random;
mod reduction;

pub use convolution::{Convolution, conv2d};
pub use elementwise::{copy, fill, transform, transform2, transform3, update};
pub use fourier::{fft, inverse_fft};
pub use products::{batched_matmul, matmul};
pub use random::{fill_normal, fill_uniform};
pub use reduction::{argmax_axis, argmin_axis, reduce_axis};
