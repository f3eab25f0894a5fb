//! A program's arguments: scalars, and tensors as awkward views of buffers with guard bands.

use super::Generator;
use crate::case::{Buffer, Tolerance};
use tile_ir::*;

/// Elements before and after each view.
const GUARD: usize = 32;
/// More elements than this, as a stride, need 64-bit arithmetic. No extent of real memory is as long.
const FAR: usize = 1 << 27;

/// What a tensor holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Data {
    /// Ordinary values, edge cases and random bits.
    Any,
    /// Integers from -2 to 2, and no -0.0.
    Small,
    /// Those times 1 + 3 / 4096, which TF32 must round up, and whose sums are still exact.
    Fine,
    Zero,
}

impl Generator {
    pub(super) fn constant(&mut self, elem: ElemType, data: Data) -> Constant {
        let small = self.rng.i8(-2..=2);
        let (top, dice) = (1u64 << (elem.bits() - 1), self.rng.u8(..16));
        match (data, dice) {
            (Data::Zero, _) => Constant::int(elem, 0),
            (Data::Small, _) => Constant::int(elem, small.into()),
            (Data::Fine, _) => Constant::float(elem, f64::from(small) * (1.0 + 3.0 / 4096.0)),
            _ if elem == ElemType::Bool => Constant::from_bits(elem, (dice & 1).into()),
            (_, 0) if elem.is_float() => {
                let edges = [
                    f64::NAN,
                    f64::INFINITY,
                    -f64::INFINITY,
                    0.5,
                    -2.5,
                    448.0,
                    65520.0,
                    2147483648.0,
                    -1e19,
                ];
                Constant::float(elem, self.pick(&edges))
            }
            (_, 0 | 1) => Constant::from_bits(
                elem,
                self.pick(&[0, 1, top, top - 1, top + 1, u64::MAX, elem.bits().into()]),
            ),
            (_, 2..5) => Constant::from_bits(elem, self.rng.u64(..)),
            (_, 5..11) if elem.is_float() => Constant::float(elem, self.rng.f64() * 16.0 - 8.0),
            (_, 5..8) => Constant::int(elem, self.rng.i128(-100..100)),
            _ => Constant::int(elem, self.rng.i128(-4..=8)),
        }
    }

    /// A new scalar argument.
    pub(super) fn parameter(&mut self, value: Constant) -> Value {
        let name = format!("s{}", self.scalars.len());
        self.scalars.push(value);
        let id = self.b.kernel.signature.scalars.push(ScalarParam { name, elem: value.elem });
        self.b.op(Op::Param(id), &[])
    }

    /// An `i64` that the compiler does not know: a new scalar argument, or an extent.
    pub(super) fn unknown(&mut self, value: i64) -> Value {
        if value >= 0 && self.one_in(2) {
            let dim = self.dim(value as usize);
            return self.b.op(Op::Extent(dim), &[]);
        }
        let narrow = i32::try_from(value).is_ok() && self.one_in(2);
        let scalar = self.parameter(Constant::int(
            if narrow { ElemType::I32 } else { ElemType::I64 },
            value.into(),
        ));
        self.b.cast(scalar, ElemType::I64)
    }

    /// An extent of this size: mostly one that exists, if any does.
    fn dim(&mut self, extent: usize) -> DimId {
        if let Some(at) = self
            .extents
            .iter()
            .position(|&other| other == extent as i64)
            .filter(|_| !self.one_in(4))
        {
            return DimId::new(at);
        }
        self.extents.push(extent as i64);
        self.b.kernel.signature.dims.push(format!("D{}", self.extents.len() - 1))
    }

    /// An extent for an axis on which `needed` positions are reached.
    pub(super) fn extent_near(&mut self, needed: usize) -> usize {
        match self.rng.u8(..64) {
            0 => 0,
            1..12 if needed > 2 => needed - self.rng.usize(1..=(needed / 3).min(20)),
            12..20 => needed + self.rng.usize(1..=(needed / 2).clamp(1, 5)),
            20..28 if needed > 16 => {
                needed / 16 * 16 - if needed.is_multiple_of(16) { 16 } else { 0 }
            }
            28..36 if needed > 8 => needed.next_multiple_of(16),
            _ => needed,
        }
    }

    /// A new tensor. Only one that is never written may overlap itself.
    pub(super) fn tensor(
        &mut self,
        elem: ElemType,
        shape: &[usize],
        mutable: bool,
        data: Data,
    ) -> TensorId {
        let mut order: Vec<usize> = (0..shape.len()).rev().collect();
        if self.one_in(4) {
            self.rng.shuffle(&mut order);
        }
        let tidy = self.tidy();
        if tidy {
            order.sort_by_key(|&axis| std::cmp::Reverse(axis));
        }
        let awkward = !tidy && self.one_in(3);
        let (mut strides, mut span, mut offset) = (vec![0; shape.len()], 1usize, GUARD);
        for (position, &axis) in order.iter().enumerate() {
            let stride = match self.rng.u8(..8) {
                _ if shape[axis] > FAR => 0,
                0 if awkward && !mutable => 0,
                1 if awkward && position == 0 => self.rng.usize(2..=3),
                _ if position == 0 || span == 1 => span,
                1..4 if awkward => span + self.rng.usize(1..=5),
                _ if tidy => span.next_multiple_of(16),
                4..7 if span >= 8 => span.next_multiple_of(16),
                _ => span,
            };
            let (reach, flipped) =
                (stride * shape[axis].saturating_sub(1), awkward && self.one_in(6));
            strides[axis] = if flipped { -(stride as i64) } else { stride as i64 };
            offset += if flipped { reach } else { 0 };
            span = span.max(stride + reach);
        }
        let shift = if !tidy && self.one_in(4) { self.pick(&[1, 1, 2, 3, 4, 8]) } else { 0 };
        let len = 2 * GUARD + shift + span;
        let bits = (0..len).map(|_| self.memory_bits(elem, data, mutable)).collect();
        let mut gap = 0..0;
        let two_rows = order.last().filter(|&&axis| shape[axis] == 2 && strides[axis] > 0);
        if let Some(&axis) = two_rows.filter(|_| !mutable && elem.bytes() == 1 && self.one_in(12)) {
            let second = GUARD + shift + strides[axis] as usize;
            (gap, strides[axis]) = (second..second + FAR, strides[axis] + FAR as i64);
        }
        self.buffers.push(Buffer {
            gap,
            bits,
            offset: offset + shift,
            strides,
            tolerance: Tolerance::Exact,
        });
        let axes = shape
            .iter()
            .map(
                |&side| {
                    if self.one_in(4) { Extent::Fixed(side) } else { Extent::Dim(self.dim(side)) }
                },
            )
            .collect();
        let name = format!("t{}", self.buffers.len() - 1);
        self.b.kernel.signature.tensors.push(TensorParam { name, elem, axes, mutable })
    }

    /// In memory, any byte but 0 is `true`.
    fn memory_bits(&mut self, elem: ElemType, data: Data, mutable: bool) -> u64 {
        let bits = self.constant(elem, data).bits;
        if elem == ElemType::Bool && !mutable && self.one_in(4) {
            bits * self.rng.u64(1..256)
        } else {
            bits
        }
    }
}
