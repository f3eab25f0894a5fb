//! Layer norm, and its gradients in two launches.

use tile::prelude::*;

/// The forward pass, which saves each row's mean and the reciprocal of its standard deviation.
#[tile::derive(BN = snug(N))]
#[tile::jit]
pub fn forward<T: Float, R: Dim, N: Dim, const BN: usize>(
    x: &Tensor<T, (R, N)>,
    weight: &Tensor<T, (N,)>,
    bias: &Tensor<T, (N,)>,
    y: &mut Tensor<T, (R, N)>,
    moments: &mut Tensor<f32, shape![R, 2]>,
) {
    let (r, n, count) = (R::program(0), N::whole::<BN>(), N::len() as f32);
    let v = x.load((r, n)).cast::<f32>();
    let mean = v.sum::<0>() / count;
    let centred = n.valid().select(v - mean, 0.0);
    let scale = ((centred * centred).sum::<0>() / count + 1e-5).rsqrt();
    let affine = centred * scale * weight.load(n).cast::<f32>() + bias.load(n).cast::<f32>();
    y.store((r, n), affine.cast());
    moments.store((r, 0), mean);
    moments.store((r, 1), scale);
}

/// The gradient of `x`. Each of `P` programs also sums those of the weight and the bias over its own
/// rows, so that no atomic is needed and every run gives the same bits.
#[tile::autotune(BR = [1, 2], warps = [8, 4, 16], key = [N])]
#[tile::derive(BN = snug(N))]
#[tile::jit]
pub fn backward<T: Float, R: Dim, N: Dim, P: Dim, const BR: usize, const BN: usize>(
    x: &Tensor<T, (R, N)>,
    weight: &Tensor<T, (N,)>,
    moments: &Tensor<f32, shape![R, 2]>,
    dy: &Tensor<T, (R, N)>,
    dx: &mut Tensor<T, (R, N)>,
    parts: &mut Tensor<f32, shape![2, P, N]>,
) {
    let (p, n, share) = (P::program(0), N::whole::<BN>(), (N::len() as f32).recip());
    let w = weight.load(n).cast::<f32>();
    let (mut dw, mut db) = (zeros::<f32, (One, BN)>(), zeros::<f32, (One, BN)>());
    let fetch = |r: Span<R, BR>| {
        (x.load((r, n)), dy.load((r, n)), moments.load((r, 0)).col(), moments.load((r, 1)).col())
    };
    // Rows are dealt out in pairs whatever `BR` is, so every configuration gives the same parts.
    let rows = |i: Tile<i64, ()>| R::tile::<BR>(((i >> 1) * P::len() + p) * 2 + (i & 1));
    // The next rows are on their way while these are worked on.
    let mut ahead = fetch(R::tile::<BR>(2 * p));
    for i in (0..(R::len() + 2 * P::len() - 1) / (2 * P::len()) * 2).step_by(BR) {
        let (r, (v, g, mean, scale)) = (rows(i), ahead);
        ahead = fetch(rows(i + BR));
        let (normal, g) = ((v.cast::<f32>() - mean) * scale, g.cast::<f32>());
        let (along, level) = ((g * w * normal).sum::<1>() * share, (g * w).sum::<1>() * share);
        dx.store((r, n), ((g * w - normal * along - level) * scale).cast());
        dw += (g * normal).sum::<0>();
        db += g.sum::<0>();
    }
    parts.store((0, p, n), dw.squeeze::<0>());
    parts.store((1, p, n), db.squeeze::<0>());
}

/// Adds up the programs' parts: row 0 of `sums` is the weight's gradient, and row 1 the bias's.
#[tile::jit(BP = 128, BN = 32, warps = 8)]
pub fn sum_parts<T: Float, W: Dim, P: Dim, N: Dim, const BP: usize, const BN: usize>(
    parts: &Tensor<f32, (W, P, N)>,
    sums: &mut Tensor<T, (W, N)>,
) {
    let (n, which) = (N::program_tile::<BN>(0), W::program(1));
    let mut acc = zeros::<f32, (BP, BN)>();
    for p in P::tiles::<BP>() {
        acc += parts.load((which, p, n));
    }
    sums.store((which, n), acc.sum::<0>().squeeze::<0>().cast());
}
