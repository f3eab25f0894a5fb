//! The plain matmul for each type, and forms of it that are split by hand.

use tile::prelude::*;

#[tile::python(returns = [c])]
#[tile::autotune(
    BM = [16, 64, 128, 256], BN = [32, 64, 96, 128, 160, 192, 256], BK = [64, 128, 256], warps = [4, 8], stages = [3, 4, 6],
    key = [M, N, K], keep = BM * BN <= 4096 * warps && (BM + BN) * BK * 2 * stages <= 220_000 && BM <= 16.max(2 * M),
)]
#[tile::jit]
pub fn matmul<M: Dim, N: Dim, K: Dim, const BM: usize, const BN: usize, const BK: usize>(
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
pub fn matmul_192<M: Dim, N: Dim, K: Dim, const BM: usize, const BN: usize, const BK: usize>(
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
pub fn matmul_128_64<M: Dim, N: Dim, K: Dim>(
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
pub fn matmul_split<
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
pub fn sum_parts<N: Dim, const S: usize, const B: usize>(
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
pub fn matmul_tf32<M: Dim, N: Dim, K: Dim, const BM: usize, const BN: usize, const BK: usize>(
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
pub fn matmul_exact<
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
pub fn matmul_int8<M: Dim, N: Dim, K: Dim, const BM: usize, const BN: usize, const BK: usize>(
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
