//! Strings. The host works on their dictionaries, and a kernel looks its codes up in the result.

use super::{Data, Origin, Term};
use crate::column::{Dictionary, Kind};
use crate::error::refuse;
use crate::kernel::{Int, Range, Val};
use arrow_schema::DataType;
use tile::dynamic::ElemType;
use tile::{Device, Result};

impl Term {
    /// The entry of a table for each row's code.
    fn looked_up(&self, table: &[i64], range: Range, dev: &Device) -> Result<Int> {
        let entry = match *table {
            [only] => Val::number(ElemType::I64, only.into()),
            _ => Val::load(&dev.upload(table, [table.len()])?.into(), &[&self.ordinal().low]),
        };
        Ok(Int::new(&entry, range))
    }

    /// Each string's [rank](Dictionary::rank) in some dictionary.
    pub(super) fn ranks(&self, among: &Dictionary, dev: &Device) -> Result<Term> {
        let (range, code) = (Range(0, 2 * among.len() as i128 + 1), self.ordinal().low);
        let ranks = if self.dictionary.is_same(among) {
            Int::new(&(&code + &code + code.like(1)), range)
        } else {
            self.looked_up(
                &Vec::from_iter(self.dictionary.iter().map(|it| among.rank(it))),
                range,
                dev,
            )?
        };
        Ok(Term::from_all(DataType::Int64, Data::Int(ranks), &[self]))
    }

    /// Both, with one dictionary.
    pub(super) fn merged(&self, other: &Term, dev: &Device) -> Result<(Term, Term)> {
        if self.dictionary.is_same(&other.dictionary) {
            return Ok((self.clone(), other.clone()));
        }
        let (dictionary, codes) =
            Dictionary::new(self.dictionary.iter().chain(other.dictionary.iter()));
        let codes = Vec::from_iter(codes.into_iter().map(i64::from));
        let recode = |term: &Term, table: &[i64]| {
            let data = Data::Int(term.looked_up(table, Range::below(dictionary.len()), dev)?);
            Result::<_>::Ok(Term {
                data,
                dictionary: dictionary.clone(),
                origin: Origin::Computed,
                ..term.clone()
            })
        };
        let (own, others) = codes.split_at(self.dictionary.len());
        Ok((recode(self, own)?, recode(other, others)?))
    }

    pub fn matches(&self, test: &dyn Fn(&str) -> bool, dev: &Device) -> Result<Term> {
        if !matches!(self.kind(), Kind::Text | Kind::Null) {
            refuse!("expected strings, and found {}", self.dtype);
        }
        let table = Vec::from_iter(self.dictionary.iter().map(|it| i64::from(test(it))));
        let mask = self.looked_up(&table, Range(0, 1), dev)?.low.is_nonzero();
        Ok(Term::from_all(DataType::Boolean, Data::Plain(mask), &[self]))
    }
}
