//! One thread's access to memory, with every check: alignment, bounds, permission and races.

use std::sync::atomic::AtomicU8;
use std::sync::{MutexGuard, PoisonError};

use super::block::Block;
use super::ledger::Operation;
use super::race::{Access, Hazard};
use super::{Actor, Step, Stop};
use crate::fault::FaultKind;
use crate::memory::{Region, read_cells, write_cells};
use crate::program::{SHARED_BASE, Space};

/// A block that touches this much between barriers forgets its earlier global accesses, and can
/// miss a race with them, rather than exhaust the host.
const MAX_GLOBAL_SHADOW_BYTES: usize = 512 << 20;

/// An access that one thread asks for.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub actor: Actor,
    pub access: Access,
    pub space: Space,
    pub address: u64,
    pub len: usize,
}

impl Request {
    #[cold]
    fn fault(self, kind: FaultKind, complaint: &str, other: Option<Actor>) -> Stop {
        let Request { access, address, len, .. } = self;
        let place = match self.space {
            Space::Global => format!("global address {address:#x}"),
            Space::Shared => {
                format!("shared offset {}", i128::from(address) - i128::from(SHARED_BASE))
            }
        };
        self.actor.fault(
            kind,
            format!("the {len}-byte {} at {place} {complaint}", access.noun()),
            other,
        )
    }

    #[inline]
    pub fn check_alignment(self) -> Step {
        if self.address & (self.len as u64 - 1) == 0 {
            return Ok(());
        }
        Err(self.fault(FaultKind::Misaligned, "is not aligned to its size", None))
    }

    #[cold]
    pub fn hazard(self, hazard: Hazard) -> Stop {
        match hazard {
            Hazard::Race(other, earlier) => {
                let is_shared = self.space == Space::Shared;
                let kind = if is_shared { FaultKind::SharedRace } else { FaultKind::GlobalRace };
                let complaint =
                    format!("follows another thread's {} with no barrier between", earlier.noun());
                self.fault(kind, &complaint, Some(other))
            }
            Hazard::InFlight(copy) => {
                let complaint = "touches the destination of a copy that has not been waited for";
                self.fault(FaultKind::CopyInFlight, complaint, Some(copy))
            }
            Hazard::Other(kind, complaint, other) => self.fault(kind, complaint, Some(other)),
            Hazard::Uninitialized => {
                let complaint = "touches bytes that the block has not written";
                self.fault(FaultKind::UninitializedShared, complaint, None)
            }
        }
    }
}

impl<'a> Block<'a> {
    /// The index in shared memory of the request's first byte, if all are in bounds.
    #[inline]
    pub fn shared_offset(&self, request: Request) -> Step<usize> {
        self.offset_in_window(request, self.grid.window(request.actor))
    }

    /// As `shared_offset`, in the block of the cluster that has this window.
    #[inline]
    pub fn offset_in_window(&self, request: Request, window: u64) -> Step<usize> {
        let (offset, size) =
            (request.address.wrapping_sub(SHARED_BASE + window), self.grid.launch.shared_bytes);
        if offset.saturating_add(request.len as u64) <= size.into() {
            return Ok((window + offset) as usize);
        }
        Err(request.fault(
            FaultKind::OutOfBounds,
            &format!("is outside the block's {size} bytes"),
            None,
        ))
    }

    #[cold]
    fn refuse_global(&self, request: Request) -> Stop {
        let (memory, Request { address, len, .. }) = (self.grid.memory, request);
        let is_read_only = memory.is_read_only(address, len);
        let kind = if is_read_only { FaultKind::ReadOnly } else { FaultKind::OutOfBounds };
        request.fault(kind, &format!("is {}", memory.locate(address, len)), None)
    }

    /// Checks the request against the history of its bytes, and adds it.
    #[inline]
    fn record(&mut self, request: Request, overwritable: u32) -> Step {
        let Request { actor, access, address, len, .. } = request;
        let mut checked = Ok(());
        if request.space == Space::Global {
            if self.global_shadow.host_bytes() > MAX_GLOBAL_SHADOW_BYTES {
                self.global_shadow.clear();
            }
            let stamp = self.order.stamp(actor, access);
            checked =
                self.global_shadow.access(&self.order, (address, len), stamp, overwritable != 0);
        }
        if request.space == Space::Shared
            || self.grid.has_tensor_copies
            || self.ledger.has_global_history()
        {
            checked = checked.and_then(|()| self.ledger.access(&self.order, request, overwritable));
        }
        checked.map_err(|hazard| request.hazard(hazard))
    }

    /// The same for an access that lasts as long as an operation.
    #[inline]
    pub fn record_async(&mut self, request: Request, operation: Operation) -> Step {
        let checked = self.ledger.access_async(&self.order, request, operation);
        checked.map_err(|hazard| request.hazard(hazard))
    }

    #[inline]
    fn lock_if_strong(&self, request: Request) -> Option<MutexGuard<'a, ()>> {
        let locks = &self.grid.locks;
        let lock = &locks[(request.address / 16) as usize % locks.len()];
        request.access.is_strong().then(|| lock.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// The region of global memory that a read lies in.
    #[inline]
    pub fn readable(&self, request: Request) -> Step<&'a Region<'a>> {
        let region = self.grid.memory.readable(request.address, request.len);
        region.ok_or_else(|| self.refuse_global(request))
    }

    /// Reads into `out`. The caller has checked the alignment.
    #[inline]
    pub fn read(&mut self, request: Request, non_coherent: bool, out: &mut [u8]) -> Step {
        if request.space == Space::Shared {
            let offset = self.shared_offset(request)?;
            out.copy_from_slice(&self.shared[offset..offset + request.len]);
            return self.record(request, 0);
        }
        let region = self.readable(request)?;
        if region.may_change() {
            self.record(request, 0)?;
            if non_coherent {
                self.log.loads.add(self.index, request);
            }
        }
        let _lock = self.lock_if_strong(request);
        region.read(request.address, out);
        Ok(())
    }

    /// Reads global memory for a TMA load.
    pub fn read_async(&mut self, request: Request, source: Operation, out: &mut [u8]) -> Step {
        let region = self.readable(request)?;
        region.read(request.address, out);
        if region.may_change() {
            self.record_async(request, source)?;
        }
        Ok(())
    }

    /// Writes global memory for a TMA store.
    pub fn write_async(&mut self, request: Request, target: Operation, bytes: &[u8]) -> Step {
        write_cells(self.writable(request)?, bytes);
        self.progress.advance();
        if self.grid.launch.tolerate_global_write_races {
            return Ok(());
        }
        self.record_async(request, target)
    }

    /// The bytes of global memory that a write may change.
    #[inline]
    fn writable(&mut self, request: Request) -> Step<&'a [AtomicU8]> {
        if self.grid.has_non_coherent_loads {
            self.log.writes.add(self.index, request);
        }
        let cells = self.grid.memory.writable(request.address, request.len);
        cells.ok_or_else(|| self.refuse_global(request))
    }

    #[inline]
    fn global_cells(&mut self, request: Request) -> Step<&'a [AtomicU8]> {
        let cells = self.writable(request)?;
        let tolerant =
            self.grid.launch.tolerate_global_write_races && request.access == Access::Write;
        self.record(request, if tolerant { u32::MAX } else { 0 })?;
        Ok(cells)
    }

    #[inline]
    pub fn write(&mut self, request: Request, bytes: &[u8]) -> Step {
        request.check_alignment()?;
        if request.space == Space::Global {
            let cells = self.global_cells(request)?;
            let _lock = self.lock_if_strong(request);
            write_cells(cells, bytes);
            self.progress.advance();
            return Ok(());
        }
        let offset = self.shared_offset(request)?;
        let held = &mut self.shared[offset..offset + request.len];
        // Threads that hold copies of one value may all store it: the outcome is the same.
        let mut unchanged = 0;
        if request.access == Access::Write {
            for (index, (old, new)) in held.iter().zip(bytes).enumerate() {
                unchanged |= u32::from(old == new) << index;
            }
        }
        held.copy_from_slice(bytes);
        self.record(request, unchanged)
    }

    /// Atomically replaces a value by `update` of it. Returns the old one, and whether it changed.
    pub fn update(&mut self, request: Request, update: impl Fn(u64) -> u64) -> Step<(u64, bool)> {
        request.check_alignment()?;
        let (mut old, len) = ([0; 8], request.len);
        let new = |old| update(u64::from_le_bytes(old)).to_le_bytes();
        let changed = if request.space == Space::Shared {
            self.read(request, false, &mut old[..len])?;
            let (offset, new) = (self.shared_offset(request)?, new(old));
            self.shared[offset..offset + len].copy_from_slice(&new[..len]);
            new[..len] != old[..len]
        } else {
            let cells = self.global_cells(request)?;
            let _lock = self.lock_if_strong(request);
            read_cells(cells, &mut old);
            let new = new(old);
            let changed = new[..len] != old[..len];
            if changed {
                write_cells(cells, &new);
            }
            changed
        };
        Ok((u64::from_le_bytes(old), changed))
    }
}
