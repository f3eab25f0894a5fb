//! Replaces a folder of generated files, whole or not at all.

use crate::disk::beside;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{self, Path};

/// Makes `folder` hold these names and texts. The first file is the mark of a folder that is ours.
pub(super) fn replace(folder: &Path, files: &[(String, String)]) -> io::Result<()> {
    // What a link points to is replaced, and the link stays.
    let folder = fs::canonicalize(folder).or_else(|_| path::absolute(folder))?;
    let exists = folder.try_exists()?;
    if exists {
        require_ours(&folder, files)?;
    }
    folder.parent().map_or(Ok(()), fs::create_dir_all)?;
    let (draft, old) = (beside(&folder, "part"), beside(&folder, "old"));
    fs::create_dir(&draft)?;
    let written = files.iter().try_for_each(|(name, text)| {
        let mut file = File::create_new(draft.join(name))?;
        file.write_all(text.as_bytes()).and_then(|()| file.sync_all())
    });
    let replaced = written.and_then(|()| {
        if !exists {
            return fs::rename(&draft, &folder);
        }
        fs::rename(&folder, &old)?;
        fs::rename(&draft, &folder).inspect_err(|_| drop(fs::rename(&old, &folder)))
    });
    let spare = if replaced.is_ok() { old } else { draft };
    files.iter().for_each(|(name, _)| drop(fs::remove_file(spare.join(name))));
    let _ = fs::remove_dir(spare);
    replaced
}

/// Fails if replacing the folder would lose anything but an earlier version of these files.
fn require_ours(folder: &Path, files: &[(String, String)]) -> io::Result<()> {
    let is_marked = files.first().is_some_and(|(mark, _)| folder.join(mark).exists());
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let is_named = files.iter().any(|(name, _)| entry.file_name() == **name);
        if !(is_marked && is_named && entry.file_type()?.is_file()) {
            return Err(io::Error::other(format!(
                "it holds `{}`, which would be lost: give each export a folder of its own",
                entry.file_name().display()
            )));
        }
    }
    Ok(())
}
