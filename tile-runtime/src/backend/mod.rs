//! Runs a program that has been built: on the CPU, the simulator or a GPU.

pub(crate) mod cpu;
pub(crate) mod entry;
pub(crate) mod execute;
pub(crate) mod lists;
#[cfg(feature = "mlir")]
pub(crate) mod native;
pub(crate) mod operands;
pub(crate) mod program;
pub(crate) mod split;
