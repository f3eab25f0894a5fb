//! Arithmetic. On integers, decimals and times it is exact, or overflows.

use super::cast::{common, has_zone};
use super::{Data, Term};
use crate::column::{Kind, MAX_DIGITS, NANOS_OF_DAY, storage, unit};
use crate::error::refuse;
use crate::kernel::{Int, Op, Range, Val};
use arrow_schema::DataType::{self, *};
use tile::Result;
use tile::dynamic::{BinaryOp, ElemType, MathOp, UnaryOp};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

use Arithmetic::*;

impl Term {
    pub fn arithmetic(&self, op: Arithmetic, other: &Term) -> Result<Term> {
        let (a, b) = self.paired(other)?;
        let is_sum = matches!(op, Add | Subtract);
        let refined = |x: i128, y: i128, to: i128| (a.refined(x / to), b.refined(y / to));
        let (dtype, (a, b)) = match (a.kind(), b.kind()) {
            (Kind::Null, Kind::Null) => return Ok(a.failing_where(&b.overflow)),
            (Kind::Exact(_), Kind::Exact(_)) if op == Divide => {
                return of_floats(op, &a, &b, &Float64);
            }
            (Kind::Float | Kind::Exact(_), Kind::Float) | (Kind::Float, Kind::Exact(_)) => {
                return of_floats(op, &a, &b, &common(&a.dtype, &b.dtype)?);
            }
            _ if a.dtype == UInt64 && b.dtype == UInt64 => (UInt64, (a, b)),
            _ if a.dtype.is_integer() && b.dtype.is_integer() => (Int64, (a, b)),
            (Kind::Exact(x), Kind::Exact(y)) if op == Multiply => {
                if x + y > MAX_DIGITS {
                    refuse!(
                        "the product of {} and {} has over {MAX_DIGITS} digits after the point",
                        a.dtype,
                        b.dtype
                    );
                }
                (Decimal128(MAX_DIGITS, (x + y) as i8), (a, b))
            }
            (Kind::Exact(x), Kind::Exact(y)) => {
                let [to_a, to_b] = [x, y].map(|own| 10i128.pow((x.max(y) - own).into()));
                (Decimal128(MAX_DIGITS, x.max(y) as i8), (a.refined(to_a), b.refined(to_b)))
            }
            (Kind::Instant(NANOS_OF_DAY), _) if is_sum && b.dtype.is_integer() => (Date32, (a, b)),
            (Kind::Instant(NANOS_OF_DAY), Kind::Instant(NANOS_OF_DAY)) if op == Subtract => {
                (Int64, (a, b))
            }
            (Kind::Instant(x), Kind::Instant(y))
                if op == Subtract && has_zone(&a.dtype) == has_zone(&b.dtype) =>
            {
                (Duration(unit(x.min(y)).0), refined(x, y, x.min(y)))
            }
            (Kind::Span(x), Kind::Span(y)) if is_sum => {
                (Duration(unit(x.min(y)).0), refined(x, y, x.min(y)))
            }
            (Kind::Instant(x), Kind::Span(y)) if is_sum => {
                let zone = if let Timestamp(_, zone) = &a.dtype { zone.clone() } else { None };
                (Timestamp(unit(x.min(y)).0, zone), refined(x, y, x.min(y)))
            }
            _ => refuse!("the operation {op:?} does not take {} and {}", a.dtype, b.dtype),
        };
        Ok(of_integers(op, &a, &b, &dtype))
    }

    pub fn negated(&self) -> Result<Term> {
        match (self.kind(), &self.data) {
            (Kind::Float, _) => self.float_function(Op::Unary(UnaryOp::Neg)),
            (Kind::Exact(_) | Kind::Span(_) | Kind::Null, Data::Int(int)) => {
                let dtype = if self.dtype.is_integer() { &Int64 } else { &self.dtype };
                Ok(self.bounded(dtype, &Int::number(0).sub(int)))
            }
            _ => refuse!("{} has no negative", self.dtype),
        }
    }

    pub fn abs(&self) -> Result<Term> {
        match (self.kind(), &self.data) {
            (Kind::Float, _) => self.float_function(Op::Unary(UnaryOp::Abs)),
            (Kind::Exact(_) | Kind::Span(_) | Kind::Null, Data::Int(int)) => {
                let zero = Int::number(0);
                let size = Int::select(&int.lt(&zero), &zero.sub(int), int);
                let dtype = if self.dtype.is_signed_integer() { &Int64 } else { &self.dtype };
                Ok(self.bounded(dtype, &size.assume(Range(0, size.range.1))))
            }
            _ => refuse!("{} has no absolute value", self.dtype),
        }
    }

    /// An operation on one float. Other numbers become `Float64` first.
    pub fn float_function(&self, op: Op) -> Result<Term> {
        let dtype = if self.kind() == Kind::Float { self.dtype.clone() } else { Float64 };
        let x = self.float(&dtype)?;
        let y = Val::new(op, x.elem, &[&x], None).cast(storage(&dtype));
        Ok(Term::from_all(dtype, Data::Plain(y), &[self]))
    }

    pub fn is_nan(&self) -> Result<Term> {
        Ok(Term::from_all(Boolean, Data::Plain(self.to_f64()?.is_nan()), &[self]))
    }

    /// Its value in the type in which floats of `dtype` are computed.
    fn float(&self, dtype: &DataType) -> Result<Val> {
        let elem = if *dtype == Float64 { ElemType::F64 } else { ElemType::F32 };
        match &self.data {
            Data::Plain(val) => Ok(val.cast(elem)),
            Data::Int(_) => Ok(self.to_f64()?.cast(elem)),
        }
    }
}

fn of_floats(op: Arithmetic, a: &Term, b: &Term, dtype: &DataType) -> Result<Term> {
    let op = match op {
        Add => Op::Binary(BinaryOp::Add),
        Subtract => Op::Binary(BinaryOp::Sub),
        Multiply => Op::Binary(BinaryOp::Mul),
        Divide => Op::Binary(BinaryOp::Div),
        Remainder => Op::Math(MathOp::Rem),
    };
    let (x, y) = (a.float(dtype)?, b.float(dtype)?);
    let result = Val::new(op, x.elem, &[&x, &y], None).cast(storage(dtype));
    Ok(Term::from_all(dtype.clone(), Data::Plain(result), &[a, b]))
}

/// Takes two terms whose integers are in the units that the operation needs.
fn of_integers(op: Arithmetic, a: &Term, b: &Term, dtype: &DataType) -> Term {
    let (x, y) = (a.ordinal(), b.ordinal());
    let both = Term::from_all(dtype.clone(), a.data.clone(), &[a, b]);
    let (int, wraps, both) = match op {
        Add => (x.add(&y), Val::flag(false), both),
        Subtract => (x.sub(&y), Val::flag(false), both),
        Multiply => {
            let (product, wraps) = x.mul(&y);
            (product, wraps, both)
        }
        Remainder => {
            let (rest, is_too_wide) = remainder(&x, &y);
            let may_be_zero = y.range.holds(Range(0, 0));
            let is_defined = if may_be_zero { !y.eq(&Int::number(0)) } else { Val::flag(true) };
            (rest, is_too_wide, both.valid_where(&is_defined))
        }
        Divide => unreachable!("a quotient is a float"),
    };
    both.bounded(dtype, &int).failing_where(&(wraps & &both.valid))
}

/// It has the sign of `x`. Also gives whether an operand needs more than a word.
fn remainder(x: &Int, y: &Int) -> (Int, Val) {
    let most = y.range.0.saturating_abs().max(y.range.1).max(1) - 1;
    let range = Range(x.range.0.clamp(-most, 0), x.range.1.clamp(0, most));
    if Range::of(ElemType::U64).holds(x.range.union(y.range)) {
        let rest = x.low.bitcast(ElemType::U64) % y.low.bitcast(ElemType::U64);
        return (Int::new(&rest, range), Val::flag(false));
    }
    let [(x, x_is_wide), (y, y_is_wide)] = [x, y].map(|it| it.confine(Range::WORD));
    let range = Range(range.0.max(Range::WORD.0), range.1.min(Range::WORD.1));
    (Int::new(&(x.low % y.low), range), x_is_wide | y_is_wide)
}
