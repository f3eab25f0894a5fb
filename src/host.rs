//! The host side's share of the crate's namespaces.

/// What the prelude holds.
pub mod prelude {
    pub use tile_runtime::{Array, Device, Schedule, Stream, Target, View, ViewMut, placeholder};
}

/// What the crate's root holds besides.
pub mod root {
    pub use tile_runtime::{
        Arithmetic, Borrowed, Checks, Compiled, Config, Error, ErrorKind, Event, Explanation,
        Graph, Launch, Result, Sweep, SweepRow,
    };
    pub use tile_runtime::{Before, CompiledGradient, Pullback, Seeded, Wrt};
    #[cfg(feature = "nccl")]
    pub use tile_runtime::{Comm, CommId, Reduction};
    pub use tile_runtime::{Export, GpuInfo, MemoryUse, OnMiss, Pinned, Tuning, replace_file};
    #[cfg(feature = "report")]
    pub use tile_runtime::{Report, Series};

    /// What can be passed to a kernel. Name these to write a function that passes its own on.
    pub mod argument {
        pub use tile_runtime::{CudarcSlice, CudarcSliceMut, Shaped, ShapedMut};
        pub use tile_runtime::{Input, Layout, Output, Ranked, RankedMut};
    }

    /// What the simulator counts: see [`Launch::simulate`].
    pub mod sim {
        pub use tile_runtime::{Counters, Counts, GlobalTraffic, SharedTraffic, SourceLine};
    }
}

/// What macro expansions and Tile's own tests name.
pub mod rt {
    #[cfg(feature = "python")]
    pub use tile_runtime::python;
    pub use tile_runtime::{gradcheck, raw, testing};

    /// What the launcher of a kernel names.
    pub mod host {
        pub use tile_runtime::Arg;
        pub use tile_runtime::definition::*;
    }
}

#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../docs/reference/runtime.md")]
    mod runtime {}
    #[doc = include_str!("../docs/guide/lists.md")]
    mod lists {}
    #[doc = include_str!("../docs/reference/memory.md")]
    mod memory {}
    #[cfg(feature = "nccl")]
    #[doc = include_str!("../docs/guide/ranks.md")]
    mod ranks {}
    #[doc = include_str!("../docs/guide/tuning.md")]
    mod tuning {}
    #[doc = include_str!("../docs/guide/debugging.md")]
    mod debugging {}
    #[doc = include_str!("../docs/guide/export.md")]
    mod export {}
    #[doc = include_str!("../docs/guide/profiling.md")]
    mod profiling {}
    #[doc = include_str!("../docs/guide/sweeps.md")]
    mod sweeps {}
    #[cfg(feature = "ndarray")]
    #[doc = include_str!("../docs/guide/borrowing.md")]
    mod borrowing {}
}
