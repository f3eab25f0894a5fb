//! What can be known of a kernel's values before any layout is chosen.

pub mod axis;
pub mod bounds;
pub mod boxes;
pub mod disjoint;
pub mod nesting;
pub mod pattern;
pub mod range;
pub mod span;
pub mod tables;
pub mod usage;
