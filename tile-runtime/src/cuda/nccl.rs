//! NCCL's communicators, through cudarc.

use super::{Context, Queue};
use crate::error::fail;
use crate::{ErrorKind, Result};
use cudarc::nccl::result::{self, NcclError};
use cudarc::nccl::sys::{self, ncclDataType_t::*};
use libloading::Library;
use std::ffi::c_void;
use std::sync::OnceLock;
use tile_ir::ElemType;

pub(crate) use cudarc::nccl::sys::ncclRedOp_t as Operator;

/// The size of `ncclUniqueId`.
pub(crate) const ID_BYTES: usize = 128;

/// 2.10, the first with `bf16`, as `ncclGetVersion` counts.
const OLDEST: i32 = 21_000;

/// cudarc would panic if it could not load the library.
fn require_library() -> Result<()> {
    static LIBRARY: OnceLock<Option<Library>> = OnceLock::new();
    // SAFETY: the library's initialisers have no preconditions.
    let load = || unsafe { Library::new(libloading::library_filename("nccl")) }.ok();
    if LIBRARY.get_or_init(load).is_none() {
        fail!(
            Device,
            "NCCL was not found: libnccl.so cannot be loaded. Install it, or if you have only \
             libnccl.so.2, put a link to that named libnccl.so in a folder of LD_LIBRARY_PATH"
        );
    }
    match check(result::get_nccl_version(), "asking for NCCL's version")? {
        OLDEST.. => Ok(()),
        version => fail!(Device, "NCCL is too old: it has version {version}, and Tile needs 2.10"),
    }
}

fn check<T>(result: Result<T, NcclError>, doing: &str) -> Result<T> {
    result.map_err(|NcclError(code)| {
        ErrorKind::Device
            .error(format_args!("{doing} failed with {code:?}: NCCL_DEBUG=WARN says why"))
    })
}

pub(crate) fn new_id() -> Result<[u8; ID_BYTES]> {
    require_library()?;
    Ok(check(result::get_uniqueid(), "making NCCL's id")?.internal.map(|byte| byte as u8))
}

/// The type as which NCCL reduces an element, if it does.
pub(crate) fn data_type(elem: ElemType) -> Option<sys::ncclDataType_t> {
    Some(match elem {
        ElemType::I8 => ncclInt8,
        ElemType::U8 => ncclUint8,
        ElemType::I32 => ncclInt32,
        ElemType::U32 => ncclUint32,
        ElemType::I64 => ncclInt64,
        ElemType::U64 => ncclUint64,
        ElemType::F16 => ncclFloat16,
        ElemType::BF16 => ncclBfloat16,
        ElemType::F32 => ncclFloat32,
        ElemType::F64 => ncclFloat64,
        _ => return None,
    })
}

/// One of NCCL's operations. Counts are of the elements of `data`, and otherwise of bytes.
#[derive(Clone, Copy)]
pub(crate) enum Operation {
    AllReduce { at: u64, count: usize, data: sys::ncclDataType_t, with: Operator },
    Reduce { at: u64, count: usize, data: sys::ncclDataType_t, with: Operator, root: usize },
    ReduceScatter { from: u64, to: u64, count: usize, data: sys::ncclDataType_t, with: Operator },
    Broadcast { at: u64, count: usize, root: usize },
    AllGather { from: u64, to: u64, count: usize },
    Send { from: u64, count: usize, peer: usize },
    Receive { to: u64, count: usize, peer: usize },
}

/// One rank's communicator.
pub(crate) struct Communicator {
    context: &'static Context,
    handle: sys::ncclComm_t,
}

// SAFETY: any one thread at a time may use a communicator, and its methods take `&mut self`.
unsafe impl Send for Communicator {}

impl Communicator {
    /// One for each of these GPUs, which all differ.
    pub(crate) fn for_each(contexts: &[&'static Context]) -> Result<Vec<Communicator>> {
        require_library()?;
        let ordinals = Vec::from_iter(contexts.iter().map(|context| context.ordinal as i32));
        let mut handles = vec![std::ptr::null_mut(); contexts.len()];
        // SAFETY: both lists have that length.
        let made = unsafe {
            result::comm_init_all(handles.as_mut_ptr(), ordinals.len() as i32, ordinals.as_ptr())
        };
        check(made, "starting NCCL")?;
        let pairs = contexts.iter().zip(handles);
        Ok(pairs.map(|(&context, handle)| Communicator { context, handle }).collect())
    }

    /// Waits until all ranks have called it. The rank is below the size, which fits `i32`.
    pub(crate) fn join(
        context: &'static Context,
        id: &[u8; ID_BYTES],
        rank: usize,
        size: usize,
    ) -> Result<Communicator> {
        require_library()?;
        context.enter()?;
        let id = sys::ncclUniqueId { internal: id.map(|byte| byte as _) };
        let mut handle = std::ptr::null_mut();
        // SAFETY: the pointer is to a local.
        let made = unsafe { result::comm_init_rank(&mut handle, size as i32, id, rank as i32) };
        check(made, "starting NCCL").map(|_| Communicator { context, handle })
    }

    /// Queues operations that proceed together.
    ///
    /// # Safety
    /// The queue is of its GPU, and may use their memory until they are done. The other ranks make
    /// the calls that match.
    pub(crate) unsafe fn run(&mut self, queue: &Queue, operations: &[Operation]) -> Result<()> {
        self.context.enter()?;
        check(result::group_start(), "NCCL")?;
        // SAFETY: the caller's promise.
        let queued = operations.iter().try_for_each(|&it| unsafe { self.queue(queue, it) });
        queued.and(check(result::group_end(), "NCCL").map(drop))
    }

    /// # Safety
    /// As for `run`.
    unsafe fn queue(&mut self, queue: &Queue, operation: Operation) -> Result<()> {
        let (comm, stream, p) = (self.handle, queue.handle.0.cast(), |at: u64| at as *mut c_void);
        // SAFETY: the caller's promise.
        let queued = unsafe {
            match operation {
                Operation::AllReduce { at, count, data, with } => {
                    result::all_reduce(p(at), p(at), count, data, with, comm, stream)
                }
                Operation::Reduce { at, count, data, with, root } => {
                    result::reduce(p(at), p(at), count, data, with, root as i32, comm, stream)
                }
                Operation::ReduceScatter { from, to, count, data, with } => {
                    result::reduce_scatter(p(from), p(to), count, data, with, comm, stream)
                }
                Operation::Broadcast { at, count, root } => {
                    result::broadcast(p(at), p(at), count, ncclUint8, root as i32, comm, stream)
                }
                Operation::AllGather { from, to, count } => {
                    result::all_gather(p(from), p(to), count, ncclUint8, comm, stream)
                }
                Operation::Send { from, count, peer } => {
                    result::send(p(from), count, ncclUint8, peer as i32, comm, stream)
                }
                Operation::Receive { to, count, peer } => {
                    result::recv(p(to), count, ncclUint8, peer as i32, comm, stream)
                }
            }
        };
        check(queued, "NCCL").map(drop)
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        if self.context.enter().is_ok() {
            // SAFETY: the handle is not used again, and NCCL first lets its work finish.
            let _ = unsafe { result::comm_destroy(self.handle) };
        }
    }
}
