//! A kernel's definition, the binding of a call's arguments, and the variants that it remembers.

pub(crate) mod bind;
pub(crate) mod cache;
pub(crate) mod call;
pub(crate) mod config;
pub mod definition;
pub(crate) mod list_args;
pub(crate) mod log;
mod rule;
pub(crate) mod space;
