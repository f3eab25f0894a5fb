//! Privatisation: a block sums its programs' additions to a small table in shared memory, and adds each sum to
//! the table when it ends.
//!
//! The L2 cache makes the additions to one cell in turn, so a table of few cells would set the kernel's speed.
//! Only the launch knows the table's size, so each addition has both forms, behind a branch. Where there is room,
//! each cell has a replica for each of several lanes, which then neither share a bank nor repeat a compare-and-swap.

use super::Lowerer;
use super::address::Place;
use super::elementwise::Row;
use super::row_major::RowMajor;
use crate::analysis::range::Range;
use crate::analysis::tables::{TABLE_BYTES, tables};
use crate::layout::LANE_BITS;
use crate::output::NoteKind;
use crate::path::Path;
use crate::thread::{Class, MemoryEffect, Node, Opcode, Operand, Semantics, Ty, Val};
use tile_ir::BinaryOp::{self, *};
use tile_ir::ElemType::{self, U32};
use tile_ir::{AtomicOp, CompareOp, InstId, Ordering, TensorId, UnaryOp};

#[derive(Clone)]
pub(super) struct PrivateTable {
    tensor: TensorId,
    copy: RowMajor,
    /// Whether the tensor is small enough. If not, the rest means nothing.
    fits: Val,
    cells: Val,
    /// Each cell has two to this power replicas, side by side.
    replicas_log2: Val,
}

/// What a replica starts as, in bits. A sum that still has them need not be added.
fn nothing(elem: ElemType) -> Val {
    Val::constant(Add.identity(elem).expect("numbers have a zero"))
}

impl Lowerer<'_> {
    /// Writes all of a block's programs.
    pub(super) fn with_private_tables(&mut self, programs: impl FnOnce(&mut Self)) {
        if self.scheduled.order.is_some() {
            let tensors = tables(self.kernel, &self.plan.usage);
            self.tables = tensors.into_iter().map(|tensor| self.open_table(tensor)).collect();
        }
        programs(self);
        if !self.tables.is_empty() {
            self.b.barrier();
        }
        for table in std::mem::take(&mut self.tables) {
            self.only_if(table.fits, |this| this.flush(&table));
            self.b.memory_effect(MemoryEffect::Read(table.copy.buffer));
        }
    }

    pub(super) fn is_private(&self, tensor: TensorId) -> bool {
        self.tables.iter().any(|table| table.tensor == tensor)
    }

    fn extents(&mut self, tensor: TensorId) -> Row {
        self.kernel.signature.tensors[tensor].axes.iter().map(|&it| self.axis_extent(it)).collect()
    }

    fn unsigned(&mut self, op: BinaryOp, a: Val, b: Val) -> Val {
        self.b.integer_binary(op, U32, a, b)
    }

    fn open_table(&mut self, tensor: TensorId) -> PrivateTable {
        let elem = self.kernel.signature.tensors[tensor].elem;
        let (elem, room) =
            (if elem.is_int() { elem.unsigned() } else { elem }, TABLE_BYTES / elem.bytes());
        let extents = self.extents(tensor);
        let cells =
            extents.into_iter().fold(Val::Imm(1), |all, it| self.b.index_binary(Mul, all, it));
        let fits = self.b.index_compare(CompareOp::Le, cells, Val::Imm(room as i64));
        let cells = self.b.index_binary(Min, cells, Val::Imm(room as i64));
        let last = self.b.offset(cells, -1);
        let last = self.b.index_binary(Max, last, Val::Imm(0));
        let last = self.b.narrow(last);
        let zeros = self.b.integer_unary(UnaryOp::LeadingZeros, U32, last);
        let spare_bits = self.unsigned(Sub, zeros, Val::Imm((32 - room.ilog2()).into()));
        let replicas_log2 = self.unsigned(Min, spare_bits, Val::Imm(LANE_BITS as i64));
        PrivateTable {
            tensor,
            copy: self.filled(elem, &[room], nothing(elem)),
            fits,
            cells,
            replicas_log2,
        }
    }

    /// The address of a cell's replica. Replicas count round.
    fn replica(&mut self, table: &PrivateTable, cell: Val, number: Val) -> Operand {
        let count = self.unsigned(Shl, Val::Imm(1), table.replicas_log2);
        let mask = self.unsigned(Sub, count, Val::Imm(1));
        let [cell, number] = [cell, number].map(|it| self.b.narrow(it));
        let (first, own) =
            (self.unsigned(Shl, cell, table.replicas_log2), self.unsigned(And, number, mask));
        let slot = self.unsigned(Add, first, own);
        let bytes = self.unsigned(Mul, slot, Val::Imm(table.copy.elem.bytes() as i64));
        Operand::Shared(self.shared_base(&[bytes]), table.copy.buffer, 0)
    }

    pub(super) fn add_to_table(&mut self, id: InstId) {
        let inst = &self.kernel.insts[id];
        let access = self.kernel.access(inst).expect("an atomic is an access");
        let table = self.tables.iter().find(|it| it.tensor == access.tensor).cloned();
        let (table, layout) = (table.expect("the table is private"), self.plan.access_layout(id));
        let rows = self.rows(&inst.args, &self.plan.access_shape(&access), &layout);
        let is_owner =
            self.b.thread_bits_clear(if self.is_per_element { 0 } else { layout.free_mask() });
        let (condition, extents) =
            (self.b.reg(table.fits, Class::Pred), self.extents(table.tensor));
        let (elem, lane) = (table.copy.elem, self.b.lane_id());

        self.b.open(false);
        for row in &rows {
            let (mut cell, mut guard) = (Val::Imm(0), self.b.and(row[extents.len()], is_owner));
            for (&index, &extent) in row.iter().zip(&extents) {
                let (before, is_inside) =
                    (self.b.index_binary(Mul, cell, extent), self.b.in_range(index, extent));
                (cell, guard) =
                    (self.b.index_binary(Add, before, index), self.b.and(guard, is_inside));
            }
            let address = self.replica(&table, cell, lane);
            let addend = self.b.reg(row[extents.len() + 1], Class::of(elem));
            self.b.effect(guard, Opcode::RedAdd(Ty::of_addend(elem)), &[address, addend.into()]);
        }
        let then = self.b.close();
        self.b.open(false);
        match self.is_per_element {
            true => self.element_access(inst),
            false => self.atomic(id, AtomicOp::Add, Ordering::Relaxed),
        }
        let otherwise = self.b.close();
        self.b.push(Node::If { condition, then, otherwise });

        self.report.took(Path::AtomicPrivatized);
        let (name, room) = (&self.kernel.signature.tensors[table.tensor].name, table.copy.shape[0]);
        let text = format!(
            "atomic add on {name}: summed in shared memory first, if it has at most {room} elements"
        );
        self.note(NoteKind::Instruction, text);
    }

    /// Each thread adds up the replicas of some cells. Neighbours start at different ones.
    fn flush(&mut self, table: &PrivateTable) {
        let (elem, thread_bits) = (table.copy.elem, self.plan.thread_bits);
        let thread = self.b.thread_xor((0..thread_bits).map(|bit| (bit, 1 << bit)));
        let thread = self.b.described(thread, Range::new(0, (1 << thread_bits) - 1), 0);
        let replicas = self.unsigned(Shl, Val::Imm(1), table.replicas_log2);
        let replicas = self.b.described(replicas, Range::new(1, 1 << LANE_BITS), 0);
        self.count([thread, table.cells, Val::Imm(1 << thread_bits)], &mut |this, cell| {
            let sum = this.b.variable(nothing(elem), Class::of(elem));
            this.count([Val::Imm(0), replicas, Val::Imm(1)], &mut |this, turn| {
                this.b.settle(&[sum]);
                let number = this.b.add_scaled(turn, cell, 1);
                let address = this.replica(table, cell, number);
                let part = this.load_shared(address, elem, 1)[0];
                let next = this.binary(Add, elem, sum.into(), part);
                this.b.assign(&[sum], &[next]);
            });
            this.b.settle(&[sum]);
            let is_changed =
                this.b.integer_compare(CompareOp::Ne, elem.unsigned(), sum.into(), nothing(elem));
            let place = this.place_of_cell(table.tensor, cell, is_changed);
            this.single_atomic((AtomicOp::Add, Semantics::Relaxed), elem, place, &[sum.into()]);
        });
    }

    fn place_of_cell(&mut self, tensor: TensorId, mut cell: Val, mask: Val) -> Place {
        let mut subscript = self.extents(tensor);
        for (axis, slot) in subscript.iter_mut().enumerate().rev() {
            let extent = *slot;
            *slot = if axis == 0 { cell } else { self.b.index_binary(Rem, cell, extent) };
            cell = self.b.index_binary(Div, cell, extent);
        }
        subscript.push(mask);
        self.place(tensor, &subscript)
    }
}
