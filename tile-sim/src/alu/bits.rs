//! Logic, shifts and bit fields. Unlike Rust's, PTX's shifts clamp their count to the width.

use super::{Defined, Function};
use crate::parse::opcode::Opcode;
use crate::types::{Class, Type};

pub(super) fn decode(opcode: &mut Opcode<'_>, ty: Type) -> Option<Function> {
    let untyped = ty.class == Class::Bits && ty.bits >= 16;
    let logical = untyped || ty == Type::PRED;
    let (word, count) = (ty.bits >= 32, Type::U32);
    Some(match opcode.name() {
        "and" if logical => Function {
            defined: Defined::DecidedBy(0),
            ..Function::new(ty, &[ty, ty], |[a, b, ..]| a & b)
        },
        "or" if logical => Function {
            defined: Defined::DecidedBy(ty.mask()),
            ..Function::new(ty, &[ty, ty], |[a, b, ..]| a | b)
        },
        "xor" if logical => Function::new(ty, &[ty, ty], |[a, b, ..]| a ^ b),
        "not" if logical => Function::new(ty, &[ty], |[a, ..]| !a),
        "shl" if untyped => Function::new(ty, &[ty, count], |[a, b, ..]| a.unbounded_shl(b as u32)),
        "shr" if untyped || (ty.is_integer() && ty.bits >= 16) => {
            Function::new(ty, &[ty, count], move |[a, b, ..]| shift_right(ty, a, b))
        }
        "shf" if ty == Type::B32 => funnel_shift(opcode)?,
        "bfe" if ty.is_integer() && word => {
            Function::new(ty, &[ty, count, count], move |[a, start, len, _]| {
                match field_bound(ty, len).min(64) {
                    0 => 0,
                    bits => Type { bits, ..ty }.extend(shift_right(
                        ty,
                        a,
                        field_bound(ty, start).into(),
                    )),
                }
            })
        }
        "bfi" if untyped && word => {
            Function::new(ty, &[ty, ty, count, count], move |[field, base, start, len]| {
                let (start, len) = (field_bound(ty, start), field_bound(ty, len));
                let mask = (!u64::MAX.unbounded_shl(len)).unbounded_shl(start);
                (base & !mask) | (field.unbounded_shl(start) & mask)
            })
        }
        "prmt" if ty == Type::B32 => {
            Function::new(ty, &[ty; 3], |[a, b, selectors, _]| permute(a | (b << 32), selectors))
        }
        "lop3" if ty == Type::B32 => Function::new(ty, &[ty; 4], |[a, b, c, table]| {
            let literal = |value: u64, wanted: u64| if wanted == 0 { !value } else { value };
            let rows = (0..8).filter(|row| (table >> row) & 1 == 1);
            rows.fold(0, |d, row| {
                d | (literal(a, row & 4) & literal(b, row & 2) & literal(c, row & 1))
            })
        }),
        "popc" if untyped && word => Function::new(count, &[ty], |[a, ..]| a.count_ones().into()),
        "clz" if untyped && word => Function::new(count, &[ty], move |[a, ..]| {
            (a.leading_zeros() + ty.bits).wrapping_sub(64).into()
        }),
        "brev" if untyped && word => {
            Function::new(ty, &[ty], move |[a, ..]| a.reverse_bits() >> (64 - ty.bits))
        }
        _ => return None,
    })
}

fn shift_right(ty: Type, value: u64, count: u64) -> u64 {
    if ty.is_signed() {
        (ty.extend(value) as i64 >> count.min(63)) as u64
    } else {
        value.unbounded_shr(count as u32)
    }
}

fn funnel_shift(opcode: &mut Opcode<'_>) -> Option<Function> {
    let left = opcode.one_of(&["l", "r"])? == "l";
    let clamp = opcode.one_of(&["clamp", "wrap"])? == "clamp";
    Some(Function::new(Type::B32, &[Type::B32; 3], move |[low, high, count, _]| {
        let count = if clamp { count.min(32) } else { count % 32 };
        (low | (high << 32)) >> if left { 32 - count } else { count }
    }))
}

/// Each nibble of `selectors` picks a byte; its top bit spreads that byte's sign instead.
fn permute(bytes: u64, selectors: u64) -> u64 {
    (0..4).fold(0, |result, position| {
        let selector = selectors >> (4 * position);
        let byte = (bytes >> (8 * (selector & 7))) as u8;
        let byte = if selector & 8 == 0 { byte } else { (byte as i8 >> 7) as u8 };
        result | (u64::from(byte) << (8 * position))
    })
}

/// A bit field's start or length. The manual takes the low byte, but at 64 bits an H200 takes all.
fn field_bound(ty: Type, operand: u64) -> u32 {
    if ty.bits == 64 { operand as u32 } else { operand as u32 & 0xff }
}
