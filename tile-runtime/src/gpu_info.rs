//! What can be asked about the GPUs.

use crate::error::fail;
use crate::{Device, Result, cuda, pool};

/// A GPU's make and memory, from [`Device::gpu_info`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GpuInfo {
    /// Such as `NVIDIA H200`.
    pub model: String,
    /// The compute capability: `(9, 0)` on Hopper.
    pub capability: (u32, u32),
    /// The newest CUDA that the driver supports, such as `(13, 0)`.
    pub cuda_version: (u32, u32),
    /// How many multiprocessors it has.
    pub multiprocessors: usize,
    /// The most shared memory that one program can have.
    pub shared_bytes: usize,
    /// The size of the L2 cache.
    pub l2_bytes: usize,
    /// All of its memory.
    pub memory_bytes: usize,
    /// What no process had taken at the time of the call.
    pub free_bytes: usize,
    /// What Tile had kept from dropped arrays. It does not count as free.
    pub pooled_bytes: usize,
}

impl Device {
    /// How many GPUs [`Device::cuda`] can number. With no driver that is 0, and with an unusable one
    /// an error.
    pub fn gpu_count() -> Result<usize> {
        cuda::gpu_count()
    }

    /// Asks the driver about this GPU, which may take milliseconds. It fails on any other device.
    pub fn gpu_info(&self) -> Result<GpuInfo> {
        let Some(gpu) = self.queue().map(|queue| queue.context) else {
            fail!(Argument, "{} is no GPU", self.id());
        };
        let version = gpu.driver_version() as u32;
        Ok(GpuInfo {
            model: gpu.model.clone(),
            capability: gpu.rates()?.capability,
            cuda_version: (version / 1000, version % 1000 / 10),
            multiprocessors: gpu.multiprocessors,
            shared_bytes: gpu.max_shared_bytes,
            l2_bytes: gpu.l2_bytes,
            memory_bytes: gpu.memory_bytes,
            free_bytes: gpu.free_bytes()?,
            pooled_bytes: pool::held(self.id()),
        })
    }
}
