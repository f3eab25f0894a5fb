//! Loads and stores. Every store goes to elements that are distinct and that no other program reaches.

use super::Generator;
use super::arguments::Data;
use crate::Tolerance;
use tile_ir::{BinaryOp::*, *};

impl Generator {
    pub(super) fn load(&mut self) {
        let (elem, shape) = (self.elem(|_| true), self.new_shape());
        let (op, args) = self.new_load(elem, &shape);
        self.emit(op, &args, &[]);
    }

    /// A load of about this shape from a new tensor.
    pub(super) fn new_load(&mut self, elem: ElemType, shape: &[usize]) -> (Op, Vec<Value>) {
        let (mut indices, mut reaches) = (Vec::new(), Vec::new());
        if shape.len() > 1 && self.one_in(5) {
            (indices, reaches) = self.distinct(shape, shape.len() - 1);
            self.shift(&mut indices, &reaches);
        } else {
            for axis in 0..shape.len() {
                let at = if self.one_in(5) { 0 } else { axis };
                indices.insert(at, self.any_index(shape, axis));
                reaches.insert(at, shape[axis]);
            }
        }
        if self.one_in(4) {
            indices.insert(0, self.program());
            reaches.insert(0, self.programs());
        }
        let mut extents: Vec<usize> =
            reaches.into_iter().map(|reach| self.extent_near(reach)).collect();
        let mutable = self.one_in(8);
        if !mutable && !shape.is_empty() && self.one_in(24) {
            // An axis that is only repeated can be longer than 32 bits count.
            let (axis, extent) = (
                self.rng.usize(..shape.len()),
                self.pick(&[1 << 31, 1 << 32, 5 << 32]) + self.rng.i64(-2..=2),
            );
            let start = self.unknown(extent - shape[axis] as i64 * 3 / 4 - 1);
            indices.push(self.span_from(start, shape, axis));
            extents.push(extent as usize);
        }
        let tensor = self.tensor(elem, &extents, mutable, Data::Any);
        (Op::Load(tensor), self.load_operands(tensor, indices, shape))
    }

    fn load_operands(
        &mut self,
        tensor: TensorId,
        mut args: Vec<Value>,
        shape: &[usize],
    ) -> Vec<Value> {
        let elem = self.b.kernel.signature.tensors[tensor].elem;
        args.push(self.mask(tensor, &args, shape));
        let fill = match self.rng.u8(..8) {
            0 => self.operand(elem, &self.b.kernel.common_shape(&args)),
            dice => {
                let fill = self.constant(elem, if dice < 3 { Data::Any } else { Data::Zero });
                self.b.constant(fill)
            }
        };
        args.push(fill);
        args
    }

    /// A hint, which may reach past either end of a row.
    pub(super) fn prefetch(&mut self) {
        let (elem, len) = (self.elem(|_| true), self.pick(&[0, 1, 100, 4096, 5000]));
        let extents = [self.programs(), len].map(|reach| self.extent_near(reach));
        let (tensor, start) =
            (self.tensor(elem, &extents, false, Data::Any), self.rng.i64(-70..70));
        let mut args = vec![self.program(), self.unknown(start)];
        args.push(self.mask(tensor, &args, &[]));
        self.emit(Op::Prefetch { tensor, len }, &args, &[]);
    }

    /// Loads of one tensor at constant offsets from each other.
    pub(super) fn stencil(&mut self) {
        let (elem, shape) = (self.elem(|elem| elem != ElemType::Bool), self.new_shape());
        let extents: Vec<usize> = shape.iter().map(|&side| self.extent_near(side)).collect();
        let (tensor, on, fill) = (
            self.tensor(elem, &extents, false, Data::Any),
            self.b.int(ElemType::Bool, 1),
            self.b.int(elem, 0),
        );
        let centre: Vec<Value> = (0..shape.len()).map(|axis| self.span(&shape, axis)).collect();
        let mut total = self.b.op(Op::Load(tensor), &[&centre[..], &[on, fill]].concat());
        for _ in 0..self.rng.usize(1..=4).min(2 * shape.len()) {
            let (mut args, axis, by) = (
                centre.clone(),
                self.rng.usize(..shape.len()),
                self.pick(&[-4, -2, -1, -1, 1, 1, 2, 4]),
            );
            args[axis] = self.with(Add, args[axis], by);
            args.extend([on, fill]);
            let neighbour = self.b.op(Op::Load(tensor), &args);
            total = self.b.binary(Sub, neighbour, total);
        }
        self.emit(Op::Cast(elem), &[total], &[]);
    }

    /// Copies a matrix with its axes swapped, now and then one too large for a single exchange.
    pub(super) fn transpose(&mut self) {
        let large = self.warps >= 4 && self.nesting() == 0 && self.one_in(3);
        let elem = self.elem(|elem| !large || elem.bytes() >= 4);
        let shape = if large {
            [self.pick(&[64, 96, 128]), 512 / elem.bytes()]
        } else {
            [(); 2].map(|()| self.side().min(32))
        };
        let (op, args) = self.new_load(elem, &shape);
        let matrix = self.b.op(op, &args);
        let matrix = self.b.broadcast(matrix, &shape);
        let turned = self.b.op(Op::Permute(Shape::from_slice(&[1, 0])), &[matrix]);
        self.observe(turned, Tolerance::Exact);
    }

    /// A new tensor that holds a tile of this shape for each program, and this program's indices into it.
    pub(super) fn output(
        &mut self,
        elem: ElemType,
        shape: &[usize],
        private: bool,
    ) -> (TensorId, Vec<Value>) {
        let rank = if self.one_in(5) {
            self.rng.usize(1..=4.min(shape.len() + 1))
        } else {
            shape.len().max(1)
        };
        let ((mut indices, mut reaches), program) = (self.distinct(shape, rank), self.program());
        if private {
            self.shift(&mut indices, &reaches);
            indices.insert(0, program);
        } else {
            let axis = self.rng.usize(..rank);
            let start = self.with(Mul, program, reaches[axis] as i64);
            indices[axis] = self.b.binary(Add, start, indices[axis]);
            reaches[axis] *= self.programs();
        }
        let mut extents: Vec<usize> =
            reaches.into_iter().map(|reach| self.extent_near(reach)).collect();
        if private {
            extents.insert(0, self.programs());
        }
        (self.tensor(elem, &extents, true, Data::Any), indices)
    }

    /// Stores a value where the comparison sees it.
    pub(super) fn observe(&mut self, value: Value, tolerance: Tolerance) {
        let (shape, private) = (self.shape_of(value), self.one_in(2));
        let (tensor, indices) = self.output(self.elem_of(value), &shape, private);
        self.buffers[tensor.index()].tolerance = tolerance;
        if private && tolerance == Tolerance::Exact {
            self.private.push(tensor);
        }
        self.write(tensor, indices, value);
    }

    /// The same, as one whole block for each program, which TMA can store.
    pub(super) fn observe_block(&mut self, value: Value) {
        let (shape, mut indices) = (self.shape_of(value), vec![self.program()]);
        indices.extend((0..shape.len()).map(|axis| self.b.positions(&shape, axis)));
        let extents = [&[self.programs()], &shape[..]].concat();
        let tensor = self.tensor(self.elem_of(value), &extents, true, Data::Any);
        self.buffers[tensor.index()].tolerance = Tolerance::Exact;
        self.write(tensor, indices, value);
    }

    fn write(&mut self, tensor: TensorId, mut args: Vec<Value>, value: Value) {
        args.extend([self.mask(tensor, &args, &self.shape_of(value)), value]);
        self.emit(Op::Store(tensor), &args, &[]);
    }

    /// A tensor that this program has a part of to itself, perhaps written before.
    pub(super) fn private_tensor(&mut self, class: impl Fn(ElemType) -> bool) -> TensorId {
        let tensors = &self.b.kernel.signature.tensors;
        let choices: Vec<_> =
            self.private.iter().copied().filter(|&tensor| class(tensors[tensor].elem)).collect();
        if !choices.is_empty() && !self.one_in(4) {
            return self.pick(&choices);
        }
        let (elem, shape) = (self.elem(class), self.new_shape());
        let (tensor, indices) = self.output(elem, &shape, true);
        self.private.push(tensor);
        if !self.one_in(3) {
            let value = self.exactly(elem, &shape);
            self.write(tensor, indices, value);
        }
        tensor
    }

    /// A shape that about covers this program's part of a private tensor, and the tensor's type.
    pub(super) fn private_part(&mut self, tensor: TensorId) -> Type {
        let TensorParam { elem, axes, .. } = &self.b.kernel.signature.tensors[tensor];
        let side = |axis: &Extent| match *axis {
            Extent::Dim(dim) => self.extents[dim.index()] as usize,
            Extent::Fixed(side) => side,
        };
        let snug = |side: usize| {
            if (side >> side.max(1).trailing_zeros()) <= 5 {
                side.max(1)
            } else {
                side.next_power_of_two()
            }
        };
        let mut ty = Type { elem: *elem, shape: axes[1..].iter().map(side).map(snug).collect() };
        while ty.count() > self.max_elements {
            let axis = self.rng.usize(..ty.shape.len());
            ty.shape[axis] = ty.shape[axis].div_ceil(2);
        }
        ty
    }

    /// This program's distinct indices into a private tensor.
    pub(super) fn private_indices(&mut self, shape: &[usize]) -> Vec<Value> {
        let (mut indices, reaches) = self.distinct(shape, shape.len());
        self.shift(&mut indices, &reaches);
        indices.insert(0, self.program());
        indices
    }

    /// A store that may overwrite what this program stored or loaded before.
    pub(super) fn store(&mut self) {
        let tensor = self.private_tensor(|_| true);
        let Type { elem, shape } = self.private_part(tensor);
        let (value, mut args) = (self.operand(elem, &shape), self.private_indices(&shape));
        args.extend([self.mask(tensor, &args, &shape), value]);
        self.emit(Op::Store(tensor), &args, &[]);
    }

    /// A load of what this program may have stored.
    pub(super) fn reload(&mut self) {
        let tensor = self.private_tensor(|_| true);
        let shape = self.private_part(tensor).shape;
        let mut indices = vec![self.program()];
        for axis in 0..shape.len() {
            indices.push(if self.one_in(2) {
                self.shuffled(&shape, axis)
            } else {
                self.any_index(&shape, axis)
            });
        }
        let args = self.load_operands(tensor, indices, &shape);
        self.emit(Op::Load(tensor), &args, &[]);
    }
}
