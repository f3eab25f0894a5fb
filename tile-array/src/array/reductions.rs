//! Reductions. Each has a form for all elements, and one with `_axis` that takes [`Axes`].

use super::math::is_nan;
use super::{Array, Axes, Keep, axis};
use crate::graph::{Node, Op, Shape, Stride};
use tile::dynamic::{BinaryOp, CompareOp, ElemType, MathOp, UnaryOp};
use tile::prelude::{Elem, Float, Num};

/// A variance of more elements takes one pass, in `f64`. One of fewer takes two, over a row in registers.
const MAX_TWO_PASSES: usize = 1 << 15;

fn count(x: &Node, shape: &[usize]) -> usize {
    x.shape().iter().zip(shape).filter(|(whole, kept)| whole != kept).map(|it| it.0).product()
}

fn mean(x: &Node, shape: &[usize]) -> Node {
    let wide = x.widened();
    wide.reduce(BinaryOp::Add, shape) / Node::length(wide.elem(), count(x, shape) as i64)
}

fn variance(x: &Node, shape: &[usize], correction: usize) -> Node {
    let (count, wide) = (count(x, shape), x.widened());
    let over = |sum: Node| &sum / Node::length(sum.elem(), count.saturating_sub(correction) as i64);
    if count <= MAX_TWO_PASSES || x.elem() == ElemType::F64 {
        let centred = &wide - mean(x, shape);
        return over((&centred * &centred).reduce(BinaryOp::Add, shape));
    }
    // Less its first element, the sum of squares is at most `count` times what remains of it.
    let first = x.slice(&vec![Stride::WHOLE; shape.len()], shape).marked(Op::Stop, None);
    let shifted = wide.cast(ElemType::F64) - first.cast(ElemType::F64);
    let (sum, squares) =
        (shifted.reduce(BinaryOp::Add, shape), (&shifted * &shifted).reduce(BinaryOp::Add, shape));
    over(squares - &sum * &sum / Node::length(ElemType::F64, count as i64)).cast(wide.elem())
}

fn extreme(x: &Node, op: BinaryOp, shape: &[usize]) -> Node {
    let plain = x.reduce(op, shape);
    if x.elem().is_float() {
        is_nan(x).reduce(BinaryOp::Or, shape).select(&x.like(f64::NAN), &plain)
    } else {
        plain
    }
}

/// Where the first NaN is, or else the first extreme. `positions` numbers the elements that are reduced together.
fn first_extreme(x: &Node, op: BinaryOp, shape: &[usize], positions: Node) -> Node {
    let len = count(x, shape) as i64;
    let elem = if len < 1 << 30 { ElemType::I32 } else { ElemType::I64 };
    let (positions, len) = (positions.cast(elem), Node::length(elem, len));
    let mut rank = x.compare(CompareOp::Eq, &x.reduce(op, shape)).select(&positions, &len);
    if x.elem().is_float() {
        rank = is_nan(x).select(&(positions - &len), &rank);
    }
    let first = rank.reduce(BinaryOp::Min, shape);
    first
        .compare(CompareOp::Lt, &first.like(0.0))
        .select(&(&first + len), &first)
        .cast(ElemType::I64)
}

/// The exponents less their greatest, which keeps them in range, and that.
fn lowered(x: &Node, shape: &[usize]) -> [Node; 2] {
    let wide = x.widened();
    let top = if x.len() == 0 {
        x.like(0.0).widened()
    } else {
        wide.reduce(BinaryOp::Max, shape).marked(Op::Stop, None)
    };
    let top =
        top.only_if(&top.unary(UnaryOp::Abs).compare(CompareOp::Lt, &top.like(f64::INFINITY)));
    [wide - &top, top]
}

fn log_sum(lowered: &Node, shape: &[usize]) -> Node {
    lowered.math(MathOp::Exp).reduce(BinaryOp::Add, shape).math(MathOp::Ln)
}

impl<T: Elem> Array<T> {
    /// `fold` takes the shape with 1 on these axes.
    #[track_caller]
    fn folded(&self, axes: impl Axes, fold: impl FnOnce(&Node, &[usize]) -> Node) -> Self {
        self.then(|x| {
            let [kept, shape] = axes.shapes(x.shape())?;
            Ok(fold(x, &kept).cast(x.elem()).reshape(&shape))
        })
    }
}

macro_rules! reductions {
    ($($(#[$doc:meta])* $all:ident, $some:ident = |$x:ident, $shape:ident| $node:expr;)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $all(&self) -> Self {
            self.$some(..)
        }

        #[doc = concat!("As [`", stringify!($all), "`](Self::", stringify!($all), "), along some axes.")]
        #[track_caller]
        pub fn $some(&self, axes: impl Axes) -> Self {
            self.folded(axes, |$x, $shape| $node)
        }
    )*};
}

impl Array<bool> {
    reductions! {
        /// Whether any element is true.
        any, any_axis = |x, shape| x.reduce(BinaryOp::Or, shape);
        /// Whether all are.
        all, all_axis = |x, shape| x.reduce(BinaryOp::And, shape);
    }
}

impl<T: Num> Array<T> {
    reductions! {
        /// The sum of all elements. Integers wrap, and floats narrower than `f32` are summed in that.
        sum, sum_axis = |x, shape| x.reduce(BinaryOp::Add, shape);
        /// Their product.
        prod, prod_axis = |x, shape| x.reduce(BinaryOp::Mul, shape);
        /// The least, and NaN if any is. It is an error if there is none.
        min, min_axis = |x, shape| extreme(x, BinaryOp::Min, shape);
        /// The greatest, likewise.
        max, max_axis = |x, shape| extreme(x, BinaryOp::Max, shape);
    }

    #[track_caller]
    fn position_of(&self, op: BinaryOp, along: isize) -> Array<i64> {
        self.then(|x| {
            let [kept, shape] = along.shapes(x.shape())?;
            Ok(first_extreme(x, op, &kept, x.positions(axis(along, x.shape())?)).reshape(&shape))
        })
    }

    /// The row-major position of the first NaN, or else of the first of the greatest elements.
    #[track_caller]
    pub fn argmax(&self) -> Array<i64> {
        self.flatten().argmax_axis(0)
    }

    /// The same, along an axis.
    #[track_caller]
    pub fn argmax_axis(&self, along: isize) -> Array<i64> {
        self.position_of(BinaryOp::Max, along)
    }

    /// As [`argmax`](Self::argmax), for the least.
    #[track_caller]
    pub fn argmin(&self) -> Array<i64> {
        self.flatten().argmin_axis(0)
    }

    /// The same, along an axis.
    #[track_caller]
    pub fn argmin_axis(&self, along: isize) -> Array<i64> {
        self.position_of(BinaryOp::Min, along)
    }
}

impl<T: Float> Array<T> {
    reductions! {
        /// The mean of all elements, and NaN if there is none.
        mean, mean_axis = |x, shape| mean(x, shape);
        /// The mean square of their distances from that, as in NumPy.
        var, var_axis = |x, shape| variance(x, shape, 0);
        /// The square root of [`var`](Self::var).
        std, std_axis = |x, shape| variance(x, shape, 0).unary(UnaryOp::Sqrt);
        /// The variance of a sample: its sum is divided by one less than the number of elements.
        sample_var, sample_var_axis = |x, shape| variance(x, shape, 1);
        /// `log(sum(exp(x)))`, without overflow.
        logsumexp, logsumexp_axis = |x, shape| {
            let [lowered, top] = lowered(x, shape);
            log_sum(&lowered, shape) + top
        };
    }

    #[track_caller]
    fn normalised(&self, along: isize, finish: impl FnOnce(Node, &[usize]) -> Node) -> Self {
        self.then(|x| {
            let [shape, _]: [Shape; 2] = Keep(along).shapes(x.shape())?;
            let [lowered, _] = lowered(x, &shape);
            Ok(finish(lowered, &shape).cast(x.elem()))
        })
    }

    /// `exp(x)`, scaled so that it sums to 1 along an axis.
    #[track_caller]
    pub fn softmax(&self, along: isize) -> Self {
        self.normalised(along, |lowered, shape| {
            let weights = lowered.math(MathOp::Exp);
            &weights * (weights.like(1.0) / weights.reduce(BinaryOp::Add, shape))
        })
    }

    /// The logarithm of that.
    #[track_caller]
    pub fn log_softmax(&self, along: isize) -> Self {
        self.normalised(along, |lowered, shape| &lowered - log_sum(&lowered, shape))
    }
}
