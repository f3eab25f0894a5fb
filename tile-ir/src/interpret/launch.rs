//! What one run of the interpreter is given.

use crate::kernel::MAX_RANK;
use std::ops::Range;

/// The arguments of a launch, each list in the order of the kernel's signature.
#[derive(Clone, Debug)]
pub struct Launch<'a> {
    /// The number of programs on each axis.
    pub grid: [u64; 3],
    /// The programs to run, numbered with axis 0 fastest. `None` runs all.
    pub programs: Option<Range<u64>>,
    /// The value of each `Dim`.
    pub extents: &'a [i64],
    /// The bits of each scalar.
    pub scalars: &'a [u64],
    /// Where each tensor is.
    pub tensors: &'a [TensorArg],
}

/// A tensor in host memory.
#[derive(Clone, Copy, Debug)]
pub struct TensorArg {
    /// The address of element 0, aligned to the element's size unless the tensor is empty.
    pub address: *mut u8,
    /// The stride of each axis, in elements. Those past the rank are ignored.
    pub strides: [i64; MAX_RANK],
}

// SAFETY: it is only an address. Whoever runs a launch vouches for the memory, which the interpreter
// reaches through atomics.
unsafe impl Send for TensorArg {}
// SAFETY: as for `Send`.
unsafe impl Sync for TensorArg {}

/// What the checking mode reports. The default is races alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Checks {
    /// Two programs reach one element, one of them writes, and no atomics order them.
    pub races: bool,
    /// The first NaN that an operation makes or a load finds.
    pub nans: bool,
    /// An unmasked index that is out of range, unless it is a span.
    pub indices: bool,
}

impl Default for Checks {
    fn default() -> Checks {
        Checks { races: true, nans: false, indices: false }
    }
}
