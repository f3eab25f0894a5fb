//! Attention with an online softmax, which never stores its scores.

use super::online_softmax::OnlineSoftmax;
use tile::prelude::*;

/// With heads of more bytes than this, the usual tiles may not fit a card's shared memory.
const MAX_USUAL_HEAD_BYTES: usize = 256;

/// Whether a configuration is one of those for large heads. The last fits 64 KiB with 576 `f64`.
pub(super) fn suits_large_heads<T>(
    tile: [usize; 2],
    depth: usize,
    warps: usize,
    stages: usize,
) -> bool {
    let least_bytes = match (tile, warps, stages) {
        ([64, 16], 8, 2) | ([16, 16], 4, 1 | 2) => MAX_USUAL_HEAD_BYTES,
        ([4, 4], 4, 1) => 4 * MAX_USUAL_HEAD_BYTES,
        _ => return false,
    };
    // fp8 is multiplied as `f16`.
    depth * size_of::<T>().max(2) > least_bytes
}

/// Whether a configuration is one of the usual ones, and leaves a thread room for its sums.
pub(super) fn is_usual(
    [rows, cols]: [usize; 2],
    depth: usize,
    warps: usize,
    stages: usize,
) -> bool {
    rows >= 16 * warps && cols >= 32 && stages > 1 && rows * (cols + depth) <= 6144 * warps
}

/// `out = softmax(scale * q × kᵀ) × v` for each head, of a depth up to 576. If `causal`, a query sees
/// only the keys up to its own position.
#[tile::autotune(
    BM = [64, 128, 16, 4], BN = [32, 64, 128, 16, 4], warps = [4, 8], stages = [2, 3, 1],
    key = [S, D],
    keep = is_usual([BM, BN], D, warps, stages)
        || suits_large_heads::<T>([BM, BN], D, warps, stages),
)]
#[tile::jit(fast_math)]
pub fn attention<
    T: Float,
    H: Dim,
    S: Dim,
    const D: usize,
    const BM: usize,
    const BN: usize,
    const CAUSAL: bool,
>(
    q: &Tensor<T, (H, S, D)>,
    k: &Tensor<T, (H, S, D)>,
    v: &Tensor<T, (H, S, D)>,
    out: &mut Tensor<T, (H, S, D)>,
    scale: f32,
) {
    let (m, h) = (S::program_tile::<BM>(0), H::program(1));
    let (mut softmax, query) = OnlineSoftmax::start(q.load((h, m, ..)), scale, S::len());
    let mut acc = zeros::<T::Acc, (BM, D)>();

    let stop = if CAUSAL { m.end() } else { S::len() };
    for n in S::tiles::<BN>().until(stop) {
        let mut s = zeros::<T::Acc, (BM, BN)>().add_dot(query, k.load((h, n, ..)).t());
        if CAUSAL {
            s = (m.index().col() >= n.index().row()).select(s, f32::NEG_INFINITY);
        }
        let (p, fade) = softmax.weigh(s);
        acc = (acc * fade).add_dot(p, v.load((h, n, ..)));
    }
    out.store((h, m, ..), softmax.mean(acc));
}

/// Whether a tile of `rows` queries by `cols` keys is worth timing.
pub(super) fn suits(
    tile: [usize; 2],
    [queries, depth]: [usize; 2],
    warps: usize,
    stages: usize,
) -> bool {
    let [rows, cols] = tile;
    match queries {
        _ if cols < 32 || stages == 1 => false,
        ..=16 => rows == 16 && warps == 4,
        17..=64 => rows == 64 && warps == 4 && cols <= 64,
        _ => is_usual(tile, depth.min(256), warps, stages),
    }
}

/// Attention over `B` sequences, in which `G` heads of queries share each of `H` heads of keys.
///
/// With `lens`, `k` and `v` are a cache of which sequence `b` fills the first `lens[b]` positions. The
/// rest may hold anything. If `causal`, the `Q` queries are the last of those positions, and each sees
/// only the keys up to its own. A query that sees no key gives zeros.
#[tile::autotune(
    BM = [64, 128, 16, 4], BN = [32, 64, 128, 16, 4], warps = [4, 8], stages = [2, 3, 1],
    key = [Q, S, D],
    keep = suits([BM, BN], [Q, D], warps, stages)
        || suits_large_heads::<T>([BM, BN], D, warps, stages),
)]
#[tile::jit(fast_math, grid = [Q.div_ceil(BM), H * G, B])]
pub fn grouped_attention<
    T: Float,
    B: Dim,
    H: Dim,
    G: Dim,
    Q: Dim,
    S: Dim,
    const D: usize,
    const BM: usize,
    const BN: usize,
    const CAUSAL: bool,
>(
    q: &Tensor<T, (B, H, G, Q, D)>,
    k: &Tensor<T, (B, H, S, D)>,
    v: &Tensor<T, (B, H, S, D)>,
    lens: Option<&Tensor<i32, (B,)>>,
    out: &mut Tensor<T, (B, H, G, Q, D)>,
    scale: f32,
) {
    let (m, b) = (Q::program_tile::<BM>(0), program_id(2));
    let (h, g) = (program_id(1) / G::len(), program_id(1) % G::len());
    let len = match lens {
        Some(lens) => lens.load(b).cast::<i64>().min(S::len()),
        None => S::len(),
    };
    let (mut softmax, query) = OnlineSoftmax::start(q.load((b, h, g, m, ..)), scale, len.max(0));
    let (mut acc, earlier) = (zeros::<T::Acc, (BM, D)>(), len - Q::len());

    let stop = if CAUSAL { len.min(m.end() + earlier) } else { len };
    for n in S::tiles::<BN>().until(stop) {
        let s = zeros::<T::Acc, (BM, BN)>().add_dot(query, k.load((b, h, n, ..)).t());
        let s = if CAUSAL {
            (m.index().col() + earlier >= n.index().row()).select(s, f32::NEG_INFINITY)
        } else {
            (n.index() < len).row().select(s, f32::NEG_INFINITY)
        };
        let (p, fade) = softmax.weigh(s);
        let values = match lens {
            Some(_) => v.load((b, h, n.when(n.index() < len), ..)),
            None => v.load((b, h, n, ..)),
        };
        acc = (acc * fade).add_dot(p, values);
    }
    out.store((b, h, g, m, ..), softmax.mean(acc));
}

/// Writes the keys or values of `Q` new tokens as the last of the first `lens[b]` positions of a cache:
/// `lens` counts them already, as it does for [`grouped_attention()`]. What does not fit is dropped.
#[tile::derive(BQ = Q.next_power_of_two().min(32))]
#[tile::jit]
pub fn append_to_cache<T: Elem, B: Dim, H: Dim, Q: Dim, S: Dim, const D: usize, const BQ: usize>(
    new: &Tensor<T, (B, H, Q, D)>,
    lens: &Tensor<i32, (B,)>,
    cache: &mut Tensor<T, (B, H, S, D)>,
) {
    let (m, h, b) = (Q::program_tile::<BQ>(0), H::program(1), B::program(2));
    let to = m.index() + (lens.load(b).cast::<i64>() - Q::len());
    cache.store((b, h, to, ..), new.load((b, h, m, ..)));
}
