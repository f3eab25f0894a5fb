//! Queries 1, 3, 5 and 6 of TPC-H, with the parameters of its published answers.

use super::tables::Tables;
use tile::Result;
use tile_frame::JoinType::{Inner, Semi};
use tile_frame::{Expr, Frame, col, len, lit};

pub type Query = fn(&Tables<Frame>) -> Result<Frame>;

pub const QUERIES: [(i32, Query); 4] =
    [(1, pricing_summary), (3, shipping_priority), (5, local_supplier_volume), (6, revenue_change)];

fn discounted_price() -> Expr {
    col("l_extendedprice") * (lit(1) - col("l_discount"))
}

fn in_1994(date: &str) -> Expr {
    col(date).gt_eq("1994-01-01") & col(date).lt("1995-01-01")
}

fn pricing_summary(tables: &Tables<Frame>) -> Result<Frame> {
    let keys = ["l_returnflag", "l_linestatus"];
    let shipped = tables.lineitem.filter(col("l_shipdate").lt_eq("1998-09-02"))?;
    let summary = shipped.group_by(keys).agg([
        col("l_quantity").sum().alias("sum_qty"),
        col("l_extendedprice").sum().alias("sum_base_price"),
        discounted_price().sum().alias("sum_disc_price"),
        (discounted_price() * (col("l_tax") + 1)).sum().alias("sum_charge"),
        col("l_quantity").mean().alias("avg_qty"),
        col("l_extendedprice").mean().alias("avg_price"),
        col("l_discount").mean().alias("avg_disc"),
        len().alias("count_order"),
    ])?;
    summary.sort(keys)
}

fn shipping_priority(tables: &Tables<Frame>) -> Result<Frame> {
    let builders = tables.customer.filter(col("c_mktsegment").eq("BUILDING"))?;
    let orders = tables.orders.filter(col("o_orderdate").lt("1995-03-15"))?;
    let orders = orders.join(&builders, &["o_custkey"], &["c_custkey"], Semi)?;
    let unshipped = tables.lineitem.filter(col("l_shipdate").gt("1995-03-15"))?;
    unshipped
        .join(&orders, &["l_orderkey"], &["o_orderkey"], Inner)?
        .group_by(["l_orderkey", "o_orderdate", "o_shippriority"])
        .agg([discounted_price().sum().alias("revenue")])?
        .top_k(10, [col("revenue"), col("o_orderdate").asc()])?
        .select(["l_orderkey", "revenue", "o_orderdate", "o_shippriority"])
}

fn local_supplier_volume(tables: &Tables<Frame>) -> Result<Frame> {
    let asia = tables.region.filter(col("r_name").eq("ASIA"))?;
    let nations = tables.nation.join(&asia, &["n_regionkey"], &["r_regionkey"], Semi)?;
    let customers = tables.customer.join(&nations, &["c_nationkey"], &["n_nationkey"], Inner)?;
    let orders = tables.orders.filter(in_1994("o_orderdate"))?;
    let orders = orders.join(&customers, &["o_custkey"], &["c_custkey"], Inner)?;
    let items = tables.lineitem.join(&orders, &["l_orderkey"], &["o_orderkey"], Inner)?;
    items
        .join(&tables.supplier, &["l_suppkey", "c_nationkey"], &["s_suppkey", "s_nationkey"], Semi)?
        .group_by(["n_name"])
        .agg([discounted_price().sum().alias("revenue")])?
        .sort([col("revenue").desc()])
}

fn revenue_change(tables: &Tables<Frame>) -> Result<Frame> {
    let is_small = col("l_discount").is_between(0.05, 0.07) & col("l_quantity").lt(24);
    let items = tables.lineitem.filter(in_1994("l_shipdate") & is_small)?;
    items.select([(col("l_extendedprice") * col("l_discount")).sum().alias("revenue")])
}
