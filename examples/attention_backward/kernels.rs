//! Flash attention for training. The forward pass saves one number for each query, from which the
//! two backward kernels compute the attention weights again. Scores are kept in base 2.

use std::f32::consts::LOG2_E;
use tile::prelude::*;

/// Makes the score of each key that comes after its query negative infinity.
#[tile::func]
fn hide<S: Dim, const BM: usize, const BN: usize>(
    scores: Tile<f32, (BM, BN)>,
    (m, n): (Span<S, BM>, Span<S, BN>),
) -> Tile<f32, (BM, BN)> {
    (m.index().col() >= n.index().row()).select(scores, f32::NEG_INFINITY)
}

/// Causal attention. `log_total` is the logarithm of the sum of each query's weights.
#[tile::jit(fast_math, BM = 64, BN = 64, stages = 2)]
pub fn forward<T: Float, H: Dim, S: Dim, const D: usize, const BM: usize, const BN: usize>(
    q: &Tensor<T, (H, S, D)>,
    k: &Tensor<T, (H, S, D)>,
    v: &Tensor<T, (H, S, D)>,
    out: &mut Tensor<T, (H, S, D)>,
    log_total: &mut Tensor<f32, (H, S)>,
    scale: f32,
) {
    let (m, h) = (S::program_tile::<BM>(0), H::program(1));
    let query = q.load((h, m, ..));
    let mut top = full::<f32, (BM, One)>(f32::NEG_INFINITY);
    let (mut total, mut acc) = (zeros::<f32, (BM, One)>(), zeros::<f32, (BM, D)>());
    for n in S::tiles::<BN>().until(m.end()) {
        let s = hide(dot(query, k.load((h, n, ..)).t()) * (scale * LOG2_E), (m, n));
        let new_top = top.max(s.amax::<1>());
        let (p, fade) = ((s - new_top).exp2(), (top - new_top).exp2());
        total = total * fade + p.sum::<1>();
        acc = acc * fade + dot(p.cast(), v.load((h, n, ..)));
        top = new_top;
    }
    out.store((h, m, ..), (acc / total).cast());
    log_total.store((h, m), (top + total.log2()).squeeze::<1>());
}

/// The gradient of the queries. It runs first, and leaves in `delta` what `key_gradients` needs.
#[tile::autotune(
    BM = [64, 128], BN = [32, 64, 128], warps = [4, 8], stages = [2, 3],
    key = [S, D], keep = BM == 16 * warps && BN <= BM && 2 * BN >= BM,
)]
#[tile::jit(fast_math)]
pub fn query_gradient<
    T: Float,
    H: Dim,
    S: Dim,
    const D: usize,
    const BM: usize,
    const BN: usize,
>(
    q: &Tensor<T, (H, S, D)>,
    k: &Tensor<T, (H, S, D)>,
    v: &Tensor<T, (H, S, D)>,
    out: &Tensor<T, (H, S, D)>,
    d_out: &Tensor<T, (H, S, D)>,
    log_total: &Tensor<f32, (H, S)>,
    delta: &mut Tensor<f32, (H, S)>,
    dq: &mut Tensor<T, (H, S, D)>,
    scale: f32,
) {
    let (m, h) = (S::program_tile::<BM>(0), H::program(1));
    let (query, g) = (q.load((h, m, ..)), d_out.load((h, m, ..)));
    let level = (g.cast::<f32>() * out.load((h, m, ..)).cast::<f32>()).sum::<1>();
    let shift = log_total.load((h, m)).col();
    let mut acc = zeros::<f32, (BM, D)>();
    for n in S::tiles::<BN>().until(m.end()) {
        let key = k.load((h, n, ..));
        let (s, dp) = (dot(query, key.t()), dot(g, v.load((h, n, ..)).t()));
        let p = hide(s * (scale * LOG2_E) - shift, (m, n)).exp2();
        acc += dot((p * (dp - level)).cast(), key);
    }
    dq.store((h, m, ..), (acc * scale).cast());
    delta.store((h, m), level.squeeze::<1>());
}

/// The gradients of the keys and the values. Its scores are transposed, with a row for each key.
#[tile::autotune(
    BN = [64, 128], BM = [32, 64], warps = [8, 4], stages = [2, 3],
    key = [S, D], keep = BN <= 16 * warps,
)]
#[tile::jit(fast_math)]
pub fn key_gradients<T: Float, H: Dim, S: Dim, const D: usize, const BN: usize, const BM: usize>(
    q: &Tensor<T, (H, S, D)>,
    k: &Tensor<T, (H, S, D)>,
    v: &Tensor<T, (H, S, D)>,
    d_out: &Tensor<T, (H, S, D)>,
    log_total: &Tensor<f32, (H, S)>,
    delta: &Tensor<f32, (H, S)>,
    dk: &mut Tensor<T, (H, S, D)>,
    dv: &mut Tensor<T, (H, S, D)>,
    scale: f32,
) {
    let (n, h) = (S::program_tile::<BN>(0), H::program(1));
    let (key, value) = (k.load((h, n, ..)), v.load((h, n, ..)));
    let (mut key_acc, mut value_acc) = (zeros::<f32, (BN, D)>(), zeros::<f32, (BN, D)>());
    // A query past the end adds nothing, since its row of `d_out` loads as zeros.
    for m in S::tiles::<BM>().from(n.start()) {
        let (query, g) = (q.load((h, m, ..)), d_out.load((h, m, ..)));
        let (s, dp) = (dot(key, query.t()), dot(value, g.t()));
        let s = s * (scale * LOG2_E) - log_total.load((h, m)).row();
        let p = (m.index().row() >= n.index().col()).select(s, f32::NEG_INFINITY).exp2();
        value_acc += dot(p.cast(), g);
        let ds = p * (dp - delta.load((h, m)).row());
        key_acc += dot(ds.cast(), query);
    }
    dk.store((h, n, ..), (key_acc * scale).cast());
    dv.store((h, n, ..), value_acc.cast());
}
