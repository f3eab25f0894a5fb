//! A column as a kernel sees it: typed values that may be null, and that are stored or still to be computed.

mod arithmetic;
mod cast;
mod compare;
mod literal;
mod logic;
mod memory;
mod text;

pub use arithmetic::Arithmetic;
pub use literal::Literal;

use crate::column::{Column, Dictionary, Kind, kind};
use crate::error::refuse;
use crate::kernel::{Int, Range, Rewrite, Val};
use arrow_schema::DataType;
use std::sync::Arc;
use tile::Result;
use tile::dynamic::ElemType;

#[derive(Clone)]
pub enum Data {
    /// A boolean or a float.
    Plain(Val),
    /// An integer, a decimal, a time, or a string's code.
    Int(Int),
}

/// A value of which only the type is known.
impl From<Val> for Data {
    fn from(val: Val) -> Data {
        if val.elem.is_int() {
            Data::Int(Int::new(&val, Range::of(val.elem)))
        } else {
            Data::Plain(val)
        }
    }
}

#[derive(Clone)]
pub struct Term {
    pub dtype: DataType,
    /// It may be anything where the term is null.
    pub data: Data,
    pub valid: Val,
    /// Whether a step of it has overflowed. That is an error only in a row that reaches a result.
    pub overflow: Val,
    pub dictionary: Dictionary,
    pub origin: Origin,
}

#[derive(Clone)]
pub enum Origin {
    Computed,
    Stored(Arc<Column>),
    /// It may take the type of the term beside it.
    Literal(Literal),
}

impl Term {
    /// One that is never null.
    pub fn new(dtype: DataType, data: Data) -> Term {
        let (valid, overflow) = (Val::flag(true), Val::flag(false));
        Term {
            dtype,
            data,
            valid,
            overflow,
            dictionary: Dictionary::default(),
            origin: Origin::Computed,
        }
    }

    /// One that is null where any of some others is, and has overflowed where any has.
    pub fn from_all(dtype: DataType, data: Data, operands: &[&Term]) -> Term {
        operands.iter().fold(Term::new(dtype, data), |term, operand| {
            term.valid_where(&operand.valid).failing_where(&operand.overflow)
        })
    }

    pub fn null(dtype: DataType) -> Term {
        let data = match kind(&dtype) {
            Kind::Bool | Kind::Float => {
                Data::Plain(Val::constant(crate::column::storage(&dtype), 0))
            }
            _ => Data::Int(Int::new(&Val::index(0), Range(0, 0))),
        };
        Term::new(dtype, data).valid_where(&Val::flag(false))
    }

    pub fn boolean(mask: Val) -> Term {
        Term::new(DataType::Boolean, Data::Plain(mask))
    }

    pub fn valid_where(self, mask: &Val) -> Term {
        Term { valid: self.valid & mask, origin: Origin::Computed, ..self }
    }

    pub fn failing_where(self, mask: &Val) -> Term {
        Term { overflow: self.overflow | mask, origin: Origin::Computed, ..self }
    }

    pub fn kind(&self) -> Kind {
        kind(&self.dtype)
    }

    /// The length of its longest chain of operations.
    pub fn depth(&self) -> usize {
        let data = match &self.data {
            Data::Plain(val) => val,
            Data::Int(int) => &int.low,
        };
        data.depth.max(self.valid.depth).max(self.overflow.depth)
    }

    /// The same column, at other rows.
    pub fn moved(&self, rewrite: &mut Rewrite) -> Term {
        let data = match &self.data {
            Data::Plain(val) => Data::Plain(rewrite.apply(val)),
            Data::Int(int) => Data::Int(int.map(|it| rewrite.apply(it))),
        };
        let (valid, overflow) = (rewrite.apply(&self.valid), rewrite.apply(&self.overflow));
        Term { data, valid, overflow, origin: Origin::Computed, ..self.clone() }
    }

    /// Where it is true, and so not null.
    pub fn is_true(&self) -> Result<Val> {
        match (self.kind(), &self.data) {
            (Kind::Null, _) => Ok(Val::flag(false)),
            (Kind::Bool, Data::Plain(mask)) => Ok(mask & &self.valid),
            _ => refuse!("expected a condition, and found {}", self.dtype),
        }
    }

    /// An integer that rises as it does. NaN is above all numbers, and the two zeros are one.
    pub fn ordinal(&self) -> Int {
        let x = match &self.data {
            Data::Int(int) => return int.clone(),
            Data::Plain(mask) if mask.elem == ElemType::Bool => return Int::new(mask, Range(0, 1)),
            Data::Plain(x) => x,
        };
        let signed = signed(x.elem);
        let bits = x.bitcast(signed).or_else(&x.is_nonzero(), 0);
        Int::new(&flipped(&bits.or_else(&!x.is_nan(), Range::of(signed).1)), Range::of(signed))
    }

    /// The value of its type that has this ordinal.
    pub fn with_ordinal(&self, ordinal: Int) -> Term {
        let data = match &self.data {
            Data::Int(_) => Data::Int(ordinal),
            Data::Plain(mask) if mask.elem == ElemType::Bool => {
                Data::Plain(ordinal.low.is_nonzero())
            }
            Data::Plain(x) => {
                Data::Plain(flipped(&ordinal.low.cast(signed(x.elem))).bitcast(x.elem))
            }
        };
        Term { dictionary: self.dictionary.clone(), ..Term::new(self.dtype.clone(), data) }
    }
}

fn signed(float: ElemType) -> ElemType {
    match float.bytes() {
        2 => ElemType::I16,
        4 => ElemType::I32,
        _ => ElemType::I64,
    }
}

/// Reverses the order of negative floats' bits. It is its own inverse.
fn flipped(bits: &Val) -> Val {
    bits.is_negative().select(&(bits ^ bits.like(Range::of(bits.elem).1)), bits)
}
