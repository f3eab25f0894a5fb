//! The line of the user's code that an error or a report names.

use std::cell::Cell;
use std::panic::Location;

pub type Line = &'static Location<'static>;

thread_local!(static LINE: Cell<Line> = const { Cell::new(Location::caller()) });

/// Gives the caller's line to the nodes that follow, unless it is in this crate.
#[track_caller]
pub fn here() {
    const SOURCES: &str = file!().split_at(file!().len() - "graph/line.rs".len()).0;
    let line = Location::caller();
    if !line.file().starts_with(SOURCES) {
        LINE.set(line);
    }
}

pub fn current() -> Line {
    LINE.get()
}
