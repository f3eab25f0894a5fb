//! Tile's code generator: a pure function from IR, launch facts, options and a target to PTX.
//!
//! It never touches the driver, the disk or the clock. This crate is internal to Tile, and its
//! interface may change in any release.

mod facts;
mod output;
mod target;

pub use facts::{Facts, IntFacts, StrideFacts, TensorFacts};
pub use output::{Note, NoteKind, Output, Param};
pub use target::{Options, Target};

use tile_ir::{Error, Kernel, Result};

/// Compiles an optimised kernel that holds no `Print` or `Assert`. `dump` sees the IR after each pass.
pub fn compile(
    _kernel: &Kernel,
    _facts: &Facts,
    _options: &Options,
    _target: Target,
    _dump: &mut dyn FnMut(&'static str, &Kernel),
) -> Result<Output> {
    Err(Error::Internal { pass: "lower", message: "no lowering exists".into() })
}
