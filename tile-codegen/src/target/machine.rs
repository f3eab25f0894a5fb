//! A target together with the options that decide which of its instructions a kernel may use.

use super::{HOPPER_PTX, Options, PtxVersion, Schedule, Target, VECTOR_RED_PTX};
use tile_ir::{AtomicOp, ElemType, Kernel, Result};

/// What a program runs on.
#[derive(Clone, Copy)]
pub struct Machine {
    pub target: Target,
    /// Of the threads that hold tiles.
    pub thread_bits: usize,
    pub schedule: Schedule,
    /// The newest PTX that the driver reads.
    pub max_ptx_version: PtxVersion,
    /// Of each loop's pipelines.
    pub stages: usize,
    /// The shared memory that a block may have.
    pub shared_bytes: usize,
    /// Whether a long wait for a stage traps.
    pub has_watchdog: bool,
    /// Whether it has the block-scaled `mma.sync` of `sm_120a`.
    pub has_block_scales: bool,
}

impl Machine {
    pub fn new(kernel: &Kernel, options: &Options, target: Target) -> Result<Machine> {
        let max_ptx_version = options.max_ptx_version.unwrap_or((u32::MAX, 0));
        let has_tma = target.has_tma() && max_ptx_version >= HOPPER_PTX;
        let schedule = if has_tma { options.schedule } else { Schedule::Portable };
        let thread_bits = options.thread_bits()?;
        let mut machine = Machine {
            target,
            thread_bits,
            schedule,
            max_ptx_version,
            stages: options.stages,
            shared_bytes: target
                .max_shared_bytes()
                .min(options.max_shared_bytes.unwrap_or(usize::MAX)),
            has_watchdog: options.watchdog,
            has_block_scales: target == Target::Sm120
                && !options.is_newer_card
                && options.code_for.is_none(),
        };
        machine.thread_bits += usize::from(machine.needs_second_warpgroup(kernel));
        Ok(machine)
    }

    /// `stmatrix` came with TMA.
    pub fn has_stmatrix(self) -> bool {
        self.schedule > Schedule::Portable
    }

    /// The most bytes of one `red`.
    pub fn red_bytes(self, op: AtomicOp, elem: ElemType) -> usize {
        let has_vectors = self.target >= Target::Sm90 && self.max_ptx_version >= VECTOR_RED_PTX;
        match (op, elem) {
            (AtomicOp::Add, ElemType::F32 | ElemType::F16 | ElemType::BF16) if has_vectors => 16,
            (AtomicOp::Add, ElemType::F16) => 4,
            (AtomicOp::Add, ElemType::BF16) if self.target >= Target::Sm90 => 4,
            _ => elem.bytes(),
        }
    }

    /// Whether instructions convert to and from fp8.
    pub fn converts_fp8(self) -> bool {
        self.target.fp8_conversion_ptx().is_some_and(|needed| needed <= self.max_ptx_version)
    }
}
