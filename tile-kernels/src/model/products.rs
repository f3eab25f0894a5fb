//! Matrix products, which sum in `f32`.

use super::epilogue::Epilogue;
use tile::prelude::*;

/// Whether a tile is worth timing: the large ones need eight warps, and have no room for five stages.
fn is_promising(outputs: usize, warps: usize, stages: usize) -> bool {
    match outputs {
        16384 => warps == 8 || stages > 3,
        32768 => warps == 8 && stages < 5,
        _ => false,
    }
}

/// As `is_promising`, with narrow tiles for few rows and small ones for products of modest size.
fn suits(tile: [usize; 2], [m, n]: [usize; 2], warps: usize, stages: usize) -> bool {
    match tile {
        [16, 64] => m <= 16 && (warps, stages) == (4, 5),
        [64, 64] => m > 16 && (warps, stages) == (4, 3),
        [rows, cols] => {
            rows.min(cols) >= 128 && m * n >= 1 << 19 && is_promising(rows * cols, warps, stages)
        }
    }
}

/// `out = a × b`, tuned for large matrices. [`matmul_with()`] also has tiles for small ones.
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

/// `out[i] = a[i] × b[i]` for up to 65,535 products, tuned for large matrices of 16-bit floats.
#[tile::autotune(
    BM = [128, 256], BN = [128, 256], BK = [64], warps = [8, 4], stages = [3, 4, 5],
    key = [B, M, N, K], keep = is_promising(BM * BN, warps, stages),
)]
#[tile::jit]
pub fn matmul_batched<
    T: Float,
    B: Dim,
    M: Dim,
    N: Dim,
    K: Dim,
    const BM: usize,
    const BN: usize,
    const BK: usize,
>(
    a: &Tensor<T, (B, M, K)>,
    b: &Tensor<T, (B, K, N)>,
    out: &mut Tensor<T, (B, M, N)>,
) {
    let (n, m, i) = (N::program_tile::<BN>(0), M::program_tile::<BM>(1), B::program(2));
    let mut acc = zeros::<f32, (BM, BN)>();
    for k in K::tiles::<BK>() {
        acc += dot(a.load((i, m, k)), b.load((i, k, n)));
    }
    out.store((i, m, n), acc.cast());
}

/// `out = E::apply(a × b + bias, other)`, rounded once. Name the [`Epilogue`] in the call:
/// `matmul_with::<Gelu, _, _>(&a, &b, Some(&bias), None, &mut out)`.
#[tile::autotune(
    BM = [128, 256, 64, 16], BN = [128, 256, 64], warps = [8, 4], stages = [3, 4, 5],
    key = [M, N, K], keep = suits([BM, BN], [M, N], warps, stages),
)]
#[tile::derive(BK = 128 / size_of::<T>())]
#[tile::jit]
pub fn matmul_with<
    E: Epilogue,
    T: Float,
    U: Float,
    M: Dim,
    N: Dim,
    K: Dim,
    const BM: usize,
    const BN: usize,
    const BK: usize,
>(
    a: &Tensor<T, (M, K)>,
    b: &Tensor<T, (K, N)>,
    bias: Option<&Tensor<T, (N,)>>,
    other: Option<&Tensor<U, (M, N)>>,
    out: &mut Tensor<U, (M, N)>,
) {
    let (n, m) = (N::program_tile::<BN>(0), M::program_tile::<BM>(1));
    let mut acc = zeros::<f32, (BM, BN)>();
    for k in K::tiles::<BK>() {
        acc += dot(a.load((m, k)), b.load((k, n)));
    }
    if let Some(bias) = bias {
        acc += bias.load(n).cast::<f32>();
    }
    let other = match other {
        Some(other) => other.load((m, n)).cast::<f32>(),
        None => acc.zeros_like(),
    };
    out.store((m, n), E::apply(acc, other).cast());
}
