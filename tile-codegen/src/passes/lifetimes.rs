//! Gives each stage back to the producer as soon as its last reader has been issued.
//!
//! Earlier passes leave a release at the end of its region, where no rewriting can make it wrong. A stage's
//! tile that a region yields would outlive the release, so it is first copied to registers.

use super::Context;
use crate::analysis::nesting::{Nesting, is_or_holds};
use crate::analysis::usage::Usage;
use crate::sched::effects::{Effects, pipeline_of, pipeline_step};
use crate::sched::{Scheduled, edit};
use tile_ir::{Inst, InstId, Kernel, Op, PipelineStep, RegionId, Result, ScheduledOp, Value};

pub fn run(scheduled: &mut Scheduled, cx: &mut Context) -> Result<()> {
    if scheduled.pipelines.is_empty() {
        return Ok(());
    }
    copy_yielded_stages(scheduled, cx);
    for (region, order) in analyse(scheduled, cx, release_early) {
        scheduled.consumer.kernel.regions[region].insts = order;
    }
    Ok(())
}

/// Afterwards no view leaves its region, so a pass may put one iteration's yields into the next.
pub fn copy_yielded_stages(scheduled: &mut Scheduled, cx: &Context) {
    for (region, slot, anchor) in analyse(scheduled, cx, yielded_stages) {
        let kernel = &mut scheduled.consumer.kernel;
        let (tile, loc) = (kernel.regions[region].yields[slot], kernel.insts[anchor].loc);
        let copy = edit::create(kernel, Op::Scheduled(ScheduledOp::FromShared), &[tile], loc);
        edit::insert(kernel, region, (anchor, 1), copy);
        kernel.regions[region].yields[slot] = kernel.insts[copy].results[0];
    }
}

/// Collects what `find` gives for each region.
fn analyse<T>(
    scheduled: &Scheduled,
    cx: &Context,
    find: fn(&Effects, &Nesting, RegionId) -> Vec<T>,
) -> Vec<T> {
    let kernel = &scheduled.consumer.kernel;
    let (usage, nesting) = (Usage::of(kernel), Nesting::of(kernel));
    let effects = Effects::of(scheduled, &usage, cx.machine);
    let mut regions = vec![Kernel::BODY];
    kernel.walk(Kernel::BODY, &mut |_, inst| regions.extend(&inst.regions));
    regions.into_iter().flat_map(|region| find(&effects, &nesting, region)).collect()
}

/// The yields that are views of the region's own stages: their positions, and what defines them.
fn yielded_stages(
    effects: &Effects,
    nesting: &Nesting,
    region: RegionId,
) -> Vec<(RegionId, usize, InstId)> {
    let yields = effects.kernel.regions[region].yields.iter().enumerate();
    let own_stage = |(slot, &value): (usize, &Value)| {
        let source = effects.source(value);
        effects.memory(source).filter(|_| nesting.home(source) == region)?;
        Some((region, slot, effects.kernel.def_id(value)?))
    };
    yields.filter_map(own_stage).collect()
}

fn release_early(effects: &Effects, _: &Nesting, region: RegionId) -> Vec<(RegionId, Vec<InstId>)> {
    let kernel = effects.kernel;
    let mut order: Vec<InstId> = Vec::new();
    for &id in &kernel.regions[region].insts {
        let position = match pipeline_step(&kernel.insts[id]) {
            Some((step @ (PipelineStep::Release | PipelineStep::ReleasePrevious), pipeline)) => {
                let is_previous = step == PipelineStep::ReleasePrevious;
                let needs_stage = |&earlier: &InstId| {
                    uses(effects, &kernel.insts[earlier], pipeline, is_previous)
                };
                order.iter().rposition(needs_stage).map_or(0, |last| last + 1)
            }
            _ => order.len(),
        };
        order.insert(position, id);
    }
    vec![(region, order)]
}

/// Whether an instruction steps a pipeline, or reads its current or its previous stage.
fn uses(effects: &Effects, inst: &Inst, pipeline: usize, of_previous: bool) -> bool {
    let kernel = effects.kernel;
    let is_view = |source: Value| {
        matches!(kernel.def(source).map(|view| &view.op),
            Some(&Op::Scheduled(ScheduledOp::View { buffer, is_previous, .. }))
                if buffer.pipeline == pipeline && is_previous == of_previous)
    };
    is_or_holds(kernel, inst, |it| pipeline_of(it) == Some(pipeline))
        || effects.reads(inst).into_iter().any(is_view)
}
