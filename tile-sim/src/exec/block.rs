//! Runs one block: its warps in turn, each until it must wait, and the barriers between them.

use std::sync::atomic;

use rustc_hash::FxHashMap;

use super::coherence::CoherenceLog;
use super::copy::CopyQueue;
use super::hopper::{Products, Roles};
use super::ledger::Ledger;
use super::order::{Clock, Order};
use super::paths::{Path, Paths, State};
use super::race::Shadow;
use super::registers::{Registers, Undefined};
use super::schedule::Progress;
use super::tally::Tally;
use super::transfer::little_endian;
use super::{Actor, Grid, Step, Stop, collective, coordinates};
use crate::fault::FaultKind;
use crate::program::{BlockVote, Instruction, Op, Preset, SHARED_BASE, SHARED_WINDOW, WARP_LANES};

/// How often a path polls before it lets others run. It exceeds the 32 rounds in which a warp gets
/// through a compare-and-swap loop on one address, so that such a loop reconverges.
const POLLS_PER_TURN: u32 = 64;

/// `%smid` is the block's number modulo this.
const MULTIPROCESSORS: u64 = 8;

pub(super) struct Warp<'a> {
    pub registers: Registers<'a>,
    pub paths: Paths,
    pub copies: [CopyQueue; WARP_LANES],
    /// Strong accesses since the warp last yielded or split.
    pub polls: u32,
    pub products: Products<'a>,
    /// The lanes whose `try_wait` is to fail rather than wait any longer.
    pub timed_out: u32,
    /// The lanes that have yet to wait for the earlier kernel.
    early: u32,
}

/// The state of the running block or cluster, apart from its warps. A host thread reuses it for each block.
pub(super) struct Block<'a> {
    pub grid: &'a Grid<'a>,
    pub index: u64,
    pub steps: u64,
    pub progress: Progress<'a>,
    pub order: Order,
    pub shared: Vec<u8>,
    pub ledger: Ledger,
    pub roles: Roles,
    pub global_shadow: Shadow,
    /// By global address, what the block's threads have released there since its last barrier.
    pub released: FxHashMap<u64, Clock>,
    /// An access to another block's shared memory since the cluster's last barrier.
    pub remote_access: Option<Actor>,
    /// These two gather over all blocks of the host thread.
    pub tallies: Vec<Tally>,
    pub log: CoherenceLog,
}

impl<'a> Block<'a> {
    pub fn new(grid: &'a Grid<'a>) -> Block<'a> {
        Block {
            grid,
            index: 0,
            steps: 0,
            progress: Progress::new(&grid.schedule),
            order: Order::default(),
            shared: vec![0; grid.shared_bytes()],
            ledger: Ledger::new(grid.shared_bytes()),
            roles: Roles::default(),
            global_shadow: Shadow::default(),
            released: FxHashMap::default(),
            remote_access: None,
            tallies: vec![Tally::default(); grid.kernel.code.len()],
            log: CoherenceLog::default(),
        }
    }

    /// Runs the blocks that the schedule hands out. After an error, `index` is the block at fault.
    pub fn run_all(&mut self) -> Step {
        let Grid { kernel, schedule, .. } = self.grid;
        let mut warps: Vec<_> = (0..self.grid.threads())
            .step_by(WARP_LANES)
            .map(|first_thread| Warp {
                registers: Registers::new(kernel, first_thread),
                paths: Paths::default(),
                copies: Default::default(),
                polls: 0,
                products: Products::new(kernel),
                timed_out: 0,
                early: 0,
            })
            .collect();
        let mut blocks = std::iter::from_fn(|| schedule.next_block()).enumerate();
        let result = blocks.try_for_each(|(turn, index)| {
            self.start(index, &mut warps, turn == 0);
            self.run(&mut warps)
        });
        if let Err(Stop::Violation(_)) = result {
            schedule.report_fault(self.index);
        }
        self.progress.retire();
        result
    }

    fn start(&mut self, index: u64, warps: &mut [Warp<'a>], is_first: bool) {
        let Grid { kernel, launch, .. } = self.grid;
        (self.index, self.steps) = (index, 0);
        self.progress.advance();
        self.order.reset(self.grid.threads());
        self.ledger.clear();
        self.roles = Roles::default();
        self.global_shadow.clear();
        self.released.clear();
        for warp in warps {
            let (rank, first_thread) = self.grid.locate(warp.registers.first_thread);
            let number = index * self.grid.ranks() as u64 + rank as u64;
            let position = coordinates(number, launch.grid);
            let lanes = (launch.threads_per_block() as usize).saturating_sub(first_thread);
            warp.paths.reset(((1u64 << lanes.min(WARP_LANES)) - 1) as u32);
            warp.copies.iter_mut().for_each(CopyQueue::clear);
            (warp.polls, warp.timed_out) = (0, 0);
            warp.early = if self.grid.may_start_early { u32::MAX } else { 0 };
            if !is_first {
                warp.products = Products::new(kernel);
            }
            warp.registers.reset();
            for &(slot, preset) in &kernel.presets {
                let values = warp.registers.get_mut(slot);
                match preset {
                    Preset::BlockIndex(axis) => values.fill(position[axis].into()),
                    Preset::Multiprocessor => values.fill(number % MULTIPROCESSORS),
                    _ if !is_first => {}
                    Preset::Constant(value) => values.fill(value),
                    Preset::Shared(offset) => values
                        .fill((SHARED_BASE + rank as u64 * SHARED_WINDOW).wrapping_add(offset)),
                    Preset::BlockSize(axis) => values.fill(launch.block[axis].into()),
                    Preset::GridSize(axis) => values.fill(launch.grid[axis].into()),
                    Preset::Lane => *values = std::array::from_fn(|lane| lane as u64),
                    Preset::ThreadIndex(axis) => {
                        for (thread, value) in (first_thread as u64..).zip(values) {
                            *value = coordinates(thread, launch.block)[axis].into();
                        }
                    }
                }
            }
        }
    }

    fn run(&mut self, warps: &mut [Warp<'_>]) -> Step {
        loop {
            for warp in warps.iter_mut() {
                warp.paths.resume(|state| matches!(state, State::Yielded | State::Blocked), 0);
                while let Some((pc, lanes)) = warp.paths.take_next() {
                    self.run_path(warp, pc, lanes)?;
                }
            }
            if find_path(warps, |path| path.state == State::Yielded).is_some() {
                continue;
            }
            if let Some((first, _)) = find_path(warps, |path| path.state == State::Blocked) {
                self.check_blocked(warps, first)?;
                continue;
            }
            warps.iter().try_for_each(check_not_stuck)?;
            match find_path(warps, |path| path.state == State::AtBarrier) {
                Some((arrived, _)) => self.pass_barrier(warps, arrived)?,
                None => return self.check_finished(warps),
            }
        }
    }

    /// Runs `lanes` from `pc` until they branch, wait, exit or meet other lanes, and parks them.
    fn run_path(&mut self, warp: &mut Warp<'_>, mut pc: usize, lanes: u32) -> Step {
        let Grid { kernel, launch, .. } = self.grid;
        let meeting = warp.paths.next_meeting(pc);
        while pc != meeting {
            let Instruction { op, guard, touches, .. } = &kernel.code[pc];
            self.steps += 1;
            if self.steps > launch.step_limit {
                return Err(self.out_of_steps(warp.registers.first_actor(pc, lanes)));
            }
            let mut active = lanes;
            if let Some(guard) = guard {
                warp.registers.defined(guard.predicate, lanes, pc, "the guard")?;
                active &= warp.registers.lanes_equal(guard.predicate, u64::from(!guard.negated));
            }
            if warp.early & active != 0 && op.is_global_access() {
                let actor = warp.registers.first_actor(pc, warp.early & active);
                let message = "the thread has not executed `griddepcontrol.wait`";
                return Err(actor.fault(FaultKind::EarlyAccess, message, None));
            }
            if !touches.is_empty() && active != 0 {
                warp.products.touch(warp.registers.first_actor(pc, active), touches)?;
            }
            if active != 0
                && let Some((next, state)) = self.execute(warp, pc, op, active, lanes)?
            {
                self.tallies[pc].count(if matches!(state, State::Awaiting(_) | State::Blocked) {
                    0
                } else {
                    active
                });
                warp.paths.park(pc + 1, lanes & !active, State::Ready);
                warp.paths.park(next, active, state);
                return Ok(());
            }
            self.tallies[pc].count(active);
            pc += 1;
        }
        warp.paths.park(pc, lanes, State::Ready);
        Ok(())
    }

    /// Executes one instruction in the `active` ones of a path's `lanes`. Returns where and how
    /// those are to be parked, unless they simply go on.
    #[inline]
    fn execute(
        &mut self,
        warp: &mut Warp<'_>,
        pc: usize,
        op: &Op,
        active: u32,
        lanes: u32,
    ) -> Step<Option<(usize, State)>> {
        let registers = &mut warp.registers;
        match op {
            Op::Compute { function, dst, srcs } => {
                registers.compute(pc, active, function, *dst, *srcs)
            }
            Op::Unpack { dsts, src, part_bits } => {
                registers.unpack(pc, active, dsts, *src, *part_bits)
            }
            Op::Clock { dst } => registers.broadcast(*dst, active, self.steps),
            Op::LoadParam { dsts, ty, offset } => {
                for (&dst, bytes) in
                    dsts.iter().zip(self.grid.launch.params[*offset..].chunks(ty.bytes()))
                {
                    registers.broadcast(dst, active, ty.extend(little_endian(bytes)));
                }
            }
            Op::Load { dsts, ty, address, strength } => {
                self.load(warp, (pc, active), dsts, *ty, *address, *strength)?;
            }
            Op::Store { srcs, ty, address, strength } => {
                self.store(warp, (pc, active), srcs, *ty, *address, *strength)?;
            }
            Op::Prefetch { address } => self.prefetch(warp, (pc, active), *address)?,
            Op::Atomic { update, dst, ty, address, srcs, acquires, releases } => {
                let orders = [*acquires, *releases];
                let old =
                    self.atomic(warp, (pc, active), update, *ty, (*address, orders), *srcs)?;
                warp.registers.set(*dst, active, &old, Undefined::NONE);
            }
            Op::VectorReduction { update, ty, address, srcs } => {
                self.reduce_vector(warp, (pc, active), update, *ty, *address, srcs)?;
            }
            Op::CopyAsync { to, from, bytes, length } => {
                self.copy_async(warp, (pc, active), *to, *from, *bytes, *length)?;
            }
            Op::CommitCopies => warp.commit_copies(active),
            Op::WaitCopies { commit, pending } => {
                if *commit {
                    warp.commit_copies(active);
                }
                self.wait_for_copies(warp, active, *pending);
            }
            Op::Collective { members, collective } => {
                if members.is_none() {
                    check_uniform(registers, pc, active, lanes, FaultKind::DivergentWarp)?;
                }
                match collective::missing_lanes(warp, pc, active, *members)? {
                    0 => self.collective(warp, (pc, active), *members, collective)?,
                    missing => return Ok(Some((pc, State::Awaiting(missing)))),
                }
            }
            Op::Barrier { .. } => {
                check_uniform(registers, pc, active, lanes, FaultKind::DivergentBarrier)?;
                return Ok(Some((pc, State::AtBarrier)));
            }
            Op::Hopper(op) => {
                return Ok(self.hopper(warp, (pc, active), lanes, op)?.map(|state| (pc, state)));
            }
            Op::WaitForEarlierKernel if self.grid.has_non_coherent_loads => {
                let message = "ptxas may move the kernel's `ld.global.nc` above this wait";
                return Err(registers.first_actor(pc, active).fault(
                    FaultKind::EarlyAccess,
                    message,
                    None,
                ));
            }
            Op::WaitForEarlierKernel => warp.early &= !active,
            Op::Nothing => {}
            Op::Fence => atomic::fence(atomic::Ordering::SeqCst),
            Op::Sleep => warp.polls = warp.polls.saturating_add(1),
            Op::Branch { target, uniform } => {
                if *uniform {
                    check_uniform(registers, pc, active, lanes, FaultKind::DivergentWarp)?;
                }
                return Ok(Some((*target, self.branch(warp, *target <= pc, active, lanes)?)));
            }
            Op::Exit => return Ok(Some((pc, State::Exited))),
            Op::Trap => {
                let actor = registers.first_actor(pc, active);
                return Err(actor.fault(FaultKind::Trap, "the kernel aborted", None));
            }
        }
        Ok(None)
    }

    /// The state of the lanes that take a branch. Every endless run passes here, going backward.
    fn branch(
        &mut self,
        warp: &mut Warp<'_>,
        backward: bool,
        taken: u32,
        lanes: u32,
    ) -> Step<State> {
        let schedule = &self.grid.schedule;
        // A block that waits may be waiting for the one that faulted, even if that is a later one.
        if schedule.is_superseded(self.index)
            || (self.progress.is_waiting() && schedule.has_fault())
        {
            return Err(Stop::Cancelled);
        }
        let yields = backward && warp.polls >= POLLS_PER_TURN;
        let splits = taken != lanes && lanes == warp.paths.live;
        if yields || splits {
            warp.polls = 0;
        }
        Ok(if yields { State::Yielded } else { State::Ready })
    }

    fn out_of_steps(&self, actor: Actor) -> Stop {
        let limit = self.grid.launch.step_limit;
        if self.progress.is_waiting() {
            let message = format!(
                "at the limit of {limit} steps, the block polls memory that no block changes"
            );
            actor.fault(FaultKind::Deadlock, message, None)
        } else {
            let message = format!("the block has not ended after {limit} warp instructions");
            actor.fault(FaultKind::StepLimit, message, None)
        }
    }

    /// Releases the block from the barrier at which `arrived` waits, once no thread can run.
    fn pass_barrier(&mut self, warps: &mut [Warp<'_>], arrived: Actor) -> Step {
        let pc = arrived.pc;
        if let Some((absent, state)) = find_path(warps, |path| path.pc != pc) {
            let message = match state {
                State::Exited => "one thread waits at a barrier, and another has exited",
                _ => "two threads wait at different barriers",
            };
            return Err(arrived.fault(FaultKind::DivergentBarrier, message, Some(absent)));
        }
        if let Op::Barrier { vote: Some(BlockVote { vote, dst, predicate }) } =
            self.grid.kernel.code[pc].op
        {
            let mut ayes = 0;
            for Warp { registers, paths, .. } in warps.iter() {
                registers.defined(predicate, paths.live, pc, "the barrier's predicate")?;
                ayes += (registers.lanes_equal(predicate, 1) & paths.live).count_ones();
            }
            let result = collective::tally_votes(vote, ayes, self.grid.launch.threads_per_block());
            for warp in warps.iter_mut() {
                warp.registers.broadcast(dst, warp.paths.live, result);
            }
        }
        for warp in warps {
            warp.paths.resume(|state| state == State::AtBarrier, 1);
        }
        self.tallies[pc].barriers += 1;
        self.remote_access = None;
        // Everything so far is ordered before everything to come.
        self.global_shadow.clear();
        self.released.clear();
        self.order.pass_block_barrier(arrived)
    }
}

/// The first thread of the first path that `wanted` accepts.
fn find_path(warps: &[Warp<'_>], wanted: impl Fn(&Path) -> bool) -> Option<(Actor, State)> {
    warps.iter().find_map(|warp| {
        let path = warp.paths.iter().find(|path| wanted(path))?;
        Some((warp.registers.first_actor(path.pc, path.lanes), path.state))
    })
}

/// Faults if a guard splits the lanes at an instruction that all of them or none must execute.
pub(super) fn check_uniform(
    registers: &Registers<'_>,
    pc: usize,
    active: u32,
    lanes: u32,
    kind: FaultKind,
) -> Step {
    if active == lanes {
        return Ok(());
    }
    let other = registers.first_actor(pc, lanes & !active);
    let message = "the guard must be the same in the whole warp, and it differs";
    Err(registers.first_actor(pc, active).fault(kind, message, Some(other)))
}

/// Faults if lanes still wait for others of their warp when no thread of the block can run.
fn check_not_stuck(warp: &Warp<'_>) -> Step {
    for path in warp.paths.iter() {
        let State::Awaiting(missing) = path.state else { continue };
        let other = warp.paths.iter().find(|other| other.lanes & missing != 0);
        let other = other.map(|other| warp.registers.first_actor(other.pc, other.lanes & missing));
        let message =
            format!("a thread waits for lanes {missing:#010x} of its warp, which wait elsewhere");
        return Err(warp.registers.first_actor(path.pc, path.lanes).fault(
            FaultKind::Deadlock,
            message,
            other,
        ));
    }
    Ok(())
}
