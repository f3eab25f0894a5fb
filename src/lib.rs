//! A block-level GPU kernel language for Rust.
