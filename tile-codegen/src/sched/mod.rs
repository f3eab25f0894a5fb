//! The scheduled IR: the tile IR plus all that is decided about when, where and by whom it runs.
//!
//! Each *partition* is a group of warps with a program of its own. Those programs are kernels of the
//! tile IR with [scheduled operations](tile_ir::ScheduledOp), and they meet only in *pipelines*:
//!
//! ```text
//! producer, 1 thread               consumer, 256 threads
//! for k {                          for k {
//!   acquire p0                       wait p0
//!   async_copy p0.0 a[m, k]          %a = view p0.0
//!   commit p0                        %sum = dot %a, %b, %sum
//! }                                  mma_wait 1
//!                                    release_previous p0
//!                                  }
//! ```
//!
//! A value lives in shared memory if `view` or `to_shared` gives it, or a transpose or an aligned slice of
//! such a value. Every other tile lives in registers, in its layout. A `dot` on `wgmma` is asynchronous:
//! until an `mma_wait` has covered it, it reads its operands, and only the next such `dot` may take its
//! result, as an accumulator.

pub mod edit;
pub mod effects;
mod text;
pub mod verify;

#[cfg(test)]
pub use text::parse;

use crate::layout::shared::{SWIZZLE_ALIGN_BYTES, SharedLayout, VECTOR_BYTES};
use crate::layout::{LANE_BITS, Layout};
use crate::output::TensorMap;
use tile_ir::{InstId, Kernel, StageBuffer, Table, Type, Value};

pub struct Scheduled {
    pub pipelines: Vec<Pipeline>,
    /// The warps that compute. Until warps are specialised, its program has the producer's steps too.
    pub consumer: Partition,
    /// The warps that only fill pipelines.
    pub producer: Option<Partition>,
    /// `None` if each block runs one program.
    pub order: Option<Order>,
    /// `None` if each block works alone.
    pub cluster: Option<Cluster>,
    /// `None` if every thread keeps the registers that it starts with.
    pub registers: Option<RegisterSplit>,
    /// How many panels of shared memory each warp has for `tma_store`.
    pub store_panels: usize,
}

pub struct Partition {
    pub kernel: Kernel,
    /// A power of two. One thread has a warp to itself.
    pub threads: usize,
    pub layouts: Layouts,
}

#[derive(Clone, Default)]
pub struct Layouts {
    /// In which each tile is computed. Index arithmetic has none, and each user computes it anew.
    pub values: Table<Value, Option<Layout>>,
    /// In which each load, store, copy and atomic touches memory.
    pub accesses: Table<InstId, Option<Layout>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pipeline {
    pub stages: usize,
    pub filler: Filler,
    /// What each stage holds.
    pub buffers: Vec<Buffer>,
}

/// Who copies into a pipeline's stages.
#[derive(Clone, Debug, PartialEq)]
pub enum Filler {
    /// The consumers themselves, some iterations ahead, by `cp.async`. A barrier publishes each stage.
    Consumers,
    /// The producer's threads, by `cp.async`. Each stage has a full and an empty mbarrier.
    Producer,
    /// One thread of the producer, by TMA, with the same mbarriers. A stage has one buffer.
    Tma(TensorMap),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Buffer {
    pub ty: Type,
    /// The axis along which its rows run.
    pub row_axis: usize,
}

/// The order in which the blocks of a persistent kernel take the grid's programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Order {
    pub plane: Plane,
    /// The grid axis that changes last: 1 or 2. The other one makes a plane with axis 0.
    pub outermost: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plane {
    /// Axis 0 fastest.
    Plain,
    /// Grouped rasterisation: down bands of this many positions on axis 0, so that the programs that run
    /// together share tiles in the L2 cache.
    Banded(usize),
    /// Causal load balancing. Under a causal mask later tiles have longer loops, so each block takes one
    /// from each end of axis 0.
    Paired,
    /// The same, but the loops' lengths come from memory, so no fixed share would balance the blocks.
    Uneven,
    /// As `Plain`, for programs that are short and may be uneven. The launch has several waves of blocks.
    Small,
}

impl Plane {
    pub fn is_paired(self) -> bool {
        matches!(self, Plane::Paired | Plane::Uneven)
    }
}

pub const CLUSTER_BLOCKS: usize = 2;

/// Two blocks of a persistent kernel that run neighbouring programs. If the grid is odd along their axis,
/// its last programs get spare partners.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cluster {
    pub axis: usize,
    /// The pipelines whose stages are the same in both. Each block fills half of both blocks' stage, once
    /// both have released it.
    pub multicast: Vec<usize>,
}

/// The registers of each thread, before and after `setmaxnreg` moves some to the consumers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RegisterSplit {
    pub entry: usize,
    pub producer: usize,
    pub consumer: usize,
}

/// A multiprocessor has four schedulers, each with a quarter of these for its own warps.
pub const SM_REGISTERS: usize = 1 << 16;
pub const MAX_THREAD_REGISTERS: usize = 255;
pub const WARPGROUP_THREADS: usize = 128;

/// The most registers that each thread of a block can start with, out of these.
pub fn even_share(registers: usize, threads: usize) -> usize {
    (registers / threads.next_multiple_of(WARPGROUP_THREADS) / 8 * 8).min(MAX_THREAD_REGISTERS)
}

impl Scheduled {
    /// A kernel for which nothing is decided yet.
    pub fn new(kernel: Kernel, threads: usize) -> Scheduled {
        Scheduled {
            pipelines: Vec::new(),
            consumer: Partition::new(kernel, threads),
            producer: None,
            order: None,
            cluster: None,
            registers: None,
            store_panels: 0,
        }
    }

    /// The threads of a block. Registers move only between whole warpgroups.
    pub fn threads(&self) -> usize {
        let unit = if self.registers.is_some() { WARPGROUP_THREADS } else { 1 << LANE_BITS };
        let producers = self.producer.as_ref().map_or(0, |producer| producer.threads);
        self.consumer.threads + producers.next_multiple_of(unit)
    }

    /// The registers with which a thread starts. ptxas holds each instruction to them.
    pub fn entry_registers(&self) -> usize {
        self.registers.map_or(even_share(SM_REGISTERS, self.threads()), |split| split.entry)
    }
}

impl Partition {
    pub fn new(kernel: Kernel, threads: usize) -> Partition {
        Partition { kernel, threads, layouts: Layouts::default() }
    }

    pub fn thread_bits(&self) -> usize {
        LANE_BITS.max(self.threads.ilog2() as usize)
    }
}

impl Pipeline {
    pub fn has_producer(&self) -> bool {
        self.filler != Filler::Consumers
    }

    /// Where a buffer starts in each stage.
    pub fn offset_bytes(&self, index: usize) -> usize {
        let after = |start: usize, buffer: &Buffer| {
            start.next_multiple_of(buffer.align_bytes()) + buffer.bytes()
        };
        let end = self.buffers[..index].iter().fold(0, after);
        let most = || self.buffers.iter().map(Buffer::align_bytes).max().unwrap_or(1);
        end.next_multiple_of(self.buffers.get(index).map_or_else(most, Buffer::align_bytes))
    }

    pub fn stage_bytes(&self) -> usize {
        self.offset_bytes(self.buffers.len())
    }

    pub fn bytes(&self) -> usize {
        self.stages * self.stage_bytes()
    }
}

impl Buffer {
    pub fn at(pipelines: &[Pipeline], buffer: StageBuffer) -> &Buffer {
        &pipelines[buffer.pipeline].buffers[buffer.index]
    }

    pub fn layout(&self) -> SharedLayout {
        SharedLayout::panels(&self.ty.shape, self.ty.elem.bytes(), self.row_axis)
    }

    pub fn bytes(&self) -> usize {
        self.ty.count() * self.ty.elem.bytes()
    }

    /// The hardware swizzles by address.
    fn align_bytes(&self) -> usize {
        self.bytes().next_power_of_two().clamp(VECTOR_BYTES, SWIZZLE_ALIGN_BYTES)
    }
}
