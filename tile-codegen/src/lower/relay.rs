//! Rotates a line that many rows share, such as a norm's weights, by way of shared memory.
//!
//! The line is loaded once, as it lies. Word `k` of each vector goes to plane `k`, so that lanes read
//! neighbouring words whichever word their rotated vectors start at, and no bank is met twice.

use super::realign::runs;
use super::{Lowerer, Tile};
use crate::analysis::span::only_axis;
use crate::layout::Layout;
use crate::output::NoteKind;
use crate::path::Path;
use crate::realign::Rotated;
use crate::thread::{BufferId, Class, Operand, Touch, Val};
use tile_ir::{Access, BinaryOp, CompareOp, ElemType};

/// A line in shared memory.
struct Planes {
    buffer: BufferId,
    /// How many there are, and the words in each.
    count: usize,
    columns: usize,
    word_bytes: usize,
}

impl Lowerer<'_> {
    /// The result of a rotated load in `layout`, from the same line without the rotation.
    pub(super) fn relay(
        &mut self,
        access: &Access,
        rotated: &Rotated,
        line: &Tile,
        layout: &Layout,
    ) -> Tile {
        self.report.took(Path::LoadRelayed);
        let (elem, shape, axis) = (line.elem, self.plan.access_shape(access), rotated.axis);
        let name = &self.kernel.signature.tensors[access.tensor].name;
        self.note(
            NoteKind::Conversion,
            format!("{name} is rotated to match through shared memory"),
        );
        let (class, word_bytes) = (Class::of_word(elem), elem.bytes().max(4));
        let (per_word, len) = (
            word_bytes / elem.bytes(),
            1 << layout.vector_log2(&shape, axis).min(rotated.vector_log2),
        );
        let buffer = self.b.buffer(shape[axis] * elem.bytes());
        let planes =
            Planes { buffer, count: len / per_word, columns: shape[axis] / len, word_bytes };

        let along = only_axis(&line.shape).unwrap_or(0);
        let (own, is_owner) =
            (self.position(&line.layout, along), self.b.thread_bits_clear(line.layout.free_mask()));
        let coords = line.layout.offsets(&line.shape);
        for run in runs(&line.layout, &line.shape, along, per_word) {
            let element = self.b.offset(own, coords[run[0]][along] as i64);
            let word = self.shifted_down(element, per_word);
            let address = self.word_address(&planes, Val::Imm(0), word);
            self.store_shared(
                is_owner,
                address,
                elem,
                &run.iter().map(|&at| line.vals[at]).collect::<Vec<_>>(),
            );
        }
        self.b.barrier();

        let (own, shifts) =
            (self.position(layout, axis), self.get_all(rotated.shift, &shape, layout));
        let (coords, mut vals) = (layout.offsets(&shape), vec![Val::Imm(0); shifts.len()]);
        for run in runs(layout, &shape, axis, len) {
            let position = self.b.offset(own, coords[run[0]][axis] as i64);
            let (column, back) = (
                self.shifted_down(position, len),
                self.b.add_scaled(Val::Imm(0), shifts[run[0]], -1),
            );
            let (first, last) =
                (self.shifted_down(back, per_word), self.b.offset(back, len as i64 - 1));
            let mut wanted: Vec<Val> =
                (0..planes.count).map(|at| self.b.offset(first, at as i64)).collect();
            let straddles = self.b.align(back) < per_word.ilog2();
            wanted.extend(straddles.then(|| self.shifted_down(last, per_word)));
            let mut words = Vec::new();
            for word in wanted {
                let address = self.word_address(&planes, column, word);
                words.extend(self.load_shared(address, class.bits_type(), 1));
            }
            if straddles {
                words = self.funnel(elem, &words, back);
            }
            let words: Vec<_> = words.iter().map(|&word| self.b.reg(word, class)).collect();
            run.iter().zip(self.b.unpack(elem, &words, len)).for_each(|(&at, val)| vals[at] = val);
        }
        self.b.touch(Touch::Read(buffer));
        Tile::new(elem, &shape, layout, vals)
    }

    /// `val` over a power of two, rounded down.
    fn shifted_down(&mut self, val: Val, by: usize) -> Val {
        self.b.index_binary(BinaryOp::Shr, val, Val::Imm(by.ilog2().into()))
    }

    /// Of the word that lies `word` after the first of a column. What precedes the line is its end.
    fn word_address(&mut self, planes: &Planes, column: Val, word: Val) -> Operand {
        let plane = self.b.index_binary(BinaryOp::And, word, Val::Imm(planes.count as i64 - 1));
        let further = self.shifted_down(word, planes.count);
        let column = self.b.add_scaled(column, further, 1);
        let precedes = self.b.index_compare(CompareOp::Lt, column, Val::Imm(0));
        let lap =
            self.b.select(ElemType::I64, precedes, Val::Imm(planes.columns as i64), Val::Imm(0));
        let column = self.b.add_scaled(column, lap, 1);
        let word = self.b.add_scaled(column, plane, planes.columns as i64);
        let bytes = self.b.add_scaled(Val::Imm(0), word, planes.word_bytes as i64);
        self.buffer_address(planes.buffer, bytes)
    }
}
