//! Arrays, which own device memory.

use crate::buffer::Buffer;
use crate::layout::Layout;
use crate::transfer::{check_len, write_elements};
use crate::{Result, Stream};
use std::marker::PhantomData;
use std::sync::Arc;
use tile_ir::{Element, MAX_RANK};

/// A dense, row-major tensor of rank `R` that owns its memory on a device. The rank is at most 6.
///
/// Dropping an array waits for the kernels that use it.
pub struct Array<T, const R: usize> {
    pub(crate) buffer: Arc<Buffer>,
    pub(crate) layout: Layout,
    element: PhantomData<T>,
}

pub(crate) const fn assert_rank(rank: usize) {
    assert!(rank <= MAX_RANK, "a tensor has at most 6 axes");
}

fn dense<T, const R: usize>(shape: [usize; R]) -> Layout {
    const { assert_rank(R) };
    Layout::dense(&shape, size_of::<T>())
}

impl<T, const R: usize> Array<T, R> {
    fn new(buffer: impl Into<Arc<Buffer>>, layout: Layout) -> Self {
        Array { buffer: buffer.into(), layout, element: PhantomData }
    }
}

/// An array with a shape and no memory: enough to compile a kernel, and an error to launch one. It
/// counts as dense and aligned.
pub fn placeholder<T: Element, const R: usize>(shape: [usize; R]) -> Array<T, R> {
    Array::new(Buffer::placeholder(), dense::<T, R>(shape))
}

impl Stream {
    /// An array of zeros on this stream's device.
    pub fn zeros<T: Element, const R: usize>(&self, shape: [usize; R]) -> Result<Array<T, R>> {
        let layout = dense::<T, R>(shape);
        layout.check()?;
        Ok(Array::new(Buffer::zeroed(self, layout.len() * size_of::<T>())?, layout))
    }

    /// An array for intermediate results, whose elements are unspecified.
    ///
    /// Dropping it does not wait, and leaves its memory for a later call to take. The device keeps
    /// that memory until it runs short, or until [`release_scratch`](Self::release_scratch).
    pub fn scratch<T: Element, const R: usize>(&self, shape: [usize; R]) -> Result<Array<T, R>> {
        let layout = dense::<T, R>(shape);
        layout.check()?;
        Ok(Array::new(crate::scratch::take(self, layout.len() * size_of::<T>())?, layout))
    }

    /// Frees the memory that dropped [`scratch`](Self::scratch) arrays have left on this stream's
    /// device, and gives how many bytes that was.
    pub fn release_scratch(&self) -> usize {
        crate::scratch::release(self.id(), ..)
    }

    /// An array on this stream's device that holds a copy of `data`, which is in row-major order.
    pub fn upload<T: Element, const R: usize>(
        &self,
        data: &[T],
        shape: [usize; R],
    ) -> Result<Array<T, R>> {
        let layout = dense::<T, R>(shape);
        check_len(&layout, data.len())?;
        let array = Array::new(Buffer::allocate(self, size_of_val(data))?, layout);
        write_elements(&array.buffer, &array.layout, data)?;
        Ok(array)
    }
}
