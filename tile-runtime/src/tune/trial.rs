//! Runs candidates on copies of the tensors that they write.
//!
//! Each copy has the alignment of its original, so the facts that a candidate was compiled for hold.
//! Every trial starts from the user's values, so work that depends on them is timed as it would run.

use super::candidates::{Candidate, State};
use crate::bind::Bound;
use crate::buffer::{ALIGN_BYTES, Buffer, Claim};
use crate::execute::{Extras, Job};
use crate::operands::{Operands, Tensor};
use crate::{ErrorKind, Result, Stream};
use std::ops::Range;
use tile_ir::{Id, Kernel, Op};

/// The memory for one tuning. The user's buffers are claimed for reading as long as it lives.
pub(super) struct Bench<'a> {
    stream: &'a Stream,
    copies: Vec<Copy>,
    /// Shared by the candidates that print or assert, and never read.
    log: Option<Buffer>,
    _claim: Claim<'a>,
}

/// The stand-in for a mutable tensor.
struct Copy {
    tensor: usize,
    _buffer: Buffer,
    from: u64,
    to: u64,
    bytes: usize,
    /// Whether some candidate reads it.
    is_read: bool,
}

/// A candidate's job, with operands that name the copies.
pub(super) struct Trial {
    pub(super) job: Job<'static>,
    operands: Operands,
}

impl<'a> Bench<'a> {
    /// The candidates are for these arguments and this stream.
    pub(super) fn new(
        bound: &'a Bound,
        stream: &'a Stream,
        candidates: &[Candidate],
    ) -> Result<Self> {
        let (mut tensors, mut read, mut log) = (&[][..], Vec::new(), 0);
        for candidate in candidates {
            let State::Built(traced, job) = &candidate.state else { continue };
            tensors = &candidate.operands.tensors;
            log = log.max(job.program.log.as_ref().map_or(0, |log| log.words() * size_of::<u64>()));
            traced.variant.kernel.walk(Kernel::BODY, &mut |_, inst| {
                if let Op::Load(tensor) | Op::Atomic { tensor, .. } = inst.op {
                    read.push(tensor.index());
                }
            });
        }

        let mut copies = Vec::new();
        for (index, tensor) in tensors.iter().enumerate().filter(|(_, tensor)| tensor.mutable) {
            let span = tensor.layout.span();
            let (from, bytes) = (tensor.address_of(span.start), span.len() * tensor.elem.bytes());
            let skew = from as usize % ALIGN_BYTES;
            let buffer = scratch(stream, skew + bytes).map_err(|error| {
                error.within("tuning copies each mutable tensor, unless a configuration is pinned")
            })?;
            let (to, is_read) = (buffer.address + skew as u64, read.contains(&index));
            copies.push(Copy { tensor: index, _buffer: buffer, from, to, bytes, is_read });
        }
        let log = (log > 0).then(|| scratch(stream, log)).transpose()?;
        let claim =
            Claim::new(stream.queue(), bound.buffers().map(|(buffer, _)| (&**buffer, false)))?;
        Ok(Bench { stream, copies, log, _claim: claim })
    }

    pub(super) fn trial(&self, candidate: &Candidate) -> Option<Trial> {
        let (job, mut operands) = (candidate.job()?, candidate.operands.clone());
        for copy in &self.copies {
            let base = &mut operands.tensors[copy.tensor].base;
            *base = base.wrapping_add(copy.to.wrapping_sub(copy.from));
        }
        Some(Trial { job, operands })
    }

    /// Gives the copies the user's values again.
    pub(super) fn reset(&self) -> Result<()> {
        for &Copy { from, to, bytes, .. } in self.copies.iter().filter(|c| c.is_read && c.bytes > 0)
        {
            // SAFETY: `from` is the span of a claimed tensor, and `to` has as many bytes of our own.
            unsafe {
                match self.stream.queue() {
                    Some(queue) => queue.copy(to, from, bytes)?,
                    None => std::ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, bytes),
                }
            }
        }
        Ok(())
    }

    /// Runs a trial to its end, and says whether its assertions held.
    pub(super) fn check(&self, trial: &Trial, part: Option<Range<u64>>) -> Result<bool> {
        let mut extras = Extras { part, printed: Some(String::new()), ..Extras::default() };
        // SAFETY: see `submit`.
        let ran = unsafe { trial.job.run(self.stream, &mut trial.operands.clone(), &mut extras) };
        match ran.and_then(|()| self.stream.synchronize()) {
            Err(error) if error.kind() == ErrorKind::Assertion => Ok(false),
            ran => ran.map(|()| true),
        }
    }

    /// Queues a trial, and waits for nothing.
    pub(super) fn submit(&self, trial: &Trial) -> Result<()> {
        let mut operands = trial.operands.clone();
        let log = trial.job.program.log.as_ref().zip(self.log.as_ref());
        operands.tensors.extend(log.map(|(log, buffer)| Tensor::log(log, buffer.address)));
        // SAFETY: the operands have the facts of the user's. What they read is claimed, and what
        // they write is scratch memory of this stream's.
        unsafe { trial.job.submit(self.stream, &operands, &mut Extras::default()) }
    }
}

/// Zeros whose writer is this stream, so that it may use them until they are dropped.
pub(super) fn scratch(stream: &Stream, bytes: usize) -> Result<Buffer> {
    Buffer::zeroed(stream, bytes.max(1))
}
