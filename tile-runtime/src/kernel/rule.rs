//! A kernel's own rule for its gradient. Only the expansions of `#[tile::gradient]` use this.

use crate::tensor::argument::Value;
use crate::{Arg, Result, Stream, View, ViewMut};
use tile_ir::Element;

/// The expression in `#[tile::gradient]`.
#[derive(Clone, Copy)]
pub struct Rule {
    /// For each of the kernel's parameters.
    pub mentions: &'static [Mentions],
    /// Evaluates it.
    pub run: fn(&RuleScope) -> Result<()>,
}

/// Which of a parameter's names a rule uses.
#[derive(Clone, Copy)]
pub struct Mentions {
    /// `x`.
    pub value: bool,
    /// `d_x`, for an output.
    pub seed: bool,
    /// `d_x` for an input, or `d_x_before` for an output.
    pub gradient: bool,
}

/// What a rule can see. Each list is in the order of the parameters, and holds what the rule mentions.
pub struct RuleScope<'a> {
    /// Where it must launch.
    pub stream: &'a Stream,
    /// The arguments, as the forward pass left them.
    pub args: &'a [Arg<'a>],
    /// The gradients of the outputs.
    pub seeds: &'a [Arg<'a>],
    /// Zeros, in which it puts the gradients of the inputs.
    pub gradients: &'a [Arg<'a>],
}

impl<'a> Arg<'a> {
    /// A view, if this is a tensor of that type and rank.
    pub fn as_view<T: Element, const R: usize>(&self) -> Option<View<'a, T, R>> {
        let Value::Tensor { buffer, layout, elem, .. } = self.0 else { return None };
        (elem == T::TYPE && layout.shape().len() == R).then(|| View::new(buffer, *layout))
    }

    /// The same, if it may be written.
    pub fn as_view_mut<T: Element, const R: usize>(&self) -> Option<ViewMut<'a, T, R>> {
        let (view, (_, is_mutable)) = (self.as_view::<T, R>()?, self.buffer()?);
        is_mutable.then(|| ViewMut::new(view.buffer, view.layout))
    }
}
