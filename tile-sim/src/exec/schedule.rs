//! Hands blocks to host threads in increasing order, and tells them of each other's progress.
//!
//! A block that waits for an earlier one therefore waits for a block that is running or done.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

pub(super) struct Schedule {
    next: AtomicU64,
    end: u64,
    lowest_faulted: AtomicU64,
    /// The blocks that are running and do not just poll.
    progressing: AtomicUsize,
}

impl Schedule {
    pub fn new(blocks: Range<u64>) -> Schedule {
        Schedule {
            next: blocks.start.into(),
            end: blocks.end,
            lowest_faulted: u64::MAX.into(),
            progressing: 0.into(),
        }
    }

    pub fn next_block(&self) -> Option<u64> {
        if self.has_fault() {
            return None;
        }
        Some(self.next.fetch_add(1, Relaxed)).filter(|&block| block < self.end)
    }

    pub fn report_fault(&self, block: u64) {
        self.lowest_faulted.fetch_min(block, Relaxed);
    }

    pub fn has_fault(&self) -> bool {
        self.is_superseded(u64::MAX)
    }

    /// Whether an earlier block has faulted, so that nothing `block` does would be reported.
    pub fn is_superseded(&self, block: u64) -> bool {
        self.lowest_faulted.load(Relaxed) < block
    }
}

/// How often a block polls without changing global memory before it counts as waiting.
const PATIENCE: u64 = 256;

/// Whether one host thread's block is making progress or waiting for another block.
///
/// The time that a block spends waiting depends on the host, so it is not held against the step
/// limit while any other block progresses. When none does, the limit ends the deadlock.
pub(super) struct Progress<'a> {
    schedule: &'a Schedule,
    /// Polls of global memory since the block last changed it.
    idle_polls: u64,
    /// The block's step count when it last paused.
    paused_at: u64,
}

impl<'a> Progress<'a> {
    pub fn new(schedule: &'a Schedule) -> Progress<'a> {
        schedule.progressing.fetch_add(1, Relaxed);
        Progress { schedule, idle_polls: 0, paused_at: 0 }
    }

    pub fn is_waiting(&self) -> bool {
        self.idle_polls >= PATIENCE
    }

    /// Notes that the block has started, or changed global memory.
    pub fn advance(&mut self) {
        if self.is_waiting() {
            self.schedule.progressing.fetch_add(1, Relaxed);
        }
        self.idle_polls = 0;
    }

    /// Notes a poll that changed nothing, and takes the cost of waiting off `steps`.
    pub fn poll(&mut self, steps: &mut u64) {
        self.idle_polls += 1;
        if !self.idle_polls.is_multiple_of(PATIENCE) {
            return;
        }
        if self.idle_polls == PATIENCE {
            self.schedule.progressing.fetch_sub(1, Relaxed);
        } else if self.schedule.progressing.load(Relaxed) > 0 {
            *steps = self.paused_at;
        }
        self.paused_at = *steps;
        std::thread::yield_now();
    }

    /// Notes that the host thread will run no more blocks.
    pub fn retire(&mut self) {
        self.advance();
        self.schedule.progressing.fetch_sub(1, Relaxed);
    }
}
