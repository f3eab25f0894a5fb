//! How long a grid takes, when its programs run on the multiprocessors in waves.
//!
//! The rates are an H100's, for each multiprocessor. Other cards have similar ratios between them.

use super::demand::{Cost, Demand};
use crate::backend::operands::Operands;
use tile_codegen::Options;

/// What a multiprocessor can take from the L2 cache in a cycle.
const L2_BYTES: f64 = 56.0;
/// Its share of what memory delivers in a cycle.
const MEMORY_BYTES: f64 = 12.5;
/// From the start of a load to its arrival, in cycles.
const LATENCY: f64 = 1000.0;
/// The lesser of a program's arithmetic and its loads still costs this share of its time, as power.
const OVERLAP_LOSS: f64 = 0.15;
const SHARED_BYTES: f64 = 227.0 * 1024.0;
const REGISTER_BYTES: usize = 256 << 10;
/// What a thread needs besides the values that a loop carries.
const THREAD_BYTES: usize = 56 * 4;

/// One launch, as the model sees it.
pub(crate) struct Waves {
    multiprocessors: u64,
    programs: u64,
    /// How many programs a multiprocessor holds at once.
    resident: u64,
    /// The cycles for which a program keeps its multiprocessor busy.
    busy: f64,
    /// The cycles that it takes however idle that is, since it has only so many loads in flight.
    waiting: f64,
    /// The cycles that memory takes to move each tensor once.
    memory: f64,
    pub(crate) has_dots: bool,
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
        let (mut resident, mut waiting) = (usize::MAX, LATENCY);
        for each in &demand.loops {
            let registers = each.state_bytes + options.warps * 32 * THREAD_BYTES;
            resident = resident.min(REGISTER_BYTES / registers);
            if has_dots {
                let stages_bytes = each.body.total(operands, grid).loaded_bytes * ahead;
                resident = resident.min((SHARED_BYTES / stages_bytes) as usize);
            }
            waiting += each.iterations(operands, grid) as f64 * LATENCY / ahead;
        }
        let spans = operands.memory().map(|(_, it)| it.layout.span().len() * it.elem.bytes());
        let moved = (cost.loaded_bytes + cost.stored_bytes) * programs as f64;
        Waves {
            multiprocessors: multiprocessors as u64,
            programs,
            resident: resident.clamp(1, 64 / options.warps.min(32)) as u64,
            busy: busy_cycles(cost),
            waiting,
            memory: moved.min(spans.sum::<usize>() as f64) / MEMORY_BYTES / multiprocessors as f64,
            has_dots,
        }
    }

    /// The cycles of the whole launch.
    pub(crate) fn cycles(&self) -> f64 {
        let on_chip = self.waves(self.programs, 1.0);
        on_chip.max(self.memory) + OVERLAP_LOSS * on_chip.min(self.memory)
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
    let loading = cost.loaded_bytes / L2_BYTES;
    arithmetic.max(loading) + OVERLAP_LOSS * arithmetic.min(loading) + cost.stored_bytes / L2_BYTES
}
