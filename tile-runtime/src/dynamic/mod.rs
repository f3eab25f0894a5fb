//! The host's side of kernels whose types, ranks and parameters are known only when the program runs.

mod array;
mod kernel;
mod launch;

pub use array::{Array, Handle, Typed};
pub use kernel::{Argument, Kernel, Param, Signature};
pub use launch::{Launch, Record};
