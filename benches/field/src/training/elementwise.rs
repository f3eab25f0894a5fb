//! Rotations, activations, quantisation, the optimiser and dropout.

use tile::prelude::*;
use tile::random::{rand, rand4};

const FP8_MAX: f32 = 448.0;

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
pub fn rotary<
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
pub fn geglu_backward<N: Dim, const B: usize>(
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
pub fn quantize_rows<R: Dim, N: Dim, const BR: usize, const BN: usize>(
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
pub fn quantize_groups<R: Dim, N: Dim, G: Dim, const BR: usize, const BG: usize>(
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
pub fn adamw<N: Dim, const B: usize>(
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

/// Plainly, both flags are off. `NARROW` draws at 32-bit offsets, and `RECIP` multiplies where it would divide.
#[tile::python(returns = [y])]
#[tile::autotune(B = [1024, 2048, 4096], warps = [4, 8])]
#[tile::jit]
pub fn dropout_add<N: Dim, const B: usize, const NARROW: bool, const RECIP: bool>(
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
pub fn dropout_add4<N: Dim, const B: usize>(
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
