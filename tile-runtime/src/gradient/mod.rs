//! Gradients of launches. [`tile_ir::gradient`] derives the kernels, and this runs them.
//!
//! A `derivative` is a kernel's forward and backward passes for one configuration. Each of their kernels gets a
//! definition of its own (`generated`), so that it is tuned, cached and profiled as any other. A `pass` runs them on
//! one launch's tensors, or else runs the kernel's own `rule`. `pullback` is the typed interface to that.

pub mod check;
pub(crate) mod compiled;
mod derivative;
mod generated;
pub(crate) mod held;
pub(crate) mod pass;
pub(crate) mod pullback;
mod rule;

pub use compiled::CompiledGradient;
pub use pullback::{Before, Pullback, Seeded, Wrt};
