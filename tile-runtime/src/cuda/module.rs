//! Has the driver compile PTX and load it, in ways that let threads do so at the same time.
//!
//! | Call | Serves | Why not always |
//! |---|---|---|
//! | The linker | Most kernels. It takes no global lock, and gives a cubin for the disk cache. | It makes relocatable code, in which ptxas ignores `setmaxnreg` and serialises `wgmma`. |
//! | `cuLibraryLoadData` | Kernels that need a whole program. It takes no global lock either. | It gives no cubin, and drivers before CUDA 12.0 lack it. |
//! | `cuModuleLoadDataEx` | Cubins, and a whole program that could not be loaded as a library. | It holds a global lock while it compiles PTX. |

use super::driver::{Driver, Handle, Libraries};
use super::{Context, blocking_call};
use crate::{Error, Result, message};
use cudarc::driver::sys::CUjit_option::{self, *};
use cudarc::driver::sys::CUjitInputType;
use std::ffi::CStr;
use std::ptr::{self, null_mut};
use std::sync::Once;
use tile_codegen::Output;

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
    /// An `image` that is empty becomes what the driver loaded. One that is not must come from such a
    /// call, and is loaded instead.
    pub(super) fn load(
        context: &'static Context,
        output: &Output,
        image: &mut Vec<u8>,
    ) -> Result<Module> {
        let driver = context.enter()?;
        let mut text = [output.ptx_with_lines.as_bytes(), &[0]].concat();
        let mut options = JitOptions::new();
        let as_module = |image: &[u8], options: &mut JitOptions| {
            load_module(driver, image, options).map(|handle| Module {
                context,
                handle,
                library: None,
            })
        };
        if image.is_empty() {
            match output.needs_whole_program {
                true => *image = text,
                false => link(driver, &mut text, &mut options, image)
                    .map_err(|error| options.with_log(error))?,
            }
        }
        let Some(calls) = driver.libraries.as_ref().filter(|_| output.needs_whole_program) else {
            return as_module(image, &mut options);
        };
        let refusal = match load_library(driver, calls, image) {
            Ok((library, handle)) => return Ok(Module { context, handle, library: Some(library) }),
            Err(refusal) => refusal,
        };
        // The second try also gives the compiler's log. A library is given none, since it may compile
        // again for another context, after the log is gone.
        let module = as_module(image, &mut options)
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

/// Loads a cubin, or compiles and loads PTX that ends in a NUL.
fn load_module(driver: &Driver, image: &[u8], options: &mut JitOptions) -> Result<Handle> {
    let mut handle = Handle::NULL;
    let _blocking = blocking_call();
    let JitOptions { names, values, .. } = options;
    // SAFETY: an image is PTX that ends in a NUL, or a whole cubin. The log outlives the call.
    let status = unsafe {
        (driver.cuModuleLoadDataEx)(
            &mut handle,
            image.as_ptr().cast(),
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

/// Compiles a text that ends in a NUL into `cubin`.
fn link(
    driver: &Driver,
    text: &mut [u8],
    options: &mut JitOptions,
    cubin: &mut Vec<u8>,
) -> Result<()> {
    let (mut link, mut start, mut bytes) = (Handle::NULL, ptr::null(), 0);
    let check = |status| driver.check(status, "compiling PTX in the driver");
    let JitOptions { names, values, .. } = options;
    // SAFETY: the options and their log outlive the linker, which keeps pointers to them. It owns
    // the `bytes` from `start`, and is destroyed only after they have been copied.
    unsafe {
        check((driver.cuLinkCreate_v2)(
            names.len() as u32,
            names.as_mut_ptr(),
            values.as_mut_ptr(),
            &mut link,
        ))?;
        let (kind, name) = (CUjitInputType::CU_JIT_INPUT_PTX, c"kernel.ptx".as_ptr());
        let linked = check((driver.cuLinkAddData_v2)(
            link,
            kind,
            text.as_mut_ptr(),
            text.len(),
            name,
            0,
            null_mut(),
            null_mut(),
        ))
        .and_then(|()| check((driver.cuLinkComplete)(link, &mut start, &mut bytes)))
        .map(|()| cubin.extend_from_slice(std::slice::from_raw_parts(start.cast(), bytes)));
        let _ = (driver.cuLinkDestroy)(link);
        linked
    }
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
