//! Chooses whether a block runs several of the grid's programs, and in what order.

use super::{Context, exits};
use crate::analysis::nesting::{holds, is_loop, is_or_holds};
use crate::analysis::tables::tables;
use crate::analysis::usage::Usage;
use crate::sched::{Order, Plane, Scheduled};
use crate::target::Schedule;
use tile_ir::{Id, Inst, Kernel, Op, Result, TensorId};

/// The grid axes on which a load in a loop depends, one bit for each.
pub struct LoadAxes {
    pub position: u8,
    /// Those of the lengths of the loops around it.
    pub length: u8,
    pub has_loaded_length: bool,
}

/// Lets the programs of a kernel without dots share blocks, if they are small and many, or add to a small table.
pub fn share_blocks(scheduled: &mut Scheduled, cx: &mut Context) -> Result<()> {
    let kernel = &scheduled.consumer.kernel;
    let has = |wanted: fn(&Inst) -> bool| holds(kernel, Kernel::BODY, wanted);
    let is_crowded = cx.facts.grid.is_crowded;
    if !(is_crowded || has(|it| matches!(it.op, Op::Atomic { .. })))
        || has(|it| matches!(it.op, Op::Dot(_)) || it.op.is_scheduled())
        || cx.facts.lists.is_some()
        || cx.facts.workspace_start.is_some()
    {
        return Ok(());
    }
    let usage = Usage::of(kernel);
    if !is_crowded && tables(kernel, &usage).is_empty() || !may_share_blocks(kernel, &usage, cx) {
        return Ok(());
    }
    if has(|it| it.op == Op::Exit) {
        let Some(structured) = exits::remove(kernel)? else { return Ok(()) };
        scheduled.consumer.kernel = structured;
    }
    scheduled.order = Some(Order { plane: Plane::Small, outermost: 2 });
    Ok(())
}

fn may_share_blocks(kernel: &Kernel, usage: &Usage, cx: &Context) -> bool {
    // A program that reads an atomic in a loop may wait for another, which must not be queued behind it.
    // The parts of a split loop wait only for those that have started.
    let is_own = |tensor: TensorId| cx.facts.workspace_start.is_none_or(|it| tensor.index() < it);
    let polls = |inst: &Inst| {
        matches!(inst.op, Op::Atomic { tensor, .. } if is_own(tensor))
            && inst.results.iter().any(|&old| !usage.users[old].is_empty())
    };
    let may_wait = |inst: &Inst| is_loop(inst) && is_or_holds(kernel, inst, polls);
    !cx.facts.grid.is_huge && !holds(kernel, Kernel::BODY, may_wait)
}

/// For a kernel with a producer. `None` if each program needs a block of its own.
pub fn order(kernel: &Kernel, usage: &Usage, cx: &Context, loads: &[LoadAxes]) -> Option<Order> {
    if cx.machine.schedule < Schedule::Persistent || !may_share_blocks(kernel, usage, cx) {
        return None;
    }
    // Programs that differ on an axis that moves every load share nothing, so that axis changes last.
    let moves_all = |axis: usize| loads.iter().all(|load| load.position >> axis & 1 == 1);
    let moves_any = |axis: usize| loads.iter().any(|load| load.position >> axis & 1 == 1);
    let outermost = if moves_all(1) && moves_any(2) && !moves_all(2) { 1 } else { 2 };

    let other = 3 - outermost;
    let follows_only =
        |axis: usize| loads.iter().any(|load| load.position & (1 | 1 << other) == 1 << axis);
    let plane = if cx.facts.workspace_start.is_some() {
        Plane::Plain
    } else if loads.iter().any(|load| load.length & 1 == 1) {
        if loads.iter().any(|load| load.has_loaded_length) { Plane::Uneven } else { Plane::Paired }
    } else if follows_only(0) && follows_only(other) {
        let sizes = kernel.grid[0].zip(kernel.grid[other]);
        let is_tall =
            sizes.is_some_and(|(rows, columns)| rows.tile > columns.tile && columns.tile > 1);
        Plane::Banded(if is_tall { 8 } else { 16 })
    } else {
        Plane::Plain
    };
    Some(Order { plane, outermost })
}
