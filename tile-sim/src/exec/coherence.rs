//! Checks that no `ld.global.nc` reads bytes which any block of the launch writes, before or after.
//!
//! Each host thread logs byte ranges, and the logs are compared when the grid is done. Nothing is
//! logged for a kernel without such loads, and no load is logged from memory that cannot change.

use super::access::Request;
use super::{Actor, Grid};
use crate::fault::{Fault, FaultKind};

/// Adjoining accesses of one size by consecutive threads at one instruction.
#[derive(Clone, Copy)]
struct Span {
    start: u64,
    end: u64,
    block: u64,
    first: Actor,
    bytes_per_thread: u64,
}

impl Span {
    fn actor_at(&self, address: u64) -> Actor {
        let thread = self.first.thread + ((address - self.start) / self.bytes_per_thread) as usize;
        Actor { thread, ..self.first }
    }
}

#[derive(Default)]
pub(super) struct Spans {
    spans: Vec<Span>,
    /// The length after the latest compaction.
    compacted: usize,
}

impl Spans {
    pub fn add(&mut self, block: u64, request: Request) {
        let (start, bytes_per_thread) = (request.address, request.len as u64);
        let end = start + bytes_per_thread;
        if let Some(last) = self.spans.last_mut()
            && (last.end, last.block) == (start, block)
            && last.actor_at(start) == request.actor
        {
            last.end = end;
            return;
        }
        if self.spans.len() > 2 * self.compacted + (1 << 16) {
            self.compact();
        }
        self.spans.push(Span { start, end, block, first: request.actor, bytes_per_thread });
    }

    /// Sorts the spans and drops those that add no byte, so that starts and ends both increase.
    fn compact(&mut self) {
        self.spans.sort_unstable_by_key(|span| {
            (span.start, span.block, span.first.pc, span.first.thread)
        });
        self.spans.dedup_by(|span, kept| span.end <= kept.end);
        self.compacted = self.spans.len();
    }
}

#[derive(Default)]
pub(super) struct CoherenceLog {
    pub loads: Spans,
    pub writes: Spans,
}

pub(super) fn check(grid: &Grid<'_>, logs: Vec<CoherenceLog>) -> Result<(), Fault> {
    if logs.iter().all(|log| log.loads.spans.is_empty()) {
        return Ok(());
    }
    let CoherenceLog { mut loads, mut writes } = CoherenceLog::default();
    for log in logs {
        loads.spans.extend(log.loads.spans);
        writes.spans.extend(log.writes.spans);
    }
    loads.compact();
    writes.compact();
    for load in &loads.spans {
        let next = writes.spans.partition_point(|write| write.end <= load.start);
        if let Some(write) = writes.spans.get(next).filter(|write| write.start < load.end) {
            let address = load.start.max(write.start);
            return Err(Fault {
                kind: FaultKind::NonCoherentLoad,
                message: format!(
                    "`.nc` reads global address {address:#x}, which the same launch writes"
                ),
                site: Some(grid.site(load.block, load.actor_at(address))),
                other: Some(grid.site(write.block, write.actor_at(address))),
            });
        }
    }
    Ok(())
}
