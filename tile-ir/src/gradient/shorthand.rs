//! Short forms of the instructions that differentiation writes most.

use crate::{
    AtomicOp, BinaryOp, Builder, CompareOp, DimId, ElemType, Op, Ordering, TensorId, Type, Value,
    Values,
};

/// The type in which the gradient of a float is computed and summed.
pub(super) fn wide(elem: ElemType) -> ElemType {
    elem.max(ElemType::F32)
}

macro_rules! binary {
    ($($name:ident: $op:ident),*) => {$(
        pub(super) fn $name(&mut self, a: Value, b: Value) -> Value {
            self.binary(BinaryOp::$op, a, b)
        }
    )*};
}

impl Builder {
    binary!(add: Add, sub: Sub, mul: Mul, div: Div, min: Min, max: Max, and: And);

    /// A constant of another value's element type.
    pub(super) fn like(&mut self, x: Value, number: f64) -> Value {
        self.float(self.kernel.elem(x), number)
    }

    /// `x op number`.
    pub(super) fn with(&mut self, op: BinaryOp, x: Value, number: f64) -> Value {
        let number = self.like(x, number);
        self.binary(op, x, number)
    }

    /// `x op number`.
    pub(super) fn test(&mut self, op: CompareOp, x: Value, number: f64) -> Value {
        let number = self.like(x, number);
        self.compare(op, x, number)
    }

    /// `x` where the condition holds, and else zero.
    pub(super) fn only_if(&mut self, condition: Value, x: Value) -> Value {
        let zero = self.like(x, 0.0);
        self.select(condition, x, zero)
    }

    pub(super) fn widened(&mut self, x: Value) -> Value {
        self.cast(x, wide(self.kernel.elem(x)))
    }

    pub(super) fn truth(&mut self, holds: bool) -> Value {
        self.int(ElemType::Bool, holds.into())
    }

    pub(super) fn dim(&mut self, dim: DimId) -> Value {
        self.op(Op::Extent(dim), &[])
    }

    /// How many tiles cover an extent.
    pub(super) fn tiles(&mut self, dim: DimId, tile: usize) -> Value {
        let extent = self.dim(dim);
        let rounded = self.with(BinaryOp::Add, extent, (tile - 1) as f64);
        self.with(BinaryOp::Div, rounded, tile as f64)
    }

    /// The first position of this program's tile on a grid axis.
    pub(super) fn program_start(&mut self, axis: usize, tile: usize) -> Value {
        let id = self.op(Op::ProgramId(axis), &[]);
        self.with(BinaryOp::Mul, id, tile as f64)
    }

    /// This program's number among those that differ from it only on these axes.
    pub(super) fn program_number(&mut self, axes: impl DoubleEndedIterator<Item = usize>) -> Value {
        let mut number = self.index(0);
        for axis in axes.rev() {
            let Some(sized) = self.kernel.grid[axis] else { continue };
            let (count, id) =
                (self.tiles(sized.dim, sized.tile), self.op(Op::ProgramId(axis), &[]));
            let before = self.mul(number, count);
            number = self.add(before, id);
        }
        number
    }

    /// The last two axes swapped.
    pub(super) fn transposed(&mut self, x: Value) -> Value {
        let rank = self.kernel.shape(x).len();
        if rank < 2 {
            return x;
        }
        self.op(Op::Permute((0..rank - 2).chain([rank - 1, rank - 2]).collect()), &[x])
    }

    /// A load that gives zero outside the tensor.
    pub(super) fn load(&mut self, tensor: TensorId, indices: &[Value]) -> Value {
        let (mask, zero) =
            (self.truth(true), self.int(self.kernel.signature.tensors[tensor].elem, 0));
        self.op(Op::Load(tensor), &[indices, &[mask, zero]].concat())
    }

    /// A store of a value that is first cast to the tensor's type.
    pub(super) fn store(
        &mut self,
        tensor: TensorId,
        indices: &[Value],
        mask: Option<Value>,
        x: Value,
    ) {
        let mask = mask.unwrap_or_else(|| self.truth(true));
        let x = self.cast(x, self.kernel.signature.tensors[tensor].elem);
        self.push(Op::Store(tensor), &[indices, &[mask, x]].concat(), &[]);
    }

    /// A relaxed atomic, which gives the old values.
    pub(super) fn atomic(
        &mut self,
        op: AtomicOp,
        tensor: TensorId,
        indices: &[Value],
        rest: &[Value],
    ) -> Value {
        self.op(Op::Atomic { tensor, op, ordering: Ordering::Relaxed }, &[indices, rest].concat())
    }

    pub(super) fn types(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.kernel.ty(value).clone()).collect()
    }

    /// Opens the region of a `For` that starts with these values. Its first parameter is the counter.
    pub(super) fn open_loop(&mut self, initial: &[Value]) -> Values {
        self.open(&[&[Type::scalar(ElemType::I64)], &self.types(initial)[..]].concat())
    }

    pub(super) fn close_loop(
        &mut self,
        bounds: [Value; 3],
        initial: &[Value],
        next: &[Value],
    ) -> Values {
        let region = self.close(next);
        self.push(Op::For, &[&bounds, initial].concat(), &[region])
    }

    /// Closes an open region as the first arm of an `If`.
    pub(super) fn close_branch(
        &mut self,
        condition: Value,
        taken: &[Value],
        otherwise: &[Value],
    ) -> Values {
        let arms = [self.close(taken), self.region(&[], |_, _| otherwise.into())];
        self.push(Op::If, &[condition], &arms)
    }
}
