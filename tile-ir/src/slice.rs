//! Computes a slice of a value from slices of what it is computed from, so that the whole never exists.

use crate::{BinaryOp, Builder, Inst, Op, Rewriter, Shape, TensorId, Value, Values};
use rustc_hash::FxHashMap;

/// One of `count` equal runs along an axis.
#[derive(Clone, Copy)]
pub struct Slice {
    /// Which: an `i64` scalar of the new kernel.
    pub index: Value,
    /// It divides the axis.
    pub count: usize,
}

impl Slice {
    /// Its positions on an axis of this side.
    pub fn positions(self, b: &mut Builder, side: usize) -> Value {
        let len = b.index((side / self.count) as i64);
        let start = b.binary(BinaryOp::Mul, self.index, len);
        let offsets = b.op(Op::Arange(side / self.count), &[]);
        b.binary(BinaryOp::Add, start, offsets)
    }

    /// Its shape.
    pub fn shape(self, whole: &[usize], axis: usize) -> Shape {
        let mut shape = Shape::from_slice(whole);
        shape[axis] /= self.count;
        shape
    }
}

/// Where slices may come from. Values and instructions are those of the old kernel.
pub trait Sources {
    /// Whether a load may be made again, for each slice.
    fn may_load(&self, tensor: TensorId) -> bool;

    /// Whether the new kernel has all of a value.
    fn has_whole(&self, _: Value) -> bool {
        true
    }

    /// The slice of a value that is not to be computed from its operands.
    fn provide(&self, _: &mut Builder, _: Value, _axis: usize) -> Option<Value> {
        None
    }

    /// What stands for an instruction inside a closure.
    fn replace(&self, _: &Inst) -> Option<Values> {
        None
    }
}

/// Writes one slice of values, each once.
pub struct Slicer<'s> {
    slice: Slice,
    sources: &'s dyn Sources,
    sliced: FxHashMap<(Value, usize), Option<Value>>,
}

impl<'s> Slicer<'s> {
    /// For this slice.
    pub fn new(slice: Slice, sources: &'s dyn Sources) -> Self {
        Slicer { slice, sources, sliced: FxHashMap::default() }
    }

    /// The slice of each value, or all of one that broadcasts along the axis. `None` if some element would
    /// need more than its own slice, and then dead code is left.
    pub fn values(&mut self, r: &mut Rewriter, values: &[Value], axis: usize) -> Option<Values> {
        values.iter().map(|&value| self.value(r, value, axis)).collect()
    }

    fn value(&mut self, r: &mut Rewriter, value: Value, axis: usize) -> Option<Value> {
        if r.old.shape(value).get(axis).is_none_or(|&side| side == 1) {
            return self.sources.has_whole(value).then(|| r.get(value));
        } else if let Some(&known) = self.sliced.get(&(value, axis)) {
            return known;
        }
        let sliced =
            self.sources.provide(&mut r.b, value, axis).or_else(|| self.result(r, value, axis));
        self.sliced.insert((value, axis), sliced);
        sliced
    }

    fn result(&mut self, r: &mut Rewriter, value: Value, axis: usize) -> Option<Value> {
        let (old, inst) = (r.old, r.old.def(value)?);
        let (whole, shape) = (old.shape(value), self.slice.shape(old.shape(value), axis));
        let (op, from) = match inst.op {
            Op::Arange(side) => return Some(self.slice.positions(&mut r.b, side)),
            Op::Broadcast(_) => (Op::Broadcast(shape), axis),
            Op::Permute(ref order) => (inst.op.clone(), order[axis]),
            Op::Reshape(_) => {
                (Op::Reshape(shape), same_axis(whole, axis, old.shape(inst.args[0]))?)
            }
            Op::Reduce { axis: along, .. } | Op::Scan { axis: along, .. } if along != axis => {
                (inst.op.clone(), axis)
            }
            Op::Load(tensor) if self.sources.may_load(tensor) => (inst.op.clone(), axis),
            _ if inst.op.is_elementwise() => (inst.op.clone(), axis),
            _ => return None,
        };
        let (args, inst) = (self.values(r, &inst.args, from)?, Inst { op, ..inst.clone() });
        let results = r.copy(&inst, &args, &mut |_, it, _| self.sources.replace(it));
        Some(results[inst.results.iter().position(|&result| result == value)?])
    }
}

/// The axis of `other` that a reshape leaves as it is, and makes this one.
fn same_axis(shape: &[usize], axis: usize, other: &[usize]) -> Option<usize> {
    let before = |shape: &[usize], axis: usize| shape[..axis].iter().product::<usize>();
    (0..other.len())
        .find(|&at| other[at] == shape[axis] && before(other, at) == before(shape, axis))
}
