//! Turns the columns of any table into numbers without nulls.

use anyhow::Result;
use tile_frame::arrow_array::cast::AsArray;
use tile_frame::{DataType, Expr, Frame, col, when};

/// Strings with more distinct values than this are taken for names, and left out.
const MAX_CATEGORIES: usize = 30;

/// A column of numbers, booleans or times as floats, with null for NaN and the infinities.
pub fn finite(name: &str, dtype: &DataType) -> Expr {
    let number = if dtype.is_temporal() { col(name).cast(DataType::Int64) } else { col(name) };
    let number = number.cast(DataType::Float64);
    when(number.clone().abs().lt(f64::INFINITY)).then(number).otherwise(None::<f64>)
}

pub fn is_number(dtype: &DataType) -> bool {
    dtype.is_numeric() || dtype.is_temporal() || *dtype == DataType::Boolean
}

/// The features that a column gives, and what was done to it.
pub fn of_column(
    frame: &Frame,
    name: &str,
    dtype: &DataType,
) -> Result<(Vec<Expr>, Option<String>)> {
    let values = if is_number(dtype) { finite(name, dtype) } else { col(name) };
    let counts = frame.select([
        values.clone().n_unique().alias("distinct"),
        values.clone().null_count().alias("missing"),
    ])?;
    let counts = counts.to_array::<f64>(&["distinct", "missing"])?.to_vec()?;
    let (distinct, missing) = (counts[0] as usize, counts[1] as usize);
    Ok(if distinct < 2 {
        (Vec::new(), Some("left out, as it has no two different values".into()))
    } else if is_number(dtype) {
        let note = (missing > 0).then(|| format!("its mean fills {missing} missing values"));
        (vec![values.clone().fill_null(values.mean())], note)
    } else if distinct > MAX_CATEGORIES {
        (Vec::new(), Some(format!("left out, as it has {distinct} different strings")))
    } else {
        let categories =
            frame.select([values.cast(DataType::Utf8)])?.drop_nulls(&[])?.unique(&[])?;
        let categories = categories.sort([name])?.to_arrow()?;
        // The first is what the others are compared with.
        let others = categories.column(0).as_string::<i32>().iter().flatten().skip(1);
        let flag = |category: &str| {
            col(name).eq(category).fill_null(false).alias(&format!("{name} = {category}"))
        };
        (others.map(flag).collect(), Some(format!("{distinct} categories")))
    })
}
