//! Stores to global memory, and what `explain` says of loads and stores.

use super::Lowerer;
use super::address::{Piece, Place};
use crate::advice;
use crate::layout::Layout;
use crate::output::NoteKind;
use crate::path::Path;
use crate::thread::{Class, MemoryEffect, Opcode, Operand, Reg, Space, Ty, Val, Width};
use tile_ir::{Access, ElemType, InstId};

impl Lowerer<'_> {
    pub(super) fn store(&mut self, id: InstId) {
        if let Some(stores) = self.plan.interleaved.get(&id) {
            return self.store_together(stores);
        }
        let Some(access) = self.kernel.access(&self.kernel.insts[id]) else {
            unreachable!("a store is an access")
        };
        let (elem, layout) =
            (self.kernel.signature.tensors[access.tensor].elem, self.plan.access_layout(id));
        let vals = self.get_all(access.values[0], &self.plan.access_shape(&access), &layout);
        let mark = |this: &mut Self, owners| {
            this.b.memory_effect(MemoryEffect::Global {
                tensor: access.tensor,
                writes: true,
                owners,
                loc: this.b.loc,
            })
        };
        if let Some(span) = self.plan.staged_span(&self.kernel.insts[id], &layout) {
            return self.store_staged(&access, &span, &layout, &vals, &|this| mark(this, None));
        }
        let (places, head) = match self.plan.peeling.of(&access) {
            Some(peeled) => {
                self.report.took(Path::StorePeeled);
                let straight = self.straight(&access, peeled, &layout);
                let mut places = self.straight_places(&access, peeled, &layout, &straight);
                self.restrict_to_owners(&mut places, &layout);
                let is_owner = self.b.thread_bits_clear(layout.free_mask());
                (places, Some((self.head(&straight, is_owner), straight)))
            }
            None => (self.owned_places(&access, &layout), None),
        };
        mark(self, self.plan.owners(&access, &layout));
        if let Some((head, straight)) = head {
            self.in_head(&access, &layout, &straight, &head, &mut |this, register, place| {
                let words = this.b.pack_regs(elem, &[vals[register]]);
                this.write_words(elem, place, 1, &words);
            });
        }
        let pieces = self.write_places(elem, &places, &vals);
        self.report_access("store", &access, &layout, &pieces, 1);
    }

    /// Stores of one tensor in one layout, which write different elements.
    fn store_together(&mut self, stores: &[InstId]) {
        let Some(&last) = stores.last() else { return };
        let (kernel, layout) = (self.kernel, self.plan.access_layout(last));
        let access = |id: InstId| kernel.access(&kernel.insts[id]).expect("a store is an access");
        let (mut places, mut vals) = (Vec::new(), Vec::new());
        for access in stores.iter().map(|&id| access(id)) {
            vals.extend(
                self.get_all(access.values[0], &self.plan.access_shape(&access), &layout).iter(),
            );
            places.extend(self.owned_places(&access, &layout));
        }
        let Access { tensor, .. } = access(last);
        let (owners, loc) = (self.plan.owners(&access(last), &layout), self.b.loc);
        self.b.memory_effect(MemoryEffect::Global { tensor, writes: true, owners, loc });
        let pieces = self.write_places(kernel.signature.tensors[tensor].elem, &places, &vals);
        self.report.took(Path::StoreInterleaved);
        self.report_access("store", &access(last), &layout, &pieces, stores.len());
    }

    /// Writes a value to each place, in the widest pieces that they make.
    pub(super) fn write_places(
        &mut self,
        elem: ElemType,
        places: &[Place],
        vals: &[Val],
    ) -> Vec<Piece> {
        let wanted = places.iter().map(|place| place.guard != Val::FALSE).collect();
        let pieces = self.pieces(places, wanted, elem.bytes(), &|_, _, _| None);
        let mut words = Vec::new();
        for piece in &pieces {
            let members: Vec<Val> =
                piece.members.iter().filter_map(|member| member.1).map(|at| vals[at]).collect();
            words.push(self.b.pack_regs(elem, &members));
        }
        let write = |this: &mut Self, is_cut: bool| {
            for (piece, words) in pieces.iter().zip(&words) {
                if piece.partial.is_some() == is_cut {
                    let place = Place { guard: piece.guard, ..piece.members[0].0 };
                    this.write_words(elem, place, piece.members.len(), words);
                }
            }
        };
        write(self, true);
        let (edges, class) = (self.edges(&pieces, &|_| Vec::new()), Class::of_word(elem));
        self.cold_branch(edges.iter().map(|edge| edge.is_cut), |this| {
            for edge in &edges {
                for (at, place) in this.edge_places(edge, &pieces).into_iter().enumerate() {
                    let (word, byte) =
                        (at * elem.bytes() / elem.bytes().max(4), at * elem.bytes() % 4);
                    let held = |piece: usize| words[edge.pieces[piece].0][word].into();
                    let mut bits = this.of_cut(edge, class.bits_type(), &held);
                    if byte > 0 {
                        bits = this.b.op(Opcode::Shr(Ty::U32), &[bits, Val::Imm(8 * byte as i64)]);
                    }
                    let bits = this.b.reg(bits, class);
                    this.write_words(elem, place, 1, &[bits]);
                }
            }
        });
        // ptxas would move these past the branch, and hold all their words until then.
        write(self, false);
        pieces
    }

    pub(super) fn write_words(
        &mut self,
        elem: ElemType,
        place: Place,
        count: usize,
        words: &[Reg],
    ) {
        let opcode = Opcode::St(Space::Global, Width::of(elem, count));
        self.b.effect(place.guard, opcode, &[place.operand(), Operand::list(words)]);
    }

    /// The places of an access that only one of the threads holding each duplicate makes.
    pub(super) fn owned_places(&mut self, access: &Access, layout: &Layout) -> Vec<Place> {
        let subscripts = self.subscripts(access, layout);
        let mut places: Vec<Place> =
            subscripts.iter().map(|subscript| self.place(access.tensor, subscript)).collect();
        self.restrict_to_owners(&mut places, layout);
        places
    }

    fn restrict_to_owners(&mut self, places: &mut [Place], layout: &Layout) {
        let is_owner = self.b.thread_bits_clear(layout.free_mask());
        places.iter_mut().for_each(|place| place.guard = self.b.and(place.guard, is_owner));
    }

    /// `sharers` counts the accesses that these pieces serve.
    pub(super) fn report_access(
        &mut self,
        verb: &str,
        access: &Access,
        layout: &Layout,
        pieces: &[Piece],
        sharers: usize,
    ) {
        let is_load = verb == "load";
        for piece in pieces {
            self.report.took(match (is_load, piece.members.len(), piece.partial) {
                (true, 1, _) => Path::LoadScalar,
                (true, _, Some(_)) => Path::LoadRagged,
                (true, ..) if piece.members.iter().any(|member| member.1.is_none()) => {
                    Path::LoadWidened
                }
                (true, ..) => Path::LoadVector,
                (false, 1, _) => Path::StoreScalar,
                (false, _, Some(_)) => Path::StoreRagged,
                (false, ..) => Path::StoreVector,
            });
        }
        let tensor = &self.kernel.signature.tensors[access.tensor];
        let what = format!("{verb} {}", tensor.name);
        advice::on_access(&mut self.report, self.b.loc, &what, &self.plan.pattern(access), layout);
        let how = match pieces.iter().map(|piece| piece.members.len()).max() {
            Some(count) => self.describe_width(access, layout, count),
            None => "no instruction of its own".into(),
        };
        let edge = if pieces.iter().any(|piece| piece.partial.is_some()) {
            "; single elements where a bound cuts a vector"
        } else {
            ""
        };
        let realigned = match self.plan.peeling.of(access) {
            _ if self.plan.realignment(access, layout).is_some() => ", realigned in registers",
            Some(_) => ", realigned by peeling the row's head",
            None => "",
        };
        let window = match sharers {
            1 => String::new(),
            _ if is_load => format!("; {sharers} loads share a window in registers"),
            _ => format!("; {sharers} stores share them"),
        };
        self.note(NoteKind::Access, format!("{what}: {how}{realigned}{window}{edge}"));
    }

    /// Says how wide an access of `count` elements is, and what kept it from being wider.
    pub(super) fn describe_width(&self, access: &Access, layout: &Layout, count: usize) -> String {
        let pattern = self.plan.pattern(access);
        let bytes = count * self.kernel.signature.tensors[access.tensor].elem.bytes();
        let Some(&axis) = pattern.order.first() else { return format!("one {bytes}-byte scalar") };
        let held = 1usize << layout.vector_log2(&pattern.shape, axis);
        let width = format!(
            "{bytes}-byte {} along axis {axis}",
            if count > 1 { "vectors" } else { "elements" }
        );
        match pattern.limit {
            _ if bytes == 16 => width,
            Some(limit) if count == 1 << pattern.vector_log2 => format!("{width}, because {limit}"),
            _ if count >= held => {
                format!("{width}, because each thread holds only {held} neighbouring elements")
            }
            _ => format!("{width}, because the mask or the bounds differ between neighbours"),
        }
    }
}
