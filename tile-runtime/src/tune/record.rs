//! What the disk cache holds of a tuning: the winners, and the candidates that they were chosen from.
//!
//! A winner counts only while it is still a candidate and traces to the IR that was timed.

use super::candidates::{Candidate, State};
use super::search::Found;
use super::subject::Subject;
use crate::Stream;
use crate::files::disk::{Digest, Slot, digest};
use crate::kernel::bind::Bound;
use crate::kernel::cache::{Finalist, Setting};
use crate::kernel::definition::Sizes;
use crate::kernel::space::Space;
use std::collections::BTreeSet;
use tile_ir::Kernel;

/// A configuration, the digest of its kernel, its rivals, and what it was timed on.
type Winner = (Vec<usize>, Digest, Vec<Finalist>, Option<Setting>);

#[derive(Default)]
pub(super) struct Record {
    slot: Option<Slot>,
    setting: Option<Setting>,
    /// There are several where one does not suit every launch.
    winners: Vec<Winner>,
    pub(super) considered: BTreeSet<Vec<usize>>,
}

/// Leaves out where the source is, so that an edit above a kernel does not tune it again.
pub(super) fn meaning(kernel: &Kernel) -> Digest {
    let insts = kernel.insts.iter().map(|(_, inst)| (&inst.op, &inst.args, &inst.regions));
    let Kernel { signature, grid, fast_math, values, regions, .. } = kernel;
    digest((signature, grid, fast_math, values, regions, Vec::from_iter(insts)))
}

impl Record {
    /// It is empty unless the cache has one.
    pub(super) fn load(
        bound: &Bound,
        stream: &Stream,
        subject: &Subject,
        setting: Option<Setting>,
    ) -> Record {
        let definition = bound.definition();
        let fields = Vec::from_iter(definition.fields.iter().map(|field| field.name));
        let checks =
            (definition.compare, definition.ignored, definition.tolerance.map(f64::to_bits));
        let straddling = setting.map(|it| it.straddling);
        let slot = Slot::of(("winners", fields, checks, subject, straddling, stream.toolchain()));
        let content = slot.as_ref().and_then(Slot::read);
        let found = content.and_then(|content| serde_json::from_slice(&content).ok());
        let (winners, considered) = found.unwrap_or_default();
        Record { slot, setting, winners, considered }
    }

    /// The first winner that suits these arguments. It forgets all if the kernel has been edited, or
    /// if a winner is no longer a candidate.
    pub(super) fn winner(
        &mut self,
        bound: &Bound,
        stream: &Stream,
        space: &Space,
    ) -> Option<(&[usize], &[Finalist])> {
        for at in 0..self.winners.len() {
            let (config, timed, _, setting) = &self.winners[at];
            if !self.suits(*setting) {
                continue;
            }
            let trace = || Candidate::trace(bound, stream, config, true).state;
            match space.contains(config).then(trace) {
                Some(State::Traced(traced)) if meaning(&traced.variant.kernel) == *timed => {
                    let (config, _, finalists, _) = &mut self.winners[at];
                    finalists.retain(|finalist| space.contains(&finalist.config));
                    return Some((config, finalists));
                }
                None | Some(State::Traced(_)) => {
                    self.winners.clear();
                    self.considered.clear();
                    return None;
                }
                Some(_) => {}
            }
        }
        None
    }

    fn suits(&self, timed_in: Option<Setting>) -> bool {
        self.setting.zip(timed_in).is_none_or(|(here, there)| here.is_like(there))
    }

    /// Adds a winner among `considered`, in the place of the one that it beat.
    pub(super) fn save(
        mut self,
        Found { winner, finalists, .. }: &Found,
        beaten: Option<&[usize]>,
        considered: &[Sizes],
    ) {
        let place = (self.winners.iter())
            .position(|(config, .., setting)| Some(&config[..]) == beaten && self.suits(*setting));
        let (Some(slot), State::Built(traced, _)) = (self.slot, &winner.state) else { return };
        let timed = meaning(&traced.variant.kernel);
        let new = (winner.config.to_vec(), timed, finalists.clone(), self.setting);
        match place {
            Some(place) => self.winners[place] = new,
            None => self.winners.push(new),
        }
        self.considered.extend(considered.iter().map(|config| config.to_vec()));
        if let Ok(content) = serde_json::to_vec(&(self.winners, self.considered)) {
            slot.write(&content);
        }
    }
}
