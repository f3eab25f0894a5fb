//! The CPU back end: from IR to MLIR's upstream dialects, and through LLVM to machine code.
//!
//! `prepare` leaves only operations that a CPU has. `plan` decides which tiles are kept in scratch
//! memory, and which are computed inside the loop that uses them. `lower` writes those loops through
//! `emit`, and `engine` compiles the module. No step lets LLVM assume anything of a program's values:
//! there are no overflow or fast-math flags, and each partial operation has its operands made safe.

mod emit;
mod engine;
mod lower;
mod module;
mod plan;
mod prepare;

pub use engine::{Call, Executable};
pub use prepare::refusal;

use crate::Facts;
use tile_ir::{Kernel, Result};

/// The vector instructions that code is shaped for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Vectors {
    /// SSE2, or another architecture: no fused multiply-add and no conversion of `f16` is assumed.
    Bits128,
    /// AVX2, with FMA and F16C.
    Bits256,
    /// AVX-512.
    Bits512,
}

impl Vectors {
    /// The 32-bit lanes of a register. A step of a loop takes this many elements of any type.
    fn lanes(self) -> usize {
        4 << self as usize
    }

    fn registers(self) -> usize {
        if self == Vectors::Bits512 { 32 } else { 16 }
    }
}

/// The processor that code is compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Host {
    /// Its widest vectors. It must have them.
    pub vectors: Vectors,
    /// Whether to use no more than the oldest x86-64 processor with these vectors has.
    pub is_capped: bool,
}

/// The module of an optimised kernel that holds no `Print` or `Assert`, as text. Of the facts, only
/// which strides are 1 counts.
pub fn text(kernel: &Kernel, facts: &Facts, vectors: Vectors) -> Result<String> {
    module::with(kernel, facts, vectors, |lowered| Ok(lowered.module.as_operation().to_string()))
}

/// Compiles that module for this machine.
pub fn compile(kernel: &Kernel, facts: &Facts, host: Host) -> Result<Executable> {
    module::with(kernel, facts, host.vectors, |lowered| Executable::new(kernel, lowered, host))
}
