//! The operations in which rows meet each other.

mod aggregates;
mod describe;
mod group;
mod join;
mod keys;
mod numbering;
mod sort;
mod states;

pub use aggregates::sum_type;
pub use group::{GroupBy, check_by_row};
pub use join::JoinType;
