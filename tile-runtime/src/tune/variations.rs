//! What the tuner tries last, with no list from the user: its winner with other splits, and with clusters.

use super::candidates::Candidate;
use crate::compile::variant::Parts;
use crate::kernel::bind::Bound;
use crate::kernel::cache::Finalist;
use crate::kernel::definition::Sizes;
use crate::kernel::space::{Space, with_splits};
use crate::knobs::Knobs;
use crate::{Schedule, Stream, Target};

/// So many are tried again with clusters.
const CLUSTERED: usize = 6;
/// One of them wins if it takes less than this share of the time.
const CLUSTERS_WORTHWHILE: f64 = 0.95;

pub(super) fn of(
    bound: &Bound,
    stream: &Stream,
    space: &Space,
    finalists: &[Finalist],
    best: &Candidate,
) -> Vec<Sizes> {
    let (Some(job), Some((traced, waves))) = (best.job(), best.waves(stream)) else {
        return Vec::new();
    };
    let mut configs = Vec::new();
    if space.leaves_splits_open() {
        // The winner ran with the model's own count. These are the others that the model gives a chance.
        let mut counts = waves.promising_parts();
        let can_split = |count| {
            let split = traced.variant.split(Parts { count, ..traced.parts }, traced.grid);
            split.is_ok_and(|split| split.is_ok())
        };
        counts.retain(|&parts| parts != job.parts && can_split(parts));
        configs.extend(counts.into_iter().map(|parts| with_splits(&best.config, parts as usize)));
    }
    let is_open = space.leaves_schedule_open() && !bound.definition().names_schedule;
    if is_open && stream.target() == Some(Target::Sm90) && waves.has_dots {
        configs.extend(with_clusters(space, finalists, best));
    }
    configs
}

/// The fastest few with clusters, which favour other tiles than the winner's.
fn with_clusters(space: &Space, finalists: &[Finalist], best: &Candidate) -> Vec<Sizes> {
    let rivals = finalists.iter().skip(1).map(|finalist| &finalist.config[..]);
    let clustered = |config: &[usize]| {
        let (mut config, knobs) = (Sizes::from_slice(config), Knobs::of(config));
        // The parts of a split share no tiles.
        let splits = if space.leaves_splits_open() { 1 } else { knobs.splits };
        Knobs { schedule: Schedule::Clusters as usize, splits, ..knobs }.store(&mut config);
        config
    };
    let mut configs =
        Vec::from_iter([&best.config[..]].into_iter().chain(rivals).take(CLUSTERED).map(clustered));
    configs.sort();
    configs.dedup();
    configs
}

/// Such rows take twice the requests to the L2 cache, so clusters need no margin.
pub(super) fn straddles_lines(stream: &Stream, candidate: &Candidate) -> bool {
    candidate.waves(stream).is_some_and(|(_, waves)| waves.straddles_lines)
}

/// Under the card's power limit, a tie can look like a small gain and then run slower. The first is the holder.
pub(super) fn drop_needless_clusters(field: &mut Vec<Candidate>) {
    let (holder, limit) = (field[0].config.clone(), field[0].rough_time);
    let gains = |time| limit.is_none_or(|limit| time < limit.mul_f64(CLUSTERS_WORTHWHILE));
    field.retain(|it| {
        it.config == holder || !asks_for_clusters(it) || it.rough_time.is_some_and(gains)
    });
}

fn asks_for_clusters(candidate: &Candidate) -> bool {
    Knobs::of(&candidate.config).schedule == Schedule::Clusters as usize
}

/// Whether the compiler found nothing to share, so that the code is the same as without.
pub(super) fn lacks_its_clusters(candidate: &Candidate) -> bool {
    let output = candidate.job().and_then(|job| job.program.output());
    asks_for_clusters(candidate) && output.is_some_and(|output| output.cluster == 1)
}

#[cfg(test)]
mod tests {
    use super::super::candidates::State;
    use super::*;
    use std::time::Duration;

    #[test]
    fn clusters_must_be_clearly_faster_than_the_holder() {
        let timed = |(schedule, micros): (Schedule, u64)| {
            let mut config = Sizes::from_elem(micros as usize, 8);
            Knobs { schedule: schedule as usize, ..Knobs::of(&config) }.store(&mut config);
            let rough_time = Some(Duration::from_micros(micros));
            Candidate {
                config,
                operands: Default::default(),
                state: State::Empty,
                time: None,
                rough_time,
                spread: None,
            }
        };
        let (plain, paired) = (Schedule::Turns, Schedule::Clusters);
        let mut field =
            Vec::from([(plain, 100), (plain, 99), (paired, 97), (paired, 90)].map(timed));
        drop_needless_clusters(&mut field);
        assert_eq!(Vec::from_iter(field.iter().map(|it| it.config[0])), [100, 99, 90]);
    }
}
