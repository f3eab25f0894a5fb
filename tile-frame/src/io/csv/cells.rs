//! Splits a file into cells of text.

use super::{CsvOptions, Outcome, checks};
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, BooleanArray, RecordBatch, StringArray};
use arrow_csv::ReaderBuilder;
use arrow_csv::reader::Format;
use arrow_schema::{DataType, Field, Schema};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use indicatif::ProgressBar;
use rayon::prelude::*;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

/// The rows of a batch.
pub const BATCH_ROWS: usize = 1 << 14;

/// Some rows, and the number of each, where the header has 1.
pub struct Cells {
    pub columns: Vec<StringArray>,
    pub rows: Vec<usize>,
}

/// The file's text, from the header on.
fn text<R: Read + Send>(bytes: R, options: &CsvOptions) -> Outcome<impl BufRead + Send + use<R>> {
    let named = |name: &String| {
        Encoding::for_label(name.as_bytes()).ok_or(format!("`{name}` is no encoding"))
    };
    let mut decoder = DecodeReaderBytesBuilder::new();
    decoder.encoding(options.encoding.as_ref().map(named).transpose()?).bom_override(true);
    let mut text = BufReader::new(decoder.utf8_passthru(true).strip_bom(true).build(bytes));
    for _ in 0..options.skip_rows {
        if text.skip_until(b'\n').map_err(|cause| cause.to_string())? == 0 {
            break;
        }
    }
    Ok(text)
}

/// Without their spaces, and with nulls for what means null.
fn cleaned(cells: &ArrayRef, options: &CsvOptions) -> StringArray {
    let (cells, trims) = (cells.as_string::<i32>(), options.trim == Some(true));
    if !trims && options.null_values.is_empty() {
        return cells.clone();
    }
    let is_value =
        |cell: &&str| !cell.is_empty() && options.null_values.iter().all(|null| null != cell);
    cells
        .iter()
        .map(|cell| cell.map(|it| if trims { it.trim() } else { it }).filter(is_value))
        .collect()
}

fn cells(batch: &RecordBatch, first: usize, options: &CsvOptions) -> Outcome<Cells> {
    let is_blank =
        |row| batch.columns().iter().all(|it| it.as_string::<i32>().value(row).trim().is_empty());
    let mut is_kept = vec![true; batch.num_rows()];
    for row in (0..batch.num_rows()).filter(|&row| is_blank(row)) {
        if options.skip_empty_rows.is_none() && batch.num_columns() > 1 {
            return Err(format!(
                "row {} has only empty cells: set `skip_empty_rows` to say whether it is left out or is a row of nulls",
                first + row
            ));
        }
        is_kept[row] = options.skip_empty_rows != Some(true);
    }
    let rows = (first..).zip(&is_kept).filter(|it| *it.1).map(|it| it.0).collect();
    let batch = arrow_select::filter::filter_record_batch(batch, &BooleanArray::from(is_kept));
    let batch = batch.map_err(|cause| cause.to_string())?;
    Ok(Cells { columns: batch.columns().par_iter().map(|it| cleaned(it, options)).collect(), rows })
}

/// The names of all columns, and their cells.
pub fn split(
    path: &Path,
    options: CsvOptions,
    bar: &ProgressBar,
) -> Outcome<(Vec<String>, impl Iterator<Item = Outcome<Cells>> + use<>)> {
    let open = || File::open(path).map_err(|cause| cause.to_string());
    let about = path.metadata().map_err(|cause| cause.to_string())?;
    if !about.is_file() {
        return Err("it is not a regular file".into());
    }
    bar.set_length(about.len());
    let has_header = options.has_header != Some(false);
    let format =
        Format::default().with_delimiter(options.separator.unwrap_or(b',')).with_header(has_header);
    let (header, _) =
        format.infer_schema(text(open()?, &options)?, Some(0)).map_err(checks::explained)?;
    let names = checks::names(&header, &options)?;
    let texts = Schema::new(Vec::from_iter(
        names.iter().map(|name| Field::new(name, DataType::Utf8, true)),
    ));
    let reader = ReaderBuilder::new(texts.into()).with_format(format).with_batch_size(BATCH_ROWS);
    let batches = reader
        .build_buffered(text(bar.wrap_read(open()?), &options)?)
        .map_err(checks::explained)?;
    let mut next = 1 + usize::from(has_header);
    let batches = batches.map(move |batch| {
        let (batch, first) = (batch.map_err(checks::explained)?, next);
        next += batch.num_rows();
        cells(&batch, first, &options)
    });
    Ok((names, batches))
}
