//! Methods on each element. Those that Rust names otherwise than the array API standard have both names.

use super::{Array, Operand};
use crate::graph::Node;
use tile::dynamic::{BinaryOp, CompareOp, MathOp, UnaryOp, type_of};
use tile::prelude::{Elem, Float, Num, Scalar};

pub fn is_nan(x: &Node) -> Node {
    x.compare(CompareOp::Ne, x)
}

/// The lesser or the greater, and NaN if either is.
fn extreme(op: BinaryOp, a: &Node, b: &Node) -> Node {
    let plain = a.binary(op, b);
    if a.elem().is_float() {
        is_nan(a).binary(BinaryOp::Or, &is_nan(b)).select(&(a + b), &plain)
    } else {
        plain
    }
}

macro_rules! methods {
    ($($(#[$doc:meta])* $name:ident($($other:ident)?) -> $U:ty = |$x:ident| $node:expr;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(&self $(, $other: impl Operand<T>)?) -> Array<$U> {
            let $x = self.node();
            $(let $other = &$other.operand();)?
            Array::of($node)
        }
    )*};
}

macro_rules! functions {
    ($($name:ident $op:ident $what:literal),* $(,)?) => {
        methods!($(#[doc = concat!($what, " of each element.")] $name() -> T = |x| x.math(MathOp::$op);)*);
    };
}

impl<T: Elem> Array<T> {
    /// As Rust's `as` converts. It is the standard's `astype`.
    #[track_caller]
    pub fn cast<U: Elem>(&self) -> Array<U> {
        Array::of(self.node().cast(type_of::<U>()))
    }

    /// A function of scalars on each element: see [`map`](crate::map).
    #[track_caller]
    pub fn map<U: Elem>(
        &self,
        f: impl Fn(Scalar<T>) -> Scalar<U> + Send + Sync + 'static,
    ) -> Array<U> {
        crate::map(self, f)
    }

    methods! {
        /// `==`
        equal(other) -> bool = |x| x.compare(CompareOp::Eq, other);
        /// `!=`
        not_equal(other) -> bool = |x| x.compare(CompareOp::Ne, other);
        /// `<`
        less(other) -> bool = |x| x.compare(CompareOp::Lt, other);
        /// `<=`
        less_equal(other) -> bool = |x| x.compare(CompareOp::Le, other);
        /// `>`
        greater(other) -> bool = |x| x.compare(CompareOp::Gt, other);
        /// `>=`
        greater_equal(other) -> bool = |x| x.compare(CompareOp::Ge, other);
    }
}

impl Array<bool> {
    /// `a` where it holds, and `b` elsewhere. It is the standard's `where`.
    #[track_caller]
    pub fn select<T: Elem>(&self, a: impl Operand<T>, b: impl Operand<T>) -> Array<T> {
        Array::of(self.node().select(&a.operand(), &b.operand()))
    }
}

impl<T: Num> Array<T> {
    methods! {
        /// The magnitude of each element.
        abs() -> T = |x| x.unary(UnaryOp::Abs);
        /// The square of each element.
        square() -> T = |x| x * x;
        /// -1, 0 or 1, and NaN for NaN.
        sign() -> T = |x| {
            let [is_above, is_below] = [CompareOp::Gt, CompareOp::Lt].map(|op| x.compare(op, &x.like(0.0)));
            is_above.select(&x.like(1.0), &is_below.select(&x.like(-1.0), &x.marked(crate::graph::Op::Stop, None)))
        };
        /// The lesser of each pair, and NaN if either is.
        minimum(other) -> T = |x| extreme(BinaryOp::Min, x, other);
        /// The greater of each pair, and NaN if either is.
        maximum(other) -> T = |x| extreme(BinaryOp::Max, x, other);
        /// Each element, or 0 if it is less. The slope at 0 is 0.
        relu() -> T = |x| x.compare(CompareOp::Le, &x.like(0.0)).select(&x.like(0.0), x);
    }

    /// Each element, or the bound that it is beyond.
    #[track_caller]
    pub fn clip(&self, least: impl Operand<T>, most: impl Operand<T>) -> Self {
        let (x, least, most) = (self.node(), least.operand(), most.operand());
        let raised = x.compare(CompareOp::Lt, &least).select(&least, x);
        Array::of(raised.compare(CompareOp::Gt, &most).select(&most, &raised))
    }

    /// The matrix product, as in NumPy: leading axes broadcast, and a vector counts as a row on the left and as a
    /// column on the right. Floats are summed in `f32`, or in `f64`.
    #[track_caller]
    pub fn matmul(&self, other: &Self) -> Self {
        let (a, b) = (self.node(), other.node());
        Array::of(Node::checked([a, b], || {
            let depth = b.shape().get(b.rank().saturating_sub(2));
            if depth.is_none() || a.shape().last() != depth {
                return Err(format!(
                    "the shapes {:?} and {:?} do not multiply",
                    a.shape(),
                    b.shape()
                ));
            }
            let matrix = |x: &Node, axis| if x.rank() == 1 { x.with_axis(axis) } else { x.clone() };
            let product = matrix(a, 0).matmul(&matrix(b, 1));
            let is_added = |axis: usize| {
                [(2, a), (1, b)]
                    .iter()
                    .any(|(back, x)| axis + back == product.rank() && x.rank() == 1)
            };
            Ok(product.reshape(&Vec::from_iter(
                (0..product.rank())
                    .filter(|&axis| !is_added(axis))
                    .map(|axis| product.shape()[axis]),
            )))
        }))
    }
}

impl<T: Float> Array<T> {
    functions! {
        exp Exp "The exponential", expm1 Expm1 "`exp(x) - 1`", log Ln "The natural logarithm", ln Ln "The natural logarithm",
        log2 Log2 "The logarithm to the base 2", log10 Log10 "The logarithm to the base 10", log1p Ln1p "`log(1 + x)`",
        sin Sin "The sine", cos Cos "The cosine", tan Tan "The tangent",
        asin Asin "The inverse sine", acos Acos "The inverse cosine", atan Atan "The inverse tangent",
        sinh Sinh "The hyperbolic sine", cosh Cosh "The hyperbolic cosine", tanh Tanh "The hyperbolic tangent",
        erf Erf "The error function", erfc Erfc "`1 - erf(x)`", sigmoid Sigmoid "The logistic function", rsqrt Rsqrt "`1 / sqrt(x)`",
    }

    methods! {
        /// The square root of each element.
        sqrt() -> T = |x| x.unary(UnaryOp::Sqrt);
        /// `1 / x`
        reciprocal() -> T = |x| x.like(1.0) / x;
        /// Each element, rounded down.
        floor() -> T = |x| x.unary(UnaryOp::Floor);
        /// Each element, rounded up.
        ceil() -> T = |x| x.unary(UnaryOp::Ceil);
        /// Each element, rounded towards zero.
        trunc() -> T = |x| x.unary(UnaryOp::Trunc);
        /// The nearest integer, and of two the even one.
        round() -> T = |x| x.unary(UnaryOp::RoundEven);
        /// Each element to a power.
        pow(exponent) -> T = |x| x.math2(MathOp::Pow, exponent);
        /// The angle of the point whose second coordinate this is.
        atan2(first) -> T = |x| x.math2(MathOp::Atan2, first);
        /// `sqrt(x² + y²)`, without overflow.
        hypot(other) -> T = |x| x.math2(MathOp::Hypot, other);
        /// Each magnitude, with the sign of another.
        copysign(sign) -> T = |x| x.binary(BinaryOp::CopySign, sign);
        /// Which elements are NaN.
        isnan() -> bool = |x| is_nan(x);
        /// Which are infinite.
        isinf() -> bool = |x| x.unary(UnaryOp::Abs).compare(CompareOp::Eq, &x.like(f64::INFINITY));
        /// Which are neither.
        isfinite() -> bool = |x| x.unary(UnaryOp::Abs).compare(CompareOp::Lt, &x.like(f64::INFINITY));
        /// `x * sigmoid(x)`
        silu() -> T = |x| x * x.math(MathOp::Sigmoid);
        /// GELU, in its form with `tanh`.
        gelu() -> T = |x| x * (x * (x * x * x.like(0.071_354_816_272_600_25) + x.like(1.595_769_121_605_730_7))).math(MathOp::Sigmoid);
    }
}
