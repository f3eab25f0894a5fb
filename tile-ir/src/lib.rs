//! Tile's intermediate representation, its optimiser and its reference interpreter.
//!
//! A [`Kernel`] is typed SSA with structured, single-exit control flow. This crate knows nothing of
//! threads or GPUs. It is internal to Tile, and its interface may change in any release.

pub mod debug;
pub mod expand;
pub mod gradient;
pub mod interpret;
pub mod slice;
pub mod split;

mod arena;
mod builder;
mod coverage;
mod element;
mod error;
mod kernel;
mod masked;
mod microscaling;
mod op;
mod optimize;
mod overhang;
mod perturb;
mod request;
mod rewrite;
mod round_to_odd;
mod scheduled;
mod snug;
mod text;
mod types;
mod typing;
mod uses;
mod verify;

pub use arena::{Arena, Id, Table};
pub use builder::Builder;
pub use coverage::{Sizes, overwrites};
pub use element::{Element, f8e4m3, f8e5m2};
pub use error::{Error, Result};
pub use kernel::*;
pub use microscaling::{f4e2m1x2, f8e8m0};
pub use op::*;
pub use optimize::{optimize, remove_dead_code, simplify};
pub use overhang::mask_overhang;
pub use perturb::perturb_sums;
pub use request::{Argument, Generic, LIST_INDEX, Request};
pub use rewrite::Rewriter;
pub use scheduled::{PipelineStep, ScheduledOp, StageBuffer};
pub use snug::{least_snug_in, snug};
pub use text::{Labels, parse, parse_labelled};
pub use types::{Constant, ElemType, Shape, Type};
pub use typing::result_types;
pub use uses::captures;
pub use verify::{MAX_DEPTH, verify};

/// A digest of this crate's sources, which keeps the disk cache's entries of two builds apart.
pub const FINGERPRINT: &str = env!("TILE_FINGERPRINT");
