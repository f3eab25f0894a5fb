//! The gradients of operations on each element. At a kink they are those of kernels.

use crate::custom::function_gradient;
use crate::graph::{Map, Node};
use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LN_10};
use tile::dynamic::{BinaryOp, CompareOp, MathOp, UnaryOp};

/// What the operand at a position gets of the gradient `g` of `y`, in the shape of that.
pub fn slope(map: &Map, y: &Node, operands: &[Node], at: usize, g: &Node) -> Option<Node> {
    let (x, other) = (&operands[at], &operands[operands.len() - 1 - at.min(operands.len() - 1)]);
    let (one, number) = (x.like(1.0), |value| x.like(value));
    let is_nonzero = |x: &Node| x.compare(CompareOp::Ne, &x.like(0.0));
    let slope = match *map {
        Map::Cast => return Some(g.cast(x.elem())),
        Map::Select if at == 1 => return Some(g.only_if(&operands[0])),
        Map::Select => return Some(operands[0].select(&number(0.0), g)),
        Map::Function(ref function) => return Some(function_gradient(function, operands, at, g)),
        Map::Binary(BinaryOp::Sub) if at == 1 => return Some(-g.clone()),
        Map::Binary(BinaryOp::Add | BinaryOp::Sub) => return Some(g.clone()),
        Map::Math(MathOp::Rem) if at == 0 => return Some(g.clone()),
        Map::Unary(UnaryOp::Neg) => return Some(-g.clone()),
        Map::Binary(BinaryOp::Div) if at == 0 => return Some(g / other),
        Map::Binary(BinaryOp::Div) => return Some(-(g * y / x)),
        Map::Binary(BinaryOp::Mul) => other.clone(),
        Map::Binary(BinaryOp::Min | BinaryOp::Max) => {
            let wins = x.compare(
                if *map == Map::Binary(BinaryOp::Min) { CompareOp::Lt } else { CompareOp::Gt },
                other,
            );
            let ties = x
                .compare(CompareOp::Ge, other)
                .binary(BinaryOp::And, &x.compare(CompareOp::Le, other));
            return Some(wins.select(g, &(g * number(0.5)).only_if(&ties)));
        }
        Map::Binary(BinaryOp::CopySign) if at == 0 => {
            one.binary(BinaryOp::CopySign, x) * one.binary(BinaryOp::CopySign, other)
        }
        Map::Unary(UnaryOp::Abs) => one.binary(BinaryOp::CopySign, x).only_if(&is_nonzero(x)),
        Map::Unary(UnaryOp::Sqrt) => number(0.5) / y,
        Map::Math(op) => match op {
            MathOp::Exp => y.clone(),
            MathOp::Expm1 => y + one,
            MathOp::Ln => return Some(g / x),
            MathOp::Log2 => number(1.0 / LN_2) / x,
            MathOp::Log10 => number(1.0 / LN_10) / x,
            MathOp::Ln1p => return Some(g / (x + one)),
            MathOp::Sin => x.math(MathOp::Cos),
            MathOp::Cos => -x.math(MathOp::Sin),
            MathOp::Tan => y * y + one,
            MathOp::Asin => (one - x * x).math(MathOp::Rsqrt),
            MathOp::Acos => -(one - x * x).math(MathOp::Rsqrt),
            MathOp::Atan => return Some(g / (x * x + one)),
            MathOp::Sinh => x.math(MathOp::Cosh),
            MathOp::Cosh => x.math(MathOp::Sinh),
            MathOp::Tanh => one - y * y,
            MathOp::Sigmoid => y * (one - y),
            MathOp::Erf => (-(x * x)).math(MathOp::Exp) * number(FRAC_2_SQRT_PI),
            MathOp::Erfc => (-(x * x)).math(MathOp::Exp) * number(-FRAC_2_SQRT_PI),
            MathOp::Rsqrt => y * y * y * number(-0.5),
            MathOp::Pow if at == 0 => {
                other * x.math2(MathOp::Pow, &(other - one).only_if(&is_nonzero(other)))
            }
            MathOp::Pow => y * is_nonzero(other).select(other, &one).math(MathOp::Ln),
            MathOp::Atan2 => {
                other * number(if at == 0 { 1.0 } else { -1.0 }) / (x * x + other * other)
            }
            MathOp::Hypot => x / is_nonzero(y).select(y, &one),
            MathOp::Rem => -(other / x).unary(UnaryOp::Trunc),
            _ => Node::refusal(format_args!("`{}` has no gradient", op.name())),
        },
        _ => return None,
    };
    Some(g * slope)
}
