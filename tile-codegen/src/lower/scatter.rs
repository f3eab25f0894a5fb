//! Writes at positions that are computed at run time. The result stays in shared memory, where each
//! consumer reads it in its own layout.

use super::row_major::RowMajor;
use super::{Lowerer, Storage, Tile};
use crate::analysis::usage::Evaluation;
use crate::layout::shared::{BANK_ROW_BYTES, VECTOR_BYTES};
use crate::layout::{Bit, LANE_BITS, Layout};
use crate::output::NoteKind;
use crate::path::Path;
use crate::thread::{MemoryEffect, Opcode, Operand, Semantics, Space, Ty, Val, Width};
use tile_ir::{AtomicOp, BinaryOp, Inst};

const LANES: usize = 1 << LANE_BITS;
/// A copy of the sums for each lane takes a row of banks for each position.
const MAX_POSITIONS_BY_LANE: usize = 256;
/// Clearing and adding up the copies pays from this many values for each of their words.
const MIN_VALUES_A_WORD: usize = 4;

impl Lowerer<'_> {
    pub(super) fn scatter(&mut self, inst: &Inst, axis: usize, add: bool) {
        let (base, values) = (self.kernel.ty(inst.args[0]), self.kernel.ty(inst.args[2]));
        let by_lane = add
            && base.elem.is_int()
            && base.elem.bytes() * LANES == BANK_ROW_BYTES
            && matches!(base.shape[..], [..=MAX_POSITIONS_BY_LANE])
            && values.count() >= MIN_VALUES_A_WORD * LANES * base.count();
        self.report.took(if by_lane { Path::ScatterByLane } else { Path::Scatter });
        let how = if by_lane { ", where each lane has sums of its own" } else { "" };
        self.note(
            NoteKind::Conversion,
            format!("{values} is scattered through shared memory{how}"),
        );

        let is_free = self.plan.usage.evaluation[inst.args[2]] == Evaluation::Rematerializable;
        let source = self.plan.layout(inst.args[if is_free { 1 } else { 2 }]);
        let rows = self.rows(&inst.args[1..], &values.shape, &source);
        let (copy, layout) = if by_lane {
            let mut lanes = Layout::replicated(self.plan.thread_bits);
            (0..LANE_BITS).for_each(|lane| lanes.0[lane] = Some(Bit::new(1, lane as u32)));
            (self.filled(base.elem, &[base.count(), LANES], Val::Imm(0)), lanes)
        } else {
            (self.copy_row_major(inst.args[0]), source.clone())
        };
        let elem = copy.elem;
        // Threads may meet at one position, so even a plain store is atomic.
        let opcode = match add {
            true => Opcode::RedAdd(Ty::of_addend(elem)),
            false => {
                let ty = Width::of(elem, 1).ty;
                Opcode::Atomic(Semantics::Relaxed, Space::Shared, AtomicOp::Store, ty)
            }
        };
        let is_owner = self.b.thread_bits_clear(source.free_mask());
        for (coord, row) in source.offsets(&values.shape).iter().zip(rows) {
            let coord = if by_lane { &[0, 0][..] } else { coord };
            let (address, in_range) =
                self.row_major_address(&copy, &layout, coord, Some((axis, row[0])));
            let (guard, word) =
                (self.b.and(in_range, is_owner), self.b.pack_regs(elem, &row[1..])[0]);
            self.b.effect(guard, opcode, &[address, word.into()]);
        }
        self.b.barrier();
        if by_lane {
            let base = self.get(inst.args[0], &self.plan.layout(inst.results[0]));
            let sums = self.add_lanes(&base, &copy);
            self.define(inst.results[0], sums);
        } else {
            // Nothing may read the result, and its bytes must still be its own until here.
            self.b.memory_effect(MemoryEffect::Read(copy.buffer));
            self.storage[inst.results[0]] = Some(Storage::RowMajor(copy));
        }
    }

    /// `base` plus each lane's copy. Neighbouring threads start at different banks.
    fn add_lanes(&mut self, base: &Tile, copies: &RowMajor) -> Tile {
        let vectors = BANK_ROW_BYTES / VECTOR_BYTES;
        let own = self.position(&base.layout, 0);
        let row = self.b.add_scaled(Val::Imm(0), own, BANK_ROW_BYTES as i64);
        let row = self.b.narrow(row);
        let lanes = (0..vectors.ilog2() as usize).map(|lane| (lane, VECTOR_BYTES << lane));
        let skew = self.b.thread_xor(lanes);
        let mut sums = base.vals.to_vec();
        for (coord, sum) in base.layout.offsets(&base.shape).iter().zip(&mut sums) {
            for vector in 0..vectors {
                let turn = Val::Imm((vector * VECTOR_BYTES) as i64);
                let within = self.b.op(Opcode::Xor(Ty::B32), &[skew, turn]);
                let start = self.shared_base(&[row, within]);
                let address = Operand::Shared(start, copies.buffer, coord[0] * BANK_ROW_BYTES);
                for part in self.load_shared(address, base.elem, LANES / vectors) {
                    *sum = self.binary(BinaryOp::Add, base.elem, *sum, part);
                }
            }
        }
        self.b.memory_effect(MemoryEffect::Read(copies.buffer));
        Tile::new(base.elem, &base.shape, &base.layout, sums)
    }
}
