//! What the applications in `examples` share: their ending, progress bar, output files and plots.

mod output;
mod plot;

pub use output::{check_writable, make_folder, replace};
pub use plot::Plot;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::process::ExitCode;

/// Prints an error with its causes, and gives the program's exit code.
pub fn finish(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

/// A progress bar on standard error, if that is a terminal. It goes when it is dropped.
pub fn progress(task: &str, steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {pos}/{len}, {eta} left {msg}");
    let bar = ProgressBar::new(steps as u64)
        .with_style(style.expect("the template is valid"))
        .with_prefix(task.to_owned())
        .with_finish(ProgressFinish::AndClear);
    bar.tick();
    bar
}
