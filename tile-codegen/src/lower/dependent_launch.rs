//! Programmatic dependent launch: a kernel with a producer sets itself up while the one before it ends.
//!
//! No thread may touch global memory before the wait. ptxas moves `ld.global.nc` above it, so such a kernel has none.

use super::Lowerer;
use crate::analysis::nesting::is_or_holds;
use crate::thread::{Class, Opcode, Operand, Reg, Ty, Val};
use tile_ir::{BinaryOp, CompareOp, ElemType, Inst, Kernel};

/// A producer that is done within so many cycles lets the next kernel start at once, which saves about a
/// microsecond. But that one's blocks then take whichever multiprocessors are free first, and so lie unevenly in the
/// card's clusters, which share their bandwidth. That costs up to a tenth of its time.
const SHORT_KERNEL_CYCLES: i64 = 18_000;

impl Lowerer<'_> {
    /// Writes a partition's programs. Each works out its place first, and waits where it first needs memory.
    pub(super) fn programs_after_earlier_kernel(&mut self) {
        let (kernel, insts) = (self.kernel, &self.kernel.regions[Kernel::BODY].insts);
        let is_access = |inst: &Inst| inst.op.tensor().is_some() || inst.op.is_scheduled();
        let early =
            insts.iter().take_while(|&&id| !is_or_holds(kernel, &kernel.insts[id], is_access));
        let (before, after) = insts.split_at(early.count());
        let began = self.is_producer.then(|| self.b.variable(Val::Imm(0), Class::B32));
        self.each_program(&mut |this| {
            this.insts(before);
            this.b.pin_earlier_work();
            this.b.effect(Val::TRUE, Opcode::GridDependencyWait, &[]);
            if let Some(began) = began {
                let (known, now) = (this.b.variable(began.into(), Class::B32).into(), this.clock());
                let is_first =
                    this.b.integer_compare(CompareOp::Eq, ElemType::U32, known, Val::Imm(0));
                let start = this.b.select(ElemType::U32, is_first, now.into(), known);
                this.b.assign(&[began], &[start]);
            }
            this.insts(after);
        });
        if let Some(began) = began {
            let began = self.b.variable(began.into(), Class::B32);
            let is_short = self.compare_elapsed(CompareOp::Lt, SHORT_KERNEL_CYCLES, began);
            self.b.effect(is_short, Opcode::LaunchDependents, &[]);
        }
    }

    pub(super) fn clock(&mut self) -> Reg {
        self.b.pinned(Class::B32, 1, Opcode::Mov(Ty::U32), &[Operand::Name("%clock".into())])[0]
    }

    /// Compares the cycles since a reading of the clock with a count.
    pub(super) fn compare_elapsed(&mut self, op: CompareOp, cycles: i64, began: Reg) -> Val {
        let now = self.clock();
        let passed = self.b.integer_binary(BinaryOp::Sub, ElemType::U32, now.into(), began.into());
        self.b.integer_compare(op, ElemType::U32, passed, Val::Imm(cycles))
    }
}
