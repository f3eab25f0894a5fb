//! All that a launcher must know of an exported kernel.

use crate::Target;
use std::fmt;
use tile_ir::ElemType;

/// Every position in it names an argument, an axis or a map that exists.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Manifest {
    /// As the user gave it.
    pub(super) name: String,
    pub(super) kernel: String,
    /// The configuration, for people to read.
    pub(super) config: String,
    pub(super) target: Target,
    pub(super) ptx_checksum: String,
    pub(super) entry: String,
    pub(super) threads: u32,
    pub(super) shared_bytes: u32,
    /// How many programs a block of a persistent kernel takes at a time, or else 0.
    pub(super) persistent: u32,
    /// The blocks of a cluster, or 1.
    pub(super) cluster: u32,
    pub(super) grid: Grid,
    pub(super) split: Option<Split>,
    /// The entry's parameters after its tensor maps, of 8 bytes each.
    pub(super) params: Vec<Value>,
    pub(super) arguments: Vec<Argument>,
    pub(super) maps: Vec<Map>,
    /// What makes arguments suit the kernel.
    pub(super) requires: Vec<Check>,
    /// What the code was compiled for. An empty grid runs no code, and needs none of these.
    pub(super) assumes: Vec<Check>,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Grid {
    /// For each axis, an extent and the size of the tiles that it is cut into.
    Tiles(Vec<(Value, u32)>),
    /// The caller gives it, since it is this Rust expression.
    Given(String),
}

/// The kernel splits the first loop of each program in the last wave, as `tile_ir::split` describes.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Split {
    pub(super) parts: u32,
    /// The workspace holds the counters, and then one tensor for each of these, with a row for each part.
    pub(super) row_bytes: Vec<u32>,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Argument {
    pub(super) name: String,
    pub(super) elem: ElemType,
    /// The name or extent of each axis of a tensor. A scalar has `None`.
    pub(super) axes: Option<Vec<String>>,
    pub(super) written: bool,
}

/// A TMA tensor map. Each list starts at the contiguous axis.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Map {
    pub(super) tensor: usize,
    pub(super) axes: Vec<usize>,
    pub(super) box_sizes: Vec<u32>,
    pub(super) swizzle_bytes: u32,
    pub(super) rounds_to_tf32: bool,
}

/// A number that is known at launch. Arguments go by their position, and then comes an axis.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Value {
    Constant(i64),
    /// An integer's value, or a float's bits.
    Scalar(usize),
    Address(usize),
    /// The address, counted in elements.
    Position(usize),
    Shape(usize, usize),
    Stride(usize, usize),
    /// The programs on an axis of the grid.
    Programs(usize),
    /// The programs that a split launch leaves whole.
    Whole,
    /// The size of a split kernel's own grid.
    Tasks,
    /// The address of a tensor in the workspace.
    Workspace(usize),
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Check {
    pub(super) value: Value,
    pub(super) test: Test,
    pub(super) because: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Test {
    /// Both ends count.
    Within(i64, i64),
    MultipleOf(u32),
    Equals(Value),
    EqualsModulo16(Value),
    /// Of a stride: it is this, unless its axis has one position at most.
    Steps(i64),
}

impl Argument {
    pub(super) fn rank(&self) -> usize {
        self.axes.as_ref().map_or(0, Vec::len)
    }
}

impl Value {
    /// Its text in a manifest and in an error.
    pub(super) fn text(self, arguments: &[Argument]) -> String {
        let name = |at: usize| &arguments[at].name;
        match self {
            Value::Constant(number) => number.to_string(),
            Value::Scalar(at) => name(at).clone(),
            Value::Address(at) => format!("{}.address", name(at)),
            Value::Position(at) => format!("{}.address / {}", name(at), arguments[at].elem.bytes()),
            Value::Shape(at, axis) => format!("{}.shape[{axis}]", name(at)),
            Value::Stride(at, axis) => format!("{}.strides[{axis}]", name(at)),
            Value::Programs(axis) => format!("grid[{axis}]"),
            Value::Whole => "split.whole".into(),
            Value::Tasks => "split.tasks".into(),
            Value::Workspace(at) => format!("split.workspace[{at}]"),
        }
    }

    /// The inverse of [`Value::text`]. Only a parameter can be a value of the split.
    pub(super) fn parse(
        text: &str,
        arguments: &[Argument],
        split: Option<&Split>,
    ) -> Option<Value> {
        let mut all = Vec::from_iter((0..3).map(Value::Programs));
        if let Some(split) = split {
            all.extend([Value::Whole, Value::Tasks]);
            all.extend((0..=split.row_bytes.len()).map(Value::Workspace));
        }
        for (at, argument) in arguments.iter().enumerate() {
            match argument.axes {
                Some(_) => all.extend([Value::Address(at), Value::Position(at)]),
                None => all.push(Value::Scalar(at)),
            }
            let axes = 0..argument.rank();
            all.extend(axes.flat_map(|axis| [Value::Shape(at, axis), Value::Stride(at, axis)]));
        }
        let named = all.into_iter().find(|value| value.text(arguments) == text);
        named.or_else(|| text.parse().ok().map(Value::Constant))
    }
}

impl Test {
    /// What follows "must" in a sentence.
    pub(super) fn demand(self, arguments: &[Argument]) -> impl fmt::Display {
        match self {
            Test::Within(least, i64::MAX) => format!("be at least {least}"),
            Test::Within(least, most) => format!("be from {least} to {most}"),
            Test::MultipleOf(factor) => format!("be a multiple of {factor}"),
            Test::Equals(Value::Constant(number)) | Test::Steps(number) => format!("be {number}"),
            Test::Equals(other) => format!("equal `{}`", other.text(arguments)),
            Test::EqualsModulo16(other) => format!("equal `{}` modulo 16", other.text(arguments)),
        }
    }
}
