//! Recognises indices by how they are built: a start plus `Arange`, and one index beside another.

use super::usage::MAX_CHAIN;
use crate::facts::{Facts, StrideFacts};
use rustc_hash::FxHashMap;
use tile_ir::{Access, BinaryOp, Kernel, Op, Shape, Table, TensorId, Value};

/// Loads whose indices differ by constants up to this size overlap enough to share a window.
const MAX_STENCIL_REACH: u64 = 8;

/// An access that runs through memory element by element along a whole axis of its tile.
#[derive(Clone, Debug)]
pub struct Span {
    /// The axis of the tile.
    pub axis: usize,
    /// The axis of the tensor. Its stride is 1, and no other index varies along `axis`.
    pub unit: usize,
    /// These add up to the index at position 0. Each says whether it is subtracted.
    pub start: Vec<(Value, bool)>,
}

impl Span {
    pub fn of(kernel: &Kernel, facts: &Facts, access: &Access, axis: usize) -> Option<Span> {
        let varies = |value: Value, axis| kernel.shape(value).get(axis).is_some_and(|&n| n > 1);
        let mut varying =
            (0..access.indices.len()).filter(|&unit| varies(access.indices[unit], axis));
        let unit = varying.next().filter(|_| varying.next().is_none())?;
        if facts.tensors[access.tensor].strides[unit] != StrideFacts::Unit {
            return None;
        }
        Some(Span { axis, unit, start: start_of_run(kernel, access.indices[unit], axis)? })
    }
}

/// If an index counts up by one along a whole axis: the terms of its start, and whether each is
/// subtracted.
pub fn start_of_run(
    kernel: &Kernel,
    mut index: Value,
    mut along: usize,
) -> Option<Vec<(Value, bool)>> {
    let varies = |value: Value, axis| kernel.shape(value).get(axis).is_some_and(|&n| n > 1);
    let mut start = Vec::new();
    for _ in 0..MAX_CHAIN {
        let inst = kernel.def(index)?;
        index = match (&inst.op, &inst.args[..]) {
            (Op::Arange(_), _) => return Some(start),
            (Op::Binary(op @ (BinaryOp::Add | BinaryOp::Sub)), &[a, b]) if !varies(b, along) => {
                start.push((b, *op == BinaryOp::Sub));
                a
            }
            (Op::Binary(BinaryOp::Add), &[a, b]) if !varies(a, along) => {
                start.push((a, false));
                b
            }
            (Op::Broadcast(_), &[x]) if varies(x, along) => x,
            (Op::Reshape(to), &[x]) if only_axis(to).is_some() => {
                along = only_axis(kernel.shape(x))?;
                x
            }
            _ => return None,
        };
    }
    None
}

/// The one axis whose side is not 1.
pub fn only_axis(shape: &[usize]) -> Option<usize> {
    let mut axes = (0..shape.len()).filter(|&axis| shape[axis] > 1);
    axes.next().filter(|_| axes.next().is_none())
}

/// The read-only tensors of which two tiles are loaded that lie a few elements apart.
pub fn stencils(kernel: &Kernel) -> Table<TensorId, bool> {
    let mut found = Table::<TensorId, bool>::default();
    let mut last = FxHashMap::<(TensorId, Vec<(Shape, Vec<Value>)>), Vec<i64>>::default();
    kernel.walk(Kernel::BODY, &mut |_, inst| {
        let Some(access) = kernel.access(inst) else { return };
        let gives_tile = inst.results.iter().any(|&result| !kernel.ty(result).is_scalar());
        if kernel.signature.tensors[access.tensor].mutable || !gives_tile {
            return;
        }
        let parts = access.indices.iter().map(|&index| {
            let (terms, constant) = sum(kernel, index);
            ((kernel.shape(index).clone(), terms), constant)
        });
        let (key, constants): (_, Vec<i64>) = parts.unzip();
        if let Some(others) = last.insert((access.tensor, key), constants.clone()) {
            let distance = others.iter().zip(&constants).map(|(a, b)| a.abs_diff(*b)).max();
            found[access.tensor] |= (1..=MAX_STENCIL_REACH).contains(&distance.unwrap_or(0));
        }
    });
    found
}

/// An index as some terms plus a constant, whatever the shapes on the way.
fn sum(kernel: &Kernel, index: Value) -> (Vec<Value>, i64) {
    let number = |value| kernel.constant(value).map(|constant| constant.bits as i64);
    let (mut terms, mut constant, mut pending) = (Vec::new(), 0i64, vec![index]);
    for _ in 0..2 * MAX_CHAIN {
        let Some(value) = pending.pop() else { break };
        match (number(value), kernel.def(value).map(|inst| (&inst.op, &inst.args[..]))) {
            (Some(number), _) => constant = constant.wrapping_add(number),
            (_, Some((Op::Binary(BinaryOp::Add) | Op::Reshape(_) | Op::Broadcast(_), args))) => {
                pending.extend(args)
            }
            (_, Some((Op::Binary(BinaryOp::Sub), &[a, b]))) if number(b).is_some() => {
                constant = constant.wrapping_sub(number(b).unwrap_or(0));
                pending.push(a);
            }
            _ => terms.push(value),
        }
    }
    terms.extend(pending);
    terms.sort();
    (terms, constant)
}
