//! Sums a program's relaxed additions to a small table in shared memory, and adds each sum to the table once.
//!
//! The L2 cache makes the additions to one cell in turn, so a table of few cells would set the kernel's speed. A
//! relaxed addition whose result is unused orders nothing, so no program can tell, but for the rounding of floats.

use crate::analysis::axis;
use crate::analysis::nesting::holds;
use crate::analysis::usage::Usage;
use crate::facts::Facts;
use crate::output::{NoteKind, Report};
use crate::path::Path;
use tile_ir::{
    AtomicOp, BinaryOp, Builder, CompareOp, Extent, Inst, Kernel, Op, Ordering, Result, Rewriter,
    Value, Values,
};

/// The copy has a cell for this many additions, and between these two numbers of cells.
const ADDITIONS_A_CELL: usize = 4;
const CELLS: std::ops::RangeInclusive<usize> = 32..=1024;

/// The new kernel, if an atomic changes.
pub fn privatize_tables(
    kernel: &Kernel,
    facts: &Facts,
    report: &mut Report,
) -> Result<Option<Kernel>> {
    let is_addition = |inst: &Inst| {
        matches!(inst.op, Op::Atomic { op: AtomicOp::Add, ordering: Ordering::Relaxed, .. })
            && inst.args.len() == 3
            && kernel.elem(inst.args[2]).bytes() >= 4
            && kernel.ty(inst.args[0]).count() >= ADDITIONS_A_CELL * CELLS.start()
    };
    // The stages of a dot leave no room.
    if !holds(kernel, Kernel::BODY, is_addition)
        || holds(kernel, Kernel::BODY, |it| matches!(it.op, Op::Dot(_)))
    {
        return Ok(None);
    }
    let (usage, axes, mut has_changed) = (Usage::of(kernel), axis::analyse(kernel, facts), false);
    let new = Rewriter::run(kernel, "privatize", |r, inst, args| {
        let access = kernel.access(inst).filter(|_| is_addition(inst))?;
        let (index, table) = (access.indices[0], &kernel.signature.tensors[access.tensor]);
        let cells = (1 << (kernel.ty(index).count() / ADDITIONS_A_CELL).ilog2()).min(*CELLS.end());
        let is_scattered =
            (0..kernel.shape(index).len()).all(|axis| axes[index].along(axis).contiguity == 0);
        let may_fit = !matches!(table.axes[0], Extent::Fixed(len) if len > cells);
        (is_scattered && may_fit && usage.users[inst.results[0]].is_empty()).then_some(())?;

        let b = &mut r.b;
        let len = b.extent(access.tensor, 0);
        let room = b.index(cells as i64);
        let fits = b.compare(CompareOp::Le, len, room);
        let arms = [true, false].map(|is_small| {
            b.open(&[]);
            let args = if is_small { sums(b, args, cells) } else { args.into() };
            b.push(inst.op.clone(), &args, &[]);
            b.close(&[])
        });
        b.push(Op::If, &[fits], &arms);
        has_changed = true;
        report.took(Path::AtomicPrivatized);
        let text = format!(
            "atomic add on {}: summed in shared memory first, if it has at most {cells} elements",
            table.name
        );
        report.note(inst.loc, NoteKind::Instruction, text);
        Some(Values::from_elem(b.zeros(kernel.ty(inst.results[0])), 1))
    })?;
    Ok(has_changed.then_some(new))
}

/// The operands of an addition that gives each of the first cells the sum of what these operands give it.
fn sums(b: &mut Builder, args: &[Value], cells: usize) -> Values {
    let (shape, elem, nowhere) = (b.kernel.common_shape(args), b.kernel.elem(args[2]), b.index(-1));
    let index = b.select(args[1], args[0], nowhere);
    let [index, values] = [index, args[2]].map(|it| {
        let whole = b.broadcast(it, &shape);
        b.reshape(whole, &[shape.iter().product()])
    });
    let nothing = b.constant(BinaryOp::Add.identity(elem).expect("numbers have a zero"));
    let empty = b.broadcast(nothing, &[cells]);
    let sums = b.op(Op::Scatter { axis: 0, add: true }, &[empty, index, values]);
    let [got, unchanged] = [sums, nothing].map(|it| b.bitcast(it, elem.unsigned()));
    let is_changed = b.compare(CompareOp::Ne, got, unchanged);
    [b.op(Op::Arange(cells), &[]), is_changed, sums].into_iter().collect()
}
