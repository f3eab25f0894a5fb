//! Arrays, which own device memory.

use crate::error::fail;
use crate::memory::buffer::Buffer;
use crate::memory::new_arrays::{self, NewArray};
use crate::memory::pool;
use crate::tensor::layout::Layout;
use crate::tensor::transfer::{check_len, write_elements};
use crate::{Result, Stream};
use std::marker::PhantomData;
use std::sync::Arc;
use tile_ir::{Element, MAX_RANK};

/// A dense, row-major tensor of rank `R` that owns its memory on a device. The rank is at most 6.
///
/// Dropping an array does not wait for its kernels. A GPU keeps its memory for a later array: see
/// [`Stream::release_memory`].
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
    pub(crate) fn new(buffer: impl Into<Arc<Buffer>>, layout: Layout) -> Self {
        Array { buffer: buffer.into(), layout, element: PhantomData }
    }

    /// Lets a graph that is being captured restore its contents at each replay.
    fn noted(self, is_zero: bool) -> Self {
        let bytes = self.layout.len() * size_of::<T>();
        new_arrays::note(|| NewArray { buffer: self.buffer.clone(), bytes, is_zero });
        self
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
        let buffer = Buffer::cleared(self, layout.len() * size_of::<T>(), pool::take)?;
        Ok(Array::new(buffer, layout).noted(true))
    }

    /// An array whose elements are unspecified, for results that will be written in full.
    pub fn scratch<T: Element, const R: usize>(&self, shape: [usize; R]) -> Result<Array<T, R>> {
        let layout = dense::<T, R>(shape);
        layout.check()?;
        Ok(Array::new(pool::take(self, layout.len() * size_of::<T>())?, layout))
    }

    /// Frees the memory that this stream's device has kept from dropped arrays, and gives how many
    /// bytes that was. It waits for their kernels. Tile does this itself when it runs short, so call
    /// it only to make room for another library or process.
    pub fn release_memory(&self) -> usize {
        pool::release(self.id())
    }

    /// An array on this stream's device that holds a copy of `data`, which is in row-major order.
    pub fn upload<T: Element, const R: usize>(
        &self,
        data: &[T],
        shape: [usize; R],
    ) -> Result<Array<T, R>> {
        let layout = dense::<T, R>(shape);
        check_len(&layout, data.len())?;
        if self.queue().map_or(Ok(false), |queue| queue.is_captured())? {
            fail!(Capture, "`upload` cannot be part of another library's graph: do it before");
        }
        let get = if self.queue().is_some() { pool::take } else { Buffer::allocate };
        let array = Array::new(get(self, size_of_val(data))?, layout);
        write_elements(&array.buffer, &array.layout, data)?;
        Ok(array.noted(false))
    }
}
