//! What a kernel says of its own gradient. None of it changes a result, or the code of a plain launch.

use crate::elem::Float;
use crate::flow::value::{Value, raws};
use crate::shape::Shape;
use crate::tile::Tile;
use crate::trace::{self, Raw};
use tile_ir::{GradientOp, Op};

impl<T: Float, S: Shape> Tile<T, S> {
    /// The same values, which count as constants in a gradient.
    #[track_caller]
    pub fn stop_gradient(self) -> Self {
        Tile::new(self.raw().stopped())
    }

    /// The same values, whose gradient is `rule` and not that of how they were computed.
    ///
    /// `inputs` is a tile of floats, or a tuple of any. `rule` takes the gradient of this tile, and gives theirs.
    #[track_caller]
    pub fn with_gradient<V: Value>(self, mut inputs: V, rule: impl FnOnce(Self) -> V) -> Self {
        let (y, inputs) = (self.raw(), raws(&mut inputs));
        if inputs.iter().any(|input| !input.elem().is_float()) {
            trace::fail(
                "only floats have gradients: leave the others out, as the rule can capture them",
            );
        } else if !is_for_gradient() {
            return self;
        }
        let seed = Raw::op(Op::Gradient(GradientOp::Seed), &[y]);
        let gradients = raws(&mut rule(Tile::new(seed)));
        trace::here();
        if gradients.len() != inputs.len() {
            trace::fail(format!(
                "the rule gives {} gradients for {} inputs",
                gradients.len(),
                inputs.len()
            ));
        }
        let attach = |y, (x, dx)| Raw::op(Op::Gradient(GradientOp::Rule), &[y, seed, x, dx]);
        Tile::new(inputs.into_iter().zip(gradients).fold(y.stopped(), attach))
    }
}

fn is_for_gradient() -> bool {
    trace::with(|trace| trace.request.is_for_gradient)
}

impl Raw {
    pub(crate) fn stopped(self) -> Raw {
        if is_for_gradient() { Raw::op(Op::Gradient(GradientOp::Stop), &[self]) } else { self }
    }

    /// The same, whose gradient is that of another way to compute it.
    pub(crate) fn differentiated_as(self, path: impl FnOnce() -> Raw) -> Raw {
        if !is_for_gradient() || !self.elem().is_float() {
            return self;
        }
        Raw::op(Op::Gradient(GradientOp::Through), &[path().broadcast(&self.shape()), self])
    }
}
