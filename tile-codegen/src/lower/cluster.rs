//! What the two blocks of a cluster do together.
//!
//! If the grid is odd along their axis, the partner of its last program is a *spare*. That runs the same program,
//! so it loads its half of each stage, but it touches no `&mut` tensor.

use super::Lowerer;
use crate::path::Path;
use crate::sched::CLUSTER_BLOCKS;
use crate::thread::{Class, Opcode, Operand, Ty, Val};
use tile_ir::{CompareOp, ElemType, TensorId};

const LOWEST_BIT: Val = Val::Imm(1);

impl Lowerer<'_> {
    pub(super) fn is_multicast(&self, pipeline: usize) -> bool {
        self.scheduled.cluster.as_ref().is_some_and(|cluster| cluster.multicast.contains(&pipeline))
    }

    /// Whether this block may access a tensor.
    pub(super) fn may_access(&self, tensor: TensorId) -> Val {
        if self.kernel.signature.tensors[tensor].mutable { self.is_needed } else { Val::TRUE }
    }

    fn rank(&mut self) -> Val {
        let block = self.b.special("%ctaid.x");
        self.b.op(Opcode::And(Ty::B32), &[block.into(), LOWEST_BIT])
    }

    /// Whether this block loads that half of a multicast stage, and the bits of the blocks that get it.
    pub(super) fn multicast_of_half(&mut self, half: usize) -> (Val, Operand) {
        let (rank, both) = (self.rank(), Val::Imm((1 << CLUSTER_BLOCKS) - 1));
        self.report.took(Path::TmaMulticast);
        let is_own =
            self.b.integer_compare(CompareOp::Eq, ElemType::U32, rank, Val::Imm(half as i64));
        (is_own, self.b.reg(both, Class::B16).into())
    }

    /// A warp's first lane arrives on its own block's mbarrier, and its second on the partner's.
    pub(super) fn arrive_in_cluster(&mut self, guard: Val, mbarrier: Operand) {
        let Operand::Shared(base, buffer, offset) = mbarrier else {
            return self.fail("an mbarrier is not in shared memory");
        };
        let (lane, rank) = (self.b.lane_id(), self.rank());
        let arrives = self.b.integer_compare(CompareOp::Le, ElemType::U32, lane, LOWEST_BIT);
        let is_second = self.b.op(Opcode::And(Ty::B32), &[lane, LOWEST_BIT]);
        let target = self.b.op(Opcode::Xor(Ty::B32), &[rank, is_second]);
        let base = self.b.op(Opcode::Mapa, &[base.into(), target]);
        let mbarrier = Operand::Shared(self.b.reg(base, Class::B32), buffer, offset);
        let guard = self.b.and(arrives, guard);
        self.b.effect(
            guard,
            Opcode::MbarrierArriveInCluster,
            &[Operand::Name("_".into()), mbarrier],
        );
    }

    /// All threads of both blocks meet. If that is relaxed, it publishes only the mbarriers that were fenced.
    pub(super) fn cluster_barrier(&mut self, is_relaxed: bool) {
        self.b.effect(Val::TRUE, Opcode::ClusterArrive { is_relaxed }, &[]);
        self.b.effect(Val::TRUE, Opcode::ClusterWait, &[]);
    }
}
