//! Hints that bring global memory into the L2 cache.

use super::Lowerer;
use crate::analysis::range::Range;
use crate::facts::StrideFacts;
use crate::output::NoteKind;
use crate::path::Path;
use crate::thread::{Opcode, Val};
use tile_ir::{CompareOp, Inst};

/// A line of the cache. On Hopper, a hint for each half or quarter of one is no faster.
const PIECE_BYTES: usize = 128;

impl Lowerer<'_> {
    /// The threads take the pieces in turn.
    pub(super) fn prefetch(&mut self, inst: &Inst, len: usize) {
        let Some(access) = self.kernel.access(inst) else { unreachable!("it names a tensor") };
        let (tensor, axis) =
            (&self.kernel.signature.tensors[access.tensor], access.indices.len() - 1);
        if self.plan.facts.tensors[access.tensor].strides[axis] != StrideFacts::Unit {
            let why = "nothing, because its last axis is not contiguous";
            return self.note(NoteKind::Access, format!("prefetch {}: {why}", tensor.name));
        }
        let (step, threads) = (PIECE_BYTES / tensor.elem.bytes(), 1 << self.plan.thread_bits);
        let thread = self.b.thread_xor((0..self.plan.thread_bits).map(|bit| (bit, 1 << bit)));
        let thread = self.b.described(thread, Range::new(0, threads as i64 - 1), 0);
        let mut subscript = self.subscripts(&access, &self.plan.layout(access.mask)).remove(0);
        let own = self.b.add_scaled(subscript[axis], thread, step as i64);
        let pieces = len.div_ceil(step);
        for first in (0..pieces).step_by(threads) {
            subscript[axis] = self.b.offset(own, (first * step) as i64);
            let place = self.place(access.tensor, &subscript);
            let has_piece =
                self.b.index_compare(CompareOp::Lt, thread, Val::Imm((pieces - first) as i64));
            let guard = self.b.and(place.guard, has_piece);
            self.b.effect(guard, Opcode::PrefetchL2, &[place.operand()]);
        }
        self.report.took(Path::Prefetch);
        let bytes = len * tensor.elem.bytes();
        self.note(NoteKind::Access, format!("prefetch {}: {bytes} bytes into L2", tensor.name));
    }
}
