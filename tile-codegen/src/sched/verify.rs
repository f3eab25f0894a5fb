//! Checks the scheduled IR. These rules hold after every pass:
//!
//! 1. Each partition is a well-formed kernel.
//! 2. Each step, copy and view names a pipeline or a buffer that exists, with that buffer's type.
//!
//! These hold once the kernel is synchronised, on every path through the consumer:
//!
//! 3. A stage is read only between its `wait` and its release, and every stage is released.
//! 4. A pipeline's `wait` leaves no more stages held than it has, and at most two.
//! 5. Nothing but the next accumulation takes the result of an outstanding `dot`. No stage that such a
//!    `dot` reads is released or filled, and none is outstanding when the program ends.
//! 6. A barrier stands between the consumers' writes of shared memory and their reads, and between their
//!    reads of a stage and their next copy into it.
//! 7. A proxy fence stands between threads' writes and the reads of `wgmma`, and between threads' reads
//!    and the release of a stage that TMA fills.
//! 8. A warp's lanes meet between their own reads of a stage and its release.
//! 9. No `exit` leaves a copy in flight, or a producer waiting.

use super::effects::{Effects, Memory, Proxy, pipeline_of};
use super::{Filler, Scheduled};
use crate::analysis::nesting::{carried, is_loop};
use crate::analysis::usage::Usage;
use crate::target::Machine;
use rustc_hash::{FxHashMap, FxHashSet};
use tile_ir::{Error, Inst, Kernel, Op, PipelineStep, RegionId, Result, ScheduledOp, Value};

type Checked = std::result::Result<(), &'static str>;

fn check(holds: bool, rule: &'static str) -> Checked {
    if holds { Ok(()) } else { Err(rule) }
}

fn fault(scheduled: &Scheduled, rule: &str) -> Error {
    Error::Internal { pass: "verify schedule", message: format!("{rule}\n{scheduled}") }
}

/// Checks rules 1 and 2.
pub fn structure(scheduled: &Scheduled) -> Result<()> {
    for partition in scheduled.producer.iter().chain([&scheduled.consumer]) {
        let (kernel, mut checked) = (&partition.kernel, Ok(()));
        tile_ir::verify(kernel)?;
        kernel.walk(Kernel::BODY, &mut |_, inst| {
            checked = checked.and_then(|()| names(scheduled, kernel, inst));
        });
        checked.map_err(|rule| fault(scheduled, rule))?;
    }
    Ok(())
}

fn names(scheduled: &Scheduled, kernel: &Kernel, inst: &Inst) -> Checked {
    let Some(number) = pipeline_of(inst) else { return Ok(()) };
    let pipeline = scheduled.pipelines.get(number).ok_or("no such pipeline")?;
    let (buffer, elem, shape) = match inst.op {
        Op::Scheduled(ScheduledOp::View { buffer, ref ty, .. }) => {
            (buffer, ty.elem, ty.shape.clone())
        }
        Op::AsyncCopy { tensor, to } => {
            (to, kernel.signature.tensors[tensor].elem, kernel.common_shape(&inst.args))
        }
        _ => return Ok(()),
    };
    let ty = &pipeline.buffers.get(buffer.index).ok_or("no such buffer")?.ty;
    check(ty.elem == elem && ty.shape == shape, "a buffer has another type")
}

/// Checks the other rules.
pub fn synchronization(scheduled: &Scheduled, machine: Machine) -> Result<()> {
    let kernel = &scheduled.consumer.kernel;
    let usage = Usage::of(kernel);
    let effects = Effects::of(scheduled, &usage, machine);
    let mut state = State::default();
    let checked = Verifier(effects).region(Kernel::BODY, &mut state).and_then(|()| state.end());
    checked.map_err(|rule| fault(scheduled, rule))
}

/// A pipeline's number, and how many `wait`s ago the stage became the current one.
type Stage = (usize, usize);

/// Something that may be so at a point of the program.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Fact {
    Held(Stage),
    Open(usize),
    /// It is open, and has had no `wait` yet.
    Unawaited(usize),
    /// A view whose stage is gone.
    Stale(Value),
    /// Threads have written it since the last barrier.
    Unpublished(Memory),
    /// Threads have written it since the last proxy fence.
    Unfenced(Memory),
    /// The pipeline has been read since the last barrier,
    ReadSinceBarrier(usize),
    /// by threads since their warp last met,
    ReadSinceWarpBarrier(usize),
    /// or by threads since the last proxy fence.
    ReadSinceFence(usize),
}

#[derive(Clone, PartialEq)]
struct OutstandingDot {
    result: Value,
    stages: Vec<Stage>,
}

#[derive(Clone, Default, PartialEq)]
struct State {
    facts: FxHashSet<Fact>,
    /// The stage of each view that is not stale.
    views: FxHashMap<Value, Stage>,
    /// Oldest first.
    dots: Vec<OutstandingDot>,
}

impl State {
    fn has(&self, fact: Fact) -> bool {
        self.facts.contains(&fact)
    }

    fn join(&mut self, other: State) {
        self.facts.extend(other.facts);
        if other.dots.len() > self.dots.len() {
            self.dots = other.dots;
        }
    }

    fn end(&self) -> Checked {
        check(self.dots.is_empty(), "a dot is outstanding when the program ends")?;
        let is_busy = |fact: &Fact| matches!(fact, Fact::Held(_) | Fact::Open(_));
        check(!self.facts.iter().any(is_busy), "a pipeline is in use when the program ends")
    }

    /// Ends the use of some stages.
    fn give_up(&mut self, is_gone: impl Fn(&Stage) -> bool) -> Checked {
        let is_read = self.dots.iter().flat_map(|dot| &dot.stages).any(&is_gone);
        check(!is_read, "an outstanding dot reads a stage that is given up")?;
        let stale = self.views.extract_if(|_, stage| is_gone(stage));
        self.facts.extend(stale.map(|(view, _)| Fact::Stale(view)));
        self.facts.retain(|fact| !matches!(fact, Fact::Held(stage) if is_gone(stage)));
        Ok(())
    }
}

struct Verifier<'a>(Effects<'a>);

impl Verifier<'_> {
    fn region(&self, region: RegionId, state: &mut State) -> Checked {
        let kernel = self.0.kernel;
        kernel.regions[region].insts.iter().try_for_each(|&id| self.inst(&kernel.insts[id], state))
    }

    fn inst(&self, inst: &Inst, state: &mut State) -> Checked {
        let effects = &self.0;
        let (is_async, mut stages) = (effects.is_async_dot(inst), Vec::new());
        for (operand, &arg) in inst.args.iter().enumerate().filter(|_| !effects.is_view(inst)) {
            if effects.is_read_by_wgmma(inst, operand) {
                stages.extend(state.views.get(&effects.source(arg)));
                self.read(arg, Proxy::Async, state)?;
            } else if !(is_async && operand == 2 && effects.usage.users[arg].len() == 1) {
                self.read(arg, Proxy::Generic, state)?;
            }
        }
        match &inst.op {
            _ if is_async => state.dots.push(OutstandingDot { result: inst.results[0], stages }),
            _ if is_loop(inst) => self.repeat(inst, state)?,
            Op::If => {
                let mut other = state.clone();
                self.arm(inst.regions[0], state)?;
                self.arm(inst.regions[1], &mut other)?;
                state.join(other);
            }
            Op::Exit => {
                let has_producer = effects.pipelines.iter().any(|it| it.has_producer());
                check(!has_producer, "an exit leaves the producer waiting")?;
                std::mem::take(state).end()?;
            }
            Op::Scheduled(op) => self.scheduled(op, inst, state)?,
            _ => {}
        }
        Ok(())
    }

    fn arm(&self, arm: RegionId, state: &mut State) -> Checked {
        self.region(arm, state)?;
        let mut yields = self.0.kernel.regions[arm].yields.iter();
        yields.try_for_each(|&value| self.read(value, Proxy::Generic, state))
    }

    /// Runs a loop until what may be so at its start no longer grows.
    fn repeat(&self, inst: &Inst, state: &mut State) -> Checked {
        let [_, params, yields] = carried(self.0.kernel, inst);
        let rename = |state: &mut State, from: &[Value], to: &[Value]| {
            for dot in &mut state.dots {
                dot.result =
                    from.iter().position(|&it| it == dot.result).map_or(dot.result, |at| to[at]);
            }
        };
        let mut most_dots = None;
        loop {
            let mut after = state.clone();
            self.region(inst.regions[0], &mut after)?;
            rename(&mut after, yields, params);
            for &value in &self.0.kernel.regions[inst.regions[0]].yields {
                self.read(value, Proxy::Generic, &mut after)?;
            }
            let most = *most_dots.get_or_insert(after.dots.len());
            check(after.dots.len() <= most, "each iteration leaves more dots outstanding")?;
            let before = state.clone();
            state.join(after);
            if *state == before {
                rename(state, params, &inst.results);
                return Ok(());
            }
        }
    }

    fn read(&self, value: Value, proxy: Proxy, state: &mut State) -> Checked {
        let source = self.0.source(value);
        let is_outstanding = state.dots.iter().any(|dot| dot.result == source);
        check(!is_outstanding, "the result of an outstanding dot is read")?;
        let Some(memory) = self.0.memory(source) else { return Ok(()) };
        check(!state.has(Fact::Stale(source)), "a stage is read after its release")?;
        check(!state.has(Fact::Unpublished(memory)), "a barrier is missing before a read")?;
        let is_unfenced = proxy == Proxy::Async && state.has(Fact::Unfenced(memory));
        check(!is_unfenced, "a proxy fence is missing before a dot")?;
        if let Memory::Pipeline(number) = memory {
            state.facts.insert(Fact::ReadSinceBarrier(number));
            if proxy == Proxy::Generic {
                state
                    .facts
                    .extend([Fact::ReadSinceWarpBarrier(number), Fact::ReadSinceFence(number)]);
            }
        }
        Ok(())
    }

    fn scheduled(&self, op: &ScheduledOp, inst: &Inst, state: &mut State) -> Checked {
        match *op {
            ScheduledOp::Pipeline(step, number) => return self.step(step, number, state),
            ScheduledOp::View { buffer, is_previous, .. } => {
                let stage = (buffer.pipeline, usize::from(is_previous));
                let has_producer = self.0.pipelines[buffer.pipeline].has_producer();
                let needed = if has_producer { Fact::Held(stage) } else { Fact::Open(stage.0) };
                let is_held = state.has(needed) && !state.has(Fact::Unawaited(stage.0));
                check(is_held, "a stage is viewed that is not held")?;
                state.facts.remove(&Fact::Stale(inst.results[0]));
                state.views.insert(inst.results[0], stage);
            }
            ScheduledOp::ToShared { .. } => {
                let memory = Memory::Copy(inst.results[0]);
                state.facts.extend([Fact::Unpublished(memory), Fact::Unfenced(memory)]);
            }
            ScheduledOp::MmaWait(outstanding) => {
                state.dots.drain(..state.dots.len().saturating_sub(outstanding));
            }
            ScheduledOp::Barrier => state
                .facts
                .retain(|fact| !matches!(fact, Fact::Unpublished(_) | Fact::ReadSinceBarrier(_))),
            ScheduledOp::WarpBarrier => {
                state.facts.retain(|fact| !matches!(fact, Fact::ReadSinceWarpBarrier(_)))
            }
            ScheduledOp::ProxyFence => state
                .facts
                .retain(|fact| !matches!(fact, Fact::Unfenced(_) | Fact::ReadSinceFence(_))),
            ScheduledOp::FromShared | ScheduledOp::TakeTurn | ScheduledOp::PassTurn => {}
        }
        Ok(())
    }

    fn step(&self, step: PipelineStep, number: usize, state: &mut State) -> Checked {
        use PipelineStep::*;
        let (pipeline, memory) = (&self.0.pipelines[number], Memory::Pipeline(number));
        match (step, pipeline.has_producer()) {
            (Open, false) => {
                state.facts.extend([Fact::Open(number), Fact::Unawaited(number)]);
                state.facts.remove(&Fact::ReadSinceBarrier(number));
            }
            (Acquire, false) => {
                let is_read = state.has(Fact::ReadSinceBarrier(number));
                check(!is_read, "a barrier is missing before a stage is filled again")?;
                state.give_up(|stage| stage.0 == number)?;
            }
            (Commit, false) => {}
            (Wait, false) => {
                state.facts.remove(&Fact::Unawaited(number));
                state.facts.extend([Fact::Unpublished(memory), Fact::Unfenced(memory)])
            }
            (Close, false) => {
                state.give_up(|stage| stage.0 == number)?;
                state.facts.remove(&Fact::Open(number));
            }
            (Wait, true) => {
                let holds_current = state.has(Fact::Held((number, 0)));
                let is_full =
                    state.has(Fact::Held((number, 1))) || holds_current && pipeline.stages < 2;
                check(!is_full, "a wait needs a stage that is still held")?;
                state.facts.insert(Fact::Held((number, usize::from(holds_current))));
                let read = state.dots.iter_mut().flat_map(|dot| &mut dot.stages);
                let stages = state.views.values_mut().chain(read);
                stages.filter(|stage| stage.0 == number).for_each(|stage| stage.1 += 1);
                if pipeline.filler == Filler::Producer {
                    state.facts.insert(Fact::Unfenced(memory));
                }
            }
            (Release | ReleasePrevious | Close, true) => {
                let stage = (number, usize::from(step == ReleasePrevious));
                check(
                    step != Release || state.has(Fact::Held(stage)),
                    "a stage is released twice",
                )?;
                let is_unfenced =
                    pipeline.filler != Filler::Producer && state.has(Fact::ReadSinceFence(number));
                check(!is_unfenced, "a proxy fence is missing before a release")?;
                let is_read = state.has(Fact::ReadSinceWarpBarrier(number));
                check(!is_read, "a warp barrier is missing before a release")?;
                state.give_up(|&other| other == stage)?;
            }
            _ => return Err("a step is in the wrong partition for its pipeline"),
        }
        Ok(())
    }
}
