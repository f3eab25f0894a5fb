//! Gives loads to a producer warp.
//!
//! The producer runs the kernel's control flow and its index arithmetic, and nothing else. So it gets ahead
//! of the consumers until the stages are full, through nested loops, branches and into the next program,
//! and no prologue has to be written. This pass only puts a pipeline in the place of each such load:
//!
//! ```text
//!                                       acquire p0;  async_copy p0.0 a[%m, %k];  commit p0
//! %a = load a[%m, %k]        becomes    wait p0;  %a = view p0.0
//! ..                                    ..
//!                                       release p0
//! ```
//!
//! Stages are filled and emptied in program order. So whenever a consumer waits, the producer has started
//! every earlier load and has a free stage for this one, and nothing deadlocks.

use super::dependences::{ProducerView, backward_slice};
use super::loads::{Loads, async_copy, view};
use crate::analysis::nesting::{holds, is_control, is_or_holds};
use crate::analysis::usage::Evaluation;
use crate::layout::LANE_BITS;
use crate::passes::{Context, exits, lifetimes, tile_scheduler};
use crate::path::Path;
use crate::refusal::{Refusal, require};
use crate::sched::{Buffer, Filler, Pipeline, SM_REGISTERS, Scheduled, even_share};
use crate::target::Schedule;
use crate::target::wgmma::WARPGROUP_BITS;
use rustc_hash::FxHashMap;
use tile_ir::{
    Inst, InstId, Kernel, Op, PipelineStep, RegionId, Result, Rewriter, StageBuffer, Type, Value,
    Values,
};

/// The producer needs a warpgroup of its own, and a block has at most 1024 threads.
const MAX_THREAD_BITS: usize = 9;
/// With more copies of one tile in each of its threads, the producer could not keep up.
const MAX_COPIES_PER_THREAD: usize = 40;
/// Tiles up to this size share a pipeline with their neighbours, and so its barriers.
const MAX_GROUPED_BYTES: usize = 1024;
/// What a consumer on `mma.sync` needs besides its accumulators: fragments and addresses.
const FRAGMENT_REGISTERS: usize = 64;

pub fn feed_by_producer(scheduled: &mut Scheduled, cx: &mut Context) -> Result<()> {
    let original = &scheduled.consumer.kernel;
    let has = |is_wanted: fn(&Inst) -> bool| holds(original, Kernel::BODY, is_wanted);
    if !cx.machine.target.has_tma() || !has(|inst| matches!(inst.op, Op::Dot(_))) {
        return Ok(());
    }
    let has_exits = has(|inst| inst.op == Op::Exit);
    let structured = if has_exits { exits::remove(original)? } else { None };
    let loads = Loads::of(structured.as_ref().unwrap_or(original), cx.facts);
    let is_possible = require(!has_exits || structured.is_some(), Refusal::TooManyExits)
        .and_then(|()| block_has_room(&loads, cx));
    let selector =
        Selector { loads: &loads, producer: ProducerView::of(loads.kernel), is_possible };
    let chosen = selector.choose(cx);
    if chosen.is_empty() {
        return Ok(());
    }
    if has_exits {
        cx.report.took(Path::ExitsRemoved);
    }
    let looped = chosen.iter().map(|choice| choice.load).filter(|&id| loads.loop_of(id).is_some());
    let grid_axes = |id: InstId| {
        let around = loads.nesting.loops(id).map(|outer| &loads.kernel.insts[outer]);
        let lengths = Vec::from_iter(around.map(|outer| selector.producer.control(outer)));
        tile_scheduler::LoadAxes {
            position: selector.producer.source(&loads.kernel.insts[id].args).grid_axes,
            length: lengths.iter().fold(0, |all, length| all | length.grid_axes),
            has_loaded_length: lengths.iter().any(|length| length.is_loaded),
        }
    };
    let order = tile_scheduler::order(
        loads.kernel,
        &loads.usage,
        cx,
        &Vec::from_iter(looped.map(grid_axes)),
    );
    let (pipelines, groups) = form_pipelines(&loads, chosen, cx.machine.stages);
    let kernel = Expander::run(&loads, &pipelines, &groups)?;
    (scheduled.consumer.kernel, scheduled.pipelines, scheduled.order) = (kernel, pipelines, order);
    lifetimes::copy_yielded_stages(scheduled, cx);
    Ok(())
}

fn block_has_room(loads: &Loads, cx: &Context) -> std::result::Result<(), Refusal> {
    let (kernel, machine) = (loads.kernel, cx.machine);
    require(machine.schedule >= Schedule::Roles, Refusal::Schedule)?;
    require(machine.thread_bits <= MAX_THREAD_BITS, Refusal::TooManyWarps)?;
    // A block finds its member of the lists once, so it cannot persist.
    require(cx.facts.lists.is_none(), Refusal::Lists)?;
    // Without `setmaxnreg`, the producer's warp takes as many registers as a consumer's.
    let share = even_share(SM_REGISTERS, (1 << machine.thread_bits) + 1);
    let fits = |repeat: InstId| {
        let counts = loads.dots_of(repeat).map(|dot| kernel.ty(dot.results[0]).count());
        (counts.sum::<usize>() >> machine.thread_bits) + FRAGMENT_REGISTERS <= share
    };
    let mut loops = loads.all.iter().filter_map(|&load| loads.loop_of(load));
    require(machine.target.has_wgmma() || loops.all(fits), Refusal::TooFewRegisters)
}

/// A load that the producer makes.
struct Choice {
    load: InstId,
    filler: Filler,
    buffer: Buffer,
    /// Why not by TMA.
    refusal: Option<Refusal>,
}

struct Selector<'a> {
    loads: &'a Loads<'a>,
    producer: ProducerView<'a>,
    is_possible: std::result::Result<(), Refusal>,
}

impl Selector<'_> {
    /// The loads for the producer, in program order. Says why each operand of a dot misses TMA.
    fn choose(&self, cx: &mut Context) -> Vec<Choice> {
        let (loads, kernel) = (self.loads, self.loads.kernel);
        let (operands, others): (Vec<InstId>, Vec<InstId>) =
            loads.all.iter().partition(|&&load| loads.feeds_dot(load));
        let (mut chosen, mut refused) = (Vec::new(), Vec::new());
        for load in operands {
            match self.choice(load, cx) {
                Ok(choice) => chosen.push(choice),
                Err(refusal) => refused.push((load, refusal)),
            }
        }
        // The consumers' own `cp.async` serves `mma.sync` as well as a producer's would.
        let pays = |choice: &Choice| {
            let has_wgmma =
                |repeat| loads.dots_of(repeat).any(|dot| cx.machine.wgmma(kernel, dot).is_some());
            loads
                .loop_of(choice.load)
                .is_some_and(|repeat| choice.refusal.is_none() || has_wgmma(repeat))
        };
        if !chosen.iter().any(pays) {
            let reason =
                |choice: Choice| (choice.load, choice.refusal.unwrap_or(Refusal::NothingInLoop));
            refused.extend(chosen.drain(..).map(reason));
        }

        let fed_loops =
            Vec::from_iter(chosen.iter().filter_map(|choice| loads.loop_of(choice.load)));
        let is_beside_dot = |load: &InstId| {
            let has_dot = |repeat: &InstId| loads.dots_of(*repeat).next().is_some();
            loads.loop_of(*load).filter(has_dot).is_some_and(|repeat| fed_loops.contains(&repeat))
        };
        let operand_count = chosen.len();
        if cx.may_stage_side_loads && cx.machine.stages > 1 {
            let side_loads = others.into_iter().filter(is_beside_dot);
            chosen.extend(side_loads.filter_map(|load| self.choice(load, cx).ok()));
        }
        cx.stages_side_loads |= chosen.len() > operand_count;

        // The producer cannot read what it has put into a stage.
        let needed =
            backward_slice(kernel, &loads.nesting, chosen.iter().map(|choice| choice.load));
        let steering =
            chosen.extract_if(.., |choice| needed.contains(&kernel.insts[choice.load].results[0]));
        let steering = steering.filter(|choice| loads.feeds_dot(choice.load));
        refused.extend(steering.map(|choice| (choice.load, Refusal::GivesPosition)));

        let by_threads = chosen.iter().filter(|choice| loads.feeds_dot(choice.load));
        refused.extend(by_threads.filter_map(|choice| Some((choice.load, choice.refusal?))));
        for (load, refusal) in refused {
            cx.refuse(kernel, &kernel.insts[load], "cannot use TMA", refusal);
        }
        chosen.sort_by_key(|choice| *loads.nesting.places(choice.load).start());
        chosen
    }

    fn choice(&self, load: InstId, cx: &Context) -> std::result::Result<Choice, Refusal> {
        let (loads, kernel) = (self.loads, self.loads.kernel);
        self.is_possible?;
        loads.may_start_early(load)?;
        let mut around = loads.nesting.ancestors(load).map(|outer| &kernel.insts[outer]);
        let is_reached = around.all(|outer| !self.producer.control(outer).is_unknown);
        require(is_reached, Refusal::ControlFromTile)?;
        let is_placed = !self.producer.source(&kernel.insts[load].args).is_unknown;
        require(is_placed, Refusal::PositionFromTile)?;

        let refusal = match loads.boxes().of_load(&loads.access(load)) {
            Ok(boxes) => {
                let buffer = Buffer { ty: loads.ty(load).clone(), row_axis: boxes.row_axis };
                return Ok(Choice { load, filler: Filler::Tma(boxes.map), buffer, refusal: None });
            }
            Err(refusal) => refusal,
        };
        let thread_bits =
            if cx.machine.thread_bits >= WARPGROUP_BITS { WARPGROUP_BITS } else { LANE_BITS };
        let keeps_up = |copies: usize| copies <= MAX_COPIES_PER_THREAD << thread_bits;
        require(
            loads.loop_of(load).is_some() && loads.async_copies(load).is_some_and(keeps_up),
            refusal,
        )?;
        Ok(Choice {
            load,
            filler: Filler::Producer,
            buffer: loads.buffer(load),
            refusal: Some(refusal),
        })
    }
}

/// Loads of one region that fill one stage together, in the order of its buffers.
struct Group {
    pipeline: usize,
    loads: Vec<InstId>,
}

/// Groups small loads, and lets groups that are never in use together share a pipeline.
fn form_pipelines(
    loads: &Loads,
    chosen: Vec<Choice>,
    stages: usize,
) -> (Vec<Pipeline>, Vec<Group>) {
    let (kernel, nesting) = (loads.kernel, &loads.nesting);
    let is_small = |choice: &Choice| {
        choice.filler == Filler::Producer && choice.buffer.bytes() <= MAX_GROUPED_BYTES
    };
    // A stage must not stay uncommitted while the producer is in another region.
    let are_neighbours = |first: InstId, second: InstId| {
        let insts = kernel.regions[nesting.region(first)].insts.iter();
        let mut after = insts.skip_while(|&&id| id != first);
        after.find(|&&id| id == second || is_control(&kernel.insts[id])) == Some(&second)
    };
    let mut grouped: Vec<Vec<Choice>> = Vec::new();
    for choice in chosen {
        let joins = |group: &&mut Vec<Choice>| {
            is_small(&choice) && is_small(&group[0]) && are_neighbours(group[0].load, choice.load)
        };
        match grouped.iter_mut().find(joins) {
            Some(group) => group.push(choice),
            None => grouped.push(vec![choice]),
        }
    }

    let (mut pipelines, mut groups) = (Vec::<Pipeline>::new(), Vec::<Group>::new());
    for choices in grouped {
        let members = Vec::from_iter(choices.iter().map(|choice| choice.load));
        let new = Pipeline {
            stages: if loads.loop_of(members[0]).is_some() { stages } else { 1 },
            filler: choices[0].filler.clone(),
            buffers: choices.into_iter().map(|choice| choice.buffer).collect(),
        };
        // Groups of one region keep pipelines of their own, so that their dots can overlap.
        let is_over = |earlier: &Group| {
            nesting.region(earlier.loads[0]) != nesting.region(members[0])
                && earlier.loads.iter().all(|&load| is_dead_before(loads, load, members[0]))
        };
        let is_free = |number: &usize| {
            (&pipelines[*number].filler, &pipelines[*number].buffers) == (&new.filler, &new.buffers)
                && groups.iter().filter(|group| group.pipeline == *number).all(is_over)
        };
        let pipeline = (0..pipelines.len()).find(is_free).unwrap_or(pipelines.len());
        match pipelines.get_mut(pipeline) {
            Some(shared) => shared.stages = shared.stages.max(new.stages),
            None => pipelines.push(new),
        }
        groups.push(Group { pipeline, loads: members });
    }
    (pipelines, groups)
}

/// Whether a load's region has no use of its tile from the instruction that holds `later` on.
fn is_dead_before(loads: &Loads, load: InstId, later: InstId) -> bool {
    let (kernel, nesting) = (loads.kernel, &loads.nesting);
    let region = nesting.region(load);
    let Some(holder) = nesting.holder(later, region) else { return true };
    let is_earlier = |user: InstId| {
        nesting
            .holder(user, region)
            .is_some_and(|it| nesting.places(it).end() < nesting.places(holder).start())
    };
    let mut pending = vec![kernel.insts[load].results[0]];
    while let Some(value) = pending.pop() {
        for &user in &loads.usage.users[value] {
            if !is_earlier(user) {
                return false;
            }
            let inst = &kernel.insts[user];
            let is_view = |result: &&Value| {
                loads.usage.evaluation[**result] == Evaluation::View
                    || matches!(inst.op, Op::Slice { .. })
            };
            pending.extend(inst.results.iter().filter(is_view));
        }
    }
    true
}

/// Writes the kernel with the steps of its pipelines.
struct Expander<'a> {
    r: Rewriter<'a>,
    pipelines: &'a [Pipeline],
    /// By the result of each load.
    buffers: FxHashMap<Value, StageBuffer>,
}

impl<'a> Expander<'a> {
    fn run(loads: &Loads<'a>, pipelines: &'a [Pipeline], groups: &[Group]) -> Result<Kernel> {
        let mut buffers = FxHashMap::default();
        for &Group { pipeline, loads: ref members } in groups {
            let results = members.iter().map(|&load| loads.kernel.insts[load].results[0]);
            buffers.extend(results.zip((0..).map(|index| StageBuffer { pipeline, index })));
        }
        let mut expander = Expander { r: Rewriter::new(loads.kernel), pipelines, buffers };
        expander.region(Kernel::BODY);
        expander.r.b.finish("feed by producer")
    }

    fn buffer(&self, inst: &Inst) -> Option<StageBuffer> {
        self.buffers.get(inst.results.first()?).copied()
    }

    /// Each stage is released at the end of its region, or before its pipeline's next use.
    fn region(&mut self, region: RegionId) {
        let (old, mut held) = (self.r.old, Vec::new());
        for inst in old.regions[region].insts.iter().map(|&id| &old.insts[id]) {
            let args = self.r.get_all(&inst.args);
            self.r.b.loc = inst.loc;
            let results = if let Some(buffer) = self.buffer(inst) {
                held.extend((buffer.index == 0).then_some(buffer.pipeline));
                self.load(inst, &args, buffer)
            } else if is_control(inst) {
                let uses = |pipeline: usize| {
                    is_or_holds(old, inst, |it| {
                        self.buffer(it).is_some_and(|it| it.pipeline == pipeline)
                    })
                };
                let reused = Vec::from_iter(held.extract_if(.., |pipeline| uses(*pipeline)));
                reused
                    .into_iter()
                    .for_each(|pipeline| self.r.b.step(PipelineStep::Release, pipeline));
                self.control(inst, &args)
            } else {
                self.r.copy(inst, &args, &mut |_, _, _| None)
            };
            self.r.bind(&inst.results, &results);
        }
        held.into_iter().for_each(|pipeline| self.r.b.step(PipelineStep::Release, pipeline));
    }

    fn control(&mut self, inst: &Inst, args: &[Value]) -> Values {
        let old = self.r.old;
        let copy = |&region: &RegionId| {
            let params = &old.regions[region].params;
            let types: Vec<Type> = params.iter().map(|&param| old.ty(param).clone()).collect();
            let new = self.r.b.open(&types);
            self.r.bind(params, &new);
            self.region(region);
            self.r.b.close(&self.r.get_all(&old.regions[region].yields))
        };
        let regions = Vec::from_iter(inst.regions.iter().map(copy));
        self.r.b.loc = inst.loc;
        self.r.b.push(inst.op.clone(), args, &regions)
    }

    fn load(&mut self, load: &Inst, args: &[Value], buffer: StageBuffer) -> Values {
        let buffers = &self.pipelines[buffer.pipeline].buffers;
        if buffer.index == 0 {
            self.r.b.step(PipelineStep::Acquire, buffer.pipeline);
        }
        async_copy(&mut self.r, load, args, buffer);
        if buffer.index + 1 == buffers.len() {
            self.r.b.step(PipelineStep::Commit, buffer.pipeline);
        }
        if buffer.index == 0 {
            self.r.b.step(PipelineStep::Wait, buffer.pipeline);
        }
        view(&mut self.r, load, buffer, &buffers[buffer.index].ty)
    }
}
