//! `cp.async`: copies from global to shared memory, in groups that each thread commits and awaits.
//!
//! The bytes move at once, but the destination is off limits until the copying thread has waited.
//! From then on it counts as that thread's write, so other threads still need a barrier.

use std::collections::VecDeque;

use super::access::Request;
use super::block::{Block, Warp};
use super::race::Access;
use super::transfer::{Issue, Requests};
use super::{Step, each_lane};
use crate::fault::FaultKind;
use crate::program::{Address, CopyLength, SHARED_BASE};

/// One thread's copies in flight, oldest first, each with the number of its group.
#[derive(Default)]
pub(super) struct CopyQueue {
    in_flight: VecDeque<(u64, Request)>,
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
            if len > 0 {
                read.check_alignment()?;
                self.read(Request { len, ..read }, false, &mut data[..len])?;
            }
            self.write(write, &data[..bytes])?;
            let queue = &mut warp.copies[lane];
            queue.in_flight.push_back((queue.committed_groups, write));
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
            let done = in_flight.partition_point(|(group, _)| group + pending < *committed_groups);
            for (_, copy) in in_flight.drain(..done) {
                self.ledger.land(&self.order, ((copy.address - SHARED_BASE) as usize, copy.len));
            }
        }
    }
}
