//! Generates TPC-H, runs four of its queries, and at scale 1 checks them against its published answers.

mod queries;
mod tables;

use anyhow::{Context, Result, ensure};
use arrow_cast::display::array_value_to_string;
use clap::Parser;
use std::process::ExitCode;
use std::time::Instant;
use tile::Device;
use tile_frame::{DataType, Frame, col};

/// Runs queries 1, 3, 5 and 6 of TPC-H, and prints their rows and times.
#[derive(Parser)]
#[command(name = "tpch")]
struct Args {
    /// The scale factor. At 1 there are six million line items, and the answers are checked
    #[arg(long, value_name = "S", default_value_t = 0.1)]
    scale: f64,
}

fn main() -> ExitCode {
    let args = Args::parse();
    tile_apps::finish(Device::best().map_err(Into::into).and_then(|dev| run(&dev, args.scale)))
}

fn run(dev: &Device, scale: f64) -> Result<()> {
    ensure!((0.001..=100.0).contains(&scale), "--scale must be from 0.001 to 100, and is {scale}");
    let batches = tables::generate(scale)?;
    let start = Instant::now();
    let tables = batches.upload(dev, |_| true)?;
    println!(
        "{} line items, uploaded to {dev} in {:.1?}",
        batches.lineitem.num_rows(),
        start.elapsed()
    );
    for (number, query) in queries::QUERIES {
        let timed = || {
            let start = Instant::now();
            let result = query(&tables)?.collect()?;
            dev.synchronize().map(|()| (result, start.elapsed()))
        };
        let ((result, first), (_, again)) = (timed()?, timed()?);
        let result = in_cents(&result)?;
        println!("\nquery {number}: {again:.2?}, and {first:.2?} with compiling\n{result}");
        if scale == 1.0 {
            let published =
                tpchgen::q_and_a::answers_sf1::answer(number).context("no answer is published")?;
            check(&result, published).with_context(|| format!("query {number} is wrong"))?;
            println!("check: this is the published answer");
        }
    }
    Ok(())
}

/// With money and means to two decimals.
fn in_cents(frame: &Frame) -> Result<Frame> {
    let schema = frame.schema();
    let inexact = schema
        .fields()
        .iter()
        .filter(|it| it.data_type().is_numeric() && !it.data_type().is_integer());
    Ok(frame.with_columns(inexact.map(|it| col(it.name()).cast(DataType::Decimal128(38, 2))))?)
}

/// The answer has a line of names, and then cells between bars.
fn check(result: &Frame, answer: &str) -> Result<()> {
    let (batch, lines) = (result.to_arrow()?, Vec::from_iter(answer.trim().lines().skip(1)));
    ensure!(
        batch.num_rows() == lines.len(),
        "it has {} rows, and not {}",
        batch.num_rows(),
        lines.len()
    );
    for (row, line) in lines.into_iter().enumerate() {
        let cells = batch.columns().iter().map(|column| array_value_to_string(column, row));
        let (cells, expected) =
            (cells.collect::<Result<Vec<_>, _>>()?, Vec::from_iter(line.split('|').map(str::trim)));
        ensure!(cells == expected, "a row is {cells:?}, and not {expected:?}");
    }
    Ok(())
}

#[test]
fn the_queries_agree_with_loops_over_the_generated_rows() -> Result<()> {
    use std::collections::HashMap;
    use tpchgen::generators::*;
    const SCALE: f64 = 0.002;
    let tables = tables::generate(SCALE)?.upload(&Device::best()?, |_| true)?;
    let customers = HashMap::<_, _>::from_iter(
        CustomerGenerator::new(SCALE, 1, 1).iter().map(|it| (it.c_custkey, it)),
    );
    let orders = HashMap::<_, _>::from_iter(
        OrderGenerator::new(SCALE, 1, 1).iter().map(|it| (it.o_orderkey, it)),
    );
    let suppliers =
        Vec::from_iter(SupplierGenerator::new(SCALE, 1, 1).iter().map(|it| it.s_nationkey));
    let nations = Vec::from_iter(NationGenerator::new(SCALE, 1, 1));
    // For each query, its money in units of 10^-4 by its first column.
    let mut totals: [HashMap<String, i64>; 4] = Default::default();
    for item in LineItemGenerator::new(SCALE, 1, 1) {
        let (order, shipped) = (&orders[&item.l_orderkey], item.l_shipdate.to_string());
        let (customer, ordered) = (&customers[&order.o_custkey], order.o_orderdate.to_string());
        let (price, discount, nation) =
            (item.l_extendedprice.0, item.l_discount.0, &nations[customer.c_nationkey as usize]);
        let is_local =
            nation.n_regionkey == 2 && suppliers[item.l_suppkey as usize - 1] == nation.n_nationkey;
        let is_late = &*ordered < "1995-03-15" && &*shipped > "1995-03-15";
        let is_small = (5..=7).contains(&discount) && item.l_quantity < 24;
        let rows = [
            (
                &*shipped <= "1998-09-02",
                [item.l_returnflag, item.l_linestatus].concat(),
                100 - discount,
            ),
            (
                is_late && customer.c_mktsegment == "BUILDING",
                item.l_orderkey.to_string(),
                100 - discount,
            ),
            (is_local && ordered.starts_with("1994"), nation.n_name.into(), 100 - discount),
            (is_small && shipped.starts_with("1994"), String::new(), discount),
        ];
        for (totals, (_, key, share)) in totals.iter_mut().zip(rows).filter(|it| it.1.0) {
            *totals.entry(key).or_default() += price * share;
        }
    }
    for ((number, query), totals) in queries::QUERIES.into_iter().zip(totals) {
        let mut totals = Vec::from_iter(totals);
        totals.sort_by_key(|(key, total)| (if number == 1 { 0 } else { -total }, key.clone()));
        let lines =
            totals.iter().take(10).map(|it| format!("\n{}.{:04}", it.1 / 10_000, it.1 % 10_000));
        let money =
            query(&tables)?.select([if number == 1 { "sum_disc_price" } else { "revenue" }])?;
        let answer = format!("names{}", String::from_iter(lines));
        check(&money, &answer).with_context(|| format!("query {number}"))?;
        assert!(!totals.is_empty() && check(&money, &format!("{answer}1")).is_err());
    }
    Ok(())
}
