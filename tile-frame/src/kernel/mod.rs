//! Kernels that do the same for every row. This layer knows nothing of columns or nulls.

mod emit;
mod integer;
mod listing;
mod pass;
mod value;

pub use integer::{Int, Range};
pub use pass::{Flag, Pass, explain, zeros};
pub use value::{Buffer, Op, Rewrite, Val};
