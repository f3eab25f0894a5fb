//! A GPU's clocks and memory bus. The driver takes milliseconds to give them, so opening does not ask.

use super::Context;
use crate::Result;
use cudarc::driver::sys::CUdevice_attribute::{self, *};

/// What a card's peaks follow from. The driver gives 0 for what it does not know.
pub(crate) struct Rates {
    pub(crate) capability: (u32, u32),
    /// The highest clock of a multiprocessor.
    pub(crate) clock_khz: u32,
    pub(crate) memory_clock_khz: u32,
    pub(crate) bus_bits: u32,
}

impl Context {
    pub(crate) fn rates(&self) -> Result<Rates> {
        let (driver, mut device) = (self.enter()?, 0);
        let check = |status| driver.check(status, "asking for the GPU's clocks");
        // SAFETY: the pointer is to a local.
        check(unsafe { (driver.cuDeviceGet)(&mut device, self.ordinal as i32) })?;
        let attribute = |attribute: CUdevice_attribute| {
            let mut value = 0;
            // SAFETY: the pointer is to a local.
            check(unsafe { (driver.cuDeviceGetAttribute)(&mut value, attribute, device) })
                .map(|()| value as u32)
        };
        Ok(Rates {
            capability: self.capability,
            clock_khz: attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE)?,
            memory_clock_khz: attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?,
            bus_bits: attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?,
        })
    }
}
