//! Matrix products, in blocks of the result that fill the vector registers.
//!
//! Each step along K loads a row of B's panel once, and multiplies it by one element of A for each row
//! of the block. All blocks of one panel run before the next, so that the panel stays in the cache.

use super::lanes::Point;
use super::nest::last_axis;
use super::scratch::{Buffer, LINE_BYTES, dense};
use super::{Home, Lowering};
use crate::mlir::emit::Val;
use tile_ir::{ElemType, Inst, Shape, Value};

/// More rows than this hide no more latency, and need more registers for their addresses.
const MAX_ROWS: usize = 8;

struct Product<'c> {
    a: Buffer<'c>,
    b: Buffer<'c>,
    /// Where the sums start from, and where they go.
    from: Buffer<'c>,
    to: Buffer<'c>,
    depth: usize,
    /// The elements of a register.
    lanes: usize,
}

impl<'c> Lowering<'_, 'c> {
    pub(super) fn dot(&mut self, inst: &Inst) {
        let (e, acc, result) = (self.e, inst.args[2], inst.results[0]);
        let (shape, bytes) = (self.shape(result), self.kernel.elem(result).bytes());
        let (row_axis, column_axis) = (shape.len() - 2, shape.len() - 1);
        let [a, b] = [inst.args[0], inst.args[1]]
            .map(|operand| self.pack(operand, self.kernel.elem(result)));
        let to = self.open(result);
        let from = match &self.homes[acc] {
            Some(Home::Buffer(home)) => home.clone(),
            _ => {
                self.copy(acc, &to);
                to.clone()
            }
        };
        let (depth, lanes) = (self.shape(inst.args[1])[row_axis], e.vectors.lanes() * 4 / bytes);
        let product = Product { a, b, from, to, depth, lanes };

        let registers = e.vectors.registers();
        let mut batches = Shape::from_slice(shape);
        batches[row_axis..].fill(1);
        self.sweep(&batches, None, &mut |this, batch| {
            e.pieces(shape[column_axis], registers / 8 * lanes, |column, width| {
                // A row of B takes registers too, as do an element of A and a product that is not fused.
                let vectors = width.div_ceil(lanes);
                let most = ((registers - vectors - 2) / vectors).min(MAX_ROWS);
                e.pieces(shape[row_axis], most, |row, rows| {
                    this.block(
                        &product,
                        &batch.at(row_axis, row).at(column_axis, column),
                        rows,
                        width,
                    );
                });
            });
        });
        self.settle(result, product.to);
    }

    /// An operand in scratch memory, in the type of the sums. A long row gets an odd number of cache
    /// lines, so that rows fall in different sets.
    fn pack(&mut self, operand: Value, elem: ElemType) -> Buffer<'c> {
        match &self.homes[operand] {
            Some(Home::Buffer(home)) if home.memory.elem == elem => return home.clone(),
            _ => {}
        }
        let (e, shape, line) = (self.e, self.shape(operand), LINE_BYTES / elem.bytes());
        let mut padded = Shape::from_slice(shape);
        if let Some(side) = padded.last_mut().filter(|side| **side > 4 * line) {
            *side = (side.div_ceil(line) | 1) * line;
        }
        let buffer = self.allocate(elem, shape, dense(&padded));
        self.transfer(operand, shape, last_axis(shape), &mut |this, point, val| {
            this.put(&buffer, point, e.cast(val, elem));
        });
        buffer
    }

    fn block(&mut self, product: &Product<'c>, corner: &Point<'c>, rows: usize, width: usize) {
        let (e, Product { a, b, from, to, depth, lanes }) = (self.e, product);
        let (row_axis, column_axis) = (corner.coords.len() - 2, corner.coords.len() - 1);
        let shifted =
            |point: &Point<'c>, axis, by| point.at(axis, e.add(point.coords[axis], e.index(by)));
        let row_of = |start: Point<'c>| {
            (0..width).step_by(*lanes).map(move |by| {
                shifted(&start, column_axis, by).along(column_axis, (width - by).min(*lanes))
            })
        };
        let cells =
            Vec::from_iter((0..rows).flat_map(|row| row_of(shifted(corner, row_axis, row))));
        let initial = Vec::from_iter(cells.iter().map(|cell| self.get(from, cell)));
        let sums = e.fold(0..*depth, 1, &initial, |k, sums| {
            let line =
                Vec::from_iter(row_of(corner.at(row_axis, k)).map(|point| self.get(b, &point)));
            let mut next = Vec::<Val>::new();
            for (row, sums) in sums.chunks(line.len()).enumerate() {
                let factor = self.get(a, &shifted(corner, row_axis, row).at(column_axis, k));
                next.extend(line.iter().zip(sums).map(|(&b, &sum)| e.mul_add(factor, b, sum)));
            }
            next
        });
        cells.iter().zip(sums).for_each(|(cell, sum)| self.put(to, cell, sum));
    }
}
