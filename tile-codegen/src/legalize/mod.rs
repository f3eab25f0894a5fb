//! Legalisation: rewrites IR as IR, until only shapes and operations that lowering takes are left.

mod ops;
mod pad;
mod transpose;

pub use ops::{legalize_ops, round_to_tf32};
pub use pad::{Padded, pad};
pub use transpose::transpose_dots;
