//! Functions of a tile's elements. Each method states its class in a `where` clause, so that a tile of
//! the wrong type gets that class's advice.

use crate::elem::{Elem, Float, Int, Num};
use crate::shape::Shape;
use crate::tile::{Fill, Operand, Tile};
use crate::trace::Raw;
use tile_ir::{BinaryOp, CompareOp, MathOp, Op, UnaryOp};

macro_rules! unary {
    ($class:ident: $($(#[$doc:meta])* $name:ident = $rule:expr;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(self) -> Self
        where
            T: $class,
        {
            Tile::new(Rule::apply($rule, self.raw()))
        }
    )*};
}

macro_rules! binary {
    ($class:ident: $($(#[$doc:meta])* $name:ident = $rule:expr;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name<R: Operand<T, S>>(self, other: R) -> Tile<T, R::Shape>
        where
            T: $class,
        {
            Tile::new(PairRule::apply($rule, self.0, other.operand()))
        }
    )*};
}

/// What a function of one operand records.
enum Rule {
    Exact(UnaryOp),
    Accurate(MathOp),
    Fast(MathOp),
    Composed(fn(Raw) -> Raw),
}

impl Rule {
    fn apply(self, x: Raw) -> Raw {
        match self {
            Rule::Exact(op) => x.unary(op),
            Rule::Accurate(op) => x.math(op, false),
            Rule::Fast(op) => x.math(op, true),
            Rule::Composed(compose) => compose(x),
        }
    }
}

/// What a function of two operands records.
enum PairRule {
    Exact(BinaryOp),
    Accurate(MathOp),
    Fast(MathOp),
    Composed(fn(Raw, Raw) -> Raw),
}

impl PairRule {
    fn apply(self, a: Raw, b: Raw) -> Raw {
        match self {
            PairRule::Exact(op) => a.binary(op, b),
            PairRule::Accurate(op) => a.math2(op, false, b),
            PairRule::Fast(op) => a.math2(op, true, b),
            PairRule::Composed(compose) => compose(a, b),
        }
    }
}

impl<T: Elem, S: Shape> Tile<T, S> {
    unary! { Num:
        /// The absolute value. The least integer wraps to itself.
        abs = Rule::Exact(UnaryOp::Abs);
    }

    binary! { Num:
        /// The lesser of each pair, skipping NaN.
        min = PairRule::Exact(BinaryOp::Min);
        /// The greater of each pair, skipping NaN.
        max = PairRule::Exact(BinaryOp::Max);
    }

    /// Each element, brought into `low..=high`. NaN stays NaN, as in Rust.
    #[track_caller]
    pub fn clamp(self, low: impl Fill<T, S>, high: impl Fill<T, S>) -> Self
    where
        T: Num,
    {
        Tile::new(clamp(self.0, low.fill(), high.fill()))
    }

    unary! { Int:
        /// How many bits are set.
        count_ones = Rule::Exact(UnaryOp::CountOnes);
        /// How many of the highest bits are clear.
        leading_zeros = Rule::Exact(UnaryOp::LeadingZeros);
        /// How many of the lowest bits are clear.
        trailing_zeros = Rule::Composed(trailing_zeros);
    }

    binary! { Int:
        /// The quotient, rounded up.
        div_ceil = PairRule::Composed(div_ceil);
        /// The quotient that goes with `rem_euclid`.
        div_euclid = PairRule::Composed(div_euclid);
        /// The remainder that is never negative.
        rem_euclid = PairRule::Composed(rem_euclid);
        /// The upper half of the double-width product.
        mul_high = PairRule::Exact(BinaryOp::MulHigh);
    }

    unary! { Float:
        /// Rounds down.
        floor = Rule::Exact(UnaryOp::Floor);
        /// Rounds up.
        ceil = Rule::Exact(UnaryOp::Ceil);
        /// Rounds towards zero.
        trunc = Rule::Exact(UnaryOp::Trunc);
        /// Rounds to the nearest integer, ties away from zero.
        round = Rule::Composed(round);
        /// Rounds to the nearest integer, ties to even.
        round_ties_even = Rule::Exact(UnaryOp::RoundEven);
        /// The square root, correctly rounded.
        sqrt = Rule::Exact(UnaryOp::Sqrt);
        /// `1 / sqrt(x)`.
        rsqrt = Rule::Accurate(MathOp::Rsqrt);
        /// `1 / x`.
        recip = Rule::Composed(recip);
        /// `e^x`.
        exp = Rule::Accurate(MathOp::Exp);
        /// `2^x`.
        exp2 = Rule::Accurate(MathOp::Exp2);
        /// `e^x - 1`, accurate near 0.
        exp_m1 = Rule::Accurate(MathOp::Expm1);
        /// The natural logarithm.
        ln = Rule::Accurate(MathOp::Ln);
        /// The logarithm to base 2.
        log2 = Rule::Accurate(MathOp::Log2);
        /// `ln(1 + x)`, accurate near 0.
        ln_1p = Rule::Accurate(MathOp::Ln1p);
        /// The sine.
        sin = Rule::Accurate(MathOp::Sin);
        /// The cosine.
        cos = Rule::Accurate(MathOp::Cos);
        /// The tangent.
        tan = Rule::Accurate(MathOp::Tan);
        /// The hyperbolic tangent.
        tanh = Rule::Accurate(MathOp::Tanh);
        /// The error function.
        erf = Rule::Accurate(MathOp::Erf);
        /// `1 / (1 + e^-x)`.
        sigmoid = Rule::Accurate(MathOp::Sigmoid);
    }

    binary! { Float:
        /// Each element to the power `other`.
        powf = PairRule::Accurate(MathOp::Pow);
        /// The angle of the point whose y is `self` and whose x is `other`.
        atan2 = PairRule::Accurate(MathOp::Atan2);
        /// Each element with the sign of `other`.
        copysign = PairRule::Exact(BinaryOp::CopySign);
        /// `e^(self - other)`, and 0 where both are negative infinity. An online softmax needs this
        /// when everything that it has seen is masked.
        exp_sub = PairRule::Composed(exp_sub);
    }

    unary! { Float:
        /// A faster, looser `sqrt`.
        fast_sqrt = Rule::Fast(MathOp::Sqrt);
        /// A faster, looser `rsqrt`.
        fast_rsqrt = Rule::Fast(MathOp::Rsqrt);
        /// A faster, looser `exp`.
        fast_exp = Rule::Fast(MathOp::Exp);
        /// A faster, looser `exp2`.
        fast_exp2 = Rule::Fast(MathOp::Exp2);
        /// A faster, looser `ln`.
        fast_ln = Rule::Fast(MathOp::Ln);
        /// A faster, looser `log2`.
        fast_log2 = Rule::Fast(MathOp::Log2);
        /// A faster, looser `sin`.
        fast_sin = Rule::Fast(MathOp::Sin);
        /// A faster, looser `cos`.
        fast_cos = Rule::Fast(MathOp::Cos);
        /// A faster, looser `tanh`.
        fast_tanh = Rule::Fast(MathOp::Tanh);
        /// A faster, looser `sigmoid`.
        fast_sigmoid = Rule::Fast(MathOp::Sigmoid);
    }

    binary! { Float:
        /// A faster, looser `/`.
        fast_div = PairRule::Fast(MathOp::Div);
        /// A faster, looser `powf`.
        fast_powf = PairRule::Fast(MathOp::Pow);
    }

    /// `self * a + b`, rounded once.
    #[track_caller]
    pub fn mul_add<A: Operand<T, S>, B: Operand<T, A::Shape>>(self, a: A, b: B) -> Tile<T, B::Shape>
    where
        T: Float,
    {
        Tile::new(Raw::elementwise(Op::Fma, &[self.0, a.operand(), b.operand()]))
    }

    /// Each element to a whole power, by multiplying.
    #[track_caller]
    pub fn powi(self, power: i32) -> Self
    where
        T: Float,
    {
        Tile::new(powi(self.raw(), power))
    }

    /// Which elements are NaN.
    #[track_caller]
    pub fn is_nan(self) -> Tile<bool, S>
    where
        T: Float,
    {
        Tile::new(self.raw().is_nan())
    }

    /// Which elements are neither infinite nor NaN.
    #[track_caller]
    pub fn is_finite(self) -> Tile<bool, S>
    where
        T: Float,
    {
        Tile::new(compare_with_infinity(self.raw(), CompareOp::Lt))
    }

    /// Which elements are infinite.
    #[track_caller]
    pub fn is_infinite(self) -> Tile<bool, S>
    where
        T: Float,
    {
        Tile::new(compare_with_infinity(self.raw(), CompareOp::Eq))
    }
}

/// `x` in a type that has infinities, and room to compute.
fn wide(x: Raw) -> Raw {
    if x.elem().is_small_float() { x.cast(tile_ir::ElemType::F32) } else { x }
}

fn compare_with_infinity(x: Raw, op: CompareOp) -> Raw {
    let size = wide(x).unary(UnaryOp::Abs);
    size.compare(op, size.like_float(f64::INFINITY))
}

fn clamp(x: Raw, low: Raw, high: Raw) -> Raw {
    let clamped = x.binary(BinaryOp::Max, low).binary(BinaryOp::Min, high);
    if x.elem().is_float() { x.is_nan().select(x, clamped) } else { clamped }
}

fn trailing_zeros(x: Raw) -> Raw {
    (!x & (x - x.like(1))).unary(UnaryOp::CountOnes)
}

fn is_negative(x: Raw) -> Raw {
    x.compare(CompareOp::Lt, x.like(0))
}

fn div_ceil(a: Raw, b: Raw) -> Raw {
    let rest = a % b;
    let mut falls_short = rest.compare(CompareOp::Ne, a.like(0));
    if a.elem().is_signed() {
        falls_short = falls_short & !is_negative(rest ^ b);
    }
    a / b + falls_short.cast(a.elem())
}

fn div_euclid(a: Raw, b: Raw) -> Raw {
    if !a.elem().is_signed() {
        return a / b;
    }
    let quotient = a / b;
    is_negative(a % b).select(
        quotient - b.binary(BinaryOp::Min, a.like(1)).binary(BinaryOp::Max, a.like(-1)),
        quotient,
    )
}

fn rem_euclid(a: Raw, b: Raw) -> Raw {
    let rest = a % b;
    if !a.elem().is_signed() {
        return rest;
    }
    is_negative(rest).select(rest + b.unary(UnaryOp::Abs), rest)
}

fn round(x: Raw) -> Raw {
    x.widened(|x| {
        let whole = x.unary(UnaryOp::Trunc);
        let rounds_away = (x - whole).unary(UnaryOp::Abs).compare(CompareOp::Ge, x.like_float(0.5));
        rounds_away.select(whole + x.like(1).binary(BinaryOp::CopySign, x), whole)
    })
}

fn recip(x: Raw) -> Raw {
    x.like(1) / x
}

pub(crate) fn exp_sub(x: Raw, top: Raw) -> Raw {
    let top = wide(top);
    let is_empty = top.compare(CompareOp::Eq, top.like_float(f64::NEG_INFINITY));
    let top = is_empty.select(top.like(0), top);
    x.widened(|x| (x - top).math(MathOp::Exp, false))
}

fn powi(x: Raw, power: i32) -> Raw {
    x.widened(|x| {
        let Some(highest) = power.unsigned_abs().checked_ilog2() else {
            return x.like(1).broadcast(&x.shape());
        };
        let mut product = x;
        for bit in (0..highest).rev() {
            product = product * product;
            if power.unsigned_abs() >> bit & 1 == 1 {
                product = product * x;
            }
        }
        if power < 0 { recip(product) } else { product }
    })
}
