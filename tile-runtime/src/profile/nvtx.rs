//! NVTX ranges, with no library of NVIDIA's.
//!
//! NVTX is only a protocol. A profiler names its own library in `NVTX_INJECTION64_PATH`. The program
//! calls that library's `InitializeInjectionNvtx2`, which asks for tables of function slots and fills
//! them in. The numbers and layouts here are those of `nvtxTypes.h`, version 3.
//!
//! NVIDIA's `nvtx` crate needs a C compiler and libclang to build, which a user of Tile need not have.

use crate::environment;
use std::ffi::{CString, c_char, c_int, c_uint, c_void};
use std::marker::PhantomData;
use std::ptr::{self, null_mut};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicPtr, Ordering};

const VERSION: u32 = 3;
/// `NVTX_ETID_CALLBACKS` and `NVTX_ETID_VERSIONINFO`.
const CALLBACKS_ID: u32 = 1;
const VERSION_INFO_ID: u32 = 3;
/// `NVTX_CBID_*_SIZE` of each module, from 1: core, CUDA, OpenCL, CUDA runtime, core 2 and sync.
const MODULE_SIZES: [usize; 6] = [16, 9, 15, 7, 16, 7];
/// The largest table, with the null that ends it.
const TABLE_LEN: usize = 17;
/// `NVTX_CBID_CORE_RangePushA` and `NVTX_CBID_CORE_RangePop`.
const PUSH: usize = 9;
const POP: usize = 11;

type Slot = AtomicPtr<c_void>;
type Push = unsafe extern "C" fn(*const c_char) -> c_int;
type Pop = unsafe extern "C" fn() -> c_int;
type Initialize = unsafe extern "C" fn(extern "C" fn(u32) -> *const c_void) -> c_int;

/// Where the profiler writes its functions.
static SLOTS: [[Slot; TABLE_LEN]; MODULE_SIZES.len()] =
    [const { [const { Slot::new(null_mut()) }; TABLE_LEN] }; MODULE_SIZES.len()];

/// The address of each slot, between two nulls.
static TABLES: LazyLock<[[AtomicPtr<Slot>; TABLE_LEN]; MODULE_SIZES.len()]> = LazyLock::new(|| {
    std::array::from_fn(|module| {
        std::array::from_fn(|id| match (1..MODULE_SIZES[module]).contains(&id) {
            true => AtomicPtr::new(ptr::from_ref(&SLOTS[module][id]).cast_mut()),
            false => AtomicPtr::default(),
        })
    })
});

/// `NvtxExportTableCallbacks`.
#[repr(C)]
struct Callbacks {
    size: usize,
    module_table: unsafe extern "C" fn(c_uint, *mut *const AtomicPtr<Slot>, *mut c_uint) -> c_int,
}

/// `NvtxExportTableVersionInfo`.
#[repr(C)]
struct VersionInfo {
    size: usize,
    version: u32,
    reserved: u32,
    set_profilers_version: extern "C" fn(u32),
}

extern "C" fn export_table(id: u32) -> *const c_void {
    extern "C" fn ignore(_: u32) {}
    static CALLBACKS: Callbacks = Callbacks { size: size_of::<Callbacks>(), module_table };
    static VERSION_INFO: VersionInfo = VersionInfo {
        size: size_of::<VersionInfo>(),
        version: VERSION,
        reserved: 0,
        set_profilers_version: ignore,
    };
    match id {
        CALLBACKS_ID => ptr::from_ref(&CALLBACKS).cast(),
        VERSION_INFO_ID => ptr::from_ref(&VERSION_INFO).cast(),
        _ => ptr::null(),
    }
}

/// # Safety
/// Each pointer is null or may be written.
unsafe extern "C" fn module_table(
    module: c_uint,
    table: *mut *const AtomicPtr<Slot>,
    size: *mut c_uint,
) -> c_int {
    let index = (module as usize).wrapping_sub(1);
    let Some(&len) = MODULE_SIZES.get(index) else { return 0 };
    // SAFETY: the caller's promise.
    unsafe {
        if !table.is_null() {
            table.write(TABLES[index].as_ptr());
        }
        if !size.is_null() {
            size.write(len as c_uint);
        }
    }
    1
}

/// The functions of the profiler that started this process, if one did and it takes ranges.
fn attach() -> Option<(Push, Pop)> {
    let path = environment::nvtx_library()?;
    // SAFETY: the variable names a library that follows NVTX's protocol, which gives these types. It
    // is never unloaded.
    unsafe {
        let library = Box::leak(Box::new(libloading::Library::new(&path).ok()?));
        let initialize = library.get::<Initialize>(b"InitializeInjectionNvtx2").ok()?;
        if initialize(export_table) == 0 {
            return None;
        }
        let [push, pop] = [PUSH, POP].map(|id| SLOTS[0][id].load(Ordering::Acquire));
        let push = std::mem::transmute::<*mut c_void, Option<Push>>(push);
        push.zip(std::mem::transmute::<*mut c_void, Option<Pop>>(pop))
    }
}

/// A range on this thread, which ends when it is dropped.
pub(super) struct Range {
    pop: Pop,
    _this_thread: PhantomData<*const ()>,
}

impl Range {
    /// `None` without a profiler.
    pub(super) fn push(name: &str) -> Option<Range> {
        static PROFILER: LazyLock<Option<(Push, Pop)>> = LazyLock::new(attach);
        let ((push, pop), name) = ((*PROFILER)?, CString::new(name).ok()?);
        // SAFETY: the name ends in a NUL, and the profiler copies it.
        unsafe { push(name.as_ptr()) };
        Some(Range { pop, _this_thread: PhantomData })
    }
}

impl Drop for Range {
    fn drop(&mut self) {
        // SAFETY: this thread pushed a range.
        unsafe { (self.pop)() };
    }
}
