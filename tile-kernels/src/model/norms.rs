//! Layer and RMS normalisation, along rows.

use super::rows::suits_rows;
use tile::prelude::*;

/// `out = (x - mean) / sqrt(variance + 1e-5) * weight + bias` for each row, which is read once. For
/// rows beyond 65,536, use [`looped_layer_norm()`].
#[tile::autotune(
    BR = [1, 2, 4, 8, 16, 32, 64], warps = [4, 1, 2, 8, 16, 32],
    key = [N], keep = suits_rows(BR, snug(N), warps),
)]
#[tile::derive(BN = snug(N))]
#[tile::jit(fast_math)]
pub fn layer_norm<T: Float, R: Dim, N: Dim, const BR: usize, const BN: usize>(
    x: &Tensor<T, (R, N)>,
    weight: &Tensor<T, (N,)>,
    bias: &Tensor<T, (N,)>,
    out: &mut Tensor<T, (R, N)>,
) {
    let (r, n) = (R::program_tile::<BR>(0), N::whole::<BN>());
    let (v, count) = (x.load((r, n)).cast::<f32>(), N::len() as f32);
    let d = n.valid().row().select(v - v.sum::<1>() / count, 0.0);
    let scale = ((d * d).sum::<1>() / count + 1e-5).rsqrt();
    let y = d * scale * weight.load(n).cast::<f32>() + bias.load(n).cast::<f32>();
    out.store((r, n), y.cast());
}

/// As [`layer_norm()`], for rows of any length. It reads each twice.
#[tile::autotune(
    B = [4096, 2048, 8192, 16384], warps = [8, 4, 16, 32],
    key = [N], keep = (512 * warps..=1024 * warps).contains(&B),
)]
#[tile::jit(fast_math)]
pub fn looped_layer_norm<T: Float, R: Dim, N: Dim, const B: usize>(
    x: &Tensor<T, (R, N)>,
    weight: &Tensor<T, (N,)>,
    bias: &Tensor<T, (N,)>,
    out: &mut Tensor<T, (R, N)>,
) {
    // Moments about the row's first element lose little to cancellation, and need only one pass.
    let (r, count) = (R::program(0), N::len() as f32);
    let first = x.load((r, 0));
    let (mut sum, mut squares) = (scalar(0.0f32), scalar(0.0f32));
    for n in N::tiles::<B>() {
        let d = x.load_or((r, n), first).cast::<f32>() - first.cast::<f32>();
        sum += d.sum::<0>();
        squares += (d * d).sum::<0>();
    }
    let drift = sum / count;
    let (mean, scale) =
        (first.cast::<f32>() + drift, (squares / count - drift * drift + 1e-5).rsqrt());
    for n in N::tiles::<B>() {
        let d = x.load((r, n)).cast::<f32>() - mean;
        let y = d * scale * weight.load(n).cast::<f32>() + bias.load(n).cast::<f32>();
        out.store((r, n), y.cast());
    }
}

/// `out = x / sqrt(mean(x²) + epsilon) * weight` for each row, which is read once. For rows beyond
/// 65,536, use [`looped_rms_norm()`].
#[tile::autotune(
    BR = [1, 2, 4, 8, 16, 32, 64], warps = [4, 1, 2, 8, 16, 32],
    key = [N], keep = suits_rows(BR, snug(N), warps),
)]
#[tile::derive(BN = snug(N))]
#[tile::jit(fast_math)]
pub fn rms_norm<T: Float, R: Dim, N: Dim, const BR: usize, const BN: usize>(
    x: &Tensor<T, (R, N)>,
    weight: &Tensor<T, (N,)>,
    out: &mut Tensor<T, (R, N)>,
    epsilon: f32,
) {
    let (r, n) = (R::program_tile::<BR>(0), N::whole::<BN>());
    let v = x.load((r, n)).cast::<f32>();
    let scale = ((v * v).sum::<1>() / N::len() as f32 + epsilon).rsqrt();
    out.store((r, n), (v * scale * weight.load(n).cast::<f32>()).cast());
}

/// As [`rms_norm()`], for rows of any length. It reads each twice.
#[tile::autotune(
    B = [4096, 2048, 8192, 16384], warps = [8, 4, 16, 32],
    key = [N], keep = (512 * warps..=1024 * warps).contains(&B),
)]
#[tile::jit(fast_math)]
pub fn looped_rms_norm<T: Float, R: Dim, N: Dim, const B: usize>(
    x: &Tensor<T, (R, N)>,
    weight: &Tensor<T, (N,)>,
    out: &mut Tensor<T, (R, N)>,
    epsilon: f32,
) {
    let (r, mut squares) = (R::program(0), scalar(0.0f32));
    for n in N::tiles::<B>() {
        let v = x.load((r, n)).cast::<f32>();
        squares += (v * v).sum::<0>();
    }
    let scale = (squares / N::len() as f32 + epsilon).rsqrt();
    for n in N::tiles::<B>() {
        let y = x.load((r, n)).cast::<f32>() * scale * weight.load(n).cast::<f32>();
        out.store((r, n), y.cast());
    }
}
