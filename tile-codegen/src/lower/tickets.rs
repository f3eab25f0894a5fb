//! Tickets, or the stable ranks of a multisplit: each element's place among those with its index.
//!
//! A warp holds a run of the elements, lanes on neighbours, and has counters of its own for that run.
//! For each 32 elements, one ballot for each bit of the index finds the lanes that agree, and the last
//! of them draws for all. Then each counter is replaced by the first ticket of its run.

use super::row_major::RowMajor;
use super::{Lowerer, Tile};
use crate::layout::{Bit, LANE_BITS, Layout};
use crate::output::NoteKind;
use crate::path::Path;
use crate::thread::{Class, Kind, MemoryEffect, Opcode, Semantics, Shuffle, Space, Ty, Val};
use tile_ir::BinaryOp::{Add, And, Shl, Sub, Xor};
use tile_ir::ElemType::{I32, U32};
use tile_ir::UnaryOp::{CountOnes, LeadingZeros};
use tile_ir::{AtomicOp, CompareOp, Inst};

impl Lowerer<'_> {
    pub(super) fn tickets(&mut self, inst: &Inst) {
        let (first, index) = (inst.args[0], inst.args[1]);
        let (bins, shape) = (self.kernel.shape(first)[0], self.kernel.shape(index));
        let line = Layout::runs(shape, self.plan.thread_bits);
        let warp_bits = line.bases().filter(|&(position, _)| position >= LANE_BITS).count();
        let run_log2 = shape[0].trailing_zeros() - warp_bits as u32;
        let runs = [shape[0] >> run_log2, 1 << run_log2];
        let layout = line.map(|Bit { bit, .. }| {
            Some(bit.checked_sub(run_log2).map_or(Bit::new(1, bit), |bit| Bit::new(0, bit)))
        });
        self.report.took(Path::Tickets);
        let text = format!(
            "tickets (stable ranks): ballots within {} runs, through shared memory",
            runs[0]
        );
        self.note(NoteKind::Instruction, text);

        let (indices, coords) = (self.get(index, &line).vals, layout.offsets(&runs));
        let counters = self.filled(I32, &[runs[0], bins], Val::Imm(0));
        let mut vals = Vec::new();
        for (coord, &index) in coords.iter().zip(indices.iter()) {
            vals.push(self.draw(&counters, &layout, coord, index));
        }
        let first = self.get(first, &self.plan.layout(first));
        self.b.barrier();
        self.start_runs(&counters, &first);
        self.b.barrier();
        for ((coord, &index), val) in coords.iter().zip(indices.iter()).zip(&mut vals) {
            let start = self.read_at(&counters, &layout, coord, (1, index));
            let (ticket, in_range) =
                (self.binary(Add, I32, start, *val), self.b.in_range(index, Val::Imm(bins as i64)));
            *val = self.b.select(I32, in_range, ticket, Val::Imm(-1));
        }
        self.b.memory_effect(MemoryEffect::Read(counters.buffer));
        let tile = Tile::new(I32, shape, &line, vals);
        let tile = if line.free_mask() == 0 { tile } else { self.share_from_owners(&tile) };
        self.define(inst.results[0], tile);
    }

    /// How many earlier elements of its run have this element's index.
    fn draw(&mut self, counters: &RowMajor, layout: &Layout, coord: &[usize], index: Val) -> Val {
        let (address, in_range) = self.row_major_address(counters, layout, coord, Some((1, index)));
        let is_owner = self.b.thread_bits_clear(layout.free_mask());
        let counts = self.b.and(in_range, is_owner);
        let (mut peers, index) = (self.b.ballot(counts), self.b.narrow(index));
        for bit in 0..counters.shape[1].next_power_of_two().ilog2() {
            let own = self.binary(And, U32, index, Val::Imm(1 << bit));
            let is_set = self.compare(CompareOp::Ne, U32, own, Val::Imm(0));
            let set = self.b.ballot(is_set);
            let flip = self.b.select(U32, is_set, Val::Imm(0), Val::Imm(u32::MAX.into()));
            let same = self.binary(Xor, U32, set, flip);
            peers = self.binary(And, U32, peers, same);
        }
        let lane = self.b.lane_id();
        let own = self.binary(Shl, U32, Val::Imm(1), lane);
        let below = self.binary(Sub, U32, own, Val::Imm(1));
        let earlier = self.binary(And, U32, peers, below);
        let earlier = self.b.integer_unary(CountOnes, U32, earlier);
        let above = self.b.integer_unary(LeadingZeros, U32, peers);
        let last = self.binary(Sub, U32, Val::Imm(31), above);

        let is_last = self.compare(CompareOp::Eq, U32, last, lane);
        let (draws, count) =
            (self.b.and(counts, is_last), self.binary(Add, U32, earlier, Val::Imm(1)));
        let (old, count) = (self.b.variable(Val::Imm(0), Class::B32), self.b.operand(count));
        self.b.emit(
            draws,
            Kind::Effect,
            Opcode::Atomic(Semantics::Relaxed, Space::Shared, AtomicOp::Add, Ty::U32),
            &[old],
            &[address, count],
        );
        // The shuffle waits for the atomic, so the next round's comes after it.
        let last = self.b.select(U32, counts, last, lane);
        let drawn = self.b.shuffle_by(Shuffle::Index, I32, old.into(), last);
        self.binary(Add, I32, drawn, earlier)
    }

    /// Replaces each count by `first` plus the counts of the runs before.
    fn start_runs(&mut self, counters: &RowMajor, first: &Tile) {
        let layout = first.layout.map(|bit| Some(Bit { axis: 1, ..bit }));
        let is_owner = self.b.thread_bits_clear(layout.free_mask());
        for (coord, &first) in first.layout.offsets(&first.shape).iter().zip(first.vals.iter()) {
            let place = |run| self.row_major_address(counters, &layout, &[run, coord[0]], None).0;
            let places = Vec::from_iter((0..counters.shape[0]).map(place));
            let mut starts = vec![first];
            for place in &places[..places.len() - 1] {
                let count = self.b.variable(Val::Imm(0), Class::B32);
                let place = std::slice::from_ref(place);
                let load = Opcode::Ld(Space::Shared, Class::B32.into());
                self.b.emit(is_owner, Kind::Value, load, &[count], place);
                starts.push(self.binary(Add, I32, starts[starts.len() - 1], count.into()));
            }
            for (place, start) in places.into_iter().zip(starts) {
                self.store_shared(is_owner, place, I32, &[start]);
            }
        }
    }
}
