//! Tile's code generator: a pure function from IR, launch facts, options and a target to PTX.
//!
//! It never touches the driver, the disk or the clock. This crate is internal to Tile, and its
//! interface may change in any release.

mod advice;
mod analysis;
mod emit;
mod facts;
mod fallback;
mod layout;
mod legalize;
mod limit;
mod lower;
#[cfg(feature = "mlir")]
pub mod mlir;
mod output;
mod passes;
mod path;
mod plan;
#[cfg(test)]
mod random;
mod realign;
mod refusal;
mod sched;
mod target;
#[cfg(test)]
mod testing;
mod thread;

pub use advice::Advice;
pub use facts::{
    Facts, GridFacts, IntFacts, ListFacts, MAX_BLOCKS, MAX_MAPPED_STRIDE, MAX_PERSISTENT_PROGRAMS,
    MAX_PROGRAMS, SMALL_INT, SMALL_STRIDE, StrideFacts, TensorFacts,
};
pub use output::{Note, NoteKind, Output, Param, TableColumn, TensorMap};
pub use path::PATHS;
pub use target::{Options, PtxVersion, Schedule, Target};

use passes::Context;
use plan::{Plan, Setting};
use realign::Peeling;
use std::borrow::Cow;
use std::fmt::Display;
use tile_ir::expand::{Native, expand};
use tile_ir::{Kernel, Result, simplify};

/// Compiles an optimised kernel that holds no `Print` or `Assert`. `dump` sees the IR after each pass.
pub fn compile(
    kernel: &Kernel,
    facts: &Facts,
    options: &Options,
    target: Target,
    dump: &mut dyn FnMut(&'static str, &dyn Display),
) -> Result<Output> {
    let modelled = options.code_for.unwrap_or(target);
    let mut output = fallback::first_that_fits(kernel, facts, options, modelled, |cx| {
        run_passes(kernel, cx, dump)
    })?;
    if modelled != target {
        for ptx in [&mut output.ptx, &mut output.ptx_with_lines] {
            *ptx = ptx.replacen(&format!(".target {modelled}"), &format!(".target {target}"), 1);
        }
    }
    Ok(output)
}

fn run_passes(
    kernel: &Kernel,
    cx: &mut Context,
    dump: &mut dyn FnMut(&'static str, &dyn Display),
) -> Result<Output> {
    let mut checked = |pass, kernel: Kernel| {
        dump(pass, &kernel);
        if cfg!(debug_assertions) { tile_ir::verify(&kernel).map(|()| kernel) } else { Ok(kernel) }
    };

    // On the tile IR.
    let (mut kernel, threads, mut padding) =
        (Cow::Borrowed(kernel), 1 << cx.machine.thread_bits, None);
    let mut apply = |pass, run: &mut dyn FnMut(&Kernel) -> Result<Option<Kernel>>| -> Result<()> {
        if let Some(new) = run(&kernel)? {
            kernel = Cow::Owned(checked(pass, new)?);
        }
        Ok(())
    };
    apply("expand_scaled", &mut |it| legalize::expand_scaled(it, cx.machine))?;
    apply("unroll_short_loops", &mut |it| {
        legalize::unroll_short_loops(it, threads, &mut cx.report)
    })?;
    apply("rotate_loops", &mut legalize::rotate_loops)?;
    apply("loop_over_pairs", &mut |it| legalize::loop_over_pairs(it, threads, &mut cx.report))?;
    apply("merge_records", &mut |it| legalize::merge_records(it, cx.facts, threads))?;
    apply("pad", &mut |it| {
        let padded;
        (padded, padding) = legalize::pad(it)?.unzip();
        Ok(padded)
    })?;
    apply("transpose_dots", &mut |it| {
        legalize::transpose_dots(it, cx.facts, cx.machine, &mut cx.report)
    })?;
    let kernel = checked("legalize", legalize::legalize_ops(&kernel, cx.machine)?)?;
    let native = Native {
        bf16: true,
        fp8: cx.machine.converts_fp8(),
        pairs: cx.machine.target.has_ampere(),
    };
    let kernel = checked("expand", expand(&kernel, native)?)?;
    let kernel = checked("simplify", simplify(&kernel)?)?;

    // On the scheduled IR.
    let scheduled = passes::schedule(kernel, cx, dump)?;

    // From that to the program of one thread, and to PTX.
    let (report, unpeeled) = (std::mem::take(&mut cx.report), Peeling::default());
    let setting = cx.setting(&scheduled.pipelines);
    let plan = Plan::new(&scheduled.consumer, setting).for_lowering()?;
    let producer = scheduled.producer.as_ref();
    let producer = producer.map(|it| Plan::new(it, Setting { peeling: &unpeeled, ..setting }));
    let mut lowered = lower::lower(&scheduled, &plan, producer.as_ref(), report)?;
    let finished = thread::finish(&mut lowered.program, emit::uses_async_proxy(&scheduled, &plan));
    if plan.is_short_of_registers() {
        lowered.report.took(path::Path::Sunk);
        thread::sink(&mut lowered.program);
    }
    emit::emit(&scheduled, &plan, lowered, &finished, &padding.unwrap_or_default())
}

/// A digest of this crate's sources, which keeps the disk cache's entries of two builds apart.
pub const FINGERPRINT: &str = env!("TILE_FINGERPRINT");
