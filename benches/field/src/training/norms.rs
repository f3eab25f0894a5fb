//! Normalisation layers, forward and backward.

use tile::prelude::*;

const EPS: f32 = 1e-6;

#[tile::python(returns = [y, sum, rstd])]
#[tile::autotune(BR = [1, 2], warps = [4, 8, 16], key = [N])]
#[tile::derive(BN = snug(N))]
#[tile::jit]
pub fn add_rms_norm<R: Dim, N: Dim, const BR: usize, const BN: usize>(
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
pub fn add_rms_norm_backward<R: Dim, N: Dim, P: Dim, const BR: usize, const BN: usize>(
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
pub fn add_rms_norm_backward_ahead<R: Dim, N: Dim, P: Dim, const BN: usize>(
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

/// `x` is images × groups × channels of a group × pixels.
#[tile::python(returns = [y])]
#[tile::autotune(B = [1024, 2048, 4096], warps = [4, 8, 16], key = [C, P])]
#[tile::jit]
pub fn group_norm_silu<I: Dim, G: Dim, C: Dim, P: Dim, const B: usize>(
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
pub fn group_norm_silu_unrolled<I: Dim, G: Dim, P: Dim, const C: usize, const B: usize>(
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

#[tile::python(returns = [y])]
#[tile::autotune(BR = [8, 16, 32, 64], warps = [2, 4, 8])]
#[tile::jit]
pub fn head_rms_norm<R: Dim, const D: usize, const BR: usize>(
    x: &Tensor<bf16, (R, D)>,
    w: &Tensor<bf16, (D,)>,
    y: &mut Tensor<bf16, (R, D)>,
) {
    let r = R::program_tile::<BR>(0);
    let v = x.load((r, ..)).cast::<f32>();
    let scale = ((v * v).sum::<1>() / D as f32 + EPS).rsqrt();
    y.store((r, ..), (v * scale * w.load(..).cast::<f32>()).cast());
}
