//! What expressions mean.

use super::*;
use DataType::*;
use tile_frame::arrow_schema::TimeUnit;

#[test]
fn nulls_follow_sql() {
    let (a, b) = ("true, true, true, false, false, null", "true, false, null, false, null, null");
    let frame =
        frame(&cpu(), &[("a", Boolean, a), ("b", Boolean, b), ("n", Int32, "1, 2, null, 0, 5, 6")]);
    assert_eq!(value(&frame, col("a") & col("b")), "true, false, null, false, false, null");
    assert_eq!(value(&frame, col("a") | col("b")), "true, true, true, false, null, null");
    assert_eq!(
        value(&frame, col("n").is_in([Some(1), None])),
        "true, null, null, null, null, null"
    );
    assert_eq!(value(&frame, lit(-7) % col("n")), "0, -1, null, null, -2, -1");
    let sign = when(col("b")).then("yes").when(col("n").gt(1)).then("many").otherwise("no");
    assert_eq!(value(&frame, sign), "yes, many, no, no, many, many");
    assert_eq!(value(&frame, col("n").fill_null(col("n").mean())), "1.0, 2.0, 2.8, 0.0, 5.0, 6.0");
    assert_eq!(
        cells(frame.fill_null(&["a", "b"], false))[1],
        "true, false, false, false, false, false"
    );
    assert_eq!(cells(frame.drop_nulls(&["a", "n"]))[2], "1, 2, 0, 5");
    assert_eq!(value(&frame, col("a").sum()), "3");
}

#[test]
fn a_constant_takes_the_type_beside_it() {
    let zoned = Timestamp(TimeUnit::Second, Some("+02:00".into()));
    let frame = frame(
        &cpu(),
        &[
            ("rate", Decimal128(15, 2), "0.07, 0.29"),
            ("single", Float32, "0.1, 3"),
            ("day", Date32, "2024-02-28, 2024-03-01"),
            ("time", zoned, "2024-03-01T10:00:00Z, 2024-03-01T11:00:00Z"),
            ("byte", UInt8, "0, 255"),
            ("name", Utf8, "b, d"),
        ],
    );
    assert_eq!(value(&frame, col("rate").lt_eq(0.07) | col("rate").eq("0.290")), "true, true");
    assert_eq!(value(&frame, col("rate") * 1.1 - 1), "-0.923, -0.681");
    assert_eq!(value(&frame, col("single").eq(0.1)), "true, false");
    assert_eq!(value(&frame, col("day").lt("2024-02-28 00:00:01")), "true, false");
    assert_eq!(value(&frame, col("day").lt("9999-12-31")), "true, true");
    assert_eq!(value(&frame, col("time").eq("2024-03-01 12:00:00")), "true, false");
    assert_eq!(value(&frame, col("day") + 1), "2024-02-29, 2024-03-02");
    assert_eq!(value(&frame, col("day") - "2024-01-01"), "58, 60");
    assert_eq!(value(&frame, col("time").max() - col("time").min()), "PT3600S");
    assert_eq!(value(&frame, col("byte") - 1), "-1, 254");
    assert_eq!(value(&frame, col("byte").gt(-1) & col("byte").lt(256)), "true, true");
    assert_eq!(value(&frame, col("name").gt("c")), "false, true");
    assert_eq!(value(&frame, col("name").matches(|it| it.starts_with('b'))), "true, false");
    says(frame.filter(col("day").lt("1 March")), &["`1 March` is not a date"]);
}

#[test]
fn casts_round_as_documented() {
    for dev in devices() {
        let frame = frame(
            &dev,
            &[
                ("d", Decimal128(9, 3), "-1.255, 1.255, 2.999"),
                ("f", Float64, "-1.75, 2.5, 1e20"),
                (
                    "t",
                    Timestamp(TimeUnit::Second, None),
                    "1969-12-31T23:59:59, 1970-01-01T00:00:00, 2024-02-29T23:00:00",
                ),
            ],
        );
        let casts = [
            col("d").cast(Decimal64(5, 2)),
            col("d").cast(Int8).alias("i"),
            col("f").cast(Decimal128(38, 1)),
            col("t").cast(Date32),
            (-col("d")).abs().cast(Float32).alias("size"),
            col("f").floor().alias("floor"),
        ];
        assert_eq!(
            cells(frame.select(casts)),
            [
                "-1.26, 1.26, 3.00",
                "-1, 1, 2",
                "-1.8, 2.5, 100000000000000000000.0",
                "1969-12-31, 1970-01-01, 2024-02-29",
                "1.255, 1.255, 2.999",
                "-2.0, 2.0, 1e20"
            ]
        );
    }
}

#[test]
fn sums_are_exact_or_an_error() {
    let (most, wide) = (i64::MAX, "9".repeat(38));
    for dev in devices() {
        let frame = frame(
            &dev,
            &[
                ("back", Int64, &format!("{most}, {most}, -{most}, -1")),
                ("over", Int64, &format!("{most}, 1, 0, 0")),
                ("wide", Decimal128(38, 0), &format!("{wide}, {wide}, -{wide}, -1")),
                ("wraps", Decimal128(38, 0), &[&wide[..]; 4].join(", ")),
            ],
        );
        assert_eq!(value(&frame, col("back").sum()), (most - 1).to_string());
        assert_eq!(value(&frame, col("wide").sum()), format!("{}8", &wide[1..]));
        assert_eq!(
            value(&frame, col("over").cast(Decimal128(38, 0)).sum()),
            (1u64 << 63).to_string()
        );
        for expr in [
            col("over").sum(),
            col("wraps").sum(),
            col("over") + 1,
            col("wide") * col("wide"),
            col("wide") + col("wide"),
        ] {
            says(frame.select([expr]).and_then(|it| it.collect()), &["overflows"]);
        }
    }
}

#[test]
fn only_a_row_that_reaches_a_result_overflows() {
    let frame = frame(
        &cpu(),
        &[("n", Int64, "2, 9000000000000000000, null"), ("f", Float64, "1, NaN, 300")],
    );
    let (twice, is_small) = (col("n") * 2, col("n").lt(10));
    assert_eq!(value(&frame, when(is_small.clone()).then(&twice).otherwise(0)), "4, 0, 0");
    assert_eq!(value(&frame.filter(is_small).unwrap(), twice.clone().sum()), "4");
    says(frame.filter(twice.clone().gt(0)).unwrap().height(), &["a filter or a key overflows"]);
    says(frame.sort([&twice]), &["`n` overflows"]);
    says(frame.group_by([&twice]).agg([len()]), &["`n` overflows"]);
    let doubled = frame.select([twice]).unwrap();
    says(frame.join(&doubled, &["n"], &["n"], JoinType::Semi), &["overflows"]);
    says(
        doubled
            .join(&frame, &["n"], &["n"], JoinType::Left)
            .unwrap()
            .select(["f"])
            .unwrap()
            .collect(),
        &["overflows"],
    );
    says(frame.select([col("f").cast(Int64)]).unwrap().collect(), &["`f` overflows"]);
}

#[test]
fn a_variance_survives_a_large_mean() {
    for dev in devices() {
        let x = "1, 2, 3, 1000000000001, 1000000000002, 1000000000003, 5";
        let frame = frame(&dev, &[("key", Int8, "0, 0, 0, 1, 1, 1, 2"), ("x", Float64, x)]);
        let spread = frame
            .group_by(["key"])
            .agg([col("x").var(1), (col("x").max() - col("x").min() + col("key")).alias("range")]);
        assert_eq!(cells(spread.unwrap().sort(["key"]))[1..], ["1.0, 1.0, null", "2.0, 3.0, 2.0"]);
    }
}

#[test]
fn a_join_names_and_orders_its_rows() {
    let left = frame(&cpu(), &[("id", Utf8, "b, null, a, z"), ("x", Int32, "1, 2, 3, 4")]);
    let right = frame(&cpu(), &[("key", Utf8, "a, b, null, a"), ("x", Int32, "10, 20, 30, 40")]);
    let joined = left.join(&right, &["id"], &["key"], JoinType::Left).unwrap();
    assert_eq!(joined.names(), ["id", "x", "x_right"]);
    assert_eq!(cells(Ok(joined)), ["b, null, a, a, z", "1, 2, 3, 3, 4", "20, null, 10, 40, null"]);
}
