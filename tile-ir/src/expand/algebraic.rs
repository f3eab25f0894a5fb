//! `rsqrt` and the exact remainder.

use super::expr::{Expr, power_of_two};
use crate::ApproxOp;

pub(super) fn rsqrt(x: Expr) -> Expr {
    if !x.is_single() {
        return x.literal(1.0) / x.sqrt();
    }
    let subnormal = x.lt(x.min_normal());
    let result = x.unless(subnormal, x * power_of_two(24)).approx(ApproxOp::Rsqrt);
    result.unless(subnormal, result * power_of_two(12))
}

/// Long division, with digits of nearly a whole mantissa. A quotient of one digit takes one round.
pub(super) fn fmod<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let (dividend, divisor, width) = (x.abs(), y.abs(), x.mantissa_bits());
    let normal = divisor.unless(divisor.lt(y.min_normal()), divisor * power_of_two(64));
    // The divisor's mantissa, one digit below 1.
    let unit = (normal.bits() & ((1 << width) - 1)) | x.bits_of(power_of_two(2 - width));
    let [rest] = Expr::map([dividend, divisor, unit.bitcast(x.elem())], |[rest, divisor, unit]| {
        Expr::repeat([rest], |[rest]| {
            let binade = (rest.bits() & (-1 << width)).bitcast(x.elem());
            let multiple = (unit * binade).max(divisor);
            // Rounding can make the digit one too large. The difference is exact either way.
            let rest = (-(rest / multiple).trunc()).fma(multiple, rest);
            let rest = rest.unless(rest.lt(0.0), rest + multiple);
            (rest.ge(divisor) & divisor.gt(0.0), [rest])
        })
    });
    rest.unless(dividend.lt(divisor), dividend).copysign(x).only_if(divisor.gt(0.0), f64::NAN)
}
