//! Lets the consumers themselves start a loop's loads in earlier iterations.
//!
//! With S stages, the copies of iterations 0 to S - 2 start before the loop. Each iteration waits for its
//! own stage, and then fills the one that the iteration before it read. Every fetch commits, even an empty
//! one, so the count that a wait needs never slips. A load into registers is carried by the loop instead.
//!
//! ```text
//! open p0;  fetch 0;  fetch 1                   %first = load x[0]
//! for i {                                       for i, %x = %first {
//!   wait p0;  fetch i + 2                         %next = load x[i + 1]
//!   %x = view p0.0  ..                            ..
//! }                                               yield %next
//! close p0                                      }
//! ```

use super::loads::{Loads, async_copy, view};
use super::lookahead::{Iteration, Lookahead, later_counter};
use crate::analysis::nesting::{carried, find_all, holds, is_loop, iteration};
use crate::analysis::pattern::Pattern;
use crate::analysis::usage::Evaluation;
use crate::output::NoteKind;
use crate::passes::Context;
use crate::path::Path;
use crate::plan::Plan;
use crate::refusal::{Refusal, require};
use crate::sched::{Filler, Pipeline, SM_REGISTERS, Scheduled, even_share};
use crate::thread::Class;
use rustc_hash::{FxHashMap, FxHashSet};
use tile_ir::{
    BinaryOp, Inst, InstId, Kernel, Op, PipelineStep, RegionId, Result, Rewriter, StageBuffer,
    Type, Value, Values, captures,
};

/// In a block that has a multiprocessor to itself, tiles that wait in registers may take one in this many.
const REGISTER_SHARE: usize = 4;
/// Beside the accumulators of a dot, they may take this many.
const MAX_REGISTERS_BESIDE_DOT: usize = 16;
/// Elsewhere other blocks hide the latency, and more registers than this would leave room for fewer of them.
const MAX_REGISTERS_OF_SMALL_BLOCK: usize = 8;
/// What a thread needs besides its tiles.
const WORKING_REGISTERS: usize = 24;
/// A loop whose tiles are this many times larger than its loads waits for arithmetic, and not for memory.
const COMPUTE_BOUND_RATIO: usize = 16;

/// The loads of one loop that start early.
struct Fetch<'a> {
    lookahead: Lookahead<'a>,
    loads: Vec<InstId>,
    /// Whose buffers they fill, in order. `None` if they go to registers.
    pipeline: Option<usize>,
}

/// Gives each loop with a dot one pipeline in shared memory.
pub fn copy_ahead(scheduled: &mut Scheduled, cx: &mut Context) -> Result<()> {
    let kernel = &scheduled.consumer.kernel;
    let has_dot =
        |repeat: &Inst| holds(kernel, repeat.regions[0], |it| matches!(it.op, Op::Dot(_)));
    if !loops_with_loads(kernel).any(|repeat| has_dot(&kernel.insts[repeat])) {
        return Ok(());
    }
    let loads = Loads::of(kernel, cx.facts);
    // Turing has no `cp.async`.
    let stages = if cx.machine.target.has_ampere() { cx.machine.stages } else { 1 };
    let mut fetches = Vec::new();
    for repeat in loops_with_loads(kernel).filter(|&repeat| loads.dots_of(repeat).next().is_some())
    {
        let lookahead = Lookahead::of(kernel, &loads.nesting, repeat);
        let is_certain = |load: InstId| {
            let mut conditions = lookahead.conditions(load).into_iter();
            kernel.insts[repeat].op == Op::For && conditions.all(|it| lookahead.is_known(it.0))
        };
        let takes_side_loads = cx.may_stage_side_loads && stages > 1;
        let mut chosen = loads_of(&loads, repeat);
        chosen.retain(|&load| {
            can_start_early(&loads, &lookahead, load).is_ok()
                // A copy that nobody waits for would race with the stores after the loop.
                && (!loads.is_mutable(load) || is_certain(load))
                && (loads.feeds_dot(load) || takes_side_loads && loads.async_copies(load).is_some())
        });
        let needed = lookahead.slice(chosen.iter().flat_map(|&load| lookahead.operands(load)));
        chosen.retain(|&load| !needed.contains(&kernel.insts[load].results[0]));
        if chosen.iter().any(|&load| loads.feeds_dot(load)) {
            cx.stages_side_loads |= !chosen.iter().all(|&load| loads.feeds_dot(load));
            let buffers = chosen.iter().map(|&load| loads.buffer(load)).collect();
            let pipeline = Some(scheduled.pipelines.len());
            scheduled.pipelines.push(Pipeline { stages, filler: Filler::Consumers, buffers });
            fetches.push((repeat, Fetch { lookahead, loads: chosen, pipeline }));
        }
    }
    if !fetches.is_empty() {
        scheduled.consumer.kernel = Expander::run(kernel, &scheduled.pipelines, fetches)?;
    }
    Ok(())
}

/// Loads what is left one iteration early, into registers. Says why, where it does not.
pub fn load_ahead(scheduled: &mut Scheduled, cx: &mut Context) -> Result<()> {
    let kernel = &scheduled.consumer.kernel;
    if loops_with_loads(kernel).next().is_none() {
        return Ok(());
    }
    let (loads, mut plan) = (Loads::of(kernel, cx.facts), cx.plan(scheduled));
    plan.layouts = plan.assign_layouts();
    let (mut fetches, mut refused) = (Vec::new(), Vec::new());
    for repeat in loops_with_loads(kernel) {
        let lookahead = Lookahead::of(kernel, &loads.nesting, repeat);
        let (mut chosen, is_possible) = (Vec::new(), suits_registers(&loads, &plan, repeat));
        let mut room = register_budget(&loads, &plan, repeat);
        let [_, params, _] = carried(kernel, &kernel.insts[repeat]);
        let first_refused = refused.len();
        for load in loads_of(&loads, repeat) {
            let result = kernel.insts[load].results[0];
            let decided = can_start_early(&loads, &lookahead, load).and_then(|()| {
                require(!plan.stencils[loads.access(load).tensor], Refusal::Stencil)?;
                is_possible?;
                require(lookahead.is_predictable(load), Refusal::MayNotRun)?;
                // It cannot start before the load of the iteration before it has ended.
                let state = lookahead.state(&[load]).into_iter().map(|slot| params[slot]);
                require(!lookahead.slice(state).contains(&result), Refusal::PositionUnknownAhead)?;
                room = room.checked_sub(registers(&plan, result)).ok_or(Refusal::TooLarge)?;
                Ok(())
            });
            match decided {
                Ok(()) => chosen.push(load),
                Err(refusal) => refused.push((load, refusal)),
            }
        }
        // With no dot to hide it, one load that stays makes each iteration wait for memory all the same.
        let has_large =
            refused[first_refused..].iter().any(|&(_, refusal)| refusal == Refusal::TooLarge);
        if has_large && loads.dots_of(repeat).next().is_none() {
            refused.extend(chosen.drain(..).map(|load| (load, Refusal::TooLarge)));
        }
        if !chosen.is_empty() {
            fetches.push((repeat, Fetch { lookahead, loads: chosen, pipeline: None }));
        }
    }
    for (load, refusal) in refused {
        cx.refuse(kernel, &kernel.insts[load], "is not pipelined", refusal);
    }
    for &load in fetches.iter().flat_map(|(_, fetch)| &fetch.loads) {
        let name = &kernel.signature.tensors[loads.access(load).tensor].name;
        let text = format!("{name} is loaded one iteration ahead, into registers");
        cx.report.note(kernel.insts[load].loc, NoteKind::Staging, text);
        cx.report.took(Path::LoadAhead);
    }
    if !fetches.is_empty() {
        scheduled.consumer.kernel = Expander::run(kernel, &scheduled.pipelines, fetches)?;
    }
    Ok(())
}

fn loops_with_loads(kernel: &Kernel) -> impl Iterator<Item = InstId> + use<> {
    let is_load = |&id: &InstId| matches!(kernel.insts[id].op, Op::Load(_));
    let loads =
        |inst: &Inst| is_loop(inst) && iteration(kernel, inst.regions[0]).iter().any(is_load);
    find_all(kernel, loads).into_iter()
}

fn loads_of(loads: &Loads, repeat: InstId) -> Vec<InstId> {
    let mut insts = iteration(loads.kernel, loads.kernel.insts[repeat].regions[0]);
    insts.retain(|&id| matches!(loads.kernel.insts[id].op, Op::Load(_)));
    insts
}

fn can_start_early(
    loads: &Loads,
    lookahead: &Lookahead,
    load: InstId,
) -> std::result::Result<(), Refusal> {
    loads.may_start_early(load)?;
    let is_known = loads.kernel.insts[load].args.iter().all(|&arg| lookahead.is_known(arg));
    require(is_known, Refusal::PositionUnknownAhead)
}

fn suits_registers(loads: &Loads, plan: &Plan, repeat: InstId) -> std::result::Result<(), Refusal> {
    let (kernel, body) = (loads.kernel, loads.kernel.insts[repeat].regions[0]);
    require(plan.machine.stages > 1, Refusal::OneStage)?;
    require(
        !holds(kernel, body, |inst| is_loop(inst) && holds_access(kernel, inst)),
        Refusal::OuterLoop,
    )?;
    require(
        loads.dots_of(repeat).next().is_some() || !is_compute_bound(loads, repeat),
        Refusal::ComputeBound,
    )?;
    // Peeling rotates a row, by another amount in each iteration.
    let is_misaligned = |inst: &Inst| {
        let access = kernel.access(inst).filter(|_| !inst.op.is_scheduled());
        access.is_some_and(|it| {
            Pattern::of(kernel, loads.facts, &loads.axes, &it).misaligned.is_some()
        })
    };
    require(!holds(kernel, body, is_misaligned), Refusal::Realigned)
}

fn is_compute_bound(loads: &Loads, repeat: InstId) -> bool {
    let kernel = loads.kernel;
    let loaded: usize =
        loads_of(loads, repeat).into_iter().map(|load| loads.ty(load).count()).sum();
    let is_large = |inst: &Inst| {
        inst.results.iter().any(|&it| kernel.ty(it).count() > COMPUTE_BOUND_RATIO * loaded)
    };
    holds(kernel, kernel.insts[repeat].regions[0], is_large)
}

fn holds_access(kernel: &Kernel, repeat: &Inst) -> bool {
    holds(kernel, repeat.regions[0], |inst| inst.op.tensor().is_some() || inst.op.is_scheduled())
}

fn register_budget(loads: &Loads, plan: &Plan, repeat: InstId) -> usize {
    if loads.dots_of(repeat).next().is_some() {
        return MAX_REGISTERS_BESIDE_DOT;
    }
    let (kernel, threads) = (loads.kernel, 1 << plan.thread_bits);
    let body = kernel.insts[repeat].regions[0];
    let mut kept = FxHashSet::from_iter(captures(kernel, body));
    kept.retain(|&value| {
        !kernel.ty(value).is_scalar()
            && plan.usage.evaluation[value] != Evaluation::Rematerializable
    });
    let kept = kept.into_iter().chain(kernel.regions[body].params.iter().copied());
    // Each loaded tile is there as it came, and in the type that it is worked on in.
    let loaded =
        loads_of(loads, repeat).into_iter().flat_map(|load| [kernel.insts[load].results[0]; 2]);
    let needed =
        WORKING_REGISTERS + kept.chain(loaded).map(|tile| registers(plan, tile)).sum::<usize>();
    match needed > even_share(SM_REGISTERS / 2, threads) {
        true => even_share(SM_REGISTERS, threads) / REGISTER_SHARE,
        false => MAX_REGISTERS_OF_SMALL_BLOCK,
    }
}

/// The registers that a carried tile takes in each thread.
fn registers(plan: &Plan, tile: Value) -> usize {
    let ty = plan.kernel.ty(tile);
    let count = plan.layout(tile).local_count(&ty.shape);
    match Class::of(ty.elem) {
        Class::B16 => count.div_ceil(2),
        Class::B64 => 2 * count,
        Class::B32 | Class::Pred => count,
    }
}

/// Writes the prologue and the body of each loop that fetches.
struct Expander<'a> {
    old: &'a Kernel,
    pipelines: &'a [Pipeline],
    /// By the loop's body.
    fetches: FxHashMap<RegionId, Fetch<'a>>,
}

impl<'a> Expander<'a> {
    fn run(
        old: &'a Kernel,
        pipelines: &'a [Pipeline],
        fetches: Vec<(InstId, Fetch<'a>)>,
    ) -> Result<Kernel> {
        let fetches = fetches.into_iter().map(|(id, fetch)| (old.insts[id].regions[0], fetch));
        let expander = Expander { old, pipelines, fetches: fetches.collect() };
        tile_ir::simplify(&Rewriter::run(old, "pipeline", |r, inst, args| {
            expander.rewrite(r, inst, args)
        })?)
    }

    fn rewrite(&self, r: &mut Rewriter<'a>, inst: &'a Inst, args: &[Value]) -> Option<Values> {
        let fetch = self.fetches.get(inst.regions.first()?)?;
        let repeat = Loop { inst, args, fetch, state: fetch.lookahead.state(&fetch.loads) };
        let mut results = match fetch.pipeline {
            Some(pipeline) => self.through_shared(r, &repeat, pipeline),
            None => self.through_registers(r, &repeat),
        };
        results.truncate(inst.results.len());
        Some(results)
    }

    fn through_shared(
        &self,
        r: &mut Rewriter<'a>,
        repeat: &Loop<'_, 'a>,
        pipeline: usize,
    ) -> Values {
        let Pipeline { stages, buffers, .. } = &self.pipelines[pipeline];
        let distance = stages - 1;
        // Starts the copies of an iteration, and gives the state of the one after it.
        let copy = |r: &mut Rewriter<'a>, from: Option<Value>, ahead: usize, state: &[Value]| {
            let (mut at, exists) = repeat.iteration(r, from, ahead, state);
            let next = repeat.fetch.lookahead.advance(r, &mut at, &repeat.state);
            r.b.loc = repeat.inst.loc;
            r.b.step(PipelineStep::Acquire, pipeline);
            repeat.copy_all(r, &mut at, exists, pipeline);
            r.b.loc = repeat.inst.loc;
            r.b.step(PipelineStep::Commit, pipeline);
            next
        };

        r.b.step(PipelineStep::Open, pipeline);
        let mut state = repeat.select(repeat.initial());
        for ahead in 0..distance {
            state = copy(r, repeat.start(), ahead, &state);
        }
        let (params, state_params) = repeat.open(r, &state);
        if distance > 0 {
            r.b.step(PipelineStep::Wait, pipeline);
        }
        let next = copy(r, repeat.counter(&params), distance, &state_params);
        if distance == 0 {
            r.b.step(PipelineStep::Wait, pipeline);
        }
        let yields = self.body(r, repeat, &params, &|r, load, index| {
            view(r, load, StageBuffer { pipeline, index }, &buffers[index].ty)
        });
        let results = repeat.close(r, &[&yields[..], &next].concat(), &state);
        r.b.step(PipelineStep::Close, pipeline);
        results
    }

    fn through_registers(&self, r: &mut Rewriter<'a>, repeat: &Loop<'_, 'a>) -> Values {
        let lookahead = &repeat.fetch.lookahead;
        let (mut at, exists) =
            repeat.iteration(r, repeat.start(), 0, &repeat.select(repeat.initial()));
        let first = repeat.load_all(r, &mut at, exists);

        let (params, tiles) = repeat.open(r, &first);
        let (counter, own) =
            (repeat.counter(&params), &params[params.len() - repeat.inst.results.len()..]);
        let mut now = lookahead.iteration(counter, &repeat.state, &repeat.select(own));
        let results = repeat.fetch.loads.iter().map(|&load| self.old.insts[load].results[0]);
        now.extend(results.zip(tiles.iter().copied()));
        let state = lookahead.advance(r, &mut now, &repeat.state);
        let (mut at, exists) = repeat.iteration(r, counter, 1, &state);
        let next = repeat.load_all(r, &mut at, exists);
        let yields =
            self.body(r, repeat, &params, &|_, _, index| Values::from_elem(tiles[index], 1));
        repeat.close(r, &[&yields[..], &next].concat(), &first)
    }

    /// Copies a loop's body, with something else in the place of each load that started early.
    fn body(
        &self,
        r: &mut Rewriter<'a>,
        repeat: &Loop<'_, 'a>,
        params: &[Value],
        arrived: &dyn Fn(&mut Rewriter<'a>, &Inst, usize) -> Values,
    ) -> Values {
        r.inline(repeat.inst.regions[0], params, &mut |r, inst, args| {
            let mut loads = repeat.fetch.loads.iter();
            match loads.position(|&load| std::ptr::eq(&self.old.insts[load], inst)) {
                Some(index) => Some(arrived(r, inst, index)),
                None => self.rewrite(r, inst, args),
            }
        })
    }
}

/// A loop that is being written.
struct Loop<'l, 'a> {
    inst: &'a Inst,
    /// Its new operands.
    args: &'l [Value],
    fetch: &'l Fetch<'a>,
    /// The positions of the carried values that the loads depend on.
    state: Vec<usize>,
}

impl<'a> Loop<'_, 'a> {
    fn initial(&self) -> &[Value] {
        &self.args[self.args.len() - self.inst.results.len()..]
    }

    fn select(&self, carried: &[Value]) -> Values {
        self.state.iter().map(|&slot| carried[slot]).collect()
    }

    fn start(&self) -> Option<Value> {
        self.counter(self.args)
    }

    /// The first of some values, if the loop has a counter.
    fn counter(&self, values: &[Value]) -> Option<Value> {
        (self.inst.op == Op::For).then(|| values[0])
    }

    /// The iteration that comes `ahead` after the counter `from`, and whether it exists, if that is known.
    fn iteration(
        &self,
        r: &mut Rewriter,
        from: Option<Value>,
        ahead: usize,
        state: &[Value],
    ) -> (Iteration, Option<Value>) {
        let (counter, exists) = from.map(|from| later_counter(r, self.args, from, ahead)).unzip();
        (self.fetch.lookahead.iteration(counter, &self.state, state), exists)
    }

    /// Starts the body, which carries more values. Gives the old parameters and the added ones.
    fn open(&self, r: &mut Rewriter, added: &[Value]) -> (Values, Values) {
        let own = &r.old.regions[self.inst.regions[0]].params;
        let old_types = own.iter().map(|&param| r.old.ty(param).clone());
        let types: Vec<Type> =
            old_types.chain(added.iter().map(|&it| r.b.kernel.ty(it).clone())).collect();
        r.b.loc = self.inst.loc;
        let params = r.b.open(&types);
        (params[..own.len()].into(), params[own.len()..].into())
    }

    fn close(&self, r: &mut Rewriter, yields: &[Value], added: &[Value]) -> Values {
        let body = r.b.close(yields);
        r.b.loc = self.inst.loc;
        r.b.push(self.inst.op.clone(), &[self.args, added].concat(), &[body])
    }

    fn copy_all(
        &self,
        r: &mut Rewriter<'a>,
        at: &mut Iteration,
        exists: Option<Value>,
        pipeline: usize,
    ) {
        let (old, lookahead) = (r.old, &self.fetch.lookahead);
        only_if(r, exists, at, |r, at| {
            for (index, &load) in self.fetch.loads.iter().enumerate() {
                let (inst, may_run) = (&old.insts[load], lookahead.may_run(r, at, load, None));
                only_if(r, may_run, at, |r, at| {
                    let args: Values =
                        inst.args.iter().map(|&arg| lookahead.write(r, at, arg)).collect();
                    async_copy(r, inst, &args, StageBuffer { pipeline, index });
                });
            }
        });
    }

    fn load_all(&self, r: &mut Rewriter<'a>, at: &mut Iteration, exists: Option<Value>) -> Values {
        let (old, lookahead) = (r.old, &self.fetch.lookahead);
        let load = |&id: &InstId| {
            let inst = &old.insts[id];
            let mut args: Values =
                inst.args.iter().map(|&arg| lookahead.write(r, at, arg)).collect();
            if let Some(may_run) = lookahead.may_run(r, at, id, exists) {
                let mask = args.len() - 2;
                args[mask] = r.b.binary(BinaryOp::And, args[mask], may_run);
            }
            let tile = r.copy(inst, &args, &mut |_, _, _| None)[0];
            // Only what runs under the same conditions can use it, so the mask changes nothing.
            *at.entry(inst.results[0]).or_insert(tile)
        };
        self.fetch.loads.iter().map(load).collect()
    }
}

/// Writes `body` under a branch, if there is a condition.
fn only_if<'a>(
    r: &mut Rewriter<'a>,
    condition: Option<Value>,
    at: &mut Iteration,
    body: impl FnOnce(&mut Rewriter<'a>, &mut Iteration),
) {
    let Some(condition) = condition else { return body(r, at) };
    r.b.open(&[]);
    body(r, &mut at.clone());
    let arms = [r.b.close(&[]), r.b.region(&[], |_, _| Values::new())];
    r.b.push(Op::If, &[condition], &arms);
}
