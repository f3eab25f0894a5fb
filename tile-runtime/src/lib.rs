//! Tile's host side: devices, arrays, streams, launches and the autotuner.
//!
//! This is the only crate that touches the driver. Use it through the `tile` crate, which re-exports
//! the part that is stable.
//!
//! A call of a kernel's function gives a [`Launch`]. Launching it checks the arguments (`kernel`), picks
//! a configuration (`tune`), finds or compiles a variant (`compile`), orders the work after earlier
//! users of its buffers (`memory`) and hands it to the device (`backend`).
//!
//! The modules are layers, declared here from the lowest up. Each imports only those before it, which
//! `tests/runtime/layers.rs` checks.

mod error;

mod checks;
mod environment;
mod knobs;
mod message;
mod table;

mod cuda;
mod files;

mod device;
mod memory;
mod profile;
mod tensor;

mod backend;
mod model;

#[cfg(feature = "nccl")]
mod comm;
mod compile;
mod interop;
mod kernel;

mod export;
mod tune;

mod launch;

mod gradient;

pub mod dynamic;
#[cfg(feature = "python")]
pub mod python;

pub use gradient::check as gradcheck;
pub use kernel::definition;
pub use launch::{raw, testing};

pub use checks::Checks;
#[cfg(feature = "nccl")]
pub use comm::{Comm, CommId, Reduction};
pub use compile::compiled::{Compiled, Explanation};
pub use device::Device;
pub use device::gpu_info::GpuInfo;
pub use device::peak::Arithmetic;
pub use device::stream::{Event, Stream};
pub use error::{Error, ErrorKind, Result};
pub use export::Export;
pub use files::save::replace_file;
pub use gradient::{Before, CompiledGradient, Pullback, Seeded, Wrt};
pub use interop::cudarc::{CudarcSlice, CudarcSliceMut};
pub use kernel::config::Config;
pub use launch::Launch;
pub use launch::graph::Graph;
pub use memory::usage::MemoryUse;
pub use tensor::argument::{Arg, Input, Output, Ranked, RankedMut, Shaped, ShapedMut};
pub use tensor::array::{Array, placeholder};
pub use tensor::borrowed::Borrowed;
pub use tensor::layout::Layout;
pub use tensor::pinned::Pinned;
pub use tensor::view::{View, ViewMut};
pub use tile_codegen::{Schedule, Target};
pub use tile_sim::{Counters, Counts, GlobalTraffic, SharedTraffic, SourceLine};
#[cfg(feature = "report")]
pub use tune::report::{Report, Series};
pub use tune::{OnMiss, Tuning};
pub use tune::{Sweep, SweepRow};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Every mutex in this crate guards data that is whole between statements, so a panic in a user's
/// expression leaves nothing to repair.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
