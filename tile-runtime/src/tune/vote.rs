//! Sorts candidates into camps whose outputs agree, and finds the majority.
//!
//! Camps may differ only in rounding that the outputs' size does not explain, as when a sum cancels.
//! So before any candidate is outvoted, the noise of the outputs is measured, and the camps that lie
//! within it are joined.

use super::candidates::{Candidate, State};
use super::compare::{Noise, Rules, Sample};
use super::trial::Bench;
use crate::backend::execute::Job;
use crate::compile::variant::Spills;
use crate::error::fail;
use crate::kernel::definition::{Definition, ShowConfig};
use crate::{Result, Stream};
use std::cmp::Reverse;

/// The noise is the median of so many camps' own, so that a wrong camp neither hides nor inflates it.
const PROBED_CAMPS: usize = 3;

/// What the votes of one race share. A voter is a position in `candidates`.
pub(super) struct Jury<'a, 'b> {
    definition: &'a Definition,
    bench: &'a Bench<'b>,
    stream: &'a Stream,
    candidates: &'a [Candidate],
    rules: Rules,
    /// Whether the first voter is an earlier winner, whose output is taken to be right.
    first_leads: bool,
}

impl<'a, 'b> Jury<'a, 'b> {
    pub(super) fn new(
        definition: &'a Definition,
        bench: &'a Bench<'b>,
        stream: &'a Stream,
        candidates: &'a [Candidate],
        first_leads: bool,
    ) -> Self {
        let kernels = candidates.iter().filter_map(|candidate| match candidate.state {
            State::Built(traced, _) => Some(&traced.variant.kernel),
            _ => None,
        });
        let rules = Rules::new(definition, &Vec::from_iter(kernels));
        Jury { definition, bench, stream, candidates, rules, first_leads }
    }

    /// The span of the largest output that is compared.
    pub(super) fn compared_bytes(&self) -> usize {
        self.bench.compared_bytes(&self.rules)
    }

    /// Runs a job in a voter's place, from the user's values, and says whether its assertions held.
    fn run(&self, voter: usize, job: Job<'static>) -> Result<bool> {
        let candidate = &self.candidates[voter];
        self.bench.reset(true)?;
        let held = self.bench.check(&self.bench.trial(candidate, job), None);
        held.map_err(|error| candidate.blame(self.definition, error))
    }
}

struct Camp {
    /// That of its first voter.
    output: Vec<Sample>,
    voters: Vec<usize>,
}

pub(super) struct Vote<'a, 'b> {
    jury: &'a Jury<'a, 'b>,
    /// How much of each output is compared.
    most_bytes: usize,
    camps: Vec<Camp>,
    noise: Noise,
}

impl<'a, 'b> Vote<'a, 'b> {
    pub(super) fn new(jury: &'a Jury<'a, 'b>, most_bytes: usize) -> Self {
        Vote { jury, most_bytes, camps: Vec::new(), noise: Noise::new() }
    }

    /// For the candidate that has just run.
    pub(super) fn cast(&mut self, voter: usize) -> Result<()> {
        let output = self.sample()?;
        self.join(Camp { output, voters: vec![voter] });
        Ok(())
    }

    /// A candidate whose assertion fails has no vote. Its launch will report that, if it wins.
    pub(super) fn run_and_cast(&mut self, voter: usize) -> Result<()> {
        let Some(job) = self.jury.candidates[voter].job() else { return Ok(()) };
        if self.jury.run(voter, job)? { self.cast(voter) } else { Ok(()) }
    }

    fn sample(&self) -> Result<Vec<Sample>> {
        self.jury.bench.sample(&self.jury.rules, self.most_bytes)
    }

    fn difference(&self, camp: &Camp, other: &Camp) -> Option<String> {
        self.jury.rules.difference(&camp.output, &other.output, &self.noise)
    }

    fn join(&mut self, new: Camp) {
        match self.camps.iter().position(|camp| self.difference(&new, camp).is_none()) {
            Some(at) => self.camps[at].voters.extend(new.voters),
            None => self.camps.push(new),
        }
    }

    /// Puts the leading camp first. Of equals, the earlier leads.
    fn rank(&mut self) {
        let fixed = usize::from(self.jury.first_leads).min(self.camps.len());
        self.camps[fixed..].sort_by_key(|camp| Reverse(camp.voters.len()));
    }

    pub(super) fn count(&mut self) -> Result<Verdict<'a, 'b>> {
        self.rank();
        if self.camps.len() > 1 {
            self.noise = self.measure_noise()?;
            std::mem::take(&mut self.camps).into_iter().for_each(|camp| self.join(camp));
            self.rank();
        }
        let mut dissent = Vec::new();
        for camp in self.camps.iter().skip(1) {
            let difference = self.difference(camp, &self.camps[0]).unwrap_or_default();
            dissent.extend(camp.voters.iter().map(|&voter| (voter, difference.clone())));
        }
        let leaders = self.camps.first().map(|camp| camp.voters.clone()).unwrap_or_default();
        Ok(Verdict { jury: self.jury, leaders, dissent })
    }

    /// Runs the leading camps' first voters again with perturbed sums.
    fn measure_noise(&self) -> Result<Noise> {
        let (jury, mut measured) = (self.jury, Vec::new());
        for Camp { output, voters } in &self.camps {
            let State::Built(traced, job) = jury.candidates[voters[0]].state else { continue };
            let twin = traced
                .variant
                .perturbed()
                .and_then(|twin| twin.build(jury.stream, Spills::Accepted, || {}));
            let program = match twin {
                Ok(program) => program,
                Err(error) if error.is_about_the_device() => return Err(error),
                // It needs more registers and shared memory than the candidate.
                Err(_) => continue,
            };
            if jury.run(voters[0], Job::new(program, job.grid))? {
                measured.push(jury.rules.noise(output, &self.sample()?));
            }
            if measured.len() == PROBED_CAMPS {
                break;
            }
        }
        let lower_median = |window: usize| {
            let mut all = Vec::from_iter(measured.iter().map(|noise| noise[window]));
            all.sort_by(f64::total_cmp);
            all[(all.len() - 1) / 2]
        };
        Ok((0..measured.first().map_or(0, Vec::len)).map(lower_median).collect())
    }
}

/// The leading camp, and each voter outside it with a place where its output differs.
pub(super) struct Verdict<'a, 'b> {
    jury: &'a Jury<'a, 'b>,
    leaders: Vec<usize>,
    dissent: Vec<(usize, String)>,
}

impl Verdict<'_, '_> {
    pub(super) fn is_unanimous(&self) -> bool {
        self.dissent.is_empty()
    }

    /// The dissenters. It is an error if the leaders are neither a majority nor an earlier winner's camp.
    pub(super) fn outvoted(self) -> Result<Vec<(usize, String)>> {
        let Jury { definition, candidates, first_leads, .. } = *self.jury;
        if self.is_unanimous() || first_leads || self.leaders.len() > self.dissent.len() {
            return Ok(self.dissent);
        }
        let show = |at: usize| ShowConfig(definition.fields, &candidates[at].config);
        let line =
            |(voter, difference): &(usize, String)| format!("\n  {}: {difference}", show(*voter));
        fail!(
            Disagreement,
            "its configurations give different outputs, and none has a majority. If that is meant, add \
             `ignore = [tensor]`, `tolerance = ..` or `compare = false` to `#[tile::autotune]`. \
             Against {}:{}",
            show(self.leaders[0]),
            String::from_iter(self.dissent.iter().map(line))
        )
    }
}
