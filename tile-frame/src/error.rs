//! This crate's errors, which are Tile's.

use arrow_schema::ArrowError;
use tile::{Error, ErrorKind};

/// Returns the error for a wrong argument.
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err(tile::Error::new(tile::ErrorKind::Argument, format_args!($($message)*)))
    };
}
pub(crate) use refuse;

pub fn of_arrow(error: ArrowError) -> Error {
    Error::new(ErrorKind::Argument, error)
}

/// Says where an error arose.
pub fn within(place: impl std::fmt::Display) -> impl FnOnce(Error) -> Error {
    move |error| Error::new(error.kind(), format_args!("{place}: {error}"))
}
