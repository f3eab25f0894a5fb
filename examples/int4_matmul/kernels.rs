//! A linear layer whose weights take four bits each.

use tile::prelude::*;

/// Four bits less 8, without the slow conversion of an integer: they end the mantissa of 2^23.
#[tile::func]
fn widen<S: Shape>(nibble: Tile<u32, S>) -> Tile<bf16, S> {
    ((nibble | 0x4B00_0000).bitcast::<f32>() - 8_388_616.0).cast()
}

/// `out = x · wᵀ`. Each row of `w` is cut into `G` groups, with a scale and `B` bytes each. The low
/// nibbles hold the first half of a group's weights, and the high nibbles the second.
#[tile::autotune(
    BM = [16, 64], BN = [64, 32], warps = [4, 2, 8], stages = [4, 6],
    key = [M, N, K], keep = BM <= M.max(16) && BN >= 8 * warps,
)]
#[tile::jit]
pub fn int4_matmul<
    M: Dim,
    N: Dim,
    K: Dim,
    G: Dim,
    const B: usize,
    const BM: usize,
    const BN: usize,
>(
    x: &Tensor<bf16, (M, K)>,
    w: &Tensor<u8, (N, G, B)>,
    scales: &Tensor<bf16, (N, G)>,
    out: &mut Tensor<bf16, (M, N)>,
) {
    let (m, n) = (M::program_tile::<BM>(0), N::program_tile::<BN>(1));
    // The product is transposed, so that the few rows of `x` are the short axis of the `dot`.
    let mut acc = zeros::<f32, (BN, BM)>();
    for g in 0..G::len() {
        let (bytes, k) = (w.load((n, g, ..)).cast::<u32>(), K::tile::<B>(g * 2 * B));
        let mut group = dot(widen(bytes & 15), x.load((m, k)).t());
        group += dot(widen(bytes >> 4), x.load((m, k + B)).t());
        acc += group * scales.load((n, g)).cast::<f32>().col();
    }
    out.store((m, n), acc.t().cast());
}
