//! The reference interpreter.

mod launch;

pub use launch::{Checks, Launch, TensorArg};

use crate::{Error, Kernel, Result};

/// A kernel that is ready to run on the CPU.
#[derive(Debug)]
pub struct Interpreter;

impl Interpreter {
    /// Prepares a kernel that holds no `Print` or `Assert`.
    pub fn new(_kernel: &Kernel) -> Result<Interpreter> {
        Err(Error::Internal { pass: "interpret", message: "no interpreter exists".into() })
    }

    /// Runs a launch on all cores.
    ///
    /// # Safety
    /// Every element of every tensor is readable, and writable if the tensor is mutable.
    pub unsafe fn run(&self, _launch: &Launch) -> Result<()> {
        Ok(())
    }

    /// Runs a launch, and gives the first finding as an [`Error::User`].
    ///
    /// # Safety
    /// As for [`Interpreter::run`].
    pub unsafe fn check(&self, _launch: &Launch, _checks: Checks) -> Result<()> {
        Ok(())
    }
}
