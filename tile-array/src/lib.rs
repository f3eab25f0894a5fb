//! Lazy arrays that fuse into [Tile](tile) kernels, with gradients and vectorising maps.
//!
//! ```
//! use tile_array::{Array, grad};
//!
//! let dev = tile::Device::best()?;
//! let x = Array::from_slice(&dev, &[1.0f32, 3.0], &[2]);
//! assert_eq!(((&x - x.mean()) / x.std()).to_vec()?, [-1.0, 1.0]);
//! assert_eq!(grad(|x: &Array<f32>| x.square().sum())(&x).to_vec()?, [2.0, 6.0]);
//! # Ok::<(), tile::Error>(())
//! ```

mod array;
mod complex;
mod custom;
pub mod fft;
mod fuse;
mod graph;
pub mod image;
pub mod linalg;
mod optimizers;
mod run;
pub mod sparse;
mod transform;

pub use array::{Array, Axes, Keep, Lent, Operand, Real, Seed, concat, stack};
pub use complex::Complex;
pub use custom::{Tensors, call, map};
pub use optimizers::{AdamW, Sgd};
pub use run::clear_cache;
pub use tile_kernels::Item;
pub use transform::{Arrays, Jit, Tree, eval, explain, grad, jit, value_and_grad, vmap};

/// What [`tree!`] names.
#[doc(hidden)]
pub mod __rt {
    pub use crate::graph::Node;
    pub use crate::transform::Part;
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/guide/arrays.md")]
mod manual {}
