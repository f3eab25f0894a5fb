//! Chooses the loads that the consumers themselves start in earlier iterations, and how early.

use super::expand::{Destination, Expander, Fetch};
use super::loads::Loads;
use super::lookahead::Lookahead;
use crate::analysis::nesting::{Nesting, carried, find_all, holds, is_loop, iteration};
use crate::analysis::pattern::Pattern;
use crate::analysis::range::Range;
use crate::analysis::usage::Evaluation;
use crate::output::NoteKind;
use crate::passes::Context;
use crate::path::Path;
use crate::plan::Plan;
use crate::refusal::{Refusal, require};
use crate::sched::{Filler, Pipeline, SM_REGISTERS, Scheduled, even_share};
use crate::thread::Class;
use rustc_hash::FxHashSet;
use tile_ir::{Inst, InstId, Kernel, Op, Result, Value, captures};

/// In a block that has a multiprocessor to itself, tiles that wait in registers may take one in this many.
const REGISTER_SHARE: usize = 4;
/// Beside the accumulators of a dot, they may take this many.
const MAX_REGISTERS_BESIDE_DOT: usize = 16;
/// Elsewhere other blocks hide the latency, and more registers than this would leave room for fewer of them.
const MAX_REGISTERS_OF_SMALL_BLOCK: usize = 8;
/// Several iterations' tiles may take this many in all,
const MAX_REGISTERS_OF_UNROLLED: usize = 20;
/// if the loop has at most so many instructions.
const MAX_UNROLLED_INSTRUCTIONS: usize = 48;
/// What a thread needs besides its tiles.
const WORKING_REGISTERS: usize = 24;
/// A loop whose tiles are this many times larger than its loads waits for arithmetic, and not for memory.
const COMPUTE_BOUND_RATIO: usize = 16;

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
            let into = Destination::Pipeline(scheduled.pipelines.len());
            scheduled.pipelines.push(Pipeline { stages, filler: Filler::Consumers, buffers });
            fetches.push((repeat, Fetch { lookahead, loads: chosen, into }));
        }
    }
    if !fetches.is_empty() {
        scheduled.consumer.kernel = Expander::run(kernel, &scheduled.pipelines, fetches)?;
    }
    Ok(())
}

/// Loads what is left early, into registers. Says why, where it does not.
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
        let (mut chosen, is_possible) = (Vec::new(), suits_registers(&loads, cx, repeat));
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
            let into = Destination::Registers(depth(&loads, &plan, &lookahead, repeat, &chosen));
            fetches.push((repeat, Fetch { lookahead, loads: chosen, into }));
        }
    }
    for (load, refusal) in refused {
        cx.refuse(kernel, &kernel.insts[load], "is not pipelined", refusal);
    }
    for (_, fetch) in &fetches {
        let (distance, path) = match fetch.into {
            Destination::Registers(depth @ 2..) => {
                (format!("{depth} iterations"), Path::LoadFarAhead)
            }
            _ => ("one iteration".into(), Path::LoadAhead),
        };
        cx.report.took(path);
        for &load in &fetch.loads {
            let name = &kernel.signature.tensors[loads.access(load).tensor].name;
            let text = format!("{name} is loaded {distance} ahead, into registers");
            cx.report.note(kernel.insts[load].loc, NoteKind::Staging, text);
        }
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
    let (mut loops, nesting) = (find_all(kernel, loads), Nesting::of(kernel));
    loops.retain(|&repeat| !nesting.is_per_element(repeat));
    loops.into_iter()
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

pub fn suits_registers(
    loads: &Loads,
    cx: &Context,
    repeat: InstId,
) -> std::result::Result<(), Refusal> {
    let (kernel, body) = (loads.kernel, loads.kernel.insts[repeat].regions[0]);
    require(cx.machine.stages > 1, Refusal::OneStage)?;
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

/// How many iterations ahead a loop loads. A short body hides little of a load's latency, so it needs several.
fn depth(
    loads: &Loads,
    plan: &Plan,
    lookahead: &Lookahead,
    repeat: InstId,
    chosen: &[InstId],
) -> usize {
    let (kernel, header) = (loads.kernel, &loads.kernel.insts[repeat]);
    let body = &kernel.regions[header.regions[0]].insts;
    // A reduction in the loop may be left to its end, but not from several copies.
    let is_plain = |&id: &InstId| {
        let inst = &kernel.insts[id];
        inst.regions.is_empty() && !matches!(inst.op, Op::Dot(_) | Op::Atomic { .. })
    };
    let positions = lookahead.slice(chosen.iter().flat_map(|&load| lookahead.operands(load)));
    let tiles = || chosen.iter().map(|&load| kernel.insts[load].results[0]);
    let may_unroll = header.op == Op::For
        && header.args[..3]
            .iter()
            .all(|&bound| loads.axes[bound].range.within(Range::FAR_FROM_LIMITS))
        && kernel.constant(header.args[2]).is_some()
        && body.len() <= MAX_UNROLLED_INSTRUCTIONS
        && body.iter().all(is_plain)
        && chosen.len() == loads_of(loads, repeat).len()
        && !tiles().any(|tile| positions.contains(&tile));
    let fit = MAX_REGISTERS_OF_UNROLLED / tiles().map(|tile| registers(plan, tile)).sum::<usize>();
    if may_unroll { fit.clamp(1, plan.machine.stages) } else { 1 }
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
