//! Mixtures of experts, and products with quantised weights.

use tile::prelude::*;

/// One product of a mixture of experts. `ids` has (token, choice) pairs by expert, padded to blocks of `BM`.
#[tile::python]
#[tile::autotune(
    BN = [128, 256, 64], BK = [64, 128], warps = [8, 4], stages = [4, 3], key = [R, N, K],
    keep = if BM < 64 { warps == 4 && BN <= 128 } else { warps == 8 && BN >= 128 },
)]
#[tile::jit(grid = [N.div_ceil(BN), experts.len()])]
pub fn fused_moe<
    T: Dim,
    R: Dim,
    E: Dim,
    N: Dim,
    K: Dim,
    const BN: usize,
    const BK: usize,
    const BM: usize,
    const RETURNS: bool,
>(
    x: &Tensor<bf16, (T, K)>,
    w: &Tensor<bf16, (E, N, K)>,
    ids: &[i32],
    experts: &[i32],
    padded: &[i32],
    gates: &[f32],
    out: &mut Tensor<bf16, (R, N)>,
    choices: i32,
) {
    let (n, block) = (N::tile::<BN>(program_id(0) * BN), program_id(1));
    let is_idle = block * BM >= padded.load(0) as i64;
    if RETURNS && is_idle {
        return;
    }
    if RETURNS || !is_idle {
        // Padding has the id `R`, which is out of range.
        let (rows, e) = (ids.load(block * BM + arange::<BM>()), experts.load(block));
        let mut acc = zeros::<f32, (BM, BN)>();
        for k in K::tiles::<BK>() {
            acc += dot(x.load((rows / choices, k)), w.load((e, n, k)).t());
        }
        out.store((rows, n), (acc * gates.load(rows).col()).cast());
    }
}

/// fp8 product with a scale for each 1 × 128 of `a` and each 128 × 128 of `b`.
#[tile::python(returns = [out])]
#[tile::autotune(
    BM = [128, 64], BN = [128, 64], warps = [8, 4], stages = [4, 6], key = [M, N, K], keep = BM == 16 * warps,
)]
#[tile::jit]
pub fn fp8_blocks<M: Dim, N: Dim, K: Dim, KB: Dim, NB: Dim, const BM: usize, const BN: usize>(
    a: &Tensor<f8e4m3, (M, K)>,
    b: &Tensor<f8e4m3, (N, K)>,
    a_scales: &Tensor<f32, (M, KB)>,
    b_scales: &Tensor<f32, (NB, KB)>,
    out: &mut Tensor<bf16, (M, N)>,
) {
    let (m, n) = (M::program_tile::<BM>(0), N::program_tile::<BN>(1));
    let mut acc = zeros::<f32, (BM, BN)>();
    for g in 0..KB::len() {
        let k = K::tile::<128>(g * 128);
        let scale = a_scales.load((m, g)) * b_scales.load((n.start() / 128, g));
        acc += dot_fast_sum(a.load((m, k)), b.load((n, k)).t()) * scale.col();
    }
    out.store((m, n), acc.cast());
}

/// Contorted: scales are fetched a trip ahead by hand, and a trip starts `U` products before it scales any.
#[tile::python(returns = [out])]
#[tile::autotune(
    BM = [128, 64], BN = [128, 64], warps = [8, 4], stages = [2, 3, 4, 6], key = [M, N, K],
    keep = BM == 16 * warps && matches!(stages * U, 4 | 6),
)]
#[tile::jit]
pub fn fp8_ahead<
    M: Dim,
    N: Dim,
    K: Dim,
    KB: Dim,
    NB: Dim,
    const BM: usize,
    const BN: usize,
    const U: usize,
>(
    a: &Tensor<f8e4m3, (M, K)>,
    b: &Tensor<f8e4m3, (N, K)>,
    a_scales: &Tensor<f32, (M, KB)>,
    b_scales: &Tensor<f32, (NB, KB)>,
    out: &mut Tensor<bf16, (M, N)>,
) {
    let (m, n) = (M::program_tile::<BM>(0), N::program_tile::<BN>(1));
    let fetch = |g: Scalar<i64>| {
        Vec::from_iter(
            (0..U).map(|u| (a_scales.load((m, g + u)), b_scales.load((n.start() / 128, g + u)))),
        )
    };
    let (mut acc, mut next) = (zeros::<f32, (BM, BN)>(), fetch(scalar(0)));
    for g in (0..KB::len()).step_by(U) {
        let scales = next.clone();
        next = fetch(g + U);
        let spans = (0..U).map(|u| K::tile::<128>((g + u) * 128));
        let sums = Vec::from_iter(spans.map(|k| dot_fast_sum(a.load((m, k)), b.load((n, k)).t())));
        for (sum, (rows, block)) in sums.into_iter().zip(scales) {
            acc += sum * (rows * block).col();
        }
    }
    out.store((m, n), acc.cast());
}

/// Weights in GPTQ's layout: eight nibbles along K in a word, and a scale and a zero for each 128.
#[tile::python(returns = [out])]
#[tile::autotune(
    BM = [16, 128, 256], BN = [64, 128], warps = [4, 8], stages = [3, 4], key = [M, N, K],
    keep = if M <= 16 { BM == 16 } else { BM > 16 && warps == 8 },
)]
#[tile::jit]
pub fn w4a16<M: Dim, N: Dim, K: Dim, W: Dim, G: Dim, const BM: usize, const BN: usize>(
    x: &Tensor<bf16, (M, K)>,
    words: &Tensor<i32, (W, N)>,
    scales: &Tensor<bf16, (G, N)>,
    points: &Tensor<bf16, (G, N)>,
    out: &mut Tensor<bf16, (M, N)>,
) {
    let (m, n) = (M::program_tile::<BM>(0), N::program_tile::<BN>(1));
    let shifts = (arange::<8>().cast::<i32>() * 4).col();
    let mut acc = zeros::<f32, (BM, BN)>();
    for g in 0..G::len() {
        let packed = words.load((W::tile::<16>(g * 16), n)).unsqueeze::<1>();
        let nibbles = ((packed >> shifts) & 15).reshape::<shape![128, BN]>();
        let w = (nibbles.cast::<bf16>() - points.load((g, n))) * scales.load((g, n));
        acc += dot(x.load((m, K::tile::<128>(g * 128))), w);
    }
    out.store((m, n), acc.cast());
}

/// Contorted: the product is transposed so that weights stay in registers, and nibbles end a mantissa.
/// With `WIDE` the arithmetic is in `f32`, and with `AHEAD` scales are fetched a trip early.
#[tile::python(returns = [out])]
#[tile::autotune(
    BM = [16, 128, 256], BN = [64, 128], warps = [4, 8], stages = [3, 4], key = [M, N, K],
    keep = BN == 16 * warps && if M <= 16 { BM == 16 } else { BM > 16 },
)]
#[tile::jit]
pub fn w4a16_swapped<
    M: Dim,
    N: Dim,
    K: Dim,
    W: Dim,
    G: Dim,
    const BM: usize,
    const BN: usize,
    const WIDE: bool,
    const AHEAD: bool,
>(
    x: &Tensor<bf16, (M, K)>,
    words: &Tensor<i32, (W, N)>,
    scales: &Tensor<bf16, (G, N)>,
    points: &Tensor<bf16, (G, N)>,
    out: &mut Tensor<bf16, (M, N)>,
) {
    let (m, n) = (M::program_tile::<BM>(0), N::program_tile::<BN>(1));
    let shifts = arange::<8>().cast::<i32>() * 4;
    let (mut acc, mut next) =
        (zeros::<f32, (BN, BM)>(), (points.load((0, n)), scales.load((0, n))));
    for g in 0..G::len() {
        let packed = words.load((W::tile::<16>(g * 16), n)).t().unsqueeze::<2>();
        let nibbles = ((packed >> shifts) & 15).reshape::<shape![BN, 128]>();
        let (point, scale) = if AHEAD { next } else { (points.load((g, n)), scales.load((g, n))) };
        if AHEAD {
            next = (points.load((g + 1, n)), scales.load((g + 1, n)));
        }
        let (point, scale) = (point.col(), scale.col());
        let w = if WIDE {
            let biased = (nibbles | 0x4B00_0000).bitcast::<f32>();
            ((biased - (point.cast::<f32>() + 8_388_608.0)) * scale.cast::<f32>()).cast()
        } else {
            ((nibbles | 0x4300).cast::<i16>().bitcast::<bf16>() - (point + 128.0)) * scale
        };
        acc += dot(w, x.load((m, K::tile::<128>(g * 128))).t());
    }
    out.store((m, n), acc.t().cast());
}

/// One row times 4-bit weights, without tensor cores. `x` and `words` are viewed by groups.
#[tile::python(returns = [out])]
#[tile::autotune(BG = [2, 4], BN = [32, 64], warps = [4, 8], key = [N, G])]
#[tile::jit]
pub fn w4a16_row<N: Dim, G: Dim, const BG: usize, const BN: usize>(
    x: &Tensor<bf16, shape![G, 16, 8]>,
    words: &Tensor<i32, shape![G, 16, N]>,
    scales: &Tensor<bf16, (G, N)>,
    points: &Tensor<bf16, (G, N)>,
    out: &mut Tensor<bf16, (N,)>,
) {
    let n = N::program_tile::<BN>(0);
    let mut acc = zeros::<f32, shape![BG, 16, BN]>();
    for g in G::tiles::<BG>() {
        let (packed, mut sum) = (words.load((g, .., n)), acc.zeros_like());
        let point = points.load((g, n)).cast::<f32>().unsqueeze::<1>() + 8_388_608.0;
        for j in unroll(0..8) {
            let biased = (((packed >> (4 * j)) & 15) | 0x4B00_0000).bitcast::<f32>();
            sum += (biased - point) * x.load((g, .., j)).cast::<f32>().unsqueeze::<2>();
        }
        acc += sum * scales.load((g, n)).cast::<f32>().unsqueeze::<1>();
    }
    out.store(n, acc.sum::<0>().sum::<1>().reshape::<(BN,)>().cast());
}

/// Weights in mxfp4: two numbers in a byte, and a power of two for each 32.
#[tile::python(returns = [out])]
#[tile::autotune(BN = [64, 128], BW = [64, 128], warps = [4, 8], stages = [3, 4, 6], key = [M, N, K], keep = BN == 16 * warps)]
#[tile::derive(BK = 2 * BW, BG = BW / 16)]
#[tile::jit]
pub fn mxfp4_linear<
    M: Dim,
    N: Dim,
    K: Dim,
    W: Dim,
    G: Dim,
    const BN: usize,
    const BW: usize,
    const BK: usize,
    const BG: usize,
>(
    x: &Tensor<bf16, (M, K)>,
    weights: &Tensor<u8, (N, W)>,
    scales: &Tensor<u8, (N, G)>,
    out: &mut Tensor<bf16, (M, N)>,
) {
    let (m, n) = (M::program_tile::<16>(0), N::program_tile::<BN>(1));
    let mut acc = zeros::<f32, shape![16, BN]>();
    for w in W::tiles::<BW>() {
        let (k, g) = (K::tile::<BK>(w.start() * 2), G::tile::<BG>(w.start() / 16));
        let pairs = weights.load((n, w)).bitcast::<f4e2m1x2>();
        let powers = scales.load((n, g)).bitcast::<f8e8m0>();
        acc += dot_scaled(x.load((m, k)), (pairs.t(), powers.t()));
    }
    out.store((m, n), acc.cast());
}
