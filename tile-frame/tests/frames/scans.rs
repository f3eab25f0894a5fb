//! Tables that pass through the device in batches. Random queries cover their aggregates.

use super::*;
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use tile_frame::arrow_array::RecordBatchIterator;
use tile_frame::arrow_schema::ArrowError;
use tile_frame::{CsvOptions, Scan, explain};

fn numbers() -> RecordBatch {
    let names = Vec::from_iter((0..1000).map(|it| format!("n{}", it / 400)));
    record_batch!(("x", Int64, Vec::from_iter(0..1000)), ("name", Utf8, names)).unwrap()
}

#[test]
fn files_stream_in_batches_and_only_named_columns_are_read() {
    let (batch, folder) = (numbers(), tempfile::tempdir().unwrap());
    let [csv, parquet] = ["a.csv", "a.parquet"].map(|it| folder.path().join(it));
    Frame::from_arrow(&cpu(), &batch).unwrap().write_csv(&csv).unwrap();
    // No frame can hold the first column.
    let blobs = arrow_cast::cast(batch.column(1), &DataType::Binary).unwrap();
    let wider = RecordBatch::try_from_iter([
        ("blob", blobs),
        ("x", batch.column(0).clone()),
        ("name", batch.column(1).clone()),
    ])
    .unwrap();
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(128)).build();
    let mut writer = ArrowWriter::try_new(
        std::fs::File::create(&parquet).unwrap(),
        wider.schema(),
        Some(properties),
    )
    .unwrap();
    writer.write(&wider).and_then(|()| writer.close()).unwrap();
    let schema = Scan::parquet(&cpu(), &parquet).schema().unwrap();
    assert!(schema.fields().iter().map(|it| Frame::holds(it.data_type())).eq([false, true, true]));
    for dev in devices() {
        let scans: [&dyn Fn() -> Scan; 2] =
            [&|| Scan::parquet(&dev, &parquet), &|| Scan::csv(&dev, &csv, &CsvOptions::default())];
        for scan in scans {
            let odd = || {
                scan()
                    .batch_rows(300)
                    .filter((col("x") % 2).eq(1))
                    .with_columns([(col("x") * 2).alias("twice")])
            };
            let totals = || odd().group_by(["name"]).agg([col("twice").sum(), len()]);
            assert_eq!(
                cells(totals().unwrap().sort(["name"])),
                ["n0, n1, n2", "80000, 240000, 180000", "200, 200, 100"]
            );
            assert_eq!(explain(totals).unwrap().matches("aggregate: rows 300,").count(), 3);
            assert_eq!(
                cells(odd().filter((col("x") % 333).eq(0)).select(["twice"]).collect()),
                ["666, 1998"]
            );
            assert_eq!(cells(scan().agg([len()])), ["1000"]);
            says(scan().agg([col("y").sum()]), &["no column `y`", "\"name\""]);
        }
    }
}

#[test]
fn a_failure_at_either_end_stops_the_scan() {
    let endless =
        || RecordBatchIterator::new(std::iter::repeat(numbers()).map(Ok), numbers().schema());
    let scan = || Scan::batches(&cpu(), endless()).batch_rows(500);
    says(scan().agg([(col("x") * i64::MAX).sum()]), &["overflows"]);
    says(
        scan().filter(col("x").gt(col("x").mean())).collect(),
        &["cannot stand before the end of a scan"],
    );
    let broken = [Ok(numbers()), Err(ArrowError::ComputeError("the link is down".into()))];
    says(
        Scan::batches(&cpu(), RecordBatchIterator::new(broken, numbers().schema())).agg([len()]),
        &["the link is down"],
    );
}

#[test]
fn a_sum_may_pass_its_type_between_batches() {
    let batch = record_batch!(("x", Int64, [i64::MAX, i64::MAX, -i64::MAX, -5])).unwrap();
    let scan = Scan::batches(&cpu(), RecordBatchIterator::new([Ok(batch.clone())], batch.schema()));
    assert_eq!(cells(scan.batch_rows(2).agg([col("x").sum()])), [(i64::MAX - 5).to_string()]);
}
