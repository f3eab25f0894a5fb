//! Casts as Rust's `as` does them. `f16` and `bf16` convert through `f32`, and fp8 not at all.

use super::{Emitter, Val, Vectors, result, shaped};
use melior::dialect::arith;
use melior::ir::{Location, Operation, Type, Value};
use tile_ir::CompareOp::{Ge, Gt, Lt, Ne};
use tile_ir::ElemType::{self, *};

type Conversion<'c> = fn(Value<'c, 'c>, Type<'c>, Location<'c>) -> Operation<'c>;

/// The bits of `f32`'s infinity, and of its least number that rounds to infinity or to a normal `f16`.
const INFINITY: i128 = 0x7F80_0000;
const F16_OVERFLOW: i128 = 0x4780_0000;
const F16_NORMAL: i128 = 0x3880_0000;

impl<'c> Emitter<'c> {
    fn convert(&self, conversion: Conversion<'c>, x: Val<'c>, to: ElemType) -> Val<'c> {
        self.push(conversion(x.raw, self.ty(to, x.lanes), self.location), to, x.lanes)
    }

    pub fn bitcast(&self, x: Val<'c>, to: ElemType) -> Val<'c> {
        if x.is_real() == (to >= F32) { x.retyped(to) } else { self.convert(arith::bitcast, x, to) }
    }

    /// The bits, as an unsigned integer.
    pub fn bits(&self, x: Val<'c>) -> Val<'c> {
        self.bitcast(x, x.elem.unsigned())
    }

    pub fn cast(&self, x: Val<'c>, to: ElemType) -> Val<'c> {
        let from = x.elem;
        let conversion = match (from, to) {
            _ if from == to => return x,
            (F16, F32) => return self.widen_f16(x),
            (F32, F16) => return self.narrow_to_f16(x),
            (BF16, F32) => return self.bitcast(self.shl(self.cast(x.retyped(U16), U32), 16), F32),
            (F32, BF16) => return self.narrow_to_bf16(x),
            (F16 | BF16, _) | (_, F16 | BF16) => return self.cast(self.cast(x, F32), to),
            _ if from.is_small_float() || to.is_small_float() => {
                unreachable!("`prepare` leaves no cast from {from} to {to}")
            }
            (_, Bool) => return self.compare(Ne, x, self.int(from, 0)),
            (F32, F64) => arith::extf,
            (F64, F32) => arith::truncf,
            (F32 | F64, _) => return self.saturate(x, to),
            (_, F32 | F64) if from.is_signed() => arith::sitofp,
            (_, F32 | F64) => arith::uitofp,
            _ if from == Bool || from.bits() < to.bits() => {
                if from.is_signed() {
                    arith::extsi
                } else {
                    arith::extui
                }
            }
            _ if from.bits() > to.bits() => arith::trunci,
            _ => return x.retyped(to),
        };
        self.convert(conversion, x, to)
    }

    /// Only numbers that fit reach the conversion, which would give poison for the others.
    fn saturate(&self, x: Val<'c>, to: ElemType) -> Val<'c> {
        let (least, most) = to.int_range();
        let [low, high] = [least, most + 1].map(|bound| self.float(x.elem, bound as f64));
        let fits = self.and(self.compare(Ge, x, low), self.compare(Lt, x, high));
        let safe = self.select(fits, x, self.float(x.elem, 0.0));
        let whole =
            self.convert(if to.is_signed() { arith::fptosi } else { arith::fptoui }, safe, to);
        let whole = self.select(self.compare(Lt, x, low), self.int(to, least), whole);
        self.select(self.compare(Ge, x, high), self.int(to, most), whole)
    }

    /// One conversion to MLIR's `f16`, and one from it.
    fn through_f16(
        &self,
        x: Val<'c>,
        into: Conversion<'c>,
        out: Conversion<'c>,
        to: ElemType,
    ) -> Val<'c> {
        let half = into(x.raw, shaped(Type::float16(self.context), x.lanes), self.location);
        self.convert(out, Val::new(result(self.append(half), 0), F16, x.lanes), to)
    }

    /// Without F16C, LLVM would call a function for each lane, which the C library may lack.
    fn widen_f16(&self, x: Val<'c>) -> Val<'c> {
        if self.vectors >= Vectors::Bits256 {
            return self.through_f16(x, arith::bitcast, arith::extf, F32);
        }
        let (int, bits) = (|value| self.int(U32, value), self.cast(x.retyped(U16), U32));
        let size = self.shl(self.and(bits, int(0x7FFF)), 13);
        let rebiased = self.mul(self.bitcast(size, F32), self.float(F32, 2f64.powi(112)));
        let is_special = self.compare(Ge, size, int(0x7C00 << 13));
        let size = self.select(is_special, self.or(size, int(INFINITY)), self.bits(rebiased));
        self.bitcast(self.or(size, self.shl(self.and(bits, int(0x8000)), 16)), F32)
    }

    fn narrow_to_f16(&self, x: Val<'c>) -> Val<'c> {
        if self.vectors >= Vectors::Bits256 {
            return self.through_f16(x, arith::truncf, arith::bitcast, F16);
        }
        let (int, bits) = (|value| self.int(U32, value), self.bits(x));
        let size = self.and(bits, int(0x7FFF_FFFF));
        // The ulp of a half is the least `f16`, so adding one rounds and counts.
        let half = self.float(F32, 0.5);
        let subnormal =
            self.sub(self.bits(self.add(self.bitcast(size, F32), half)), self.bits(half));
        let normal = self.round_off(self.sub(size, int(112 << 23)), 13);
        let finite = self.select(self.compare(Lt, size, int(F16_NORMAL)), subnormal, normal);
        let special = self.select(self.compare(Gt, size, int(INFINITY)), int(0x7E00), int(0x7C00));
        let size = self.select(self.compare(Lt, size, int(F16_OVERFLOW)), finite, special);
        self.cast(self.or(size, self.and(self.shr(bits, 16), int(0x8000))), U16).retyped(F16)
    }

    fn narrow_to_bf16(&self, x: Val<'c>) -> Val<'c> {
        let rounded = self.round_off(self.bits(x), 16);
        self.cast(self.select(self.compare(Ne, x, x), self.int(U32, 0x7FFF), rounded), U16)
            .retyped(BF16)
    }

    /// Drops low bits, rounding to nearest with ties to even.
    fn round_off(&self, bits: Val<'c>, dropped: i128) -> Val<'c> {
        let odd = self.and(self.shr(bits, dropped), self.int(U32, 1));
        self.shr(self.add(self.add(bits, self.int(U32, (1 << (dropped - 1)) - 1)), odd), dropped)
    }
}
