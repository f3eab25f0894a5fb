//! The registers of a kernel whose programs wait for each other.
//!
//! Such a program is idle for much of its life, so the speed is that of how many run at once. Left
//! alone, ptxas takes twice the registers that it needs, to overlap a little arithmetic.

use super::Plan;
use super::packed::WORKING_REGISTERS;
use tile_ir::{AtomicOp, Kernel, Op, Value};

/// An element on its way to a scatter has its value, its index and its address.
const SCATTER_REGISTERS: usize = 3;

impl Plan<'_> {
    /// What a thread needs, if a loop polls memory and the loads tell that: no tile is larger than theirs.
    pub(super) fn polling_registers(&self) -> Option<usize> {
        let kernel = self.kernel;
        let held = |tile: Value| self.layout(tile).local_count(kernel.shape(tile));
        let (mut polls, mut has_dot) = (false, false);
        let (mut loaded, mut scattered, mut largest_load, mut largest) = (0, 0, 0, 0);
        kernel.walk(Kernel::BODY, &mut |_, inst| {
            let count = inst.results.iter().map(|&tile| kernel.ty(tile).count()).max().unwrap_or(0);
            largest = largest.max(count);
            match inst.op {
                Op::Load(_) => {
                    loaded +=
                        held(inst.results[0]) * kernel.elem(inst.results[0]).bytes().div_ceil(4);
                    largest_load = largest_load.max(count);
                }
                Op::Scatter { .. } => scattered = scattered.max(held(inst.args[1])),
                Op::Dot(_) => has_dot = true,
                Op::While => kernel.walk(inst.regions[0], &mut |_, inner| {
                    polls |= matches!(inner.op, Op::Atomic { op: AtomicOp::Load, .. })
                }),
                _ => {}
            }
        });
        let registers = WORKING_REGISTERS + loaded.max(SCATTER_REGISTERS * scattered);
        (polls && !has_dot && largest_load == largest).then_some(registers)
    }
}
