//! CSV files. Arrow splits the cells, infers each column's type and parses it.

use super::{Reading, Scan, csv_checks, save, unreadable};
use crate::Frame;
use crate::column::{Kind, kind};
use arrow_array::cast::AsArray;
use arrow_array::{
    Array, ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, StringArray, new_null_array,
};
use arrow_csv::reader::Format;
use arrow_csv::{ReaderBuilder, WriterBuilder};
use arrow_schema::{ArrowError, DataType, Field, Schema, SchemaRef};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use indicatif::ProgressBar;
use std::borrow::Cow;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tile::{Device, Result};

/// How a CSV file is written. Where a file does not look as these say, the error names the one to set.
#[derive(Clone, Debug)]
pub struct CsvOptions {
    /// What stands between cells. It is a comma if it is not set.
    pub separator: Option<u8>,
    /// Whether the first row has the columns' names. It has if this is not set. Else they are `column_1` and so on.
    pub has_header: Option<bool>,
    /// The lines before the header, such as a title.
    pub skip_rows: usize,
    /// Whether a row of empty cells is left out, or is a row of nulls. It is an error if this is not set.
    pub skip_empty_rows: Option<bool>,
    /// Whether spaces around a cell are left out.
    pub trim: Option<bool>,
    /// What means null, besides an empty cell.
    pub null_values: Vec<String>,
    /// Whether numbers are written as `1,5`.
    pub decimal_comma: bool,
    /// What stands between a number's thousands.
    pub thousands: Option<char>,
    /// How dates and times are written, where not as `2024-03-01`: one of [chrono's formats](chrono::format::strftime),
    /// such as `%d/%m/%Y`.
    pub date_format: Option<String>,
    /// The types of some columns, by name.
    pub dtypes: Vec<(String, DataType)>,
    /// The rows from which the other columns' types are inferred.
    pub infer_rows: usize,
    /// The encoding of a file without a byte order mark, such as `windows-1252`. It is UTF-8 if it is not set.
    pub encoding: Option<String>,
}

impl Default for CsvOptions {
    fn default() -> CsvOptions {
        CsvOptions {
            separator: None,
            has_header: None,
            skip_rows: 0,
            skip_empty_rows: None,
            trim: None,
            null_values: Vec::new(),
            decimal_comma: false,
            thousands: None,
            date_format: None,
            dtypes: Vec::new(),
            infer_rows: 100_000,
            encoding: None,
        }
    }
}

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

/// The rows of a batch of cells.
const BATCH_ROWS: usize = 1 << 14;

/// A cause, for the file's name to go before.
pub(super) type Outcome<T> = Result<T, String>;

impl CsvOptions {
    fn format(&self) -> Format {
        Format::default().with_delimiter(self.separator.unwrap_or(b','))
    }

    /// The file's text, from the header on.
    fn text<R: Read + Send>(&self, bytes: R) -> Outcome<impl BufRead + Send + use<R>> {
        let named = |name: &String| {
            Encoding::for_label(name.as_bytes()).ok_or(format!("`{name}` is no encoding"))
        };
        let mut decoder = DecodeReaderBytesBuilder::new();
        decoder.encoding(self.encoding.as_ref().map(named).transpose()?).bom_override(true);
        let mut text = BufReader::new(decoder.utf8_passthru(true).strip_bom(true).build(bytes));
        for _ in 0..self.skip_rows {
            if text.skip_until(b'\n').map_err(|cause| cause.to_string())? == 0 {
                break;
            }
        }
        Ok(text)
    }

    /// Some cells without their spaces, and with nulls for what means null.
    fn cleaned(&self, cells: &ArrayRef) -> StringArray {
        let cells = cells.as_string::<i32>().iter();
        let cells =
            cells.map(|cell| cell.map(|it| if self.trim == Some(true) { it.trim() } else { it }));
        cells
            .map(|cell| {
                cell.filter(|it| !it.is_empty() && self.null_values.iter().all(|null| null != it))
            })
            .collect()
    }

    /// Numbers or dates, as Arrow spells them.
    fn respelled(&self, cells: &StringArray) -> StringArray {
        let date = |cell: &str| {
            let format = self.date_format.as_ref()?;
            let zoned = chrono::DateTime::parse_from_str(cell, format).map(|it| it.to_rfc3339());
            let time =
                || chrono::NaiveDateTime::parse_from_str(cell, format).map(|it| it.to_string());
            let day = || chrono::NaiveDate::parse_from_str(cell, format).map(|it| it.to_string());
            zoned.or_else(|_| time()).or_else(|_| day()).ok()
        };
        let number = |cell: &str| {
            let is_foreign =
                (self.decimal_comma || self.thousands.is_some()) && csv_checks::is_number(cell);
            is_foreign.then(|| csv_checks::plain_number(cell, self))
        };
        let respell =
            |cell| date(cell).or_else(|| number(cell)).map_or(Cow::Borrowed(cell), Cow::Owned);
        cells.iter().map(|cell| cell.map(respell)).collect()
    }

    fn infer(&self, name: &str, cells: &StringArray, is_whole: bool) -> Outcome<DataType> {
        if let Some((_, dtype)) = self.dtypes.iter().find(|it| it.0 == name) {
            return Ok(dtype.clone());
        }
        let (mut text, cells) = (Vec::new(), self.respelled(cells));
        let batch = RecordBatch::try_from_iter([("", Arc::new(cells.clone()) as ArrayRef)]);
        let written = batch
            .and_then(|it| WriterBuilder::new().with_header(false).build(&mut text).write(&it));
        let (schema, _) = written
            .and_then(|()| Format::default().infer_schema(&text[..], None))
            .map_err(|it| it.to_string())?;
        match schema.fields().first().map_or(&DataType::Null, |it| it.data_type()) {
            DataType::Null if !is_whole => Ok(DataType::Utf8),
            dtype => csv_checks::checked_type(name, &cells, dtype),
        }
    }

    fn parse(&self, field: &Field, cells: StringArray, rows: &[usize]) -> Outcome<ArrayRef> {
        let (name, dtype) = (field.name(), field.data_type());
        let spelled =
            if kind(dtype) == Kind::Text { cells.clone() } else { self.respelled(&cells) };
        let values = match dtype {
            DataType::Null => new_null_array(dtype, cells.len()),
            _ => arrow_cast::cast(&spelled, dtype)
                .map_err(|cause| format!("in `{name}`: {cause}"))?,
        };
        let nulls = values.logical_nulls();
        let is_lost = |&at: &usize| {
            cells.is_valid(at)
                && (nulls.as_ref().is_some_and(|it| it.is_null(at))
                    || csv_checks::is_cut(spelled.value(at), dtype))
        };
        match (0..cells.len()).find(is_lost) {
            None => Ok(values),
            Some(at) => Err(format!(
                "row {} has `{}` in `{name}`, which is not of that column's type, {dtype}: \
                 add it to `null_values`, set `date_format`, or give the column's type in `dtypes`",
                rows[at],
                cells.value(at)
            )),
        }
    }
}

/// Some rows as text, and their numbers from the header on.
struct Cells {
    columns: Vec<StringArray>,
    rows: Vec<usize>,
}

/// Gives the cells of a file.
struct Splitter {
    batches: Box<dyn Iterator<Item = Result<RecordBatch, ArrowError>> + Send>,
    options: CsvOptions,
    next_row: usize,
}

impl Splitter {
    fn cells(&mut self, batch: RecordBatch) -> Outcome<Cells> {
        let is_blank = |row: usize| {
            let cell = |column: &ArrayRef| column.as_string::<i32>().value(row).trim().is_empty();
            batch.columns().iter().all(cell)
        };
        let first = self.next_row;
        self.next_row += batch.num_rows();
        let is_kept = match (
            self.options.skip_empty_rows,
            (0..batch.num_rows()).find(|&row| is_blank(row)),
        ) {
            (None, Some(row)) if batch.num_columns() > 1 => {
                return Err(format!(
                    "row {} has only empty cells: set `skip_empty_rows` to say whether it is left out or is a row of nulls",
                    first + row
                ));
            }
            (skips, _) => Vec::from_iter(
                (0..batch.num_rows()).map(|row| skips != Some(true) || !is_blank(row)),
            ),
        };
        let rows = (first..).zip(&is_kept).filter(|it| *it.1).map(|it| it.0).collect();
        let batch = arrow_select::filter::filter_record_batch(&batch, &BooleanArray::from(is_kept));
        let batch = batch.map_err(|cause| cause.to_string())?;
        Ok(Cells {
            columns: batch.columns().iter().map(|it| self.options.cleaned(it)).collect(),
            rows,
        })
    }
}

impl Iterator for Splitter {
    type Item = Outcome<Cells>;

    fn next(&mut self) -> Option<Outcome<Cells>> {
        Some(
            self.batches.next()?.map_err(csv_checks::explained).and_then(|batch| self.cells(batch)),
        )
    }
}

/// The names of all columns, and their cells.
fn split(path: &Path, options: &CsvOptions, bar: &ProgressBar) -> Outcome<(Vec<String>, Splitter)> {
    let open = || File::open(path).map_err(|cause| cause.to_string());
    let (file, has_header) = (open()?, options.has_header != Some(false));
    let about = file.metadata().map_err(|cause| cause.to_string())?;
    if !about.is_file() {
        return Err("it is not a regular file".into());
    }
    bar.set_length(about.len());
    let format = options.format().with_header(has_header);
    let (header, _) =
        format.infer_schema(options.text(open()?)?, Some(0)).map_err(csv_checks::explained)?;
    let names = csv_checks::names(&header, options)?;
    let texts = Schema::new(Vec::from_iter(
        names.iter().map(|name| Field::new(name, DataType::Utf8, true)),
    ));
    let reader = ReaderBuilder::new(texts.into()).with_format(format).with_batch_size(BATCH_ROWS);
    let batches =
        reader.build_buffered(options.text(bar.wrap_read(file))?).map_err(csv_checks::explained)?;
    Ok((
        names,
        Splitter {
            batches: Box::new(batches),
            options: options.clone(),
            next_row: 1 + usize::from(has_header),
        },
    ))
}

fn read(
    path: &Path,
    options: CsvOptions,
    is_wanted: &dyn Fn(&str) -> bool,
    bar: &ProgressBar,
) -> Outcome<(SchemaRef, impl Iterator<Item = Outcome<RecordBatch>> + use<>)> {
    let (names, splitter) = split(path, &options, bar)?;
    let (mut splitter, mut sample) = (splitter.peekable(), Vec::new());
    while sample.len() * BATCH_ROWS < options.infer_rows.max(1) && splitter.peek().is_some() {
        sample.extend(splitter.next().transpose()?);
    }
    let (is_whole, mut wanted, mut fields) = (splitter.peek().is_none(), Vec::new(), Vec::new());
    for (at, name) in names.iter().enumerate() {
        let cells: StringArray = sample.iter().flat_map(|it| &it.columns[at]).collect();
        let Some(name) = csv_checks::name_of_column(at, name, &cells, is_whole, &options)? else {
            continue;
        };
        if is_wanted(&name) {
            fields.push(Field::new(&name, options.infer(&name, &cells, is_whole)?, true));
            wanted.push(at);
        }
    }
    let schema = SchemaRef::new(Schema::new(fields));
    let own = schema.clone();
    let batches = sample.into_iter().map(Ok).chain(splitter).map(move |cells| {
        let Cells { columns, rows } = cells?;
        let parse =
            |(field, &at): (&Arc<Field>, &usize)| options.parse(field, columns[at].clone(), &rows);
        let columns = own.fields().iter().zip(&wanted).map(parse).collect::<Outcome<_>>()?;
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
