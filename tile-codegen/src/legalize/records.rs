//! Stores a block of records, such as RGB pixels, as one row.
//!
//! A thread holds whole records, and a few elements fill no vector. Its vectors would lie apart from its
//! neighbours', and write half of each sector. As one row the tile passes through shared memory instead:
//!
//! ```text
//! store out[start + 0..B, 0..3]      becomes      store out[start, 0..3 * B] if that is before the last record's end
//! ```

use crate::analysis::axis;
use crate::analysis::nesting::{find_all, holds};
use crate::analysis::span::start_of_run;
use crate::facts::{Facts, StrideFacts};
use tile_ir::BinaryOp::{Add, And, Mul, Sub};
use tile_ir::{CompareOp, ElemType, Extent, Inst, Kernel, Op, Result, Rewriter, Value, Values};

/// A longer row would leave room for few blocks on a multiprocessor.
const MAX_ROW_BYTES: usize = 32 << 10;

/// The new kernel, if a store changes.
pub fn merge_records(kernel: &Kernel, facts: &Facts, threads: usize) -> Result<Option<Kernel>> {
    let has_records = |it: &StrideFacts| matches!(it, StrideFacts::Record(_));
    let has_dots = holds(kernel, Kernel::BODY, |inst| matches!(inst.op, Op::Dot(_)));
    if has_dots || !facts.tensors.iter().any(|(_, it)| it.strides.iter().any(has_records)) {
        return Ok(None);
    }
    let (axes, mut has_changed) = (axis::analyse(kernel, facts), false);
    let merged = Rewriter::run(kernel, "merge records", |r, inst, args| {
        let (start, records) = block_of_records(kernel, facts, inst)?;
        let access = kernel.access(inst)?;
        let (shape, inner) = (kernel.common_shape(access.indices), access.indices.len() - 1);
        // An aligned block starts before the tensor only if it lies wholly there.
        let run = axes[access.indices[inner - 1]].along(shape.len() - 2).aligned_run();
        (records >= threads && records >> run <= 1 && records.is_power_of_two()).then_some(())?;

        let len = shape[shape.len() - 1];
        let row = [&shape[..shape.len() - 2], &[records * len]].concat();
        let first = start.iter().fold(r.b.index(0), |sum, &(term, is_subtracted)| {
            r.b.binary(if is_subtracted { Sub } else { Add }, sum, r.get(term))
        });
        let b = &mut r.b;
        let outer = |&index: &Value| match b.kernel.shape(index).clone().split_last() {
            Some((_, sides)) => b.reshape(index, sides),
            None => index,
        };
        let mut new = Values::from_iter(args[..inner - 1].iter().map(outer));
        let end = b.extent(access.tensor, inner - 1);
        let (left, each) = (b.binary(Sub, end, first), b.index(len as i64));
        let (positions, left) = (b.positions(&row, row.len() - 1), b.binary(Mul, left, each));
        let is_inside = b.compare(CompareOp::Lt, positions, left);
        let value = b.broadcast(args[inner + 2], &shape);
        new.extend([
            first,
            positions,
            b.binary(And, is_inside, args[inner + 1]),
            b.reshape(value, &row),
        ]);
        b.kernel.signature.tensors[access.tensor].axes[inner] = Extent::Fixed(records * len);
        has_changed = true;
        Some(b.push(inst.op.clone(), &new, &[]))
    })?;
    Ok(has_changed.then_some(merged))
}

/// If a tensor's only access stores a run of whole records along its tile's last two axes: the terms of the run's
/// start, and its length.
fn block_of_records(
    kernel: &Kernel,
    facts: &Facts,
    store: &Inst,
) -> Option<(Vec<(Value, bool)>, usize)> {
    let access = kernel.access(store).filter(|_| matches!(store.op, Op::Store(_)))?;
    let (shape, tensor) =
        (kernel.common_shape(access.indices), &kernel.signature.tensors[access.tensor]);
    let ([outer @ .., records, inner], &[.., count, len]) = (access.indices, &shape[..]) else {
        return None;
    };
    let is_scalar = |value: Value| kernel.ty(value).is_scalar();
    let is_level = |&index: &Value| kernel.shape(index).iter().rev().take(2).all(|&side| side == 1);
    let start = start_of_run(kernel, *records, shape.len() - 2)?;
    let suits = facts.tensors[access.tensor].strides[outer.len()]
        == StrideFacts::Record(len.try_into().ok()?)
        && tensor.elem != ElemType::Bool
        && shape.iter().product::<usize>() * tensor.elem.bytes() <= MAX_ROW_BYTES
        && start_of_run(kernel, *inner, shape.len() - 1)?.is_empty()
        && start.iter().all(|term| is_scalar(term.0))
        && outer.iter().all(is_level)
        && is_scalar(access.mask)
        && find_all(kernel, |inst| inst.op.tensor() == Some(access.tensor)).len() == 1;
    suits.then_some((start, count))
}
