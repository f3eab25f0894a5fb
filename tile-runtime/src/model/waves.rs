//! How long a grid takes, when its programs run on the multiprocessors in waves.
//!
//! The rates are an H100's, for each multiprocessor. Other cards have similar ratios between them.

use super::demand::{Cost, Demand};
use super::{LATENCY, merge};
use crate::backend::operands::Operands;
use crate::backend::split;
use std::hash::{Hash, Hasher};
use tile_codegen::Options;
use tile_ir::split::MAX_PARTS;

/// What a multiprocessor can take from the L2 cache in a cycle.
const L2_BYTES: f64 = 62.0;
/// Its share of what memory delivers in a cycle.
const MEMORY_BYTES: f64 = 12.5;
/// The lesser of a program's arithmetic and its loads still costs this share of its time, as power.
const OVERLAP_LOSS: f64 = 0.15;

/// A part has at least so many iterations, or it would spend its time filling its pipeline.
const MIN_ITERATIONS: u64 = 4;
/// A split is chosen if it takes this share of the time, and the tuner tries it at this one.
const WORTHWHILE: f64 = 0.92;
const PROMISING: f64 = 1.1;
const PROMISING_COUNTS: usize = 4;

/// One launch, as the model sees it.
pub(crate) struct Waves {
    multiprocessors: u64,
    programs: u64,
    warps: usize,
    /// How many programs a multiprocessor holds at once.
    resident: u64,
    /// The cycles for which a program keeps its multiprocessor busy.
    busy: f64,
    /// The cycles that it takes however idle that is, since it has only so many loads in flight.
    waiting: f64,
    /// The cycles that memory takes to move each tensor once.
    memory: f64,
    pub(crate) has_dots: bool,
    /// Whether rows that it loads straddle cache lines.
    pub(crate) straddles_lines: bool,
    /// Unless its length is unknown.
    first_loop: Option<FirstLoop>,
}

/// The loop that would be split.
struct FirstLoop {
    iterations: u64,
    /// Of a program's time.
    share: f64,
    state_bytes: usize,
    /// Whether it carries one value, whose merge is then taken to run in slices.
    is_one_sum: bool,
}

/// All that the model reads of one variant's launch.
pub(crate) struct Question<'a>(pub(crate) &'a Operands, pub(crate) [u64; 3]);

impl Hash for Question<'_> {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Question(operands, grid) = self;
        (grid, &operands.dims[..]).hash(state);
        operands.scalars.iter().for_each(|scalar| scalar.as_int().hash(state));
        operands.tensors.iter().for_each(|tensor| tensor.layout.strides().hash(state));
    }
}

impl Waves {
    pub(crate) fn new(
        demand: &Demand,
        options: &Options,
        operands: &Operands,
        grid: [u64; 3],
        multiprocessors: usize,
    ) -> Waves {
        let (cost, programs) = (demand.total(operands, grid), grid.iter().product::<u64>());
        let has_dots = cost.tensor_cycles > 0.0;
        let ahead = if has_dots { options.stages } else { options.stages.min(2) } as f64;
        let iterations = demand.loops.iter().map(|it| it.iterations(operands, grid) as f64);
        let waiting = LATENCY + iterations.sum::<f64>() * LATENCY / ahead;
        let spans = operands.memory().map(|(_, it)| it.layout.span().len() * it.elem.bytes());
        let moved = (cost.loaded_bytes + cost.stored_bytes) * programs as f64;
        let first_loop = demand.loops.first().and_then(|first| {
            let iterations = first.trips.estimate(operands, grid).filter(|&count| count > 0)?;
            let own = Cost::default().plus(first.body.total(operands, grid), iterations as f64);
            Some(FirstLoop {
                iterations,
                share: (busy_cycles(own) / busy_cycles(cost)).min(1.0),
                state_bytes: first.state_bytes,
                is_one_sum: first.carried == 1,
            })
        });
        Waves {
            first_loop,
            multiprocessors: multiprocessors as u64,
            programs,
            warps: options.warps,
            resident: demand.resident(options),
            busy: busy_cycles(cost),
            waiting,
            memory: moved.min(spans.sum::<usize>() as f64) / MEMORY_BYTES / multiprocessors as f64,
            has_dots,
            straddles_lines: cost.requested_bytes > cost.loaded_bytes,
        }
    }

    /// The cycles of the whole launch, if each program of its last wave is split into so many parts.
    pub(crate) fn cycles(&self, parts: u64) -> f64 {
        let (on_chip, merging) = match self.first_loop.as_ref().filter(|_| parts > 1) {
            None => (self.waves(self.programs, 1.0), 0.0),
            Some(first) => {
                let whole = split::whole_programs(self.programs, self.wave());
                let kept = first.iterations.div_ceil(parts) as f64 / first.iterations as f64;
                let last =
                    self.waves((self.programs - whole) * parts, 1.0 - first.share * (1.0 - kept));
                let (bytes, is_one_wave) =
                    (first.state_bytes, split::is_one_wave(self.programs, parts, self.wave()));
                let slices =
                    if first.is_one_sum { merge::slices(bytes, parts, is_one_wave) } else { 1 };
                let batch = merge::batch(bytes, slices, self.warps, self.has_dots);
                (self.waves(whole, 1.0) + last, merge::cycles(bytes, parts, slices, batch))
            }
        };
        on_chip.max(self.memory) + OVERLAP_LOSS * on_chip.min(self.memory) + merging
    }

    /// The best count of parts. It is 1 unless another is clearly better.
    #[inline]
    pub(crate) fn parts(&self) -> u64 {
        let best = self
            .counts()
            .map(|parts| (self.cycles(parts), parts))
            .min_by(|a, b| a.0.total_cmp(&b.0));
        best.filter(|best| best.0 < WORTHWHILE * self.cycles(1)).map_or(1, |best| best.1)
    }

    /// The few counts of parts that are worth timing, 1 among them.
    pub(crate) fn promising_parts(&self) -> Vec<u64> {
        let mut counts = Vec::from_iter(self.counts());
        counts.sort_by(|&a, &b| self.cycles(a).total_cmp(&self.cycles(b)));
        counts.retain(|&parts| self.cycles(parts) < PROMISING * self.cycles(1));
        counts.into_iter().take(PROMISING_COUNTS).chain([1]).collect()
    }

    /// How many programs the card holds at once.
    fn wave(&self) -> u64 {
        self.multiprocessors * self.resident
    }

    /// The counts above 1 that make the parts fill some waves, or some share of one.
    fn counts(&self) -> impl Iterator<Item = u64> {
        let split = self.programs - split::whole_programs(self.programs, self.wave());
        let most = self
            .first_loop
            .as_ref()
            .map_or(0, |it| it.iterations / MIN_ITERATIONS)
            .min(MAX_PARTS as u64);
        let mut last = 1;
        let filling = [1, 2, 3, 4, 8, 12, 16, 24, 32]
            .map(|quarters| quarters * self.multiprocessors / 4 / split);
        filling
            .into_iter()
            .map(move |parts| parts.min(most))
            .filter(move |&parts| parts > 1 && std::mem::replace(&mut last, parts) != parts)
    }

    /// The cycles of some blocks that each do this share of a program's work.
    fn waves(&self, blocks: u64, share: f64) -> f64 {
        let in_a_row = blocks.div_ceil(self.multiprocessors);
        let waves = in_a_row.div_ceil(self.resident);
        (in_a_row as f64 * self.busy).max(waves as f64 * self.waiting) * share
            + waves as f64 * LATENCY
    }
}

fn busy_cycles(cost: Cost) -> f64 {
    let arithmetic = cost.tensor_cycles + cost.other_cycles;
    let loading = if cost.tensor_cycles > 0.0 { cost.requested_bytes } else { cost.loaded_bytes };
    let loading = loading / L2_BYTES;
    arithmetic.max(loading) + OVERLAP_LOSS * arithmetic.min(loading) + cost.stored_bytes / L2_BYTES
}
