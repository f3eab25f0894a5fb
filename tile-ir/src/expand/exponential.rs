//! `exp`, `exp2`, `expm1`, `sinh` and `cosh`. Each splits a power as 2^n times a number near 1.

use super::expr::{Expr, power_of_two};
use crate::ApproxOp;

pub(super) fn exp(x: Expr) -> Expr {
    if !x.is_single() {
        return exp_of_sum(x, None);
    }
    // n stops at the normal exponents. The fraction then takes up the rest, so that the last product
    // overflows or goes subnormal by itself, and an infinity or a NaN passes through.
    let [log2_e, log2_e_low] = x.coefficients().log2_e;
    let rounder = x.rounder() + 127.0;
    // A clamp from 0 to 1 is free: the hardware does it as part of the multiply-add.
    let share = x.fma(log2_e / 253.0, 126.0 / 253.0).max(0.0).min(1.0);
    let biased = share.fma(253.0, rounder - 126.0);
    let fraction = x.fma(log2_e_low, x.fma(log2_e, x.literal(rounder) - biased));
    fraction.approx(ApproxOp::Exp2) * (biased.bits() << 23).bitcast(x.elem())
}

pub(super) fn exp2(x: Expr) -> Expr {
    if x.is_single() {
        let subnormal = x.lt(-126.0);
        let power = x.unless(subnormal, x + 32.0).approx(ApproxOp::Exp2);
        return power.unless(subnormal, power * power_of_two(-32));
    }
    let x = x.clamp(-1080.0, 1025.0);
    let [ln_2, ln_2_low] = x.coefficients().ln_2;
    let rounded = x + x.rounder();
    let fraction = x - (rounded - x.rounder());
    scale(near_one(fraction.fma(ln_2, fraction * ln_2_low)), rounded)
}

/// 2^x, where that is certain to be a normal number.
pub(super) fn bounded_exp2(x: Expr) -> Expr {
    if x.is_single() {
        return x.approx(ApproxOp::Exp2);
    }
    let rounded = x + x.rounder();
    let fraction = x - (rounded - x.rounder());
    let power = near_one(fraction * x.coefficients().ln_2[0]);
    (power.bits() + (rounded.bits() << x.mantissa_bits())).bitcast(x.elem())
}

pub(super) fn expm1(x: Expr) -> Expr {
    let (rounded, r) = reduce(x.clamp(-40.0, x.by_width(89.0, 710.0)));
    let small = (r * r).fma(r.polynomial(x.coefficients().exp), r);
    // 2^n small + (2^n − 1), by halves since 2^n may overflow. Halving would round a subnormal.
    let half = ((rounded.bits() + (x.exponent_bias() - 1)) << x.mantissa_bits()).bitcast(x.elem());
    let result = small.fma(half, half - 0.5) * 2.0;
    result.unless(x.abs().lt(power_of_two(-60)), x)
}

pub(super) fn sinh(x: Expr) -> Expr {
    let (size, half) = (x.abs(), half_growth(x));
    let far = half.rough_reciprocal().fma(-0.25, half);
    size.odd_series(x.coefficients().sinh).unless(size.ge(1.0), far).copysign(x)
}

pub(super) fn cosh(x: Expr) -> Expr {
    let half = half_growth(x);
    let sum = half.rough_reciprocal().fma(0.25, half);
    // Near 0 the roundings could leave it just under its least value.
    sum.unless(sum.lt(1.0), 1.0)
}

/// e^|x| / 2 within an ulp on any device, also where e^|x| itself overflows.
fn half_growth(x: Expr) -> Expr {
    let (size, limit) = (x.abs(), x.by_width(110.0, 750.0));
    let (rounded, r) = reduce(size.unless(size.gt(limit), limit));
    scale(near_one(r), rounded - 1.0)
}

/// e^(x + low) within an ulp on any device. `low` is at most a few ulps of `x`.
pub(super) fn exp_of_sum<'a>(x: Expr<'a>, low: Option<Expr<'a>>) -> Expr<'a> {
    let limit = x.by_width(110.0, 750.0);
    let (rounded, r) = reduce(x.clamp(-limit, limit));
    let r = low.map_or(r, |low| r + low.only_if(x.abs().lt(limit), 0.0));
    scale(near_one(r), rounded)
}

/// e^−|x| within an ulp on any device.
pub(super) fn decay(x: Expr) -> Expr {
    let (size, limit) = (x.abs(), x.by_width(110.0, 750.0));
    let (rounded, r) = reduce(-size.unless(size.gt(limit), limit));
    let raised = (rounded.bits() + (x.exponent_bias() + 64)) << x.mantissa_bits();
    near_one(r) * raised.bitcast(x.elem()) * power_of_two(-64)
}

/// For x = n ln 2 + r with the least |r|: n plus the rounder, and r.
fn reduce(x: Expr) -> (Expr, Expr) {
    let constants = x.coefficients();
    let rounded = x.fma(constants.log2_e[0], x.rounder());
    let n = rounded - x.rounder();
    (rounded, constants.ln_2.iter().fold(x, |rest, &part| n.fma(-part, rest)))
}

/// e^r for a reduced r.
fn near_one(r: Expr) -> Expr {
    r.polynomial(r.coefficients().exp).fma(r, 1.0).fma(r, 1.0)
}

/// x 2^n, given n plus the rounder. Two factors reach every subnormal, and round only once.
fn scale<'a>(x: Expr<'a>, rounded: Expr<'a>) -> Expr<'a> {
    let n = rounded.bits() - x.bits_of(x.rounder());
    let factor = |n: Expr<'a>| ((n + x.exponent_bias()) << x.mantissa_bits()).bitcast(x.elem());
    let half = n >> 1;
    x * factor(half) * factor(n - half)
}
