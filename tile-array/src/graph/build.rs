//! Makes nodes, and checks their shapes. A node without elements is a constant, so no kernel meets one.

use super::{Call, Map, Node, Op, Primitive, Shape, Trace, number, wide};
use smallvec::SmallVec;
use std::ops;
use std::sync::Arc;
use tile::Device;
use tile::dynamic::{BinaryOp, CompareOp, Constant, ElemType, MathOp, UnaryOp};

/// Position `i` of a slice is position `start + i * step` of its input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stride {
    pub start: i64,
    pub step: i64,
}

impl Stride {
    pub const WHOLE: Stride = Stride { start: 0, step: 1 };

    /// Whether so many of its positions all lie in an axis.
    pub fn fits(self, len: usize, extent: usize) -> bool {
        [self.start, self.start + (len as i64 - 1) * self.step]
            .iter()
            .all(|at| (0..extent as i64).contains(at))
    }
}

/// As in NumPy.
pub fn broadcast_shapes<'a>(
    shapes: impl IntoIterator<Item = &'a [usize]>,
) -> Result<Shape, String> {
    let mut all = Shape::new();
    for shape in shapes {
        if shape.iter().rev().zip(all.iter().rev()).any(|(&a, &b)| a != b && a != 1 && b != 1) {
            return Err(format!("the shapes {all:?} and {shape:?} do not broadcast"));
        }
        all.insert_many(0, std::iter::repeat_n(1, shape.len().saturating_sub(all.len())));
        all.iter_mut()
            .rev()
            .zip(shape.iter().rev())
            .filter(|pair| *pair.1 != 1)
            .for_each(|(all, &own)| *all = own);
    }
    Ok(all)
}

fn make(op: Op, inputs: &[&Node], elem: ElemType, shape: &[usize]) -> Result<Node, String> {
    let node = Node::new(op, inputs, elem, shape, None)?;
    Ok(if node.len() == 0 { node.full_like(0.0) } else { node })
}

impl Node {
    /// A number of the library's own, which is the same in every call.
    pub(crate) fn literal(elem: ElemType, value: f64) -> Node {
        Node::leaf(Op::Literal(number(elem, value)), elem, &[], None)
    }

    /// A number that follows from shapes.
    pub(crate) fn length(elem: ElemType, value: i64) -> Node {
        Node::leaf(Op::Length(value), ElemType::I64, &[], None).cast(elem)
    }

    /// A number of the user's.
    pub(crate) fn scalar(elem: ElemType, value: Constant) -> Node {
        Node::leaf(Op::Scalar(value), elem, &[], None)
    }

    pub(crate) fn like(&self, value: f64) -> Node {
        Node::literal(self.elem(), value)
    }

    pub(crate) fn full(
        device: Option<&Device>,
        elem: ElemType,
        shape: &[usize],
        value: f64,
    ) -> Node {
        Node::leaf(Op::Literal(number(elem, value)), elem, shape, device)
    }

    pub(crate) fn full_like(&self, value: f64) -> Node {
        Node::checked([self], || Ok(Node::full(self.device(), self.elem(), self.shape(), value)))
    }

    /// The position along one axis, with an extent of 1 on the others.
    pub(crate) fn positions(&self, axis: usize) -> Node {
        let shape = Shape::from_iter(
            (axis..self.rank()).map(|it| if it == axis { self.shape()[axis] } else { 1 }),
        );
        Node::leaf(Op::Iota, ElemType::I64, &shape[..1], self.device()).reshape(&shape)
    }

    pub(crate) fn map(map: Map, elem: ElemType, inputs: &[&Node]) -> Node {
        Node::checked(inputs.iter().copied(), || {
            make(Op::Map(map), inputs, elem, &broadcast_shapes(inputs.iter().map(|it| it.shape()))?)
        })
    }

    pub(crate) fn unary(&self, op: UnaryOp) -> Node {
        Node::map(Map::Unary(op), self.elem(), &[self])
    }

    pub(crate) fn binary(&self, op: BinaryOp, other: &Node) -> Node {
        Node::map(Map::Binary(op), self.elem(), &[self, other])
    }

    pub(crate) fn compare(&self, op: CompareOp, other: &Node) -> Node {
        Node::map(Map::Compare(op), ElemType::Bool, &[self, other])
    }

    pub(crate) fn math(&self, op: MathOp) -> Node {
        Node::map(Map::Math(op), self.elem(), &[self])
    }

    pub(crate) fn math2(&self, op: MathOp, other: &Node) -> Node {
        Node::map(Map::Math(op), self.elem(), &[self, other])
    }

    pub(crate) fn select(&self, a: &Node, b: &Node) -> Node {
        Node::map(Map::Select, a.elem(), &[self, a, b])
    }

    /// The same where a mask holds, and zero elsewhere.
    pub(crate) fn only_if(&self, mask: &Node) -> Node {
        mask.select(self, &self.like(0.0))
    }

    pub(crate) fn cast(&self, to: ElemType) -> Node {
        if self.elem() == to { self.clone() } else { Node::map(Map::Cast, to, &[self]) }
    }

    pub(crate) fn widened(&self) -> Node {
        self.cast(wide(self.elem()))
    }

    /// `op` is `Alias`, `Stop` or `Copy`.
    pub(crate) fn marked(&self, op: Op, trace: Option<&Trace>) -> Node {
        Node::checked([self], || Node::new(op, &[self], self.elem(), self.shape(), trace))
    }

    fn view(&self, op: Op, shape: &[usize]) -> Result<Node, String> {
        make(op, &[self], self.elem(), shape)
    }

    pub(crate) fn broadcast(&self, shape: &[usize]) -> Node {
        Node::checked([self], || match broadcast_shapes([self.shape(), shape]) {
            _ if self.shape() == shape => Ok(self.clone()),
            Ok(both) if both[..] == *shape => self.view(Op::Broadcast, shape),
            _ => Err(format!("the shape {:?} does not broadcast to {shape:?}", self.shape())),
        })
    }

    pub(crate) fn permute(&self, order: &[usize]) -> Node {
        Node::checked([self], || {
            if order.len() != self.rank() || !(0..self.rank()).all(|axis| order.contains(&axis)) {
                return Err(format!(
                    "{order:?} does not name each axis of the shape {:?} once",
                    self.shape()
                ));
            } else if order.is_sorted() {
                return Ok(self.clone());
            }
            self.view(
                Op::Permute(order.into()),
                &Shape::from_iter(order.iter().map(|&axis| self.shape()[axis])),
            )
        })
    }

    pub(crate) fn move_axis(&self, from: usize, to: usize) -> Node {
        let mut order = Shape::from_iter((0..self.rank()).filter(|&axis| axis != from));
        order.insert(to.min(order.len()), from);
        self.permute(&order)
    }

    /// With its last two axes exchanged.
    pub(crate) fn transposed(&self) -> Node {
        self.move_axis(self.rank().saturating_sub(1), self.rank().saturating_sub(2))
    }

    /// It takes a stride and an extent for each axis.
    pub(crate) fn slice(&self, strides: &[Stride], shape: &[usize]) -> Node {
        Node::checked([self], || match self.len() {
            _ if shape == self.shape() && strides.iter().all(|&it| it == Stride::WHOLE) => {
                Ok(self.clone())
            }
            0 => Ok(Node::full(self.device(), self.elem(), shape, 0.0)),
            _ => self.view(Op::Slice(strides.into()), shape),
        })
    }

    /// A slice along one axis.
    pub(crate) fn along(&self, axis: usize, stride: Stride, len: usize) -> Node {
        Node::checked([self], || {
            let (mut strides, mut shape) =
                (vec![Stride::WHOLE; self.rank()], Shape::from(self.shape()));
            (strides[axis], shape[axis]) = (stride, len);
            Ok(self.slice(&strides, &shape))
        })
    }

    /// With `step - 1` zeros after each element along an axis.
    pub(crate) fn dilated(&self, axis: usize, step: usize) -> Node {
        Node::checked([self], || {
            let mut shape = Shape::from(self.shape());
            shape[axis] = shape[axis].saturating_mul(step);
            Ok(if step == 1 {
                self.clone()
            } else {
                self.with_axis(axis + 1).along(axis + 1, Stride::WHOLE, step).reshape(&shape)
            })
        })
    }

    pub(crate) fn reshape(&self, shape: &[usize]) -> Node {
        Node::checked([self], || {
            if shape.iter().try_fold(1usize, |len, &it| len.checked_mul(it)) != Some(self.len()) {
                return Err(format!("the shapes {:?} and {shape:?} differ in size", self.shape()));
            }
            match self.value().zip(self.device()).filter(|_| !self.is_traced() && self.len() > 0) {
                _ if self.shape() == shape => Ok(self.clone()),
                Some((value, device)) => Ok(Node::stored(value, shape, device)),
                None => self.view(Op::Reshape, shape),
            }
        })
    }

    /// With a new axis of extent 1.
    pub(crate) fn with_axis(&self, axis: usize) -> Node {
        let mut shape = Shape::from(self.shape());
        shape.insert(axis.min(shape.len()), 1);
        self.reshape(&shape)
    }

    /// Folds the axes on which `shape` has 1 and this has not.
    pub(crate) fn reduce(&self, op: BinaryOp, shape: &[usize]) -> Node {
        Node::checked([self], || match op {
            _ if self.shape() == shape => Ok(self.clone()),
            _ if self.len() > 0 || shape.contains(&0) => self.view(Op::Reduce(op), shape),
            BinaryOp::Min | BinaryOp::Max => Err(format!(
                "an empty axis of the shape {:?} has no least or greatest",
                self.shape()
            )),
            _ => Ok(Node::full(
                self.device(),
                self.elem(),
                shape,
                matches!(op, BinaryOp::Mul | BinaryOp::And).into(),
            )),
        })
    }

    /// The transpose of a broadcast from this shape.
    pub(crate) fn sum_to(&self, shape: &[usize]) -> Node {
        let ones = std::iter::repeat_n(1, self.rank().saturating_sub(shape.len()));
        self.reduce(BinaryOp::Add, &Shape::from_iter(ones.chain(shape.iter().copied())))
            .reshape(shape)
    }

    /// Both have two axes or more, and the leading ones broadcast.
    pub(crate) fn matmul(&self, other: &Node) -> Node {
        Node::checked([self, other], || {
            let misfit =
                || format!("the shapes {:?} and {:?} do not multiply", self.shape(), other.shape());
            let (Some((own, &[m, k])), Some((its, &[depth, n]))) =
                (self.shape().split_last_chunk(), other.shape().split_last_chunk())
            else {
                return Err(misfit());
            };
            let batch =
                broadcast_shapes([own, its]).ok().filter(|_| k == depth).ok_or_else(misfit)?;
            let with = |last: &[usize]| [&batch, last].concat();
            if m.min(n).min(k) <= 1 || batch.contains(&0) || !self.elem().is_float() {
                let terms = &self.widened().with_axis(self.rank())
                    * &other.widened().with_axis(other.rank() - 2);
                return Ok(terms
                    .reduce(BinaryOp::Add, &with(&[m, 1, n]))
                    .reshape(&with(&[m, n]))
                    .cast(self.elem()));
            } else if !batch.is_empty() && other.len() == k * n {
                // The gradient of shared weights is then one product too.
                return Ok(self
                    .reshape(&[self.len() / k, k])
                    .matmul(&other.reshape(&[k, n]))
                    .reshape(&with(&[m, n])));
            }
            let (a, b) = (self.broadcast(&with(&[m, k])), other.broadcast(&with(&[k, n])));
            Ok(Node::checked([&a, &b], || make(Op::Matmul, &[&a, &b], self.elem(), &with(&[m, n]))))
        })
    }

    /// The indices are `i64`, and no more than its axes.
    pub(crate) fn gather(&self, indices: &[Node]) -> Node {
        let inputs = SmallVec::<[&Node; 4]>::from_iter([self].into_iter().chain(indices));
        Node::checked(inputs.iter().copied(), || {
            let picked = broadcast_shapes(indices.iter().map(Node::shape))?;
            make(
                Op::Gather,
                &inputs,
                self.elem(),
                &[&picked, &self.shape()[indices.len()..]].concat(),
            )
        })
    }

    /// Zeros of this shape, with its elements added where `gather` would find them.
    pub(crate) fn scatter_add(&self, indices: &[Node], shape: &[usize]) -> Node {
        Node::checked([self].into_iter().chain(indices), || {
            let picked = broadcast_shapes(indices.iter().map(Node::shape))?;
            // Atomics on narrower types would round at each addition, or do not exist.
            let elem = if self.elem().is_int() && self.elem().bytes() < 4 {
                ElemType::I32
            } else {
                wide(self.elem())
            };
            let values = self.cast(elem).broadcast(&[&picked, &shape[indices.len()..]].concat());
            let inputs = SmallVec::<[&Node; 4]>::from_iter([&values].into_iter().chain(indices));
            let sums = Node::checked([&values], || make(Op::ScatterAdd, &inputs, elem, shape));
            Ok(if values.len() == 0 { sums.full_like(0.0) } else { sums }.cast(self.elem()))
        })
    }

    /// A primitive's outputs, which have these types and shapes.
    pub(crate) fn call(
        primitive: impl Primitive,
        inputs: &[&Node],
        outputs: &[(ElemType, Shape)],
    ) -> Vec<Node> {
        let call =
            Node::called(Call { primitive: Arc::new(primitive), outputs: outputs.into() }, inputs);
        outputs
            .iter()
            .enumerate()
            .map(|(at, (elem, shape))| call.output(at, *elem, shape))
            .collect()
    }

    pub(crate) fn called(call: Call, inputs: &[&Node]) -> Node {
        Node::checked(inputs.iter().copied(), || {
            Node::new(Op::Call(call), inputs, ElemType::Bool, &[], None)
        })
    }

    /// Those of a call that has not been computed, or that is traced.
    pub(crate) fn outputs(&self) -> Vec<Node> {
        let Op::Call(call) = self.parts().0 else { return vec![self.clone()] };
        call.outputs
            .iter()
            .enumerate()
            .map(|(at, (elem, shape))| self.output(at, *elem, shape))
            .collect()
    }

    pub(crate) fn contiguous(&self) -> Node {
        self.marked(Op::Copy, None)
    }

    pub(crate) fn output(&self, at: usize, elem: ElemType, shape: &[usize]) -> Node {
        Node::checked([self], || make(Op::Output(at), &[self], elem, shape))
    }

    /// The one output of a primitive.
    pub(crate) fn call_for(
        primitive: impl Primitive,
        inputs: &[&Node],
        elem: ElemType,
        shape: &[usize],
    ) -> Node {
        Node::call(primitive, inputs, &[(elem, shape.into())]).remove(0)
    }
}

macro_rules! operators {
    ($($Trait:ident::$method:ident),*) => {$(
        impl<R: std::borrow::Borrow<Node>> ops::$Trait<R> for &Node {
            type Output = Node;
            fn $method(self, other: R) -> Node {
                self.binary(BinaryOp::$Trait, other.borrow())
            }
        }

        impl<R: std::borrow::Borrow<Node>> ops::$Trait<R> for Node {
            type Output = Node;
            fn $method(self, other: R) -> Node {
                self.binary(BinaryOp::$Trait, other.borrow())
            }
        }
    )*};
}
operators!(Add::add, Sub::sub, Mul::mul, Div::div);

impl ops::Neg for Node {
    type Output = Node;
    fn neg(self) -> Node {
        self.unary(UnaryOp::Neg)
    }
}
