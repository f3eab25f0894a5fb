//! Tensors in memory that something else owns.

use crate::error::fail;
use crate::memory::buffer::{ALIGN_BYTES, Buffer, Loan};
use crate::tensor::layout::Layout;
use crate::{Result, Stream};
use smallvec::SmallVec;
use std::marker::PhantomData;
use std::sync::Arc;
use tile_ir::{Element, MAX_RANK};

/// A tensor of rank `R` in memory that something else owns, for `'a`.
///
/// It passes to a kernel and gives views as an [`Array`](crate::Array) does, but cannot be part of a
/// graph. Writing to one that is read-only, or whose elements may share an address, is an error.
///
/// Dropping it waits for the kernels that use it, except on an [adopted](Stream::adopt) stream or if
/// its memory is cudarc's.
pub struct Borrowed<'a, T, const R: usize> {
    pub(crate) buffer: Arc<Buffer>,
    pub(crate) layout: Layout,
    element: PhantomData<&'a mut [T]>,
}

impl Stream {
    /// A tensor on this stream's device whose element 0 is at `first`. Strides count elements, and
    /// may be negative or 0.
    ///
    /// A launch fails if a tensor that it may write could overlap another of its arguments.
    ///
    /// # Safety
    /// Until the result is dropped and the work on it is done:
    ///
    /// - Every element is initialised memory of one allocation on this device, or on the host if this
    ///   is no GPU. With `writable` it may be written.
    /// - Nothing else writes an element while work on this tensor runs, or reads one that such work
    ///   writes. Tile orders only the work on this one `Borrowed`. On a GPU this goes for the memory
    ///   between the elements too.
    pub unsafe fn borrow_raw<'a, T: Element, const R: usize>(
        &self,
        first: *mut T,
        shape: [usize; R],
        strides: [isize; R],
        writable: bool,
    ) -> Result<Borrowed<'a, T, R>> {
        Borrowed::new(self, first, shape, strides, Loan { writable, may_alias: true })
    }
}

impl<T: Element, const R: usize> Borrowed<'_, T, R> {
    /// The memory must be as [`Stream::borrow_raw`] requires.
    pub(crate) fn new(
        stream: &Stream,
        first: *mut T,
        shape: [usize; R],
        strides: [isize; R],
        loan: Loan,
    ) -> Result<Self> {
        const { crate::tensor::array::assert_rank(R) };
        // SAFETY: the caller's promise.
        let (buffer, layout) =
            unsafe { borrow(stream, first as usize, size_of::<T>(), &shape, &strides, loan) }?;
        Ok(Borrowed::of(buffer, layout))
    }

    pub(crate) fn of(buffer: Arc<Buffer>, layout: Layout) -> Self {
        const { crate::tensor::array::assert_rank(R) };
        Borrowed { buffer, layout, element: PhantomData }
    }
}

/// A tensor of at most [`MAX_RANK`] axes, whose elements have `size` bytes.
///
/// # Safety
/// The memory is as [`Stream::borrow_raw`] requires.
pub(crate) unsafe fn borrow(
    stream: &Stream,
    first: usize,
    size: usize,
    shape: &[usize],
    strides: &[isize],
    mut loan: Loan,
) -> Result<(Arc<Buffer>, Layout)> {
    let dense = Layout::dense(shape, size);
    dense.check()?;
    let (mut layout, mut base) = (dense, 0);
    if !dense.is_empty() {
        if first == 0 || !first.is_multiple_of(size) {
            fail!(Argument, "the address {first:#x} is null, or not a multiple of {size} bytes");
        }
        // An axis of one position may have any stride.
        let strides =
            SmallVec::<[i64; MAX_RANK]>::from_iter((0..shape.len()).map(|axis| {
                match shape[axis] {
                    1 => dense.strides()[axis],
                    _ => strides[axis] as i64,
                }
            }));
        let reach = |sign: i64| {
            let axes =
                shape.iter().zip(strides.iter().copied()).filter(|axis| axis.1.signum() == sign);
            let steps = axes.map(|(&n, stride)| (n as u128 - 1) * stride.unsigned_abs() as u128);
            steps.fold(0, u128::saturating_add).saturating_mul(size as u128)
        };
        let (below, above) = (reach(-1), reach(1));
        if below > first as u128 || above.saturating_add(first as u128) >= isize::MAX as u128 {
            fail!(
                Argument,
                "the shape {shape:?} with strides {strides:?} leaves the address space"
            );
        }
        // Launch facts rely on every buffer's being aligned alike.
        base = (first - below as usize) / ALIGN_BYTES * ALIGN_BYTES;
        layout = Layout::of((first - base) / size, shape, &strides);
    }
    if loan.may_alias && loan.writable && layout.without_overlap().is_err() {
        loan.writable = false;
    }
    let buffer = Arc::new(Buffer::borrowed(stream, base as u64, loan, None));
    Ok((buffer, layout))
}
