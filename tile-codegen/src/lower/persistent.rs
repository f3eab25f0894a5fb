//! The loop of a persistent block over its programs.

use super::Lowerer;
use crate::analysis::range::Range;
use crate::output::Param;
use crate::path::Path;
use crate::sched::{CLUSTER_BLOCKS, Order, Plane};
use crate::thread::{Opcode, Ty, Val};
use tile_ir::{BinaryOp, CompareOp, ElemType};

impl Lowerer<'_> {
    /// Runs `body` for each of this block's programs. Both partitions do, so they need not tell each other.
    pub(super) fn each_program(&mut self, body: &mut dyn FnMut(&mut Self)) {
        let Some(order) = self.scheduled.order else { return body(self) };
        self.report.took(match order.plane {
            Plane::Plain => Path::PersistentPlain,
            Plane::Small => Path::PersistentSmall,
            Plane::Banded(_) => Path::PersistentBanded,
            Plane::Paired | Plane::Uneven => Path::PersistentPaired,
        });
        let sizes = [0, 1, 2].map(|axis| {
            self.index_param(
                Param::Programs(axis),
                Range::new(1, crate::facts::MAX_PERSISTENT_PROGRAMS as i64),
                0,
            )
        });
        let mut padded = sizes;
        if let Some(cluster) = &self.scheduled.cluster {
            let is_odd = self.bounded(BinaryOp::And, sizes[cluster.axis], Val::Imm(1));
            padded[cluster.axis] = self.bounded(BinaryOp::Add, sizes[cluster.axis], is_odd);
        }
        let total = padded
            .into_iter()
            .reduce(|all, size| self.bounded(BinaryOp::Mul, all, size))
            .unwrap_or(Val::Imm(1));
        let [block, blocks] = ["%ctaid.x", "%nctaid.x"].map(|name| self.b.special(name));
        let (block, blocks) = (
            self.b.atom(block, Range::new(0, 1 << 20), 0),
            self.b.atom(blocks, Range::new(1, 1 << 20), 0),
        );
        let mut program = |this: &mut Self, index: Val| {
            // What a program computes is not worth registers across the loops of all the others.
            this.b.open_cold();
            this.programs = Some((this.program_ids(order, index, [sizes, padded]), sizes));
            body(this);
            this.b.close().into_iter().for_each(|node| this.b.push(node));
        };
        if !order.plane.is_paired() {
            return self.count([block, total, blocks], &mut program);
        }
        let [first, step] = [block, blocks].map(|value| self.b.add_scaled(Val::Imm(0), value, 2));
        self.count([first, total, step], &mut |this, pair| {
            let end = this.b.offset(pair, 2);
            let end = this.b.index_binary(BinaryOp::Min, end, total);
            this.count([pair, end, Val::Imm(1)], &mut program);
        });
    }

    /// Arithmetic on program numbers, whose results are program numbers too.
    fn bounded(&mut self, op: BinaryOp, a: Val, b: Val) -> Val {
        let [a, b] = [a, b].map(|value| self.b.narrow(value));
        let result = self.b.op(Opcode::binary(op, Ty::U32), &[a, b]);
        self.b.described(result, Range::new(0, crate::facts::MAX_PERSISTENT_PROGRAMS as i64), 0)
    }

    /// The blocks of a cluster have neighbouring numbers, and so do their programs.
    fn program_ids(
        &mut self,
        mut order: Order,
        index: Val,
        [sizes, mut pairs]: [[Val; 3]; 2],
    ) -> [Val; 3] {
        use BinaryOp::*;
        let Some(axis) = self.scheduled.cluster.as_ref().map(|cluster| cluster.axis) else {
            return self.position_in_grid(order, index, sizes);
        };
        let one = Val::Imm(1);
        let (pair, rank) = (self.bounded(Shr, index, one), self.bounded(And, index, one));
        pairs[axis] = self.bounded(Shr, pairs[axis], one);
        if let (Plane::Banded(height), 0) = (&mut order.plane, axis) {
            *height /= CLUSTER_BLOCKS;
        }
        let mut ids = self.position_in_grid(order, pair, pairs);
        let first = self.bounded(Shl, ids[axis], one);
        let (id, last) = (self.bounded(Add, first, rank), self.b.offset(sizes[axis], -1));
        self.is_needed = self.b.index_compare(CompareOp::Le, id, last);
        ids[axis] = self.bounded(Min, id, last);
        ids
    }

    fn position_in_grid(&mut self, order: Order, index: Val, sizes: [Val; 3]) -> [Val; 3] {
        let other = 3 - order.outermost;
        let mut ids = self.position_in_planes(order.plane, index, [sizes[0], sizes[other]]);
        ids.swap(1, other);
        ids
    }

    /// The row, the column and the plane of a program.
    fn position_in_planes(
        &mut self,
        order: Plane,
        index: Val,
        [rows, columns]: [Val; 2],
    ) -> [Val; 3] {
        use BinaryOp::*;
        let plane = self.bounded(Mul, rows, columns);
        let (layer, index) = (self.bounded(Div, index, plane), self.bounded(Rem, index, plane));
        if let Plane::Banded(height) = order {
            // The columns of a folded grid are so many that a band must not exceed its rows.
            let band_rows = match self.plan.facts.grid.is_folded {
                true => self.bounded(Min, rows, Val::Imm(height as i64)),
                false => Val::Imm(height as i64),
            };
            let band_size = self.bounded(Mul, columns, band_rows);
            let (band, within) =
                (self.bounded(Div, index, band_size), self.bounded(Rem, index, band_size));
            let top = self.bounded(Mul, band, Val::Imm(height as i64));
            let left = self.bounded(Sub, rows, top);
            let height = self.bounded(Min, left, Val::Imm(height as i64));
            let row = self.bounded(Rem, within, height);
            return [self.bounded(Add, top, row), self.bounded(Div, within, height), layer];
        }
        let mut row = self.bounded(Rem, index, rows);
        if order.is_paired() {
            let (half, odd) =
                (self.bounded(Div, row, Val::Imm(2)), self.bounded(Rem, row, Val::Imm(2)));
            let last = self.b.offset(rows, -1);
            let (from_end, is_odd) = (
                self.bounded(Sub, last, half),
                self.b.index_compare(CompareOp::Ne, odd, Val::Imm(0)),
            );
            row = self.b.select(ElemType::I64, is_odd, half, from_end);
        }
        [row, self.bounded(Div, index, rows), layer]
    }
}
