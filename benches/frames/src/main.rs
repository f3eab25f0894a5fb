//! Times `tile-frame` for `benches/peers/frames.py`, which has the method. It leaves its data and its results in a
//! folder, for the rivals to read, and prints its times as JSON.

#[path = "../../../tile-frame/examples/tpch/queries.rs"]
mod queries;
#[path = "../../../tile-frame/examples/tpch/tables.rs"]
mod tables;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use serde_json::{Map, Value, json};
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;
use tile::Device;
use tile_array::Array;
use tile_frame::arrow_array::{
    ArrayRef, Float32Array, Float64Array, Int64Array, RecordBatch, RecordBatchIterator,
};
use tile_frame::estimators::KMeans;
use tile_frame::{Frame, JoinType, Scan, col, len};

const ROUNDS: usize = 7;
const UPLOAD_ROUNDS: usize = 3;

/// The columns that a query reads.
fn columns_of(query: i32) -> &'static str {
    match query {
        1 => "l_quantity l_extendedprice l_discount l_tax l_returnflag l_linestatus l_shipdate",
        3 => "l_orderkey l_extendedprice l_discount l_shipdate o_ c_custkey c_mktsegment",
        5 => {
            "l_orderkey l_suppkey l_extendedprice l_discount o_orderkey o_custkey o_orderdate c_custkey c_nationkey s_ n_ r_"
        }
        _ => "l_quantity l_extendedprice l_discount l_shipdate",
    }
}

/// The median time of some calls in microseconds, after one that compiles.
fn median<T>(rounds: usize, mut call: impl FnMut() -> Result<T>) -> Result<f64> {
    let mut time = || {
        let start = Instant::now();
        call().map(|_| start.elapsed().as_secs_f64() * 1e6)
    };
    time()?;
    let mut times = (0..rounds).map(|_| time()).collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[rounds / 2])
}

struct Bench {
    dev: Device,
    folder: PathBuf,
    /// The share of the full sizes.
    share: f64,
    results: Map<String, Value>,
}

impl Bench {
    fn save(&self, name: &str, batch: &RecordBatch) -> Result<()> {
        let file = File::create(self.folder.join(format!("{name}.arrow")))?;
        let mut writer = arrow_ipc::writer::FileWriter::try_new_buffered(file, batch.schema_ref())?;
        writer.write(batch)?;
        Ok(writer.finish()?)
    }

    /// A time ends with the result on the host.
    fn time<T>(
        &mut self,
        name: &str,
        upload: impl Fn() -> Result<T>,
        query: impl Fn(&T) -> tile::Result<Frame>,
    ) -> Result<()> {
        let with_upload = median(UPLOAD_ROUNDS, || Ok(query(&upload()?)?.to_arrow()?))?;
        let resident = upload()?;
        let us = median(ROUNDS, || Ok(query(&resident)?.to_arrow()?))?;
        self.results.insert(name.into(), json!({"us": us, "with_upload_us": with_upload}));
        self.save(&format!("result_{name}"), &query(&resident)?.to_arrow()?)
    }

    fn queries(&mut self) -> Result<()> {
        let (all, dev) = (tables::generate(10.0 * self.share)?, self.dev.clone());
        let names = "lineitem orders customer supplier nation region".split(' ');
        let batches =
            [&all.lineitem, &all.orders, &all.customer, &all.supplier, &all.nation, &all.region];
        Vec::from_iter(names.zip(batches))
            .par_iter()
            .try_for_each(|(name, batch)| self.save(name, batch))?;
        for (number, query) in queries::QUERIES {
            let is_read = |name: &str| columns_of(number).split(' ').any(|it| name.starts_with(it));
            self.time(&format!("q{number}"), || all.upload(&dev, is_read), query)?;
        }
        if dev.gpu_info().is_some() {
            let is_read = |name: &str| ["l_orderkey", "l_suppkey", "o_orderkey"].contains(&name);
            self.join(&all.upload(&dev, is_read)?)?;
        }
        Ok(())
    }

    /// A join whose right keys repeat. The pool keeps what it frees, so the fall of the free memory bounds its peak.
    fn join(&mut self, tables: &tables::Tables<Frame>) -> Result<()> {
        let join = || {
            let joined = tables.orders.join(
                &tables.lineitem,
                &["o_orderkey"],
                &["l_orderkey"],
                JoinType::Inner,
            );
            joined?.collect().and_then(|joined| self.dev.synchronize().map(|()| joined))
        };
        let us = median(ROUNDS, || Ok(join()?))?;
        self.dev.release_memory();
        let (free, joined) = (self.dev.memory_use()?.free_bytes, join()?);
        let bytes = free.saturating_sub(self.dev.memory_use()?.free_bytes);
        self.results
            .insert("join".into(), json!({"us": us, "bytes": bytes, "rows": joined.height()?}));
        Ok(())
    }

    fn group_bys(&mut self) -> Result<()> {
        let (rows, dev) = ((1e8 * self.share) as usize, self.dev.clone());
        let draws = |seed: u64| {
            (0..rows).into_par_iter().map(move |at| {
                fastrand::Rng::with_seed((at as u64 * 2 + seed).wrapping_mul(0x9E37_79B9_7F4A_7C15))
            })
        };
        let values: ArrayRef =
            Arc::new(Float64Array::from(draws(0).map(|mut it| it.f64()).collect::<Vec<_>>()));
        for (name, keys, step) in [
            ("100_keys", 100, 1),
            ("1m_keys", 1_000_000, 1),
            ("1m_sparse_keys", 1_000_000, 1_000_000_007),
        ] {
            let keys =
                Int64Array::from(draws(1).map(|mut it| it.i64(0..keys) * step).collect::<Vec<_>>());
            let batch = RecordBatch::try_from_iter([
                ("key", Arc::new(keys) as ArrayRef),
                ("value", values.clone()),
            ])?;
            self.save(name, &batch)?;
            let upload = || Ok(Frame::from_arrow(&dev, &batch)?);
            self.time(name, upload, |frame| frame.group_by(["key"]).agg([col("value").sum()]))?;
            if name == "100_keys" {
                self.scan(&batch)?;
            }
        }
        Ok(())
    }

    /// Streams a batch again and again, until more has passed than the card holds.
    fn scan(&mut self, batch: &RecordBatch) -> Result<()> {
        let (bytes, card) =
            (batch.get_array_memory_size(), self.dev.gpu_info().map_or(0, |it| it.memory_bytes));
        let repeats = (card as f64 * self.share) as usize / bytes + 2;
        let reader = RecordBatchIterator::new(
            vec![batch.clone(); repeats].into_iter().map(Ok),
            batch.schema(),
        );
        let (start, scan) =
            (Instant::now(), Scan::batches(&self.dev, reader).filter(col("value").lt(1.0)));
        let groups = scan.group_by(["key"]).agg([col("value").sum(), len()])?;
        let seconds = start.elapsed().as_secs_f64();
        let rows = groups.to_array::<f64>(&["len"])?.sum().item()?;
        ensure!(rows == (repeats * batch.num_rows()) as f64, "the scan has counted {rows} rows");
        self.results.insert("scan".into(), json!({"bytes": repeats * bytes, "seconds": seconds}));
        Ok(())
    }

    /// Twenty iterations on overlapping blobs, from the first points.
    fn k_means(&mut self) -> Result<()> {
        let (rows, dev) = ((1e6 * self.share) as usize, &self.dev);
        let blobs = Array::<f32>::normal(dev, 1, &[256, 64])
            .take(&Array::<i32>::integers(dev, 2, 256, &[rows]), 0);
        let points = (blobs + Array::normal(dev, 3, &[rows, 64])).eval()?.clone();
        let settings = KMeans { n_clusters: 256, max_iter: 20, tol: 0.0, seed: 0 };
        let fit = || settings.fit_from(&points, &points.slice(0, ..256));
        let (us, fitted) = (median(ROUNDS, || Ok(fit()?))?, fit()?);
        let seeded = median(1, || Ok(settings.fit(&points)?))?;
        let column = |values: ArrayRef| RecordBatch::try_from_iter([("values", values)]);
        self.save("points", &column(Arc::new(Float32Array::from(points.to_vec()?)))?)?;
        self.save("labels", &column(Arc::new(Int64Array::from(fitted.labels.to_vec()?)))?)?;
        let result = json!({"us": us, "seeded_us": seeded, "inertia": fitted.inertia, "iterations": fitted.n_iter});
        self.results.insert("k_means".into(), result);
        Ok(())
    }
}

fn main() -> Result<()> {
    let mut args = std::env::args().skip(1);
    let folder = args.next().context("usage: bench_frames FOLDER [SHARE OF THE SIZES]")?.into();
    let share = args.next().map_or(Ok(1.0), |it| it.parse())?;
    let mut bench = Bench { dev: Device::best()?, folder, share, results: Map::new() };
    let timed = bench.queries().and(bench.group_bys()).and(bench.k_means());
    println!("{}", Value::Object(bench.results));
    timed
}
