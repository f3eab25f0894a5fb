//! What can go wrong between a kernel's source and its code.

use std::fmt;

/// The result of building, checking or compiling a kernel.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The three kinds of failure, by who can mend them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    /// The kernel is wrong.
    User {
        /// `file:line`, where it is known.
        place: Option<String>,
        /// The cause and the remedy.
        message: String,
    },
    /// The kernel is right, but this configuration is too large. The autotuner skips it.
    Limit {
        /// What ran out, in the plural: "bytes of shared memory".
        resource: String,
        /// How much the configuration needs.
        needed: u64,
        /// How much there is.
        available: u64,
        /// What to change.
        remedy: String,
    },
    /// A bug in Tile.
    Internal {
        /// The pass that noticed.
        pass: &'static str,
        /// What it noticed, with the IR where that helps.
        message: String,
    },
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Error::User { place: Some(place), message } => write!(f, "{place}: {message}"),
            Error::User { place: None, message } => f.write_str(message),
            Error::Limit { resource, needed, available, remedy } => {
                write!(
                    f,
                    "the kernel needs {needed} {resource}, and the limit is {available}: {remedy}"
                )
            }
            Error::Internal { pass, message } => {
                write!(f, "a bug in Tile's `{pass}` pass: {message}")
            }
        }
    }
}

impl std::error::Error for Error {}
