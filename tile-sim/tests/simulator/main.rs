//! Tests of the simulator through its public interface.
//!
//! With `TILE_PTXAS` set to the path of NVIDIA's `ptxas`, they also check that it agrees about
//! which of their PTX is valid.

mod bad_input;
mod control;
mod counters;
mod detectors;
mod kernels;
mod launches;
mod ptxas;
mod snippet;
