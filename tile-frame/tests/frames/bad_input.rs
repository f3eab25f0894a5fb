//! Odd tables give the documented result, and mistakes a clear error.

use super::*;
use DataType::*;
use tile_frame::arrow_array::new_null_array;

#[test]
fn no_rows_and_only_nulls() {
    let aggregates = || {
        [
            col("x").count().alias("count"),
            col("x").n_unique().alias("distinct"),
            col("x").sum(),
            col("x").max().alias("max"),
            col("x").var(0).alias("var"),
        ]
    };
    for dev in devices() {
        let nothing = Frame::from_arrow(
            &dev,
            &RecordBatch::try_from_iter([("x", new_null_array(&Null, 2))]).unwrap(),
        )
        .unwrap();
        for frame in [
            frame(&dev, &[("x", Int32, "")]),
            frame(&dev, &[("x", Float64, "null, null")]),
            nothing,
        ] {
            let rows = frame.height().unwrap();
            assert_eq!(cells(frame.select(aggregates())), ["0", "0", "null", "null", "null"]);
            assert_eq!(frame.group_by(["x"]).agg([len()]).unwrap().height().unwrap(), rows / 2);
            assert_eq!(frame.top_k(1, ["x"]).unwrap().height().unwrap(), rows / 2);
            assert_eq!(frame.filter(col("x").gt(0)).unwrap().height().unwrap(), 0);
            for (how, joined) in
                [(JoinType::Inner, 0), (JoinType::Left, rows), (JoinType::Anti, rows)]
            {
                assert_eq!(
                    frame.join(&frame, &["x"], &["x"], how).unwrap().height().unwrap(),
                    joined
                );
            }
        }
    }
}

#[test]
fn nan_is_one_key_above_all_numbers() {
    for dev in devices() {
        let frame = frame(&dev, &[("x", Float32, "NaN, -0.0, -NaN, inf, 0.0, null")]);
        assert_eq!(
            cells(frame.group_by(["x"]).agg([len()]).unwrap().sort(["x"])),
            ["0.0, inf, NaN, null", "2, 1, 2, 1"]
        );
        assert_eq!(
            frame.join(&frame, &["x"], &["x"], JoinType::Inner).unwrap().height().unwrap(),
            9
        );
    }
}

#[test]
fn one_hot_key() {
    for dev in devices().into_iter().filter(|it| !it.is_sim()) {
        let rows = if dev.target().is_some() { 3_000_000 } else { 50_000 };
        let keys = Vec::from_iter((0..rows).map(|at| if at == 0 { i64::MIN } else { -1 }));
        let batch =
            record_batch!(("key", Int64, keys), ("x", Int64, Vec::from_iter(0..rows))).unwrap();
        let frame = Frame::from_arrow(&dev, &batch).unwrap();
        let groups =
            frame.group_by(["key"]).agg([col("x").sum(), col("x").max().alias("max")]).unwrap();
        assert_eq!(
            cells(groups.sort(["key"]))[1..],
            [format!("0, {}", rows * (rows - 1) / 2), format!("0, {}", rows - 1)]
        );
        let error = frame.join(&frame, &["key"], &["key"], JoinType::Inner).unwrap_err();
        assert_eq!(error.kind(), tile::ErrorKind::Limit);
        assert!(
            error.to_string().contains(&format!("the join has {} rows", (rows - 1).pow(2) + 1)),
            "{error}"
        );
        assert_eq!(
            frame.join(&frame, &["key"], &["key"], JoinType::Semi).unwrap().height().unwrap(),
            rows as usize
        );
    }
}

#[test]
fn mistakes_are_named() {
    let table = frame(&cpu(), &[("a", Int32, "1"), ("s", Utf8, "x")]);
    says(table.filter(col("b").gt(1)), &["no column `b`", r#"["a", "s"]"#]);
    says(table.drop(&["b"]), &["no column `b`"]);
    says(table.filter(col("a")), &["expected a condition", "Int32"]);
    says(table.select([col("a") + col("s")]), &["in `a`", "Int32 and Utf8"]);
    says(table.select([col("s").sum()]), &["in `s`", "Utf8 has no sum"]);
    says(table.select([col("a").min(), col("a").max()]), &["two columns are named `a`"]);
    says(table.select([col("a").cast(Binary)]), &["Binary"]);
    says(table.group_by(["s"]).agg(["a"]), &["`a` is not a key"]);
    says(table.group_by(["s"]).agg([(col("a") - col("a").mean()).sum()]), &["cannot stand inside"]);
    says(table.join(&table, &["a"], &["s"], JoinType::Inner), &["`a` and `s`", "no common type"]);
    says(table.join(&table, &["a"], &[], JoinType::Inner), &["as many keys"]);
    says(table.select([(0..100_000).fold(col("a"), |sum, _| sum + 1)]), &["operations deep"]);
    let elsewhere = frame(&Device::sim(tile::Target::Sm80).unwrap(), &[("a", Int32, "1")]);
    says(table.join(&elsewhere, &["a"], &["a"], JoinType::Semi), &["cpu", "sim:sm_80"]);
    let bytes = RecordBatch::try_from_iter([("blob", array(&Binary, "x"))]).unwrap();
    says(Frame::from_arrow(&cpu(), &bytes), &["in `blob`", "the type Binary"]);
}
