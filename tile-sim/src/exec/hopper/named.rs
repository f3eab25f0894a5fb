//! Named barriers: `bar.sync`, `bar.arrive` and `bar.red` for a part of the block.
//!
//! A warp counts as 32 threads, however many of its lanes have exited. Whoever arrives must know
//! that the barrier's previous use is over, or the two uses could mix on another schedule.

use rustc_hash::FxHashMap;

use crate::exec::Actor;
use crate::exec::Step;
use crate::exec::block::{Block, Warp};
use crate::exec::collective::tally_votes;
use crate::exec::order::Clock;
use crate::exec::transfer::Issue;
use crate::fault::FaultKind;
use crate::program::WARP_LANES;
use crate::program::hopper::{CLUSTER_NAMED_BARRIERS, NAMED_BARRIERS, NamedBarrier};

#[derive(Default)]
struct Barrier {
    uses: u32,
    /// The arrival that ended the previous use.
    closer: Option<Actor>,
    threads: u64,
    /// Each warp that has arrived, with the lanes that wait.
    arrivals: Vec<(Actor, u32)>,
    ayes: u32,
    voters: u32,
    clock: Clock,
}

#[derive(Clone, Copy)]
enum Wait {
    At(usize),
    Over { ayes: u32, voters: u32 },
}

#[derive(Default)]
pub(super) struct NamedBarriers {
    barriers: [Barrier; CLUSTER_NAMED_BARRIERS],
    /// By warp.
    waits: FxHashMap<usize, Wait>,
}

impl NamedBarriers {
    pub fn describe(&self, warp: usize) -> String {
        let Some(&Wait::At(id)) = self.waits.get(&warp) else { return String::new() };
        let Barrier { arrivals, threads, .. } = &self.barriers[id];
        let id = id % NAMED_BARRIERS;
        format!("for barrier {id}, which has {} of {threads} threads", arrivals.len() * WARP_LANES)
    }
}

impl Block<'_> {
    /// Returns whether the warp goes on.
    pub(super) fn named_barrier(
        &mut self,
        warp: &mut Warp<'_>,
        issue @ (pc, lanes): Issue,
        op: &NamedBarrier,
    ) -> Step<bool> {
        let index = warp.registers.first_actor(pc, lanes).warp();
        if !self.roles.named.waits.contains_key(&index) {
            self.arrive_at_named(warp, issue, op)?;
        }
        let waits = &mut self.roles.named.waits;
        match (waits.get(&index), op.vote) {
            (Some(Wait::At(_)), _) => return Ok(false),
            (Some(&Wait::Over { ayes, voters }), Some(vote)) => {
                warp.registers.broadcast(vote.dst, lanes, tally_votes(vote.vote, ayes, voters));
            }
            _ => {}
        }
        waits.remove(&index);
        Ok(true)
    }

    fn arrive_at_named(
        &mut self,
        warp: &Warp<'_>,
        issue @ (pc, lanes): Issue,
        op: &NamedBarrier,
    ) -> Step {
        let (registers, actor) = (&warp.registers, warp.registers.first_actor(pc, lanes));
        let id = registers.uniform(issue, op.id, "the barrier's number")? as usize;
        let whole = u64::from(self.grid.launch.threads_per_block()).next_multiple_of(32);
        let threads = op.threads.map(|slot| registers.uniform(issue, slot, "the thread count"));
        let threads = threads.transpose()?.unwrap_or(whole);
        if id >= NAMED_BARRIERS || !threads.is_multiple_of(32) || !(1..=whole).contains(&threads) {
            let message = format!("a block of {whole} has no barrier {id} for {threads} threads");
            return Err(actor.fault(FaultKind::InvalidOperand, message, None));
        }
        let NamedBarriers { barriers, waits } = &mut self.roles.named;
        let place = self.grid.locate(actor.thread).0 * NAMED_BARRIERS + id;
        let barrier = &mut barriers[place];
        let misuse = |complaint: &str, other| {
            Err(actor.fault(
                FaultKind::DivergentBarrier,
                format!("barrier {id} {complaint}"),
                other,
            ))
        };
        if let Some(&(other, _)) = barrier.arrivals.first().filter(|_| barrier.threads != threads) {
            return misuse("is given two different thread counts", Some(other));
        }
        if let Some(&(other, _)) = barrier.arrivals.iter().find(|it| it.0.warp() == actor.warp()) {
            return misuse("gets two arrivals of one warp in one use", Some(other));
        }
        if self.order.known_phases(actor.thread, place) < barrier.uses {
            return misuse("gets an arrival that could fall into its previous use", barrier.closer);
        }
        if let Some(vote) = op.vote {
            registers.defined(vote.predicate, lanes, pc, "the barrier's predicate")?;
            barrier.ayes += (registers.lanes_equal(vote.predicate, 1) & lanes).count_ones();
            barrier.voters += lanes.count_ones();
        }
        barrier.threads = threads;
        barrier.arrivals.push((actor, if op.waits { lanes } else { 0 }));
        self.order.release(actor, lanes, &mut barrier.clock)?;
        if op.waits {
            waits.insert(actor.warp(), Wait::At(place));
        }
        if (barrier.arrivals.len() * WARP_LANES) as u64 == threads {
            let next =
                Barrier { uses: barrier.uses + 1, closer: Some(actor), ..Barrier::default() };
            let Barrier { arrivals, ayes, voters, mut clock, .. } =
                std::mem::replace(barrier, next);
            clock.learn_phases(place, barrier.uses);
            for (waiter, lanes) in arrivals.into_iter().filter(|arrival| arrival.1 != 0) {
                self.order.acquire(waiter.warp(), lanes, &clock);
                waits.insert(waiter.warp(), Wait::Over { ayes, voters });
            }
            self.tallies[pc].barriers += 1;
        }
        self.roles.has_signalled = true;
        Ok(())
    }
}
