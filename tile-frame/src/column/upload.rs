//! From an Arrow array to a column.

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
use tile::{Elem, Result, Stream, f16};

/// The rows that a core takes at a time.
const CHUNK: usize = 1 << 16;

impl Column {
    pub fn upload(stream: &Stream, array: &dyn Array) -> Result<Column> {
        let (dtype, len) = (array.data_type().clone(), array.len());
        if let DataType::Dictionary(_, values) = &dtype
            && kind(values) != Kind::Text
        {
            return Column::upload(stream, &arrow_cast::cast(array, values).map_err(of_arrow)?);
        }
        let nulls = array.logical_nulls().filter(|nulls| nulls.null_count() > 0);
        let (nulls, mut dictionary) = (nulls.as_ref(), Dictionary::default());
        let (values, range) = match kind(&dtype) {
            Kind::Unsupported => refuse!(
                "a frame cannot hold the type {dtype}: leave the column out, or cast it to \
                 numbers, booleans, dates, timestamps, durations, decimals or strings"
            ),
            Kind::Null => (vector::<i32>(stream, &[])?, Range(0, 0)),
            Kind::Bool => (bitmap(stream, array.as_boolean().values())?, Range(0, 1)),
            Kind::Text => {
                let codes;
                (dictionary, codes) = encode(array)?;
                (vector(stream, &codes)?, Range::below(dictionary.len()))
            }
            _ if matches!(dtype, DataType::Decimal128(..)) => {
                decimals(stream, array.as_primitive::<Decimal128Type>().values(), nulls)?
            }
            _ => primitives(stream, array, nulls)?,
        };
        let validity = nulls.map(|nulls| bitmap(stream, nulls.inner())).transpose()?;
        Ok(Column { dtype, len, values, validity, range, dictionary })
    }
}

fn vector<T: Elem>(stream: &Stream, values: &[T]) -> Result<dynamic::Array> {
    Ok(stream.upload(values, [values.len()])?.into())
}

fn bitmap(stream: &Stream, bits: &BooleanBuffer) -> Result<dynamic::Array> {
    vector(stream, &bits.sliced()[..bits.len().div_ceil(8)])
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
    stream: &Stream,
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
                    (vector(stream, &values)?, range_of(&values, nulls))
                })*
                $(ElemType::$float => (vector(stream, &values::<$Float>(array))?, Range(0, 0)),)*
                other => unreachable!("no column is stored as {other}"),
            }
        };
    }
    Ok(
        by_type!(I8 i8, I16 i16, I32 i32, I64 i64, U8 u8, U16 u16, U32 u32, U64 u64; F16 f16, F32 f32, F64 f64),
    )
}

fn decimals(
    stream: &Stream,
    values: &ScalarBuffer<i128>,
    nulls: Option<&NullBuffer>,
) -> Result<(dynamic::Array, Range)> {
    let range = range_of(values, nulls);
    if !Range::digits(MAX_DIGITS).holds(range) {
        refuse!("a decimal has more than {MAX_DIGITS} digits");
    }
    let array = match Range::WORD.holds(range) {
        true => vector(stream, &values.par_iter().map(|&it| it as i64).collect::<Vec<_>>())?,
        false => stream.upload(values.inner().typed_data::<i64>(), [values.len(), 2])?.into(),
    };
    Ok((array, range))
}

/// The dictionary, and each row's code. Each core encodes some rows with a dictionary of its own first.
fn encode(array: &dyn Array) -> Result<(Dictionary, Vec<i32>)> {
    let dtype = DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::LargeUtf8));
    let step =
        if array.as_any_dictionary_opt().is_some() { array.len().max(1) } else { 16 * CHUNK };
    let chunks = (0..array.len())
        .into_par_iter()
        .step_by(step)
        .map(|first| arrow_cast::cast(&array.slice(first, step.min(array.len() - first)), &dtype));
    let chunks = chunks.collect::<Result<Vec<_>, _>>().map_err(of_arrow)?;
    let chunks = Vec::from_iter(chunks.iter().map(|it| it.as_dictionary::<Int32Type>()));
    let strings = chunks.iter().flat_map(|it| it.values().as_string::<i64>());
    let (dictionary, new_codes) = Dictionary::new(strings.map(Option::unwrap_or_default));
    let (mut codes, mut rest) = (Vec::with_capacity(array.len()), &new_codes[..]);
    for chunk in chunks {
        let own;
        (own, rest) = rest.split_at(chunk.values().len());
        // The key of a null may be anything.
        let keys = chunk.keys().values().par_iter();
        codes.par_extend(keys.map(|&key| own.get(key as usize).copied().unwrap_or(0)));
    }
    Ok((dictionary, codes))
}
