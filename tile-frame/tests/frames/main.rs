//! Tests of frames and estimators, on the CPU, the simulators and the GPU.

mod bad_input;
mod columns;
mod estimators;
mod expressions;
mod files;
mod fusion;
mod random;
mod reference;
mod scans;

use arrow_cast::display::{ArrayFormatter, FormatOptions};
use std::sync::Arc;
use tile::{Device, Result};
use tile_frame::arrow_array::{ArrayRef, RecordBatch, StringArray, record_batch};
use tile_frame::{DataType, Expr, Frame, JoinType, col, len, lit, when};

fn cpu() -> Device {
    Device::cpu().unwrap()
}

fn devices() -> Vec<Device> {
    Device::for_tests().unwrap()
}

/// An array from cells between commas, where `null` is one.
fn array(dtype: &DataType, cells: &str) -> ArrayRef {
    let cells = cells.split(", ").filter(|it| !it.is_empty());
    let cells = StringArray::from_iter(cells.map(|it| (it != "null").then_some(it)));
    let strictly = arrow_cast::CastOptions { safe: false, ..Default::default() };
    arrow_cast::cast_with_options(&cells, dtype, &strictly).unwrap()
}

fn frame(dev: &Device, columns: &[(&str, DataType, &str)]) -> Frame {
    let columns = columns.iter().map(|(name, dtype, cells)| (name, array(dtype, cells)));
    Frame::from_arrow(dev, &RecordBatch::try_from_iter(columns).unwrap()).unwrap()
}

/// Each column's cells between commas.
#[track_caller]
fn cells(frame: Result<Frame>) -> Vec<String> {
    let (batch, options) =
        (frame.unwrap().to_arrow().unwrap(), FormatOptions::new().with_null("null"));
    let column = |array: &ArrayRef| {
        let formatter = ArrayFormatter::try_new(array, &options).unwrap();
        Vec::from_iter((0..array.len()).map(|row| formatter.value(row).to_string())).join(", ")
    };
    batch.columns().iter().map(column).collect()
}

#[track_caller]
fn value(frame: &Frame, expr: Expr) -> String {
    cells(frame.select([expr])).remove(0)
}

#[track_caller]
fn says<T: std::fmt::Debug>(result: Result<T>, parts: &[&str]) {
    let error = result.unwrap_err().to_string();
    assert!(parts.iter().all(|part| error.contains(part)), "{error}");
}
