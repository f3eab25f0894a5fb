//! What a compilation gives: PTX, how to launch it, and why it is as it is.

use crate::advice::Advice;
use crate::path::{PATHS, Path};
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
    /// The entry's parameters: the tensor maps, of 128 bytes each, then the others, of 8.
    pub params: Vec<Param>,
    /// What each [`Param::Map`] describes.
    pub maps: Vec<TensorMap>,
    /// If this is set, blocks deal the programs out among themselves, this many at a time. Any number
    /// of blocks then runs the whole grid, which has at most [`MAX_PERSISTENT_PROGRAMS`].
    ///
    /// [`MAX_PERSISTENT_PROGRAMS`]: crate::MAX_PERSISTENT_PROGRAMS
    pub persistent: Option<usize>,
    /// Whether those shares differ so in length that the launch had best have several waves of blocks.
    pub is_uneven: bool,
    /// The blocks of a cluster, or 1. The number of blocks must be a multiple of it.
    pub cluster: usize,
    /// Whether it waits for the kernel before it, and so may be launched before that has ended.
    pub may_start_early: bool,
    /// The threads of one program, all on the x axis.
    pub threads: usize,
    /// The dynamic shared memory of one program.
    pub shared_bytes: usize,
    /// Whether far more is live than a thread's registers hold.
    pub spills_badly: bool,
    /// Each decision, in program order.
    pub notes: Vec<Note>,
    /// The lowering paths that were taken, sorted, for tests of coverage.
    pub paths: Vec<&'static str>,
}

/// A parameter of the entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Param {
    /// A tensor map, by its position in [`Output::maps`].
    Map(usize),
    /// The address of a tensor's element 0.
    Address(TensorId),
    /// The stride of a tensor's axis, in elements, as an `i64`.
    Stride(TensorId, usize),
    /// An extent, as an `i64`.
    Extent(DimId),
    /// The bits of a scalar, with zeros above them.
    Scalar(ScalarId),
    /// The address of the table of a launch's lists: for each member, a row of 64-bit [`TableColumn`]s.
    Table,
    /// How many rows that has, from 1 to 2^30.
    Members,
    /// The size of an axis of the grid of programs.
    Programs(usize),
}

/// What a row of [`Param::Table`] holds, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TableColumn {
    /// How many programs the earlier members have.
    FirstProgram,
    /// How many this one has.
    Programs,
    /// Its length.
    Len,
    /// From here on, its address in each of [`ListFacts::tensors`](crate::ListFacts::tensors).
    Addresses,
}

impl Output {
    /// Whether the blocks find their programs from the grid's sizes, which are then among the
    /// parameters. Unless the kernel is persistent, a launch of any shape with a block for each
    /// program runs the grid. Otherwise the blocks must have the shape of the grid.
    #[inline]
    pub fn takes_grid(&self) -> bool {
        // The parameters are sorted.
        matches!(self.params.last(), Some(Param::Programs(_)))
    }
}

impl Param {
    /// Its size.
    pub fn bytes(self) -> usize {
        if let Param::Map(_) = self { 128 } else { 8 }
    }
}

/// How TMA sees a tensor. What lies outside it reads as zero, and is not written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorMap {
    /// The tensor.
    pub tensor: TensorId,
    /// Its axes that the map has, starting with one whose stride is 1.
    pub axes: Vec<usize>,
    /// The side of a box along each of them.
    pub sides: Vec<usize>,
    /// The width of the swizzle: 32, 64 or 128.
    pub swizzle_bytes: usize,
    /// Whether loads round `f32` to the nearest TF32.
    pub rounds_to_tf32: bool,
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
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
    /// A likely cost, and its remedy.
    Advice(Advice),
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
        self.paths.insert(PATHS[path as usize]);
    }

    pub fn finish(self) -> (Vec<Note>, Vec<&'static str>) {
        (self.notes, self.paths.into_iter().collect())
    }
}
