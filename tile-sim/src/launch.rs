//! The description of a launch, and the checks that a driver makes before it starts one.

use std::num::NonZeroUsize;
use std::ops::Range;

use crate::arch::{Arch, Target};
use crate::exec::cluster::thread_stride;
use crate::fault::Fault;
use crate::program::Kernel;

// These limits are the same on every generation that `Arch` lists.
const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];
const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
const MAX_THREADS: u32 = 1024;

/// How to run a kernel. Make one with [`Launch::new`], then set the fields that differ.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Launch {
    /// Blocks along x, y and z. As with the driver, an axis of zero is refused.
    pub grid: [u32; 3],
    /// Threads of a block along x, y and z.
    pub block: [u32; 3],
    /// The parameters in order, little-endian, each at its natural alignment: 64 bytes for a
    /// [`TensorMap`](crate::TensorMap). Nothing follows the last.
    pub params: Vec<u8>,
    /// Dynamic shared memory per block. Default: none.
    pub shared_bytes: u32,
    /// The card whose limits apply. Default: the module's own target.
    pub arch: Option<Arch>,
    /// The most warp instructions that one block may execute. Polling does not count while another
    /// block makes progress. Default: [`Launch::DEFAULT_STEP_LIMIT`].
    pub step_limit: u64,
    /// Runs only these blocks, numbered with x varying fastest. Default: the whole grid.
    pub blocks: Option<Range<u64>>,
    /// Lets threads of a block write the same global bytes unordered, as a scatter with duplicate
    /// indices does. Default: that is a race.
    pub tolerate_global_write_races: bool,
    /// How many blocks run at once. With one, the order of atomics is reproducible.
    /// Default: one per core.
    pub host_threads: Option<NonZeroUsize>,
}

impl Launch {
    /// The default of [`Launch::step_limit`].
    pub const DEFAULT_STEP_LIMIT: u64 = 100_000_000;

    /// A launch of the whole grid with every check on.
    pub fn new(grid: [u32; 3], block: [u32; 3], params: impl Into<Vec<u8>>) -> Launch {
        Launch {
            grid,
            block,
            params: params.into(),
            shared_bytes: 0,
            arch: None,
            step_limit: Launch::DEFAULT_STEP_LIMIT,
            blocks: None,
            tolerate_global_write_races: false,
            host_threads: None,
        }
    }

    /// Checks the launch against the kernel and the card, and returns the blocks to run.
    pub(crate) fn validate(&self, kernel: &Kernel, target: Target) -> Result<Range<u64>, Fault> {
        let refuse = |message| Err(Fault::invalid_launch(message));
        let arch = self.arch.unwrap_or(target.arch);
        if !target.runs_on(arch) {
            return refuse(format!("PTX for {target} does not run on {arch}"));
        }
        for (what, sizes, limits) in
            [("grid", self.grid, MAX_GRID), ("block", self.block, MAX_BLOCK)]
        {
            for ((axis, size), limit) in ['x', 'y', 'z'].into_iter().zip(sizes).zip(limits) {
                if size == 0 || size > limit {
                    return refuse(format!("{what} axis {axis} is {size}, not in 1..={limit}"));
                }
            }
        }
        let threads = self.threads_per_block();
        let limit = kernel.max_threads.map_or(MAX_THREADS, |max| max.min(MAX_THREADS));
        if threads > limit {
            return refuse(format!("a block has {threads} threads, and the limit is {limit}"));
        }
        if let Some(required) = kernel.required_block.filter(|&block| block != self.block) {
            return refuse(format!("the block is {:?}, but .reqntid is {required:?}", self.block));
        }
        let (needed, available) = (self.shared_bytes, arch.max_shared_bytes());
        if needed > available {
            return refuse(format!(
                "a block needs {needed} bytes of shared memory, and {arch} has {available}"
            ));
        }
        let (given, taken) = (self.params.len(), kernel.param_bytes);
        if given != taken {
            let name = &kernel.name;
            return refuse(format!("`{name}` takes {taken} bytes of parameters, not {given}"));
        }
        let count = self.grid.iter().map(|&size| u64::from(size)).product();
        let blocks = self.blocks.clone().unwrap_or(0..count);
        if blocks.start > blocks.end || blocks.end > count {
            return refuse(format!("blocks {blocks:?} are not within the grid's {count} blocks"));
        }
        let ranks = kernel.cluster.unwrap_or(1);
        if [self.grid[0].into(), blocks.start, blocks.end]
            .iter()
            .any(|count| count % u64::from(ranks) != 0)
        {
            return refuse(format!("clusters of {ranks} do not divide the grid {:?}", self.grid));
        } else if ranks as usize * thread_stride(threads) > MAX_THREADS as usize {
            return refuse(format!("a cluster of more than {MAX_THREADS} threads is not modelled"));
        }
        Ok(blocks)
    }

    pub(crate) fn threads_per_block(&self) -> u32 {
        self.block.iter().product()
    }
}
