//! Integer instructions, with the IR's meaning where PTX has another or none.

use super::{Builder, Class, Opcode, Reg, Ty, Val};
use tile_ir::{BinaryOp, CompareOp, ElemType, UnaryOp};

impl Builder {
    /// The low bits of a 32-bit value, extended as `elem` extends them.
    pub fn wrap(&mut self, elem: ElemType, x: Val) -> Val {
        match (elem.bits(), x) {
            (64, _) | (32, Val::Reg(_)) => x,
            (_, Val::Imm(value)) => Val::constant(tile_ir::Constant::from_bits(elem, value as u64)),
            _ if elem.is_signed() => self.signed_field(x, 0, elem.bytes()),
            (bits, _) => self.op(Opcode::And(Ty::B32), &[x, Val::Imm((1 << bits) - 1)]),
        }
    }

    pub fn integer_unary(&mut self, op: UnaryOp, elem: ElemType, x: Val) -> Val {
        let class = Class::of(elem);
        let result = match op {
            UnaryOp::Abs if !elem.is_signed() => return x,
            UnaryOp::Abs => self.wrapping_abs(class, x),
            UnaryOp::Neg => self.op(Opcode::Neg(class.signed()), &[x]),
            UnaryOp::Not => self.op(Opcode::Not(class.bits()), &[x]),
            _ => {
                let bits = self.wrap(elem.unsigned(), x);
                let opcode = if op == UnaryOp::CountOnes { Opcode::Popc } else { Opcode::Clz };
                let count = self.op(opcode(class.bits()), &[bits]);
                return match elem.bits() {
                    64 => self.op(Opcode::Cvt(Ty::U64, Ty::U32), &[count]),
                    bits @ ..32 if op == UnaryOp::LeadingZeros => {
                        self.op(Opcode::Sub(Ty::S32), &[count, Val::Imm((32 - bits).into())])
                    }
                    _ => count,
                };
            }
        };
        self.wrap(elem, result)
    }

    pub fn integer_binary(&mut self, op: BinaryOp, elem: ElemType, a: Val, b: Val) -> Val {
        if let Some(result) = (elem.bytes() <= 4).then(|| self.of_field(op, a, b)).flatten() {
            return result;
        }
        let (class, ty) = (Class::of(elem), Ty::of(elem));
        let opcode = Opcode::binary(op, ty);
        let result = match op {
            BinaryOp::Add if elem == ElemType::I32 => return self.add_constant_last(a, b),
            BinaryOp::Max => return self.integer_max(ty, a, b),
            BinaryOp::Min | BinaryOp::And | BinaryOp::Or | BinaryOp::Xor => {
                return self.op(opcode, &[a, b]);
            }
            BinaryOp::MulHigh if elem.bits() < 32 => {
                let product = self.op(Opcode::Mul(Ty::S32), &[a, b]);
                self.op(Opcode::Shr(ty), &[product, Val::Imm(elem.bits().into())])
            }
            BinaryOp::MulHigh if elem == ElemType::U32 => self.wide_product(a, b)[1].into(),
            BinaryOp::Mul
                if elem == ElemType::U32 && self.has_computed(Opcode::MulWideUnsigned, &[a, b]) =>
            {
                self.wide_product(a, b)[0].into()
            }
            BinaryOp::Div => self.quotient(elem, a, b),
            // PTX leaves the remainder of negative numbers to the machine.
            BinaryOp::Rem => {
                let quotient = self.quotient(elem, a, b);
                let product = self.op(Opcode::Mul(ty), &[quotient, b]);
                self.op(Opcode::Sub(ty), &[a, product])
            }
            BinaryOp::Shl => {
                let count = self.shift_count(class, b);
                self.op(opcode, &[a, count])
            }
            BinaryOp::Shr => {
                let count = self.shift_count(class, b);
                return self.op(opcode, &[a, count]);
            }
            _ => self.op(opcode, &[a, b]),
        };
        self.wrap(elem, result)
    }

    /// Sums that differ only in a constant then share a register, and an address can take the constant.
    fn add_constant_last(&mut self, a: Val, b: Val) -> Val {
        let parts = |val: Val| match val {
            Val::Reg(reg) => self.known[reg].addends.map_or((val, 0), |(reg, it)| (reg.into(), it)),
            Val::Imm(constant) => (Val::Imm(0), constant as i32),
            _ => (val, 0),
        };
        let [(a, first), (b, second)] = [a, b].map(parts);
        let terms = [a, b, Val::Imm(first.wrapping_add(second).into())];
        let terms = terms.into_iter().filter(|&term| term != Val::Imm(0));
        terms.reduce(|sum, term| self.op(Opcode::Add(Ty::S32), &[sum, term])).unwrap_or(Val::Imm(0))
    }

    /// Both halves cost what the high one does, and Philox needs both.
    fn wide_product(&mut self, a: Val, b: Val) -> [Reg; 2] {
        let product = self.op(Opcode::MulWideUnsigned, &[a, b]);
        let product = self.operand(product);
        self.pure_many(Class::B32, Opcode::Mov(Ty::B64), &[product])
    }

    /// PTX takes a 32-bit count, and clamps it to the width as the IR does.
    fn shift_count(&mut self, class: Class, count: Val) -> Val {
        match count {
            Val::Imm(count) => Val::Imm((count as u64).min(64) as i64),
            _ if class == Class::B32 => count,
            _ => self.op(Opcode::CvtSat(Ty::U32, Ty::U64), &[count]),
        }
    }

    /// Never divides by 0 or -1, whose results PTX does not define for every dividend.
    fn quotient(&mut self, elem: ElemType, a: Val, b: Val) -> Val {
        let (ty, bits) = (Ty::of(elem), Class::of(elem).bits_type());
        let zero = self.integer_compare(CompareOp::Eq, elem, b, Val::Imm(0));
        let minus_one = if elem.is_signed() {
            self.integer_compare(CompareOp::Eq, elem, b, Val::Imm(-1))
        } else {
            Val::FALSE
        };
        let special = self.or(zero, minus_one);
        let divisor = self.select(bits, special, Val::Imm(1), b);
        let quotient = self.op(Opcode::Div(ty), &[a, divisor]);
        let negated = self.op(Opcode::Sub(ty), &[Val::Imm(0), a]);
        let quotient = self.select(bits, minus_one, negated, quotient);
        self.select(bits, zero, Val::Imm(0), quotient)
    }

    pub fn integer_compare(&mut self, op: CompareOp, elem: ElemType, a: Val, b: Val) -> Val {
        match (op, a, b) {
            (CompareOp::Eq, Val::Imm(a), Val::Imm(b)) => Val::Imm((a == b).into()),
            _ => self.op(Opcode::Setp(op, Ty::of(elem)), &[a, b]),
        }
    }
}
