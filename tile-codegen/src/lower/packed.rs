//! Works on narrow floats two to a register.

use super::{Lowerer, Tile};
use crate::output::NoteKind;
use crate::path::Path;
use crate::thread::{Opcode, Reg, Ty, Val};
use tile_ir::{BinaryOp, ElemType, Inst, Op, Value};

impl Lowerer<'_> {
    /// After a reduction of a tile that stays packed, forgets all that was computed from it.
    pub(super) fn repack(&mut self, reduce: &Inst, result: Val) {
        let plan = self.plan;
        for packed in plan
            .packed
            .iter()
            .filter(|packed| reduce.args.iter().any(|arg| packed.derived.contains(arg)))
        {
            self.report.took(Path::KeptPacked);
            let ty = self.kernel.ty(packed.tile);
            self.note(
                NoteKind::Instruction,
                format!("{ty} stays packed in registers, and is widened for each use"),
            );
            let tile = self.get(packed.tile, &plan.layout(packed.tile));
            self.computed
                .retain(|(value, _), _| *value != packed.tile && !packed.derived.contains(value));
            let never = self.b.hidden_false();
            let after = self.cast(result, self.kernel.elem(reduce.results[0]), ElemType::F32);
            let vals = self.b.disguised(tile.elem, &tile.vals, never, after);
            self.define(packed.tile, Tile { vals: vals.into(), ..tile });
        }
    }

    /// If a reduction is the maximum or minimum of widened halves: those, and its operation.
    pub(super) fn widened_halves(&self, reduce: &Inst) -> Option<(Value, BinaryOp)> {
        let kernel = self.kernel;
        let op = kernel
            .binary_region(reduce.regions[0])
            .filter(|op| matches!(op, BinaryOp::Min | BinaryOp::Max))?;
        let halves =
            kernel.def(reduce.args[0]).filter(|cast| cast.op == Op::Cast(ElemType::F32))?.args[0];
        let fits = matches!(kernel.elem(halves), ElemType::F16 | ElemType::BF16)
            && self.plan.target.has_ampere()
            && self.plan.layout(halves) == self.plan.layout(reduce.args[0]);
        fits.then_some((halves, op))
    }

    /// The maximum or minimum of an even number of halves, as an `f32`.
    pub(super) fn reduce_pairs(&mut self, op: BinaryOp, elem: ElemType, halves: &[Val]) -> Val {
        self.report.took(Path::ReducePairs);
        let mut words = self.b.pack_regs(elem, halves);
        let opcode = Opcode::binary(op, Ty::of_pair(elem));
        while words.len() > 1 {
            let both = |pair: &[Reg]| match *pair {
                [a, b] => self.b.pure(opcode, &[a.into(), b.into()]),
                _ => pair[0],
            };
            words = words.chunks(2).map(both).collect();
        }
        let pair = self.b.unpack(elem, &words, 2);
        let [a, b] = [pair[0], pair[1]].map(|half| self.cast(half, elem, ElemType::F32));
        self.binary(op, ElemType::F32, a, b)
    }
}
