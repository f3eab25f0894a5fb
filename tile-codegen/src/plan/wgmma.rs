//! How Hopper's warpgroups divide an accumulator, and when a dot adds to one in place.

use super::Plan;
use crate::analysis::nesting::Nesting;
use crate::layout::{Bit, Layout};
use crate::target::wgmma::{MAX_COLUMNS, ROWS};
use tile_ir::{Def, InstId, Op};

impl Plan<'_> {
    /// Whether a `wgmma` may overwrite the registers of its accumulator: those are a variable's or another
    /// such dot's, and nothing else needs them.
    pub fn accumulates_in_place(&self, nesting: &Nesting, id: InstId) -> bool {
        let (kernel, dot) = (self.kernel, &self.kernel.insts[id]);
        let sum = dot.args[2];
        let layout = match kernel.values[sum].def {
            Def::Param(region, slot) => nesting.owner(region).map(|owner| {
                let results = &kernel.insts[owner].results;
                self.layout(results[slot + results.len() - kernel.regions[region].params.len()])
            }),
            Def::Result(def, _) => match &kernel.insts[def] {
                def if def.op == Op::For => Some(self.layout(sum)),
                def => self.effects().is_async_dot(def).then(|| self.dot_layouts(def).acc),
            },
        };
        layout == Some(self.dot_layouts(dot).acc)
            && self.usage.users[sum].len() == 1
            && nesting.home(sum) == nesting.region(id)
    }
}

/// Completes the lanes of an accumulator. A warpgroup's warps hold 16 rows each. Warpgroups take
/// further rows, then whole panels of columns.
pub fn accumulator(mut lanes: Layout, shape: &[usize], thread_bits: usize) -> Layout {
    let down = Bit::of_axis(shape, 0).skip(4);
    let across = Bit::of_axis(shape, 1).skip(ROWS.ilog2() as usize).rev();
    lanes.0.extend(down.chain(across).map(Some));
    lanes.0.resize(thread_bits, None);
    lanes
}

/// The columns of one instruction: as many as lie side by side in one warpgroup. It has half as many
/// accumulators in each thread, and takes an odd factor of the width only while those are at most `budget`.
pub fn columns(layout: &Layout, shape: &[usize], budget: usize) -> usize {
    let between_warpgroups = layout.axis_mask(1) & !7;
    let panel = (1 << (between_warpgroups | shape[1]).trailing_zeros()).min(MAX_COLUMNS);
    let panels = if between_warpgroups == 0 { shape[1] / panel } else { 1 };
    let fits = |count: &usize| {
        panels.is_multiple_of(*count) && count * panel <= MAX_COLUMNS.min(2 * budget)
    };
    panel * (1..=panels).rev().find(fits).unwrap_or(1)
}
