//! How a warp cuts its part of an accumulator into the panels that TMA stores.

use super::Plan;
use super::dot::accumulator_lanes;
use crate::analysis::boxes::BoxFinder;
use crate::layout::shared::BANK_ROW_BYTES;
use crate::layout::{Coord, LANE_BITS, Layout};
use crate::output::TensorMap;
use crate::refusal::{Refusal, require};
use tile_ir::Inst;

pub const PANEL_ROWS: usize = 16;
pub const PANEL_BYTES: usize = PANEL_ROWS * BANK_ROW_BYTES;
/// `stmatrix` writes two fragments side by side.
const MIN_COLUMNS: usize = 16;

pub struct StorePanels {
    /// Its box is one panel.
    pub map: TensorMap,
    /// Of the stored value.
    pub layout: Layout,
    /// Where each of the first warp's panels starts.
    pub corners: Vec<Coord>,
}

impl Plan<'_> {
    /// The panels of a store, if its value is in an accumulator's layout and each warp holds whole ones.
    pub fn store_panels(&self, store: &Inst) -> Result<StorePanels, Refusal> {
        let access = self.kernel.access(store).expect("a store is an access");
        let boxes = BoxFinder { kernel: self.kernel, facts: self.facts, axes: &self.axes }
            .of_store(&access)?;
        let (shape, layout) = (self.access_shape(&access), self.layout(access.values[0]));
        let mut map = boxes.map;
        map.sides[1] = PANEL_ROWS;
        let panel = [PANEL_ROWS, map.sides[0]];
        let (lanes, warps) = layout.0.split_at(LANE_BITS);
        let suits = boxes.row_axis == 1
            && shape[0].is_multiple_of(PANEL_ROWS)
            && shape[1].is_multiple_of(MIN_COLUMNS)
            && *self.kernel.shape(access.values[0]) == shape
            && lanes == &accumulator_lanes(&shape).0[..]
            && warps.iter().all(|basis| basis.is_some_and(|bit| !bit.exists_in(&panel)));
        require(suits, Refusal::NotAccumulator)?;
        let is_corner =
            |coord: &Coord| coord[0].is_multiple_of(panel[0]) && coord[1].is_multiple_of(panel[1]);
        let corners = layout.offsets(&shape).into_iter().filter(is_corner).collect();
        Ok(StorePanels { map, layout, corners })
    }
}
