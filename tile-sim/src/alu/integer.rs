//! Integer arithmetic. Everything wraps, and a quotient or remainder by zero is undefined.

use super::{Defined, Function};
use crate::parse::opcode::Opcode;
use crate::types::Type;

pub(super) fn decode(opcode: &mut Opcode<'_>, ty: Type) -> Option<Function> {
    if ty.bits < 16 {
        return None;
    }
    let (one, two) = (&[ty], &[ty, ty]);
    Some(match opcode.name() {
        "add" => Function::new(ty, two, |[a, b, ..]| a.wrapping_add(b)),
        "sub" => Function::new(ty, two, |[a, b, ..]| a.wrapping_sub(b)),
        "mul" => multiply(opcode, ty, 2)?,
        "mad" => multiply(opcode, ty, 3)?,
        "div" => divide(ty, i64::wrapping_div, |a, b| a / b),
        "rem" => divide(ty, i64::wrapping_rem, |a, b| a % b),
        "min" => Function::new(ty, two, move |[a, b, ..]| min(ty, a, b)),
        "max" => Function::new(ty, two, move |[a, b, ..]| max(ty, a, b)),
        "abs" if ty.is_signed() => {
            Function::new(ty, one, move |[a, ..]| (ty.extend(a) as i64).unsigned_abs())
        }
        "neg" if ty.is_signed() => Function::new(ty, one, |[a, ..]| a.wrapping_neg()),
        _ => return None,
    })
}

pub(super) fn min(ty: Type, a: u64, b: u64) -> u64 {
    if ty.integer(a) < ty.integer(b) { a } else { b }
}

pub(super) fn max(ty: Type, a: u64, b: u64) -> u64 {
    if ty.integer(a) > ty.integer(b) { a } else { b }
}

/// `mul` with two sources, whose absent addend reads as zero, or `mad` with three.
fn multiply(opcode: &mut Opcode<'_>, ty: Type, sources: usize) -> Option<Function> {
    Some(match opcode.one_of(&["lo", "hi", "wide"])? {
        "lo" => {
            Function::new(ty, &[ty; 3][..sources], |[a, b, c, _]| a.wrapping_mul(b).wrapping_add(c))
        }
        "hi" => Function::new(ty, &[ty; 3][..sources], move |[a, b, c, _]| {
            ((ty.integer(a).wrapping_mul(ty.integer(b)) >> ty.bits) as u64).wrapping_add(c)
        }),
        _ if ty.bits == 64 => return None,
        _ => {
            let wide = Type { bits: 2 * ty.bits, ..ty };
            Function::new(wide, &[ty, ty, wide][..sources], move |[a, b, c, _]| {
                ty.extend(a).wrapping_mul(ty.extend(b)).wrapping_add(c)
            })
        }
    })
}

fn divide(ty: Type, signed: fn(i64, i64) -> i64, unsigned: fn(u64, u64) -> u64) -> Function {
    let function = Function::new(ty, &[ty, ty], move |[a, b, ..]| match b {
        0 => u64::MAX,
        _ if ty.is_signed() => signed(ty.extend(a) as i64, ty.extend(b) as i64) as u64,
        _ => unsigned(a, b),
    });
    Function { defined: Defined::WithNonZeroDivisor, ..function }
}
