//! Finds races between the threads of one block from the history of each byte.
//!
//! Only barriers order threads: a block barrier orders all of them, and `bar.warp.sync` the lanes
//! that it names. Two unordered accesses race if one writes, unless both are strong. A byte
//! remembers its last plain write and two other accesses, chosen so that whoever conflicts with a
//! forgotten access also conflicts with a remembered one.

use rustc_hash::FxHashMap;

use super::{Actor, Step, each_lane};
use crate::fault::FaultKind;
use crate::program::{PC_BITS, WARP_LANES};

/// Kinds of access, from the one with the fewest conflicts to the one with the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Access {
    StrongRead,
    Read,
    StrongWrite,
    Atomic,
    Write,
    /// An asynchronous copy that has not been waited for. Not even its own thread may follow it.
    Copy,
}

impl Access {
    const ALL: [Access; 6] = [
        Access::StrongRead,
        Access::Read,
        Access::StrongWrite,
        Access::Atomic,
        Access::Write,
        Access::Copy,
    ];

    fn writes(self) -> bool {
        self >= Access::StrongWrite
    }

    fn reads(self) -> bool {
        matches!(self, Access::StrongRead | Access::Read | Access::Atomic)
    }

    pub fn is_strong(self) -> bool {
        matches!(self, Access::StrongRead | Access::StrongWrite | Access::Atomic)
    }

    fn conflicts_with(self, other: Access) -> bool {
        (self.writes() || other.writes()) && !(self.is_strong() && other.is_strong())
    }

    pub fn noun(self) -> &'static str {
        match self {
            Access::StrongRead | Access::Read => "read",
            Access::StrongWrite | Access::Write => "write",
            Access::Atomic => "atomic update",
            Access::Copy => "asynchronous copy",
        }
    }
}

const THREAD_BITS: u32 = 10;
const ACCESS_BITS: u32 = 3;
const TIME_SHIFT: u32 = ACCESS_BITS + THREAD_BITS + PC_BITS;

/// One access: its time, instruction, thread and kind, from the high bits down. Zero is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Stamp(u64);

impl Stamp {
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

/// Which accesses of a block happen before which. Time advances at each barrier of either kind.
#[derive(Default)]
pub(super) struct Order {
    now: u32,
    last_block_barrier: u32,
    /// For each thread, the time before which it is ordered after each lane of its warp. It grows
    /// when a warp barrier first needs it.
    warp_clocks: Vec<[u32; WARP_LANES]>,
}

impl Order {
    pub fn reset(&mut self) {
        (self.now, self.last_block_barrier) = (1, 1);
        self.warp_clocks.clear();
    }

    fn tick(&mut self, actor: Actor) -> Step {
        self.now += 1;
        if self.now >> (64 - TIME_SHIFT) != 0 {
            let message = "the block has passed more barriers than the simulator can tell apart";
            return Err(actor.fault(FaultKind::StepLimit, message, None));
        }
        Ok(())
    }

    pub fn pass_block_barrier(&mut self, actor: Actor) -> Step {
        self.tick(actor)?;
        self.last_block_barrier = self.now;
        Ok(())
    }

    /// Orders `lanes` of the warp of `actor` with each other.
    pub fn pass_warp_barrier(&mut self, actor: Actor, lanes: u32) -> Step {
        self.tick(actor)?;
        let first = actor.thread - actor.thread % WARP_LANES;
        if self.warp_clocks.len() <= first {
            self.warp_clocks.resize(first + WARP_LANES, [0; WARP_LANES]);
        }
        let clocks = &mut self.warp_clocks[first..];
        let mut joined = [0; WARP_LANES];
        for lane in each_lane(lanes) {
            joined = std::array::from_fn(|other| joined[other].max(clocks[lane][other]));
            joined[lane] = self.now;
        }
        each_lane(lanes).for_each(|lane| clocks[lane] = joined);
        Ok(())
    }

    #[inline]
    pub fn stamp(&self, actor: Actor, access: Access) -> Stamp {
        let place = ((actor.pc << THREAD_BITS) | actor.thread) as u64;
        Stamp((u64::from(self.now) << TIME_SHIFT) | (place << ACCESS_BITS) | access as u64)
    }

    /// Whether every thread is ordered after the access, or there was none.
    #[inline]
    fn is_retired(&self, earlier: Stamp) -> bool {
        earlier.time() < self.last_block_barrier
    }

    #[inline]
    fn precedes(&self, earlier: Stamp, later: Stamp) -> bool {
        let in_warp =
            |clock: &[u32; WARP_LANES]| earlier.time() < clock[earlier.thread() % WARP_LANES];
        self.is_retired(earlier)
            || earlier.thread() == later.thread()
            || (earlier.warp() == later.warp()
                && self.warp_clocks.get(later.thread()).is_some_and(in_warp))
    }
}

/// Why an access is refused.
pub(super) enum Hazard {
    Race(Stamp),
    InFlight(Stamp),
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
        if self.write.access() == Access::Copy {
            return Err(Hazard::InFlight(self.write));
        }
        let mut rival = None;
        for old in [self.write, self.others[0], self.others[1]] {
            if !order.precedes(old, new) && old.access().conflicts_with(access) {
                if !may_overwrite || old.access() != Access::Write {
                    return Err(Hazard::Race(old));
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
            order.is_retired(old) || (old.access() == new.access() && order.precedes(old, new))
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

/// The histories of the bytes that a block has touched in one state space.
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
    fn cells(&mut self, address: u64, len: usize) -> (&mut [Cell], u32) {
        let (number, grain) = (address / PAGE_BYTES, len.trailing_zeros().min(2));
        let page = match self.latest {
            Some((latest, page)) if latest == number && page.grain <= grain => page,
            _ => self.page(number, grain),
        };
        self.latest = Some((number, page));
        let first = page.start + ((address % PAGE_BYTES) >> page.grain) as usize;
        (&mut self.cells[first..first + (len >> page.grain)], page.grain)
    }

    /// Checks and records an access to `len` bytes.
    ///
    /// Bit `i` of `overwritable` lets byte `i` be written unordered with other plain writes. With
    /// `starts_empty`, reading what the block has not written is a hazard.
    #[inline]
    pub fn access(
        &mut self,
        order: &Order,
        (address, len): (u64, usize),
        stamp: Stamp,
        overwritable: u32,
        starts_empty: bool,
    ) -> Result<(), Hazard> {
        let (cells, grain) = self.cells(address, len);
        let needs_write = starts_empty && stamp.access().reads();
        let cell_bytes = (1 << (1 << grain)) - 1;
        for (index, cell) in cells.iter_mut().enumerate() {
            if needs_write && cell.write == Stamp::default() {
                return Err(Hazard::Uninitialized);
            }
            cell.access(
                order,
                stamp,
                (overwritable >> (index << grain)) & cell_bytes == cell_bytes,
            )?;
        }
        Ok(())
    }

    /// Turns the asynchronous copy into these bytes into the plain write `stamp`.
    pub fn land(&mut self, address: u64, len: usize, stamp: Stamp) {
        self.cells(address, len).0.iter_mut().for_each(|cell| cell.write = stamp);
    }
}
