//! Executes Hopper's instructions for warp specialisation.
//!
//! Asynchronous work is done at its issue. What keeps a kernel from relying on that is the ledger
//! of shared memory, and the record of the registers that each `wgmma` holds. A warp that must wait
//! is parked as blocked, and tries the same instruction again in the block's next round.

mod mbarrier;
mod named;
mod product;
mod tma;
mod warpgroup;

use std::fmt::Write;

use self::mbarrier::Mbarriers;
use self::named::NamedBarriers;
pub(super) use self::product::Products;
use self::tma::StoreQueues;
use self::warpgroup::Warpgroups;
use super::access::Request;
use super::block::{Block, Warp, check_uniform};
use super::collective::missing_lanes;
use super::ledger::Operation;
use super::paths::State;
use super::race::Access;
use super::registers::{Registers, Undefined};
use super::transfer::Issue;
use super::{Actor, Step, Stop, each_lane};
use crate::fault::FaultKind;
use crate::program::hopper::{Hopper, Warpgroup};
use crate::program::{Address, Op, Slot, Space, WARP_LANES};
use crate::tensor_map::WORD_BYTES;

/// How often `try_wait` gives up in a block where nothing else happens, before that is a deadlock.
const TIME_OUTS: u32 = 16;

/// What the warps of the running block share, beyond memory.
#[derive(Default)]
pub(super) struct Roles {
    mbarriers: Mbarriers,
    named: NamedBarriers,
    stores: StoreQueues,
    warpgroups: Warpgroups,
    /// Whether this round has done anything for which a warp could be waiting.
    has_signalled: bool,
    time_outs: u32,
}

impl Registers<'_> {
    /// An operand of one thread, which must be defined.
    fn operand(&self, actor: Actor, slot: Slot, role: &str) -> Step<u64> {
        Ok(self.defined(slot, actor.lane_bit(), actor.pc, role)?[actor.thread % WARP_LANES])
    }

    fn address(&self, actor: Actor, address: Address) -> Step<u64> {
        let base = self.operand(actor, address.base, "the address")?;
        Ok(base.wrapping_add(address.offset) & address.mask)
    }

    /// An operand that must be the same in all of `lanes`.
    fn uniform(&self, (pc, lanes): Issue, slot: Slot, role: &str) -> Step<u64> {
        let value = self.defined(slot, lanes, pc, role)?[lanes.trailing_zeros() as usize];
        match lanes & !self.lanes_equal(slot, value) {
            0 => Ok(value),
            others => Err(self.first_actor(pc, lanes).fault(
                FaultKind::DivergentWarp,
                format!("{role} must be the same in the whole warp, and it differs"),
                Some(self.first_actor(pc, others)),
            )),
        }
    }
}

impl Block<'_> {
    /// Executes an instruction in the `active` ones of a path's `lanes`, or says how they wait.
    pub fn hopper(
        &mut self,
        warp: &mut Warp<'_>,
        issue @ (pc, active): Issue,
        lanes: u32,
        op: &Hopper,
    ) -> Step<Option<State>> {
        let blocked_unless = |done: bool| (!done).then_some(State::Blocked);
        match op {
            Hopper::TryWait { dst, barrier, parity } => {
                return self.try_wait(warp, issue, *dst, *barrier, *parity).map(blocked_unless);
            }
            Hopper::Named(barrier) => {
                check_uniform(&warp.registers, pc, active, lanes, FaultKind::DivergentBarrier)?;
                return match warp.paths.live & !active {
                    0 => self.named_barrier(warp, issue, barrier).map(blocked_unless),
                    missing => Ok(Some(State::Awaiting(missing))),
                };
            }
            Hopper::Warpgroup(op) => {
                check_uniform(&warp.registers, pc, active, lanes, FaultKind::DivergentWarp)?;
                return match missing_lanes(warp, pc, active, None)? {
                    0 => self.warpgroup(warp, pc, op).map(blocked_unless),
                    missing => Ok(Some(State::Awaiting(missing))),
                };
            }
            Hopper::MapAddress { dst, address, rank } => {
                let mut mapped = [0; WARP_LANES];
                for lane in each_lane(active) {
                    let actor = warp.registers.actor(pc, lane);
                    let [address, rank] = [address, rank]
                        .map(|&slot| warp.registers.operand(actor, slot, "the operand"));
                    mapped[lane] = self.map_address(actor, address?, rank?)?;
                }
                warp.registers.set(*dst, active, &mapped, Undefined::NONE);
            }
            Hopper::Fence(kinds) => {
                self.order.fence(warp.registers.first_actor(pc, active), active, kinds)?
            }
            _ => each_lane(active).try_for_each(|lane| {
                self.in_one_thread(&warp.registers, warp.registers.actor(pc, lane), op)
            })?,
        }
        Ok(None)
    }

    fn in_one_thread(&mut self, registers: &Registers<'_>, actor: Actor, op: &Hopper) -> Step {
        let address = |address: &Address| registers.address(actor, *address);
        let count = |slot: &Slot| registers.operand(actor, *slot, "the count");
        match op {
            Hopper::InitBarrier { barrier, count: arrivals } => {
                self.init_barrier(actor, address(barrier)?, count(arrivals)?)
            }
            Hopper::InvalidateBarrier { barrier } => self.invalidate(actor, address(barrier)?),
            Hopper::Arrive { barrier, count: arrivals, bytes } => {
                let arrivals = arrivals.as_ref().map(count).transpose()?;
                self.check_own(actor, address(barrier)?)?;
                self.arrive(actor, address(barrier)?, arrivals, count(bytes)?)
            }
            Hopper::ArriveInCluster { barrier } => {
                self.reach(actor, address(barrier)?);
                self.arrive(actor, address(barrier)?, Some(1), 0)
            }
            Hopper::ArriveAfterCopies { barrier, increments } => {
                self.arrive_after_copies(actor, address(barrier)?, *increments)
            }
            Hopper::PrefetchMap { map } => self.tensor_map(actor, address(map)?).map(drop),
            Hopper::LoadTensor { to, from, barrier, ranks } => {
                let tile = self.tile(registers, actor, from, address(to)?)?;
                let own = 1 << self.grid.locate(actor.thread).0;
                let ranks =
                    ranks.map_or(Ok(own), |slot| registers.operand(actor, slot, "the mask"))?;
                self.load_tensor(actor, tile, address(barrier)?, ranks as u32)
            }
            Hopper::StoreTensor { to, from, adds } => {
                let tile = self.tile(registers, actor, to, address(from)?)?;
                self.store_tensor(actor, &tile, *adds)
            }
            Hopper::CommitStores => {
                self.roles.stores.commit(actor);
                Ok(())
            }
            Hopper::WaitStores { pending, only_reads } => {
                self.wait_for_stores(actor, *pending, *only_reads);
                Ok(())
            }
            Hopper::TryWait { .. }
            | Hopper::Named(_)
            | Hopper::Warpgroup(_)
            | Hopper::Fence(_)
            | Hopper::MapAddress { .. } => {
                unreachable!("the lanes of a warp execute these together")
            }
        }
    }

    /// The word at an address within a block's window, checked and recorded as accessed by an operation.
    #[inline]
    fn word(
        &mut self,
        (actor, access): (Actor, Access),
        operation: Operation,
        (window, address): (u64, u64),
    ) -> Step<&mut [u8; WORD_BYTES]> {
        let address = window.wrapping_add(address);
        let request = Request { actor, access, space: Space::Shared, address, len: WORD_BYTES };
        let offset = self.offset_in_window(request, window)?;
        self.record_async(request, operation)?;
        Ok(&mut self.shared.as_chunks_mut().0[offset / WORD_BYTES])
    }

    /// Ends a round that left warps blocked. It is a deadlock unless another round can differ.
    pub fn check_blocked(&mut self, warps: &mut [Warp<'_>], first: Actor) -> Step {
        if std::mem::take(&mut self.roles.has_signalled) {
            self.roles.time_outs = 0;
        } else if self.roles.time_outs < TIME_OUTS {
            self.roles.time_outs += 1;
            for warp in warps {
                let blocked = warp.paths.iter().filter(|path| path.state == State::Blocked);
                warp.timed_out = blocked.fold(0, |lanes, path| lanes | path.lanes);
            }
        } else {
            return Err(self.deadlock(warps, first));
        }
        Ok(())
    }

    /// Lists every waiter. Warps that wait alike share a line.
    fn deadlock(&self, warps: &[Warp<'_>], first: Actor) -> Stop {
        let mut waits: Vec<(Actor, String, Vec<usize>)> = Vec::new();
        for Warp { registers, paths, .. } in warps {
            for path in paths.iter().filter(|path| path.state != State::Exited) {
                let actor = registers.first_actor(path.pc, path.lanes);
                let reason = self.reason(registers, actor, path.state);
                match waits.iter_mut().find(|wait| wait.0.pc == actor.pc && wait.1 == reason) {
                    Some(wait) => wait.2.push(actor.warp()),
                    None => waits.push((actor, reason, vec![actor.warp()])),
                }
            }
        }
        let mut message = "no thread of the block can go on".to_owned();
        for (actor, reason, warps) in &waits {
            let site = self.grid.site(self.index, *actor);
            let source = site.source.map(|source| format!(" ({source})")).unwrap_or_default();
            let line = site.ptx_line;
            let _ = write!(message, "\n  warps {warps:?} wait at PTX line {line}{source} {reason}");
        }
        let other = waits.iter().map(|wait| wait.0).find(|other| other.pc != first.pc);
        first.fault(FaultKind::Deadlock, message, other)
    }

    fn reason(&self, registers: &Registers<'_>, actor: Actor, state: State) -> String {
        match (state, &self.grid.kernel.code[actor.pc].op) {
            (State::Blocked, Op::Hopper(op)) => match &**op {
                Hopper::TryWait { barrier, .. } => {
                    self.roles.mbarriers.describe(registers.address(actor, *barrier).unwrap_or(0))
                }
                Hopper::Warpgroup(Warpgroup::SetRegisters { count, .. }) => {
                    format!("for {count} registers, more than the other warps have given up")
                }
                _ => self.roles.named.describe(actor.warp()),
            },
            (State::Awaiting(lanes), _) => format!("for lanes {lanes:#010x} of their own"),
            _ => "for the whole block".to_owned(),
        }
    }

    /// Faults if a block whose threads have all exited leaves work unfinished.
    pub fn check_finished(&self, warps: &[Warp<'_>]) -> Step {
        self.roles.warpgroups.check_finished()?;
        self.check_no_block_left_early()?;
        self.check_copies_finished(warps)?;
        self.check_loads_finished()?;
        self.check_stores_finished()
    }
}
