//! Legalisation: rewrites IR as IR, until only shapes and operations that lowering takes are left.

mod ops;
mod pad;
mod records;
mod scaled;
mod transpose;

pub use ops::{legalize_ops, round_to_tf32};
pub use pad::{Padded, pad};
pub use records::merge_records;
#[cfg(feature = "mlir")]
pub use scaled::dequantize;
pub use scaled::expand_scaled;
pub use transpose::transpose_dots;
