//! Global memory: host bytes that the caller lends for a launch, at simulated addresses.
//!
//! Every access to bytes that may change is a relaxed atomic access of one byte, so blocks that
//! race get unspecified values and nothing worse. Only bytes that a kernel names are touched.

use std::fmt;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use crate::view::View;

#[derive(Clone, Copy)]
enum Bytes<'a> {
    Frozen(&'a [u8]),
    Shared(&'a [AtomicU8]),
}

/// Host bytes that a kernel sees at a simulated address. They need no alignment on the host.
#[derive(Clone)]
pub struct Region<'a> {
    address: u64,
    bytes: Bytes<'a>,
    writable: bool,
    view: Option<View>,
    name: Option<String>,
    /// Whether this region or one that overlaps it is writable.
    may_change: bool,
}

impl<'a> Region<'a> {
    fn new(address: u64, bytes: Bytes<'a>, writable: bool) -> Region<'a> {
        Region { address, bytes, writable, view: None, name: None, may_change: writable }
    }

    /// A region that a kernel may only read.
    pub fn read_only(address: u64, bytes: &'a [u8]) -> Region<'a> {
        Region::new(address, Bytes::Frozen(bytes), false)
    }

    /// A region that a kernel may read and write.
    pub fn writable(address: u64, bytes: &'a mut [u8]) -> Region<'a> {
        // SAFETY: the exclusive borrow keeps the bytes valid, and everyone else away, for `'a`.
        unsafe { Region::from_raw(address, bytes.as_mut_ptr(), bytes.len(), true) }
    }

    /// A region over bytes that other regions or threads may use too.
    pub fn shared(address: u64, bytes: &'a [AtomicU8], writable: bool) -> Region<'a> {
        Region::new(address, Bytes::Shared(bytes), writable)
    }

    /// Like [`Region::shared`], from a pointer and a length.
    ///
    /// # Safety
    ///
    /// `start` must be non-null and valid for reads and writes of `len` initialised bytes for `'a`.
    /// While a launch runs, any other access that conflicts with one of the kernel's must be an
    /// atomic access of single bytes.
    pub unsafe fn from_raw(address: u64, start: *mut u8, len: usize, writable: bool) -> Region<'a> {
        // SAFETY: `AtomicU8` has the layout of `u8`, and the caller vouches for the bytes.
        let bytes = unsafe { std::slice::from_raw_parts(start.cast::<AtomicU8>(), len) };
        Region::shared(address, bytes, writable)
    }

    /// Confines writes to the elements of `view`. Reads may still touch the whole region.
    pub fn with_view(mut self, view: View) -> Region<'a> {
        self.view = Some(view);
        self
    }

    /// Gives the region a name for fault messages.
    pub fn with_name(mut self, name: impl Into<String>) -> Region<'a> {
        self.name = Some(name.into());
        self
    }

    fn len(&self) -> u64 {
        match self.bytes {
            Bytes::Frozen(bytes) => bytes.len() as u64,
            Bytes::Shared(bytes) => bytes.len() as u64,
        }
    }

    fn end(&self) -> u64 {
        self.address.saturating_add(self.len())
    }

    fn holds(&self, address: u64, len: usize) -> bool {
        address >= self.address
            && address.checked_add(len as u64).is_some_and(|end| end <= self.end())
    }

    pub(crate) fn may_change(&self) -> bool {
        self.may_change
    }

    /// Copies out bytes that [`Memory::readable`] found in this region.
    pub(crate) fn read(&self, address: u64, out: &mut [u8]) {
        let start = (address - self.address) as usize;
        match self.bytes {
            Bytes::Frozen(bytes) => out.copy_from_slice(&bytes[start..start + out.len()]),
            Bytes::Shared(bytes) => read_cells(&bytes[start..start + out.len()], out),
        }
    }
}

impl fmt::Debug for Region<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "`{name}`")?,
            None => write!(f, "the region")?,
        }
        write!(f, " ({} bytes at {:#x})", self.len(), self.address)
    }
}

pub(crate) fn read_cells(cells: &[AtomicU8], out: &mut [u8]) {
    for (byte, cell) in out.iter_mut().zip(cells) {
        *byte = cell.load(Relaxed);
    }
}

pub(crate) fn write_cells(cells: &[AtomicU8], bytes: &[u8]) {
    for (cell, &byte) in cells.iter().zip(bytes) {
        cell.store(byte, Relaxed);
    }
}

/// All the global memory that a launch may touch.
///
/// Regions may overlap, as two views of one buffer do, provided that they map a simulated address
/// to the same host byte. An access is legal if one region allows all of it.
#[derive(Clone, Debug, Default)]
pub struct Memory<'a> {
    regions: Vec<Region<'a>>,
}

impl<'a> Memory<'a> {
    /// Memory with no regions.
    pub fn new() -> Memory<'a> {
        Memory::default()
    }

    /// Adds a region.
    pub fn add(&mut self, mut region: Region<'a>) {
        for other in &mut self.regions {
            if region.address < other.end() && other.address < region.end() {
                region.may_change |= other.writable;
                other.may_change |= region.writable;
            }
        }
        self.regions.push(region);
    }

    pub(crate) fn readable(&self, address: u64, len: usize) -> Option<&Region<'a>> {
        self.regions.iter().find(|region| region.holds(address, len))
    }

    pub(crate) fn writable(&self, address: u64, len: usize) -> Option<&'a [AtomicU8]> {
        self.regions.iter().find_map(|region| match region.bytes {
            Bytes::Shared(bytes) if region.writable && region.holds(address, len) => {
                let offset = address - region.address;
                let in_view = region.view.as_ref().is_none_or(|view| view.covers(offset, len));
                in_view.then(|| &bytes[offset as usize..][..len])
            }
            _ => None,
        })
    }

    /// Whether the bytes are there, but only in read-only regions.
    pub(crate) fn is_read_only(&self, address: u64, len: usize) -> bool {
        let mut holders = self.regions.iter().filter(|region| region.holds(address, len));
        holders.clone().next().is_some() && holders.all(|region| !region.writable)
    }

    /// Says where a refused access lies, relative to the nearest region.
    pub(crate) fn locate(&self, address: u64, len: usize) -> String {
        let nearest = self.regions.iter().min_by_key(|region| {
            let distance = region.address.saturating_sub(address);
            (distance.max(address.saturating_sub(region.end())), !region.writable)
        });
        let Some(region) = nearest else {
            return "in a launch that has no memory".to_owned();
        };
        let offset = i128::from(address) - i128::from(region.address);
        let beside = region.writable && region.holds(address, len);
        let remark = if beside { ", outside its view" } else { "" };
        format!("at offset {offset} of {region:?}{remark}")
    }
}

impl<'a> FromIterator<Region<'a>> for Memory<'a> {
    fn from_iter<I: IntoIterator<Item = Region<'a>>>(regions: I) -> Memory<'a> {
        let mut memory = Memory::new();
        regions.into_iter().for_each(|region| memory.add(region));
        memory
    }
}
