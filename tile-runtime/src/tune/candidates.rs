//! Takes each configuration as far as it goes: traced, then built.

use crate::backend::cpu::on_own_threads;
use crate::backend::execute::Job;
use crate::backend::operands::Operands;
use crate::compile::variant::{Spills, Variant};
use crate::kernel::bind::Bound;
use crate::kernel::call::Traced;
use crate::kernel::definition::{Definition, ShowConfig, Sizes};
use crate::model::waves::Waves;
use crate::{Error, ErrorKind, Result, Stream};
use rayon::prelude::*;
use std::fmt::Write;
use std::time::Duration;

/// A configuration, for one launch's arguments.
pub(super) struct Candidate {
    pub(super) config: Sizes,
    pub(super) operands: Operands,
    pub(super) state: State,
    pub(super) time: Option<Duration>,
    /// Its time even if it left the race early, after few samples.
    pub(super) rough_time: Option<Duration>,
    /// The range of the middle half of its samples, if it has several.
    pub(super) spread: Option<Duration>,
}

pub(super) enum State {
    /// `keep` does not accept it.
    Rejected,
    /// Its grid is empty.
    Empty,
    Failed(Error),
    Traced(Traced),
    Built(Traced, Job<'static>),
}

impl Candidate {
    /// With `obey_keep` false, it is traced even if `keep` rejects it.
    pub(super) fn trace(
        bound: &Bound,
        stream: &Stream,
        config: &[usize],
        obey_keep: bool,
    ) -> Candidate {
        let (evaluated, mut operands) = (bound.evaluate(config), Operands::default());
        let state = if obey_keep && !evaluated.keep {
            State::Rejected
        } else {
            match bound.specialize(stream, config, &evaluated, &mut operands) {
                Ok(traced) => traced.map_or(State::Empty, State::Traced),
                Err(error) => State::Failed(error),
            }
        };
        Candidate {
            config: config.into(),
            operands,
            state,
            time: None,
            rough_time: None,
            spread: None,
        }
    }

    fn traced(&self) -> Option<Traced> {
        if let State::Traced(traced) = self.state { Some(traced) } else { None }
    }

    pub(super) fn job(&self) -> Option<Job<'static>> {
        if let State::Built(_, job) = self.state { Some(job) } else { None }
    }

    /// The model's view of it, if it was traced for a GPU.
    pub(super) fn waves(&self, stream: &Stream) -> Option<(Traced, Waves)> {
        let (State::Traced(traced) | State::Built(traced, _)) = self.state else { return None };
        let (Traced { variant, grid, .. }, multiprocessors) =
            (traced, stream.gpu_info()?.multiprocessors);
        Some((
            traced,
            Waves::new(variant.demand(), &variant.options, &self.operands, grid, multiprocessors),
        ))
    }

    /// Says that an error is this configuration's.
    pub(super) fn blame(&self, definition: &Definition, error: Error) -> Error {
        error.within(format_args!("trying {}", ShowConfig(definition.fields, &self.config)))
    }
}

/// Traces every configuration that `keep` accepts, or of a huge space its sample.
pub(super) fn trace(bound: &Bound, stream: &Stream) -> Result<Vec<Candidate>> {
    let space = bound.definition().space()?;
    let trace = |config: Sizes| Candidate::trace(bound, stream, &config, true);
    Ok(match space.is_sampled() {
        true => space.kept(bound).map(trace).collect(),
        false => space.list().map(trace).collect(),
    })
}

/// Compiles those that were traced on all cores, ahead of [`build`]. With [`Spills::Refused`], those
/// that would spill badly fail instead, unless no other can run.
pub(super) fn compile(
    bound: &Bound,
    stream: &Stream,
    candidates: &mut [Candidate],
    spills: Spills,
) -> Result<()> {
    let code = |candidate: &Candidate| Some(candidate.traced()?.code());
    let codes = Vec::from_iter(candidates.iter().map(code));
    // A variant keeps its outcome, which `build` collects.
    let outcome = |code: &Option<&'static Variant>| {
        code.map(|code| {
            code.built().unwrap_or_else(|| bound.compile(stream, code, spills)).map(drop)
        })
    };
    let outcomes: Vec<_> =
        match codes.iter().flatten().filter(|code| code.built().is_none()).count() {
            ..=1 => codes.iter().map(outcome).collect(),
            _ => on_own_threads(|| codes.par_iter().with_max_len(1).map(outcome).collect())?,
        };
    if outcomes.contains(&Some(Ok(()))) {
        for (candidate, outcome) in candidates.iter_mut().zip(outcomes) {
            if outcome == Some(Err(Spills::refusal())) {
                candidate.state = State::Failed(Spills::refusal());
            }
        }
    } else if spills == Spills::Refused {
        return compile(bound, stream, candidates, Spills::Accepted);
    }
    Ok(())
}

/// Builds those that were traced; or with `only_first`, until one succeeds.
pub(super) fn build(
    bound: &Bound,
    stream: &Stream,
    candidates: &mut [Candidate],
    only_first: bool,
) -> Result<()> {
    for candidate in candidates {
        let Some(traced) = candidate.traced() else { continue };
        candidate.state = match bound.build(stream, traced) {
            Ok(job) => State::Built(traced, job),
            Err(error) if error.is_about_the_device() => {
                return Err(candidate.blame(bound.definition(), error));
            }
            Err(error) => State::Failed(error),
        };
        if only_first && candidate.job().is_some() {
            break;
        }
    }
    Ok(())
}

/// The error for a launch that no configuration can serve.
pub(super) fn none_fits(definition: &Definition, candidates: &[Candidate]) -> Error {
    let failures =
        Vec::from_iter(candidates.iter().filter_map(|candidate| match &candidate.state {
            State::Failed(error) => Some((&candidate.config, error)),
            _ => None,
        }));
    let mut errors = failures.iter().map(|&(_, error)| error);
    let Some(first) = errors.clone().next() else {
        let rejected = definition.space().map(|space| space.all_rejected());
        return rejected.map_or_else(|error| error, |why| ErrorKind::Argument.error(why));
    };
    if first.kind() != ErrorKind::Limit && errors.clone().all(|error| error == first) {
        return first.clone();
    }
    let mut message = String::from("no configuration can run:");
    for &(config, error) in &failures {
        let _ = write!(message, "\n  {}: {error}", ShowConfig(definition.fields, config));
    }
    errors.find(|error| error.kind() != ErrorKind::Limit).unwrap_or(first).kind().error(message)
}
