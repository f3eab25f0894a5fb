//! Collectives and messages. Each checks its arguments, meets the other ranks of its process, and then
//! either calls NCCL or writes what it was handed.

use super::meeting::{Data, Terms};
use super::{Comm, Reduction};
use crate::claim::Claim;
use crate::copy::Run;
use crate::cuda::nccl::{self, Operation};
use crate::error::fail;
use crate::graph::refuse_in_capture;
use crate::{Ranked, RankedMut, Result};
use cudarc::nccl::sys::ncclDataType_t;
use tile_ir::Element;

fn terms<T: Element>(name: &'static str, len: usize) -> Terms {
    Terms { name, elem: T::TYPE, len, reduction: None, root: None }
}

fn reducible<T: Element>() -> Result<ncclDataType_t> {
    match nccl::data_type(T::TYPE) {
        Some(data) => Ok(data),
        None => fail!(Argument, "NCCL cannot reduce {}: cast it to a wider type", T::TYPE),
    }
}

impl Comm {
    /// Replaces every rank's `x` by the reduction of them all.
    ///
    /// No reduction takes `bool`, 16-bit integers or 8-bit floats.
    pub fn all_reduce<T: Element, const R: usize>(
        &mut self,
        x: &mut (impl RankedMut<T, R> + ?Sized),
        reduction: Reduction,
    ) -> Result<()> {
        let (x, data) = (Run::output(x, "x")?, reducible::<T>()?);
        let terms = Terms { reduction: Some(reduction), ..terms::<T>("`all_reduce`", x.len) };
        let (at, count, with) = (x.address(), x.len, reduction.operator());
        self.collective(terms, [x, x], Operation::AllReduce { at, count, data, with }, |all| {
            Some(reduction.fold(T::TYPE, all, 0..x.bytes))
        })
    }

    /// Replaces the root's `x` by the reduction of them all. The others keep theirs.
    pub fn reduce<T: Element, const R: usize>(
        &mut self,
        x: &mut (impl RankedMut<T, R> + ?Sized),
        reduction: Reduction,
        root: usize,
    ) -> Result<()> {
        let (x, data) = (Run::output(x, "x")?, reducible::<T>()?);
        let terms = terms::<T>("`reduce`", x.len);
        let terms = Terms { reduction: Some(reduction), root: Some(self.peer(root)?), ..terms };
        let (at, count, with, is_root) =
            (x.address(), x.len, reduction.operator(), root == self.rank);
        self.collective(terms, [x, x], Operation::Reduce { at, count, data, with, root }, |all| {
            is_root.then(|| reduction.fold(T::TYPE, all, 0..x.bytes))
        })
    }

    /// Replaces every rank's `x` by the root's.
    pub fn broadcast<T: Element, const R: usize>(
        &mut self,
        x: &mut (impl RankedMut<T, R> + ?Sized),
        root: usize,
    ) -> Result<()> {
        let x = Run::output(x, "x")?;
        let terms = Terms { root: Some(self.peer(root)?), ..terms::<T>("`broadcast`", x.len) };
        let operation = Operation::Broadcast { at: x.address(), count: x.bytes, root };
        self.collective(terms, [x, x], operation, |all| Some(all[root].to_vec()))
    }

    /// Fills every rank's `whole` with each rank's `part` in turn.
    pub fn all_gather<T: Element, const R: usize, const Q: usize>(
        &mut self,
        part: &(impl Ranked<T, R> + ?Sized),
        whole: &mut (impl RankedMut<T, Q> + ?Sized),
    ) -> Result<()> {
        let (part, whole) = (Run::input(part, "part")?, Run::output(whole, "whole")?);
        self.check_share(&part, &whole)?;
        whole.check_apart(&part)?;
        let operation =
            Operation::AllGather { from: part.address(), to: whole.address(), count: part.bytes };
        self.collective(terms::<T>("`all_gather`", part.len), [part, whole], operation, |all| {
            Some(all.iter().flat_map(|data| data.iter().copied()).collect())
        })
    }

    /// Reduces every rank's `whole`, cuts that into equal pieces, and gives each rank its own.
    pub fn reduce_scatter<T: Element, const R: usize, const Q: usize>(
        &mut self,
        whole: &(impl Ranked<T, R> + ?Sized),
        part: &mut (impl RankedMut<T, Q> + ?Sized),
        reduction: Reduction,
    ) -> Result<()> {
        let (whole, part) = (Run::input(whole, "whole")?, Run::output(part, "part")?);
        self.check_share(&part, &whole)?;
        part.check_apart(&whole)?;
        let terms =
            Terms { reduction: Some(reduction), ..terms::<T>("`reduce_scatter`", whole.len) };
        let (from, to, data, with) =
            (whole.address(), part.address(), reducible::<T>()?, reduction.operator());
        let operation = Operation::ReduceScatter { from, to, count: part.len, data, with };
        let own = self.rank * part.bytes..(self.rank + 1) * part.bytes;
        self.collective(terms, [whole, part], operation, |all| {
            Some(reduction.fold(T::TYPE, all, own))
        })
    }

    /// Sends `x` to another rank, which must receive as many elements. It may wait for that, so
    /// ranks that send to each other use [`exchange`](Self::exchange).
    pub fn send<T: Element, const R: usize>(
        &mut self,
        x: &(impl Ranked<T, R> + ?Sized),
        to: usize,
    ) -> Result<()> {
        self.messages::<T>(Some((Run::input(x, "x")?, to)), None)
    }

    /// Fills `x` with what another rank sends.
    pub fn receive<T: Element, const R: usize>(
        &mut self,
        x: &mut (impl RankedMut<T, R> + ?Sized),
        from: usize,
    ) -> Result<()> {
        self.messages::<T>(None, Some((Run::output(x, "x")?, from)))
    }

    /// Sends to one rank and receives from one at once, so that a ring of ranks does not deadlock.
    /// Both may be the same rank, or both this one.
    pub fn exchange<T: Element, const R: usize, const Q: usize>(
        &mut self,
        sent: &(impl Ranked<T, R> + ?Sized),
        to: usize,
        received: &mut (impl RankedMut<T, Q> + ?Sized),
        from: usize,
    ) -> Result<()> {
        let (sent, received) = (Run::input(sent, "sent")?, Run::output(received, "received")?);
        received.check_apart(&sent)?;
        self.messages::<T>(Some((sent, to)), Some((received, from)))
    }

    fn peer(&self, rank: usize) -> Result<usize> {
        if rank >= self.size {
            fail!(Argument, "there is no rank {rank} in a group of {}", self.size);
        }
        Ok(rank)
    }

    fn check_share(&self, part: &Run, whole: &Run) -> Result<()> {
        let (size, part, whole) = (self.size, part.len, whole.len);
        if part.checked_mul(size) != Some(whole) {
            fail!(
                Argument,
                "`whole` has {whole} elements, and needs {size} times the {part} of `part`"
            );
        }
        Ok(())
    }

    /// What the other ranks are handed of a tensor: nothing, where NCCL moves it.
    fn offer(&self, run: Run) -> Result<Data> {
        Ok(if self.nccl.is_some() { Data::default() } else { run.read()?.into() })
    }

    /// `on_host` makes what is written from what each rank read.
    fn collective(
        &mut self,
        terms: Terms,
        [read, written]: [Run; 2],
        operation: Operation,
        on_host: impl FnOnce(&[Data]) -> Option<Vec<u8>>,
    ) -> Result<()> {
        refuse_in_capture(terms.name)?;
        let (read, written) = (read.on(&self.stream)?, written.on(&self.stream)?);
        let offer = self.offer(read)?;
        let all = self.meeting.as_mut().map(|it| it.gather(terms, offer)).transpose()?;
        match all.filter(|_| self.nccl.is_none()) {
            Some(all) => on_host(&all).map_or(Ok(()), |bytes| written.write(&bytes)),
            None => self.on_gpu(Some(read), Some(written), &[operation]),
        }
    }

    fn messages<T: Element>(
        &mut self,
        send: Option<(Run, usize)>,
        receive: Option<(Run, usize)>,
    ) -> Result<()> {
        refuse_in_capture("a message")?;
        for (run, peer) in send.iter().chain(&receive) {
            run.on(&self.stream).and(self.peer(*peer))?;
        }
        let [to_self, from_self] = [send, receive]
            .map(|side| side.filter(|side| side.1 == self.rank).map(|side| side.0.len));
        if to_self != from_self {
            fail!(Argument, "a rank reaches itself only by an `exchange` of equal lengths");
        }
        let terms = |run: Run| terms::<T>("a message", run.len);
        let offer = send.map(|(run, peer)| self.offer(run).map(|data| (peer, terms(run), data)));
        let (offer, wish) = (offer.transpose()?, receive.map(|(run, peer)| (peer, terms(run))));
        let data = self.meeting.as_mut().map(|it| it.exchange(offer, wish)).transpose()?.flatten();
        if self.nccl.is_none() {
            return receive.zip(data).map_or(Ok(()), |((run, _), data)| run.write(&data));
        }
        let operations = [
            send.map(|(run, peer)| Operation::Send { from: run.address(), count: run.bytes, peer }),
            receive.map(|(run, peer)| Operation::Receive {
                to: run.address(),
                count: run.bytes,
                peer,
            }),
        ];
        let operations = Vec::from_iter(operations.into_iter().flatten());
        self.on_gpu(send.map(|side| side.0), receive.map(|side| side.0), &operations)
    }

    /// The operations touch these runs and nothing else.
    fn on_gpu(&mut self, read: Option<Run>, written: Option<Run>, all: &[Operation]) -> Result<()> {
        let (Some(nccl), Some(queue)) = (&mut self.nccl, self.stream.queue()) else {
            fail!(Internal, "a rank on the host has no meeting");
        };
        let buffers = [read.map(|run| (run.buffer, false)), written.map(|run| (run.buffer, true))];
        let _claim = Claim::new(Some(queue), buffers.into_iter().flatten())?;
        // SAFETY: the runs are claimed and on this GPU. The meeting has shown that the ranks agree,
        // or else the caller of `join` promised it.
        unsafe { nccl.run(queue, all) }
    }
}
