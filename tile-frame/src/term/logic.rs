//! SQL's logic of three values, and choices between terms.

use super::cast::common;
use super::{Data, Term};
use crate::column::Kind;
use crate::kernel::Int;
use tile::{Device, Result};

impl Term {
    pub fn not(&self) -> Result<Term> {
        Ok(Term::from_all(arrow_schema::DataType::Boolean, Data::Plain(!self.is_true()?), &[self]))
    }

    /// It is false if either is, even beside a null. Where the first is false, the second may overflow.
    pub fn and(&self, other: &Term) -> Result<Term> {
        let (a, b) = (self.is_true()?, other.is_true()?);
        let (a_fails, b_fails) = (&self.valid & !&a, &other.valid & !&b);
        let both =
            Term::boolean(a & b).failing_where(&(&self.overflow | (&other.overflow & !&a_fails)));
        Ok(match (&self.valid & &other.valid).known() {
            Some(true) => both,
            _ => both.valid_where(&((&self.valid & &other.valid) | a_fails | b_fails)),
        })
    }

    pub fn or(&self, other: &Term) -> Result<Term> {
        self.not()?.and(&other.not()?)?.not()
    }

    pub fn is_not_null(&self) -> Term {
        Term::boolean(self.valid.clone()).failing_where(&self.overflow)
    }

    /// `a` where it is true, and `b` where it is false or null.
    pub fn choose(&self, a: &Term, b: &Term, dev: &Device) -> Result<Term> {
        let (mask, (a, b)) = (self.is_true()?, a.paired(b)?);
        let dtype = common(&a.dtype, &b.dtype)?;
        let (a, b) = (a.convert(&dtype)?, b.convert(&dtype)?);
        let (a, b) = if a.kind() == Kind::Text { a.merged(&b, dev)? } else { (a, b) };
        let data = match (&a.data, &b.data) {
            (Data::Plain(x), Data::Plain(y)) => Data::Plain(mask.select(x, y)),
            _ => Data::Int(Int::select(&mask, &a.ordinal(), &b.ordinal())),
        };
        let is_filled = mask.is_same(&a.valid) && b.valid.known() == Some(true);
        let chosen = Term { dictionary: a.dictionary.clone(), ..Term::new(dtype, data) };
        let chosen =
            chosen.failing_where(&(mask.select(&a.overflow, &b.overflow) | &self.overflow));
        Ok(if is_filled { chosen } else { chosen.valid_where(&mask.select(&a.valid, &b.valid)) })
    }
}
