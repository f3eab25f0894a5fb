//! Tile's code generator: a pure function from IR, launch facts, options and a target to PTX.
//!
//! It never touches the driver, the disk or the clock. This crate is internal to Tile, and its
//! interface may change in any release.

mod analysis;
mod facts;
mod layout;
mod lower;
mod output;
mod path;
mod plan;
mod prepare;
#[cfg(test)]
mod random;
mod target;
mod thread;

pub use facts::{Facts, IntFacts, StrideFacts, TensorFacts};
pub use output::{Note, NoteKind, Output, Param};
pub use path::PATHS;
pub use target::{Options, Target};

use plan::Plan;
use thread::print;
use tile_ir::expand::{Native, expand};
use tile_ir::{Error, Kernel, Result};

/// Every driver accepts 4096 bytes of parameters, and each of ours takes 8.
const MAX_PARAMS: usize = 512;

/// Compiles an optimised kernel that holds no `Print` or `Assert`. `dump` sees the IR after each pass.
pub fn compile(
    kernel: &Kernel,
    facts: &Facts,
    options: &Options,
    target: Target,
    dump: &mut dyn FnMut(&'static str, &Kernel),
) -> Result<Output> {
    let thread_bits = options.thread_bits()?;
    let mut checked = |pass, kernel: Result<Kernel>| {
        let kernel = kernel?;
        dump(pass, &kernel);
        if cfg!(debug_assertions) { tile_ir::verify(&kernel).map(|()| kernel) } else { Ok(kernel) }
    };
    let kernel = checked("prepare", prepare::prepare(kernel, target, thread_bits))?;
    let kernel = checked("expand", expand(&kernel, Native { bf16: true, fp8: target.has_fp8() }))?;
    let kernel = checked("simplify", tile_ir::simplify(&kernel))?;

    let plan = Plan::new(&kernel, facts, target, thread_bits, options.stages)?;
    let mut lowered = lower::lower(&plan)?;
    let finished = thread::finish(&mut lowered.program);

    let available = target.max_shared_bytes().min(options.max_shared_bytes.unwrap_or(usize::MAX));
    within(
        finished.shared_bytes,
        available,
        "bytes of shared memory",
        "use smaller tiles or fewer stages",
    )?;
    within(
        lowered.params.len(),
        MAX_PARAMS,
        "addresses, strides and scalars",
        "pass fewer arguments",
    )?;
    for &(tensor, loc) in &finished.global_barriers {
        let name = &kernel.signature.tensors[tensor].name;
        let text =
            format!("a barrier orders this access to {name} after an earlier one by other threads");
        lowered.report.note(loc, NoteKind::Barrier, text);
        lowered.report.took(path::Path::GlobalBarrier);
    }

    let (entry, threads) = (print::identifier(&kernel.signature.name), 1 << thread_bits);
    let (params, offsets) = (lowered.params, &finished.offsets);
    let module =
        print::Module { kernel: &kernel, target, entry: &entry, params: &params, threads, offsets };
    let (ptx, ptx_with_lines) = print::print(&module, &lowered.program);
    let (notes, paths) = lowered.report.finish();
    Ok(Output {
        ptx,
        ptx_with_lines,
        entry,
        params,
        threads,
        shared_bytes: finished.shared_bytes,
        notes,
        paths,
    })
}

/// Refuses a configuration that needs more of something than there is.
fn within(needed: usize, available: usize, resource: &str, remedy: &str) -> Result<()> {
    if needed <= available {
        return Ok(());
    }
    Err(Error::Limit {
        resource: resource.into(),
        needed: needed as u64,
        available: available as u64,
        remedy: remedy.into(),
    })
}
