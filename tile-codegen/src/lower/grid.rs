//! Where a program finds its position in the grid.
//!
//! Usually the grid of programs is CUDA's grid of blocks, and the position is `%ctaid`. CUDA allows
//! only 65,535 blocks on the y and z axes, so a larger grid is *folded*: the launch has any shape with
//! enough blocks, and block number `n` runs program number `n`. Both count with axis 0 fastest, so
//! programs start in the same order either way, and one may still wait for an earlier one.

use super::Lowerer;
use crate::analysis::range::Range;
use crate::facts::MAX_BLOCKS;
use crate::output::Param;
use crate::thread::{Opcode, Val};
use tile_ir::BinaryOp::{Add, Div, Mul, Rem};
use tile_ir::{CompareOp, GridAxis};

impl Lowerer<'_> {
    pub(super) fn program_id(&mut self, axis: usize) -> Val {
        if let Some((position, _)) = self.programs {
            return position[axis];
        }
        let programs = Range::of_grid(self.kernel, self.plan.facts, axis);
        let block = self.block_id(axis);
        let block = self.b.narrow(block);
        let position = self.b.described(block, Range::new(0, programs.hi - 1), 0);
        if let Some(GridAxis { dim, tile: 1 }) = self.kernel.grid[axis] {
            let extent = self.extent(dim);
            let in_range = self.b.index_compare(CompareOp::Lt, position, extent);
            self.b.assume(in_range);
        }
        position
    }

    pub(super) fn num_programs(&mut self, axis: usize) -> Val {
        match self.programs {
            Some((_, sizes)) => sizes[axis],
            None => self.num_blocks(axis),
        }
    }

    /// Finds this block's program in a folded grid. The few blocks past the last program exit.
    pub(super) fn unfold_grid(&mut self) {
        let ranges = [0, 1, 2].map(|axis| Range::of_grid(self.kernel, self.plan.facts, axis));
        let sizes = [0, 1, 2].map(|axis| self.index_param(Param::Programs(axis), ranges[axis], 0));

        let mut number = self.block_id(2);
        for axis in [1, 0] {
            let (blocks, block) = (self.num_blocks(axis), self.block_id(axis));
            let before = self.b.index_binary(Mul, number, blocks);
            number = self.b.index_binary(Add, before, block);
        }
        let column = self.b.index_binary(Rem, number, sizes[0]);
        let rows = self.b.index_binary(Div, number, sizes[0]);
        let row = self.b.index_binary(Rem, rows, sizes[1]);
        let layer = self.b.index_binary(Div, rows, sizes[1]);

        let is_spare = self.b.index_compare(CompareOp::Ge, layer, sizes[2]);
        self.b.effect(is_spare, Opcode::Exit, &[]);
        // This changes no layer that remains, and tells the index arithmetic its range.
        let layer = self.b.index_binary(Rem, layer, sizes[2]);
        self.programs = Some(([column, row, layer], sizes));
    }

    pub(super) fn block_id(&mut self, axis: usize) -> Val {
        let reg = self.b.special(format!("%ctaid.{}", ["x", "y", "z"][axis]));
        self.b.atom(reg, Range::new(0, MAX_BLOCKS[axis] - 1), 0)
    }

    fn num_blocks(&mut self, axis: usize) -> Val {
        let reg = self.b.special(format!("%nctaid.{}", ["x", "y", "z"][axis]));
        self.b.atom(reg, Range::new(1, MAX_BLOCKS[axis]), 0)
    }
}
