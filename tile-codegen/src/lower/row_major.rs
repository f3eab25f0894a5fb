//! Tiles in shared memory without a swizzle, whose elements can be named at run time.

use super::{Lowerer, Storage, Tile};
use crate::layout::{Blocking, Layout};
use crate::thread::{BufferId, Class, Kind, MemoryEffect, Opcode, Operand, Space, Val, Width};
use tile_ir::{ElemType, Shape, Value};

#[derive(Clone)]
pub(super) struct RowMajor {
    pub elem: ElemType,
    pub shape: Shape,
    pub buffer: BufferId,
}

impl Lowerer<'_> {
    /// A value that will only be read.
    pub(super) fn row_major(&mut self, x: Value) -> RowMajor {
        match &self.storage[x] {
            Some(Storage::RowMajor(copy)) => copy.clone(),
            _ => self.copy_row_major(x),
        }
    }

    /// Ends with a barrier.
    pub(super) fn copy_row_major(&mut self, x: Value) -> RowMajor {
        if let Some(constant) = self.kernel.def(x).and_then(|inst| match inst.op {
            tile_ir::Op::Broadcast(_) => self.kernel.constant(inst.args[0]),
            _ => None,
        }) {
            return self.filled(constant.elem, self.kernel.shape(x), Val::constant(constant));
        }
        let tile = self.get(x, &self.plan.layout(x));
        self.write_row_major(&tile)
    }

    /// One number throughout, written in the widest vectors. Ends with a barrier.
    pub(super) fn filled(&mut self, elem: ElemType, shape: &[usize], val: Val) -> RowMajor {
        let flat = [shape.iter().product()];
        let vector_log2 = (crate::layout::shared::VECTOR_BYTES / elem.bytes()).ilog2();
        let how = Blocking { order: &[0], vector_log2, reduced: &[] };
        let layout = Layout::blocked(&flat, self.plan.thread_bits, &how);
        let tile = Tile::new(elem, &flat, &layout, vec![val; layout.local_count(&flat)]);
        RowMajor { shape: shape.into(), ..self.write_row_major(&tile) }
    }

    fn write_row_major(&mut self, tile: &Tile) -> RowMajor {
        let buffer = self.b.buffer(tile.shape.iter().product::<usize>() * tile.elem.bytes());
        let copy = RowMajor { elem: tile.elem, shape: tile.shape.clone(), buffer };
        let is_owner = self.b.thread_bits_clear(tile.layout.free_mask());
        let count = copy.vector_count(&tile.layout);
        for (coord, vals) in
            tile.layout.offsets(&tile.shape).iter().step_by(count).zip(tile.vals.chunks(count))
        {
            let address = self.row_major_address(&copy, &tile.layout, coord, None).0;
            self.store_shared(is_owner, address, tile.elem, vals);
        }
        self.b.barrier();
        copy
    }

    pub(super) fn read_row_major(&mut self, copy: &RowMajor, layout: &Layout) -> Tile {
        let (mut vals, count) = (Vec::new(), copy.vector_count(layout));
        for coord in layout.offsets(&copy.shape).iter().step_by(count) {
            let address = self.row_major_address(copy, layout, coord, None).0;
            vals.extend(self.load_shared(address, copy.elem, count));
        }
        self.b.memory_effect(MemoryEffect::Read(copy.buffer));
        Tile::new(copy.elem, &copy.shape, layout, vals)
    }

    /// A thread's element with one axis's position replaced, or zero if that is out of range. The
    /// caller marks the read.
    pub(super) fn read_at(
        &mut self,
        copy: &RowMajor,
        layout: &Layout,
        coord: &[usize],
        replaced: (usize, Val),
    ) -> Val {
        let (address, in_range) = self.row_major_address(copy, layout, coord, Some(replaced));
        let class = Class::of_word(copy.elem);
        let opcode = Opcode::Ld(Space::Shared, Width::of(copy.elem, 1));
        let word = self.b.variable(Val::Imm(0), class);
        self.b.emit(in_range, Kind::Value, opcode, &[word], &[address]);
        self.b.unpack(copy.elem, &[word], 1)[0]
    }

    /// The address of a thread's element, with one axis's position replaced, and whether that is in range.
    pub(super) fn row_major_address(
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
        let mut held = 0;
        for axis in (0..self.shape.len()).rev() {
            held += layout.vector_log2(&self.shape, axis);
            if layout.axis_mask(axis) != 0 {
                break;
            }
        }
        (1 << held).min(crate::layout::shared::VECTOR_BYTES / self.elem.bytes())
    }
}
