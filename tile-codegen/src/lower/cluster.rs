//! What the two blocks of a cluster do together.
//!
//! They share stages only if the grid is even along their axis. Otherwise each runs its own programs, with
//! the same instructions aimed at itself.

use super::Lowerer;
use crate::analysis::range::Range;
use crate::facts::MAX_PERSISTENT_PROGRAMS;
use crate::output::Param;
use crate::path::Path;
use crate::sched::CLUSTER_BLOCKS;
use crate::thread::{Class, Opcode, Operand, Ty, Val};
use tile_ir::{CompareOp, ElemType};

const LOWEST_BIT: Val = Val::Imm(1);

impl Lowerer<'_> {
    pub(super) fn is_multicast(&self, pipeline: usize) -> bool {
        self.scheduled.cluster.as_ref().is_some_and(|cluster| cluster.multicast.contains(&pipeline))
    }

    /// 1 if the blocks share stages, and otherwise 0.
    pub(super) fn pairing(&mut self) -> Val {
        let Some(cluster) = &self.scheduled.cluster else { return Val::Imm(0) };
        let range = Range::new(1, MAX_PERSISTENT_PROGRAMS as i64);
        let programs = self.index_param(Param::Programs(cluster.axis), range, 0);
        let programs = self.b.narrow(programs);
        let is_odd = self.b.op(Opcode::And(Ty::B32), &[programs, LOWEST_BIT]);
        self.b.op(Opcode::Xor(Ty::B32), &[is_odd, LOWEST_BIT])
    }

    fn rank(&mut self) -> Val {
        let block = self.b.special("%ctaid.x");
        self.b.op(Opcode::And(Ty::B32), &[block.into(), LOWEST_BIT])
    }

    /// Whether this block loads that half of a multicast stage, and the bits of the blocks that get it.
    pub(super) fn multicast_of_half(&mut self, half: usize) -> (Val, Operand) {
        let (pairing, rank) = (self.pairing(), self.rank());
        let is_alone = self.b.integer_compare(CompareOp::Eq, ElemType::U32, pairing, Val::Imm(0));
        let is_own =
            self.b.integer_compare(CompareOp::Eq, ElemType::U32, rank, Val::Imm(half as i64));
        let own = self.b.op(Opcode::Shl(Ty::B32), &[LOWEST_BIT, rank]);
        let ranks =
            self.b.select(ElemType::U32, is_alone, own, Val::Imm((1 << CLUSTER_BLOCKS) - 1));
        let ranks = self.b.op(Opcode::Cvt(Ty::U16, Ty::U32), &[ranks]);
        self.report.took(Path::TmaMulticast);
        (self.b.or(is_alone, is_own), self.b.operand(ranks))
    }

    /// A warp's first lane arrives on its own block's mbarrier, and its second on the partner's.
    pub(super) fn arrive_in_cluster(&mut self, guard: Val, mbarrier: Operand) {
        let Operand::Shared(base, buffer, offset) = mbarrier else {
            return self.fail("an mbarrier is not in shared memory");
        };
        let (lane, pairing, rank) = (self.b.lane_id(), self.pairing(), self.rank());
        let arrives = self.b.integer_compare(CompareOp::Le, ElemType::U32, lane, pairing);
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
