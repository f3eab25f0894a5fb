//! Indices and masks, from the plain spans that the compiler vectorises to those that only look so.

use super::Generator;
use tile_ir::{BinaryOp::*, ElemType::*, *};

impl Generator {
    pub(super) fn programs(&self) -> usize {
        self.grid.iter().product::<u64>() as usize
    }

    /// A number for each program, from 0.
    pub(super) fn program(&mut self) -> Value {
        let mut number = self.b.op(Op::ProgramId(0), &[]);
        if self.grid[1..] != [1, 1] {
            for axis in [1, 2] {
                let [count, id] =
                    [Op::NumPrograms(axis), Op::ProgramId(axis)].map(|op| self.b.op(op, &[]));
                let scaled = self.b.binary(Mul, number, count);
                number = self.b.binary(Add, scaled, id);
            }
        }
        number
    }

    /// An `i64` scalar at which a span of this side may start: mostly near 0, now and then huge.
    pub(super) fn start(&mut self, side: usize) -> Value {
        let side = side as i64;
        let value = match self.rng.u8(..48) {
            0 => self.pick(&[
                1 << 31,
                1 << 32,
                -(1 << 32),
                i64::MIN,
                i64::MAX - side / 2,
                (1 << 31) - side / 2,
            ]),
            1..9 => self.rng.i64(-side / 2..=side / 2),
            9..13 if side > 16 => self.pick(&[16, -16, 4, 8]),
            13..19 => {
                let (program, step) = (self.program(), self.pick(&[1, (side / 4).max(1)]));
                return self.with(Mul, program, step);
            }
            19..36 if !self.counters.is_empty() => {
                let (at, step) =
                    (self.rng.usize(..self.counters.len()), self.pick(&[1, 1, (side / 4).max(1)]));
                return self.with(Mul, self.counters[at], step);
            }
            _ => 0,
        };
        if self.one_in(4) { self.unknown(value) } else { self.b.index(value) }
    }

    /// A scalar plus the positions along one axis of a shape.
    pub(super) fn span(&mut self, shape: &[usize], axis: usize) -> Value {
        let start = self.start(shape[axis]);
        self.span_from(start, shape, axis)
    }

    pub(super) fn span_from(&mut self, start: Value, shape: &[usize], axis: usize) -> Value {
        if self.one_in(2) {
            let positions = self.b.positions(shape, axis);
            return self.b.binary(Add, positions, start);
        }
        let range = self.b.op(Op::Arange(shape[axis]), &[]);
        let span = self.b.binary(Add, start, range);
        let sides: Shape =
            (0..shape.len()).map(|other| if other == axis { shape[axis] } else { 1 }).collect();
        self.b.reshape(span, &sides)
    }

    /// An index that varies along an axis, and may repeat. It mostly lies below that side.
    pub(super) fn any_index(&mut self, shape: &[usize], axis: usize) -> Value {
        let (span, side) = (self.span(shape, axis), shape[axis] as i64);
        let divisor = self.pick(&[2, 3, 4, 8, 16, 32, side]);
        match self.rng.u8(..24) {
            0 => {
                let last = self.b.index(side - 1);
                self.b.binary(Sub, last, span)
            }
            1 => self.with(Div, span, divisor),
            2 => self.with(Rem, span, divisor),
            3 => self.with(Shr, span, divisor.ilog2().into()),
            4 => {
                let mask = self.pick(&[divisor - 1, -divisor, 5]);
                self.with(And, span, mask)
            }
            5 => {
                let (centred, op) = (self.with(Sub, span, side / 2), self.pick(&[Div, Rem, Shr]));
                let rounded = self.with(op, centred, if op == Shr { 2 } else { divisor });
                self.with(Add, rounded, side / 2)
            }
            6 => {
                let (op, by) = self.pick(&[
                    (Mul, 2),
                    (Shl, 1),
                    (Xor, 1),
                    (Xor, 4),
                    (Or, 2),
                    (Min, side / 2),
                    (Max, 3),
                ]);
                self.with(op, span, by)
            }
            7 => {
                let (op, divisor) = (self.pick(&[Div, Rem]), self.unknown(divisor));
                self.b.binary(op, span, divisor)
            }
            8 => {
                // Narrow arithmetic wraps in the middle of the span.
                let (elem, shift) = (
                    self.elem(ElemType::is_int),
                    self.pick(&[0, 0, 120, 250, -3, i32::MAX as i64 - 4]),
                );
                let narrow = self.b.cast(span, elem);
                let shifted = self.with(Add, narrow, shift);
                let wide = self.b.cast(shifted, I64);
                self.with(Sub, wide, shift)
            }
            9 | 10 => self.gathered(shape, side),
            _ => span,
        }
    }

    /// An index that data decides, mostly from 0 to `side`.
    pub(super) fn gathered(&mut self, shape: &[usize], side: i64) -> Value {
        let elem = self.elem(ElemType::is_int);
        let value = self.operand(elem, shape);
        let mut index = self.b.cast(value, I64);
        if !self.one_in(3) {
            index = self.b.unary(UnaryOp::Abs, index);
        }
        if self.one_in(4) { index } else { self.with(Rem, index, side + 1) }
    }

    /// The positions along an axis, each once, in some order.
    pub(super) fn shuffled(&mut self, shape: &[usize], axis: usize) -> Value {
        let (positions, side) = (self.b.positions(shape, axis), shape[axis] as i64);
        match self.rng.u8(..12) {
            0 => {
                let last = self.b.index(side - 1);
                self.b.binary(Sub, last, positions)
            }
            1 => {
                let (factor, by) =
                    (self.pick(&[1, if side % 7 == 0 { 1 } else { 7 }]), self.rng.i64(0..=side));
                let scaled = self.with(Mul, positions, factor);
                let turned = self.with(Add, scaled, by);
                self.with(Rem, turned, side)
            }
            2 if side.count_ones() == 1 => {
                let by = self.rng.i64(0..side);
                self.with(Xor, positions, by)
            }
            _ => positions,
        }
    }

    /// `rank` indices that give each element of a tile a place of its own, and how far each reaches
    /// from 0. Several axes of the tile may share an index, as rows of some pitch.
    pub(super) fn distinct(&mut self, shape: &[usize], rank: usize) -> (Vec<Value>, Vec<usize>) {
        let mut homes: Vec<usize> =
            (0..shape.len()).map(|axis| (axis + rank).saturating_sub(shape.len())).collect();
        if self.one_in(5) {
            self.rng.shuffle(&mut homes);
        }
        let (mut indices, mut reaches) = (vec![self.b.index(0); rank], vec![1usize; rank]);
        for (axis, home) in homes.into_iter().enumerate().rev() {
            let pitch = reaches[home] + usize::from(self.one_in(8));
            let positions = self.shuffled(shape, axis);
            let term = if pitch == 1 { positions } else { self.with(Mul, positions, pitch as i64) };
            indices[home] = if self.b.kernel.constant(indices[home]).is_some() {
                term
            } else {
                self.b.binary(Add, term, indices[home])
            };
            reaches[home] = pitch * shape[axis];
        }
        (indices, reaches)
    }

    /// Moves some indices by a scalar.
    pub(super) fn shift(&mut self, indices: &mut [Value], reaches: &[usize]) {
        for (index, &reach) in indices.iter_mut().zip(reaches) {
            if reach > 1 && self.one_in(2) {
                let start = self.start(reach);
                *index = self.b.binary(Add, *index, start);
            }
        }
    }

    /// A mask for an access to a tensor, which broadcasts to its shape.
    pub(super) fn mask(&mut self, tensor: TensorId, indices: &[Value], shape: &[usize]) -> Value {
        match self.rng.u8(..12) {
            _ if self.tidy() => self.b.int(Bool, 1),
            0 => self.operand(Bool, shape),
            1..4 if !indices.is_empty() => {
                let axis = self.rng.usize(..indices.len());
                let extent = self.b.extent(tensor, axis);
                self.b.compare(CompareOp::Lt, indices[axis], extent)
            }
            4 | 5 if !shape.is_empty() => {
                let axis = self.rng.usize(..shape.len());
                let (span, limit) = (self.span(shape, axis), self.extent_near(shape[axis]) as i64);
                let limit = if self.one_in(3) { self.b.index(limit) } else { self.unknown(limit) };
                match self.pick(&[
                    CompareOp::Lt,
                    CompareOp::Lt,
                    CompareOp::Le,
                    CompareOp::Ne,
                    CompareOp::Gt,
                    CompareOp::Ge,
                ]) {
                    op @ (CompareOp::Gt | CompareOp::Ge) => self.b.compare(op, limit, span),
                    op => self.b.compare(op, span, limit),
                }
            }
            6 if self.one_in(2) => {
                let (op, a, b) = (
                    self.pick(&[And, And, Or]),
                    self.mask(tensor, indices, shape),
                    self.mask(tensor, indices, shape),
                );
                self.b.binary(op, a, b)
            }
            _ => self.b.int(Bool, 1),
        }
    }
}
