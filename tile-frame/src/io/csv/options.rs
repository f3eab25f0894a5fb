//! How a CSV file is written.

use arrow_schema::DataType;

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
