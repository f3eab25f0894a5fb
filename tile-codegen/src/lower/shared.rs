//! Writes tiles to shared memory and reads them back, in the widest instructions that fit.

use super::{Lowerer, Tile};
use crate::layout::shared::{SharedLayout, VECTOR_BYTES, panel_bytes};
use crate::layout::{Bit, Coord, LANE_BITS, Layout};
use crate::path::Path;
use crate::thread::print::SHARED_SYMBOL;
use crate::thread::{BufferId, Class, MemoryEffect, Opcode, Operand, Reg, Space, Ty, Val, Width};
use tile_ir::{ElemType, Shape, Type};

/// A tile in shared memory, or a block of one.
#[derive(Clone)]
pub(super) struct SharedTile {
    pub elem: ElemType,
    pub shape: Shape,
    pub layout: SharedLayout,
    /// Where this block starts in the whole tile: a multiple of its shape.
    pub origin: Coord,
    pub buffer: BufferId,
    /// The whole tile starts at the sum of these two, in bytes from the buffer's start.
    pub offset: usize,
    pub slot: Val,
}

impl SharedTile {
    pub fn new(ty: &Type, layout: SharedLayout, buffer: BufferId) -> SharedTile {
        let origin = Coord::from_elem(0, ty.shape.len());
        SharedTile {
            elem: ty.elem,
            shape: ty.shape.clone(),
            layout,
            origin,
            buffer,
            offset: 0,
            slot: Val::Imm(0),
        }
    }

    pub fn permuted(&self, order: &[usize]) -> SharedTile {
        let [shape, origin] = [&self.shape, &self.origin]
            .map(|sides| order.iter().map(|&axis| sides[axis]).collect());
        SharedTile { shape, origin, layout: self.layout.permuted(order), ..*self }
    }

    /// The axis along which its rows run.
    pub fn inner_axis(&self) -> usize {
        self.layout.run(&self.shape, self.elem.bytes()).first().map_or(0, |bit| bit.axis)
    }

    /// The width of its panels.
    pub fn panel_bytes(&self) -> usize {
        panel_bytes(self.shape[self.inner_axis()], self.elem.bytes())
    }

    /// `start` must have none of the bits that threads take of the block and the atom has.
    pub fn block(&self, axis: usize, start: usize, len: usize) -> SharedTile {
        let mut block = self.clone();
        (block.origin[axis], block.shape[axis]) = (self.origin[axis] + start, len);
        block
    }

    /// A thread's elements, in groups of at most `max_bytes` that are adjacent and aligned here.
    pub fn vectors(&self, layout: &Layout, max_bytes: usize) -> Vec<Vec<Coord>> {
        let most =
            (max_bytes.min(self.layout.vector_bytes) / self.elem.bytes()).max(1).ilog2() as usize;
        let run = self.layout.run(&self.shape, self.elem.bytes());
        let bits: Vec<Bit> =
            run.into_iter().take(most).take_while(|&bit| layout.is_local(bit)).collect();
        groups(layout, &self.shape, &bits)
    }
}

/// A thread's elements, in groups that differ only in these local bits, the first changing fastest.
fn groups(layout: &Layout, shape: &[usize], bits: &[Bit]) -> Vec<Vec<Coord>> {
    let firsts =
        layout.offsets(shape).into_iter().filter(|coord| !bits.iter().any(|bit| bit.is_set(coord)));
    let double = |mut group: Vec<Coord>, bit: &Bit| {
        group.extend(group.clone().iter().map(|coord| bit.set_in(coord)));
        group
    };
    firsts.map(|first| bits.iter().fold(vec![first], double)).collect()
}

/// The part of a shared address that depends on the thread, and the bits that it can have.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    bits: Val,
    span: usize,
    /// What its bits above the atom add.
    added: Val,
}

impl Lowerer<'_> {
    /// For threads whose index bits stand for these coordinate bits.
    pub(super) fn cursor(
        &mut self,
        tile: &SharedTile,
        bases: impl Iterator<Item = (usize, Bit)>,
    ) -> Cursor {
        let bases = Vec::from_iter(bases);
        let images =
            Vec::from_iter(bases.iter().map(|&(position, bit)| (position, tile.layout.image(bit))));
        let thread = self.b.special("%tid.x");
        Cursor {
            added: self.steps(thread.into(), tile, &bases),
            span: images.iter().fold(0, |span, (_, image)| span | image),
            bits: self.b.thread_xor(images),
        }
    }

    /// What the set bits of a thread's index add to an offset, of those whose bases lie above the atom.
    pub(super) fn steps(&mut self, thread: Val, tile: &SharedTile, bases: &[(usize, Bit)]) -> Val {
        let mut total = Val::Imm(0);
        for &(position, bit) in bases.iter().filter(|(_, bit)| tile.layout.step_bytes(*bit) > 0) {
            let is_set = self.b.op(Opcode::Bfe, &[thread, Val::Imm(position as i64), Val::Imm(1)]);
            let step = Val::Imm(tile.layout.step_bytes(bit) as i64);
            total = self.b.op(Opcode::Mad(Ty::S32), &[is_set, step, total]);
        }
        total
    }

    /// Only the bits that a thread's own can meet need an XOR. The rest is the instruction's offset.
    pub(super) fn shared_address(
        &mut self,
        tile: &SharedTile,
        cursor: Cursor,
        coord: &[usize],
    ) -> Operand {
        let coord: Coord =
            coord.iter().zip(&tile.origin).map(|(offset, origin)| offset + origin).collect();
        let (within, atom) = tile.layout.offset(&coord);
        let bits = match within & cursor.span {
            0 => cursor.bits,
            flipped => self.b.op(Opcode::Xor(Ty::B32), &[cursor.bits, Val::Imm(flipped as i64)]),
        };
        let offset = tile.offset + atom + (within & !cursor.span);
        match tile.slot {
            Val::Imm(slot) => Operand::Shared(
                self.shared_base(&[bits, cursor.added]),
                tile.buffer,
                offset + slot as usize,
            ),
            slot => {
                Operand::Shared(self.shared_base(&[bits, cursor.added, slot]), tile.buffer, offset)
            }
        }
    }

    /// The start of shared memory plus some 32-bit offsets.
    pub(super) fn shared_base(&mut self, offsets: &[Val]) -> Reg {
        let mut address = Val::from(self.b.special(SHARED_SYMBOL));
        for &offset in offsets.iter().filter(|&&offset| offset != Val::Imm(0)) {
            address = self.b.op(Opcode::Add(Ty::S32), &[address, offset]);
        }
        self.b.reg(address, Class::B32)
    }

    pub(super) fn store_shared(
        &mut self,
        guard: Val,
        address: Operand,
        elem: ElemType,
        vals: &[Val],
    ) {
        let words = self.b.pack_regs(elem, vals);
        let opcode = Opcode::St(Space::Shared, Width::of(elem, vals.len()));
        self.b.effect(guard, opcode, &[address, Operand::list(&words)]);
    }

    pub(super) fn load_shared(
        &mut self,
        address: Operand,
        elem: ElemType,
        count: usize,
    ) -> Vec<Val> {
        let width = Width::of(elem, count);
        let opcode = Opcode::Ld(Space::Shared, width);
        let words = self.b.pinned(Class::of_word(elem), width.count.into(), opcode, &[address]);
        // The instruction has extended a single byte with zeros.
        if (elem, count) == (ElemType::U8, 1) {
            return vec![words[0].into()];
        }
        self.b.unpack(elem, &words, count)
    }

    /// Writes the elements that `chosen` accepts, each from one thread.
    pub(super) fn write_shared(
        &mut self,
        to: &SharedTile,
        tile: &Tile,
        chosen: &dyn Fn(&[usize]) -> bool,
    ) {
        let (is_owner, cursor) = (
            self.b.thread_bits_clear(tile.layout.free_mask()),
            self.cursor(to, tile.layout.bases()),
        );
        for members in
            to.vectors(&tile.layout, VECTOR_BYTES).iter().filter(|members| chosen(&members[0]))
        {
            let vals: Vec<Val> = members.iter().map(|coord| tile.at(coord)).collect();
            let address = self.shared_address(to, cursor, &members[0]);
            self.store_shared(is_owner, address, tile.elem, &vals);
        }
    }

    /// Reads the elements that `chosen` accepts into their registers' places in `vals`.
    pub(super) fn read_some(
        &mut self,
        from: &SharedTile,
        layout: &Layout,
        chosen: &dyn Fn(&[usize]) -> bool,
        vals: &mut [Val],
    ) {
        let cursor = self.cursor(from, layout.bases());
        for members in
            from.vectors(layout, VECTOR_BYTES).iter().filter(|members| chosen(&members[0]))
        {
            let address = self.shared_address(from, cursor, &members[0]);
            for (coord, val) in
                members.iter().zip(self.load_shared(address, from.elem, members.len()))
            {
                vals[layout.register(&from.shape, coord)] = val;
            }
        }
        self.b.memory_effect(MemoryEffect::Read(from.buffer));
    }

    pub(super) fn read_shared(&mut self, from: &SharedTile, layout: &Layout) -> Tile {
        let mut vals = vec![Val::Imm(0); layout.local_count(&from.shape)];
        self.read_some(from, layout, &|_| true, &mut vals);
        Tile::new(from.elem, &from.shape, layout, vals)
    }

    /// Reads an operand of `mma`, by `ldmatrix` if its rows of 16 bytes divide the layout.
    /// `preferred` lists local bits in the order in which the instruction wants its registers.
    pub(super) fn read_fragments(
        &mut self,
        from: &SharedTile,
        layout: &Layout,
        preferred: &[Bit],
    ) -> Tile {
        let Some(matrices) = Matrices::of(from, layout) else {
            return self.read_shared(from, layout);
        };
        self.report.took(if matrices.transposed {
            Path::LdmatrixTransposed
        } else {
            Path::Ldmatrix
        });
        let mut vals = vec![Val::Imm(0); layout.local_count(&from.shape)];
        for (address, members) in self.matrix_moves(from, layout, &matrices, preferred) {
            let count = members.len() * from.elem.bytes() / 4;
            let opcode = Opcode::Ldmatrix { count: count as u8, transposed: matrices.transposed };
            let words = self.b.pinned(Class::B32, count, opcode, &[address]);
            for (coord, val) in members.iter().zip(self.b.unpack(from.elem, &words, members.len()))
            {
                vals[layout.register(&from.shape, coord)] = val;
            }
        }
        self.b.memory_effect(MemoryEffect::Read(from.buffer));
        Tile::new(from.elem, &from.shape, layout, vals)
    }

    /// Writes a tile without duplicates, by Hopper's `stmatrix` where that fits.
    pub(super) fn write_fragments(&mut self, to: &SharedTile, tile: &Tile, preferred: &[Bit]) {
        let Some(matrices) = Matrices::of(to, &tile.layout) else {
            return self.write_shared(to, tile, &|_| true);
        };
        self.report.took(Path::Stmatrix);
        for (address, members) in self.matrix_moves(to, &tile.layout, &matrices, preferred) {
            let words = self.b.pack_regs(
                tile.elem,
                &members.iter().map(|coord| tile.at(coord)).collect::<Vec<_>>(),
            );
            let opcode =
                Opcode::Stmatrix { count: words.len() as u8, transposed: matrices.transposed };
            self.b.effect(Val::TRUE, opcode, &[address, Operand::Vector(words.into())]);
        }
    }

    /// For each instruction: this lane's address, and the elements that it moves.
    fn matrix_moves(
        &mut self,
        tile: &SharedTile,
        layout: &Layout,
        matrices: &Matrices,
        preferred: &[Bit],
    ) -> Vec<(Operand, Vec<Coord>)> {
        let Matrices { word, rows, .. } = matrices;
        let mut selectors: Vec<Bit> = Vec::new();
        for bit in preferred.iter().copied().chain(Bit::all(&tile.shape)) {
            if bit.exists_in(&tile.shape)
                && layout.is_local(bit)
                && !word.contains(&bit)
                && !selectors.contains(&bit)
            {
                selectors.push(bit);
            }
        }
        selectors.truncate(2);
        // Each lane names one row: three bits choose it within a matrix, and two the matrix.
        let lanes = rows.iter().copied().chain(selectors.iter().copied().map(Some)).enumerate();
        let warps = layout.bases().filter(|&(position, _)| position >= LANE_BITS);
        let cursor =
            self.cursor(tile, lanes.filter_map(|(lane, bit)| Some((lane, bit?))).chain(warps));
        let groups = groups(layout, &tile.shape, &[&word[..], &selectors].concat());
        groups
            .into_iter()
            .map(|members| (self.shared_address(tile, cursor, &members[0]), members))
            .collect()
    }
}

/// How a layout divides into the 8 × 16-byte matrices of `ldmatrix`.
struct Matrices {
    /// The local bits that fill one register.
    word: Vec<Bit>,
    /// The bits that choose a row of a matrix.
    rows: [Option<Bit>; 3],
    transposed: bool,
}

impl Matrices {
    fn of(tile: &SharedTile, layout: &Layout) -> Option<Matrices> {
        let (size, lanes) = (tile.elem.bytes(), &layout.0[..LANE_BITS]);
        let run = tile.layout.run(&tile.shape, size);
        if size > 4 || size << run.len() < VECTOR_BYTES {
            return None;
        }
        let are = |lanes: &[Option<Bit>], bits: &[Bit]| {
            lanes.iter().copied().eq(bits.iter().copied().map(Some))
        };
        let (word, columns) = run.split_at(run.len() - 2);
        if are(&lanes[..2], columns) && word.iter().all(|&bit| layout.is_local(bit)) {
            return Some(Matrices {
                word: word.to_vec(),
                rows: [lanes[2], lanes[3], lanes[4]],
                transposed: false,
            });
        }
        let pair = Bit::new(lanes[0]?.axis, 0);
        let fits = size == 2 && are(&lanes[2..], &run) && layout.is_local(pair);
        fits.then(|| Matrices {
            word: vec![pair],
            rows: [Some(pair), lanes[0], lanes[1]],
            transposed: true,
        })
    }
}
