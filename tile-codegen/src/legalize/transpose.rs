//! Computes `a · b` as `(bᵀ · aᵀ)ᵀ` where that keeps `b` out of shared memory.
//!
//! `wgmma` takes only its left operand from registers. So a right operand that passes through them, as
//! dequantised weights do, would have to be written back. The same holds for one of 8 or 32 bits whose summed
//! axis is not contiguous, which `wgmma` cannot transpose. An accumulator that a loop carries stays transposed
//! until the loop ends.

use crate::analysis::axis::{self, AxisInfo};
use crate::analysis::nesting::{Nesting, carried, find_all};
use crate::analysis::pattern::Pattern;
use crate::analysis::usage::MAX_CHAIN;
use crate::facts::Facts;
use crate::output::{NoteKind, Report};
use crate::path::Path;
use crate::target::Machine;
use crate::target::wgmma::{ROWS, WARPGROUP_BITS};
use tile_ir::{
    Builder, Inst, InstId, Kernel, Op, Result, Rewriter, Table, Type, Value, Values, simplify,
};

/// The new kernel, if any dot gains.
pub fn transpose_dots(
    kernel: &Kernel,
    facts: &Facts,
    machine: Machine,
    report: &mut Report,
) -> Result<Option<Kernel>> {
    let mut dots = find_all(kernel, |inst| machine.takes_transposed(kernel, inst));
    if dots.is_empty() {
        return Ok(None);
    }
    let chooser =
        Chooser { kernel, facts, axes: axis::analyse(kernel, facts), nesting: Nesting::of(kernel) };
    // Each warpgroup must have rows of its own, or they would all compute the same operand.
    let rows = ROWS << (machine.thread_bits - WARPGROUP_BITS);
    dots.retain(|&dot| {
        kernel.shape(kernel.insts[dot].results[0])[1].is_multiple_of(rows) && chooser.gains(dot)
    });
    if dots.is_empty() {
        return Ok(None);
    }
    report.took(Path::DotTransposed);
    for &dot in &dots {
        let text = "this dot is transposed, so that its right operand stays in registers";
        report.note(kernel.insts[dot].loc, NoteKind::Instruction, text.into());
    }
    let products = Vec::from_iter(dots.iter().map(|&dot| kernel.insts[dot].results[0]));
    let swapped = Rewriter::run(kernel, "transpose dots", |r, inst, args| {
        inst.results.first().filter(|result| products.contains(result))?;
        let args = [args[1], args[0], args[2]].map(|operand| transposed(&mut r.b, operand));
        let product = r.b.op(inst.op.clone(), &args);
        Some(Values::from_elem(transposed(&mut r.b, product), 1))
    })?;
    let swapped = simplify(&swapped)?;
    simplify(&Rewriter::run(&swapped, "carry transposed", carry_transposed)?).map(Some)
}

struct Chooser<'a> {
    kernel: &'a Kernel,
    facts: &'a Facts,
    axes: Table<Value, AxisInfo>,
    nesting: Nesting<'a>,
}

impl Chooser<'_> {
    fn gains(&self, id: InstId) -> bool {
        let (dot, repeat) = (&self.kernel.insts[id], self.nesting.loops(id).next());
        repeat.is_some_and(|repeat| self.nesting.is_inside(dot.args[1], repeat))
            && self.is_read_in_place(dot.args[0], 1)
            && !self.is_read_in_place(dot.args[1], 0)
            && self.comes_from_loads(dot.args[1], &mut usize::from(4 * MAX_CHAIN))
    }

    /// Whether an operand is a loaded tile that `wgmma` can read as it arrives.
    fn is_read_in_place(&self, operand: Value, summed: usize) -> bool {
        let Some(inst) = self.kernel.def(operand) else { return false };
        match (&inst.op, self.kernel.access(inst)) {
            (Op::Permute(order), _) => self.is_read_in_place(inst.args[0], order[summed]),
            (Op::Load(_), Some(access)) => {
                let pattern = Pattern::of(self.kernel, self.facts, &self.axes, &access);
                self.kernel.elem(operand).bytes() == 2 || pattern.order.first() == Some(&summed)
            }
            _ => false,
        }
    }

    /// Whether a value can be computed in any layout, as one that comes from another dot cannot.
    fn comes_from_loads(&self, value: Value, fuel: &mut usize) -> bool {
        let Some(inst) = self.kernel.def(value).filter(|_| !self.kernel.ty(value).is_scalar())
        else {
            return self.kernel.ty(value).is_scalar();
        };
        let is_arrangement = matches!(
            inst.op,
            Op::Broadcast(_) | Op::Reshape(_) | Op::Permute(_) | Op::Concat { .. }
        );
        *fuel = fuel.saturating_sub(1);
        matches!(inst.op, Op::Load(_) | Op::Arange(_))
            || *fuel > 0
                && (inst.op.is_elementwise() || is_arrangement)
                && inst.args.iter().all(|&arg| self.comes_from_loads(arg, fuel))
    }
}

fn transposed(b: &mut Builder, matrix: Value) -> Value {
    b.op(Op::Permute([1, 0][..].into()), &[matrix])
}

/// Makes a loop carry the transpose of each value whose next one is a transposed dot.
fn carry_transposed<'a>(r: &mut Rewriter<'a>, inst: &'a Inst, args: &[Value]) -> Option<Values> {
    let old = r.old;
    let [_, _, next] = (inst.op == Op::For).then(|| carried(old, inst))?;
    let is_turned = Vec::from_iter(next.iter().map(|&value| {
        let source = old
            .def(value)
            .filter(|it| matches!(it.op, Op::Permute(_)) && old.shape(value).len() == 2);
        source.and_then(|it| old.def(it.args[0])).is_some_and(|it| matches!(it.op, Op::Dot(_)))
    }));
    is_turned.contains(&true).then_some(())?;
    let turn = |b: &mut Builder, values: &[Value]| -> Values {
        values
            .iter()
            .zip(&is_turned)
            .map(|(&it, &turns)| if turns { transposed(b, it) } else { it })
            .collect()
    };
    let args = [&args[..3], &turn(&mut r.b, &args[3..])].concat();
    let types = Vec::from_iter(args[2..].iter().map(|&it| -> Type { r.b.kernel.ty(it).clone() }));
    let params = r.b.open(&types);
    let own = [&params[..1], &turn(&mut r.b, &params[1..])].concat();
    let next = r.inline(inst.regions[0], &own, &mut carry_transposed);
    let next = turn(&mut r.b, &next);
    let body = r.b.close(&next);
    r.b.loc = inst.loc;
    let results = r.b.push(Op::For, &args, &[body]);
    Some(turn(&mut r.b, &results))
}
