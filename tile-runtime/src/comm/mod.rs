//! Groups of ranks, each on a device of its own. NCCL joins GPUs, and channels join ranks on the host.

mod calls;
mod meeting;
mod reduction;

pub use reduction::Reduction;

use crate::cuda::nccl::{self, Communicator, ID_BYTES};
use crate::error::fail;
use crate::{Result, Stream};
use meeting::Meeting;
use std::fmt;

/// One rank of a group, which works on one stream.
///
/// Every rank must make the same collective calls in the same order, each from a thread or a process
/// of its own. Tensors must be contiguous and on the rank's device. On a GPU a call returns once its
/// work is queued, and is ordered with other work on its tensors as a launch is.
pub struct Comm {
    /// The ranks of one process have one. Dropped first, so that none waits while NCCL ends.
    meeting: Option<Meeting>,
    /// Ranks on GPUs have one.
    nccl: Option<Communicator>,
    stream: Stream,
    rank: usize,
    size: usize,
}

/// What the processes of a group find each other by. One makes it, and sends its bytes to the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CommId([u8; ID_BYTES]);

impl CommId {
    /// A new id. The process that makes it must live until all ranks have joined.
    pub fn new() -> Result<CommId> {
        nccl::new_id().map(CommId)
    }

    /// NCCL's `ncclUniqueId`.
    pub fn to_bytes(self) -> [u8; 128] {
        self.0
    }

    /// The inverse of [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: [u8; 128]) -> CommId {
        CommId(bytes)
    }
}

impl Comm {
    /// A group in this process, with a rank for each stream. Either each is on a GPU of its own, or
    /// none is on a GPU, and then NCCL is not needed.
    ///
    /// Ranks that disagree on a call get an error, as do those that wait for one that was dropped.
    pub fn local(streams: &[&Stream]) -> Result<Vec<Comm>> {
        let gpus = Vec::from_iter(streams.iter().filter_map(|it| Some(it.queue()?.context)));
        if streams.is_empty() {
            fail!(Argument, "a group needs at least one stream");
        }
        if !gpus.is_empty() && gpus.len() < streams.len() {
            fail!(Argument, "the ranks of a group must all be on GPUs, or none: found {streams:?}");
        }
        for (rank, gpu) in gpus.iter().enumerate() {
            if let Some(other) = gpus[..rank].iter().position(|it| it.ordinal == gpu.ordinal) {
                let id = streams[rank].id();
                fail!(Argument, "ranks {other} and {rank} are both on {id}, and NCCL forbids that");
            }
        }
        let all = if gpus.is_empty() { Vec::new() } else { Communicator::for_each(&gpus)? };
        let (size, mut all) = (streams.len(), all.into_iter());
        let ranks = streams.iter().copied().zip(Meeting::of(size)).enumerate();
        let comm = |(rank, (stream, meeting)): (_, (&Stream, _))| Comm {
            meeting: Some(meeting),
            nccl: all.next(),
            stream: stream.clone(),
            rank,
            size,
        };
        Ok(ranks.map(comm).collect())
    }

    /// One rank of a group of GPUs in several processes or machines. It waits for all of them.
    ///
    /// # Safety
    /// The ranks' calls match in their order, element types, lengths, reductions and roots. Nothing
    /// checks that, and NCCL may otherwise write outside a tensor.
    pub unsafe fn join(stream: &Stream, id: CommId, rank: usize, size: usize) -> Result<Comm> {
        if rank >= size || i32::try_from(size).is_err() {
            fail!(Argument, "there is no rank {rank} in a group of {size}, or that is too large");
        }
        let Some(queue) = stream.queue() else {
            fail!(Argument, "only GPUs join across processes, and this is {}", stream.id());
        };
        let nccl = Some(Communicator::join(queue.context, &id.0, rank, size)?);
        Ok(Comm { meeting: None, nccl, stream: stream.clone(), rank, size })
    }

    /// Its number, from 0.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// How many ranks its group has.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The stream that it works on.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }
}

impl fmt::Debug for Comm {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Comm(rank {} of {} on {})", self.rank, self.size, self.stream.id())
    }
}
