//! From a column to an Arrow array.

use super::{Column, Kind, kind};
use crate::error::of_arrow;
use arrow_array::types::*;
use arrow_array::{
    Array, ArrayRef, BooleanArray, DictionaryArray, PrimitiveArray, make_array, new_null_array,
};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::DataType;
use std::sync::Arc;
use tile::dynamic::{self, ElemType};
use tile::{Elem, Result};

fn to_vec<T: Elem>(array: &dynamic::Array) -> Result<Vec<T>> {
    array.reshape(&[array.shape().iter().product()])?.typed::<T>()?.view::<1>()?.to_vec()
}

impl Column {
    fn bits(&self, bitmap: &dynamic::Array) -> Result<BooleanBuffer> {
        Ok(BooleanBuffer::new(to_vec::<u8>(bitmap)?.into(), 0, self.len))
    }

    pub fn download(&self) -> Result<ArrayRef> {
        let nulls = self.validity.as_ref().map(|it| self.bits(it).map(NullBuffer::new));
        let nulls = nulls.transpose()?.filter(|nulls| nulls.null_count() > 0);
        let strictly = CastOptions { safe: false, ..CastOptions::default() };
        let cast = |array: &dyn Array| cast_with_options(array, &self.dtype, &strictly);
        match (kind(&self.dtype), &self.dtype) {
            (Kind::Null, _) => Ok(new_null_array(&self.dtype, self.len)),
            (Kind::Bool, _) => {
                Ok(Arc::new(BooleanArray::new(self.bits(&self.values)?, nulls)) as _)
            }
            (Kind::Text, _) => {
                let codes = PrimitiveArray::<Int32Type>::new(to_vec(&self.values)?.into(), nulls);
                DictionaryArray::try_new(codes, self.dictionary.0.clone()).and_then(|it| cast(&it))
            }
            (_, DataType::Decimal128(..)) => {
                let words = to_vec::<i64>(&self.values)?;
                let joined = words.chunks(self.values.shape().len()).map(|words| match *words {
                    [low, high] => i128::from(high) << 64 | i128::from(low as u64),
                    _ => words[0].into(),
                });
                let array = PrimitiveArray::<Decimal128Type>::new(joined.collect(), nulls);
                Ok(Arc::new(array.with_data_type(self.dtype.clone())) as _)
            }
            _ => {
                let plain = self.primitives(nulls)?.into_data().into_builder();
                plain.data_type(self.dtype.clone()).build().map(make_array)
            }
        }
        .map_err(of_arrow)
    }

    fn primitives(&self, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        macro_rules! by_type {
            ($($elem:ident $Type:ty),*) => {
                match self.values.elem() {
                    $(ElemType::$elem => {
                        Arc::new(PrimitiveArray::<$Type>::new(to_vec(&self.values)?.into(), nulls))
                    })*
                    other => unreachable!("no column is stored as {other}"),
                }
            };
        }
        Ok(by_type!(
            I8 Int8Type, I16 Int16Type, I32 Int32Type, I64 Int64Type,
            U8 UInt8Type, U16 UInt16Type, U32 UInt32Type, U64 UInt64Type,
            F16 Float16Type, F32 Float32Type, F64 Float64Type
        ))
    }
}
