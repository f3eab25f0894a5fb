//! Graphs: launches that are recorded once and replayed cheaply.
//!
//! A capture belongs to its thread. It records the launches themselves, and the driver sees them only
//! when it ends, so it means the same on every device and no other thread can disturb it.

use crate::backend::execute::{Extras, Job};
use crate::backend::operands::Operands;
use crate::backend::split::SplitLaunch;
use crate::cuda::{self, Node};
use crate::device::DeviceId;
use crate::device::capture::{is_capturing, refuse_in_capture, set_capturing};
use crate::error::fail;
use crate::memory::buffer::Buffer;
use crate::memory::claim::Claim;
use crate::memory::new_arrays::{self, NewArray};
use crate::memory::pool;
use crate::memory::workspace::Workspace;
use crate::profile::{self, Subject};
use crate::tensor::copy::Run;
use crate::{Error, Result, Stream, lock};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

/// A sequence of launches, from [`Stream::capture`]. It keeps their arrays' memory alive.
///
/// A replay reads and writes that memory although it borrows nothing. It is ordered with other work
/// on those arrays as a launch is.
pub struct Graph {
    /// Dropped before the buffers.
    executable: Option<cuda::Graph>,
    recording: Recording,
    launches: usize,
}

struct Recording {
    device: DeviceId,
    steps: Vec<Step>,
    /// With whether any step may write it, by the address of the `Buffer` itself.
    buffers: FxHashMap<usize, (Arc<Buffer>, bool)>,
    /// For its split launches, which run one after another.
    workspace: Workspace,
}

/// What a replay does. Its addresses lie in the recording's buffers.
#[derive(Clone)]
enum Step {
    Launch(Job<'static>, Box<Operands>),
    /// Clears some memory, or gives an array that the closure made its first contents again from a copy.
    Reset {
        to: u64,
        from: Option<u64>,
        bytes: usize,
    },
}

thread_local! {
    static CAPTURE: RefCell<Option<Recording>> = const { RefCell::new(None) };
}

/// Ends this thread's capture, also if its closure panics.
struct Capturing;

impl Drop for Capturing {
    fn drop(&mut self) {
        set_capturing(false);
        CAPTURE.take();
        new_arrays::take();
    }
}

/// Adds a launch to this thread's capture. The operands lie in the buffers.
pub(crate) fn capture_launch<'a>(
    stream: &Stream,
    job: Job<'static>,
    operands: &'a Operands,
    buffers: impl Iterator<Item = (&'a Arc<Buffer>, bool)> + Clone,
) -> Result<()> {
    if job.program.log.is_some() {
        fail!(Capture, "a kernel that prints or asserts waits, so it cannot be part of a graph");
    }
    if buffers.clone().any(|(buffer, _)| buffer.loan().is_some()) {
        fail!(Capture, "a graph cannot keep borrowed memory alive: copy it to an array");
    }
    let table = job.upload_table(stream, operands)?.map(|table| (table, false));
    capture_steps(stream, [Step::Launch(job, Box::new(operands.clone()))], buffers.chain(table))
}

/// Writes zeros to some bytes of a buffer on the stream's device, now or in this thread's capture.
///
/// # Safety
/// The bytes lie in the buffer, and may be written.
pub(crate) unsafe fn clear(
    stream: &Stream,
    buffer: &Arc<Buffer>,
    bytes: Range<usize>,
) -> Result<()> {
    let step =
        Step::Reset { to: buffer.address + bytes.start as u64, from: None, bytes: bytes.len() };
    if bytes.is_empty() {
        return Ok(());
    } else if is_capturing() {
        return capture_steps(stream, [step], [(buffer, true)].into_iter());
    }
    let _claim = Claim::new(stream.queue(), [(&**buffer, true)])?;
    // SAFETY: the caller's promise, and the buffer is claimed.
    unsafe { step.run(stream) }
}

fn capture_steps<'a>(
    stream: &Stream,
    steps: impl IntoIterator<Item = Step>,
    buffers: impl Iterator<Item = (&'a Arc<Buffer>, bool)>,
) -> Result<()> {
    CAPTURE.with_borrow_mut(|capture| {
        let Some(recording) = capture else {
            fail!(Internal, "no graph is being captured");
        };
        if stream.id() != recording.device {
            let (device, other) = (recording.device, stream.id());
            fail!(Capture, "a graph is being captured on {device}, and this launch is on {other}");
        }
        buffers.for_each(|(buffer, writes)| recording.keep(buffer, writes));
        for mut step in steps {
            if let Step::Launch(job, _) = &mut step {
                recording.give_workspace(job, stream)?;
            }
            recording.steps.push(step);
        }
        Ok(())
    })
}

impl Recording {
    fn keep(&mut self, buffer: &Arc<Buffer>, writes: bool) {
        let entry = self.buffers.entry(Arc::as_ptr(buffer).addr());
        entry.or_insert_with(|| (buffer.clone(), false)).1 |= writes;
        lock(&buffer.users).version += u64::from(writes);
    }

    /// A split launch that gets none for want of memory is replayed unsplit.
    fn give_workspace(&mut self, job: &mut Job, stream: &Stream) -> Result<()> {
        let Some(plan) = SplitLaunch::of(job).filter(|_| job.workspace.is_none() && job.parts > 1)
        else {
            return Ok(());
        };
        match self.workspace.at_least(stream, plan.workspace_bytes())? {
            Some(buffer) => {
                job.workspace = Some(buffer.address);
                self.keep(&buffer, true);
            }
            None => job.parts = 1,
        }
        Ok(())
    }

    fn writes(&self, buffer: &Arc<Buffer>) -> bool {
        self.buffers.get(&Arc::as_ptr(buffer).addr()).is_some_and(|&(_, writes)| writes)
    }

    /// Makes a replay begin by resetting the new arrays that it writes. No launch has run, so they
    /// still hold their first contents.
    fn reset_first(&mut self, new_arrays: Vec<NewArray>, stream: &Stream) -> Result<()> {
        let mut resets = Vec::new();
        for NewArray { buffer, bytes, is_zero } in new_arrays {
            if bytes == 0 || !self.writes(&buffer) {
                continue;
            }
            let mut from = None;
            if !is_zero {
                let copy = Arc::new(pool::take(stream, bytes)?);
                let whole = |buffer| Run::within::<u8>(buffer, 0, bytes);
                stream.transfer(whole(&buffer), whole(&copy))?;
                self.keep(&copy, false);
                from = Some(copy.address);
            }
            resets.push(Step::Reset { to: buffer.address, from, bytes });
        }
        self.steps.splice(..0, resets);
        Ok(())
    }
}

impl Step {
    /// Its node in the driver's graph, unless it is a launch on the host.
    fn node(&self) -> Option<Result<Node<'static>>> {
        Some(match *self {
            Step::Launch(job, ref operands) => {
                job.dispatch(operands)?.map(|launch| Node::Launch(Box::new(launch)))
            }
            Step::Reset { to, from: None, bytes } => Ok(Node::Clear { to, bytes }),
            Step::Reset { to, from: Some(from), bytes } => Ok(Node::Copy { to, from, bytes }),
        })
    }

    /// # Safety
    /// The stream is of its recording's device, whose buffers are claimed for that stream.
    unsafe fn run(&self, stream: &Stream) -> Result<()> {
        // SAFETY: the caller's promise. A launch was valid when it was recorded, and has no log. The
        // ranges of a reset are whole arrays, which are apart.
        unsafe {
            match (self, stream.queue()) {
                (Step::Launch(job, operands), _) => {
                    job.submit(stream, operands, &mut Extras::default())?;
                }
                (&Step::Reset { to, from: None, bytes }, Some(queue)) => queue.clear(to, bytes)?,
                (&Step::Reset { to, from: None, bytes }, None) => {
                    (to as *mut u8).write_bytes(0, bytes);
                }
                (&Step::Reset { to, from: Some(from), bytes }, Some(queue)) => {
                    queue.copy(to, from, bytes)?;
                }
                (&Step::Reset { to, from: Some(from), bytes }, None) => {
                    (to as *mut u8).copy_from(from as *const u8, bytes);
                }
            }
        }
        Ok(())
    }
}

impl Stream {
    /// Records, in order, the launches that `record` makes from this thread on any stream of this
    /// device. They do not run until the graph is launched.
    ///
    /// A tuned kernel must already have been launched or [prepared](crate::Launch::prepare) with
    /// arguments like these. If the launches write an array that `record` made with `zeros` or
    /// `upload`, each replay first gives it those contents again. Downloading, waiting and recording
    /// events are errors.
    pub fn capture(&self, record: impl FnOnce() -> Result<()>) -> Result<Graph> {
        refuse_in_capture("another capture")?;
        let (device, steps, buffers) = (self.id(), Vec::new(), FxHashMap::default());
        let recording = Recording { device, steps, buffers, workspace: Workspace::default() };
        let capturing = Capturing;
        CAPTURE.set(Some(recording));
        set_capturing(true);
        record()?;
        let Some(mut recording) = CAPTURE.take() else {
            fail!(Internal, "a capture ended before its closure");
        };
        let new_arrays = new_arrays::take();
        drop(capturing);
        recording.reset_first(new_arrays, self)?;
        let steps = recording.steps.iter();
        let launches = steps.filter(|step| matches!(step, Step::Launch(..))).count();

        let mut executable = None;
        if let Some(queue) = self.queue().filter(|_| launches > 0) {
            let nodes = recording.steps.iter().filter_map(Step::node);
            executable =
                Some(cuda::Graph::new(queue.context, &nodes.collect::<Result<Vec<_>>>()?)?);
        }
        Ok(Graph { executable, recording, launches })
    }
}

impl Graph {
    /// Replays the launches on any stream of their device. On a GPU this returns once they are queued.
    pub fn launch(&self, stream: &Stream) -> Result<()> {
        let Recording { device, steps, buffers, .. } = &self.recording;
        if stream.id() != *device {
            fail!(Argument, "the graph is on {device}, and the launch is on {}", stream.id());
        }
        let buffers = buffers.values().map(|(buffer, writes)| (buffer, *writes));
        if is_capturing() {
            return capture_steps(stream, steps.iter().cloned(), buffers);
        }
        let claimed = buffers.map(|(buffer, writes)| (&**buffer, writes));
        let _claim = Claim::new(stream.queue(), claimed)?;
        // SAFETY: the stream is of its device, and its buffers are claimed.
        let replay = || unsafe { self.replay(stream) };
        profile::launch(stream, Subject::Graph { launches: self.launches }, replay)
    }

    /// # Safety
    /// The stream is of its device, and its buffers are claimed for that stream.
    unsafe fn replay(&self, stream: &Stream) -> Result<()> {
        // Another library's capture takes the steps one by one.
        if let Some((executable, queue)) = self.executable.as_ref().zip(stream.queue())
            && !queue.is_captured()?
        {
            // SAFETY: each step was valid on this device, and its buffers are claimed.
            return unsafe { executable.launch(queue) };
        }
        for step in &self.recording.steps {
            // SAFETY: the caller's promise.
            unsafe { step.run(stream) }.map_err(|error: Error| error.within("in a graph"))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Graph({} launches on {})", self.launches, self.recording.device)
    }
}
