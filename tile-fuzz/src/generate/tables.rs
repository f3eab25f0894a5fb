//! What a loop reads from tables of integers: positions, rows and conditions.
//!
//! A table holds garbage past the entries that the loop needs. A load that a pipeliner issues for an
//! iteration which never runs therefore has a wild address.

use super::Generator;
use super::arguments::Data;
use super::sweeps::Sweep;
use crate::Feature;
use fastrand::Rng;
use tile_ir::{BinaryOp::*, ElemType::*, *};

const GARBAGE: &[i64] = &[-1, -4096, 1 << 20, i32::MAX as i64, i32::MIN as i64, 1 << 40];

/// Indices that replace a span, with one axis.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    pub indices: Value,
    pub mask: Option<Value>,
}

impl Generator {
    /// Loads from a new table of `len` entries, which may differ along the grid's first axis.
    pub(super) fn look_up(
        &mut self,
        len: usize,
        index: Value,
        mut entry: impl FnMut(&mut Rng) -> i64,
    ) -> Value {
        let (elem, padded_len) = (self.pick(&[I32, I32, I64]), len + self.pick(&[0, 1, 4, len]));
        let (mut extents, mut args) = (vec![padded_len], vec![index]);
        let mut rows = 1;
        if self.one_in(2) {
            rows = self.grid[0] as usize;
            extents.insert(0, rows);
            args.insert(0, self.b.op(Op::ProgramId(0), &[]));
        }
        let table = self.tensor(elem, &extents, false, Data::Any);
        let buffer = &mut self.buffers[table.index()];
        let (row_stride, stride) = (buffer.strides[0], buffer.strides[extents.len() - 1]);
        // The garbage goes first, in case the table overlaps itself.
        for column in (0..padded_len).rev() {
            for row in 0..rows {
                let value = match column < len {
                    true => entry(&mut self.rng),
                    false => GARBAGE[self.rng.usize(..GARBAGE.len())],
                };
                let at = buffer.offset as i64 + row as i64 * row_stride + column as i64 * stride;
                buffer.bits[at as usize] = Constant::int(elem, value.into()).bits;
            }
        }
        args.extend([self.b.int(Bool, 1), self.b.int(elem, 0)]);
        let loaded = self.b.op(Op::Load(table), &args);
        self.b.cast(loaded, I64)
    }

    /// The same with entries from 0 to below `limit`, or 0 if there is none such.
    pub(super) fn look_up_below(&mut self, len: usize, index: Value, limit: usize) -> Value {
        self.look_up(len, index, |rng| rng.i64(0..limit.max(1) as i64))
    }

    /// A scalar from all of a tile's elements.
    pub(super) fn reduce_all(&mut self, op: BinaryOp, mut tile: Value) -> Value {
        for axis in (0..self.shape_of(tile).len()).rev() {
            tile = self.b.reduce(op, tile, axis);
        }
        self.b.reshape(tile, &[])
    }

    /// The number of a block, from a reduction of a small table.
    pub(super) fn reduced_block(&mut self, iteration: Value, blocks: usize) -> Value {
        let width = self.pick(&[2, 4, 8, 32]);
        let range = self.b.op(Op::Arange(width), &[]);
        if self.one_in(2) {
            // A search, as for the group that a row belongs to. Most entries are never passed.
            let starts = self.look_up_below(width, range, width.max(blocks));
            let is_passed = self.b.compare(CompareOp::Lt, starts, iteration);
            let is_passed = self.b.cast(is_passed, I32);
            let count = self.reduce_all(Add, is_passed);
            return self.b.cast(count, I64);
        }
        let first = self.with(Mul, iteration, width as i64);
        let indices = self.b.binary(Add, first, range);
        let (entries, op) =
            (self.look_up_below(blocks * width, indices, blocks), self.pick(&[Min, Max]));
        self.reduce_all(op, entries)
    }

    /// The `count` rows from `start` on, of `extent` that a table maps singly or in pages.
    pub(super) fn gather_rows(
        &mut self,
        sweep: Sweep,
        start: Value,
        count: usize,
        extent: usize,
    ) -> Rows {
        let (span, page) = (self.span_from(start, &[count], 0), self.pick(&[1, 1, 4, 16, 64]));
        let pages = extent.div_ceil(page);
        let indices = if page == 1 {
            self.look_up_below(pages, span, pages)
        } else {
            let logical = self.with(Div, span, page as i64);
            let physical = self.look_up_below(pages, logical, pages);
            let (first, within) =
                (self.with(Mul, physical, page as i64), self.with(Rem, span, page as i64));
            self.b.binary(Add, first, within)
        };
        let mask = self.varies(sweep, 2, Feature::RowMask).then(|| {
            if self.one_in(3) {
                let first = self.b.index(page as i64);
                return self.b.compare(CompareOp::Ge, indices, first);
            }
            let valid = self.extent_near(extent);
            let valid = self.unknown(valid as i64);
            self.b.compare(CompareOp::Lt, span, valid)
        });
        Rows { indices, mask }
    }

    /// A scalar that holds in most iterations, and that a loop can branch on.
    pub(super) fn mostly_true(
        &mut self,
        sweep: Sweep,
        iteration: Value,
        accumulator: Value,
    ) -> Value {
        use Feature::{AccumulatorCondition, ScalarCondition, TableCondition};
        let source = self.pick(&[ScalarCondition, TableCondition, AccumulatorCondition]);
        let iterations = sweep.iterations();
        self.note(sweep, source);
        match source {
            ScalarCondition => {
                let (program, chosen) = (self.program(), self.rng.i64(0..=iterations as i64 + 1));
                let (shift, chosen) = (self.with(And, program, 3), self.unknown(chosen));
                let shifted = self.b.binary(Add, iteration, shift);
                let op = self.pick(&[CompareOp::Ne, CompareOp::Le]);
                self.b.compare(op, shifted, chosen)
            }
            TableCondition => {
                let flag = self.look_up_below(iterations, iteration, iterations.max(3));
                let zero = self.b.index(0);
                self.b.compare(CompareOp::Ne, flag, zero)
            }
            _ => {
                // Operands of 8-bit integers take any value, so their sums are larger.
                let elem = self.elem_of(accumulator);
                let limit =
                    self.pick(&[24, 48, 64, 128, 1024]) << if elem.is_int() { 11 } else { 0 };
                let (top, limit) = (self.reduce_all(Max, accumulator), self.b.int(elem, limit));
                self.b.compare(CompareOp::Lt, top, limit)
            }
        }
    }
}
