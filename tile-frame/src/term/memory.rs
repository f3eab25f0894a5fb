//! Loads a term from a column, and stores it to one.

use super::{Data, Origin, Term};
use crate::column::{Column, Kind, kind, storage};
use crate::kernel::{Int, Pass, Range, Val};
use tile::dynamic::{Array, ElemType};
use tile::{Device, Result};

fn bit(bitmap: &Array) -> Val {
    let row = Val::row();
    let byte = Val::load(bitmap, &[&(&row >> row.like(3))]).cast(ElemType::U32);
    let place = (&row & row.like(7)).cast(ElemType::U32);
    ((&byte >> place) & byte.like(1)).is_nonzero()
}

impl From<Column> for Term {
    fn from(column: Column) -> Term {
        let (values, row) = (&column.values, Val::row());
        let word = |at| Val::load(values, &[&row, &Val::index(at)]);
        let data = match kind(&column.dtype) {
            Kind::Null => return Term::null(column.dtype),
            Kind::Bool => Data::Plain(bit(values)),
            Kind::Float => Data::Plain(Val::load(values, &[&row])),
            _ if values.shape().len() == 2 => {
                Data::Int(Int::of_words(word(0), column.range, |_| word(1)))
            }
            _ => Data::Int(Int::new(&Val::load(values, &[&row]), column.range)),
        };
        Term {
            dtype: column.dtype.clone(),
            data,
            valid: column.validity.as_ref().map_or(Val::flag(true), bit),
            overflow: Val::flag(false),
            dictionary: column.dictionary.clone(),
            origin: Origin::Stored(column.into()),
        }
    }
}

impl Term {
    /// Its column, which a pass over `len` rows fills unless it is stored already.
    pub fn store(&self, dev: &Device, len: usize, pass: &mut Pass) -> Result<Column> {
        if let Origin::Stored(column) = &self.origin {
            return Ok(Column::clone(column));
        }
        let bitmap = |pass: &mut Pass, mask: &Val| {
            let bitmap = Array::scratch(dev, ElemType::U8, &[len.div_ceil(8)])?;
            pass.store_bit(&bitmap, mask);
            Result::<_>::Ok(bitmap)
        };
        let elem = storage(&self.dtype);
        let (words, range) = match &self.data {
            Data::Plain(val) => (vec![val.clone()], Range(0, 1)),
            Data::Int(int) if int.is_wide() && elem == ElemType::I64 => {
                (vec![int.low.clone(), int.high()], int.range)
            }
            Data::Int(int) => (vec![int.low.cast(elem)], int.range),
        };
        let values = if elem == ElemType::Bool {
            bitmap(pass, &(&words[0] & &self.valid))?
        } else {
            let values = Array::scratch(dev, elem, &[len, 2][..words.len()])?;
            for (at, word) in words.iter().enumerate() {
                pass.store(&values, (words.len() > 1).then_some(at), word.or_else(&self.valid, 0));
            }
            values
        };
        let is_nullable = self.valid.known() != Some(true);
        let validity = is_nullable.then(|| bitmap(pass, &self.valid)).transpose()?;
        let (dtype, dictionary) = (self.dtype.clone(), self.dictionary.clone());
        Ok(Column { dtype, len, values, validity, range, dictionary })
    }
}
