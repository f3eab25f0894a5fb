//! From PTX to a loaded function, and its launch.

use super::driver::{Handle, LaunchAttribute, LaunchConfig};
use super::module::Module;
use super::{Context, MAP_WORDS, Queue, blocking_call};
use crate::error::fail;
use crate::{ErrorKind, Result};
use cudarc::driver::sys::CUfunction_attribute::{self, *};
use smallvec::SmallVec;
use std::ffi::CString;
use std::ptr;
use tile_codegen::Output;

/// What a function may take as dynamic shared memory without asking.
const DEFAULT_SHARED_BYTES: usize = 48 * 1024;

/// The bytes of an entry's parameters, as words. They lie as the entry declares them.
pub(crate) type Params = SmallVec<[u64; 128]>;

/// A kernel's entry, with the module that holds it.
pub(crate) struct Function {
    pub(crate) context: &'static Context,
    module: Module,
    pub(super) handle: Handle,
    pub(super) threads: u32,
    pub(super) shared_bytes: u32,
    may_start_early: bool,
    /// How many of its blocks the card holds at once.
    pub(crate) resident: usize,
    pub(crate) usage: Usage,
}

/// What the driver's compiler gave each thread.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    pub(crate) registers: usize,
    pub(crate) spill_bytes: usize,
}

/// One launch of a function.
pub(crate) struct Dispatch<'a> {
    pub(crate) function: &'a Function,
    pub(super) grid: [u32; 3],
    params: Params,
    /// How many of the parameters are tensor maps. They come first.
    maps: usize,
}

impl Function {
    /// Compiles and loads, which threads can do at the same time.
    pub(crate) fn load(context: &'static Context, output: &Output) -> Result<Function> {
        let driver = context.enter()?;
        let mut function = Function {
            context,
            module: Module::load(context, &output.ptx_with_lines)?,
            handle: Handle::NULL,
            threads: output.threads as u32,
            shared_bytes: output.shared_bytes as u32,
            may_start_early: output.may_start_early,
            resident: 0,
            usage: Usage::default(),
        };
        // The driver may load the code only now. After an error, this is dropped before the module.
        let _blocking = blocking_call();
        let check = |status| driver.check(status, "loading the kernel");
        let entry = CString::new(&*output.entry).map_err(|nul| ErrorKind::Internal.error(nul))?;
        // SAFETY: the module is loaded, and the name ends in a NUL.
        check(unsafe {
            (driver.cuModuleGetFunction)(
                &mut function.handle,
                function.module.handle,
                entry.as_ptr(),
            )
        })?;
        let handle = function.handle;
        if output.shared_bytes > DEFAULT_SHARED_BYTES {
            let most = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            // SAFETY: the function is loaded.
            check(unsafe {
                (driver.cuFuncSetAttribute)(handle, most, output.shared_bytes as i32)
            })?;
        }
        let attribute = |attribute: CUfunction_attribute| {
            let mut value = 0;
            // SAFETY: the function is loaded, and the pointer is to a local.
            check(unsafe { (driver.cuFuncGetAttribute)(&mut value, attribute, handle) })
                .map(|()| value as usize)
        };
        let registers = attribute(CU_FUNC_ATTRIBUTE_NUM_REGS)?;
        let spill_bytes = attribute(CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)?;
        let most = attribute(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?;
        if output.threads > most {
            fail!(
                Limit,
                "the kernel needs {} threads of {registers} registers, and the limit is {most}: \
                 use fewer warps or smaller tiles",
                output.threads
            );
        }
        function.usage = Usage { registers, spill_bytes };
        let (occupancy, mut blocks) = (driver.cuOccupancyMaxActiveBlocksPerMultiprocessor, 0);
        // SAFETY: the function is loaded, and the pointer is to a local.
        check(unsafe {
            occupancy(&mut blocks, handle, output.threads as i32, output.shared_bytes)
        })?;
        function.resident = blocks as usize * context.multiprocessors;
        Ok(function)
    }

    /// Its launch on a grid of blocks. The first `maps` parameters are tensor maps.
    #[inline]
    pub(crate) fn dispatch(&self, grid: [u32; 3], params: Params, maps: usize) -> Dispatch<'_> {
        Dispatch { function: self, grid, params, maps }
    }
}

type Pointers = SmallVec<[*const u64; 128]>;

/// Appends the address of each parameter, which is how the driver takes them.
#[inline]
fn point_at(params: &[u64], maps: usize, pointers: &mut Pointers) {
    let (maps, words) = params.split_at(maps * MAP_WORDS);
    maps.chunks(MAP_WORDS).for_each(|map| pointers.push(map.as_ptr()));
    pointers.extend(words.iter().map(ptr::from_ref));
}

impl Dispatch<'_> {
    pub(super) fn pointers(&self) -> Pointers {
        let mut pointers = Pointers::new();
        point_at(&self.params, self.maps, &mut pointers);
        pointers
    }
}

impl Function {
    /// Queues what [`Function::dispatch`] describes, without moving the parameters about.
    ///
    /// # Safety
    /// The parameters are those that the entry declares. The function and the memory that they
    /// describe stay alive, and at this queue's disposal, until the launch is done.
    #[inline]
    pub(crate) unsafe fn launch(
        &self,
        [x, y, z]: [u32; 3],
        params: &[u64],
        maps: usize,
        queue: &Queue,
    ) -> Result<()> {
        let mut pointers = Pointers::new();
        point_at(params, maps, &mut pointers);
        let (driver, Function { handle, threads, shared_bytes, .. }) = (queue.enter()?, self);
        let (params, extra) = (pointers.as_ptr(), ptr::null());
        let status = if let Some(launch) =
            driver.launch_with_attributes.filter(|_| self.may_start_early)
        {
            let config = LaunchConfig {
                grid: [x, y, z],
                block: [*threads, 1, 1],
                shared_bytes: *shared_bytes,
                stream: queue.handle,
                attributes: &LaunchAttribute::EARLY_START,
                count: 1,
            };
            // SAFETY: as below, and the code touches no memory until the kernel before it has ended.
            unsafe { launch(&config, *handle, params, extra) }
        } else {
            let launch = driver.cuLaunchKernel;
            // SAFETY: the caller's promise. The driver copies the parameters before it returns.
            unsafe {
                launch(*handle, x, y, z, *threads, 1, 1, *shared_bytes, queue.handle, params, extra)
            }
        };
        driver.check(status, "the launch")
    }
}
