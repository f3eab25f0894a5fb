//! Atomics. One thread acts for each element, and barriers extend an ordering to the whole program.

use super::address::Place;
use super::{Lowerer, Tile};
use crate::layout::Owners;
use crate::output::NoteKind;
use crate::path::Path;
use crate::target::Target;
use crate::thread::{
    Builder, Class, Kind, MemoryEffect, Node, Opcode, Operand, Reg, Semantics, Space, Ty, Val,
};
use tile_ir::{AtomicOp, BinaryOp, CompareOp, ElemType, InstId, Ordering};

/// The bits of 2^-101. `atom.add.f32` flushes subnormals to zero, which changes nothing when it adds at
/// least this much: a subnormal in memory is then under a quarter of the addend's last place, and a
/// sum that cancels is a multiple of 2^-125.
const LEAST_NATIVE_ADDEND: i64 = (127 - 101) << 23;
const F32_SIGN: i64 = 1 << 31;

impl Lowerer<'_> {
    pub(super) fn atomic(&mut self, id: InstId, op: AtomicOp, ordering: Ordering) {
        let inst = &self.kernel.insts[id];
        let Some(access) = self.kernel.access(inst) else { unreachable!("an atomic is an access") };
        let (tensor, layout) =
            (&self.kernel.signature.tensors[access.tensor], self.plan.access_layout(id));
        let (elem, shape) = (tensor.elem, self.plan.access_shape(&access));
        let rows = self.rows(access.values, &shape, &layout);
        let places = self.owned_places(&access, &layout);

        let result = inst
            .results
            .first()
            .copied()
            .filter(|&result| !self.plan.usage.users[result].is_empty());
        let (acquires, releases) = (acquires(op, ordering), releases(op, ordering));
        if releases || ordering == Ordering::SeqCst {
            self.b.barrier();
        }
        if ordering == Ordering::SeqCst {
            self.b.effect(Val::TRUE, Opcode::FenceSc, &[]);
        }
        let commutes = result.is_none() && combination(op).is_some();
        let owners =
            if commutes { Some(Owners::Commuting(op)) } else { self.plan.owners(&access, &layout) };
        self.b.memory_effect(MemoryEffect::Global {
            tensor: access.tensor,
            writes: op != AtomicOp::Load,
            owners,
            loc: self.b.loc,
        });

        let semantics = semantics(op, ordering);
        let values = Vec::from_iter(rows.iter().flatten().copied());
        let is_red = commutes && !acquires;
        let olds = match is_red
            .then(|| self.red(access.tensor, (op, semantics), &places, &values))
            .flatten()
        {
            Some((left, has_any)) => {
                self.cold_branch([has_any], |this| {
                    for (&place, row) in
                        left.iter().zip(&rows).filter(|it| it.0.guard != Val::FALSE)
                    {
                        this.single_atomic((op, semantics), elem, place, row);
                    }
                });
                Vec::new()
            }
            None => {
                let native = native_type(op, elem, self.plan.target);
                let native = native.map(|ty| Opcode::Atomic(semantics, Space::Global, op, ty));
                self.report.took(if native.is_some() {
                    Path::AtomicNative
                } else {
                    Path::AtomicLoop
                });
                let how =
                    native.map_or("a loop around atom.cas".into(), |opcode| opcode.to_string());
                self.note(
                    NoteKind::Instruction,
                    format!("atomic {} on {}: {how}", op.name(), tensor.name),
                );
                let each = places.iter().zip(&rows);
                each.map(|(&place, row)| self.single_atomic((op, semantics), elem, place, row))
                    .collect()
            }
        };
        if acquires {
            self.b.barrier();
        }
        if let Some(result) = result {
            let vals = Vec::from_iter(olds.into_iter().map(|old| self.old_value(old, elem)));
            let tile = Tile::new(elem, &shape, &layout, vals);
            let tile = if layout.free_mask() == 0 { tile } else { self.share_from_owners(&tile) };
            self.define(result, tile);
        }
    }

    /// At most one of an element's instructions has run, and the others have left zeros.
    pub(super) fn old_value(&mut self, (old, others): (Reg, Vec<Reg>), elem: ElemType) -> Val {
        let either =
            |old: Reg, other: Reg| self.b.pure(Opcode::Or(Ty::B32), &[old.into(), other.into()]);
        let old = others.into_iter().fold(old, either);
        self.typed_bits(old, elem)
    }

    /// Gives the register of the old value, and others that may have it instead.
    pub(super) fn single_atomic(
        &mut self,
        (op, semantics): (AtomicOp, Semantics),
        elem: ElemType,
        mut place: Place,
        values: &[Val],
    ) -> (Reg, Vec<Reg>) {
        let (old, mut others) = (self.b.variable(Val::Imm(0), Class::of_raw(elem)), Vec::new());
        let Some(ty) = native_type(op, elem, self.plan.target) else {
            let mut next = |this: &mut Self, seen| match combination(op) {
                Some(op) => this.combine_rounded(op, elem, seen, values[0]),
                None => values[0],
            };
            self.exchange_loop(place, old, elem, semantics, &mut next);
            return (old, others);
        };
        if (op, elem) == (AtomicOp::Add, ElemType::F32) {
            (place.guard, others) = self.add_small_f32(place, values[0], semantics);
        }
        let values = values.iter().map(|&value| self.raw_bits(value, elem).into());
        let operands: Vec<Operand> = [place.operand()].into_iter().chain(values).collect();
        let results = if op == AtomicOp::Store { &[][..] } else { &[old] };
        let opcode = Opcode::Atomic(semantics, Space::Global, op, ty);
        self.b.emit(place.guard, Kind::Effect, opcode, results, &operands);
        (old, others)
    }

    /// Adds an `f32` if it is too small for `atom.add`. Gives the guard that is left for that
    /// instruction, and the old values of the two other ways, in registers of their own so that no
    /// atomic waits for another.
    fn add_small_f32(
        &mut self,
        place: Place,
        addend: Val,
        semantics: Semantics,
    ) -> (Val, Vec<Reg>) {
        let bits = self.raw_bits(addend, ElemType::F32);
        let size = self.b.op(Opcode::And(Ty::B32), &[bits.into(), Val::Imm(F32_SIGN - 1)]);
        let is_zero = self.b.integer_compare(CompareOp::Eq, ElemType::U32, size, Val::Imm(0));
        let is_large = is_native_addend(&mut self.b, addend);
        let is_common = self.b.or(is_zero, is_large);
        let is_tiny = self.b.not(is_common);
        let [zero, large, tiny] =
            [is_zero, is_large, is_tiny].map(|is| self.b.and(place.guard, is));
        let olds = [(); 2].map(|()| self.b.variable(Val::Imm(0), Class::B32));

        // Zeros are common, and need no loop: the only sum that differs is -0 + 0.
        let opcode = Opcode::Atomic(semantics, Space::Global, AtomicOp::CompareExchange, Ty::B32);
        let operands = [place.operand(), F32_SIGN.into(), bits.into()];
        self.b.emit(zero, Kind::Effect, opcode, &[olds[0]], &operands);

        let mut add =
            |this: &mut Self, seen| this.binary(BinaryOp::Add, ElemType::F32, seen, addend);
        let place = Place { guard: tiny, ..place };
        self.exchange_loop(place, olds[1], ElemType::F32, semantics, &mut add);
        (large, olds.into())
    }

    fn combine_rounded(&mut self, op: BinaryOp, elem: ElemType, a: Val, b: Val) -> Val {
        let wide = if elem.is_small_float() { ElemType::F32 } else { elem };
        let [a, b] = [a, b].map(|x| self.cast(x, elem, wide));
        let result = self.binary(op, wide, a, b);
        self.cast(result, wide, elem)
    }

    /// Replaces a cell by a function of it, and leaves what it held in `old`.
    fn exchange_loop(
        &mut self,
        place: Place,
        old: Reg,
        elem: ElemType,
        semantics: Semantics,
        next: &mut dyn FnMut(&mut Self, Val) -> Val,
    ) {
        let (class, condition) = (Class::of_raw(elem), self.b.reg(place.guard, Class::Pred));
        let bits = class.bits();
        let load = Opcode::Atomic(Semantics::Relaxed, Space::Global, AtomicOp::Load, bits);
        let exchange = Opcode::Atomic(semantics, Space::Global, AtomicOp::CompareExchange, bits);
        self.b.open(false);
        self.b.emit(Val::TRUE, Kind::Effect, load, &[old], &[place.operand()]);
        self.b.open(true);
        self.b.settle(&[old]);
        let current = self.typed_bits(old, elem);
        let new = next(self, current);
        let (new, seen) = (self.raw_bits(new, elem), self.b.fresh(class));
        let operands = [place.operand(), old.into(), new.into()];
        self.b.emit(Val::TRUE, Kind::Effect, exchange, &[seen], &operands);
        let again = self.b.pure(Opcode::Setp(CompareOp::Ne, bits), &[seen.into(), old.into()]);
        self.b.assign(&[old], &[seen.into()]);
        let body = self.b.close();
        self.b.push(Node::Loop { body, again });
        self.b.close_if(condition);
        self.b.settle(&[old]);
    }
}

pub(super) fn acquires(op: AtomicOp, ordering: Ordering) -> bool {
    ordering.acquires() && op != AtomicOp::Store
}

pub(super) fn releases(op: AtomicOp, ordering: Ordering) -> bool {
    ordering.releases() && op != AtomicOp::Load
}

pub(super) fn semantics(op: AtomicOp, ordering: Ordering) -> Semantics {
    match (acquires(op, ordering), releases(op, ordering)) {
        (false, false) => Semantics::Relaxed,
        (false, true) => Semantics::Release,
        (true, false) => Semantics::Acquire,
        (true, true) => Semantics::AcqRel,
    }
}

/// Whether the card's own addition of this `f32` to memory is exact.
pub(super) fn is_native_addend(b: &mut Builder, addend: Val) -> Val {
    let bits = b.reg(addend, Class::B32);
    let size = b.op(Opcode::And(Ty::B32), &[bits.into(), Val::Imm(F32_SIGN - 1)]);
    b.integer_compare(CompareOp::Ge, ElemType::U32, size, Val::Imm(LEAST_NATIVE_ADDEND))
}

fn combination(op: AtomicOp) -> Option<BinaryOp> {
    Some(match op {
        AtomicOp::Add => BinaryOp::Add,
        AtomicOp::Min => BinaryOp::Min,
        AtomicOp::Max => BinaryOp::Max,
        AtomicOp::And => BinaryOp::And,
        AtomicOp::Or => BinaryOp::Or,
        AtomicOp::Xor => BinaryOp::Xor,
        _ => return None,
    })
}

/// The type suffix of the one instruction that does this, if there is one.
pub(super) fn native_type(op: AtomicOp, elem: ElemType, target: Target) -> Option<Ty> {
    let bits = Class::of_raw(elem).bits();
    Some(match (op, elem) {
        (AtomicOp::Load | AtomicOp::Store | AtomicOp::CompareExchange, _) => bits,
        (AtomicOp::Add, ElemType::F16) => Ty::F16,
        (AtomicOp::Add, ElemType::BF16) if target >= Target::Sm90 => Ty::BF16,
        _ if elem.bytes() < 4 => return None,
        (AtomicOp::Swap, _) => bits,
        (AtomicOp::Add, _) => Ty::of_addend(elem),
        _ if elem.is_float() => return None,
        (AtomicOp::Min | AtomicOp::Max, _) => Ty::of(elem),
        _ => bits,
    })
}
