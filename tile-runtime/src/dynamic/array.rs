//! Device memory whose element type and rank are values.

use crate::error::fail;
use crate::gradient::held::Held;
use crate::tensor::argument::{Sealed, Value};
use crate::tensor::copy::Run;
use crate::tensor::layout::Layout;
use crate::{Arg, Input, Output, Result, Shaped, ShapedMut, Stream, View, ViewMut};
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use tile_ir::{ElemType, Element, MAX_RANK};

/// Some elements of a shared allocation. A clone names the same ones, and any may be written, so rustc does
/// not keep a kernel's outputs apart from its inputs. Where they overlap, the values are unspecified.
#[derive(Clone)]
pub struct Array(pub(super) Held);

fn check_rank(shape: &[usize]) -> Result<()> {
    if shape.len() > MAX_RANK {
        fail!(Limit, "a tensor has at most {MAX_RANK} axes, and this has the shape {shape:?}");
    }
    Ok(())
}

impl Array {
    /// A dense array whose elements are unspecified.
    pub fn scratch(stream: &Stream, elem: ElemType, shape: &[usize]) -> Result<Array> {
        check_rank(shape)?;
        Held::new(stream, elem, shape).map(Array)
    }

    /// The type of its elements.
    pub fn elem(&self) -> ElemType {
        self.0.elem
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        self.0.layout.shape()
    }

    /// The distance between neighbours on each axis, in elements.
    pub fn strides(&self) -> &[i64] {
        self.0.layout.strides()
    }

    /// Any view within the span of this one, from the element `offset` places after its first.
    pub fn strided(&self, offset: i64, shape: &[usize], strides: &[i64]) -> Result<Array> {
        check_rank(shape)?;
        let (own, mut layout) = (&self.0.layout, Layout::dense(shape, self.elem().bytes()));
        layout.check()?;
        if !layout.is_empty() {
            let (first, span) = (own.offset as i128 + i128::from(offset), own.span());
            let reach =
                shape.iter().zip(strides).map(|(&len, &by)| (len as i128 - 1) * i128::from(by));
            let (back, on) =
                reach.fold((0, 0), |(back, on), it| (back + it.min(0), on + it.max(0)));
            if strides.len() != shape.len()
                || first + back < span.start as i128
                || first + on >= span.end as i128
            {
                fail!(
                    Argument,
                    "the shape {shape:?} with strides {strides:?} from {offset} is outside an array that has {own}"
                );
            }
            layout = Layout::of(first as usize, shape, strides);
        }
        Ok(Array(Held { layout, ..self.0.clone() }))
    }

    /// The same dense elements in another shape.
    pub fn reshape(&self, shape: &[usize]) -> Result<Array> {
        check_rank(shape)?;
        self.0.shaped(shape).map(Array)
    }

    /// Whether both name the same elements in the same order.
    pub fn is_same(&self, other: &Array) -> bool {
        Arc::ptr_eq(&self.0.buffer, &other.0.buffer) && self.0.layout.is_same(&other.0.layout)
    }

    /// Sets a dense array to zeros.
    pub fn clear(&self, stream: &Stream) -> Result<()> {
        self.0.clear(stream)
    }

    /// Copies one dense array to another of its type and length. A graph cannot capture that.
    pub fn copy_from(&self, stream: &Stream, source: &Array) -> Result<()> {
        let (to, from) = (&self.0.layout, &source.0.layout);
        let is_apart = !Arc::ptr_eq(&self.0.buffer, &source.0.buffer);
        if !(is_apart
            && to.is_dense()
            && from.is_dense()
            && to.len() == from.len()
            && self.elem() == source.elem())
        {
            fail!(
                Argument,
                "cannot copy {source:?} to {self:?}: they must be dense, alike and apart"
            );
        }
        crate::device::capture::refuse_in_capture("a copy")?;
        let bytes = self.elem().bytes();
        let run = |array: &'_ Array| (array.0.layout.offset * bytes, array.0.layout.len() * bytes);
        let ((from, len), (to, _)) = (run(source), run(self));
        stream.transfer(
            Run::within::<u8>(&source.0.buffer, from, len),
            Run::within::<u8>(&self.0.buffer, to, len),
        )
    }

    /// The same elements with their type, which must be `T`.
    pub fn typed<T: Element>(&self) -> Result<Typed<T>> {
        if self.elem() != T::TYPE {
            fail!(Argument, "expected elements of {}, and found {}", T::TYPE, self.elem());
        }
        Ok(Typed(self.clone(), PhantomData))
    }

    /// An ordinary array, if this one is dense and has that type and rank, and nothing shares its memory.
    /// Otherwise it comes back.
    pub fn into_array<T: Element, const R: usize>(self) -> Result<crate::Array<T, R>, Box<Array>> {
        let Held { buffer, layout, elem } = &self.0;
        let is_alone = Arc::strong_count(buffer) == 1 && layout.offset == 0;
        if is_alone && layout.is_dense() && (*elem, layout.shape().len()) == (T::TYPE, R) {
            let layout = Layout::dense(layout.shape(), elem.bytes());
            return Ok(crate::Array::new(self.0.buffer, layout));
        }
        Err(Box::new(self))
    }

    /// The device that holds it. A placeholder has none.
    pub fn device(&self) -> Result<crate::Device> {
        match self.0.buffer.device() {
            Some(id) => crate::Device::open(&id.to_string()),
            None => fail!(Argument, "a placeholder holds no memory"),
        }
    }
}

impl<T: Element, const R: usize> From<crate::Array<T, R>> for Array {
    fn from(array: crate::Array<T, R>) -> Array {
        Array(Held { buffer: array.buffer, layout: array.layout, elem: T::TYPE })
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{:?}", self.elem(), self.shape())
    }
}

/// An [`Array`] of `T`. A kernel takes a reference to it for a tensor of any rank, and its launch checks that.
pub struct Typed<T>(Array, PhantomData<T>);

/// Which [`Typed`] a launch was given. It holds while that stays where it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle(usize);

impl Handle {
    pub(super) fn of(layout: &Layout) -> Handle {
        Handle(std::ptr::from_ref(layout).addr())
    }
}

impl<T: Element> Typed<T> {
    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    /// What tells it from its equals among a launch's arguments.
    pub fn handle(&self) -> Handle {
        Handle::of(&self.0.0.layout)
    }

    fn ranked(&self, rank: usize) -> Result<&Held> {
        if self.shape().len() != rank {
            fail!(Argument, "expected {rank} axes, and found the shape {:?}", self.shape());
        }
        Ok(&self.0.0)
    }

    /// A view of it, if it has that rank.
    pub fn view<const R: usize>(&self) -> Result<View<'_, T, R>> {
        self.ranked(R).map(|held| View::new(&held.buffer, held.layout))
    }

    /// The same, for writing.
    pub fn view_mut<const R: usize>(&mut self) -> Result<ViewMut<'_, T, R>> {
        self.ranked(R).map(|held| ViewMut::new(&held.buffer, held.layout))
    }

    fn arg(&self, elem: ElemType, mutable: bool) -> Arg<'_> {
        Arg(Value::Tensor { buffer: &self.0.0.buffer, layout: &self.0.0.layout, elem, mutable })
    }
}

impl<T: Element> Sealed for Typed<T> {
    fn read(&self, elem: ElemType) -> Arg<'_> {
        self.arg(elem, false)
    }

    fn written(&mut self, elem: ElemType) -> Arg<'_> {
        self.arg(elem, true)
    }
}

impl<T: Element> Input<T> for Typed<T> {}
impl<T: Element> Output<T> for Typed<T> {}
impl<T: Element, const R: usize> Shaped<T, R> for Typed<T> {}
impl<T: Element, const R: usize> ShapedMut<T, R> for Typed<T> {}
