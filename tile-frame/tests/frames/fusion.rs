//! What becomes one kernel.

use super::*;
use DataType::*;
use tile_frame::{explain, map};

/// It would never end for a row that is null, filtered or past the end.
#[tile::func]
fn collatz_steps(start: i64, weight: f64) -> f64 {
    let (mut n, mut steps) = (start, 0.0f64);
    while n != 1 {
        n = if n % 2 == 0 { n / 2 } else { 3 * n + 1 };
        steps += weight;
    }
    steps
}

#[test]
fn a_filter_derived_columns_a_function_and_the_aggregate_are_one_kernel() {
    for dev in devices() {
        let frame =
            frame(&dev, &[("n", Int32, "6, 0, null, 27, 1"), ("key", Utf8, "a, a, b, b, a")]);
        let mut result = None;
        let kernels = explain(|| {
            let steps = map([col("n"), lit(0.5)], collatz_steps).alias("steps");
            let derived = frame.filter(col("n").fill_null(1).gt(0))?.with_columns([steps])?;
            derived
                .group_by(["key"])
                .agg([col("steps").sum(), len(), col("n").max()])
                .map(|it| result = Some(it))
        });
        let kernels = kernels.unwrap();
        assert!(
            kernels.starts_with("aggregate: rows 5,") && kernels.matches("rows 5,").count() == 1,
            "{kernels}"
        );
        assert_eq!(cells(result.unwrap().sort(["key"])), ["a, b", "4.0, 55.5", "2, 2", "6, 27"]);
    }
}

#[test]
fn a_join_on_a_unique_key_fuses_with_the_aggregate() {
    for dev in devices() {
        let facts =
            frame(&dev, &[("id", Int64, "7, 9000000000, 7, 8, 7"), ("x", Int32, "1, 2, 3, 4, 5")]);
        let weights = frame(&dev, &[("id", Int64, "9000000000, 7, 8"), ("w", Int32, "6, 1, 0")]);
        let query = || {
            let steps = weights
                .filter(col("w").gt(0))?
                .with_columns([map([col("w"), lit(1)], collatz_steps)])?;
            facts
                .join(&steps, &["id"], &["id"], JoinType::Left)?
                .select([(col("x") * col("w")).sum()])
        };
        assert_eq!(explain(query).unwrap().matches("rows 5,").count(), 1);
        assert_eq!(cells(query()), ["16.0"]);
    }
}

#[test]
fn a_hash_table_grows_to_hold_every_group() {
    let keys = Vec::from_iter((0..12_000).map(|it| it % 6000 * 1_000_003));
    for dev in devices().into_iter().filter(|it| !it.is_sim()) {
        let frame =
            Frame::from_arrow(&dev, &record_batch!(("key", Int64, keys.clone())).unwrap()).unwrap();
        let query = || frame.group_by(["key"]).agg([len()]);
        assert_eq!(explain(query).unwrap().matches("aggregate").count(), 2);
        let summary = [len().alias("groups"), col("len").min(), col("len").max().alias("most")];
        assert_eq!(cells(query().unwrap().select(summary)), ["6000", "2", "2"]);
        assert_eq!(value(&frame, col("key").n_unique()), "6000");
    }
}

#[test]
fn long_chains_and_wide_frames_are_cut_into_kernels() {
    let mut chain = frame(&cpu(), &[("n", Int64, "0, 1, null")]);
    for step in 0..300 {
        chain = chain
            .with_columns([col("n") + 1])
            .unwrap()
            .filter(col("n").neq(-step).fill_null(true))
            .unwrap();
    }
    assert_eq!(value(&chain, col("n")), "300, 301, null");
    let wide = chain
        .select((0..150).map(|at| (col("n") + at).alias(&format!("c{at}"))))
        .unwrap()
        .collect()
        .unwrap();
    assert_eq!(cells(wide.select(wide.names().into_iter().map(|it| col(it).sum())))[149], "899");
    assert_eq!(cells(wide.drop_nulls(&[]))[149], "449, 450");
    let step = |frame: Frame, _| {
        frame.with_columns(wide.names()[..12].iter().map(|it| col(it) + 1)).unwrap()
    };
    assert_eq!(
        value(&(0..90).fold(wide.clone(), step).collect().unwrap(), col("c11")),
        "401, 402, null"
    );
    assert_eq!(wide.unique(&[]).unwrap().height().unwrap(), 3);
}
