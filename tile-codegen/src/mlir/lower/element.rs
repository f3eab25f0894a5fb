//! Computes the elements of a tile at one point, and on the way those of the fused tiles that it uses.

use super::lanes::{Lanes, Point};
use super::{Home, Lowering};
use crate::mlir::emit::Val;
use crate::mlir::plan::is_view;
use rustc_hash::FxHashSet;
use smallvec::{SmallVec, smallvec};
use tile_ir::{Id, Inst, Op, Value};

/// The axes of a shape that are longer than 1.
pub fn long_axes(shape: &[usize]) -> impl DoubleEndedIterator<Item = usize> {
    (0..shape.len()).filter(|&axis| shape[axis] > 1)
}

impl<'a, 'c> Lowering<'a, 'c> {
    /// The elements of a value that broadcast to those at a point.
    pub(super) fn element(&mut self, value: Value, point: &Point<'c>) -> Lanes<'c> {
        let point = point.within(self.e, self.shape(value));
        match self.homes[value].clone() {
            Some(Home::Scalar(val)) => return val.into(),
            Some(Home::Buffer(buffer)) => return self.get(&buffer, &point).into(),
            None => {}
        }
        let key = (self.e.block_id(), value, point);
        if !self.computed.contains_key(&key) {
            let inst = self.kernel.def(value).expect("a region's parameters have homes");
            for (&result, lanes) in inst.results.iter().zip(self.compute(inst, &key.2)) {
                self.computed.insert((key.0, result, key.2.clone()), lanes);
            }
        }
        self.computed[&key]
    }

    /// The same for several values, each with all of the point's lanes.
    pub(super) fn elements(&mut self, values: &[Value], point: &Point<'c>) -> Vec<Val<'c>> {
        let e = self.e;
        self.load_ahead(values, point);
        values.iter().map(|&value| e.splat(self.element(value, point).val, point.lanes)).collect()
    }

    /// Loads together all the runs that computing some values at a point would load one by one.
    pub(super) fn load_ahead(&mut self, values: &[Value], point: &Point<'c>) {
        let (block, mut seen, mut runs) = (self.e.block_id(), FxHashSet::default(), Vec::new());
        let mut todo = Vec::from_iter(values.iter().rev().map(|&value| (value, point.clone())));
        while let Some((value, point)) = todo.pop() {
            let key = (block, value, point.within(self.e, self.shape(value)));
            let inst = self.kernel.def(value).filter(|_| self.has_loads(value));
            let Some(inst) = inst else { continue };
            if self.computed.contains_key(&key) || !seen.insert(key.clone()) {
                continue;
            }
            let point = key.2;
            match inst.op {
                Op::Load(_) => runs.extend(self.as_run(inst, &point).map(|run| (inst, point, run))),
                // Its coordinates are new values each time, so `computed` would not have them.
                Op::Slice { .. } => {}
                _ if is_view(self.kernel, inst) => {
                    todo.push((inst.args[0], self.through_view(inst, &point)));
                }
                _ => todo.extend(inst.args.iter().rev().map(|&arg| (arg, point.clone()))),
            }
        }
        for (val, (inst, point, _)) in self.load_runs(&runs).into_iter().zip(runs) {
            self.computed.insert((block, inst.results[0], point), val.into());
        }
    }

    /// The results of an instruction that can be fused.
    pub(super) fn compute(
        &mut self,
        inst: &'a Inst,
        point: &Point<'c>,
    ) -> SmallVec<[Lanes<'c>; 1]> {
        let (e, params) = (self.e, &self.params);
        smallvec![match inst.op {
            Op::Const(constant) => e.constant(constant, 1).into(),
            Op::Param(id) => params.scalars[id.index()].into(),
            Op::Extent(id) => params.extents[id.index()].into(),
            Op::ProgramId(axis) => params.position[axis].into(),
            Op::NumPrograms(axis) => params.grid[axis].into(),
            Op::Arange(_) => Lanes::counting(e, point.coords[0], point.lanes),
            Op::Load(_) => self.load(inst, point).into(),
            Op::Map => {
                let args = self.elements(&inst.args, point);
                return self.call(inst.regions[0], &args).into_iter().map(Lanes::from).collect();
            }
            _ if inst.op.is_elementwise() => {
                let args = Vec::from_iter(inst.args.iter().map(|&arg| self.element(arg, point)));
                self.operate(&inst.op, &args)
            }
            _ if is_view(self.kernel, inst) => {
                self.element(inst.args[0], &self.through_view(inst, point))
            }
            _ => unreachable!("{:?} has no lowering", inst.op),
        }]
    }

    fn operate(&self, op: &Op, args: &[Lanes<'c>]) -> Lanes<'c> {
        let (e, x) = (self.e, args[0].val);
        Lanes::from(match *op {
            Op::Binary(op) => return args[0].apply(e, op, args[1]),
            Op::Compare(op) => return args[0].compare(e, op, args[1]),
            Op::Unary(op) => e.unary(op, x),
            Op::Fma => e.fma(x, args[1].val, args[2].val),
            Op::Select => e.select(x, args[1].val, args[2].val),
            Op::Cast(to) => e.cast(x, to),
            Op::Bitcast(to) => e.bitcast(x, to),
            Op::Approx(op) => e.approx(op, x),
            _ => unreachable!("`prepare` leaves no {op:?}"),
        })
    }

    /// For each axis of a view, the axis of its operand that it runs along, if it is longer than 1.
    pub(super) fn source_axes(&self, view: &Inst) -> Vec<(usize, usize)> {
        let (from, to) = (self.shape(view.args[0]), self.shape(view.results[0]));
        match &view.op {
            Op::Permute(order) => long_axes(to).map(|axis| (axis, order[axis])).collect(),
            Op::Reshape(_) => long_axes(to).zip(long_axes(from)).collect(),
            _ => long_axes(from).filter(|&axis| to[axis] > 1).map(|axis| (axis, axis)).collect(),
        }
    }

    /// The point of a view's operand that a point of the view shows.
    fn through_view(&self, view: &Inst, point: &Point<'c>) -> Point<'c> {
        let mut source = Point::origin(self.e, self.shape(view.args[0]).len());
        for (axis, old) in self.source_axes(view) {
            source.coords[old] = point.coords[axis];
            if axis == point.axis {
                source = source.along(old, point.lanes);
            }
        }
        if let Op::Slice { axis, start, .. } = view.op {
            source.coords[axis] = self.e.add(source.coords[axis], self.e.index(start));
        }
        source
    }
}
