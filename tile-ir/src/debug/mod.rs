//! `Print` and `Assert`, built from operations that every device already has.
//!
//! [`lower`] gives the kernel one more tensor, a log of `u64` words that starts as zeros:
//!
//! | Words | Hold |
//! |---|---|
//! | 0 | How many words of records were reserved, whether or not they fitted. |
//! | one for each assertion | The complement of the lowest program that failed it, or 0. |
//! | the rest | Records: a print's number from 1, the program, and one word for each element. |
//!
//! Programs are numbered with axis 0 fastest. [`Log`] reads it all back.

mod log;
mod lower;

pub use log::{Failure, Log};
pub use lower::lower;
