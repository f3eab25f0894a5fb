//! Replays a plan that keeps coming back as a graph.
//!
//! A graph has fixed addresses, while each step has new arrays. So a plan keeps a few *sets* of outputs, and writes
//! one that nothing else holds any more. A step that feeds its outputs back thus alternates between two sets and two
//! graphs, and copies nothing.
//!
//! | An array | Is |
//! |---|---|
//! | An input that is in a set, or was there the last time | Read where it is |
//! | Any other input, such as a new batch | Copied to the graph's own |
//! | An output that its user keeps for long, such as each step's loss | Copied from the set |

use super::plan::{Plan, Slots};
use crate::fuse::Listing;
use crate::graph::Stored;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use tile::dynamic::Array;
use tile::{ErrorKind, Graph, Result};

/// The first runs compile and tune, and show which inputs stay.
const RUNS_WITHOUT_GRAPH: usize = 2;
const MAX_SETS: usize = 3;
const MAX_GRAPHS: usize = 4;
/// A capture costs as much as several runs, so after the first few there is one in so many runs at most.
const RUNS_FOR_CAPTURE: usize = 16;
const FIRST_CAPTURES: usize = 8;

struct Replay {
    graph: Graph,
    /// Each input, and whether it is the graph's own.
    inputs: Vec<(Array, bool)>,
    set: usize,
}

#[derive(Default)]
pub struct Replays {
    replays: Vec<Replay>,
    sets: Vec<Vec<Arc<Stored>>>,
    /// The outputs that are copied, by position.
    copied: Vec<usize>,
    last_inputs: Vec<Weak<Stored>>,
    /// The user's numbers on the device, and what they are.
    table: Option<(Array, Vec<u64>)>,
    runs: usize,
    captures: usize,
    /// Whether one of its kernels cannot be part of a graph.
    is_refused: bool,
}

fn is_free(output: &Arc<Stored>) -> bool {
    Arc::strong_count(output) == 1 && !output.is_lent.load(Relaxed)
}

impl Replays {
    pub fn run(
        &mut self,
        plan: &Plan,
        listing: &Listing,
        leaves: &[&Arc<Stored>],
    ) -> Result<Vec<Arc<Stored>>> {
        self.update_table(plan, listing)?;
        let is_in_set = |leaf| self.sets.iter().flatten().any(|it| Arc::ptr_eq(it, leaf));
        let was_there = |at: usize| {
            self.last_inputs.get(at).is_some_and(|it| it.as_ptr() == Arc::as_ptr(leaves[at]))
        };
        let is_at_hand =
            |at: usize| self.replays.iter().any(|it| it.inputs[at].0.is_same(&leaves[at].array));
        let stays = Vec::from_iter(
            (0..leaves.len()).map(|at| is_at_hand(at) || was_there(at) || is_in_set(leaves[at])),
        );
        self.last_inputs = leaves.iter().map(|leaf| Arc::downgrade(leaf)).collect();
        self.runs += 1;

        let suits = |replay: &Replay| {
            let mut inputs = replay.inputs.iter().zip(leaves).zip(&stays);
            inputs.all(
                |(((own, is_copy), leaf), &stays)| {
                    if *is_copy { !stays } else { own.is_same(&leaf.array) }
                },
            ) && self.sets[replay.set].iter().all(is_free)
        };
        let mut found = self.replays.iter().position(suits);
        let may_capture = self.runs > RUNS_WITHOUT_GRAPH
            && self.captures < FIRST_CAPTURES + self.runs / RUNS_FOR_CAPTURE;
        if found.is_none() && may_capture && !self.is_refused {
            match self.capture(plan, listing, leaves, &stays) {
                Ok(()) => found = Some(self.replays.len() - 1),
                Err(error)
                    if matches!(error.kind(), ErrorKind::Capture | ErrorKind::OutOfMemory) =>
                {
                    (self.is_refused, self.replays, self.sets) = (true, Vec::new(), Vec::new());
                }
                Err(error) => return Err(error),
            }
        }
        let Some(Replay { graph, inputs, set }) = found.map(|at| &self.replays[at]) else {
            return plan.run_once(listing, leaves, self.table.as_ref().map(|it| &it.0));
        };
        for ((own, _), leaf) in inputs.iter().zip(leaves).filter(|it| it.0.1) {
            own.copy_from(&plan.device, &leaf.array)?;
        }
        graph.launch(&plan.device)?;
        let mut outputs = self.sets[*set].clone();
        for &at in &self.copied {
            let copy = plan.allocate(plan.outputs[at])?;
            copy.copy_from(&plan.device, &outputs[at].array)?;
            outputs[at] = Stored::new(copy);
        }
        Ok(outputs)
    }

    fn update_table(&mut self, plan: &Plan, listing: &Listing) -> Result<()> {
        let bits = plan.table(listing);
        match &mut self.table {
            Some((table, known)) if *known != bits => {
                known.clear();
                table.typed::<u64>()?.view_mut::<1>()?.copy_from(&bits)?;
                *known = bits;
            }
            None if !bits.is_empty() => {
                self.table = Some((plan.device.upload(&bits, [bits.len()])?.into(), bits))
            }
            _ => {}
        }
        Ok(())
    }

    fn free_set(&mut self, plan: &Plan) -> Result<usize> {
        if let Some(set) = self.sets.iter().position(|set| set.iter().all(is_free)) {
            return Ok(set);
        } else if self.sets.len() == MAX_SETS {
            let is_kept = |&at: &usize| self.sets.iter().all(|set| !is_free(&set[at]));
            self.copied.extend(Vec::from_iter((0..plan.outputs.len()).filter(is_kept)));
            (self.replays, self.sets) = (Vec::new(), Vec::new());
        }
        self.sets.push(
            plan.outputs
                .iter()
                .map(|&slot| plan.allocate(slot).map(Stored::new))
                .collect::<Result<_>>()?,
        );
        Ok(self.sets.len() - 1)
    }

    fn capture(
        &mut self,
        plan: &Plan,
        listing: &Listing,
        leaves: &[&Arc<Stored>],
        stays: &[bool],
    ) -> Result<()> {
        self.captures += 1;
        let (set, mut inputs) = (self.free_set(plan)?, Vec::new());
        let mut slots: Slots = vec![None; plan.slots.len()];
        for ((&slot, leaf), &stays) in plan.leaves.iter().zip(leaves).zip(stays) {
            let input = if stays { leaf.array.clone() } else { plan.allocate(slot)? };
            inputs.push((slots[slot].insert(input).clone(), !stays));
        }
        plan.outputs
            .iter()
            .zip(&self.sets[set])
            .for_each(|(&slot, output)| slots[slot] = Some(output.array.clone()));
        let table = self.table.as_ref().map(|it| &it.0);
        let graph =
            plan.device.capture(|| plan.launch(listing, &mut slots, table, Some(Vec::new())))?;
        self.replays.drain(..(self.replays.len() + 1).saturating_sub(MAX_GRAPHS));
        self.replays.push(Replay { graph, inputs, set });
        Ok(())
    }
}
