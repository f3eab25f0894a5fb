//! A parsed PTX module: the way into the simulator.

use std::collections::BTreeSet;
use std::fmt;

use crate::arch::{Arch, Target};
use crate::counters::Counters;
use crate::fault::{Fault, ParseError};
use crate::launch::Launch;
use crate::memory::Memory;
use crate::program::Kernel;
use crate::{exec, parse};

/// PTX that has been checked and decoded. Any number of threads may launch it at once.
pub struct Module {
    target: Target,
    kernels: Vec<Kernel>,
}

impl Module {
    /// Parses PTX text.
    ///
    /// # Errors
    ///
    /// The text is malformed, uses something that the simulator does not model, or uses an
    /// instruction that its own `.target` or `.version` lacks.
    pub fn parse(text: &str) -> Result<Module, ParseError> {
        let (target, kernels) = parse::module(text)?;
        Ok(Module { target, kernels })
    }

    /// The generation that `.target` names.
    pub fn arch(&self) -> Arch {
        self.target.arch
    }

    /// The names of the module's kernels, in order.
    pub fn entries(&self) -> impl Iterator<Item = &str> {
        self.kernels.iter().map(|kernel| kernel.name.as_str())
    }

    /// Every opcode in the module, with its modifiers as written: `ld.global.v4.b32`.
    pub fn opcodes(&self) -> BTreeSet<&str> {
        self.kernels.iter().flat_map(|kernel| &kernel.opcodes).map(String::as_str).collect()
    }

    /// Runs the kernel `entry` to its end, with every check on.
    ///
    /// # Errors
    ///
    /// The launch is invalid, or a block faults. Of several faults, the one in the lowest block is
    /// returned.
    pub fn launch(
        &self,
        entry: &str,
        launch: &Launch,
        memory: &Memory<'_>,
    ) -> Result<Counters, Fault> {
        let kernel = self.kernels.iter().find(|kernel| kernel.name == entry).ok_or_else(|| {
            let known: Vec<_> = self.entries().collect();
            Fault::invalid_launch(format!("the module has no entry `{entry}`, only {known:?}"))
        })?;
        let blocks = launch.validate(kernel, self.target)?;
        exec::run(kernel, launch, memory, blocks)
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries: Vec<_> = self.entries().collect();
        f.debug_struct("Module").field("target", &self.target).field("entries", &entries).finish()
    }
}
