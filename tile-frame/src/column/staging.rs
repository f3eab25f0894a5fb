//! Copies through pinned memory.
//!
//! The driver's own copy of ordinary memory waits, and uses one core. Here all cores fill a piece of an upload while the
//! last is on its way.

use arrow_buffer::{ArrowNativeType, Buffer};
use rayon::prelude::*;
use std::any::Any;
use std::sync::{Mutex, PoisonError};
use tile::{Array, Device, Elem, Result, Stream, dynamic};

/// The rows that a core takes at a time.
pub const CHUNK: usize = 1 << 15;
/// The rows of one copy.
const PIECE: usize = 64 * CHUNK;

/// A download of up to so many elements is only queued, so that those of a small result share one wait.
const SMALL: usize = 1024;

/// Pinning is slow, so buffers are kept, each with its device.
static IDLE: Mutex<Vec<(Device, Box<dyn Any + Send>)>> = Mutex::new(Vec::new());

/// An idle one, or else a new one.
fn take<B: Any + Send>(dev: &Device, make: impl FnOnce() -> Result<B>) -> Result<(Device, Box<B>)> {
    let (device, mut idle) = (dev.clone(), IDLE.lock().unwrap_or_else(PoisonError::into_inner));
    let buffer = match idle.iter().position(|it| it.0 == device && it.1.is::<B>()) {
        Some(at) => idle.swap_remove(at).1.downcast().expect("it has that type"),
        None => Box::new(make()?),
    };
    Ok((device, buffer))
}

fn keep(device: Device, buffer: Box<dyn Any + Send>) {
    IDLE.lock().unwrap_or_else(PoisonError::into_inner).push((device, buffer));
}

/// It waits for a copy, and gives its bytes.
pub type Download = Box<dyn FnOnce() -> Result<Buffer>>;

pub fn download<T: Elem + ArrowNativeType>(
    dev: &Device,
    array: &dynamic::Array,
) -> Result<Download> {
    let len = array.shape().iter().product();
    let array = array.reshape(&[len])?.typed::<T>()?;
    if !(1..=SMALL).contains(&len) {
        return Ok(Box::new(move || array.view::<1>()?.to_vec().map(Buffer::from_vec)));
    }
    let (device, mut buffer) = take(dev, || dev.pinned::<T>(SMALL))?;
    dev.download_async(&array.view::<1>()?, &mut buffer, 0)?;
    Ok(Box::new(move || {
        let bytes = Buffer::from_slice_ref(&buffer.as_slice()?[..len]);
        keep(device, buffer);
        Ok(bytes)
    }))
}

/// A device, and the stream whose work a small upload waits for.
#[derive(Clone, Copy)]
pub struct Link<'a>(pub &'a Device, pub &'a Stream);

impl Link<'_> {
    /// `fill` writes a chunk of the elements, and gets the position of its first.
    pub fn upload<T: Elem + Default>(
        self,
        len: usize,
        fill: impl Fn(usize, &mut [T]) + Sync,
    ) -> Result<Array<T, 1>> {
        let Link(dev, stream) = self;
        let fill = |first: usize, piece: &mut [T]| {
            piece
                .par_chunks_mut(CHUNK)
                .enumerate()
                .for_each(|(at, chunk)| fill(first + at * CHUNK, chunk));
        };
        if len < PIECE / 4 || dev.gpu_info().is_none() {
            let mut values = vec![T::default(); len];
            fill(0, &mut values);
            return stream.upload(&values, [len]);
        }
        // Two buffers take turns. Each has a stream, so that waiting for one is not waiting for the other.
        let stage = || Result::<_>::Ok((dev.pinned::<T>(PIECE)?, dev.stream()?));
        let (device, mut stages) = take(dev, || Ok([stage()?, stage()?]))?;
        let mut array = stream.scratch([len])?;
        for first in (0..len).step_by(PIECE) {
            let ((buffer, stream), end) = (&mut stages[first / PIECE % 2], len.min(first + PIECE));
            fill(first, &mut buffer.as_mut_slice()?[..end - first]);
            stream.upload_async(buffer, 0, &mut array.slice_mut(first..end))?;
        }
        keep(device, stages);
        Ok(array)
    }
}
