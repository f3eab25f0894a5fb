//! The error for a kernel that does not fit, which the tuner and the fallback look for.

use tile_ir::{Error, Result};

/// The resource of a kernel whose code is too long to compile. More warps shorten it.
pub const CODE_SIZE: &str = "instructions in each thread, with those for spills";

/// Refuses a configuration that needs more of something than there is.
pub fn within(needed: usize, available: usize, resource: &str, remedy: &str) -> Result<()> {
    if needed <= available {
        return Ok(());
    }
    Err(Error::Limit {
        resource: resource.into(),
        needed: needed as u64,
        available: available as u64,
        remedy: remedy.into(),
    })
}
