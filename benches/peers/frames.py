#!/usr/bin/env python3
"""Time tile-frame beside Polars on all cores, and k-means beside torch.compile.

Build `bench_frames` first. It times Tile, and leaves its data and its results for the rivals. Each
figure is a median by the host's clock, and ends with the result in the host's memory. Polars has
its tables in memory, with floats for money and categories for strings, and takes the faster of its
two engines. Every result is compared with Tile's.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
import polars.selectors as cs
from polars.testing import assert_frame_equal

OURS = Path(__file__).parents[2] / "target/release/bench_frames"
ROUNDS, CENTRES = 3, 256
# Query 6 reads a date and three decimals of each row.
Q6_ROW_BYTES = 4 + 3 * 8
col = pl.col


def median_us(call: Callable[[], Any]) -> float:
    times = []
    for _ in range(ROUNDS + 1):
        start = time.perf_counter()
        call()
        times.append((time.perf_counter() - start) * 1e6)
    return statistics.median(times[1:])


def read(folder: Path, name: str) -> pl.DataFrame:
    table = pl.read_ipc((folder / f"{name}.arrow").read_bytes())
    return table.with_columns(cs.decimal().cast(pl.Float64), cs.string().cast(pl.Categorical))


def queries(folder: Path) -> dict[str, pl.LazyFrame]:
    names = "lineitem orders customer supplier nation region".split()
    items, orders, customers, suppliers, nations, regions = (
        read(folder, it).lazy() for it in names
    )
    price = col("l_extendedprice") * (1 - col("l_discount"))
    keys, day = ["l_returnflag", "l_linestatus"], date(1995, 3, 15)
    year = date(1994, 1, 1), date(1994, 12, 31)
    q1 = (
        items.filter(col("l_shipdate") <= date(1998, 9, 2))
        .group_by(keys)
        .agg(
            sum_qty=col("l_quantity").sum(),
            sum_base_price=col("l_extendedprice").sum(),
            sum_disc_price=price.sum(),
            sum_charge=(price * (1 + col("l_tax"))).sum(),
            avg_qty=col("l_quantity").mean(),
            avg_price=col("l_extendedprice").mean(),
            avg_disc=col("l_discount").mean(),
            count_order=pl.len(),
        )
        .sort(keys)
    )
    builders = customers.filter(col("c_mktsegment") == "BUILDING")
    early = orders.filter(col("o_orderdate") < day)
    early = early.join(builders, left_on="o_custkey", right_on="c_custkey")
    q3 = (
        items.filter(col("l_shipdate") > day)
        .join(early, left_on="l_orderkey", right_on="o_orderkey")
        .group_by("l_orderkey", "o_orderdate", "o_shippriority")
        .agg(revenue=price.sum())
        .sort("revenue", "o_orderdate", descending=[True, False])
        .head(10)
    )
    asia = regions.filter(col("r_name") == "ASIA")
    nations = nations.join(asia, left_on="n_regionkey", right_on="r_regionkey")
    customers = customers.join(nations, left_on="c_nationkey", right_on="n_nationkey")
    orders = orders.filter(col("o_orderdate").is_between(*year))
    orders = orders.join(customers, left_on="o_custkey", right_on="c_custkey")
    q5 = (
        items.join(orders, left_on="l_orderkey", right_on="o_orderkey")
        .join(
            suppliers, left_on=["l_suppkey", "c_nationkey"], right_on=["s_suppkey", "s_nationkey"]
        )
        .group_by("n_name")
        .agg(revenue=price.sum())
        .sort("revenue", descending=True)
    )
    q6 = items.filter(
        col("l_shipdate").is_between(*year),
        col("l_discount").is_between(0.05, 0.07),
        col("l_quantity") < 24,
    ).select(revenue=(col("l_extendedprice") * col("l_discount")).sum())
    found = {"q1": q1, "q3": q3, "q5": q5, "q6": q6}
    for name in ["100_keys", "1m_keys", "1m_sparse_keys"]:
        found[name] = read(folder, name).lazy().group_by("key").agg(col("value").sum())
    return found


def race_queries(folder: Path, ours: dict[str, Any]) -> None:
    for name, query in queries(folder).items():
        own, times = ours[name], {}
        for engine in ["in-memory", "streaming"]:
            times[engine] = median_us(partial(query.collect, engine=engine))
        loosely = {"check_row_order": False, "check_column_order": False, "check_dtypes": False}
        assert_frame_equal(read(folder, f"result_{name}"), query.collect(), rel_tol=1e-9, **loosely)
        best, engine = min((took, engine) for engine, took in times.items())
        print(
            f"{name:15} {best / own['us']:.1f}x Polars,",
            f"{best / own['with_upload_us']:.2f}x with the upload;",
            f"tile={own['us']:.0f} with_upload={own['with_upload_us']:.0f} {engine}={best:.0f} us",
            flush=True,
        )
    rows = pl.scan_ipc(folder / "lineitem.arrow").select(pl.len()).collect().item()
    print(f"q6 reads {rows * Q6_ROW_BYTES / ours['q6']['us'] / 1e3:.0f} GB/s", flush=True)


def race_k_means(folder: Path, own: dict[str, Any]) -> None:
    import torch
    from sklearn.cluster import KMeans

    host = read(folder, "points")["values"].to_numpy().reshape(-1, 64).copy()
    points = torch.from_numpy(host).cuda()

    @torch.compile(dynamic=False)
    def assign(points: Any, centres: Any) -> Any:
        return torch.addmm((centres * centres).sum(1), points, centres.T, alpha=-2).argmin(1)

    @torch.compile(dynamic=False)
    def step(points: Any, centres: Any) -> Any:
        labels = assign(points, centres)
        sums = torch.zeros_like(centres).index_add(0, labels, points)
        counts = torch.zeros_like(centres[:, 0]).index_add(0, labels, torch.ones_like(points[:, 0]))
        return torch.where(counts[:, None] > 0, sums / counts[:, None], centres)

    def fit() -> None:
        centres = points[:CENTRES].clone()
        for _ in range(own["iterations"]):
            centres = step(points, centres)
        assign(points, centres)
        torch.cuda.synchronize()

    took = median_us(fit)
    print(
        f"k_means         {took / own['us']:.2f}x torch.compile;",
        f"tile={own['us']:.0f} torch={took:.0f} us;",
        f"{own['iterations']} iterations; with k-means++ {own['seeded_us']:.0f} us",
        flush=True,
    )
    model = KMeans(CENTRES, init=host[:CENTRES], n_init=1, max_iter=own["iterations"], tol=0)
    same = (model.fit_predict(host) == read(folder, "labels")["values"].to_numpy()).mean()
    inertia = own["inertia"] / model.inertia_
    print(f"scikit-learn    {same:.3%} of the labels agree; the inertias' ratio is {inertia:.7f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", default="1", help="of the full sizes, for a quick check")
    args = parser.parse_args()
    if not OURS.is_file():
        sys.exit(f"{OURS} is missing: run `cargo build --release -p tile-bench-frames`")
    with tempfile.TemporaryDirectory() as name:
        done = subprocess.run([OURS, name, args.share], stdout=subprocess.PIPE, check=True)
        ours = json.loads(done.stdout)
        print(f"Polars {pl.__version__} on {pl.thread_pool_size()} threads")
        race_queries(Path(name), ours)
        gigabytes = ours["scan"]["bytes"] / 1e9
        print(
            f"a scan streams {gigabytes:.0f} GB at {gigabytes / ours['scan']['seconds']:.1f} GB/s"
        )
        if join := ours.get("join"):
            each = join["bytes"] / join["rows"]
            print(f"a join of {join['rows']} rows: {join['us']:.0f} us, {each:.0f} bytes a row")
        race_k_means(Path(name), ours["k_means"])


if __name__ == "__main__":
    main()
