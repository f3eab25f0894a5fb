//! Integer instructions, with the IR's meaning where PTX has another or none.

use super::{Builder, Class, Val};
use tile_ir::{BinaryOp, CompareOp, ElemType, UnaryOp};

/// The PTX type of the register in which an integer, `f32` or `f64` is computed.
pub fn type_suffix(elem: ElemType) -> &'static str {
    match (elem, Class::of(elem) == Class::B64) {
        (ElemType::F32, _) => "f32",
        (ElemType::F64, _) => "f64",
        (_, wide) if elem.is_signed() => ["s32", "s64"][usize::from(wide)],
        (_, wide) => ["u32", "u64"][usize::from(wide)],
    }
}

impl Builder {
    /// The low bits of a 32-bit value, extended as `elem` extends them.
    pub fn wrap(&mut self, elem: ElemType, x: Val) -> Val {
        match (elem.bits(), x) {
            (64, _) | (32, Val::Reg(_)) => x,
            (_, Val::Imm(value)) => Val::constant(tile_ir::Constant::from_bits(elem, value as u64)),
            _ if elem.is_signed() => self.signed_field(x, 0, elem.bytes()),
            (bits, _) => self.op(Class::B32, "and.b32", &[x, Val::Imm((1 << bits) - 1)]),
        }
    }

    /// Some bytes of a word, sign-extended. Not by `bfe.s32`: ptxas folds that into a following
    /// unsigned conversion to float, which then comes out negative.
    pub(super) fn signed_field(&mut self, word: Val, byte: usize, size: usize) -> Val {
        // Each digit of the selector names a byte, and with 8 added, that byte's sign.
        let digit = |at: usize| if at < size { byte + at } else { byte + size - 1 + 8 };
        let selector = (0..4).map(|at| digit(at) << (4 * at)).sum::<usize>();
        self.op(Class::B32, "prmt.b32", &[word, Val::Imm(0), Val::Imm(selector as i64)])
    }

    pub fn integer_unary(&mut self, op: UnaryOp, elem: ElemType, x: Val) -> Val {
        let class = Class::of(elem);
        let width = if class == Class::B64 { 64 } else { 32 };
        let result = match op {
            UnaryOp::Abs if !elem.is_signed() => return x,
            // ptxas takes the result of `abs` for non-negative, and drops the bounds check that `MIN` needs.
            UnaryOp::Abs => {
                let sign = self.op(class, format!("shr.s{width}"), &[x, Val::Imm(width - 1)]);
                let flipped = self.op(class, format!("xor.b{width}"), &[x, sign]);
                self.op(class, format!("sub.s{width}"), &[flipped, sign])
            }
            UnaryOp::Neg => self.op(class, format!("neg.s{width}"), &[x]),
            UnaryOp::Not => self.op(class, format!("not.b{width}"), &[x]),
            _ => {
                let bits = self.wrap(elem.unsigned(), x);
                let name = if op == UnaryOp::CountOnes { "popc" } else { "clz" };
                let count = self.op(Class::B32, format!("{name}.b{width}"), &[bits]);
                return match elem.bits() {
                    64 => self.op(class, "cvt.u64.u32", &[count]),
                    bits @ ..32 if name == "clz" => {
                        self.op(class, "sub.s32", &[count, Val::Imm((32 - bits).into())])
                    }
                    _ => count,
                };
            }
        };
        self.wrap(elem, result)
    }

    pub fn integer_binary(&mut self, op: BinaryOp, elem: ElemType, a: Val, b: Val) -> Val {
        if let Some(result) = self.of_field(op, a, b) {
            return result;
        }
        let (class, suffix) = (Class::of(elem), type_suffix(elem));
        let result = match op {
            BinaryOp::Min | BinaryOp::Max => {
                return self.op(class, format!("{}.{suffix}", op.name()), &[a, b]);
            }
            BinaryOp::And | BinaryOp::Or | BinaryOp::Xor => {
                return self.op(class, format!("{}.{}", op.name(), class.name()), &[a, b]);
            }
            BinaryOp::Mul => self.op(class, format!("mul.lo.{suffix}"), &[a, b]),
            BinaryOp::MulHigh if elem.bits() >= 32 => {
                self.op(class, format!("mul.hi.{suffix}"), &[a, b])
            }
            BinaryOp::MulHigh => {
                let product = self.op(class, "mul.lo.s32", &[a, b]);
                self.op(class, format!("shr.{suffix}"), &[product, Val::Imm(elem.bits().into())])
            }
            BinaryOp::Div => self.quotient(elem, a, b),
            // PTX leaves the remainder of negative numbers to the machine.
            BinaryOp::Rem => {
                let quotient = self.quotient(elem, a, b);
                let product = self.op(class, format!("mul.lo.{suffix}"), &[quotient, b]);
                self.op(class, format!("sub.{suffix}"), &[a, product])
            }
            BinaryOp::Shl => {
                let count = self.shift_count(class, b);
                self.op(class, format!("shl.{}", class.name()), &[a, count])
            }
            BinaryOp::Shr => {
                let count = self.shift_count(class, b);
                return self.op(class, format!("shr.{suffix}"), &[a, count]);
            }
            _ => self.op(class, format!("{}.{suffix}", op.name()), &[a, b]),
        };
        self.wrap(elem, result)
    }

    /// PTX takes a 32-bit count, and clamps it to the width as the IR does.
    fn shift_count(&mut self, class: Class, count: Val) -> Val {
        match count {
            Val::Imm(count) => Val::Imm((count as u64).min(64) as i64),
            _ if class == Class::B32 => count,
            _ => self.op(Class::B32, "cvt.sat.u32.u64", &[count]),
        }
    }

    /// Never divides by 0 or -1, whose results PTX does not define for every dividend.
    fn quotient(&mut self, elem: ElemType, a: Val, b: Val) -> Val {
        let (class, bits) =
            (Class::of(elem), if elem.bytes() == 8 { ElemType::U64 } else { ElemType::U32 });
        let zero = self.integer_compare(CompareOp::Eq, elem, b, Val::Imm(0));
        let minus_one = if elem.is_signed() {
            self.integer_compare(CompareOp::Eq, elem, b, Val::Imm(-1))
        } else {
            Val::FALSE
        };
        let special = self.or(zero, minus_one);
        let divisor = self.select(bits, special, Val::Imm(1), b);
        let quotient = self.op(class, format!("div.{}", type_suffix(elem)), &[a, divisor]);
        let negated = self.op(class, format!("sub.{}", type_suffix(elem)), &[Val::Imm(0), a]);
        let quotient = self.select(bits, minus_one, negated, quotient);
        self.select(bits, zero, Val::Imm(0), quotient)
    }

    pub fn integer_compare(&mut self, op: CompareOp, elem: ElemType, a: Val, b: Val) -> Val {
        match (op, a, b) {
            (CompareOp::Eq, Val::Imm(a), Val::Imm(b)) => Val::Imm((a == b).into()),
            _ => self.op(Class::Pred, format!("setp.{}.{}", op.name(), type_suffix(elem)), &[a, b]),
        }
    }
}
