//! Runs a sweep for each problem size, shows how far it is, and keeps what it has measured.

use super::{Report, Size, file_error, internal, replace};
use crate::error::fail;
use crate::{Device, Result, Sweep};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::fmt::{Debug, Display};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// A sweep over problem sizes, as well as over configurations.
#[derive(Clone, Debug)]
#[must_use = "a series does nothing until it is run"]
pub struct Series {
    title: String,
    progress: Option<PathBuf>,
}

impl Series {
    /// The title heads its report, and names the files of [`Report::save_in`].
    pub fn new(title: impl Into<String>) -> Series {
        Series { title: title.into(), progress: None }
    }

    /// Saves the report to this file as JSON after each size, and takes from it the sizes that it
    /// already has. Delete the file to measure them again.
    ///
    /// A file that is damaged, newer, or of another title or device is an error, and is left as it is.
    pub fn resume(self, path: impl Into<PathBuf>) -> Series {
        Series { progress: Some(path.into()), ..self }
    }

    /// Calls `sweep` for each size in turn, with a progress bar if standard error is a terminal. A
    /// size is known by how it prints with `{:?}`. The first error ends the series.
    pub fn run<S: Debug, C: Display>(
        self,
        device: &Device,
        sizes: impl IntoIterator<Item = S>,
        mut sweep: impl FnMut(S) -> Result<Sweep<C>>,
    ) -> Result<Report> {
        let sizes = Vec::from_iter(sizes.into_iter().map(|size| (format!("{size:?}"), size)));
        let labels = Vec::from_iter(sizes.iter().map(|(label, _)| label.clone()));
        if let Some(at) = (0..labels.len()).find(|&at| labels[..at].contains(&labels[at])) {
            fail!(Argument, "the size {} is in the series twice", labels[at]);
        }
        let mut known = Report::new(&self.title, &device.to_string(), Vec::new());
        if let Some(path) = &self.progress {
            known = resumed(known, path)?;
        }
        let is_known = |label: &String| known.0.sizes.iter().any(|size| size.size == *label);
        let left = Vec::from_iter(sizes.into_iter().filter(|(label, _)| !is_known(label)));
        if let Some(path) = self.progress.as_ref().filter(|_| left.len() < labels.len()) {
            let (done, all, path) = (labels.len() - left.len(), labels.len(), path.display());
            eprintln!("tile: {done} of {all} sizes come from {path}: delete it to measure again");
        }

        let bar = progress_bar(labels.len() - left.len(), labels.len())?;
        for (label, size) in left {
            bar.set_message(format!("{} at {label}", self.title));
            let swept = sweep(size).map_err(|error| error.within(format_args!("size {label}")))?;
            if swept.device != known.0.device {
                let other = swept.device;
                fail!(Argument, "the series is on {device}, and size {label} was swept on {other}");
            }
            known.0.sizes.push(Size::new(label, &swept));
            // The results are still in memory, so a disk that has filled up need not end the series.
            if let Some(Err(error)) = self.progress.as_ref().map(|path| keep(&known, path)) {
                bar.suspend(|| eprintln!("tile: the series goes on unsaved: {error}"));
            }
            bar.inc(1);
        }
        let position = |size: &Size| labels.iter().position(|label| *label == size.size);
        known.0.sizes.retain(|size| position(size).is_some());
        known.0.sizes.sort_by_key(position);
        Ok(known)
    }
}

/// What the file holds of the series that `empty` begins. A new file is written at once, so that a
/// wrong path is found before any time is spent.
fn resumed(empty: Report, path: &Path) -> Result<Report> {
    if !path.try_exists().map_err(|error| file_error("read", path, error))? {
        return keep(&empty, path).map(|()| empty);
    }
    let stored = Report::load(path)?;
    let [has, wanted] = [&stored, &empty].map(|report| (&report.0.title, &report.0.device));
    if has != wanted {
        let why = format!("it is of `{}` on {}, not `{}` on {}", has.0, has.1, wanted.0, wanted.1);
        return Err(file_error("resume from", path, why));
    }
    Ok(stored)
}

fn keep(report: &Report, path: &Path) -> Result<()> {
    replace(path, &report.json()?)
}

fn progress_bar(done: usize, all: usize) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {wide_msg}");
    let bar = ProgressBar::new(all as u64).with_style(style.map_err(internal)?);
    let bar = bar.with_position(done as u64).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(500));
    Ok(bar)
}
