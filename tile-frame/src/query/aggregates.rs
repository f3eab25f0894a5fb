//! Each aggregate as states that rows update, and a formula on those states.
//!
//! A second pass serves what needs a result of the first: squares about a mean, and the lower word of a wide extreme.

use super::keys::{self, Digit};
use super::numbering::Numbering;
use super::states::{Rows, States, Table};
use crate::column::{Kind, MAX_DIGITS, bounds, storage};
use crate::error::refuse;
use crate::expr::Aggregate;
use crate::kernel::{Int, Range, Val};
use crate::term::{Data, Term};
use arrow_schema::DataType::{self, Decimal128, Float64, Int64, UInt64};
use tile::dynamic::ElemType::{F64, I64, U64};
use tile::{Device, Result};

pub struct Plan<'a> {
    pub dev: &'a Device,
    /// The rows of each pass, and what it accumulates.
    pub passes: [(Rows, States); 2],
    /// The room of a table of distinct values.
    pub capacity: usize,
}

/// The type of a sum.
pub fn sum_type(term: &Term, is_wide: bool) -> Result<DataType> {
    Ok(match term.kind() {
        Kind::Float if is_wide => Float64,
        Kind::Float | Kind::Span(_) => term.dtype.clone(),
        Kind::Exact(scale) if is_wide || !term.dtype.is_integer() => {
            Decimal128(MAX_DIGITS, scale as i8)
        }
        _ if term.dtype == UInt64 => UInt64,
        Kind::Exact(_) | Kind::Bool | Kind::Null => Int64,
        _ => refuse!("{} has no sum or mean", term.dtype),
    })
}

/// Each method gives a value for each row of the result, which is a group.
impl Plan<'_> {
    fn total(&mut self, table: Table, value: &Val, mask: &Val) -> Val {
        self.passes[0].1.state(table, value, mask).of(&Val::row())
    }

    pub fn count(&mut self, mask: &Val) -> Val {
        self.total(Table::Integers, &Val::index(1), mask)
    }

    fn counter(&self, count: &Val) -> Term {
        Term::new(Int64, Data::Int(Int::new(count, Range(0, self.passes[0].0.len as i128))))
    }

    pub fn aggregate(&mut self, aggregate: Aggregate, args: &[Term]) -> Result<Term> {
        let (x, valid) = (&args[0], args.iter().fold(Val::flag(true), |all, it| all & &it.valid));
        let count = self.count(&valid);
        let float = |val| Term::new(Float64, Data::Plain(val));
        let term = match aggregate {
            Aggregate::Count => return Ok(self.counter(&count)),
            Aggregate::Distinct => return self.distinct(x),
            Aggregate::Sum | Aggregate::WideSum => {
                self.sum(x, sum_type(x, aggregate == Aggregate::WideSum)?)
            }
            Aggregate::Mean => {
                let sum = self.sum(x, sum_type(x, true)?);
                float(sum.to_f64()? / count.cast(F64)).failing_where(&sum.overflow)
            }
            Aggregate::Min | Aggregate::Max => self.extreme(x, aggregate == Aggregate::Max),
            Aggregate::Squares => float(self.squares(&x.to_f64()?, &args[1].to_f64()?, &valid)),
        };
        Ok(term.valid_where(&count.is_nonzero()))
    }

    fn sum(&mut self, x: &Term, dtype: DataType) -> Term {
        if let (Kind::Float, Data::Plain(value)) = (x.kind(), &x.data) {
            let sum = self.total(Table::Floats, &value.cast(F64), &x.valid);
            return Term::new(dtype.clone(), Data::Plain(sum.cast(storage(&dtype))));
        }
        let (sum, wraps) = self.exact_sum(&x.ordinal(), &x.valid);
        let (sum, is_outside) = sum.confine(bounds(&dtype));
        Term::new(dtype, Data::Int(sum)).failing_where(&(wraps | is_outside))
    }

    /// The sum, and whether it is beyond 128 bits. One that may not fit a word is taken in *limbs* of 32 bits, whose
    /// sums over fewer than 2^31 rows do.
    fn exact_sum(&mut self, x: &Int, valid: &Val) -> (Int, Val) {
        let range = x.range.times(Range(0, self.passes[0].0.len as i128));
        if Range::WORD.holds(range) {
            return (
                Int::new(&self.total(Table::Integers, &x.low, valid), range),
                Val::flag(false),
            );
        }
        let words = if x.is_wide() { vec![x.low.clone(), x.high()] } else { vec![x.low.clone()] };
        let (shift, mask) = (Val::index(32), Val::index(u32::MAX as usize));
        let (mut limbs, mut carry) = (Vec::new(), Val::index(0));
        for at in 0..2 * words.len() {
            let limb = if at % 2 == 0 { words[at / 2].clone() } else { &words[at / 2] >> &shift };
            let is_signed = at + 1 == 2 * words.len();
            let limb = if is_signed { limb } else { limb & &mask };
            let sum = self.total(Table::Integers, &limb, valid) + carry;
            carry = &sum >> &shift;
            limbs.push(sum & &mask);
        }
        let word = |at: usize| &limbs[at] | (&limbs[at + 1] << &shift);
        let (high, wraps) = match x.is_wide() {
            true => (word(2), !(word(2) >> Val::index(63)).eq(&carry)),
            false => (carry, Val::flag(false)),
        };
        (Int::of_words(word(0), range, |_| high), wraps)
    }

    /// It takes the greatest distance from the other end of the range, a word in each pass.
    fn extreme(&mut self, x: &Term, is_max: bool) -> Term {
        let (ordinal, valid) = (x.ordinal(), &x.valid);
        let range = ordinal.range;
        let end = Int::number(if is_max { range.0 } else { range.1 });
        let distance = if is_max { ordinal.sub(&end) } else { end.sub(&ordinal) };
        let [low, high] = [distance.low.bitcast(U64), distance.high().bitcast(U64)];
        let (low, high) = if range.width() >> 64 == 0 {
            (self.total(Table::Greatest, &low, valid), Val::constant(U64, 0))
        } else {
            let best = self.passes[0].1.state(Table::Greatest, &high, valid);
            let (rows, states) = &mut self.passes[1];
            let low =
                states.state(Table::Greatest, &low, &(valid & high.eq(&best.of(&rows.group))));
            (low.of(&Val::row()), best.of(&Val::row()))
        };
        let distance =
            Int::of_words(low.bitcast(I64), Range(i128::MIN, i128::MAX), |_| high.bitcast(I64));
        x.with_ordinal(if is_max { end.add(&distance) } else { end.sub(&distance) }.assume(range))
    }

    fn squares(&mut self, x: &Val, weight: &Val, valid: &Val) -> Val {
        let [sum, weights] =
            [&(x * weight), weight].map(|it| self.passes[0].1.state(Table::Floats, it, valid));
        let (rows, states) = &mut self.passes[1];
        let deviation = x - sum.of(&rows.group) / weights.of(&rows.group);
        let weighted = &deviation * weight;
        let [first, second] = [&weighted, &(&weighted * &deviation)]
            .map(|it| states.state(Table::Floats, it, valid).of(&Val::row()));
        // The deviations' own sum makes up for the rounding of the mean.
        let squares = second - &first * &first / weights.of(&Val::row());
        squares.or_else(&!squares.is_negative(), 0)
    }

    /// Counts the rows that are the first to put their group and their value into a table.
    fn distinct(&mut self, x: &Term) -> Result<Term> {
        let (rows, states) = &mut self.passes[0];
        let group = Int::new(&rows.group, Range::below(rows.groups));
        let digits: Vec<Digit> = [keys::digits(&group, group.range), keys::of_term(x).1].concat();
        let pairs = Numbering::new(self.dev, &digits, 0, self.capacity)?;
        let pair = pairs.insert(&digits, &(&rows.live & &x.valid & !rows.group.is_negative()));
        let count = states.unshared(Table::Integers, &Val::index(1), &pair.is_new, pair.is_lost);
        Ok(self.counter(&count.of(&Val::row())))
    }
}
