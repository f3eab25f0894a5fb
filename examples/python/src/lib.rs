//! Tile kernels as the Python module `tile_example._kernels`.
#![cfg(feature = "python")]

mod heat;
mod norm;
mod reductions;
mod saxpy;
mod softmax;

tile::python_module!(_kernels: heat::heat_step, norm::gated_norm, reductions::chunk_sums, reductions::column_sums,
    reductions::row_extremes, saxpy::saxpy, softmax::softmax, softmax::softmax_backward);
