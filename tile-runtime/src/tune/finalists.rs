//! Lets a runner-up stand in for the winner at other sizes of its bucket.
//!
//! A tile that fills the card's last wave at one size may leave it nearly empty at the next. So the tuner
//! keeps the fastest configuration of each grid that came close. The model of waves scales their times to
//! a launch's own sizes, and nothing is timed again.

use super::candidates::{Candidate, State};
use crate::Stream;
use crate::kernel::bind::Bound;
use crate::kernel::cache::{Finalist, Winner};
use crate::kernel::definition::{Evaluated, Sizes};
use crate::knobs::Knobs;
use std::time::Duration;

const MAX_FINALISTS: usize = 8;
/// A finalist took at most this share of the winner's time,
const CLOSE: f64 = 1.35;
/// and stands in where it is expected to take less than this one.
const WORTHWHILE: f64 = 0.95;

/// The candidates that a search has timed.
#[derive(Default)]
pub(super) struct Results(Vec<Timed>);

struct Timed {
    config: Sizes,
    grid: [u64; 3],
    time: Duration,
    cycles: f64,
}

impl Results {
    pub(super) fn add(&mut self, stream: &Stream, candidate: &Candidate) {
        self.0.retain(|earlier| earlier.config != candidate.config);
        if let (State::Built(traced, _), Some(time), Some(cycles)) =
            (&candidate.state, candidate.rough_time, cycles(stream, candidate))
        {
            self.0.push(Timed {
                config: candidate.config.clone(),
                grid: traced.grid,
                time,
                cycles,
            });
        }
    }

    /// The winner and its close rivals, or none if it has no such rival.
    pub(super) fn finalists(&self, winner: &[usize]) -> Vec<Finalist> {
        let (mut kept, mut rivals): (Vec<_>, Vec<_>) =
            self.0.iter().partition(|each| each.config[..] == *winner);
        let Some(least) = kept.first().map(|winner| winner.time) else { return Vec::new() };
        // A count of splits suits only the sizes that it was timed at. If the winner has one, the same
        // with the model's count is a rival.
        let splits = |timed: &Timed| Knobs::of(&timed.config).splits;
        let differs =
            |rival: &Timed| rival.grid != kept[0].grid || splits(rival) == 0 && splits(kept[0]) > 0;
        rivals.retain(|rival| rival.time <= least.mul_f64(CLOSE) && differs(rival));
        rivals.sort_by_key(|rival| rival.time);
        for rival in rivals {
            if kept.len() < MAX_FINALISTS && kept[1..].iter().all(|it| it.grid != rival.grid) {
                kept.push(rival);
            }
        }
        let finalist = |each: &Timed| Finalist {
            config: each.config.to_vec(),
            // Those that left the race early can look faster than they are.
            seconds_a_cycle: each.time.max(least).as_secs_f64() / each.cycles,
        };
        if kept.len() > 1 { kept.into_iter().map(finalist).collect() } else { Vec::new() }
    }
}

/// What the model expects on a GPU. It knows too little of kernels without a dot.
fn cycles(stream: &Stream, candidate: &Candidate) -> Option<f64> {
    let (traced, waves) = candidate.waves(stream)?;
    waves.has_dots.then(|| waves.cycles(traced.parts.count))
}

/// The configuration for a launch whose default configuration gives these sizes.
#[inline]
pub(super) fn choose(
    winner: &'static Winner,
    bound: &Bound,
    stream: &Stream,
    default: &Evaluated,
) -> &'static [usize] {
    if winner.finalists.is_empty() {
        return winner.config;
    }
    let expected = |finalist: &Finalist| {
        let candidate = Candidate::trace(bound, stream, &finalist.config, true);
        cycles(stream, &candidate).map(|cycles| cycles * finalist.seconds_a_cycle)
    };
    let ask = || fastest(&Vec::from_iter(winner.finalists.iter().map(expected))) as u16;
    let sizes = (&default.generics[..], &default.key[..], default.grid);
    &winner.finalists[usize::from(winner.last_choice.get_or(sizes, ask))].config
}

/// The first, unless another is clearly faster.
fn fastest(times: &[Option<f64>]) -> usize {
    let Some(limit) = times[0].map(|time| time * WORTHWHILE) else { return 0 };
    let faster = (0..times.len()).filter_map(|at| Some((times[at].filter(|&it| it < limit)?, at)));
    faster.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(0, |best| best.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_runner_up_stands_in_only_if_it_is_clearly_faster() {
        assert_eq!(fastest(&[Some(10.0), Some(9.6), None]), 0);
        assert_eq!(fastest(&[Some(10.0), Some(9.0), None, Some(8.0)]), 3);
        assert_eq!(fastest(&[None, Some(1.0)]), 0);
    }

    #[test]
    fn each_grid_keeps_its_fastest_if_that_came_close() {
        let timed = |(name, programs, micros): (usize, u64, u64)| Timed {
            config: Sizes::from_slice(&[name, 0, 4, 3, 0]),
            grid: [programs, 1, 1],
            time: Duration::from_micros(micros),
            cycles: 1.0,
        };
        let results = [(1, 8, 120), (2, 8, 110), (3, 4, 100), (4, 2, 140), (5, 1, 90)].map(timed);
        let finalists = Results(results.into()).finalists(&[3, 0, 4, 3, 0]);
        let summary = finalists.iter().map(|it| (it.config[0], (it.seconds_a_cycle * 1e6).round()));
        assert_eq!(Vec::from_iter(summary), [(3, 100.0), (5, 100.0), (2, 110.0)]);
    }
}
