//! The benchmark's kernels, written plainly. They use `fast_math` where the peers' defaults do.

use tile::prelude::*;

#[tile::autotune(B = [1024, 2048, 4096], warps = [4, 8], key = [N])]
#[tile::jit]
pub fn negate<N: Dim, const B: usize>(x: &Tensor<f32, (N,)>, out: &mut Tensor<f32, (N,)>) {
    let n = N::program_tile::<B>(0);
    out.store(n, -x.load(n));
}

#[tile::autotune(B = [1024, 2048, 4096], warps = [4, 8], key = [N])]
#[tile::jit]
pub fn saxpy<N: Dim, const B: usize>(
    a: f32,
    x: &Tensor<f32, (N,)>,
    y: &Tensor<f32, (N,)>,
    out: &mut Tensor<f32, (N,)>,
) {
    let n = N::program_tile::<B>(0);
    out.store(n, a * x.load(n) + y.load(n));
}

#[tile::autotune(B = [1024, 2048, 4096], warps = [4, 8], key = [N])]
#[tile::jit(fast_math)]
pub fn swiglu<T: Float, N: Dim, const B: usize>(
    gate: &Tensor<T, (N,)>,
    up: &Tensor<T, (N,)>,
    out: &mut Tensor<T, (N,)>,
) {
    let n = N::program_tile::<B>(0);
    let (g, u) = (gate.load(n).cast::<f32>(), up.load(n).cast::<f32>());
    out.store(n, (g * g.sigmoid() * u).cast());
}

/// Whether each thread gets vectors of some rows, and a fair number of them.
fn suits_rows(rows: usize, side: usize, warps: usize) -> bool {
    let (threads, vectors) = (32 * warps, (rows << side.trailing_zeros()) / 4);
    // More elements in a thread gain about 1%, and triple the time to compile.
    let most = if side > 16384 { 128 } else { 80 };
    let is_fair = vectors >= threads && (16..=most).contains(&(rows * side / threads));
    match (rows, warps) {
        (1, 1) if side < 64 => true,
        (1, 32) if side > 65536 => true,
        _ => is_fair && (rows == 1 || (2..=4).contains(&warps)),
    }
}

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

#[tile::autotune(
    BR = [64, 32, 128], BC = [64, 32, 128], warps = [8, 4],
    key = [R, C], keep = BR * BC <= 8192,
)]
#[tile::jit]
pub fn transpose<T: Num, R: Dim, C: Dim, const BR: usize, const BC: usize>(
    x: &Tensor<T, (R, C)>,
    out: &mut Tensor<T, (C, R)>,
) {
    let (c, r) = (C::program_tile::<BC>(0), R::program_tile::<BR>(1));
    out.store((c, r), x.load((r, c)).t());
}

#[tile::autotune(
    BR = [4, 1, 2, 8, 16], BC = [512, 128, 256, 1024], warps = [8, 4],
    key = [R, C], keep = (128 * warps..=512 * warps).contains(&(BR * BC)),
)]
#[tile::jit]
pub fn heat_step<R: Dim, C: Dim, const BR: usize, const BC: usize>(
    u: &Tensor<f32, (R, C)>,
    out: &mut Tensor<f32, (R, C)>,
    alpha: f32,
) {
    let (c, r) = (C::program_tile::<BC>(0), R::program_tile::<BR>(1));
    let mid = u.load((r, c));
    let around = u.load((r - 1, c)) + u.load((r + 1, c)) + u.load((r, c - 1)) + u.load((r, c + 1));
    out.store((r, c), mid + alpha * (around - 4.0 * mid));
}

#[tile::autotune(
    BM = [128, 256], BN = [128, 256], BK = [32, 64], warps = [8, 4], stages = [3, 4],
    key = [M, N, K], keep = BM * BN <= 4096 * warps,
)]
#[tile::jit]
pub fn matmul<
    T: Float,
    M: Dim,
    N: Dim,
    K: Dim,
    const BM: usize,
    const BN: usize,
    const BK: usize,
>(
    a: &Tensor<T, (M, K)>,
    b: &Tensor<T, (K, N)>,
    out: &mut Tensor<T, (M, N)>,
) {
    let (n, m) = (N::program_tile::<BN>(0), M::program_tile::<BM>(1));
    let mut acc = zeros::<f32, (BM, BN)>();
    for k in K::tiles::<BK>() {
        acc += dot(a.load((m, k)), b.load((k, n)));
    }
    out.store((m, n), acc.cast());
}

/// `scale` must be positive, since it is applied after the maximum is taken.
#[tile::autotune(
    BM = [64, 128], BN = [32, 64, 128], warps = [4, 8], stages = [2, 3],
    key = [S, D], keep = BM >= 16 * warps && BM * (BN + D) <= 6144 * warps,
)]
#[tile::jit(fast_math)]
pub fn attention<
    T: Float,
    H: Dim,
    S: Dim,
    const D: usize,
    const BM: usize,
    const BN: usize,
    const CAUSAL: bool,
>(
    q: &Tensor<T, (H, S, D)>,
    k: &Tensor<T, (H, S, D)>,
    v: &Tensor<T, (H, S, D)>,
    out: &mut Tensor<T, (H, S, D)>,
    scale: f32,
) {
    let (m, h) = (S::program_tile::<BM>(0), H::program(1));
    let query = q.load((h, m, ..));
    let mut top = full::<f32, (BM, One)>(f32::NEG_INFINITY);
    let mut total = zeros::<f32, (BM, One)>();
    let mut acc = zeros::<f32, (BM, D)>();

    let stop = if CAUSAL { m.end() } else { S::len() };
    for n in S::tiles::<BN>().until(stop) {
        let mut s = dot(query, k.load((h, n, ..)).t());
        if CAUSAL {
            s = (m.index().col() >= n.index().row()).select(s, f32::NEG_INFINITY);
        } else {
            s = n.valid().row().select(s, f32::NEG_INFINITY);
        }
        let new_top = top.max(s.amax::<1>() * scale);
        let (p, fade) = ((s * scale - new_top).exp(), (top - new_top).exp());
        total = total * fade + p.sum::<1>();
        acc = acc * fade + dot(p.cast(), v.load((h, n, ..)));
        top = new_top;
    }
    out.store((h, m, ..), (acc / total).cast());
}
