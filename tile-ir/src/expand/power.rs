//! `pow`, as e^(y ln x). That magnifies the logarithm's error up to 745 times, so the logarithm and
//! the product are carried as pairs of floats.

use super::exponential::exp_of_sum;
use super::expr::Expr;
use super::logarithm::{self, Split};
use std::f64::consts::FRAC_1_SQRT_2;

pub(super) fn pow<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let product = ln(x.abs()).times_float(y);
    with_special_cases(exp_of_sum(product.high, Some(product.low)), x, y)
}

/// C's `pow`, given e^(y ln |x|).
pub(super) fn with_special_cases<'a>(size: Expr<'a>, x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let size = size.unless(x.abs().eq(1.0) | y.eq(0.0), 1.0);
    let odd = (y - (y * 0.5).trunc() * 2.0).abs().eq(1.0);
    let complex = x.lt(0.0) & x.gt(f64::NEG_INFINITY) & y.trunc().ne(y);
    size.unless(odd, size.copysign(x)).unless(complex, f64::NAN)
}

/// ln x = e ln 2 + s (2 + s² (2/3 + s² P(s²))), with s = f / (2 + f).
fn ln(x: Expr) -> Pair {
    let fits = x.coefficients();
    let Split { exponent, fraction: f, normal } = Split::new(x, FRAC_1_SQRT_2);
    let reciprocal = (f + 2.0).rough_reciprocal();
    let high = f * reciprocal;
    let s = Pair::sum(high, (-high).fma(f, high.fma(-2.0, f)) * reciprocal);
    let square = s.times(s);
    let tail = Pair::sum(
        x.literal(fits.two_thirds[0]),
        square.high.polynomial(fits.atanh).fma(square.high, fits.two_thirds[1]),
    );
    let small = s.times(Pair::constant(x, [2.0, 0.0]).plus(square.times(tail)));
    let total = Pair::constant(x, fits.ln_2).times_float(exponent).plus(small);
    Pair { high: logarithm::with_special_cases(total.high, normal), low: total.low }
}

/// A number as the sum of a float and a correction of a few ulps.
#[derive(Clone, Copy)]
struct Pair<'a> {
    high: Expr<'a>,
    low: Expr<'a>,
}

impl<'a> Pair<'a> {
    fn constant(like: Expr<'a>, [high, low]: [f64; 2]) -> Self {
        Pair { high: like.literal(high), low: like.literal(low) }
    }

    /// Exact if `large` is zero or the larger.
    fn sum(large: Expr<'a>, small: Expr<'a>) -> Self {
        let high = large + small;
        Pair { high, low: (large - high) + small }
    }

    /// `self` must be zero or the larger.
    fn plus(self, small: Self) -> Self {
        let Pair { high, low } = Pair::sum(self.high, small.high);
        Pair { high, low: low + (self.low + small.low) }
    }

    fn times_float(self, factor: Expr<'a>) -> Self {
        let high = self.high * factor;
        Pair { high, low: self.low.fma(factor, self.high.fma(factor, -high)) }
    }

    fn times(self, other: Self) -> Self {
        let Pair { high, low } = self.times_float(other.high);
        Pair { high, low: self.high.fma(other.low, low) }
    }
}
