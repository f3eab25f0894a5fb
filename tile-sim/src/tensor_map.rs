//! Tensor maps: what the tensor memory accelerator (TMA) knows about a tensor in global memory.
//!
//! The driver's encoding is opaque, so the 128 bytes here are the simulator's own. They never leave
//! the process, and a map that decodes is one that the driver would have encoded.

use crate::fault::Fault;

pub(crate) const MAX_RANK: usize = 5;

/// TMA and the swizzles move words of this size.
pub(crate) const WORD_BYTES: usize = 16;

/// Tells an encoded map from other parameter bytes.
const MARK: u64 = u64::from_le_bytes(*b"tile-map");

/// How the 16-byte words of a tile are permuted in shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Swizzle {
    /// Not at all.
    None,
    /// Within rows of 32 bytes.
    Bytes32,
    /// Within rows of 64 bytes.
    Bytes64,
    /// Within rows of 128 bytes.
    Bytes128,
}

impl Swizzle {
    const ALL: [Swizzle; 4] =
        [Swizzle::None, Swizzle::Bytes32, Swizzle::Bytes64, Swizzle::Bytes128];

    /// The swizzle with rows of 32, 64 or 128 bytes. Both 0 and 16 mean none.
    pub fn from_bytes(bytes: u32) -> Option<Swizzle> {
        let bytes = if bytes == 0 { WORD_BYTES } else { bytes as usize };
        Swizzle::ALL.into_iter().find(|swizzle| swizzle.row_bytes() == bytes)
    }

    pub(crate) fn row_bytes(self) -> usize {
        WORD_BYTES << self as usize
    }

    /// Where the word at a shared address really lies. The pattern depends on the address alone.
    #[inline]
    pub(crate) fn apply(self, address: u64) -> u64 {
        address ^ ((address >> 3) & (self.row_bytes() - WORD_BYTES) as u64)
    }
}

/// The arguments of `cuTensorMapEncodeTiled`, with element strides of one and zero fill.
///
/// As with the driver, dimensions are listed innermost first.
///
/// ```
/// use tile_sim::{Swizzle, TensorMap};
///
/// // 100 rows of 200 two-byte elements, moved in boxes of 32 rows and 64 columns.
/// let map = TensorMap::new(0x1000_0000, 2, &[200, 100], &[400], &[64, 32], Swizzle::Bytes128)?;
/// let mut params = 7u64.to_le_bytes().to_vec();
/// map.append_to(&mut params);
/// assert_eq!(params.len(), 64 + 128);
/// # Ok::<(), tile_sim::Fault>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorMap {
    pub(crate) address: u64,
    pub(crate) element_bytes: u64,
    pub(crate) rank: usize,
    /// Beyond the rank, extents and box sides are one.
    pub(crate) extents: [u64; MAX_RANK],
    /// The first is the element's size.
    pub(crate) strides: [u64; MAX_RANK],
    pub(crate) sides: [u64; MAX_RANK],
    pub(crate) swizzle: Swizzle,
    pub(crate) rounds_to_tf32: bool,
}

impl TensorMap {
    /// The size of the parameter that holds a map.
    pub const BYTES: usize = 128;
    /// The alignment of that parameter.
    pub const ALIGNMENT: usize = 64;

    /// Describes a tensor. `byte_strides` omits the innermost dimension, which is dense.
    ///
    /// # Errors
    ///
    /// The driver's encoder would refuse the arguments.
    pub fn new(
        address: u64,
        element_bytes: u32,
        extents: &[u64],
        byte_strides: &[u64],
        box_sides: &[u32],
        swizzle: Swizzle,
    ) -> Result<TensorMap, Fault> {
        let require = |holds: bool, complaint: std::fmt::Arguments<'_>| match holds {
            true => Ok(()),
            false => Err(Fault::invalid_launch(format!("a tensor map's {complaint}"))),
        };
        let (rank, word) = (extents.len(), WORD_BYTES as u64);
        require((1..=MAX_RANK).contains(&rank), format_args!("rank {rank} is not in 1..=5"))?;
        require(
            byte_strides.len() == rank - 1 && box_sides.len() == rank,
            format_args!("rank {rank} needs {} strides and {rank} box sides", rank - 1),
        )?;
        require(
            matches!(element_bytes, 1 | 2 | 4 | 8),
            format_args!("element size {element_bytes} is not 1, 2, 4 or 8"),
        )?;
        require(
            address.is_multiple_of(word),
            format_args!("address {address:#x} is not a multiple of 16"),
        )?;
        require(
            extents.iter().all(|extent| (1..=1 << 31).contains(extent)),
            format_args!("extents {extents:?} are not all in 1..=2^31"),
        )?;
        require(
            byte_strides.iter().all(|&stride| stride.is_multiple_of(word) && stride < 1 << 40),
            format_args!("strides {byte_strides:?} are not all multiples of 16 below 2^40"),
        )?;
        require(
            box_sides.iter().all(|side| (1..=256).contains(side)),
            format_args!("box sides {box_sides:?} are not all in 1..=256"),
        )?;
        let row = (box_sides[0] * element_bytes) as usize;
        require(
            row.is_multiple_of(WORD_BYTES),
            format_args!("box has rows of {row} bytes, which is not a multiple of 16"),
        )?;
        require(
            swizzle == Swizzle::None || row <= swizzle.row_bytes(),
            format_args!("box has rows of {row} bytes, wider than its swizzle"),
        )?;
        let element_bytes = element_bytes.into();
        let mut strides = [0; MAX_RANK];
        strides[0] = element_bytes;
        strides[1..rank].copy_from_slice(byte_strides);
        let extents = std::array::from_fn(|axis| extents.get(axis).copied().unwrap_or(1));
        let sides = std::array::from_fn(|axis| box_sides.get(axis).map_or(1, |&side| side.into()));
        Ok(TensorMap {
            address,
            element_bytes,
            rank,
            extents,
            strides,
            sides,
            swizzle,
            rounds_to_tf32: false,
        })
    }

    /// With `true`, its data type is `TFLOAT32`: loads round each element to the nearest TF32, ties to even.
    #[must_use]
    pub fn rounding_to_tf32(self, rounds: bool) -> TensorMap {
        TensorMap { rounds_to_tf32: rounds && self.element_bytes == 4, ..self }
    }

    /// The bytes of the kernel parameter. Only the simulator understands them.
    pub fn encode(&self) -> [u8; TensorMap::BYTES] {
        let sides = self.sides.iter().rev().fold(0, |all, side| (all << 12) | side);
        let head = [MARK, self.address, self.rank as u64, self.swizzle as u64, sides];
        let last = u64::from(self.rounds_to_tf32);
        let words = head.iter().chain(&self.extents).chain(&self.strides).chain([&last]);
        let mut bytes = [0; TensorMap::BYTES];
        bytes.as_chunks_mut().0.iter_mut().zip(words).for_each(|(to, w)| *to = w.to_le_bytes());
        bytes
    }

    /// Pads a launch's parameters to [`TensorMap::ALIGNMENT`], and appends the encoded map.
    pub fn append_to(&self, params: &mut Vec<u8>) {
        params.resize(params.len().next_multiple_of(TensorMap::ALIGNMENT), 0);
        params.extend(self.encode());
    }

    pub(crate) fn decode(bytes: &[u8; TensorMap::BYTES]) -> Option<TensorMap> {
        let words: [u64; 16] =
            std::array::from_fn(|index| u64::from_le_bytes(bytes.as_chunks().0[index]));
        let [MARK, address, rank @ 1..=5, swizzle @ 0..4, sides, ref rest @ .., tf32] = words
        else {
            return None;
        };
        let (rank, (extents, strides)) = (rank as usize, rest.split_at(MAX_RANK));
        let sides: [u32; MAX_RANK] = std::array::from_fn(|i| (sides >> (12 * i)) as u32 & 0xfff);
        let (element_bytes, swizzle) = (strides[0] as u32, Swizzle::ALL[swizzle as usize]);
        let (extents, strides) = (&extents[..rank], &strides[1..rank]);
        let map = TensorMap::new(address, element_bytes, extents, strides, &sides[..rank], swizzle);
        Some(map.ok()?.rounding_to_tf32(tf32 != 0))
    }

    pub(crate) fn row_bytes(&self) -> u64 {
        self.sides[0] * self.element_bytes
    }

    pub(crate) fn box_bytes(&self) -> u64 {
        self.sides.iter().product::<u64>() * self.element_bytes
    }

    /// For each word of the box at `origin`, in order: its global address, and how many of its
    /// bytes lie in the tensor. The origin must start a word.
    pub(crate) fn words(&self, origin: [i64; MAX_RANK]) -> impl Iterator<Item = (u64, usize)> {
        let width = (self.extents[0] * self.element_bytes) as i64;
        (0..self.box_bytes() / self.row_bytes()).flat_map(move |mut row| {
            let (mut start, mut inside) = (self.address, true);
            for (axis, first) in origin.into_iter().enumerate().take(self.rank).skip(1) {
                let index = (first + (row % self.sides[axis]) as i64) as u64;
                row /= self.sides[axis];
                inside &= index < self.extents[axis];
                start = start.wrapping_add(index.wrapping_mul(self.strides[axis]));
            }
            let first = origin[0] * self.element_bytes as i64;
            (first..first + self.row_bytes() as i64).step_by(WORD_BYTES).map(move |byte| {
                let left = if inside && byte >= 0 { width - byte } else { 0 };
                (start.wrapping_add_signed(byte), left.clamp(0, WORD_BYTES as i64) as usize)
            })
        })
    }
}
