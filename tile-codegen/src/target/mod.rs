//! The GPUs that code is generated for, their tensor-core instructions, and the knobs of a compilation.

mod machine;
mod mma;
mod options;
pub(crate) mod wgmma;

pub(crate) use machine::Machine;
pub(crate) use mma::{BlockScale, COLUMNS_LOG2, Mma, ROWS_LOG2};
pub use options::{MAX_WARPS, Options, Schedule};

use std::fmt;

/// A version of the PTX instruction set, as its major and minor number.
pub type PtxVersion = (u32, u32);

/// The first version with `wgmma` and TMA. The PTX manual gives it under each instruction.
pub(crate) const HOPPER_PTX: PtxVersion = (8, 0);
/// The first version with `red` on vectors.
pub(crate) const VECTOR_RED_PTX: PtxVersion = (8, 1);
/// The first version with `mma.sync` on fp8.
pub(crate) const FP8_MMA_PTX: PtxVersion = (8, 4);
/// The first version with `wgmma` on `u8` and `s8` together.
pub(crate) const MIXED_INT_WGMMA_PTX: PtxVersion = (8, 4);

/// A GPU architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Target {
    /// Turing: T4, RTX 20.
    Sm75,
    /// Ampere: A100.
    Sm80,
    /// Ampere: A10, RTX 30.
    Sm86,
    /// Ada: L4, L40, RTX 40.
    Sm89,
    /// Hopper: H100, H200.
    Sm90,
    /// Blackwell: B200.
    Sm100,
    /// Blackwell: RTX 50.
    Sm120,
}

impl Target {
    /// Every target, oldest first.
    pub const ALL: &[Target] = &[
        Target::Sm75,
        Target::Sm80,
        Target::Sm86,
        Target::Sm89,
        Target::Sm90,
        Target::Sm100,
        Target::Sm120,
    ];

    /// The newest target whose code runs on a card of this compute capability.
    pub fn for_capability(major: u32, minor: u32) -> Option<Target> {
        Target::ALL.iter().copied().rfind(|target| target.number() <= major * 10 + minor)
    }

    /// The number in its name: 90 for `sm_90`.
    pub fn number(self) -> u32 {
        self.table().0
    }

    /// The most shared memory that one program can have.
    pub fn max_shared_bytes(self) -> usize {
        self.table().1 * 1024
    }

    /// The first version of PTX that has it, which most of its code declares.
    #[doc(hidden)]
    pub fn ptx_version(self) -> PtxVersion {
        self.table().2
    }

    /// The first version of PTX in which it converts fp8, if it does.
    pub(crate) fn fp8_conversion_ptx(self) -> Option<PtxVersion> {
        match self {
            Target::Sm89 => Some((8, 1)),
            _ => self.has_fp8().then(|| self.ptx_version()),
        }
    }

    /// Whether it has `cp.async`, the larger `mma` shapes, bf16 and TF32.
    pub(crate) fn has_ampere(self) -> bool {
        self >= Target::Sm80
    }

    /// Whether its tensor cores multiply `f64` faster than its other units do.
    pub(crate) fn has_fast_f64(self) -> bool {
        matches!(self, Target::Sm80 | Target::Sm90 | Target::Sm100)
    }

    /// Whether it converts and multiplies fp8.
    pub(crate) fn has_fp8(self) -> bool {
        self >= Target::Sm89
    }

    /// Whether it has TMA, and the mbarriers that a producer warp needs.
    pub(crate) fn has_tma(self) -> bool {
        self >= Target::Sm90
    }

    /// Whether it has `wgmma`, and `setmaxnreg` in code that later cards need not run. They lack both.
    pub(crate) fn has_wgmma(self) -> bool {
        self == Target::Sm90
    }

    /// Shared memory in KiB is from the CUDA programming guide's table of compute capabilities. The
    /// PTX version is the lowest that has the target.
    fn table(self) -> (u32, usize, PtxVersion) {
        match self {
            Target::Sm75 => (75, 64, (7, 0)),
            Target::Sm80 => (80, 163, (7, 0)),
            Target::Sm86 => (86, 99, (7, 1)),
            Target::Sm89 => (89, 99, (7, 8)),
            Target::Sm90 => (90, 227, (7, 8)),
            Target::Sm100 => (100, 227, (8, 6)),
            Target::Sm120 => (120, 99, (8, 7)),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "sm_{}", self.number())
    }
}
