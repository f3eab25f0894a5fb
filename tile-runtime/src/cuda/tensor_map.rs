//! Encodes tensor maps, and remembers each thread's last few.

use super::Context;
use crate::{ErrorKind, Result};
use std::cell::RefCell;
use std::hash::BuildHasher;

/// The words of an encoded tensor map.
pub(crate) const MAP_WORDS: usize = 16;

/// A TMA tensor map of one launch. Each list starts at the contiguous axis.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Default)]
pub(crate) struct MapShape {
    pub(crate) address: u64,
    pub(crate) elem_bytes: u32,
    pub(crate) swizzle_bytes: u32,
    pub(crate) rounds_to_tf32: bool,
    pub(crate) rank: usize,
    pub(crate) extents: [u64; 5],
    /// The first is the element's size, which no encoder takes.
    pub(crate) strides_bytes: [u64; 5],
    /// The size of the box that one TMA copy moves.
    pub(crate) box_sizes: [u32; 5],
}

const REMEMBERED: usize = 32;
/// The values of `CUtensorMapInterleave`, `CUtensorMapL2promotion` and `CUtensorMapFloatOOBfill`.
const NOT_INTERLEAVED: u32 = 0;
const PROMOTE_128_BYTES: u32 = 2;
const FILL_ZERO: u32 = 0;
/// The `CUtensorMapDataType` whose loads round.
const TFLOAT32: u32 = 11;
const FLOAT32: u32 = 7;

/// `CUtensorMap`, with the alignment of CUDA 13, which suits CUDA 12 too.
#[derive(Clone, Copy, Default)]
#[repr(C, align(128))]
pub(super) struct Encoded([u64; MAP_WORDS]);

thread_local! {
    /// A map is only a description, so an entry stays right after its memory is freed.
    static RECENT: RefCell<[Option<(MapShape, Encoded)>; REMEMBERED]> = const { RefCell::new([None; REMEMBERED]) };
}

impl Context {
    #[inline]
    pub(crate) fn tensor_map(&self, shape: &MapShape) -> Result<[u64; MAP_WORDS]> {
        let place = rustc_hash::FxBuildHasher.hash_one(shape) as usize % REMEMBERED;
        RECENT.with_borrow_mut(|recent| match &recent[place] {
            Some((known, map)) if known == shape => Ok(map.0),
            _ => Ok(recent[place].insert((*shape, self.encode(shape)?)).1.0),
        })
    }

    fn encode(&self, shape: &MapShape) -> Result<Encoded> {
        let (driver, mut map) = (self.enter()?, Encoded::default());
        let missing = || {
            ErrorKind::Device
                .error("the NVIDIA driver is too old for tensor maps: install driver 525 or newer")
        };
        let encode = driver.encode_tensor_map.ok_or_else(missing)?;
        // `CUtensorMapDataType` has UINT8 and UINT16 from 0, and UINT64 at 4. Only an addition tells FLOAT32 from UINT32.
        let data_type = match shape.elem_bytes {
            _ if shape.rounds_to_tf32 => TFLOAT32,
            4 => FLOAT32,
            bytes => bytes / 2,
        };
        // Swizzles count from 32 bytes.
        let swizzle = shape.swizzle_bytes.ilog2() - 4;
        // SAFETY: the pointers are to locals and to lists of at least `rank` numbers.
        let status = unsafe {
            encode(
                &mut map,
                data_type,
                shape.rank as u32,
                shape.address,
                shape.extents.as_ptr(),
                shape.strides_bytes[1..].as_ptr(),
                shape.box_sizes.as_ptr(),
                [1; 5].as_ptr(),
                NOT_INTERLEAVED,
                swizzle,
                PROMOTE_128_BYTES,
                FILL_ZERO,
            )
        };
        driver.check(status, "encoding a tensor map").map(|()| map)
    }
}
