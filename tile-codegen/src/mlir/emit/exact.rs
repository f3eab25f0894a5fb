//! `Unary` and `Binary` as the interpreter defines them, where MLIR leaves some operands undefined.

use super::{Emitter, Val, result};
use melior::dialect::arith;
use tile_ir::CompareOp::{Eq, Gt, Lt, Ne};
use tile_ir::{BinaryOp, UnaryOp};

impl<'c> Emitter<'c> {
    pub fn unary(&self, op: UnaryOp, x: Val<'c>) -> Val<'c> {
        let name = match op {
            UnaryOp::Neg if x.is_real() => "arith.negf",
            UnaryOp::Neg => return self.sub(self.int(x.elem, 0), x),
            UnaryOp::Abs if x.is_real() => "math.absf",
            UnaryOp::Abs => {
                let is_negative = self.compare(Lt, x, self.int(x.elem, 0));
                return self.select(is_negative, self.unary(UnaryOp::Neg, x), x);
            }
            UnaryOp::Not => return self.not(x),
            UnaryOp::CountOnes => "math.ctpop",
            UnaryOp::LeadingZeros => "math.ctlz",
            UnaryOp::Sqrt => "math.sqrt",
            UnaryOp::Floor => "math.floor",
            UnaryOp::Ceil => "math.ceil",
            UnaryOp::Trunc => "math.trunc",
            UnaryOp::RoundEven => "math.roundeven",
        };
        self.uniform(name, [x])
    }

    pub fn apply(&self, op: BinaryOp, a: Val<'c>, b: Val<'c>) -> Val<'c> {
        let is_signed = a.elem.is_signed();
        match op {
            BinaryOp::Add => self.add(a, b),
            BinaryOp::Sub => self.sub(a, b),
            BinaryOp::Mul => self.mul(a, b),
            BinaryOp::Div if a.is_real() => self.binary(arith::divf, a, b),
            BinaryOp::Div | BinaryOp::Rem => self.divide(op, a, b),
            BinaryOp::MulHigh => {
                let [a, b] = self.widest([a, b]);
                let multiply =
                    if is_signed { arith::mulsi_extended } else { arith::mului_extended };
                let halves = self.append(multiply(a.raw, b.raw, self.location));
                Val::new(result(halves, 1), a.elem, a.lanes)
            }
            BinaryOp::Min | BinaryOp::Max if a.is_real() => self.extreme(op, a, b),
            BinaryOp::Min => self.binary(if is_signed { arith::minsi } else { arith::minui }, a, b),
            BinaryOp::Max => self.binary(if is_signed { arith::maxsi } else { arith::maxui }, a, b),
            BinaryOp::And => self.and(a, b),
            BinaryOp::Or => self.or(a, b),
            BinaryOp::Xor => self.binary(arith::xori, a, b),
            BinaryOp::Shl | BinaryOp::Shr => self.shift(op, a, b),
            BinaryOp::CopySign => self.uniform("math.copysign", [a, b]),
        }
    }

    /// The divisor becomes 1 where the processor would trap.
    fn divide(&self, op: BinaryOp, a: Val<'c>, b: Val<'c>) -> Val<'c> {
        let (int, is_signed) = (|value| self.int(a.elem, value), a.elem.is_signed());
        let by_zero = self.compare(Eq, b, int(0));
        let mut divisor = self.select(by_zero, int(1), b);
        if is_signed && b.as_int().is_none_or(|known| known == -1) {
            let is_least = self.compare(Eq, a, int(a.elem.int_range().0));
            divisor =
                self.select(self.and(is_least, self.compare(Eq, b, int(-1))), int(1), divisor);
        }
        if op == BinaryOp::Div {
            let quotient =
                self.binary(if is_signed { arith::divsi } else { arith::divui }, a, divisor);
            return self.select(by_zero, int(0), quotient);
        }
        self.select(
            by_zero,
            a,
            self.binary(if is_signed { arith::remsi } else { arith::remui }, a, divisor),
        )
    }

    fn shift(&self, op: BinaryOp, x: Val<'c>, count: Val<'c>) -> Val<'c> {
        let (count, bits) = (count.retyped(x.elem.unsigned()), i128::from(x.elem.bits()));
        let fits = self.compare(Lt, count, self.int(count.elem, bits));
        let count = self.select(fits, count, self.int(count.elem, bits - 1));
        let shifted = match op {
            BinaryOp::Shl => self.binary(arith::shli, x, count),
            _ if x.elem.is_signed() => return self.binary(arith::shrsi, x, count),
            _ => self.binary(arith::shrui, x, count),
        };
        self.select(fits, shifted, self.int(x.elem, 0))
    }

    /// `arith.maxnumf` may give either of two zeros, and LLVM's may pass a signalling NaN on.
    fn extreme(&self, op: BinaryOp, a: Val<'c>, b: Val<'c>) -> Val<'c> {
        let (a, b) = if a.constant().is_some() { (b, a) } else { (a, b) };
        let is_max = op == BinaryOp::Max;
        let rough = self.select(self.compare(if is_max { Gt } else { Lt }, a, b), a, b);
        let wins_ties = |number: f64| number != 0.0 || number.is_sign_positive() == is_max;
        if b.constant().and_then(|b| b.as_float()).is_some_and(wins_ties) {
            return rough;
        }
        let [x, y] = [a, b].map(|x| self.bits(x));
        let tie = self.bitcast(if is_max { self.and(x, y) } else { self.or(x, y) }, a.elem);
        self.select(self.compare(Ne, b, b), a, self.select(self.compare(Eq, a, b), tie, rough))
    }

    pub(super) fn shl(&self, x: Val<'c>, count: i128) -> Val<'c> {
        self.shift(BinaryOp::Shl, x, self.int(x.elem, count))
    }

    pub(super) fn shr(&self, x: Val<'c>, count: i128) -> Val<'c> {
        self.shift(BinaryOp::Shr, x, self.int(x.elem, count))
    }
}
