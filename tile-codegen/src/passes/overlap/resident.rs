//! Keeps the left operand of a loop's narrow dot in registers, if the loop does not change it.
//!
//! A `wgmma` of 64 columns reads as many bytes of its left operand as of its right, and both together take
//! shared memory as long as the product takes the tensor cores.

use super::{has_own_accumulators, registers, unroll};
use crate::analysis::nesting::{Nesting, is_loop};
use crate::analysis::usage::Usage;
use crate::passes::Context;
use crate::plan::assign::MAX_RESIDENT_BYTES;
use crate::sched::effects::Effects;
use crate::sched::{Scheduled, edit};
use crate::target::Schedule;
use tile_ir::{Inst, InstId, Kernel, Op, Result, ScheduledOp, Value};

/// A wider dot reads little of its left operand for its work.
const MAX_COLUMNS: usize = 64;

pub fn keep_operands_resident(scheduled: &mut Scheduled, cx: &mut Context) -> Result<()> {
    let kernel = &scheduled.consumer.kernel;
    if cx.machine.schedule < Schedule::Overlapped || scheduled.producer.is_none() {
        return Ok(());
    }
    let (usage, nesting) = (Usage::of(kernel), Nesting::of(kernel));
    let effects = Effects::of(scheduled, &usage, cx.machine);
    let mut chosen: Vec<Value> = Vec::new();
    kernel.walk(Kernel::BODY, &mut |id, inst| {
        if is_loop(inst) {
            chosen.extend(resident_operands(&effects, &nesting, id));
        }
    });
    chosen.sort();
    chosen.dedup();
    let takes = |tile: Value, user: &InstId| {
        effects.is_async_dot(&kernel.insts[*user]) && kernel.insts[*user].args[0] == tile
    };
    let edits = chosen.into_iter().filter_map(|tile| {
        let dots =
            Vec::from_iter(usage.users[tile].iter().copied().filter(|user| takes(tile, user)));
        Some((tile, (nesting.home(tile), kernel.def_id(tile)?), dots))
    });
    for (tile, (region, view), dots) in Vec::from_iter(edits) {
        let kernel = &mut scheduled.consumer.kernel;
        let copy = edit::create(
            kernel,
            Op::Scheduled(ScheduledOp::FromShared),
            &[tile],
            kernel.insts[view].loc,
        );
        edit::insert(kernel, region, (view, 1), copy);
        dots.into_iter().for_each(|dot| kernel.insts[dot].args[0] = kernel.insts[copy].results[0]);
    }
    Ok(())
}

/// The operands of one loop that should be in registers, as far as those last.
fn resident_operands(effects: &Effects, nesting: &Nesting, repeat: InstId) -> Vec<Value> {
    let (kernel, thread_bits) = (effects.kernel, effects.machine.thread_bits);
    let body = &kernel.regions[kernel.insts[repeat].regions[0]];
    let dots =
        body.insts.iter().map(|&id| &kernel.insts[id]).filter(|inst| effects.is_async_dot(inst));
    let fresh = dots.clone().filter(|dot| has_own_accumulators(effects, dot));
    let mut live =
        Vec::from_iter(fresh.map(|dot| dot.results[0]).chain(body.params.iter().copied()));
    let count = live.len();
    let gains = |dot: &&Inst| {
        let (left, ty) = (dot.args[0], kernel.ty(dot.args[0]));
        effects.usage.is_shared[left]
            && !nesting.is_inside(left, repeat)
            && ty.elem.bytes() == 2
            && kernel.shape(dot.results[0])[1] <= MAX_COLUMNS
            // Each warp has rows of its own.
            && ty.shape[0].is_multiple_of(1 << (thread_bits - 1))
            && (ty.count() * ty.elem.bytes()) >> thread_bits <= MAX_RESIDENT_BYTES
    };
    for dot in dots.filter(gains) {
        if registers(kernel, thread_bits, live.iter().copied().chain([dot.args[0]]))
            <= unroll::MAX_REGISTERS
        {
            live.push(dot.args[0]);
        }
    }
    live.split_off(count)
}
