//! Kernels over segments of rows that lie end to end: sequences of tokens, or the tokens of each expert.
//!
//! Segment `s` holds the rows from `starts[s]` up to `starts[s + 1]`. The table is on the device, so the grid
//! cannot depend on it. Each segment therefore gets one program more than its whole tiles could need.

use super::attend::{is_usual, suits_large_heads};
use super::online_softmax::OnlineSoftmax;
use tile::prelude::*;

/// The programs for so many rows, with `starts` of this length.
fn programs(rows: usize, tile: usize, starts: usize) -> usize {
    if starts < 2 { 0 } else { rows / tile + starts - 1 }
}

/// A program's tile of rows.
#[derive(Clone, Copy, Value)]
struct Place {
    segment: Scalar<i64>,
    /// Where the segment starts and ends.
    first: Scalar<i64>,
    end: Scalar<i64>,
    /// The tile's first row. An idle program has one at `end` or beyond.
    row: Scalar<i64>,
}

/// Segment `s` has the programs from `starts[s] / BM + s` on.
#[tile::func]
fn place<S: Dim, const BM: usize>(starts: &Tensor<i32, (S,)>, program: i64) -> Place {
    let mut begun = scalar::<i64>(0);
    for s in S::tiles::<32>() {
        begun +=
            (starts.load(s).cast::<i64>() / BM + s.index() <= program).cast::<i64>().sum::<0>();
    }
    let segment = begun - 1;
    let (first, end) = (starts.load(segment) as i64, starts.load(segment + 1) as i64);
    let row = first + (program - first / BM - segment) * BM;
    Place { segment, first, end, row: (segment < 0).select(end, row) }
}

/// Attention within each of the sequences that `starts` divides the tokens into. `G` heads of queries share
/// each of `H` heads of keys. Tokens outside all sequences are not written.
#[tile::autotune(
    BM = [64, 128, 16, 4], BN = [32, 64, 128, 16, 4], warps = [4, 8], stages = [2, 3, 1],
    key = [N, S, D],
    keep = is_usual([BM, BN], D, warps, stages)
        || suits_large_heads::<T>([BM, BN], D, warps, stages),
)]
#[tile::jit(fast_math, grid = [programs(N, BM, S), H * G])]
pub fn packed_attention<
    T: Float,
    N: Dim,
    H: Dim,
    G: Dim,
    S: Dim,
    const D: usize,
    const BM: usize,
    const BN: usize,
    const CAUSAL: bool,
>(
    q: &Tensor<T, (N, H, G, D)>,
    k: &Tensor<T, (N, H, D)>,
    v: &Tensor<T, (N, H, D)>,
    starts: &Tensor<i32, (S,)>,
    out: &mut Tensor<T, (N, H, G, D)>,
    scale: f32,
) {
    let Place { first, end, row, .. } = place::<S, BM>(starts, program_id(0));
    if row >= end {
        return;
    }
    let (m, h, g) = (N::tile::<BM>(row), program_id(1) / G::len(), program_id(1) % G::len());
    let (mut softmax, query) = OnlineSoftmax::start(q.load((m, h, g, ..)), scale, N::len());
    let mut acc = zeros::<T::Acc, (BM, D)>();

    for n in N::tiles::<BN>().from(first).until(if CAUSAL { end.min(m.end()) } else { end }) {
        let s = zeros::<T::Acc, (BM, BN)>().add_dot(query, k.load((n, h, ..)).t());
        let s = if CAUSAL {
            (m.index().col() >= n.index().row()).select(s, f32::NEG_INFINITY)
        } else {
            (n.index() < end).row().select(s, f32::NEG_INFINITY)
        };
        let (p, fade) = softmax.weigh(s);
        // A weight of zero would not hide a NaN of the next sequence.
        acc = (acc * fade).add_dot(p, v.load((n.when(n.index() < end), h, ..)));
    }
    out.store((m.when(m.index() < end), h, g, ..), softmax.mean(acc));
}

/// Whether a tile suits experts that have so many rows on average.
fn suits_experts<T: Float>(tile: [usize; 2], rows: usize, warps: usize) -> bool {
    match (tile, warps) {
        ([16, 64], 4) => rows <= 32 || size_of::<T>() > 2,
        ([64, 128], 4) => rows <= 256 && size_of::<T>() <= 4,
        ([128, 128 | 256], 8) => rows > 32 && size_of::<T>() <= 2,
        _ => false,
    }
}

/// The product of a mixture of experts: each row that `starts` gives to expert `e` is multiplied by
/// `weights[e]ᵀ`. Row `r` of `out` comes from `x[tokens[r]]`, or without `tokens` from `x[r]`. A token that is
/// not in `x` gives zeros, and rows of no expert are not written.
#[tile::autotune(
    BM = [128, 64, 16], BN = [128, 256, 64], warps = [8, 4], stages = [3, 4],
    key = [R, E, N, K],
    keep = suits_experts::<T>([BM, BN], R / E.max(1), warps),
)]
#[tile::derive(BK = 128 / size_of::<T>())]
#[tile::jit(grid = [N.div_ceil(BN), programs(R, BM, S)])]
pub fn grouped_matmul<
    T: Float,
    M: Dim,
    R: Dim,
    E: Dim,
    S: Dim,
    N: Dim,
    K: Dim,
    const BM: usize,
    const BN: usize,
    const BK: usize,
>(
    x: &Tensor<T, (M, K)>,
    tokens: Option<&Tensor<i32, (R,)>>,
    weights: &Tensor<T, (E, N, K)>,
    starts: &Tensor<i32, (S,)>,
    out: &mut Tensor<T, (R, N)>,
) {
    let Place { segment, end, row, .. } = place::<S, BM>(starts, program_id(1));
    if row >= end {
        return;
    }
    let (r, n) = (R::tile::<BM>(row), N::program_tile::<BN>(0));
    let tokens = tokens.map(|tokens| tokens.load(r));
    let mut acc = zeros::<T::Acc, (BM, BN)>();
    for k in K::tiles::<BK>() {
        let rows = match tokens {
            Some(tokens) => x.load((tokens, k)),
            None => x.load((M::tile::<BM>(row), k)),
        };
        acc = acc.add_dot(rows, weights.load((segment, n, k)).t());
    }
    out.store((r.when(r.index() < end), n), acc.cast());
}
