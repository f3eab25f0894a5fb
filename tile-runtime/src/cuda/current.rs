//! Leaves a thread's current context as another library had it.

use super::driver::{Driver, Handle};
use crate::Result;

/// Dropping it makes current again the context that was, or none.
pub(crate) struct Current {
    driver: &'static Driver,
    context: Handle,
}

impl Current {
    pub(crate) fn keep() -> Result<Current> {
        let (driver, mut context) = (Driver::get()?, Handle::NULL);
        // SAFETY: the pointer is to a local.
        let status = unsafe { (driver.cuCtxGetCurrent)(&mut context) };
        driver.check(status, "finding the GPU's context").map(|()| Current { driver, context })
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        // SAFETY: this is null, or the context that the thread had during the same call.
        let _ = unsafe { (self.driver.cuCtxSetCurrent)(self.context) };
    }
}
