//! Matrix products, which sum `f64` in `f64` and the other floats in `f32`.

use super::epilogue::Epilogue;
use super::range::is_f64;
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

/// Whether a tile is the small one for floats of 32 bits and more, whose large tiles may not fit.
fn is_small<T>(tile: [usize; 3], warps: usize, stages: usize) -> bool {
    size_of::<T>() >= 4 && (tile, warps, stages) == ([64, 64, 16], 4, 3)
}

/// Whether a tile is a narrow one, for a product that has few rows or cannot fill a card with large tiles.
fn is_narrow<T>(tile: [usize; 3], [m, n]: [usize; 2], warps: usize, stages: usize) -> bool {
    let [rows, cols, depth] = tile;
    let is_modest = m.min(n) <= 128 || m * n <= 1 << 22;
    let has_shape =
        matches!([rows, cols], [64, 64 | 128] | [128, 64]) || [rows, cols] == [16, 64] && m <= 32;
    is_modest && has_shape && (warps, stages) == (4, 4) && depth * size_of::<T>() == 128
}

/// `out = a × b`.
#[tile::autotune(
    BM = [128, 256, 64, 16], BN = [128, 256, 64], BK = [32, 64, 16, 128], warps = [8, 4], stages = [3, 4],
    key = [M, N, K],
    keep = BM.min(BN) >= 128 && BK >= 32 && (BK < 128 || size_of::<T>() == 1)
            && BM * BN * size_of::<T::Acc>() <= 16384 * warps
        || is_narrow::<T>([BM, BN, BK], [M, N], warps, stages)
        || is_small::<T>([BM, BN, BK], warps, stages),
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
    let mut acc = zeros::<T::Acc, (BM, BN)>();
    for k in K::tiles::<BK>() {
        acc = acc.add_dot(a.load((m, k)), b.load((k, n)));
    }
    out.store((m, n), acc.cast());
}

/// `out[i] = a[i] × b[i]`, tuned for large matrices of 16-bit floats.
#[tile::autotune(
    BM = [128, 256, 64], BN = [128, 256, 64], BK = [64, 16], warps = [8, 4], stages = [3, 4, 5],
    key = [B, M, N, K],
    keep = BM.min(BN) >= 128 && BK == 64 && !is_f64::<T>() && is_promising(BM * BN, warps, stages)
        || is_small::<T>([BM, BN, BK], warps, stages),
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
    let mut acc = zeros::<T::Acc, (BM, BN)>();
    for k in K::tiles::<BK>() {
        acc = acc.add_dot(a.load((i, m, k)), b.load((i, k, n)));
    }
    out.store((i, m, n), acc.cast());
}

/// `out = E::apply(a × b + bias, other)`, rounded once. Name the [`Epilogue`] in the call:
/// `matmul_with::<Gelu, _, _>(&a, &b, Some(&bias), None, &mut out)`.
#[tile::autotune(
    BM = [128, 256, 64, 16], BN = [128, 256, 64], warps = [8, 4], stages = [3, 4, 5],
    key = [M, N, K],
    keep = suits([BM, BN], [M, N], warps, stages) && BM * BN * size_of::<T::Acc>() <= 16384 * warps,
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
    let mut acc = zeros::<T::Acc, (BM, BN)>();
    for k in K::tiles::<BK>() {
        acc = acc.add_dot(a.load((m, k)), b.load((k, n)));
    }
    if let Some(bias) = bias {
        acc += bias.load(n).cast::<T::Acc>();
    }
    let other = match other {
        Some(other) => other.load((m, n)),
        None => zeros(),
    };
    out.store((m, n), apply::<E, _, _, _>(acc, other));
}

/// The epilogue, in `f64` if the sums or the outputs are.
fn apply<E: Epilogue, A: Float, U: Float, S: Shape>(
    sums: Tile<A, S>,
    other: Tile<U, S>,
) -> Tile<U, S> {
    if (is_f64::<A>() || is_f64::<U>())
        && let Some(outputs) = E::apply_f64(sums.cast(), other.cast())
    {
        return outputs.cast();
    }
    let name = std::any::type_name::<E>();
    assert!(!is_f64::<A>(), "`{name}` would round sums of `f64` to `f32`: implement `apply_f64`");
    E::apply(sums.cast(), other.cast()).cast()
}
