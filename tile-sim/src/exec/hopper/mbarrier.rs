//! mbarriers: phases that end when their arrivals and bytes are all in, and waits on their parity.
//!
//! A parity names a phase only for a thread that is at most one phase away from it. So a wait means
//! the first phase of its parity that the thread does not know to be superseded, and the phase after
//! that one must be unable to end before the wait does.

use rustc_hash::FxHashMap;

use crate::exec::access::Request;
use crate::exec::block::{Block, Warp};
use crate::exec::ledger::{Effect, End};
use crate::exec::order::{Clock, Event, Order};
use crate::exec::race::Access;
use crate::exec::registers::Undefined;
use crate::exec::transfer::{Issue, Requests};
use crate::exec::{Actor, Step, Stop, each_lane};
use crate::fault::FaultKind;
use crate::program::hopper::{AsyncFence, CLUSTER_NAMED_BARRIERS};
use crate::program::{Address, Destination, SHARED_BASE, SHARED_WINDOW, Slot, Space, WARP_LANES};

/// The most arrivals or bytes that a phase can await.
const MAX_COUNT: u64 = (1 << 20) - 1;

#[derive(Default)]
struct Phase {
    arrivals: Vec<(Actor, Event)>,
    /// Each `cp.async.mbarrier.arrive` that raised the pending count.
    increments: Vec<(Actor, Event)>,
    has_copies: bool,
}

struct Mbarrier {
    address: u64,
    /// Its place in a clock.
    number: usize,
    /// The thread that initialised it, and when; none once it is invalidated.
    init: Option<(Actor, Event)>,
    expected: u64,
    pending: u64,
    /// Bytes expected and not yet copied.
    bytes: i64,
    /// Phases are numbered on through a new initialisation, which happened at `first_phase`.
    first_phase: u32,
    phase: u32,
    /// How many phases some thread has waited out.
    observed: u32,
    /// The current phase, then the two before it.
    phases: [Phase; 3],
    /// The waits that have passed during the current phase.
    waits: Vec<(Actor, Event)>,
    /// What all arrivals so far have released, and what those of the completed phases have.
    gathered: Clock,
    completed: Clock,
}

#[derive(Default)]
pub(super) struct Mbarriers {
    all: Vec<Mbarrier>,
    by_address: FxHashMap<u64, usize>,
}

fn misuse(actor: Actor, address: u64, complaint: &str, other: Option<Actor>) -> Stop {
    let offset = i128::from(address) - i128::from(SHARED_BASE);
    let message = format!("the mbarrier at shared offset {offset} {complaint}");
    actor.fault(FaultKind::Mbarrier, message, other)
}

impl Mbarrier {
    /// Ends the phase if all is in.
    fn settle(&mut self, order: &Order, actor: Actor) -> Step {
        if self.pending > 0 || self.bytes > 0 {
            return Ok(());
        }
        if self.bytes < 0 {
            let complaint = format!("gets {} bytes more than its phase expects", -self.bytes);
            let last = self.phases[0].arrivals.last().map(|arrival| arrival.0);
            return Err(misuse(actor, self.address, &complaint, last));
        }
        let is_safe =
            |event: Event| order.is_retired(event.time) || self.gathered.follows_any(event);
        if let Some(&(waiter, _)) = self.waits.iter().find(|wait| !is_safe(wait.1)) {
            return Err(self.overtaken(waiter, Some(actor)));
        }
        if let Some(&(late, _)) = self.phases[0].increments.iter().find(|it| !is_safe(it.1)) {
            let complaint = "can end its phase before this raises the pending count: no arrival of \
                that phase follows it";
            return Err(misuse(late, self.address, complaint, Some(actor)));
        }
        self.waits.clear();
        (self.phase, self.pending) = (self.phase + 1, self.expected);
        self.phases.rotate_right(1);
        self.phases[0].arrivals.clear();
        self.phases[0].increments.clear();
        self.phases[0].has_copies = false;
        self.gathered.learn_phases(self.number, self.phase);
        self.completed.clone_from(&self.gathered);
        Ok(())
    }

    fn count_arrivals(&mut self, order: &Order, actor: Actor, count: u64) -> Step {
        if !(1..=self.pending).contains(&count) {
            let Mbarrier { pending, bytes, .. } = self;
            let complaint = format!(
                "gets {count} arrivals in a phase that lacks {pending} arrivals and {bytes} bytes"
            );
            return Err(misuse(actor, self.address, &complaint, None));
        }
        self.pending -= count;
        self.phases[0].arrivals.push((actor, order.event(actor, actor.lane_bit())));
        Ok(())
    }

    fn overtaken(&self, waiter: Actor, other: Option<Actor>) -> Stop {
        let complaint = "can get two phases ahead of a thread that waits for it";
        misuse(waiter, self.address, complaint, other)
    }

    /// How many phases the thread can be sure are complete: by a wait, or by following all arrivals.
    fn known_phases(&self, order: &Order, thread: usize) -> u32 {
        let waited = order.known_phases(thread, self.number).max(self.first_phase);
        let follows = |phase: &Phase| {
            !phase.has_copies
                && phase.arrivals.iter().all(|arrival| order.unordered(arrival.1, thread).is_none())
        };
        let mut unknown = (waited + 1..=self.phase).rev().zip(&self.phases[1..]);
        unknown.find(|(_, phase)| follows(phase)).map_or(waited, |(count, _)| count)
    }
}

impl Mbarriers {
    /// The barrier at an address, whose initialisation must happen before `actor`.
    fn get(&mut self, order: &Order, actor: Actor, address: u64) -> Step<&mut Mbarrier> {
        let barrier = self.by_address.get(&address).map(|&index| &mut self.all[index]);
        let Some(((by, when), barrier)) = barrier.and_then(|it| Some((it.init?, it))) else {
            return Err(misuse(actor, address, "has not been initialised", None));
        };
        if order.unordered(when, actor.thread).is_some() {
            let complaint = "is initialised by another thread, with no barrier between";
            return Err(misuse(actor, address, complaint, Some(by)));
        }
        Ok(barrier)
    }

    pub fn describe(&self, address: u64) -> String {
        let Some(&index) = self.by_address.get(&address) else { return String::new() };
        let Mbarrier { phase, first_phase, pending, expected, bytes, .. } = self.all[index];
        format!(
            "for the mbarrier at shared offset {}, whose phase {} lacks {pending} of {expected} \
             arrivals and {bytes} bytes",
            address - SHARED_BASE,
            phase - first_phase,
        )
    }
}

impl Block<'_> {
    pub(super) fn init_barrier(&mut self, actor: Actor, address: u64, count: u64) -> Step {
        let request =
            Request { actor, access: Access::Write, space: Space::Shared, address, len: 8 };
        request.check_alignment()?;
        let offset = self.shared_offset(request)?;
        if !(1..=MAX_COUNT).contains(&count) {
            return Err(misuse(actor, address, &format!("cannot count {count} arrivals"), None));
        }
        self.ledger.reserve(&self.order, offset, actor).map_err(|hazard| request.hazard(hazard))?;
        let Mbarriers { all, by_address } = &mut self.roles.mbarriers;
        let index = *by_address.entry(address).or_insert(all.len());
        let (phase, observed) = all.get(index).map_or((0, 0), |old| (old.phase, old.observed));
        let barrier = Mbarrier {
            address,
            number: CLUSTER_NAMED_BARRIERS + index,
            init: Some((actor, self.order.event(actor, actor.lane_bit()))),
            expected: count,
            pending: count,
            bytes: 0,
            first_phase: phase,
            phase,
            observed,
            phases: Default::default(),
            waits: Vec::new(),
            gathered: Clock::default(),
            completed: Clock::default(),
        };
        match all.get_mut(index) {
            Some(old) => *old = barrier,
            None => all.push(barrier),
        }
        Ok(())
    }

    /// Only an arrival that names the cluster may reach another block's mbarrier.
    pub(super) fn check_own(&self, actor: Actor, address: u64) -> Step {
        match self.grid.ranks() > 1
            && address / SHARED_WINDOW * SHARED_WINDOW != self.grid.window(actor)
        {
            true => Err(misuse(actor, address, "is another block's", None)),
            false => Ok(()),
        }
    }

    pub(super) fn invalidate(&mut self, actor: Actor, address: u64) -> Step {
        self.roles.mbarriers.get(&self.order, actor, address)?.init = None;
        self.ledger.free((address - SHARED_BASE) as usize);
        Ok(())
    }

    pub(super) fn arrive(
        &mut self,
        actor: Actor,
        address: u64,
        count: Option<u64>,
        bytes: u64,
    ) -> Step {
        let barrier = self.roles.mbarriers.get(&self.order, actor, address)?;
        barrier.bytes += bytes as i64;
        if barrier.bytes > MAX_COUNT as i64 {
            return Err(misuse(actor, address, &format!("cannot expect {bytes} more bytes"), None));
        }
        if let Some(count) = count {
            barrier.count_arrivals(&self.order, actor, count)?;
            self.order.release(actor, actor.lane_bit(), &mut barrier.gathered)?;
        }
        self.roles.has_signalled = true;
        barrier.settle(&self.order, actor)
    }

    /// Makes the current phase track the thread's earlier `cp.async`.
    pub(super) fn arrive_after_copies(
        &mut self,
        actor: Actor,
        address: u64,
        increments: bool,
    ) -> Step {
        let barrier = self.roles.mbarriers.get(&self.order, actor, address)?;
        barrier.phases[0].has_copies = true;
        let issue = self.order.event(actor, actor.lane_bit());
        self.order.release_copies(actor, &mut barrier.gathered)?;
        if increments {
            // The increment and its arrival cancel, so the phase cannot end here.
            barrier.phases[0].increments.push((actor, issue));
            return Ok(());
        }
        barrier.count_arrivals(&self.order, actor, 1)?;
        self.order.release_progress(actor, &mut barrier.gathered);
        self.roles.has_signalled = true;
        barrier.settle(&self.order, actor)
    }

    /// The end of a copy that is issued now and completes on the barrier.
    pub(super) fn end_of_copy(&mut self, actor: Actor, address: u64) -> Step<End> {
        let barrier = self.roles.mbarriers.get(&self.order, actor, address)?;
        if let Some((by, when)) = barrier.init
            && self.order.unfenced(AsyncFence::MbarrierInit, when, actor.thread).is_some()
        {
            let message = "the TMA load's mbarrier was initialised with no `fence.mbarrier_init` or \
                `fence.proxy.async` after it";
            return Err(actor.fault(FaultKind::MissingProxyFence, message, Some(by)));
        }
        Ok(End::Phase { barrier: barrier.number, phase: barrier.phase })
    }

    /// Counts a copy's bytes.
    pub(super) fn complete_copy(&mut self, actor: Actor, address: u64, bytes: u64) -> Step {
        let barrier = self.roles.mbarriers.get(&self.order, actor, address)?;
        barrier.bytes -= bytes as i64;
        barrier.phases[0].has_copies = true;
        self.roles.has_signalled = true;
        barrier.settle(&self.order, actor)
    }

    /// Returns whether the lanes go on: because their phases have all ended, or by a time-out.
    pub(super) fn try_wait(
        &mut self,
        warp: &mut Warp<'_>,
        issue @ (pc, lanes): Issue,
        dst: Destination,
        address: Address,
        parity_slot: Slot,
    ) -> Step<bool> {
        let (registers, base_slot) = (&warp.registers, address.base);
        let addresses = Requests::new(registers, issue, address, Access::Read, 8)?.addresses;
        let parities = registers.defined(parity_slot, lanes, pc, "the parity")?;
        let (mut left, mut passed) = (lanes, [0; WARP_LANES]);
        while left != 0 {
            let (actor, first) = (registers.first_actor(pc, left), left.trailing_zeros() as usize);
            let (address, parity) = (addresses[first], parities[first]);
            let alike = self.order.like_first(actor.warp(), left)
                & registers.lanes_equal(parity_slot, parity)
                & registers.lanes_equal(base_slot, registers.get(base_slot)[first]);
            left &= !alike;
            if parity > 1 {
                let message = format!("a parity is 0 or 1, not {parity}");
                return Err(actor.fault(FaultKind::InvalidOperand, message, None));
            }
            self.check_own(actor, address)?;
            let barrier = self.roles.mbarriers.get(&self.order, actor, address)?;
            let known = barrier.known_phases(&self.order, actor.thread);
            let needed = known + u32::from(u64::from(known - barrier.first_phase) % 2 == parity);
            if barrier.phase > needed {
                let last = barrier.phases[1].arrivals.last().map(|arrival| arrival.0);
                return Err(barrier.overtaken(actor, last));
            }
            if barrier.phase == needed {
                self.order.acquire(actor.warp(), alike, &barrier.completed);
                barrier.observed = barrier.phase;
                barrier.waits.retain(|wait| (wait.1.warp, wait.1.lanes) != (actor.warp(), alike));
                barrier.waits.push((actor, self.order.event(actor, alike)));
                each_lane(alike).for_each(|lane| passed[lane] = 1);
            } else if warp.timed_out & alike == 0 {
                return Ok(false);
            }
        }
        warp.timed_out &= !lanes;
        warp.registers.set(dst, lanes, &passed, Undefined::NONE);
        Ok(true)
    }

    pub(super) fn check_loads_finished(&self) -> Step {
        let all = &self.roles.mbarriers.all;
        let is_unseen = |end| match end {
            End::Phase { barrier, phase } => {
                all[barrier - CLUSTER_NAMED_BARRIERS].observed <= phase
            }
            _ => false,
        };
        self.ledger.find(Effect::TensorLoadWrite, is_unseen).map_or(Ok(()), |load| {
            let message = "the block exits, and no thread has waited for this TMA load";
            Err(load.fault(FaultKind::CopyInFlight, message, None))
        })
    }
}
