//! The epilogue that stores an accumulator by TMA, or adds it to a tensor.
//!
//! Each warp has panels of its own in shared memory, and waits for no other warp. It writes as many as it
//! has, and one lane then starts their stores.

use super::shared::SharedTile;
use super::{Lowerer, Tile};
use crate::analysis::range::Range;
use crate::layout::shared::SharedLayout;
use crate::layout::{Bit, Coord, LANE_BITS, Layout};
use crate::output::NoteKind;
use crate::path::Path;
use crate::plan::store::{PANEL_BYTES, PANEL_ROWS, StorePanels};
use crate::thread::{BufferId, MemoryEffect, Opcode, Val};
use tile_ir::{Inst, Op, Type};

impl Lowerer<'_> {
    pub(super) fn store_buffer(&mut self) -> BufferId {
        let warps = self.scheduled.consumer.threads >> LANE_BITS;
        self.b.buffer(warps * self.scheduled.store_panels * PANEL_BYTES)
    }

    pub(super) fn tma_store(&mut self, inst: &Inst) {
        let (Some(access), Ok(panels)) = (self.kernel.access(inst), self.plan.store_panels(inst))
        else {
            return self.fail("TMA cannot make a `tma_store`");
        };
        let StorePanels { map, layout, corners } = &panels;
        let tile = self.get(access.values[0], layout);
        let origin = self.box_origin(&access, map);
        let own = [1, 0].map(|axis| self.warp_position(&tile, axis));
        let buffer = self.store_staging.unwrap_or_else(|| self.store_buffer());

        let count = self.scheduled.store_panels;
        let ty = Type::new(tile.elem, &[PANEL_ROWS, map.sides[0]]);
        let warp_bits = LANE_BITS..self.plan.thread_bits;
        let slot = self.b.warp_xor(
            warp_bits.map(|position| (position, (count * PANEL_BYTES) << (position - LANE_BITS))),
        );
        let first = SharedTile {
            slot,
            ..SharedTile::new(&ty, SharedLayout::panels(&ty.shape, ty.elem.bytes(), 1), buffer)
        };
        let panel = |index: usize| SharedTile { offset: index * PANEL_BYTES, ..first.clone() };
        let (rank, adds) = (map.axes.len() as u8, matches!(inst.op, Op::TmaAdd(_)));
        let opcode = if adds { Opcode::TmaAdd { rank } } else { Opcode::TmaStore { rank } };
        for batch in corners.chunks(count) {
            self.drain_tma_stores();
            self.warp_barrier();
            for (index, corner) in batch.iter().enumerate() {
                self.write_panel(&panel(index), &tile, corner);
            }
            self.proxy_fence();
            self.warp_barrier();
            let is_first_lane = self.b.thread_bits_clear((1 << LANE_BITS) - 1);
            self.only_if(is_first_lane, |this| {
                for (index, corner) in batch.iter().enumerate() {
                    let offsets =
                        [0, 1].map(|axis| this.b.offset(own[axis], corner[1 - axis] as i64));
                    let cursor = this.cursor(&first, [].into_iter());
                    let operands = [
                        this.box_operand(map, &origin, offsets),
                        this.shared_address(&panel(index), cursor, &[0, 0]),
                    ];
                    this.b.effect(Val::TRUE, opcode, &operands);
                }
                this.b.effect(Val::TRUE, Opcode::TmaCommit, &[]);
            });
        }
        if self.store_staging.is_none() {
            self.drain_tma_stores();
            self.b.memory_effect(MemoryEffect::Read(buffer));
        }

        let (path, verb) =
            if adds { (Path::TmaAdd, "atomic add on") } else { (Path::TmaStore, "store") };
        self.report.took(path);
        let name = &self.kernel.signature.tensors[access.tensor].name;
        self.note(
            NoteKind::Access,
            format!("{verb} {name}: by TMA, in rows of {} bytes along axis 1", map.swizzle_bytes),
        );
        self.note(
            NoteKind::Staging,
            format!(
                "{name} is staged in {count} × {PANEL_BYTES} bytes of shared memory for each warp"
            ),
        );
    }

    /// Where this warp's part of a tile starts along an axis.
    fn warp_position(&mut self, tile: &Tile, axis: usize) -> Val {
        let bases = tile
            .layout
            .bases()
            .filter(|&(position, bit)| position >= LANE_BITS && bit.axis == axis);
        let bits = self.b.warp_xor(bases.map(|(position, bit)| (position, 1 << bit.bit)));
        self.b.described(bits, Range::new(0, tile.shape[axis] as i64), 0)
    }

    fn write_panel(&mut self, panel: &SharedTile, tile: &Tile, corner: &Coord) {
        let lanes = Layout(tile.layout.0[..LANE_BITS].into());
        let element = |at: &Coord| tile.at(&[corner[0] + at[0], corner[1] + at[1]]);
        let vals: Vec<Val> = lanes.offsets(&panel.shape).iter().map(element).collect();
        self.write_fragments(
            panel,
            &Tile::new(tile.elem, &panel.shape, &lanes, vals),
            &[Bit::new(0, 3)],
        );
    }

    /// Waits until TMA has read this warp's panels.
    pub(super) fn drain_tma_stores(&mut self) {
        let is_first_lane = self.b.thread_bits_clear((1 << LANE_BITS) - 1);
        self.b.effect(is_first_lane, Opcode::TmaWaitRead, &[0.into()]);
    }
}
