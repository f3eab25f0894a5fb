//! The columns of TPC-H that the four queries read, as Arrow's batches.

use anyhow::Result;
use rayon::prelude::*;
use std::sync::Arc;
use tile::Device;
use tile_frame::Frame;
use tile_frame::arrow_array::builder::*;
use tile_frame::arrow_array::{ArrayRef, RecordBatch};
use tpchgen::generators::*;

pub struct Tables<T> {
    pub lineitem: T,
    pub orders: T,
    pub customer: T,
    pub supplier: T,
    pub nation: T,
    pub region: T,
}

/// The cores generate so many parts of a table side by side.
const PARTS: i32 = 64;

macro_rules! table {
    ($Generator:ident($scale:expr, $parts:expr), |$row:ident| { $($name:ident: $builder:expr => $value:expr,)* }) => {{
        let parts = (1..=$parts).into_par_iter().map(|part| {
            $(let mut $name = $builder;)*
            for $row in $Generator::new($scale, part, $parts) {
                $($name.append_value($value);)*
            }
            RecordBatch::try_from_iter([$((stringify!($name), Arc::new($name.finish()) as ArrayRef)),*])
        });
        let parts = parts.collect::<Result<Vec<_>, _>>()?;
        arrow_select::concat::concat_batches(parts[0].schema_ref(), &parts)?
    }};
}

pub fn generate(scale: f64) -> Result<Tables<RecordBatch>> {
    let (key, text, date) = (Int64Builder::new, StringBuilder::new, Date32Builder::new);
    let money = || Decimal128Builder::new().with_precision_and_scale(15, 2);
    Ok(Tables {
        lineitem: table!(LineItemGenerator(scale, PARTS), |row| {
            l_orderkey: key() => row.l_orderkey,
            l_suppkey: key() => row.l_suppkey,
            l_quantity: money()? => (row.l_quantity * 100).into(),
            l_extendedprice: money()? => row.l_extendedprice.0.into(),
            l_discount: money()? => row.l_discount.0.into(),
            l_tax: money()? => row.l_tax.0.into(),
            l_returnflag: text() => row.l_returnflag,
            l_linestatus: text() => row.l_linestatus,
            l_shipdate: date() => row.l_shipdate.to_unix_epoch(),
        }),
        orders: table!(OrderGenerator(scale, PARTS), |row| {
            o_orderkey: key() => row.o_orderkey,
            o_custkey: key() => row.o_custkey,
            o_orderdate: date() => row.o_orderdate.to_unix_epoch(),
            o_shippriority: Int32Builder::new() => row.o_shippriority,
        }),
        customer: table!(CustomerGenerator(scale, PARTS), |row| {
            c_custkey: key() => row.c_custkey,
            c_nationkey: key() => row.c_nationkey,
            c_mktsegment: text() => row.c_mktsegment,
        }),
        supplier: table!(SupplierGenerator(scale, 1), |row| {
            s_suppkey: key() => row.s_suppkey,
            s_nationkey: key() => row.s_nationkey,
        }),
        nation: table!(NationGenerator(scale, 1), |row| {
            n_nationkey: key() => row.n_nationkey,
            n_name: text() => row.n_name,
            n_regionkey: key() => row.n_regionkey,
        }),
        region: table!(RegionGenerator(scale, 1), |row| {
            r_regionkey: key() => row.r_regionkey,
            r_name: text() => row.r_name,
        }),
    })
}

impl Tables<RecordBatch> {
    /// Uploads the columns whose names pass a test.
    pub fn upload(&self, dev: &Device, is_wanted: impl Fn(&str) -> bool) -> Result<Tables<Frame>> {
        let upload = |batch: &RecordBatch| {
            let wanted = (0..batch.num_columns())
                .filter(|&at| is_wanted(batch.schema_ref().field(at).name()));
            anyhow::Ok(Frame::from_arrow(dev, &batch.project(&Vec::from_iter(wanted))?)?)
        };
        Ok(Tables {
            lineitem: upload(&self.lineitem)?,
            orders: upload(&self.orders)?,
            customer: upload(&self.customer)?,
            supplier: upload(&self.supplier)?,
            nation: upload(&self.nation)?,
            region: upload(&self.region)?,
        })
    }
}
