//! From a column to an Arrow array.

use super::staging::{Download, download};
use super::{Column, Kind, kind};
use crate::error::of_arrow;
use arrow_array::types::{Decimal128Type, Int32Type};
use arrow_array::{ArrayRef, DictionaryArray, PrimitiveArray, make_array};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DataType};
use std::sync::Arc;
use tile::dynamic::{Array, ElemType};
use tile::{Device, Result, f16};

fn bytes_of(dev: &Device, array: &Array) -> Result<Download> {
    macro_rules! by_type {
        ($($elem:ident $T:ty),*) => {
            match array.elem() {
                $(ElemType::$elem => download::<$T>(dev, array),)*
                other => unreachable!("no column is stored as {other}"),
            }
        };
    }
    by_type! { I8 i8, I16 i16, I32 i32, I64 i64, U8 u8, U16 u16, U32 u32, U64 u64, F16 f16, F32 f32, F64 f64 }
}

impl Column {
    /// Starts the copies, and gives what waits for them.
    pub fn download(&self, dev: &Device) -> Result<impl FnOnce() -> Result<ArrayRef>> {
        let values = bytes_of(dev, &self.values)?;
        let validity = self.validity.as_ref().map(|it| bytes_of(dev, it)).transpose()?;
        Ok(move || {
            let validity = validity.map(|it| it()).transpose()?;
            let nulls = validity.map(|bits| NullBuffer::new(BooleanBuffer::new(bits, 0, self.len)));
            self.assembled(values()?, nulls.filter(|it| it.null_count() > 0)).map_err(of_arrow)
        })
    }

    fn assembled(&self, values: Buffer, nulls: Option<NullBuffer>) -> Result<ArrayRef, ArrowError> {
        if kind(&self.dtype) == Kind::Text {
            let codes = PrimitiveArray::<Int32Type>::new(values.into(), nulls);
            let strictly = CastOptions { safe: false, ..CastOptions::default() };
            let strings = DictionaryArray::try_new(codes, self.dictionary.0.clone())?;
            return cast_with_options(&strings, &self.dtype, &strictly);
        }
        if matches!(self.dtype, DataType::Decimal128(..)) {
            let words = values.typed_data::<i64>().chunks(self.values.shape().len());
            let joined = words.map(|words| match *words {
                [low, high] => i128::from(high) << 64 | i128::from(low as u64),
                _ => words[0].into(),
            });
            let array = PrimitiveArray::<Decimal128Type>::new(joined.collect(), nulls);
            return Ok(Arc::new(array.with_data_type(self.dtype.clone())));
        }
        let data = ArrayData::builder(self.dtype.clone()).len(self.len);
        data.add_buffer(values).nulls(nulls).build().map(make_array)
    }
}
