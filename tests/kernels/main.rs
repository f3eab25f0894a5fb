//! Tests of whole kernels: their snapshots, the benchmark's kernels, and what ptxas makes of them.

mod assembler_faults;
mod benchmark;
mod closures;
mod hopper;
mod irregular;
mod large;
mod loop_shapes;
mod models;
mod operands;
mod paths;
mod pipelining;
mod ptxas;
mod records;
mod scaled;
mod selection;
mod sizes;
mod snapshots;
mod splits;

/// The benchmark's own kernels, data and references.
#[path = "../../benches/tile-bench/src"]
mod bench {
    pub mod check;
    pub mod data;
    pub mod kernels;
    #[allow(dead_code, reason = "only the benchmark needs their sizes")]
    pub mod library;
    pub mod models;
    pub mod others;
    pub mod sizes;
    pub mod workloads;
}
