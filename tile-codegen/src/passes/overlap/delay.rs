//! Runs a loop's accumulating dots one iteration late.
//!
//! In attention, one dot (QK) feeds another (PV) through the softmax, and the second only accumulates.
//! Iteration `i` then starts its own QK and the PV of iteration `i - 1` together, and works on the result
//! of the first while the second runs:
//!
//! ```text
//!                                           QK 0;  softmax 0
//! for i { QK i;  softmax i;  PV i }   to    for i in 1.. { QK i;  PV i - 1;  softmax i }
//!                                           PV last
//! ```
//!
//! A delayed dot's left operand is carried in registers. A stage that only delayed dots read is filled and
//! waited for one iteration later too. One that other instructions read as well, as when a tile is both K
//! and V, is held for one more iteration.
//!
//! With two warpgroups, the dots that start together are a turn of ping-pong: one warpgroup issues its
//! dots while the other runs its softmax.

use super::DotLoop;
use super::hoist::is_cheap;
use crate::analysis::usage::is_arithmetic;
use crate::output::{NoteKind, Report};
use crate::path::Path;
use crate::sched::effects::{pipeline_of, pipeline_step};
use crate::target::Schedule;
use crate::target::wgmma::WARPGROUP_BITS;
use rustc_hash::{FxHashMap, FxHashSet};
use tile_ir::{
    BinaryOp, Builder, ElemType, Inst, InstId, Kernel, Op, PipelineStep, Rewriter, ScheduledOp,
    Type, Value, Values,
};

/// All accumulators and the waiting operands are live at once, in at most this many registers.
const MAX_REGISTERS: usize = 176;
/// A pipeline that holds two stages needs another to be filled meanwhile.
const MIN_STAGES_TO_HOLD: usize = 3;

pub(super) fn apply<'a>(
    repeat: &DotLoop<'a>,
    r: &mut Rewriter<'a>,
    args: &[Value],
    report: &mut Report,
) -> Option<Values> {
    let delay = Delay::of(repeat)?;
    report.took(if delay.held.is_empty() { Path::DotDelayed } else { Path::DotDelayedHolding });
    for dot in &delay.dots {
        let text = "this dot runs one iteration late, beside the next one's element-wise work";
        report.note(delay.kernel.insts[dot.id].loc, NoteKind::Instruction, text.into());
    }
    Some(delay.write(r, args))
}

struct DelayedDot {
    id: InstId,
    /// Which carried value it gives.
    slot: usize,
}

struct Delay<'l, 'a> {
    repeat: &'l DotLoop<'a>,
    kernel: &'a Kernel,
    dots: Vec<DelayedDot>,
    /// The first and the last of the dots that start together with the delayed ones.
    leading: [InstId; 2],
    /// The instructions that need a delayed dot's result, such as the rescaling of its accumulator.
    late: Vec<InstId>,
    /// The pipelines whose steps move with the delayed dots, and those that hold a stage for them.
    moved: Vec<usize>,
    held: Vec<usize>,
    /// What runs one iteration late, in order: the dots, those steps, and what they need computed again.
    delayed: Vec<InstId>,
    /// The other values that those need, which the loop therefore carries.
    crossing: Vec<Value>,
}

impl<'l, 'a> Delay<'l, 'a> {
    fn of(repeat: &'l DotLoop<'a>) -> Option<Self> {
        let (kernel, body, usage) = (repeat.effects.kernel, repeat.body, repeat.effects.usage);
        let results = repeat.dots.iter().map(|&dot| kernel.insts[dot].results[0]);
        let from_dots = descendants(repeat, results.clone(), &[]).1;
        let delayed_dot = |&id: &InstId| {
            let dot = &kernel.insts[id];
            let slot = body.yields.iter().position(|&next| next == dot.results[0])?;
            let has_right = usage.is_shared[dot.args[1]] || repeat.is_invariant(dot.args[1]);
            (usage.users[dot.results[0]].len() == 1
                && from_dots.contains(&dot.args[0])
                && has_right)
                .then_some(DelayedDot { id, slot })
        };
        let dots = Vec::from_iter(repeat.dots.iter().filter_map(delayed_dot));
        let ids = Vec::from_iter(dots.iter().map(|dot| dot.id));
        let (late, waiting) =
            descendants(repeat, dots.iter().map(|dot| body.params[1 + dot.slot]), &ids);
        let only_accumulates = late.iter().all(|&id| is_arithmetic(&kernel.insts[id]))
            && !ids
                .iter()
                .any(|&id| kernel.insts[id].args[..2].iter().any(|arg| waiting.contains(arg)));
        let registers =
            repeat.registers(results.chain(ids.iter().map(|&dot| kernel.insts[dot].args[0])));
        (!dots.is_empty() && only_accumulates && registers <= MAX_REGISTERS).then_some(())?;

        let first = *repeat.dots.first()?;
        let is_independent = |id: &InstId| {
            let inst = &kernel.insts[*id];
            let is_leading_dot = repeat.dots.contains(id)
                && !inst.args[..2].iter().any(|arg| from_dots.contains(arg));
            is_leading_dot
                || is_cheap(&repeat.effects, inst)
                    && !inst.args.iter().any(|arg| from_dots.contains(arg))
        };
        let run =
            body.insts.iter().skip_while(|&&id| id != first).take_while(|id| is_independent(id));
        let last = *run.filter(|id| repeat.dots.contains(id)).last()?;

        let (moved, held, delayed, crossing) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let mut delay = Delay {
            repeat,
            kernel,
            dots,
            leading: [first, last],
            late,
            moved,
            held,
            delayed,
            crossing,
        };
        delay.sort_pipelines(&ids)?;
        delay.collect_delayed(&ids);
        Some(delay)
    }

    /// Decides for each pipeline that a delayed dot reads whether it moves or holds a stage.
    fn sort_pipelines(&mut self, dots: &[InstId]) -> Option<()> {
        let (kernel, effects, insts) = (self.kernel, &self.repeat.effects, &self.repeat.body.insts);
        let stage_of = |value: Value| self.repeat.pipeline_behind(value);
        let others = insts.iter().filter(|id| !dots.contains(id));
        let yielded = self.repeat.body.yields.iter().map(|&value| effects.source(value));
        let accumulators = dots.iter().map(|&dot| effects.source(kernel.insts[dot].args[2]));
        let early = others
            .flat_map(|&id| effects.reads(&kernel.insts[id]))
            .chain(yielded)
            .chain(accumulators);
        let read_early = Vec::from_iter(early.filter_map(stage_of));
        let before_delayed = &insts[..insts.iter().position(|&id| id == self.leading[1])?];
        for pipeline in
            dots.iter().filter_map(|&dot| stage_of(effects.source(kernel.insts[dot].args[1])))
        {
            if self.moved.contains(&pipeline) || self.held.contains(&pipeline) {
                continue;
            } else if !read_early.contains(&pipeline) {
                self.moved.push(pipeline);
                continue;
            }
            let is_wait = |&id: &InstId| {
                pipeline_step(&kernel.insts[id]) == Some((PipelineStep::Wait, pipeline))
            };
            (effects.pipelines[pipeline].stages >= MIN_STAGES_TO_HOLD
                && before_delayed.iter().any(is_wait))
            .then_some(())?;
            self.held.push(pipeline);
        }
        Some(())
    }

    fn is_moved(&self, inst: &Inst) -> bool {
        pipeline_of(inst).is_some_and(|pipeline| self.moved.contains(&pipeline))
    }

    fn collect_delayed(&mut self, dots: &[InstId]) {
        let (kernel, body) = (self.kernel, self.repeat.body);
        let mut needed = FxHashSet::default();
        for &id in body.insts.iter().rev() {
            let inst = &kernel.insts[id];
            if dots.contains(&id) {
                needed.insert(inst.args[1]);
                self.crossing.push(inst.args[0]);
            } else if self.is_moved(inst)
                || inst.results.iter().any(|result| needed.contains(result))
            {
                // A tile would lose what is known of its axes if it were carried.
                let is_tile =
                    inst.results.first().is_some_and(|&result| !kernel.ty(result).is_scalar());
                if !self.is_moved(inst) && !is_tile && !is_arithmetic(inst) || inst.op == Op::If {
                    self.crossing
                        .extend(inst.results.iter().filter(|result| needed.contains(result)));
                    continue;
                }
                needed.extend(&inst.args);
            } else {
                continue;
            }
            self.delayed.insert(0, id);
        }
        self.crossing.extend(body.params[1..].iter().filter(|param| needed.contains(param)));
    }

    fn write(&self, r: &mut Rewriter<'a>, args: &[Value]) -> Values {
        let (&bounds @ [start, end, step], initial) =
            args.split_first_chunk().expect("a loop has three bounds");
        let (runs, loc) = (r.b.loop_runs(bounds), r.b.loc);

        r.b.open(&[]);
        let state = self.iteration(r, start, initial, None);
        let types = state.iter().map(|&value| r.b.kernel.ty(value).clone());
        let params =
            r.b.open(&Vec::from_iter([Type::scalar(ElemType::I64)].into_iter().chain(types)));
        let previous = r.b.binary(BinaryOp::Sub, params[0], step);
        let next = self.iteration(r, params[0], &params[1..], Some(previous));
        let body = r.b.close(&next);
        r.b.loc = loc;
        let (second, last) = second_and_last(&mut r.b, bounds, self.repeat.cannot_wrap);
        let mut state = r.b.push(Op::For, &[&[second, end, step], &state[..]].concat(), &[body]);
        let sums = self.delayed_dots(r, last, &state, false);
        self.dots.iter().zip(sums).for_each(|(dot, sum)| state[dot.slot] = sum);
        let then = r.b.close(&state[..initial.len()]);

        let otherwise = r.b.region(&[], |_, _| initial.into());
        r.b.loc = loc;
        r.b.push(Op::If, &[runs], &[then, otherwise])
    }

    /// One iteration, less its own delayed dots. The state is the carried values, with each such dot's
    /// accumulator in the place of its result, and then the crossing values.
    fn iteration(
        &self,
        r: &mut Rewriter<'a>,
        counter: Value,
        state: &[Value],
        previous: Option<Value>,
    ) -> Values {
        let (kernel, body, machine) = (self.kernel, self.repeat.body, self.repeat.effects.machine);
        let takes_turns = previous.is_some()
            && machine.schedule >= Schedule::Turns
            && machine.thread_bits == WARPGROUP_BITS + 1;
        r.bind(&body.params, &[&[counter], state].concat());
        let mut skipped = FxHashSet::<Value>::default();
        let early = body.insts.iter().filter(|id| !self.late.contains(id));
        for &id in early.chain(&self.late) {
            let inst = &kernel.insts[id];
            let keeps_stage = matches!(pipeline_step(inst), Some((PipelineStep::Release, it)) if self.held.contains(&it));
            let is_delayed =
                self.dots.iter().any(|dot| dot.id == id) || self.is_moved(inst) || keeps_stage;
            if is_delayed || inst.args.iter().any(|arg| skipped.contains(arg)) {
                skipped.extend(&inst.results);
                continue;
            }
            if takes_turns && id == self.leading[0] {
                r.b.push(Op::Scheduled(ScheduledOp::TakeTurn), &[], &[]);
            }
            let results = r.copy(inst, &r.get_all(&inst.args), &mut |_, _, _| None);
            r.bind(&inst.results, &results);
            if let Some(previous) = previous.filter(|_| id == self.leading[1]) {
                for (dot, sum) in self.dots.iter().zip(self.delayed_dots(r, previous, state, true))
                {
                    r.bind(&[body.params[1 + dot.slot]], &[sum]);
                }
                if takes_turns {
                    r.b.push(Op::Scheduled(ScheduledOp::PassTurn), &[], &[]);
                }
            }
        }
        for dot in self.dots.iter().map(|dot| &kernel.insts[dot.id]) {
            r.bind(&dot.results, &[r.get(dot.args[2])]);
        }
        r.get_all(&[&body.yields[..], &self.crossing].concat())
    }

    /// Writes what the iteration at `counter` left undone. `has_moved_on` says that the next one has begun.
    fn delayed_dots(
        &self,
        r: &mut Rewriter<'a>,
        counter: Value,
        state: &[Value],
        has_moved_on: bool,
    ) -> Values {
        let (kernel, body) = (self.kernel, self.repeat.body);
        let crossing =
            self.crossing.iter().copied().zip(state[body.yields.len()..].iter().copied());
        let mut copies = FxHashMap::from_iter(crossing.chain([(body.params[0], counter)]));
        for &id in &self.delayed {
            let mut inst = kernel.insts[id].clone();
            let dot = self.dots.iter().find(|dot| dot.id == id);
            let own = if dot.is_some() { &inst.args[..2] } else { &inst.args[..] };
            let mut args: Values = own
                .iter()
                .map(|old| copies.get(old).copied().unwrap_or_else(|| r.get(*old)))
                .collect();
            args.extend(dot.map(|dot| state[dot.slot]));
            if let Op::Scheduled(ScheduledOp::View { buffer, is_previous, .. }) = &mut inst.op {
                *is_previous = has_moved_on && self.held.contains(&buffer.pipeline);
            }
            let results = r.copy(&inst, &args, &mut |_, _, _| None);
            copies.extend(inst.results.into_iter().zip(results));
        }
        let release =
            if has_moved_on { PipelineStep::ReleasePrevious } else { PipelineStep::Release };
        self.held.iter().for_each(|&pipeline| r.b.step(release, pipeline));
        self.dots.iter().map(|dot| copies[&kernel.insts[dot.id].results[0]]).collect()
    }
}

/// The instructions of the body, but for `except`, that depend on some values. Also gives all such values.
fn descendants(
    repeat: &DotLoop,
    roots: impl Iterator<Item = Value>,
    except: &[InstId],
) -> (Vec<InstId>, FxHashSet<Value>) {
    let (kernel, mut values) = (repeat.effects.kernel, FxHashSet::from_iter(roots));
    let follows = |id: &InstId| {
        let inst = &kernel.insts[*id];
        let captured = inst.regions.iter().flat_map(|&region| tile_ir::captures(kernel, region));
        let follows = !except.contains(id)
            && inst.args.iter().copied().chain(captured).any(|it| values.contains(&it));
        values.extend(inst.results.iter().filter(|_| follows));
        follows
    };
    (repeat.body.insts.iter().copied().filter(follows).collect(), values)
}

/// The counters of the second and the last iteration of a loop that runs. If it runs once, the second is
/// not under the end.
fn second_and_last(
    b: &mut Builder,
    [start, end, step]: [Value; 3],
    cannot_wrap: bool,
) -> (Value, Value) {
    use BinaryOp::*;
    let one = b.index(1);
    let span = b.binary(Sub, end, start);
    let reach = b.binary(Sub, span, one);
    let (stride, steps) = if cannot_wrap {
        let zero = b.index(0);
        let reach = b.binary(Max, reach, zero);
        (step, b.binary(Div, reach, step))
    } else {
        let [span, reach, step] = [span, reach, step].map(|x| b.cast(x, ElemType::U64));
        let (stride, steps) = (b.binary(Min, step, span), b.binary(Div, reach, step));
        (b.cast(stride, ElemType::I64), b.cast(steps, ElemType::I64))
    };
    let distance = b.binary(Mul, steps, step);
    (b.binary(Add, start, stride), b.binary(Add, start, distance))
}
