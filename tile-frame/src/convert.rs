//! Frames to and from Arrow's batches and `tile-array`'s arrays.

use crate::column::{Column, Kind, Link, kind, of_elem};
use crate::error::{of_arrow, refuse, within};
use crate::frame::{COLUMNS_OF_KERNEL, Frame, check_names, check_overflow, check_rows};
use crate::kernel::{Pass, Val};
use crate::term::{Origin, Term};
use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::DataType;
use tile::dynamic::{self, type_of};
use tile::{Device, Elem, Error, ErrorKind, Result};
use tile_array::{Array, Real};

impl Frame {
    /// Whether a column may have this type.
    pub fn holds(dtype: &DataType) -> bool {
        match dtype {
            DataType::Dictionary(_, values) => Frame::holds(values),
            _ => kind(dtype) != Kind::Unsupported,
        }
    }

    /// Uploads a batch.
    pub fn from_arrow(dev: &Device, batch: &RecordBatch) -> Result<Frame> {
        Frame::upload(Link(dev, dev), batch)
    }

    pub(crate) fn upload(link: Link, batch: &RecordBatch) -> Result<Frame> {
        let fields = batch.schema_ref().fields();
        check_names(fields.iter().map(|it| it.name().as_str()))?;
        check_rows(batch.num_rows(), "the batch")?;
        let columns = fields.iter().zip(batch.columns()).map(|(field, array)| {
            let name = field.name().as_str();
            let column = Column::upload(link, array).map_err(within(format!("in `{name}`")))?;
            Ok((name.into(), column.into()))
        });
        Ok(Frame::new(link.0, batch.num_rows(), columns.collect::<Result<_>>()?))
    }

    /// Computes it, and downloads it. Each column keeps its type, and may hold nulls.
    pub fn to_arrow(&self) -> Result<RecordBatch> {
        let frame = self.collect()?;
        // A column of the type `Null` is not stored.
        let downloads = frame.columns.iter().map(|(_, term)| match &term.origin {
            Origin::Stored(column) => column.download(self.device()).map(Some),
            _ => Ok(None),
        });
        let downloads = downloads.collect::<Result<Vec<_>>>()?.into_iter().zip(&frame.columns);
        let columns = downloads.map(|(download, (name, term))| match download {
            Some(wait) => wait().map_err(within(format_args!("in `{name}`"))),
            None => Ok(arrow_array::new_null_array(&term.dtype, frame.rows)),
        });
        let options = RecordBatchOptions::new().with_row_count(Some(frame.rows));
        let columns = columns.collect::<Result<_>>()?;
        RecordBatch::try_new_with_options(frame.schema().into(), columns, &options)
            .map_err(of_arrow)
    }

    /// Some columns of numbers or booleans, as a matrix with a row for each of its own. A null is an error.
    pub fn to_array<T: Real>(&self, names: &[&str]) -> Result<Array<T>> {
        let columns = names.iter().map(|&name| Ok((name.into(), self.term(name)?.clone())));
        let frame = self.with_only(columns.collect::<Result<_>>()?).compacted()?;
        let matrix =
            dynamic::Array::scratch(self.device(), type_of::<T>(), &[frame.rows, names.len()])?;
        for (first, columns) in
            (0..).step_by(COLUMNS_OF_KERNEL).zip(frame.columns.chunks(COLUMNS_OF_KERNEL))
        {
            let mut pass = Pass::new("to_array", frame.rows);
            for (at, (name, term)) in (first..).zip(columns) {
                let value = term.to_f64().map_err(within(format!("in `{name}`")))?;
                check_overflow(&mut pass, name, term, &Val::exists());
                pass.check(&!&term.valid, || {
                    format!("`{name}` has nulls, which an array cannot hold: use `drop_nulls` or `fill_null`")
                });
                pass.store(&matrix, Some(at), value.cast(type_of::<T>()));
            }
            _ = pass.run(self.device())?;
        }
        let matrix = matrix.into_array::<T, 2>();
        Ok(matrix.map_err(|_| Error::new(ErrorKind::Internal, "a new array is shared"))?.into())
    }

    /// With a vector as a further column, or in the place of the one that has its name.
    pub fn with_array<T: Elem>(&self, name: &str, values: &Array<T>) -> Result<Frame> {
        let (frame, elem) = (self.compacted()?, type_of::<T>());
        if values.device()? != self.device() {
            refuse!("the frame is on {}, and the array on {}", self.device(), values.device()?);
        }
        if values.shape() != [frame.rows] {
            refuse!(
                "the frame has {} rows, and the array has the shape {:?}",
                frame.rows,
                values.shape()
            );
        }
        let dtype = of_elem(elem)?;
        let value = Val::load(&values.clone().into_tile::<1>()?.into(), &[&Val::row()]);
        Ok(frame.with_terms(vec![(name.into(), Term::new(dtype, value.into()))]))
    }
}
