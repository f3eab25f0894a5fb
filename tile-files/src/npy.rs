//! NumPy's format for one array.

use crate::{Stored, replace, unreadable, unwritable};
use npyz::{DType, Endianness, NpyHeader, WriteOptions, WriterBuilder};
use std::io::{self, ErrorKind::UnexpectedEof};
use std::path::Path;
use tile::Result;
use tile::argument::Ranked;
use tile::prelude::*;
use tile_kernels::array::copy;

/// Whether the numbers on a file's first line multiply within 64 bits, which npyz takes for granted.
fn is_countable(file: &[u8]) -> bool {
    let header = file.get(10..).unwrap_or_default().split(|&byte| byte == b'}').next();
    let header = String::from_utf8_lossy(header.unwrap_or_default());
    let mut numbers = header.split(|c: char| !c.is_ascii_digit()).filter(|text| !text.is_empty());
    numbers.try_fold(1u64, |all, text| all.checked_mul(text.parse::<u64>().ok()?.max(1))).is_some()
}

/// The elements' bytes with the lowest first, the shape, and whether the first axis is the fastest.
fn parse(
    mut file: Vec<u8>,
    (name, npy, _): (&str, Option<&str>, &str),
    (size, rank): (usize, usize),
) -> Result<(Vec<u8>, Vec<usize>, bool), String> {
    if file.starts_with(b"\x93NUMPY") && !is_countable(&file) {
        return Err("its shape has 2^64 bytes or more".into());
    }
    let mut data = &file[..];
    let header = NpyHeader::from_reader(&mut data).map_err(|error| match error.kind() {
        UnexpectedEof => "it is cut off within its header".into(),
        _ => format!("it is not a .npy file: {error}"),
    })?;
    let (shape, start) = (header.shape(), file.len() - data.len());
    let is_big = match header.dtype() {
        DType::Plain(found) if npy == found.to_string().get(1..) => {
            found.endianness() == Endianness::Big
        }
        found => return Err(format!("it holds {}, not `{name}`", found.descr())),
    };
    if shape.len() != rank {
        return Err(format!("it has the shape {shape:?}, and rank {rank} was asked for"));
    }
    let wanted = u128::from(header.len()) * size as u128;
    if (data.len() as u128) < wanted {
        let found = data.len();
        return Err(format!(
            "it is cut off: the shape {shape:?} takes {wanted} bytes, and it has {found}"
        ));
    }
    file.drain(..start);
    file.truncate(wanted as usize);
    if is_big {
        file.chunks_exact_mut(size).for_each(<[u8]>::reverse);
    }
    let shape = shape.iter().map(|&extent| extent as usize).collect();
    Ok((file, shape, header.order() == npyz::Order::Fortran))
}

/// The array in a `.npy` file, which may be in Fortran's order and in either byte order.
pub fn read_npy<T: Stored, const R: usize>(
    stream: &Stream,
    path: impl AsRef<Path>,
) -> Result<Array<T, R>> {
    let path = path.as_ref();
    let file = std::fs::read(path).map_err(|error| unreadable(path, error))?;
    let (bytes, shape, is_fortran) =
        parse(file, T::NAMES, (size_of::<T>(), R)).map_err(|cause| unreadable(path, cause))?;
    let (elements, shape) = (T::decode(&bytes), std::array::from_fn(|axis| shape[axis]));
    if !is_fortran || R < 2 {
        return stream.upload(&elements, shape);
    }
    let reversed: [usize; R] = std::array::from_fn(|axis| R - 1 - axis);
    let transposed = stream.upload(&elements, reversed.map(|axis| shape[axis]))?;
    let mut array = stream.zeros(shape)?;
    copy(stream, &transposed.permute(reversed), &mut array).map(|()| array)
}

fn header((name, npy, _): (&str, Option<&str>, &str), shape: &[u64]) -> io::Result<Vec<u8>> {
    let remedy =
        || io::Error::other(format!("NumPy has no `{name}`: cast it, or write safetensors"));
    let dtype = format!("<{}", npy.ok_or_else(remedy)?).parse().map_err(io::Error::other)?;
    let options = WriteOptions::new_header_only().dtype(DType::Plain(dtype)).shape(shape);
    options.writer(Vec::new()).write_header_only()
}

/// Writes an array or a view as a `.npy` file, in row-major order.
pub fn write_npy<T: Stored, const R: usize>(
    x: &impl Ranked<T, R>,
    path: impl AsRef<Path>,
) -> Result<()> {
    let (x, path) = (x.as_view(), path.as_ref());
    let shape = x.shape().map(|extent| extent as u64);
    let mut file = header(T::NAMES, &shape).map_err(|error| unwritable(path, error))?;
    T::encode(&x.to_vec()?, &mut file);
    replace(path, &file)
}
