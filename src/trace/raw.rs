//! A value without its Rust type. The language's generic methods are thin shells over these, so that
//! a user's crate has little to compile.
//!
//! Nothing here moves the current line: instructions get that of the shell.

use super::{with, with_closure};
use std::ops;
use tile_ir::{
    BinaryOp, CompareOp, Constant, ElemType, Id, MathOp, Op, OverhangOp, Type, UnaryOp, Value,
};

/// A value of some trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Raw {
    pub(crate) value: Value,
    pub(super) serial: u64,
    /// Whether it is an `i64` that stands for a `usize`: see [`super::unsigned`].
    pub(crate) is_usize: bool,
}

impl Raw {
    /// What a variable holds before it is set.
    pub(crate) fn unset() -> Raw {
        Raw { value: Value::new(0), serial: 0, is_usize: false }
    }

    /// The result of an instruction.
    pub(crate) fn op(op: Op, args: &[Raw]) -> Raw {
        if args.iter().any(|arg| arg.is_usize) {
            return super::unsigned::op(op, args);
        }
        with(|trace| trace.instruction(op, args)).expect("the operation has a result")
    }

    /// Appends an instruction for its effect.
    pub(crate) fn effect(op: Op, args: &[Raw]) {
        with(|trace| trace.instruction(op, args));
    }

    pub(crate) fn constant(constant: Constant) -> Raw {
        Raw::op(Op::Const(constant), &[])
    }

    /// `value as elem`.
    pub(crate) fn int(elem: ElemType, value: i128) -> Raw {
        Raw::constant(Constant::int(elem, value))
    }

    pub(crate) fn index(value: usize) -> Raw {
        Raw::int(ElemType::I64, value as i128)
    }

    /// The position along one axis of `shape`, with sizes of 1 on the other axes.
    pub(crate) fn positions(shape: &[usize], axis: usize) -> Raw {
        let mut sizes = vec![1; shape.len()];
        sizes[axis] = shape[axis];
        Raw::op(Op::Arange(shape[axis]), &[]).reshape(&sizes)
    }

    /// Gives all that are not scalars one rank, by axes of size 1 in front.
    pub(crate) fn align(args: &[Raw]) -> Vec<Raw> {
        let rank = args.iter().map(|arg| arg.shape().len()).max().unwrap_or(0);
        args.iter().map(|arg| arg.with_rank(rank, 0)).collect()
    }

    /// An operation on operands that broadcast.
    pub(crate) fn elementwise(op: Op, args: &[Raw]) -> Raw {
        Raw::op(op, &Raw::align(args))
    }

    /// Adds `after` axes of size 1 behind, and as many in front as `rank` needs. A scalar stays one.
    pub(crate) fn with_rank(self, rank: usize, after: usize) -> Raw {
        let shape = self.shape();
        if shape.is_empty() {
            return self;
        }
        let before = rank.saturating_sub(shape.len() + after);
        self.reshape(&[vec![1; before], shape, vec![1; after]].concat())
    }

    pub(crate) fn ty(self) -> Type {
        with(|trace| trace.draft.kernel.ty(trace.value(self)).clone())
    }

    pub(crate) fn elem(self) -> ElemType {
        self.ty().elem
    }

    pub(crate) fn shape(self) -> Vec<usize> {
        self.ty().shape.to_vec()
    }

    /// Its value, if it is an integer that is known while tracing.
    pub(crate) fn known(self) -> Option<i128> {
        with(|trace| trace.known[trace.value(self)])
    }

    /// A constant of this value's element type.
    pub(crate) fn like(self, value: i128) -> Raw {
        Raw::int(self.elem(), value)
    }

    /// As `like`, from a float.
    pub(crate) fn like_float(self, value: f64) -> Raw {
        Raw::constant(Constant::float(self.elem(), value))
    }

    pub(crate) fn unary(self, op: UnaryOp) -> Raw {
        Raw::op(Op::Unary(op), &[self])
    }

    pub(crate) fn binary(self, op: BinaryOp, other: Raw) -> Raw {
        let op = match op {
            BinaryOp::Rem if self.elem().is_float() => Op::Math { op: MathOp::Rem, fast: false },
            _ => Op::Binary(op),
        };
        Raw::elementwise(op, &[self, other])
    }

    pub(crate) fn compare(self, op: CompareOp, other: Raw) -> Raw {
        Raw::elementwise(Op::Compare(op), &[self, other])
    }

    pub(crate) fn math(self, op: MathOp, fast: bool) -> Raw {
        Raw::op(Op::Math { op, fast }, &[self])
    }

    pub(crate) fn math2(self, op: MathOp, fast: bool, other: Raw) -> Raw {
        Raw::elementwise(Op::Math { op, fast }, &[self, other])
    }

    pub(crate) fn is_nan(self) -> Raw {
        self.compare(CompareOp::Ne, self)
    }

    pub(crate) fn select(self, a: Raw, b: Raw) -> Raw {
        Raw::elementwise(Op::Select, &[self, a, b])
    }

    pub(crate) fn cast(self, to: ElemType) -> Raw {
        if self.elem() == to { self.marked(false) } else { Raw::op(Op::Cast(to), &[self]) }
    }

    pub(crate) fn bitcast(self, to: ElemType) -> Raw {
        if self.elem() == to { self.marked(false) } else { Raw::op(Op::Bitcast(to), &[self]) }
    }

    /// Runs `work` in `f32` if the type is narrower, so that its result is rounded once.
    pub(crate) fn widened(self, work: impl FnOnce(Raw) -> Raw) -> Raw {
        let elem = self.elem();
        if elem.is_small_float() { work(self.cast(ElemType::F32)).cast(elem) } else { work(self) }
    }

    pub(crate) fn reshape(self, shape: &[usize]) -> Raw {
        if self.shape() == shape { self } else { Raw::op(Op::Reshape(shape.into()), &[self]) }
    }

    pub(crate) fn broadcast(self, shape: &[usize]) -> Raw {
        let x = self.with_rank(shape.len(), 0);
        if x.shape() == shape { x } else { Raw::op(Op::Broadcast(shape.into()), &[x]) }
    }

    pub(crate) fn slice(self, axis: usize, start: usize, len: usize) -> Raw {
        if (start, len) == (0, self.shape()[axis]) {
            return self;
        }
        Raw::op(Op::Slice { axis, start, len }, &[self])
    }

    /// Says something of its absent elements along an axis.
    pub(crate) fn overhang(self, op: OverhangOp, axis: usize, others: &[Raw]) -> Raw {
        Raw::op(Op::Overhang { op, axis }, &[&[self], others].concat())
    }

    /// With a real value in place of the absent elements along an axis.
    pub(crate) fn filled(self, axis: usize, fill: Raw) -> Raw {
        self.overhang(OverhangOp::Fill, axis, &[fill.with_rank(self.shape().len(), 0)])
    }

    /// The same, and absent wherever another is.
    pub(crate) fn absent_like(self, other: Raw) -> Raw {
        self.overhang(OverhangOp::Like, 0, &[other])
    }

    /// Folds an axis by a commutative operation. Its size becomes 1.
    pub(crate) fn reduce(self, op: BinaryOp, axis: usize) -> Raw {
        let reduce = Op::Reduce { axis, commutative: true };
        with_closure(reduce, &[self], 2, &mut |pair| vec![pair[0].binary(op, pair[1])])[0]
    }
}

macro_rules! operator {
    ($($class:ident::$method:ident is $op:ident),*) => {$(
        impl ops::$class for Raw {
            type Output = Raw;
            fn $method(self, other: Raw) -> Raw {
                self.binary(BinaryOp::$op, other)
            }
        }
    )*};
}
operator!(Add::add is Add, Sub::sub is Sub, Mul::mul is Mul, Div::div is Div, Rem::rem is Rem);
operator!(BitAnd::bitand is And, BitOr::bitor is Or, BitXor::bitxor is Xor, Shr::shr is Shr);

impl ops::Not for Raw {
    type Output = Raw;
    fn not(self) -> Raw {
        self.unary(UnaryOp::Not)
    }
}
