//! The last step: checks that a finished program fits, prints it, and says how to load and launch it.

use crate::advice;
use crate::analysis::nesting::holds;
use crate::legalize::Padded;
use crate::limit::{CODE_SIZE, within};
use crate::lower::Lowered;
use crate::output::{NoteKind, Output, Report};
use crate::path::Path;
use crate::plan::Plan;
use crate::sched::{CLUSTER_BLOCKS, Plane, SM_REGISTERS, Scheduled, even_share};
use crate::thread::{Finished, pressure, print};
use tile_ir::{Kernel, Op, Result};

/// Every driver accepts this many bytes of parameters.
const MAX_PARAM_BYTES: usize = 4096;
/// The driver compiles so many in about four seconds.
const MAX_INSTRUCTIONS: usize = 32_000;

pub fn emit(
    scheduled: &Scheduled,
    plan: &Plan,
    lowered: Lowered,
    finished: &Finished,
    padded: &Padded,
) -> Result<Output> {
    let Lowered { program, params, maps, mut report } = lowered;
    let (kernel, shared_bytes) = (plan.kernel, finished.shared_bytes);
    let remedy = "use smaller tiles or fewer stages";
    within(shared_bytes, plan.machine.shared_bytes, "bytes of shared memory", remedy)?;
    let param_bytes = params.iter().map(|param| param.bytes()).sum();
    within(param_bytes, MAX_PARAM_BYTES, "bytes of parameters", "pass fewer arguments")?;

    let pressure = pressure::measure(&program);
    let registers = match scheduled.registers {
        Some(split) => split.consumer,
        None => even_share(SM_REGISTERS, scheduled.threads()),
    };
    let remedy = "unroll less, or loop over the axis in smaller tiles";
    within(pressure.weighted_size(registers), MAX_INSTRUCTIONS, CODE_SIZE, remedy)?;

    // A profiler shows the derived kernel `norm[d_x, d_w]` as `norm_d_x__d_w`.
    let entry =
        print::identifier(&kernel.signature.name.replace(['[', ',', ' '], "_").replace(']', ""));
    let (threads, uses_async_proxy) = (scheduled.threads(), uses_async_proxy(scheduled, plan));
    let cluster = if scheduled.cluster.is_some() { CLUSTER_BLOCKS } else { 1 };
    let module = print::Module {
        kernel,
        target: plan.target,
        max_version: plan.machine.max_ptx_version,
        is_exclusive: uses_async_proxy && plan.target.has_wgmma()
            || holds(kernel, Kernel::BODY, |inst| inst.op == Op::Dot(tile_ir::Precision::Scaled)),
        uses_async_proxy,
        entry: &entry,
        params: &params,
        threads,
        cluster,
        consumers: 1 << plan.thread_bits,
        entry_registers: scheduled.registers.map(|split| split.entry).or(plan.register_limit()),
        never_spills: !(uses_async_proxy && plan.target.has_wgmma())
            && holds(kernel, Kernel::BODY, |inst| matches!(inst.op, Op::Dot(_))),
        offsets: &finished.offsets,
    };
    let (ptx, ptx_with_lines) = print::print(&module, &program);

    note_padding(&mut report, padded);
    note_barriers(&mut report, kernel, finished);
    advice::on_resources(&mut report, plan, (pressure, registers), (threads, shared_bytes));
    let (notes, paths) = report.finish();
    Ok(Output {
        ptx,
        ptx_with_lines,
        entry,
        params,
        maps,
        persistent: scheduled.order.map(|order| if order.plane.is_paired() { 2 } else { 1 }),
        is_uneven: scheduled
            .order
            .is_some_and(|order| matches!(order.plane, Plane::Uneven | Plane::Small)),
        cluster,
        may_start_early: scheduled.producer.is_some(),
        threads,
        shared_bytes,
        spills_badly: pressure.spills_badly(registers),
        notes,
        paths,
    })
}

/// Whether the code has `wgmma` or TMA.
pub fn uses_async_proxy(scheduled: &Scheduled, plan: &Plan) -> bool {
    plan.has_wgmma || scheduled.producer.is_some()
}

fn note_padding(report: &mut Report, padded: &Padded) {
    for (side, &(to, loc)) in padded {
        let text = format!("sizes of {side} are padded to {to}, which threads can divide");
        report.note(loc, NoteKind::Instruction, text);
        report.took(Path::Padded);
    }
}

fn note_barriers(report: &mut Report, kernel: &Kernel, finished: &Finished) {
    for &(tensor, loc) in &finished.global_barriers {
        let name = &kernel.signature.tensors[tensor].name;
        let text =
            format!("a barrier orders this access to {name} after an earlier one by other threads");
        report.note(loc, NoteKind::Barrier, text);
        report.took(Path::GlobalBarrier);
    }
}
