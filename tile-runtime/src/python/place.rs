//! The device and the stream that a call runs on.

use super::Subject;
use crate::error::fail;
use crate::{Device, Result, Stream, cuda, environment, lock};
use dlpark::ffi::{DLDevice, DLDeviceType};
use pyo3::PyResult;
use pyo3::exceptions::PyValueError;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Mutex, OnceLock};

/// The `CUstream` of the legacy default stream. Null means the same, but DLPack forbids it.
pub(super) const LEGACY_STREAM: usize = 1;

/// Where an array's memory is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Memory {
    Host,
    Gpu(usize),
}

impl Memory {
    pub(super) fn of(device: DLDevice, subject: Subject) -> PyResult<Memory> {
        match (device.device_type, usize::try_from(device.device_id)) {
            (DLDeviceType::CPU | DLDeviceType::CUDAHOST, _) => Ok(Memory::Host),
            (DLDeviceType::CUDA | DLDeviceType::CUDAMANAGED, Ok(ordinal)) => {
                Ok(Memory::Gpu(ordinal))
            }
            (DLDeviceType(kind), _) => Err(subject.error::<PyValueError>(format_args!(
                "is on the DLPack device ({kind}, {}), which is neither the host nor a CUDA GPU",
                device.device_id
            ))),
        }
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Memory::Host => f.write_str("the host"),
            Memory::Gpu(ordinal) => write!(f, "cuda:{ordinal}"),
        }
    }
}

/// A call's first array settles it, and the others must agree.
pub(super) struct Place {
    pub(super) first: Subject,
    pub(super) memory: Memory,
    /// On a GPU, a `CUstream` of the caller's that lives through the call.
    pub(super) stream: usize,
    /// Whether some array's library works on another stream, and so cannot see when the kernel ends.
    pub(super) must_wait: bool,
}

impl Place {
    pub(super) fn admit(&self, memory: Memory, subject: Subject) -> PyResult<()> {
        if memory == self.memory {
            return Ok(());
        }
        Err(subject.error::<PyValueError>(format_args!(
            "is on {memory}, and `{}` is on {}",
            self.first.param, self.memory
        )))
    }

    /// Gives `launch` the stream. This runs no Python, so it needs no GIL.
    pub(super) fn run<T>(&self, launch: impl FnOnce(&Stream) -> Result<T>) -> Result<T> {
        let within = |error: crate::Error| {
            error.within(format_args!("{} is on {}", self.first, self.memory))
        };
        let Memory::Gpu(ordinal) = self.memory else { return launch(host().map_err(within)?) };
        // The current context is also the caller's current GPU.
        let current = cuda::Current::keep().map_err(within)?;
        let stream = adopted(ordinal, self.stream, &current).map_err(within)?;
        let launched = launch(stream)?;
        if self.must_wait { stream.synchronize().map(|()| launched) } else { Ok(launched) }
    }
}

/// The device for host arrays: what `TILE_DEVICE` names at the first call, unless that is a GPU.
fn host() -> Result<&'static Stream> {
    static HOST: OnceLock<(Result<Device>, u32)> = OnceLock::new();
    let (device, process) = HOST.get_or_init(|| {
        let device = match environment::device().filter(|name| !name.starts_with("cuda")) {
            Some(name) => Device::open(&name).map_err(|error| error.within("TILE_DEVICE")),
            None => Device::cpu(),
        };
        (device, std::process::id())
    });
    if *process != std::process::id() {
        fail!(
            Device,
            "this process was forked after a kernel ran, and has lost the threads that run them: \
             start it with the method `spawn`"
        );
    }
    device.as_deref().map_err(Clone::clone)
}

/// These are never dropped, since that would wait for a stream that may be gone.
fn adopted(ordinal: usize, handle: usize, current: &cuda::Current) -> Result<&'static Stream> {
    static STREAMS: Mutex<BTreeMap<[usize; 3], &Stream>> = Mutex::new(BTreeMap::new());
    let mut streams = lock(&STREAMS);
    let key = [ordinal, handle, current.address()];
    if let Some(stream) = streams.get(&key) {
        return Ok(stream);
    }
    // Opening a GPU changes the current context, which a default stream belongs to.
    let device = cuda::Current::keep().and_then(|_current| Device::cuda(ordinal))?;
    // SAFETY: an array's library says that this is its stream. It is used only within calls for
    // which a library says so again, and whatever those borrow or allocate is dropped in them.
    let stream = unsafe { device.adopt(handle as *mut _) }?;
    Ok(streams.entry(key).or_insert(Box::leak(Box::new(stream))))
}
