//! Parallel algorithms, array operations and model kernels, written in Tile's public language.

pub mod model;
