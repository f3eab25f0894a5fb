//! Runs a reduction over all pairs of two tiles' rows as a loop along the reduced axis, as a dot would be.
//!
//! Distances and max-plus products are written so. Each thread then keeps a block of results, and the tile of
//! `M × N × K` terms never exists:
//!
//! ```text
//! sum(f(a[M, 1, K], b[1, N, K]), K)      becomes      for k { acc[M, N, 1] += f(a[M, 1, k], b[1, N, k]) }
//! ```

use crate::analysis::nesting::holds;
use crate::analysis::usage::{Evaluation, MAX_CHAIN, Usage};
use crate::output::{NoteKind, Report};
use crate::path::Path;
use tile_ir::slice::{Slice, Slicer, Sources};
use tile_ir::{
    BinaryOp, ElemType, Inst, Kernel, Op, Result, Rewriter, TensorId, Type, Value, Values, simplify,
};

/// So many steps share their loads' vectors,
const UNROLLED: usize = 4;
/// and a loop pays from this many on.
const MIN_STEPS: usize = 8;

/// The operands are loaded again, one step at a time.
struct ReadOnly<'a>(&'a Kernel);

impl Sources for ReadOnly<'_> {
    fn may_load(&self, tensor: TensorId) -> bool {
        !self.0.signature.tensors[tensor].mutable
    }
}

/// The new kernel, if a reduction changes. A program has this many threads.
pub fn loop_over_pairs(
    kernel: &Kernel,
    threads: usize,
    report: &mut Report,
) -> Result<Option<Kernel>> {
    let is_deep = |inst: &Inst| {
        matches!(inst.op, Op::Reduce { commutative: true, axis } if {
            let (ty, side) = (kernel.ty(inst.args[0]), kernel.shape(inst.args[0])[axis]);
            ty.shape.len() >= 3 && side >= MIN_STEPS && side % UNROLLED == 0 && ty.count() / side >= threads
        })
    };
    if !holds(kernel, Kernel::BODY, is_deep) {
        return Ok(None);
    }
    let (usage, mut has_changed) = (Usage::of(kernel), false);
    let new = Rewriter::run(kernel, "loop over pairs", |r, inst, _| {
        let (Op::Reduce { axis, .. }, true) = (&inst.op, is_deep(inst)) else { return None };
        let (op, terms) = (kernel.binary_region(inst.regions[0])?, inst.args[0]);
        is_of_pairs(kernel, &usage, terms, MAX_CHAIN).then_some(())?;
        let result = reduce(r, inst, op, *axis)?;
        has_changed = true;
        report.took(Path::ReduceOuter);
        let text = format!(
            "reduction along axis {axis}: a loop, in which each thread keeps its own results"
        );
        report.note(inst.loc, NoteKind::Instruction, text);
        Some(Values::from_elem(result, 1))
    })?;
    has_changed.then(|| simplify(&new)).transpose()
}

/// Whether a tile has one user, and comes by element-wise work from smaller ones alone.
fn is_of_pairs(kernel: &Kernel, usage: &Usage, value: Value, depth: u8) -> bool {
    let is_small = |arg: Value| {
        kernel.ty(arg).count() < kernel.ty(value).count()
            || usage.evaluation[arg] == Evaluation::Rematerializable
    };
    let has_one_user = usage.users[value].iter().all(|&user| user == usage.users[value][0]);
    kernel.def(value).is_some_and(|inst| {
        let mut args = inst.args.to_vec();
        args.dedup();
        (inst.op.is_elementwise() || matches!(inst.op, Op::Broadcast(_)))
            && has_one_user
            && depth > 0
            && args.iter().all(|&arg| is_small(arg) || is_of_pairs(kernel, usage, arg, depth - 1))
    })
}

fn reduce(r: &mut Rewriter, inst: &Inst, op: BinaryOp, axis: usize) -> Option<Value> {
    let (old, sources) = (r.old, ReadOnly(r.old));
    let (ty, count) = (old.ty(inst.results[0]), old.shape(inst.args[0])[axis]);
    let product = old.def(inst.args[0]).filter(|it| it.op == Op::Binary(BinaryOp::Mul));
    let product =
        product.filter(|_| op == BinaryOp::Add && matches!(ty.elem, ElemType::F32 | ElemType::F64));
    let step = |r: &mut Rewriter, index: Value, total: Value| {
        let operands = &product.unwrap_or(inst).args;
        let terms = Slicer::new(Slice { index, count }, &sources).values(r, operands, axis)?;
        r.b.loc = inst.loc;
        Some(match terms[..] {
            [x, y] => r.b.op(Op::Fma, &[x, y, total]),
            _ => r.b.binary(op, total, terms[0]),
        })
    };
    let identity = r.b.constant(op.identity(ty.elem)?);
    let (initial, bounds) =
        (r.b.broadcast(identity, &ty.shape), [0, count, UNROLLED].map(|it| r.b.index(it as i64)));
    // A step that is thrown away shows whether there can be any.
    step(r, bounds[0], initial)?;
    let params = r.b.open(&[Type::scalar(ElemType::I64), ty.clone()]);
    let total = (0..UNROLLED as i64).try_fold(params[1], |total, offset| {
        let offset = r.b.index(offset);
        let index = r.b.binary(BinaryOp::Add, params[0], offset);
        step(r, index, total)
    })?;
    let body = r.b.close(&[total]);
    Some(r.b.push(Op::For, &[&bounds[..], &[initial]].concat(), &[body])[0])
}
