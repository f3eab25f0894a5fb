//! Constants in an expression, and the types that they take from what is beside them.

use super::{Data, Origin, Term};
use crate::column::{Dictionary, Kind, MAX_DIGITS};
use crate::error::refuse;
use crate::kernel::{Int, Range, Val};
use arrow_array::StringArray;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_schema::{DataType, TimeUnit};
use std::sync::Arc;
use tile::Result;
use tile::dynamic::ElemType;

#[derive(Clone, Debug)]
pub enum Literal {
    Null,
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(Arc<str>),
}

fn exact(dtype: DataType, value: i128) -> Term {
    Term::new(dtype, Data::Int(Int::number(value)))
}

/// A decimal with just the digits that are written.
fn decimal(text: &str) -> Option<Term> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let value: i128 = format!("{whole}{fraction}").parse().ok()?;
    let fits = fraction.len() <= MAX_DIGITS.into()
        && fraction.bytes().all(|it| it.is_ascii_digit())
        && Range::digits(MAX_DIGITS).holds(Range(value, value));
    fits.then(|| exact(DataType::Decimal128(MAX_DIGITS, fraction.len() as i8), value))
}

/// An instant in the column's type if that can hold it, and else in a finer one. A time without an offset is in the
/// column's zone.
fn instant(text: &str, beside: &Term, nanos: i128) -> Option<Term> {
    let zone = if let DataType::Timestamp(_, zone) = &beside.dtype { zone.clone() } else { None };
    let dtype = |unit| DataType::Timestamp(unit, zone.clone());
    let parse = |unit| {
        let parsed = arrow_cast::cast(&StringArray::from(vec![text]), &dtype(unit)).ok()?;
        let ticks = arrow_cast::cast(&parsed, &DataType::Int64).ok()?;
        ticks.as_primitive::<Int64Type>().iter().next()?.map(i128::from)
    };
    // Nanoseconds reach only from 1677 to 2262.
    let (unit, tick, value) = match parse(TimeUnit::Nanosecond) {
        Some(value) if value % 1000 != 0 => (TimeUnit::Nanosecond, 1, value),
        _ => (TimeUnit::Microsecond, 1000, parse(TimeUnit::Microsecond)?),
    };
    let own = value * tick / nanos;
    let fits = value * tick % nanos == 0 && Range::WORD.holds(Range(own, own));
    Some(if fits { exact(beside.dtype.clone(), own) } else { exact(dtype(unit), value) })
}

impl From<Literal> for Term {
    fn from(literal: Literal) -> Term {
        let term = match literal {
            Literal::Null => Term::null(DataType::Null),
            Literal::Bool(value) => Term::boolean(Val::flag(value)),
            Literal::Int(value) if value > i64::MAX.into() => exact(DataType::UInt64, value),
            Literal::Int(value) => exact(DataType::Int64, value),
            Literal::Float(value) => {
                Term::new(DataType::Float64, Data::Plain(Val::float(ElemType::F64, value)))
            }
            Literal::Text(ref text) => {
                Term { dictionary: Dictionary::new([&**text]).0, ..exact(DataType::Utf8, 0) }
            }
        };
        Term { origin: Origin::Literal(literal), ..term }
    }
}

impl Term {
    /// What it means beside another term.
    pub fn beside(&self, other: &Term) -> Result<Term> {
        let literal = match &self.origin {
            _ if self.kind() == Kind::Null => {
                return Ok(Term::null(other.dtype.clone()).failing_where(&self.overflow));
            }
            Origin::Literal(literal) => literal,
            _ => return Ok(self.clone()),
        };
        let is_decimal = matches!(other.kind(), Kind::Exact(_)) && !other.dtype.is_integer();
        let adapted = match (literal, other.kind()) {
            // The shortest digits that give a float back are those that the user wrote.
            (Literal::Float(value), _) if is_decimal => decimal(&value.to_string()),
            (Literal::Int(_) | Literal::Float(_), Kind::Float) => Some(self.convert(&other.dtype)?),
            (&Literal::Int(value), Kind::Exact(0)) if other.dtype.is_integer() => {
                let fits = crate::column::bounds(&other.dtype).holds(Range(value, value));
                fits.then(|| exact(other.dtype.clone(), value))
            }
            (Literal::Text(text), _) if is_decimal => match decimal(text) {
                None => refuse!("`{text}` is not a decimal number"),
                parsed => parsed,
            },
            (Literal::Text(text), Kind::Instant(nanos)) => match instant(text, other, nanos) {
                None => refuse!(
                    "`{text}` is not a date such as 2024-03-01, or a time such as 2024-03-01 12:30:00"
                ),
                parsed => parsed,
            },
            _ => None,
        };
        Ok(adapted.unwrap_or_else(|| self.clone()))
    }

    /// Each beside the other.
    pub fn paired(&self, other: &Term) -> Result<(Term, Term)> {
        Ok((self.beside(other)?, other.beside(self)?))
    }
}
