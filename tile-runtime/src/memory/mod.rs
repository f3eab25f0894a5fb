//! Untyped allocations, and the dependency tracking that orders the work on them.

pub(crate) mod buffer;
pub(crate) mod claim;
pub(crate) mod lender;
pub(crate) mod new_arrays;
pub(crate) mod pool;
pub(crate) mod usage;
pub(crate) mod workspace;
