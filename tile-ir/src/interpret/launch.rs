//! What one run of the interpreter is given.

use crate::{Error, Extent, Id, MAX_RANK, Result, Signature};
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

impl Launch<'_> {
    /// The programs to run, if the launch fits the signature.
    pub(super) fn validate(&self, signature: &Signature) -> Result<Range<u64>> {
        let bug = |message: String| Err(Error::Internal { pass: "interpret", message });
        let given = [self.extents.len(), self.scalars.len(), self.tensors.len()];
        let wanted = [signature.dims.len(), signature.scalars.len(), signature.tensors.len()];
        if given != wanted {
            return bug(format!(
                "expected {wanted:?} extents, scalars and tensors, found {given:?}"
            ));
        }
        if self.extents.iter().any(|&extent| extent < 0) {
            return bug(format!("an extent in {:?} is negative", self.extents));
        }
        for ((_, tensor), arg) in signature.tensors.iter().zip(self.tensors) {
            let empty = tensor.axes.iter().any(|&axis| self.extent(axis) == 0);
            if !empty && arg.address.addr() % tensor.elem.bytes() != 0 {
                return bug(format!("`{}` is not aligned to its element", tensor.name));
            }
        }
        let all = if self.grid.contains(&0) {
            Some(0)
        } else {
            self.grid.into_iter().try_fold(1, u64::checked_mul)
        };
        let Some(all) = all.filter(|&all| all < 1 << 63) else {
            let message =
                format!("the grid {:?} has 2^63 programs or more: make it smaller", self.grid);
            return Err(Error::User { place: None, message });
        };
        match self.programs.clone().unwrap_or(0..all) {
            range if range.start <= range.end && range.end <= all => Ok(range),
            range => bug(format!("programs {range:?} lie outside the grid {:?}", self.grid)),
        }
    }

    /// Where a program is on each axis of the grid.
    pub(super) fn position(&self, program: u64) -> [u64; 3] {
        let [x, y, _] = self.grid;
        [program % x, program / x % y, program / x / y]
    }

    pub(super) fn extent(&self, axis: Extent) -> u64 {
        match axis {
            Extent::Dim(dim) => self.extents[dim.index()] as u64,
            Extent::Fixed(side) => side as u64,
        }
    }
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
