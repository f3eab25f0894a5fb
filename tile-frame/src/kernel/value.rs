//! What a kernel computes for one row, as a graph that later operations go on building.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::ops;
use std::sync::{Arc, LazyLock, OnceLock};
use tile::dynamic::ElemType::{self, Bool, I64};
use tile::dynamic::{Array, BinaryOp, CompareOp, Constant, Function, MathOp, UnaryOp};

/// An array on the device. Values may refer to it before its size is known, if it is set before they run.
#[derive(Clone, Default)]
pub struct Buffer(Arc<OnceLock<Array>>);

impl From<Array> for Buffer {
    fn from(array: Array) -> Buffer {
        Buffer(Arc::new(array.into()))
    }
}

impl Buffer {
    pub fn set(&self, array: Array) {
        self.0.set(array).expect("a buffer is set once");
    }

    pub fn array(&self) -> &Array {
        self.0.get().expect("a buffer is set before a kernel uses it")
    }
}

/// Each variant lists its operands. Those from `Load` on use the node's buffer.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Op {
    /// The row's number.
    Row,
    /// Whether there is such a row. The last tile of rows may hang over the end.
    Exists,
    /// Part of the kernel.
    Constant(Constant),
    /// An argument of the kernel, so that another value compiles nothing new.
    Number(Constant),
    Unary(UnaryOp),
    Binary(BinaryOp),
    Compare(CompareOp),
    Math(MathOp),
    Select,
    Cast,
    Bitcast,
    /// `(mask, arguments..)`: zero where the mask is false.
    Call(Function),
    /// `(indices..)`: zero out of range.
    Load,
    /// `(mask, value, indices..)`: atomically stores the value, and gives the old one.
    Swap,
    /// `(mask, key)`: twice the key's slot in a hash table, plus 1 if it is new. It is negative without a slot.
    Insert,
    /// `(mask, key)`: its slot, or -1.
    Find,
    /// `(slot)`: the key there.
    Key,
}

pub struct Node {
    pub op: Op,
    pub args: SmallVec<[Val; 3]>,
    pub buffer: Option<Buffer>,
    pub elem: ElemType,
    /// The length of its longest chain of operands.
    pub depth: usize,
}

/// A whole number of any type.
pub fn whole(elem: ElemType, value: i128) -> Constant {
    if elem.is_float() { Constant::float(elem, value as f64) } else { Constant::int(elem, value) }
}

/// A clone shares the node.
#[derive(Clone)]
pub struct Val(Arc<Node>);

impl ops::Deref for Val {
    type Target = Node;
    fn deref(&self) -> &Node {
        &self.0
    }
}

impl Val {
    /// Folds the masks that are known, so that a column without nulls pays nothing for them.
    pub fn new(op: Op, elem: ElemType, args: &[&Val], buffer: Option<&Buffer>) -> Val {
        let known = |at: usize| args.get(at).and_then(|it| it.known());
        match (&op, known(0), known(1)) {
            (Op::Select, Some(mask), _) => return args[if mask { 1 } else { 2 }].clone(),
            (Op::Unary(UnaryOp::Not), Some(mask), _) => return Val::flag(!mask),
            (Op::Binary(op @ (BinaryOp::And | BinaryOp::Or)), a, b) if a.or(b).is_some() => {
                let (fixed, other) = if a.is_some() { (0, 1) } else { (1, 0) };
                let is_neutral = a.or(b) == Some(*op == BinaryOp::And);
                return args[if is_neutral { other } else { fixed }].clone();
            }
            (Op::Select, ..) if args[1].is_same(args[2]) => return args[1].clone(),
            (Op::Binary(BinaryOp::And | BinaryOp::Or), ..) if args[0].is_same(args[1]) => {
                return args[0].clone();
            }
            (Op::Cast | Op::Bitcast, ..) if args[0].elem == elem => return args[0].clone(),
            _ => {}
        }
        let depth = args.iter().map(|it| it.depth + 1).max().unwrap_or(0);
        let args = args.iter().map(|&it| it.clone()).collect();
        Val(Arc::new(Node { op, args, buffer: buffer.cloned(), elem, depth }))
    }

    fn leaf(op: Op, elem: ElemType) -> Val {
        Val::new(op, elem, &[], None)
    }

    pub fn row() -> Val {
        Val::leaf(Op::Row, I64)
    }

    pub fn exists() -> Val {
        Val::leaf(Op::Exists, Bool)
    }

    pub fn flag(value: bool) -> Val {
        static BOTH: LazyLock<[Val; 2]> =
            LazyLock::new(|| [0, 1].map(|it| Val::constant(Bool, it)));
        BOTH[usize::from(value)].clone()
    }

    pub fn constant(elem: ElemType, value: i128) -> Val {
        Val::leaf(Op::Constant(whole(elem, value)), elem)
    }

    pub fn index(value: usize) -> Val {
        Val::constant(I64, value as i128)
    }

    /// An integer argument, which wraps to its type.
    pub fn number(elem: ElemType, value: i128) -> Val {
        Val::leaf(Op::Number(Constant::int(elem, value)), elem)
    }

    pub fn float(elem: ElemType, value: f64) -> Val {
        Val::leaf(Op::Number(Constant::float(elem, value)), elem)
    }

    pub fn load(array: &Array, indices: &[&Val]) -> Val {
        Val::new(Op::Load, array.elem(), indices, Some(&array.clone().into()))
    }

    /// An element of a vector of integers, as an `i64`.
    pub fn index_at(array: &Array, position: &Val) -> Val {
        Val::load(array, &[position]).cast(I64)
    }

    /// A constant of its type.
    pub fn like(&self, value: i128) -> Val {
        Val::constant(self.elem, value)
    }

    /// Its value, if it is a mask that is the same for all rows.
    pub fn known(&self) -> Option<bool> {
        match self.op {
            Op::Constant(value) if self.elem == Bool => Some(value.bits != 0),
            _ => None,
        }
    }

    /// Whether the two are plainly equal.
    pub fn is_same(&self, other: &Val) -> bool {
        self.id() == other.id() || matches!(self.op, Op::Constant(_)) && self.op == other.op
    }

    /// What tells it from other nodes, for as long as it lives.
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub fn unary(&self, op: UnaryOp) -> Val {
        Val::new(Op::Unary(op), self.elem, &[self], None)
    }

    pub fn binary(&self, op: BinaryOp, other: &Val) -> Val {
        Val::new(Op::Binary(op), self.elem, &[self, other], None)
    }

    pub fn compare(&self, op: CompareOp, other: &Val) -> Val {
        Val::new(Op::Compare(op), Bool, &[self, other], None)
    }

    pub fn eq(&self, other: &Val) -> Val {
        self.compare(CompareOp::Eq, other)
    }

    pub fn lt(&self, other: &Val) -> Val {
        self.compare(CompareOp::Lt, other)
    }

    pub fn is_negative(&self) -> Val {
        self.lt(&self.like(0))
    }

    pub fn is_nonzero(&self) -> Val {
        self.compare(CompareOp::Ne, &self.like(0))
    }

    pub fn is_nan(&self) -> Val {
        self.compare(CompareOp::Ne, self)
    }

    pub fn select(&self, a: &Val, b: &Val) -> Val {
        Val::new(Op::Select, a.elem, &[self, a, b], None)
    }

    /// Itself where a mask holds, and elsewhere a constant.
    pub fn or_else(&self, mask: &Val, fill: i128) -> Val {
        mask.select(self, &self.like(fill))
    }

    pub fn cast(&self, to: ElemType) -> Val {
        Val::new(Op::Cast, to, &[self], None)
    }

    pub fn bitcast(&self, to: ElemType) -> Val {
        Val::new(Op::Bitcast, to, &[self], None)
    }

    /// Gives each node under it an entry in `done`, operands first. It needs no stack of calls.
    pub fn fold<T: Clone>(
        &self,
        done: &mut FxHashMap<usize, T>,
        mut make: impl FnMut(&Val, Vec<T>) -> T,
    ) -> T {
        let mut pending = vec![self];
        while let Some(&val) = pending.last() {
            if done.contains_key(&val.id()) {
                pending.pop();
            } else if let Some(arg) = val.args.iter().find(|it| !done.contains_key(&it.id())) {
                pending.push(arg);
            } else {
                let made = make(val, val.args.iter().map(|it| done[&it.id()].clone()).collect());
                done.insert(val.id(), made);
            }
        }
        done[&self.id()].clone()
    }
}

macro_rules! operators {
    ($($Trait:ident $method:ident $op:ident),*) => {$(
        impl<V: std::borrow::Borrow<Val>> ops::$Trait<V> for &Val {
            type Output = Val;
            fn $method(self, other: V) -> Val {
                self.binary(BinaryOp::$op, other.borrow())
            }
        }

        impl<V: std::borrow::Borrow<Val>> ops::$Trait<V> for Val {
            type Output = Val;
            fn $method(self, other: V) -> Val {
                self.binary(BinaryOp::$op, other.borrow())
            }
        }
    )*};
}
operators! {
    Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem,
    BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl Shl, Shr shr Shr
}

impl ops::Not for &Val {
    type Output = Val;
    fn not(self) -> Val {
        self.unary(UnaryOp::Not)
    }
}

impl ops::Not for Val {
    type Output = Val;
    fn not(self) -> Val {
        !&self
    }
}

/// Moves values to other rows, as a gather does. The values that it is given must outlive it.
pub struct Rewrite {
    row: Val,
    exists: Val,
    done: FxHashMap<usize, Val>,
}

impl Rewrite {
    /// `passed` are masks that hold at `row` wherever `exists` does, and so need not be computed again.
    pub fn new(row: Val, exists: Val, passed: &[Val]) -> Rewrite {
        Rewrite { done: passed.iter().map(|it| (it.id(), exists.clone())).collect(), row, exists }
    }

    pub fn apply(&mut self, val: &Val) -> Val {
        val.fold(&mut self.done, |val, args| match val.op {
            Op::Row => self.row.clone(),
            Op::Exists => self.exists.clone(),
            _ if args.is_empty() => val.clone(),
            _ => Val::new(val.op.clone(), val.elem, &Vec::from_iter(&args), val.buffer.as_ref()),
        })
    }
}
