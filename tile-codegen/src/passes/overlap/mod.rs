//! Keeps the tensor cores busy during a loop's element-wise work.
//!
//! A `wgmma` is asynchronous, so work overlaps it if it stands between the dot and the first use of its
//! result. These passes put work there. They change no value.
//!
//! | The loop's dots | What runs beside the element-wise work | Pass |
//! |---|---|---|
//! | Some only accumulate, and take what others give, as in attention | Those of the iteration before | [`delay`] |
//! | All start afresh, and their results are scaled into a sum | Those of the next iteration | [`unroll`] |
//! | The same, in two warpgroups | Those of the other warpgroup | [`turns`] |
//! | Any | Those of the same iteration that do not need it | [`hoist_dots`] |

mod delay;
mod hoist;
mod resident;
mod turns;
mod unroll;

pub use hoist::{hoist_dots, is_cheap};
pub use resident::keep_operands_resident;
pub use turns::alternate_warpgroups;

use super::Context;
use crate::analysis::axis;
use crate::analysis::nesting::{Nesting, is_control, is_or_holds};
use crate::analysis::range::Range;
use crate::analysis::usage::{Evaluation, Usage};
use crate::output::Report;
use crate::sched::Scheduled;
use crate::sched::effects::{Effects, Memory};
use crate::target::Schedule;
use crate::thread::Class;
use tile_ir::{Inst, InstId, Kernel, Op, Region, Result, Rewriter, Value, Values, simplify};

pub fn delay_dots(scheduled: &mut Scheduled, cx: &mut Context) -> Result<()> {
    restructure_loops(scheduled, cx, delay::apply)
}

pub fn unroll_dots(scheduled: &mut Scheduled, cx: &mut Context) -> Result<()> {
    restructure_loops(scheduled, cx, unroll::apply)
}

/// Writes a loop anew with these operands, if that pays, and gives its results.
type Restructure =
    for<'a> fn(&DotLoop<'a>, &mut Rewriter<'a>, &[Value], &mut Report) -> Option<Values>;

fn restructure_loops(
    scheduled: &mut Scheduled,
    cx: &mut Context,
    restructure: Restructure,
) -> Result<()> {
    let (kernel, pipelines) = (&scheduled.consumer.kernel, &scheduled.pipelines);
    // Each holds a stage while it waits for the next.
    if cx.machine.schedule < Schedule::Overlapped || pipelines.is_empty() || cx.machine.stages < 2 {
        return Ok(());
    }
    let (usage, nesting, axes) =
        (Usage::of(kernel), Nesting::of(kernel), axis::analyse(kernel, cx.facts));
    let effects = Effects::of(scheduled, &usage, cx.machine);
    let mut has_changed = false;
    let new = Rewriter::run(kernel, "overlap", |r, inst, args| {
        let id = nesting.owner(*inst.regions.first()?).filter(|_| inst.op == Op::For)?;
        let is_far_from_limits = |&bound: &Value| axes[bound].range.within(Range::FAR_FROM_LIMITS);
        let cannot_wrap = inst.args[..3].iter().all(is_far_from_limits);
        let repeat = DotLoop::of(effects, &nesting, id, cannot_wrap)?;
        r.b.loc = inst.loc;
        let results = restructure(&repeat, r, args, &mut cx.report);
        has_changed |= results.is_some();
        results
    })?;
    if has_changed {
        scheduled.consumer.kernel = simplify(&new)?;
    }
    Ok(())
}

/// A `for` whose dots are all on `wgmma`. They and its pipelines' steps stand directly in its body.
struct DotLoop<'a> {
    effects: Effects<'a>,
    nesting: &'a Nesting<'a>,
    id: InstId,
    body: &'a Region,
    dots: Vec<InstId>,
    /// Whether sums of its bounds are far from the limits of `i64`.
    cannot_wrap: bool,
}

impl<'a> DotLoop<'a> {
    fn of(
        effects: Effects<'a>,
        nesting: &'a Nesting<'a>,
        id: InstId,
        cannot_wrap: bool,
    ) -> Option<Self> {
        let kernel = effects.kernel;
        let body = &kernel.regions[kernel.insts[id].regions[0]];
        let is_dot = |inst: &Inst| matches!(inst.op, Op::Dot(_));
        let is_flat = |&id: &InstId| {
            let inst = &kernel.insts[id];
            !is_control(inst) || !is_or_holds(kernel, inst, |it| is_dot(it) || it.op.is_scheduled())
        };
        let dots =
            Vec::from_iter(body.insts.iter().copied().filter(|&id| is_dot(&kernel.insts[id])));
        let are_async = dots.iter().all(|&dot| effects.is_async_dot(&kernel.insts[dot]));
        (!dots.is_empty() && are_async && body.insts.iter().all(is_flat)).then_some(DotLoop {
            effects,
            nesting,
            id,
            body,
            dots,
            cannot_wrap,
        })
    }

    fn is_invariant(&self, value: Value) -> bool {
        !self.nesting.is_inside(value, self.id)
    }

    /// The pipeline whose stage of this iteration a value is a view of.
    fn pipeline_behind(&self, value: Value) -> Option<usize> {
        let source = self.effects.source(value);
        match self.effects.memory(source) {
            Some(Memory::Pipeline(pipeline)) if !self.is_invariant(source) => Some(pipeline),
            _ => None,
        }
    }

    /// Whether a dot needs nothing of its iteration but stages.
    fn starts_afresh(&self, dot: InstId) -> bool {
        let args = &self.effects.kernel.insts[dot].args;
        let is_ready =
            |&operand: &Value| self.effects.usage.is_shared[operand] || self.is_invariant(operand);
        args[..2].iter().all(is_ready) && self.is_invariant(args[2])
    }

    /// The registers that these tiles take in each thread.
    fn registers(&self, tiles: impl IntoIterator<Item = Value>) -> usize {
        registers(self.effects.kernel, self.effects.machine.thread_bits, tiles)
    }
}

fn registers(kernel: &Kernel, thread_bits: usize, tiles: impl IntoIterator<Item = Value>) -> usize {
    let halves = |tile: Value| match Class::of(kernel.elem(tile)) {
        Class::B16 => kernel.ty(tile).count(),
        Class::B64 => 4 * kernel.ty(tile).count(),
        Class::B32 | Class::Pred => 2 * kernel.ty(tile).count(),
    };
    tiles.into_iter().map(halves).sum::<usize>() >> (thread_bits + 1)
}

/// Whether a dot's result takes more registers, and not those of the tile that it adds to.
fn has_own_accumulators(effects: &Effects, dot: &Inst) -> bool {
    let start = dot.args[2];
    effects.usage.evaluation[start] == Evaluation::Rematerializable
        || effects.kernel.def(start).is_some_and(|it| matches!(it.op, Op::Broadcast(_)))
}
