//! Attention of many tokens.

use super::HIDDEN;
use super::online::Online;
use tile::prelude::*;

/// Attention over whole sequences, with an additive bias or ALiBi's slopes if given.
#[tile::python(returns = [out])]
#[tile::autotune(
    BM = [128, 64], BN = [64, 128], warps = [8, 4], stages = [2, 3], key = [S], keep = BM == 16 * warps,
)]
#[tile::jit(fast_math)]
pub fn dense_attention<
    B: Dim,
    H: Dim,
    S: Dim,
    const D: usize,
    const DV: usize,
    const BM: usize,
    const BN: usize,
    const CAUSAL: bool,
>(
    q: &Tensor<bf16, (B, H, S, D)>,
    k: &Tensor<bf16, (B, H, S, D)>,
    v: &Tensor<bf16, (B, H, S, DV)>,
    bias: Option<&Tensor<bf16, (H, S, S)>>,
    slopes: Option<&Tensor<f32, (H,)>>,
    out: &mut Tensor<bf16, (B, H, S, DV)>,
    scale: f32,
) {
    let (m, h, b) = (S::program_tile::<BM>(0), H::program(1), B::program(2));
    let query = q.load((b, h, m, ..));
    let mut state = Online::<BM, DV>::new();
    for n in S::tiles::<BN>().until(if CAUSAL { m.end() } else { S::len() }) {
        let mut s = dot(query, k.load((b, h, n, ..)).t());
        let (i, j) = (m.index().col(), n.index().row());
        if let Some(bias) = bias {
            s += bias.load((h, m, n)).cast::<f32>() * (1.0 / scale);
        }
        if let Some(slopes) = slopes {
            s += (j - i).cast::<f32>() * (slopes.load(h) / scale);
        }
        s = if CAUSAL { (j <= i).select(s, HIDDEN) } else { n.valid().row().select(s, HIDDEN) };
        state.push(s, scale, v.load((b, h, n, ..)));
    }
    out.store((b, h, m, ..), state.mean().cast());
}

/// Contorted causal attention: a head is loaded as two powers of two, or with `PAD` as one that overhangs.
#[tile::python(returns = [out])]
#[tile::autotune(
    BM = [128, 64], BN = [64, 128], warps = [8, 4], stages = [2, 3], key = [S], keep = BM == 16 * warps,
)]
#[tile::derive(
    D0 = D.next_power_of_two() / if PAD { 1 } else { 2 }, D1 = D - D.next_power_of_two() / 2,
    DP = DV.next_power_of_two(),
)]
#[tile::jit(fast_math)]
pub fn halved_attention<
    B: Dim,
    H: Dim,
    S: Dim,
    const D: usize,
    const DV: usize,
    const BM: usize,
    const BN: usize,
    const D0: usize,
    const D1: usize,
    const DP: usize,
    const PAD: bool,
>(
    q: &Tensor<bf16, (B, H, S, D)>,
    k: &Tensor<bf16, (B, H, S, D)>,
    v: &Tensor<bf16, (B, H, S, DV)>,
    out: &mut Tensor<bf16, (B, H, S, DV)>,
    scale: f32,
) {
    let (m, h, b) = (S::program_tile::<BM>(0), H::program(1), B::program(2));
    let (d0, d1, dv) = (arange::<D0>(), arange::<D1>() + D0, arange::<DP>());
    let (q0, q1) = (q.load((b, h, m, d0)), q.load((b, h, m, d1)));
    let mut state = Online::<BM, DP>::new();
    for n in S::tiles::<BN>().until(m.end()) {
        let mut s = dot(q0, k.load((b, h, n, d0)).t());
        if !PAD {
            s += dot(q1, k.load((b, h, n, d1)).t());
        }
        let s = (n.index().row() <= m.index().col()).select(s, HIDDEN);
        state.push(s, scale, v.load((b, h, n, dv)));
    }
    out.store((b, h, m, dv), state.mean().cast());
}

/// Causal prefill of packed sequences. Sequence `b` holds the tokens from `starts[b]` to `starts[b + 1]`.
/// The plain form `RETURNS` from an idle program, and the contorted one branches around the work.
#[tile::python(returns = [out])]
#[tile::autotune(
    BM = [128, 64], BN = [128, 64], warps = [8, 4], stages = [2, 3], key = [T], keep = BM == 16 * warps,
)]
#[tile::jit(fast_math, grid = [_longest.div_ceil(BM), H, starts.len() - 1])]
pub fn varlen_prefill<
    T: Dim,
    H: Dim,
    KH: Dim,
    const D: usize,
    const BM: usize,
    const BN: usize,
    const RETURNS: bool,
>(
    q: &Tensor<bf16, (T, H, D)>,
    k: &Tensor<bf16, (T, KH, D)>,
    v: &Tensor<bf16, (T, KH, D)>,
    starts: &[i32],
    out: &mut Tensor<bf16, (T, H, D)>,
    _longest: usize,
    scale: f32,
) {
    let (h, b) = (program_id(1), program_id(2));
    let (first, end) = (starts.load(b) as i64, starts.load(b + 1) as i64);
    let m = T::tile::<BM>(first + program_id(0) * BM);
    if RETURNS && m.start() >= end {
        return;
    }
    if RETURNS || m.start() < end {
        let (query, kh) = (q.load((m, h, ..)), h / (H::len() / KH::len()));
        let mut state = Online::<BM, D>::new();
        for n in T::tiles::<BN>().from(first).until(m.end().min(end)) {
            let s = dot(query, k.load((n, kh, ..)).t());
            state.push(
                (n.index().row() <= m.index().col()).select(s, HIDDEN),
                scale,
                v.load((n, kh, ..)),
            );
        }
        out.store((m.when(m.index() < end), h, ..), state.mean().cast());
    }
}

/// The last `Q` tokens of each sequence attend to its cache, which is kept in pages.
#[tile::python(returns = [out])]
#[tile::autotune(
    BM = [128, 64], BN = [128, 64], warps = [8, 4], stages = [2, 3], key = [Q], keep = BM == 16 * warps,
)]
#[tile::jit(fast_math)]
pub fn paged_prefill<
    B: Dim,
    Q: Dim,
    H: Dim,
    KH: Dim,
    Slots: Dim,
    P: Dim,
    const D: usize,
    const BM: usize,
    const BN: usize,
    const PAGE: usize,
>(
    q: &Tensor<bf16, (B, Q, H, D)>,
    k: &Tensor<bf16, (Slots, KH, D)>,
    v: &Tensor<bf16, (Slots, KH, D)>,
    table: &Tensor<i32, (B, P)>,
    lens: &Tensor<i32, (B,)>,
    out: &mut Tensor<bf16, (B, Q, H, D)>,
    scale: f32,
) {
    let (m, h, b) = (Q::program_tile::<BM>(0), H::program(1), B::program(2));
    let (query, kh, len) = (q.load((b, m, h, ..)), h / (H::len() / KH::len()), lens.load(b) as i64);
    let past = len - Q::len();
    let mut state = Online::<BM, D>::new();
    for start in (0..(past + m.end()).min(len)).step_by(BN) {
        let t = start + arange::<BN>();
        let slot = (table.load((b, t / PAGE)).cast::<i64>() * PAGE + t % PAGE).when(t < len);
        let s = dot(query, k.load((slot, kh, ..)).t());
        state.push(
            (t.row() <= past + m.index().col()).select(s, HIDDEN),
            scale,
            v.load((slot, kh, ..)),
        );
    }
    out.store((b, m, h, ..), state.mean().cast());
}

/// Each block of 128 queries attends to the blocks of 128 keys that its list names.
#[tile::python(returns = [out])]
#[tile::autotune(
    BM = [128, 64], BN = [128, 64], warps = [8, 4], stages = [2, 3], key = [S], keep = BM == 16 * warps,
)]
#[tile::jit(fast_math)]
pub fn block_sparse<
    H: Dim,
    S: Dim,
    R: Dim,
    L: Dim,
    const D: usize,
    const BM: usize,
    const BN: usize,
>(
    q: &Tensor<bf16, (H, S, D)>,
    k: &Tensor<bf16, (H, S, D)>,
    v: &Tensor<bf16, (H, S, D)>,
    counts: &Tensor<i32, (H, R)>,
    lists: &Tensor<i32, (H, R, L)>,
    out: &mut Tensor<bf16, (H, S, D)>,
    scale: f32,
) {
    let (m, h) = (S::program_tile::<BM>(0), H::program(1));
    let (query, row) = (q.load((h, m, ..)), m.start() / 128);
    let mut state = Online::<BM, D>::new();
    for at in (0..counts.load((h, row)) as i64 * 128).step_by(BN) {
        let n = S::tile::<BN>(lists.load((h, row, at / 128)) as i64 * 128 + at % 128);
        state.push(dot(query, k.load((h, n, ..)).t()), scale, v.load((h, n, ..)));
    }
    out.store((h, m, ..), state.mean().cast());
}

/// Linear attention with a decay for each token and head, in chunks of 64. `decay` is its logarithm.
/// The contorted form fetches it a trip `AHEAD`.
#[tile::python(returns = [out])]
#[tile::autotune(BV = [64, 128], warps = [4, 8], stages = [2, 3], key = [T])]
#[tile::jit(fast_math)]
pub fn linear_attention<
    B: Dim,
    T: Dim,
    H: Dim,
    V: Dim,
    const D: usize,
    const BV: usize,
    const AHEAD: bool,
>(
    q: &Tensor<bf16, (B, T, H, D)>,
    k: &Tensor<bf16, (B, T, H, D)>,
    v: &Tensor<bf16, (B, T, H, V)>,
    decay: &Tensor<f32, (B, T, H)>,
    out: &mut Tensor<bf16, (B, T, H, V)>,
    scale: f32,
) {
    let (c, h, b) = (V::program_tile::<BV>(0), H::program(1), B::program(2));
    let is_seen = arange::<64>().col() >= arange::<64>().row();
    let (mut state, mut next) = (zeros::<f32, (D, BV)>(), decay.load((b, T::tile::<64>(0), h)));
    for t in T::tiles::<64>() {
        let (query, key, value) =
            (q.load((b, t, h, ..)), k.load((b, t, h, ..)), v.load((b, t, h, c)));
        let steps = if AHEAD { next } else { decay.load((b, t, h)) };
        if AHEAD {
            next = decay.load((b, t + 64, h));
        }
        let (g, last) = (steps.cumsum::<0>(), steps.sum::<0>());
        let s = is_seen.select(dot(query, key.t()) * (g.col() - g.row()).exp(), 0.0);
        let o = dot(query, state.cast()) * g.exp().col() + dot(s.cast(), value);
        out.store((b, t, h, c), (o * scale).cast());
        state = state * last.exp()
            + dot(key.t(), (value.cast::<f32>() * (last - g).exp().col()).cast());
    }
}
