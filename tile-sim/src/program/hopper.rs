//! The decoded instructions for warp specialisation: mbarriers, named barriers, TMA
//! and `wgmma`.

use super::{Address, BlockVote, Destination, Slot, Space};
use crate::alu::wgmma::Wgmma;

/// The generic address of the first parameter byte, far from any global address.
pub(crate) const PARAM_WINDOW: u64 = 0xfffe << 48;

pub(crate) const NAMED_BARRIERS: usize = 16;
/// A cluster runs as one wide block, whose threads must still number at most 1024.
pub(crate) const MAX_CLUSTER: u32 = 2;
pub(crate) const CLUSTER_NAMED_BARRIERS: usize = NAMED_BARRIERS * MAX_CLUSTER as usize;

/// A tensor map's generic address, and the coordinates of a box, innermost first.
pub(crate) struct TensorBox {
    pub map: Address,
    pub origin: Vec<Slot>,
}

pub(crate) enum Factor {
    Descriptor(Slot),
    Registers(Vec<Slot>),
}

/// One `wgmma.mma_async`.
pub(crate) struct Product {
    pub form: Wgmma,
    pub d: Vec<Destination>,
    pub a: Factor,
    pub b: Slot,
    pub accumulate: Slot,
    pub negate: bool,
    /// Whether A and B are transposed, so that m or n is contiguous rather than k.
    pub transposed: [bool; 2],
}

/// An instruction that the four warps of a warpgroup must all execute.
pub(crate) enum Warpgroup {
    Fence,
    Multiply(Product),
    Commit,
    Wait { pending: u64 },
    SetRegisters { count: u32, increase: bool },
}

pub(crate) struct NamedBarrier {
    pub id: Slot,
    /// Without it, the whole block takes part.
    pub threads: Option<Slot>,
    pub waits: bool,
    pub vote: Option<BlockVote>,
}

pub(crate) enum Hopper {
    InitBarrier {
        barrier: Address,
        count: Slot,
    },
    InvalidateBarrier {
        barrier: Address,
    },
    /// Expects `bytes` more, and then arrives `count` times if there is a count.
    Arrive {
        barrier: Address,
        count: Option<Slot>,
        bytes: Slot,
    },
    /// One arrival on an mbarrier of any block of the cluster.
    ArriveInCluster {
        barrier: Address,
    },
    /// `mapa`: the same shared address in the block of this rank.
    MapAddress {
        dst: Destination,
        address: Slot,
        rank: Slot,
    },
    /// Arrives once the thread's earlier `cp.async` are complete. With `increments`, the phase first
    /// awaits one more arrival, so this one is not among those of the barrier's initial count.
    ArriveAfterCopies {
        barrier: Address,
        increments: bool,
    },
    TryWait {
        dst: Destination,
        barrier: Address,
        parity: Slot,
    },
    Named(NamedBarrier),
    PrefetchMap {
        map: Address,
    },
    LoadTensor {
        to: Address,
        from: TensorBox,
        barrier: Address,
        /// With multicast, a bit for each block that gets the box.
        ranks: Option<Slot>,
    },
    StoreTensor {
        to: TensorBox,
        from: Address,
        /// Whether each element is added atomically, as an `f32`.
        adds: bool,
    },
    CommitStores,
    WaitStores {
        pending: u64,
        only_reads: bool,
    },
    Fence(&'static [AsyncFence]),
    Warpgroup(Warpgroup),
}

/// Which of a thread's earlier accesses a fence orders before later ones of the async proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum AsyncFence {
    /// Its ordinary reads and writes in this state space.
    Proxy(Space),
    /// Its `mbarrier.init`, since a TMA load counts its bytes on the barrier.
    MbarrierInit,
}

/// An ordinary instruction's use of a register that some `wgmma` uses too.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Touch {
    pub slot: Slot,
    pub writes: bool,
}
