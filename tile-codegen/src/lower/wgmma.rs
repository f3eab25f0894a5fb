//! Dots on Hopper's warpgroups.
//!
//! A `wgmma` runs asynchronously, on its accumulator's own registers. Each dot is one group.

use super::dot::Factor;
use super::shared::SharedTile;
use super::{Lowerer, Storage, Tile};
use crate::layout::{Bit, Coord, Layout, moved};
use crate::limit::within;
use crate::output::NoteKind;
use crate::path::Path;
use crate::plan::dot::DotLayouts;
use crate::plan::wgmma;
use crate::target::Mma;
use crate::target::wgmma::{ROWS, WARPGROUP_BITS};
use crate::thread::{BufferId, Class, Kind, MemoryEffect, Opcode, Operand, Reg, Ty, Val};
use tile_ir::{InstId, Value};

/// A thread needs some registers besides its accumulators.
const SPARE_REGISTERS: usize = 28;

/// A dot that has been issued and not waited for.
pub(super) struct OutstandingDot {
    pub result: Value,
    buffers: Vec<BufferId>,
    /// About how long the tensor cores take for it.
    cycles: usize,
    /// How many nodes its scope had after it.
    issued_at: usize,
}

/// The left operand.
enum Left {
    Registers(Tile),
    Shared(SharedTile),
}

impl Lowerer<'_> {
    pub(super) fn wgmma(&mut self, id: InstId, mma: Mma) {
        let inst = &self.kernel.insts[id];
        let DotLayouts { a: left_layout, acc: layout, .. } = self.plan.dot_layouts(inst);
        let (shape, depth) =
            (self.kernel.shape(inst.results[0]), self.kernel.shape(inst.args[0])[1]);
        let count = layout.local_count(shape);
        let budget = self.scheduled.entry_registers().saturating_sub(SPARE_REGISTERS);
        let columns = wgmma::columns(&layout, shape, budget);
        // Other accumulators can spill, but one instruction's cannot.
        self.check(within(
            columns / 2,
            budget,
            "registers in each thread for the accumulators of one `wgmma`",
            "use smaller tiles or fewer warps",
        ));

        let factor = Factor {
            layout: &left_layout,
            axis: 1,
            registers: Some(mma.register_bits(Some(0), 1)),
        };
        let Some((right, right_depth)) = self.shared_tile(inst.args[1]) else {
            return self.fail("the right operand of a `wgmma` is not in shared memory");
        };
        let left = match self.shared_tile(inst.args[0]) {
            None => Left::Registers(self.get(inst.args[0], &left_layout)),
            Some((mut tile, depth)) if self.plan.effects().is_read_by_wgmma(inst, 0) => {
                if depth < right_depth && self.b.is_in_loop() {
                    tile.slot = self.b.kept_in_loop(tile.slot, right.slot);
                }
                Left::Shared(tile)
            }
            Some((tile, _)) => Left::Registers(self.read_factor(&tile, &factor)),
        };
        let accumulators = self.accumulator(id, &layout);
        let starts_empty =
            self.kernel.constant(inst.args[2]).is_some_and(|constant| constant.bits == 0);

        // All operands are ready before the fence, since nothing may write a register of a group in flight.
        let is_first =
            |coord: &Coord| coord[0].is_multiple_of(ROWS) && coord[1].is_multiple_of(columns);
        let blocks: Vec<Coord> = layout.offsets(shape).into_iter().filter(is_first).collect();
        let mut instructions = Vec::new();
        for (k, block) in
            (0..depth).step_by(mma.depth).flat_map(|k| blocks.iter().map(move |block| (k, block)))
        {
            let cell = |at: usize| [block[0] + (at & 2) * 4, block[1] + at / 4 * 8 + at % 2];
            let results: Vec<Reg> = (0..columns / 2)
                .map(|at| accumulators[layout.register(shape, &cell(at))])
                .collect();
            let a = match &left {
                Left::Shared(tile) => self.descriptor(tile, &left_layout, &[block[0], k]),
                Left::Registers(tile) => {
                    let corners = [(0, 0), (8, 0), (0, mma.depth / 2), (8, mma.depth / 2)];
                    Operand::Vector(
                        corners
                            .into_iter()
                            .map(|(row, far)| {
                                self.word(mma, tile, &moved(block, 0, block[0] + row), 1, k + far)
                            })
                            .collect(),
                    )
                }
            };
            let b = self.descriptor(
                &right,
                &layout.map(|bit| (bit.axis == 1).then_some(bit)),
                &[k, block[1]],
            );
            let mut operands = vec![a, b, i64::from(k > 0 || !starts_empty).into()];
            operands.extend([1, 1].map(Operand::Int).into_iter().filter(|_| mma.elem.is_float()));
            if mma.elem.bytes() == 2 {
                operands.extend(if let Left::Shared(tile) = &left {
                    Some(i64::from(tile.inner_axis() == 0).into())
                } else {
                    None
                });
                operands.push(i64::from(right.inner_axis() == 1).into());
            }
            instructions.push((results, operands));
        }
        let opcode = Opcode::wgmma(mma, columns);
        self.b.effect(Val::TRUE, Opcode::WgmmaFence, &[]);
        for (results, operands) in instructions {
            self.b.emit(Val::TRUE, Kind::Update, opcode, &results, &operands);
        }
        self.b.effect(Val::TRUE, Opcode::WgmmaCommit, &[]);

        let tiles: Vec<&SharedTile> = [&right]
            .into_iter()
            .chain(if let Left::Shared(tile) = &left { Some(tile) } else { None })
            .collect();
        // A warpgroup adds to two columns of accumulators in a cycle, for each 32 bytes of depth.
        let cycles = count * depth / mma.depth;
        let buffers = tiles.iter().map(|tile| tile.buffer).collect();
        self.outstanding.push(OutstandingDot {
            result: inst.results[0],
            buffers,
            cycles,
            issued_at: self.b.node_count(),
        });
        self.report.took(if tiles.len() == 2 { Path::WgmmaShared } else { Path::WgmmaRegisters });
        if tiles.iter().zip([1, 0]).any(|(tile, axis)| tile.inner_axis() == axis) {
            self.report.took(Path::WgmmaTransposed);
        }
        let from = if tiles.len() == 2 { "shared memory" } else { "registers" };
        self.note(NoteKind::Instruction, format!("dot: {opcode}; {count} accumulators in each thread; left from {from}, right from shared memory"));
        let vals: Vec<Val> = accumulators.into_iter().map(Val::Reg).collect();
        self.define(
            inst.results[0],
            Tile::new(self.kernel.elem(inst.results[0]), shape, &layout, vals),
        );
    }

    /// Registers that hold a dot's accumulator and that it may overwrite.
    fn accumulator(&mut self, id: InstId, layout: &Layout) -> Vec<Reg> {
        let value = self.kernel.insts[id].args[2];
        match self.storage[value].clone() {
            Some(Storage::Registers(tile, _))
                if self.plan.accumulates_in_place(&self.nesting, id) =>
            {
                tile.vals.iter().map(|&val| self.b.reg(val, Class::B32)).collect()
            }
            _ => self
                .get(value, layout)
                .vals
                .iter()
                .map(|&val| self.b.variable(val, Class::B32))
                .collect(),
        }
    }

    /// The matrix descriptor of this warpgroup's block of an operand. Its fields are from the PTX
    /// manual's "Matrix Descriptor Format": the start, two strides and the swizzle, all in 16 bytes.
    fn descriptor(&mut self, tile: &SharedTile, layout: &Layout, coord: &[usize]) -> Operand {
        let inner = tile.inner_axis();
        let width = tile.panel_bytes();
        let next_panel = Bit::new(inner, (width / tile.elem.bytes()).ilog2());
        let leading = match tile.shape[inner] * tile.elem.bytes() > width {
            true => tile.layout.image(next_panel) + tile.layout.step_bytes(next_panel),
            false => 16,
        };
        let (within, atom) =
            tile.layout.offset(&[0, 1].map(|axis| tile.origin[axis] + coord[axis]));
        let bases =
            Vec::from_iter(layout.bases().filter(|&(position, _)| position >= WARPGROUP_BITS));
        let own = self
            .b
            .warp_xor(bases.iter().map(|&(position, bit)| (position, tile.layout.image(bit))));
        let warp_start = self.b.warp_start();
        let added = self.steps(warp_start, tile, &bases);
        let (slot, constant) = if let Val::Imm(slot) = tile.slot {
            (Val::Imm(0), slot as usize)
        } else {
            (tile.slot, 0)
        };
        let base = self.shared_base(&[own, added, slot]);
        let start = self.b.pure(Opcode::Add(Ty::S32), &[base.into(), Operand::Buffer(tile.buffer)]);
        let start = self.b.op(Opcode::Bfe, &[start.into(), Val::Imm(4), Val::Imm(14)]);
        let fields = (tile.offset + constant + within + atom) / 16 + ((leading / 16) << 16);
        let low = self.b.op(Opcode::Add(Ty::S32), &[start, Val::Imm(fields as i64)]);
        let high = (8 * width / 16) | (8 - width.ilog2() as usize) << 30;
        let halves = [low, Val::Imm(high as i64)].map(|half| self.b.reg(half, Class::B32));
        self.b.pure(Opcode::Mov(Ty::B64), &[Operand::list(&halves)]).into()
    }

    /// Waits until at most this many dots are outstanding.
    pub(super) fn mma_wait(&mut self, outstanding: usize) {
        let done = Vec::from_iter(
            self.outstanding.drain(..self.outstanding.len().saturating_sub(outstanding)),
        );
        if let Some(dot) = done.last() {
            self.b
                .pin_overlapped_work(self.b.node_count().saturating_sub(dot.issued_at), dot.cycles);
        }
        self.b.effect(Val::TRUE, Opcode::WgmmaWait, &[(outstanding as i64).into()]);
        for buffer in done.into_iter().flat_map(|dot| dot.buffers) {
            self.b.memory_effect(MemoryEffect::Read(buffer));
        }
    }
}
