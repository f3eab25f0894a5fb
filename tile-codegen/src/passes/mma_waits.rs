//! Waits for each `wgmma` as late as possible, and releases the stages that it reads only then.
//!
//! Dots complete in order, so a wait says how many of the newest may stay outstanding. Dots that only
//! accumulate in place stay outstanding across the end of an iteration, which keeps the tensor cores busy
//! while the warps wait for the next stage, unless the loads are the slower:
//!
//! ```text
//! for {                              for {
//!   wait p0;  %sum = dot ..            wait p0;  %sum = dot ..
//!   release p0               to        mma_wait 1;  release_previous p0
//! }                                  }
//!                                    mma_wait 0;  close p0
//! ```

use super::Context;
use crate::analysis::nesting::{Nesting, carried, holds, is_control, is_loop, is_or_holds};
use crate::path::Path;
use crate::plan::Plan;
use crate::sched::edit::{Entry, replace_lists};
use crate::sched::effects::{Effects, pipeline_step};
use crate::sched::{Pipeline, Scheduled};
use tile_ir::{
    Inst, InstId, Kernel, Loc, Op, PipelineStep, RegionId, Result, ScheduledOp, Table, Value,
};

/// A loop waits for its loads if each loaded element takes part in at most so many products, as in a tile of
/// 64 × 192.
const MAX_LOAD_BOUND_REUSE: usize = 48;
const FEW_STAGES: usize = 4;

pub fn run(scheduled: &mut Scheduled, cx: &mut Context) -> Result<()> {
    let kernel = &scheduled.consumer.kernel;
    if !holds(kernel, Kernel::BODY, |inst| cx.machine.wgmma(kernel, inst).is_some()) {
        return Ok(());
    }
    let plan = cx.plan(scheduled);
    let mut pass = Pass {
        plan: &plan,
        effects: plan.effects(),
        nesting: Nesting::of(kernel),
        waits: vec![0; scheduled.pipelines.len()],
        stages: Table::default(),
        lists: Vec::new(),
        overlaps_iterations: false,
    };
    pass.region(Kernel::BODY, None);
    let Pass { lists, overlaps_iterations, .. } = pass;
    if overlaps_iterations {
        cx.report.took(Path::WgmmaAcrossIterations);
    }
    replace_lists(&mut scheduled.consumer.kernel, lists);
    Ok(())
}

/// A pipeline's number, and which of its waits gave the stage, counted in the text from 1.
type Stage = (usize, usize);

struct OutstandingDot {
    id: InstId,
    reads: Vec<Stage>,
    /// The stages to release once it is done.
    releases: Vec<Stage>,
}

/// A region's new instructions so far.
struct Sequence {
    entries: Vec<Entry>,
    /// Oldest first.
    dots: Vec<OutstandingDot>,
    loc: Loc,
}

struct Pass<'a> {
    plan: &'a Plan<'a>,
    effects: Effects<'a>,
    nesting: Nesting<'a>,
    /// For each pipeline, how many waits the text has had.
    waits: Vec<usize>,
    /// Of each view.
    stages: Table<Value, Option<Stage>>,
    lists: Vec<(RegionId, Vec<Entry>)>,
    overlaps_iterations: bool,
}

impl Pass<'_> {
    /// Gives what must follow the loop, if this is its body and leaves dots outstanding.
    fn region(&mut self, region: RegionId, repeat: Option<InstId>) -> Vec<Entry> {
        let (kernel, waits_before) = (self.effects.kernel, self.waits.clone());
        let loc = repeat.map_or(Loc::NONE, |id| kernel.insts[id].loc);
        let mut sequence = Sequence { entries: Vec::new(), dots: Vec::new(), loc };
        for &id in &kernel.regions[region].insts {
            sequence.loc = kernel.insts[id].loc;
            self.inst(id, &mut sequence);
        }
        let mut after = Vec::new();
        if let Some(repeat) =
            repeat.filter(|&repeat| self.may_outlast(repeat, &sequence.dots, &waits_before))
        {
            let loc = kernel.insts[repeat].loc;
            self.overlaps_iterations = true;
            sequence.entries.push(Entry::New(ScheduledOp::MmaWait(sequence.dots.len()), loc));
            after.push(Entry::New(ScheduledOp::MmaWait(0), loc));
            for &(pipeline, _) in sequence.dots.iter().flat_map(|dot| &dot.releases) {
                sequence.entries.push(Entry::step(PipelineStep::ReleasePrevious, pipeline, loc));
                after.push(Entry::step(PipelineStep::Close, pipeline, loc));
            }
        } else {
            self.wait_for(&mut sequence, |_| true);
        }
        self.lists.push((region, sequence.entries));
        after
    }

    fn inst(&mut self, id: InstId, sequence: &mut Sequence) {
        let (kernel, effects) = (self.effects.kernel, self.effects);
        let inst = &kernel.insts[id];
        if self.needs_all_done(inst) {
            self.wait_for(sequence, |_| true);
        } else if !sequence.dots.is_empty() {
            let mut reads = effects.reads(inst);
            if effects.is_async_dot(inst) && self.plan.accumulates_in_place(&self.nesting, id) {
                reads.truncate(2);
            }
            self.wait_for(sequence, |dot| reads.contains(&kernel.insts[dot.id].results[0]));
        }
        match (&inst.op, pipeline_step(inst)) {
            (_, Some((PipelineStep::Wait, pipeline))) => {
                // Only the current stage and the one before it can be held.
                let spare = usize::from(effects.pipelines[pipeline].stages > 1);
                let is_due =
                    |&(own, wait): &Stage| own == pipeline && wait + spare <= self.waits[pipeline];
                self.wait_for(sequence, |dot| dot.releases.iter().any(is_due));
                self.waits[pipeline] += 1;
            }
            (
                _,
                Some((step @ (PipelineStep::Release | PipelineStep::ReleasePrevious), pipeline)),
            ) => {
                let stage = self.stage(pipeline, step == PipelineStep::ReleasePrevious);
                if let Some(reader) =
                    sequence.dots.iter_mut().rfind(|dot| dot.reads.contains(&stage))
                {
                    // The producer fills the pipelines in their order, so it waits for the first one first.
                    reader.releases.push(stage);
                    return reader.releases.sort_by_key(|&(pipeline, wait)| (wait, pipeline));
                }
            }
            (&Op::Scheduled(ScheduledOp::View { buffer, is_previous, .. }), _) => {
                self.stages[inst.results[0]] = Some(self.stage(buffer.pipeline, is_previous));
            }
            _ if effects.is_async_dot(inst) => {
                let read = (0..2).filter(|&operand| effects.is_read_by_wgmma(inst, operand));
                let reads =
                    read.filter_map(|operand| self.stages[effects.source(inst.args[operand])]);
                sequence.dots.push(OutstandingDot {
                    id,
                    reads: reads.collect(),
                    releases: Vec::new(),
                });
            }
            _ => {}
        }
        sequence.entries.push(Entry::Old(id));
        for &region in inst.regions.iter().filter(|_| is_control(inst)) {
            sequence.entries.extend(self.region(region, is_loop(inst).then_some(id)));
        }
    }

    fn stage(&self, pipeline: usize, is_previous: bool) -> Stage {
        (pipeline, self.waits[pipeline] - usize::from(is_previous))
    }

    /// A wait within a region would hold on only one path, and a `wgmma` must not be outstanding where a
    /// warp's lanes part.
    fn needs_all_done(&self, inst: &Inst) -> bool {
        let kernel = self.effects.kernel;
        let is_busy = |it: &Inst| {
            is_loop(it) || it.op.is_scheduled() || matches!(it.op, Op::Dot(_) | Op::Exit)
        };
        let may_diverge =
            |it: &Inst| it.op.has_scalar_region() && holds(kernel, it.regions[0], is_control);
        match inst.op {
            Op::If | Op::For | Op::While | Op::Exit => {
                is_or_holds(kernel, inst, |it| is_busy(it) || may_diverge(it))
            }
            _ => may_diverge(inst),
        }
    }

    /// Waits for the newest dot that is needed, and so for all before it.
    fn wait_for(&self, sequence: &mut Sequence, is_needed: impl Fn(&OutstandingDot) -> bool) {
        let Some(newest) = sequence.dots.iter().rposition(is_needed) else { return };
        let outstanding = sequence.dots.len() - 1 - newest;
        sequence.entries.push(Entry::New(ScheduledOp::MmaWait(outstanding), sequence.loc));
        for (pipeline, wait) in sequence.dots.drain(..=newest).flat_map(|dot| dot.releases) {
            let is_current = wait == self.waits[pipeline];
            let step =
                if is_current { PipelineStep::Release } else { PipelineStep::ReleasePrevious };
            sequence.entries.push(Entry::step(step, pipeline, sequence.loc));
        }
    }

    /// Whether the dots that are outstanding at the end of an iteration may stay so.
    fn may_outlast(&self, repeat: InstId, dots: &[OutstandingDot], waits_before: &[usize]) -> bool {
        let (kernel, effects) = (self.effects.kernel, &self.effects);
        let releases = || dots.iter().flat_map(|dot| &dot.releases);
        let has_spare_stage = |&(pipeline, _): &Stage| {
            effects.pipelines[pipeline].stages > 1
                && self.waits[pipeline] == waits_before[pipeline] + 1
        };
        // The next iteration changes neither a producer's stage that is held, nor what lies outside the loop.
        let is_stable = |dot: &Inst, operand: usize| {
            let source = effects.source(dot.args[operand]);
            let is_held =
                self.stages[source].is_some_and(|stage| releases().any(|&it| it == stage));
            effects.is_read_by_wgmma(dot, operand)
                && (is_held || !self.nesting.is_inside(source, repeat))
        };
        let in_place = self.accumulations(repeat);
        let may_stay = |dot: &OutstandingDot| {
            in_place.contains(&dot.id)
                && (0..2).all(|operand| is_stable(&kernel.insts[dot.id], operand))
        };
        releases().next().is_some()
            && releases().all(has_spare_stage)
            && dots.iter().all(may_stay)
            && !self.is_short_of_stages(dots)
    }

    /// Whether the loads are slower than these dots, and have few stages. A stage that is held until the next
    /// arrives is then one load fewer in flight.
    fn is_short_of_stages(&self, dots: &[OutstandingDot]) -> bool {
        let kernel = self.effects.kernel;
        let work = |dot: &OutstandingDot| {
            let Inst { args, results, .. } = &kernel.insts[dot.id];
            kernel.ty(results[0]).count() * kernel.shape(args[0])[1] * kernel.elem(args[0]).bytes()
        };
        let releases = dots.iter().flat_map(|dot| &dot.releases);
        let mut pipelines = releases.map(|&(pipeline, _)| &self.effects.pipelines[pipeline]);
        let bytes: usize = pipelines.clone().map(Pipeline::stage_bytes).sum();
        dots.iter().map(work).sum::<usize>() <= bytes * MAX_LOAD_BOUND_REUSE
            && pipelines.any(|pipeline| pipeline.stages <= FEW_STAGES)
    }

    /// The dots that take a carried value to its next one in the same registers, unseen by anything else.
    fn accumulations(&self, repeat: InstId) -> Vec<InstId> {
        let (kernel, mut found) = (self.effects.kernel, Vec::new());
        let [_, params, yields] = carried(kernel, &kernel.insts[repeat]);
        for (&param, &next) in params
            .iter()
            .zip(yields)
            .filter(|(_, next)| self.effects.usage.users[**next].len() == 1)
        {
            let is_in_place = |&id: &InstId| {
                self.effects.is_async_dot(&kernel.insts[id])
                    && self.plan.accumulates_in_place(&self.nesting, id)
            };
            let adds_to = |value: Value| kernel.def_id(value).filter(is_in_place);
            let chain = Vec::from_iter(std::iter::successors(adds_to(next), |&dot| {
                adds_to(kernel.insts[dot].args[2])
            }));
            if chain.last().is_some_and(|&first| kernel.insts[first].args[2] == param) {
                found.extend(chain);
            }
        }
        found
    }
}
