//! Kernels that a program puts together while it runs, as a library of fused array expressions does.
//!
//! Element types, ranks, sizes and the number of parameters are values here, so a mistake in them is an error of
//! the launch and not of rustc. No element is [absent](crate::Span): past the end of an axis a load gives zero,
//! and a reduction needs a mask.
//!
//! ```
//! use tile::dynamic::{self, Argument, BinaryOp, Dim, ElemType::F32, Param, Signature, AnyTile};
//!
//! // The sum of any number of vectors.
//! let count = 3;
//! let mut params = vec![Param::Input(F32, vec![0]); count];
//! params.push(Param::Output(F32, vec![0]));
//! let kernel = dynamic::kernel("sum", Signature { dims: 1, params, warps: 4, stages: 1 }, move || {
//!     let at = [Dim(0).program_start(256, 0).binary(BinaryOp::Add, AnyTile::arange(256))];
//!     let terms = (0..count).map(|param| AnyTile::load(param, &at));
//!     terms.reduce(|a, b| a.binary(BinaryOp::Add, b)).unwrap().store(count, &at);
//! })?;
//!
//! let dev = tile::Device::best()?;
//! let x = dynamic::Array::from(dev.upload(&[1.0f32, 2.0], [2])?);
//! let sum = dynamic::Array::scratch(&dev, F32, &[2])?;
//! kernel.call(&[&x, &x, &x, &sum].map(|it| Argument::Tensor(it.clone())), &[2])?.launch(&dev)?;
//! assert_eq!(sum.typed::<f32>()?.view::<1>()?.to_vec()?, [3.0, 6.0]);
//! # Ok::<(), tile::Error>(())
//! ```

use crate::elem::Elem;
use crate::flow::steps::Steps;
use crate::flow::value::{Parts, Value};
use crate::tensor::{Flat, Tensor, tensor_param};
use crate::tile::Scalar;
use crate::trace::{self, Raw};
use std::any::TypeId;
use std::hash::{Hash, Hasher};
use std::marker::PhantomData;
use std::sync::Arc;
use tile_ir::{Op, Ordering, Precision, TensorId};

pub use tile_ir::{AtomicOp, BinaryOp, CompareOp, Constant, ElemType, MathOp, UnaryOp};
pub use tile_runtime::dynamic::*;

/// A kernel whose body is traced when a launch first needs it.
pub fn kernel(
    name: &str,
    signature: Signature,
    body: impl Fn() + Send + Sync + 'static,
) -> crate::Result<Kernel> {
    Kernel::traced_by(
        name,
        signature,
        Box::new(move |request| trace::trace_closure(request, &body)),
    )
}

type Body = dyn Fn(&[AnyTile]) -> AnyTile + Send + Sync;

/// A function of scalars for [`AnyTile::map`], which can be part of the key under which a kernel is kept.
#[derive(Clone)]
pub struct Function {
    /// Its type. It captures nothing, so that says all that it does.
    pub id: TypeId,
    /// What traces it.
    pub body: Arc<Body>,
}

impl PartialEq for Function {
    fn eq(&self, other: &Function) -> bool {
        self.id == other.id
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

/// The value that stands for an element type.
pub fn type_of<T: Elem>() -> ElemType {
    T::TYPE
}

/// The tensor of one axis at this position among the kernel's parameters, for code that takes a slice of `T`.
#[track_caller]
pub fn slice<T: Elem>(param: usize) -> Tensor<T, Flat> {
    trace::here();
    let is_such = trace::with(|trace| match trace.request.arguments.get(param) {
        Some(&tile_ir::Argument::Tensor(id)) => {
            let tensor = &trace.request.signature.tensors[id];
            (tensor.elem, tensor.axes.len()) == (T::TYPE, 1)
        }
        _ => false,
    });
    if !is_such {
        trace::fail(format!("parameter {param} is not a tensor of {} with one axis", T::TYPE));
    }
    tensor_param(param)
}

/// One of a kernel's extents, by its number.
#[derive(Clone, Copy, Debug)]
pub struct Dim(pub usize);

impl Dim {
    fn checked(self) -> usize {
        if self.0 >= trace::with(|trace| trace.request.generics.len()) {
            trace::fail(format!("the kernel has no extent {}", self.0));
        }
        self.0
    }

    /// The extent.
    #[track_caller]
    pub fn len(self) -> AnyTile {
        AnyTile::new(crate::dim::extent(self.checked()))
    }

    /// Runs one program for each `tile` positions along an axis of the grid, and gives this program's first.
    #[track_caller]
    pub fn program_start(self, tile: usize, axis: usize) -> AnyTile {
        trace::here();
        AnyTile::new(crate::dim::program_start(self.checked(), tile, axis))
    }

    /// A run-time loop over the first of each `tile` positions, for a `for` in a [`func`](crate::func).
    #[track_caller]
    pub fn starts(self, tile: usize) -> Steps<AnyTile> {
        Steps::new(Raw::index(0), self.len().0, crate::dim::nonzero(tile), AnyTile::new)
    }
}

/// A [`Tile`](crate::Tile) of any type and shape. Operands broadcast as they do there.
#[derive(Clone, Copy)]
pub struct AnyTile(Raw, PhantomData<*const ()>);

#[diagnostic::do_not_recommend]
impl Value for AnyTile {
    fn visit(&mut self, parts: &mut Parts<'_>) {
        (parts.device)(&mut self.0);
    }
}

impl<T, S> From<crate::Tile<T, S>> for AnyTile {
    fn from(tile: crate::Tile<T, S>) -> AnyTile {
        AnyTile::new(tile.0)
    }
}

fn raws(tiles: &[AnyTile]) -> Vec<Raw> {
    tiles.iter().map(|tile| tile.0).collect()
}

fn argument(param: usize) -> Option<tile_ir::Argument> {
    trace::with(|trace| trace.request.arguments.get(param).copied())
}

/// The tensor, and the operands of an access to it.
fn access(
    param: usize,
    indices: &[AnyTile],
    mask: Raw,
    value: impl FnOnce(ElemType) -> Raw,
) -> (TensorId, Vec<Raw>) {
    let Some(tile_ir::Argument::Tensor(id)) = argument(param) else {
        trace::fail(format!("parameter {param} is not a tensor"));
    };
    let value = value(trace::with(|trace| trace.request.signature.tensors[id].elem));
    (id, Raw::align(&[raws(indices), vec![mask, value]].concat()))
}

impl AnyTile {
    fn new(raw: Raw) -> AnyTile {
        AnyTile(raw, PhantomData)
    }

    #[track_caller]
    fn op(op: Op, args: &[AnyTile]) -> AnyTile {
        trace::here();
        AnyTile::new(Raw::elementwise(op, &raws(args)))
    }

    /// A scalar.
    #[track_caller]
    pub fn constant(value: Constant) -> AnyTile {
        AnyTile::op(Op::Const(value), &[])
    }

    /// `0..len`, as `i64`.
    #[track_caller]
    pub fn arange(len: usize) -> AnyTile {
        AnyTile::op(Op::Arange(len), &[])
    }

    /// The scalar at this position among the kernel's parameters.
    #[track_caller]
    pub fn param(param: usize) -> AnyTile {
        let Some(tile_ir::Argument::Scalar(id)) = argument(param) else {
            trace::fail(format!("parameter {param} is not a scalar"));
        };
        AnyTile::op(Op::Param(id), &[])
    }

    /// The elements of the tensor at this position among them. It takes an `i64` index for each axis, and
    /// those broadcast against each other.
    #[track_caller]
    pub fn load(param: usize, indices: &[AnyTile]) -> AnyTile {
        trace::here();
        let (tensor, operands) =
            access(param, indices, Raw::int(ElemType::Bool, 1), |elem| Raw::int(elem, 0));
        AnyTile::new(Raw::op(Op::Load(tensor), &operands))
    }

    /// Writes it to such elements.
    #[track_caller]
    pub fn store(self, param: usize, indices: &[AnyTile]) {
        trace::here();
        let (tensor, operands) = access(param, indices, Raw::int(ElemType::Bool, 1), |_| self.0);
        Raw::effect(Op::Store(tensor), &operands);
    }

    /// Applies a relaxed atomic of one operand to them where a mask holds, and gives their old values.
    #[track_caller]
    pub fn atomic(self, op: AtomicOp, param: usize, indices: &[AnyTile], mask: AnyTile) -> AnyTile {
        trace::here();
        if op.arity() != 1 || op == AtomicOp::Store {
            trace::fail(format!("the atomic `{}` does not take one value and give one", op.name()));
        }
        let (tensor, operands) = access(param, indices, mask.0, |_| self.0);
        AnyTile::new(Raw::op(Op::Atomic { tensor, op, ordering: Ordering::Relaxed }, &operands))
    }

    /// The type of its elements.
    pub fn elem(self) -> ElemType {
        self.0.elem()
    }

    /// Its size along each axis.
    pub fn shape(self) -> Vec<usize> {
        self.0.shape()
    }

    /// The same scalar with its type, for code that is written on those.
    #[track_caller]
    pub fn scalar<T: Elem>(self) -> Scalar<T> {
        trace::here();
        if self.elem() != T::TYPE || !self.shape().is_empty() {
            trace::fail(format!("expected a scalar of {}, and found {}", T::TYPE, self.0.ty()));
        }
        Scalar::new(self.0)
    }

    /// An exact operation on each element.
    #[track_caller]
    pub fn unary(self, op: UnaryOp) -> AnyTile {
        AnyTile::op(Op::Unary(op), &[self])
    }

    /// An exact operation on each pair.
    #[track_caller]
    pub fn binary(self, op: BinaryOp, other: AnyTile) -> AnyTile {
        trace::here();
        AnyTile::new(self.0.binary(op, other.0))
    }

    /// A mask.
    #[track_caller]
    pub fn compare(self, op: CompareOp, other: AnyTile) -> AnyTile {
        AnyTile::op(Op::Compare(op), &[self, other])
    }

    /// A function of floats, in its accurate or its fast form.
    #[track_caller]
    pub fn math(op: MathOp, fast: bool, operands: &[AnyTile]) -> AnyTile {
        AnyTile::op(Op::Math { op, fast }, operands)
    }

    /// `a` where this mask holds, and `b` elsewhere.
    #[track_caller]
    pub fn select(self, a: AnyTile, b: AnyTile) -> AnyTile {
        AnyTile::op(Op::Select, &[self, a, b])
    }

    /// As `as` converts.
    pub fn cast(self, to: ElemType) -> AnyTile {
        AnyTile::new(self.0.cast(to))
    }

    /// The same bits, as a type of the same size.
    pub fn bitcast(self, to: ElemType) -> AnyTile {
        AnyTile::new(self.0.bitcast(to))
    }

    /// The same elements in row-major order.
    pub fn reshape(self, shape: &[usize]) -> AnyTile {
        AnyTile::new(self.0.reshape(shape))
    }

    /// Repeats of it.
    pub fn broadcast(self, shape: &[usize]) -> AnyTile {
        AnyTile::new(self.0.broadcast(shape))
    }

    /// Folds an axis in any order. Its size becomes 1.
    #[track_caller]
    pub fn reduce(self, op: BinaryOp, axis: usize) -> AnyTile {
        trace::here();
        AnyTile::new(self.0.reduce(op, axis))
    }

    /// As [`Tile::add_dot`](crate::Tile::add_dot).
    #[track_caller]
    pub fn add_dot(self, a: AnyTile, b: AnyTile) -> AnyTile {
        AnyTile::op(Op::Dot(Precision::Exact), &[a, b, self])
    }

    /// Runs a function of scalars on each element of some tiles.
    #[track_caller]
    pub fn map(operands: &[AnyTile], function: &dyn Fn(&[AnyTile]) -> AnyTile) -> AnyTile {
        trace::here();
        let mut body = |scalars: &[Raw]| {
            vec![function(&Vec::from_iter(scalars.iter().map(|&it| AnyTile::new(it)))).0]
        };
        AnyTile::new(trace::with_closure(Op::Map, &Raw::align(&raws(operands)), 1, &mut body)[0])
    }
}
