//! Quotients of many elements by a few numbers, such as one for each row. They have a short form, with the
//! same bits, that a warp takes where all its numbers allow.

use super::Lowerer;
use super::elementwise::Row;
use crate::path::Path;
use crate::thread::{Class, Node, Opcode, Reg, Ty, Val, Vote};
use tile_ir::CompareOp;
use tile_ir::ElemType::{F32, U32};

/// Each divisor must serve this many of a thread's elements.
const MIN_SHARERS_OF_DIVISOR: usize = 8;
/// Between this and its inverse, no step of a quotient overflows or goes subnormal.
const TAME: f32 = (1u64 << 50) as f32;

pub(super) fn number(value: f32) -> Val {
    Val::Imm(value.to_bits().into())
}

/// The different values of one operand, if each is a register that enough rows share.
pub(super) fn shared(rows: &[Row], operand: usize, sharers: usize) -> Option<Vec<Val>> {
    let mut found = Vec::new();
    for val in rows.iter().map(|row| row[operand]) {
        if !found.contains(&val) {
            found.push(val);
            (matches!(val, Val::Reg(_)) && found.len() * sharers <= rows.len()).then_some(())?;
        }
    }
    Some(found)
}

impl Lowerer<'_> {
    /// Correctly rounded quotients from one correctly rounded reciprocal for each divisor: the
    /// product by it, corrected once by the exact remainder. `div.rn` has a branch for each.
    pub(super) fn divide_by_shared(&mut self, rows: &[Row]) -> Option<Vec<Val>> {
        let divisors = shared(rows, 1, MIN_SHARERS_OF_DIVISOR)?;
        rows.iter().all(|row| matches!(row[0], Val::Reg(_))).then_some(())?;
        self.report.took(Path::SharedDivisor);
        // The sum bounds the greatest, and adding has twice the rate of comparing.
        let (mut total, mut least) = (number(0.0), Val::Imm(-1));
        for row in rows {
            let size = self.float(Opcode::Abs(Ty::F32), &[row[0]]);
            total = self.float(Opcode::Add(Ty::F32), &[total, size]);
            // Without its sign and less one, a zero is the greatest of all. It needs no long form.
            let key = self.b.op(Opcode::Mad(Ty::S32), &[row[0], Val::Imm(2), Val::Imm(-1)]);
            least = self.b.op(Opcode::Min(Ty::U32), &[least, key]);
        }
        let limit = Val::Imm(2 * i64::from((1.0 / TAME).to_bits()));
        let mut is_tame = self.b.integer_compare(CompareOp::Ge, U32, least, limit);
        let above = divisors.iter().map(|&divisor| (CompareOp::Ge, divisor, 1.0 / TAME));
        let below = divisors.iter().chain([&total]).map(|&val| (CompareOp::Le, val, TAME));
        for (op, val, limit) in above.chain(below) {
            let holds = self.compare(op, F32, val, number(limit));
            is_tame = self.b.and(is_tame, holds);
        }
        let condition = self.b.vote(Vote::All, is_tame);

        let regs: Vec<Reg> = rows.iter().map(|_| self.b.fresh(Class::B32)).collect();
        let [then, otherwise] = [true, false].map(|is_short| {
            self.b.open_cold();
            let divide = |row: &Row| match is_short {
                true => self.short_quotient(row[0], row[1]),
                false => self.float(Opcode::Div(Ty::F32), row),
            };
            let quotients: Vec<Val> = rows.iter().map(divide).collect();
            self.b.assign(&regs, &quotients);
            self.b.close()
        });
        self.b.push(Node::If { condition, then, otherwise });
        Some(regs.into_iter().map(Val::Reg).collect())
    }

    /// These signs keep that of a zero, since the divisor is positive.
    fn short_quotient(&mut self, x: Val, divisor: Val) -> Val {
        let inverse = self.float(Opcode::Div(Ty::F32), &[number(1.0), divisor]);
        let [minus_x, minus_inverse] =
            [x, inverse].map(|val| self.float(Opcode::Neg(Ty::F32), &[val]));
        let estimate = self.float(Opcode::Mul(Ty::F32), &[x, inverse]);
        let excess = self.float(Opcode::Fma(Ty::F32), &[estimate, divisor, minus_x]);
        self.float(Opcode::Fma(Ty::F32), &[excess, minus_inverse, estimate])
    }
}
