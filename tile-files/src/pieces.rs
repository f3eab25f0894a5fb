//! Moves an array between a file and a device in small pieces, so that the host holds no second copy.

use crate::{Stored, invalid};
use std::array::from_fn;
use std::io::{self, Read, Write};
use std::ops::Range;
use tile::Result;
use tile::prelude::*;
use tile_kernels::array::copy;

const PIECE_BYTES: usize = 1 << 20;

/// How a file holds an array. The default is row-major order, with the lowest byte first.
#[derive(Clone, Copy, Default)]
pub(crate) struct Encoding {
    /// Whether the first axis is the fastest.
    pub(crate) is_fortran: bool,
    pub(crate) is_big_endian: bool,
}

/// The next `len` bytes of a header. Memory grows only as they arrive, since `len` may be a lie.
pub(crate) fn read_header_part(file: &mut impl Read, len: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if (file.take(len).read_to_end(&mut bytes)? as u64) < len {
        return Err(invalid("it is cut off within its header"));
    }
    Ok(bytes)
}

/// Reads an array's elements from the file's current position.
pub(crate) fn read_array<T: Stored, const R: usize>(
    stream: &Stream,
    file: &mut impl Read,
    shape: [usize; R],
    encoding: Encoding,
) -> io::Result<Array<T, R>> {
    let len = shape.iter().fold(1, |len: usize, &extent| len.saturating_mul(extent));
    let piece_len = len.min(PIECE_BYTES / size_of::<T>());
    let (mut bytes, mut elements) = (Vec::new(), Vec::new());
    bytes.try_reserve_exact(piece_len * size_of::<T>())?;
    elements.try_reserve_exact(piece_len)?;
    let mut array = stream.zeros(shape).map_err(io::Error::other)?;

    // With its axes in this order, the array is row-major in the file.
    let order = from_fn(|axis| if encoding.is_fortran { R - 1 - axis } else { axis });
    for block in blocks(order.map(|axis| shape[axis]), piece_len) {
        let mut piece = array.permute_mut(order);
        for (axis, range) in block.into_iter().enumerate() {
            piece = piece.narrow_mut(axis, range);
        }
        bytes.resize(piece.len() * size_of::<T>(), 0);
        file.read_exact(&mut bytes).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => invalid("it is cut off within its data"),
            _ => error,
        })?;
        if encoding.is_big_endian {
            bytes.chunks_exact_mut(size_of::<T>()).for_each(<[u8]>::reverse);
        }
        elements.clear();
        T::decode(&bytes, &mut elements);
        let is_strided = encoding.is_fortran && R > 1;
        upload(stream, &elements, &mut piece, is_strided).map_err(io::Error::other)?;
    }
    Ok(array)
}

fn upload<T: Stored, const R: usize>(
    stream: &Stream,
    elements: &[T],
    piece: &mut ViewMut<T, R>,
    is_strided: bool,
) -> Result<()> {
    // To fill a strided view on a GPU, `copy_from` would download all that lies between its elements.
    if is_strided && stream.target().is_some() {
        return copy(stream, &stream.upload(elements, piece.shape())?, piece);
    }
    piece.copy_from(elements)
}

/// Cuts a shape into blocks of at most `max_len` elements, which follow on in row-major order.
///
/// For `[2, 3, 4]` and 10 the sizes are `[1, 2, 4]`: whole inner axes, part of one, and then 1.
fn blocks<const R: usize>(
    shape: [usize; R],
    max_len: usize,
) -> impl Iterator<Item = [Range<usize>; R]> {
    let (mut sizes, mut room) = ([1; R], max_len);
    for axis in (0..R).rev() {
        sizes[axis] = shape[axis].min(room).max(1);
        room /= sizes[axis];
    }
    let counts: [usize; R] = from_fn(|axis| shape[axis].div_ceil(sizes[axis]));
    let total = if shape.contains(&0) { 0 } else { counts.iter().product() };
    (0..total).map(move |number| {
        from_fn(|axis| {
            let position = number / counts[axis + 1..].iter().product::<usize>() % counts[axis];
            position * sizes[axis]..shape[axis].min((position + 1) * sizes[axis])
        })
    })
}

/// Writes the elements in row-major order, with the lowest byte first.
pub(crate) fn write_array<T: Stored, const R: usize>(
    x: View<T, R>,
    file: &mut impl Write,
) -> io::Result<()> {
    let (len, piece_len) = (x.len(), PIECE_BYTES / size_of::<T>());
    let mut bytes = vec![0; len.min(piece_len) * size_of::<T>()];
    let mut write = |elements: Result<Vec<T>>| {
        elements.map_err(io::Error::other)?.chunks(piece_len).try_for_each(|piece| {
            let bytes = &mut bytes[..size_of_val(piece)];
            T::encode(piece, bytes);
            file.write_all(bytes)
        })
    };
    match x.reshape([len]) {
        Ok(flat) if len > piece_len => (0..len)
            .step_by(piece_len)
            .try_for_each(|start| write(flat.slice(start..len.min(start + piece_len)).to_vec())),
        // Each piece of a transposed view would span nearly all of it, so it is downloaded once.
        _ => write(x.to_vec()),
    }
}
