//! The operations. Everything else is written with these, and so gets its gradient and its batching from them.

use super::{Call, Shape, Stride};
use tile::dynamic::{BinaryOp, CompareOp, Constant, Function, MathOp, UnaryOp};

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Op {
    /// Dense elements on a device.
    Stored,
    /// An argument of a function that is being traced.
    Placeholder,
    /// A number that a kernel takes as an argument.
    Scalar(Constant),
    /// The same, for a number that follows from shapes alone.
    Length(i64),
    /// A number that is part of a kernel's code.
    Literal(Constant),
    /// `0, 1, 2, ..` as `i64`.
    Iota,
    /// Its inputs broadcast.
    Map(Map),
    Broadcast,
    /// The result's axis `i` is the input's axis `order[i]`.
    Permute(Shape),
    /// One stride for each axis. Outside the input it gives zeros, so it also pads.
    Slice(Box<[Stride]>),
    Reshape,
    /// The axes that it folds keep an extent of 1. `Min` and `Max` skip NaN.
    Reduce(BinaryOp),
    /// `[.., M, K]` by `[.., K, N]`, with the same leading axes.
    Matmul,
    /// `(x, indices..)`: an index for each of the first axes of `x`. They broadcast, and the other axes follow.
    /// Out of range it gives zeros.
    Gather,
    /// `(values, indices..)`: the transpose of `Gather`, onto zeros.
    ScatterAdd,
    /// Its input, as a node of its own.
    Alias,
    /// The same, through which no gradient flows.
    Stop,
    /// The same, which is stored densely.
    Copy,
    /// Runs kernels of its own. Only `Output` takes it.
    Call(Call),
    Output(usize),
}

/// An operation on each element.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Map {
    Unary(UnaryOp),
    Binary(BinaryOp),
    Compare(CompareOp),
    Math(MathOp),
    Select,
    Cast,
    Function(Function),
}

impl Op {
    /// Whether it only says where its input's elements go.
    pub fn is_view(&self) -> bool {
        matches!(
            self,
            Op::Broadcast | Op::Permute(_) | Op::Slice(_) | Op::Reshape | Op::Alias | Op::Stop
        )
    }

    /// What a report calls it, unless it computes nothing.
    pub fn name(&self) -> Option<&'static str> {
        Some(match self {
            Op::Map(Map::Unary(op)) => op.name(),
            Op::Map(Map::Binary(op)) => op.name(),
            Op::Map(Map::Compare(op)) => op.name(),
            Op::Map(Map::Math(op)) => op.name(),
            Op::Map(Map::Select) => "select",
            Op::Map(Map::Cast) => "cast",
            Op::Map(Map::Function(_)) => "function",
            Op::Reduce(BinaryOp::Add) => "sum",
            Op::Reduce(BinaryOp::Mul) => "product",
            Op::Reduce(BinaryOp::Max) => "greatest",
            Op::Reduce(BinaryOp::Min) => "least",
            Op::Reduce(BinaryOp::And) => "all",
            Op::Reduce(_) => "any",
            Op::Matmul => "matmul",
            Op::Gather => "gather",
            Op::ScatterAdd => "scatter_add",
            Op::Call(call) => call.name(),
            _ => return None,
        })
    }
}
