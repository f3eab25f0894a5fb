//! Spends the shared memory that the pipelines leave: first on an epilogue that stores by TMA, and then on
//! a second stage for the tiles that each program loads once.
//!
//! A `tma_store` lets the warps go on to the next program while the tile drains. Each warp writes panels of
//! its own, 16 rows high. Where a block runs one program, those take the place of stages that are dead.
//! A `tma_add` is the same for a relaxed addition of a whole tile.

use super::Context;
use crate::analysis::disjoint::is_disjoint_across;
use crate::analysis::nesting::{Nesting, find_all};
use crate::analysis::tables::is_only_added_to;
use crate::layout::LANE_BITS;
use crate::layout::shared::SWIZZLE_ALIGN_BYTES;
use crate::plan::Plan;
use crate::plan::store::PANEL_BYTES;
use crate::refusal::{Refusal, require};
use crate::sched::effects::pipeline_of;
use crate::sched::{Pipeline, Scheduled, WARPGROUP_THREADS};
use tile_ir::{ElemType, InstId, Kernel, Op, Result, ScheduledOp, Table, TensorId};

/// A block of one warpgroup is meant to share its multiprocessor with another.
const MAX_PANELS_OF_SMALL_BLOCK: usize = 2;

pub fn run(scheduled: &mut Scheduled, cx: &mut Context) -> Result<()> {
    if scheduled.producer.is_none() {
        return Ok(());
    }
    let kernel = &scheduled.consumer.kernel;
    let (plan, nesting) = (cx.plan(scheduled), Nesting::of(kernel));
    let (mut stores, mut is_produced) = (Vec::new(), Table::<TensorId, bool>::default());
    let (mut staged_bytes, mut last_stage_use, mut is_looped) =
        (0, 0, vec![false; scheduled.pipelines.len()]);
    if let Some(producer) = &scheduled.producer {
        producer.kernel.walk(Kernel::BODY, &mut |_, inst| {
            inst.op.tensor().into_iter().for_each(|it| is_produced[it] = true)
        });
    }
    kernel.walk(Kernel::BODY, &mut |id, inst| match (&inst.op, pipeline_of(inst)) {
        _ if nesting.is_per_element(id) => {}
        (Op::Store(_), _) => stores.push(id),
        (&Op::Atomic { tensor, .. }, _) if adds_floats(&plan, tensor) => stores.push(id),
        (Op::Scheduled(ScheduledOp::ToShared { .. }), _) => {
            staged_bytes +=
                kernel.ty(inst.results[0]).count() * kernel.elem(inst.results[0]).bytes()
        }
        (_, Some(pipeline)) => {
            last_stage_use = *nesting.places(id).start();
            is_looped[pipeline] |= nesting.loops(id).next().is_some();
        }
        _ => {}
    });
    let decided = Vec::from_iter(
        stores.into_iter().map(|id| (id, panels_needed(&plan, &nesting, &is_produced, id))),
    );

    let stage_bytes: usize = scheduled.pipelines.iter().map(Pipeline::bytes).sum();
    // The mbarriers take the rest.
    let budget = cx.machine.shared_bytes - SWIZZLE_ALIGN_BYTES.min(cx.machine.shared_bytes);
    let room = budget.saturating_sub(stage_bytes + staged_bytes);
    let mut chosen = decided.iter().filter(|(_, panels)| panels.is_ok());
    let are_stages_dead = scheduled.order.is_none()
        && chosen.all(|&(id, _)| {
            *nesting.places(id).start() > last_stage_use && nesting.loops(id).next().is_none()
        });
    let is_small = scheduled.consumer.threads <= WARPGROUP_THREADS;
    let row_bytes = (scheduled.consumer.threads >> LANE_BITS) * PANEL_BYTES;
    let wanted = decided.iter().filter_map(|(_, panels)| panels.ok()).max().unwrap_or(0);
    let most = if are_stages_dead { room.max(stage_bytes) } else { room } / row_bytes;
    let panels =
        wanted.min(most).min(if is_small { MAX_PANELS_OF_SMALL_BLOCK } else { usize::MAX });
    // Each warp finds its panels by the bits of its number.
    scheduled.store_panels = panels.checked_ilog2().map_or(0, |log2| 1 << log2);

    for (id, decision) in decided {
        let kernel = &mut scheduled.consumer.kernel;
        match (decision.and(require(panels > 0, Refusal::NoRoom)), kernel.insts[id].op.tensor()) {
            (Ok(()), Some(tensor)) => {
                let inst = &mut kernel.insts[id];
                let is_store = inst.op == Op::Store(tensor);
                inst.op = if is_store { Op::TmaStore(tensor) } else { Op::TmaAdd(tensor) };
                inst.results.clear();
            }
            (Err(refusal), _) => cx.refuse(kernel, &kernel.insts[id], "cannot use TMA", refusal),
            (Ok(()), None) => unreachable!("a store has a tensor"),
        }
    }

    // With a second stage, the next program's tile arrives while this one runs.
    let room = room.saturating_sub(scheduled.store_panels * row_bytes);
    let loaded_once = scheduled
        .pipelines
        .iter_mut()
        .zip(is_looped)
        .filter(|(it, is_looped)| !is_looped && it.stages == 1);
    let loaded_once = Vec::from_iter(loaded_once.map(|(pipeline, _)| pipeline));
    if scheduled.order.is_some()
        && !is_small
        && loaded_once.iter().map(|it| it.bytes()).sum::<usize>() <= room
    {
        loaded_once.into_iter().for_each(|pipeline| pipeline.stages = 2);
    }
    Ok(())
}

/// Whether TMA may make a tensor's atomics. Its tensor map tells it the type, and is of `f32` for any 4 bytes.
fn adds_floats(plan: &Plan, tensor: TensorId) -> bool {
    plan.kernel.signature.tensors[tensor].elem == ElemType::F32
        && is_only_added_to(plan.kernel, &plan.usage, tensor)
}

/// How many panels each warp has of a store's tile, if TMA can store it. Nothing orders such a store with
/// the other accesses to its tensor, or with its own in another iteration. Additions need no order.
fn panels_needed(
    plan: &Plan,
    nesting: &Nesting,
    is_produced: &Table<TensorId, bool>,
    id: InstId,
) -> std::result::Result<usize, Refusal> {
    let panels = plan.store_panels(&plan.kernel.insts[id])?;
    if let Op::Atomic { .. } = plan.kernel.insts[id].op {
        return Ok(panels.corners.len());
    }
    let moves_on = |repeat| is_disjoint_across(nesting, plan.kernel, id, repeat);
    require(nesting.loops(id).all(moves_on), Refusal::StoreMayRepeat)?;
    let accesses = find_all(plan.kernel, |inst| inst.op.tensor() == Some(panels.map.tensor));
    let is_alone = accesses.iter().all(|&other| other == id || nesting.are_exclusive(id, other));
    require(is_alone && !is_produced[panels.map.tensor], Refusal::OtherAccess)?;
    Ok(panels.corners.len())
}
