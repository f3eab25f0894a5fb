//! Files, which Arrow's crates read and write, and tables that pass through the device in batches.

mod csv;
mod parquet;
mod partial;
mod scan;

pub use csv::CsvOptions;
pub use scan::{Scan, ScanGroupBy};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use indicatif::ProgressBar;
use std::fmt::Display;
use std::path::Path;
use tile::{Error, ErrorKind, Result};

type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// A table that is being read.
struct Reading {
    schema: SchemaRef,
    batches: Batches,
}

/// Starts to read the columns that pass a test, and shows on a bar how far it is.
type Open = Box<dyn FnOnce(&dyn Fn(&str) -> bool, &ProgressBar) -> Result<Reading> + Send>;

fn unreadable(path: &Path, cause: impl Display) -> Error {
    Error::new(ErrorKind::File, format_args!("cannot read {}: {cause}", path.display()))
}

type Cause = Box<dyn std::error::Error>;

/// Replaces a file whole, or leaves it as it was.
fn save(
    path: &Path,
    write: impl FnOnce(&mut std::io::BufWriter<std::fs::File>) -> Result<(), Cause>,
) -> Result<()> {
    tile::replace_file(path, write).map_err(|cause| {
        Error::new(ErrorKind::File, format_args!("cannot write {}: {cause}", path.display()))
    })
}
