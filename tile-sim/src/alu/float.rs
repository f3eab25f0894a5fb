//! Floating-point arithmetic.
//!
//! Operations with a rounding mode are correctly rounded, and a `mul` is never fused with an `add`.
//! Approximate operations return the exact result rounded to nearest, which PTX allows but a GPU
//! does not always return.

use super::Function;
use super::format::{Format, Rounding, sum_for_rounding};
use crate::parse::opcode::Opcode;
use crate::types::Type;

/// The type of an operation, and what it does to its inputs and its result.
#[derive(Clone, Copy)]
struct Arithmetic {
    ty: Type,
    format: Format,
    rounding: Rounding,
    flush: bool,
    saturate: bool,
}

impl Arithmetic {
    fn flushed(self, bits: u64) -> u64 {
        if self.flush { self.format.flush(bits) } else { bits }
    }

    /// Applies `element` to the bits of each element of `N` sources.
    fn on_bits<const N: usize>(
        self,
        flops: u64,
        element: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
    ) -> Function {
        let (ty, bits) = (self.ty, self.format.bits());
        let mask = Type::untyped(bits).mask();
        let function = Function::new(ty, &[ty; N], move |sources| {
            let at = |shift: u32| {
                let inputs = std::array::from_fn(|i| self.flushed((sources[i] >> shift) & mask));
                self.flushed(element(inputs)) << shift
            };
            if ty.is_pair() { at(0) | at(bits) } else { at(0) }
        });
        Function { flops: flops * u64::from(ty.bits / bits), ..function }
    }

    /// Rounds what `exact` computes from each element of `N` sources.
    fn on_values<const N: usize>(
        self,
        flops: u64,
        exact: impl Fn([f64; N]) -> f64 + Send + Sync + 'static,
    ) -> Function {
        self.on_bits(flops, move |inputs: [u64; N]| {
            let value = exact(inputs.map(|bits| self.format.decode(bits)));
            self.format.encode(if self.saturate { saturate(value) } else { value }, self.rounding)
        })
    }
}

/// `.sat`: clamps to the range from 0 to 1, and turns NaN into 0.
pub(super) fn saturate(value: f64) -> f64 {
    if value > 0.0 { value.min(1.0) } else { 0.0 }
}

pub(super) fn decode(opcode: &mut Opcode<'_>, ty: Type) -> Option<Function> {
    let format = ty.format().filter(|format| {
        matches!(*format, Format::F16 | Format::BF16 | Format::F32 | Format::F64)
    })?;
    if format == Format::BF16 {
        opcode.needs(80, (7, 0));
    }
    let flush = matches!(format, Format::F16 | Format::F32) && opcode.flag("ftz");
    let arithmetic =
        Arithmetic { ty, format, rounding: Rounding::NearestEven, flush, saturate: false };
    let (is_half, sign) = (format.bits() == 16, format.sign_bit());
    if opcode.flag("approx") {
        return approximate(opcode, arithmetic);
    }
    Some(match opcode.name() {
        "add" | "sub" | "mul" | "fma" => multiply_add(opcode, arithmetic)?,
        "min" | "max" => extremum(opcode, arithmetic),
        "neg" => arithmetic.on_bits(0, move |[a]| a ^ sign),
        "abs" => {
            if is_half {
                opcode.needs(75, (6, 5));
            }
            arithmetic.on_bits(0, move |[a]| a & !sign)
        }
        _ if is_half => return None,
        "copysign" if !flush => arithmetic.on_bits(0, move |[a, b]| (a & sign) | (b & !sign)),
        // An `f64` has over twice the precision of an `f32`, so rounding these twice is harmless.
        "div" if opcode.flag("rn") || (format == Format::F32 && opcode.flag("full")) => {
            arithmetic.on_values(1, |[a, b]| a / b)
        }
        "rcp" if opcode.flag("rn") => arithmetic.on_values(1, |[a]| a.recip()),
        "sqrt" if opcode.flag("rn") => arithmetic.on_values(1, |[a]| a.sqrt()),
        _ => return None,
    })
}

fn multiply_add(opcode: &mut Opcode<'_>, arithmetic: Arithmetic) -> Option<Function> {
    let (name, format) = (opcode.name(), arithmetic.format);
    let modes = if format == Format::F32 { &Rounding::NAMES[..] } else { &Rounding::NAMES[..1] };
    let rounding = opcode.choose(modes).or((name != "fma").then_some(Rounding::NearestEven))?;
    let saturate = matches!(format, Format::F16 | Format::F32) && opcode.flag("sat");
    if format == Format::BF16 && name != "fma" {
        opcode.needs(90, (7, 8));
    }
    let arithmetic = Arithmetic { rounding, saturate, ..arithmetic };
    let is_plain = rounding == Rounding::NearestEven && !saturate && !arithmetic.flush;
    Some(match (name, format) {
        ("add", Format::F32) if is_plain => native_f32(1, |[a, b]| a + b),
        ("sub", Format::F32) if is_plain => native_f32(1, |[a, b]| a - b),
        ("mul", Format::F32) if is_plain => native_f32(1, |[a, b]| a * b),
        ("fma", Format::F32) if is_plain => native_f32(2, |[a, b, c]| a.mul_add(b, c)),
        ("add", Format::F64) => arithmetic.on_values(1, |[a, b]| a + b),
        ("sub", Format::F64) => arithmetic.on_values(1, |[a, b]| a - b),
        ("fma", Format::F64) => arithmetic.on_values(2, |[a, b, c]| a.mul_add(b, c)),
        // The product of two narrower floats is exact in `f64`.
        ("mul", _) => arithmetic.on_values(1, |[a, b]| a * b),
        ("add", _) => arithmetic.on_values(1, move |[a, b]| sum_for_rounding(a, b, rounding)),
        ("sub", _) => arithmetic.on_values(1, move |[a, b]| sum_for_rounding(a, -b, rounding)),
        _ => arithmetic.on_values(2, move |[a, b, c]| sum_for_rounding(a * b, c, rounding)),
    })
}

/// The most common operations, in the host's own `f32`.
fn native_f32<const N: usize>(
    flops: u64,
    operation: impl Fn([f32; N]) -> f32 + Send + Sync + 'static,
) -> Function {
    let function = Function::new(Type::F32, &[Type::F32; N], move |sources| {
        let value = operation(std::array::from_fn(|i| f32::from_bits(sources[i] as u32)));
        if value.is_nan() { 0x7fff_ffff } else { value.to_bits().into() }
    });
    Function { flops, ..function }
}

/// `min` and `max`, which order -0 below +0, and skip NaN unless `.NaN` is given.
fn extremum(opcode: &mut Opcode<'_>, arithmetic: Arithmetic) -> Function {
    let is_max = opcode.name() == "max";
    let keeps_nan = arithmetic.format != Format::F64 && opcode.flag("NaN");
    if keeps_nan || arithmetic.format.bits() == 16 {
        opcode.needs(80, (7, 0));
    }
    arithmetic.on_values(1, move |[a, b]| match (a.is_nan(), b.is_nan()) {
        (false, false) if a.total_cmp(&b).is_gt() == is_max => a,
        (false, false) => b,
        _ if keeps_nan => f64::NAN,
        (true, _) => b,
        (false, true) => a,
    })
}

fn approximate(opcode: &mut Opcode<'_>, mut arithmetic: Arithmetic) -> Option<Function> {
    let (name, format) = (opcode.name(), arithmetic.format);
    let exact: fn(f64) -> f64 = match name {
        "ex2" => f64::exp2,
        "lg2" => f64::log2,
        "sin" => f64::sin,
        "cos" => f64::cos,
        "tanh" => f64::tanh,
        "rcp" => f64::recip,
        "sqrt" => f64::sqrt,
        "rsqrt" => |a| a.sqrt().recip(),
        "div" if format == Format::F32 => {
            // It multiplies by the reciprocal, which underflows to zero for the largest divisors.
            let limit = f64::from(f32::MIN_POSITIVE).recip();
            let quotient = move |[a, b]: [f64; 2]| {
                if b.abs() > limit { a * (0.0 * b.signum()) } else { a / b }
            };
            return Some(arithmetic.on_values(1, quotient));
        }
        _ => return None,
    };
    match (name, format) {
        ("tanh", Format::F32) | ("tanh" | "ex2", Format::F16) => {
            opcode.needs(75, (7, 0));
            if arithmetic.flush {
                return None;
            }
        }
        ("tanh", Format::BF16) => opcode.needs(90, (7, 8)),
        ("ex2", Format::BF16) if opcode.flag("ftz") => {
            opcode.needs(90, (7, 8));
            arithmetic.flush = true;
        }
        ("rcp" | "rsqrt", Format::F64) if opcode.flag("ftz") => {
            // These read and write only the upper word.
            const UPPER: u64 = 0xffff_ffff << 32;
            arithmetic.flush = true;
            return Some(
                arithmetic
                    .on_bits(1, move |[a]| exact(f64::from_bits(a & UPPER)).to_bits() & UPPER),
            );
        }
        ("rsqrt", Format::F64) | (_, Format::F32) => {}
        _ => return None,
    }
    Some(arithmetic.on_values(1, move |[a]| exact(a)))
}
