//! Loops over tiles, a vector at a time.
//!
//! Where a tile is read along one axis and written along another, squares of it turn in registers.

use super::element::long_axes;
use super::lanes::Point;
use super::scratch::{Buffer, dense};
use super::{Home, Lowering};
use crate::mlir::emit::Val;
use crate::mlir::plan::is_view;
use tile_ir::{Inst, Op, Shape, Value};

/// A larger square is little faster, and its code is several times as long.
const MAX_SQUARE: usize = 8;

/// A step that loads takes this many vectors, which share its tests of bounds, if its row has room for
/// two such steps.
const VECTORS_PER_TEST: usize = 2;

/// What a loop does at each point.
type Visit<'v, 'a, 'c> = &'v mut dyn FnMut(&mut Lowering<'a, 'c>, &Point<'c>);
/// What takes the elements at each point.
type Sink<'v, 'a, 'c> = &'v mut dyn FnMut(&mut Lowering<'a, 'c>, &Point<'c>, Val<'c>);

/// The axis along which a row-major tile's elements are adjacent.
pub fn last_axis(shape: &[usize]) -> Option<usize> {
    long_axes(shape).next_back()
}

/// A shape with one side of 1.
pub fn without(shape: &[usize], axis: usize) -> Shape {
    let mut shape = Shape::from_slice(shape);
    shape[axis] = 1;
    shape
}

impl<'a, 'c> Lowering<'a, 'c> {
    /// Visits each element of a shape once: in vectors along an axis, or else one by one in order.
    pub(super) fn sweep(&mut self, shape: &[usize], axis: Option<usize>, visit: Visit<'_, 'a, 'c>) {
        self.sweep_by(self.e.vectors.lanes(), shape, axis, visit);
    }

    fn sweep_by(
        &mut self,
        width: usize,
        shape: &[usize],
        axis: Option<usize>,
        visit: Visit<'_, 'a, 'c>,
    ) {
        let (e, origin) = (self.e, Point::origin(self.e, shape.len()));
        let Some(axis) = axis else { return self.loops(shape, 0, &origin, visit) };
        self.loops(&without(shape, axis), 0, &origin, &mut |this, row| {
            e.pieces(shape[axis], width, |start, lanes| {
                visit(this, &row.at(axis, start).along(axis, lanes));
            });
        });
    }

    fn loops(&mut self, shape: &[usize], axis: usize, point: &Point<'c>, visit: Visit<'_, 'a, 'c>) {
        let Some(&side) = shape.get(axis) else { return visit(self, point) };
        self.e.each(0..side, 1, |coord| self.loops(shape, axis + 1, &point.at(axis, coord), visit));
    }

    /// The axis along which a tile is cheapest to read, if it reads memory.
    pub(super) fn grain(&self, value: Value) -> Option<usize> {
        match self.homes[value] {
            Some(_) => last_axis(self.shape(value)),
            None => self.grains[value],
        }
    }

    /// Notes how an instruction that is computed element by element reads memory.
    pub(super) fn note_fused(&mut self, inst: &Inst) {
        let shape = self.shape(inst.results[0]);
        let grain = if let Op::Load(_) = inst.op {
            self.access_grain(inst)
        } else if is_view(self.kernel, inst) {
            let old = self.grain(inst.args[0]);
            self.source_axes(inst).into_iter().find(|axes| Some(axes.1) == old).map(|axes| axes.0)
        } else {
            let whole = inst.args.iter().filter(|&&arg| self.shape(arg) == shape);
            whole.filter_map(|&arg| self.grain(arg)).max()
        };
        let has_loads =
            matches!(inst.op, Op::Load(_)) || inst.args.iter().any(|&arg| self.has_loads(arg));
        for &result in &inst.results {
            (self.grains[result], self.loads[result]) = (grain, has_loads);
        }
    }

    /// Whether computing a tile's elements loads from a tensor.
    pub(super) fn has_loads(&self, value: Value) -> bool {
        self.homes[value].is_none() && self.loads[value]
    }

    /// Computes an instruction that could be fused, and is not.
    pub(super) fn keep(&mut self, inst: &'a Inst) {
        let (results, shape) = (&inst.results[..], self.shape(inst.results[0]));
        if self.is_single(results[0]) {
            let lanes = self.compute(inst, &Point::origin(self.e, shape.len()));
            return self.bind(results, &Vec::from_iter(lanes.iter().map(|lanes| lanes.val)));
        }
        self.note_fused(inst);
        self.fill_results(inst, |this, buffers| match buffers {
            [buffer] => this.copy(results[0], buffer),
            _ => this.sweep(shape, last_axis(shape), &mut |this, point| {
                let vals = this.elements(results, point);
                this.put_each(buffers, point, &vals);
            }),
        });
    }

    /// Writes a tile to a buffer whose last axis is contiguous, unless it is there.
    pub(super) fn copy(&mut self, value: Value, to: &Buffer<'c>) {
        self.scratch.touch(to);
        if !matches!(&self.homes[value], Some(Home::Buffer(home)) if home == to) {
            let shape = self.shape(value);
            self.transfer(value, shape, last_axis(shape), &mut |this, point, val| {
                this.put(to, point, val)
            });
        }
    }

    /// A row-major buffer that holds a tile: its home, or else a new one.
    pub(super) fn stored(&mut self, value: Value) -> Buffer<'c> {
        if let Some(Home::Buffer(buffer)) = &self.homes[value] {
            return buffer.clone();
        }
        let buffer = self.allocate_like(value);
        self.copy(value, &buffer);
        buffer
    }

    /// Gives `sink` the elements of a value that broadcasts to a shape, in vectors along an axis.
    pub(super) fn transfer(
        &mut self,
        value: Value,
        shape: &[usize],
        axis: Option<usize>,
        sink: Sink<'_, 'a, 'c>,
    ) {
        let side = self.e.vectors.lanes().min(MAX_SQUARE);
        if let Some((grain, axis)) = self.grain(value).zip(axis)
            && grain != axis
            && self.shape(value) == shape
            && shape[grain].is_multiple_of(side)
            && shape[axis].is_multiple_of(side)
        {
            return self.transfer_turned(value, [grain, axis], side, sink);
        }
        let (lanes, wide) = (self.e.vectors.lanes(), VECTORS_PER_TEST * self.e.vectors.lanes());
        let is_wide = self.has_loads(value) && axis.is_some_and(|axis| shape[axis] >= 2 * wide);
        self.sweep_by(if is_wide { wide } else { lanes }, shape, axis, &mut |this, point| {
            this.load_ahead(&[value], point);
            let val = this.element(value, point).val;
            sink(this, point, val);
        });
    }

    fn transfer_turned(
        &mut self,
        value: Value,
        [grain, axis]: [usize; 2],
        side: usize,
        sink: Sink<'_, 'a, 'c>,
    ) {
        let (e, shape) = (self.e, self.shape(value));
        // A square reads several rows, and would repeat the code of a computation for each.
        let staged = (!self.is_in_scratch(value)).then(|| {
            let mut strides = Shape::from_iter(
                dense(&without(shape, grain)).iter().map(|stride| stride * shape[grain]),
            );
            strides[grain] = 1;
            let buffer = self.allocate(self.kernel.elem(value), shape, strides);
            self.transfer(value, shape, Some(grain), &mut |this, point, val| {
                this.put(&buffer, point, val)
            });
            buffer
        });
        self.sweep(&without(&without(shape, grain), axis), None, &mut |this, point| {
            e.each(0..shape[grain], side, |row| {
                e.each(0..shape[axis], side, |column| {
                    let corner = point.at(grain, row).at(axis, column);
                    let rows = (0..side).map(|step| {
                        let point =
                            corner.at(axis, e.add(column, e.index(step))).along(grain, side);
                        match &staged {
                            Some(buffer) => this.get(buffer, &point),
                            None => e.splat(this.element(value, &point).val, side),
                        }
                    });
                    for (step, val) in e.transpose(rows.collect()).into_iter().enumerate() {
                        sink(
                            this,
                            &corner.at(grain, e.add(row, e.index(step))).along(axis, side),
                            val,
                        );
                    }
                });
            });
        });
    }

    /// Whether a tile is in scratch memory, or is a view of one that is.
    fn is_in_scratch(&self, value: Value) -> bool {
        let view = self.kernel.def(value).filter(|inst| is_view(self.kernel, inst));
        self.homes[value].is_some() || view.is_some_and(|view| self.is_in_scratch(view.args[0]))
    }
}
