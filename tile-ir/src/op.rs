//! The operations and their meaning.
//!
//! Operands **broadcast** wherever an operation works element by element: each is a scalar, or has
//! the result's rank with every side equal to the result's or to 1.
//!
//! Arithmetic on a float narrower than `f32` converts to `f32`, computes, and rounds back. The sign
//! and payload of a NaN that an operation computes are unspecified.

use crate::kernel::{DimId, ScalarId, TensorId, Value};
use crate::scheduled::{ScheduledOp, StageBuffer};
use crate::types::{Constant, ElemType, Shape};

macro_rules! named {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[allow(missing_docs)]
        pub enum $name { $($(#[$variant_doc])* $variant,)* }

        impl $name {
            /// Every variant.
            pub const ALL: &[$name] = &[$($name::$variant,)*];

            /// Its name in the text form.
            pub fn name(self) -> &'static str {
                match self { $($name::$variant => $text,)* }
            }
        }
    };
}
pub(crate) use named;

named! {
    /// Exact operations on one operand. The result has its type.
    UnaryOp {
        /// Numbers. Integers wrap.
        Neg = "neg",
        /// Numbers. Integers wrap.
        Abs = "abs",
        /// Integers and `Bool`.
        Not = "not",
        /// Integers.
        CountOnes = "count_ones",
        /// Integers.
        LeadingZeros = "leading_zeros",
        /// Floats, correctly rounded.
        Sqrt = "sqrt",
        /// Floats.
        Floor = "floor",
        /// Floats.
        Ceil = "ceil",
        /// Floats.
        Trunc = "trunc",
        /// Floats: to the nearest integer, ties to even.
        RoundEven = "round_even",
    }
}

named! {
    /// Exact operations on two operands of one element type, which the result shares. Integers wrap,
    /// and floats round to nearest.
    BinaryOp {
        Add = "add",
        Sub = "sub",
        Mul = "mul",
        /// Integers truncate, `x / 0` is 0, and `MIN / -1` is `MIN`.
        Div = "div",
        /// Integers only. `x % 0` is `x`, so that `x == x / y * y + x % y` always holds.
        Rem = "rem",
        /// Integers: the upper half of the double-width product.
        MulHigh = "mul_high",
        /// Skips NaN, and takes -0.0 as less than 0.0.
        Min = "min",
        /// Skips NaN, and takes -0.0 as less than 0.0.
        Max = "max",
        /// Integers and `Bool`.
        And = "and",
        /// Integers and `Bool`.
        Or = "or",
        /// Integers and `Bool`.
        Xor = "xor",
        /// Integers. The count is read as unsigned; from the width up, every bit is shifted out.
        Shl = "shl",
        /// As `Shl`. Signed types shift the sign in.
        Shr = "shr",
        /// Floats: the first operand with the sign bit of the second.
        CopySign = "copysign",
    }
}

named! {
    /// Comparisons, as Rust's: with a NaN only `Ne` holds. `false < true`.
    CompareOp { Eq = "eq", Ne = "ne", Lt = "lt", Le = "le", Gt = "gt", Ge = "ge", }
}

named! {
    /// Float functions that devices may round differently. The interpreter gives the best result.
    MathOp {
        Exp = "exp",
        Exp2 = "exp2",
        Expm1 = "expm1",
        Ln = "ln",
        Log2 = "log2",
        Log10 = "log10",
        Ln1p = "ln_1p",
        Sin = "sin",
        Cos = "cos",
        Tan = "tan",
        Asin = "asin",
        Acos = "acos",
        Atan = "atan",
        Sinh = "sinh",
        Cosh = "cosh",
        Tanh = "tanh",
        Erf = "erf",
        Erfc = "erfc",
        /// ln |Γ(x)|.
        Lgamma = "lgamma",
        Rsqrt = "rsqrt",
        Cbrt = "cbrt",
        Sigmoid = "sigmoid",
        /// Two operands.
        Pow = "pow",
        /// Two operands: y, then x.
        Atan2 = "atan2",
        /// Two operands.
        Hypot = "hypot",
        /// Two operands: Rust's `%`, which is exact.
        Rem = "fmod",
        /// Two operands: the quotient. Its `fast` form multiplies by a reciprocal.
        Div = "fdiv",
        /// Its `fast` form need not round correctly.
        Sqrt = "fsqrt",
    }
}

impl MathOp {
    /// How many operands it takes.
    pub fn arity(self) -> usize {
        use MathOp::*;
        if matches!(self, Pow | Atan2 | Hypot | Rem | Div) { 2 } else { 1 }
    }
}

named! {
    /// The `f32` approximations that GPUs compute in one instruction, and that math is expanded
    /// into. All but `Tanh` flush subnormal operands and results to zero.
    ApproxOp {
        Exp2 = "approx_exp2",
        Log2 = "approx_log2",
        Recip = "approx_recip",
        Sqrt = "approx_sqrt",
        Rsqrt = "approx_rsqrt",
        Sin = "approx_sin",
        Cos = "approx_cos",
        Tanh = "approx_tanh",
    }
}

named! {
    /// How a `Dot` may round.
    Precision {
        /// Operands keep their values, and sums have the accumulator's precision.
        Exact = "exact",
        /// `f32` operands are rounded to the nearest number with 10 bits of mantissa. A tie may go either way.
        Tf32 = "tf32",
        /// Sums of fp8 products may keep as few as 14 bits.
        FastSum = "fast_sum",
        /// Two more operands, shaped `[M, G]` and `[N, G]`, scale `a` and `b` as in `Dequantize`. Only a
        /// code generator makes it, for tensor cores that do so.
        Scaled = "scaled",
    }
}

named! {
    /// What an atomic does to a cell.
    AtomicOp {
        /// Takes no value.
        Load = "load",
        /// Gives no result.
        Store = "store",
        Swap = "swap",
        /// Takes the expected value, then the new one, and compares bits.
        CompareExchange = "compare_exchange",
        /// As [`BinaryOp::Add`], with subnormals too.
        Add = "add",
        /// As [`BinaryOp::Min`].
        Min = "min",
        /// As [`BinaryOp::Max`].
        Max = "max",
        And = "and",
        Or = "or",
        Xor = "xor",
    }
}

impl AtomicOp {
    /// How many values it takes.
    pub fn arity(self) -> usize {
        match self {
            AtomicOp::Load => 0,
            AtomicOp::CompareExchange => 2,
            _ => 1,
        }
    }
}

named! {
    /// What tracing says about the *absent* elements of `x`: those that stem from past the end of an axis.
    OverhangOp {
        /// `(x, index: i64[B], extent: i64)`: those along the axis where `index >= extent` are absent.
        Mark = "mark",
        /// As `Mark`, for a value that is stored at this span. Its absent elements along the axis are written.
        Write = "write",
        /// `(x, fill)`: those along the axis become `fill`, and present.
        Fill = "fill",
        /// As `Fill`, and it is an error unless they are the last along the axis.
        FillEnd = "fill_end",
        /// `(x, y)`: `x` is absent also where `y` is.
        Like = "like",
        /// `(x)`: it is an error if any along the axis may be absent.
        Refuse = "refuse",
    }
}

named! {
    /// What tracing says about a gradient. The result has the type of the first operand.
    GradientOp {
        /// `(x)`: `x`, through which no gradient flows.
        Stop = "stop_gradient",
        /// `(path, x)`: `x`, whose gradient flows to `path` instead. The two are equal but for rounding.
        Through = "gradient_through",
        /// `(y)`: stands for the gradient of `y` in a rule.
        Seed = "gradient_seed",
        /// `(y, seed, x, dx)`: `y`. Its gradient also reaches `x`, as the `dx` that follows from it as `seed`.
        Rule = "gradient_rule",
    }
}

named! {
    /// Rust's orderings. They order the accesses of the whole program, not of one element.
    Ordering { Relaxed = "relaxed", Acquire = "acquire", Release = "release", AcqRel = "acq_rel", SeqCst = "seq_cst", }
}

/// An operation. Each variant lists its operands as `(operands) -> results`.
///
/// A **scalar region** takes and yields scalars. It may use scalars from outside, and hold
/// element-wise operations on scalars, `If`, `For` and `While`, but no effect. Only that of a `ForEach`
/// may access memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Op {
    /// `() -> scalar`
    Const(Constant),
    /// `() -> scalar`: a scalar argument.
    Param(ScalarId),
    /// `() -> i64`: the extent of a tensor axis.
    Extent(DimId),
    /// `() -> i64`: this program's position on a grid axis.
    ProgramId(usize),
    /// `() -> i64`: the size of a grid axis.
    NumPrograms(usize),
    /// `() -> i64[n]`: 0, 1, 2 and so on.
    Arange(usize),

    /// `(x) -> y`
    Unary(UnaryOp),
    /// `(a, b) -> y`
    Binary(BinaryOp),
    /// `(a, b) -> bool`
    Compare(CompareOp),
    /// `(a, b, c) -> a * b + c` on floats, rounded once.
    Fma,
    /// `(x, ..) -> y`. A `fast` function may be much less accurate.
    Math { op: MathOp, fast: bool },
    /// `(f32) -> f32`
    Approx(ApproxOp),
    /// `(bool, a, b) -> y`
    Select,
    /// `(x) -> y`: Rust's `as`. To `Bool` it is `x != 0`. A cast to a float rounds once, to nearest
    /// even, and one to fp8 saturates as [`f8e4m3::from_f32`](crate::f8e4m3::from_f32) does.
    Cast(ElemType),
    /// `(x) -> y`: the same bits as a type of the same size. Not for `Bool`.
    Bitcast(ElemType),
    /// `(x, ..) -> (y, ..)`: runs a scalar region on each element. The operands broadcast.
    Map,
    /// As `Map`, and the region may also load, store and use atomics. It runs once for each element, in any
    /// order or all at once, after the program's earlier accesses and before its later ones.
    ForEach,
    /// As `Map`, but a GPU runs `text` instead of the region. `$0`, `$1` and so on name the results,
    /// then the operands, and `$$` is a dollar sign. A `Bool` is a predicate; other types are
    /// `.b16`, `.b32` or `.b64` registers, the narrowest that fits.
    InlinePtx { text: String },

    /// `(x) -> y`: repeats a scalar, or the sides of 1.
    Broadcast(Shape),
    /// `(x) -> y`: the same elements in row-major order.
    Reshape(Shape),
    /// `(x) -> y`: the result's axis `i` is the operand's axis `order[i]`.
    Permute(Shape),
    /// `(x) -> y`: positions `start..start + len` of one axis.
    Slice { axis: usize, start: usize, len: usize },
    /// `(a, b) -> y`: one after the other along an axis.
    Concat { axis: usize },
    /// `(x, index: i64) -> y`: `y[.., i, ..] = x[.., index[.., i, ..], ..]`, or zero where the index
    /// is out of range. `index` has the rank of `x`, and on the other axes its sides or 1.
    Gather { axis: usize },
    /// `(base, index: i64, x) -> y`: `base`, in which `x[.., i, ..]` replaces, or with `add` is added
    /// to, the element at `[.., index[.., i, ..], ..]`. Indices out of range are dropped. `index` and
    /// `x` have one shape, which is that of `base` on the other axes. Without `add`, one of several
    /// values for a position wins. `add` takes 32- and 64-bit types.
    Scatter { axis: usize, add: bool },
    /// `(first: i32[B], index: i64[N]) -> i32[N]`: `first[index[i]]` plus the number of earlier
    /// elements with the same index, or -1 where the index is out of range. The sum wraps.
    /// This is the stable rank of a multisplit, as in one pass of a radix sort.
    Tickets,
    /// `(x, ..) -> y`, of the type of `x`. Only [`mask_overhang`](crate::mask_overhang) takes it.
    Overhang { op: OverhangOp, axis: usize },
    /// `(x, ..) -> y`. Only a trace for [`gradient`](crate::gradient) has it.
    Gradient(GradientOp),

    /// `(x, ..) -> (y, ..)`: reduces tiles of one shape along an axis, whose side becomes 1. The
    /// scalar region takes the earlier elements, then the later ones, and is associative.
    Reduce { axis: usize, commutative: bool },
    /// `(x, ..) -> (y, ..)`: every inclusive prefix of such a reduction. With `reverse` it travels
    /// from the end, and "earlier" follows that direction.
    Scan { axis: usize, reverse: bool },
    /// `(a[M, K], b[K, N], acc[M, N]) -> acc + a · b`, summed in any order. At rank 3 all three
    /// share a leading batch axis. [`ElemType::accumulator`] gives the type of `acc`. The operands have
    /// one type, or are the two kinds of fp8, or `i8` and `u8`.
    Dot(Precision),
    /// `(x[R, L], scales[R, G]) -> bf16[R, K]`: each row is `G` blocks, and each number is multiplied by its
    /// block's scale. `x` is fp8, or `u8` that holds an [`f4e2m1x2`](crate::f4e2m1x2), so that `K` is `2 * L`.
    /// A scale is `u8` that holds an [`f8e8m0`](crate::f8e8m0), or `f8e4m3`, whose sign is ignored. A `Dot`
    /// of the result may keep the range that `bf16` lacks.
    Dequantize,

    /// `(indices.., mask, fill) -> y`: see [`Access`]. Where the mask is false or an index is out of
    /// range the result is `fill`.
    Load(TensorId),
    /// `(indices.., mask, value) -> ()`. Such elements are dropped.
    Store(TensorId),
    /// `(indices.., mask, values..) -> old`, for types of 16 bits and more. Dropped elements give 0.
    Atomic { tensor: TensorId, op: AtomicOp, ordering: Ordering },
    /// `(indices.., mask) -> ()`, all scalars. It changes nothing, but says that `len` elements along
    /// the last axis will soon be loaded.
    Prefetch { tensor: TensorId, len: usize },

    /// `(condition: bool scalar) -> (y, ..)`: runs the first region or the second, and gives what it
    /// yields. Neither takes parameters.
    If,
    /// `(start, end, step: i64 scalars, initial..) -> (y, ..)`. The region takes the counter and the
    /// carried values, and yields their next values. The counter goes from `start` up by `step` while
    /// it is less than `end`, and never wraps. With a step under 1 the region never runs.
    For,
    /// `(initial..) -> (y, ..)`. The region takes the carried values, and yields a `bool` scalar and
    /// their next values. It runs once, and again while that is true.
    While,
    /// `() -> ()`: ends this program.
    Exit,

    /// `(x, ..) -> ()`: prints the operands between the pieces of text, of which there is one more.
    Print { pieces: Vec<String> },
    /// `(bool) -> ()`: unless every element is true, ends this program and fails the launch.
    Assert { message: String },

    /// `(indices.., mask, fill) -> ()`: starts a `Load` into the acquired stage of a pipeline.
    AsyncCopy { tensor: TensorId, to: StageBuffer },
    /// As `Store`, through shared memory and TMA. Nothing else may access the tensor.
    TmaStore(TensorId),
    /// As a relaxed `Atomic` that adds `f32` and gives no result, by TMA. Only such additions may access the tensor.
    TmaAdd(TensorId),
    /// Like the three above, it is only in the scheduled IR of a GPU back end.
    Scheduled(ScheduledOp),
}

impl Op {
    /// Whether each element of the result depends only on the matching elements of the operands.
    pub fn is_elementwise(&self) -> bool {
        use Op::*;
        matches!(self, Unary(_) | Binary(_) | Compare(_) | Fma | Math { .. } | Approx(_) | Select)
            || matches!(self, Cast(_) | Bitcast(_) | Map | InlinePtx { .. })
    }

    /// Whether it does more than give results, leaving aside what its regions hold.
    pub fn has_effect(&self) -> bool {
        matches!(self, Op::Store(_) | Op::Atomic { .. } | Op::Prefetch { .. } | Op::ForEach)
            || matches!(self, Op::Exit | Op::Print { .. } | Op::Assert { .. })
            || self.is_scheduled()
    }

    /// Whether only the scheduled IR has it.
    pub fn is_scheduled(&self) -> bool {
        matches!(self, Op::AsyncCopy { .. } | Op::TmaStore(_) | Op::TmaAdd(_) | Op::Scheduled(_))
    }

    /// Whether its regions are scalar regions.
    pub fn has_scalar_region(&self) -> bool {
        matches!(self, Op::Map | Op::ForEach | Op::InlinePtx { .. })
            || matches!(self, Op::Reduce { .. } | Op::Scan { .. })
    }

    /// Whether it is a load, a store or an atomic.
    pub fn is_access(&self) -> bool {
        matches!(self, Op::Load(_) | Op::Store(_) | Op::Atomic { .. })
    }

    /// The tensor that it reads or writes.
    pub fn tensor(&self) -> Option<TensorId> {
        match *self {
            Op::Load(tensor)
            | Op::Store(tensor)
            | Op::TmaStore(tensor)
            | Op::TmaAdd(tensor)
            | Op::AsyncCopy { tensor, .. }
            | Op::Atomic { tensor, .. }
            | Op::Prefetch { tensor, .. } => Some(tensor),
            _ => None,
        }
    }
}

impl ElemType {
    /// The type in which a `Dot` sums products of this type, if it takes this type.
    pub fn accumulator(self) -> Option<ElemType> {
        match self {
            ElemType::F64 => Some(ElemType::F64),
            ElemType::I8 | ElemType::U8 => Some(ElemType::I32),
            _ => self.is_float().then_some(ElemType::F32),
        }
    }
}

/// The operands of a load, store or atomic.
///
/// The indices and the mask broadcast to the shape of the access, and the values broadcast to that
/// shape without widening it. So a block of a matrix has indices shaped `[M, 1]` and `[1, N]`.
#[derive(Clone, Copy, Debug)]
pub struct Access<'a> {
    /// The tensor.
    pub tensor: TensorId,
    /// One `i64` value per axis of the tensor.
    pub indices: &'a [Value],
    /// A `bool` value; the constant `true` where the user gave none.
    pub mask: Value,
    /// A load's fill, a store's value, or an atomic's operands.
    pub values: &'a [Value],
}
