//! Atomics whose old values nothing reads: `red`, on whole vectors where the card has that.

use super::Lowerer;
use super::address::Place;
use super::atomic::{is_native_addend, native_type};
use crate::output::NoteKind;
use crate::path::Path;
use crate::thread::{Class, Opcode, Operand, Semantics, Ty, Val, Width};
use tile_ir::{AtomicOp, ElemType, TensorId};

impl Lowerer<'_> {
    /// Gives the places that are left for single atomics, with the condition under which a thread has any.
    pub(super) fn red(
        &mut self,
        tensor: TensorId,
        (op, semantics): (AtomicOp, Semantics),
        places: &[Place],
        vals: &[Val],
    ) -> Option<(Vec<Place>, Val)> {
        let tensor = &self.kernel.signature.tensors[tensor];
        let (elem, single) = (tensor.elem, native_type(op, tensor.elem, self.plan.target)?);
        let most = self.plan.machine.red_bytes(op, elem);
        let wanted = places.iter().map(|place| place.guard != Val::FALSE).collect();
        let pieces = self.pieces_up_to(most, places, wanted, elem.bytes(), &|_, _, _| None);
        let (mut left, mut has_any, mut widest) = (places.to_vec(), Val::FALSE, None);
        for piece in &pieces {
            let members = Vec::from_iter(piece.members.iter().filter_map(|member| member.1));
            let addends = Vec::from_iter(members.iter().map(|&at| vals[at]));
            let mut guard = piece.guard;
            for &addend in addends.iter().filter(|_| (op, elem) == (AtomicOp::Add, ElemType::F32)) {
                let is_native = is_native_addend(&mut self.b, addend);
                guard = self.b.and(guard, is_native);
            }
            let (ty, words) = match (addends.len(), elem.bytes()) {
                (1, _) => (single, vec![self.raw_bits(addends[0], elem)]),
                (_, 2) => (Ty::of_pair(elem), self.b.pack_regs(elem, &addends)),
                _ => (single, Vec::from_iter(addends.iter().map(|&it| self.b.reg(it, Class::B32)))),
            };
            let opcode = Opcode::Red(semantics, op, Width { count: words.len() as u8, ty });
            self.b.effect(guard, opcode, &[piece.members[0].0.operand(), Operand::list(&words)]);
            self.report.took(if addends.len() > 1 { Path::AtomicVector } else { Path::AtomicRed });
            widest = widest
                .filter(|&(count, _)| count >= addends.len())
                .or(Some((addends.len(), opcode)));

            let any = piece.partial.unwrap_or(piece.guard);
            let is_left = if guard == any { Val::FALSE } else { self.b.not(guard) };
            members.iter().for_each(|&at| left[at].guard = self.b.and(places[at].guard, is_left));
            let is_left = self.b.and(any, is_left);
            has_any = self.b.or(has_any, is_left);
        }
        if let Some((_, opcode)) = widest {
            self.note(
                NoteKind::Instruction,
                format!("atomic {} on {}: {opcode}", op.name(), tensor.name),
            );
        }
        Some((left, has_any))
    }
}
