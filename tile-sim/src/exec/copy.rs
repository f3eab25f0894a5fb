//! `cp.async`: copies from global to shared memory, in groups that each thread commits and awaits.
//!
//! The bytes move at once, but until the copying thread has waited, nobody may touch the destination
//! or write the source. From then on it counts as that thread's write, so other threads still need a
//! barrier.
//!
//! An mbarrier can track copies too. They are then complete for each thread that is ordered after a
//! wait for that phase, and stay in flight for all others, the copying thread included.

use std::collections::VecDeque;

use super::access::Request;
use super::block::{Block, Warp};
use super::ledger::{Effect, End, Operation};
use super::order::Event;
use super::race::Access;
use super::transfer::{Issue, Requests};
use super::{Step, each_lane};
use crate::fault::FaultKind;
use crate::program::{Address, CopyLength};

struct AsyncCopy {
    group: u64,
    issue: Event,
    target: Request,
    /// Its read, if that is of memory which the launch can write.
    source: Option<Operation>,
}

/// One thread's copies in flight, oldest first.
#[derive(Default)]
pub(super) struct CopyQueue {
    in_flight: VecDeque<AsyncCopy>,
    committed_groups: u64,
}

impl CopyQueue {
    pub fn clear(&mut self) {
        self.in_flight.clear();
        self.committed_groups = 0;
    }
}

impl Warp<'_> {
    pub fn commit_copies(&mut self, lanes: u32) {
        each_lane(lanes).for_each(|lane| self.copies[lane].committed_groups += 1);
    }
}

impl Block<'_> {
    pub fn copy_async(
        &mut self,
        warp: &mut Warp<'_>,
        issue @ (pc, lanes): Issue,
        to: Address,
        from: Address,
        bytes: usize,
        length: CopyLength,
    ) -> Step {
        let registers = &warp.registers;
        let (CopyLength::Bytes(slot) | CopyLength::Unless(slot)) = length;
        let lengths =
            registers.defined(slot, lanes, pc, "the source size")?.map(|value| match length {
                CopyLength::Bytes(_) => value as usize,
                CopyLength::Unless(_) => bytes * usize::from(value == 0),
            });
        let reading = each_lane(lanes)
            .filter(|&lane| lengths[lane] > 0)
            .fold(0, |all, lane| all | (1 << lane));
        let reads = Requests::new(registers, (pc, reading), from, Access::Read, bytes)?;
        let writes = Requests::new(registers, issue, to, Access::Copy, bytes)?;
        for lane in each_lane(lanes) {
            let (read, write, len) = (reads.of(lane), writes.of(lane), lengths[lane]);
            let mut data = [0; 16];
            if len > bytes {
                let message = format!("the source size {len} exceeds the copy's {bytes} bytes");
                return Err(read.actor.fault(FaultKind::InvalidOperand, message, None));
            }
            let mut source = None;
            if len > 0 {
                read.check_alignment()?;
                let read = Request { len, access: Access::CopySource, ..read };
                self.read(read, false, &mut data[..len])?;
                if self.readable(read)?.may_change() {
                    let operation =
                        self.ledger.issue(&self.order, read.actor, Effect::CopyRead, End::Open);
                    self.record_async(read, *source.insert(operation))?;
                }
            }
            self.write(write, &data[..bytes])?;
            let queue = &mut warp.copies[lane];
            queue.in_flight.push_back(AsyncCopy {
                group: queue.committed_groups,
                issue: self.order.event(write.actor, write.actor.lane_bit()),
                target: write,
                source,
            });
        }
        self.tallies[pc]
            .count_sectors(each_lane(reading).map(|lane| (reads.addresses[lane], lengths[lane])));
        self.count(&writes, lanes);
        Ok(())
    }

    /// Completes each lane's committed groups, except for the `pending` latest.
    pub fn wait_for_copies(&mut self, warp: &mut Warp<'_>, lanes: u32, pending: u64) {
        for lane in each_lane(lanes) {
            let CopyQueue { in_flight, committed_groups } = &mut warp.copies[lane];
            let done = in_flight.partition_point(|copy| copy.group + pending < *committed_groups);
            for AsyncCopy { issue, target, source, .. } in in_flight.drain(..done) {
                self.ledger.land(&self.order, issue, target);
                source.into_iter().for_each(|source| self.ledger.finish(&self.order, source));
            }
        }
    }

    /// Faults if a block whose threads have all exited leaves a copy that nobody has waited for.
    pub fn check_copies_finished(&self, warps: &[Warp<'_>]) -> Step {
        let queues = warps.iter().flat_map(|warp| &warp.copies);
        // A wait for a copy is also one for the earlier copies of its thread.
        let mut latest = queues.filter_map(|queue| queue.in_flight.back());
        latest.find(|copy| !self.order.is_observed(copy.issue)).map_or(Ok(()), |copy| {
            let message = "the block exits, and no thread has waited for this cp.async";
            Err(copy.target.actor.fault(FaultKind::CopyInFlight, message, None))
        })
    }
}
