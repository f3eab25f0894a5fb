//! The storage of a tile: its elements in row-major order, as they are in memory. A `Bool` is 0 or 1.

use crate::kernel::MAX_RANK;
use crate::{f8e4m3, f8e5m2};
use half::{bf16, f16};

/// A type that words can be viewed as.
///
/// # Safety
/// It has no padding, every bit pattern is a value, and its size and alignment divide 8.
pub(super) unsafe trait Lane: Copy + Default {}

macro_rules! lanes {
    ($($ty:ty),*) => {$(
        // SAFETY: these are plain numbers of 1, 2, 4 or 8 bytes.
        unsafe impl Lane for $ty {}
    )*};
}
lanes!(i8, i16, i32, i64, u8, u16, u32, u64, f8e4m3, f8e5m2, f16, bf16, f32, f64);

/// Evaluates an expression with `$ty` as the unsigned integer of this many bytes.
macro_rules! by_width {
    ($bytes:expr, $ty:ident => $body:expr) => {
        match $bytes {
            1 => {
                type $ty = u8;
                $body
            }
            2 => {
                type $ty = u16;
                $body
            }
            4 => {
                type $ty = u32;
                $body
            }
            _ => {
                type $ty = u64;
                $body
            }
        }
    };
}
pub(super) use by_width;

/// The first `len` elements in some words.
#[inline(always)]
pub(super) fn view<T: Lane>(words: &[u64], len: usize) -> &[T] {
    assert!(len <= words.len() * (8 / size_of::<T>()));
    // SAFETY: the words hold that many elements, and `Lane` vouches for the type.
    unsafe { std::slice::from_raw_parts(words.as_ptr().cast(), len) }
}

/// As [`view`], to write.
#[inline(always)]
pub(super) fn view_mut<T: Lane>(words: &mut [u64], len: usize) -> &mut [T] {
    assert!(len <= words.len() * (8 / size_of::<T>()));
    // SAFETY: as in `view`.
    unsafe { std::slice::from_raw_parts_mut(words.as_mut_ptr().cast(), len) }
}

/// The bits of one element.
#[allow(clippy::unnecessary_cast)]
pub(super) fn get_bits(words: &[u64], bytes: usize, at: usize) -> u64 {
    by_width!(bytes, T => view::<T>(words, at + 1)[at] as u64)
}

/// Sets the bits of one element.
pub(super) fn set_bits(words: &mut [u64], bytes: usize, at: usize, bits: u64) {
    by_width!(bytes, T => view_mut::<T>(words, at + 1)[at] = bits as T)
}

/// A buffer of elements of one size, which keeps its memory from one use to the next.
#[derive(Debug, Default)]
pub(super) struct Lanes {
    pub words: Vec<u64>,
    pub len: usize,
    pub bytes: usize,
}

/// A walk through a buffer: where it starts, and how far each axis moves it.
#[derive(Clone, Copy)]
pub(super) struct Walk {
    pub start: usize,
    pub steps: [usize; MAX_RANK],
}

impl Walk {
    /// Row-major order. A side of 1 moves nothing, so that it can be repeated.
    pub fn of(shape: &[usize]) -> Walk {
        let (mut steps, mut step) = ([0; MAX_RANK], 1);
        for (axis, &side) in shape.iter().enumerate().rev() {
            steps[axis] = if side == 1 { 0 } else { step };
            step *= side;
        }
        Walk { start: 0, steps }
    }

    /// The walk that starts `count` positions further along an axis.
    pub fn skip(self, axis: usize, count: usize) -> Walk {
        Walk { start: self.start + count * self.steps[axis], ..self }
    }

    /// Where it is at the element of `shape` that has this row-major position.
    pub fn at(&self, shape: &[usize], mut position: usize) -> usize {
        let mut at = self.start;
        for (axis, &side) in shape.iter().enumerate().rev() {
            at += position % side * self.steps[axis];
            position /= side;
        }
        at
    }
}

impl Lanes {
    /// Makes room for `len` elements, whose values are left over from earlier uses.
    pub fn resize(&mut self, bytes: usize, len: usize) {
        (self.bytes, self.len) = (bytes, len);
        let words = (bytes * len).div_ceil(8);
        if self.words.len() < words {
            self.words.resize(words, 0);
        }
    }

    #[inline(always)]
    pub fn view<T: Lane>(&self) -> &[T] {
        view(&self.words, self.len)
    }

    #[inline(always)]
    pub fn view_mut<T: Lane>(&mut self) -> &mut [T] {
        view_mut(&mut self.words, self.len)
    }

    pub fn get(&self, at: usize) -> u64 {
        get_bits(&self.words, self.bytes, at)
    }

    pub fn set(&mut self, at: usize, bits: u64) {
        set_bits(&mut self.words, self.bytes, at, bits);
    }

    /// Becomes `len` copies of one element.
    pub fn fill(&mut self, bytes: usize, len: usize, bits: u64) {
        self.resize(bytes, len);
        let word = bits * (u64::MAX / (u64::MAX >> (64 - 8 * bytes)));
        self.words[..(bytes * len).div_ceil(8)].fill(word);
    }

    /// Becomes a copy.
    pub fn assign(&mut self, from: &Lanes) {
        self.resize(from.bytes, from.len);
        let words = (from.bytes * from.len).div_ceil(8);
        self.words[..words].copy_from_slice(&from.words[..words]);
    }

    /// Becomes the tile of this shape that a walk through `from` finds.
    pub fn collect(&mut self, from: &Lanes, walk: Walk, shape: &[usize]) {
        let len = shape.iter().product();
        if from.len == 1 {
            return self.fill(from.bytes, len, from.get(0));
        }
        self.resize(from.bytes, len);
        self.copy(Walk::of(shape), from, walk, shape);
    }

    /// Copies a box of this shape from one walk to another.
    pub fn copy(&mut self, to: Walk, source: &Lanes, from: Walk, shape: &[usize]) {
        let (mut axes, mut rank) = ([Axis { side: 1, to: 1, from: 1 }; MAX_RANK], 0);
        for (axis, &side) in shape.iter().enumerate().filter(|(_, side)| **side != 1) {
            axes[rank] = Axis { side, to: to.steps[axis], from: from.steps[axis] };
            rank += 1;
        }
        let axes = &axes[..rank.max(1)];
        by_width!(self.bytes, T => {
            copy::<T>(&mut self.view_mut()[to.start..], &source.view()[from.start..], axes)
        })
    }
}

#[derive(Clone, Copy)]
struct Axis {
    side: usize,
    to: usize,
    from: usize,
}

fn copy<T: Lane>(to: &mut [T], from: &[T], axes: &[Axis]) {
    match *axes {
        [Axis { side, to: 1, from: 1 }] => to[..side].copy_from_slice(&from[..side]),
        [Axis { side, to: 1, from: 0 }] => to[..side].fill(from[0]),
        [axis] => (0..axis.side).for_each(|i| to[i * axis.to] = from[i * axis.from]),
        _ => (0..axes[0].side)
            .for_each(|i| copy(&mut to[i * axes[0].to..], &from[i * axes[0].from..], &axes[1..])),
    }
}
