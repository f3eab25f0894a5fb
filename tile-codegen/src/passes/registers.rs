//! Divides a block's registers between the producer and the consumers.
//!
//! All threads start with an even share. On Hopper, `setmaxnreg` then moves what the producer does not need
//! to the consumers, in eights and between whole warpgroups.

use super::Context;
use crate::analysis::nesting::{find_all, holds, is_loop, iteration};
use crate::analysis::usage::Evaluation;
use crate::plan::Plan;
use crate::sched::{
    Pipeline, RegisterSplit, SM_REGISTERS, Scheduled, WARPGROUP_THREADS, even_share,
};
use crate::target::wgmma::MAX_ACCUMULATORS;
use tile_ir::{ElemType, Inst, InstId, Kernel, Op, Result};

/// Two blocks of five warps have 168 registers for each thread, which chained dots with this many
/// accumulators use up. One register more, and a multiprocessor runs only one block.
const CROWDED_ACCUMULATORS: usize = 96;
/// The registers that the operands of a dot on `f64` take.
const F64_FRAGMENTS: usize = 32;
/// A small block's barriers and the staging of its stores take at most this.
const SMALL_BLOCK_EXTRA_BYTES: usize = 18 << 10;

pub fn run(scheduled: &mut Scheduled, cx: &mut Context) -> Result<()> {
    let Some(producer) = scheduled.producer.as_ref().filter(|_| cx.machine.target.has_wgmma())
    else {
        return Ok(());
    };
    let (plan, consumers) = (cx.plan(scheduled), scheduled.consumer.threads);
    let blocks = match consumers / WARPGROUP_THREADS {
        1 if needs_registers_to_pair(&plan) => 2,
        0 | 1 => return Ok(()),
        2 if only_accumulates(&plan) => return Ok(()),
        _ => 1,
    };
    // A producer whose threads copy holds an address for each of their rows.
    let producer = match producer.threads {
        1 => 24,
        WARPGROUP_THREADS if blocks == 1 => 56,
        _ => 40,
    };
    let threads = consumers + WARPGROUP_THREADS;
    let entry = even_share(SM_REGISTERS / blocks, threads);
    let consumer = (entry * threads - producer * WARPGROUP_THREADS) / consumers / 8 * 8;
    scheduled.registers = Some(RegisterSplit { entry, producer, consumer });
    Ok(())
}

/// Whether the loops of dots hold no more than accumulators that fit an even share. The producer then need not
/// give up any registers.
fn only_accumulates(plan: &Plan) -> bool {
    let (kernel, effects) = (plan.kernel, plan.effects());
    let held = |id: InstId| {
        let inst = &kernel.insts[id];
        let is_computed = inst.op != Op::If && !inst.op.is_scheduled();
        let tiles = inst
            .results
            .iter()
            .filter(|&&it| is_computed && plan.usage.evaluation[it] == Evaluation::Materialized);
        let words = |tile| {
            (kernel.ty(tile).count() * kernel.elem(tile).bytes().div_ceil(4)) >> plan.thread_bits
        };
        let fragments = match inst.op {
            Op::Dot(_) if kernel.elem(inst.args[0]) == ElemType::F64 => F64_FRAGMENTS,
            Op::Dot(_) if effects.is_async_dot(inst) && !effects.is_read_by_wgmma(inst, 0) => {
                words(inst.args[0])
            }
            _ => 0,
        };
        tiles.map(|&tile| words(tile)).sum::<usize>() + fragments
    };
    let fits = |repeat: &Inst| {
        iteration(kernel, repeat.regions[0]).into_iter().map(held).sum::<usize>()
            <= MAX_ACCUMULATORS
    };
    let multiplies = |inst: &Inst| {
        is_loop(inst) && holds(kernel, inst.regions[0], |it| matches!(it.op, Op::Dot(_)))
    };
    find_all(kernel, multiplies).into_iter().all(|id| fits(&kernel.insts[id]))
}

/// Whether a block of one warpgroup could share its multiprocessor with another, but for its registers.
fn needs_registers_to_pair(plan: &Plan) -> bool {
    let (kernel, mut largest) = (plan.kernel, 0);
    let accumulators = |dot: &Inst| kernel.ty(dot.results[0]).count() >> plan.thread_bits;
    kernel.walk(Kernel::BODY, &mut |_, inst| {
        if let Op::Dot(_) = inst.op {
            largest = largest.max(accumulators(inst));
        }
    });
    let is_crowded = |repeat: &Inst| {
        let count = plan.machine.sum_over_wgmma(kernel, repeat.regions[0], &accumulators);
        (CROWDED_ACCUMULATORS..=MAX_ACCUMULATORS).contains(&count)
    };
    let stage_bytes: usize = plan.pipelines.iter().map(Pipeline::bytes).sum();
    find_all(kernel, is_loop).into_iter().any(|id| is_crowded(&kernel.insts[id]))
        // ptxas holds each instruction to the 128 registers that a thread starts with.
        && largest <= MAX_ACCUMULATORS / 2
        && stage_bytes + SMALL_BLOCK_EXTRA_BYTES <= plan.machine.shared_bytes / 2
}
