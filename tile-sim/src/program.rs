//! A kernel in the decoded form that the parser makes and the executor runs.
//!
//! Every operand is a slot of the warp's register file: immediates and special registers get slots
//! that are filled before a block starts. A slot holds its value zero-extended to 64 bits. Slots,
//! branch targets and parameter offsets are all in range, and the code ends in an exit.

pub(crate) mod hopper;

use std::sync::Arc;

use self::hopper::{Hopper, Product, Touch, Warpgroup};
use crate::alu::mma::Mma;
use crate::alu::{Function, Update};
use crate::fault::SourceLine;
use crate::types::Type;

pub(crate) const WARP_LANES: usize = 32;

/// One value for each thread of a warp.
pub(crate) type Lanes = [u64; WARP_LANES];

/// The address of the first byte of dynamic shared memory. It is not zero, as on Hopper, so that
/// code which ignores the array's address faults.
pub(crate) const SHARED_BASE: u64 = 1024;
/// The shared memories of a cluster's blocks lie this far apart.
pub(crate) const SHARED_WINDOW: u64 = 1 << 18;

/// Race detection keeps an instruction's index in this many bits.
pub(crate) const PC_BITS: u32 = 21;

/// An index into a warp's register file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slot(pub u32);

impl Slot {
    /// Always zero. It also stands for operands that an instruction does not have.
    pub const ZERO: Slot = Slot(0);
    /// The destination `_`, which nothing reads.
    pub const SINK: Slot = Slot(1);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// What a slot holds when a block starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Preset {
    Constant(u64),
    ThreadIndex(usize),
    BlockSize(usize),
    BlockIndex(usize),
    GridSize(usize),
    Lane,
    Multiprocessor,
    /// The address of this offset in the block's own shared memory.
    Shared(u64),
}

/// A register that an instruction writes, and the mask of its width.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Destination {
    pub slot: Slot,
    pub mask: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Space {
    Global,
    Shared,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Address {
    pub space: Space,
    pub base: Slot,
    pub offset: u64,
    /// The sum wraps at this mask: the width of the base register.
    pub mask: u64,
}

/// How a load or store takes part in the memory model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Strength {
    Weak,
    /// `.nc`: through a cache that does not see the launch's writes.
    NonCoherent,
    /// `.relaxed` or `.volatile`.
    Strong,
    /// `.acquire` on a load, or `.release` on a store.
    Ordered,
}

impl Strength {
    pub fn is_strong(self) -> bool {
        matches!(self, Strength::Strong | Strength::Ordered)
    }
}

/// How many bytes an asynchronous copy reads; it fills the rest with zeros.
#[derive(Clone, Copy, Debug)]
pub(crate) enum CopyLength {
    Bytes(Slot),
    /// None where this predicate holds, and all elsewhere.
    Unless(Slot),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum ShuffleMode {
    Up,
    Down,
    Butterfly,
    Index,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Vote {
    All,
    Any,
    Uniform,
    Ballot,
    Count,
}

/// An instruction in which the lanes of a warp exchange values.
pub(crate) enum Collective {
    Shuffle {
        mode: ShuffleMode,
        dst: Destination,
        in_range: Destination,
        value: Slot,
        lane: Slot,
        bounds: Slot,
    },
    Vote {
        vote: Vote,
        dst: Destination,
        predicate: Slot,
    },
    Reduce {
        combine: Update,
        dst: Destination,
        value: Slot,
    },
    Barrier,
    Elect {
        leader: Destination,
        chosen: Destination,
    },
    LoadMatrix {
        dsts: Vec<Destination>,
        address: Address,
        transpose: bool,
        all_valid: bool,
    },
    StoreMatrix {
        srcs: Vec<Slot>,
        address: Address,
        transpose: bool,
    },
    Mma {
        mma: Mma,
        d: Vec<Destination>,
        a: Vec<Slot>,
        b: Vec<Slot>,
        c: Vec<Slot>,
        /// Of A and of B, if the product is block-scaled.
        scales: Vec<Slot>,
    },
}

/// The reduction of `bar.red`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BlockVote {
    pub vote: Vote,
    pub dst: Destination,
    pub predicate: Slot,
}

pub(crate) enum Op {
    Compute {
        function: Arc<Function>,
        dst: Destination,
        srcs: [Slot; 4],
    },
    Unpack {
        dsts: Vec<Destination>,
        src: Slot,
        part_bits: u32,
    },
    Clock {
        dst: Destination,
    },
    LoadParam {
        dsts: Vec<Destination>,
        ty: Type,
        offset: usize,
    },
    Load {
        dsts: Vec<Destination>,
        ty: Type,
        address: Address,
        strength: Strength,
    },
    Store {
        srcs: Vec<Slot>,
        ty: Type,
        address: Address,
        strength: Strength,
    },
    Prefetch {
        address: Address,
    },
    Atomic {
        update: Update,
        dst: Destination,
        ty: Type,
        address: Address,
        srcs: [Slot; 2],
        acquires: bool,
        releases: bool,
    },
    /// `red` on a vector, which is atomic in each word.
    VectorReduction {
        update: Update,
        ty: Type,
        address: Address,
        srcs: Vec<Slot>,
    },
    CopyAsync {
        to: Address,
        from: Address,
        bytes: usize,
        length: CopyLength,
    },
    CommitCopies,
    /// Waits until at most `pending` groups are in flight, after a commit if `commit` is set.
    WaitCopies {
        commit: bool,
        pending: u64,
    },
    /// `members` is the mask of the lanes that take part; without it, all 32 must.
    Collective {
        members: Option<Slot>,
        collective: Box<Collective>,
    },
    Barrier {
        vote: Option<BlockVote>,
    },
    Hopper(Box<Hopper>),
    Fence,
    WaitForEarlierKernel,
    Nothing,
    Sleep,
    Branch {
        target: usize,
        uniform: bool,
    },
    Exit,
    Trap,
}

impl Op {
    pub fn is_global_access(&self) -> bool {
        match self {
            Op::Load { address, .. } | Op::Store { address, .. } | Op::Atomic { address, .. } => {
                address.space == Space::Global
            }
            Op::Hopper(op) => {
                matches!(**op, Hopper::LoadTensor { .. } | Hopper::StoreTensor { .. })
            }
            _ => matches!(self, Op::CopyAsync { .. } | Op::VectorReduction { .. }),
        }
    }

    pub fn product(&self) -> Option<&Product> {
        let Op::Hopper(op) = self else { return None };
        match &**op {
            Hopper::Warpgroup(Warpgroup::Multiply(product)) => Some(product),
            _ => None,
        }
    }
}

impl From<Hopper> for Op {
    fn from(op: Hopper) -> Op {
        Op::Hopper(Box::new(op))
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Guard {
    pub predicate: Slot,
    pub negated: bool,
}

pub(crate) struct Instruction {
    pub op: Op,
    pub guard: Option<Guard>,
    pub ptx_line: u32,
    /// An index into [`Kernel::opcodes`]; none for a step that the parser added.
    pub opcode: Option<u32>,
    /// An index into [`Kernel::sources`].
    pub source: Option<u32>,
    pub touches: Vec<Touch>,
}

#[derive(Default)]
pub(crate) struct Kernel {
    pub name: String,
    pub param_bytes: usize,
    pub required_block: Option<[u32; 3]>,
    pub max_threads: Option<u32>,
    pub max_registers: Option<u32>,
    /// The blocks of a cluster, which lie along x.
    pub cluster: Option<u32>,
    pub has_products: bool,
    pub code: Vec<Instruction>,
    pub opcodes: Vec<String>,
    pub sources: Vec<SourceLine>,
    /// The name of each slot; empty unless it is a declared register.
    pub slot_names: Vec<Box<str>>,
    pub presets: Vec<(Slot, Preset)>,
}
