//! Transformations of Rust closures. Each runs its closure once, and works on the graph that this makes.

mod grad;
mod jit;
mod slopes;
mod tree;
mod vmap;

pub use grad::{grad, pull_back, value_and_grad};
pub use jit::{Jit, jit};
pub use tree::{Arrays, Part, Tree, eval, explain, nodes, rebuilt};
pub use vmap::vmap;
