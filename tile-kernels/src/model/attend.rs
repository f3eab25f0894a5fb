//! Attention with an online softmax, which never stores its scores.

use std::f32::consts::LOG2_E;
use tile::prelude::*;

/// `out = softmax(scale * q × kᵀ) × v` for each of up to 65,535 heads. If `causal`, a query sees only
/// the keys up to its own position. `scale` must be positive.
#[tile::autotune(
    BM = [64, 128], BN = [32, 64, 128], warps = [4, 8], stages = [2, 3],
    key = [S, D], keep = BM >= 16 * warps && BM * (BN + D) <= 6144 * warps,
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
    let query = q.load((h, m, ..));
    let mut top = full::<f32, (BM, One)>(f32::NEG_INFINITY);
    let mut total = zeros::<f32, (BM, One)>();
    let mut acc = zeros::<f32, (BM, D)>();

    let stop = if CAUSAL { m.end() } else { S::len() };
    for n in S::tiles::<BN>().until(stop) {
        let mut s = dot(query, k.load((h, n, ..)).t());
        if CAUSAL {
            s = (m.index().col() >= n.index().row()).select(s, f32::NEG_INFINITY);
        } else {
            s = n.valid().row().select(s, f32::NEG_INFINITY);
        }
        let new_top = top.max(s.amax::<1>() * scale);
        let (p, fade) = ((s * scale - new_top).exp(), (top - new_top).exp());
        total = total * fade + p.sum::<1>();
        acc = acc * fade + dot(p.cast(), v.load((h, n, ..)));
        top = new_top;
    }
    out.store((h, m, ..), (acc / total).cast());
}

/// Whether a tile of `rows` queries by `cols` keys is worth timing.
fn suits([rows, cols]: [usize; 2], [queries, depth]: [usize; 2], warps: usize) -> bool {
    match queries {
        ..=16 => rows == 16 && warps == 4,
        17..=64 => rows == 64 && warps == 4 && cols <= 64,
        _ => rows >= 16 * warps && rows * (cols + depth.min(256)) <= 6144 * warps,
    }
}

/// Attention over `B` sequences, in which `G` heads of queries share each of `H` heads of keys.
///
/// With `lens`, `k` and `v` are a cache of which sequence `b` fills the first `lens[b]` positions. The
/// rest may hold anything. If `causal`, the `Q` queries are the last of those positions, and each sees
/// only the keys up to its own. A query that sees no key gives zeros.
#[tile::autotune(
    BM = [64, 128, 16], BN = [32, 64, 128], warps = [4, 8], stages = [2, 3],
    key = [Q, S, D], keep = suits([BM, BN], [Q, D], warps),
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
    let (query, earlier) = (q.load((b, h, g, m, ..)), len - Q::len());
    // A finite start keeps a row that sees no key free of NaN.
    let mut top = full::<f32, (BM, One)>(f32::MIN);
    let (mut total, mut acc) = (zeros::<f32, (BM, One)>(), zeros::<f32, (BM, D)>());

    let stop = if CAUSAL { len.min(m.end() + earlier) } else { len };
    for n in S::tiles::<BN>().until(stop) {
        let s = dot(query, k.load((b, h, n, ..)).t()) * (scale * LOG2_E);
        let s = if CAUSAL {
            (m.index().col() + earlier >= n.index().row()).select(s, f32::NEG_INFINITY)
        } else {
            (n.index() < len).row().select(s, f32::NEG_INFINITY)
        };
        let new_top = top.max(s.amax::<1>());
        let (p, fade) = ((s - new_top).exp2(), (top - new_top).exp2());
        let values = match lens {
            Some(_) => v.load((b, h, n.when(n.index() < len), ..)),
            None => v.load((b, h, n, ..)),
        };
        total = total * fade + p.sum::<1>();
        acc = acc * fade + dot(p.cast(), values);
        top = new_top;
    }
    out.store((b, h, g, m, ..), (acc / total.max(f32::MIN_POSITIVE)).cast());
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
    cache.store((b, h, to.when(m.valid()), ..), new.load((b, h, m, ..)));
}
