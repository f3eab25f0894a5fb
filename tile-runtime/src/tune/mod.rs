//! The autotuner: which configuration a launch uses when none is pinned.
//!
//! A winner comes from the first of: this process's memory, the installed tuning `file`, a `record`
//! in the disk cache, or a `search`. Trials leave the user's tensors as they were. A configuration
//! that cannot be built, or whose output is outvoted, is skipped; a fault of the device stops it all.

mod candidates;
mod compare;
mod file;
mod finalists;
mod format;
mod lock;
mod partials;
mod record;
#[cfg(feature = "report")]
pub(crate) mod report;
#[cfg(feature = "report")]
pub(crate) mod resume;
mod rows;
mod search;
mod subject;
mod sweep;
mod timing;
mod trial;
mod variations;
mod vote;
mod work;

pub(crate) use sweep::sweep;
pub use sweep::{Sweep, SweepRow};

pub use file::{OnMiss, Tuning};

use crate::backend::execute::Job;
use crate::backend::operands::Operands;
use crate::device::capture;
use crate::error::fail;
use crate::kernel::bind::Bound;
use crate::kernel::cache::{Finalist, Key, Setting, Winner};
use crate::kernel::definition::{Evaluated, ShowConfig};
use crate::message;
use crate::model::demand::lines_of_row;
use crate::{Result, Stream, lock};
use candidates::{Candidate, State};
use record::Record;
use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Instant;
use subject::Subject;

/// In elements. A matrix with shorter rows, such as one of scales, is seldom most of what a kernel loads.
const MIN_STRADDLING_PITCH: i64 = 256;

/// A configuration, and its job unless the grid is empty.
type Selected = (&'static [usize], Option<Job<'static>>);

/// The first configuration that `keep` accepts.
pub(crate) fn first_kept(bound: &Bound) -> Result<&'static [usize]> {
    let space = bound.definition().space()?;
    match space.kept(bound).next() {
        Some(config) => Ok(intern(&config)),
        None => fail!(Argument, "{}", space.all_rejected()),
    }
}

/// The one copy of a configuration that lasts as long as the process.
fn intern(config: &[usize]) -> &'static [usize] {
    static INTERNED: Mutex<BTreeSet<&'static [usize]>> = Mutex::new(BTreeSet::new());
    let mut interned = lock(&INTERNED);
    let copy = interned.get(config).copied().unwrap_or_else(|| config.to_vec().leak());
    interned.insert(copy);
    copy
}

/// Looks up the winner for these arguments, or tunes, and fills in the operands.
#[inline]
pub(crate) fn select(bound: &Bound, stream: &Stream, operands: &mut Operands) -> Result<Selected> {
    let space = bound.definition().space()?;
    let default = bound.evaluate(&space.default);
    if space.size == 1 && default.keep {
        return Ok((&space.default, bound.job(stream, &space.default, &default, operands)?));
    }
    let mut key = Key::default();
    key.of_winner(bound, stream.id(), &default);
    match remembered(bound, stream, &key, &default, operands)? {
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
    default: &Evaluated,
    operands: &mut Operands,
) -> Result<Option<Selected>> {
    let winners = bound.definition().cache.winners.get(key).unwrap_or_default();
    let is_alike =
        |winner: &Winner| winner.setting.is_none_or(|it| it.is_like(setting(bound, default)));
    // Nothing can be tuned in a graph, and any winner is right.
    let unlike = || winners.iter().filter(|_| is_in_graph(stream).unwrap_or(false));
    for &winner in winners.iter().filter(|winner| is_alike(winner)).chain(unlike()) {
        let chosen = finalists::choose(winner, bound, stream, default);
        for config in [chosen].into_iter().chain((chosen != winner.config).then_some(winner.config))
        {
            match attempt(bound, stream, config, operands) {
                Ok(job) => return Ok(Some((config, job))),
                Err(error) if error.is_about_the_device() => return Err(error),
                Err(_) => {}
            }
        }
    }
    Ok(None)
}

#[inline]
fn setting(bound: &Bound, default: &Evaluated) -> Setting {
    let params = bound.definition().params.iter().zip(bound.args);
    let tensors = params.filter_map(|(param, arg)| bound.tensor(param, arg));
    let straddling = tensors.fold(0, |bits, tensor| {
        let is_long = || tensor.layout.strides().iter().any(|&it| it >= MIN_STRADDLING_PITCH);
        bits << 1 | u64::from(!tensor.mutable && is_long() && lines_of_row(&tensor) > 1.0)
    });
    Setting { straddling, volume: default.key.iter().map(|&value| value as f64).product() }
}

fn is_in_graph(stream: &Stream) -> Result<bool> {
    Ok(capture::is_capturing() || stream.queue().map_or(Ok(false), |queue| queue.is_captured())?)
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
    let space = definition.space()?;
    let default = bound.evaluate(&space.default);
    if let Some(selected) = remembered(bound, stream, key, &default, operands)? {
        return Ok(selected);
    }
    // The first that could be launched says whether there is any work.
    let mut traced = space.kept(bound).map(|config| Candidate::trace(bound, stream, &config, true));
    let has_dots = match traced
        .find(|candidate| matches!(candidate.state, State::Empty | State::Traced(_)))
    {
        None => return Err(candidates::none_fits(definition, &candidates::trace(bound, stream)?)),
        Some(Candidate { config, state: State::Empty, .. }) => return Ok((intern(&config), None)),
        Some(first) => matches!(first.state, State::Traced(it) if it.variant.has_dots()),
    };
    let mut setting = (has_dots && stream.queue().is_some()).then(|| setting(bound, &default));
    let subject = Subject::of(bound, stream, &default);
    let (config, finalists, trusted) = match shipped(bound, stream, &subject, operands)? {
        Some(config) => {
            setting = None;
            (config, Vec::new(), true)
        }
        None => choose(bound, stream, (&subject, setting), operands)?,
    };
    if trusted {
        let winner = &*Box::leak(Box::new(Winner {
            config,
            finalists,
            setting,
            last_choice: Default::default(),
        }));
        definition.cache.winners.update(key, |winners| {
            winners.unwrap_or_default().into_iter().chain([winner]).collect()
        });
        if let Some(selected) = remembered(bound, stream, key, &default, operands)? {
            return Ok(selected);
        }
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
    for choice in installed.choices(definition, &definition.space()?.default, subject) {
        let Ok(config) = choice.map_err(|why| refusals.push(why)) else { continue };
        let why = match attempt(bound, stream, &config, operands) {
            Ok(Some(_)) => {
                chosen = Some(intern(&config));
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
        let Subject { module, card, arguments, types, constants, layouts, key, .. } = subject;
        refusals.extend(installed.namesakes(subject));
        let refusals = String::from_iter(refusals.iter().map(|why| format!("\n  {why}")));
        fail!(
            Untuned,
            "tuning is frozen, and the tuning file has no winner for it with module = {module:?}, card = \
             {card:?}, arguments = {arguments:?}, types = {types:?}, constants = {constants:?}, layouts = \
             {layouts:?} and key = {key:?}{refusals}"
        );
    }
    for why in refusals {
        message::warn(format_args!("kernel `{}` in the tuning file: {why}", definition.name));
    }
    Ok(chosen)
}

/// The winner on disk if that has met every candidate, or else a new one; its finalists; and whether to remember it.
fn choose(
    bound: &Bound,
    stream: &Stream,
    (subject, setting): (&Subject, Option<Setting>),
    operands: &mut Operands,
) -> Result<(&'static [usize], Vec<Finalist>, bool)> {
    let (start, definition) = (Instant::now(), bound.definition());
    let space = definition.space()?;
    let kept = Vec::from_iter(space.kept(bound));
    let mut record = Record::load(bound, stream, subject, setting);
    let stored = record.winner(bound, stream, space);
    let stored = stored.filter(|(config, _)| attempt(bound, stream, config, operands).is_ok());
    let (holder, finalists) =
        stored.map(|(config, finalists)| (intern(config), finalists.to_vec())).unzip();
    let new = Vec::from_iter(kept.iter().filter(|c| !record.considered.contains(&c[..])).cloned());
    if let Some(holder) = holder.filter(|_| new.is_empty()) {
        file::note(definition, subject, holder);
        return Ok((holder, finalists.unwrap_or_default(), true));
    }
    if is_in_graph(stream)? {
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
    let winner = intern(&found.winner.config);
    if found.trusted {
        record.save(&found, holder, &kept);
        file::note(definition, subject, winner);
    }
    if message::wants_notes(definition.name) {
        message::note(
            definition.name,
            format_args!(
                "tuned `{}` for key {:?} on {} in {:.1} ms, trying {} of {}: {}",
                definition.name,
                subject.key,
                stream.id(),
                start.elapsed().as_secs_f64() * 1e3,
                found.tried,
                if space.is_sampled() { space.size } else { kept.len() as u64 },
                ShowConfig(definition.fields, winner)
            ),
        );
    }
    Ok((winner, found.finalists, found.trusted))
}
