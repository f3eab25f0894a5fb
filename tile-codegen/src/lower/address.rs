//! The address and the guard of each element of a global access, and the vectors among them.

use super::Lowerer;
use super::elementwise::Row;
use crate::analysis::range::Range;
use crate::facts::{SMALL_STRIDE, StrideFacts};
use crate::layout::Layout;
use crate::layout::shared::VECTOR_BYTES;
use crate::output::Param;
use crate::path::Path;
use crate::thread::{Class, Opcode, Operand, Reg, Ty, Val};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tile_ir::{Access, BinaryOp, TensorId};

/// A constant part of an index up to this size goes into the instruction. The rest of an index that
/// is in range then still fits 32 bits.
const MAX_OFFSET: u64 = 1 << 20;

/// Where one element is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Place {
    pub base: Reg,
    /// Two to this power divides the base.
    pub align: u32,
    pub offset: i64,
    /// Whether the mask holds and every index is in range. If not, the address means nothing.
    pub guard: Val,
}

impl Place {
    pub fn operand(self) -> Operand {
        Operand::Global(self.base, self.offset)
    }

    /// Whether an access of this size may start here.
    pub fn is_aligned(self, bytes: usize) -> bool {
        bytes <= 1 << self.align && self.offset % bytes as i64 == 0
    }
}

/// Neighbouring elements that one instruction moves.
pub(super) struct Piece {
    /// In address order. Each names the thread's element there, unless it only fills the vector.
    pub members: SmallVec<[(Place, Option<usize>); 8]>,
    /// Holds when all members' guards do.
    pub guard: Val,
    /// If those differ: holds when any does.
    pub partial: Option<Val>,
}

impl Lowerer<'_> {
    /// For each of the thread's elements: its indices, then its mask.
    pub(super) fn subscripts(&mut self, access: &Access, layout: &Layout) -> Vec<Row> {
        self.rows(
            &[access.indices, &[access.mask]].concat(),
            &self.plan.access_shape(access),
            layout,
        )
    }

    pub(super) fn place(&mut self, tensor: TensorId, subscript: &[Val]) -> Place {
        let (param, facts) =
            (&self.kernel.signature.tensors[tensor], &self.plan.facts.tensors[tensor]);
        let size = param.elem.bytes() as i64;
        let pointer = self.param(Param::Address(tensor), Class::B64);
        let base = self.b.pure(Opcode::CvtaToGlobal, &[pointer.into()]);
        let mut place = Place {
            base,
            align: facts.align_log2.into(),
            offset: 0,
            guard: self.b.and(subscript[param.axes.len()], self.may_access(tensor)),
        };
        // Each term is an index, a stride in bytes, and whether both fit 32 bits.
        let mut terms: SmallVec<[(Val, Val, bool); 6]> = SmallVec::new();
        for (axis, (&extent, &index)) in param.axes.iter().zip(subscript).enumerate() {
            let extent = self.axis_extent(extent);
            let is_inside = self.b.in_range(index, extent);
            place.guard = self.b.and(place.guard, is_inside);
            let narrow = self.b.range(extent).hi <= crate::facts::SMALL_INT.into();
            let parts =
                if narrow { self.b.split_in_range(index, MAX_OFFSET) } else { self.b.split(index) };
            let (varying, constant) = match parts {
                (_, constant) if constant.unsigned_abs() > MAX_OFFSET => (index, 0),
                parts => parts,
            };
            match facts.strides[axis] {
                StrideFacts::Zero => {}
                StrideFacts::Record(len) => {
                    let bytes = size * i64::from(len);
                    place.offset += constant * bytes;
                    terms.push((varying, Val::Imm(bytes), narrow));
                }
                StrideFacts::Unit => {
                    place.offset += constant * size;
                    terms.push((varying, Val::Imm(size), narrow));
                }
                StrideFacts::Other { align_log2, small } => {
                    let range =
                        if small { Range::new(-SMALL_STRIDE, SMALL_STRIDE) } else { Range::I64 };
                    let stride = self.index_param(Param::Stride(tensor, axis), range, align_log2);
                    let bytes = self.b.add_scaled(Val::Imm(0), stride, size);
                    terms.extend([
                        (varying, bytes, narrow && small),
                        (Val::Imm(constant), bytes, small),
                    ]);
                }
            }
        }
        // What changes least often comes first, and what differs between a thread's elements last.
        terms.retain(|term| term.0 != Val::Imm(0));
        terms.sort_by_key(|term| (matches!(term.0, Val::Imm(_)), self.b.index_depth(term.0)));
        for (index, stride, narrow) in terms {
            place.align = place.align.min(self.b.align(index) + self.b.align(stride));
            let operands = if narrow {
                [self.b.narrow(index), self.b.narrow(stride)]
                    .map(|factor| self.b.operand(factor))
                    .to_vec()
            } else {
                self.report.took(Path::AddressWide);
                let bytes = self.b.index_binary(BinaryOp::Mul, index, stride);
                vec![self.b.operand(bytes)]
            };
            let opcode = if narrow { Opcode::MadWide } else { Opcode::Add(Ty::S64) };
            place.base = self.b.pure(opcode, &[&operands[..], &[place.base.into()]].concat());
        }
        place
    }

    /// Groups the wanted places into aligned vectors. `filler` may give the place that lies some
    /// elements from one of them, so that a vector with a gap can still be read whole.
    pub(super) fn pieces(
        &mut self,
        places: &[Place],
        wanted: Vec<bool>,
        elem_bytes: usize,
        filler: &dyn Fn(&mut Self, usize, i64) -> Option<Place>,
    ) -> Vec<Piece> {
        self.pieces_up_to(VECTOR_BYTES, places, wanted, elem_bytes, filler)
    }

    pub(super) fn pieces_up_to(
        &mut self,
        most_bytes: usize,
        places: &[Place],
        mut wanted: Vec<bool>,
        elem_bytes: usize,
        filler: &dyn Fn(&mut Self, usize, i64) -> Option<Place>,
    ) -> Vec<Piece> {
        let mut by_address = FxHashMap::default();
        for (element, place) in places.iter().enumerate().filter(|(element, _)| wanted[*element]) {
            by_address.entry((place.base, place.offset)).or_insert(element);
        }
        let mut pieces = Vec::new();
        for (element, &place) in places.iter().enumerate() {
            if !wanted[element] {
                continue;
            }
            let mut widths =
                (1..=(most_bytes / elem_bytes).ilog2()).rev().map(|log2| elem_bytes << log2);
            let vector = widths.find_map(|bytes| {
                let first = Place { offset: place.offset & -(bytes as i64), ..place };
                let offsets = (0..bytes).step_by(elem_bytes).map(|byte| first.offset + byte as i64);
                let present = |offset| {
                    by_address.get(&(place.base, offset)).copied().filter(|&other| wanted[other])
                };
                let count = offsets.clone().filter_map(present).count();
                if !first.is_aligned(bytes)
                    || 2 * count * elem_bytes <= bytes
                    || present(place.offset) != Some(element)
                {
                    return None;
                }
                let member = |offset| match present(offset) {
                    Some(other) => Some((places[other], Some(other))),
                    None => {
                        let gap =
                            filler(self, element, (offset - place.offset) / elem_bytes as i64)?;
                        (gap == Place { offset, ..place }).then_some((gap, None))
                    }
                };
                let members = offsets.map(member).collect::<Option<_>>()?;
                self.piece(members)
            });
            let single = || Piece {
                members: [(place, Some(element))].into_iter().collect(),
                guard: place.guard,
                partial: None,
            };
            let piece = vector.unwrap_or_else(single);
            piece
                .members
                .iter()
                .filter_map(|member| member.1)
                .for_each(|member| wanted[member] = false);
            pieces.push(piece);
        }
        pieces
    }

    /// Guards that depend on data make no vector. Those that differ in a bound do: it cuts few of them.
    fn piece(&mut self, members: SmallVec<[(Place, Option<usize>); 8]>) -> Option<Piece> {
        let (mut guard, mut any) = (members[0].0.guard, members[0].0.guard);
        if members.iter().all(|member| member.0.guard == guard) {
            return Some(Piece { members, guard, partial: None });
        }
        for (place, element) in &members {
            element.as_ref()?;
            (guard, any) = (self.b.and(guard, place.guard), self.b.loosest(any, place.guard)?);
        }
        Some(Piece { members, guard, partial: Some(any) })
    }
}
