//! Output files, which appear whole or not at all.

use anyhow::{Context, Result, ensure};
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use tempfile::NamedTempFile;

/// Makes the folder for a program's results, with its parents.
pub fn make_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).with_context(|| format!("cannot make the folder {}", path.display()))
}

/// Fails now if [`replace`] could not begin, so that no long run ends in that.
pub fn check_writable(path: &Path) -> Result<()> {
    draft(path).map(drop).with_context(|| cannot_write(path))
}

/// Lets `write` fill a file beside `path`, which takes its place only if all went well.
pub fn replace<R>(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<&File>) -> Result<R>,
) -> Result<R> {
    let (draft, target) = draft(path).with_context(|| cannot_write(path))?;
    let mut file = BufWriter::new(draft.as_file());
    let result = write(&mut file).with_context(|| format!("{} was not written", path.display()))?;
    let flushed = file.flush().and_then(|()| draft.as_file().sync_all());
    drop(file);
    flushed.and_then(|()| Ok(draft.persist(target)?)).with_context(|| cannot_write(path))?;
    Ok(result)
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// An empty file, and where it is to go: `path`, or what that links to.
fn draft(path: &Path) -> Result<(NamedTempFile, PathBuf)> {
    let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let old = fs::metadata(&target).ok();
    ensure!(old.as_ref().is_none_or(|old| old.is_file()), "it is not a regular file");
    let folder = target.parent().context("it names no file")?;
    ensure!(folder.is_dir(), "there is no folder {}", folder.display());
    let draft =
        tempfile::Builder::new().suffix(".part").make_in(folder, |at| File::create_new(at))?;
    if let Some(old) = old {
        draft.as_file().set_permissions(old.permissions())?;
    }
    Ok((draft, target))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_write_leaves_the_old_file_and_nothing_else() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("out");
        replace(&path, |file| Ok(file.write_all(b"good")?))?;
        let failed = replace(&path, |file| -> Result<()> {
            file.write_all(&[0; 1 << 16])?;
            anyhow::bail!("the device is gone")
        });
        assert!(format!("{:#}", failed.unwrap_err()).contains("the device is gone"));
        assert_eq!(fs::read(&path)?, b"good");
        assert_eq!(fs::read_dir(&folder)?.count(), 1);
        Ok(())
    }

    #[test]
    fn a_folder_or_a_path_in_none_is_refused() -> Result<()> {
        let folder = tempfile::tempdir()?;
        for (path, cause) in [("", "not a regular file"), ("missing/out", "no folder")] {
            let error = format!("{:#}", check_writable(&folder.path().join(path)).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
        Ok(())
    }
}
