//! Runs two iterations of a loop as one, so that the second's dots can start before the first's results
//! are used.
//!
//! That serves a loop whose dots start afresh in each iteration, such as a block-scaled product:
//!
//! ```text
//! for k { sum += dot(k) * scale }    to    for k step 2 { a = dot(k);  b = dot(k + 1);  sum += a * ..;  sum += b * .. }
//!                                          if one is left { sum += dot(last) * scale }
//! ```
//!
//! This pass only repeats the body. `hoist_dots` then moves the second dot up.

use super::DotLoop;
use crate::output::{NoteKind, Report};
use crate::path::Path;
use tile_ir::{BinaryOp, CompareOp, InstId, Op, Rewriter, Type, Value, Values};

/// The carried tiles and two iterations' results are live at once, in at most this many registers.
pub const MAX_REGISTERS: usize = 192;
/// A longer body would take long to compile three times.
const MAX_INSTRUCTIONS: usize = 96;

pub(super) fn apply<'a>(
    repeat: &DotLoop<'a>,
    r: &mut Rewriter<'a>,
    args: &[Value],
    report: &mut Report,
) -> Option<Values> {
    use BinaryOp::*;
    let (&[start, end, step], initial) = args.split_first_chunk()?;
    let is_forward = r.b.kernel.constant(step)?.as_int()? > 0;
    (is_forward && repeat.cannot_wrap && pays(repeat)).then_some(())?;
    let (old, loc) = (r.old, r.b.loc);
    let region = old.insts[repeat.id].regions[0];
    report.took(Path::DotsUnrolled);
    report.note(
        loc,
        NoteKind::Instruction,
        "two iterations run as one, so that one's dots overlap the other's sums".into(),
    );
    let iteration = |r: &mut Rewriter<'a>, counter: Value, carried: &[Value]| {
        let yields = r.inline(region, &[&[counter], carried].concat(), &mut |_, _, _| None);
        r.b.loc = loc;
        yields
    };

    let types: Vec<Type> = repeat.body.params.iter().map(|&param| old.ty(param).clone()).collect();
    let params = r.b.open(&types);
    let halfway = iteration(r, params[0], &params[1..]);
    let second = r.b.binary(Add, params[0], step);
    let next = iteration(r, second, &halfway);
    let body = r.b.close(&next);
    let (pairs_end, pair) = (r.b.binary(Sub, end, step), r.b.binary(Add, step, step));
    let carried = r.b.push(Op::For, &[&[start, pairs_end, pair], initial].concat(), &[body]);

    let b = &mut r.b;
    let (zero, one) = (b.index(0), b.index(1));
    let span = b.binary(Sub, end, start);
    let span = b.binary(Max, span, zero);
    let rounding = b.binary(Sub, step, one);
    let rounded = b.binary(Add, span, rounding);
    let pairs = b.binary(Div, rounded, pair);
    let done = b.binary(Mul, pairs, pair);
    let last = b.binary(Add, start, done);
    let is_left = b.compare(CompareOp::Lt, last, end);
    b.open(&[]);
    let results = iteration(r, last, &carried);
    let arms = [r.b.close(&results), r.b.region(&[], |_, _| carried.clone())];
    Some(r.b.push(Op::If, &[is_left], &arms))
}

fn pays(repeat: &DotLoop) -> bool {
    let (kernel, body) = (repeat.effects.kernel, repeat.body);
    let results = repeat.dots.iter().map(|&dot| kernel.insts[dot].results[0]);
    let live = results.clone().chain(results).chain(body.params[1..].iter().copied());
    // A reduction in the loop may be left to its end, but not from two copies.
    let is_plain = |&id: &InstId| kernel.insts[id].regions.is_empty();
    repeat.dots.iter().all(|&dot| repeat.starts_afresh(dot))
        && repeat.registers(live) <= MAX_REGISTERS
        && body.insts.len() <= MAX_INSTRUCTIONS
        && body.insts.iter().all(is_plain)
}
