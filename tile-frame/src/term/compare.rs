//! Comparisons, which joins share.

use super::cast::common;
use super::{Data, Term};
use crate::column::Kind;
use arrow_schema::DataType;
use tile::dynamic::CompareOp;
use tile::{Device, Result};

impl Term {
    /// Two terms whose ordinals compare as these do.
    pub fn comparable(&self, other: &Term, dev: &Device) -> Result<(Term, Term)> {
        let (a, b) = self.paired(other)?;
        let dtype = common(&a.dtype, &b.dtype)?;
        let in_units = |x: i128, y: i128| (a.refined(x / x.min(y)), b.refined(y / x.min(y)));
        Ok(match (a.kind(), b.kind()) {
            (Kind::Text, _) if a.dictionary.is_same(&b.dictionary) => (a, b),
            (Kind::Text, _) => {
                let larger = if a.dictionary.len() > b.dictionary.len() { &a } else { &b };
                (a.ranks(&larger.dictionary, dev)?, b.ranks(&larger.dictionary, dev)?)
            }
            (x, y) if x == y && x != Kind::Float => (a, b),
            // Their common type may not hold both.
            (Kind::Instant(x), Kind::Instant(y)) | (Kind::Span(x), Kind::Span(y)) => in_units(x, y),
            _ => (a.convert(&dtype)?, b.convert(&dtype)?),
        })
    }

    pub fn compare(&self, op: CompareOp, other: &Term, dev: &Device) -> Result<Term> {
        let (a, b) = self.comparable(other, dev)?;
        let (x, y) = (a.ordinal(), b.ordinal());
        let mask = match op {
            CompareOp::Eq => x.eq(&y),
            CompareOp::Ne => !x.eq(&y),
            CompareOp::Lt => x.lt(&y),
            CompareOp::Le => !y.lt(&x),
            CompareOp::Gt => y.lt(&x),
            CompareOp::Ge => !x.lt(&y),
        };
        Ok(Term::from_all(DataType::Boolean, Data::Plain(mask), &[&a, &b]))
    }
}
