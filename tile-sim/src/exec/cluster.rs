//! A cluster runs as one wide block, so that races between its blocks are found like any other.
//!
//! Its blocks take turns in the numbers of the threads, each from the start of a warpgroup. Each has its own
//! window of shared addresses, and its own named barriers. The cluster's barrier is the wide block's.

use super::block::Block;
use super::{Actor, Grid, Step};
use crate::fault::FaultKind;
use crate::program::{SHARED_WINDOW, WARP_LANES};

/// How far apart the first threads of a cluster's blocks are.
pub(crate) fn thread_stride(threads_per_block: u32) -> usize {
    (threads_per_block as usize).next_multiple_of(4 * WARP_LANES)
}

impl Grid<'_> {
    /// The blocks of a cluster. A kernel without clusters has one in each.
    pub(super) fn ranks(&self) -> usize {
        self.kernel.cluster.unwrap_or(1) as usize
    }

    /// The rank of a thread's block, and its number there.
    #[inline]
    pub(super) fn locate(&self, thread: usize) -> (usize, usize) {
        if thread < self.thread_stride {
            (0, thread)
        } else {
            (thread / self.thread_stride, thread % self.thread_stride)
        }
    }

    /// Up to the last thread of the last block.
    pub(super) fn threads(&self) -> usize {
        (self.ranks() - 1) * self.thread_stride + self.launch.threads_per_block() as usize
    }

    pub(super) fn shared_bytes(&self) -> usize {
        (self.ranks() - 1) * SHARED_WINDOW as usize + self.launch.shared_bytes as usize
    }

    /// What a block adds to an address of the first block's.
    #[inline]
    pub(super) fn window(&self, actor: Actor) -> u64 {
        self.locate(actor.thread).0 as u64 * SHARED_WINDOW
    }
}

impl Block<'_> {
    /// The same place in the shared memory of the block of this rank.
    pub(super) fn map_address(&self, actor: Actor, address: u64, rank: u64) -> Step<u64> {
        if rank >= self.grid.ranks() as u64 {
            let message = format!("a cluster of {} has no block of rank {rank}", self.grid.ranks());
            return Err(actor.fault(FaultKind::InvalidOperand, message, None));
        }
        Ok(address % SHARED_WINDOW + rank * SHARED_WINDOW)
    }

    /// Notes an access by an instruction that may reach another block.
    pub(super) fn reach(&mut self, actor: Actor, address: u64) {
        if address / SHARED_WINDOW * SHARED_WINDOW != self.grid.window(actor) {
            self.remote_access = Some(actor);
        }
    }

    pub(super) fn check_no_block_left_early(&self) -> Step {
        self.remote_access.map_or(Ok(()), |actor| {
            let message = "the other block may have exited: no barrier of the cluster follows this access \
                to its shared memory";
            Err(actor.fault(FaultKind::OutOfBounds, message, None))
        })
    }
}
