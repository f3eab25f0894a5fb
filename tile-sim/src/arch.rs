//! GPU generations, their limits, and what a module's `.target` and `.version` promise.

use std::fmt;

/// A GPU generation, by compute capability.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Arch {
    /// Turing.
    Sm75,
    /// Ampere, as in the A100.
    Sm80,
    /// Ampere, as in the RTX 30 series.
    Sm86,
    /// Ada.
    Sm89,
    /// Hopper.
    Sm90,
    /// Blackwell, as in the B200.
    Sm100,
    /// Blackwell, as in the RTX 50 series.
    Sm120,
}

impl Arch {
    /// Every generation that the simulator knows, oldest first.
    pub const ALL: &[Arch] =
        &[Arch::Sm75, Arch::Sm80, Arch::Sm86, Arch::Sm89, Arch::Sm90, Arch::Sm100, Arch::Sm120];

    /// The generation with a name such as `sm_80`. `sm_90a` and `sm_120a` name the same cards as without the `a`.
    pub fn from_name(name: &str) -> Option<Arch> {
        let name =
            name.strip_suffix('a').filter(|it| matches!(*it, "sm_90" | "sm_120")).unwrap_or(name);
        Arch::ALL.iter().copied().find(|arch| arch.to_string() == name)
    }

    /// The number in the generation's name: 80 for `sm_80`.
    pub fn sm(self) -> u32 {
        match self {
            Arch::Sm75 => 75,
            Arch::Sm80 => 80,
            Arch::Sm86 => 86,
            Arch::Sm89 => 89,
            Arch::Sm90 => 90,
            Arch::Sm100 => 100,
            Arch::Sm120 => 120,
        }
    }

    /// The most shared memory that one block can opt in to, from CUDA's occupancy tables.
    pub fn max_shared_bytes(self) -> u32 {
        1024 * match self {
            Arch::Sm75 => 64,
            Arch::Sm80 => 163,
            Arch::Sm86 | Arch::Sm89 | Arch::Sm120 => 99,
            Arch::Sm90 | Arch::Sm100 => 227,
        }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sm_{}", self.sm())
    }
}

/// A PTX ISA version as major and minor number.
pub(crate) type Version = (u32, u32);

/// The `.target` and `.version` of a module.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Target {
    pub arch: Arch,
    /// An `a` target, which runs on its own generation only.
    pub exclusive: bool,
    pub version: Version,
}

impl Target {
    /// The first PTX version that knows this target.
    pub fn first_version(self) -> Version {
        match self.arch {
            Arch::Sm75 => (6, 3),
            Arch::Sm80 => (7, 0),
            Arch::Sm86 => (7, 1),
            Arch::Sm90 if self.exclusive => (8, 0),
            Arch::Sm89 | Arch::Sm90 => (7, 8),
            Arch::Sm100 => (8, 6),
            Arch::Sm120 => (8, 7),
        }
    }

    pub fn runs_on(self, arch: Arch) -> bool {
        arch == self.arch || (arch > self.arch && !self.exclusive)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.arch, if self.exclusive { "a" } else { "" })
    }
}
