//! Columns on the device, in Arrow's layout.

mod dictionary;
mod download;
mod staging;
mod types;
mod upload;

pub use dictionary::Dictionary;
pub use staging::Link;
pub use types::{Kind, MAX_DIGITS, NANOS_OF_DAY, bounds, kind, of_elem, storage, unit};

use crate::kernel::Range;
use arrow_schema::DataType;
use tile::dynamic::Array;

#[derive(Clone)]
pub struct Column {
    pub dtype: DataType,
    pub len: usize,
    /// A bitmap for booleans, and the codes of strings. Decimals take one word, or two if their range needs it.
    pub values: Array,
    /// A bitmap of the rows that are not null.
    pub validity: Option<Array>,
    /// What holds its integers or codes, where they are not null.
    pub range: Range,
    pub dictionary: Dictionary,
}
