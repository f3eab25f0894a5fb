//! `cvt` between integers and floats of every width.
//!
//! A modifier that a conversion does not allow is left in the opcode, which is then refused.

use super::Function;
use super::float::saturate;
use super::format::{Format, Rounding};
use crate::parse::opcode::Opcode;
use crate::types::Type;

const TO_INTEGER: [(&str, Rounding); 4] = [
    ("rni", Rounding::NearestEven),
    ("rzi", Rounding::Zero),
    ("rmi", Rounding::Down),
    ("rpi", Rounding::Up),
];

/// Whether the type converts to and from every other such type.
fn is_general(ty: Type) -> bool {
    ty.is_integer()
        || (!ty.is_pair() && ty.bits >= 16 && ty.format().is_some_and(|f| f != Format::TF32))
}

pub(super) fn decode(opcode: &mut Opcode<'_>, to: Type) -> Option<Function> {
    let from = opcode.ty()?;
    let has_bf16 = [to, from].iter().any(|ty| ty.format() == Some(Format::BF16));
    if has_bf16 && from == Type::F32 {
        opcode.needs(80, (7, 0));
    } else if has_bf16 && to == Type::F32 {
        opcode.needs(80, (7, 1));
    } else if has_bf16 {
        opcode.needs(90, (7, 8));
    }
    let function = match (to.format(), from.format()) {
        (Some(_), Some(_)) => between_floats(opcode, to, from)?,
        _ if !is_general(to) || !is_general(from) => return None,
        _ if has_bf16 && to.bits.min(from.bits) == 8 => return None,
        (None, None) => between_integers(opcode, to, from),
        (None, Some(format)) => float_to_integer(opcode, to, from, format)?,
        (Some(format), None) => {
            let rounding = opcode.choose(&Rounding::NAMES)?;
            // No whole number is subnormal, so `.ftz` changes nothing.
            let _ = to == Type::F32 && opcode.flag("ftz");
            let saturate = !has_bf16 && opcode.flag("sat");
            Function::new(to, &[from], move |[a, ..]| {
                let number = if saturate { from.integer(a).clamp(0, 1) } else { from.integer(a) };
                format.round(number < 0, number.unsigned_abs() as u64, 0, rounding)
            })
        }
    };
    Some(Function { takes_wider_registers: true, ..function })
}

fn between_integers(opcode: &mut Opcode<'_>, to: Type, from: Type) -> Function {
    let (min, max) = to.range();
    let can_overflow = from.range().0 < min || from.range().1 > max;
    if can_overflow && opcode.flag("sat") {
        Function::new(to, &[from], move |[a, ..]| from.integer(a).clamp(min, max) as u64)
    } else {
        Function::new(to, &[from], move |[a, ..]| to.extend(from.extend(a)))
    }
}

fn float_to_integer(
    opcode: &mut Opcode<'_>,
    to: Type,
    from: Type,
    format: Format,
) -> Option<Function> {
    let rounding = opcode.choose(&TO_INTEGER)?;
    let flush = from == Type::F32 && opcode.flag("ftz");
    // The result saturates with or without the modifier.
    let _ = format != Format::BF16 && opcode.flag("sat");
    let (min, max) = to.range();
    let for_nan =
        if from == Type::F64 || to.bits == 64 { to.extend(1 << (to.bits - 1)) } else { 0 };
    Some(Function::new(to, &[from], move |[a, ..]| {
        let value = format.decode(if flush { format.flush(a) } else { a });
        if value.is_nan() {
            for_nan
        } else {
            (rounding.to_integer(value) as i128).clamp(min, max) as u64
        }
    }))
}

/// The conversion of one float.
#[derive(Clone, Copy)]
struct Conversion {
    to: Format,
    from: Format,
    rounding: Rounding,
    /// Round to a whole number instead of to the destination's precision.
    integral: bool,
    flush: bool,
    saturate: bool,
    relu: bool,
    /// The greatest magnitude of a result: infinite unless `.satfinite` is given.
    limit: f64,
}

impl Conversion {
    fn apply(self, bits: u64) -> u64 {
        let flushed = |format: Format, bits| {
            if self.flush && format == Format::F32 { format.flush(bits) } else { bits }
        };
        let mut value = self.from.decode(flushed(self.from, bits));
        if self.integral {
            value = self.rounding.to_integer(value);
        }
        if self.saturate {
            value = saturate(value);
        }
        if self.relu && value <= 0.0 {
            value = 0.0;
        }
        flushed(self.to, self.to.encode(value.clamp(-self.limit, self.limit), self.rounding))
    }
}

fn between_floats(opcode: &mut Opcode<'_>, to: Type, from: Type) -> Option<Function> {
    let mut conversion = Conversion {
        to: to.format()?,
        from: from.format()?,
        rounding: Rounding::NearestEven,
        integral: false,
        flush: false,
        saturate: false,
        relu: opcode.flag("relu"),
        limit: f64::INFINITY,
    };
    if opcode.flag("satfinite") {
        conversion.limit = conversion.to.max_value();
    }
    if is_general(to) && is_general(from) && !conversion.relu && conversion.limit.is_infinite() {
        general_modifiers(opcode, &mut conversion)?;
    } else {
        conversion.rounding = special_rounding(opcode, to, from, conversion)?;
    }
    let (to_bits, from_bits) = (conversion.to.bits(), conversion.from.bits());
    let pair = move |high, low| (conversion.apply(high) << to_bits) | conversion.apply(low);
    Some(match (to.is_pair(), from.is_pair()) {
        (true, true) => Function::new(to, &[from], move |[a, ..]| pair(a >> from_bits, a)),
        (true, false) => Function::new(to, &[from, from], move |[a, b, ..]| pair(a, b)),
        (false, _) => Function::new(to, &[from], move |[a, ..]| conversion.apply(a)),
    })
}

fn general_modifiers(opcode: &mut Opcode<'_>, conversion: &mut Conversion) -> Option<()> {
    let formats = [conversion.to, conversion.from];
    conversion.flush = formats.contains(&Format::F32) && opcode.flag("ftz");
    conversion.saturate = !formats.contains(&Format::BF16) && opcode.flag("sat");
    if conversion.to == conversion.from {
        if let Some(rounding) = opcode.choose(&TO_INTEGER) {
            (conversion.rounding, conversion.integral) = (rounding, true);
        }
    } else if conversion.from == Format::BF16 || formats == [Format::BF16, Format::F16] {
        conversion.rounding = opcode.choose(&Rounding::NAMES).unwrap_or(Rounding::NearestEven);
    } else if !conversion.to.includes(conversion.from) {
        conversion.rounding = opcode.choose(&Rounding::NAMES)?;
    }
    if conversion.from == Format::BF16 && conversion.flush {
        opcode.needs(90, (7, 8));
    }
    Some(())
}

/// Checks a conversion to a pair or to TF32, or with `.relu` or `.satfinite`. These have few forms.
fn special_rounding(
    opcode: &mut Opcode<'_>,
    to: Type,
    from: Type,
    conversion: Conversion,
) -> Option<Rounding> {
    let satfinite = conversion.limit.is_finite();
    let is_fp8_pair = |ty: Type| ty.is_pair() && ty.bits == 16;
    let is_f16_pair = |ty: Type| ty.is_pair() && ty.format() == Some(Format::F16);
    let to_fp8 = is_fp8_pair(to) && satfinite && (from == Type::F32 || is_f16_pair(from));
    if to_fp8 || (is_f16_pair(to) && is_fp8_pair(from) && !satfinite) {
        opcode.needs(89, if opcode.target_sm() == 89 { (8, 1) } else { (7, 8) });
        return opcode.choose(&Rounding::NAMES[..1]);
    }
    if from != Type::F32 {
        return None;
    }
    opcode.needs(80, if satfinite { (8, 1) } else { (7, 0) });
    match conversion.to {
        Format::TF32 if !conversion.relu && opcode.flag("rna") => Some(Rounding::NearestAway),
        Format::TF32 => {
            opcode.needs(90, (7, 8));
            if satfinite {
                opcode.needs(100, (8, 6));
            }
            opcode.choose(&Rounding::NAMES[..2])
        }
        Format::F16 | Format::BF16 => opcode.choose(&Rounding::NAMES[..2]),
        _ => None,
    }
}
