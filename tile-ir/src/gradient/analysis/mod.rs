//! What the passes of differentiation know of a kernel.

mod affine;
mod footprint;
mod nest;
mod spans;
mod varied;
mod views;

pub(super) use affine::{Affine, Atom};
pub(super) use nest::{Nest, Sweep};
pub(super) use spans::{Label, Spans, groups};
pub(super) use varied::varied;
pub(super) use views::{is_view, moved_axis, moved_shape, without_views};
