//! Keys of any type as *digits*: small unsigned numbers that order as the keys do, the most significant first.
//!
//! The ranges of columns bound the digits, so several keys often fit one word, or index a table directly.

use crate::kernel::{Int, Range, Val};
use crate::term::Term;
use tile::dynamic::ElemType::{I64, U64};

const BITS: u32 = 32;

#[derive(Clone)]
pub struct Digit {
    /// A `u64`.
    pub value: Val,
    /// What it is below: at most 2^32.
    pub span: u64,
}

impl Digit {
    pub fn reversed(self) -> Digit {
        Digit { value: Val::number(U64, i128::from(self.span) - 1) - self.value, span: self.span }
    }
}

/// The place of each digit of a range, in bits.
fn places(range: Range) -> impl Iterator<Item = u32> {
    (0..=range.width().checked_ilog2().unwrap_or(0) / BITS).rev().map(|at| at * BITS)
}

/// The digits of an integer's distance from the start of a range.
pub fn digits(int: &Int, range: Range) -> Vec<Digit> {
    let offset = int.assume(range).sub(&Int::number(range.0));
    let digit = |place: u32| {
        let word = if place < 64 { offset.low.clone() } else { offset.high() }.bitcast(U64);
        let value = (&word >> word.like((place % 64).into())) & word.like(u32::MAX.into());
        Digit { value, span: (range.width() >> place).min(u32::MAX.into()) as u64 + 1 }
    };
    places(range).map(digit).collect()
}

/// The inverse of `digits`.
pub fn integer(digits: &mut impl Iterator<Item = Val>, range: Range) -> Int {
    let mut words = [Val::constant(U64, 0), Val::constant(U64, 0)];
    for (place, digit) in places(range).zip(digits) {
        let word = &mut words[place as usize / 64];
        *word = &*word | (&digit << digit.like((place % 64).into()));
    }
    let all = Range(i128::MIN, i128::MAX);
    let offset = Int::of_words(words[0].bitcast(I64), all, |_| words[1].bitcast(I64));
    offset.add(&Int::number(range.0)).assume(range)
}

/// The digit that puts a term's nulls after its values, if it may have any, and those of its values.
pub fn of_term(term: &Term) -> (Option<Digit>, Vec<Digit>) {
    let ordinal = term.ordinal();
    let mut values = digits(&ordinal, ordinal.range);
    values.iter_mut().for_each(|it| it.value = it.value.or_else(&term.valid, 0));
    let is_nullable = term.valid.known() != Some(true);
    (is_nullable.then(|| Digit { value: (!&term.valid).cast(U64), span: 2 }), values)
}

/// The value of a term's type that has these digits, with that of nulls first.
pub fn to_term(digits: &mut impl Iterator<Item = Val>, like: &Term) -> Term {
    let is_null = (like.valid.known() != Some(true)).then(|| digits.next()).flatten();
    let term = like.with_ordinal(integer(digits, like.ordinal().range));
    term.valid_where(&is_null.map_or(Val::flag(true), |it| !it.is_nonzero()))
}

/// How many of the first spans fit one word, after a number below `before`, and the span of it all.
pub fn fitting(before: u64, spans: &[u64]) -> (usize, u128) {
    let products = spans.iter().scan(u128::from(before), |product, &span| {
        *product *= u128::from(span);
        (*product <= 1 << 64).then_some(*product)
    });
    (1..).zip(products).last().unwrap_or((0, before.into()))
}

/// Some digits as one `u64`, after another number.
pub fn packed(before: Option<Val>, digits: &[Digit]) -> Val {
    let word = digits.iter().fold(before, |word, digit| match word {
        Some(word) => Some(word * Val::number(U64, digit.span.into()) + &digit.value),
        None => Some(digit.value.clone()),
    });
    word.unwrap_or(Val::constant(U64, 0))
}
