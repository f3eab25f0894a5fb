//! Shifts and masks of a narrow unsigned element, as unpacking quantised weights makes, taken
//! straight from the word that it was loaded in.

use super::{Builder, Class, Opcode, Reg, Ty, Val};
use tile_ir::{BinaryOp, Constant, ElemType};

/// The truth table of `lop3` for `a & b | c`.
const AND_OR: i64 = 0xF0 & 0xCC | 0xAA;

/// Some bits of a word, with zeros above them.
#[derive(Clone, Copy)]
pub(super) struct Field {
    pub word: Reg,
    pub start: u32,
    pub bits: u32,
}

impl Builder {
    /// `a op b`, if `a` is a field and `b` a constant that keeps it one, or adds bits to it.
    pub(super) fn of_field(&mut self, op: BinaryOp, a: Val, b: Val) -> Option<Val> {
        let (Val::Reg(reg), Val::Imm(constant)) = (a, b) else { return None };
        let whole = (op == BinaryOp::And).then_some(Field { word: reg, start: 0, bits: 32 });
        let Field { word, start, bits } = self.known[reg].field.or(whole)?;
        let (start, bits) = match (op, u32::try_from(constant).ok()?) {
            (BinaryOp::And, mask) if mask != 0 && mask.checked_add(1)?.is_power_of_two() => {
                (start, bits.min(mask.count_ones()))
            }
            (BinaryOp::Shr, count) if count < bits => (start + count, bits - count),
            (BinaryOp::Or, _) => {
                let shifted = self.shifted(word, start);
                let args = [shifted, Val::Imm((1 << bits) - 1), b, Val::Imm(AND_OR)];
                return Some(self.op(Opcode::Lop3, &args));
            }
            _ => return None,
        };
        let shifted = self.shifted(word, start);
        let result = self.op(Opcode::And(Ty::B32), &[shifted, Val::Imm((1 << bits) - 1)]);
        let reg = self.reg(result, Class::B32);
        self.known[reg].field = Some(Field { word, start, bits });
        Some(result)
    }

    /// Notes that an `f32` is the value of an integer.
    pub fn note_converted(&mut self, number: Val, integer: Val) {
        if let (Val::Reg(number), Val::Reg(integer)) = (number, integer) {
            self.known[number].converted = self.known[integer].field;
        }
    }

    /// Two `f32` as a pair of `elem`, if they are fields that its mantissa holds. Such a field at the end of
    /// the mantissa of a power of two adds its value to that, which is quicker than any conversion.
    pub(super) fn pair_of_fields(&mut self, elem: ElemType, numbers: [Reg; 2]) -> Option<Val> {
        let [low, high] = [self.known[numbers[0]].converted?, self.known[numbers[1]].converted?];
        let mantissa_bits = if elem == ElemType::F16 { 10 } else { 7 };
        if low.bits.max(high.bits) > mantissa_bits {
            return None;
        }
        let both = if low.word == high.word && high.start == low.start + 16 {
            self.shifted(low.word, low.start)
        } else {
            // Each digit of the selector names a byte. The mask clears those that are too many.
            let [a, b] = [low, high].map(|field| self.shifted(field.word, field.start % 8));
            let [first, second] = [low.start / 8, high.start / 8 + 4].map(i64::from);
            let bytes = |byte: i64| byte | ((byte + 1) % 8) << 4;
            self.op(Opcode::Prmt, &[a, b, Val::Imm(bytes(first) | bytes(second) << 8)])
        };
        let twice = |number: f64| Constant::float(elem, number).bits as i64 * 0x1_0001;
        let (mask, power) =
            (((1 << high.bits) - 1) << 16 | ((1 << low.bits) - 1), f64::from(1 << mantissa_bits));
        let raised = self
            .op(Opcode::Lop3, &[both, Val::Imm(mask), Val::Imm(twice(power)), Val::Imm(AND_OR)]);
        let [one, lowered] =
            [1.0, -power].map(|it| self.reg(Val::Imm(twice(it)), Class::B32).into());
        Some(self.op(Opcode::Fma(Ty::of_pair(elem)), &[raised, one, lowered]))
    }

    fn shifted(&mut self, word: Reg, count: u32) -> Val {
        if count == 0 {
            word.into()
        } else {
            self.op(Opcode::Shr(Ty::U32), &[word.into(), Val::Imm(count.into())])
        }
    }
}
