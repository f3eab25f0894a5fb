//! The state that the attention kernels share.

use super::HIDDEN;
use std::f32::consts::LOG2_E;
use tile::prelude::*;

/// A softmax that sees its scores one tile at a time.
#[derive(Clone, Copy, Value)]
pub struct Online<R: Block, D: Block> {
    pub top: Tile<f32, (R, One)>,
    pub total: Tile<f32, (R, One)>,
    pub sum: Tile<f32, (R, D)>,
}

impl<R: Block, D: Block> Online<R, D> {
    pub fn new() -> Self {
        Online { top: full(HIDDEN), total: zeros(), sum: zeros() }
    }

    pub fn push<C: Block>(
        &mut self,
        scores: Tile<f32, (R, C)>,
        scale: Scalar<f32>,
        values: Tile<bf16, (C, D)>,
    ) {
        let top = self.top.max(scores.amax::<1>() * (scale * LOG2_E));
        let (p, fade) = ((scores * (scale * LOG2_E) - top).exp2(), (self.top - top).exp2());
        self.total = self.total * fade + p.sum::<1>();
        self.sum = self.sum * fade + dot(p.cast(), values);
        self.top = top;
    }

    pub fn mean(self) -> Tile<f32, (R, D)> {
        self.sum / self.total
    }
}
