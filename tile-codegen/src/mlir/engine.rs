//! Lowers a module to LLVM's dialect, compiles it with MLIR's execution engine, and calls it.

use super::lower::{Needs, YIELD_THREAD};
use super::module::{Lowered, bug};
use super::{Host, Vectors};
use melior::StringRef;
use melior::ir::Attribute;
use melior::ir::attribute::{ArrayAttribute, IntegerAttribute, StringAttribute};
use melior::ir::operation::{
    OperationLike, OperationMutLike, OperationRefMut, WalkOrder, WalkResult,
};
use melior::ir::r#type::IntegerType;
use melior::pass::conversion;
use std::ffi::c_void;
use std::marker::PhantomData;
use tile_ir::interpret::Launch;
use tile_ir::{Extent, Id, Kernel, Result, Signature};

/// The loops are vectors already, so higher levels take longer and gain nothing.
const OPTIMIZATION_LEVEL: i32 = 1;
/// `llvm::AtomicOrdering::SequentiallyConsistent`.
const SEQ_CST: i64 = 7;

/// Takes the address of each of a function's arguments.
type Packed = unsafe extern "C" fn(*const *const u64);

/// A kernel's machine code.
pub struct Executable {
    _engine: Engine,
    function: Packed,
    signature: Signature,
    needs: Needs,
}

struct Engine(mlir_sys::MlirExecutionEngine);

// SAFETY: once the function has been looked up, the engine only owns its code until it is dropped.
unsafe impl Send for Engine {}
// SAFETY: as for `Send`.
unsafe impl Sync for Engine {}

impl Drop for Engine {
    fn drop(&mut self) {
        // SAFETY: it is an engine of our own, and each `Call` borrows its executable.
        unsafe { mlir_sys::mlirExecutionEngineDestroy(self.0) }
    }
}

extern "C" fn yield_thread() {
    std::thread::yield_now();
}

/// Stands in for `llvm::JITEventListener::createPerfJITEventListener`, so that the linker leaves LLVM's
/// own out. The engine always asks for that listener, which would leave a folder with a copy of all code
/// under `~/.debug/jit` for every process. LLVM gives null too, when it is built without one.
// SAFETY: the C++ function has this signature, and only MLIR's engine calls it.
#[unsafe(export_name = "_ZN4llvm16JITEventListener26createPerfJITEventListenerEv")]
extern "C" fn no_perf_listener() -> *mut c_void {
    std::ptr::null_mut()
}

impl Executable {
    pub(super) fn new(kernel: &Kernel, mut lowered: Lowered, host: Host) -> Result<Executable> {
        to_llvm(&mut lowered, host)?;
        // melior's engine does not say when it could not be made, and then crashes.
        // SAFETY: the module is verified and holds only LLVM's dialect, and the list of libraries is empty.
        let engine = unsafe {
            let (module, libraries) = (lowered.module.to_raw(), std::ptr::null());
            mlir_sys::mlirExecutionEngineCreate(
                module,
                OPTIMIZATION_LEVEL,
                0,
                libraries,
                false,
                true,
            )
        };
        if engine.ptr.is_null() {
            return Err(bug("MLIR could not make an execution engine"));
        }
        let (engine, name) = (Engine(engine), |name| StringRef::new(name).to_raw());
        // SAFETY: the engine is alive, the symbol has the type that the module declares, and a packed
        // function has the type `Packed`. A null pointer is `None`.
        let function = unsafe {
            let address = yield_thread as *mut c_void;
            mlir_sys::mlirExecutionEngineRegisterSymbol(engine.0, name(YIELD_THREAD), address);
            let found = mlir_sys::mlirExecutionEngineLookupPacked(engine.0, name(&lowered.entry));
            std::mem::transmute::<*mut c_void, Option<Packed>>(found)
        };
        let function = function.ok_or_else(|| bug("LLVM could not link the kernel"))?;
        Ok(Executable {
            _engine: engine,
            function,
            signature: kernel.signature.clone(),
            needs: lowered.needs,
        })
    }

    /// The scratch memory that each running program needs.
    pub fn scratch_bytes(&self) -> usize {
        self.needs.scratch_bytes
    }

    /// Whether a program has a loop in which it could be waiting for another.
    pub fn may_wait(&self) -> bool {
        self.needs.may_wait
    }

    /// Lays out a launch's arguments for one thread. Scratch memory is fastest if aligned to 64 bytes.
    pub fn call<'a>(&'a self, launch: &Launch, scratch: &'a mut [u64]) -> Call<'a> {
        assert!(size_of_val(scratch) >= self.scratch_bytes(), "too little scratch memory");
        let memref = |address: u64, len: u64| [address, address, 0, len, 1];
        let mut words = vec![0; 3];
        words.extend(launch.grid);
        words.extend(memref(scratch.as_mut_ptr() as u64, size_of_val(scratch) as u64));
        words.extend(launch.extents.iter().map(|&extent| extent as u64));
        words.extend(launch.scalars);
        for ((_, param), tensor) in self.signature.tensors.iter().zip(launch.tensors) {
            let strides = &tensor.strides[..param.axes.len()];
            let (mut below, mut len) = (0i64, 1i64);
            // The sums of an empty tensor may wrap, but no index is in its range.
            for (axis, &stride) in param.axes.iter().zip(strides) {
                let extent = match *axis {
                    Extent::Dim(dim) => launch.extents[dim.index()],
                    Extent::Fixed(side) => side as i64,
                };
                let reach = (extent - 1).wrapping_mul(stride);
                (below, len) =
                    (below.wrapping_sub(reach.min(0)), len.wrapping_add(reach.wrapping_abs()));
            }
            let lowest = (tensor.address as u64)
                .wrapping_sub((below as u64).wrapping_mul(param.elem.bytes() as u64));
            words.extend(memref(lowest, len as u64));
            words.extend([below].iter().chain(strides).map(|&word| word as u64));
        }
        let first = words.as_mut_ptr();
        let addresses = (0..words.len()).map(|at| first.wrapping_add(at).cast_const()).collect();
        Call {
            function: self.function,
            grid: launch.grid,
            _words: words,
            addresses,
            borrows: PhantomData,
        }
    }
}

/// One thread's arguments for a launch.
pub struct Call<'a> {
    function: Packed,
    grid: [u64; 3],
    /// A scalar narrower than a word is in its first bytes, as on any little-endian machine.
    _words: Vec<u64>,
    addresses: Vec<*const u64>,
    borrows: PhantomData<&'a mut [u64]>,
}

impl Call<'_> {
    /// Runs one program of the grid, numbered with axis 0 fastest.
    ///
    /// # Safety
    /// The launch suits the kernel's signature, and each stride that the facts call 1 is 1. Its tensors
    /// are as [`Interpreter::run`](tile_ir::interpret::Interpreter::run) requires.
    pub unsafe fn run(&mut self, program: u64) {
        let [x, y, _] = self.grid;
        // SAFETY: the first three words are our own. The code reaches only scratch memory and elements
        // whose indices are in range, for which the caller vouches.
        unsafe {
            for (address, coord) in
                self.addresses.iter().zip([program % x, program / x % y, program / x / y])
            {
                address.cast_mut().write(coord);
            }
            (self.function)(self.addresses.as_ptr());
        }
    }
}

/// Leaves only LLVM's dialect, or fails. The engine would crash on anything else.
fn to_llvm(lowered: &mut Lowered, host: Host) -> Result<()> {
    let context = lowered.context;
    // Unrolling every loop of a known length would take most of the time to compile.
    let as_written = Attribute::parse(context, "#llvm.loop_annotation<disableNonforced = true>");
    let as_written = as_written.ok_or_else(|| bug("MLIR has no loop annotations"))?;
    visit(lowered, |name, mut operation| {
        if let "scf.for" | "scf.while" = name {
            operation.set_attribute("loop_annotation", as_written);
        }
    });
    lowered.run([
        conversion::create_vector_to_llvm(),
        conversion::create_scf_to_control_flow(),
        conversion::create_math_to_llvm(),
        conversion::create_arith_to_llvm(),
        // It lowers an atomic update only if the arithmetic in that is lowered already.
        conversion::create_finalize_mem_ref_to_llvm(),
        conversion::create_func_to_llvm(),
        conversion::create_control_flow_to_llvm(),
        conversion::create_ub_to_llvm(),
        conversion::create_reconcile_unrealized_casts(),
    ])?;

    let seq_cst = IntegerAttribute::new(IntegerType::new(context, 64).into(), SEQ_CST).into();
    let mut foreign = None;
    visit(lowered, |name, mut operation| match name {
        "llvm.atomicrmw" => operation.set_attribute("ordering", seq_cst),
        "llvm.cmpxchg" => {
            operation.set_attribute("success_ordering", seq_cst);
            operation.set_attribute("failure_ordering", seq_cst);
        }
        "llvm.func" => operation.set_attribute("passthrough", function_attributes(context, host)),
        _ if name.starts_with("llvm.") || name == "builtin.module" => {}
        _ => foreign = Some(name.to_owned()),
    });
    foreign.map_or(Ok(()), |name| Err(bug(format!("`{name}` was not lowered to LLVM"))))
}

fn visit<'c>(lowered: &mut Lowered<'c>, mut visit: impl FnMut(&str, OperationRefMut<'c, '_>)) {
    lowered.module.as_operation_mut().walk_mut(WalkOrder::PreOrder, |operation| {
        // SAFETY: the operation is in this module, whose context the walk's signature forgets.
        let operation = unsafe { OperationRefMut::from_raw(operation.to_raw()) };
        visit(operation.name().as_string_ref().as_str().unwrap_or_default(), operation);
        WalkResult::Advance
    });
}

/// Keeps the function out of its packed wrapper, and within the instructions that the host allows.
fn function_attributes(context: &melior::Context, host: Host) -> Attribute<'_> {
    let text = |text| StringAttribute::new(context, text).into();
    let mut attributes = vec![text("noinline")];
    if host.is_capped {
        let cpu = match host.vectors {
            Vectors::Bits128 => "x86-64",
            Vectors::Bits256 => "x86-64-v3",
            Vectors::Bits512 => "x86-64-v4",
        };
        // Without a list of its own, a function has the host's features.
        for pair in [["target-cpu", cpu], ["target-features", "+sse2"]] {
            attributes.push(ArrayAttribute::new(context, &pair.map(text)).into());
        }
    }
    ArrayAttribute::new(context, &attributes).into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use melior::ir::Module;

    #[test]
    fn a_module_that_does_not_lower_never_reaches_the_engine() {
        let (context, kernel) = (crate::mlir::module::context(), Kernel::new(Signature::default()));
        let text = "func.func @f(%x: f32) -> f32 { %y = math.cbrt %x : f32  return %y : f32 }";
        let lowered = Lowered::new(&context, Module::parse(&context, text).unwrap());
        let host = Host { vectors: Vectors::Bits128, is_capped: false };
        let error = Executable::new(&kernel, lowered, host).err().unwrap();
        assert!(error.to_string().contains("`math.cbrt` was not lowered"), "{error}");
    }
}
