//! Rounds the operands of each TF32 `wgmma`, which would itself cut their low bits off.
//!
//! TMA can round as it loads. That serves a tile which nothing but such dots reads, and the tile then need not
//! pass through registers.

use super::Context;
use crate::analysis::nesting::holds;
use crate::analysis::usage::Usage;
use crate::legalize::round_to_tf32;
use crate::path::Path;
use crate::sched::effects::{Effects, Memory};
use crate::sched::{Filler, Scheduled};
use tile_ir::{Inst, Kernel, Op, Precision, Result, Rewriter, Value, simplify};

pub fn run(scheduled: &mut Scheduled, cx: &mut Context) -> Result<()> {
    let kernel = &scheduled.consumer.kernel;
    let truncates = |inst: &Inst| {
        inst.op == Op::Dot(Precision::Tf32) && cx.machine.wgmma(kernel, inst).is_some()
    };
    if !holds(kernel, Kernel::BODY, truncates) {
        return Ok(());
    }
    let usage = Usage::of(kernel);
    let effects = Effects::of(scheduled, &usage, cx.machine);
    let pipeline_of = |value: Value| match effects.memory(effects.source(value)) {
        Some(Memory::Pipeline(pipeline)) => Some(pipeline),
        _ => None,
    };
    let mut rounds =
        Vec::from_iter(scheduled.pipelines.iter().map(|it| matches!(it.filler, Filler::Tma(_))));
    let mut feeds_dot = vec![false; rounds.len()];
    kernel.walk(Kernel::BODY, &mut |_, inst| {
        let yields = inst.regions.iter().flat_map(|&region| &kernel.regions[region].yields);
        let reads = inst.args.iter().chain(yields).enumerate().filter(|_| !effects.is_view(inst));
        for (at, pipeline) in reads.filter_map(|(at, &value)| Some((at, pipeline_of(value)?))) {
            rounds[pipeline] &= at < 2 && truncates(inst);
            feeds_dot[pipeline] = true;
        }
    });

    let is_rounded = |value: Value| pipeline_of(value).is_some_and(|pipeline| rounds[pipeline]);
    let new = Rewriter::run(kernel, "round to tf32", |r, inst, args| {
        truncates(inst).then(|| {
            let [a, b] = [0, 1].map(|side| match is_rounded(inst.args[side]) {
                true => args[side],
                false => round_to_tf32(&mut r.b, args[side]),
            });
            r.b.push(inst.op.clone(), &[a, b, args[2]], &[])
        })
    })?;
    scheduled.consumer.kernel = simplify(&new)?;
    for (at, pipeline) in scheduled.pipelines.iter_mut().enumerate() {
        if let (Filler::Tma(map), true) = (&mut pipeline.filler, rounds[at] && feeds_dot[at]) {
            map.rounds_to_tf32 = true;
            cx.report.took(Path::TmaRoundsToTf32);
        }
    }
    Ok(())
}
