//! Tensors that carry a value of each program from one kernel to another.
//!
//! A tile axis that runs along a span of the grid keeps its positions in the tensor. So a `[BM, D]` tile of
//! attention goes to a tensor `[batch, head, sequence, D]`, which another kernel can read in any tiles.

use super::analysis::{Label, Nest, Spans, Sweep};
use super::memory::{Memory, Role, Size};
use crate::{Builder, CompareOp, Extent, GridAxis, MAX_RANK, Op, TensorId, Type, Value, Values};

#[derive(Clone, Copy)]
enum Index {
    Program(usize),
    /// An axis of the tile, and the grid axis along whose span it runs.
    Tile(usize, Option<usize>),
}

#[derive(Clone)]
pub(super) struct Kept {
    pub value: Value,
    pub tensor: TensorId,
    ty: Type,
    indices: Vec<Index>,
    /// The grid axes whose programs all have the same value. Only the first stores it.
    repeats: Vec<usize>,
}

impl Kept {
    /// A tensor for a value outside all loops and branches, unless it would have too many axes. If programs
    /// `may_exit`, none stores for another.
    pub fn new(
        value: Value,
        name: &str,
        role: Role,
        may_exit: bool,
        (nest, spans): (&Nest, &Spans),
        memory: &mut Memory,
    ) -> Option<Kept> {
        let (kernel, ty) = (nest.kernel, nest.kernel.ty(value).clone());
        let mut unplaced = Vec::from_iter((0..3).rev().filter(|&axis| kernel.grid[axis].is_some()));
        let mut tile = Vec::new();
        for axis in (0..ty.shape.len()).filter(|&axis| ty.shape[axis] > 1) {
            let along = unplaced
                .iter()
                .position(|&it| spans.label(value, axis) == Label::Span(Sweep::Grid(it)));
            tile.push(Index::Tile(axis, along.map(|at| unplaced.remove(at))));
        }
        let (own, repeats): (Vec<_>, _) = unplaced
            .into_iter()
            .partition(|&axis| may_exit || nest.follow(&[value], Sweep::Grid(axis)));
        let indices = Vec::from_iter(own.into_iter().map(Index::Program).chain(tile));
        if indices.len() > MAX_RANK {
            return None;
        }
        let mut extent = |index: &Index| match *index {
            Index::Tile(axis, None) => Some(Extent::Fixed(ty.shape[axis])),
            Index::Tile(_, Some(along)) => {
                kernel.grid[along].map(|it| Extent::Dim(memory.padded(it.dim, it.tile)))
            }
            Index::Program(along) => kernel.grid[along].map(|GridAxis { dim, tile }| {
                let name = format!("{}_tiles", kernel.signature.dims[dim]);
                Extent::Dim(if tile == 1 { dim } else { memory.dim(&name, Size::tiles(dim, tile)) })
            }),
        };
        let axes = indices.iter().map(&mut extent).collect::<Option<_>>()?;
        let tensor = memory.tensor(name, ty.elem, axes, role);
        memory.origins[tensor] = kernel.def(value).map(|inst| inst.loc);
        Some(Kept { value, tensor, ty, indices, repeats })
    }

    /// The value's shape without its sides of 1.
    fn squeezed(&self) -> Vec<usize> {
        self.ty.shape.iter().copied().filter(|&side| side > 1).collect()
    }

    fn place(&self, b: &mut Builder) -> Values {
        let (shape, mut long) = (self.squeezed(), 0..);
        let index = |index: &Index| match *index {
            Index::Program(axis) => b.op(Op::ProgramId(axis), &[]),
            Index::Tile(axis, along) => {
                let (side, at) = (self.ty.shape[axis], long.next().unwrap_or_default());
                let mut positions = b.op(Op::Arange(side), &[]);
                if let Some(along) = along {
                    let start = b.program_start(along, side);
                    positions = b.add(start, positions);
                }
                let sides =
                    Vec::from_iter((0..shape.len()).map(|it| if it == at { side } else { 1 }));
                b.reshape(positions, &sides)
            }
        };
        self.indices.iter().map(index).collect()
    }

    pub fn store(&self, b: &mut Builder, value: Value) {
        let mut is_first = b.truth(true);
        for &axis in &self.repeats {
            let id = b.op(Op::ProgramId(axis), &[]);
            let is_zero = b.test(CompareOp::Eq, id, 0.0);
            is_first = b.and(is_first, is_zero);
        }
        let (indices, value) = (self.place(b), b.reshape(value, &self.squeezed()));
        b.store(self.tensor, &indices, Some(is_first), value);
    }

    pub fn load(&self, b: &mut Builder) -> Value {
        let indices = self.place(b);
        let loaded = b.load(self.tensor, &indices);
        b.reshape(loaded, &self.ty.shape)
    }
}
