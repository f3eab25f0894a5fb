//! From an Arrow array to a column.

use super::staging::{CHUNK, Link};
use super::{Column, Dictionary, Kind, MAX_DIGITS, kind, storage};
use crate::error::{of_arrow, refuse};
use crate::kernel::Range;
use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Int32Type};
use arrow_buffer::{ArrowNativeType, BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow_schema::DataType;
use rayon::prelude::*;
use tile::dynamic::{self, ElemType};
use tile::{Elem, Result, f16};

/// The strings that a core encodes with a dictionary of its own. It is a multiple of `CHUNK`.
const ENCODED: usize = 32 * CHUNK;

impl Column {
    pub fn upload(link: Link, array: &dyn Array) -> Result<Column> {
        let (dtype, len) = (array.data_type().clone(), array.len());
        if let DataType::Dictionary(_, values) = &dtype
            && kind(values) != Kind::Text
        {
            return Column::upload(link, &arrow_cast::cast(array, values).map_err(of_arrow)?);
        }
        let nulls = array.logical_nulls().filter(|nulls| nulls.null_count() > 0);
        let (nulls, mut dictionary) = (nulls.as_ref(), Dictionary::default());
        let (values, range) = match kind(&dtype) {
            Kind::Unsupported => refuse!(
                "a frame cannot hold the type {dtype}: leave the column out, or cast it to \
                 numbers, booleans, dates, timestamps, durations, decimals or strings"
            ),
            Kind::Null => (vector::<i32>(link, &[])?, Range(0, 0)),
            Kind::Bool => (bitmap(link, array.as_boolean().values())?, Range(0, 1)),
            Kind::Text => {
                let codes;
                (dictionary, codes) = encode(link, array)?;
                (codes, Range::below(dictionary.len()))
            }
            _ if matches!(dtype, DataType::Decimal128(..)) => {
                decimals(link, array.as_primitive::<Decimal128Type>().values(), nulls)?
            }
            _ => primitives(link, array, nulls)?,
        };
        let validity = nulls.map(|nulls| bitmap(link, nulls.inner())).transpose()?;
        Ok(Column { dtype, len, values, validity, range, dictionary })
    }
}

fn vector<T: Elem + Default>(link: Link, values: &[T]) -> Result<dynamic::Array> {
    let fill = |first, chunk: &mut [T]| chunk.copy_from_slice(&values[first..][..chunk.len()]);
    Ok(link.upload(values.len(), fill)?.into())
}

fn bitmap(link: Link, bits: &BooleanBuffer) -> Result<dynamic::Array> {
    vector(link, &bits.sliced()[..bits.len().div_ceil(8)])
}

fn range_of<T: Copy + Ord + Into<i128> + Sync>(values: &[T], nulls: Option<&NullBuffer>) -> Range {
    fn ends<T: Copy + Ord + Into<i128>>(mut values: impl Iterator<Item = T>) -> Option<Range> {
        let first = values.next()?;
        let (least, most) = values.fold((first, first), |(a, b), it| (a.min(it), b.max(it)));
        Some(Range(least.into(), most.into()))
    }
    let chunks = values.par_chunks(CHUNK).enumerate().filter_map(|(at, chunk)| match nulls {
        Some(nulls) => {
            ends(nulls.slice(at * CHUNK, chunk.len()).valid_indices().map(|at| chunk[at]))
        }
        None => ends(chunk.iter().copied()),
    });
    chunks.reduce_with(Range::union).unwrap_or(Range(0, 0))
}

fn primitives(
    link: Link,
    array: &dyn Array,
    nulls: Option<&NullBuffer>,
) -> Result<(dynamic::Array, Range)> {
    fn values<T: ArrowNativeType>(array: &dyn Array) -> ScalarBuffer<T> {
        let data = array.to_data();
        ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
    }
    macro_rules! by_type {
        ($($int:ident $Int:ty),*; $($float:ident $Float:ty),*) => {
            match storage(array.data_type()) {
                $(ElemType::$int => {
                    let values = values::<$Int>(array);
                    (vector(link, &values)?, range_of(&values, nulls))
                })*
                $(ElemType::$float => (vector(link, &values::<$Float>(array))?, Range(0, 0)),)*
                other => unreachable!("no column is stored as {other}"),
            }
        };
    }
    Ok(
        by_type!(I8 i8, I16 i16, I32 i32, I64 i64, U8 u8, U16 u16, U32 u32, U64 u64; F16 f16, F32 f32, F64 f64),
    )
}

fn decimals(
    link: Link,
    values: &ScalarBuffer<i128>,
    nulls: Option<&NullBuffer>,
) -> Result<(dynamic::Array, Range)> {
    let range = range_of(values, nulls);
    if !Range::digits(MAX_DIGITS).holds(range) {
        refuse!("a decimal has more than {MAX_DIGITS} digits");
    }
    let narrow = |first, chunk: &mut [i64]| {
        chunk.iter_mut().zip(&values[first..]).for_each(|(to, &from)| *to = from as i64);
    };
    let array = match Range::WORD.holds(range) {
        true => link.upload(values.len(), narrow)?.into(),
        false => vector(link, values.inner().typed_data::<i64>())?.reshape(&[values.len(), 2])?,
    };
    Ok((array, range))
}

/// The dictionary, and each row's code.
fn encode(link: Link, array: &dyn Array) -> Result<(Dictionary, dynamic::Array)> {
    let dtype = DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::LargeUtf8));
    let (len, is_encoded) = (array.len(), array.as_any_dictionary_opt().is_some());
    let step = if is_encoded { len.max(1) } else { ENCODED };
    let parts = (0..len).into_par_iter().step_by(step);
    let parts =
        parts.map(|first| arrow_cast::cast(&array.slice(first, step.min(len - first)), &dtype));
    let parts = parts.collect::<Result<Vec<_>, _>>().map_err(of_arrow)?;
    let parts = Vec::from_iter(parts.iter().map(|it| it.as_dictionary::<Int32Type>()));
    let strings = parts.iter().flat_map(|it| it.values().as_string::<i64>());
    let (dictionary, codes) = Dictionary::new(strings.map(Option::unwrap_or_default));
    let mut rest = &codes[..];
    let codes = Vec::from_iter(parts.iter().filter_map(|it| rest.split_off(..it.values().len())));
    let fill = |first: usize, chunk: &mut [i32]| {
        let (keys, codes) =
            (&parts[first / step].keys().values()[first % step..], codes[first / step]);
        // The key of a null may be anything.
        chunk
            .iter_mut()
            .zip(keys)
            .for_each(|(to, &key)| *to = codes.get(key as usize).copied().unwrap_or(0));
    };
    Ok((dictionary, link.upload(len, fill)?.into()))
}
