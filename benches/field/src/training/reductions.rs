//! Losses, and gradients that sum over tokens.

use tile::prelude::*;

/// The loss of each row. The logits become their own gradient.
#[tile::python(returns = [loss])]
#[tile::autotune(B = [4096, 8192, 16384, 32768], warps = [8, 16, 32], key = [V], keep = B <= 2048 * warps)]
#[tile::jit(fast_math)]
pub fn cross_entropy<R: Dim, V: Dim, const B: usize>(
    logits: &mut Tensor<bf16, (R, V)>,
    labels: &Tensor<i64, (R,)>,
    scale: f32,
    loss: &mut Tensor<f32, (R,)>,
) {
    let r = R::program(0);
    let label = labels.load(r);
    let (mut top, mut total) = (scalar(f32::NEG_INFINITY), scalar(0.0));
    for v in V::tiles::<B>() {
        let x = logits.load_or((r, v), f32::NEG_INFINITY).cast::<f32>();
        (top, total) = x.max_and_sum::<0>(top, total);
    }
    let lse = top + total.ln();
    loss.store(r, (lse - logits.load((r, label)).cast::<f32>()) * scale);
    for v in V::tiles::<B>() {
        let p = (logits.load((r, v)).cast::<f32>() - lse).exp();
        logits.store((r, v), ((v.index() == label).select(p - 1.0, p) * scale).cast());
    }
}

/// As `cross_entropy`, but the second pass goes backwards, to find the row's end still in the L2 cache.
#[tile::python(returns = [loss])]
#[tile::autotune(B = [4096, 8192, 16384, 32768], warps = [8, 16, 32], key = [V], keep = B <= 2048 * warps)]
#[tile::jit(fast_math)]
pub fn cross_entropy_reversed<R: Dim, V: Dim, const B: usize>(
    logits: &mut Tensor<bf16, (R, V)>,
    labels: &Tensor<i64, (R,)>,
    scale: f32,
    loss: &mut Tensor<f32, (R,)>,
) {
    let r = R::program(0);
    let label = labels.load(r);
    let (mut top, mut total) = (scalar(f32::NEG_INFINITY), scalar(0.0));
    for v in V::tiles::<B>() {
        let x = logits.load_or((r, v), f32::NEG_INFINITY).cast::<f32>();
        (top, total) = x.max_and_sum::<0>(top, total);
    }
    let lse = top + total.ln();
    loss.store(r, (lse - logits.load((r, label)).cast::<f32>()) * scale);
    for v in V::tiles::<B>().rev() {
        let p = (logits.load((r, v)).cast::<f32>() - lse).exp();
        logits.store((r, v), ((v.index() == label).select(p - 1.0, p) * scale).cast());
    }
}

#[tile::python(T = [f32, bf16])]
#[tile::autotune(BT = [1, 4, 16], BD = [256, 1024], warps = [4, 8], key = [D])]
#[tile::jit]
pub fn embedding_backward<T: Float, R: Dim, V: Dim, D: Dim, const BT: usize, const BD: usize>(
    dy: &Tensor<bf16, (R, D)>,
    ids: &Tensor<i64, (R,)>,
    table: &mut Tensor<T, (V, D)>,
) {
    let (d, r) = (D::program_tile::<BD>(0), R::program_tile::<BT>(1));
    table.atomic_add(
        (ids.load(r).when(r.valid()), d),
        dy.load((r, d)).cast::<T>(),
        Ordering::Relaxed,
    );
}

/// One element for each thread, so that a warp's atomics are neighbours.
#[tile::python(T = [f32, bf16])]
#[tile::autotune(PIECES = [2, 8], warps = [4, 8], key = [D])]
#[tile::derive(BD = 32 * warps)]
#[tile::jit(grid = [D.div_ceil(BD * PIECES), R])]
pub fn embedding_backward_narrow<
    T: Float,
    R: Dim,
    V: Dim,
    D: Dim,
    const PIECES: usize,
    const BD: usize,
>(
    dy: &Tensor<bf16, (R, D)>,
    ids: &Tensor<i64, (R,)>,
    table: &mut Tensor<T, (V, D)>,
) {
    let (r, d) = (program_id(1), D::tile::<BD>(program_id(0) * BD * PIECES));
    let pieces: Vec<_> = (0..PIECES).map(|piece| dy.load((r, d + piece * BD))).collect();
    for (piece, g) in pieces.into_iter().enumerate() {
        table.atomic_add((ids.load(r), d + piece * BD), g.cast::<T>(), Ordering::Relaxed);
    }
}

/// One program sums whole columns.
#[tile::python(T = [bf16, f32], returns = [out])]
#[tile::autotune(BR = [64, 256, 1024], BN = [16, 32, 64], warps = [4, 8, 16], key = [R, N], keep = BR * BN <= 2048 * warps)]
#[tile::jit]
pub fn column_sum<T: Float, R: Dim, N: Dim, const BR: usize, const BN: usize>(
    x: &Tensor<T, (R, N)>,
    out: &mut Tensor<f32, (N,)>,
) {
    let n = N::program_tile::<BN>(0);
    let mut acc = zeros::<f32, (BR, BN)>();
    for r in R::tiles::<BR>() {
        acc += x.load((r, n)).cast::<f32>();
    }
    out.store(n, acc.sum::<0>().squeeze::<0>());
}
