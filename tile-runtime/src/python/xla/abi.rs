//! The part of the C interface of XLA's foreign functions that the handler uses, as of version 0.6.
//!
//! XLA only ever appends to these structs, so each is declared up to the last field that is used.

use std::ffi::{c_char, c_int, c_void};
use tile_ir::ElemType;

pub(super) const MINOR_VERSION: c_int = 6;
/// The kind of extension by which XLA asks a handler for its version.
pub(super) const METADATA: c_int = 1;
pub(super) const STRING_ATTRIBUTE: c_int = 4;
pub(super) const INVALID_ARGUMENT: c_int = 3;

/// What every struct starts with.
#[repr(C)]
pub(super) struct Header {
    size: usize,
    pub(super) extension: *mut Extension,
}

impl Header {
    pub(super) fn of<T>() -> Header {
        Header { size: size_of::<T>(), extension: std::ptr::null_mut() }
    }
}

#[repr(C)]
pub(super) struct Extension {
    size: usize,
    pub(super) kind: c_int,
    next: *mut Extension,
    /// Only one of the kind [`METADATA`] has it.
    pub(super) metadata: *mut Metadata,
}

#[repr(C)]
pub(super) struct Version {
    pub(super) header: Header,
    pub(super) major: c_int,
    pub(super) minor: c_int,
}

#[repr(C)]
pub(super) struct Metadata {
    size: usize,
    pub(super) version: Version,
    pub(super) traits: u32,
}

#[repr(C)]
pub(super) struct Buffer {
    header: Header,
    pub(super) dtype: c_int,
    pub(super) data: *mut c_void,
    pub(super) rank: i64,
    pub(super) dims: *const i64,
}

/// The operands or the results.
#[repr(C)]
pub(super) struct Buffers {
    header: Header,
    pub(super) len: i64,
    kinds: *const c_int,
    pub(super) buffers: *const *const Buffer,
}

#[repr(C)]
pub(super) struct Bytes {
    pub(super) start: *const u8,
    pub(super) len: usize,
}

#[repr(C)]
pub(super) struct Attributes {
    header: Header,
    pub(super) len: i64,
    pub(super) kinds: *const c_int,
    names: *const *const Bytes,
    pub(super) values: *const *const Bytes,
}

#[repr(C)]
pub(super) struct Frame {
    pub(super) header: Header,
    pub(super) api: *const Api,
    pub(super) context: *mut c_void,
    stage: c_int,
    pub(super) operands: Buffers,
    pub(super) results: Buffers,
    pub(super) attributes: Attributes,
}

#[repr(C)]
pub(super) struct NewError {
    pub(super) header: Header,
    pub(super) message: *const c_char,
    pub(super) code: c_int,
}

/// A question to the context of a call.
#[repr(C)]
pub(super) struct Query<T> {
    pub(super) header: Header,
    pub(super) context: *mut c_void,
    pub(super) answer: T,
}

/// Null, or an error that XLA has made.
pub(super) type Status = *mut c_void;

#[repr(C)]
pub(super) struct Api {
    header: Header,
    pub(super) version: Version,
    internal: *const c_void,
    pub(super) create_error: unsafe extern "C" fn(*mut NewError) -> Status,
    before_stream: [*const c_void; 3],
    pub(super) stream: unsafe extern "C" fn(*mut Query<*mut c_void>) -> Status,
    before_ordinal: [*const c_void; 12],
    pub(super) ordinal: unsafe extern "C" fn(*mut Query<i32>) -> Status,
}

pub(super) fn dtype(elem: ElemType) -> c_int {
    use ElemType::*;
    match elem {
        Bool => 1,
        I8 => 2,
        I16 => 3,
        I32 => 4,
        I64 => 5,
        U8 => 6,
        U16 => 7,
        U32 => 8,
        U64 => 9,
        F16 => 10,
        F32 => 11,
        F64 => 12,
        BF16 => 16,
        E5M2 => 19,
        E4M3 => 20,
    }
}
