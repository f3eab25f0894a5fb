//! Work on long rows that start anywhere, which the compiler realigns, folds late or keeps packed.

use super::Generator;
use super::arguments::Data;
use crate::Tolerance;
use tile_ir::{BinaryOp::*, ElemType::*, *};

impl Generator {
    /// One line or a few, of 256 bytes or more, and now and then too many to hold as `f32`.
    fn rows(&mut self, elem: ElemType) -> Shape {
        let side = self.pick(&[256, 256, 320, 512, 768, 1024]) / elem.bytes();
        match self.rng.u8(..8) {
            0 if self.warps == 1 && elem.is_small_float() => [5120][..].into(),
            0..4 => [side * self.pick(&[1, 2, 4])][..].into(),
            4 => [self.pick(&[1, 2, 3, 4, 8]), side][..].into(),
            _ => [self.pick(&[1, 2, 3, 4]), side * self.pick(&[2, 4])][..].into(),
        }
    }

    /// A tensor that about holds a tile for each program. It is often as misaligned as `like`.
    fn beside(&mut self, like: TensorId, elem: ElemType, mutable: bool) -> TensorId {
        let extent = |axis: &Extent| match *axis {
            Extent::Dim(dim) => self.extents[dim.index()] as usize,
            Extent::Fixed(side) => side,
        };
        let extents: Vec<usize> =
            self.b.kernel.signature.tensors[like].axes.iter().map(extent).collect();
        let tensor = self.tensor(elem, &extents, mutable, Data::Any);
        let overlaps = self.buffers[like.index()].strides.contains(&0);
        if !overlaps && !self.one_in(4) {
            let len = self.buffers[like.index()].bits.len();
            let bits = (0..len).map(|_| self.constant(elem, Data::Any).bits).collect();
            self.buffers[tensor.index()] =
                crate::case::Buffer { bits, ..self.buffers[like.index()].clone() };
        }
        tensor
    }

    /// This program's own spans of a new tensor, which may overhang it.
    fn own_spans(
        &mut self,
        elem: ElemType,
        shape: &[usize],
        mutable: bool,
    ) -> (TensorId, Vec<Value>) {
        let mut extents: Vec<usize> = shape.iter().map(|&side| self.extent_near(side)).collect();
        let mut indices: Vec<Value> = (0..shape.len()).map(|axis| self.span(shape, axis)).collect();
        extents.insert(0, self.programs());
        indices.insert(0, self.program());
        (self.tensor(elem, &extents, mutable, Data::Any), indices)
    }

    /// A load or a store, with a mask or without.
    fn touch(&mut self, op: Op, indices: &[Value], shape: &[usize], value: Value) -> Values {
        let tensor = op.tensor().expect("it is an access");
        let mask =
            if self.one_in(3) { self.mask(tensor, indices, shape) } else { self.b.int(Bool, 1) };
        self.b.push(op, &[indices, &[mask, value]].concat(), &[])
    }

    fn any_fill(&mut self, elem: ElemType) -> Value {
        let fill = self.constant(elem, Data::Any);
        self.b.constant(fill)
    }

    /// Loads rows, works on them with their own reductions and a vector of weights, and stores them.
    pub(super) fn row_work(&mut self) {
        let elem =
            if self.one_in(2) { self.pick(&[BF16, F16]) } else { self.elem(|elem| elem != Bool) };
        let (shape, in_place) = (self.rows(elem), self.one_in(5));
        let (input, at) = self.own_spans(elem, &shape, in_place);
        let (axis, fill) = (shape.len() - 1, self.any_fill(elem));
        let loaded = self.touch(Op::Load(input), &at, &shape, fill)[0];
        let wide = if elem.is_small_float() { F32 } else { elem };
        let mut x = self.b.cast(loaded, wide);
        for _ in 0..self.rng.usize(..4) {
            let other = match self.rng.u8(..4) {
                0 => {
                    let extent = self.extent_near(shape[axis]);
                    let (weights, fill) =
                        (self.tensor(elem, &[extent], false, Data::Any), self.any_fill(elem));
                    let line = self.b.reshape(at[1 + axis], &shape[axis..]);
                    let line = self.touch(Op::Load(weights), &[line], &shape[axis..], fill)[0];
                    let line = self.b.reshape(line, &self.shape_of(at[1 + axis]));
                    self.b.cast(line, wide)
                }
                1 => {
                    let second = self.beside(input, elem, false);
                    let loaded = self.touch(Op::Load(second), &at, &shape, fill)[0];
                    self.b.cast(loaded, wide)
                }
                2 => self.b.cast(at[1 + axis], wide),
                _ => {
                    let op = if wide.is_float() { self.pick(&[Min, Max]) } else { Add };
                    self.b.reduce(op, x, axis)
                }
            };
            x = self.b.binary(Sub, x, other);
        }
        let result =
            if self.one_in(4) && !in_place { self.elem(|elem| elem != Bool) } else { elem };
        let output = if in_place { input } else { self.beside(input, result, true) };
        let x = self.b.cast(x, result);
        self.touch(Op::Store(output), &at, &shape, x);
    }

    /// Transposes a tile between tensors whose rows are both long.
    pub(super) fn long_transpose(&mut self) {
        let elem = self.elem(|elem| elem.bytes() >= 2);
        let rows =
            if self.warps >= 4 && self.one_in(3) { 128 } else { self.pick(&[8, 12, 16, 64]) };
        let shape = [self.pick(&[256, 256, 384]) / elem.bytes(), rows.min(32 * self.warps)];
        let (input, at) = self.own_spans(elem, &shape, false);
        let fill = self.any_fill(elem);
        let x = self.touch(Op::Load(input), &at, &shape, fill)[0];
        let (x, turned) = (self.b.op(Op::Permute([1, 0][..].into()), &[x]), [shape[1], shape[0]]);
        let (output, at) = self.own_spans(elem, &turned, true);
        self.touch(Op::Store(output), &at, &turned, x);
    }

    /// Folds a long axis tile by tile: into a total, or into a maximum and a sum of exponentials.
    pub(super) fn looped_fold(&mut self) {
        let online = self.one_in(3);
        let elem = if online { self.pick(&[F32, BF16]) } else { self.elem(ElemType::is_int) };
        let shape = if self.one_in(2) {
            self.rows(elem)
        } else {
            [self.side().min(32), self.side().min(32)][..].into()
        };
        let axis = if self.one_in(4) { 0 } else { shape.len() - 1 };
        let (mut extents, mut folded) = (shape.to_vec(), shape.clone());
        (extents[axis], folded[axis]) = (self.rng.usize(..3 * shape[axis]), 1);
        let tensor =
            self.tensor(elem, &extents, false, if online { Data::Small } else { Data::Any });
        let (op, lowest) =
            (self.pick(&[Add, Add, Xor, Min, Max, Or]), self.b.float(F32, f64::NEG_INFINITY));
        let initial = match online {
            true => vec![lowest, self.b.float(F32, 0.0)],
            false if self.one_in(3) => vec![self.any_fill(elem)],
            false => vec![self.b.int(elem, 0)],
        };
        let initial: Vec<Value> =
            initial.into_iter().map(|x| self.b.broadcast(x, &folded)).collect();
        let fill = if online { self.b.cast(lowest, elem) } else { self.any_fill(elem) };
        let bounds =
            [self.b.index(0), self.b.extent(tensor, axis), self.b.index(shape[axis] as i64)];
        let operands = [&bounds[..], &initial].concat();
        let types: Vec<Type> = operands[2..].iter().map(|&x| self.b.kernel.ty(x).clone()).collect();
        let region = self.region(&types, false, |g, params| {
            let mut at: Vec<Value> =
                (0..shape.len()).map(|other| g.b.positions(&shape, other)).collect();
            at[axis] = g.b.binary(Add, at[axis], params[0]);
            let x = g.touch(Op::Load(tensor), &at, &shape, fill)[0];
            if online {
                return online_step(&mut g.b, x, axis, [params[1], params[2]], lowest);
            }
            let part = g.b.reduce(op, x, axis);
            g.b.push(Op::Binary(op), &[params[1], part], &[])
        });
        for result in self.b.push(Op::For, &operands, &[region]) {
            self.observe(result, if online { Tolerance::Loose } else { Tolerance::Exact });
        }
    }
}

fn online_step(
    b: &mut Builder,
    x: Value,
    axis: usize,
    [top, total]: [Value; 2],
    lowest: Value,
) -> Values {
    let (x, zero) = (b.cast(x, F32), b.float(F32, 0.0));
    let greatest = b.reduce(Max, x, axis);
    let new_top = b.binary(Max, top, greatest);
    let is_empty = b.compare(CompareOp::Eq, new_top, lowest);
    let shift = b.select(is_empty, zero, new_top);
    let [fade, weights] = [top, x].map(|value| {
        let below = b.binary(Sub, value, shift);
        b.op(Op::Math { op: MathOp::Exp, fast: true }, &[below])
    });
    let sum = b.reduce(Add, weights, axis);
    Values::from_slice(&[new_top, b.op(Op::Fma, &[total, fade, sum])])
}
