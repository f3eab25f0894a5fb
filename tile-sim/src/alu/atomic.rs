//! The operations of `atom`, `red` and `redux`.

use super::format::{Format, Rounding, sum_for_rounding};
use super::{Update, integer};
use crate::parse::opcode::Opcode;
use crate::program::Space;
use crate::types::{Class, Type};

const REDUCTIONS: [&str; 6] = ["add", "min", "max", "and", "or", "xor"];

/// Decodes an operation on integers of 32 or 64 bits that all three instructions have.
pub(crate) fn reduction(opcode: &mut Opcode<'_>, ty: Type) -> Option<Update> {
    Some(match (opcode.one_of(&REDUCTIONS)?, ty.class) {
        _ if ty.bits < 32 => return None,
        ("add", Class::Signed) if ty.bits == 64 => return None,
        ("add", Class::Signed | Class::Unsigned) => Box::new(|old, b, _| old.wrapping_add(b)),
        ("min", Class::Signed | Class::Unsigned) => {
            Box::new(move |old, b, _| integer::min(ty, old, b))
        }
        ("max", Class::Signed | Class::Unsigned) => {
            Box::new(move |old, b, _| integer::max(ty, old, b))
        }
        ("and", Class::Bits) => Box::new(|old, b, _| old & b),
        ("or", Class::Bits) => Box::new(|old, b, _| old | b),
        ("xor", Class::Bits) => Box::new(|old, b, _| old ^ b),
        _ => return None,
    })
}

/// Decodes the operation of `atom` or `red`, and says how many values it takes.
pub(crate) fn update(opcode: &mut Opcode<'_>, ty: Type, space: Space) -> Option<(Update, usize)> {
    if opcode.name() == "atom" && ty.class == Class::Bits {
        if ty.bits >= 16 && opcode.flag("cas") {
            return Some((
                Box::new(|old, expected, new| if old == expected { new } else { old }),
                2,
            ));
        }
        if ty.bits >= 32 && opcode.flag("exch") {
            return Some((Box::new(|_, new, _| new), 1));
        }
    }
    match ty.format() {
        Some(format) if opcode.flag("add") => Some((float_add(opcode, ty, format, space)?, 1)),
        Some(_) => None,
        None => Some((reduction(opcode, ty)?, 1)),
    }
}

fn float_add(opcode: &mut Opcode<'_>, ty: Type, format: Format, space: Space) -> Option<Update> {
    let nearest = Rounding::NearestEven;
    let add = move |a, b| {
        format.encode(sum_for_rounding(format.decode(a), format.decode(b), nearest), nearest)
    };
    if format == Format::BF16 {
        opcode.needs(90, (7, 8));
    }
    Some(match format {
        Format::F64 => Box::new(|old, b, _| (f64::from_bits(old) + f64::from_bits(b)).to_bits()),
        // The adder beside global memory flushes subnormals; shared memory uses the ordinary one.
        Format::F32 if space == Space::Global => {
            Box::new(move |old, b, _| format.flush(add(format.flush(old), format.flush(b))))
        }
        Format::F32 => Box::new(move |old, b, _| add(old, b)),
        Format::F16 | Format::BF16 if opcode.flag("noftz") => Box::new(move |old, b, _| {
            add(old, b) | if ty.is_pair() { add(old >> 16, b >> 16) << 16 } else { 0 }
        }),
        _ => return None,
    })
}
