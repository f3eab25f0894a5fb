//! One GPU: its primary context and its limits. A context is never released.

use super::driver::{Driver, Handle, gpu_count};
use super::release;
use crate::Result;
use crate::error::fail;
use cudarc::driver::sys::CUdevice_attribute::{self, *};
use std::ffi::CStr;
use tile_codegen::{PtxVersion, Target};

/// An open GPU.
pub(crate) struct Context {
    pub(super) driver: &'static Driver,
    pub(super) handle: Handle,
    pub(crate) ordinal: usize,
    pub(crate) model: String,
    pub(crate) capability: (u32, u32),
    pub(crate) target: Target,
    pub(crate) max_ptx_version: PtxVersion,
    pub(crate) max_shared_bytes: usize,
    pub(crate) l2_bytes: usize,
    pub(crate) memory_bytes: usize,
    pub(crate) multiprocessors: usize,
}

impl Context {
    pub(crate) fn open(ordinal: usize) -> Result<Context> {
        let driver = Driver::get()?;
        let check = |status| driver.check(status, "opening the GPU");
        let (count, mut device, mut name, mut memory_bytes) = (gpu_count()?, 0, [0; 256], 0);
        if ordinal >= count {
            fail!(Device, "there is no such GPU: the driver sees {count}, numbered from 0");
        }
        // SAFETY: the pointers are to locals, and the name's last byte stays 0.
        unsafe {
            check((driver.cuDeviceGet)(&mut device, ordinal as i32))?;
            check((driver.cuDeviceGetName)(name.as_mut_ptr(), name.len() as i32 - 1, device))?;
            check((driver.cuDeviceTotalMem_v2)(&mut memory_bytes, device))?;
        }
        let model = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy();
        let attribute = |attribute: CUdevice_attribute| {
            let mut value = 0;
            // SAFETY: the pointer is to a local.
            check(unsafe { (driver.cuDeviceGetAttribute)(&mut value, attribute, device) })
                .map(|()| value as u32)
        };

        let major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let Some(target) = Target::for_capability(major, minor) else {
            let oldest = Target::ALL[0];
            fail!(Device, "the {model} is sm_{major}{minor}, and Tile needs {oldest} or newer");
        };
        release::require_target(driver.version, target)?;
        let max_shared_bytes =
            attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)? as usize;
        let l2_bytes = attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)? as usize;
        let multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize;

        let mut handle = Handle::NULL;
        // SAFETY: the pointer is to a local.
        check(unsafe { (driver.cuDevicePrimaryCtxRetain)(&mut handle, device) })?;
        let model = model.into_owned();
        Ok(Context {
            driver,
            handle,
            ordinal,
            model,
            capability: (major, minor),
            target,
            max_ptx_version: release::newest_ptx(driver.version),
            max_shared_bytes,
            l2_bytes,
            memory_bytes,
            multiprocessors,
        })
    }

    pub(crate) fn is_newer_than_target(&self) -> bool {
        self.capability.0 * 10 + self.capability.1 > self.target.number()
    }

    pub(crate) fn driver_version(&self) -> i32 {
        self.driver.version
    }

    /// Makes this the calling thread's context, and gives the driver.
    #[inline]
    pub(super) fn enter(&self) -> Result<&'static Driver> {
        self.enter_as(self.handle)
    }

    /// As [`Context::enter`], with a live context of this GPU that need not be the primary one.
    #[inline]
    pub(super) fn enter_as(&self, context: Handle) -> Result<&'static Driver> {
        let driver = self.driver;
        if driver.current_context()? != context {
            // SAFETY: the context is live.
            driver.check(unsafe { (driver.cuCtxSetCurrent)(context) }, "selecting the GPU")?;
        }
        Ok(driver)
    }

    /// Whether a stream is of a green context of this GPU, which is a part of its multiprocessors
    /// that shares the primary context's memory and code. A default stream is the current context's.
    ///
    /// # Safety
    /// The stream is live.
    pub(super) unsafe fn has_green_stream(&self, stream: Handle) -> bool {
        let Some(ask) = self.driver.stream_contexts else { return false };
        let (mut regular, mut green) = (Handle::NULL, Handle::NULL);
        // SAFETY: the caller's promise, and the pointers are to locals.
        let status = unsafe { ask(stream, &mut regular, &mut green) };
        status.is_ok() && regular == self.handle && green != Handle::NULL
    }

    /// Waits for all of its streams.
    pub(crate) fn synchronize(&self) -> Result<()> {
        let driver = self.enter()?;
        // SAFETY: a context is current.
        driver.check(unsafe { (driver.cuCtxSynchronize)() }, "waiting for the GPU")
    }
}
