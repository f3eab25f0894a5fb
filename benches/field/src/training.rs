//! The fused kernels of a training step, and a plain matmul for a sweep over shapes.
//! `training_races.py` times them.

use tile::prelude::*;
use tile::random::{rand, rand4};

const EPS: f32 = 1e-6;
const FP8_MAX: f32 = 448.0;

#[tile::python(returns = [y, sum, rstd])]
#[tile::autotune(BR = [1, 2], warps = [4, 8, 16], key = [N])]
#[tile::derive(BN = snug(N))]
#[tile::jit]
fn add_rms_norm<R: Dim, N: Dim, const BR: usize, const BN: usize>(
    x: &Tensor<bf16, (R, N)>,
    residual: &Tensor<bf16, (R, N)>,
    w: &Tensor<bf16, (N,)>,
    y: &mut Tensor<bf16, (R, N)>,
    sum: &mut Tensor<bf16, (R, N)>,
    rstd: &mut Tensor<f32, (R,)>,
) {
    let (r, n) = (R::program_tile::<BR>(0), N::whole::<BN>());
    let s = x.load((r, n)) + residual.load((r, n));
    sum.store((r, n), s);
    let s = s.cast::<f32>();
    let scale = ((s * s).sum::<1>() / N::len() as f32 + EPS).rsqrt();
    rstd.store(r, scale.squeeze::<1>());
    y.store((r, n), (s * scale * w.load(n).cast::<f32>()).cast());
}

/// Each program takes every `P`th block of rows, and leaves one row of the weight's gradient.
#[tile::python(returns = [dx])]
#[tile::autotune(BR = [1, 2, 4], warps = [4, 8, 16], key = [N, P], compare = false)] // `BR` regroups the parts.
#[tile::derive(BN = snug(N))]
#[tile::jit]
fn add_rms_norm_backward<R: Dim, N: Dim, P: Dim, const BR: usize, const BN: usize>(
    dy: &Tensor<bf16, (R, N)>,
    dsum: &Tensor<bf16, (R, N)>,
    sum: &Tensor<bf16, (R, N)>,
    w: &Tensor<bf16, (N,)>,
    rstd: &Tensor<f32, (R,)>,
    dw_parts: &mut Tensor<f32, (P, N)>,
    dx: &mut Tensor<bf16, (R, N)>,
) {
    let (p, n) = (P::program(0), N::whole::<BN>());
    let weight = w.load(n).cast::<f32>();
    let mut dw = zeros::<f32, (BR, BN)>();
    for first in (p * BR..R::len()).step_by(P::len() * BR) {
        let r = R::tile::<BR>(first);
        let scale = rstd.load(r).col();
        let g = dy.load((r, n)).cast::<f32>();
        let unit = sum.load((r, n)).cast::<f32>() * scale;
        let gw = g * weight;
        let along = (gw * unit).sum::<1>() / N::len() as f32;
        dx.store((r, n), ((gw - unit * along) * scale + dsum.load((r, n)).cast::<f32>()).cast());
        dw += g * unit;
    }
    dw_parts.store((p, n), dw.sum::<0>().squeeze::<0>());
}

/// The same, pipelined by hand: each trip loads the next trip's row.
#[tile::python(returns = [dx])]
#[tile::autotune(warps = [4, 8, 16], key = [N, P])]
#[tile::derive(BN = snug(N))]
#[tile::jit]
fn add_rms_norm_backward_ahead<R: Dim, N: Dim, P: Dim, const BN: usize>(
    dy: &Tensor<bf16, (R, N)>,
    dsum: &Tensor<bf16, (R, N)>,
    sum: &Tensor<bf16, (R, N)>,
    w: &Tensor<bf16, (N,)>,
    rstd: &Tensor<f32, (R,)>,
    dw_parts: &mut Tensor<f32, (P, N)>,
    dx: &mut Tensor<bf16, (R, N)>,
) {
    let (p, n) = (P::program(0), N::whole::<BN>());
    let weight = w.load(n).cast::<f32>();
    let fetch =
        |r: Scalar<i64>| (dy.load((r, n)), sum.load((r, n)), dsum.load((r, n)), rstd.load(r));
    let (mut dw, mut next) = (zeros::<f32, (BN,)>(), fetch(p));
    for r in (p..R::len()).step_by(P::len()) {
        let (g, s, ds, scale) = next;
        next = fetch(r + P::len());
        let (g, unit) = (g.cast::<f32>(), s.cast::<f32>() * scale);
        let gw = g * weight;
        let along = (gw * unit).sum::<0>() / N::len() as f32;
        dx.store((r, n), ((gw - unit * along) * scale + ds.cast::<f32>()).cast());
        dw += g * unit;
    }
    dw_parts.store((p, n), dw);
}

/// The loss of each row. The logits become their own gradient.
#[tile::python(returns = [loss])]
#[tile::autotune(B = [4096, 8192, 16384, 32768], warps = [8, 16, 32], key = [V], keep = B <= 2048 * warps)]
#[tile::jit(fast_math)]
fn cross_entropy<R: Dim, V: Dim, const B: usize>(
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
fn cross_entropy_reversed<R: Dim, V: Dim, const B: usize>(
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

#[tile::func]
fn rotate_heads<B: Dim, S: Dim, H: Dim, D: Dim, const BH: usize, const HALF: usize>(
    x: &mut Tensor<bf16, (B, S, H, D)>,
    b: i64,
    s: i64,
    cos: Tile<f32, (HALF,)>,
    sin: Tile<f32, (HALF,)>,
) {
    let (h, low) = (H::whole::<BH>(), D::tile::<HALF>(0));
    let (first, second) =
        (x.load((b, s, h, low)).cast::<f32>(), x.load((b, s, h, low + HALF)).cast::<f32>());
    x.store((b, s, h, low), (first * cos - second * sin).cast());
    x.store((b, s, h, low + HALF), (second * cos + first * sin).cast());
}

#[tile::python]
#[tile::autotune(warps = [1, 2, 4, 8], key = [HQ, HK, D])]
#[tile::derive(BQ = snug(HQ), BK = snug(HK), HALF = D / 2)]
#[tile::jit]
fn rotary<
    B: Dim,
    S: Dim,
    HQ: Dim,
    HK: Dim,
    D: Dim,
    const BQ: usize,
    const BK: usize,
    const HALF: usize,
>(
    q: &mut Tensor<bf16, (B, S, HQ, D)>,
    k: &mut Tensor<bf16, (B, S, HK, D)>,
    cos: &Tensor<bf16, (S, D)>,
    sin: &Tensor<bf16, (S, D)>,
) {
    let (s, b) = (S::program(0), B::program(1));
    let low = D::tile::<HALF>(0);
    let (cos, sin) = (cos.load((s, low)).cast::<f32>(), sin.load((s, low)).cast::<f32>());
    rotate_heads::<B, S, HQ, D, BQ, HALF>(q, b, s, cos, sin);
    rotate_heads::<B, S, HK, D, BK, HALF>(k, b, s, cos, sin);
}

/// `gate` and `up` become their gradients.
#[tile::python]
#[tile::autotune(B = [1024, 2048, 4096], warps = [4, 8])]
#[tile::jit]
fn geglu_backward<N: Dim, const B: usize>(
    dy: &Tensor<bf16, (N,)>,
    gate: &mut Tensor<bf16, (N,)>,
    up: &mut Tensor<bf16, (N,)>,
) {
    let n = N::program_tile::<B>(0);
    let (g, a, b) =
        (dy.load(n).cast::<f32>(), gate.load(n).cast::<f32>(), up.load(n).cast::<f32>());
    let t = (0.797_884_6 * (a + 0.044715 * a * a * a)).tanh();
    let slope = 0.5 * (1.0 + t) + 0.5 * a * (1.0 - t * t) * 0.797_884_6 * (1.0 + 0.134145 * a * a);
    gate.store(n, (g * b * slope).cast());
    up.store(n, (g * 0.5 * a * (1.0 + t)).cast());
}

#[tile::python(returns = [q, scales])]
#[tile::autotune(BR = [1, 2], warps = [2, 4, 8, 16], key = [N])]
#[tile::derive(BN = snug(N))]
#[tile::jit]
fn quantize_rows<R: Dim, N: Dim, const BR: usize, const BN: usize>(
    x: &Tensor<bf16, (R, N)>,
    q: &mut Tensor<f8e4m3, (R, N)>,
    scales: &mut Tensor<f32, (R,)>,
) {
    let (r, n) = (R::program_tile::<BR>(0), N::whole::<BN>());
    let v = x.load((r, n)).cast::<f32>();
    let scale = v.abs().amax::<1>().max(1e-12) / FP8_MAX;
    q.store((r, n), (v / scale).cast());
    scales.store(r, scale.squeeze::<1>());
}

#[tile::python]
#[tile::autotune(BR = [1, 4, 16], BG = [1, 2, 8], warps = [2, 4, 8], key = [G], keep = BR * BG >= 2 * warps && BR * BG <= 16 * warps)]
#[tile::jit]
fn quantize_groups<R: Dim, N: Dim, G: Dim, const BR: usize, const BG: usize>(
    x: &Tensor<bf16, (R, N)>,
    q: &mut Tensor<f8e4m3, (R, N)>,
    scales: &mut Tensor<f32, (R, G)>,
) {
    let (g, r) = (G::program_tile::<BG>(0), R::program_tile::<BR>(1));
    let n = N::tile::<{ BG * 128 }>(g.start() * 128);
    let v = x.load((r, n)).cast::<f32>().reshape::<shape![BR, BG, 128]>();
    let scale = v.abs().amax::<2>().max(1e-12) / FP8_MAX;
    q.store((r, n), (v / scale).reshape::<shape![BR, { BG * 128 }]>().cast());
    scales.store((r, g), scale.squeeze::<2>());
}

#[tile::python]
#[tile::autotune(B = [512, 1024, 2048, 4096], warps = [4, 8])]
#[tile::jit]
fn adamw<N: Dim, const B: usize>(
    p: &mut Tensor<f32, (N,)>,
    m: &mut Tensor<f32, (N,)>,
    v: &mut Tensor<f32, (N,)>,
    grad: &Tensor<bf16, (N,)>,
    rate: f32,
    beta1: f32,
    beta2: f32,
    decay: f32,
    unbias1: f32,
    unbias2: f32,
) {
    let n = N::program_tile::<B>(0);
    let g = grad.load(n).cast::<f32>();
    let mean = beta1 * m.load(n) + (1.0 - beta1) * g;
    let square = beta2 * v.load(n) + (1.0 - beta2) * g * g;
    let step = mean * unbias1 / ((square * unbias2).sqrt() + 1e-8);
    p.store(n, p.load(n) * (1.0 - rate * decay) - rate * step);
    m.store(n, mean);
    v.store(n, square);
}

#[tile::python(T = [f32, bf16])]
#[tile::autotune(BT = [1, 4, 16], BD = [256, 1024], warps = [4, 8], key = [D])]
#[tile::jit]
fn embedding_backward<T: Float, R: Dim, V: Dim, D: Dim, const BT: usize, const BD: usize>(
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
fn embedding_backward_narrow<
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

/// `x` is images × groups × channels of a group × pixels.
#[tile::python(returns = [y])]
#[tile::autotune(B = [1024, 2048, 4096], warps = [4, 8, 16], key = [C, P])]
#[tile::jit]
fn group_norm_silu<I: Dim, G: Dim, C: Dim, P: Dim, const B: usize>(
    x: &Tensor<bf16, (I, G, C, P)>,
    w: &Tensor<bf16, (G, C)>,
    bias: &Tensor<bf16, (G, C)>,
    y: &mut Tensor<bf16, (I, G, C, P)>,
) {
    let (g, i) = (G::program(0), I::program(1));
    let (mut sum, mut squares) = (zeros::<f32, (B,)>(), zeros::<f32, (B,)>());
    for c in 0..C::len() {
        for p in P::tiles::<B>() {
            let v = x.load((i, g, c, p)).cast::<f32>();
            sum += v;
            squares += v * v;
        }
    }
    let count = (C::len() * P::len()) as f32;
    let mean = sum.sum::<0>() / count;
    let rstd = (squares.sum::<0>() / count - mean * mean + EPS).rsqrt();
    for c in 0..C::len() {
        let (gain, shift) = (w.load((g, c)).cast::<f32>() * rstd, bias.load((g, c)).cast::<f32>());
        for p in P::tiles::<B>() {
            let v = (x.load((i, g, c, p)).cast::<f32>() - mean) * gain + shift;
            y.store((i, g, c, p), (v * v.fast_sigmoid()).cast());
        }
    }
}

/// The same with the channels' loops unrolled inside the pixels', so that several loads are in flight.
#[tile::python(returns = [y])]
#[tile::autotune(B = [1024, 2048, 4096], warps = [4, 8, 16], key = [P])]
#[tile::jit]
fn group_norm_silu_unrolled<I: Dim, G: Dim, P: Dim, const C: usize, const B: usize>(
    x: &Tensor<bf16, (I, G, C, P)>,
    w: &Tensor<bf16, (G, C)>,
    bias: &Tensor<bf16, (G, C)>,
    y: &mut Tensor<bf16, (I, G, C, P)>,
) {
    let (g, i) = (G::program(0), I::program(1));
    let (mut sum, mut squares) = (zeros::<f32, (B,)>(), zeros::<f32, (B,)>());
    for p in P::tiles::<B>() {
        for c in unroll(0..C) {
            let v = x.load((i, g, c, p)).cast::<f32>();
            sum += v;
            squares += v * v;
        }
    }
    let count = (P::len() * C) as f32;
    let mean = sum.sum::<0>() / count;
    let rstd = (squares.sum::<0>() / count - mean * mean + EPS).rsqrt();
    for p in P::tiles::<B>() {
        for c in unroll(0..C) {
            let (gain, shift) =
                (w.load((g, c)).cast::<f32>() * rstd, bias.load((g, c)).cast::<f32>());
            let v = (x.load((i, g, c, p)).cast::<f32>() - mean) * gain + shift;
            y.store((i, g, c, p), (v * v.fast_sigmoid()).cast());
        }
    }
}

/// One program sums whole columns.
#[tile::python(T = [bf16, f32], returns = [out])]
#[tile::autotune(BR = [64, 256, 1024], BN = [16, 32, 64], warps = [4, 8, 16], key = [R, N], keep = BR * BN <= 2048 * warps)]
#[tile::jit]
fn column_sum<T: Float, R: Dim, N: Dim, const BR: usize, const BN: usize>(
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

/// `x` is batch × channels × time.
#[tile::python(returns = [y])]
#[tile::autotune(BD = [1, 4], BL = [512, 1024, 2048], warps = [2, 4, 8], key = [L], keep = BD * BL <= 1024 * warps)]
#[tile::jit]
fn causal_conv<B: Dim, D: Dim, L: Dim, const W: usize, const BD: usize, const BL: usize>(
    x: &Tensor<bf16, (B, D, L)>,
    w: &Tensor<bf16, (D, W)>,
    bias: &Tensor<bf16, (D,)>,
    y: &mut Tensor<bf16, (B, D, L)>,
) {
    let (l, d, b) = (L::program_tile::<BL>(0), D::program_tile::<BD>(1), B::program(2));
    let mut acc = bias.load(d).cast::<f32>().col().broadcast::<(BD, BL)>();
    for tap in unroll(0..W) {
        acc +=
            w.load((d, tap)).cast::<f32>().col() * x.load((b, d, l - (W - 1 - tap))).cast::<f32>();
    }
    y.store((b, d, l), (acc * acc.fast_sigmoid()).cast());
}

/// `x` is batch × time × channels.
#[tile::python(returns = [y])]
#[tile::autotune(BL = [8, 16, 32], BD = [128, 512], warps = [2, 4, 8], key = [D], keep = BD * BL <= 2048 * warps)]
#[tile::jit]
fn causal_conv_last<B: Dim, D: Dim, L: Dim, const W: usize, const BD: usize, const BL: usize>(
    x: &Tensor<bf16, (B, L, D)>,
    w: &Tensor<bf16, (D, W)>,
    bias: &Tensor<bf16, (D,)>,
    y: &mut Tensor<bf16, (B, L, D)>,
) {
    let (d, l, b) = (D::program_tile::<BD>(0), L::program_tile::<BL>(1), B::program(2));
    let mut acc = bias.load(d).cast::<f32>().broadcast::<(BL, BD)>();
    for tap in unroll(0..W) {
        acc += w.load((d, tap)).cast::<f32>() * x.load((b, l - (W - 1 - tap), d)).cast::<f32>();
    }
    y.store((b, l, d), (acc * acc.fast_sigmoid()).cast());
}

/// Mamba's scan, by chunks of time. `u` and `delta` are batch × channels × time. `MASKED` takes a chunk's last
/// state as a Triton kernel must, by a masked sum.
#[tile::python(returns = [y])]
#[tile::autotune(BD = [1, 2, 4], BL = [32, 64, 128, 256], warps = [1, 2, 4], key = [L], keep = BD * BL <= 128 * warps && BD * BL >= 32 * warps)]
#[tile::jit(fast_math)]
fn selective_scan<
    B: Dim,
    D: Dim,
    L: Dim,
    const N: usize,
    const BD: usize,
    const BL: usize,
    const MASKED: bool,
>(
    u: &Tensor<bf16, (B, D, L)>,
    delta: &Tensor<bf16, (B, D, L)>,
    a: &Tensor<f32, (D, N)>,
    b_in: &Tensor<bf16, (B, N, L)>,
    c_out: &Tensor<bf16, (B, N, L)>,
    skip: &Tensor<f32, (D,)>,
    y: &mut Tensor<bf16, (B, D, L)>,
) {
    let (d, b) = (D::program_tile::<BD>(0), B::program(1));
    let (rates, direct) = (a.load((d, ..)).unsqueeze::<2>(), skip.load(d).col());
    let mut state = zeros::<f32, (BD, N, One)>();
    for l in L::tiles::<BL>() {
        let (input, dt) = (u.load((b, d, l)).cast::<f32>(), delta.load((b, d, l)).cast::<f32>());
        let gain = (dt.unsqueeze::<1>() * rates).exp();
        let push = (dt * input).unsqueeze::<1>() * b_in.load((b, .., l)).cast::<f32>();
        let (gain, push) = (gain, push).scan::<2>(|(g, v), (h, w)| (g * h, v * h + w));
        let h = gain * state + push;
        let out = (h * c_out.load((b, .., l)).cast::<f32>()).sum::<1>().squeeze::<1>();
        y.store((b, d, l), (out + direct * input).cast());
        state = if MASKED {
            (arange::<BL>() == BL - 1).select(h, 0.0).sum::<2>()
        } else {
            h.slice::<2, 1>(BL - 1)
        };
    }
}

/// The same scan with the states unrolled, so that each is a scan of rank 2 and nothing is reduced.
#[tile::python(returns = [y])]
#[tile::autotune(BD = [1, 2, 4], BL = [256, 512], warps = [1, 2, 4], key = [L], keep = BD * BL <= 512 * warps && BD >= warps)]
#[tile::jit(fast_math)]
fn selective_scan_unrolled<
    B: Dim,
    D: Dim,
    L: Dim,
    const N: usize,
    const BD: usize,
    const BL: usize,
>(
    u: &Tensor<bf16, (B, D, L)>,
    delta: &Tensor<bf16, (B, D, L)>,
    a: &Tensor<f32, (D, N)>,
    b_in: &Tensor<bf16, (B, N, L)>,
    c_out: &Tensor<bf16, (B, N, L)>,
    skip: &Tensor<f32, (D,)>,
    y: &mut Tensor<bf16, (B, D, L)>,
) {
    let (d, b) = (D::program_tile::<BD>(0), B::program(1));
    let mut states = vec![zeros::<f32, (BD, One)>(); N];
    for l in L::tiles::<BL>() {
        let (input, dt) = (u.load((b, d, l)).cast::<f32>(), delta.load((b, d, l)).cast::<f32>());
        let mut out = skip.load(d).col() * input;
        for n in unroll(0..N) {
            let gain = (dt * (a.load((d, n)).col() * std::f32::consts::LOG2_E)).exp2();
            let push = dt * input * b_in.load((b, n, l)).cast::<f32>();
            let (gain, push) = (gain, push).scan::<1>(|(g, v), (h, w)| (g * h, v * h + w));
            let h = gain * states[n] + push;
            out += h * c_out.load((b, n, l)).cast::<f32>();
            states[n] = h.slice::<1, 1>(BL - 1);
        }
        y.store((b, d, l), out.cast());
    }
}

/// Plainly, both flags are off. `NARROW` draws at 32-bit offsets, and `RECIP` multiplies where it would divide.
#[tile::python(returns = [y])]
#[tile::autotune(B = [1024, 2048, 4096], warps = [4, 8])]
#[tile::jit]
fn dropout_add<N: Dim, const B: usize, const NARROW: bool, const RECIP: bool>(
    x: &Tensor<bf16, (N,)>,
    residual: &Tensor<bf16, (N,)>,
    p: f32,
    seed: u64,
    y: &mut Tensor<bf16, (N,)>,
) {
    let n = N::program_tile::<B>(0);
    let (draws, v) = (
        if NARROW { rand(seed, n.index() as u32) } else { rand(seed, n.index()) },
        x.load(n).cast::<f32>(),
    );
    let kept = (draws > p).select(if RECIP { v * (1.0 - p).recip() } else { v / (1.0 - p) }, 0.0);
    y.store(n, (kept + residual.load(n).cast::<f32>()).cast());
}

/// Uses all four numbers of each Philox block.
#[tile::python(returns = [y])]
#[tile::autotune(B = [1024, 2048, 4096], warps = [4, 8])]
#[tile::jit]
fn dropout_add4<N: Dim, const B: usize>(
    x: &Tensor<bf16, (N,)>,
    residual: &Tensor<bf16, (N,)>,
    p: f32,
    seed: u64,
    y: &mut Tensor<bf16, (N,)>,
) {
    let n = N::program_tile::<B>(0);
    let [a, b, c, d] = rand4(seed, n.start() / 4 + arange::<{ B / 4 }>());
    let draws = a.join(c).join(b.join(d)).reshape::<(B,)>();
    let kept = (draws > p).select(x.load(n).cast::<f32>() / (1.0 - p), 0.0);
    y.store(n, (kept + residual.load(n).cast::<f32>()).cast());
}

/// An implicit GEMM whose rows are the pixels of all images. `w` is outputs × 3 × 3 × inputs.
#[tile::python]
#[tile::autotune(BM = [128, 256], BN = [128, 256], BK = [32, 64], warps = [4, 8], stages = [3, 4], key = [C, O], keep = BM * BN <= 4096 * warps)]
#[tile::jit]
fn conv3x3<
    I: Dim,
    H: Dim,
    W: Dim,
    C: Dim,
    O: Dim,
    M: Dim,
    const BM: usize,
    const BN: usize,
    const BK: usize,
>(
    x: &Tensor<bf16, (I, H, W, C)>,
    w: &Tensor<bf16, shape![O, 3, 3, C]>,
    y: &mut Tensor<bf16, (M, O)>,
) {
    let (o, m) = (O::program_tile::<BN>(0), M::program_tile::<BM>(1));
    let pixel = m.index().col();
    let (image, row, col) =
        (pixel / (H::len() * W::len()), pixel / W::len() % H::len(), pixel % W::len());
    let mut acc = zeros::<f32, (BM, BN)>();
    for tap in 0..9 {
        let (dy, dx) = (tap / 3, tap % 3);
        for c in C::tiles::<BK>() {
            let patch = x.gather((image, row + dy - 1, col + dx - 1, c.index().row()));
            acc += dot(patch, w.load((o, dy, dx, c)).t());
        }
    }
    y.store((m, o), acc.cast());
}

/// The same with one loop over taps and channels, as a pipeline wants it.
#[tile::python]
#[tile::autotune(BM = [128, 256], BN = [128, 256], BK = [32, 64], warps = [4, 8], stages = [3, 4], key = [C, O], keep = BM * BN <= 4096 * warps)]
#[tile::jit]
fn conv3x3_flat<
    I: Dim,
    H: Dim,
    W: Dim,
    C: Dim,
    O: Dim,
    M: Dim,
    const BM: usize,
    const BN: usize,
    const BK: usize,
>(
    x: &Tensor<bf16, (I, H, W, C)>,
    w: &Tensor<bf16, shape![O, 3, 3, C]>,
    y: &mut Tensor<bf16, (M, O)>,
) {
    let (o, m) = (O::program_tile::<BN>(0), M::program_tile::<BM>(1));
    let pixel = m.index().col();
    let (image, row, col) =
        (pixel / (H::len() * W::len()), pixel / W::len() % H::len(), pixel % W::len());
    let mut acc = zeros::<f32, (BM, BN)>();
    for step in 0..9 * C::len().div_ceil(BK) {
        let (dy, dx, c) = (step % 9 / 3, step % 3, C::tile::<BK>(step / 9 * BK));
        let patch = x.gather((image, row + dy - 1, col + dx - 1, c.index().row()));
        acc += dot(patch, w.load((o, dy, dx, c)).t());
    }
    y.store((m, o), acc.cast());
}

/// The Triton kernel line by line: a masked load of shifted pixels. The schedule is tuned too.
#[tile::python]
#[tile::autotune(
    BM = [128, 256], BN = [128, 256], BK = [32, 64], warps = [8], stages = [3, 4],
    schedule = [Schedule::Turns, Schedule::Warpgroups], key = [C, O], keep = BM * BN <= 4096 * warps,
)]
#[tile::jit]
fn conv3x3_shifted<C: Dim, O: Dim, M: Dim, const BM: usize, const BN: usize, const BK: usize>(
    x: &Tensor<bf16, (M, C)>,
    w: &Tensor<bf16, shape![O, 3, 3, C]>,
    height: i32,
    width: i32,
    y: &mut Tensor<bf16, (M, O)>,
) {
    let (o, m) = (O::program_tile::<BN>(0), M::program_tile::<BM>(1));
    let pixel = m.index() as i32;
    let (row, col) = (pixel / width % height, pixel % width);
    let mut acc = zeros::<f32, (BM, BN)>();
    for step in 0..9 * C::len().div_ceil(BK) {
        let (dy, dx, c) = (step % 9 / 3, step % 3, C::tile::<BK>(step / 9 * BK));
        let (down, right) = (dy as i32 - 1, dx as i32 - 1);
        let inside =
            (row + down >= 0) & (row + down < height) & (col + right >= 0) & (col + right < width);
        acc += dot(
            x.load(((pixel + down * width + right).when(inside), c)),
            w.load((o, dy, dx, c)).t(),
        );
    }
    y.store((m, o), acc.cast());
}

/// A program makes a rectangle of pixels, so that every load is a box of spans.
#[tile::python]
#[tile::autotune(BH = [2, 4], BN = [128, 256], BK = [64], warps = [8], stages = [3, 4], key = [C, O], keep = BH * BN <= 512)]
#[tile::jit(BW = 64)]
fn conv3x3_boxes<
    I: Dim,
    H: Dim,
    W: Dim,
    C: Dim,
    O: Dim,
    const BH: usize,
    const BW: usize,
    const BN: usize,
    const BK: usize,
>(
    x: &Tensor<bf16, (I, H, W, C)>,
    w: &Tensor<bf16, shape![O, 3, 3, C]>,
    y: &mut Tensor<bf16, (I, H, W, O)>,
) {
    let (o, h, i) = (O::program_tile::<BN>(0), H::program_tile::<BH>(1), I::program(2));
    for cols in W::tiles::<BW>() {
        let mut acc = zeros::<f32, shape![{ BH * BW }, BN]>();
        for tap in 0..9 {
            let (dy, dx) = (tap / 3, tap % 3);
            for c in C::tiles::<BK>() {
                let patch =
                    x.load((i, h + dy - 1, cols + dx - 1, c)).reshape::<shape![{ BH * BW }, BK]>();
                acc += dot(patch, w.load((o, dy, dx, c)).t());
            }
        }
        y.store((i, h, cols, o), acc.reshape::<(BH, BW, BN)>().cast());
    }
}

/// One accumulator for each row of an image, so that each load is two spans, which TMA takes.
#[tile::python]
#[tile::autotune(ROWS = [1, 2, 4], BN = [128, 256], warps = [4, 8], stages = [3, 4], key = [C, O], keep = ROWS * BN <= 64 * warps)]
#[tile::jit(BW = 64, BK = 64, grid = [O.div_ceil(BN) * W.div_ceil(BW), H.div_ceil(ROWS), I])]
fn conv3x3_rows<
    I: Dim,
    H: Dim,
    W: Dim,
    C: Dim,
    O: Dim,
    const ROWS: usize,
    const BW: usize,
    const BN: usize,
    const BK: usize,
>(
    x: &Tensor<bf16, (I, H, W, C)>,
    w: &Tensor<bf16, shape![O, 3, 3, C]>,
    y: &mut Tensor<bf16, (I, H, W, O)>,
) {
    let (across, h, i) = (O::len().div_ceil(BN), program_id(1) * ROWS, program_id(2));
    let (o, cols) =
        (O::tile::<BN>(program_id(0) % across * BN), W::tile::<BW>(program_id(0) / across * BW));
    let mut accs = vec![zeros::<f32, (BW, BN)>(); ROWS];
    for step in 0..9 * C::len().div_ceil(BK) {
        let (dy, dx, c) = (step % 9 / 3, step % 3, C::tile::<BK>(step / 9 * BK));
        let taps = w.load((o, dy, dx, c)).t();
        for row in unroll(0..ROWS) {
            accs[row] += dot(x.load((i, h + row + dy - 1, cols + dx - 1, c)), taps);
        }
    }
    for row in unroll(0..ROWS) {
        y.store((i, h + row, cols, o), accs[row].cast());
    }
}

#[tile::python(returns = [y])]
#[tile::autotune(BR = [8, 16, 32, 64], warps = [2, 4, 8])]
#[tile::jit]
fn head_rms_norm<R: Dim, const D: usize, const BR: usize>(
    x: &Tensor<bf16, (R, D)>,
    w: &Tensor<bf16, (D,)>,
    y: &mut Tensor<bf16, (R, D)>,
) {
    let r = R::program_tile::<BR>(0);
    let v = x.load((r, ..)).cast::<f32>();
    let scale = ((v * v).sum::<1>() / D as f32 + EPS).rsqrt();
    y.store((r, ..), (v * scale * w.load(..).cast::<f32>()).cast());
}

#[tile::python(returns = [c])]
#[tile::autotune(
    BM = [16, 64, 128, 256], BN = [32, 64, 96, 128, 160, 192, 256], BK = [64, 128, 256], warps = [4, 8], stages = [3, 4, 6],
    key = [M, N, K], keep = BM * BN <= 4096 * warps && (BM + BN) * BK * 2 * stages <= 220_000 && BM <= 16.max(2 * M),
)]
#[tile::jit]
fn matmul<M: Dim, N: Dim, K: Dim, const BM: usize, const BN: usize, const BK: usize>(
    a: &Tensor<bf16, (M, K)>,
    b: &Tensor<bf16, (K, N)>,
    c: &mut Tensor<bf16, (M, N)>,
) {
    let (m, n) = (M::program_tile::<BM>(0), N::program_tile::<BN>(1));
    let mut acc = zeros::<f32, (BM, BN)>();
    for k in K::tiles::<BK>() {
        acc += dot(a.load((m, k)), b.load((k, n)));
    }
    c.store((m, n), acc.cast());
}

/// `matmul` with tiles of 96 or 192 columns, which fill the card where powers of two leave a short last wave.
#[tile::python(returns = [c])]
#[tile::autotune(BM = [128, 192], BN = [96, 192], BK = [64], warps = [4, 8], stages = [3, 4], key = [M, N, K])]
#[tile::jit]
fn matmul_192<M: Dim, N: Dim, K: Dim, const BM: usize, const BN: usize, const BK: usize>(
    a: &Tensor<bf16, (M, K)>,
    b: &Tensor<bf16, (K, N)>,
    c: &mut Tensor<bf16, (M, N)>,
) {
    let (m, n) = (M::program_tile::<BM>(0), N::program_tile::<BN>(1));
    let mut acc = zeros::<f32, (BM, BN)>();
    for k in K::tiles::<BK>() {
        acc += dot(a.load((m, k)), b.load((k, n)));
    }
    c.store((m, n), acc.cast());
}

/// 192 columns as 128 and 64, each of which TMA takes.
#[tile::python(returns = [c])]
#[tile::autotune(stages = [3, 4, 5], key = [M, N, K])]
#[tile::jit(warps = 8)]
fn matmul_128_64<M: Dim, N: Dim, K: Dim>(
    a: &Tensor<bf16, (M, K)>,
    b: &Tensor<bf16, (K, N)>,
    c: &mut Tensor<bf16, (M, N)>,
) {
    let (m, first) = (M::program_tile::<128>(0), N::program_tile::<192>(1).start());
    let (wide, narrow) = (N::tile::<128>(first), N::tile::<64>(first + 128));
    let (mut left, mut right) = (zeros::<f32, shape![128, 128]>(), zeros::<f32, shape![128, 64]>());
    for k in K::tiles::<64>() {
        let rows = a.load((m, k));
        left += dot(rows, b.load((k, wide)));
        right += dot(rows, b.load((k, narrow)));
    }
    c.store((m, wide), left.cast());
    c.store((m, narrow), right.cast());
}

/// Split-K by hand: `parts` holds one product for each share of `K`, and the caller sums them.
#[tile::python]
#[tile::autotune(
    BM = [64, 128, 256], BN = [64, 128, 256], BK = [64, 128], warps = [4, 8], stages = [3, 4, 6],
    key = [M, N, K, S], keep = BM * BN <= 4096 * warps && (BM + BN) * BK * 2 * stages <= 220_000 && BM <= 64.max(M),
)]
#[tile::jit]
fn matmul_split<
    M: Dim,
    N: Dim,
    K: Dim,
    S: Dim,
    const BM: usize,
    const BN: usize,
    const BK: usize,
>(
    a: &Tensor<bf16, (M, K)>,
    b: &Tensor<bf16, (K, N)>,
    parts: &mut Tensor<f32, (S, M, N)>,
) {
    let (m, n, s) = (M::program_tile::<BM>(0), N::program_tile::<BN>(1), S::program(2));
    let share = K::len().div_ceil(S::len() * BK) * BK;
    let mut acc = zeros::<f32, (BM, BN)>();
    for k in K::tiles::<BK>().from(s * share).until((s + 1) * share) {
        acc += dot(a.load((m, k)), b.load((k, n)));
    }
    parts.store((s, m, n), acc);
}

#[tile::python(returns = [out])]
#[tile::autotune(B = [512, 1024, 2048], warps = [4])]
#[tile::jit]
fn sum_parts<N: Dim, const S: usize, const B: usize>(
    parts: &Tensor<f32, (S, N)>,
    out: &mut Tensor<bf16, (N,)>,
) {
    let n = N::program_tile::<B>(0);
    out.store(n, parts.load((.., n)).sum::<0>().squeeze::<0>().cast());
}

#[tile::python(returns = [c])]
#[tile::autotune(
    BM = [64, 128, 256], BN = [64, 128, 256], BK = [16, 32, 64], warps = [4, 8], stages = [3, 4],
    key = [M, N, K], keep = BM * BN <= 4096 * warps && BM * BN >= 8192,
)]
#[tile::jit]
fn matmul_tf32<M: Dim, N: Dim, K: Dim, const BM: usize, const BN: usize, const BK: usize>(
    a: &Tensor<f32, (M, K)>,
    b: &Tensor<f32, (K, N)>,
    c: &mut Tensor<f32, (M, N)>,
) {
    let (m, n) = (M::program_tile::<BM>(0), N::program_tile::<BN>(1));
    let mut acc = zeros::<f32, (BM, BN)>();
    for k in K::tiles::<BK>() {
        acc += dot_tf32(a.load((m, k)), b.load((k, n)));
    }
    c.store((m, n), acc);
}

#[tile::python(T = [f32, f64], returns = [c])]
#[tile::autotune(
    BM = [64, 128], BN = [64, 128, 256], BK = [8, 16, 32], warps = [4, 8], stages = [2, 3],
    key = [M, N, K], keep = BM * BN <= 4096 * warps,
)]
#[tile::jit]
fn matmul_exact<
    T: Float + tile::bounds::Accumulates<T>,
    M: Dim,
    N: Dim,
    K: Dim,
    const BM: usize,
    const BN: usize,
    const BK: usize,
>(
    a: &Tensor<T, (M, K)>,
    b: &Tensor<T, (K, N)>,
    c: &mut Tensor<T, (M, N)>,
) {
    let (m, n) = (M::program_tile::<BM>(0), N::program_tile::<BN>(1));
    let mut acc = zeros::<T, (BM, BN)>();
    for k in K::tiles::<BK>() {
        acc = acc.add_dot(a.load((m, k)), b.load((k, n)));
    }
    c.store((m, n), acc);
}

#[tile::python(returns = [c])]
#[tile::autotune(
    BM = [128, 256], BN = [128, 256], BK = [64, 128], warps = [4, 8], stages = [3, 4],
    key = [M, N, K], keep = BM * BN <= 4096 * warps,
)]
#[tile::jit]
fn matmul_int8<M: Dim, N: Dim, K: Dim, const BM: usize, const BN: usize, const BK: usize>(
    a: &Tensor<i8, (M, K)>,
    b: &Tensor<i8, (K, N)>,
    c: &mut Tensor<i32, (M, N)>,
) {
    let (m, n) = (M::program_tile::<BM>(0), N::program_tile::<BN>(1));
    let mut acc = zeros::<i32, (BM, BN)>();
    for k in K::tiles::<BK>() {
        acc = acc.add_dot(a.load((m, k)), b.load((k, n)));
    }
    c.store((m, n), acc);
}

tile::python_module!(training:
    add_rms_norm, add_rms_norm_backward, add_rms_norm_backward_ahead, group_norm_silu_unrolled,
    cross_entropy, cross_entropy_reversed, rotary, geglu_backward,
    quantize_rows, quantize_groups, adamw, embedding_backward, embedding_backward_narrow,
    group_norm_silu, column_sum, causal_conv, causal_conv_last,
    selective_scan, selective_scan_unrolled, dropout_add, dropout_add4, conv3x3, conv3x3_flat, conv3x3_boxes,
    conv3x3_rows, conv3x3_shifted, head_rms_norm, matmul, matmul_192, matmul_128_64,
    matmul_split, sum_parts, matmul_tf32, matmul_exact, matmul_int8
);
