//! Softmax and cross entropy, along rows.

use super::rows::suits_rows;
use tile::prelude::*;

/// The softmax of each row, which is read once. For rows beyond 32,768, use [`looped_softmax()`].
///
/// Negative infinity gives 0. A row that holds nothing else, or a NaN, gives NaN throughout.
#[tile::autotune(
    BR = [1, 2, 4, 8, 16, 32, 64], warps = [4, 1, 2, 8, 16, 32],
    key = [N], keep = suits_rows(BR, snug(N), warps),
)]
#[tile::derive(BN = snug(N))]
#[tile::jit(fast_math)]
pub fn softmax<T: Float, R: Dim, N: Dim, const BR: usize, const BN: usize>(
    x: &Tensor<T, (R, N)>,
    out: &mut Tensor<T, (R, N)>,
) {
    let at = (R::program_tile::<BR>(0), N::whole::<BN>());
    let v = x.load_or(at, f32::NEG_INFINITY).cast::<f32>();
    let e = (v - v.amax::<1>()).exp();
    out.store(at, (e / e.sum::<1>()).cast());
}

/// As [`softmax()`], for rows of any length. It reads each twice.
#[tile::autotune(
    B = [4096, 2048, 8192, 16384], warps = [8, 4, 16, 32],
    key = [N], keep = (512 * warps..=1024 * warps).contains(&B),
)]
#[tile::jit(fast_math)]
pub fn looped_softmax<T: Float, R: Dim, N: Dim, const B: usize>(
    x: &Tensor<T, (R, N)>,
    out: &mut Tensor<T, (R, N)>,
) {
    let r = R::program(0);
    let (mut top, mut total) = (scalar(f32::NEG_INFINITY), scalar(0.0));
    for n in N::tiles::<B>() {
        (top, total) = x.load_or((r, n), f32::NEG_INFINITY).max_and_sum::<0>(top, total);
    }
    let shift = top + total.ln();
    for n in N::tiles::<B>() {
        out.store((r, n), (x.load((r, n)).cast::<f32>() - shift).exp().cast());
    }
}

/// The loss of each row: `ln(sum(exp(logits))) - logits[label]`. Rows may have any length.
///
/// A label that is out of range counts as one whose logit is 0.
#[tile::autotune(
    B = [4096, 1024, 2048, 8192], warps = [4, 1, 2, 8],
    key = [N], keep = (512 * warps..=2048 * warps).contains(&B),
)]
#[tile::jit(fast_math)]
pub fn cross_entropy<T: Float, R: Dim, N: Dim, const B: usize>(
    logits: &Tensor<T, (R, N)>,
    labels: &Tensor<i32, (R,)>,
    out: &mut Tensor<f32, (R,)>,
) {
    let r = R::program(0);
    let (mut top, mut total) = (scalar(f32::NEG_INFINITY), scalar(0.0));
    for n in N::tiles::<B>() {
        (top, total) = logits.load_or((r, n), f32::NEG_INFINITY).max_and_sum::<0>(top, total);
    }
    out.store(r, top + total.ln() - logits.load((r, labels.load(r))).cast::<f32>());
}
