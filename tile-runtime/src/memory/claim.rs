//! Dependency tracking: the rule that makes asynchronous work sound.
//!
//! Whoever touches a buffer first takes a [`Claim`] on it. On the CPU and the simulator the work is
//! done while the claim is held. On a GPU it is only queued, so the buffer remembers its last writer
//! and its readers since, and a claim makes its own queue, or the host, wait for those that conflict.
//!
//! Another library may be capturing the queue into a graph. The buffer then also remembers that graph,
//! whose replays use it without a claim.

use crate::cuda::{ForeignGraph, Queue};
use crate::memory::buffer::Buffer;
use crate::memory::lender::Lease;
use crate::{Result, lock};
use smallvec::SmallVec;
use std::ptr;
use std::sync::{Arc, MutexGuard};

/// The right to use some buffers on one queue, or on the host. No other thread has it meanwhile.
#[derive(Default)]
pub(crate) struct Claim<'a> {
    /// They end while the buffers are still locked.
    leases: Vec<Lease<'a>>,
    guards: SmallVec<[MutexGuard<'a, Users>; 16]>,
}

impl<'a> Claim<'a> {
    /// Takes each buffer, with whether it will be written. One may appear several times.
    #[inline]
    pub(crate) fn new(
        queue: Option<&Arc<Queue>>,
        buffers: impl IntoIterator<Item = (&'a Buffer, bool)>,
    ) -> Result<Claim<'a>> {
        let mut claim = Claim::default();
        claim.take(queue, buffers).map(|()| claim)
    }

    /// As [`Claim::new`], in place. It holds nothing so far.
    #[inline]
    pub(crate) fn take(
        &mut self,
        queue: Option<&Arc<Queue>>,
        wanted: impl IntoIterator<Item = (&'a Buffer, bool)>,
    ) -> Result<()> {
        // Locking in the order of addresses cannot deadlock. Of equals, one that writes is kept.
        let mut buffers = SmallVec::<[_; 16]>::new();
        wanted.into_iter().for_each(|buffer| buffers.push(buffer));
        buffers.sort_unstable_by_key(|&(buffer, writes)| (ptr::from_ref(buffer), !writes));
        let graph = match queue {
            Some(queue) if queue.is_adopted && buffers.iter().any(|it| it.0.loan().is_none()) => {
                queue.foreign_graph()?
            }
            _ => None,
        };
        let mut last = ptr::null();
        for &(buffer, writes) in &buffers {
            if std::mem::replace(&mut last, ptr::from_ref(buffer)) == ptr::from_ref(buffer) {
                continue;
            }
            let mut users = lock(&buffer.users);
            if !users.replayers.is_empty() {
                users.follow_replays(queue, writes)?;
            }
            users.version += u64::from(writes);
            match queue {
                Some(queue) if writes => users.add_writer(queue)?,
                Some(queue) => users.add_reader(queue)?,
                None => users.finish(writes)?,
            }
            if let (Some(queue), Some(graph), None) = (queue, &graph, buffer.loan()) {
                users.add_replayer(graph, queue, writes);
            }
            if let (Some(queue), Some(lender)) = (queue, buffer.lender()) {
                // SAFETY: the buffer stays locked until the lease has ended.
                self.leases.push(unsafe { lender.lease(queue, writes) }?);
            }
            self.guards.push(users);
        }
        Ok(())
    }
}

/// The queues that may have work pending. Each reader is already ordered after the writer.
#[derive(Default)]
pub(crate) struct Users {
    writer: Option<Arc<Queue>>,
    readers: SmallVec<[Arc<Queue>; 4]>,
    replayers: Vec<Replayer>,
    /// Rises with each claim to write, so that a pullback can tell if a tensor that it needs has changed.
    pub(crate) version: u64,
}

/// Another library's graph that uses a buffer.
struct Replayer {
    graph: ForeignGraph,
    /// What it was captured from, and where its owner will replay it.
    queue: Arc<Queue>,
    writes: bool,
}

impl Users {
    pub(crate) fn all(&self) -> impl Iterator<Item = &Arc<Queue>> {
        self.writer.iter().chain(&self.readers)
    }

    /// Whether another library's graph may still use the memory.
    pub(crate) fn may_be_replayed(&self) -> bool {
        self.replayers.iter().any(|replayer| replayer.graph.is_alive())
    }

    fn add_replayer(&mut self, graph: &ForeignGraph, queue: &Arc<Queue>, writes: bool) {
        match self.replayers.iter_mut().find(|known| known.graph.is(graph)) {
            Some(known) => known.writes |= writes,
            None => {
                self.replayers.push(Replayer {
                    graph: graph.clone(),
                    queue: queue.clone(),
                    writes,
                });
            }
        }
    }

    /// Makes a queue, or the host, wait for the replays so far that may conflict.
    #[cold]
    fn follow_replays(&mut self, queue: Option<&Arc<Queue>>, writes: bool) -> Result<()> {
        self.replayers.retain(|replayer| replayer.graph.is_alive());
        for replayer in self.replayers.iter().filter(|replayer| writes || replayer.writes) {
            match queue {
                Some(queue) => queue.follow(&replayer.queue)?,
                None => replayer.queue.synchronize()?,
            }
        }
        Ok(())
    }

    /// Blocks until the host may read the memory, or write it too.
    #[inline]
    pub(crate) fn finish(&mut self, writes: bool) -> Result<()> {
        self.writer.iter().try_for_each(|writer| writer.synchronize())?;
        self.writer = None;
        if writes {
            self.readers.iter().try_for_each(|reader| reader.synchronize())?;
            self.readers.clear();
        }
        Ok(())
    }

    #[inline]
    fn add_reader(&mut self, queue: &Arc<Queue>) -> Result<()> {
        if self.readers.iter().any(|reader| Arc::ptr_eq(reader, queue)) {
            return Ok(());
        }
        if let Some(writer) = &self.writer {
            queue.follow(writer)?;
        }
        self.readers.retain(|reader| !reader.is_retired());
        self.readers.push(queue.clone());
        Ok(())
    }

    #[inline]
    fn add_writer(&mut self, queue: &Arc<Queue>) -> Result<()> {
        self.all().try_for_each(|user| queue.follow(user))?;
        self.readers.clear();
        if !self.writer.as_ref().is_some_and(|writer| Arc::ptr_eq(writer, queue)) {
            self.writer = Some(queue.clone());
        }
        Ok(())
    }
}
