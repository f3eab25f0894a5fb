//! Lowers a module to LLVM's dialect, compiles it with MLIR's execution engine, and calls it.

use super::emit::contested;
use super::lower::{Needs, YIELD_THREAD};
use super::module::{Lowered, bug};
use super::{Host, Vectors};
use melior::StringRef;
use melior::ir::attribute::{ArrayAttribute, IntegerAttribute, StringAttribute};
use melior::ir::operation::{
    OperationBuilder, OperationLike, OperationMutLike, OperationRef, OperationRefMut, WalkOrder,
    WalkResult,
};
use melior::ir::r#type::IntegerType;
use melior::ir::{Attribute, BlockLike, ValueLike};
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
    let (mut foreign, mut racing, contested) = (None, Vec::new(), contested(context));
    visit(lowered, |name, mut operation| match name {
        "llvm.atomicrmw" => operation.set_attribute("ordering", seq_cst),
        "llvm.cmpxchg" => {
            operation.set_attribute("success_ordering", seq_cst);
            operation.set_attribute("failure_ordering", seq_cst);
        }
        "llvm.load" | "llvm.intr.masked.load" | "llvm.intr.masked.gather"
            if operation.location() == contested =>
        {
            racing.push(operation.to_raw());
        }
        "llvm.func" => operation.set_attribute("passthrough", function_attributes(context, host)),
        _ if name.starts_with("llvm.") || name == "builtin.module" => {}
        _ => foreign = Some(name.to_owned()),
    });
    if let Some(name) = foreign {
        return Err(bug(format!("`{name}` was not lowered to LLVM")));
    }
    // SAFETY: each is an operation of the module, from which nothing has been removed since.
    racing.into_iter().try_for_each(|load| freeze(unsafe { OperationRef::from_raw(load) }))
}

/// LLVM calls the result of a racing load undefined: an index could pass its bounds check as one number
/// and reach memory as another. Frozen, it is some one number.
fn freeze(load: OperationRef) -> Result<()> {
    let loaded = load.result(0).map_err(bug)?;
    let block = load.block().ok_or_else(|| bug("a load is in no block"))?;
    let freeze = OperationBuilder::new("llvm.freeze", load.location())
        .add_operands(&[loaded.into()])
        .add_results(&[loaded.r#type()]);
    let freeze = block.insert_operation_after(load, freeze.build().map_err(bug)?);
    let (frozen, mut exempt) = (freeze.result(0).map_err(bug)?, freeze.to_raw());
    // SAFETY: both values are alive and have one type, and the list has one operation.
    unsafe {
        mlir_sys::mlirValueReplaceAllUsesExcept(loaded.to_raw(), frozen.to_raw(), 1, &mut exempt);
    }
    Ok(())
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
    use crate::{Facts, TensorFacts};
    use melior::ir::Module;

    const HOST: Host = Host { vectors: Vectors::Bits128, is_capped: false };

    #[test]
    fn a_module_that_does_not_lower_never_reaches_the_engine() {
        let (context, kernel) = (crate::mlir::module::context(), Kernel::new(Signature::default()));
        let text = "func.func @f(%x: f32) -> f32 { %y = math.cbrt %x : f32  return %y : f32 }";
        let lowered = Lowered::new(&context, Module::parse(&context, text).unwrap());
        let error = Executable::new(&kernel, lowered, HOST).err().unwrap();
        assert!(error.to_string().contains("`math.cbrt` was not lowered"), "{error}");
    }

    #[test]
    fn only_the_loads_that_can_race_are_frozen() {
        // One load of a scalar, two of a line (whole and masked), and a gather.
        let text = "kernel chase
            dim N
            tensor from: MUT i64[N]
            tensor strided: MUT i64[N]
            tensor out: mut i64[N]
            grid 0: N by 4
            {
              %0: i64 = const i64 0
              %1: bool = const bool true
              %2: i64 = load from[%0] if %1, %0
              %3: i64[4] = arange 4
              %4: i64[4] = add %2, %3
              %5: i64[4] = load from[%4] if %1, %0
              %6: i64[4] = load strided[%5] if %1, %0
              store out[%3] if %1, %6
            }";
        let mut facts = Facts::default();
        for stride in [1, 2, 1] {
            facts.tensors.push(TensorFacts::of(0, 8, &[8], &[stride]));
        }
        for (mutable, frozen) in [("mut", 4), ("", 0)] {
            let kernel = tile_ir::parse(&text.replace("MUT", mutable)).unwrap();
            let llvm = crate::mlir::module::with(&kernel, &facts, HOST.vectors, |mut lowered| {
                to_llvm(&mut lowered, HOST)?;
                assert!(lowered.module.as_operation().verify());
                Ok(lowered.module.as_operation().to_string())
            });
            assert_eq!(llvm.unwrap().matches("llvm.freeze").count(), frozen);
        }
    }
}
