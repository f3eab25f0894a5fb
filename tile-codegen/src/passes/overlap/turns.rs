//! Ping-pong for a loop whose dots start afresh, such as a block-scaled product.
//!
//! The tensor cores interleave the dots of two warpgroups that issue together. Both then finish together, and
//! scale their sums together while the tensor cores idle. A turn keeps one warpgroup's dots ahead of the other's.

use super::{DotLoop, is_cheap};
use crate::analysis::nesting::{Nesting, find_all, holds};
use crate::analysis::usage::Usage;
use crate::passes::Context;
use crate::sched::effects::Effects;
use crate::sched::{Pipeline, Scheduled, edit};
use crate::target::Schedule;
use crate::target::wgmma::WARPGROUP_BITS;
use tile_ir::{InstId, Kernel, Op, Result, ScheduledOp};

pub fn alternate_warpgroups(scheduled: &mut Scheduled, cx: &mut Context) -> Result<()> {
    let kernel = &scheduled.consumer.kernel;
    if cx.machine.schedule < Schedule::Turns
        || cx.machine.thread_bits != WARPGROUP_BITS + 1
        || cx.machine.stages < 2
        || scheduled.producer.is_none()
        || !scheduled.pipelines.iter().all(Pipeline::has_producer)
        || holds(kernel, Kernel::BODY, |it| it.op == Op::Scheduled(ScheduledOp::TakeTurn))
    {
        return Ok(());
    }
    let (usage, nesting) = (Usage::of(kernel), Nesting::of(kernel));
    let effects = Effects::of(scheduled, &usage, cx.machine);
    let loops = find_all(kernel, |inst| inst.op == Op::For).into_iter();
    let loops = loops.filter_map(|id| DotLoop::of(effects, &nesting, id, false));
    let turns =
        Vec::from_iter(loops.filter_map(|it| Some((kernel.insts[it.id].regions[0], turn(&it)?))));
    let kernel = &mut scheduled.consumer.kernel;
    for (region, [first, last]) in turns {
        for (op, anchor) in
            [(ScheduledOp::TakeTurn, (first, 0)), (ScheduledOp::PassTurn, (last, 1))]
        {
            let step = edit::create(kernel, Op::Scheduled(op), &[], kernel.insts[anchor.0].loc);
            edit::insert(kernel, region, anchor, step);
        }
    }
    Ok(())
}

/// A loop's first and last dot, if nothing from one to the other can need a barrier. The other warpgroup
/// would not come to that while it waits for its turn.
fn turn(repeat: &DotLoop) -> Option<[InstId; 2]> {
    let (kernel, [first, last]) =
        (repeat.effects.kernel, [*repeat.dots.first()?, *repeat.dots.last()?]);
    let reads_stages = |dot: InstId| {
        kernel.insts[dot].args[..2].iter().all(|&operand| repeat.pipeline_behind(operand).is_some())
    };
    let mut between =
        repeat.body.insts.iter().skip_while(|&&id| id != first).take_while(|&&id| id != last);
    let is_plain = repeat.dots.iter().all(|&dot| repeat.starts_afresh(dot) && reads_stages(dot))
        && between
            .all(|id| repeat.dots.contains(id) || is_cheap(&repeat.effects, &kernel.insts[*id]));
    is_plain.then_some([first, last])
}
