//! The passes that all devices share.

use crate::{Kernel, Result, verify};

/// Simplifies a kernel, and never changes a result bit.
pub fn simplify(kernel: &Kernel) -> Result<Kernel> {
    verify(kernel).map(|()| kernel.clone())
}

/// Optimises a kernel.
pub fn optimize(kernel: &Kernel) -> Result<Kernel> {
    simplify(kernel)
}
