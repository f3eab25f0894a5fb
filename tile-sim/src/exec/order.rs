//! Which events of a block happen before which, whatever the schedule.
//!
//! Time advances at each synchronisation, and an event is a thread and a time. A block barrier
//! retires everything before it. A warp barrier joins small clocks within the warp. Named barriers
//! and mbarriers pass vector clocks from those who arrive to those who wait; such a clock also
//! counts the completed phases of each barrier that its holder knows of.
//!
//! The arrival of `cp.async.mbarrier.arrive` passes on less: that its thread's earlier copies are
//! complete, and how far threads have run. It makes no ordinary access visible.

use std::collections::VecDeque;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::race::{Access, Stamp, TIME_BITS};
use super::{Actor, Step, each_lane};
use crate::fault::FaultKind;
use crate::program::WARP_LANES;
use crate::program::hopper::AsyncFence;

/// How many of a warp's latest proxy fences can stand for other threads' accesses. Each holds a clock.
const MAX_RELAYS: usize = 256;

/// What some lanes of one warp did at one time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Event {
    pub warp: usize,
    pub lanes: u32,
    pub time: u32,
}

impl Event {
    fn threads(self) -> impl Iterator<Item = usize> {
        each_lane(self.lanes).map(move |lane| self.warp * WARP_LANES + lane)
    }
}

/// What a thread or a barrier knows of the block's past.
#[derive(Clone, Default)]
pub(super) struct Clock {
    /// For each thread, the time before which its events are known.
    times: Vec<u32>,
    /// For each thread, the time before which the `cp.async` that it issued are complete.
    copies: Vec<u32>,
    /// For each thread, a time that it has reached, although its accesses may not be visible.
    reached: Vec<u32>,
    /// For each barrier, how many phases are complete.
    phases: Vec<u32>,
}

/// A proxy fence as a link in a chain of synchronisation, with what its lanes knew at the time.
struct Relay {
    fence: Event,
    last_block_barrier: u32,
    warp_clock: [u32; WARP_LANES],
    clock: Rc<Clock>,
}

impl Relay {
    fn follows(&self, thread: usize, time: u32) -> bool {
        let is_own_warp = thread / WARP_LANES == self.fence.warp;
        time < self.last_block_barrier
            || (is_own_warp && time < self.warp_clock[thread % WARP_LANES])
            || time < self.clock.time(thread)
    }
}

fn raise(values: &mut Vec<u32>, start: usize, floors: &[u32]) {
    if values.len() < start + floors.len() {
        values.resize(start + floors.len(), 0);
    }
    values[start..].iter_mut().zip(floors).for_each(|(value, &floor)| *value = floor.max(*value));
}

impl Clock {
    fn join(&mut self, other: &Clock) {
        raise(&mut self.times, 0, &other.times);
        raise(&mut self.copies, 0, &other.copies);
        raise(&mut self.reached, 0, &other.reached);
        raise(&mut self.phases, 0, &other.phases);
    }

    pub fn learn_phases(&mut self, barrier: usize, phases: u32) {
        raise(&mut self.phases, barrier, &[phases]);
    }

    fn time(&self, thread: usize) -> u32 {
        self.times.get(thread).copied().unwrap_or(0)
    }

    /// Whether the `cp.async` issued at `copy` are complete.
    pub fn has_copies(&self, copy: Event) -> bool {
        copy.threads().all(|thread| self.copies.get(thread).is_some_and(|&time| copy.time < time))
    }

    /// Whether at least one lane of the event is known to have run past it.
    pub fn follows_any(&self, event: Event) -> bool {
        event.threads().any(|thread| {
            let reached = self.reached.get(thread).copied().unwrap_or(0);
            event.time < reached.max(self.time(thread))
        })
    }
}

#[derive(Default)]
pub(super) struct Order {
    now: u32,
    last_block_barrier: u32,
    /// For each thread, the time before which it is ordered after each lane of its warp. It grows
    /// when a warp barrier first needs it.
    warp_clocks: Vec<[u32; WARP_LANES]>,
    /// What each thread has acquired. Threads that waited together share a clock.
    clocks: Vec<Rc<Clock>>,
    /// Each warp's fences of each kind, oldest first.
    fences: FxHashMap<(usize, AsyncFence), Vec<Event>>,
    /// Each warp's latest proxy fences for each state space, oldest first.
    relays: FxHashMap<(usize, AsyncFence), VecDeque<Relay>>,
}

impl Order {
    pub fn reset(&mut self, threads: usize) {
        (self.now, self.last_block_barrier) = (1, 1);
        self.warp_clocks.clear();
        self.clocks.clear();
        self.clocks.resize(threads.next_multiple_of(WARP_LANES), Rc::default());
        self.fences.clear();
        self.relays.clear();
    }

    fn tick(&mut self, actor: Actor) -> Step {
        self.now += 1;
        if self.now >> TIME_BITS != 0 {
            let message = "the block has passed more barriers than the simulator can tell apart";
            return Err(actor.fault(FaultKind::StepLimit, message, None));
        }
        Ok(())
    }

    /// What `lanes` of the warp of `actor` do now.
    #[inline]
    pub fn event(&self, actor: Actor, lanes: u32) -> Event {
        Event { warp: actor.warp(), lanes, time: self.now }
    }

    #[inline]
    pub fn stamp(&self, actor: Actor, access: Access) -> Stamp {
        Stamp::new(self.now, actor, access)
    }

    /// Gives the threads one clock, which knows all that any of them knew.
    fn pool(&mut self, threads: impl Iterator<Item = usize> + Clone) {
        let Some(first) = threads.clone().next() else { return };
        let (mut pooled, mut latest) = (self.clocks[first].clone(), &self.clocks[first]);
        for clock in threads.clone().map(|thread| &self.clocks[thread]) {
            if !Rc::ptr_eq(clock, latest) {
                Rc::make_mut(&mut pooled).join(clock);
                latest = clock;
            }
        }
        if !Rc::ptr_eq(&pooled, &self.clocks[first]) {
            threads.for_each(|thread| self.clocks[thread] = pooled.clone());
        }
    }

    pub fn pass_block_barrier(&mut self, actor: Actor) -> Step {
        self.tick(actor)?;
        self.last_block_barrier = self.now;
        self.pool(0..self.clocks.len());
        Ok(())
    }

    /// What `lanes` know of their own warp, themselves included.
    fn warp_knowledge(&self, first: usize, lanes: u32) -> [u32; WARP_LANES] {
        let (mut joined, mut latest) = ([0; WARP_LANES], None);
        for clock in each_lane(lanes).filter_map(|lane| self.warp_clocks.get(first + lane)) {
            if latest.replace(clock) != Some(clock) {
                joined
                    .iter_mut()
                    .zip(clock)
                    .for_each(|(joined, &time)| *joined = time.max(*joined));
            }
        }
        each_lane(lanes).for_each(|lane| joined[lane] = self.now);
        joined
    }

    /// Orders `lanes` of the warp of `actor` with each other.
    pub fn pass_warp_barrier(&mut self, actor: Actor, lanes: u32) -> Step {
        self.tick(actor)?;
        let first = actor.warp() * WARP_LANES;
        if self.warp_clocks.len() <= first {
            self.warp_clocks.resize(first + WARP_LANES, [0; WARP_LANES]);
        }
        let joined = self.warp_knowledge(first, lanes);
        each_lane(lanes).for_each(|lane| self.warp_clocks[first + lane] = joined);
        self.pool(each_lane(lanes).map(|lane| first + lane));
        Ok(())
    }

    /// Adds to `clock` all that `lanes` of the warp of `actor` have done or know of.
    pub fn release(&mut self, actor: Actor, lanes: u32, clock: &mut Clock) -> Step {
        self.tick(actor)?;
        let (first, mut left) = (actor.warp() * WARP_LANES, lanes);
        raise(&mut clock.times, first, &self.warp_knowledge(first, lanes));
        while left != 0 {
            clock.join(&self.clocks[first + left.trailing_zeros() as usize]);
            left &= !self.like_first(actor.warp(), left);
        }
        Ok(())
    }

    /// Adds to `clock` that the copies which `actor` has issued are complete.
    pub fn release_copies(&mut self, actor: Actor, clock: &mut Clock) -> Step {
        self.tick(actor)?;
        raise(&mut clock.copies, actor.thread, &[self.now]);
        Ok(())
    }

    /// Adds to `clock` how far `actor` knows threads to have run, but none of their accesses.
    pub fn release_progress(&self, actor: Actor, clock: &mut Clock) {
        let (first, known) = (actor.warp() * WARP_LANES, &self.clocks[actor.thread]);
        raise(&mut clock.reached, first, &self.warp_knowledge(first, actor.lane_bit()));
        raise(&mut clock.reached, 0, &known.times);
        raise(&mut clock.reached, 0, &known.reached);
    }

    /// Whether thread `later` follows an mbarrier phase that tracked the `cp.async` issued at `copy`.
    #[inline]
    pub fn has_observed(&self, copy: Event, later: usize) -> bool {
        self.clocks[later].has_copies(copy)
    }

    /// Whether any thread does.
    pub fn is_observed(&self, copy: Event) -> bool {
        (0..self.clocks.len()).any(|thread| self.has_observed(copy, thread))
    }

    /// Orders what `lanes` of a warp do next after all that `clock` knows.
    pub fn acquire(&mut self, warp: usize, mut lanes: u32, clock: &Clock) {
        while lanes != 0 {
            let alike = self.like_first(warp, lanes);
            let clocks = &mut self.clocks[warp * WARP_LANES..];
            let mut joined = clocks[alike.trailing_zeros() as usize].clone();
            Rc::make_mut(&mut joined).join(clock);
            each_lane(alike).for_each(|lane| clocks[lane] = joined.clone());
            lanes &= !alike;
        }
    }

    /// Those of `lanes` that share the clock of the lowest.
    pub fn like_first(&self, warp: usize, lanes: u32) -> u32 {
        let clocks = &self.clocks[warp * WARP_LANES..];
        let first = &clocks[lanes.trailing_zeros() as usize];
        let alike = each_lane(lanes).filter(|&lane| Rc::ptr_eq(&clocks[lane], first));
        alike.fold(0, |all, lane| all | (1 << lane))
    }

    /// How many phases of a barrier the thread knows to be complete.
    #[inline]
    pub fn known_phases(&self, thread: usize, barrier: usize) -> u32 {
        self.clocks[thread].phases.get(barrier).copied().unwrap_or(0)
    }

    /// Whether every thread is ordered after what happened at `time`.
    #[inline]
    pub fn is_retired(&self, time: u32) -> bool {
        time < self.last_block_barrier
    }

    /// Whether what thread `earlier` did at `time` happens before what thread `later` does now.
    #[inline]
    pub fn precedes(&self, (earlier, time): (usize, u32), later: usize) -> bool {
        let in_warp = |clock: &[u32; WARP_LANES]| time < clock[earlier % WARP_LANES];
        self.is_retired(time)
            || earlier == later
            || (earlier / WARP_LANES == later / WARP_LANES
                && self.warp_clocks.get(later).is_some_and(in_warp))
            || time < self.clocks[later].time(earlier)
    }

    /// A thread of the event that is not ordered before thread `later`.
    #[inline]
    pub fn unordered(&self, event: Event, later: usize) -> Option<usize> {
        event.threads().find(|&thread| !self.precedes((thread, event.time), later))
    }

    pub fn fence(&mut self, actor: Actor, lanes: u32, kinds: &[AsyncFence]) -> Step {
        let fence = self.event(actor, lanes);
        for &kind in kinds {
            self.fences.entry((fence.warp, kind)).or_default().push(fence);
            if let AsyncFence::Proxy(_) = kind {
                self.add_relays(kind, fence);
            }
        }
        self.tick(actor)
    }

    /// Records a proxy fence once for each set of its lanes that know the same.
    fn add_relays(&mut self, kind: AsyncFence, fence: Event) {
        let (first, mut left) = (fence.warp * WARP_LANES, fence.lanes);
        while left != 0 {
            let leader = first + left.trailing_zeros() as usize;
            let warp_clock = self.warp_clocks.get(leader);
            let lanes = each_lane(self.like_first(fence.warp, left))
                .filter(|lane| self.warp_clocks.get(first + lane) == warp_clock)
                .fold(0, |all, lane| all | (1 << lane));
            left &= !lanes;
            let relays = self.relays.entry((fence.warp, kind)).or_default();
            if relays.len() == MAX_RELAYS {
                relays.pop_front();
            }
            relays.push_back(Relay {
                fence: Event { lanes, ..fence },
                last_block_barrier: self.last_block_barrier,
                warp_clock: warp_clock.copied().unwrap_or_default(),
                clock: self.clocks[leader].clone(),
            });
        }
    }

    /// Whether a fence since `time`, which `covers` accepts, happens before thread `later`.
    fn has_relay(
        &self,
        kind: AsyncFence,
        time: u32,
        later: usize,
        covers: impl Fn(&Relay) -> bool,
    ) -> bool {
        // The fence is most often in the warp of `later`, so that is searched first.
        let (own, warps) = (later / WARP_LANES, self.clocks.len() / WARP_LANES);
        let logs = (own..warps).chain(0..own).filter_map(|warp| self.relays.get(&(warp, kind)));
        logs.flat_map(|log| log.iter().rev().take_while(|relay| time <= relay.fence.time)).any(
            |relay @ Relay { fence, .. }| {
                covers(relay)
                    && fence.threads().any(|thread| self.precedes((thread, fence.time), later))
            },
        )
    }

    /// Whether any thread has executed such a fence after the event and before thread `later`.
    pub fn is_fenced_by_any(&self, kind: AsyncFence, event: Event, later: usize) -> bool {
        event.threads().all(|thread| {
            let lane = Event { lanes: 1 << (thread % WARP_LANES), ..event };
            self.unfenced(kind, lane, later).is_none()
                || self.has_relay(kind, event.time, later, |it| it.follows(thread, event.time))
        })
    }

    /// Whether any thread has executed such a fence after it observed the `cp.async` issued at
    /// `copy`, and before thread `later`.
    pub fn is_copy_fenced(&self, kind: AsyncFence, copy: Event, later: usize) -> bool {
        self.has_relay(kind, copy.time, later, |relay| relay.clock.has_copies(copy))
    }

    /// A thread of the event that has not executed such a fence between it and thread `later`.
    pub fn unfenced(&self, kind: AsyncFence, event: Event, later: usize) -> Option<usize> {
        let fences = self.fences.get(&(event.warp, kind)).map_or(&[][..], Vec::as_slice);
        let mut left = event.lanes;
        for fence in &fences[fences.partition_point(|fence| fence.time < event.time)..] {
            let late = self.unordered(Event { lanes: fence.lanes & left, ..*fence }, later);
            left &= !fence.lanes;
            if late.is_some() || left == 0 {
                return late;
            }
        }
        Some(event.warp * WARP_LANES + left.trailing_zeros() as usize)
    }
}
