//! Finds the fastest of some configurations: by timing them all, or in a large space by starting from
//! the model's favourites and a spread of others, and climbing to faster neighbours while the time budget lasts.

use super::candidates::{self, Candidate, State};
use super::finalists::Results;
use super::timing::{self, Effort};
use super::variations;
use crate::backend::execute::Job;
use crate::compile::variant::Spills;
use crate::device::stream::Engine;
use crate::kernel::bind::Bound;
use crate::kernel::cache::Finalist;
use crate::kernel::definition::{ShowConfig, Sizes};
use crate::kernel::space::Space;
use crate::{ErrorKind, Result, Stream, environment, message};
use rustc_hash::{FxHashMap, FxHashSet};
use std::time::Instant;

/// A space of up to this many is timed whole.
const WHOLE: usize = 64;
/// The most that are timed together in a larger one.
const BATCH: usize = 32;
/// So many of the first batch are the model's choice, among at most `MAX_MODELLED`.
const FAVOURITES: usize = 24;
const FAVOURITES_OF_A_GRID: usize = 4;
const MAX_MODELLED: usize = 512;

pub(super) struct Found {
    pub(super) winner: Candidate,
    pub(super) finalists: Vec<Finalist>,
    /// False if an assertion failed, so that nothing could be timed.
    pub(super) trusted: bool,
    /// How many were tried, apart from an earlier winner.
    pub(super) tried: usize,
}

/// `holder` is an earlier winner, which runs beside the others as the measure of time and of output.
pub(super) fn search(
    bound: &Bound,
    stream: &Stream,
    mut untried: Vec<Sizes>,
    holder: Option<&[usize]>,
) -> Result<Found> {
    let (start, budget) = (Instant::now(), environment::tuning_budget()?);
    let space = bound.definition().space()?;
    let mut met = FxHashSet::from_iter(untried.iter().cloned().chain(holder.map(Sizes::from)));
    let (mut best, mut failed, mut tried) = (None::<Candidate>, Vec::new(), 0);
    // The simulator times nothing, and takes the first that fits.
    let is_sim = matches!(stream.engine, Engine::Sim(_));
    let fresh_batch = |untried: &mut Vec<Sizes>| match is_sim || untried.len() <= WHOLE {
        true => untried.drain(..untried.len().min(WHOLE)).collect(),
        false => {
            let mut batch = favourites(bound, stream, untried);
            batch.extend(spread(untried, BATCH - batch.len()));
            batch
        }
    };
    let (mut batch, mut is_last) = (fresh_batch(&mut untried), false);
    let mut results = Results::default();
    loop {
        tried += if is_last { 0 } else { batch.len() };
        let holder = best.as_ref().map(|best| &best.config[..]).or(holder);
        let configs = holder.into_iter().chain(batch.iter().map(Sizes::as_slice));
        let mut field = Vec::from_iter(configs.map(|c| Candidate::trace(bound, stream, c, true)));
        if !is_sim {
            candidates::compile(bound, stream, &mut field, Spills::Refused)?;
        }
        candidates::build(bound, stream, &mut field, is_sim)?;
        if is_last {
            field.retain(|candidate| {
                Some(&candidate.config[..]) == holder || !variations::lacks_its_clusters(candidate)
            });
        }
        let code = |job: Job| (std::ptr::from_ref(job.program).addr(), job.parts);
        let ready = field.iter().filter_map(Candidate::job).map(code);
        let has_choice = ready.clone().min() != ready.max();
        let is_held = holder.is_some() && field[0].job().is_some();
        let effort = if is_held { Effort::Challenge } else { Effort::Choose };
        let trusted = !has_choice || timing::time(bound, stream, &mut field, effort)?;
        field.iter().for_each(|candidate| report_skip(bound, candidate));
        field.iter().for_each(|candidate| results.add(stream, candidate));

        if is_last && !variations::straddles_lines(stream, &field[0]) {
            variations::drop_needless_clusters(&mut field);
        }
        let (ready, others): (Vec<_>, Vec<_>) = field.into_iter().partition(|c| c.job().is_some());
        failed.extend(others);
        // Untimed ones are equal, and the first of equals is taken.
        best = ready.into_iter().min_by_key(|candidate| (candidate.time, candidate.rough_time));
        batch = match &best {
            None => fresh_batch(&mut untried),
            Some(_) if is_sim || !trusted || is_last || start.elapsed() >= budget => Vec::new(),
            Some(best) => {
                // A sample seldom holds the neighbours of its best.
                if space.is_sampled() {
                    let around = space.around(&best.config).into_iter();
                    untried
                        .extend(around.filter(|c| met.insert(c.clone()) && bound.evaluate(c).keep));
                }
                neighbours(space, &mut untried, &best.config)
            }
        };
        if let Some(best) = best.as_ref().filter(|_| batch.is_empty() && trusted && !is_last) {
            let finalists = results.finalists(&best.config);
            (batch, is_last) = (variations::of(bound, stream, space, &finalists, best), true);
        }
        if batch.is_empty() {
            let winner = best.ok_or_else(|| candidates::none_fits(bound.definition(), &failed))?;
            return Ok(Found {
                finalists: results.finalists(&winner.config),
                winner,
                trusted,
                tried,
            });
        }
    }
}

/// Takes those that the model of waves expects to be fastest on a GPU, if the kernel has dots. The model
/// knows little of warps and stages, so of those with one grid it takes only a few.
fn favourites(bound: &Bound, stream: &Stream, untried: &mut Vec<Sizes>) -> Vec<Sizes> {
    if stream.gpu_info().is_none() {
        return Vec::new();
    }
    let mut modelled = Vec::new();
    for config in untried.iter().take(MAX_MODELLED) {
        let candidate = Candidate::trace(bound, stream, config, true);
        let Some((traced, waves)) = candidate.waves(stream) else { continue };
        if !waves.has_dots {
            return Vec::new();
        }
        modelled.push((waves.cycles(traced.parts.count), traced.grid, candidate.config));
    }
    modelled.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut taken = FxHashMap::<[u64; 3], usize>::default();
    modelled.retain(|(_, grid, _)| {
        *taken.entry(*grid).and_modify(|count| *count += 1).or_insert(1) <= FAVOURITES_OF_A_GRID
    });
    let chosen = Vec::from_iter(modelled.into_iter().take(FAVOURITES).map(|it| it.2));
    untried.retain(|config| !chosen.contains(config));
    chosen
}

/// Takes some from all over the space, the first among them. Steps of the golden ratio keep in
/// step with no field's period.
fn spread(untried: &mut Vec<Sizes>, count: usize) -> Vec<Sizes> {
    let take = |turn: usize| {
        let share = (turn as f64 * 0.618_033_988_749_895).fract();
        (!untried.is_empty()).then(|| untried.remove((share * untried.len() as f64) as usize))
    };
    (0..count).map_while(take).collect()
}

/// Takes those that differ from `best` in one list, of which `configs` is one. If none is left, it is
/// a local optimum, and those that differ in two fields, each by a factor of two at most, may lead out of it.
fn neighbours(space: &Space, untried: &mut Vec<Sizes>, best: &[usize]) -> Vec<Sizes> {
    let changes = |config: &Sizes| config.clone().into_iter().zip(best).filter(|(a, b)| a != *b);
    let is_next = |config: &mut Sizes| space.distance(config, best) == 1;
    let next = Vec::from_iter(untried.extract_if(.., is_next).take(BATCH));
    if !next.is_empty() {
        return next;
    }
    let is_diagonal = |config: &mut Sizes| {
        changes(config).count() == 2
            && changes(config).all(|(a, &b)| a.abs_diff(b) <= a.min(b).max(1))
    };
    untried.extract_if(.., is_diagonal).take(BATCH).collect()
}

fn report_skip(bound: &Bound, candidate: &Candidate) {
    let (definition, State::Failed(error)) = (bound.definition(), &candidate.state) else { return };
    let is_alarming =
        matches!(error.kind(), ErrorKind::Internal | ErrorKind::Device | ErrorKind::Disagreement);
    let config = ShowConfig(definition.fields, &candidate.config);
    let text = format!("the tuner skipped {config} of `{}`: {error}", definition.name);
    if is_alarming { message::warn(text) } else { message::note(definition.name, text) }
}
