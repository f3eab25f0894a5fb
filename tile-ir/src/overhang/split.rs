//! Splits a loop over spans in two, so that its full tiles run without masks.
//!
//! ```text
//! for n in 0..N step B { masked }     becomes     for n in 0..N - B + 1 step B { plain }
//!                                                 for n in rest..N step B { masked }
//! ```
//!
//! That pays where a loop broadcasts what it loads and reduces the far larger result, as for
//! pairwise forces. A loop that waits for memory hides its masks. One with a `Dot` is split only if a
//! mask would take a loaded operand through registers, as when the other operand has an axis of its own.
//! What is left of it is a branch, since a second loop would need the stages twice.

use super::Pass;
use super::formula::Formula;
use crate::*;

/// A loop is split if it masks more than this many elements for each that it loads.
const MIN_MASKED_PER_LOADED: usize = 4;

/// A span that starts at a loop's counter.
#[derive(Clone, Copy)]
pub(super) struct Split {
    span: Formula,
    side: usize,
    extent: Formula,
    step: i64,
    pub has_dot: bool,
}

impl Pass<'_> {
    /// Takes an innermost loop that has just been copied.
    pub(super) fn worth_splitting(&mut self, inst: &Inst) -> Option<Split> {
        let (old, mut loaded, mut is_plain) =
            (self.old, 0, inst.op == Op::For && !self.keeps_loops);
        let mut has_dot = false;
        old.walk(inst.regions[0], &mut |_, inner| match inner.op {
            Op::Load(_) => loaded += old.ty(inner.results[0]).count(),
            Op::Dot(_) => has_dot = true,
            Op::For | Op::While => is_plain = false,
            _ => {}
        });
        let step = old.constant(*inst.args.get(2).filter(|_| is_plain)?)?.as_int()?;
        let step = i64::try_from(step).ok().filter(|step| (1..1 << 32).contains(step))?;
        let counter = self.formulas.line(old, old.regions[inst.regions[0]].params[0])?;
        let split = self.masked.iter().find_map(|&(span, _)| {
            let (start, side, extent) = self.formulas.span(span)?;
            (start == counter).then_some(Split { span, side, extent, step, has_dot })
        })?;
        if has_dot {
            let leaves_one = split.side as i64 <= step;
            return (leaves_one && self.masks_on_loaded_operands.contains(&split.span))
                .then_some(split);
        }
        let masked =
            self.masked.iter().filter(|(span, _)| *span == split.span).map(|(_, count)| count);
        (masked.sum::<usize>() > MIN_MASKED_PER_LOADED * loaded).then_some(split)
    }

    /// Writes the loop over the full tiles, and gives the operands of the loop over the rest.
    pub(super) fn full_iterations(
        &mut self,
        inst: &Inst,
        split: Split,
        args: &[Value],
    ) -> Result<Values> {
        use BinaryOp::*;
        self.full_span = Some(split.span);
        let (region, _) = self.loop_body(inst, None)?;
        self.full_span = None;

        self.r.b.loc = inst.loc;
        let (extent, [start, end]) =
            (self.formulas.write(&mut self.r, split.extent), [args[0], args[1]]);
        let b = &mut self.r.b;
        let [zero, overhang, step, round_up] =
            [0, split.side as i64 - 1, split.step, split.step - 1].map(|x| b.index(x));
        let first_partial = b.binary(Sub, extent, overhang);
        let full_end = b.binary(Min, end, first_partial);
        let carried = b.push(Op::For, &[&[start, full_end, step], &args[3..]].concat(), &[region]);

        let distance = b.binary(Sub, full_end, start);
        let distance = b.binary(Max, distance, zero);
        let distance = b.binary(Add, distance, round_up);
        let iterations = b.binary(Div, distance, step);
        let done = b.binary(Mul, iterations, step);
        Ok([b.binary(Add, start, done), end, step].into_iter().chain(carried).collect())
    }

    /// Writes a loop with these new operands that has at most one iteration.
    pub(super) fn last_iteration(&mut self, inst: &Inst, args: &[Value]) -> Result<Values> {
        let (counter, end, carried) = (args[0], args[1], &args[3..]);
        let runs = self.r.b.compare(CompareOp::Lt, counter, end);
        let (iteration, _) = self.loop_body(inst, Some(&[&[counter], carried].concat()))?;
        self.r.b.loc = inst.loc;
        let arms = [iteration, self.r.b.region(&[], |_, _| carried.into())];
        Ok(self.r.b.push(Op::If, &[runs], &arms))
    }
}
