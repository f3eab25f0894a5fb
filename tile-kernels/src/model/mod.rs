//! The kernels of neural networks.
//!
//! Each is an ordinary kernel: calling it gives a [`Launch`](tile::Launch), which can be launched,
//! pinned to a configuration, captured or compiled. They take any view, allocate nothing, and compute
//! `f64` in `f64` and the other floats in `f32`.
//!
//! ```
//! use tile::prelude::*;
//! use tile_kernels::model::softmax;
//!
//! let dev = Device::best()?;
//! let (x, mut y) = (dev.upload(&[3.0f32, 3.0], [1, 2])?, dev.zeros([1, 2])?);
//! softmax(&x, &mut y).launch(&dev)?;
//! assert_eq!(y.to_vec()?, [0.5, 0.5]);
//! # Ok::<(), tile::Error>(())
//! ```

mod activations;
mod attend;
mod convolution;
pub mod epilogue;
mod hard_rows;
mod norms;
mod online_softmax;
mod packed;
mod paged;
mod positions;
mod probabilities;
mod products;
mod quantized;
mod range;
mod rows;

pub use activations::{gelu, gelu_tanh, swiglu};
pub use attend::{append_to_cache, attention, grouped_attention};
pub use convolution::conv2d_nhwc;
pub use norms::{layer_norm, looped_layer_norm, looped_rms_norm, rms_norm};
pub use packed::{grouped_matmul, packed_attention};
pub use paged::{latent_attention, paged_attention};
pub use positions::rotary;
pub use probabilities::{cross_entropy, looped_softmax, softmax};
pub use products::{matmul, matmul_batched, matmul_with};
pub use quantized::{fp8_linear, int4_linear};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/reference/models.md")]
mod manual {}
