//! `tanh`, `erf`, `erfc` and `sigmoid`, which approach their limits exponentially.

use super::exponential::{bounded_exp2, decay, exp_of_sum, exp2};
use super::expr::Expr;
use crate::ApproxOp;
use std::f64::consts::LOG2_E;

pub(super) fn tanh(x: Expr) -> Expr {
    let size = x.abs();
    let near = size.odd_series(x.coefficients().tanh);
    let far = (normal_exp2(size * (2.0 * LOG2_E)) + 1.0).rough_reciprocal().fma(-2.0, 1.0);
    near.unless(size.ge(0.6), far).copysign(x)
}

pub(super) fn erf(x: Expr) -> Expr {
    let (size, fits) = (x.abs(), x.coefficients());
    let near = (x * x).polynomial(fits.erf).fma(size, size);
    let (capped, is_far) = if x.is_single() {
        (size.min(4.0), size.ge(1.0))
    } else {
        // The bits of sizes rise as they do, and comparing those spares the `f64` units. The sum wraps for a NaN.
        let (bits, room) = (size.bits(), i64::MAX - x.bits_of(f64::INFINITY));
        (bits.min(x.bits_of(6.0)).bitcast(x.elem()), (bits + room).ge(x.bits_of(1.0) + room))
    };
    let far = x.literal(1.0) - bounded_exp2((capped - 1.0).polynomial(fits.erf_far));
    near.unless(is_far, far).copysign(x)
}

/// For a = |x| it is e^−a² (1 + P(z)) / (1 + 2a), where z = (a − 3) / (a + 3). Each quotient is mended
/// by its remainder, and a² is carried as a pair, since the exponential magnifies its rounding.
pub(super) fn erfc(x: Expr) -> Expr {
    // The result is 0 from here on. Unlike `min`, this keeps a NaN.
    let (size, limit) = (x.abs(), x.by_width(10.25, 27.5));
    let a = size.unless(size.gt(limit), limit);

    let inverse = (a + 3.0).rough_reciprocal();
    let rough = inverse.fma(-6.0, 1.0);
    let z = (-rough).fma(a, (rough + 1.0).fma(-3.0, a)).fma(inverse, rough);
    let p = z.polynomial(x.coefficients().erfc);

    let inverse = a.fma(2.0, 1.0).rough_reciprocal();
    let rough = p.fma(inverse, inverse);
    let remainder = rough.fma(a * -2.0, 1.0) - rough + p;
    let factor = remainder.fma(inverse, rough);

    let square = a * a;
    let tail = factor * exp_of_sum(-square, Some((-a).fma(a, square)));
    tail.unless(x.lt(0.0), x.literal(2.0) - tail)
}

/// With e = e^−|x| it is e / (1 + e) below zero and 1 / (1 + e) above, so nothing overflows. The
/// hardware's `Exp2` would use up all four ulps where the quotient falls below a power of two.
pub(super) fn sigmoid(x: Expr) -> Expr {
    let e = decay(x);
    let numerator = e.only_if(x.lt(0.0), 1.0);
    let reciprocal = (e + 1.0).rough_reciprocal();
    let quotient = numerator * reciprocal;
    // The remainder against the unrounded 1 + e mends both that sum and the reciprocal.
    (-quotient).fma(e, numerator - quotient).fma(reciprocal, quotient)
}

/// 2^x, where a subnormal result does not matter.
fn normal_exp2(x: Expr) -> Expr {
    if x.is_single() { x.approx(ApproxOp::Exp2) } else { exp2(x) }
}
