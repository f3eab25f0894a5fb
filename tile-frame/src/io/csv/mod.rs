//! CSV files. Arrow splits the cells, infers each column's type and parses it.

mod cells;
mod checks;
mod options;
mod values;

pub use options::CsvOptions;

use super::{Reading, Scan, save, unreadable};
use crate::Frame;
use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch, RecordBatchOptions, StringArray};
use arrow_csv::WriterBuilder;
use arrow_schema::{Field, Schema, SchemaRef};
use cells::{BATCH_ROWS, Cells};
use indicatif::ProgressBar;
use rayon::prelude::*;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tile::{Device, Result};

/// A cause, for the file's name to go before.
type Outcome<T> = Result<T, String>;

impl Frame {
    /// Reads a CSV file whole. For some of its columns or rows, use [`Scan::csv`].
    pub fn read_csv(dev: &Device, path: impl AsRef<Path>, options: &CsvOptions) -> Result<Frame> {
        Scan::csv(dev, path, options).collect()
    }

    /// Writes a CSV file with a header. A null is an empty cell.
    pub fn write_csv(&self, path: impl AsRef<Path>) -> Result<()> {
        let batch = self.to_arrow()?;
        save(path.as_ref(), |file| Ok(WriterBuilder::new().build(file).write(&batch)?))
    }
}

fn read(
    path: &Path,
    options: CsvOptions,
    is_wanted: &dyn Fn(&str) -> bool,
    bar: &ProgressBar,
) -> Outcome<(SchemaRef, impl Iterator<Item = Outcome<RecordBatch>> + use<>)> {
    let (names, splitter) = cells::split(path, options.clone(), bar)?;
    let (mut splitter, mut sample) = (splitter.peekable(), Vec::new());
    while sample.len() * BATCH_ROWS < options.infer_rows.max(1) && splitter.peek().is_some() {
        sample.extend(splitter.next().transpose()?);
    }
    let (is_whole, mut wanted, mut fields) = (splitter.peek().is_none(), Vec::new(), Vec::new());
    for (at, name) in names.iter().enumerate() {
        let none = StringArray::new_null(0);
        let parts =
            sample.iter().map(|it| &it.columns[at] as &dyn Array).chain([&none as &dyn Array]);
        let cells = arrow_select::concat::concat(&Vec::from_iter(parts));
        let cells = cells.map_err(|cause| format!("lower `infer_rows` ({cause})"))?;
        let cells = cells.as_string::<i32>();
        let Some(name) = checks::name_of_column(at, name, cells, is_whole, &options)? else {
            continue;
        };
        if is_wanted(&name) {
            fields.push(Field::new(&name, options.infer(&name, cells, is_whole)?, true));
            wanted.push(at);
        }
    }
    let schema = SchemaRef::new(Schema::new(fields));
    let own = schema.clone();
    let batches = sample.into_iter().map(Ok).chain(splitter).map(move |cells| {
        let Cells { columns, rows } = cells?;
        let parse = |(field, &at): (&Arc<Field>, &usize)| options.parse(field, &columns[at], &rows);
        let columns = own.fields().par_iter().zip(&wanted).map(parse).collect::<Vec<_>>();
        let columns = columns.into_iter().collect::<Outcome<_>>()?;
        let size = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        RecordBatch::try_new_with_options(own.clone(), columns, &size)
            .map_err(|cause| cause.to_string())
    });
    Ok((schema, batches))
}

pub(super) fn open(
    path: PathBuf,
    options: CsvOptions,
    is_wanted: &dyn Fn(&str) -> bool,
    bar: &ProgressBar,
) -> Result<Reading> {
    let (schema, batches) =
        read(&path, options, is_wanted, bar).map_err(|cause| unreadable(&path, cause))?;
    let batches = batches.map(move |batch| batch.map_err(|cause| unreadable(&path, cause)));
    Ok(Reading { schema, batches: Box::new(batches) })
}
