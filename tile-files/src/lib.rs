//! Reads and writes `.npy` and safetensors files.
//!
//! A file's element type must be the one asked for. Every error names the file and the cause, and a
//! write either replaces the file whole or leaves it as it was.

mod npy;
mod stored;
mod tensors;

pub use npy::{read_npy, write_npy};
pub use stored::Stored;
pub use tensors::{Safetensors, SafetensorsWriter};

use std::fmt::Display;
use std::io::Write;
use std::path::Path;
use tile::{Error, ErrorKind, Result};

fn unreadable(path: &Path, cause: impl Display) -> Error {
    Error::new(ErrorKind::File, format_args!("cannot read {}: {cause}", path.display()))
}

fn unwritable(path: &Path, cause: impl Display) -> Error {
    Error::new(ErrorKind::File, format_args!("cannot write {}: {cause}", path.display()))
}

/// Writes a draft beside the file, and gives it the file's name once it is all on the disk.
fn replace(path: &Path, content: &[u8]) -> Result<()> {
    let write = || {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
        let mut draft = tempfile::Builder::new()
            .make_in(folder.unwrap_or(Path::new(".")), |draft| std::fs::File::create_new(draft))?;
        if let Ok(old) = std::fs::metadata(path) {
            draft.as_file().set_permissions(old.permissions())?;
        }
        draft.write_all(content)?;
        draft.as_file().sync_all()?;
        draft.persist(path).map(drop).map_err(|failure| failure.error)
    };
    write().map_err(|error| unwritable(path, error))
}
