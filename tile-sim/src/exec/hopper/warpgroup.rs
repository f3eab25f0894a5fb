//! The instructions that four warps execute together, and the registers that they trade.
//!
//! The warps need not run in step. The first to reach an instruction logs it, and the other three
//! must then follow the same log.

use std::collections::VecDeque;

use crate::exec::block::{Block, Warp};
use crate::exec::{Actor, Step};
use crate::fault::FaultKind;
use crate::program::WARP_LANES;
use crate::program::hopper::{Factor, MAX_CLUSTER, Warpgroup};

pub(super) const GROUP_WARPS: usize = 4;
const MAX_WARPS: usize = 32;
const BLOCK_REGISTERS: u32 = 65_536;

/// What some warps of a group have executed and others not yet, with the operands that must agree.
#[derive(Default)]
struct Log {
    entries: VecDeque<(Actor, [u64; 3])>,
    positions: [usize; GROUP_WARPS],
}

#[derive(Default)]
pub(super) struct Warpgroups {
    logs: [Log; MAX_WARPS / GROUP_WARPS],
    /// The registers per thread of each warp that has changed their number.
    registers: [Option<u32>; MAX_WARPS],
    /// The registers per thread that have been given up, in each block, for each place in a warpgroup.
    spare: [[u32; GROUP_WARPS]; MAX_CLUSTER as usize],
}

impl Warpgroups {
    fn follow(&mut self, actor: Actor, operands: [u64; 3]) -> Step {
        let Log { entries, positions } = &mut self.logs[actor.warp() / GROUP_WARPS];
        let position = &mut positions[actor.warp() % GROUP_WARPS];
        match entries.get(*position) {
            None => entries.push_back((actor, operands)),
            Some(&(other, logged)) if (other.pc, logged) != (actor.pc, operands) => {
                let message = match other.pc == actor.pc {
                    true => "two warps of a warpgroup give different descriptors or `scale-d`",
                    false => "two warps of a warpgroup execute different warpgroup instructions",
                };
                return Err(actor.fault(FaultKind::DivergentWarpgroup, message, Some(other)));
            }
            Some(_) => {}
        }
        *position += 1;
        if !positions.contains(&0) {
            entries.pop_front();
            positions.iter_mut().for_each(|position| *position -= 1);
        }
        Ok(())
    }

    pub fn check_finished(&self) -> Step {
        self.logs.iter().find_map(|log| log.entries.front()).map_or(Ok(()), |(actor, _)| {
            let message = "not all four warps of the warpgroup execute this instruction";
            Err(actor.fault(FaultKind::DivergentWarpgroup, message, None))
        })
    }
}

impl Block<'_> {
    /// Executes one warp's part, and returns whether the warp goes on.
    ///
    /// A fence and a wait order the lanes of the warp, so that one lane can release a stage for all.
    pub(super) fn warpgroup(
        &mut self,
        warp: &mut Warp<'_>,
        pc: usize,
        op: &Warpgroup,
    ) -> Step<bool> {
        let actor = warp.registers.actor(pc, 0);
        if let Warpgroup::SetRegisters { count, increase } = *op
            && !self.set_registers(actor, count, increase)?
        {
            return Ok(false);
        }
        let mut operands = [0; 3];
        if let Warpgroup::Multiply(product) = op {
            let uniform = |slot, role| warp.registers.uniform((pc, u32::MAX), slot, role);
            if let Factor::Descriptor(slot) = product.a {
                operands[0] = uniform(slot, "the descriptor of A")?;
            }
            operands[1] = uniform(product.b, "the descriptor of B")?;
            operands[2] = uniform(product.accumulate, "`scale-d`")?;
        }
        self.roles.warpgroups.follow(actor, operands)?;
        match op {
            Warpgroup::Multiply(product) => self.multiply(warp, actor, product, operands)?,
            Warpgroup::Commit => warp.products.commit(),
            Warpgroup::Fence => {
                warp.products.fence();
                self.order.pass_warp_barrier(actor, u32::MAX)?;
            }
            Warpgroup::Wait { pending } => {
                warp.products.wait(*pending).for_each(|done| self.ledger.finish(&self.order, done));
                self.order.pass_warp_barrier(actor, u32::MAX)?;
            }
            Warpgroup::SetRegisters { .. } => {}
        }
        Ok(true)
    }

    /// Returns whether the warp has got its registers. A warp that exits gives none back.
    fn set_registers(&mut self, actor: Actor, count: u32, increase: bool) -> Step<bool> {
        let threads = self.grid.launch.threads_per_block().next_multiple_of(WARP_LANES as u32);
        let Some(limit) = self.grid.kernel.max_registers else {
            let message = "without `.maxnreg`, the number of registers at entry is unknown";
            return Err(actor.fault(FaultKind::InvalidOperand, message, None));
        };
        let at_entry = limit.min(256).next_multiple_of(8).min(BLOCK_REGISTERS / threads / 8 * 8);
        let Warpgroups { registers, spare, .. } = &mut self.roles.warpgroups;
        let held = registers[actor.warp()].get_or_insert(at_entry);
        if count != *held && increase != (count > *held) {
            let verb = if increase { "raise" } else { "lower" };
            let message = format!("it cannot {verb} {held} registers to {count}");
            return Err(actor.fault(FaultKind::InvalidOperand, message, None));
        }
        let spare = &mut spare[self.grid.locate(actor.thread).0][actor.warp() % GROUP_WARPS];
        let Some(left) = (*spare + *held).checked_sub(count) else { return Ok(false) };
        (*spare, *held) = (left, count);
        self.roles.has_signalled = true;
        Ok(true)
    }
}
