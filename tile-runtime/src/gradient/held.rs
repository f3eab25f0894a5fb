//! Tensors that are kept or made for a gradient, apart from any borrow and any type.

use crate::error::fail;
use crate::launch::graph;
use crate::memory::buffer::{ALIGN_BYTES, Buffer};
use crate::memory::pool;
use crate::tensor::argument::Value;
use crate::tensor::layout::Layout;
use crate::{Arg, Result, Stream};
use std::sync::Arc;
use tile_ir::ElemType;

/// The elements of its layout lie in its buffer.
#[derive(Clone)]
pub struct Held {
    pub(crate) buffer: Arc<Buffer>,
    pub(crate) layout: Layout,
    pub(crate) elem: ElemType,
}

impl Held {
    pub(crate) fn of(arg: &Arg) -> Option<Held> {
        let Value::Tensor { buffer, layout, elem, .. } = arg.0 else { return None };
        Some(Held { buffer: buffer.clone(), layout: *layout, elem })
    }

    /// A dense tensor that holds anything.
    pub(crate) fn new(stream: &Stream, elem: ElemType, shape: &[usize]) -> Result<Held> {
        let layout = Layout::dense(shape, elem.bytes());
        layout.check()?;
        Ok(Held {
            buffer: Arc::new(pool::take(stream, layout.len() * elem.bytes())?),
            layout,
            elem,
        })
    }

    pub(crate) fn placeholder(elem: ElemType, shape: &[usize]) -> Held {
        Held {
            buffer: Arc::new(Buffer::placeholder()),
            layout: Layout::dense(shape, elem.bytes()),
            elem,
        }
    }

    pub(crate) fn arg(&self, mutable: bool) -> Arg<'_> {
        Arg(Value::Tensor { buffer: &self.buffer, layout: &self.layout, elem: self.elem, mutable })
    }

    /// The same elements in a shape of the same size.
    pub(crate) fn shaped(&self, shape: &[usize]) -> Result<Held> {
        if self.layout.shape() == shape {
            return Ok(self.clone());
        }
        let mut layout = Layout::dense(shape, self.elem.bytes());
        layout.offset = self.layout.offset;
        if !self.layout.is_dense() || layout.len() != self.layout.len() {
            fail!(
                Argument,
                "expected a contiguous tensor of shape {shape:?}, and found {}",
                self.layout
            );
        }
        Ok(Held { layout, ..self.clone() })
    }

    /// A dense tensor within a line of bytes.
    pub(crate) fn part(&self, start_bytes: usize, elem: ElemType, shape: &[usize]) -> Result<Held> {
        let (mut layout, first) =
            (Layout::dense(shape, elem.bytes()), self.layout.offset + start_bytes);
        let fits = start_bytes + layout.len() * elem.bytes() <= self.layout.len()
            && first.is_multiple_of(elem.bytes());
        if self.elem != ElemType::U8 || !self.layout.is_dense() || !fits {
            fail!(
                Argument,
                "the memory for the gradient is too small or misaligned: it has {}",
                self.layout
            );
        }
        layout.offset = first / elem.bytes();
        Ok(Held { buffer: self.buffer.clone(), layout, elem })
    }

    pub(crate) fn clear(&self, stream: &Stream) -> Result<()> {
        let (span, size) = (self.layout.span(), self.elem.bytes());
        self.buffer.check_writable()?;
        if span.len() != self.layout.len() || self.buffer.device() != Some(stream.id()) {
            fail!(
                Argument,
                "a new tensor must have no gaps and be on {}, and this has {}",
                stream.id(),
                self.layout
            );
        }
        // SAFETY: these bytes are exactly its elements, which are on this device and may be written.
        unsafe { graph::clear(stream, &self.buffer, span.start * size..span.end * size) }
    }
}

/// Where each of some dense tensors starts in one line of bytes, and how long that is.
pub(crate) fn pack(
    tensors: impl Iterator<Item = (ElemType, Vec<usize>)>,
) -> Result<(Vec<usize>, usize)> {
    let (mut starts, mut end) = (Vec::new(), 0usize);
    for (elem, shape) in tensors {
        let layout = Layout::dense(&shape, elem.bytes());
        layout.check()?;
        starts.push(end);
        end = end.saturating_add((layout.len() * elem.bytes()).next_multiple_of(ALIGN_BYTES));
    }
    Ok((starts, end))
}
