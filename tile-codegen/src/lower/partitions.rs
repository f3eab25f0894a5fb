//! Sends each warp of a block to its partition's program, and passes the turn in ping-pong.
//!
//! Consumers have the low thread numbers, so their layouts know nothing of the producer. Its threads come
//! after them, at a multiple of their own number.

use super::Lowerer;
use crate::analysis::nesting::{holds, is_loop, is_or_holds};
use crate::output::NoteKind;
use crate::path::Path;
use crate::plan::Plan;
use crate::sched::{Filler, WARPGROUP_THREADS};
use crate::target::wgmma::WARPGROUP_BITS;
use crate::thread::{Class, MemoryEffect, Node, Opcode, Ty, Val};
use tile_ir::{CompareOp, ElemType, Inst, InstId, Kernel, Op, ScheduledOp};

/// Barrier 0 is the whole block's and 1 the consumers'. These two pass the turn between warpgroups.
const FIRST_TURN_BARRIER: i64 = 2;
const TURN_THREADS: i64 = 2 * WARPGROUP_THREADS as i64;

impl<'a> Lowerer<'a> {
    pub(super) fn partitions(&mut self, producer: &'a Plan<'a>) {
        let consumer = self.plan;
        let is_persistent = self.scheduled.order.is_some();
        let is_tma_store = |inst: &Inst| matches!(inst.op, Op::TmaStore(_) | Op::TmaAdd(_));
        let repeats_store = holds(self.kernel, Kernel::BODY, |inst| {
            (is_persistent || is_loop(inst)) && is_or_holds(self.kernel, inst, is_tma_store)
        });
        self.store_staging = repeats_store.then(|| self.store_buffer());
        self.open_producer_pipelines();
        let is_consumer = self.is_warp_below(self.scheduled.consumer.threads);
        let condition = self.b.reg(is_consumer, Class::Pred);

        self.enter(producer, true);
        self.b.open(false);
        self.producer();
        let otherwise = self.b.close();
        if otherwise.iter().any(Node::has_barrier) {
            self.fail("the producer would wait at the consumers' barrier");
        }

        self.enter(consumer, false);
        self.b.open(false);
        self.consumer();
        let then = self.b.close();
        self.b.push(Node::If { condition, then, otherwise });
        // A block must stay while its partner can still arrive on its mbarriers.
        if self.scheduled.cluster.is_some() {
            self.cluster_barrier(false);
        }

        // In a block that runs one program, a pipeline's bytes are free after its last release.
        let pipelines = consumer
            .pipelines
            .iter()
            .zip(&self.pipelines)
            .filter(|(it, _)| is_persistent && it.has_producer());
        let stages = pipelines.filter_map(|(_, state)| Some(state.as_ref()?.buffer));
        for buffer in Vec::from_iter(stages.chain(self.mbarriers).chain(self.store_staging)) {
            self.b.memory_effect(MemoryEffect::Read(buffer));
        }
    }

    fn enter(&mut self, plan: &'a Plan<'a>, is_producer: bool) {
        (self.plan, self.kernel, self.is_producer) = (plan, plan.kernel, is_producer);
        self.b.set_partition(plan.thread_bits, !is_producer);
        self.storage = Default::default();
        self.computed.clear();
    }

    fn is_warp_below(&mut self, thread: usize) -> Val {
        let start = self.b.warp_start();
        self.b.integer_compare(CompareOp::Lt, ElemType::U32, start, Val::Imm(thread as i64))
    }

    fn producer(&mut self) {
        if let Some(split) = self.scheduled.registers {
            self.b.effect(Val::TRUE, Opcode::SetmaxnregDec, &[(split.producer as i64).into()]);
        }
        let (first, threads) = (self.scheduled.consumer.threads, self.producer_threads());
        let has_work = self.is_warp_below(first + threads);
        self.only_if(has_work, |this| {
            let runs = if threads == 1 { this.b.elect() } else { Val::TRUE };
            this.only_if(runs, Self::programs_after_earlier_kernel);
            let has_copies = this.plan.pipelines.iter().any(|it| it.filler == Filler::Producer);
            this.b.effect(Val::Imm(has_copies.into()), Opcode::CpAsyncWaitAll, &[]);
        });
    }

    /// Whether this warp of the producer waits for the stages that TMA fills.
    pub(super) fn is_tma_warp(&mut self) -> Val {
        match self.producer_threads() {
            WARPGROUP_THREADS => self.is_warp_below(self.scheduled.consumer.threads + 1),
            _ => Val::TRUE,
        }
    }

    /// Writes `body` for one thread of that warp.
    pub(super) fn in_tma_thread(&mut self, body: impl FnOnce(&mut Self)) {
        let is_warp = self.is_tma_warp();
        self.only_if(is_warp, |this| {
            let is_elected = if this.producer_threads() == 1 { Val::TRUE } else { this.b.elect() };
            this.only_if(is_elected, body);
        });
    }

    pub(super) fn producer_threads(&self) -> usize {
        self.scheduled.producer.as_ref().map_or(0, |producer| producer.threads)
    }

    fn consumer(&mut self) {
        if let Some(split) = self.scheduled.registers {
            self.b.effect(Val::TRUE, Opcode::SetmaxnregInc, &[(split.consumer as i64).into()]);
        }
        if holds(self.kernel, Kernel::BODY, |inst| inst.op == Op::Scheduled(ScheduledOp::TakeTurn))
        {
            // The first turn has to come from somewhere.
            let is_first = self.is_warp_below(WARPGROUP_THREADS);
            let is_second = self.b.not(is_first);
            self.b.effect(
                is_second,
                Opcode::BarArrive,
                &[FIRST_TURN_BARRIER.into(), TURN_THREADS.into()],
            );
        }
        self.programs_after_earlier_kernel();
        if self.store_staging.is_some() {
            self.drain_tma_stores();
        }
    }

    /// `following` are the instructions after this one in its region.
    pub(super) fn take_turn(&mut self, following: &[InstId]) {
        // A layout conversion has a barrier, at which one warpgroup would wait for the other's turn.
        let insts = following.iter().map(|&id| &self.kernel.insts[id]);
        for dot in insts.take_while(|inst| inst.op != Op::Scheduled(ScheduledOp::PassTurn)) {
            if let Op::Dot(_) = dot.op {
                let layouts = self.plan.dot_layouts(dot);
                for (value, layout) in [(dot.args[0], layouts.a), (dot.args[2], layouts.acc)] {
                    if let Some(super::Storage::Registers(..)) =
                        self.storage[self.plan.effects().source(value)]
                    {
                        self.get(value, &layout);
                    }
                }
            }
        }
        self.signal_turn(Opcode::BarSync, 0);
    }

    pub(super) fn pass_turn(&mut self) {
        self.signal_turn(Opcode::BarArrive, 1);
        self.report.took(Path::PingPong);
        self.note(
            NoteKind::Instruction,
            "ping-pong: two warpgroups alternate at this dot and those before it".into(),
        );
    }

    /// On this warpgroup's barrier, or with a `flip` of 1 on the other's.
    fn signal_turn(&mut self, opcode: Opcode, flip: i64) {
        let own = self.b.warp_xor([(WARPGROUP_BITS, 1)]);
        let barrier = self.b.op(Opcode::Xor(Ty::B32), &[own, Val::Imm(FIRST_TURN_BARRIER + flip)]);
        let operands = [self.b.operand(barrier), TURN_THREADS.into()];
        self.b.effect(Val::TRUE, opcode, &operands);
    }
}
