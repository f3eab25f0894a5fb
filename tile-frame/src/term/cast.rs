//! Conversions between types. One that does not fit counts as an overflow.

use super::{Data, Origin, Term};
use crate::column::{Kind, MAX_DIGITS, bounds, kind, storage, unit};
use crate::error::refuse;
use crate::kernel::{Int, Range, Val};
use arrow_schema::DataType;
use tile::Result;
use tile::dynamic::ElemType::{F64, I64, U64};
use tile::dynamic::UnaryOp;

fn power(digits: u8) -> i128 {
    10i128.pow(digits.into())
}

pub fn has_zone(dtype: &DataType) -> bool {
    matches!(dtype, DataType::Timestamp(_, Some(_)))
}

impl Term {
    /// A term of some type from integers that stem from its own, which overflows where that cannot hold them.
    pub(super) fn bounded(&self, dtype: &DataType, int: &Int) -> Term {
        let (int, is_outside) = int.confine(bounds(dtype));
        Term::from_all(dtype.clone(), Data::Int(int), &[self])
            .failing_where(&(is_outside & &self.valid))
    }

    /// Its integers in a unit that is so many times finer, as a decimal with no point.
    pub(super) fn refined(&self, factor: i128) -> Term {
        let (int, wraps) = match factor {
            1 => (self.ordinal(), Val::flag(false)),
            _ => self.ordinal().mul(&Int::number(factor)),
        };
        self.bounded(&DataType::Decimal128(MAX_DIGITS, 0), &int)
            .failing_where(&(wraps & &self.valid))
    }

    /// Converts between units, each as a count of some finest one. To a coarser unit, `round` gets the quotient toward
    /// zero, the remainder and the divisor.
    fn rescaled(
        &self,
        from: i128,
        to: i128,
        dtype: &DataType,
        round: fn(Val, Val, Val) -> Val,
    ) -> Result<Term> {
        if from >= to {
            let fine = self.refined(from / to);
            return Ok(fine.bounded(dtype, &fine.ordinal()));
        }
        let factor = to / from;
        if factor > i64::MAX.into() {
            refuse!("a cast from {} to {dtype} drops more than 18 digits", self.dtype);
        }
        let word = self.bounded(&DataType::Int64, &self.ordinal());
        let (int, by) = (word.ordinal(), Val::number(I64, factor));
        let range = Range(int.range.0 / factor - 1, int.range.1 / factor + 1);
        Ok(word.bounded(dtype, &Int::new(&round(&int.low / &by, &int.low % &by, by), range)))
    }

    /// Its numbers as `f64`.
    pub fn to_f64(&self) -> Result<Val> {
        match (self.kind(), &self.data) {
            (_, Data::Plain(val)) => Ok(val.cast(F64)),
            (Kind::Exact(0) | Kind::Null, Data::Int(int)) => Ok(int.to_f64()),
            (Kind::Exact(scale), Data::Int(int)) => {
                Ok(int.to_f64() / Val::constant(F64, power(scale)))
            }
            _ => refuse!("expected numbers, and found {}", self.dtype),
        }
    }

    fn of_float(&self, x: &Val, scale: u8, dtype: &DataType) -> Term {
        let x = x.cast(F64);
        let x = match dtype.is_integer() {
            true => x.unary(UnaryOp::Trunc),
            false => (&x * x.like(power(scale))).unary(UnaryOp::RoundEven),
        };
        let size = x.unary(UnaryOp::Abs);
        // Both words of a float's magnitude are exact.
        let high = (&size / x.like(1 << 64)).unary(UnaryOp::Trunc);
        let low = (&size - &high * x.like(1 << 64)).cast(U64).bitcast(I64);
        let magnitude = Int::of_words(low, Range(0, i128::MAX), |_| high.cast(I64));
        let int = Int::select(&x.is_negative(), &Int::number(0).sub(&magnitude), &magnitude);
        self.bounded(dtype, &int).failing_where(&(!size.lt(&x.like(i128::MAX)) & &self.valid))
    }

    /// As a user's `cast`, where a literal may also be parsed.
    pub fn cast(&self, dtype: &DataType) -> Result<Term> {
        match self.origin {
            Origin::Literal(_) if kind(dtype) != Kind::Unsupported => {
                self.beside(&Term::null(dtype.clone()))?.convert(dtype)
            }
            _ => self.convert(dtype),
        }
    }

    pub(super) fn convert(&self, dtype: &DataType) -> Result<Term> {
        let plain = |val| Term::from_all(dtype.clone(), Data::Plain(val), &[self]);
        let (from, to) = (self.kind(), kind(dtype));
        Ok(match (from, to, &self.data) {
            _ if self.dtype == *dtype => self.clone(),
            (_, Kind::Unsupported, _) => refuse!("a frame cannot hold the type {dtype}"),
            (Kind::Null, ..) => Term::null(dtype.clone()).failing_where(&self.overflow),
            (Kind::Text, Kind::Text, _) => {
                Term { dtype: dtype.clone(), origin: Origin::Computed, ..self.clone() }
            }
            (Kind::Bool | Kind::Float, Kind::Bool | Kind::Float, Data::Plain(val)) => {
                plain(val.cast(storage(dtype)))
            }
            (Kind::Exact(_), Kind::Float, _) => plain(self.to_f64()?.cast(storage(dtype))),
            (Kind::Exact(_), Kind::Bool, Data::Int(int)) => plain(!int.eq(&Int::number(0))),
            (Kind::Float, Kind::Exact(scale), Data::Plain(x)) => self.of_float(x, scale, dtype),
            (Kind::Bool, Kind::Exact(scale), _) => {
                self.rescaled(power(scale), 1, dtype, truncated)?
            }
            (Kind::Exact(from), Kind::Exact(to), _) => {
                let round = if dtype.is_integer() { truncated } else { half_away };
                self.rescaled(power(to), power(from), dtype, round)?
            }
            (Kind::Instant(_), Kind::Instant(_), _) if has_zone(&self.dtype) != has_zone(dtype) => {
                refuse!(
                    "{} does not convert to {dtype}, as only one has a time zone: cast it to Int64 first, to take it as UTC",
                    self.dtype
                )
            }
            (Kind::Instant(from), Kind::Instant(to), _) => {
                self.rescaled(from, to, dtype, floored)?
            }
            (Kind::Span(from), Kind::Span(to), _) => self.rescaled(from, to, dtype, truncated)?,
            (Kind::Instant(_) | Kind::Span(_), Kind::Exact(0), Data::Int(int))
            | (Kind::Exact(0), Kind::Instant(_) | Kind::Span(_), Data::Int(int)) => {
                self.bounded(dtype, int)
            }
            _ => refuse!("{} does not convert to {dtype}", self.dtype),
        })
    }
}

fn truncated(quotient: Val, _: Val, _: Val) -> Val {
    quotient
}

fn floored(quotient: Val, rest: Val, _: Val) -> Val {
    quotient - rest.is_negative().cast(I64)
}

fn half_away(quotient: Val, rest: Val, divisor: Val) -> Val {
    quotient + (&rest + &rest) / divisor
}

/// The type that holds the values of two others.
pub fn common(a: &DataType, b: &DataType) -> Result<DataType> {
    use DataType::*;
    Ok(match (kind(a), kind(b)) {
        _ if a == b => a.clone(),
        (Kind::Float, Kind::Float) if *a != Float64 && *b != Float64 => Float32,
        (Kind::Float, Kind::Float | Kind::Exact(_)) | (Kind::Exact(_), Kind::Float) => Float64,
        _ if a.is_integer() && b.is_integer() => {
            let both = bounds(a).union(bounds(b));
            let mut choices = [a, b, &Int64].into_iter();
            choices.find(|it| bounds(it).holds(both)).cloned().unwrap_or(Decimal128(MAX_DIGITS, 0))
        }
        (Kind::Exact(x), Kind::Exact(y)) => Decimal128(MAX_DIGITS, x.max(y) as i8),
        (Kind::Instant(x), Kind::Instant(y)) if has_zone(a) == has_zone(b) => {
            if x <= y { a } else { b }.clone()
        }
        (Kind::Span(x), Kind::Span(y)) => Duration(unit(x.min(y)).0),
        (Kind::Text, Kind::Text) => Utf8,
        _ => refuse!("{a} and {b} have no common type: `cast` one of them"),
    })
}
