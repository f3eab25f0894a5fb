//! Checks of arguments on the host.

use std::fmt::Display;
use tile::argument::Ranked;
use tile::{Elem, Error, ErrorKind, Result};

/// The error for a wrong argument.
pub(crate) fn refusal(message: impl Display) -> Error {
    Error::new(ErrorKind::Argument, message)
}

/// A tensor's shape, or the mistake that made its view, such as a bad range.
pub(crate) fn shape_of<T: Elem, const R: usize>(x: &impl Ranked<T, R>) -> Result<[usize; R]> {
    let view = x.as_view();
    view.reshape(view.shape()).map(|view| view.shape())
}
