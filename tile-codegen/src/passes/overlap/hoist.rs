//! Starts each `wgmma` in a loop as early as its operands allow.
//!
//! The dot takes along the cheap instructions that it needs: the wait for its stage, views and casts. Dots
//! keep their order, and so do the steps of each pipeline. A dot stays behind a reduction or a scan: measured,
//! that is faster.
//!
//! ```text
//! %g = exp ..                                 wait p0;  %q = view p0.0;  %s = dot %q, ..
//! wait p0;  %q = view p0.0;  %s = dot ..  to  %g = exp ..
//! ```

use super::{has_own_accumulators, registers, unroll};
use crate::analysis::nesting::{is_control, is_loop};
use crate::analysis::usage::{Evaluation, Usage, is_arithmetic};
use crate::passes::Context;
use crate::path::Path;
use crate::sched::Scheduled;
use crate::sched::effects::{Effects, Memory, pipeline_of};
use crate::target::Schedule;
use tile_ir::{Inst, InstId, Kernel, Op, Region, Result, ScheduledOp, Value};

pub fn hoist_dots(scheduled: &mut Scheduled, cx: &mut Context) -> Result<()> {
    let kernel = &scheduled.consumer.kernel;
    if cx.machine.schedule < Schedule::Overlapped
        || scheduled.pipelines.is_empty()
        || cx.machine.stages < 2
    {
        return Ok(());
    }
    let usage = Usage::of(kernel);
    let effects = Effects::of(scheduled, &usage, cx.machine);
    let mut orders = Vec::new();
    kernel.walk(Kernel::BODY, &mut |_, inst| {
        if let Some(&region) = inst.regions.first().filter(|_| is_loop(inst)) {
            let body = &kernel.regions[region];
            let mut order = body.insts.clone();
            if has_registers(&effects, body) {
                let dots = body.insts.iter().filter(|&&id| effects.is_async_dot(&kernel.insts[id]));
                dots.for_each(|&dot| hoist(&effects, &mut order, dot));
            }
            orders.extend((order != body.insts).then_some((region, order)));
        }
    });
    for (region, order) in orders {
        cx.report.took(Path::DotHoisted);
        scheduled.consumer.kernel.regions[region].insts = order;
    }
    Ok(())
}

/// Whether the carried tiles and the results of all dots could be live at once.
fn has_registers(effects: &Effects, body: &Region) -> bool {
    let kernel = effects.kernel;
    let dots =
        body.insts.iter().map(|&id| &kernel.insts[id]).filter(|inst| matches!(inst.op, Op::Dot(_)));
    let fresh = dots.filter(|dot| has_own_accumulators(effects, dot));
    let live = fresh.map(|dot| dot.results[0]).chain(body.params.iter().copied());
    registers(kernel, effects.machine.thread_bits, live) <= unroll::MAX_REGISTERS
}

/// Whether it takes hardly any time, or belongs to a pipeline that a producer fills.
pub fn is_cheap(effects: &Effects, inst: &Inst) -> bool {
    let is_free = |&result: &Value| {
        effects.usage.evaluation[result] != Evaluation::Materialized
            || effects.kernel.ty(result).is_scalar() && is_arithmetic(inst)
    };
    match pipeline_of(inst) {
        Some(pipeline) => effects.pipelines[pipeline].has_producer(),
        None => inst.results.first().is_some_and(is_free),
    }
}

fn hoist(effects: &Effects, order: &mut Vec<InstId>, dot: InstId) {
    let kernel = effects.kernel;
    let from = order.iter().position(|&id| id == dot).expect("the dot is in its loop");
    let (mut moving, mut to, mut passes_work) = (vec![dot], from, false);
    while to > 0 {
        let inst = &kernel.insts[order[to - 1]];
        let is_needed =
            moving.iter().any(|&later| must_precede(effects, inst, &kernel.insts[later]));
        let is_movable = is_cheap(effects, inst) || matches!(inst.op, Op::Cast(_));
        let is_fixed = is_control(inst)
            || matches!(inst.op, Op::Reduce { .. } | Op::Scan { .. })
            || matches!(
                inst.op,
                Op::Dot(_) | Op::Scheduled(ScheduledOp::TakeTurn | ScheduledOp::PassTurn)
            );
        if is_fixed || is_needed && !is_movable {
            break;
        }
        to -= 1;
        if is_needed {
            moving.insert(0, order[to]);
        } else {
            passes_work |= !is_cheap(effects, inst);
        }
    }
    if passes_work {
        order.retain(|id| !moving.contains(id));
        order.splice(to..to, moving);
    }
}

fn must_precede(effects: &Effects, earlier: &Inst, later: &Inst) -> bool {
    let reads = |pipeline: usize| {
        effects
            .reads(earlier)
            .into_iter()
            .any(|it| effects.memory(it) == Some(Memory::Pipeline(pipeline)))
    };
    later.args.iter().any(|arg| earlier.results.contains(arg))
        || pipeline_of(later).is_some_and(|pipeline| {
            let is_view = matches!(later.op, Op::Scheduled(ScheduledOp::View { .. }));
            pipeline_of(earlier) == Some(pipeline) || !is_view && reads(pipeline)
        })
}
