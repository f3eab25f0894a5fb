//! The changes of shape that are more than a view, and so need their operand in scratch memory.

use super::Lowering;
use super::lanes::Point;
use super::nest::last_axis;
use super::scratch::{Buffer, dense};
use crate::mlir::emit::Val;
use tile_ir::{CompareOp, ElemType, Inst, Value};

impl<'a, 'c> Lowering<'a, 'c> {
    /// Every home is row-major, so the result shares its operand's.
    pub(super) fn reshape(&mut self, inst: &Inst) {
        let (x, result) = (inst.args[0], inst.results[0]);
        let buffer = self.stored(x);
        self.settle(result, Buffer { strides: dense(self.shape(result)), ..buffer });
    }

    pub(super) fn concat(&mut self, inst: &Inst, axis: usize) {
        let (e, buffer, mut start) = (self.e, self.open(inst.results[0]), 0);
        for &part in &inst.args {
            let shape = self.shape(part);
            self.transfer(part, shape, last_axis(shape), &mut |this, point, val| {
                this.put(&buffer, &point.at(axis, e.add(point.coords[axis], e.index(start))), val);
            });
            start += shape[axis];
        }
        self.settle(inst.results[0], buffer);
    }

    pub(super) fn gather(&mut self, inst: &Inst, axis: usize) {
        let (e, x, result) = (self.e, inst.args[0], inst.results[0]);
        let (from, to, shape) = (self.stored(x), self.open(result), self.shape(result));
        let zero = e.int(from.memory.elem, 0);
        self.sweep(shape, last_axis(shape), &mut |this, point| {
            let (offsets, is_in) =
                this.indexed(&from, this.shape(x)[axis], axis, inst.args[1], point);
            let val = match point.lanes {
                1 => e.branch(is_in, |is_in| {
                    vec![if is_in { e.load(from.memory, offsets, 1) } else { zero }]
                })[0],
                _ => e.load_where(from.memory, offsets, is_in, zero),
            };
            this.put(&to, point, val);
        });
        self.settle(result, to);
    }

    pub(super) fn scatter(&mut self, inst: &Inst, axis: usize, add: bool) {
        let (e, base, x) = (self.e, inst.args[0], inst.args[2]);
        let to = self.open(inst.results[0]);
        self.copy(base, &to);
        self.sweep(self.shape(x), None, &mut |this, point| {
            let (offset, is_in) =
                this.indexed(&to, this.shape(base)[axis], axis, inst.args[1], point);
            let val = this.element(x, point).val;
            e.when(is_in, || {
                e.store(
                    to.memory,
                    offset,
                    if add { e.add(e.load(to.memory, offset, 1), val) } else { val },
                );
            });
        });
        self.settle(inst.results[0], to);
    }

    pub(super) fn tickets(&mut self, inst: &Inst) {
        let (e, first, result) = (self.e, inst.args[0], inst.results[0]);
        let (next, to) = (self.allocate_like(first), self.open(result));
        self.copy(first, &next);
        self.sweep(self.shape(result), None, &mut |this, point| {
            let (offset, is_in) = this.indexed(&next, this.shape(first)[0], 0, inst.args[1], point);
            let ticket = e.branch(is_in, |is_in| {
                if !is_in {
                    return vec![e.int(ElemType::I32, -1)];
                }
                let ticket = e.load(next.memory, offset, 1);
                e.store(next.memory, offset, e.add(ticket, e.int(ElemType::I32, 1)));
                vec![ticket]
            })[0];
            this.put(&to, point, ticket);
        });
        self.settle(result, to);
    }

    /// The offset in a buffer of each lane of a point, with `index` for its coordinate on one axis; and
    /// whether that is under `side`.
    fn indexed(
        &mut self,
        buffer: &Buffer<'c>,
        side: usize,
        axis: usize,
        index: Value,
        point: &Point<'c>,
    ) -> (Val<'c>, Val<'c>) {
        let (e, index) = (self.e, self.elements(&[index], point)[0]);
        let first = self.offsets(buffer, &point.at(axis, e.index(0)).along(0, 1));
        let mut offsets = e.add(first, e.mul(index, e.index(buffer.strides[axis])));
        if point.lanes > 1 && point.axis != axis {
            let stride = e.index(buffer.strides[point.axis]);
            offsets = e.add(offsets, e.mul(e.count_from(e.index(0), point.lanes), stride));
        }
        let [index, side] = [index, e.index(side)].map(|x| x.retyped(ElemType::U64));
        (offsets, e.compare(CompareOp::Lt, index, side))
    }
}
