//! The typed array. Each method checks its arguments, and makes nodes.

mod axes;
mod convolution;
mod creation;
mod indexing;
mod math;
mod operators;
mod order;
mod reductions;
mod views;

pub use axes::{Axes, Keep, axis};
pub use creation::Seed;
pub use operators::Operand;
pub use views::{concat, stack};

use crate::graph::{Node, Op, Stored, here};
use crate::run;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use tile::dynamic::{self, Typed, type_of};
use tile::prelude::{Elem, Float};
use tile::{Device, Error, ErrorKind, Result};
use tile_kernels::Item;

/// An array of any rank that never changes, and is computed when its elements are needed. A clone costs nothing.
///
/// No operation fails by itself. A mistake gives an array without a shape, as does all that is made from it, and
/// whatever asks for its elements gets the error with the line of the mistake.
pub struct Array<T>(Node, PhantomData<fn() -> T>);

/// `f32` and `f64`: the types of complex numbers and of linear algebra.
pub trait Real: Float<Acc = Self> + Item<Wide = Self> + tile::bounds::Accumulates<Self> {}

impl Real for f32 {}
impl Real for f64 {}

impl<T> Clone for Array<T> {
    fn clone(&self) -> Self {
        Array(self.0.clone(), PhantomData)
    }
}

/// The elements of an [`Array`], for kernels to read: pass `&*lent`, or a [view](Typed::view) of it.
pub struct Lent<T>(Typed<T>);

impl<T> Deref for Lent<T> {
    type Target = Typed<T>;
    fn deref(&self) -> &Typed<T> {
        &self.0
    }
}

/// Takes the memory, with no copy.
impl<T: Elem, const R: usize> From<tile::Array<T, R>> for Array<T> {
    fn from(array: tile::Array<T, R>) -> Self {
        let (shape, len, array) = (array.shape(), array.len(), dynamic::Array::from(array));
        let stored = array
            .device()
            .and_then(|dev| Ok(Node::stored(Stored::new(array.reshape(&[len])?), &shape, &dev)));
        Array::of(stored.unwrap_or_else(Node::failed))
    }
}

impl<T: Elem> Array<T> {
    pub(crate) fn of(node: Node) -> Self {
        Array(run::bounded(node), PhantomData)
    }

    /// This also gives the caller's line to the nodes that follow.
    #[track_caller]
    pub(crate) fn node(&self) -> &Node {
        here();
        &self.0
    }

    /// What `build` makes of its node, unless that has failed.
    #[track_caller]
    pub(crate) fn then<U: Elem>(
        &self,
        build: impl FnOnce(&Node) -> Result<Node, String>,
    ) -> Array<U> {
        let node = self.node();
        Array::of(Node::checked([node], || build(node)))
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    /// How many axes it has.
    pub fn ndim(&self) -> usize {
        self.0.rank()
    }

    /// How many elements it has.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Where it is computed. It fails if the array stems from a mistake, and computes nothing.
    pub fn device(&self) -> Result<&Device> {
        let error = || {
            self.0
                .error()
                .cloned()
                .unwrap_or_else(|| Error::new(ErrorKind::Internal, "an array has no device"))
        };
        self.0.device().ok_or_else(error)
    }

    /// Computes it, and keeps its elements. On a GPU it returns once that is queued.
    pub fn eval(&self) -> Result<&Self> {
        run::evaluate(std::slice::from_ref(&self.0)).map(|()| self)
    }

    /// The kernels that would compute it, and why each is apart from the others.
    pub fn explain(&self) -> Result<String> {
        run::explain(std::slice::from_ref(&self.0))
    }

    fn stored(&self) -> Result<Arc<Stored>> {
        self.eval()?
            .0
            .value()
            .ok_or_else(|| Error::new(ErrorKind::Internal, "an array was not computed"))
    }

    /// Its elements, in row-major order.
    pub fn to_vec(&self) -> Result<Vec<T>> {
        self.stored()?.array.typed::<T>()?.view::<1>()?.to_vec()
    }

    /// Its one element.
    #[track_caller]
    pub fn item(&self) -> Result<T> {
        let one = self.then::<T>(|x| {
            if x.len() == 1 {
                Ok(x.clone())
            } else {
                Err(format!("`item` takes one element, and the shape is {:?}", x.shape()))
            }
        });
        Ok(one.to_vec()?[0])
    }

    /// Computes it, and lends its elements to kernels with no copy.
    pub fn lend(&self) -> Result<Lent<T>> {
        let stored = self.stored()?;
        stored.is_lent.store(true, Relaxed);
        stored.array.reshape(self.shape())?.typed().map(Lent)
    }

    /// An array that kernels can write. It is a copy only if something else holds these elements.
    #[track_caller]
    pub fn into_tile<const R: usize>(self) -> Result<tile::Array<T, R>> {
        let ranked = self.then::<T>(|x| {
            if x.rank() == R {
                Ok(x.clone())
            } else {
                Err(format!("expected {R} axes, and the shape is {:?}", x.shape()))
            }
        });
        let (dev, array) =
            (ranked.device()?.clone(), ranked.stored()?.array.reshape(ranked.shape())?);
        drop((self, ranked));
        array.into_array().or_else(|shared| {
            let copy = dynamic::Array::scratch(&dev, type_of::<T>(), shared.shape())?;
            copy.copy_from(&dev, &shared)?;
            copy.into_array().map_err(|_| Error::new(ErrorKind::Internal, "a new array is shared"))
        })
    }

    /// The same values, which count as constants in a gradient.
    #[track_caller]
    pub fn stop_gradient(&self) -> Self {
        Array::of(self.node().marked(Op::Stop, None))
    }
}

/// Prints the elements as NumPy does, or the error. That computes them.
impl<T: Elem + fmt::Display> fmt::Display for Array<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let printed = self.stored().and_then(|stored| {
            let typed = stored.array.reshape(self.shape())?.typed::<T>()?;
            Ok(match self.ndim() {
                0 => typed.view::<0>()?.fmt(f),
                1 => typed.view::<1>()?.fmt(f),
                2 => typed.view::<2>()?.fmt(f),
                3 => typed.view::<3>()?.fmt(f),
                4 => typed.view::<4>()?.fmt(f),
                5 => typed.view::<5>()?.fmt(f),
                _ => typed.view::<6>()?.fmt(f),
            })
        });
        printed.unwrap_or_else(|error| write!(f, "<unreadable: {error}>"))
    }
}

/// Shows its type, its shape and its device, and computes nothing.
impl<T: Elem> fmt::Debug for Array<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.device() {
            Ok(dev) => write!(f, "Array({}{:?} on {dev})", type_of::<T>(), self.shape()),
            Err(error) => write!(f, "Array({error})"),
        }
    }
}
