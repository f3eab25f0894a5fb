//! Loads from and stores to global memory.
//!
//! All of an access's instructions are predicated and stand together, with no branch between them,
//! so that its loads are in flight at once.

use super::address::{Piece, Place, width_suffix};
use super::{Lowerer, Tile};
use crate::facts::StrideFacts;
use crate::layout::Layout;
use crate::output::NoteKind;
use crate::path::Path;
use crate::thread::{Class, Kind, Operand, Reg, Touch, Val};
use rustc_hash::FxHashMap;
use tile_ir::{Access, ElemType, InstId};

impl Lowerer<'_> {
    pub(super) fn load(&mut self, id: InstId, layout: &Layout) -> Tile {
        let Some(access) = self.kernel.access(&self.kernel.insts[id]) else {
            unreachable!("a load is an access")
        };
        let (tensor, shape) =
            (&self.kernel.signature.tensors[access.tensor], self.plan.access_shape(&access));
        let subscripts = self.subscripts(&access, layout);
        let fills = self.get_all(access.values[0], &shape, layout);
        let mut places: Vec<Place> =
            subscripts.iter().map(|subscript| self.place(access.tensor, subscript)).collect();

        // In a race with another program, threads that each read a duplicate could disagree about a branch.
        let by_owners =
            tensor.mutable && layout.free_mask() != 0 && self.plan.usage.has_control_flow;
        if tensor.mutable {
            let owners =
                self.plan.owners(&access, layout).filter(|_| by_owners || layout.free_mask() == 0);
            self.b.touch(Touch::Global {
                tensor: access.tensor,
                writes: false,
                owners,
                loc: self.b.loc,
            });
        }
        if by_owners {
            self.restrict_to_owners(&mut places, layout);
        }

        // What a thread has read of a read-only tensor serves its other loads too, as in a stencil.
        let mut own = FxHashMap::default();
        let mut loaded = std::mem::take(if tensor.mutable { &mut own } else { &mut self.loaded });
        let mut wanted = Vec::new();
        let mut seen = rustc_hash::FxHashSet::default();
        for key in places.iter().copied().zip(fills.iter().copied()) {
            let known = loaded.get(&key).is_some_and(|(_, scope)| self.b.is_open(*scope));
            wanted.push(!known && key.0.guard != Val::FALSE && seen.insert(key));
            if known {
                self.report.took(Path::LoadReused);
            }
        }
        let strides = &self.plan.facts.tensors[access.tensor].strides[..access.indices.len()];
        let unit_axis = strides
            .iter()
            .rposition(|&stride| stride == StrideFacts::Unit)
            .filter(|_| !tensor.mutable);
        let filler = |this: &mut Self, element: usize, distance| {
            let (axis, mut subscript) = (unit_axis?, subscripts[element].clone());
            subscript[axis] = this.b.offset(subscript[axis], distance);
            Some(this.place(access.tensor, &subscript))
        };
        let pieces = self.pieces(&places, wanted, tensor.elem.bytes(), &filler);
        self.report_access("load", &access, layout, &pieces);

        let fill = |piece: &Piece, at: usize| {
            fills[piece.members[at]
                .1
                .or_else(|| piece.members.iter().find_map(|member| member.1))
                .unwrap_or(0)]
        };
        let words = self.load_pieces(
            &pieces,
            tensor.elem,
            if tensor.mutable { "ld.global" } else { "ld.global.nc" },
            &fill,
        );
        for (piece, words) in pieces.iter().zip(words) {
            for (at, val) in
                self.b.unpack(tensor.elem, &words, piece.members.len()).into_iter().enumerate()
            {
                loaded.insert((piece.members[at].0, fill(piece, at)), (val, self.b.scope()));
            }
        }
        let element = |(&place, &fill): (&Place, &Val)| {
            if place.guard == Val::FALSE { fill } else { loaded[&(place, fill)].0 }
        };
        let tile = Tile::new(
            tensor.elem,
            &shape,
            layout,
            places.iter().zip(fills.iter()).map(element).collect::<Vec<_>>(),
        );
        if !tensor.mutable {
            self.loaded = loaded;
        }
        if by_owners { self.share_from_owners(&tile) } else { tile }
    }

    /// The words of each piece.
    fn load_pieces(
        &mut self,
        pieces: &[Piece],
        elem: ElemType,
        opcode: &str,
        fill: &dyn Fn(&Piece, usize) -> Val,
    ) -> Vec<Vec<Reg>> {
        let (class, size) = (Class::of_word(elem), elem.bytes());
        let mut all = Vec::new();
        for piece in pieces {
            let fills: Vec<Val> = (0..piece.members.len()).map(|at| fill(piece, at)).collect();
            let word = |this: &mut Self, fill| {
                if piece.guard == Val::TRUE {
                    this.b.fresh(class)
                } else {
                    this.b.variable(fill, class)
                }
            };
            let words: Vec<Reg> =
                self.b.pack(elem, &fills).into_iter().map(|fill| word(self, fill)).collect();
            let opcode = format!("{opcode}.{}", width_suffix(fills.len() * size, class));
            self.b.emit(piece.guard, Kind::Value, opcode, &words, &[piece.members[0].0.operand()]);
            all.push(words);
        }
        self.mend_partial(pieces, &mut |this, index, at, guard| {
            let (word, address) =
                (all[index][at * size / size.max(4)], pieces[index].members[at].0.operand());
            let target = if size >= 4 { word } else { this.b.fresh(class) };
            this.b.emit(
                guard,
                Kind::Value,
                format!("{opcode}.{}", width_suffix(size, class)),
                &[target],
                &[address],
            );
            if target != word {
                let operands = [
                    target.into(),
                    word.into(),
                    ((at * size % 4 * 8) as i64).into(),
                    i64::from(elem.bits()).into(),
                ];
                this.b.emit(guard, Kind::Value, "bfi.b32", &[word], &operands);
            }
        });
        all
    }

    pub(super) fn store(&mut self, id: InstId) {
        let Some(access) = self.kernel.access(&self.kernel.insts[id]) else {
            unreachable!("a store is an access")
        };
        let (elem, layout) =
            (self.kernel.signature.tensors[access.tensor].elem, self.plan.access_layout(id));
        let vals = self.get_all(access.values[0], &self.plan.access_shape(&access), &layout);
        let places = self.owned_places(&access, &layout);
        let owners = self.plan.owners(&access, &layout);
        self.b.touch(Touch::Global {
            tensor: access.tensor,
            writes: true,
            owners,
            loc: self.b.loc,
        });

        let wanted = places.iter().map(|place| place.guard != Val::FALSE).collect();
        let pieces = self.pieces(&places, wanted, elem.bytes(), &|_, _, _| None);
        self.report_access("store", &access, &layout, &pieces);
        let write = |this: &mut Self, members: &[(Place, Option<usize>)], guard| {
            let vals: Vec<Val> =
                members.iter().filter_map(|member| member.1).map(|element| vals[element]).collect();
            let words = this.b.pack_regs(elem, &vals);
            let opcode = format!(
                "st.global.{}",
                width_suffix(vals.len() * elem.bytes(), Class::of_word(elem))
            );
            this.b.effect(guard, opcode, &[members[0].0.operand(), Operand::list(&words)]);
        };
        pieces.iter().for_each(|piece| write(self, &piece.members, piece.guard));
        self.mend_partial(&pieces, &mut |this, index, at, guard| {
            write(this, &pieces[index].members[at..=at], guard)
        });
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

    fn report_access(&mut self, verb: &str, access: &Access, layout: &Layout, pieces: &[Piece]) {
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
        let how = match pieces.iter().map(|piece| piece.members.len()).max() {
            Some(count) => self.describe_width(access, layout, count),
            None => "no instruction of its own".into(),
        };
        let edge = if pieces.iter().any(|piece| piece.partial.is_some()) {
            "; single elements where a bound cuts a vector"
        } else {
            ""
        };
        self.note(NoteKind::Access, format!("{verb} {}: {how}{edge}", tensor.name));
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
            Some(limit) if count >= 1 << pattern.vector_log2 => format!("{width}, because {limit}"),
            _ if count >= held => {
                format!("{width}, because each thread holds only {held} neighbouring elements")
            }
            _ => format!("{width}, because the mask or the bounds differ between neighbours"),
        }
    }
}
