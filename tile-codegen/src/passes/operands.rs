//! Puts each operand of a dot where the tensor cores can read it.
//!
//! An operand that is in the right registers stays there, and so does one in a suitable stage. Any other
//! gets a `to_shared`, outside the loops that do not change it. Afterwards, an operand that does not live
//! in shared memory is taken from registers.

use super::Context;
use crate::analysis::nesting::{Nesting, find_all};
use crate::analysis::usage::Evaluation;
use crate::plan::Plan;
use crate::sched::{Scheduled, edit};
use tile_ir::{Inst, InstId, Kernel, Op, RegionId, Result, ScheduledOp, Shape, Value};

/// An operand that goes through shared memory.
struct Staging {
    dot: InstId,
    operand: usize,
    /// What is written there, and the axis of its rows.
    tile: Value,
    axis: usize,
    /// The transposes that make the operand of that tile, in order.
    transposes: Vec<Shape>,
    /// The copy stands before this instruction of this region.
    place: (RegionId, InstId),
    /// The regions around that place.
    scopes: Vec<RegionId>,
    /// The region of the dot.
    region: RegionId,
}

pub fn run(scheduled: &mut Scheduled, cx: &mut Context) -> Result<()> {
    let kernel = &scheduled.consumer.kernel;
    let dots = find_all(kernel, |inst| matches!(inst.op, Op::Dot(_)));
    if dots.is_empty() {
        return Ok(());
    }
    let (plan, nesting) = (cx.plan(scheduled), Nesting::of(kernel));
    let operands = dots.iter().flat_map(|&dot| [(dot, 0), (dot, 1)]);
    let stagings = Vec::from_iter(
        operands.filter_map(|(dot, operand)| staging(&plan, &nesting, dot, operand)),
    );
    let lost_turns = turns_with_barriers(&plan, &nesting, &stagings);

    let kernel = &mut scheduled.consumer.kernel;
    let mut copies: Vec<(&Staging, Value)> = Vec::new();
    for staging in &stagings {
        let loc = kernel.insts[staging.dot].loc;
        let mut add = |op: Op, arg: Value, (region, before): (RegionId, InstId)| {
            let id = edit::create(kernel, op, &[arg], loc);
            edit::insert(kernel, region, (before, 0), id);
            kernel.insts[id].results[0]
        };
        let serves = |(earlier, _): &&(&Staging, Value)| {
            (earlier.tile, earlier.axis) == (staging.tile, staging.axis)
                && staging.scopes.contains(&earlier.place.0)
        };
        let mut operand = copies.iter().find(serves).map(|copy| copy.1).unwrap_or_else(|| {
            add(
                Op::Scheduled(ScheduledOp::ToShared { axis: staging.axis }),
                staging.tile,
                staging.place,
            )
        });
        copies.push((staging, operand));
        for order in &staging.transposes {
            operand = add(Op::Permute(order.clone()), operand, (staging.region, staging.dot));
        }
        kernel.insts[staging.dot].args[staging.operand] = operand;
    }
    for (region, steps) in lost_turns {
        kernel.regions[region].insts.retain(|id| !steps.contains(id));
    }
    Ok(())
}

/// Whether the tensor cores can take an operand from where it is.
fn is_in_place(plan: &Plan, dot: &Inst, operand: usize) -> bool {
    let (value, effects) = (dot.args[operand], plan.effects());
    let needs_shared = operand == 1 && effects.is_async_dot(dot);
    if plan.usage.is_shared[value] {
        return !needs_shared || effects.is_read_by_wgmma(dot, operand);
    }
    let layouts = plan.dot_layouts(dot);
    !needs_shared
        && plan.usage.evaluation[value] != Evaluation::Rematerializable
        && plan.layout(value) == *[&layouts.a, &layouts.b][operand]
}

fn staging(plan: &Plan, nesting: &Nesting, id: InstId, operand: usize) -> Option<Staging> {
    let (kernel, dot, effects) = (plan.kernel, &plan.kernel.insts[id], plan.effects());
    if is_in_place(plan, dot, operand) {
        return None;
    }
    let mut needed_axis =
        effects.needed_row_axis(dot, operand).filter(|_| effects.is_async_dot(dot));
    let (mut tile, mut transposes) = (dot.args[operand], Vec::new());
    while let Some(Inst { op: Op::Permute(order), args, .. }) = kernel.def(tile) {
        (tile, needed_axis) = (args[0], needed_axis.map(|axis| order[axis]));
        transposes.insert(0, order.clone());
    }
    // Rows run along the axis on which a thread's neighbour, or else the thread, holds the next element.
    let (layout, shape) = (plan.layout(tile), kernel.shape(tile));
    let held = || (0..shape.len()).max_by_key(|&axis| layout.vector_log2(shape, axis));
    let axis = needed_axis.or(layout.0[0].map(|bit| bit.axis)).or_else(held).unwrap_or(0);

    let before = nesting
        .loops(id)
        .take_while(|&repeat| !nesting.is_inside(tile, repeat))
        .last()
        .unwrap_or(id);
    let scopes = [before]
        .into_iter()
        .chain(nesting.ancestors(before))
        .map(|it| nesting.region(it))
        .collect();
    let place = (nesting.region(before), before);
    Some(Staging {
        dot: id,
        operand,
        tile,
        axis,
        transposes,
        place,
        scopes,
        region: nesting.region(id),
    })
}

/// The turns of ping-pong within which the warpgroups would have to meet. One would wait there for the
/// other, which waits for its turn.
fn turns_with_barriers(
    plan: &Plan,
    nesting: &Nesting,
    stagings: &[Staging],
) -> Vec<(RegionId, [InstId; 2])> {
    let (kernel, mut lost) = (plan.kernel, Vec::new());
    let meets = |id: InstId| {
        let inst = &kernel.insts[id];
        match inst.op {
            Op::Dot(_) => stagings.iter().any(|staging| staging.place.1 == id),
            _ => !super::overlap::is_cheap(&plan.effects(), inst),
        }
    };
    kernel.walk(Kernel::BODY, &mut |take, inst| {
        if inst.op == Op::Scheduled(ScheduledOp::TakeTurn) {
            let region = nesting.region(take);
            let after =
                kernel.regions[region].insts.iter().copied().skip_while(|&id| id != take).skip(1);
            let is_pass =
                |id: &InstId| kernel.insts[*id].op == Op::Scheduled(ScheduledOp::PassTurn);
            if after.clone().take_while(|id| !is_pass(id)).any(meets) {
                lost.extend(after.clone().find(is_pass).map(|pass| (region, [take, pass])));
            }
        }
    });
    lost
}
