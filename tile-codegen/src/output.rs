//! What a compilation gives: PTX, how to launch it, and why it is as it is.

use crate::path::Path;
use rustc_hash::FxHashSet;
use std::collections::BTreeSet;
use tile_ir::{DimId, Loc, ScalarId, TensorId};

/// A compiled kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    /// The PTX without paths or line numbers, for snapshots. Comments quote the source.
    pub ptx: String,
    /// The same with `.file` and `.loc` directives, for the driver and the simulator.
    pub ptx_with_lines: String,
    /// The name of its one entry.
    pub entry: String,
    /// The entry's parameters, 8 bytes each.
    pub params: Vec<Param>,
    /// The threads of one program, all on the x axis.
    pub threads: usize,
    /// The dynamic shared memory of one program.
    pub shared_bytes: usize,
    /// Each decision, in program order.
    pub notes: Vec<Note>,
    /// The lowering paths that were taken, sorted, for tests of coverage.
    pub paths: Vec<&'static str>,
}

/// A parameter of the entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Param {
    /// The address of a tensor's element 0.
    Address(TensorId),
    /// The stride of a tensor's axis, in elements, as an `i64`.
    Stride(TensorId, usize),
    /// An extent, as an `i64`.
    Extent(DimId),
    /// The bits of a scalar, with zeros above them.
    Scalar(ScalarId),
}

/// A decision and its reason.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Note {
    /// The line that it is about.
    pub loc: Loc,
    /// Its subject.
    pub kind: NoteKind,
    /// One line for the user: "load x: 16-byte vectors along axis 1".
    pub text: String,
}

/// The subject of a [`Note`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NoteKind {
    /// The vector width of a global access, and what limited it.
    Access,
    /// A tile that passes through shared memory on its way to a `dot`.
    Staging,
    /// A tile that changes hands between threads.
    Conversion,
    /// The instructions chosen for a `dot`, a reduction or the like.
    Instruction,
    /// A barrier that orders a program's own global accesses.
    Barrier,
}

/// Collects the decisions of a compilation, each once.
#[derive(Default)]
pub(crate) struct Report {
    notes: Vec<Note>,
    seen: FxHashSet<Note>,
    paths: BTreeSet<&'static str>,
}

impl Report {
    pub fn note(&mut self, loc: Loc, kind: NoteKind, text: String) {
        let note = Note { loc, kind, text };
        if self.seen.insert(note.clone()) {
            self.notes.push(note);
        }
    }

    pub fn took(&mut self, path: Path) {
        self.paths.insert(crate::PATHS[path as usize]);
    }

    pub fn finish(self) -> (Vec<Note>, Vec<&'static str>) {
        (self.notes, self.paths.into_iter().collect())
    }
}
