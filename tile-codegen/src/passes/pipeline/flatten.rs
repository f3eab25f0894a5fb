//! Makes one loop of two nested ones, so that loads can go ahead from one run of the inner loop into the next.
//!
//! ```text
//! for c { gain = w[c];                 for _ in 0..rows * length, carrying i, j {
//!   for p { .. x[c, p] .. }      to      c, p = the counters after i and j steps;  gain = w[c];  .. x[c, p] ..
//! }                                      i, j = if j + 1 == length { i + 1, 0 } else { i, j + 1 }  }
//! ```

use super::ahead::suits_registers;
use super::dependences::is_repeatable;
use super::loads::Loads;
use crate::analysis::nesting::carried;
use crate::analysis::range::Range;
use crate::passes::Context;
use crate::path::Path;
use crate::sched::Scheduled;
use tile_ir::{
    BinaryOp, Builder, CompareOp, ElemType, Inst, InstId, Kernel, Op, Result, Rewriter, Type,
    Value, Values, captures, simplify,
};

/// What the outer loop does before the inner one is repeated in each iteration, so it must be little.
const MAX_REPEATED: usize = 12;

pub fn flatten_loops(scheduled: &mut Scheduled, cx: &mut Context) -> Result<()> {
    let kernel = &scheduled.consumer.kernel;
    let mut has_nest = false;
    kernel.walk(Kernel::BODY, &mut |_, inst| has_nest |= inner_loop(kernel, inst).is_some());
    if !has_nest {
        return Ok(());
    }
    let (loads, mut has_changed) = (Loads::of(kernel, cx.facts), false);
    let new = Rewriter::run(kernel, "flatten", |r, outer, args| {
        let inner = inner_loop(kernel, outer).filter(|&inner| pays(&loads, cx, outer, inner))?;
        let masks = [step_mask(&loads, outer)?, step_mask(&loads, &kernel.insts[inner])?];
        has_changed = true;
        Some(flatten(r, outer, &kernel.insts[inner], args, masks))
    })?;
    if has_changed {
        cx.report.took(Path::LoopsFlattened);
        scheduled.consumer.kernel = simplify(&new)?;
    }
    Ok(())
}

/// The `for` that ends the body of this one, and through which that hands on all that it carries.
fn inner_loop(kernel: &Kernel, outer: &Inst) -> Option<InstId> {
    let body = &kernel.regions[*outer.regions.first().filter(|_| outer.op == Op::For)?];
    body.insts.last().copied().filter(|&id| {
        let inner = &kernel.insts[id];
        inner.op == Op::For && inner.args[3..] == body.params[1..] && inner.results == body.yields
    })
}

fn pays(loads: &Loads, cx: &Context, outer: &Inst, inner: InstId) -> bool {
    let (kernel, header) = (loads.kernel, &loads.kernel.insts[inner]);
    let [_, state, _] = carried(kernel, outer);
    let before = kernel.regions[outer.regions[0]].insts.iter().filter(|&&id| id != inner);
    let is_light = |&id: &InstId| {
        let inst = &kernel.insts[id];
        let is_small = |&it: &Value| kernel.ty(it).is_scalar() || kernel.elem(it) == ElemType::I64;
        is_repeatable(kernel, inst)
            && inst.results.iter().all(is_small)
            && !inst.args.iter().any(|arg| state.contains(arg))
    };
    let is_invariant = |&bound: &Value| loads.nesting.home(bound) != outer.regions[0];
    let mut own = loads.all.iter().filter(|&&load| loads.loop_of(load) == Some(inner));
    before.clone().count() <= MAX_REPEATED
        && before.clone().all(is_light)
        && header.args[..3].iter().all(is_invariant)
        && !captures(kernel, header.regions[0]).iter().any(|value| state.contains(value))
        && loads.dots_of(inner).next().is_none()
        && own.any(|&load| loads.may_start_early(load).is_ok())
        && suits_registers(loads, cx, inner).is_ok()
}

/// Ones in all the bits that a count of the loop's steps can have, if it has a constant step and small bounds.
fn step_mask(loads: &Loads, repeat: &Inst) -> Option<i64> {
    let [start, end, step] = [0, 1, 2].map(|at| loads.axes[repeat.args[at]].range);
    let step = step.as_point().filter(|&step| step > 0)?;
    let most = (end.hi - start.lo - 1).max(0) / step;
    let is_small = [start, end, Range::point(step)].iter().all(|it| it.within(Range::I32));
    (is_small && most < 1 << 31).then(|| (most as u64 + 1).next_power_of_two() as i64 - 1)
}

fn flatten<'a>(
    r: &mut Rewriter<'a>,
    outer: &'a Inst,
    inner: &'a Inst,
    args: &[Value],
    masks: [i64; 2],
) -> Values {
    let bounds = [Values::from(&args[..3]), r.get_all(&inner.args[..3])];
    let [rows, length] = bounds.each_ref().map(|it| r.b.iterations([it[0], it[1], it[2]]));
    let (zero, one) = (r.b.index(0), r.b.index(1));
    let total = r.b.binary(BinaryOp::Mul, rows, length);
    // The masks show that both counts fit 32 bits.
    let (start, step, length) =
        (r.b.int(ElemType::I32, 0), r.b.int(ElemType::I32, 1), r.b.cast(length, ElemType::I32));
    let first = [&[zero, total, one], &args[3..], &[start, start]].concat();

    let types = Vec::from_iter(first[2..].iter().map(|&it| -> Type { r.b.kernel.ty(it).clone() }));
    let params = r.b.open(&types);
    let (state, steps) = params[1..].split_last_chunk::<2>().expect("it carries both counts");
    let [row, column] = [0, 1].map(|at| counter(&mut r.b, &bounds[at], steps[at], masks[at]));
    let mut next = r.inline(outer.regions[0], &[&[row], state].concat(), &mut |r, inst, _| {
        let params = [&[column], state].concat();
        std::ptr::eq(inst, inner).then(|| r.inline(inner.regions[0], &params, &mut |_, _, _| None))
    });
    r.b.loc = outer.loc;
    let stepped = steps.map(|count| r.b.binary(BinaryOp::Add, count, step));
    let ends_row = r.b.compare(CompareOp::Eq, stepped[1], length);
    next.extend([
        r.b.select(ends_row, stepped[0], steps[0]),
        r.b.select(ends_row, start, stepped[1]),
    ]);
    let body = r.b.close(&next);
    r.b.push(Op::For, &first, &[body])[..state.len()].into()
}

/// A loop's counter after some steps. The mask changes no count that occurs, but tells later passes its range.
fn counter(b: &mut Builder, bounds: &[Value], steps: Value, mask: i64) -> Value {
    let (mask, steps) = (b.index(mask), b.cast(steps, ElemType::I64));
    let steps = b.binary(BinaryOp::And, steps, mask);
    let distance = b.binary(BinaryOp::Mul, steps, bounds[2]);
    b.binary(BinaryOp::Add, bounds[0], distance)
}
