//! The knobs of a compilation.

use super::{PtxVersion, Target};
use crate::layout::LANE_BITS;
use crate::limit::within;
use tile_ir::{Error, Result};

pub const MAX_WARPS: usize = 32;
const MAX_STAGES: usize = 8;

/// The knobs of one compilation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Options {
    /// Warps per program: a power of two up to 32.
    pub warps: usize,
    /// Stages of the software pipeline that feeds a loop: 1 to 8. With 1 nothing is
    /// fetched ahead.
    pub stages: usize,
    /// The shared memory of the actual card, if it has less than its target allows.
    pub max_shared_bytes: Option<usize>,
    /// The newest PTX that the actual driver reads. The code does without later instructions.
    pub max_ptx_version: Option<PtxVersion>,
    /// Whether the actual card is newer than its target, and so lacks what only that target has.
    pub is_newer_card: bool,
    /// What the code for Hopper and later cards may do.
    pub schedule: Schedule,
    /// Whether a kernel that does not fit under `schedule` takes the first simpler one that it fits.
    pub may_fall_back: bool,
    /// Whether a wait of about a second for a pipeline's stage traps, and so fails the launch.
    pub watchdog: bool,
    /// Generates the code of this target, under the actual target's name. So a Hopper card can run what
    /// Blackwell's would.
    pub code_for: Option<Target>,
}

/// How far the compiler goes on Hopper. Each step adds to those before it, where the kernel allows.
/// None changes what a kernel means. Blackwell takes the steps that need no `wgmma`, which are `Roles`
/// and `Persistent`, and older cards take none.
#[non_exhaustive]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Schedule {
    /// `mma.sync`, fed by `cp.async`, as on Ampere.
    Portable,
    /// `wgmma`, fed by `cp.async`.
    Warpgroups,
    /// Warp specialisation: a producer warp loads the operands by TMA, and the other warps compute.
    Roles,
    /// A persistent kernel: each block stays resident, and runs many programs.
    Persistent,
    /// Pipelining within a warpgroup: a loop's second `dot` runs one iteration late, so that the
    /// tensor cores work during the element-wise operations, such as attention's softmax.
    Overlapped,
    /// Ping-pong: in such a loop, one warpgroup runs its element-wise operations while the other
    /// uses the tensor cores.
    #[default]
    Turns,
    /// Clusters of two blocks, on neighbouring programs. Each loads half of the tiles that they share, and
    /// TMA multicasts it to both. That pays only where the L2 cache is the limit, so it is not the default.
    Clusters,
}

impl Schedule {
    /// Every schedule, the plainest first.
    pub const ALL: &[Schedule] = {
        use Schedule::*;
        &[Portable, Warpgroups, Roles, Persistent, Overlapped, Turns, Clusters]
    };
}

impl Default for Options {
    fn default() -> Self {
        Options {
            warps: 4,
            stages: 3,
            max_shared_bytes: None,
            max_ptx_version: None,
            is_newer_card: false,
            schedule: Schedule::default(),
            may_fall_back: false,
            watchdog: false,
            code_for: None,
        }
    }
}

impl Options {
    /// How many bits a thread's index has, if the options are valid.
    pub(crate) fn thread_bits(&self) -> Result<usize> {
        let Options { warps, stages, .. } = *self;
        if !warps.is_power_of_two() || stages == 0 {
            let message = format!(
                "`warps` must be a power of two and `stages` at least 1, but they are {warps} and {stages}"
            );
            return Err(Error::User { place: None, message });
        }
        within(warps, MAX_WARPS, "warps", "use fewer warps")?;
        within(stages, MAX_STAGES, "stages", "use fewer stages")?;
        Ok(LANE_BITS + warps.ilog2() as usize)
    }
}
