//! Parallel algorithms, array operations and model kernels, written in Tile's public language.
//!
//! An algorithm or an array operation takes a device or a stream, its inputs, what to do, and last its
//! outputs. On a GPU it returns once the work is queued, and it can be part of a graph.
//!
//! ```
//! use tile::prelude::*;
//! use tile_kernels::{Map, Sum, algorithm};
//!
//! let dev = Device::best()?;
//! let (x, mut norm) = (dev.upload(&[3.0f32, 4.0], [2])?, dev.zeros([])?);
//! algorithm::reduce(&dev, x.map(|x| x * x), Sum, &mut norm)?;
//! assert_eq!(norm.to_vec()?, [25.0]);
//! # Ok::<(), tile::Error>(())
//! ```

pub mod algorithm;
pub mod array;
pub mod model;
pub mod sparse;

mod axes;
mod function;
mod item;
mod operator;
mod refusal;
mod source;

pub use function::Pure;
pub use item::Item;
pub use operator::{Custom, Max, Min, Operator, Product, Sum, operator};
pub use source::{Map, Mapped, Source};

#[cfg(doctest)]
#[doc = include_str!("../../docs/reference/library.md")]
mod manual {}
