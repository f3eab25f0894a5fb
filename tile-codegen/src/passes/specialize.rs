//! Warp specialisation: splits the program in two.
//!
//! The producer keeps each `acquire`, `async_copy` and `commit`, and the consumer all other effects. Both
//! then lose what those do not need. Control flow and index arithmetic that both need are computed twice,
//! so the partitions have nothing to tell each other but that a stage is full or empty.

use super::Context;
use crate::analysis::nesting::holds;
use crate::layout::LANE_BITS;
use crate::layout::shared::VECTOR_BYTES;
use crate::sched::effects::pipeline_step;
use crate::sched::{Filler, Partition, Scheduled, WARPGROUP_THREADS};
use tile_ir::{Inst, Kernel, Op, PipelineStep, Result, Rewriter, remove_dead_code};

const WARP_THREADS: usize = 1 << LANE_BITS;
/// One warp fills a stage if that takes no more copies than this in each lane.
const MAX_COPIES_PER_LANE: usize = 8;

pub fn run(scheduled: &mut Scheduled, _: &mut Context) -> Result<()> {
    if scheduled.pipelines.is_empty() {
        return Ok(());
    }
    let both = &scheduled.consumer.kernel;
    let producer = without(both, |inst| inst.op.has_effect() && !fills(inst))?;
    let threads = producer_threads(scheduled, &producer);
    scheduled.consumer.kernel = without(both, fills)?;
    scheduled.producer = Some(Partition::new(producer, threads));
    Ok(())
}

fn fills(inst: &Inst) -> bool {
    matches!(inst.op, Op::AsyncCopy { .. })
        || matches!(pipeline_step(inst), Some((PipelineStep::Acquire | PipelineStep::Commit, _)))
}

/// Nothing that stays uses the results of what goes, so zeros stand in for them until they are swept.
fn without(kernel: &Kernel, goes: fn(&Inst) -> bool) -> Result<Kernel> {
    remove_dead_code(&Rewriter::run(kernel, "warp specialize", |r, inst, _| {
        goes(inst)
            .then(|| inst.results.iter().map(|&result| r.b.zeros(kernel.ty(result))).collect())
    })?)
}

fn producer_threads(scheduled: &Scheduled, producer: &Kernel) -> usize {
    let by_threads = scheduled.pipelines.iter().filter(|it| it.filler == Filler::Producer);
    let reads_tile = |inst: &Inst| match inst.op {
        Op::Load(_) => !producer.ty(inst.results[0]).is_scalar(),
        _ => matches!(inst.op, Op::Reduce { .. }),
    };
    match by_threads.map(|pipeline| pipeline.stage_bytes()).max() {
        None if !holds(producer, Kernel::BODY, reads_tile) => 1,
        Some(bytes)
            if bytes > MAX_COPIES_PER_LANE * WARP_THREADS * VECTOR_BYTES
                && scheduled.consumer.threads >= WARPGROUP_THREADS =>
        {
            WARPGROUP_THREADS
        }
        _ => WARP_THREADS,
    }
}
