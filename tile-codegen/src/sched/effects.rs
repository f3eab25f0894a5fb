//! What each instruction of the scheduled IR reads, and how. Waits, barriers and fences follow from this.

use super::{Buffer, Pipeline, Scheduled};
use crate::analysis::usage::{Evaluation, Usage};
use crate::target::Machine;
use tile_ir::{Inst, Kernel, Op, PipelineStep, ScheduledOp, Value, Values, captures};

/// The path by which an access reaches shared memory. A barrier orders accesses only within one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Proxy {
    /// A thread's own loads, stores and `cp.async`.
    Generic,
    /// TMA and `wgmma`.
    Async,
}

/// Some shared memory that is filled as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Memory {
    Pipeline(usize),
    /// The result of a `to_shared`.
    Copy(Value),
}

/// A read of shared memory.
#[derive(Clone, Copy)]
pub struct SharedRead {
    pub memory: Memory,
    pub proxy: Proxy,
}

/// The step and the pipeline's number, if the instruction is such a step.
pub fn pipeline_step(inst: &Inst) -> Option<(PipelineStep, usize)> {
    match inst.op {
        Op::Scheduled(ScheduledOp::Pipeline(step, pipeline)) => Some((step, pipeline)),
        _ => None,
    }
}

/// The pipeline that an instruction steps, fills or views.
pub fn pipeline_of(inst: &Inst) -> Option<usize> {
    match inst.op {
        Op::Scheduled(ScheduledOp::Pipeline(_, pipeline)) => Some(pipeline),
        Op::Scheduled(ScheduledOp::View { buffer, .. }) | Op::AsyncCopy { to: buffer, .. } => {
            Some(buffer.pipeline)
        }
        _ => None,
    }
}

#[derive(Clone, Copy)]
pub struct Effects<'a> {
    pub kernel: &'a Kernel,
    pub usage: &'a Usage,
    pub pipelines: &'a [Pipeline],
    pub machine: Machine,
}

impl<'a> Effects<'a> {
    /// Those of the consumer, whose `usage` this is.
    pub fn of(scheduled: &'a Scheduled, usage: &'a Usage, machine: Machine) -> Self {
        Effects {
            kernel: &scheduled.consumer.kernel,
            usage,
            pipelines: &scheduled.pipelines,
            machine,
        }
    }

    pub fn is_async_dot(&self, inst: &Inst) -> bool {
        self.machine.wgmma(self.kernel, inst).is_some()
    }

    /// The materialised value that this one is, or that it only rearranges.
    pub fn source(&self, mut value: Value) -> Value {
        while let (Evaluation::View, Some(view)) =
            (self.usage.evaluation[value], self.kernel.def(value))
        {
            value = view.args[0];
        }
        value
    }

    /// The materialised values that an instruction reads, itself or in its regions. A view reads nothing:
    /// its users do.
    pub fn reads(&self, inst: &Inst) -> Values {
        if self.is_view(inst) {
            return Values::new();
        }
        let captured = inst.regions.iter().flat_map(|&region| captures(self.kernel, region));
        inst.args.iter().copied().chain(captured).map(|value| self.source(value)).collect()
    }

    pub fn is_view(&self, inst: &Inst) -> bool {
        inst.results
            .first()
            .is_some_and(|&result| self.usage.evaluation[result] == Evaluation::View)
    }

    /// The memory that holds a materialised value, unless that is in registers.
    pub fn memory(&self, source: Value) -> Option<Memory> {
        match self.kernel.def(source)?.op {
            Op::Scheduled(ScheduledOp::View { buffer, .. }) => {
                Some(Memory::Pipeline(buffer.pipeline))
            }
            Op::Scheduled(ScheduledOp::ToShared { .. }) => Some(Memory::Copy(source)),
            _ => None,
        }
    }

    /// The axis along which a value's rows run in shared memory, if it lives there.
    pub fn row_axis(&self, value: Value) -> Option<usize> {
        let inst = self.kernel.def(value).filter(|_| self.usage.is_shared[value])?;
        match inst.op {
            Op::Scheduled(ScheduledOp::View { buffer, .. }) => {
                Some(Buffer::at(self.pipelines, buffer).row_axis)
            }
            Op::Scheduled(ScheduledOp::ToShared { axis }) => Some(axis),
            Op::Permute(ref order) => {
                let axis = self.row_axis(inst.args[0])?;
                order.iter().position(|&from| from == axis)
            }
            _ => self.row_axis(inst.args[0]),
        }
    }

    /// The axis along which `wgmma` needs an operand's rows to run. Only 16-bit types may have either.
    pub fn needed_row_axis(&self, dot: &Inst, operand: usize) -> Option<usize> {
        (self.kernel.elem(dot.args[operand]).bytes() != 2).then_some(1 - operand)
    }

    /// Whether `wgmma` itself reads this operand from shared memory.
    pub fn is_read_by_wgmma(&self, inst: &Inst, operand: usize) -> bool {
        let suits = |axis| self.needed_row_axis(inst, operand).is_none_or(|needed| needed == axis);
        operand < 2
            && self.is_async_dot(inst)
            && self.row_axis(inst.args[operand]).is_some_and(suits)
    }

    /// What an instruction's operands read of shared memory, and what its regions' yields do.
    pub fn shared_reads(&self, inst: &Inst) -> Vec<SharedRead> {
        let yields = inst.regions.iter().flat_map(|&region| &self.kernel.regions[region].yields);
        let read = |(operand, &value): (usize, &Value)| {
            let memory = self.memory(self.source(value))?;
            let is_async = self.is_read_by_wgmma(inst, operand);
            Some(SharedRead { memory, proxy: if is_async { Proxy::Async } else { Proxy::Generic } })
        };
        let used = inst.args.iter().chain(yields).filter(|_| !self.is_view(inst));
        used.enumerate().filter_map(read).collect()
    }
}
