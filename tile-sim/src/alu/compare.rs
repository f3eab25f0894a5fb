//! Comparison and selection: `setp` and `selp`.

use std::cmp::Ordering;

use super::format::Format;
use super::{Defined, Function};
use crate::parse::opcode::Opcode;
use crate::types::{Class, Type};

// A comparison is the set of outcomes for which it holds.
const LESS: u8 = 1;
const EQUAL: u8 = 2;
const GREATER: u8 = 4;
const UNORDERED: u8 = 8;

const EQUALITIES: [(&str, u8); 2] = [("eq", EQUAL), ("ne", LESS | GREATER)];
const ORDERS: [(&str, u8); 4] =
    [("lt", LESS), ("le", LESS | EQUAL), ("gt", GREATER), ("ge", GREATER | EQUAL)];
const UNSIGNED_ORDERS: [(&str, u8); 4] =
    [("lo", LESS), ("ls", LESS | EQUAL), ("hi", GREATER), ("hs", GREATER | EQUAL)];
const WITH_NAN: [(&str, u8); 8] = [
    ("equ", UNORDERED | EQUAL),
    ("neu", UNORDERED | LESS | GREATER),
    ("ltu", UNORDERED | LESS),
    ("leu", UNORDERED | LESS | EQUAL),
    ("gtu", UNORDERED | GREATER),
    ("geu", UNORDERED | GREATER | EQUAL),
    ("num", LESS | EQUAL | GREATER),
    ("nan", UNORDERED),
];

/// Truth tables over the comparison (bit 1 of the index) and the third source (bit 0).
const COMBINATIONS: [(&str, u64); 3] = [("and", 0b1000), ("or", 0b1110), ("xor", 0b0110)];

fn outcome(ordering: Option<Ordering>) -> u8 {
    ordering.map_or(UNORDERED, |ordering| 1 << (ordering as i8 + 1))
}

pub(super) fn set_predicate(opcode: &mut Opcode<'_>, ty: Type) -> Option<Function> {
    let tables: &[&[(&str, u8)]] = match ty.class {
        _ if ty.bits < 16 => return None,
        Class::Bits => &[&EQUALITIES],
        Class::Signed => &[&EQUALITIES, &ORDERS],
        Class::Unsigned => &[&EQUALITIES, &ORDERS, &UNSIGNED_ORDERS],
        Class::Float(format) if format != Format::TF32 => &[&EQUALITIES, &ORDERS, &WITH_NAN],
        _ => return None,
    };
    let holds = tables.iter().find_map(|table| opcode.choose(table))?;
    let combination = opcode.choose(&COMBINATIONS);
    let sources = &[ty, ty, Type::PRED][..2 + usize::from(combination.is_some())];
    let table = combination.unwrap_or(0b1100);
    let result = move |ordering, other: u64| {
        table >> (2 * u64::from(outcome(ordering) & holds != 0) + (other & 1))
    };

    let Some(format) = ty.format() else {
        // Flipping the sign bit maps the signed order onto the unsigned one.
        let flip = u64::from(ty.is_signed()) << (ty.bits - 1);
        return Some(Function::new(Type::PRED, sources, move |[a, b, c, _]| {
            result(Some((a ^ flip).cmp(&(b ^ flip))), c)
        }));
    };
    if format == Format::BF16 {
        opcode.needs(90, (7, 8));
    }
    let flush = matches!(format, Format::F16 | Format::F32) && opcode.flag("ftz");
    let value = move |bits| format.decode(if flush { format.flush(bits) } else { bits });
    Some(Function::new(Type::PRED, sources, move |[a, b, c, _]| {
        result(value(a).partial_cmp(&value(b)), c)
    }))
}

pub(super) fn select(ty: Type) -> Option<Function> {
    (ty.is_movable() && ty.bits >= 16).then(|| Function {
        defined: Defined::WithSelected,
        ..Function::new(ty, &[ty, ty, Type::PRED], |[a, b, c, _]| if c != 0 { a } else { b })
    })
}
