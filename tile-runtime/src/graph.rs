//! Graphs: launches that are recorded once and replayed cheaply.
//!
//! A capture belongs to its thread. It records the launches themselves, and the driver sees them only
//! when it ends, so it means the same on every device and no other thread can disturb it.

use crate::buffer::Buffer;
use crate::claim::Claim;
use crate::device::DeviceId;
use crate::error::fail;
use crate::execute::{Extras, Job};
use crate::operands::Operands;
use crate::profile::{self, Subject};
use crate::{Error, Result, Stream, cuda};
use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;

/// A sequence of launches, from [`Stream::capture`]. It keeps their arrays' memory alive.
///
/// A replay reads and writes that memory although it borrows nothing. It is ordered with other work
/// on those arrays as a launch is.
pub struct Graph {
    /// Dropped before the buffers.
    executable: Option<cuda::Graph>,
    recording: Recording,
}

struct Recording {
    device: DeviceId,
    steps: Vec<(Job<'static>, Operands)>,
    /// Each once, with whether any step may write it.
    buffers: Vec<(Arc<Buffer>, bool)>,
}

thread_local! {
    static CAPTURE: RefCell<Option<Recording>> = const { RefCell::new(None) };
}

/// Ends this thread's capture, also if its closure panics.
struct Capturing;

impl Drop for Capturing {
    fn drop(&mut self) {
        CAPTURE.take();
    }
}

#[inline]
pub(crate) fn is_capturing() -> bool {
    CAPTURE.try_with(|capture| capture.borrow().is_some()).unwrap_or(false)
}

/// Fails for what would act at once, and so out of order with the launches around it.
pub(crate) fn refuse_in_capture(what: &str) -> Result<()> {
    if is_capturing() {
        fail!(Capture, "{what} cannot be part of a graph: do it before or after `capture`");
    }
    Ok(())
}

/// Adds a launch to this thread's capture. The operands lie in the buffers.
pub(crate) fn capture_launch<'a>(
    stream: &Stream,
    job: Job<'static>,
    operands: &Operands,
    buffers: impl Iterator<Item = (&'a Arc<Buffer>, bool)> + Clone,
) -> Result<()> {
    CAPTURE.with_borrow_mut(|capture| {
        let Some(recording) = capture else { fail!(Internal, "no graph is being captured") };
        if stream.id() != recording.device {
            let (device, other) = (recording.device, stream.id());
            fail!(Capture, "a graph is being captured on {device}, and this launch is on {other}");
        }
        if job.program.log.is_some() {
            fail!(
                Capture,
                "a kernel that prints or asserts waits, so it cannot be part of a graph"
            );
        }
        if buffers.clone().any(|(buffer, _)| buffer.loan().is_some()) {
            fail!(Capture, "a graph cannot keep borrowed memory alive: copy it to an array");
        }
        for (buffer, writes) in buffers {
            match recording.buffers.iter_mut().find(|(known, _)| Arc::ptr_eq(known, buffer)) {
                Some((_, written)) => *written |= writes,
                None => recording.buffers.push((buffer.clone(), writes)),
            }
        }
        recording.steps.push((job, operands.clone()));
        Ok(())
    })
}

impl Stream {
    /// Records, in order, the launches that `record` makes from this thread on any stream of this
    /// device. They do not run until the graph is launched.
    ///
    /// A tuned kernel must already have been launched or [prepared](crate::Launch::prepare) with
    /// arguments like these. Arrays may be created meanwhile, but are not cleared again at a replay.
    /// Downloading, waiting and recording events are errors.
    pub fn capture(&self, record: impl FnOnce() -> Result<()>) -> Result<Graph> {
        refuse_in_capture("another capture")?;
        let empty = || Recording { device: self.id(), steps: Vec::new(), buffers: Vec::new() };
        let capturing = Capturing;
        CAPTURE.set(Some(empty()));
        record()?;
        let recording = CAPTURE.take().unwrap_or_else(empty);
        drop(capturing);

        let steps = recording.steps.iter();
        let launches = steps
            .filter_map(|(job, operands)| job.dispatch(operands))
            .collect::<Result<Vec<_>>>()?;
        let queue = self.queue().filter(|_| !launches.is_empty());
        let executable =
            queue.map(|queue| cuda::Graph::new(queue.context, &launches)).transpose()?;
        Ok(Graph { executable, recording })
    }
}

impl Graph {
    /// Replays the launches on any stream of their device. On a GPU this returns once they are queued.
    pub fn launch(&self, stream: &Stream) -> Result<()> {
        let Recording { device, steps, buffers } = &self.recording;
        if stream.id() != *device {
            fail!(Argument, "the graph is on {device}, and the launch is on {}", stream.id());
        }
        let buffers = || buffers.iter().map(|(buffer, writes)| (buffer, *writes));
        if is_capturing() {
            let again =
                |(job, operands): &(_, Operands)| capture_launch(stream, *job, operands, buffers());
            return steps.iter().try_for_each(again);
        }
        let claimed = buffers().map(|(buffer, writes)| (&**buffer, writes));
        let _claim = Claim::new(stream.queue(), claimed)?;
        // SAFETY: the stream is of its device, and its buffers are claimed.
        let replay = || unsafe { self.replay(stream) };
        profile::launch(stream, Subject::Graph { launches: steps.len() }, replay)
    }

    /// # Safety
    /// The stream is of its device, and its buffers are claimed for that stream.
    unsafe fn replay(&self, stream: &Stream) -> Result<()> {
        if let Some((executable, queue)) = self.executable.as_ref().zip(stream.queue()) {
            // SAFETY: each step was a valid launch on this device, and its buffers are claimed.
            return unsafe { executable.launch(queue) };
        }
        for (job, operands) in &self.recording.steps {
            // SAFETY: as above, and no step has a log.
            let ran = unsafe { job.submit(stream, operands, &mut Extras::default()) };
            ran.map_err(|error: Error| error.within("in a graph"))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Graph({} launches on {})", self.recording.steps.len(), self.recording.device)
    }
}
