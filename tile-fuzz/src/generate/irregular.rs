//! Closures that access memory, additions of whole rows and blocks, and reductions over pairs of rows.

use super::arguments::Data;
use super::{Generator, MAX_NESTING};
use tile_ir::{BinaryOp::*, ElemType::*, *};

fn addition(tensor: TensorId) -> Op {
    Op::Atomic { tensor, op: AtomicOp::Add, ordering: Ordering::Relaxed }
}

impl Generator {
    /// Each element follows links through a table, updates a cell of its own, and adds to a shared one.
    pub(super) fn for_each(&mut self) {
        if self.nesting() + 2 > MAX_NESTING {
            return self.arithmetic();
        }
        let (first, elem) =
            (self.any(|_| true), self.elem(|elem| elem.is_int() && elem.bytes() >= 2));
        let (shape, found_elem) = (self.shape_of(first), self.elem(|_| true));
        let count: usize = shape.iter().product();
        let (program, positions) = (self.program(), self.b.op(Op::Arange(count), &[]));
        let (start, positions) =
            (self.with(Mul, program, count as i64), self.b.reshape(positions, &shape));
        let args = [first, self.b.binary(Add, start, positions)];
        let (cells, sums_len) = (self.extent_near(self.programs() * count), self.pick(&[7, 5000]));
        let [own, sums] = [cells, sums_len].map(|len| self.tensor(elem, &[len], true, Data::Any));
        let [links, table] =
            [I32, found_elem].map(|elem| self.tensor(elem, &[9], false, Data::Any));
        let params = [Type::scalar(self.elem_of(first)), Type::scalar(I64)];
        let region = self.region(&params, true, |g, params| {
            g.pool.extend(params);
            (0..g.rng.usize(..3)).for_each(|_| g.statement());
            let (steps, at) = (g.with(And, params[1], 3), g.operand(I64, &[]));
            let (on, bounds) = (g.b.int(Bool, 1), [g.b.index(0), steps, g.b.index(1)]);
            let walk = g.b.region(&[Type::scalar(I64), Type::scalar(I64)], |b, params| {
                let fill = b.int(I32, 2);
                let link = b.op(Op::Load(links), &[params[1], on, fill]);
                Values::from_elem(b.cast(link, I64), 1)
            });
            let at = g.b.push(Op::For, &[&bounds[..], &[at]].concat(), &[walk])[0];
            let (mask, fill) = (g.operand(Bool, &[]), g.operand(found_elem, &[]));
            let found = g.emit(Op::Load(table), &[at, mask, fill], &[])[0];
            let (mask, term) = (g.operand(Bool, &[]), g.operand(elem, &[]));
            let old = g.b.op(Op::Load(own), &[params[1], on, term]);
            let new = g.b.binary(Add, old, term);
            g.b.push(Op::Store(own), &[params[1], mask, new], &[]);
            g.b.op(addition(sums), &[at, mask, term]);
            [found, old, g.any(|_| true)].into_iter().collect()
        });
        self.emit(Op::ForEach, &args, &[region]);
    }

    /// All programs add rows to those of a table that the data picks.
    pub(super) fn add_rows(&mut self) {
        let shape = [self.pick(&[2, 8, 24]), self.pick(&[16, 64, 96])];
        let (rows, values) = (self.gathered(&[shape[0], 1], 5), self.small_tile(F32, &shape));
        self.add_block(rows, 5, values);
    }

    /// All programs add a small form of a dot's result to one block.
    pub(super) fn add_sum(&mut self, sum: Value) {
        let (shape, values) = (self.shape_of(sum), self.small(sum, F32));
        let rows = self.b.positions(&shape, 0);
        self.add_block(rows, shape[0], values);
    }

    fn add_block(&mut self, rows: Value, height: usize, values: Value) {
        let shape = self.shape_of(values);
        let rows = self.b.broadcast(rows, &[shape[0], 1]);
        let extents = [height, shape[1]].map(|reach| self.extent_near(reach));
        let tensor = self.tensor(F32, &extents, true, Data::Small);
        let args = [rows, self.b.positions(&shape, 1), self.b.int(Bool, 1), values];
        self.b.op(addition(tensor), &args);
    }

    /// As for distances, or a product in the max-plus algebra.
    pub(super) fn reduce_pairs(&mut self) {
        let (side, depth) = (self.pick(&[16, 32, 64]), self.pick(&[4, 8, 16]));
        let [left, right] = [[side, 1, depth], [1, side, depth]].map(|spread| {
            let extents = [side, depth].map(|reach| self.extent_near(reach));
            let tensor = self.tensor(I32, &extents, false, Data::Any);
            let [rows, columns] = [0, 1].map(|axis| self.b.positions(&[side, depth], axis));
            let args = [rows, columns, self.b.int(Bool, 1), self.b.int(I32, 0)];
            let block = self.b.op(Op::Load(tensor), &args);
            self.b.reshape(block, &spread)
        });
        let (combine, fold) = (self.pick(&[Add, Sub, Xor]), self.pick(&[Add, Min, Max]));
        let pairs = self.b.binary(combine, left, right);
        let result = self.b.reduce(fold, pairs, 2);
        self.observe(result, crate::Tolerance::Exact);
    }
}
