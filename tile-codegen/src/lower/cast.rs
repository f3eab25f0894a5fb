//! Casts, with the meaning of Rust's `as`, and moves between types of one size.

use super::Lowerer;
use crate::analysis::range::Range;
use crate::thread::{Class, Opcode, Reg, Rounding, Ty, Val};
use tile_ir::ElemType::{self, *};
use tile_ir::{BinaryOp, CompareOp, Constant};

impl Class {
    /// The narrowest register that holds a type's bits.
    pub(super) fn of_raw(elem: ElemType) -> Class {
        if elem != Bool && elem.bytes() <= 2 { Class::B16 } else { Class::of(elem) }
    }
}

impl Lowerer<'_> {
    pub(super) fn cast(&mut self, x: Val, from: ElemType, to: ElemType) -> Val {
        match (from, to) {
            _ if from == to => x,
            (Bool, _) => self.b.select(to, x, Val::constant(Constant::int(to, 1)), Val::Imm(0)),
            _ if from.is_small_float() => {
                let wide = self.widen(x, from);
                self.cast(wide, F32, to)
            }
            (_, Bool) => self.compare(CompareOp::Ne, from, x, Val::Imm(0)),
            _ if to.is_small_float() => {
                let wide = self.cast(x, from, F32);
                self.round(wide, to)
            }
            (F32, F64) => self.convert_reg(None, x, from, to),
            (F64, F32) => self.convert_reg(Some(Rounding::NearestEven), x, from, to),
            (F32 | F64, _) => self.truncate(x, from, to),
            (I64, F32 | F64) if self.b.range(x).within(Range::I32) => {
                let low = self.b.narrow(x);
                self.cast(low, I32, to)
            }
            (_, F32) if from.bytes() <= 4 => {
                let number = self.convert_reg(Some(Rounding::NearestEven), x, from, to);
                self.b.note_converted(number, x);
                number
            }
            (_, F32 | F64) => self.convert_reg(Some(Rounding::NearestEven), x, from, to),
            _ => self.resize(x, from, to),
        }
    }

    fn convert_reg(
        &mut self,
        rounding: Option<Rounding>,
        x: Val,
        from: ElemType,
        to: ElemType,
    ) -> Val {
        let source = self.b.reg(x, Class::of(from));
        let (to, from) = (Ty::of(to), Ty::of(from));
        let opcode =
            rounding.map_or(Opcode::Cvt(to, from), |mode| Opcode::CvtRound(mode, to, from));
        self.b.pure(opcode, &[source.into()]).into()
    }

    /// From one integer type to another.
    fn resize(&mut self, x: Val, from: ElemType, to: ElemType) -> Val {
        let keeps_value =
            to.int_range().0 <= from.int_range().0 && from.int_range().1 <= to.int_range().1;
        match (x, from.bytes() == 8, to) {
            (Val::Imm(value), ..) => Val::constant(Constant::from_bits(to, value as u64)),
            (_, _, U64) => {
                let index = self.cast(x, from, I64);
                self.b.reg(index, Class::B64).into()
            }
            (_, true, I64) => x,
            (_, false, I64) if from == U32 => {
                let wide = self.convert_reg(None, x, from, U64);
                let align = self.b.align(x);
                self.b.described(wide, Range::of_type(from), align)
            }
            (_, false, I64) => self.b.described(x, Range::of_type(from), 0),
            (_, true, _) => {
                let low = self.b.narrow(x);
                self.b.wrap(to, low)
            }
            _ if keeps_value => x,
            _ => self.b.wrap(to, x),
        }
    }

    /// From `f32` or `f64` to an integer: it saturates, and NaN gives 0.
    fn truncate(&mut self, x: Val, from: ElemType, to: ElemType) -> Val {
        let mut result = self.convert_reg(Some(Rounding::Trunc), x, from, to);
        // In these cases PTX turns NaN into the top bit alone.
        if from == F64 || to.bytes() == 8 {
            let is_number = self.compare(CompareOp::Eq, from, x, x);
            result = self.b.select(to, is_number, result, Val::Imm(0));
        }
        if to.bytes() < 4 {
            let (least, most) = to.int_range();
            result = self.b.integer_binary(BinaryOp::Min, to, result, Val::Imm(most as i64));
            result = self.b.integer_binary(BinaryOp::Max, to, result, Val::Imm(least as i64));
        }
        result
    }

    /// From a small float to `f32`.
    fn widen(&mut self, x: Val, from: ElemType) -> Val {
        match from {
            BF16 => self.b.widen_bf16(x),
            F16 => self.convert_reg(None, x, F16, F32),
            _ => {
                let pair = self.raw_bits(x, from);
                let opcode = Opcode::CvtRound(Rounding::NearestEven, Ty::F16x2, Ty::of_pair(from));
                let halves = self.b.pure(opcode, &[pair.into()]);
                let half = self.b.unpack(F16, &[halves], 1)[0];
                self.widen(half, F16)
            }
        }
    }

    /// From `f32` to a small float.
    fn round(&mut self, x: Val, to: ElemType) -> Val {
        let ampere = self.plan.target.has_ampere();
        match to {
            BF16 if !ampere => {
                // Adding just under half a unit, and the last kept bit, rounds ties to even.
                let odd = self.b.op(Opcode::Bfe, &[x, Val::Imm(16), Val::Imm(1)]);
                let raised = [odd, Val::Imm(0x7FFF)]
                    .into_iter()
                    .fold(x, |sum, term| self.b.integer_binary(BinaryOp::Add, U32, sum, term));
                let is_number = self.compare(CompareOp::Eq, F32, x, x);
                let word = self.b.select(U32, is_number, raised, Val::Imm(0x7FFF_0000));
                let word = self.b.reg(word, Class::B32);
                self.b.unpack(BF16, &[word], 2)[1]
            }
            F16 | BF16 => self.b.round_to_half(to, x, ampere),
            _ => self.b.round_to_byte(to, x),
        }
    }

    pub(super) fn bitcast(&mut self, x: Val, from: ElemType, to: ElemType) -> Val {
        match (x, Class::of(from), Class::of(to)) {
            (Val::Imm(bits), ..) => Val::constant(Constant::from_bits(to, bits as u64)),
            (_, Class::B64, _) => self.b.reg(x, Class::B64).into(),
            (_, Class::B32, Class::B32) => self.b.wrap(to, x),
            _ => {
                let raw = self.raw_bits(x, from);
                self.typed_bits(raw, to)
            }
        }
    }

    /// An element in a register of [`Class::of_raw`].
    pub(super) fn raw_bits(&mut self, x: Val, elem: ElemType) -> Reg {
        let reg = self.b.reg(x, Class::of(elem));
        if Class::of_raw(elem) == Class::of(elem) {
            reg
        } else {
            self.b.pure(Opcode::Cvt(Ty::U16, Ty::U32), &[reg.into()])
        }
    }

    /// The element in a register of [`Class::of_raw`].
    pub(super) fn typed_bits(&mut self, raw: Reg, elem: ElemType) -> Val {
        if Class::of_raw(elem) == Class::of(elem) {
            return raw.into();
        }
        let word = self.b.op(Opcode::Cvt(Ty::U32, Ty::U16), &[raw.into()]);
        if elem == U16 { word } else { self.b.wrap(elem, word) }
    }
}
