//! A block-level GPU kernel language for Rust that needs only the NVIDIA driver.
//!
//! A kernel is a function under [`#[tile::jit]`](jit). Each of its programs loads [`Tile`]s from
//! [`Tensor`]s, works on them whole, and stores them. Threads, shared memory and barriers are the
//! compiler's job.
//!
//! ```
//! use tile::prelude::*;
//!
//! #[tile::jit(BLOCK = 1024)]
//! fn scale<N: Dim, const BLOCK: usize>(x: &mut Tensor<f32, (N,)>, by: f32) {
//!     let n = N::program_tile::<BLOCK>(0);
//!     x.store(n, x.load(n) * by);
//! }
//!
//! # fn main() -> tile::Result<()> {
//! let dev = Device::best()?;
//! let mut x = dev.upload(&[1.0, 2.0, 3.0], [3])?;
//! scale(&mut x, 2.0).launch(&dev)?;
//! assert_eq!(x.to_vec()?, [2.0, 4.0, 6.0]);
//! # Ok(())
//! # }
//! ```

mod collective;
mod comparison;
mod debug;
mod dim;
mod dot;
pub mod dynamic;
mod elem;
mod flow;
mod gradient;
mod host;
mod index;
mod list;
mod math;
mod operators;
pub mod random;
mod rearrange;
mod reduce;
mod scaled;
mod shape;
mod sort;
mod statics;
mod syntax;
mod tensor;
mod tile;
mod trace;
mod untyped;

pub use flow::steps::{Enumerate, Steps};
pub use host::root::*;
pub use index::{Pairs, When};
pub use prelude::*;
pub use shape::size;
pub use tile_macros::{autotune, closure, derive, func, gradient, jit, print};
#[cfg(feature = "python")]
pub use tile_macros::{python, python_module};

/// What most programs need: `use tile::prelude::*`.
pub mod prelude {
    pub use crate::bounds::{
        Accumulates, Along, Append, At, Broadcast, Fill, Fits, HasAxis, Host, Indices, Insert,
        Last, MatMul, Meet, Mixes, Operand, Paired, Position, SameElem, SameSide, SameSize, Scaled,
        ScaledBy, Term, TileOf, Transpose, Within,
    };
    pub use crate::collective::Collective;
    pub use crate::dim::{Dim, Span, num_programs, program_id, swizzle2d};
    pub use crate::dot::{dot, dot_fast_sum, dot_mixed, dot_tf32};
    pub use crate::elem::{Elem, Float, Int, Logical, Num};
    pub use crate::flow::steps::unroll;
    pub use crate::flow::value::Value;
    pub use crate::host::prelude::*;
    pub use crate::index::{Maskable, pairs};
    pub use crate::list::{TensorList, list_index};
    pub use crate::rearrange::Gather;
    pub use crate::scaled::dot_scaled;
    pub use crate::shape::size::{Half, snug};
    pub use crate::shape::{Axis, Block, Flag, One, Shape, Size};
    pub use crate::sort::Order;
    pub use crate::tensor::{Flat, Tensor};
    pub use crate::tile::{Scalar, Tile, arange, full, scalar, zeros};
    pub use half::{bf16, f16};
    pub use std::sync::atomic::Ordering;
    pub use tile_ir::{f4e2m1x2, f8e4m3, f8e5m2, f8e8m0};
    pub use tile_macros::{Value, shape};
}

/// The rules by which rustc checks a kernel. Those that generic code
/// needs in its bounds are also in the [`prelude`]; the others stand behind operators and control flow.
pub mod bounds {
    pub use crate::debug::{Printable, Truth};
    pub use crate::dot::{Accumulates, MatMul, Mixes};
    pub use crate::elem::{Fits, Host};
    pub use crate::flow::steps::Iterate;
    pub use crate::flow::{Calls, Carries, CompileTime, Condition, RunTime, Stage};
    pub use crate::index::{Along, At, Paired, Position};
    pub use crate::operators::Number;
    pub use crate::rearrange::{Indices, SameSide};
    pub use crate::scaled::{Scaled, ScaledBy};
    pub use crate::shape::NotOne;
    pub use crate::shape::rules::{Append, Broadcast, HasAxis, Insert, Last, Meet, Transpose};
    pub use crate::syntax::{As, Compare, Equate, Known, Literal, Unset};
    pub use crate::tile::{Fill, Operand, SameElem, SameSize, Term, TileOf, Within};
}

/// What macro expansions name. It may change in any release.
#[doc(hidden)]
pub mod __rt {
    pub use crate::debug::print;
    pub use crate::flow::steps::{Items, Iterations};
    pub use crate::flow::value::Parts;
    pub use crate::flow::{Carried, Join, Keep, Probe, Slots, change_capture, exit, never_returns};
    pub use crate::host::rt::*;
    pub use crate::shape::{Bool, Param};
    pub use crate::statics::{
        check_static, pass_a_static_that_changes_as_a_parameter, refuse_static,
    };
    pub use crate::syntax::integer;
    pub use crate::tensor::{is_present, scalar_param, tensor_param};
    pub use crate::trace::{Call, trace};
    pub use crate::untyped::{Beside, CastCount, Settle, Shifted, Untyped};
}

/// Runs the code in these pages as tests.
#[cfg(doctest)]
mod pages {
    #[doc = include_str!("../README.md")]
    mod readme {}
    #[doc = include_str!("../docs/guide/gradients.md")]
    mod gradients {}
    #[doc = include_str!("../docs/guide/hopper.md")]
    mod hopper {}
    #[doc = include_str!("../docs/reference/language.md")]
    mod language {}
    #[doc = include_str!("../docs/reference/math.md")]
    mod math {}
    #[cfg(feature = "mlir")]
    #[doc = include_str!("../docs/guide/mlir.md")]
    mod mlir {}
    #[doc = include_str!("../docs/guide/porting.md")]
    mod porting {}
    #[doc = include_str!("../docs/guide/sizes.md")]
    mod sizes {}
    #[doc = include_str!("../docs/guide/snapshots.md")]
    mod snapshots {}
    #[doc = include_str!("../docs/guide/splits.md")]
    mod splits {}
    #[doc = include_str!("../docs/guide/tutorial.md")]
    mod tutorial {}
}
