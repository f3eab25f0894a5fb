//! Dots (matrix products), on tensor cores or by fused multiply-adds, one step along K at a time.

use super::shared::SharedTile;
use super::{Lowerer, Storage, Tile};
use crate::layout::shared::SharedLayout;
use crate::layout::{Bit, Coord, Layout, moved};
use crate::limit::within;
use crate::output::NoteKind;
use crate::path::Path;
use crate::target::{BlockScale, Mma, Target};
use crate::thread::{Class, Opcode, Operand, Reg, Rounding, Ty, Val};
use tile_ir::{ElemType, Inst, InstId, Op, Value};

/// An operand that a loop does not change stays in registers if it takes at most 32 of them.
const MAX_HOISTED_BYTES: usize = 32 * 4;
/// The most multiply-adds in one thread's share of a dot without tensor cores.
const MAX_FMA: usize = 1 << 15;
/// Without tensor cores, a step along K is one 16-byte read of `f32`.
const FMA_DEPTH: usize = 4;

type Registers = smallvec::SmallVec<[Reg; 4]>;

/// Where an operand's fragments come from.
enum Source {
    Registers(Tile),
    Shared(SharedTile),
}

/// One operand of a dot.
pub(super) struct Factor<'l> {
    pub layout: &'l Layout,
    /// The axis that is summed.
    pub axis: usize,
    /// With tensor cores, the bits that tell an instruction's registers apart, in its order.
    pub registers: Option<Vec<Bit>>,
}

impl Lowerer<'_> {
    pub(super) fn dot(&mut self, id: InstId) {
        let inst = &self.kernel.insts[id];
        if let Some(mma) = self.plan.machine.wgmma(self.kernel, inst) {
            return self.wgmma(id, mma);
        }
        let (layouts, mma) =
            (self.plan.dot_layouts(inst), Mma::of(self.kernel, inst, self.plan.machine));
        let acc = self.get(inst.args[2], &layouts.acc);
        let (rows, columns) = (acc.shape.len() - 2, acc.shape.len() - 1);
        let total = self.kernel.shape(inst.args[0])[columns];
        let depth = mma.map_or(FMA_DEPTH.min(1 << total.trailing_zeros()), |mma| mma.depth);
        if mma.is_none() {
            let remedy =
                "use more warps or smaller tiles, or a type and a depth that tensor cores take";
            self.check(within(
                acc.vals.len() * total,
                MAX_FMA,
                "multiply-adds of one `dot` in each thread",
                remedy,
            ));
        }
        let factors = [
            Factor {
                layout: &layouts.a,
                axis: columns,
                registers: mma.map(|mma| mma.register_bits(Some(rows), columns)),
            },
            Factor {
                layout: &layouts.b,
                axis: rows,
                registers: mma.map(|mma| mma.register_bits(None, rows)),
            },
        ];
        let sources = [0, 1].map(|side| self.source(inst.args[side], &factors[side]));
        let scales = mma.and_then(|mma| mma.scale).map(|_| {
            let wanted = layouts.scales();
            [0, 1].map(|side| self.get(inst.args[3 + side], &wanted[side]))
        });
        let mut accumulators = acc.vals.to_vec();
        for start in (0..total).step_by(depth).take(if self.error.is_some() { 0 } else { total }) {
            let [a, b] = [0, 1].map(|side| self.step(&sources[side], &factors[side], start, depth));
            match mma {
                Some(mma) => {
                    let scales = scales.as_ref().map(|tiles| (tiles, start / depth));
                    self.mma_step(mma, [&a, &b], scales, &acc, &mut accumulators)
                }
                None => self.fma_step(&a, &b, &acc, &mut accumulators),
            }
        }
        self.report.took(mma.map_or(Path::DotFma, |mma| mma.path));
        let [left, right] =
            sources.map(
                |source| if let Source::Shared(_) = source { "shared memory" } else { "registers" },
            );
        let how = mma.map_or("multiply-adds, without tensor cores".into(), |mma| {
            self.mma_opcode(mma).to_string()
        });
        self.note(
            NoteKind::Instruction,
            format!(
                "dot: {how}; {} accumulators in each thread; left from {left}, right from {right}",
                accumulators.len()
            ),
        );
        self.define(inst.results[0], Tile { vals: accumulators.into(), ..acc });
    }

    fn source(&mut self, value: Value, factor: &Factor) -> Source {
        let Some((tile, depth)) = self.shared_tile(value) else {
            self.report.took(Path::OperandRegisters);
            return Source::Registers(self.get(value, factor.layout));
        };
        let here = self.b.scope();
        let small = factor.layout.local_count(&tile.shape) * tile.elem.bytes() <= MAX_HOISTED_BYTES;
        let hoist = |this: &mut Self| {
            (small && this.b.scope() != here).then(|| this.read_factor(&tile, factor))
        };
        match self.before_loops(depth, hoist).0 {
            Some(fragments) => {
                self.report.took(Path::OperandHoisted);
                Source::Registers(fragments)
            }
            None => Source::Shared(tile),
        }
    }

    /// Where a value lies in shared memory, if it does, and from the scope at which depth on.
    pub(super) fn shared_tile(&mut self, value: Value) -> Option<(SharedTile, usize)> {
        let inst = self.kernel.def(value).filter(|_| self.plan.usage.is_shared[value])?;
        if let Some(Storage::Shared(tile, depth)) = &self.storage[value] {
            return Some((tile.clone(), *depth));
        }
        let (whole, depth) = self.shared_tile(*inst.args.first()?)?;
        match inst.op {
            Op::Permute(ref order) => Some((whole.permuted(order), depth)),
            Op::Slice { axis, start, len } => {
                self.report.took(Path::OperandSliced);
                Some((whole.block(axis, start, len), depth))
            }
            _ => None,
        }
    }

    pub(super) fn copy_to_shared(&mut self, inst: &Inst, row_axis: usize) {
        let (value, ty) = (inst.args[0], self.kernel.ty(inst.args[0]));
        self.report.took(Path::OperandStaged);
        let tile = match &self.storage[value] {
            Some(Storage::Registers(tile, _)) => self.get(value, &tile.layout.clone()),
            _ => self.get(value, &self.plan.layout(value)),
        };
        let layout = SharedLayout::panels(&ty.shape, ty.elem.bytes(), row_axis);
        let bytes = layout.bytes;
        self.note(
            NoteKind::Staging,
            format!("{ty} is staged in {bytes} bytes of swizzled shared memory"),
        );
        let shared = SharedTile::new(ty, layout, self.b.buffer(bytes));
        match self.plan.machine.has_stmatrix() && tile.layout.free_mask() == 0 {
            true => self.write_fragments(&shared, &tile, &[]),
            false => self.write_shared(&shared, &tile, &|_| true),
        }
        self.storage[inst.results[0]] = Some(Storage::Shared(shared, self.b.scope().depth));
    }

    pub(super) fn read_factor(&mut self, tile: &SharedTile, factor: &Factor) -> Tile {
        match &factor.registers {
            Some(preferred) => self.read_fragments(tile, factor.layout, preferred),
            None => self.read_shared(tile, factor.layout),
        }
    }

    /// An operand's elements for one step along K.
    fn step(&mut self, source: &Source, factor: &Factor, start: usize, depth: usize) -> Tile {
        match source {
            Source::Shared(tile) => {
                self.read_factor(&tile.block(factor.axis, start, depth), factor)
            }
            Source::Registers(tile) => {
                let mut shape = tile.shape.clone();
                shape[factor.axis] = depth;
                let element =
                    |coord: Coord| tile.at(&moved(&coord, factor.axis, coord[factor.axis] + start));
                Tile::new(
                    tile.elem,
                    &shape,
                    factor.layout,
                    factor.layout.offsets(&shape).into_iter().map(element).collect::<Vec<_>>(),
                )
            }
        }
    }

    /// `scales` are those of the whole dot, with the number of this step.
    fn mma_step(
        &mut self,
        mma: Mma,
        [a, b]: [&Tile; 2],
        scales: Option<(&[Tile; 2], usize)>,
        acc: &Tile,
        accumulators: &mut [Val],
    ) {
        let (rows, columns) = (acc.shape.len() - 2, acc.shape.len() - 1);
        let (lower, right) = (Bit::new(rows, 3), Bit::new(columns, 0));
        // Where the tile lacks a bit of the fragment, both halves are the same elements.
        let both = |bit: Bit, coord: &Coord| {
            [
                coord.clone(),
                if bit.exists_in(&acc.shape) { bit.set_in(coord) } else { coord.clone() },
            ]
        };
        let is_first = |coord: &Coord| {
            ![lower, right].iter().any(|bit| bit.exists_in(&acc.shape) && bit.is_set(coord))
        };
        let (class, starts) = (Class::of(acc.elem), mma.register_starts());
        for coord in acc.layout.offsets(&acc.shape).into_iter().filter(is_first) {
            let halves = both(lower, &coord);
            let cells: Vec<usize> = halves
                .iter()
                .flat_map(|row| both(right, row))
                .map(|cell| acc.layout.register(&acc.shape, &cell))
                .collect();
            let left = starts
                .clone()
                .flat_map(|k| halves.iter().map(move |row| (row, k)))
                .map(|(row, k)| self.rounded_word(mma, a, row, columns, k))
                .collect();
            let above =
                starts.clone().map(|k| self.rounded_word(mma, b, &coord, rows, k)).collect();
            let before = cells.iter().map(|&cell| self.b.reg(accumulators[cell], class)).collect();
            let after = match self.mma_opcode(mma) {
                Opcode::MmaQuarter => self.mma_by_quarters([left, above, before]),
                opcode => {
                    let mut operands = Vec::from([left, above, before].map(Operand::Vector));
                    if let Some(((tiles, step), format)) = scales.zip(mma.scale) {
                        for (tile, &row) in tiles.iter().zip(&coord) {
                            operands.extend(self.scale_operands(format, tile, row, step));
                        }
                    }
                    self.b.pinned(class, 4, opcode, &operands).into()
                }
            };
            cells
                .into_iter()
                .zip(after)
                .rev()
                .for_each(|(cell, reg)| accumulators[cell] = reg.into());
        }
    }

    /// A register with a row's scales for one step, and the selectors of its first bytes and lanes.
    fn scale_operands(
        &mut self,
        format: BlockScale,
        scales: &Tile,
        row: usize,
        step: usize,
    ) -> [Operand; 2] {
        let blocks = (step * format.per_step()..).take(format.per_step());
        let bytes = blocks.map(|block| scales.at(&[row, block]));
        let mut word = self.b.pack_regs(scales.elem, &Vec::from_iter(bytes))[0];
        if format == BlockScale::Nvfp4 {
            // The instruction's scales have no sign.
            word = self.b.pure(Opcode::And(Ty::B32), &[word.into(), Operand::Int(0x7F7F_7F7F)]);
        }
        [word.into(), Operand::Name("{0, 0}".into())]
    }

    fn mma_opcode(&self, mma: Mma) -> Opcode {
        match mma.elem == ElemType::F64 && self.plan.target < Target::Sm90 {
            true => Opcode::MmaQuarter,
            false => Opcode::mma(mma),
        }
    }

    /// A 16 × 8 × 8 product as two halves along K, for each half of the rows.
    fn mma_by_quarters(&mut self, [left, above, before]: [Registers; 3]) -> Registers {
        let half = |(rows, sums): (usize, &[Reg])| {
            (0..2).fold(Registers::from(sums), |sums, k| {
                let operands = [&left[2 * k + rows..][..1], &above[k..][..1], &sums[..]];
                let operands = operands.map(|regs| Operand::Vector(regs.into()));
                self.b.pinned(Class::B64, 2, Opcode::MmaQuarter, &operands).into()
            })
        };
        before.chunks(2).enumerate().flat_map(half).collect()
    }

    /// The register of an operand that starts at `k` along the summed axis.
    pub(super) fn word(
        &mut self,
        mma: Mma,
        tile: &Tile,
        coord: &[usize],
        axis: usize,
        k: usize,
    ) -> Reg {
        let vals: Vec<Val> = (k..k + mma.word()).map(|k| tile.at(&moved(coord, axis, k))).collect();
        self.b.pack_regs(tile.elem, &vals)[0]
    }

    /// As `word`, for `mma.sync`, which would cut the low bits off an `f32`.
    fn rounded_word(
        &mut self,
        mma: Mma,
        tile: &Tile,
        coord: &[usize],
        axis: usize,
        k: usize,
    ) -> Reg {
        let word = self.word(mma, tile, coord, axis, k);
        if mma.elem == ElemType::F32 {
            self.b.pure(Opcode::CvtRound(Rounding::NearestAway, Ty::TF32, Ty::F32), &[word.into()])
        } else {
            word
        }
    }

    fn fma_step(&mut self, a: &Tile, b: &Tile, acc: &Tile, accumulators: &mut [Val]) {
        let (rows, columns) = (acc.shape.len() - 2, acc.shape.len() - 1);
        let [a, b] = [a, b].map(|tile| Tile {
            vals: tile.vals.iter().map(|&val| self.cast(val, tile.elem, acc.elem)).collect(),
            ..tile.clone()
        });
        let coords = acc.layout.offsets(&acc.shape);
        for k in 0..a.shape[columns] {
            for (coord, sum) in coords.iter().zip(&mut *accumulators) {
                let args = [a.at(&moved(coord, columns, k)), b.at(&moved(coord, rows, k)), *sum];
                *sum = if acc.elem.is_float() {
                    self.float(Opcode::Fma(Ty::of(acc.elem)), &args)
                } else {
                    self.b.op(Opcode::Mad(Ty::S32), &args)
                };
            }
        }
    }
}
