//! Data frames and estimators on the GPU, with queries that fuse into [Tile](tile) kernels.
//!
//! ```
//! use tile_frame::arrow_array::record_batch;
//! use tile_frame::{Frame, col};
//!
//! let dev = tile::Device::best()?;
//! let sales = record_batch!(("city", Utf8, ["Oslo", "Lima", "Oslo"]), ("sold", Int32, [3, 5, 4]))?;
//! let totals = Frame::from_arrow(&dev, &sales)?.group_by(["city"]).agg([col("sold").sum()])?;
//! let expected = record_batch!(("city", Utf8, ["Lima", "Oslo"]), ("sold", Int64, [5, 7]))?;
//! assert_eq!(totals.sort(["city"])?.to_arrow()?, expected);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod column;
mod convert;
mod display;
mod error;
pub mod estimators;
mod expr;
mod frame;
mod io;
mod kernel;
mod query;
mod term;

pub use arrow_schema::DataType;
pub use expr::{Expr, Function, Operand, Then, When, col, len, lit, map, when};
pub use frame::Frame;
pub use io::{CsvOptions, Scan, ScanGroupBy};
pub use kernel::explain;
pub use query::{GroupBy, JoinType};
pub use {arrow_array, arrow_schema};

#[cfg(doctest)]
#[doc = include_str!("../../docs/guide/frames.md")]
#[doc = include_str!("../../docs/guide/estimators.md")]
mod manual {}
