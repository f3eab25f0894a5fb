//! What each of Arrow's types is to a kernel.

use crate::error::refuse;
use crate::kernel::Range;
use arrow_schema::DataType::{self, *};
use arrow_schema::TimeUnit;
use tile::Result;
use tile::dynamic::ElemType;

/// The digits of the widest decimal.
pub const MAX_DIGITS: u8 = 38;
pub const NANOS_OF_DAY: i128 = 86_400_000_000_000;

const UNITS: [(TimeUnit, i128); 4] = [
    (TimeUnit::Second, 1_000_000_000),
    (TimeUnit::Millisecond, 1_000_000),
    (TimeUnit::Microsecond, 1_000),
    (TimeUnit::Nanosecond, 1),
];

const PLAIN: [(DataType, ElemType); 12] = [
    (Boolean, ElemType::Bool),
    (Int8, ElemType::I8),
    (Int16, ElemType::I16),
    (Int32, ElemType::I32),
    (Int64, ElemType::I64),
    (UInt8, ElemType::U8),
    (UInt16, ElemType::U16),
    (UInt32, ElemType::U32),
    (UInt64, ElemType::U64),
    (Float16, ElemType::F16),
    (Float32, ElemType::F32),
    (Float64, ElemType::F64),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Null,
    Bool,
    Float,
    /// An integer or a decimal, with its digits after the point.
    Exact(u8),
    /// A date or a timestamp, with the nanoseconds of its unit.
    Instant(i128),
    /// The same for a duration.
    Span(i128),
    Text,
    Unsupported,
}

pub fn kind(dtype: &DataType) -> Kind {
    let nanos = |unit: &TimeUnit| UNITS.iter().find(|it| it.0 == *unit).map_or(1, |it| it.1);
    match dtype {
        Null => Kind::Null,
        Boolean => Kind::Bool,
        _ if dtype.is_floating() => Kind::Float,
        _ if dtype.is_integer() => Kind::Exact(0),
        &(Decimal32(digits, scale) | Decimal64(digits, scale) | Decimal128(digits, scale))
            if (1..=MAX_DIGITS).contains(&digits) && (0..=digits as i8).contains(&scale) =>
        {
            Kind::Exact(scale as u8)
        }
        Date32 => Kind::Instant(NANOS_OF_DAY),
        Date64 => Kind::Instant(nanos(&TimeUnit::Millisecond)),
        Timestamp(unit, _) => Kind::Instant(nanos(unit)),
        Duration(unit) => Kind::Span(nanos(unit)),
        Utf8 | LargeUtf8 | Utf8View => Kind::Text,
        Dictionary(_, values) if kind(values) == Kind::Text => Kind::Text,
        _ => Kind::Unsupported,
    }
}

/// The longest unit of a timestamp that divides so many nanoseconds, and its own.
pub fn unit(nanos: i128) -> (TimeUnit, i128) {
    UNITS.into_iter().find(|it| it.1 <= nanos).unwrap_or(UNITS[3])
}

/// The type of one value in memory, or of one word of a decimal.
pub fn storage(dtype: &DataType) -> ElemType {
    match (PLAIN.iter().find(|it| it.0 == *dtype), kind(dtype)) {
        (Some(&(_, elem)), _) => elem,
        (_, Kind::Text | Kind::Null | Kind::Instant(NANOS_OF_DAY)) => ElemType::I32,
        _ if matches!(dtype, Decimal32(..)) => ElemType::I32,
        _ => ElemType::I64,
    }
}

pub fn of_elem(elem: ElemType) -> Result<DataType> {
    match PLAIN.iter().find(|it| it.1 == elem) {
        Some((dtype, _)) => Ok(dtype.clone()),
        None => refuse!("no column has the type {elem}"),
    }
}

/// The integers that a type can hold.
pub fn bounds(dtype: &DataType) -> Range {
    match *dtype {
        Decimal32(digits, _) | Decimal64(digits, _) | Decimal128(digits, _) => {
            Range::digits(digits)
        }
        _ => Range::of(storage(dtype)),
    }
}
