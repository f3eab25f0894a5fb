//! A summary of each column.

use crate::column::Kind;
use crate::display::texts;
use crate::error::of_arrow;
use crate::{Frame, col};
use arrow_array::{Array, ArrayRef, RecordBatch, StringArray, new_null_array};
use arrow_schema::DataType;
use std::sync::Arc;
use tile::Result;

const STATISTICS: [&str; 9] =
    ["count", "null_count", "mean", "std", "min", "25%", "50%", "75%", "max"];

impl Frame {
    /// A row for each of count, null count, mean, standard deviation, minimum, quartiles and maximum. A quartile is the
    /// nearest value. Columns that are not numbers become strings, and lack the mean and the deviation.
    pub fn describe(&self) -> Result<Frame> {
        let frame = self.compacted()?;
        let mut label = String::from("statistic");
        while self.term(&label).is_ok() {
            label.push('_');
        }
        let mut columns =
            vec![(label, Arc::new(StringArray::from(STATISTICS.to_vec())) as ArrayRef)];
        for (name, term) in &frame.columns {
            let is_number = matches!(term.kind(), Kind::Float | Kind::Exact(_));
            let cells = frame.statistics(name, is_number)?;
            let shown = cells.iter().map(|cell| match is_number {
                true => arrow_cast::cast(cell, &DataType::Float64).map_err(of_arrow),
                false => Ok(Arc::new(StringArray::from(texts(cell)?)) as ArrayRef),
            });
            let shown = shown.collect::<Result<Vec<_>>>()?;
            let joined = arrow_select::concat::concat(&Vec::from_iter(
                shown.iter().map(|it| it as &dyn Array),
            ));
            columns.push((name.to_string(), joined.map_err(of_arrow)?));
        }
        Frame::from_arrow(self.device(), &RecordBatch::try_from_iter(columns).map_err(of_arrow)?)
    }

    /// Each as an array of one row.
    fn statistics(&self, name: &str, is_number: bool) -> Result<Vec<ArrayRef>> {
        let mut totals = vec![col(name).count(), col(name).null_count()];
        totals
            .extend(is_number.then(|| [col(name).mean(), col(name).std(1)]).into_iter().flatten());
        let totals = totals.into_iter().zip(STATISTICS).map(|(total, name)| total.alias(name));
        let mut cells = self.select(totals)?.to_arrow()?.columns().to_vec();
        let null = new_null_array(&DataType::Null, 1);
        cells.resize(4, null.clone());
        let sorted = self.select([name])?.drop_nulls(&[])?.sort([name])?;
        for quarters in 0..=4 {
            let row =
                sorted.slice((sorted.rows.saturating_sub(1) * quarters + 2) / 4, 1)?.to_arrow()?;
            cells.push(if sorted.rows == 0 { &null } else { row.column(0) }.clone());
        }
        Ok(cells)
    }
}
