//! The kinds of access, and races in global memory between the threads of one block.
//!
//! Two unordered accesses race if one writes, unless both are strong. A byte remembers its last
//! plain write and two other accesses, chosen so that under block and warp barriers whoever
//! conflicts with a forgotten access also conflicts with a remembered one.

use rustc_hash::FxHashMap;

use super::Actor;
use super::order::{Event, Order};
use crate::fault::FaultKind;
use crate::program::{PC_BITS, WARP_LANES};

/// Kinds of access, from the one with the fewest conflicts to the one with the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Access {
    StrongRead,
    /// The read of a `cp.async`, which an mbarrier can order without ordering its thread.
    CopySource,
    Read,
    StrongWrite,
    Atomic,
    Write,
    /// An asynchronous copy that has not been waited for. Not even its own thread may follow it.
    Copy,
}

impl Access {
    const ALL: [Access; 7] = [
        Access::StrongRead,
        Access::CopySource,
        Access::Read,
        Access::StrongWrite,
        Access::Atomic,
        Access::Write,
        Access::Copy,
    ];

    pub fn writes(self) -> bool {
        self >= Access::StrongWrite
    }

    pub fn reads(self) -> bool {
        matches!(self, Access::StrongRead | Access::CopySource | Access::Read | Access::Atomic)
    }

    pub fn is_strong(self) -> bool {
        matches!(self, Access::StrongRead | Access::StrongWrite | Access::Atomic)
    }

    pub fn conflicts_with(self, other: Access) -> bool {
        (self.writes() || other.writes()) && !(self.is_strong() && other.is_strong())
    }

    pub fn noun(self) -> &'static str {
        match self {
            Access::StrongRead | Access::CopySource | Access::Read => "read",
            Access::StrongWrite | Access::Write => "write",
            Access::Atomic => "atomic update",
            Access::Copy => "asynchronous copy",
        }
    }
}

const THREAD_BITS: u32 = 10;
const ACCESS_BITS: u32 = 3;
const TIME_SHIFT: u32 = ACCESS_BITS + THREAD_BITS + PC_BITS;
pub(super) const TIME_BITS: u32 = 64 - TIME_SHIFT;

/// One access: its time, instruction, thread and kind, from the high bits down. Zero is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Stamp(u64);

impl Stamp {
    #[inline]
    pub fn new(time: u32, actor: Actor, access: Access) -> Stamp {
        let place = ((actor.pc << THREAD_BITS) | actor.thread) as u64;
        Stamp((u64::from(time) << TIME_SHIFT) | (place << ACCESS_BITS) | access as u64)
    }

    #[inline]
    fn precedes(self, order: &Order, later: Stamp) -> bool {
        let copy =
            || Event { warp: self.warp(), lanes: self.actor().lane_bit(), time: self.time() };
        order.precedes((self.thread(), self.time()), later.thread())
            || (self.access() == Access::CopySource && order.has_observed(copy(), later.thread()))
    }

    fn time(self) -> u32 {
        (self.0 >> TIME_SHIFT) as u32
    }

    fn thread(self) -> usize {
        (self.0 >> ACCESS_BITS) as usize % (1 << THREAD_BITS)
    }

    fn warp(self) -> usize {
        self.thread() / WARP_LANES
    }

    pub fn actor(self) -> Actor {
        let pc = (self.0 >> (ACCESS_BITS + THREAD_BITS)) as usize % (1 << PC_BITS);
        Actor { pc, thread: self.thread() }
    }

    pub fn access(self) -> Access {
        Access::ALL[self.0 as usize % (1 << ACCESS_BITS)]
    }
}

/// Why an access is refused.
pub(super) enum Hazard {
    Race(Actor, Access),
    InFlight(Actor),
    /// The kind of fault, the complaint, and the other party.
    Other(FaultKind, &'static str, Actor),
    Uninitialized,
}

/// The history of one, two or four bytes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Cell {
    write: Stamp,
    others: [Stamp; 2],
}

impl Cell {
    /// Checks and records an access. With `may_overwrite`, it does not race with plain writes.
    #[inline]
    fn access(&mut self, order: &Order, new: Stamp, may_overwrite: bool) -> Result<(), Hazard> {
        let access = new.access();
        let mut rival = None;
        for old in [self.write, self.others[0], self.others[1]] {
            if !old.precedes(order, new) && old.access().conflicts_with(access) {
                if !may_overwrite || old.access() != Access::Write {
                    return Err(Hazard::Race(old.actor(), old.access()));
                }
                rival = Some(old);
            }
        }
        if access >= Access::Write {
            *self = Cell { write: new, others: [rival.unwrap_or_default(), Stamp::default()] };
        } else if access.writes() && self.write == Stamp::default() {
            self.write = new;
        } else {
            self.remember(order, new);
        }
        Ok(())
    }

    #[inline]
    fn remember(&mut self, order: &Order, new: Stamp) {
        let [first, second] = self.others;
        let is_covered = |old: Stamp| {
            order.is_retired(old.time())
                || (old.access() == new.access() && old.precedes(order, new))
        };
        if is_covered(first) {
            self.others[0] = new;
        } else if is_covered(second) {
            self.others[1] = new;
        } else {
            // Keep the kinds with the most conflicts, and among equals two different warps.
            let weaker = usize::from(second.access() <= first.access());
            let (victim, kept) = (self.others[weaker], self.others[1 - weaker]);
            let spreads = victim.warp() == kept.warp() && new.warp() != kept.warp();
            if victim.access() < new.access() || (victim.access() == new.access() && spreads) {
                self.others[weaker] = new;
            }
        }
    }
}

const PAGE_BYTES: u64 = 64;

/// Where the cells of a page start, and the logarithm of the bytes that each covers.
#[derive(Clone, Copy)]
struct Page {
    start: usize,
    grain: u32,
}

/// The histories of the bytes that a block has touched in global memory.
///
/// Memory is sparse, in pages whose cells cover four bytes until a narrower access splits them. An
/// access must not cross a page, which holds for aligned ones.
#[derive(Default)]
pub(super) struct Shadow {
    pages: FxHashMap<u64, Page>,
    cells: Vec<Cell>,
    latest: Option<(u64, Page)>,
}

impl Shadow {
    pub fn clear(&mut self) {
        self.pages.clear();
        self.cells.clear();
        self.latest = None;
    }

    pub fn host_bytes(&self) -> usize {
        size_of_val(self.cells.as_slice())
    }

    fn page(&mut self, number: u64, grain: u32) -> Page {
        let old = self.pages.get(&number).copied();
        if let Some(page) = old.filter(|page| page.grain <= grain) {
            return page;
        }
        let page = Page { start: self.cells.len(), grain };
        self.cells.resize(page.start + (PAGE_BYTES >> grain) as usize, Cell::default());
        if let Some(old) = old {
            for index in 0..(PAGE_BYTES >> grain) as usize {
                self.cells[page.start + index] =
                    self.cells[old.start + (index >> (old.grain - grain))];
            }
        }
        self.pages.insert(number, page);
        page
    }

    #[inline]
    fn cells(&mut self, address: u64, len: usize) -> &mut [Cell] {
        let (number, grain) = (address / PAGE_BYTES, len.trailing_zeros().min(2));
        let page = match self.latest {
            Some((latest, page)) if latest == number && page.grain <= grain => page,
            _ => self.page(number, grain),
        };
        self.latest = Some((number, page));
        let first = page.start + ((address % PAGE_BYTES) >> page.grain) as usize;
        &mut self.cells[first..first + (len >> page.grain)]
    }

    /// Checks and records an access to `len` bytes.
    ///
    /// With `may_overwrite`, it may be unordered with other plain writes.
    #[inline]
    pub fn access(
        &mut self,
        order: &Order,
        (address, len): (u64, usize),
        stamp: Stamp,
        may_overwrite: bool,
    ) -> Result<(), Hazard> {
        let mut cells = self.cells(address, len).iter_mut();
        cells.try_for_each(|cell| cell.access(order, stamp, may_overwrite))
    }
}
