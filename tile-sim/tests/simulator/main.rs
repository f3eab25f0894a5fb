//! Tests of the simulator through its public interface.
//!
//! With `TILE_PTXAS` set to the path of NVIDIA's `ptxas`, they also check that it agrees about
//! which of their PTX is valid.

mod bad_input;
mod block_scales;
mod control;
mod counters;
mod detectors;
mod hardware;
mod hopper;
mod instructions;
mod kernels;
mod launches;
mod matrices;
mod ptxas;
mod snippet;
