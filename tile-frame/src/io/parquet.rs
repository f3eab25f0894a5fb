//! Parquet files.

use super::{Reading, Scan, save, unreadable};
use crate::Frame;
use arrow_array::RecordBatch;
use indicatif::ProgressBar;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use rayon::prelude::*;
use std::fs::File;
use std::path::{Path, PathBuf};
use tile::{Device, Result};

/// The rows of a decoded batch.
const BATCH_ROWS: usize = 1 << 18;
/// The cores decode row groups side by side, up to so many rows. A larger group is decoded a batch at a time.
const PARALLEL_ROWS: usize = 1 << 24;

impl Frame {
    /// Reads a Parquet file whole. For some of its columns or rows, use [`Scan::parquet`].
    pub fn read_parquet(dev: &Device, path: impl AsRef<Path>) -> Result<Frame> {
        Scan::parquet(dev, path).collect()
    }

    /// Writes a Parquet file, compressed by Snappy.
    pub fn write_parquet(&self, path: impl AsRef<Path>) -> Result<()> {
        let batch = self.to_arrow()?;
        save(path.as_ref(), |file| {
            let properties =
                WriterProperties::builder().set_compression(Compression::SNAPPY).build();
            let mut writer = ArrowWriter::try_new(file, batch.schema(), Some(properties))?;
            writer.write(&batch)?;
            Ok(writer.close().map(drop)?)
        })
    }
}

struct Table {
    path: PathBuf,
    metadata: ArrowReaderMetadata,
    columns: ProjectionMask,
}

impl Table {
    fn group(&self, at: usize) -> super::Batches {
        let path = self.path.clone();
        // Each reader needs a position of its own in the file.
        let reader = File::open(&path).map_err(|cause| unreadable(&path, cause)).and_then(|file| {
            let reader =
                ParquetRecordBatchReaderBuilder::new_with_metadata(file, self.metadata.clone());
            let reader = reader.with_projection(self.columns.clone()).with_row_groups(vec![at]);
            reader.with_batch_size(BATCH_ROWS).build().map_err(|cause| unreadable(&path, cause))
        });
        match reader {
            Ok(reader) => {
                Box::new(reader.map(move |it| it.map_err(|cause| unreadable(&path, cause))))
            }
            Err(error) => Box::new(std::iter::once(Err(error))),
        }
    }

    fn groups(&self, groups: &[usize]) -> super::Batches {
        if let [only] = *groups {
            return self.group(only);
        }
        let decoded =
            groups.par_iter().map(|&at| self.group(at).collect::<Result<Vec<RecordBatch>>>());
        match decoded.collect::<Result<Vec<_>>>() {
            Ok(batches) => Box::new(batches.into_iter().flatten().map(Ok)),
            Err(error) => Box::new(std::iter::once(Err(error))),
        }
    }
}

pub(super) fn open(
    path: PathBuf,
    is_wanted: &dyn Fn(&str) -> bool,
    bar: &ProgressBar,
) -> Result<Reading> {
    let file = File::open(&path).map_err(|cause| unreadable(&path, cause))?;
    let metadata = ArrowReaderMetadata::load(&file, Default::default()).map_err(|cause| {
        unreadable(&path, format_args!("it is cut off, damaged or no Parquet file ({cause})"))
    })?;
    let fields = metadata.schema().fields();
    let wanted = Vec::from_iter((0..fields.len()).filter(|&at| is_wanted(fields[at].name())));
    let schema =
        metadata.schema().project(&wanted).map_err(|cause| unreadable(&path, cause))?.into();
    let sizes =
        Vec::from_iter(metadata.metadata().row_groups().iter().map(|it| it.num_rows() as usize));
    let together = (PARALLEL_ROWS / sizes.iter().fold(1, |most, &it| it.max(most)))
        .clamp(1, rayon::current_num_threads());
    let columns = ProjectionMask::roots(metadata.parquet_schema(), wanted);
    let (table, bar) = (Table { path, metadata, columns }, bar.clone());
    bar.set_length(sizes.iter().fold(0, |sum, &it| sum.saturating_add(it as u64)));
    let batches = (0..sizes.len()).step_by(together).flat_map(move |first| {
        table.groups(&Vec::from_iter(first..sizes.len().min(first + together)))
    });
    let batches =
        batches.inspect(move |it| bar.inc(it.as_ref().map_or(0, |it| it.num_rows() as u64)));
    Ok(Reading { schema, batches: Box::new(batches) })
}
