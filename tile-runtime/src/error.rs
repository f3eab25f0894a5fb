//! The one error type of the host side.

use std::fmt;

/// The result of anything that Tile does on the host.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something failed. Its text names the cause and, where there is one, the remedy.
#[derive(Clone, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: Box<str>,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument, a view or a configuration is wrong. Nothing ran.
    Argument,
    /// The kernel's source is wrong. Nothing ran.
    Kernel,
    /// The configuration needs more than the device has. The autotuner skips such a one.
    Limit,
    /// The device does not exist, or its driver is missing, too old or refused a call.
    Device,
    /// The device has too little free memory.
    OutOfMemory,
    /// This cannot be done while a graph is being captured.
    Capture,
    /// A `tile::assert!` failed. The device is still usable.
    Assertion,
    /// A running kernel faulted on the GPU, or the simulator or the checking mode found a fault.
    Fault,
    /// A file cannot be read or written, or is damaged or newer than Tile.
    File,
    /// The tuner's candidates give different results, and none has a majority. Nothing ran.
    Disagreement,
    /// The installed [`Tuning`](crate::Tuning) has no winner for a launch, and forbids tuning.
    Untuned,
    /// A bug in Tile.
    Internal,
}

impl Error {
    /// An error of your own, for a function that is built on kernels.
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Error {
        kind.error(message)
    }

    /// Its class.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the device is full or has faulted, which no other configuration would mend.
    pub(crate) fn is_about_the_device(&self) -> bool {
        matches!(self.kind, ErrorKind::OutOfMemory | ErrorKind::Fault)
    }

    /// The same error, said to have happened within something.
    pub(crate) fn within(self, context: impl fmt::Display) -> Error {
        self.kind.error(format_args!("{context}: {}", self.message))
    }
}

impl ErrorKind {
    #[cold]
    pub(crate) fn error(self, message: impl fmt::Display) -> Error {
        Error { kind: self, message: message.to_string().into() }
    }
}

/// Returns an error of a kind, with a formatted message.
macro_rules! fail {
    ($kind:ident, $($message:tt)*) => {
        return Err($crate::ErrorKind::$kind.error(format_args!($($message)*)))
    };
}
pub(crate) use fail;

#[doc(hidden)]
impl From<tile_ir::Error> for Error {
    fn from(error: tile_ir::Error) -> Error {
        let kind = match error {
            tile_ir::Error::User { .. } => ErrorKind::Kernel,
            tile_ir::Error::Limit { .. } => ErrorKind::Limit,
            tile_ir::Error::Internal { .. } => ErrorKind::Internal,
        };
        kind.error(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// The message alone, since this is what `main` and `unwrap` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
