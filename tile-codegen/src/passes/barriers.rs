//! Derives the barriers and proxy fences around pipelines and staged operands from their effects.
//!
//! | Between | And | Stands |
//! |---|---|---|
//! | The consumers' writes of shared memory | Their first read of it | A barrier |
//! | Their reads of a stage | Their next copy into it | A barrier |
//! | Any thread's writes | A `wgmma` that reads them | A proxy fence |
//! | A warp's own reads of a stage | Its release, by one lane | A warp barrier |
//! | Those reads | The release of a stage that TMA fills | A proxy fence |
//!
//! TMA and `wgmma` reach shared memory through the async proxy, and barriers order only the generic one.
//! Without the last fence, the next tile can land while `ldmatrix` still reads this one.
//!
//! An instruction that exchanges data between threads, such as a reduction, has its own barriers. Those
//! that the reuse of bytes needs come last, once buffers have places: see `thread/barriers.rs`.

use super::Context;
use crate::analysis::nesting::{holds, is_control, is_loop};
use crate::analysis::usage::Usage;
use crate::sched::edit::{Entry, replace_lists};
use crate::sched::effects::{Effects, Memory, Proxy, pipeline_step};
use crate::sched::{Filler, Scheduled};
use rustc_hash::FxHashSet;
use tile_ir::{Inst, InstId, Kernel, Loc, Op, PipelineStep, RegionId, Result, ScheduledOp};

pub fn run(scheduled: &mut Scheduled, cx: &mut Context) -> Result<()> {
    let kernel = &scheduled.consumer.kernel;
    if !holds(kernel, Kernel::BODY, |inst| inst.op.is_scheduled()) {
        return Ok(());
    }
    let usage = Usage::of(kernel);
    let effects = Effects::of(scheduled, &usage, cx.machine);
    let mut readers = FxHashSet::default();
    kernel.walk(Kernel::BODY, &mut |_, inst| {
        readers
            .extend(effects.shared_reads(inst).into_iter().map(|read| (read.memory, read.proxy)));
    });
    let mut pass = Pass { effects, readers, open: Vec::new(), lists: Vec::new() };
    pass.region(Kernel::BODY, false);
    let lists = pass.lists;
    replace_lists(&mut scheduled.consumer.kernel, lists);
    Ok(())
}

struct Pass<'a> {
    effects: Effects<'a>,
    /// How each memory is read, anywhere in the kernel.
    readers: FxHashSet<(Memory, Proxy)>,
    /// The pipelines that may have the consumers' own copies in flight.
    open: Vec<usize>,
    lists: Vec<(RegionId, Vec<Entry>)>,
}

/// A region's new instructions so far.
#[derive(Default)]
struct Sequence {
    entries: Vec<Entry>,
    /// What the consumers have written since their last barrier.
    unpublished: Vec<Memory>,
    /// The pipelines that they may have read since then.
    read: Vec<usize>,
    /// Whether a release has had its fence and its warp barrier since their last read of shared memory.
    is_settled: bool,
}

impl Pass<'_> {
    fn region(&mut self, region: RegionId, is_body: bool) {
        let kernel = self.effects.kernel;
        // The iteration before has read its stage.
        let read = if is_body { self.open.clone() } else { Vec::new() };
        let mut sequence = Sequence { read, ..Sequence::default() };
        kernel.regions[region].insts.iter().for_each(|&id| self.inst(id, &mut sequence));
        if !sequence.unpublished.is_empty() {
            self.barrier(&mut sequence, Loc::NONE);
        }
        self.lists.push((region, sequence.entries));
    }

    fn inst(&mut self, id: InstId, sequence: &mut Sequence) {
        let (effects, inst) = (self.effects, &self.effects.kernel.insts[id]);
        let reads = effects.shared_reads(inst);
        let refills = matches!(pipeline_step(inst), Some((PipelineStep::Acquire, it)) if sequence.read.contains(&it));
        let may_read =
            |memory: &Memory| is_control(inst) || reads.iter().any(|read| read.memory == *memory);
        if refills || sequence.unpublished.iter().any(may_read) {
            self.barrier(sequence, inst.loc);
        }
        sequence.is_settled &= reads.is_empty() && !is_control(inst);
        self.before(inst, sequence);
        sequence.entries.push(Entry::Old(id));
        self.after(inst, sequence);
        inst.regions
            .iter()
            .filter(|_| is_control(inst))
            .for_each(|&region| self.region(region, is_loop(inst)));
    }

    fn before(&self, inst: &Inst, sequence: &mut Sequence) {
        use PipelineStep::*;
        if inst.op == Op::Exit {
            sequence
                .entries
                .extend(self.open.iter().map(|&pipeline| Entry::step(Close, pipeline, inst.loc)));
        }
        let Some((Release | ReleasePrevious | Close, number)) = pipeline_step(inst) else { return };
        let is_read_by_threads =
            |number: usize| self.readers.contains(&(Memory::Pipeline(number), Proxy::Generic));
        let pipeline = &self.effects.pipelines[number];
        if !pipeline.has_producer() || !is_read_by_threads(number) || sequence.is_settled {
            return;
        }
        if let Filler::Tma(_) = pipeline.filler {
            sequence.entries.push(Entry::New(ScheduledOp::ProxyFence, inst.loc));
            sequence.is_settled = true;
        }
        sequence.entries.push(Entry::New(ScheduledOp::WarpBarrier, inst.loc));
    }

    fn after(&mut self, inst: &Inst, sequence: &mut Sequence) {
        if let Op::Scheduled(ScheduledOp::ToShared { .. }) = inst.op {
            sequence.unpublished.push(Memory::Copy(inst.results[0]));
        }
        let Some((step, number)) = pipeline_step(inst) else { return };
        let memory = Memory::Pipeline(number);
        match (step, &self.effects.pipelines[number].filler) {
            (PipelineStep::Open, _) => self.open.push(number),
            (PipelineStep::Close, Filler::Consumers) => self.open.retain(|&it| it != number),
            (PipelineStep::Wait, Filler::Consumers) => sequence.unpublished.push(memory),
            (PipelineStep::Wait, Filler::Producer)
                if self.readers.contains(&(memory, Proxy::Async)) =>
            {
                sequence.entries.push(Entry::New(ScheduledOp::ProxyFence, inst.loc))
            }
            _ => {}
        }
    }

    fn barrier(&self, sequence: &mut Sequence, loc: Loc) {
        if sequence
            .unpublished
            .drain(..)
            .any(|memory| self.readers.contains(&(memory, Proxy::Async)))
        {
            sequence.entries.push(Entry::New(ScheduledOp::ProxyFence, loc));
        }
        sequence.entries.push(Entry::New(ScheduledOp::Barrier, loc));
        sequence.read.clear();
    }
}
