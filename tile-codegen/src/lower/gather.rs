//! Operations whose positions are computed at run time, through a row-major copy in shared memory.

use super::address::width_suffix;
use super::{Lowerer, Tile};
use crate::layout::{Bit, Coord, LANE_BITS, Layout};
use crate::output::NoteKind;
use crate::path::Path;
use crate::thread::{BufferId, Class, Kind, Operand, Touch, Val, type_suffix};
use tile_ir::{BinaryOp, ElemType, Inst, Op, Shape, Value};

/// A tile in shared memory, without a swizzle.
struct RowMajor {
    elem: ElemType,
    shape: Shape,
    buffer: BufferId,
}

impl Lowerer<'_> {
    pub(super) fn gather(&mut self, inst: &Inst, axis: usize, layout: &Layout) -> Tile {
        let (x, index, ty) = (inst.args[0], inst.args[1], self.kernel.ty(inst.results[0]));
        if let Some(tile) =
            self.swap_partners(x, index, axis, layout).filter(|tile| tile.shape == ty.shape)
        {
            return tile;
        }
        self.report.took(Path::GatherShared);
        self.note(
            NoteKind::Conversion,
            format!("{} is gathered through shared memory", self.kernel.ty(x)),
        );
        let indices = self.get_all(index, &ty.shape, layout);
        let copy = self.copy_row_major(x);
        let class = Class::of_word(ty.elem);
        let mut vals = Vec::new();
        for (coord, &index) in layout.offsets(&ty.shape).iter().zip(indices.iter()) {
            let (address, in_range) =
                self.row_major_address(&copy, layout, coord, Some((axis, index)));
            let word = self.b.variable(Val::Imm(0), class);
            self.b.emit(
                in_range,
                Kind::Value,
                format!("ld.shared.{}", width_suffix(ty.elem.bytes(), class)),
                &[word],
                &[address],
            );
            vals.extend(self.b.unpack(ty.elem, &[word], 1));
        }
        self.b.touch(Touch::Read(copy.buffer));
        Tile::new(ty.elem, &ty.shape, layout, vals)
    }

    /// A gather at `position ^ constant`, as sorting networks make, if it stays within each warp.
    fn swap_partners(
        &mut self,
        x: Value,
        index: Value,
        axis: usize,
        layout: &Layout,
    ) -> Option<Tile> {
        let kernel = self.kernel;
        let (shape, side) = (kernel.shape(x), kernel.shape(x)[axis]);
        let unshaped = |mut value: Value| {
            while let Some(inst) =
                kernel.def(value).filter(|inst| matches!(inst.op, Op::Reshape(_)))
            {
                value = inst.args[0];
            }
            kernel.def(value)
        };
        let xor = unshaped(index).filter(|inst| inst.op == Op::Binary(BinaryOp::Xor))?;
        let is_positions = |value| unshaped(value).is_some_and(|inst| inst.op == Op::Arange(side));
        let constant = (0..2).find_map(|at| {
            kernel.constant(xor.args[at]).filter(|_| is_positions(xor.args[1 - at]))
        })?;
        let along_axis = kernel.shape(index)[axis] == side && kernel.ty(index).count() == side;
        let flipped = usize::try_from(constant.bits)
            .ok()
            .filter(|bits| along_axis && bits >> side.trailing_zeros() == 0)?;
        let threads = Bit::of_axis(shape, axis)
            .filter(|bit| flipped >> bit.bit & 1 == 1)
            .filter_map(|bit| layout.position(bit));
        let lanes = Some(threads.map(|position| 1u32 << position).sum())
            .filter(|mask| mask >> LANE_BITS == 0)?;

        self.report.took(Path::GatherShuffle);
        let tile = self.get(x, layout);
        let partner = |mut coord: Coord| {
            coord[axis] ^= flipped;
            self.b.shuffle(tile.elem, tile.at(&coord), lanes)
        };
        Some(Tile::new(
            tile.elem,
            shape,
            layout,
            layout.offsets(shape).into_iter().map(partner).collect::<Vec<_>>(),
        ))
    }

    pub(super) fn scatter(&mut self, inst: &Inst, axis: usize, add: bool, layout: &Layout) -> Tile {
        self.report.took(Path::Scatter);
        self.note(
            NoteKind::Conversion,
            format!("{} is scattered through shared memory", self.kernel.ty(inst.args[2])),
        );
        let (shape, source) = (self.kernel.shape(inst.args[2]), self.plan.layout(inst.args[2]));
        let rows = self.rows(&inst.args[1..], shape, &source);
        let copy = self.copy_row_major(inst.args[0]);
        let elem = copy.elem;
        // Threads may meet at one position, so even a plain store is atomic.
        let opcode = match add {
            true => format!(
                "red.relaxed.cta.shared.add.{}",
                type_suffix(if elem.is_int() { elem.unsigned() } else { elem })
            ),
            false => format!(
                "st.relaxed.cta.shared.{}",
                width_suffix(elem.bytes(), Class::of_word(elem))
            ),
        };
        let is_owner = self.b.thread_bits_clear(source.free_mask());
        for (coord, row) in source.offsets(shape).iter().zip(rows) {
            let (address, in_range) =
                self.row_major_address(&copy, &source, coord, Some((axis, row[0])));
            let (guard, word) =
                (self.b.and(in_range, is_owner), self.b.pack_regs(elem, &row[1..])[0]);
            self.b.effect(guard, opcode.clone(), &[address, word.into()]);
        }
        self.b.barrier();
        self.read_row_major(&copy, layout)
    }

    pub(super) fn reshape_through_shared(
        &mut self,
        x: Value,
        shape: &[usize],
        layout: &Layout,
    ) -> Tile {
        self.report.took(Path::ReshapeShared);
        self.note(
            NoteKind::Conversion,
            format!("{} is reshaped through shared memory", self.kernel.ty(x)),
        );
        let copy = self.copy_row_major(x);
        self.read_row_major(&RowMajor { shape: shape.into(), ..copy }, layout)
    }

    /// Ends with a barrier.
    fn copy_row_major(&mut self, x: Value) -> RowMajor {
        let (ty, tile) = (self.kernel.ty(x), self.get(x, &self.plan.layout(x)));
        let copy = RowMajor {
            elem: ty.elem,
            shape: ty.shape.clone(),
            buffer: self.b.buffer(ty.count() * ty.elem.bytes()),
        };
        let is_owner = self.b.thread_bits_clear(tile.layout.free_mask());
        let count = copy.vector_count(&tile.layout);
        for (coord, vals) in
            tile.layout.offsets(&ty.shape).iter().step_by(count).zip(tile.vals.chunks(count))
        {
            let address = self.row_major_address(&copy, &tile.layout, coord, None).0;
            self.store_shared(is_owner, address, ty.elem, vals);
        }
        self.b.barrier();
        copy
    }

    fn read_row_major(&mut self, copy: &RowMajor, layout: &Layout) -> Tile {
        let (mut vals, count) = (Vec::new(), copy.vector_count(layout));
        for coord in layout.offsets(&copy.shape).iter().step_by(count) {
            let address = self.row_major_address(copy, layout, coord, None).0;
            vals.extend(self.load_shared(address, copy.elem, count));
        }
        self.b.touch(Touch::Read(copy.buffer));
        Tile::new(copy.elem, &copy.shape, layout, vals)
    }

    /// The address of a thread's element, with one axis's position replaced, and whether that is in range.
    fn row_major_address(
        &mut self,
        copy: &RowMajor,
        layout: &Layout,
        coord: &[usize],
        replaced: Option<(usize, Val)>,
    ) -> (Operand, Val) {
        let (mut bytes, mut stride, mut in_range) =
            (Val::Imm(0), copy.elem.bytes() as i64, Val::TRUE);
        for (axis, &side) in copy.shape.iter().enumerate().rev() {
            let position = match replaced {
                Some((other, index)) if other == axis => {
                    in_range = self.b.in_range(index, Val::Imm(side as i64));
                    index
                }
                _ => {
                    let own = self.position(layout, axis);
                    self.b.offset(own, coord[axis] as i64)
                }
            };
            bytes = self.b.add_scaled(bytes, position, stride);
            stride *= side as i64;
        }
        let constant = Some(self.b.split(bytes).1)
            .filter(|constant| (0..stride).contains(constant))
            .unwrap_or(0);
        let varying = self.b.offset(bytes, -constant);
        let varying = self.b.narrow(varying);
        (Operand::Shared(self.shared_base(&[varying]), copy.buffer, constant as usize), in_range)
    }
}

impl RowMajor {
    /// How many of a thread's consecutive elements one instruction can move.
    fn vector_count(&self, layout: &Layout) -> usize {
        let held =
            self.shape.len().checked_sub(1).map_or(0, |last| layout.vector_log2(&self.shape, last));
        (1 << held).min(crate::layout::shared::VECTOR_BYTES / self.elem.bytes())
    }
}
