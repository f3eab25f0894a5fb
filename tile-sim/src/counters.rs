//! What a launch did: memory traffic and arithmetic, in total and for each source line.
//!
//! A *request* is one memory instruction executed by one warp with at least one active thread.
//! A TMA copy is one request of width 16, which counts as coalesced and free of conflicts.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::AddAssign;

use crate::fault::SourceLine;

/// The unit in which a GPU moves global memory.
pub(crate) const SECTOR_BYTES: u64 = 32;

/// Requests of one kind to global memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct GlobalTraffic {
    /// The number of requests.
    pub requests: u64,
    /// Bytes asked for. A byte that several threads of one request ask for counts once.
    pub bytes: u64,
    /// 32-byte sectors touched, summed over requests.
    pub sectors: u64,
    /// Sectors beyond the fewest that could hold each request's bytes.
    pub excess_sectors: u64,
    /// The number of requests for each size, in bytes, of one thread's access.
    pub requests_by_width: BTreeMap<u32, u64>,
}

impl GlobalTraffic {
    /// The share of the touched sectors' bytes that was asked for; 1 if there was no traffic.
    pub fn sector_use(&self) -> f64 {
        if self.sectors == 0 {
            return 1.0;
        }
        self.bytes as f64 / (self.sectors * SECTOR_BYTES) as f64
    }

    /// Whether every request touched the fewest sectors that could hold its bytes.
    pub fn is_fully_coalesced(&self) -> bool {
        self.excess_sectors == 0
    }

    /// The size in bytes of the narrowest access, if there was any.
    pub fn narrowest_bytes(&self) -> Option<u32> {
        self.requests_by_width.keys().next().copied()
    }

    /// The size in bytes of the widest access, if there was any.
    pub fn widest_bytes(&self) -> Option<u32> {
        self.requests_by_width.keys().next_back().copied()
    }
}

/// Requests of one kind to shared memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SharedTraffic {
    /// The number of requests.
    pub requests: u64,
    /// Bytes moved, summed over threads.
    pub bytes: u64,
    /// Passes through the 32 banks, conflicts included.
    pub wavefronts: u64,
    /// Passes that were needed only because different words of one phase share a bank.
    pub bank_conflicts: u64,
    /// The number of requests for each size, in bytes, of one thread's access or matrix row.
    pub requests_by_width: BTreeMap<u32, u64>,
}

/// The counts of a whole launch, or of one source line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Instructions executed, one for each warp.
    pub warp_instructions: u64,
    /// Block-wide and named barriers passed, one for all the threads that meet.
    pub barriers: u64,
    /// Floating-point operations outside the tensor cores. An fma is two; conversions, comparisons
    /// and changes of sign are none.
    pub flops: u64,
    /// Operations of the tensor cores, on floats or integers: 2·m·n·k for each `mma` or `wgmma`.
    pub tensor_flops: u64,
    /// Loads from global memory, with the reading side of asynchronous copies.
    pub global_loads: GlobalTraffic,
    /// Stores to global memory.
    pub global_stores: GlobalTraffic,
    /// `atom` and `red` on global memory.
    pub global_atomics: GlobalTraffic,
    /// Loads from shared memory, with `ldmatrix`, the operands of `wgmma` and TMA stores.
    pub shared_loads: SharedTraffic,
    /// Stores to shared memory, with `stmatrix` and the writing side of asynchronous copies.
    pub shared_stores: SharedTraffic,
    /// `atom` and `red` on shared memory.
    pub shared_atomics: SharedTraffic,
}

impl Counts {
    fn global(&self) -> [&GlobalTraffic; 3] {
        [&self.global_loads, &self.global_stores, &self.global_atomics]
    }

    fn shared(&self) -> [&SharedTraffic; 3] {
        [&self.shared_loads, &self.shared_stores, &self.shared_atomics]
    }

    /// Whether every global request touched the fewest sectors that could hold its bytes.
    pub fn is_fully_coalesced(&self) -> bool {
        self.global().iter().all(|traffic| traffic.is_fully_coalesced())
    }

    /// The bank conflicts of all shared requests.
    pub fn bank_conflicts(&self) -> u64 {
        self.shared().iter().map(|traffic| traffic.bank_conflicts).sum()
    }

    /// The bytes that all global requests asked for.
    pub fn global_bytes(&self) -> u64 {
        self.global().iter().map(|traffic| traffic.bytes).sum()
    }
}

/// Everything that a launch counted. Its `Display` form suits a failed assertion's message.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// The blocks that ran.
    pub blocks: u64,
    /// The counts of all instructions.
    pub total: Counts,
    /// The counts for each source line. Instructions without a `.loc` are in the total only.
    pub lines: BTreeMap<SourceLine, Counts>,
    /// How often each opcode was executed by a warp with an active thread.
    pub opcodes: BTreeMap<String, u64>,
}

impl Counters {
    /// Whether every global request touched the fewest sectors that could hold its bytes.
    pub fn is_fully_coalesced(&self) -> bool {
        self.total.is_fully_coalesced()
    }

    /// Whether no shared request had a bank conflict.
    pub fn is_conflict_free(&self) -> bool {
        self.total.bank_conflicts() == 0
    }
}

fn add_each<K: Ord + Clone>(sums: &mut BTreeMap<K, u64>, terms: &BTreeMap<K, u64>) {
    for (key, count) in terms {
        *sums.entry(key.clone()).or_default() += count;
    }
}

impl AddAssign<&GlobalTraffic> for GlobalTraffic {
    fn add_assign(&mut self, other: &GlobalTraffic) {
        self.requests += other.requests;
        self.bytes += other.bytes;
        self.sectors += other.sectors;
        self.excess_sectors += other.excess_sectors;
        add_each(&mut self.requests_by_width, &other.requests_by_width);
    }
}

impl AddAssign<&SharedTraffic> for SharedTraffic {
    fn add_assign(&mut self, other: &SharedTraffic) {
        self.requests += other.requests;
        self.bytes += other.bytes;
        self.wavefronts += other.wavefronts;
        self.bank_conflicts += other.bank_conflicts;
        add_each(&mut self.requests_by_width, &other.requests_by_width);
    }
}

impl AddAssign<&Counts> for Counts {
    fn add_assign(&mut self, other: &Counts) {
        self.warp_instructions += other.warp_instructions;
        self.barriers += other.barriers;
        self.flops += other.flops;
        self.tensor_flops += other.tensor_flops;
        self.global_loads += &other.global_loads;
        self.global_stores += &other.global_stores;
        self.global_atomics += &other.global_atomics;
        self.shared_loads += &other.shared_loads;
        self.shared_stores += &other.shared_stores;
        self.shared_atomics += &other.shared_atomics;
    }
}

/// Sums the counters of several launches.
impl AddAssign<&Counters> for Counters {
    fn add_assign(&mut self, other: &Counters) {
        self.blocks += other.blocks;
        self.total += &other.total;
        for (line, counts) in &other.lines {
            *self.lines.entry(line.clone()).or_default() += counts;
        }
        add_each(&mut self.opcodes, &other.opcodes);
    }
}

fn write_traffic(f: &mut fmt::Formatter<'_>, counts: &Counts) -> fmt::Result {
    let kinds = ["loads", "stores", "atomics"];
    for (kind, traffic) in kinds.iter().zip(counts.global()).filter(|(_, t)| t.requests > 0) {
        let GlobalTraffic { requests, bytes, sectors, excess_sectors, .. } = traffic;
        let widths: Vec<_> = traffic.requests_by_width.keys().collect();
        let percent = 100.0 * traffic.sector_use();
        write!(
            f,
            "\n  global {kind}: {requests} requests of width {widths:?}, {bytes} bytes, \
             {sectors} sectors ({excess_sectors} excess, {percent:.0}% used)"
        )?;
    }
    for (kind, traffic) in kinds.iter().zip(counts.shared()).filter(|(_, t)| t.requests > 0) {
        let SharedTraffic { requests, bytes, bank_conflicts, .. } = traffic;
        let widths: Vec<_> = traffic.requests_by_width.keys().collect();
        write!(
            f,
            "\n  shared {kind}: {requests} requests of width {widths:?}, {bytes} bytes, \
             {bank_conflicts} bank conflicts"
        )?;
    }
    Ok(())
}

/// The totals, then each source line that wastes sectors or has bank conflicts.
impl fmt::Display for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Counts { warp_instructions, barriers, flops, tensor_flops, .. } = self.total;
        write!(
            f,
            "{} blocks, {warp_instructions} warp instructions, {barriers} barriers, \
             {flops} flops, {tensor_flops} tensor flops",
            self.blocks
        )?;
        write_traffic(f, &self.total)?;
        for (line, counts) in &self.lines {
            if !counts.is_fully_coalesced() || counts.bank_conflicts() > 0 {
                write!(f, "\n{line}")?;
                write_traffic(f, counts)?;
            }
        }
        Ok(())
    }
}
