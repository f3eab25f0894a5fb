//! The memory through which the parts of a split launch meet.
//!
//! A workspace starts with counters, which are zero between launches. Launches that run in order can share
//! one, so there is one for each stream, and for each capture of a stream. Sharing it further would be right
//! too, since launches claim it like any buffer, but would make streams wait for each other.

use crate::device::DeviceId;
use crate::memory::buffer::Buffer;
use crate::memory::claim::Claim;
use crate::memory::pool;
use crate::{ErrorKind, Result, Stream, environment, lock};
use std::sync::{Arc, Mutex};
use tile_ir::split::MAX_SPLIT_PROGRAMS;

/// So many streams keep theirs. A captured graph keeps one alive in any case.
const KEPT: usize = 8;
const COUNTER_BYTES: usize = MAX_SPLIT_PROGRAMS * size_of::<u32>();
const MIN_BYTES: usize = 1 << 20;

/// It grows as needed.
#[derive(Default)]
pub(crate) struct Workspace {
    buffer: Option<Arc<Buffer>>,
    bytes: usize,
}

impl Workspace {
    /// `None` if the device has no room.
    pub(crate) fn at_least(
        &mut self,
        stream: &Stream,
        bytes: usize,
    ) -> Result<Option<Arc<Buffer>>> {
        if bytes > self.bytes {
            if bytes > environment::workspace_bytes()? {
                return Ok(None);
            }
            let bytes = bytes.max(MIN_BYTES).next_power_of_two();
            let buffer = match pool::take(stream, bytes) {
                Err(error) if error.kind() == ErrorKind::OutOfMemory => return Ok(None),
                buffer => buffer?,
            };
            let claim = Claim::new(stream.queue(), [(&buffer, true)])?;
            // SAFETY: the range lies in the buffer, which is claimed.
            unsafe {
                match stream.queue() {
                    Some(queue) => queue.clear(buffer.address, COUNTER_BYTES)?,
                    None => (buffer.address as *mut u8).write_bytes(0, COUNTER_BYTES),
                }
            }
            drop(claim);
            *self = Workspace { buffer: Some(Arc::new(buffer)), bytes };
        }
        Ok(self.buffer.clone())
    }
}

/// The workspace for a launch on this stream now, unless the device has no room.
pub(crate) fn of_stream(stream: &Stream, bytes: usize) -> Result<Option<Arc<Buffer>>> {
    type Owner = (DeviceId, (usize, Option<u64>));
    /// The most recently used comes last.
    static RECENT: Mutex<Vec<(Owner, Workspace)>> = Mutex::new(Vec::new());
    let Some(queue) = stream.queue() else { return Workspace::default().at_least(stream, bytes) };
    let owner = (stream.id(), queue.identity()?);
    let mut recent = lock(&RECENT);
    let found = recent.iter().position(|(other, _)| *other == owner);
    let mut workspace = found.map(|at| recent.remove(at).1).unwrap_or_default();
    let buffer = workspace.at_least(stream, bytes);
    recent.push((owner, workspace));
    if recent.len() > KEPT {
        recent.remove(0);
    }
    buffer
}
