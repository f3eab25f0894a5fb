//! What a launch knows about its arguments, coarsely enough that few variants are compiled.
//!
//! Code compiled for some facts is right for every launch that has equal facts.

use crate::target::{Options, Schedule};
use smallvec::SmallVec;
use tile_ir::snug;
use tile_ir::{Arena, Constant, DimId, Extent, ExtentLimit, Id, ScalarId, TensorId};

/// No access is wider than 16 bytes, so more alignment than 16 is of no use.
const MAX_ALIGN_LOG2: u32 = 4;
/// The most elements of a [`StrideFacts::Record`].
const MAX_RECORD: usize = 15;
/// A small extent leaves room in 32 bits for a tile that overhangs it.
pub const SMALL_INT: i64 = 1 << 30;
/// A small stride fits 32 bits when counted in bytes.
pub const SMALL_STRIDE: i64 = 1 << 27;
/// The largest stride for which [`TensorFacts::mappable`] holds.
pub const MAX_MAPPED_STRIDE: i64 = 1 << 32;
/// The most blocks on each axis of a CUDA grid.
pub const MAX_BLOCKS: [u64; 3] = [i32::MAX as u64, 65_535, 65_535];
/// The most programs that a persistent kernel runs. Their numbers and steps then fit 32 bits.
pub const MAX_PERSISTENT_PROGRAMS: u64 = 1 << 30;
/// The most programs of any launch. CUDA's largest grid has nearly twice as many blocks.
pub const MAX_PROGRAMS: u64 = 1 << 62;

fn align_log2(value: u64) -> u8 {
    value.trailing_zeros().min(MAX_ALIGN_LOG2) as u8
}

/// The facts of a launch, in the order of its signature.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Facts {
    /// Of each extent.
    pub dims: Arena<DimId, IntFacts>,
    /// Of each tensor.
    pub tensors: Arena<TensorId, TensorFacts>,
    /// Of each scalar.
    pub scalars: Arena<ScalarId, IntFacts>,
    /// Of the grid.
    pub grid: GridFacts,
    /// If the kernel splits a loop, how many tensors come before its workspace. Such a kernel has put its
    /// programs in order itself, and loads from the workspace only what no program still writes.
    pub workspace_start: Option<usize>,
    /// Of its lists of tensors, if it has any. The other facts then hold for each of their members.
    pub lists: Option<ListFacts>,
}

/// Which parameters differ among the members of a launch's lists. Those come from a table in memory,
/// as [`Param::Table`](crate::Param::Table) says.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ListFacts {
    /// The length of a member.
    pub len: DimId,
    /// Its position in its list.
    pub index: ScalarId,
    /// The tensors that are lists. Each has the one axis `len`, with a stride of 1.
    pub tensors: Vec<TensorId>,
}

/// The facts of a grid. An ordinary one has the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct GridFacts {
    /// An axis exceeds [`MAX_BLOCKS`], so the blocks cannot have the shape of the programs.
    pub is_folded: bool,
    /// It has more than [`MAX_PERSISTENT_PROGRAMS`], so each needs a block of its own.
    pub is_huge: bool,
    /// Its programs are so small and so many that starting a block for each would limit it. This changes only the
    /// code's speed.
    pub is_crowded: bool,
    /// Of the first two axes, the one that clusters had better not lie along: its programs are few, and one has no
    /// partner. This changes only the code's speed, and is `None` unless the schedule has clusters.
    pub odd_axis: Option<usize>,
}

/// A card finishes programs of so few warps faster than it starts blocks.
const MAX_SMALL_WARPS: usize = 2;
/// That shows from about 16 waves of them.
const MAX_UNCROWDED: u64 = 1 << 16;

impl GridFacts {
    /// The facts of a grid of at most [`MAX_PROGRAMS`].
    #[inline]
    pub fn of(grid: [u64; 3], options: &Options) -> GridFacts {
        let is_odd = |&axis: &usize| {
            options.schedule == Schedule::Clusters && grid[axis] % 2 == 1 && grid[axis] < 8
        };
        let programs = grid.into_iter().product::<u64>();
        GridFacts {
            is_crowded: options.warps <= MAX_SMALL_WARPS && programs > MAX_UNCROWDED,
            odd_axis: (0..2).filter(is_odd).min_by_key(|&axis| grid[axis]),
            is_folded: (0..3).any(|axis| grid[axis] > MAX_BLOCKS[axis]),
            is_huge: programs > MAX_PERSISTENT_PROGRAMS,
        }
    }

    /// The most programs on an axis of such a grid.
    pub fn max_programs(self, axis: usize) -> u64 {
        match self {
            GridFacts { is_folded: false, .. } => MAX_BLOCKS[axis],
            GridFacts { is_huge: false, .. } => MAX_PERSISTENT_PROGRAMS,
            GridFacts { is_huge: true, .. } => MAX_PROGRAMS,
        }
    }
}

/// The facts of an extent or a scalar.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct IntFacts {
    /// It is a multiple of two to this power.
    pub align_log2: u8,
    /// From 0 to [`SMALL_INT`].
    pub small: bool,
    /// Its [`snug`] size, if that is known, or else 0.
    pub snug: u32,
}

impl Facts {
    /// Those of a tensor's axis.
    pub(crate) fn extent(&self, extent: Extent) -> IntFacts {
        match extent {
            Extent::Dim(id) => self.dims[id],
            Extent::Fixed(len) => IntFacts::of_extent(len),
        }
    }

    /// Whether a kernel takes some axes whole, and each in a tile of its [`snug`] size.
    #[inline]
    pub fn are_snug(limits: &[ExtentLimit], extents: &[usize]) -> bool {
        let is_snug = |limit: &ExtentLimit| {
            let extent = extents[limit.dim.index()];
            (1..=SMALL_INT as usize).contains(&extent) && snug(extent) == limit.max
        };
        !limits.is_empty() && limits.iter().all(is_snug)
    }

    /// The facts of a launch for which [`Facts::are_snug`] holds too. Most of such a tile needs no mask.
    pub fn with_snug(mut self, limits: &[ExtentLimit]) -> Facts {
        limits.iter().for_each(|limit| self.dims[limit.dim].snug = limit.max as u32);
        self
    }
}

impl IntFacts {
    /// The facts of an extent, which is at most `i64::MAX`.
    #[inline]
    pub fn of_extent(extent: usize) -> IntFacts {
        let small = extent as u64 <= SMALL_INT as u64;
        IntFacts { align_log2: align_log2(extent as u64), small, snug: 0 }
    }

    /// The facts of a scalar. Only an integer wide enough to be an index has any.
    #[inline]
    pub fn of_scalar(value: Constant) -> IntFacts {
        match value.as_int().filter(|_| value.elem.bytes() >= 4) {
            Some(int) => IntFacts {
                align_log2: if int % 16 == 0 { 4 } else { 0 },
                small: (0..=SMALL_INT.into()).contains(&int),
                snug: 0,
            },
            None => IntFacts::default(),
        }
    }
}

/// The facts of a stride.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum StrideFacts {
    /// It is 0, or the axis has one position at most.
    #[default]
    Zero,
    /// It is 1.
    Unit,
    /// It is this, since the axis runs over *records*: a few dense elements, such as a pixel's channels.
    Record(u8),
    /// It is passed at launch.
    Other {
        /// It is a multiple of two to this power.
        align_log2: u8,
        /// Its size is at most 2^27.
        small: bool,
    },
}

impl StrideFacts {
    /// Two to this power divides it.
    #[inline]
    pub(crate) fn align_log2(self) -> u32 {
        match self {
            StrideFacts::Zero => MAX_ALIGN_LOG2,
            StrideFacts::Unit => 0,
            StrideFacts::Record(len) => len.trailing_zeros(),
            StrideFacts::Other { align_log2, .. } => align_log2.into(),
        }
    }

    /// Its value, unless that is passed at launch.
    pub fn known(self) -> Option<i64> {
        match self {
            StrideFacts::Zero => Some(0),
            StrideFacts::Unit => Some(1),
            StrideFacts::Record(len) => Some(len.into()),
            StrideFacts::Other { .. } => None,
        }
    }
}

/// The facts of a tensor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct TensorFacts {
    /// Of the address of element 0, in bytes.
    pub align_log2: u8,
    /// Whether a tensor map can describe it, given alignment: it is not empty, and each stride is
    /// from 0 to [`MAX_MAPPED_STRIDE`].
    pub mappable: bool,
    /// Of each axis.
    pub strides: [StrideFacts; tile_ir::MAX_RANK],
    /// 0 if the address and every stride but 1 are multiples of 16 bytes. Otherwise, tensors for which
    /// it is equal have equal addresses and strides, in elements and modulo 16.
    pub phase: u32,
}

impl TensorFacts {
    /// The facts of a view whose element 0 is at `address`. Strides count elements.
    #[inline]
    pub fn of(address: u64, elem_bytes: usize, extents: &[usize], strides: &[i64]) -> TensorFacts {
        let mut facts = TensorFacts { align_log2: align_log2(address), ..TensorFacts::default() };
        facts.mappable = !extents.contains(&0)
            && strides.iter().all(|&stride| stride as u64 <= MAX_MAPPED_STRIDE as u64);
        let useful = (MAX_ALIGN_LOG2 - elem_bytes.ilog2()) as u8;
        for ((fact, &stride), &extent) in facts.strides.iter_mut().zip(strides).zip(extents) {
            *fact = match stride {
                1 => StrideFacts::Unit,
                _ if stride == 0 || extent <= 1 => StrideFacts::Zero,
                _ => StrideFacts::Other {
                    align_log2: align_log2(stride as u64).min(useful),
                    small: stride.unsigned_abs() <= SMALL_STRIDE as u64,
                },
            };
        }
        let is_awkward = |axis: usize| facts.strides[axis] != StrideFacts::Unit;
        if u32::from(facts.align_log2) < MAX_ALIGN_LOG2
            || facts.unaligned_axes(useful.into()).any(is_awkward)
        {
            let used = strides.iter().zip(facts.strides);
            let strides = used
                .map(|(&stride, fact)| if fact == StrideFacts::Zero { 0 } else { stride as u32 });
            let start = 16 | (address >> elem_bytes.ilog2()) as u32 & 15;
            facts.phase = strides.fold(start, |phase, stride| phase << 4 | stride & 15);
        }
        facts
    }

    /// Adds which axes run over records that fill no whole vectors. The tensor's type fixes the extents of its
    /// last `fixed_axes`, so the kernel has few variants all the same.
    #[inline]
    pub fn with_records(mut self, fixed_axes: usize, extents: &[usize], strides: &[i64]) -> Self {
        let mut len = 1;
        for axis in (1..extents.len()).rev().take(fixed_axes) {
            let is_dense = strides[axis] == len || extents[axis] == 1;
            len *= extents[axis].min(MAX_RECORD + 1) as i64;
            if !is_dense || len > MAX_RECORD as i64 {
                break;
            }
            let outer = &mut self.strides[axis - 1];
            if self.phase != 0 && strides[axis - 1] == len && outer.known().is_none() {
                *outer = StrideFacts::Record(len as u8);
            }
        }
        self
    }

    /// The facts of a launch's tensors, less how each is misaligned: only which are alike remains.
    #[inline]
    pub fn related(all: impl Iterator<Item = TensorFacts>) -> impl Iterator<Item = TensorFacts> {
        let mut phases = SmallVec::<[u32; 16]>::from_slice(&[0]);
        all.map(move |facts| {
            let class =
                phases.iter().position(|&phase| phase == facts.phase).unwrap_or_else(|| {
                    phases.push(facts.phase);
                    phases.len() - 1
                });
            TensorFacts { phase: class as u32, ..facts }
        })
    }

    /// Whether each axis has a stride of 1, which is all that the CPU's code depends on.
    pub fn unit_strides(&self) -> [bool; tile_ir::MAX_RANK] {
        self.strides.map(|stride| stride == StrideFacts::Unit)
    }

    /// The axes whose stride may not be a multiple of two to this power.
    #[inline]
    pub(crate) fn unaligned_axes(&self, log2: u32) -> impl Iterator<Item = usize> + '_ {
        (0..self.strides.len()).filter(move |&axis| match self.strides[axis] {
            StrideFacts::Zero => false,
            StrideFacts::Unit => true,
            stride => stride.align_log2() < log2,
        })
    }
}
