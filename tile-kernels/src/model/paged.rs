//! Attention over a cache that is kept in pages.
//!
//! Position `t` of sequence `b` is slot `t % PAGE` of page `table[b][t / PAGE]`. The sequence has `lens[b]`
//! positions, or as many as its row of the table covers. All else in the table and the pages may hold anything.

use super::attend::{suits, suits_large_heads};
use super::online_softmax::OnlineSoftmax;
use tile::prelude::*;

/// The page of each of these positions of a sequence. Past its end that is -1, where a load gives zeros.
#[tile::func]
fn pages<B: Dim, P: Dim, const BN: usize, const PAGE: usize>(
    table: &Tensor<i32, (B, P)>,
    b: i64,
    positions: Tile<i64, (BN,)>,
    len: i64,
) -> Tile<i32, (BN, One)> {
    table.load_or((b, (positions / PAGE).when(positions < len)), -1).col()
}

/// As [`grouped_attention()`](super::grouped_attention()), for prefill or decoding with keys and values in pages.
#[tile::autotune(
    BM = [64, 128, 16, 4], BN = [32, 64, 128, 16, 4], warps = [4, 8], stages = [2, 3, 1],
    key = [Q, P, D],
    keep = suits([BM, BN], [Q, D], warps, stages)
        || suits_large_heads::<T>([BM, BN], D, warps, stages),
)]
#[tile::jit(fast_math, grid = [Q.div_ceil(BM), H * G, B])]
pub fn paged_attention<
    T: Float,
    B: Dim,
    H: Dim,
    G: Dim,
    Q: Dim,
    Pages: Dim,
    P: Dim,
    const PAGE: usize,
    const D: usize,
    const BM: usize,
    const BN: usize,
    const CAUSAL: bool,
>(
    q: &Tensor<T, (B, H, G, Q, D)>,
    k: &Tensor<T, (Pages, PAGE, H, D)>,
    v: &Tensor<T, (Pages, PAGE, H, D)>,
    table: &Tensor<i32, (B, P)>,
    lens: &Tensor<i32, (B,)>,
    out: &mut Tensor<T, (B, H, G, Q, D)>,
    scale: f32,
) {
    let (m, b) = (Q::program_tile::<BM>(0), program_id(2));
    let (h, g) = (program_id(1) / G::len(), program_id(1) % G::len());
    let len = lens.load(b).cast::<i64>().clamp(0, P::len() * PAGE);
    let (mut softmax, query) = OnlineSoftmax::start(q.load((b, h, g, m, ..)), scale, len);
    let (mut acc, earlier) = (zeros::<T::Acc, (BM, D)>(), len - Q::len());

    for start in (0..if CAUSAL { len.min(m.end() + earlier) } else { len }).step_by(BN) {
        let t = start + arange::<BN>();
        let at =
            (pages::<B, P, BN, PAGE>(table, b, t, len), t.col() % PAGE, h, arange::<D>().row());
        let s = zeros::<T::Acc, (BM, BN)>().add_dot(query, k.gather(at).t());
        let s = if CAUSAL {
            (m.index().col() + earlier >= t.row()).select(s, f32::NEG_INFINITY)
        } else {
            (t < len).row().select(s, f32::NEG_INFINITY)
        };
        let (p, fade) = softmax.weigh(s);
        acc = (acc * fade).add_dot(p, v.gather(at));
    }
    out.store((b, h, g, m, ..), softmax.mean(acc));
}

/// One step of decoding with multi-head latent attention. All `H` heads share each cached row of `D` elements
/// as their key, and its first `DV` elements as their value.
#[tile::autotune(
    configs = [
        Config { BH: 64, BN: 64, warps: 8, stages: 2 },
        Config { BH: 64, BN: 32, warps: 8, stages: 3 },
        Config { BH: 16, BN: 32, warps: 4, stages: 2 },
        Config { BH: 16, BN: 16, warps: 4, stages: 1 },
        Config { BH: 4, BN: 4, warps: 4, stages: 1 },
    ],
    key = [B, H, P],
    keep = if BH == 4 { size_of::<T>() > 2 } else { BH == 16 || H > 16 && size_of::<T>() == 2 },
)]
#[tile::jit(fast_math)]
pub fn latent_attention<
    T: Float,
    B: Dim,
    H: Dim,
    Pages: Dim,
    P: Dim,
    const PAGE: usize,
    const D: usize,
    const DV: usize,
    const BH: usize,
    const BN: usize,
>(
    q: &Tensor<T, (B, H, D)>,
    cache: &Tensor<T, (Pages, PAGE, D)>,
    table: &Tensor<i32, (B, P)>,
    lens: &Tensor<i32, (B,)>,
    out: &mut Tensor<T, (B, H, DV)>,
    scale: f32,
) {
    assert!(DV <= D, "a value has {DV} elements, and the cached row that holds it only {D}");
    let (h, b) = (H::program_tile::<BH>(0), B::program(1));
    let len = lens.load(b).cast::<i64>().clamp(0, P::len() * PAGE);
    let (mut softmax, query) = OnlineSoftmax::start(q.load((b, h, ..)), scale, len);
    let mut acc = zeros::<T::Acc, (BH, DV)>();

    for start in (0..len).step_by(BN) {
        let t = start + arange::<BN>();
        let page = pages::<B, P, BN, PAGE>(table, b, t, len);
        let rows = cache.gather((page, t.col() % PAGE, arange::<D>().row()));
        let s = zeros::<T::Acc, (BH, BN)>().add_dot(query, rows.t());
        let (p, fade) = softmax.weigh((t < len).row().select(s, f32::NEG_INFINITY));
        acc = (acc * fade).add_dot(p, rows.slice::<1, DV>(0));
    }
    out.store((b, h, ..), softmax.mean(acc));
}
