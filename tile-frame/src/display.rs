//! A frame as a table of text.

use crate::Frame;
use crate::error::of_arrow;
use arrow_array::{ArrayRef, RecordBatch, StringArray};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_cast::pretty::pretty_format_batches;
use std::fmt;
use std::sync::Arc;
use tile::Result;

/// A longer frame shows half as many rows at each end.
const MAX_SHOWN: usize = 20;

/// Each row of an array as text.
pub fn texts(array: &ArrayRef) -> Result<Vec<Option<String>>> {
    let formatter = ArrayFormatter::try_new(array, &FormatOptions::new()).map_err(of_arrow)?;
    let nulls = array.logical_nulls();
    let is_valid = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
    let text = |row| is_valid(row).then(|| formatter.value(row).try_to_string()).transpose();
    (0..array.len()).map(|row| text(row).map_err(of_arrow)).collect()
}

fn table(frame: &Frame) -> Result<String> {
    let frame = frame.compacted()?;
    let shape = format!("shape: ({}, {})", frame.rows, frame.columns.len());
    if frame.columns.is_empty() {
        return Ok(shape);
    }
    let half = MAX_SHOWN / 2;
    let parts = match frame.rows > MAX_SHOWN {
        true => {
            vec![frame.head(half)?.to_arrow()?, frame.slice(frame.rows - half, half)?.to_arrow()?]
        }
        false => vec![frame.to_arrow()?],
    };
    let mut columns = Vec::new();
    for (at, (name, term)) in frame.columns.iter().enumerate() {
        let cells = parts.iter().map(|part| texts(part.column(at))).collect::<Result<Vec<_>>>()?;
        let cells = cells.join(&Some("…".into())).into_iter().map(|it| it.unwrap_or("null".into()));
        let cells: ArrayRef = Arc::new(StringArray::from_iter_values(cells));
        columns.push((format!("{name}\n{}", term.dtype), cells));
    }
    let text = RecordBatch::try_from_iter(columns)
        .and_then(|it| Ok(pretty_format_batches(&[it])?.to_string()));
    Ok(format!("{shape}\n{}", text.map_err(of_arrow)?))
}

/// Prints its shape and up to 20 rows, or the error in computing them.
impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&table(self).unwrap_or_else(|error| format!("<unreadable: {error}>")))
    }
}

/// Shows its columns and its device, and computes nothing.
impl fmt::Debug for Frame {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Frame ")?;
        let columns = self.columns.iter().map(|(name, term)| (name, &term.dtype));
        f.debug_map().entries(columns).finish()?;
        write!(f, " on {}", self.device())
    }
}
