//! Device memory, and the rule that makes asynchronous work on it sound.
//!
//! Whoever touches a buffer first takes a [`Claim`] on it. On the CPU and the simulator the work is
//! done while the claim is held. On a GPU it is only queued, so the buffer remembers its last writer
//! and its readers since, and a claim makes its own queue wait for those that conflict. Memory is
//! freed only after they have all finished. A destructor that never runs leaks, and nothing more.

use crate::cuda::Queue;
use crate::device::DeviceId;
use crate::error::fail;
use crate::{Device, Result, Stream, lock};
use smallvec::SmallVec;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::{alloc, ptr};

/// What the driver guarantees of an allocation. Host memory matches it, so launch facts agree.
pub(crate) const ALIGN_BYTES: usize = 256;

/// One allocation.
pub struct Buffer {
    pub(crate) address: u64,
    memory: Memory,
    users: Mutex<Users>,
}

enum Memory {
    Placeholder,
    Host {
        device: DeviceId,
        start: usize,
        layout: alloc::Layout,
    },
    /// It holds its device's default stream.
    Gpu(Device),
    /// Something else owns it. Only the elements of its tensor may be touched.
    Borrowed(Stream, Loan),
}

/// The terms on which memory is borrowed.
#[derive(Clone, Copy)]
pub(crate) struct Loan {
    pub(crate) writable: bool,
    /// Whether no borrow keeps other tensors away from it.
    pub(crate) may_alias: bool,
}

/// The queues that may have work pending. Each reader is already ordered after the writer.
#[derive(Default)]
struct Users {
    writer: Option<Arc<Queue>>,
    readers: SmallVec<[Arc<Queue>; 4]>,
}

impl Buffer {
    /// No memory, at an address that is aligned.
    pub(crate) fn placeholder() -> Buffer {
        Buffer { address: 0, memory: Memory::Placeholder, users: Mutex::default() }
    }

    /// Memory on a stream's device. On a GPU it holds anything; elsewhere it holds zeros.
    pub(crate) fn allocate(stream: &Stream, bytes: usize) -> Result<Buffer> {
        let (device, users) = (stream.id(), Mutex::default());
        if let Some(queue) = stream.queue() {
            let memory = Memory::Gpu(Device::cuda(queue.context.ordinal)?);
            let address = match queue.context.allocate(bytes) {
                Err(_) if stream.release_scratch() > 0 => queue.context.allocate(bytes),
                first => first,
            };
            return Ok(Buffer { address: address?, memory, users });
        }
        // Asking the allocator for the alignment would make it write the zeros, not map them lazily.
        if let Ok(layout) = alloc::Layout::array::<u8>(bytes.saturating_add(ALIGN_BYTES)) {
            // SAFETY: the size is not 0.
            let start = unsafe { alloc::alloc_zeroed(layout) } as usize;
            if start != 0 {
                let address = start.next_multiple_of(ALIGN_BYTES) as u64;
                return Ok(Buffer {
                    address,
                    memory: Memory::Host { device, start, layout },
                    users,
                });
            }
        }
        fail!(OutOfMemory, "out of memory on {device}: {bytes} bytes were asked for")
    }

    /// Memory of another owner, from an address that is aligned, on a stream's device.
    pub(crate) fn borrowed(stream: &Stream, address: u64, loan: Loan) -> Buffer {
        Buffer { address, memory: Memory::Borrowed(stream.clone(), loan), users: Mutex::default() }
    }

    #[inline]
    pub(crate) fn loan(&self) -> Option<Loan> {
        if let Memory::Borrowed(_, loan) = self.memory { Some(loan) } else { None }
    }

    /// Fails if it is borrowed only for reading.
    #[inline]
    pub(crate) fn check_writable(&self) -> Result<()> {
        if self.loan().is_some_and(|loan| !loan.writable) {
            fail!(Argument, "it cannot be written: it is read-only, or may overlap itself");
        }
        Ok(())
    }

    /// Memory that holds zeros.
    pub(crate) fn zeroed(stream: &Stream, bytes: usize) -> Result<Buffer> {
        let buffer = Buffer::allocate(stream, bytes)?;
        if let Some(queue) = stream.queue().filter(|_| bytes > 0) {
            let _claim = Claim::new(Some(queue), [(&buffer, true)])?;
            // SAFETY: the range is the whole buffer, which is claimed.
            unsafe { queue.clear(buffer.address, bytes) }?;
        }
        Ok(buffer)
    }

    /// Where it is, unless it is a placeholder.
    #[inline]
    pub(crate) fn device(&self) -> Option<DeviceId> {
        match &self.memory {
            Memory::Placeholder => None,
            Memory::Host { device, .. } => Some(*device),
            Memory::Gpu(device) => Some(device.id()),
            Memory::Borrowed(stream, _) => Some(stream.id()),
        }
    }

    /// The queue for its copies if it is on a GPU, and an error if it holds no memory.
    fn queue(&self) -> Result<Option<&Arc<Queue>>> {
        match &self.memory {
            Memory::Placeholder => fail!(Argument, "a placeholder holds no memory"),
            Memory::Host { .. } => Ok(None),
            Memory::Gpu(device) => Ok(device.queue()),
            Memory::Borrowed(stream, _) => Ok(stream.queue()),
        }
    }

    /// Claims it for the host, which then sees it as it is after all work that has been queued.
    pub(crate) fn open(&self, writes: bool) -> Result<Opened<'_>> {
        let queue = self.queue()?;
        if writes {
            self.check_writable()?;
        }
        let claim = Claim::new(queue, [(self, writes)])?;
        Ok(Opened { address: self.address, queue, _claim: Some(claim) })
    }
}

/// A buffer that the host has claimed. Offsets count bytes.
pub(crate) struct Opened<'a> {
    address: u64,
    queue: Option<&'a Arc<Queue>>,
    _claim: Option<Claim<'a>>,
}

impl<'a> Opened<'a> {
    /// Memory from this address on, which the caller has already claimed for the stream.
    pub(crate) fn claimed(stream: &'a Stream, address: u64) -> Opened<'a> {
        Opened { address, queue: stream.queue(), _claim: None }
    }

    /// # Safety
    /// The bytes lie in the buffer.
    pub(crate) unsafe fn read(&self, offset: usize, to: &mut [u8]) -> Result<()> {
        let from = self.address + offset as u64;
        // SAFETY: the caller's promise, and the claim keeps all others out.
        unsafe {
            match self.queue {
                _ if to.is_empty() => {}
                Some(queue) => queue.download(to, from)?,
                None => ptr::copy_nonoverlapping(from as *const u8, to.as_mut_ptr(), to.len()),
            }
        }
        Ok(())
    }

    /// # Safety
    /// The bytes lie in the buffer, which was opened for writing.
    pub(crate) unsafe fn write(&self, offset: usize, from: &[u8]) -> Result<()> {
        let to = self.address + offset as u64;
        // SAFETY: the caller's promise, and the claim keeps all others out.
        unsafe {
            match self.queue {
                _ if from.is_empty() => {}
                Some(queue) => queue.upload(to, from)?,
                None => ptr::copy_nonoverlapping(from.as_ptr(), to as *mut u8, from.len()),
            }
        }
        Ok(())
    }

    /// Gives `visit` the start of a range of bytes: in place on the host, and of a copy from a GPU. With
    /// `writes`, that copy is sent back. It is no slice, as the gaps of a borrowed tensor are not ours.
    ///
    /// # Safety
    /// The range lies in the buffer. With `writes` that was opened for writing.
    pub(crate) unsafe fn visit(
        &self,
        range: Range<usize>,
        writes: bool,
        visit: impl FnOnce(*mut u8),
    ) -> Result<()> {
        if self.queue.is_none() {
            visit((self.address as usize + range.start) as *mut u8);
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe {
            let mut staged = host_vec(range.len(), 0)?;
            self.read(range.start, &mut staged)?;
            visit(staged.as_mut_ptr());
            if writes { self.write(range.start, &staged) } else { Ok(()) }
        }
    }
}

/// `vec![fill; len]`, or an error if the host cannot hold that.
pub(crate) fn host_vec<T: Clone>(len: usize, fill: T) -> Result<Vec<T>> {
    let mut items = Vec::new();
    if items.try_reserve_exact(len).is_err() {
        let bytes = len as u128 * size_of::<T>() as u128;
        fail!(OutOfMemory, "out of memory on the host: {bytes} bytes were asked for");
    }
    items.resize(len, fill);
    Ok(items)
}

impl Drop for Buffer {
    fn drop(&mut self) {
        match &self.memory {
            Memory::Placeholder => {}
            // SAFETY: `allocate` got this from the allocator, and work on the host is never pending.
            Memory::Host { start, layout, .. } => unsafe {
                alloc::dealloc(*start as *mut u8, *layout);
            },
            Memory::Borrowed(..) => {
                let users = lock(&self.users);
                let ours = users.writer.iter().chain(&users.readers).filter(|it| !it.is_adopted);
                // A failure is a sticky error, which the next call reports.
                ours.for_each(|user| drop(user.synchronize()));
            }
            Memory::Gpu(device) => {
                let users = lock(&self.users);
                let idle = users
                    .writer
                    .iter()
                    .chain(&users.readers)
                    .all(|user| user.synchronize().is_ok());
                if let Some(queue) = device.queue().filter(|_| idle) {
                    // SAFETY: every queue that used the memory has finished.
                    unsafe { queue.context.free(self.address) };
                }
            }
        }
    }
}

/// The right to use some buffers on one queue, or on the host. No other thread has it meanwhile.
#[derive(Default)]
pub(crate) struct Claim<'a> {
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
        let mut last = ptr::null();
        for &(buffer, writes) in &buffers {
            if std::mem::replace(&mut last, ptr::from_ref(buffer)) == ptr::from_ref(buffer) {
                continue;
            }
            let mut users = lock(&buffer.users);
            match queue {
                Some(queue) if writes => users.add_writer(queue)?,
                Some(queue) => users.add_reader(queue)?,
                None => {}
            }
            self.guards.push(users);
        }
        Ok(())
    }
}

impl Users {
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
        self.writer.iter().chain(&self.readers).try_for_each(|user| queue.follow(user))?;
        self.readers.clear();
        if !self.writer.as_ref().is_some_and(|writer| Arc::ptr_eq(writer, queue)) {
            self.writer = Some(queue.clone());
        }
        Ok(())
    }
}
