//! Linear layers with quantised weights.
//!
//! A table of scales is 128 times shorter than what it scales, which a tensor's type cannot say. So each kernel
//! is behind a function that checks the shapes.

use crate::refusal::{refusal, shape_of};
use tile::argument::{Ranked, RankedMut};
use tile::prelude::*;
use tile::{Config, Launch, Result};

/// So many neighbours share a scale.
const GROUP: usize = 128;
/// The weights in an `i32`.
const NIBBLES: usize = 8;

fn expect_shape<T: Elem>(name: &str, x: &impl Ranked<T, 2>, wanted: [usize; 2]) -> Result<()> {
    match shape_of(x)? {
        shape if shape == wanted => Ok(()),
        shape => {
            Err(refusal(format!("`{name}` has the shape {shape:?}, and must have {wanted:?}")))
        }
    }
}

/// `out = x × weightsᵀ` in DeepSeek's format: `x` has a scale for each 1 × 128, and `weights` for each
/// 128 × 128. The products within a block are summed as by [`dot_fast_sum`], and the blocks in `f32`.
pub fn fp8_linear<'a, T: Float>(
    x: &'a impl Ranked<f8e4m3, 2>,
    x_scales: &'a impl Ranked<f32, 2>,
    weights: &'a impl Ranked<f8e4m3, 2>,
    weight_scales: &'a impl Ranked<f32, 2>,
    out: &'a mut impl RankedMut<T, 2>,
) -> Result<Launch<'a, impl Config>> {
    let ([m, k], [n, _]) = (shape_of(x)?, shape_of(weights)?);
    expect_shape("x_scales", x_scales, [m, k.div_ceil(GROUP)])?;
    expect_shape("weight_scales", weight_scales, [n.div_ceil(GROUP), k.div_ceil(GROUP)])?;
    Ok(fp8_blocks(x, x_scales, weights, weight_scales, out))
}

#[tile::autotune(
    BM = [128, 64, 16], BN = [128, 64], warps = [8, 4], stages = [4, 6, 1],
    key = [M, N, K],
    keep = if BM == 16 { warps == 4 && (M <= 16 || stages == 1) } else { BM == 16 * warps && M > 16 && stages > 1 },
)]
#[tile::jit]
fn fp8_blocks<
    T: Float,
    M: Dim,
    N: Dim,
    K: Dim,
    NB: Dim,
    KB: Dim,
    const BM: usize,
    const BN: usize,
>(
    x: &Tensor<f8e4m3, (M, K)>,
    x_scales: &Tensor<f32, (M, KB)>,
    weights: &Tensor<f8e4m3, (N, K)>,
    weight_scales: &Tensor<f32, (NB, KB)>,
    out: &mut Tensor<T, (M, N)>,
) {
    assert!(GROUP.is_multiple_of(BN), "a tile of {BN} columns would have two scales");
    let (m, n) = (M::program_tile::<BM>(0), N::program_tile::<BN>(1));
    let mut acc = zeros::<f32, (BM, BN)>();
    for group in 0..KB::len() {
        let k = K::tile::<GROUP>(group * GROUP);
        let scale = x_scales.load((m, group)) * weight_scales.load((n.start() / GROUP, group));
        acc += dot_fast_sum(x.load((m, k)), weights.load((n, k)).t()) * scale.col();
    }
    out.store((m, n), acc.cast());
}

/// `out = x × ((nibbles - zero_points) * scales)` in GPTQ's layout. `words[k / 8][n]` holds the weight of
/// input `k` and output `n` in its four bits from `4 * (k % 8)`. Each 128 inputs share a row of `scales` and of
/// `zero_points`. A weight is computed in `T`.
pub fn int4_linear<'a, T: Float>(
    x: &'a impl Ranked<T, 2>,
    words: &'a impl Ranked<i32, 2>,
    scales: &'a impl Ranked<T, 2>,
    zero_points: &'a impl Ranked<T, 2>,
    out: &'a mut impl RankedMut<T, 2>,
) -> Result<Launch<'a, impl Config>> {
    let ([_, k], [_, n]) = (shape_of(x)?, shape_of(words)?);
    expect_shape("words", words, [k.div_ceil(NIBBLES), n])?;
    expect_shape("scales", scales, [k.div_ceil(GROUP), n])?;
    Ok(int4_groups(x, words, scales, zero_points, out))
}

#[tile::autotune(
    configs = [
        Config { BM: 128, BN: 128, warps: 8, stages: 4 },
        Config { BM: 256, BN: 128, warps: 8 },
        Config { BM: 64, BN: 64, stages: 4 },
        Config { BM: 16, BN: 64, stages: 4 },
        Config { BM: 16, BN: 128, warps: 8, stages: 4 },
        Config { BM: 16, BN: 16, stages: 1 },
    ],
    key = [M, N, K],
    keep = if size_of::<T>() > 2 { BM == 16 } else { BN > 16 && BM < 2 * M.max(16) && (BM > 16 || M <= 64) },
)]
#[tile::jit]
fn int4_groups<
    T: Float,
    M: Dim,
    N: Dim,
    K: Dim,
    W: Dim,
    G: Dim,
    const BM: usize,
    const BN: usize,
>(
    x: &Tensor<T, (M, K)>,
    words: &Tensor<i32, (W, N)>,
    scales: &Tensor<T, (G, N)>,
    zero_points: &Tensor<T, (G, N)>,
    out: &mut Tensor<T, (M, N)>,
) {
    const WORDS: usize = GROUP / NIBBLES;
    let (m, n) = (M::program_tile::<BM>(0), N::program_tile::<BN>(1));
    let shifts = (arange::<NIBBLES>().cast::<i32>() * 4).col();
    let mut acc = zeros::<T::Acc, (BM, BN)>();
    for group in 0..G::len() {
        let packed = words.load((W::tile::<WORDS>(group * WORDS), n)).unsqueeze::<1>();
        let nibbles = ((packed >> shifts) & 15).reshape::<shape![GROUP, BN]>();
        let weights =
            (nibbles.cast::<T>() - zero_points.load((group, n))) * scales.load((group, n));
        acc = acc.add_dot(x.load((m, K::tile::<GROUP>(group * GROUP))), weights);
    }
    out.store((m, n), acc.cast());
}
