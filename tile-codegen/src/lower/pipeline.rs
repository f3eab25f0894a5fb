//! The steps of pipelines.
//!
//! Where a producer fills them, each stage has two mbarriers. `full` ends a phase when the producer has
//! committed and the bytes have arrived; `empty` ends one when every consumer warp has released the stage.
//! Each thread goes round the stages with its own index and the parity of its lap.
//!
//! The consumers' own pipelines need only `cp.async`'s groups, and the barriers that the IR has.

use super::shared::SharedTile;
use super::{Lowerer, Storage};
use crate::layout::LANE_BITS;
use crate::path::Path;
use crate::sched::{Buffer, CLUSTER_BLOCKS, Filler};
use crate::thread::{BufferId, Class, Kind, MemoryEffect, Node, Opcode, Operand, Reg, Ty, Val};
use tile_ir::{CompareOp, ElemType, PipelineStep, StageBuffer, Value};

const MBARRIER_BYTES: usize = 8;
/// With the watchdog, a wait of this many cycles, about a second, is a deadlock.
const WATCHDOG_CYCLES: i64 = 1 << 31;

/// A pipeline's memory, and the registers with which one thread goes round its stages.
#[derive(Clone, Copy)]
pub(super) struct PipelineState {
    pub buffer: BufferId,
    /// Where its mbarriers start in the buffer of all: `full` for each stage, then `empty`.
    mbarriers: usize,
    /// The stage of the next `acquire`, and that of the next `wait`.
    to_fill: Reg,
    to_read: Reg,
    parity: Reg,
    /// The stage of the last `acquire`.
    filling: Reg,
    /// Those of the last two `wait`s, the later first, and whether each is still held.
    read: [Reg; 2],
    is_held: [Reg; 2],
    /// Whether threads have written the stage that is being filled with plain stores.
    pub has_stores: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mbarrier {
    Full,
    Empty,
}

impl Lowerer<'_> {
    fn state(&self, pipeline: usize) -> PipelineState {
        self.pipelines[pipeline].expect("a pipeline is opened before its use")
    }

    fn open_pipeline(&mut self, pipeline: usize, mbarriers: usize) {
        let buffer = self.b.buffer(self.plan.pipelines[pipeline].bytes());
        let [to_fill, to_read, parity, filling, current, previous] =
            [(); 6].map(|()| self.b.variable(Val::Imm(0), Class::B32));
        let is_held = [(); 2].map(|()| self.b.variable(Val::FALSE, Class::Pred));
        let read = [current, previous];
        self.pipelines[pipeline] = Some(PipelineState {
            buffer,
            mbarriers,
            to_fill,
            to_read,
            parity,
            filling,
            read,
            is_held,
            has_stores: false,
        });
    }

    /// Opens the producer's pipelines, and has the block's first thread create their mbarriers.
    pub(super) fn open_producer_pipelines(&mut self) {
        let pipelines = self.plan.pipelines.iter().enumerate().filter(|(_, it)| it.has_producer());
        let mut bytes = 0;
        for (number, pipeline) in pipelines.clone() {
            self.open_pipeline(number, bytes);
            bytes += 2 * pipeline.stages * MBARRIER_BYTES;
        }
        self.mbarriers = Some(self.b.buffer(bytes));

        let thread = Val::from(self.b.special("%tid.x"));
        let is_first = self.b.integer_compare(CompareOp::Eq, ElemType::U32, thread, Val::Imm(0));
        let is_first = self.b.reg(is_first, Class::Pred);
        self.b.open(false);
        for (_, pipeline) in pipelines.clone() {
            if let Filler::Tma(map) = &pipeline.filler {
                let address = Operand::Global(self.tensor_map(map), 0);
                self.b.effect(Val::TRUE, Opcode::PrefetchTensorMap, &[address]);
            }
        }
        let consumer_warps = 1 << (self.plan.thread_bits - LANE_BITS);
        for (number, pipeline) in pipelines {
            let fillers =
                if pipeline.filler == Filler::Producer { self.producer_threads() } else { 1 };
            let blocks = if self.is_multicast(number) { CLUSTER_BLOCKS } else { 1 };
            let readers = consumer_warps * blocks;
            let counts = [(Mbarrier::Full, fillers), (Mbarrier::Empty, readers)];
            for stage in 0..pipeline.stages {
                for (which, arrivals) in counts {
                    let arrivals = (arrivals as i64).into();
                    let mbarrier = self.mbarrier(number, which, Val::Imm(stage as i64));
                    self.b.effect(Val::TRUE, Opcode::MbarrierInit, &[mbarrier, arrivals]);
                }
            }
        }
        self.b.effect(Val::TRUE, Opcode::FenceMbarrierInit, &[]);
        self.b.close_if(is_first);
        match self.scheduled.cluster {
            Some(_) => self.cluster_barrier(true),
            None => self.b.effect(Val::TRUE, Opcode::BarSync, &[0.into()]),
        }
    }

    pub(super) fn pipeline_step(&mut self, step: PipelineStep, pipeline: usize) {
        match self.plan.pipelines[pipeline].has_producer() {
            true => self.shared_step(step, pipeline),
            false => self.own_step(step, pipeline),
        }
    }

    /// A step of a pipeline that the consumers fill.
    fn own_step(&mut self, step: PipelineStep, pipeline: usize) {
        let stages = self.plan.pipelines[pipeline].stages;
        let has_cp_async = Val::Imm(self.plan.target.has_ampere().into());
        match step {
            PipelineStep::Open => {
                self.report.took(if stages == 1 { Path::CopyOneStage } else { Path::CopyAhead });
                self.open_pipeline(pipeline, 0)
            }
            PipelineStep::Acquire => {
                let PipelineState { to_fill, filling, .. } = self.state(pipeline);
                let stage = self.take_stage(pipeline, to_fill).0;
                self.b.assign(&[filling], &[stage]);
            }
            PipelineStep::Commit => self.b.effect(has_cp_async, Opcode::CpAsyncCommit, &[]),
            PipelineStep::Wait => {
                let PipelineState { to_read, read, .. } = self.state(pipeline);
                let newer = stages.saturating_sub(2) as i64;
                self.b.effect(has_cp_async, Opcode::CpAsyncWait, &[newer.into()]);
                let stage = self.take_stage(pipeline, to_read).0;
                self.b.assign(&read[..1], &[stage]);
            }
            _ => {
                self.b.effect(has_cp_async, Opcode::CpAsyncWait, &[0.into()]);
                self.b.memory_effect(MemoryEffect::Read(self.state(pipeline).buffer));
            }
        }
    }

    /// A step of a pipeline between the producer and the consumers.
    fn shared_step(&mut self, step: PipelineStep, pipeline: usize) {
        let state = self.state(pipeline);
        let is_tma = self.plan.pipelines[pipeline].filler != Filler::Producer;
        match step {
            PipelineStep::Acquire => {
                let waiters = if is_tma { self.is_tma_warp() } else { Val::TRUE };
                let stage = self.await_stage(pipeline, Mbarrier::Empty, waiters);
                self.b.assign(&[state.filling], &[stage]);
                self.pipelines[pipeline] = Some(PipelineState { has_stores: false, ..state });
            }
            // The copy has told the mbarrier how many bytes to expect.
            PipelineStep::Commit if is_tma => {}
            PipelineStep::Commit => {
                let full = self.filling_mbarrier(pipeline);
                self.report.took(Path::CopyByProducer);
                // The arrival that waits for a thread's copies does not publish its plain stores.
                let opcode = Opcode::CpAsyncArrive { is_expected: !state.has_stores };
                self.b.effect(Val::TRUE, opcode, std::slice::from_ref(&full));
                if state.has_stores {
                    self.arrive(Val::TRUE, full);
                }
            }
            PipelineStep::Wait => {
                let stage = self.await_stage(pipeline, Mbarrier::Full, Val::TRUE);
                self.b.assign(&state.read, &[stage, state.read[0].into()]);
                self.b.assign(&state.is_held, &[Val::TRUE, state.is_held[0].into()]);
            }
            PipelineStep::Release => self.release(pipeline, 0, true),
            PipelineStep::ReleasePrevious => self.release(pipeline, 1, false),
            PipelineStep::Close => self.release(pipeline, 0, false),
            PipelineStep::Open => self.fail("a producer's pipeline is opened twice"),
        }
    }

    /// Returns a stage to the producer. One lane arrives on the empty mbarrier for its whole warp.
    fn release(&mut self, pipeline: usize, age: usize, is_surely_held: bool) {
        let state = self.state(pipeline);
        let is_held = if is_surely_held { Val::TRUE } else { self.now(state.is_held[age]) };
        let is_first_lane = self.b.thread_bits_clear((1 << LANE_BITS) - 1);
        let (guard, stage) = (self.b.and(is_first_lane, is_held), self.now(state.read[age]));
        let empty = self.mbarrier(pipeline, Mbarrier::Empty, stage);
        match self.is_multicast(pipeline) {
            true => self.arrive_in_cluster(is_held, empty),
            false => self.arrive(guard, empty),
        }
        self.b.assign(&[state.is_held[age]], &[Val::FALSE]);
        self.b.memory_effect(MemoryEffect::Read(state.buffer));
    }

    fn arrive(&mut self, guard: Val, mbarrier: Operand) {
        self.b.effect(guard, Opcode::MbarrierArrive, &[Operand::Name("_".into()), mbarrier]);
    }

    /// What a register that changes holds at this point.
    fn now(&mut self, variable: Reg) -> Val {
        self.b.variable(variable.into(), self.b.class(variable)).into()
    }

    /// Gives the stage in `next`, and moves that on. Also gives whether it has wrapped round.
    fn take_stage(&mut self, pipeline: usize, next: Reg) -> (Val, Val) {
        let last = self.plan.pipelines[pipeline].stages as i64 - 1;
        if last == 0 {
            return (Val::Imm(0), Val::TRUE);
        }
        let stage = self.now(next);
        let wraps = self.b.integer_compare(CompareOp::Eq, ElemType::U32, stage, Val::Imm(last));
        let following = self.b.op(Opcode::Add(Ty::S32), &[stage, Val::Imm(1)]);
        let following = self.b.select(ElemType::U32, wraps, Val::Imm(0), following);
        self.b.assign(&[next], &[following]);
        (stage, wraps)
    }

    /// Has `waiters` wait for this thread's next stage, and gives it. The producer's first lap does not
    /// wait, since it asks for the phase before the first.
    fn await_stage(&mut self, pipeline: usize, which: Mbarrier, waiters: Val) -> Val {
        let state = self.state(pipeline);
        let next = if which == Mbarrier::Full { state.to_read } else { state.to_fill };
        let ((stage, wraps), parity) = (self.take_stage(pipeline, next), self.now(state.parity));
        let flipped = self.b.op(Opcode::Xor(Ty::B32), &[parity, Val::Imm(1)]);
        let mbarrier = self.mbarrier(pipeline, which, stage);
        self.only_if(waiters, |this| {
            this.spin(mbarrier, if which == Mbarrier::Full { parity } else { flipped })
        });
        let parity = self.b.select(ElemType::U32, wraps, flipped, parity);
        self.b.assign(&[state.parity], &[parity]);
        stage
    }

    /// Waits until an mbarrier's phase of this parity is over.
    fn spin(&mut self, mbarrier: Operand, parity: Val) {
        let parity = self.b.operand(parity);
        let began = self.plan.machine.has_watchdog.then(|| self.clock());
        self.b.open(true);
        if let Some(began) = began {
            let is_stuck = self.compare_elapsed(CompareOp::Gt, WATCHDOG_CYCLES, began);
            self.b.effect(is_stuck, Opcode::Trap, &[]);
        }
        let done = self.b.fresh(Class::Pred);
        self.b.emit(Val::TRUE, Kind::Effect, Opcode::MbarrierTryWait, &[done], &[mbarrier, parity]);
        let again = self.b.pure(Opcode::Not(Ty::Pred), &[done.into()]);
        let body = self.b.close();
        self.b.push(Node::Loop { body, again });
    }

    fn mbarrier(&mut self, pipeline: usize, which: Mbarrier, stage: Val) -> Operand {
        let buffer = self.mbarriers.expect("a kernel with a producer has mbarriers");
        let first = self.state(pipeline).mbarriers
            + which as usize * self.plan.pipelines[pipeline].stages * MBARRIER_BYTES;
        match stage {
            Val::Imm(stage) => Operand::Shared(
                self.shared_base(&[]),
                buffer,
                first + stage as usize * MBARRIER_BYTES,
            ),
            _ => {
                let shift = Val::Imm(MBARRIER_BYTES.ilog2().into());
                let bytes = self.b.op(Opcode::Shl(Ty::B32), &[stage, shift]);
                Operand::Shared(self.shared_base(&[bytes]), buffer, first)
            }
        }
    }

    /// The full mbarrier of the stage that is being filled.
    pub(super) fn filling_mbarrier(&mut self, pipeline: usize) -> Operand {
        let stage = self.now(self.state(pipeline).filling);
        self.mbarrier(pipeline, Mbarrier::Full, stage)
    }

    /// A buffer of the stage that is being filled.
    pub(super) fn filling_tile(&mut self, buffer: StageBuffer) -> SharedTile {
        self.stage_tile(buffer, self.state(buffer.pipeline).filling)
    }

    pub(super) fn view(&mut self, result: Value, buffer: StageBuffer, is_previous: bool) {
        let tile =
            self.stage_tile(buffer, self.state(buffer.pipeline).read[usize::from(is_previous)]);
        self.storage[result] = Some(Storage::Shared(tile, self.b.scope().depth));
    }

    fn stage_tile(&mut self, at: StageBuffer, stage: Reg) -> SharedTile {
        let (pipeline, buffer) =
            (&self.plan.pipelines[at.pipeline], Buffer::at(self.plan.pipelines, at));
        let mut tile = SharedTile::new(&buffer.ty, buffer.layout(), self.state(at.pipeline).buffer);
        tile.offset = pipeline.offset_bytes(at.index);
        if pipeline.stages > 1 {
            let stage = self.now(stage);
            tile.slot =
                self.b.op(Opcode::Mul(Ty::S32), &[stage, Val::Imm(pipeline.stage_bytes() as i64)]);
        }
        tile
    }
}
