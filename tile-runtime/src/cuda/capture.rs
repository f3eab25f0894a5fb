//! Graphs that other libraries capture from their streams, with our launches in them.
//!
//! Such a graph runs later, unseen, and for as long as its owner likes. A CUDA *user object* tells us
//! when the graph, its copies and their replays are all gone.

use super::Queue;
use super::driver::{Driver, Handle};
use crate::{Result, lock};
use cudarc::driver::sys::{CUstreamCaptureMode, CUstreamCaptureStatus};
use cudarc::driver::sys::{CUuserObject_flags, CUuserObjectRetain_flags};
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::{Arc, Weak};

/// Another library's graph, which may be gone.
#[derive(Clone)]
pub(crate) struct ForeignGraph {
    /// The number of its capture, which is unique in the process.
    id: u64,
    /// The graph's user object holds the one strong reference.
    life: Weak<()>,
}

impl ForeignGraph {
    /// Whether it may still run.
    pub(crate) fn is_alive(&self) -> bool {
        self.life.strong_count() > 0
    }

    pub(crate) fn is(&self, other: &ForeignGraph) -> bool {
        self.id == other.id
    }
}

/// A capture in progress.
pub(super) struct Capture {
    pub(super) id: u64,
    /// Null if an error has spoilt the capture.
    graph: Handle,
}

impl Queue {
    /// Whether the owner of an adopted stream is capturing it into a graph.
    #[inline]
    pub(crate) fn is_captured(&self) -> Result<bool> {
        self.capture().map(|capture| capture.is_some())
    }

    /// What tells its line of work from others: its stream, and the capture that this is in, if any.
    pub(crate) fn identity(&self) -> Result<(usize, Option<u64>)> {
        Ok((self.handle.0.addr(), self.capture()?.map(|capture| capture.id)))
    }

    #[inline]
    pub(super) fn capture(&self) -> Result<Option<Capture>> {
        if !self.is_adopted {
            return Ok(None);
        }
        let (driver, mut state) = (self.enter()?, 0);
        let mut capture = Capture { id: 0, graph: Handle::NULL };
        let Capture { id, graph } = &mut capture;
        // SAFETY: the stream is live, and the pointers are to locals or may be null.
        let status = unsafe {
            let ask = driver.cuStreamGetCaptureInfo_v2;
            ask(self.handle, &mut state, id, graph, null_mut(), null_mut())
        };
        driver.check(status, "asking about a capture")?;
        if state != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE as u32 {
            capture = Capture { id: 0, graph: Handle::NULL };
        }
        Ok((state != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE as u32)
            .then_some(capture))
    }

    /// The graph that work on this queue goes into, if its owner is capturing one.
    #[inline]
    pub(crate) fn foreign_graph(&self) -> Result<Option<ForeignGraph>> {
        let Some(Capture { id, graph }) = self.capture()?.filter(|it| it.graph != Handle::NULL)
        else {
            return Ok(None);
        };
        let mut latest = lock(&self.latest_graph);
        if latest.as_ref().is_none_or(|latest| latest.id != id) {
            *latest = Some(ForeignGraph { id, life: watch(self.enter()?, graph)? });
        }
        Ok(latest.clone())
    }
}

/// Gives a graph a reference that the driver drops when the graph can no longer run.
fn watch(driver: &Driver, graph: Handle) -> Result<Weak<()>> {
    unsafe extern "C" fn release(life: *const c_void) {
        // SAFETY: the driver passes the pointer from `Arc::into_raw` below, once.
        drop(unsafe { Arc::from_raw(life.cast::<()>()) });
    }
    let (life, mut object) = (Arc::new(()), Handle::NULL);
    let watched = Arc::downgrade(&life);
    let check = |status| driver.check(status, "tying memory to a captured graph");
    let no_sync = CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC as u32;
    let moved = CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE as u32;
    // SAFETY: the graph lives while it is captured, and `release` makes no call to the driver.
    unsafe {
        let life = Arc::into_raw(life).cast();
        check((driver.cuUserObjectCreate)(&mut object, life, release, 1, no_sync))?;
        check((driver.cuGraphRetainUserObject)(graph, object, 1, moved))?;
    }
    Ok(watched)
}

impl Driver {
    /// Makes a call that the driver refuses while a capture is going on, on this thread or another,
    /// lest the graph depend on it: an allocation, or a wait for a stream that is not captured.
    pub(super) fn beside_captures<T>(&self, call: impl FnOnce() -> T) -> T {
        let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED as u32;
        // SAFETY: the pointer is to a local, and the mode belongs to this thread.
        let mut swap = || unsafe { (self.cuThreadExchangeStreamCaptureMode)(&mut mode) }.is_ok();
        let is_relaxed = swap();
        let result = call();
        if is_relaxed {
            swap();
        }
        result
    }
}
