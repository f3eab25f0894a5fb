//! Exact integers of up to 128 bits.
//!
//! Each has a range that holds its value in every row that counts. So most need only one word, and no check.

use super::Val;
use tile::dynamic::BinaryOp;
use tile::dynamic::ElemType::{self, F64, I64, U64};

/// The least and the greatest value. Arithmetic on them saturates.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Range(pub i128, pub i128);

impl Range {
    pub const WORD: Range = Range(i64::MIN as i128, i64::MAX as i128);

    pub fn of(elem: ElemType) -> Range {
        let (least, most) = elem.int_range();
        Range(least, most)
    }

    /// The numbers of up to so many decimal digits.
    pub fn digits(count: u8) -> Range {
        let most = 10i128.pow(count.into()) - 1;
        Range(-most, most)
    }

    /// The numbers below `len`, or else zero.
    pub fn below(len: usize) -> Range {
        Range(0, len.saturating_sub(1) as i128)
    }

    pub fn holds(self, other: Range) -> bool {
        self.0 <= other.0 && other.1 <= self.1
    }

    pub fn union(self, other: Range) -> Range {
        Range(self.0.min(other.0), self.1.max(other.1))
    }

    /// The distance between its ends.
    pub fn width(self) -> u128 {
        self.1.abs_diff(self.0)
    }

    pub fn times(self, other: Range) -> Range {
        let by = |factor: i128| {
            let [a, b] = [self.0, self.1].map(|it| it.saturating_mul(factor));
            Range(a.min(b), a.max(b))
        };
        by(other.0).union(by(other.1))
    }
}

#[derive(Clone)]
pub struct Int {
    /// The lower word, as an `i64`.
    pub low: Val,
    /// The upper word, if the range needs one.
    high: Option<Val>,
    pub range: Range,
}

fn is_below(a: &Val, b: &Val) -> Val {
    a.bitcast(U64).lt(&b.bitcast(U64))
}

impl Int {
    /// `high` is asked for only if the range needs it.
    pub fn of_words(low: Val, range: Range, high: impl FnOnce(&Val) -> Val) -> Int {
        Int { high: (!Range::WORD.holds(range)).then(|| high(&low)), low, range }
    }

    /// From a value of any integer type, or a mask.
    pub fn new(val: &Val, range: Range) -> Int {
        Int::of_words(val.cast(I64), range, |low| low.like(0))
    }

    pub fn number(value: i128) -> Int {
        Int::of_words(Val::number(I64, value), Range(value, value), |_| {
            Val::number(I64, value >> 64)
        })
    }

    pub fn is_wide(&self) -> bool {
        self.high.is_some()
    }

    pub fn high(&self) -> Val {
        self.high.clone().unwrap_or_else(|| &self.low >> self.low.like(63))
    }

    pub fn map(&self, mut change: impl FnMut(&Val) -> Val) -> Int {
        Int { low: change(&self.low), high: self.high.as_ref().map(change), range: self.range }
    }

    /// The same value, which the caller knows to lie in another range.
    pub fn assume(&self, range: Range) -> Int {
        Int::of_words(self.low.clone(), range, |_| self.high())
    }

    /// It wraps at 128 bits. So a sum of two values of 38 digits is right, or else has more than 38.
    pub fn add(&self, other: &Int) -> Int {
        let (a, b) = (self.range, other.range);
        let range = Range(a.0.saturating_add(b.0), a.1.saturating_add(b.1));
        Int::of_words(&self.low + &other.low, range, |low| {
            self.high() + other.high() + is_below(low, &self.low).cast(I64)
        })
    }

    pub fn sub(&self, other: &Int) -> Int {
        let (a, b) = (self.range, other.range);
        let range = Range(a.0.saturating_sub(b.1), a.1.saturating_sub(b.0));
        Int::of_words(&self.low - &other.low, range, |_| {
            self.high() - other.high() - is_below(&self.low, &other.low).cast(I64)
        })
    }

    /// The product, and whether it has wrapped at 128 bits, or nearly so.
    pub fn mul(&self, other: &Int) -> (Int, Val) {
        let range = self.range.times(other.range);
        let product = Int::of_words(&self.low * &other.low, range, |_| {
            let carry = self.low.bitcast(U64).binary(BinaryOp::MulHigh, &other.low.bitcast(U64));
            carry.bitcast(I64) + &self.low * other.high() + self.high() * &other.low
        });
        if range.0 > i128::MIN && range.1 < i128::MAX {
            return (product, Val::flag(false));
        }
        let size = (self.to_f64() * other.to_f64()).unary(tile::dynamic::UnaryOp::Abs);
        (product, Val::float(F64, 1.7e38).lt(&size))
    }

    pub fn eq(&self, other: &Int) -> Val {
        let lows = self.low.eq(&other.low);
        if self.is_wide() || other.is_wide() { lows & self.high().eq(&other.high()) } else { lows }
    }

    pub fn lt(&self, other: &Int) -> Val {
        if !self.is_wide() && !other.is_wide() {
            return self.low.lt(&other.low);
        }
        let (a, b) = (self.high(), other.high());
        a.eq(&b).select(&is_below(&self.low, &other.low), &a.lt(&b))
    }

    pub fn select(mask: &Val, a: &Int, b: &Int) -> Int {
        Int::of_words(mask.select(&a.low, &b.low), a.range.union(b.range), |_| {
            mask.select(&a.high(), &b.high())
        })
    }

    /// The value where it lies within some bounds, and whether it lies outside.
    pub fn confine(&self, bounds: Range) -> (Int, Val) {
        if bounds.holds(self.range) {
            return (self.clone(), Val::flag(false));
        }
        let is_outside = self.lt(&Int::number(bounds.0)) | Int::number(bounds.1).lt(self);
        let [least, most] = [self.range.0, self.range.1].map(|it| it.clamp(bounds.0, bounds.1));
        (self.assume(Range(least, most)), is_outside)
    }

    pub fn to_f64(&self) -> Val {
        let low = self.low.cast(F64);
        let Some(high) = &self.high else { return low };
        // With the lower word signed, a small negative number has no upper part to cancel.
        let high = high.cast(F64) + self.low.is_negative().cast(F64);
        high * low.like(1 << 64) + low
    }
}
