//! The driver's entry points, and its status codes as errors.
//!
//! cudarc supplies the constants. Its wrappers panic on a missing symbol and read a status as a closed
//! enum, and its loader is absent where a user links the driver. So the entry points are resolved here
//! instead, all at once. The signatures are those of `cuda.h`.

use crate::error::fail;
use crate::{Error, ErrorKind, Result};
use cudarc::driver::sys::{self, CUfunction_attribute, CUjit_option, CUresult};
use libloading::Library;
use std::ffi::{CStr, c_char, c_void};
use std::sync::OnceLock;

/// An opaque object of the driver's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub(super) struct Handle(pub(super) *mut c_void);

// SAFETY: the driver's objects belong to no thread. `Graph` serialises the one call that needs it.
unsafe impl Send for Handle {}
// SAFETY: as for `Send`.
unsafe impl Sync for Handle {}

impl Handle {
    pub(super) const NULL: Handle = Handle(std::ptr::null_mut());
}

/// A `CUresult`, perhaps from a driver newer than cudarc.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
#[must_use]
pub(super) struct Status(u32);

impl Status {
    #[inline]
    pub(super) fn is_ok(self) -> bool {
        self.0 == 0
    }
}

/// `CUDA_KERNEL_NODE_PARAMS_v1`.
#[repr(C)]
pub(super) struct KernelNode {
    pub(super) function: Handle,
    pub(super) grid: [u32; 3],
    pub(super) block: [u32; 3],
    pub(super) shared_bytes: u32,
    pub(super) params: *const *const u64,
    pub(super) extra: *const c_void,
}

/// `CUlaunchConfig`.
#[repr(C)]
pub(super) struct LaunchConfig {
    pub(super) grid: [u32; 3],
    pub(super) block: [u32; 3],
    pub(super) shared_bytes: u32,
    pub(super) stream: Handle,
    pub(super) attributes: *const LaunchAttribute,
    pub(super) count: u32,
}

/// `CUlaunchAttribute`.
#[repr(C)]
pub(super) struct LaunchAttribute {
    id: u32,
    value: [u64; 8],
}

impl LaunchAttribute {
    /// `CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION`.
    pub(super) const EARLY_START: Self = LaunchAttribute { id: 6, value: [1, 0, 0, 0, 0, 0, 0, 0] };
}

/// `cuLaunchKernelEx`.
pub(super) type LaunchWithAttributes = unsafe extern "C" fn(
    config: *const LaunchConfig,
    function: Handle,
    params: *const *const u64,
    extra: *const c_void,
) -> Status;

/// `cuTensorMapEncodeTiled`.
type EncodeTensorMap = unsafe extern "C" fn(
    map: *mut super::tensor_map::Encoded,
    data_type: u32,
    rank: u32,
    address: u64,
    extents: *const u64,
    strides_bytes: *const u64,
    box_sizes: *const u32,
    steps: *const u32,
    interleave: u32,
    swizzle: u32,
    promotion: u32,
    fill: u32,
) -> Status;

/// `cuStreamGetCtx_v2`. For a stream of a green context, `regular` is the GPU's primary context.
type StreamContexts =
    unsafe extern "C" fn(stream: Handle, regular: *mut Handle, green: *mut Handle) -> Status;

/// `cuLibraryLoadData`, `cuLibraryGetModule` and `cuLibraryUnload`.
pub(super) struct Libraries {
    pub(super) load: unsafe extern "C" fn(
        library: *mut Handle,
        code: *const c_void,
        options: *mut CUjit_option,
        values: *mut usize,
        count: u32,
        library_options: *mut u32,
        library_values: *mut usize,
        library_count: u32,
    ) -> Status,
    pub(super) module: unsafe extern "C" fn(module: *mut Handle, library: Handle) -> Status,
    pub(super) unload: unsafe extern "C" fn(library: Handle) -> Status,
}

macro_rules! entry_points {
    ($(fn $name:ident($($arg:ident: $ty:ty),* $(,)?);)*) => {
        /// A loaded and initialised driver.
        #[allow(non_snake_case)]
        pub(super) struct Driver {
            pub(super) version: i32,
            /// Drivers have it from CUDA 12.0 on.
            pub(super) encode_tensor_map: Option<EncodeTensorMap>,
            /// Likewise.
            pub(super) libraries: Option<Libraries>,
            /// From CUDA 12.3 on, since earlier drivers cannot capture a launch that starts early.
            pub(super) launch_with_attributes: Option<LaunchWithAttributes>,
            /// From CUDA 12.5 on.
            pub(super) stream_contexts: Option<StreamContexts>,
            $(pub(super) $name: unsafe extern "C" fn($($arg: $ty),*) -> Status,)*
        }

        impl Driver {
            fn resolve(version: i32) -> Result<Driver> {
                // SAFETY: each field has the type that `cuda.h` gives the symbol of its name.
                unsafe {
                    let encode_tensor_map = symbol("cuTensorMapEncodeTiled").ok();
                    let stream_contexts = symbol("cuStreamGetCtx_v2").ok();
                    let launch_with_attributes = symbol("cuLaunchKernelEx").ok().filter(|_| version >= 12030);
                    let libraries = || {
                        let (load, module) = (symbol("cuLibraryLoadData").ok()?, symbol("cuLibraryGetModule").ok()?);
                        Some(Libraries { load, module, unload: symbol("cuLibraryUnload").ok()? })
                    };
                    Ok(Driver { version, encode_tensor_map, libraries: libraries(), launch_with_attributes, stream_contexts, $($name: symbol(stringify!($name))?,)* })
                }
            }
        }
    };
}

entry_points! {
    fn cuInit(flags: u32);
    fn cuGetErrorName(status: Status, name: *mut *const c_char);

    fn cuDeviceGetCount(count: *mut i32);
    fn cuDeviceGet(device: *mut i32, ordinal: i32);
    fn cuDeviceGetName(name: *mut u8, capacity: i32, device: i32);
    fn cuDeviceGetAttribute(value: *mut i32, attribute: sys::CUdevice_attribute, device: i32);
    fn cuDeviceTotalMem_v2(bytes: *mut usize, device: i32);
    fn cuDevicePrimaryCtxRetain(context: *mut Handle, device: i32);
    fn cuCtxGetCurrent(context: *mut Handle);
    fn cuCtxSetCurrent(context: Handle);
    fn cuCtxSynchronize();
    fn cuCtxEnablePeerAccess(peer: Handle, flags: u32);

    fn cuMemAlloc_v2(address: *mut u64, bytes: usize);
    fn cuMemFree_v2(address: u64);
    fn cuMemHostAlloc(address: *mut *mut u8, bytes: usize, flags: u32);
    fn cuMemFreeHost(address: *mut u8);
    fn cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    fn cuMemsetD8Async(to: u64, byte: u8, bytes: usize, stream: Handle);
    fn cuMemcpyHtoDAsync_v2(to: u64, from: *const u8, bytes: usize, stream: Handle);
    fn cuMemcpyDtoHAsync_v2(to: *mut u8, from: u64, bytes: usize, stream: Handle);
    fn cuMemcpyAsync(to: u64, from: u64, bytes: usize, stream: Handle);

    fn cuStreamCreate(stream: *mut Handle, flags: u32);
    fn cuStreamDestroy_v2(stream: Handle);
    fn cuStreamGetCtx(stream: Handle, context: *mut Handle);
    fn cuStreamGetCaptureInfo_v2(
        stream: Handle,
        status: *mut u32,
        id: *mut u64,
        graph: *mut Handle,
        dependencies: *mut *const Handle,
        count: *mut usize,
    );
    fn cuThreadExchangeStreamCaptureMode(mode: *mut u32);
    fn cuStreamQuery(stream: Handle);
    fn cuStreamSynchronize(stream: Handle);
    fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32);
    fn cuEventCreate(event: *mut Handle, flags: u32);
    fn cuEventDestroy_v2(event: Handle);
    fn cuEventRecord(event: Handle, stream: Handle);
    fn cuEventSynchronize(event: Handle);
    fn cuEventElapsedTime(milliseconds: *mut f32, start: Handle, end: Handle);

    fn cuModuleLoadDataEx(module: *mut Handle, image: *const c_void, count: u32, options: *mut CUjit_option, values: *mut usize);
    fn cuModuleUnload(module: Handle);
    fn cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char);
    fn cuFuncGetAttribute(value: *mut i32, attribute: CUfunction_attribute, function: Handle);
    fn cuFuncSetAttribute(function: Handle, attribute: CUfunction_attribute, value: i32);
    fn cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks: *mut i32, function: Handle, threads: i32, shared_bytes: usize);
    fn cuLaunchKernel(
        function: Handle,
        grid_x: u32,
        grid_y: u32,
        grid_z: u32,
        block_x: u32,
        block_y: u32,
        block_z: u32,
        shared_bytes: u32,
        stream: Handle,
        params: *const *const u64,
        extra: *const c_void,
    );

    fn cuGraphCreate(graph: *mut Handle, flags: u32);
    fn cuGraphDestroy(graph: Handle);
    fn cuGraphAddKernelNode(
        node: *mut Handle,
        graph: Handle,
        after: *const Handle,
        count: usize,
        kernel: *const KernelNode,
    );
    fn cuGraphAddMemsetNode(
        node: *mut Handle,
        graph: Handle,
        after: *const Handle,
        count: usize,
        memset: *const sys::CUDA_MEMSET_NODE_PARAMS,
        context: Handle,
    );
    fn cuGraphAddMemcpyNode(
        node: *mut Handle,
        graph: Handle,
        after: *const Handle,
        count: usize,
        copy: *const sys::CUDA_MEMCPY3D,
        context: Handle,
    );
    fn cuGraphInstantiateWithFlags(executable: *mut Handle, graph: Handle, flags: u64);
    fn cuUserObjectCreate(
        object: *mut Handle,
        data: *const c_void,
        release: unsafe extern "C" fn(*const c_void),
        references: u32,
        flags: u32,
    );
    fn cuGraphRetainUserObject(graph: Handle, object: Handle, references: u32, flags: u32);
    fn cuGraphExecDestroy(executable: Handle);
    fn cuGraphLaunch(executable: Handle, stream: Handle);
}

/// # Safety
/// `F` is the symbol's type.
unsafe fn symbol<F: Copy>(name: &str) -> Result<F> {
    // SAFETY: the caller's promise, and the library is never unloaded.
    match library().map(|library| unsafe { library.get::<F>(name.as_bytes()) }) {
        Some(Ok(symbol)) => Ok(*symbol),
        Some(Err(_)) => fail!(Device, "the NVIDIA driver lacks `{name}`: install a newer driver"),
        None => fail!(Device, "no NVIDIA driver was found: its library, libcuda, cannot be loaded"),
    }
}

fn library() -> Option<&'static Library> {
    static LIBRARY: OnceLock<Option<Library>> = OnceLock::new();
    // The name without a version may be the toolkit's stub.
    let names: &[&str] =
        if cfg!(windows) { &["nvcuda.dll"] } else { &["libcuda.so.1", "libcuda.so"] };
    // SAFETY: the initialisers of the driver's library have no preconditions.
    let load = || names.iter().find_map(|&name| unsafe { Library::new(name) }.ok());
    LIBRARY.get_or_init(load).as_ref()
}

/// Whether this machine seems to have an NVIDIA GPU, usable or not.
pub(crate) fn gpu_is_present() -> bool {
    let has_device_file = std::path::Path::new("/dev/nvidiactl").exists();
    has_device_file || (library().is_some() && !matches!(Driver::load(), Ok(None)))
}

/// How many GPUs the driver sees. With no driver there are none.
pub(crate) fn gpu_count() -> Result<usize> {
    let driver = if library().is_some() { Driver::load()? } else { None };
    let (Some(driver), mut count) = (driver, 0) else { return Ok(0) };
    // SAFETY: the pointer is to a local.
    let status = unsafe { (driver.cuDeviceGetCount)(&mut count) };
    driver.check(status, "counting the GPUs").map(|()| count as usize)
}

impl Driver {
    /// The driver, which is loaded on the first call.
    pub(super) fn get() -> Result<&'static Driver> {
        Driver::load()?.ok_or_else(|| ErrorKind::Device.error("the NVIDIA driver sees no GPU"))
    }

    /// `None` if there is a driver but no GPU.
    fn load() -> Result<Option<&'static Driver>> {
        static DRIVER: OnceLock<Result<Option<Driver>>> = OnceLock::new();
        DRIVER.get_or_init(Driver::initialise).as_ref().map(Option::as_ref).map_err(Error::clone)
    }

    fn initialise() -> Result<Option<Driver>> {
        let mut version = 0;
        // SAFETY: this is the signature in `cuda.h`.
        let status = unsafe {
            symbol::<unsafe extern "C" fn(*mut i32) -> Status>("cuDriverGetVersion")?(&mut version)
        };
        if !status.is_ok() {
            fail!(Device, "libcuda is a stub or is broken: it gives error {}", status.0);
        }
        super::release::require_oldest(version)?;
        let driver = Driver::resolve(version)?;
        // SAFETY: the flags must be 0, and are.
        match unsafe { (driver.cuInit)(0) } {
            Status(code) if code == CUresult::CUDA_ERROR_NO_DEVICE as u32 => Ok(None),
            status => driver.check(status, "starting the NVIDIA driver").map(|()| Some(driver)),
        }
    }

    /// The calling thread's context, or null.
    #[inline]
    pub(super) fn current_context(&self) -> Result<Handle> {
        let mut context = Handle::NULL;
        // SAFETY: the pointer is to a local.
        let status = unsafe { (self.cuCtxGetCurrent)(&mut context) };
        self.check(status, "finding the GPU's context").map(|()| context)
    }

    /// Turns a status into a result. `doing` says what the call was for.
    #[inline]
    pub(super) fn check(&self, status: Status, doing: &str) -> Result<()> {
        if status.is_ok() { Ok(()) } else { Err(self.error(status, doing)) }
    }

    #[cold]
    fn error(&self, status: Status, doing: &str) -> Error {
        let mut name = std::ptr::null();
        // SAFETY: the driver writes null or the address of a static string.
        let name = unsafe {
            let known = (self.cuGetErrorName)(status, &mut name).is_ok() && !name.is_null();
            if known { CStr::from_ptr(name).to_string_lossy() } else { "an unknown error".into() }
        };
        let (kind, remark) = match status.0 {
            2 => (ErrorKind::OutOfMemory, ""),
            701 => (ErrorKind::Limit, ": use fewer warps or smaller tiles"),
            // The codes that `cuda.h` says leave the process in an inconsistent state.
            226 | 700 | 702 | 710 | 714..=719 | 721 => (
                ErrorKind::Fault,
                ". A kernel faulted, perhaps an earlier one, and the GPU is unusable until this \
                 process ends. Run with TILE_DEVICE=sim:sm_90 to find the line",
            ),
            _ => (ErrorKind::Device, ""),
        };
        kind.error(format_args!("{doing} failed with {name} ({}){remark}", status.0))
    }
}
