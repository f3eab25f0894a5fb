//! Unrolls a short loop whose bounds are constants. Its indices then become constants too, and its loads a batch.

use crate::analysis::nesting::holds;
use crate::output::{NoteKind, Report};
use crate::path::Path;
use tile_ir::{Inst, Kernel, Op, Result, Rewriter, Values, simplify};

const MAX_ITERATIONS: i128 = 9;
/// The most elements that a thread may compute in all iterations together.
const MAX_WORK: usize = 256;

/// The new kernel, if a loop changes.
pub fn unroll_short_loops(
    kernel: &Kernel,
    threads: usize,
    report: &mut Report,
) -> Result<Option<Kernel>> {
    if !holds(kernel, Kernel::BODY, |inst| counters(kernel, inst, threads).is_some()) {
        return Ok(None);
    }
    let unrolled = Rewriter::run(kernel, "unroll", |r, inst, args| {
        let mut carried = Values::from(args.get(3..)?);
        for counter in counters(kernel, inst, threads)? {
            let params = [&[r.b.index(counter)], &carried[..]].concat();
            carried = r.inline(inst.regions[0], &params, &mut |_, _, _| None);
        }
        report.took(Path::LoopUnrolled);
        report.note(inst.loc, NoteKind::Instruction, "the loop is short, so it is unrolled".into());
        Some(carried)
    })?;
    simplify(&unrolled).map(Some)
}

/// The values of a loop's counter, if it is worth unrolling. One with a dot or a reduction is left to the pipeliner.
fn counters(kernel: &Kernel, inst: &Inst, threads: usize) -> Option<Vec<i64>> {
    let body = &kernel.regions[*inst.regions.first().filter(|_| inst.op == Op::For)?];
    let bound = |at: usize| kernel.constant(inst.args[at])?.as_int();
    let (start, end, step) = (bound(0)?, bound(1)?, bound(2).filter(|&step| step > 0)?);
    let iterations = (end - start + step - 1) / step;
    let work = |inst: &Inst| {
        let elements = inst.args.iter().chain(&inst.results).map(|&it| kernel.ty(it).count()).max();
        let is_plain = inst.regions.is_empty() && !matches!(inst.op, Op::Dot(_) | Op::Exit);
        is_plain.then(|| elements.unwrap_or(1).div_ceil(threads))
    };
    let each: usize = body.insts.iter().map(|&id| work(&kernel.insts[id])).sum::<Option<_>>()?;
    ((1..=MAX_ITERATIONS).contains(&iterations) && each * iterations as usize <= MAX_WORK)
        .then(|| (0..iterations).map(|turn| (start + turn * step) as i64).collect())
}
