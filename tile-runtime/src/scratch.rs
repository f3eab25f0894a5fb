//! The pool behind scratch arrays, which spares an algorithm the driver's slow allocation and the wait
//! that comes with freeing.
//!
//! The pool holds each buffer too, so one that nothing else holds is idle. Work on it may still be
//! queued, but the buffer remembers its users, and its next claim waits for them.

use crate::buffer::Buffer;
use crate::device::DeviceId;
use crate::{Result, Stream, lock};
use std::ops::RangeBounds;
use std::sync::{Arc, Mutex};

/// Smaller requests all get this many bytes, and so share buffers.
const LEAST_BYTES: usize = 4096;

struct Entry {
    bytes: usize,
    buffer: Arc<Buffer>,
}

static POOL: Mutex<Vec<Entry>> = Mutex::new(Vec::new());

impl Entry {
    fn is_idle(&self, device: DeviceId, sizes: &impl RangeBounds<usize>) -> bool {
        sizes.contains(&self.bytes)
            && self.buffer.device() == Some(device)
            && Arc::strong_count(&self.buffer) == 1
    }
}

/// A buffer of at least this size, and at most twice that, which nobody else has.
pub(crate) fn take(stream: &Stream, bytes: usize) -> Result<Arc<Buffer>> {
    let (device, bytes) = (stream.id(), bytes.max(LEAST_BYTES));
    let fits = |entry: &&Entry| entry.is_idle(device, &(bytes..=2 * bytes));
    if let Some(entry) = lock(&POOL).iter().filter(fits).min_by_key(|entry| entry.bytes) {
        return Ok(entry.buffer.clone());
    }
    // The new buffer serves their requests too, so growing sizes leave no trail of buffers.
    release(device, bytes.div_ceil(2)..bytes);
    let buffer = Arc::new(Buffer::allocate(stream, bytes)?);
    lock(&POOL).push(Entry { bytes, buffer: buffer.clone() });
    Ok(buffer)
}

/// Frees the idle buffers of these sizes, and gives their bytes.
pub(crate) fn release(device: DeviceId, sizes: impl RangeBounds<usize>) -> usize {
    // Freeing waits for the GPU, so it comes after the lock is given up.
    let idle = Vec::from_iter(lock(&POOL).extract_if(.., |entry| entry.is_idle(device, &sizes)));
    idle.iter().map(|entry| entry.bytes).sum()
}
