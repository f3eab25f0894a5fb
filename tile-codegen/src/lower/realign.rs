//! Aligned vectors on rows that are not aligned: the addresses of a peeled access, and loads that
//! read the aligned pieces around each of theirs and shift them into place.

use super::address::Place;
use super::elementwise::Row;
use super::{Lowerer, Tile};
use crate::analysis::range::Range;
use crate::layout::{Layout, moved};
use crate::output::Param;
use crate::path::Path;
use crate::plan::access::Realignment;
use crate::realign::Peeled;
use crate::thread::{Class, Opcode, Ty, Val};
use tile_ir::{Access, BinaryOp, CompareOp, ElemType, Inst, TensorId};

/// The registers of a thread's elements, in runs of `len` neighbours along an axis.
pub(super) fn runs(layout: &Layout, shape: &[usize], axis: usize, len: usize) -> Vec<Vec<usize>> {
    let firsts = layout.offsets(shape).into_iter().filter(|coord| coord[axis] % len == 0);
    let register =
        |first: &[usize], at| layout.register(shape, &moved(first, axis, first[axis] + at));
    firsts.map(|first| (0..len).map(|at| register(&first, at)).collect()).collect()
}

/// Neighbours that lie somewhere in a window of aligned pieces.
pub(super) struct MisalignedRun {
    pub registers: Vec<usize>,
    /// The places of the window, and what fills them.
    pub window: Vec<(Place, Val)>,
    /// How many elements into the first the neighbours start, less one if the window is early.
    misalignment: Val,
    is_early: bool,
    /// Their own guards and fills, if the window's do not stand for them.
    masks: Vec<(Val, Val)>,
}

/// The elements of a peeled access, with the subscripts that they have outside the head.
pub(super) struct Straight {
    /// Their masks fail in the head.
    pub subscripts: Vec<Row>,
    /// For each, whether it lies past the head.
    pub past_head: Vec<Val>,
    /// Their masks as they were.
    masks: Vec<Val>,
}

impl Lowerer<'_> {
    /// The low bits of an element's address, counted in elements.
    fn element_address(&mut self, tensor: TensorId, subscript: &[Val]) -> Val {
        let facts = &self.plan.facts.tensors[tensor];
        let size_log2 = self.kernel.signature.tensors[tensor].elem.bytes().ilog2();
        let mut align = u32::from(facts.align_log2).saturating_sub(size_log2);
        let mut total = Val::Imm(0);
        if facts.align_log2 < 4 {
            let pointer = self.param(Param::Address(tensor), Class::B32);
            total = self.b.op(Opcode::Shr(Ty::U32), &[pointer.into(), Val::Imm(size_log2.into())]);
        }
        for axis in facts.unaligned_axes(4 - size_log2) {
            let index = self.b.modulo(subscript[axis], 4 - size_log2);
            let stride = match facts.strides[axis].known() {
                Some(stride) => Val::Imm(stride),
                None => self.param(Param::Stride(tensor, axis), Class::B32).into(),
            };
            if index != Val::Imm(0) {
                align = align.min(self.b.align(index) + facts.strides[axis].align_log2());
                let index = self.b.narrow(index);
                total = self.b.op(Opcode::Mad(Ty::S32), &[index, stride, total]);
            }
        }
        self.b.described(total, Range::I32, align)
    }

    /// How far an element lies past a multiple of `len` elements, which fit one vector.
    pub(super) fn misalignment(&mut self, tensor: TensorId, subscript: &[Val], len: usize) -> Val {
        let address = self.element_address(tensor, subscript);
        self.b.index_binary(BinaryOp::And, address, Val::Imm(len as i64 - 1))
    }

    /// The value of an instruction that stands for the address on which the peeling depends.
    pub(super) fn peeling_address(&mut self, inst: &Inst, layout: &Layout) -> Option<Tile> {
        let (tensor, indices) = self.plan.peeling.addresses.get(&inst.results[0])?;
        let shape = self.kernel.shape(inst.results[0]);
        let rows = self.rows(indices, shape, layout);
        let vals: Vec<Val> = rows.iter().map(|row| self.element_address(*tensor, row)).collect();
        Some(Tile::new(ElemType::I64, shape, layout, vals))
    }

    pub(super) fn straight(
        &mut self,
        access: &Access,
        peeled: &Peeled,
        layout: &Layout,
    ) -> Straight {
        // Only some threads ask for the head's subscripts, and a layout conversion needs all threads.
        if !self.plan.has_free_subscripts(access) {
            self.subscripts(access, layout);
        }
        let mut subscripts = self.subscripts(&peeled.straight(access), layout);
        let (own, head) = (self.position(layout, peeled.axis), Val::Imm(1 << peeled.vector_log2));
        let (mut past_head, mut masks) = (Vec::new(), Vec::new());
        for (subscript, coord) in
            subscripts.iter_mut().zip(layout.offsets(&self.plan.access_shape(access)))
        {
            let position = self.b.offset(own, coord[peeled.axis] as i64);
            let (past, mask) =
                (self.b.index_compare(CompareOp::Ge, position, head), access.indices.len());
            masks.push(subscript[mask]);
            subscript[mask] = self.b.and(subscript[mask], past);
            past_head.push(past);
        }
        Straight { subscripts, past_head, masks }
    }

    /// The places of a peeled access outside its head.
    pub(super) fn straight_places(
        &mut self,
        access: &Access,
        peeled: &Peeled,
        layout: &Layout,
        straight: &Straight,
    ) -> Vec<Place> {
        let shape = self.plan.access_shape(access);
        let len = 1 << layout.vector_log2(&shape, peeled.axis).min(peeled.vector_log2);
        let mut places = Vec::new();
        for (at, coord) in layout.offsets(&shape).iter().enumerate() {
            let mut place = self.place(access.tensor, &straight.subscripts[at]);
            place.guard = self.b.without_implied(place.guard, straight.past_head[at]);
            if peeled.aligned {
                place = self.known_aligned(access.tensor, place, coord[peeled.axis] % len, len);
            }
            places.push(place);
        }
        places
    }

    /// Does some work on each element in the head, with its register and place, behind one branch.
    /// It may be done twice for an element, under guards of which at most one holds.
    pub(super) fn in_head(
        &mut self,
        access: &Access,
        layout: &Layout,
        straight: &Straight,
        head: &[(usize, Val)],
        work: &mut dyn FnMut(&mut Self, usize, Place),
    ) {
        let Some(peeled) = self.plan.peeling.of(access) else { return };
        let mut conditions: Vec<Val> = head.iter().map(|element| element.1).collect();
        conditions.dedup();
        let only = conditions.len() == 1;
        let inside = |this: &mut Self, place: Place, inside: Val| Place {
            guard: if only { place.guard } else { this.b.and(place.guard, inside) },
            ..place
        };
        self.cold_branch(conditions, |this| {
            if peeled.mask_varies {
                let subscripts = this.subscripts(access, layout);
                for &(register, is_inside) in head {
                    let place = this.place(access.tensor, &subscripts[register]);
                    let place = inside(this, place, is_inside);
                    work(this, register, place);
                }
                return;
            }
            // The row's first elements and its last each lie at constant offsets from one address.
            let (shape, mask) = (this.plan.access_shape(access), access.indices.len());
            let (own, coords) = (this.position(layout, peeled.axis), layout.offsets(&shape));
            let (shifts, mut lasts) = (this.get_all(peeled.shift, &shape, layout), Vec::new());
            for &(register, is_inside) in head {
                let position = this.b.offset(own, coords[register][peeled.axis] as i64);
                let [first, last] =
                    [(CompareOp::Ge, 0), (CompareOp::Lt, shape[peeled.axis])].map(|(op, lap)| {
                        let mut subscript = straight.subscripts[register].clone();
                        let holds = this.b.index_compare(op, position, shifts[register]);
                        subscript[mask] = this.b.and(straight.masks[register], holds);
                        subscript[peeled.unit] = this.b.offset(subscript[peeled.unit], lap as i64);
                        let place = this.place(access.tensor, &subscript);
                        inside(this, place, is_inside)
                    });
                work(this, register, first);
                lasts.push((register, last));
            }
            // A row that its tile holds whole seldom reaches so far.
            let mut any: Vec<Val> = Vec::new();
            for (_, place) in &lasts {
                let last = any.pop().unwrap_or(Val::FALSE);
                match this.b.loosest(last, place.guard) {
                    Some(loosest) => any.push(loosest),
                    None => any.extend([last, place.guard]),
                }
            }
            this.cold_branch(any, |this| {
                lasts.into_iter().for_each(|(register, place)| work(this, register, place))
            });
        });
    }

    /// The registers of the elements that may lie in the head, each with whether it does.
    pub(super) fn head(&mut self, straight: &Straight, is_owner: Val) -> Vec<(usize, Val)> {
        let elements =
            straight.past_head.iter().enumerate().filter(|(_, past)| **past != Val::TRUE);
        let inside = |(register, &past): (usize, &Val)| {
            let inside = self.b.not(past);
            (register, self.b.and(inside, is_owner))
        };
        elements.map(inside).collect()
    }

    /// The same place, which is known to be element `at` of an aligned vector of `len`.
    pub(super) fn known_aligned(
        &mut self,
        tensor: TensorId,
        place: Place,
        at: usize,
        len: usize,
    ) -> Place {
        let size = self.kernel.signature.tensors[tensor].elem.bytes();
        let excess = (place.offset - (at * size) as i64).rem_euclid((len * size) as i64);
        let base = match excess {
            0 => place.base,
            _ => self.b.pure(Opcode::Add(Ty::S64), &[place.base.into(), excess.into()]),
        };
        Place { base, offset: place.offset - excess, align: (len * size).ilog2(), ..place }
    }

    /// The window around some neighbours along the axis `unit` of a read-only tensor.
    pub(super) fn misaligned_run(
        &mut self,
        tensor: TensorId,
        Realignment { unit, len, piece_len, .. }: Realignment,
        registers: Vec<usize>,
        subscripts: &[Row],
        fills: &[Val],
    ) -> MisalignedRun {
        let (mut subscript, mut fill) = (subscripts[registers[0]].clone(), fills[registers[0]]);
        let mask = subscript.len() - 1;
        let mut masks = Vec::new();
        if registers.iter().any(|&at| (subscripts[at][mask], fills[at]) != (subscript[mask], fill))
        {
            masks.extend(
                registers.iter().map(|&at| (self.place(tensor, &subscripts[at]).guard, fills[at])),
            );
            (subscript[mask], fill) = (Val::TRUE, Val::Imm(0));
        }
        // A window of small pieces starts a whole one early rather than end one late, past a row.
        let is_early = piece_len < len;
        subscript[unit] = self.b.offset(subscript[unit], -i64::from(is_early));
        let misalignment = self.misalignment(tensor, &subscript, piece_len);
        let first = self.b.add_scaled(subscript[unit], misalignment, -1);
        let mut window = Vec::new();
        for at in 0..len + piece_len {
            subscript[unit] = self.b.offset(first, at as i64);
            let place = self.place(tensor, &subscript);
            window.push((self.known_aligned(tensor, place, at % piece_len, piece_len), fill));
        }
        MisalignedRun { registers, window, misalignment, is_early, masks }
    }

    /// The windows of a line that many rows share. What they leave is read element by element: the
    /// head, and vectors that a bound may cut unless there are many.
    pub(super) fn line_windows(
        &mut self,
        access: &Access,
        layout: &Layout,
        straight: &Straight,
        fills: &[Val],
    ) -> Vec<MisalignedRun> {
        let Some(how) = self.plan.realignment(access, layout) else { return Vec::new() };
        let all = runs(layout, &self.plan.access_shape(access), how.axis, how.len);
        let (past, heads): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|run| straight.past_head[run[0]] == Val::TRUE);
        let is_whole =
            |run: &MisalignedRun| run.window.iter().all(|key| key.0.guard == run.window[0].0.guard);
        // Words reach less far, and so may stay within a bound that larger pieces cross.
        let piece_len = 4 / self.kernel.signature.tensors[access.tensor].elem.bytes();
        let window = |run: Vec<usize>| {
            let mut with = |how| {
                self.misaligned_run(access.tensor, how, run.clone(), &straight.subscripts, fills)
            };
            Some(with(how))
                .filter(is_whole)
                .unwrap_or_else(|| with(Realignment { piece_len, ..how }))
        };
        let mut windows: Vec<MisalignedRun> = past.into_iter().map(window).collect();
        if windows.iter().filter(|run| !is_whole(run)).count() <= 2 * heads.len() {
            windows.retain(is_whole);
        }
        if !windows.is_empty() {
            self.report.took(Path::LoadRealignedByWords);
        }
        windows
    }

    /// One word fewer, which start `misalignment` elements into the first: at most a word, unless
    /// it `wraps`.
    fn funnel(
        &mut self,
        elem: ElemType,
        words: &[Val],
        misalignment: Val,
        wraps: bool,
    ) -> Vec<Val> {
        let opcode = Opcode::Shf { wraps };
        let misalignment = self.b.narrow(misalignment);
        let by = self.b.op(Opcode::Mul(Ty::S32), &[misalignment, Val::Imm(elem.bits().into())]);
        let shift = |pair: &[Val]| self.b.op(opcode, &[pair[0], pair[1], by]);
        words.windows(2).map(shift).collect()
    }

    /// The neighbours, given what their window holds: whole words move by selects, then bytes by shifts.
    pub(super) fn shift_into_place(
        &mut self,
        elem: ElemType,
        run: &MisalignedRun,
        window: &[Val],
    ) -> Vec<Val> {
        let (class, len) = (Class::of_word(elem), run.registers.len());
        let bits = class.bits_type();
        let mut words = self.b.pack(elem, window);
        let per_word = window.len() / words.len();
        let count = len / per_word;
        let (misalignment, align) =
            (self.b.narrow(run.misalignment), self.b.align(run.misalignment));
        for step in (0..(words.len() - count).ilog2()).rev().map(|log2| 1 << log2) {
            if (step * per_word).ilog2() >= align {
                let mask = Val::Imm((step * per_word) as i64);
                let bit = self.b.op(Opcode::And(Ty::B32), &[misalignment, mask]);
                let moves = self.b.integer_compare(CompareOp::Ne, ElemType::U32, bit, Val::Imm(0));
                words = (0..count + step)
                    .map(|at| self.b.select(bits, moves, words[at + step], words[at]))
                    .collect();
            }
        }
        if run.is_early {
            let within =
                self.b.index_binary(BinaryOp::And, run.misalignment, Val::Imm(per_word as i64 - 1));
            let within = self.b.offset(within, 1);
            words = self.funnel(elem, &words[..=count], within, false);
        } else if per_word.ilog2() > align {
            words = self.funnel(elem, &words[..=count], run.misalignment, true);
        }
        let words: Vec<_> = words[..count].iter().map(|&word| self.b.reg(word, class)).collect();
        let mut vals = self.b.unpack(elem, &words, len);
        for (val, &(guard, fill)) in vals.iter_mut().zip(&run.masks) {
            *val = self.b.select(elem, guard, *val, fill);
        }
        vals
    }
}
