//! The autotuner: which configuration a launch uses when none is pinned.
//!
//! A winner comes from the first of: this process's memory, the installed tuning `file`, a `record`
//! in the disk cache, or a `search`. Trials leave the user's tensors as they were. A configuration
//! that cannot be built, or whose output is outvoted, is skipped; a fault of the device stops it all.

mod candidates;
mod compare;
mod file;
mod format;
mod record;
mod search;
mod subject;
mod sweep;
mod timing;
mod trial;

pub(crate) use sweep::sweep;
pub use sweep::{Sweep, SweepRow};

pub use file::{OnMiss, Tuning};
pub(crate) use subject::bucket;

use crate::bind::Bound;
use crate::cache::Key;
use crate::definition::ShowConfig;
use crate::error::fail;
use crate::execute::Job;
use crate::operands::Operands;
use crate::{Result, Stream, environment, graph, lock};
use candidates::{Candidate, State};
use record::Record;
use std::time::Instant;
use subject::Subject;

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
    for config in bound.definition().cache.winners.get(key).unwrap_or_default() {
        match attempt(bound, stream, config, operands) {
            Ok(job) => return Ok(Some((config, job))),
            Err(error) if error.is_about_the_device() => return Err(error),
            Err(_) => {}
        }
    }
    Ok(None)
}

#[inline]
fn attempt(
    bound: &Bound,
    stream: &Stream,
    config: &[usize],
    operands: &mut Operands,
) -> Result<Option<Job<'static>>> {
    let evaluated = bound.evaluate(config);
    if !evaluated.keep {
        fail!(Argument, "`keep` rejects it");
    }
    bound.job(stream, config, &evaluated, operands)
}

#[cold]
fn tune(bound: &Bound, stream: &Stream, key: &Key, operands: &mut Operands) -> Result<Selected> {
    let definition = bound.definition();
    let _tuning = lock(&definition.cache.tuning);
    if let Some(selected) = remembered(bound, stream, key, operands)? {
        return Ok(selected);
    }
    // The first that could be launched says whether there is any work.
    let configs = definition.configs()?;
    let mut traced = configs.iter().map(|config| Candidate::trace(bound, stream, config, true));
    match traced.find(|candidate| matches!(candidate.state, State::Empty | State::Traced(_))) {
        None => return Err(candidates::none_fits(definition, &candidates::trace(bound, stream)?)),
        Some(Candidate { config, state: State::Empty, .. }) => return Ok((config, None)),
        Some(_) => {}
    }
    let subject = Subject::of(bound, stream, &bound.evaluate(&configs[0]));
    let (config, trusted) = match shipped(bound, stream, &subject, operands)? {
        Some(config) => (config, true),
        None => choose(bound, stream, &subject, operands)?,
    };
    if trusted {
        definition.cache.winners.update(key, |winners| {
            winners.unwrap_or_default().into_iter().chain([config]).collect()
        });
    }
    Ok((config, attempt(bound, stream, config, operands)?))
}

/// The winner that the installed file gives, if any. It is an error if that gives none and is frozen.
fn shipped(
    bound: &Bound,
    stream: &Stream,
    subject: &Subject,
    operands: &mut Operands,
) -> Result<Option<&'static [usize]>> {
    let (definition, Some(installed)) = (bound.definition(), file::installed()) else {
        return Ok(None);
    };
    let (mut chosen, mut refusals) = (None, Vec::new());
    for choice in installed.choices(definition, &definition.configs()?[0], subject) {
        let Ok(config) = choice.map_err(|why| refusals.push(why)) else { continue };
        let why = match attempt(bound, stream, &config, operands) {
            Ok(Some(_)) => {
                chosen = Some(&*config.leak());
                break;
            }
            Ok(None) => "its grid is empty".into(),
            Err(error) if error.is_about_the_device() => return Err(error),
            Err(error) => error.to_string(),
        };
        refusals.push(format!(
            "its entry with {} cannot run: {why}",
            ShowConfig(definition.fields, &config)
        ));
    }
    if chosen.is_none() && installed.on_miss != OnMiss::Tune {
        let Subject { card, arguments, constants, layouts, key, .. } = subject;
        let refusals = String::from_iter(refusals.iter().map(|why| format!("\n  {why}")));
        fail!(
            Untuned,
            "tuning is frozen, and the tuning file has no winner for it with card = {card:?}, arguments = \
             {arguments:?}, constants = {constants:?}, layouts = {layouts:?} and key = {key:?}{refusals}"
        );
    }
    for why in refusals {
        eprintln!("tile: kernel `{}` in the tuning file: {why}", definition.name);
    }
    Ok(chosen)
}

/// The winner on disk if that has met every candidate, or else a new one; and whether to remember it.
fn choose(
    bound: &Bound,
    stream: &Stream,
    subject: &Subject,
    operands: &mut Operands,
) -> Result<(&'static [usize], bool)> {
    let (start, definition) = (Instant::now(), bound.definition());
    let configs = definition.configs()?;
    let kept = Vec::from_iter(configs.iter().map(Vec::as_slice).filter(|c| bound.evaluate(c).keep));
    let mut record = Record::load(bound, stream, subject);
    let holder = record.winner(bound, stream, configs);
    let holder = holder.filter(|config| attempt(bound, stream, config, operands).is_ok());
    let new = Vec::from_iter(kept.iter().copied().filter(|&c| !record.considered.contains(c)));
    if let Some(holder) = holder.filter(|_| new.is_empty()) {
        file::note(definition, subject, holder);
        return Ok((holder, true));
    }
    if graph::is_capturing() || stream.queue().map_or(Ok(false), |queue| queue.is_captured())? {
        fail!(
            Capture,
            "it has not been tuned for arguments like these, and tuning cannot be part of a graph: \
             launch or `prepare` it before `capture`, or pin a configuration"
        );
    }
    let _span = crate::profile::tuning(definition.name, stream);
    // A winner that never had a rival has not had its output checked, so it is no measure of others'.
    let found = match holder.filter(|_| record.considered.len() > 1) {
        Some(holder) => search::search(bound, stream, new, Some(holder))?,
        None => search::search(bound, stream, kept.clone(), None)?,
    };
    let winner = found.winner.config;
    if found.trusted {
        record.save(&found.winner, holder, &kept);
        file::note(definition, subject, winner);
    }
    if environment::logs(definition.name) {
        eprintln!(
            "tile: tuned `{}` for key {:?} on {} in {:.1} ms, trying {} of {}: {}",
            definition.name,
            subject.key,
            stream.id(),
            start.elapsed().as_secs_f64() * 1e3,
            found.tried,
            kept.len(),
            ShowConfig(definition.fields, winner)
        );
    }
    Ok((winner, found.trusted))
}
