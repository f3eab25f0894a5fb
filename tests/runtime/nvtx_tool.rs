//! A profiler that prints the NVTX ranges it is given. A test builds it as a library of its own.

use std::ffi::{CStr, c_char};

type ModuleTable = unsafe extern "C" fn(u32, *mut *const *mut usize, *mut u32) -> i32;

unsafe extern "C" fn push(name: *const c_char) -> i32 {
    // SAFETY: NVTX's strings end in a NUL.
    eprintln!("NVTX push {}", unsafe { CStr::from_ptr(name) }.to_string_lossy());
    0
}

extern "C" fn pop() -> i32 {
    eprintln!("NVTX pop");
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn InitializeInjectionNvtx2(export: extern "C" fn(u32) -> *const usize) -> i32 {
    let (mut table, mut size) = (std::ptr::null(), 0);
    // SAFETY: these are the layouts of `nvtxTypes.h`.
    unsafe {
        assert_eq!(*export(3).add(1).cast::<u32>(), 3);
        let module_table = *export(1).add(1).cast::<ModuleTable>();
        assert_eq!(module_table(0, &mut table, &mut size), 0);
        assert_eq!((module_table(1, &mut table, &mut size), size), (1, 16));
        **table.add(9) = push as *const () as usize;
        **table.add(11) = pop as *const () as usize;
    }
    1
}
