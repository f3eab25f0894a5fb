//! The kernel that copies a tensor of any strides, before it is overwritten or consumed.

use super::memory::{Memory, Size};
use super::step::Step;
use crate::{BinaryOp, Builder, GridAxis, Kernel, Op, Result, Signature, TensorId};

/// The first tile, for the last two axes. Each program takes one position on the others.
const TILE: [usize; 2] = [8, 128];

pub(super) fn copy(from: TensorId, to: TensorId, memory: &mut Memory) -> Result<Step> {
    let axes = memory.signature.tensors[to].axes.clone();
    let (outer, inner) = axes.split_at(axes.len().saturating_sub(2));
    let shape = &TILE[2 - inner.len()..];
    let mut grid = [None; 3];
    for (axis, (&extent, &tile)) in inner.iter().zip(shape).rev().enumerate() {
        grid[axis] = Some(GridAxis { dim: memory.dim("positions", Size::Of(extent)), tile });
    }
    if !outer.is_empty() {
        let all = Size::Product(outer.iter().map(|&extent| Size::Of(extent)).collect());
        grid[2] = Some(GridAxis { dim: memory.dim("matrices", all), tile: 1 });
    }
    let mut b = Builder::new(Kernel { grid, ..Kernel::new(Signature::default()) });
    memory.share(&mut b);
    let (mut indices, mut rest) = (Vec::new(), b.op(Op::ProgramId(2), &[]));
    for (grid, axis) in (0..shape.len()).rev().enumerate() {
        let (start, lanes) = (b.program_start(grid, shape[axis]), b.positions(shape, axis));
        indices.insert(0, b.add(start, lanes));
    }
    for axis in (0..outer.len()).rev() {
        let extent = b.extent(to, axis);
        indices.insert(0, b.binary(BinaryOp::Rem, rest, extent));
        rest = b.div(rest, extent);
    }
    let loaded = b.load(from, &indices);
    b.store(to, &indices, None, loaded);
    Step::tunable(b.finish("copy")?, &[], memory)
}
