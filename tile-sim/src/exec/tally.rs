//! Counts what each instruction does, and sums that into a launch's [`Counters`].

use super::each_lane;
use crate::counters::{Counters, Counts, GlobalTraffic, SECTOR_BYTES, SharedTraffic};
use crate::program::hopper::{Hopper, Warpgroup};
use crate::program::{Collective, Kernel, Lanes, Op, WARP_LANES};

const BANKS: usize = 32;
const BANK_BYTES: usize = 4;

/// The counts of one instruction on one host thread.
#[derive(Clone, Default)]
pub(super) struct Tally {
    executions: u64,
    lanes: u64,
    pub barriers: u64,
    global_requests: u64,
    global_bytes: u64,
    sectors: u64,
    excess_sectors: u64,
    shared_requests: u64,
    shared_bytes: u64,
    wavefronts: u64,
    bank_conflicts: u64,
}

impl Tally {
    /// Counts an execution by these lanes, if there are any.
    #[inline]
    pub fn count(&mut self, lanes: u32) {
        self.executions += u64::from(lanes != 0);
        self.lanes += u64::from(lanes.count_ones());
    }

    /// Counts a global request from the address and length of each access. No access crosses a
    /// sector, and two overlap only if they start together.
    pub fn count_sectors(&mut self, accesses: impl Iterator<Item = (u64, usize)>) {
        let mut sorted = [(0, 0); WARP_LANES];
        let count = sorted.iter_mut().zip(accesses).map(|(slot, access)| *slot = access).count();
        let sorted = &mut sorted[..count];
        sorted.sort_unstable();
        let longest = sorted.chunk_by(|a, b| a.0 == b.0).map(|same| same[same.len() - 1].1 as u64);
        let bytes: u64 = longest.sum();
        let sectors =
            sorted.chunk_by(|a, b| a.0 / SECTOR_BYTES == b.0 / SECTOR_BYTES).count() as u64;
        self.global_requests += u64::from(count > 0);
        self.global_bytes += bytes;
        self.sectors += sectors;
        self.excess_sectors += sectors - bytes.div_ceil(SECTOR_BYTES);
    }

    /// Counts a shared request of `len` aligned bytes per lane.
    ///
    /// The banks serve 128 bytes at a time, so a request has phases: the whole warp for up to 4
    /// bytes, each half for 8, and each quarter for 16. A phase takes as many passes as its busiest
    /// bank has different words.
    pub fn count_banks(&mut self, addresses: &Lanes, lanes: u32, len: usize) {
        // Aligned accesses of one size share either all of their banks or none.
        let unit_bytes = len.max(BANK_BYTES);
        let phase_lanes = BANKS * BANK_BYTES / unit_bytes;
        for first in (0..WARP_LANES).step_by(phase_lanes) {
            let (mut seen, mut count, mut load) = ([0; WARP_LANES], 0, [0u8; BANKS]);
            for lane in each_lane(lanes & ((u32::MAX >> (WARP_LANES - phase_lanes)) << first)) {
                let unit = addresses[lane] >> unit_bytes.trailing_zeros();
                let bank = &mut load[unit as usize & (phase_lanes - 1)];
                if *bank == 0 || !seen[..count].contains(&unit) {
                    seen[count] = unit;
                    count += 1;
                    *bank += 1;
                }
            }
            let passes = u64::from(load.into_iter().max().unwrap_or(0));
            self.wavefronts += passes;
            self.bank_conflicts += passes.saturating_sub(1);
        }
        self.shared_requests += 1;
        self.shared_bytes += u64::from(lanes.count_ones()) * len as u64;
    }

    /// Counts a request that moves whole words in the fewest sectors and passes.
    pub fn count_bulk(&mut self, global_bytes: u64, shared_bytes: u64) {
        self.global_requests += u64::from(global_bytes > 0);
        self.global_bytes += global_bytes;
        self.sectors += global_bytes.div_ceil(SECTOR_BYTES);
        self.shared_requests += 1;
        self.shared_bytes += shared_bytes;
        self.wavefronts += shared_bytes.div_ceil((BANKS * BANK_BYTES) as u64);
    }

    fn add_global(&self, traffic: &mut GlobalTraffic, width: usize) {
        if self.global_requests > 0 {
            traffic.requests += self.global_requests;
            traffic.bytes += self.global_bytes;
            traffic.sectors += self.sectors;
            traffic.excess_sectors += self.excess_sectors;
            *traffic.requests_by_width.entry(width as u32).or_default() += self.global_requests;
        }
    }

    fn add_shared(&self, traffic: &mut SharedTraffic, width: usize) {
        if self.shared_requests > 0 {
            traffic.requests += self.shared_requests;
            traffic.bytes += self.shared_bytes;
            traffic.wavefronts += self.wavefronts;
            traffic.bank_conflicts += self.bank_conflicts;
            *traffic.requests_by_width.entry(width as u32).or_default() += self.shared_requests;
        }
    }

    /// Adds this tally of an instruction that does `op`.
    fn add_to(&self, counts: &mut Counts, op: &Op) {
        counts.barriers += self.barriers;
        match op {
            Op::Compute { function, .. } => counts.flops += self.lanes * function.flops,
            Op::Load { dsts, ty, .. } => {
                self.add_global(&mut counts.global_loads, ty.bytes() * dsts.len());
                self.add_shared(&mut counts.shared_loads, ty.bytes() * dsts.len());
            }
            Op::Store { srcs, ty, .. } => {
                self.add_global(&mut counts.global_stores, ty.bytes() * srcs.len());
                self.add_shared(&mut counts.shared_stores, ty.bytes() * srcs.len());
            }
            Op::Atomic { ty, .. } => {
                self.add_global(&mut counts.global_atomics, ty.bytes());
                self.add_shared(&mut counts.shared_atomics, ty.bytes());
            }
            Op::CopyAsync { bytes, .. } => {
                self.add_global(&mut counts.global_loads, *bytes);
                self.add_shared(&mut counts.shared_stores, *bytes);
            }
            Op::Hopper(op) => match &**op {
                Hopper::LoadTensor { .. } => {
                    self.add_global(&mut counts.global_loads, 16);
                    self.add_shared(&mut counts.shared_stores, 16);
                }
                Hopper::StoreTensor { .. } => {
                    self.add_global(&mut counts.global_stores, 16);
                    self.add_shared(&mut counts.shared_loads, 16);
                }
                Hopper::Warpgroup(Warpgroup::Multiply(product)) => {
                    self.add_shared(&mut counts.shared_loads, 16);
                    counts.tensor_flops += self.executions * product.form.flops();
                }
                _ => {}
            },
            Op::Collective { collective, .. } => match &**collective {
                Collective::LoadMatrix { .. } => self.add_shared(&mut counts.shared_loads, 16),
                Collective::StoreMatrix { .. } => self.add_shared(&mut counts.shared_stores, 16),
                Collective::Mma { mma, .. } => counts.tensor_flops += self.executions * mma.flops(),
                _ => {}
            },
            _ => {}
        }
        counts.warp_instructions += self.executions;
    }
}

/// Sums the tallies of all host threads.
pub(super) fn counters(kernel: &Kernel, blocks: u64, tallies: &[Vec<Tally>]) -> Counters {
    let mut counters = Counters { blocks, ..Counters::default() };
    let mut by_source = vec![Counts::default(); kernel.sources.len()];
    let mut by_opcode = vec![0; kernel.opcodes.len()];
    for (tally, instruction) in tallies.iter().flat_map(|tallies| tallies.iter().zip(&kernel.code))
    {
        let Some(opcode) = instruction.opcode else { continue };
        by_opcode[opcode as usize] += tally.executions;
        let counts =
            instruction.source.map_or(&mut counters.total, |index| &mut by_source[index as usize]);
        tally.add_to(counts, &instruction.op);
    }
    for (source, counts) in kernel.sources.iter().zip(&by_source) {
        if counts.warp_instructions > 0 {
            counters.total += counts;
            *counters.lines.entry(source.clone()).or_default() += counts;
        }
    }
    let opcodes = kernel.opcodes.iter().cloned().zip(by_opcode);
    counters.opcodes = opcodes.filter(|(_, count)| *count > 0).collect();
    counters
}
