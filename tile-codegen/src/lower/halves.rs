//! Sums, differences and products of `f16` and `bf16`, two in each instruction.

use super::Lowerer;
use super::elementwise::Row;
use crate::layout::{Bit, Layout};
use crate::path::Path;
use crate::thread::{Class, Opcode, Ty, Val};
use tile_ir::{BinaryOp, Constant, ElemType, Type};

impl Lowerer<'_> {
    /// `rows` are the operands of each of the thread's elements.
    pub(super) fn binary_of_halves(
        &mut self,
        op: BinaryOp,
        ty: &Type,
        layout: &Layout,
        rows: &[Row],
    ) -> Vec<Val> {
        // Memory and the tensor cores pair neighbours along an axis. It is best if they came paired so.
        let partner = |bit: Bit, coord: &[usize]| layout.register(&ty.shape, &bit.set_in(coord));
        let coords = layout.offsets(&ty.shape);
        let bits = (0..ty.shape.len()).map(|axis| Bit::new(axis, 0));
        let came_paired = |&bit: &Bit| {
            let other = &rows[partner(bit, &coords[0])];
            rows[0].iter().zip(other).any(|(&low, &high)| self.b.is_pair(low, high))
        };
        let bit = bits
            .filter(|&bit| bit.exists_in(&ty.shape) && layout.is_local(bit))
            .max_by_key(came_paired);
        let groups: Vec<Vec<usize>> = match bit {
            Some(bit) => {
                let firsts = coords.iter().enumerate().filter(|(_, coord)| !bit.is_set(coord));
                firsts.map(|(at, coord)| vec![at, partner(bit, coord)]).collect()
            }
            None => Vec::from_iter(0..rows.len()).chunks(2).map(Vec::from).collect(),
        };
        let mut results = vec![Val::Imm(0); rows.len()];
        for group in groups {
            let [a, b] = [0, 1].map(|side| Vec::from_iter(group.iter().map(|&at| rows[at][side])));
            let halves = self.binary_of_pairs(op, ty.elem, &a, &b);
            group.into_iter().zip(halves).for_each(|(at, half)| results[at] = half);
        }
        results
    }

    /// Of one or two elements. Ampere has only `fma` for `bf16`, and each of these is one with a constant.
    pub(super) fn binary_of_pairs(
        &mut self,
        op: BinaryOp,
        elem: ElemType,
        a: &[Val],
        b: &[Val],
    ) -> Vec<Val> {
        self.report.took(Path::PackedArithmetic);
        let [x, y] = [a, b].map(|halves| self.b.pack_regs(elem, halves)[0]);
        let mut twice = |number: f64| {
            let bits = Constant::float(elem, number).bits as i64 * 0x1_0001;
            self.b.reg(Val::Imm(bits), Class::B32)
        };
        let operands = match op {
            BinaryOp::Add => [x, twice(1.0), y],
            BinaryOp::Sub => [y, twice(-1.0), x],
            BinaryOp::Mul => [x, y, twice(-0.0)],
            _ => {
                self.fail("arithmetic on a small float was not expanded");
                [x; 3]
            }
        };
        let word = self.b.pure(Opcode::Fma(Ty::of_pair(elem)), &operands.map(Into::into));
        self.b.unpack(elem, &[word], a.len())
    }
}
