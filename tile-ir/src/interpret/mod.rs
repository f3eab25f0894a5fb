//! The reference interpreter, which defines what a kernel means. It works on whole tiles.
//!
//! Programs start in increasing order, and each runs to its end on one thread. So a program may wait
//! for an earlier one, or for a lock, but not for a later one.

mod check;
mod convert;
mod dot;
mod float;
mod fold;
mod frame;
mod function;
mod integer;
mod lanes;
mod launch;
mod memory;
mod plan;
mod races;
mod rearrange;

pub use function::evaluate;
pub use launch::{Checks, Launch, TensorArg};

use crate::{Kernel, Result};
use check::Checker;
use frame::Frame;
use plan::Plan;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A kernel that is ready to run on the CPU.
#[derive(Debug)]
pub struct Interpreter {
    plan: Plan,
}

impl Interpreter {
    /// Verifies and prepares a kernel that holds no `Print` or `Assert`.
    pub fn new(kernel: &Kernel) -> Result<Interpreter> {
        Plan::new(kernel).map(|plan| Interpreter { plan })
    }

    /// Runs a launch on all cores.
    ///
    /// # Safety
    /// Until this returns, every element of every tensor is valid to read, and to write if the tensor
    /// is mutable. No tensor overlaps a mutable one, and nothing else writes a tensor or reads a
    /// mutable one.
    pub unsafe fn run(&self, launch: &Launch) -> Result<()> {
        let programs = launch.validate(&self.plan.kernel.signature)?;
        let next = AtomicU64::new(programs.start);
        let work = || {
            let mut frame = Frame::new(&self.plan, launch, None);
            let mut claims = std::iter::repeat_with(|| next.fetch_add(1, Relaxed))
                .take_while(|program| programs.contains(program));
            claims.try_for_each(|program| frame.run(program))
        };
        let count = programs.end - programs.start;
        if count <= 1 {
            return work();
        }
        rayon::in_place_scope(|scope| {
            for _ in 1..count.min(rayon::current_num_threads() as u64) {
                // Only a checker makes a program fail.
                scope.spawn(|_| drop(work()));
            }
            work()
        })
    }

    /// Runs a launch one program at a time, so that it always finds the same, and stops at the first
    /// finding, which it gives as an [`Error::User`](crate::Error::User).
    ///
    /// # Safety
    /// As for [`Interpreter::run`].
    pub unsafe fn check(&self, launch: &Launch, checks: Checks) -> Result<()> {
        let checker = Checker { checks, races: Default::default() };
        let mut frame = Frame::new(&self.plan, launch, Some(checker));
        launch.validate(&self.plan.kernel.signature)?.try_for_each(|program| frame.run(program))
    }
}
