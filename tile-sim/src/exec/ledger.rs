//! The history of memory: for each 16-byte word, every access that can still conflict.
//!
//! Nothing is forgotten until a later access stands for it, because with named barriers and
//! mbarriers a writer may be ordered after any subset of the readers. Asynchronous accesses belong
//! to operations, which last from their issue until a wait that the next user knows of.
//!
//! TMA and `wgmma` use the async proxy. They need a proxy fence after any ordinary access that they
//! conflict with, be it a read or a write. Their own completion includes the fence the other way.
//! For `wgmma`, and after a `cp.async` that an mbarrier tracks, any thread in the chain of
//! synchronisation may execute the fence. Otherwise the thread that made the access must.
//!
//! All of shared memory is kept. Global memory is kept only where asynchronous copies can reach it.

use std::num::NonZeroU32;

use rustc_hash::FxHashMap;

use super::Actor;
use super::access::Request;
use super::order::{Event, Order};
use super::race::{Access, Hazard};
use crate::fault::FaultKind;
use crate::program::hopper::AsyncFence;
use crate::program::{SHARED_BASE, Space};
use crate::tensor_map::WORD_BYTES;

/// A block that touches more words of global memory forgets them, rather than exhaust the host.
const MAX_GLOBAL_WORDS: usize = 1 << 21;

/// An asynchronous operation, by its index in the block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Operation(u32);

/// What an asynchronous operation does to memory. The two sides of a copy are two operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    TensorLoadRead,
    TensorLoadWrite,
    TensorStoreRead,
    TensorStoreWrite,
    ProductRead,
    /// The source of a `cp.async`, which uses the generic proxy.
    CopyRead,
}

#[derive(Clone, Copy)]
pub(super) enum End {
    Open,
    /// The issuing thread waited for it at this time.
    Waited(u32),
    /// It ends with this phase of the barrier with this number.
    Phase {
        barrier: usize,
        phase: u32,
    },
}

struct Issued {
    actor: Actor,
    effect: Effect,
    end: End,
    time: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Thread(Access),
    Async(Effect),
    Mbarrier,
}

/// Like accesses by some lanes of a warp to the same bytes of a word.
#[derive(Clone, Copy)]
struct Entry {
    kind: Kind,
    warp: u8,
    bytes: u16,
    lanes: u32,
    pc: u32,
    /// For an operation, its index instead.
    time: u32,
    /// When the `cp.async` that makes this access was issued.
    copied_at: Option<NonZeroU32>,
}

impl Entry {
    fn new(kind: Kind, actor: Actor, bytes: u16, time: u32) -> Entry {
        let (warp, pc) = (actor.warp() as u8, actor.pc as u32);
        let is_copy = matches!(kind, Kind::Thread(Access::Copy | Access::CopySource));
        let copied_at = NonZeroU32::new(time).filter(|_| is_copy);
        Entry { kind, warp, bytes, lanes: actor.lane_bit(), pc, time, copied_at }
    }

    /// The issue of its `cp.async`, if `thread` knows from an mbarrier that the copy is complete.
    #[inline]
    fn observed_copy(&self, order: &Order, thread: usize) -> Option<Event> {
        let copy = Event { time: self.copied_at?.get(), ..self.event() };
        order.has_observed(copy, thread).then_some(copy)
    }

    /// Checks that a proxy fence lies between this ordinary access and `new`, of the async proxy.
    fn check_fenced(&self, order: &Order, space: Space, new: &Entry) -> Result<(), Hazard> {
        let (kind, thread) = (AsyncFence::Proxy(space), new.actor().thread);
        let mut other = self.actor();
        // A fence by the issuer of a copy means nothing until it has waited for the copy.
        if self.access() != Access::Copy {
            let Some(unfenced) = order.unfenced(kind, self.event(), thread) else { return Ok(()) };
            other.thread = unfenced;
            if new.kind == Kind::Async(Effect::ProductRead)
                && order.is_fenced_by_any(kind, self.event(), thread)
            {
                return Ok(());
            }
        }
        let copy = self.observed_copy(order, thread);
        if copy.is_some_and(|copy| order.is_copy_fenced(kind, copy, thread)) {
            return Ok(());
        }
        let complaint = if copy.is_some() {
            "follows a cp.async, with no `fence.proxy.async` after the wait for its mbarrier"
        } else if new.kind == Kind::Async(Effect::ProductRead) {
            "follows an ordinary write, with no `fence.proxy.async` ordered between them"
        } else if self.access().writes() {
            "follows an ordinary write, with no `fence.proxy.async` by the writer between them"
        } else {
            "follows an ordinary read, with no `fence.proxy.async` by the reader between them"
        };
        Err(Hazard::Other(FaultKind::MissingProxyFence, complaint, other))
    }

    fn event(&self) -> Event {
        Event { warp: self.warp.into(), lanes: self.lanes, time: self.time }
    }

    fn actor(&self) -> Actor {
        Actor::first_of(self.pc as usize, self.warp.into(), self.lanes)
    }

    /// How the entry conflicts with others.
    #[inline]
    fn access(&self) -> Access {
        match self.kind {
            Kind::Thread(access) => access,
            Kind::Async(Effect::TensorLoadWrite | Effect::TensorStoreWrite) => Access::Write,
            Kind::Mbarrier => Access::Write,
            Kind::Async(_) => Access::Read,
        }
    }
}

#[derive(Clone, Default)]
struct Word {
    entries: Vec<Entry>,
    written: u16,
}

pub(super) struct Ledger {
    shared: Vec<Word>,
    global: FxHashMap<usize, Word>,
    operations: Vec<Issued>,
}

#[inline]
fn byte_mask(offset: usize, len: usize) -> u16 {
    (((1u32 << len) - 1) << (offset % WORD_BYTES)) as u16
}

impl Issued {
    #[inline]
    fn check_ended(&self, order: &Order, thread: usize) -> Result<(), Hazard> {
        let has_ended = match self.end {
            End::Open => false,
            End::Waited(time) => order.precedes((self.actor.thread, time), thread),
            End::Phase { barrier, phase } => order.known_phases(thread, barrier) > phase,
        };
        let issue = Event { time: self.time, ..order.event(self.actor, self.actor.lane_bit()) };
        if has_ended || (self.effect == Effect::CopyRead && order.has_observed(issue, thread)) {
            return Ok(());
        }
        let complaint = match self.effect {
            Effect::TensorLoadRead => "overwrites what a TMA load may still be reading",
            Effect::TensorLoadWrite => {
                "touches the destination of a TMA load, without a wait for the mbarrier phase that \
                 counts its bytes"
            }
            Effect::TensorStoreRead => "overwrites what a TMA store may still be reading",
            Effect::TensorStoreWrite => "touches what a TMA store may still be writing",
            Effect::ProductRead => "overwrites what a wgmma may still be reading",
            Effect::CopyRead => "overwrites what a cp.async may still be reading",
        };
        let kind = match self.effect {
            Effect::ProductRead => FaultKind::ProductInFlight,
            _ => FaultKind::CopyInFlight,
        };
        Err(Hazard::Other(kind, complaint, self.actor))
    }
}

/// The request's place among the bytes of its state space.
#[inline]
fn place(request: Request) -> (Space, usize) {
    let base = if request.space == Space::Shared { SHARED_BASE } else { 0 };
    (request.space, (request.address - base) as usize)
}

impl Ledger {
    pub fn new(shared_bytes: usize) -> Ledger {
        Ledger {
            shared: vec![Word::default(); shared_bytes.div_ceil(WORD_BYTES)],
            global: FxHashMap::default(),
            operations: Vec::new(),
        }
    }

    pub fn clear(&mut self) {
        self.operations.clear();
        self.global.clear();
        for word in &mut self.shared {
            word.entries.clear();
            word.written = 0;
        }
    }

    pub fn has_global_history(&self) -> bool {
        !self.global.is_empty()
    }

    pub fn issue(&mut self, order: &Order, actor: Actor, effect: Effect, end: End) -> Operation {
        self.operations.push(Issued { actor, effect, end, time: order.event(actor, 0).time });
        Operation(self.operations.len() as u32 - 1)
    }

    /// Notes that the thread which issued the operation has waited for it, unless it had before.
    pub fn finish(&mut self, order: &Order, operation: Operation) {
        let issued = &mut self.operations[operation.0 as usize];
        if let End::Open = issued.end {
            issued.end = End::Waited(order.event(issued.actor, 0).time);
        }
    }

    /// The first operation with this effect whose end satisfies `wanted`.
    pub fn find(&self, effect: Effect, wanted: impl Fn(End) -> bool) -> Option<Actor> {
        let mut operations = self.operations.iter();
        operations.find(|issued| issued.effect == effect && wanted(issued.end)).map(|i| i.actor)
    }

    /// Checks and records a thread's access, which lies within one word.
    ///
    /// Bit `i` of `unchanged` lets byte `i` be written unordered with other plain writes.
    #[inline]
    pub fn access(
        &mut self,
        order: &Order,
        request: Request,
        unchanged: u32,
    ) -> Result<(), Hazard> {
        let (Request { actor, access, len, .. }, place @ (_, offset)) = (request, place(request));
        let time = order.event(actor, 0).time;
        let new = Entry::new(Kind::Thread(access), actor, byte_mask(offset, len), time);
        self.add(order, place, new, (unchanged << (offset % WORD_BYTES)) as u16)
    }

    /// Checks and records an operation's access, which lies within one word.
    #[inline]
    pub fn access_async(
        &mut self,
        order: &Order,
        request: Request,
        operation: Operation,
    ) -> Result<(), Hazard> {
        let Issued { actor, effect, .. } = self.operations[operation.0 as usize];
        let place @ (_, offset) = place(request);
        let bytes = byte_mask(offset, request.len);
        self.add(order, place, Entry::new(Kind::Async(effect), actor, bytes, operation.0), 0)
    }

    /// Reserves eight bytes for an mbarrier.
    pub fn reserve(&mut self, order: &Order, offset: usize, actor: Actor) -> Result<(), Hazard> {
        self.free(offset);
        let new = Entry::new(Kind::Mbarrier, actor, byte_mask(offset, 8), 0);
        self.add(order, (Space::Shared, offset), new, 0)
    }

    pub fn free(&mut self, offset: usize) {
        let (word, bytes) = (&mut self.shared[offset / WORD_BYTES], byte_mask(offset, 8));
        word.entries.retain(|entry| (entry.kind, entry.bytes) != (Kind::Mbarrier, bytes));
        word.written &= !bytes;
    }

    /// Turns what is left of the `cp.async` issued at `copy` into a plain write that its thread
    /// makes now. Threads that observed the copy through an mbarrier may have overwritten it.
    pub fn land(&mut self, order: &Order, copy: Event, target: Request) {
        let (_, offset) = place(target);
        for entry in &mut self.shared[offset / WORD_BYTES].entries {
            if entry.kind == Kind::Thread(Access::Copy)
                && entry.bytes & byte_mask(offset, target.len) != 0
                && entry.event() == copy
            {
                entry.kind = Kind::Thread(Access::Write);
                entry.time = order.event(entry.actor(), 0).time;
            }
        }
    }

    #[inline]
    fn add(
        &mut self,
        order: &Order,
        (space, offset): (Space, usize),
        new: Entry,
        unchanged: u16,
    ) -> Result<(), Hazard> {
        let word = match space {
            Space::Shared => &mut self.shared[offset / WORD_BYTES],
            Space::Global => {
                if self.global.len() > MAX_GLOBAL_WORDS {
                    self.global.clear();
                }
                let initialised = Word { entries: Vec::new(), written: u16::MAX };
                self.global.entry(offset / WORD_BYTES).or_insert(initialised)
            }
        };
        let (access, thread) = (new.access(), new.actor().thread);
        let changes_proxy = matches!(new.kind, Kind::Async(effect) if effect != Effect::CopyRead);
        let (mut is_merged, mut has_garbage) = (false, false);
        for old in word.entries.iter_mut().filter(|old| old.bytes & new.bytes != 0) {
            let mut is_rival = false;
            if old.access().conflicts_with(access) {
                match old.kind {
                    Kind::Thread(_) if old.observed_copy(order, thread).is_some() => {
                        if changes_proxy {
                            old.check_fenced(order, space, &new)?;
                        }
                    }
                    Kind::Thread(Access::Copy) => return Err(Hazard::InFlight(old.actor())),
                    Kind::Thread(earlier) => {
                        let by = |thread| Actor { thread, ..old.actor() };
                        if let Some(other) = order.unordered(old.event(), thread) {
                            if earlier != Access::Write || old.bytes & new.bytes & !unchanged != 0 {
                                return Err(Hazard::Race(by(other), earlier));
                            }
                            is_rival = true;
                        } else if changes_proxy {
                            old.check_fenced(order, space, &new)?;
                        }
                    }
                    Kind::Async(_) => {
                        self.operations[old.time as usize].check_ended(order, thread)?
                    }
                    Kind::Mbarrier => {
                        let complaint = "touches an mbarrier";
                        return Err(Hazard::Other(FaultKind::Mbarrier, complaint, old.actor()));
                    }
                }
            }
            let is_alike = (old.kind, old.warp) == (new.kind, new.warp);
            if access >= Access::Write && !is_rival {
                old.bytes &= !new.bytes;
            } else if is_alike && (old.bytes, old.pc, old.time) == (new.bytes, new.pc, new.time) {
                old.lanes |= new.lanes;
                is_merged = true;
            } else if is_alike && old.bytes & !new.bytes == 0 {
                old.lanes &= !new.lanes;
            } else if matches!(old.kind, Kind::Thread(Access::Read | Access::CopySource))
                && order.is_retired(old.time)
            {
                old.lanes = 0;
            }
            has_garbage |= old.bytes == 0 || old.lanes == 0;
        }
        if access.reads() && new.bytes & !word.written != 0 {
            return Err(Hazard::Uninitialized);
        }
        if has_garbage {
            word.entries.retain(|entry| entry.bytes != 0 && entry.lanes != 0);
        }
        if !is_merged {
            word.entries.push(new);
        }
        word.written |= new.bytes;
        Ok(())
    }
}
