//! Shifts and masks of a narrow unsigned element, as unpacking quantised weights makes, taken
//! straight from the word that it was loaded in.

use super::{Builder, Class, Opcode, Reg, Ty, Val};
use tile_ir::BinaryOp;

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
        let Field { word, start, bits } = self.known[reg].field?;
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

    fn shifted(&mut self, word: Reg, count: u32) -> Val {
        if count == 0 {
            word.into()
        } else {
            self.op(Opcode::Shr(Ty::U32), &[word.into(), Val::Imm(count.into())])
        }
    }
}
