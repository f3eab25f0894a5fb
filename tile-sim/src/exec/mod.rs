//! Executes a decoded kernel: blocks on host threads, and within a block one warp at a time.
//!
//! Faults do not depend on the schedule showing them: races, early reads and undefined values are
//! found from shadow state. This file runs the grid and gathers the result.

mod access;
mod block;
pub(crate) mod cluster;
mod coherence;
mod collective;
mod compute;
mod copy;
mod hopper;
mod ledger;
mod order;
mod paths;
mod race;
mod registers;
mod schedule;
mod tally;
mod transfer;

use std::ops::Range;
use std::sync::{Mutex, OnceLock};
use std::thread;

use self::block::Block;
use self::coherence::CoherenceLog;
use self::schedule::Schedule;
use self::tally::Tally;
use crate::counters::Counters;
use crate::fault::{Fault, FaultKind, Site};
use crate::launch::Launch;
use crate::memory::Memory;
use crate::program::hopper::Hopper;
use crate::program::{Kernel, Op, Strength, WARP_LANES};

/// One thread of the current block at one instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Actor {
    pc: usize,
    thread: usize,
}

/// A fault in the current block, before its actors are turned into sites.
#[derive(Debug)]
struct Violation {
    kind: FaultKind,
    message: String,
    actor: Actor,
    other: Option<Actor>,
}

/// Why a block ends early.
#[derive(Debug)]
enum Stop {
    Violation(Box<Violation>),
    /// Another block has faulted.
    Cancelled,
}

type Step<T = ()> = Result<T, Stop>;

impl Actor {
    /// The lowest of `lanes` of a warp.
    fn first_of(pc: usize, warp: usize, lanes: u32) -> Actor {
        Actor { pc, thread: warp * WARP_LANES + lanes.trailing_zeros() as usize }
    }

    fn warp(self) -> usize {
        self.thread / WARP_LANES
    }

    fn lane_bit(self) -> u32 {
        1 << (self.thread % WARP_LANES)
    }

    #[cold]
    fn fault(self, kind: FaultKind, message: impl Into<String>, other: Option<Actor>) -> Stop {
        Stop::Violation(Box::new(Violation { kind, message: message.into(), actor: self, other }))
    }
}

/// The indices of the bits that are set in a mask of lanes.
fn each_lane(mut lanes: u32) -> impl Iterator<Item = usize> + Clone {
    std::iter::from_fn(move || {
        let lane = (lanes != 0).then(|| lanes.trailing_zeros() as usize);
        lanes &= lanes.wrapping_sub(1);
        lane
    })
}

/// The position of the `index`th element of a grid or block, in which x varies fastest.
fn coordinates(index: u64, sizes: [u32; 3]) -> [u32; 3] {
    let [x, y, _] = sizes.map(u64::from);
    [index % x, index / x % y, index / x / y].map(|coordinate| coordinate as u32)
}

/// What all blocks of a launch share.
struct Grid<'a> {
    kernel: &'a Kernel,
    launch: &'a Launch,
    memory: &'a Memory<'a>,
    /// It hands out clusters.
    schedule: Schedule,
    thread_stride: usize,
    /// Strong accesses to global memory hold the lock of their 16 bytes, which makes them atomic
    /// and orders them with everything before and after.
    locks: [Mutex<()>; 64],
    has_non_coherent_loads: bool,
    may_start_early: bool,
    has_tensor_copies: bool,
}

impl Grid<'_> {
    fn site(&self, cluster: u64, actor: Actor) -> Box<Site> {
        let (rank, thread) = self.locate(actor.thread);
        let instruction = &self.kernel.code[actor.pc];
        let opcode = instruction.opcode.map(|index| self.kernel.opcodes[index as usize].as_str());
        let implied = if matches!(instruction.op, Op::Exit) { "ret" } else { "!" };
        Box::new(Site {
            ptx_line: instruction.ptx_line,
            opcode: opcode.unwrap_or(implied).to_owned(),
            source: instruction.source.map(|index| self.kernel.sources[index as usize].clone()),
            block: coordinates(cluster * self.ranks() as u64 + rank as u64, self.launch.grid),
            thread: coordinates(thread as u64, self.launch.block),
        })
    }

    /// Runs blocks on this host thread until none is left or one faults.
    fn work(&self) -> Report {
        let mut block = Block::new(self);
        let fault = block.run_all().err().and_then(|stop| match stop {
            Stop::Cancelled => None,
            Stop::Violation(violation) => {
                let Violation { kind, message, actor, other } = *violation;
                let site = |actor| self.site(block.index, actor);
                Some((
                    block.index,
                    Fault { kind, message, site: Some(site(actor)), other: other.map(site) },
                ))
            }
        });
        Report { tallies: block.tallies, log: block.log, fault }
    }
}

/// What one host thread found.
struct Report {
    tallies: Vec<Tally>,
    log: CoherenceLog,
    fault: Option<(u64, Fault)>,
}

fn cores() -> usize {
    static CORES: OnceLock<usize> = OnceLock::new();
    *CORES.get_or_init(|| thread::available_parallelism().map_or(1, usize::from))
}

/// Runs `blocks` of a launch that has been validated.
pub(crate) fn run(
    kernel: &Kernel,
    launch: &Launch,
    memory: &Memory<'_>,
    blocks: Range<u64>,
) -> Result<Counters, Fault> {
    let count = blocks.end - blocks.start;
    let ranks = u64::from(kernel.cluster.unwrap_or(1));
    let workers = (count / ranks).min(launch.host_threads.map_or_else(cores, usize::from) as u64);
    let grid = Grid {
        kernel,
        launch,
        memory,
        schedule: Schedule::new(blocks.start / ranks..blocks.end / ranks),
        thread_stride: cluster::thread_stride(launch.threads_per_block()),
        locks: [const { Mutex::new(()) }; 64],
        has_tensor_copies: kernel.code.iter().any(|instruction| {
            matches!(&instruction.op, Op::Hopper(op)
                if matches!(**op, Hopper::LoadTensor { .. } | Hopper::StoreTensor { .. }))
        }),
        may_start_early: kernel.code.iter().any(|it| matches!(it.op, Op::WaitForEarlierKernel)),
        has_non_coherent_loads: kernel.code.iter().any(|instruction| {
            matches!(instruction.op, Op::Load { strength: Strength::NonCoherent, .. })
        }),
    };
    // These are threads of our own, because a block that polls would starve a shared pool. If the
    // system refuses a thread, the others do its share.
    let mut reports = thread::scope(|scope| {
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, || grid.work()).ok();
        let others: Vec<_> = (1..workers).map_while(spawn).collect();
        let mut reports = vec![grid.work()];
        for other in others {
            reports.push(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        reports
    });

    let faults = reports.iter_mut().filter_map(|report| report.fault.take());
    if let Some((_, fault)) = faults.min_by_key(|(block, _)| *block) {
        return Err(fault);
    }
    let (tallies, logs): (Vec<_>, Vec<_>) =
        reports.into_iter().map(|report| (report.tallies, report.log)).unzip();
    coherence::check(&grid, logs)?;
    Ok(tally::counters(kernel, count, &tallies))
}
