//! The autotuner: which configuration a launch uses when none is pinned.
//!
//! Trials write to copies of the mutable tensors, so the user's own are only ever read. A
//! configuration that cannot be built is skipped; a fault of the device stops the tuning.

mod candidates;
mod sweep;
mod timing;
mod trial;

pub(crate) use sweep::sweep;
pub use sweep::{Sweep, SweepRow};

use crate::bind::Bound;
use crate::cache::Key;
use crate::definition::ShowConfig;
use crate::error::fail;
use crate::execute::Job;
use crate::operands::Operands;
use crate::stream::Engine;
use crate::{ErrorKind, Result, Stream, environment, graph, lock};
use candidates::{Candidate, State};
use std::time::Instant;
use timing::Effort;

/// A configuration, and its job unless the grid is empty.
type Selected = (&'static [usize], Option<Job<'static>>);

/// The first configuration that `keep` accepts.
pub(crate) fn first_kept(bound: &Bound) -> Result<&'static [usize]> {
    let configs = bound.definition().configs()?;
    match configs.iter().find(|config| bound.evaluate(config).keep) {
        Some(config) => Ok(config),
        None => fail!(Argument, "`keep` rejects every configuration"),
    }
}

/// Looks up the winner for these arguments, or tunes, and fills in the operands.
#[inline]
pub(crate) fn select(bound: &Bound, stream: &Stream, operands: &mut Operands) -> Result<Selected> {
    let configs = bound.definition().configs()?;
    let default = bound.evaluate(&configs[0]);
    if configs.len() == 1 && default.keep {
        return Ok((&configs[0], bound.job(stream, &configs[0], &default, operands)?));
    }
    let mut key = Key::default();
    key.of_winner(bound, stream.id(), &default);
    match remembered(bound, stream, &key, operands)? {
        Some(selected) => Ok(selected),
        None => tune(bound, stream, &key, operands),
    }
}

/// The first winner for this key that suits these arguments, which the key need not capture wholly.
#[inline]
fn remembered(
    bound: &Bound,
    stream: &Stream,
    key: &Key,
    operands: &mut Operands,
) -> Result<Option<Selected>> {
    let definition = bound.definition();
    for winner in definition.cache.winners.get(key).unwrap_or_default() {
        let config = &definition.configs()?[winner];
        let evaluated = bound.evaluate(config);
        if evaluated.keep {
            match bound.job(stream, config, &evaluated, operands) {
                Ok(job) => return Ok(Some((config, job))),
                Err(error) if error.is_about_the_device() => return Err(error),
                Err(_) => {}
            }
        }
    }
    Ok(None)
}

#[cold]
fn tune(bound: &Bound, stream: &Stream, key: &Key, operands: &mut Operands) -> Result<Selected> {
    let definition = bound.definition();
    let _tuning = lock(&definition.cache.tuning);
    if let Some(selected) = remembered(bound, stream, key, operands)? {
        return Ok(selected);
    }
    let _span = crate::profile::tuning(definition.name, stream);
    let (start, configs) = (Instant::now(), definition.configs()?);
    let mut candidates = candidates::trace(bound, stream)?;
    // The first that could be launched says whether there is any work.
    let first = candidates.iter().position(|c| matches!(c.state, State::Empty | State::Traced(_)));
    if let Some(empty) = first.filter(|&first| matches!(candidates[first].state, State::Empty)) {
        return Ok((&configs[empty], None));
    }
    if graph::is_capturing() && first.is_some() {
        fail!(
            Capture,
            "it has not been tuned for arguments like these, and tuning cannot be part of a graph: \
             launch or `prepare` it before `capture`, or pin a configuration"
        );
    }

    let is_sim = matches!(stream.engine, Engine::Sim(_));
    candidates::build(bound, stream, &mut candidates, is_sim)?;
    let ready =
        candidates.iter().filter_map(Candidate::job).map(|job| std::ptr::from_ref(job.program));
    let has_choice = ready.clone().min() != ready.max();
    let trusted =
        !has_choice || is_sim || timing::time(bound, stream, &mut candidates, Effort::Choose)?;

    // Untimed ones are equal, and the first of equals is taken.
    let ready = candidates.iter().enumerate().filter(|(_, candidate)| candidate.job().is_some());
    let Some((winner, candidate)) = ready.min_by_key(|(_, candidate)| candidate.time) else {
        return Err(candidates::none_fits(definition, &candidates));
    };
    if trusted {
        definition.cache.winners.update(key, |winners| {
            winners.unwrap_or_default().into_iter().chain([winner]).collect()
        });
    }
    for skipped in &candidates {
        let config = ShowConfig(definition.fields, skipped.config);
        if let State::Failed(error) = &skipped.state
            && (environment::logs(definition.name)
                || matches!(error.kind(), ErrorKind::Internal | ErrorKind::Device))
        {
            eprintln!("tile: the tuner skipped {config} of `{}`: {error}", definition.name);
        }
    }
    if environment::logs(definition.name) {
        eprintln!(
            "tile: tuned `{}` for key {:?} on {} in {:.1} ms: {}",
            definition.name,
            bound.evaluate(&configs[0]).key,
            stream.id(),
            start.elapsed().as_secs_f64() * 1e3,
            ShowConfig(definition.fields, candidate.config)
        );
    }
    operands.clone_from(&candidate.operands);
    Ok((&configs[winner], candidate.job()))
}
