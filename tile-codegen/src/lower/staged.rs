//! Stores misaligned rows through shared memory, for a tile that needs a layout conversion on its
//! way out anyway: the result of a transpose or of a dot.
//!
//! Each row is written there rotated by its own misalignment, as in [`crate::realign`]. Threads
//! then read whole vectors that are aligned in global memory too, and share out the heads one
//! element each. Where each warp holds whole rows, it reads back its own, and waits for no other.

use super::Lowerer;
use super::address::Place;
use super::elementwise::Row;
use crate::analysis::range::Range;
use crate::analysis::span::Span;
use crate::layout::shared::{BANK_ROW_BYTES, VECTOR_BYTES};
use crate::layout::{Bit, Coord, LANE_BITS, Layout};
use crate::output::NoteKind;
use crate::path::Path;
use crate::thread::{BufferId, MemoryEffect, Operand, Val};
use rustc_hash::FxHashMap;
use tile_ir::{Access, BinaryOp, CompareOp, Shape};

/// A larger tile passes in rounds where it can. This holds 64 rows of 512 bytes and their padding.
const STAGE_BYTES: usize = 33 << 10;

/// The part of a tile that is in shared memory at one time.
struct Stage {
    shape: Shape,
    axis: usize,
    /// The bits that number its rows. Those of lanes come first, which spreads lanes over the banks.
    rows: Vec<Bit>,
    /// Its columns: a power of two.
    width: usize,
    elem_bytes: usize,
    /// The bases of the warps, if each keeps to its own rows.
    warps: Option<Vec<Bit>>,
}

impl Stage {
    fn new(shape: Shape, axis: usize, elem_bytes: usize, writer: &Layout) -> Stage {
        let mut rows: Vec<Bit> =
            Bit::all(&shape).into_iter().filter(|bit| bit.axis != axis).collect();
        rows.sort_by_key(|&bit| writer.position(bit).unwrap_or(usize::MAX));
        let width = 1 << shape[axis].trailing_zeros();
        let warps = writer.0[LANE_BITS..]
            .iter()
            .map(|basis| basis.filter(|bit| bit.axis != axis))
            .collect();
        let mut stage = Stage { shape, axis, rows, width, elem_bytes, warps };
        while stage.bytes() > STAGE_BYTES {
            let top = Bit::new(axis, stage.width.ilog2() - 1);
            if stage.rows.last().is_some_and(|&bit| writer.is_local(bit)) {
                stage.rows.pop();
            } else if writer.is_local(top) && stage.width * elem_bytes > BANK_ROW_BYTES {
                stage.width /= 2;
            } else {
                break;
            }
        }
        stage
    }

    fn pitch_bytes(&self) -> usize {
        self.width * self.elem_bytes + VECTOR_BYTES
    }

    fn bytes(&self) -> usize {
        self.pitch_bytes() << self.rows.len()
    }

    /// Threads take these bits of the columns, then the rows.
    fn reader(&self, columns: std::ops::Range<u32>, thread_bits: usize) -> Layout {
        let warps = self.warps.as_deref().unwrap_or_default();
        let rows = self.rows.iter().copied().filter(|bit| !warps.contains(bit));
        let mut bits = columns.map(|bit| Bit::new(self.axis, bit)).chain(rows);
        let others = (warps.len()..thread_bits).map(|_| bits.next());
        Layout(others.chain(warps.iter().copied().map(Some)).collect())
    }

    /// Where the round starts that holds a position.
    fn round(&self, coord: &[usize]) -> Coord {
        let mut first = Coord::from(coord);
        first[self.axis] &= !(self.width - 1);
        self.rows.iter().for_each(|bit| first[bit.axis] &= !(1 << bit.bit));
        first
    }
}

/// One of a thread's elements, seen from the stage.
struct Cell {
    register: usize,
    /// Its row's distance from the stage's start, in bytes.
    row: Val,
    column: Val,
    /// The subscript of column 0 of its row.
    first: Row,
}

impl Lowerer<'_> {
    /// `mark` stands before the global accesses.
    pub(super) fn store_staged(
        &mut self,
        access: &Access,
        span: &Span,
        layout: &Layout,
        vals: &[Val],
        mark: &dyn Fn(&mut Self),
    ) {
        let tensor = &self.kernel.signature.tensors[access.tensor];
        let (elem, size) = (tensor.elem, tensor.elem.bytes());
        let stage = Stage::new(self.plan.access_shape(access), span.axis, size, layout);
        let (len, last) = (VECTOR_BYTES / size, Val::Imm(stage.width as i64 - 1));
        let body = stage.reader(len.ilog2()..stage.width.ilog2(), self.plan.thread_bits);
        let head = stage.reader(0..len.ilog2(), self.plan.thread_bits);
        let mut rounds: Vec<Coord> =
            layout.offsets(&stage.shape).iter().map(|at| stage.round(at)).collect();
        rounds.sort();
        rounds.dedup();
        let written = self.cells(access, span, &stage, layout, &|_| true);
        let vectors = self.cells(access, span, &stage, &body, &|column| column % len == 0);
        let singles = self.cells(access, span, &stage, &head, &|column| column < len);
        let [writes, reads, mends] =
            [layout, &body, &head].map(|each| self.b.thread_bits_clear(each.free_mask()));

        let meet = |this: &mut Self| {
            if stage.warps.is_some() { this.warp_barrier() } else { this.b.barrier() }
        };
        let buffer = self.b.buffer(stage.bytes());
        for (at, round) in rounds.iter().enumerate() {
            if at > 0 {
                meet(self);
            }
            for cell in &written[round] {
                let misalignment = self.misalignment(access.tensor, &cell.first, len);
                let slot = self.b.add_scaled(cell.column, misalignment, 1);
                let slot = self.b.index_binary(BinaryOp::And, slot, last);
                let address = self.stage_address(buffer, cell, slot, size);
                self.store_shared(writes, address, elem, &[vals[cell.register]]);
            }
            meet(self);
            let (mut places, mut read) = (Vec::<Place>::new(), Vec::new());
            for cell in &vectors[round] {
                let address = self.stage_address(buffer, cell, cell.column, size);
                read.extend(self.load_shared(address, elem, len));
                let misalignment = self.misalignment(access.tensor, &cell.first, len);
                let column = self.b.add_scaled(cell.column, misalignment, -1);
                let past_head =
                    self.b.index_compare(CompareOp::Ge, cell.column, Val::Imm(len as i64));
                for at in 0..len {
                    let (column, guard) =
                        (self.b.offset(column, at as i64), self.b.and(past_head, reads));
                    let mut place = self.cell_place(access, span, cell, column, guard);
                    place.guard = self.b.without_implied(place.guard, past_head);
                    places.push(self.known_aligned(access.tensor, place, at, len));
                }
            }
            for cell in &singles[round] {
                let address = self.stage_address(buffer, cell, cell.column, size);
                read.extend(self.load_shared(address, elem, 1));
                let misalignment = self.misalignment(access.tensor, &cell.first, len);
                let column = self.b.add_scaled(cell.column, misalignment, -1);
                let column = self.b.index_binary(BinaryOp::And, column, last);
                places.push(self.cell_place(access, span, cell, column, mends));
            }
            // The rounds write different elements.
            if at == 0 {
                mark(self);
            }
            self.write_places(elem, &places, &read);
        }
        self.b.memory_effect(MemoryEffect::Read(buffer));
        // A barrier between the rounds has hidden the first mark from later accesses.
        if stage.warps.is_none() && rounds.len() > 1 {
            mark(self);
        }
        self.report.took(if rounds.len() > 1 {
            Path::StoreStagedRounds
        } else {
            Path::StoreStaged
        });
        let text = format!(
            "store {}: 16-byte vectors along axis {}, realigned through {} bytes of shared memory",
            tensor.name,
            span.axis,
            stage.bytes()
        );
        self.note(NoteKind::Access, text);
    }

    /// Per round, the thread's elements in `layout` whose own column in the stage is wanted.
    fn cells(
        &mut self,
        access: &Access,
        span: &Span,
        stage: &Stage,
        layout: &Layout,
        wanted: &dyn Fn(usize) -> bool,
    ) -> FxHashMap<Coord, Vec<Cell>> {
        let numbered = || stage.rows.iter().enumerate().map(|(at, &bit)| (bit, 1usize << at));
        let own_row = self.b.thread_xor(
            numbered().filter_map(|(bit, weight)| Some((layout.position(bit)?, weight))),
        );
        let own_row = self.b.described(own_row, Range::new(0, 1 << stage.rows.len()), 0);
        let (own_column, subscripts) =
            (self.position(layout, span.axis), self.subscripts(access, layout));
        let mut cells = FxHashMap::<Coord, Vec<Cell>>::default();
        for (register, (coord, mut first)) in
            layout.offsets(&stage.shape).iter().zip(subscripts).enumerate()
        {
            if wanted(coord[span.axis] % stage.width) {
                let row: usize =
                    numbered().filter(|(bit, _)| bit.is_set(coord)).map(|(_, weight)| weight).sum();
                let row = self.b.offset(own_row, row as i64);
                let row = self.b.add_scaled(Val::Imm(0), row, stage.pitch_bytes() as i64);
                let column = self.b.offset(own_column, (coord[span.axis] % stage.width) as i64);
                first[span.unit] = self.b.add_scaled(first[span.unit], column, -1);
                cells.entry(stage.round(coord)).or_default().push(Cell {
                    register,
                    row,
                    column,
                    first,
                });
            }
        }
        cells
    }

    fn stage_address(&mut self, buffer: BufferId, cell: &Cell, slot: Val, size: usize) -> Operand {
        let bytes = self.b.add_scaled(cell.row, slot, size as i64);
        self.buffer_address(buffer, bytes)
    }

    /// The place in shared memory that lies some bytes into a buffer.
    pub(super) fn buffer_address(&mut self, buffer: BufferId, bytes: Val) -> Operand {
        let (varying, offset) = match self.b.split(bytes) {
            (_, ..0) => (bytes, 0),
            parts => parts,
        };
        let varying = self.b.narrow(varying);
        Operand::Shared(self.shared_base(&[varying]), buffer, offset as usize)
    }

    fn cell_place(
        &mut self,
        access: &Access,
        span: &Span,
        cell: &Cell,
        column: Val,
        guard: Val,
    ) -> Place {
        let mut subscript = cell.first.clone();
        subscript[span.unit] = self.b.add_scaled(subscript[span.unit], column, 1);
        let place = self.place(access.tensor, &subscript);
        Place { guard: self.b.and(place.guard, guard), ..place }
    }
}
