//! Legalisation: rewrites IR as IR, until only shapes and operations that lowering takes are left.

mod ops;
mod outer;
mod pad;
mod records;
mod rotate;
mod scaled;
mod transpose;
mod unroll;

pub use ops::{legalize_ops, round_to_tf32};
pub use outer::loop_over_pairs;
pub use pad::{Padded, pad};
pub use records::merge_records;
pub use rotate::rotate_loops;
#[cfg(feature = "mlir")]
pub use scaled::dequantize;
pub use scaled::expand_scaled;
pub use transpose::transpose_dots;
pub use unroll::unroll_short_loops;
