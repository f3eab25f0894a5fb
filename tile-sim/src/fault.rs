//! What the simulator reports: PTX that it refuses, and faults of a launch.

use std::fmt;

/// PTX that is malformed, or that the simulator does not model.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ParseError {
    /// The line of the PTX text, counted from 1.
    pub line: u32,
    /// What is wrong there.
    pub message: String,
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PTX line {}: {}", self.line, self.message)
    }
}

impl std::error::Error for ParseError {}

/// The class of a [`Fault`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FaultKind {
    /// The driver would refuse the launch. Nothing has run.
    InvalidLaunch,
    /// An access outside every region or outside shared memory, or a store beside a view.
    OutOfBounds,
    /// An address that is not a multiple of the access's size.
    Misaligned,
    /// A write to a read-only region.
    ReadOnly,
    /// The value of a register that was never written reached memory, an address or a decision.
    UninitializedRegister,
    /// A value that PTX leaves unspecified, such as a quotient by zero, did so.
    UnspecifiedValue,
    /// A read of shared memory that the block has not written.
    UninitializedShared,
    /// Two threads touched the same shared bytes, one of them writing, with no barrier between.
    SharedRace,
    /// Two threads of one block did so in global memory.
    GlobalRace,
    /// An access to the destination of an asynchronous copy before its wait, a write to its source,
    /// or an exit that leaves a TMA copy running, or a `cp.async` that an mbarrier tracks.
    CopyInFlight,
    /// An access to the registers of a `wgmma` before its wait, or a write to its shared memory.
    ProductInFlight,
    /// TMA or `wgmma` conflicts with an earlier ordinary access that its thread had not fenced.
    MissingProxyFence,
    /// A `wgmma` uses a register that was accessed after the latest `wgmma.fence`.
    MissingProductFence,
    /// An mbarrier is uninitialised, overwritten or miscounted, or can overtake a waiter.
    Mbarrier,
    /// The four warps of a warpgroup did not all execute the same warpgroup instruction.
    DivergentWarpgroup,
    /// `ld.global.nc` read bytes that the same launch writes.
    NonCoherentLoad,
    /// In a kernel with `griddepcontrol.wait`, a global access that may come before that.
    EarlyAccess,
    /// The threads of a block did not all reach the same barrier.
    DivergentBarrier,
    /// Only part of a warp executed an instruction that needs more of it.
    DivergentWarp,
    /// Threads wait for each other, or poll memory that nothing changes.
    Deadlock,
    /// A block ran past [`Launch::step_limit`](crate::Launch::step_limit).
    StepLimit,
    /// An operand has a value that the instruction does not allow.
    InvalidOperand,
    /// The kernel executed `trap`.
    Trap,
}

impl fmt::Display for FaultKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            FaultKind::InvalidLaunch => "invalid launch",
            FaultKind::OutOfBounds => "out-of-bounds access",
            FaultKind::Misaligned => "misaligned access",
            FaultKind::ReadOnly => "write to read-only memory",
            FaultKind::UninitializedRegister => "uninitialised register",
            FaultKind::UnspecifiedValue => "unspecified value",
            FaultKind::UninitializedShared => "uninitialised shared memory",
            FaultKind::SharedRace => "race on shared memory",
            FaultKind::GlobalRace => "race on global memory",
            FaultKind::CopyInFlight => "asynchronous copy in flight",
            FaultKind::ProductInFlight => "wgmma in flight",
            FaultKind::MissingProxyFence => "missing proxy fence",
            FaultKind::MissingProductFence => "missing wgmma fence",
            FaultKind::Mbarrier => "misused mbarrier",
            FaultKind::DivergentWarpgroup => "divergent warpgroup",
            FaultKind::EarlyAccess => "access before the earlier kernel has ended",
            FaultKind::NonCoherentLoad => "non-coherent load of written memory",
            FaultKind::DivergentBarrier => "divergent barrier",
            FaultKind::DivergentWarp => "divergent warp",
            FaultKind::Deadlock => "deadlock",
            FaultKind::StepLimit => "step limit reached",
            FaultKind::InvalidOperand => "invalid operand",
            FaultKind::Trap => "trap",
        })
    }
}

/// A line of the source from which PTX was compiled, as its `.file` and `.loc` give it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct SourceLine {
    /// The path of the source file.
    pub file: String,
    /// The line, counted from 1.
    pub line: u32,
}

impl fmt::Display for SourceLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// One thread at one instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Site {
    /// The line of the PTX text, counted from 1.
    pub ptx_line: u32,
    /// The instruction's opcode with its modifiers, such as `ld.global.v4.b32`.
    pub opcode: String,
    /// The source line, if a `.loc` precedes the instruction.
    pub source: Option<SourceLine>,
    /// The block's `%ctaid`.
    pub block: [u32; 3],
    /// The thread's `%tid`.
    pub thread: [u32; 3],
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(source) = &self.source {
            write!(f, "{source}, ")?;
        }
        let Site { ptx_line, opcode, block, thread, .. } = self;
        write!(f, "PTX line {ptx_line} (`{opcode}`), block {block:?}, thread {thread:?}")
    }
}

/// Why a launch stopped. Memory keeps what was written until then.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    /// The class of the fault.
    pub kind: FaultKind,
    /// What happened, in one sentence. A deadlock adds a line for each group of waiting warps.
    pub message: String,
    /// Where it happened. Only [`FaultKind::InvalidLaunch`] has no site.
    pub site: Option<Box<Site>>,
    /// The other party: the earlier access of a race, the copy in flight, the origin of an
    /// undefined value, or a thread that went elsewhere.
    pub other: Option<Box<Site>>,
}

impl Fault {
    pub(crate) fn invalid_launch(message: String) -> Fault {
        Fault { kind: FaultKind::InvalidLaunch, message, site: None, other: None }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.kind, self.message)?;
        if let Some(site) = &self.site {
            write!(f, "\n   at {site}")?;
        }
        if let Some(other) = &self.other {
            write!(f, "\n  and {other}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Fault {}
