//! Streams a table through the device.
//!
//! One thread reads, another converts and uploads on a stream of its own, and the caller's computes. Each hands one
//! batch at a time to the next, so a few batches are all that is in memory.

use super::partial::Partial;
use super::{Batches, CsvOptions, Open, Reading, csv, parquet};
use crate::Frame;
use crate::column::Link;
use crate::error::{of_arrow, refuse};
use crate::expr::{Expr, Form, list};
use crate::query::check_by_row;
use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::SchemaRef;
use arrow_select::concat::concat_batches;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::collections::BTreeSet;
use std::path::Path;
use std::sync::mpsc::sync_channel;
use tile::{Device, Error, ErrorKind, Result};

enum Step {
    Filter,
    WithColumns,
    Select,
}

/// A query on a table that need not fit the device. It reads only the columns that it needs, and shows a progress bar
/// if standard error is a terminal.
#[must_use = "a scan reads nothing until `collect` or `agg`"]
pub struct Scan {
    dev: Device,
    open: Open,
    steps: Vec<(Step, Vec<Expr>)>,
    batch_rows: usize,
}

/// A scan with keys, from [`Scan::group_by`].
#[must_use = "a scan reads nothing until `agg`"]
pub struct ScanGroupBy(Scan, Vec<Expr>);

impl Scan {
    fn new(dev: &Device, open: Open) -> Scan {
        Scan { dev: dev.clone(), open, steps: Vec::new(), batch_rows: 1 << 22 }
    }

    /// Of a Parquet file.
    pub fn parquet(dev: &Device, path: impl AsRef<Path>) -> Scan {
        let path = path.as_ref().to_owned();
        Scan::new(dev, Box::new(|is_wanted, bar| parquet::open(path, is_wanted, bar)))
    }

    /// Of a CSV file.
    pub fn csv(dev: &Device, path: impl AsRef<Path>, options: &CsvOptions) -> Scan {
        let (path, options) = (path.as_ref().to_owned(), options.clone());
        Scan::new(dev, Box::new(|is_wanted, bar| csv::open(path, options, is_wanted, bar)))
    }

    /// Of any source of Arrow's batches.
    pub fn batches(dev: &Device, reader: impl RecordBatchReader + Send + 'static) -> Scan {
        Scan::new(dev, Box::new(|is_wanted, bar| project(reader, is_wanted, bar)))
    }

    /// The columns of its source, before any step.
    pub fn schema(self) -> Result<SchemaRef> {
        Ok((self.open)(&|_| true, &ProgressBar::hidden())?.schema)
    }

    /// Sets how many rows go to the device at a time. The default is 4,194,304.
    pub fn batch_rows(self, rows: usize) -> Scan {
        Scan { batch_rows: rows.max(1), ..self }
    }

    fn then(mut self, step: Step, exprs: Vec<Expr>) -> Scan {
        self.steps.push((step, exprs));
        self
    }

    /// As [`Frame::filter`].
    pub fn filter(self, condition: Expr) -> Scan {
        self.then(Step::Filter, vec![condition])
    }

    /// As [`Frame::with_columns`].
    pub fn with_columns(self, exprs: impl IntoIterator<Item: Into<Expr>>) -> Scan {
        self.then(Step::WithColumns, list(exprs))
    }

    /// As [`Frame::select`], but for aggregates, which [`agg`](Scan::agg) takes.
    pub fn select(self, exprs: impl IntoIterator<Item: Into<Expr>>) -> Scan {
        self.then(Step::Select, list(exprs))
    }

    /// As [`Frame::group_by`]. The groups must fit the device.
    pub fn group_by(self, keys: impl IntoIterator<Item: Into<Expr>>) -> ScanGroupBy {
        ScanGroupBy(self, list(keys))
    }

    /// Runs it, and gives one row of aggregates.
    pub fn agg(self, exprs: impl IntoIterator<Item: Into<Expr>>) -> Result<Frame> {
        ScanGroupBy(self, Vec::new()).agg(exprs)
    }

    /// Runs it, and gives the rows that are left, which must fit the device.
    pub fn collect(self) -> Result<Frame> {
        let (dev, mut parts) = (self.dev.clone(), Vec::new());
        if self.steps.is_empty() {
            let Reading { schema, batches } = (self.open)(&|_| true, &bar())?;
            parts.push(RecordBatch::new_empty(schema));
            parts.extend(batches.collect::<Result<Vec<_>>>()?);
        } else {
            self.run(None, |frame| frame.to_arrow().map(|part| parts.push(part)))?;
        }
        let whole = concat_batches(parts[0].schema_ref(), &parts).map_err(of_arrow)?;
        drop(parts);
        Frame::from_arrow(&dev, &whole)
    }

    /// The columns of the source that it reads before `last`, or none for all.
    fn needed(&self, last: Option<&[Expr]>) -> Option<BTreeSet<String>> {
        let named = |exprs: &[Expr]| {
            let columns = Expr::find(exprs, |form| matches!(form, Form::Column(_)));
            BTreeSet::from_iter(columns.into_iter().map(|it| it.name().to_owned()))
        };
        self.steps.iter().rfold(last.map(named), |needed, (step, exprs)| {
            let mut needed = if let Step::Select = step { BTreeSet::new() } else { needed? };
            if let Step::WithColumns = step {
                needed.retain(|name| exprs.iter().all(|it| it.name() != name));
            }
            needed.extend(named(exprs));
            Some(needed)
        })
    }

    /// Gives `each` the result of the steps for a batch of no rows, which finds mistakes early, and then for each batch.
    fn run(self, last: Option<&[Expr]>, mut each: impl FnMut(Frame) -> Result<()>) -> Result<()> {
        self.steps.iter().try_for_each(|it| check_by_row(&it.1, "before the end of a scan"))?;
        let (needed, dev, stream) = (self.needed(last), &self.dev, self.dev.stream()?);
        let all = std::cell::RefCell::new(Vec::new());
        let is_wanted = |name: &str| {
            all.borrow_mut().push(name.to_owned());
            needed.as_ref().is_none_or(|it| it.contains(name))
        };
        let Reading { schema, batches } = (self.open)(&is_wanted, &bar())?;
        if let Some(name) = needed.iter().flatten().find(|it| !all.borrow().contains(it)) {
            refuse!("there is no column `{name}` among {:?}", all.borrow());
        }
        let mut compute = |frame: Frame| {
            each(self.steps.iter().try_fold(frame, |frame, (step, exprs)| match step {
                Step::Filter => frame.filter(exprs[0].clone()),
                Step::WithColumns => frame.with_columns(exprs),
                Step::Select => frame.select(exprs),
            })?)
        };
        compute(Frame::from_arrow(dev, &RecordBatch::new_empty(schema.clone()))?)?;
        let batch_rows = self.batch_rows;
        std::thread::scope(|threads| {
            // A thread ends once the one after it has dropped its receiver.
            let ((to_upload, read), (to_compute, uploaded)) = (sync_channel(1), sync_channel(1));
            let reader = threads.spawn(move || {
                regrouped(batches, batch_rows).try_for_each(|it| to_upload.send(it)).is_ok()
            });
            let upload = move |parts: Result<Vec<RecordBatch>>| {
                Frame::upload(
                    Link(dev, &stream),
                    &concat_batches(&schema, &parts?).map_err(of_arrow)?,
                )
            };
            threads.spawn(move || {
                read.into_iter().try_for_each(|it| to_compute.send(upload(it))).is_ok()
            });
            let result = uploaded.into_iter().try_for_each(|frame| compute(frame?));
            let panicked = |_| Error::new(ErrorKind::File, "the reader of a scan has panicked");
            result.and(reader.join().map(drop).map_err(panicked))
        })
    }
}

impl ScanGroupBy {
    /// Runs it, as [`GroupBy::agg`](crate::GroupBy::agg).
    pub fn agg(self, exprs: impl IntoIterator<Item: Into<Expr>>) -> Result<Frame> {
        let (ScanGroupBy(scan, keys), exprs) = (self, list(exprs));
        let (mut partial, batch_rows) = (None::<Partial>, scan.batch_rows);
        scan.run(Some(&[&keys[..], &exprs].concat()), |frame| match &mut partial {
            Some(partial) => partial.add(&frame),
            None => Partial::new(&frame, &keys, &exprs, batch_rows).map(|it| partial = Some(it)),
        })?;
        partial.expect("a scan starts with an empty batch").finish()
    }
}

/// It goes when its last clone is dropped.
fn bar() -> ProgressBar {
    let style = ProgressStyle::with_template("scanning {wide_bar} {percent}%, {eta} left");
    let bar = ProgressBar::no_length().with_style(style.expect("the template is valid"));
    bar.with_finish(ProgressFinish::AndClear)
}

fn project(
    reader: impl RecordBatchReader + Send + 'static,
    is_wanted: &dyn Fn(&str) -> bool,
    bar: &ProgressBar,
) -> Result<Reading> {
    let (all, bar) = (reader.schema(), bar.clone());
    let wanted =
        Vec::from_iter((0..all.fields().len()).filter(|&at| is_wanted(all.field(at).name())));
    let schema = SchemaRef::new(all.project(&wanted).map_err(of_arrow)?);
    bar.set_style(
        ProgressStyle::with_template("scanning {spinner} {human_pos} rows")
            .expect("the template is valid"),
    );
    let batches = reader.map(move |batch| {
        let batch = batch.map_err(of_arrow)?;
        let names = |schema: &SchemaRef| {
            Vec::from_iter(
                schema.fields().iter().map(|it| (it.name().clone(), it.data_type().clone())),
            )
        };
        if names(batch.schema_ref()) != names(&all) {
            refuse!(
                "a batch has the columns {:?}, and its reader {:?}",
                names(batch.schema_ref()),
                names(&all)
            );
        }
        bar.inc(batch.num_rows() as u64);
        batch.project(&wanted).map_err(of_arrow)
    });
    Ok(Reading { schema, batches: Box::new(batches) })
}

/// The same rows, in lists of batches that have so many together.
fn regrouped(mut batches: Batches, rows: usize) -> impl Iterator<Item = Result<Vec<RecordBatch>>> {
    let mut rest = None;
    std::iter::from_fn(move || {
        let (mut parts, mut room) = (Vec::new(), rows);
        while room > 0 {
            let batch: RecordBatch = match rest.take().map(Ok).or_else(|| batches.next()) {
                Some(Ok(batch)) => batch,
                Some(Err(error)) => return Some(Err(error)),
                None => break,
            };
            let taken = batch.num_rows().min(room);
            rest = (taken < batch.num_rows()).then(|| batch.slice(taken, batch.num_rows() - taken));
            parts.push(batch.slice(0, taken));
            room -= taken;
        }
        (!parts.is_empty()).then_some(Ok(parts))
    })
}
