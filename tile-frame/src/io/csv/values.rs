//! From cells of text to values.

use super::{CsvOptions, Outcome, checks};
use crate::column::{Kind, kind};
use arrow_array::{Array, ArrayRef, RecordBatch, StringArray, new_null_array};
use arrow_csv::WriterBuilder;
use arrow_csv::reader::Format;
use arrow_schema::{DataType, Field};
use std::borrow::Cow;
use std::sync::Arc;

impl CsvOptions {
    /// Numbers or dates, as Arrow spells them.
    fn respelled(&self, cells: &StringArray) -> StringArray {
        let is_foreign = self.decimal_comma || self.thousands.is_some();
        if !is_foreign && self.date_format.is_none() {
            return cells.clone();
        }
        let date = |cell: &str| {
            let format = self.date_format.as_ref()?;
            let zoned = chrono::DateTime::parse_from_str(cell, format).map(|it| it.to_rfc3339());
            let time =
                || chrono::NaiveDateTime::parse_from_str(cell, format).map(|it| it.to_string());
            let day = || chrono::NaiveDate::parse_from_str(cell, format).map(|it| it.to_string());
            zoned.or_else(|_| time()).or_else(|_| day()).ok()
        };
        let number = |cell: &str| {
            (is_foreign && checks::is_number(cell)).then(|| checks::plain_number(cell, self))
        };
        let respell =
            |cell| date(cell).or_else(|| number(cell)).map_or(Cow::Borrowed(cell), Cow::Owned);
        cells.iter().map(|cell| cell.map(respell)).collect()
    }

    pub(super) fn infer(
        &self,
        name: &str,
        cells: &StringArray,
        is_whole: bool,
    ) -> Outcome<DataType> {
        checks::check_spaces(name, cells, self)?;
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
            dtype => checks::checked_type(name, &cells, dtype),
        }
    }

    pub(super) fn parse(
        &self,
        field: &Field,
        cells: &StringArray,
        rows: &[usize],
    ) -> Outcome<ArrayRef> {
        let (name, dtype) = (field.name(), field.data_type());
        let spelled = if kind(dtype) == Kind::Text { cells.clone() } else { self.respelled(cells) };
        let values = match dtype {
            DataType::Null => new_null_array(dtype, cells.len()),
            _ => arrow_cast::cast(&spelled, dtype)
                .map_err(|cause| format!("in `{name}`: {cause}"))?,
        };
        let nulls = values.logical_nulls();
        let is_lost = |&at: &usize| {
            cells.is_valid(at)
                && (nulls.as_ref().is_some_and(|it| it.is_null(at))
                    || checks::is_cut(spelled.value(at), dtype))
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
