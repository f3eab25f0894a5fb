//! Has the driver compile PTX as a whole program, and load it.
//!
//! `cuLibraryLoadData` lets threads do that at the same time. Drivers before CUDA 12.0 have only
//! `cuModuleLoadDataEx`, which holds a global lock. The driver's linker is not used, since relocatable code is
//! slower: `docs/internals/ptxas.md` says how.

use super::driver::{Driver, Handle, Libraries};
use super::{Context, blocking_call};
use crate::{Error, Result, message};
use cudarc::driver::sys::CUjit_option::{self, *};
use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::Once;

const LOG_BYTES: usize = 8192;

/// Loaded code.
pub(super) struct Module {
    context: &'static Context,
    pub(super) handle: Handle,
    /// The library that owns it, if one does.
    library: Option<Handle>,
}

/// What the driver's compiler is asked for. Profilers find the Rust source through the line
/// information, which changes no instruction.
struct JitOptions {
    names: [CUjit_option; 3],
    values: [usize; 3],
    /// The compiler's errors. `values` points to it.
    log: Vec<u8>,
}

impl JitOptions {
    fn new() -> JitOptions {
        let mut log = vec![0u8; LOG_BYTES];
        let names = [
            CU_JIT_GENERATE_LINE_INFO,
            CU_JIT_ERROR_LOG_BUFFER,
            CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        JitOptions { names, values: [1, log.as_mut_ptr() as usize, LOG_BYTES - 1], log }
    }

    /// Adds what the compiler said to an error.
    fn with_log(&self, error: Error) -> Error {
        match CStr::from_bytes_until_nul(&self.log).unwrap_or_default().to_string_lossy().trim() {
            "" => error,
            log => error.kind().error(format_args!("{error}. Its log says:\n{log}")),
        }
    }
}

impl Module {
    pub(super) fn load(context: &'static Context, ptx: &str) -> Result<Module> {
        let (driver, text) = (context.enter()?, [ptx.as_bytes(), &[0]].concat());
        let as_module =
            || load_module(driver, &text).map(|handle| Module { context, handle, library: None });
        let Some(calls) = driver.libraries.as_ref() else { return as_module() };
        let refusal = match load_library(driver, calls, &text) {
            Ok((library, handle)) => return Ok(Module { context, handle, library: Some(library) }),
            Err(refusal) => refusal,
        };
        // The second try also gives the compiler's log. A library is given none, since it may compile
        // again for another context, after the log is gone.
        let module = as_module()
            .map_err(|error| error.kind().error(format_args!("{refusal}, and then {error}")))?;
        static WARNED: Once = Once::new();
        WARNED.call_once(|| {
            message::warn(format_args!(
                "{refusal}. The kernel was loaded as a module instead, which runs as fast, but the \
                 driver compiles only one of those at a time"
            ));
        });
        Ok(module)
    }
}

/// Compiles and loads a text that ends in a NUL.
fn load_module(driver: &Driver, text: &[u8]) -> Result<Handle> {
    let (mut handle, mut options) = (Handle::NULL, JitOptions::new());
    let _blocking = blocking_call();
    let JitOptions { names, values, .. } = &mut options;
    // SAFETY: the text ends in a NUL, and the log outlives the call.
    let status = unsafe {
        (driver.cuModuleLoadDataEx)(
            &mut handle,
            text.as_ptr().cast(),
            names.len() as u32,
            names.as_mut_ptr(),
            values.as_mut_ptr(),
        )
    };
    let loaded = driver.check(status, "compiling PTX in the driver");
    loaded.map(|()| handle).map_err(|error| options.with_log(error))
}

/// The library of a text that ends in a NUL, and its module in the current context.
fn load_library(driver: &Driver, calls: &Libraries, text: &[u8]) -> Result<(Handle, Handle)> {
    let (mut library, mut module) = (Handle::NULL, Handle::NULL);
    let (mut names, mut values) = ([CU_JIT_GENERATE_LINE_INFO], [1]);
    let check = |status| driver.check(status, "loading PTX as a library");
    let _blocking = blocking_call();
    // SAFETY: the pointers are to locals and to the text, which the driver copies. Its one option
    // is a number, so the library keeps no pointer of ours. Nothing uses it once it is unloaded.
    unsafe {
        let (code, names, values) = (text.as_ptr().cast(), names.as_mut_ptr(), values.as_mut_ptr());
        check((calls.load)(&mut library, code, names, values, 1, null_mut(), null_mut(), 0))?;
        if let Err(error) = check((calls.module)(&mut module, library)) {
            let _ = (calls.unload)(library);
            return Err(error);
        }
    }
    Ok((library, module))
}

impl Drop for Module {
    fn drop(&mut self) {
        let Ok(driver) = self.context.enter() else { return };
        let _blocking = blocking_call();
        // SAFETY: whoever launches a function keeps its module until the launch is done.
        let _ = unsafe {
            match self.library.zip(driver.libraries.as_ref()) {
                Some((library, calls)) => (calls.unload)(library),
                None => (driver.cuModuleUnload)(self.handle),
            }
        };
    }
}
