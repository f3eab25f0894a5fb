//! Pairs blocks in clusters, so that a tile that both need is read from the L2 cache once.
//!
//! Two programs that differ on one grid axis load the same tile if its position does not depend on that
//! axis. Both producers must also take the same steps in the same order, or one would wait for ever.

use super::dependences::ProducerView;
use crate::analysis::boxes::SWIZZLE_ROWS;
use crate::analysis::nesting::{holds, is_control};
use crate::output::NoteKind;
use crate::passes::Context;
use crate::sched::{CLUSTER_BLOCKS, Cluster, Filler, Pipeline, Scheduled};
use crate::target::{Schedule, Target};
use tile_ir::{Inst, Kernel, Loc, Op, Ordering, Result};

/// Larger blocks have so many consumers that their arrivals would crowd the mbarriers.
const MAX_CONSUMERS: usize = 256;

pub fn pair_blocks(scheduled: &mut Scheduled, cx: &mut Context) -> Result<()> {
    if cx.machine.schedule < Schedule::Clusters || cx.machine.target != Target::Sm90 {
        return Ok(());
    }
    let cluster = match best_cluster(scheduled, cx.facts.grid.odd_axis) {
        Ok(cluster) => cluster,
        Err(reason) => {
            let text = format!("blocks form no clusters, because {reason}");
            cx.report.note(Loc::NONE, NoteKind::Staging, text);
            return Ok(());
        }
    };
    for &number in &cluster.multicast {
        let rows = half_of_rows(&scheduled.pipelines[number]);
        if let Filler::Tma(map) = &mut scheduled.pipelines[number].filler
            && !rows.is_multiple_of(map.sides[1])
        {
            map.sides[1] /= CLUSTER_BLOCKS;
        }
    }
    scheduled.cluster = Some(cluster);
    Ok(())
}

fn half_of_rows(pipeline: &Pipeline) -> usize {
    let buffer = &pipeline.buffers[0];
    buffer.ty.shape[1 - buffer.row_axis] / CLUSTER_BLOCKS
}

/// Whether each half of a stage is whole boxes, at least once those are halved.
fn has_halves(pipeline: &Pipeline) -> bool {
    matches!(&pipeline.filler, Filler::Tma(map)
        if map.sides[1].is_multiple_of(CLUSTER_BLOCKS * SWIZZLE_ROWS))
}

fn best_cluster(
    scheduled: &Scheduled,
    odd_axis: Option<usize>,
) -> std::result::Result<Cluster, &'static str> {
    let (Some(order), Some(producer)) = (scheduled.order, &scheduled.producer) else {
        return Err("the kernel is not persistent");
    };
    if scheduled.consumer.threads > MAX_CONSUMERS {
        return Err("it has more than 8 warps");
    }
    let orders = |inst: &Inst| matches!(inst.op, Op::Atomic { ordering, .. } if ordering != Ordering::Relaxed);
    if holds(&scheduled.consumer.kernel, Kernel::BODY, orders) {
        return Err("its programs pass data to each other, as the parts of a split loop do");
    }
    let consumer = &scheduled.consumer.kernel;
    let reads_output = |inst: &Inst| {
        let is_mutable = |tensor| consumer.signature.tensors[tensor].mutable;
        !inst.results.is_empty() && inst.op.tensor().is_some_and(is_mutable)
    };
    // A spare block reads nothing of such a tensor, so its loop might never end.
    if holds(consumer, Kernel::BODY, reads_output)
        && holds(consumer, Kernel::BODY, |inst| inst.op == Op::While)
    {
        return Err("it has a `while` loop, and reads a `&mut` tensor");
    }
    let (kernel, view) = (&producer.kernel, ProducerView::of(&producer.kernel));
    let along = |axis: usize| {
        let steers = |inst: &Inst| is_control(inst) && view.control(inst).may_differ_along(axis);
        let is_shared = |&number: &usize| {
            let differs = |inst: &Inst| match inst.op {
                Op::AsyncCopy { to, tensor } if to.pipeline == number => {
                    kernel.signature.tensors[tensor].mutable
                        || view.source(&inst.args).may_differ_along(axis)
                }
                _ => false,
            };
            has_halves(&scheduled.pipelines[number]) && !holds(kernel, Kernel::BODY, differs)
        };
        let multicast = Vec::from_iter((0..scheduled.pipelines.len()).filter(is_shared));
        let is_possible = !multicast.is_empty() && !holds(kernel, Kernel::BODY, steers);
        is_possible.then_some(Cluster { axis, multicast })
    };
    // A tile that is loaded once has one stage, and so counts for little.
    let saved_bytes = |cluster: &Cluster| {
        cluster.multicast.iter().map(|&number| scheduled.pipelines[number].bytes()).sum::<usize>()
    };
    let axes = [3 - order.outermost, 0].into_iter().filter(|_| !order.plane.is_paired());
    let best = axes.filter_map(along).max_by_key(|it| (Some(it.axis) != odd_axis, saved_bytes(it)));
    best.ok_or("neighbouring programs load no tile by TMA at the same place in the same iterations")
}
