//! Each type, to the device and back.

use super::*;
use DataType::*;
use tile_frame::arrow_schema::TimeUnit;

pub fn every_type() -> RecordBatch {
    let (small, times) =
        ("1, null, 0, 100", "1969-12-31T23:59:59, null, 2024-02-29T12:00:00, 1970-01-01T00:00:00");
    let mut columns = Vec::from_iter(
        [
            Int8,
            Int16,
            Int32,
            Int64,
            UInt8,
            UInt16,
            UInt32,
            UInt64,
            Float16,
            Float32,
            Float64,
            Decimal32(7, 2),
            Decimal64(15, 2),
            Decimal128(15, 2),
        ]
        .map(|it| array(&it, small)),
    );
    let text = "b, null, a \"quoted\",text, b";
    columns.extend([Utf8, LargeUtf8, Utf8View].map(|it| array(&it, text)));
    columns.extend([
        array(&Boolean, "true, null, false, true"),
        array(
            &Decimal128(38, 10),
            "-9999999999999999999999999999.9999999999, null, 0.5, 1000000000",
        ),
        array(&Date32, "1969-12-31, null, 2024-02-29, 9999-12-31"),
        array(&Timestamp(TimeUnit::Millisecond, None), times),
        array(&Timestamp(TimeUnit::Nanosecond, Some("Europe/Oslo".into())), times),
        arrow_cast::cast(&array(&Int64, small), &Duration(TimeUnit::Microsecond)).unwrap(),
        tile_frame::arrow_array::new_null_array(&Null, 4),
        array(&Dictionary(Box::new(Int16), Box::new(Utf8)), text),
    ]);
    let named = columns
        .into_iter()
        .enumerate()
        .map(|(at, it)| (format!("{at} {}", it.data_type()), it, true));
    RecordBatch::try_from_iter_with_nullable(named).unwrap()
}

#[test]
fn every_type_comes_back_as_it_went() {
    let batch = every_type();
    let long = arrow_select::concat::concat_batches(batch.schema_ref(), [&batch; 7]).unwrap();
    for dev in devices() {
        // A slice starts within a byte of each bitmap.
        for batch in [long.slice(3, 22), long.slice(0, 0)] {
            let frame = Frame::from_arrow(&dev, &batch).unwrap();
            assert_eq!(frame.to_arrow().unwrap(), batch);
            // These pass through kernels.
            let (first, len) = (batch.num_rows().min(2), batch.num_rows().saturating_sub(2));
            assert_eq!(frame.slice(2, 99).unwrap().to_arrow().unwrap(), batch.slice(first, len));
        }
    }
}

#[test]
fn every_type_is_a_key_and_has_extremes() {
    let frame = Frame::from_arrow(&cpu(), &every_type()).unwrap();
    for name in frame.names() {
        let sorted = frame
            .select([name])
            .unwrap()
            .drop_nulls(&[])
            .unwrap()
            .unique(&[])
            .unwrap()
            .sort([name]);
        let sorted = cells(sorted).remove(0);
        let groups = frame.group_by([name]).agg([len()]).unwrap().drop_nulls(&[]).unwrap();
        assert_eq!(cells(groups.sort([name]))[0], sorted);
        let (least, most) = (value(&frame, col(name).min()), value(&frame, col(name).max()));
        assert!(
            sorted.is_empty() && least == "null"
                || sorted.starts_with(&least) && sorted.ends_with(&most),
            "{name}"
        );
    }
}

#[test]
fn a_frame_prints_as_a_table() {
    let small = frame(&cpu(), &[("name", Utf8, "a, null"), ("price", Decimal64(5, 2), "1.5, -2")]);
    let table = "\
shape: (2, 2)
+------+-----------------+
| name | price           |
| Utf8 | Decimal64(5, 2) |
+------+-----------------+
| a    | 1.50            |
| null | -2.00           |
+------+-----------------+";
    assert_eq!(small.to_string(), table);
    let long = frame(
        &cpu(),
        &[("n", Int32, &Vec::from_iter((0..50).map(|it| it.to_string())).join(", "))],
    )
    .to_string();
    assert!(long.contains("(50, 1)") && long.contains("| 9     |\n| …     |\n| 40    |"), "{long}");
}

#[test]
fn describe_summarises_each_column() {
    let frame = frame(
        &cpu(),
        &[
            ("n", Int32, "5, 1, null, 3"),
            ("s", Utf8, "b, a, c, c"),
            ("none", Float64, "null, null, null, null"),
        ],
    );
    assert_eq!(
        cells(frame.describe()),
        [
            "count, null_count, mean, std, min, 25%, 50%, 75%, max",
            "3.0, 1.0, 3.0, 2.0, 1.0, 3.0, 3.0, 5.0, 5.0",
            "4, 0, null, null, a, b, c, c, c",
            "0.0, 4.0, null, null, null, null, null, null, null",
        ]
    );
}

#[test]
fn columns_pass_to_arrays_and_back() {
    for dev in devices() {
        let frame = frame(
            &dev,
            &[("a", Decimal64(5, 2), "1.5, null, 2"), ("b", Boolean, "true, true, false")],
        );
        says(frame.to_array::<f32>(&["a"]), &["`a` has nulls", "drop_nulls"]);
        let frame = frame.drop_nulls(&[]).unwrap();
        let matrix = frame.to_array::<f32>(&["b", "a"]).unwrap();
        assert_eq!(
            (matrix.shape(), matrix.to_vec().unwrap()),
            (&[2, 2][..], vec![1.0, 1.5, 0.0, 2.0])
        );
        assert_eq!(cells(frame.with_array("sum", &matrix.sum_axis(1)))[2], "2.5, 2.0");
        says(frame.with_array("all", &matrix), &["2 rows", "[2, 2]"]);
    }
}

#[test]
fn columns_of_many_pieces_come_back_whole() {
    use tile_frame::arrow_array::Decimal128Array;
    const ROWS: usize = 4_300_001;
    let names = StringArray::from_iter(
        (0..ROWS).map(|at| (at % 11 > 0).then_some(["d", "c", "b", "a"][at / 1_100_000])),
    );
    let amounts = Decimal128Array::from_iter_values((0..ROWS as i128).map(|at| at - 7));
    let columns =
        [("name", Arc::new(names) as ArrayRef, true), ("amount", Arc::new(amounts), true)];
    let batch = RecordBatch::try_from_iter_with_nullable(columns).unwrap();
    for dev in devices().into_iter().filter(|it| !it.is_sim()) {
        let frame = Frame::from_arrow(&dev, &batch).unwrap();
        assert!(frame.to_arrow().unwrap() == batch);
        let last = frame
            .slice(3_290_000, 20_000)
            .unwrap()
            .group_by(["name"])
            .agg([col("amount").max()])
            .unwrap();
        assert_eq!(
            cells(last.sort(["name"])),
            ["a, b, null", "0.0003309991, 0.0003299992, 0.0003309992"]
        );
    }
}
