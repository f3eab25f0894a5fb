//! The few things that most likely cost a kernel time, with which `explain()` ends.

use crate::analysis::nesting::holds;
use crate::analysis::pattern::{Pattern, SECTOR_BYTES};
use crate::layout::{LANE_BITS, Layout};
use crate::output::{NoteKind, Report};
use crate::plan::Plan;
use crate::thread::pressure::Pressure;
use tile_ir::{Kernel, Loc, Op, Type};

/// With fewer warps on a multiprocessor, a kernel without dots seldom hides the latency of memory.
const FEW_WARPS: usize = 16;

/// The subject of a piece of advice. The earlier ones usually cost more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Advice {
    /// More is live than the registers hold.
    Spills,
    /// A warp's access uses little of each sector that it moves.
    Uncoalesced,
    /// A tile changes layout through shared memory in each iteration.
    ConversionInLoop,
    /// Few warps fit a multiprocessor.
    LowOccupancy,
}

pub fn on_resources(
    report: &mut Report,
    plan: &Plan,
    (pressure, registers): (Pressure, usize),
    (threads, shared_bytes): (usize, usize),
) {
    if pressure.spills_badly(registers) {
        let text = format!(
            "about {} registers are live here, and a thread has {registers}, so they spill (remedy: use smaller \
             tiles, and loop)",
            pressure.registers
        );
        report.note(pressure.loc, NoteKind::Advice(Advice::Spills), text);
    }
    let warps = plan.machine.shared_bytes / shared_bytes.max(1) * (threads >> LANE_BITS);
    if warps < FEW_WARPS && !holds(plan.kernel, Kernel::BODY, |inst| matches!(inst.op, Op::Dot(_)))
    {
        let text = format!(
            "occupancy is low: a program's {shared_bytes} bytes of shared memory leave room for {warps} warps on a \
             multiprocessor (remedy: use more warps or smaller tiles)"
        );
        report.note(largest_tile(plan.kernel), NoteKind::Advice(Advice::LowOccupancy), text);
    }
}

/// The line of the first instruction that moves the most between threads, or else of the largest tile.
fn largest_tile(kernel: &Kernel) -> Loc {
    let mut largest = ((false, 0), Loc::NONE);
    kernel.walk(Kernel::BODY, &mut |_, inst| {
        let bytes = inst.results.iter().map(|&it| kernel.ty(it).count() * kernel.elem(it).bytes());
        let moves = matches!(inst.op, Op::Permute(_) | Op::Gather { .. } | Op::Scatter { .. });
        let rank = (moves, bytes.max().unwrap_or(0));
        if rank > largest.0 && inst.loc != Loc::NONE {
            largest = (rank, inst.loc);
        }
    });
    largest.1
}

/// `what` is as "load x". A few scattered elements, which some lanes share, are no fault.
pub fn on_access(report: &mut Report, loc: Loc, what: &str, pattern: &Pattern, layout: &Layout) {
    let lanes_differ = layout.0[..LANE_BITS].iter().all(Option::is_some);
    if lanes_differ && !pattern.contiguous {
        let text = format!(
            "{what} may not be coalesced: its neighbours are not known to be adjacent, so each {} bytes can cost a \
             sector of {SECTOR_BYTES} (remedy: put a span on the tensor's contiguous axis, or sort the indices)",
            pattern.elem_bytes
        );
        report.note(loc, NoteKind::Advice(Advice::Uncoalesced), text);
    }
}

pub fn on_conversion_in_loop(report: &mut Report, loc: Loc, ty: &Type) {
    let text = format!(
        "each iteration converts the layout of {ty} through shared memory, with barriers (remedy: transpose or \
         reshape outside the loop, or give its tensors one contiguous axis)"
    );
    report.note(loc, NoteKind::Advice(Advice::ConversionInLoop), text);
}
