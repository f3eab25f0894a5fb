//! Copies a tile into a stage with the threads' own instructions: by `cp.async` where its vectors are wide
//! enough, and otherwise through registers.

use super::Lowerer;
use super::address::Place;
use super::shared::SharedTile;
use crate::layout::{Coord, Layout};
use crate::output::NoteKind;
use crate::path::Path;
use crate::sched::{Buffer, Filler};
use crate::thread::{Opcode, Val};
use tile_ir::{Access, ElemType, InstId, StageBuffer};

/// The sizes of `cp.async`.
const COPY_BYTES: [usize; 3] = [16, 8, 4];

/// One thread's copies of a tile: where each starts in the tile and in memory.
struct Copies {
    bytes: usize,
    vectors: Vec<(Coord, Place)>,
    /// What a copy whose guard is false leaves.
    fill: Val,
}

impl Lowerer<'_> {
    pub(super) fn async_copy(&mut self, id: InstId, to: StageBuffer) {
        let access = self.kernel.access(&self.kernel.insts[id]).expect("a copy is an access");
        let filler = &self.plan.pipelines[to.pipeline].filler;
        if let Filler::Tma(map) = filler {
            return self.tma_load(&access, to, map);
        }
        let name = &self.kernel.signature.tensors[access.tensor].name;
        let (tile, layout) = (self.filling_tile(to), self.plan.access_layout(id));
        let (how, has_stores) = if let Some(copies) = self.copies(&access, &tile, &layout) {
            let width = self.describe_width(&access, &layout, copies.bytes / tile.elem.bytes());
            self.note(NoteKind::Access, format!("load {name}: {width}"));
            self.start_copies(&tile, &layout, &copies);
            ("cp.async", copies.fill != Val::Imm(0))
        } else {
            self.report.took(Path::CopySync);
            let loaded = self.load(id, &layout);
            self.write_shared(&tile, &loaded, &|_| true);
            ("loads and stores", true)
        };
        self.pipelines[to.pipeline].iter_mut().for_each(|state| state.has_stores |= has_stores);
        let whose = if *filler == Filler::Producer { "a producer's " } else { "" };
        self.note_stages(name, to, &format!("{whose}{how}"));
    }

    pub(super) fn note_stages(&mut self, name: &str, to: StageBuffer, filler: &str) {
        let (stages, bytes) =
            (self.plan.pipelines[to.pipeline].stages, Buffer::at(self.plan.pipelines, to).bytes());
        let text = format!(
            "{name} is staged in shared memory by {filler}: a pipeline of {stages} × {bytes} bytes, swizzled"
        );
        self.note(NoteKind::Staging, text);
    }

    /// The widest copies that this thread's addresses and guards allow.
    fn copies(&mut self, access: &Access, tile: &SharedTile, layout: &Layout) -> Option<Copies> {
        let (size, fill) = (tile.elem.bytes(), access.values[0]);
        (self.plan.target.has_ampere() && self.kernel.ty(fill).count() == 1).then_some(())?;
        let subscripts = self.subscripts(access, layout);
        let places: Vec<Place> =
            subscripts.iter().map(|subscript| self.place(access.tensor, subscript)).collect();
        let place = |coord: &[usize]| places[layout.register(&tile.shape, coord)];
        let is_vector = |members: &Vec<Coord>| {
            let first = place(&members[0]);
            let follows = |(at, coord): (usize, &Coord)| {
                place(coord) == Place { offset: first.offset + (at * size) as i64, ..first }
            };
            let bytes = members.len() * size;
            COPY_BYTES.contains(&bytes)
                && first.is_aligned(bytes)
                && members.iter().enumerate().all(follows)
        };
        let widths = COPY_BYTES.into_iter().filter(|&bytes| bytes >= size);
        let vectors = widths
            .map(|bytes| tile.vectors(layout, bytes))
            .find(|all| all.iter().all(is_vector))?;
        Some(Copies {
            bytes: vectors[0].len() * size,
            vectors: vectors
                .iter()
                .map(|members| (members[0].clone(), place(&members[0])))
                .collect(),
            fill: self.scalar(fill),
        })
    }

    fn start_copies(&mut self, tile: &SharedTile, layout: &Layout, copies: &Copies) {
        let Copies { bytes, fill, .. } = *copies;
        self.report.took(if fill == Val::Imm(0) { Path::CopyAsync } else { Path::CopyFilled });
        let (is_owner, cursor) =
            (self.b.thread_bits_clear(layout.free_mask()), self.cursor(tile, layout.bases()));
        // Only 16-byte copies may bypass the L1 cache.
        let opcode = Opcode::CpAsync { bypasses_l1: bytes == 16 };
        for (coord, place) in &copies.vectors {
            let to = self.shared_address(tile, cursor, coord);
            if fill == Val::Imm(0) {
                // A masked copy reads nothing and writes zeros. Skipping it would leave the last tile's bytes.
                let read =
                    self.b.select(ElemType::U32, place.guard, Val::Imm(bytes as i64), Val::Imm(0));
                let operands = [to, place.operand(), (bytes as i64).into(), self.b.operand(read)];
                self.b.effect(is_owner, opcode, &operands);
            } else {
                let is_masked = self.b.not(place.guard);
                let [copied, filled] =
                    [place.guard, is_masked].map(|guard| self.b.and(is_owner, guard));
                self.b.effect(
                    copied,
                    opcode,
                    &[to.clone(), place.operand(), (bytes as i64).into()],
                );
                self.store_shared(filled, to, tile.elem, &vec![fill; bytes / tile.elem.bytes()]);
            }
        }
    }
}
