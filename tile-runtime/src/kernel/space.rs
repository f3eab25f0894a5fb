//! A kernel's configurations: the product of its lists of candidates, which is never written out.
//!
//! An explicit list of configurations is one factor of that product, which sets several fields at once.

use crate::Result;
use crate::Schedule;
use crate::error::fail;
use crate::kernel::bind::Bound;
use crate::kernel::definition::{Definition, Sizes};
use crate::knobs::Knobs;
use rustc_hash::FxHashSet;

/// A space of up to this many is listed, and a larger one is sampled.
const MAX_LISTED: u64 = 1 << 16;
/// A sample has at most this many configurations that `keep` accepts.
const SAMPLE: usize = 256;
/// Sampling ends after this many draws, or goes on to the second limit if `keep` has accepted none.
const DRAWS: [u64; 2] = [1 << 18, 1 << 21];
/// In a list of up to this many, each value is a neighbour of every other.
const SHORT_LIST: usize = 32;

pub(crate) struct Space {
    /// The candidates of each field. None is empty.
    lists: Vec<Vec<usize>>,
    /// The fields that each factor sets. Their lists have one length.
    factors: Vec<Vec<usize>>,
    /// The first of each list.
    pub(crate) default: Vec<usize>,
    /// How many configurations there are, up to `u64::MAX`.
    pub(crate) size: u64,
}

impl Definition {
    #[inline]
    pub(crate) fn space(&self) -> Result<&Space> {
        match self.cache.space.get_or_init(|| Space::new((self.candidates)(), self.listed)) {
            Some(space) => Ok(space),
            None => fail!(Argument, "a list of candidates in `#[tile::autotune]` is empty"),
        }
    }
}

impl Space {
    pub(crate) fn new(lists: Vec<Vec<usize>>, listed: &[usize]) -> Option<Space> {
        let default = lists.iter().map(|list| list.first().copied()).collect::<Option<_>>()?;
        let alone = (0..lists.len()).filter(|field| !listed.contains(field));
        let together = (!listed.is_empty()).then(|| listed.to_vec());
        let factors = Vec::from_iter(together.into_iter().chain(alone.map(|field| vec![field])));
        let lengths = factors.iter().map(|factor| lists[factor[0]].len() as u64);
        let size = lengths.fold(1, u64::saturating_mul);
        Some(Space { lists, factors, default, size })
    }

    /// How many choices a factor has.
    fn choices(&self, factor: &[usize]) -> usize {
        self.lists[factor[0]].len()
    }

    fn choose(&self, config: &mut [usize], factor: &[usize], choice: usize) {
        factor.iter().for_each(|&field| config[field] = self.lists[field][choice]);
    }

    /// Which of a factor's choices a configuration has made, if any.
    fn choice(&self, config: &[usize], factor: &[usize]) -> Option<usize> {
        let is_made =
            |&at: &usize| factor.iter().all(|&field| self.lists[field][at] == config[field]);
        (0..self.choices(factor)).find(is_made)
    }

    /// In how many factors two configurations differ.
    pub(crate) fn distance(&self, a: &[usize], b: &[usize]) -> usize {
        self.factors
            .iter()
            .filter(|factor| factor.iter().any(|&field| a[field] != b[field]))
            .count()
    }

    pub(crate) fn is_sampled(&self) -> bool {
        self.size > MAX_LISTED
    }

    pub(crate) fn contains(&self, config: &[usize]) -> bool {
        if config.len() != self.lists.len() {
            return false;
        }
        let (mut config, open) = (Sizes::from_slice(config), Knobs::of(config));
        let has_clusters =
            self.leaves_schedule_open() && open.schedule == Schedule::Clusters as usize;
        let schedule = if has_clusters { Schedule::default() as usize } else { open.schedule };
        let splits = if self.leaves_splits_open() { 0 } else { open.splits };
        Knobs { schedule, splits, ..open }.store(&mut config);
        self.factors.iter().all(|factor| self.choice(&config, factor).is_some())
    }

    /// Whether no attribute names `splits`, so that the tuner may give it any value.
    pub(crate) fn leaves_splits_open(&self) -> bool {
        self.list_of(|knobs| knobs.splits).iter().all(|&splits| splits == 0)
    }

    /// Whether every candidate has the default schedule, so that the tuner may add clusters.
    pub(crate) fn leaves_schedule_open(&self) -> bool {
        self.list_of(|knobs| knobs.schedule).iter().all(|&it| it == Schedule::default() as usize)
    }

    fn list_of(&self, knob: fn(Knobs) -> usize) -> &[usize] {
        &self.lists[knob(Knobs::of(&Sizes::from_iter(0..self.lists.len())))]
    }

    /// Every configuration of a space that is not sampled. The last factor changes fastest.
    pub(crate) fn list(&self) -> impl Iterator<Item = Sizes> {
        (0..self.size).map(|mut index| {
            let mut config = Sizes::from_slice(&self.default);
            for factor in self.factors.iter().rev() {
                let choices = self.choices(factor) as u64;
                self.choose(&mut config, factor, (index % choices) as usize);
                index /= choices;
            }
            config
        })
    }

    /// The configurations that `keep` accepts, or a sample of them that is the same in every process.
    /// The default comes first if it is accepted.
    pub(crate) fn kept(&self, bound: &Bound) -> impl Iterator<Item = Sizes> {
        let is_kept = |config: &Sizes| bound.evaluate(config).keep;
        let (mut listed, mut sample, mut draws) = (self.list(), FxHashSet::default(), 0);
        std::iter::from_fn(move || {
            if !self.is_sampled() {
                return listed.find(is_kept);
            }
            while sample.len() < SAMPLE && draws < DRAWS[usize::from(sample.is_empty())] {
                let config = self.draw(draws);
                draws += 1;
                if is_kept(&config) && sample.insert(config.clone()) {
                    return Some(config);
                }
            }
            None
        })
    }

    /// A pseudo-random configuration. Odd turns are uniform. Even ones move only some fields from the
    /// default, since `keep` may accept little that is far from it.
    fn draw(&self, turn: u64) -> Sizes {
        let (mut config, mut state) = (Sizes::from_slice(&self.default), mix(turn));
        let one_in = if turn % 2 == 1 { 1 } else { 2 + turn / 2 % 3 };
        for factor in self.factors.iter().filter(|_| turn > 0) {
            state = mix(state);
            if (state >> 32).is_multiple_of(one_in) {
                self.choose(&mut config, factor, state as u32 as usize % self.choices(factor));
            }
        }
        config
    }

    /// The configurations that differ from this one in one factor, or by one place in each of two lists.
    /// In a long list, only the values 1, 2, 4 and so on places away count.
    pub(crate) fn around(&self, config: &[usize]) -> Vec<Sizes> {
        let mut moves = Vec::new();
        for (factor, fields) in self.factors.iter().enumerate() {
            let (here, choices) = (self.choice(config, fields).unwrap_or(0), self.choices(fields));
            let steps = (0..choices).map(|to| (factor, to, to.abs_diff(here)));
            let is_short = choices <= SHORT_LIST;
            moves.extend(steps.filter(|&(.., far)| far > 0 && (is_short || far.is_power_of_two())));
        }
        let moved = |from: &[usize], factor: usize, to: usize| {
            let mut config = Sizes::from_slice(from);
            self.choose(&mut config, &self.factors[factor], to);
            config
        };
        let mut found = Vec::new();
        for &(factor, to, far) in &moves {
            let first = moved(config, factor, to);
            let seconds = moves.iter().filter(|second| second.0 > factor && second.2 + far == 2);
            found.extend(seconds.map(|&(factor, to, _)| moved(&first, factor, to)));
            found.push(first);
        }
        found
    }

    /// Why there is no configuration to try.
    pub(crate) fn all_rejected(&self) -> String {
        if !self.is_sampled() {
            return "`keep` rejects every configuration".into();
        }
        format!(
            "`keep` rejects every configuration in a sample of {} among {}: shorten the lists, or \
             start each with a value such that `keep` accepts the default",
            DRAWS[1], self.size
        )
    }
}

/// A configuration with another value for `splits`.
pub(crate) fn with_splits(config: &[usize], splits: usize) -> Sizes {
    let mut changed = Sizes::from_slice(config);
    Knobs { splits, ..Knobs::of(config) }.store(&mut changed);
    changed
}

/// One step of the generator SplitMix64.
pub(crate) fn mix(state: u64) -> u64 {
    let mut bits = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

#[cfg(test)]
mod tests {
    use crate::kernel::space::Space;

    #[test]
    fn listed_fields_move_together() {
        let lists = vec![vec![1, 2, 3], vec![7, 8], vec![10, 20, 30], vec![1]];
        let space = Space::new(lists, &[0, 2]).unwrap();
        let all = Vec::from_iter(space.list().map(|config| config.to_vec()));
        let pairs = [[1, 10], [2, 20], [3, 30]];
        assert_eq!(all, pairs.map(|[a, b]| [[a, 7, b, 1], [a, 8, b, 1]]).concat());
        assert!(space.contains(&[2, 8, 20, 1]) && !space.contains(&[2, 8, 30, 1]));
        assert_eq!(space.distance(&[1, 7, 10, 1], &[3, 7, 30, 1]), 1);
        let drawn = (0..100).map(|turn| space.draw(turn));
        assert!(
            drawn.chain(space.around(&[2, 7, 20, 1])).all(|config| all.contains(&config.to_vec()))
        );
    }
}
