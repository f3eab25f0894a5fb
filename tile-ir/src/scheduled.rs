//! The operations that a GPU back end adds when it schedules a kernel. No traced kernel has them.
//!
//! They are defined here so that the scheduled IR shares the builder, the optimiser and the text form.
//! All count as effects, so no pass of this crate moves, merges or removes one.
//!
//! A *pipeline* is a queue of stages in shared memory, and each stage has the same buffers:
//!
//! ```text
//! acquire p0                          wait p0
//! async_copy p0.0 a[%m, %k] ..        %a = view p0.0 bf16[128, 64]
//! commit p0                           ..
//!                                     release p0
//! ```

use crate::op::named;
use crate::types::Type;
use std::fmt;

named! {
    /// What happens to a pipeline.
    PipelineStep {
        /// Starts it, empty. A pipeline that a producer fills is open throughout the kernel.
        Open = "open",
        /// Waits until the next stage may be filled.
        Acquire = "acquire",
        /// Ends the copies into that stage.
        Commit = "commit",
        /// Waits for the copies of the oldest committed stage, which becomes the *current* one.
        Wait = "wait",
        /// Gives the current stage back to the producer.
        Release = "release",
        /// Gives back the stage before the current one, if that is still held.
        ReleasePrevious = "release_previous",
        /// Gives back the current stage if that is still held, or ends a pipeline that was opened.
        Close = "close",
    }
}

/// One buffer in each stage of a pipeline. It prints as `p0.1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StageBuffer {
    /// The pipeline's number.
    pub pipeline: usize,
    /// The buffer's number within a stage.
    pub index: usize,
}

impl fmt::Display for StageBuffer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "p{}.{}", self.pipeline, self.index)
    }
}

/// A scheduled operation that touches no tensor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum ScheduledOp {
    /// `() -> ()`, on the pipeline of this number.
    Pipeline(PipelineStep, usize),
    /// `() -> y`: a buffer of the current stage, or of the one before. `y` lives in shared memory.
    View { buffer: StageBuffer, is_previous: bool, ty: Type },
    /// `(x) -> y`: a copy in shared memory, whose rows run along this axis.
    ToShared { axis: usize },
    /// `(x) -> y`: a copy in registers.
    FromShared,
    /// `() -> ()`: waits until at most this many asynchronous `Dot`s are outstanding.
    MmaWait(usize),
    /// `() -> ()`: all threads of the partition meet.
    Barrier,
    /// `() -> ()`: the lanes of each warp meet.
    WarpBarrier,
    /// `() -> ()`: orders ordinary accesses to shared memory before those of TMA and `wgmma`.
    ProxyFence,
    /// `() -> ()`: in ping-pong, waits until the other warpgroup has issued its `Dot`s.
    TakeTurn,
    /// `() -> ()`: lets the other warpgroup issue its own.
    PassTurn,
}

impl ScheduledOp {
    /// The word that starts it in the text form.
    pub fn name(&self) -> &'static str {
        match self {
            ScheduledOp::Pipeline(step, _) => step.name(),
            ScheduledOp::View { .. } => "view",
            ScheduledOp::ToShared { .. } => "to_shared",
            ScheduledOp::FromShared => "from_shared",
            ScheduledOp::MmaWait(_) => "mma_wait",
            ScheduledOp::Barrier => "barrier",
            ScheduledOp::WarpBarrier => "warp_barrier",
            ScheduledOp::ProxyFence => "proxy_fence",
            ScheduledOp::TakeTurn => "take_turn",
            ScheduledOp::PassTurn => "pass_turn",
        }
    }
}
