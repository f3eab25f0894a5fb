//! Attention and serving kernels, written as a user would from the manual. `serving_races.py` times them.

use std::f32::consts::LOG2_E;
use tile::prelude::*;

const HIDDEN: f32 = f32::NEG_INFINITY;

/// A softmax that sees its scores one tile at a time.
#[derive(Clone, Copy, Value)]
struct Online<R: Block, D: Block> {
    top: Tile<f32, (R, One)>,
    total: Tile<f32, (R, One)>,
    sum: Tile<f32, (R, D)>,
}

impl<R: Block, D: Block> Online<R, D> {
    fn new() -> Self {
        Online { top: full(HIDDEN), total: zeros(), sum: zeros() }
    }

    fn push<C: Block>(
        &mut self,
        scores: Tile<f32, (R, C)>,
        scale: Scalar<f32>,
        values: Tile<bf16, (C, D)>,
    ) {
        let top = self.top.max(scores.amax::<1>() * (scale * LOG2_E));
        let (p, fade) = ((scores * (scale * LOG2_E) - top).exp2(), (self.top - top).exp2());
        self.total = self.total * fade + p.sum::<1>();
        self.sum = self.sum * fade + dot(p.cast(), values);
        self.top = top;
    }

    fn mean(self) -> Tile<f32, (R, D)> {
        self.sum / self.total
    }
}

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

/// One token's attention, with no split in its source. `products_races.py` times it beside the two steps below.
#[tile::python(returns = [out])]
#[tile::autotune(BN = [64, 128], warps = [4, 2], stages = [3, 4], key = [S])]
#[tile::jit(fast_math)]
pub fn plain_decode<H: Dim, S: Dim, const G: usize, const D: usize, const BN: usize>(
    q: &Tensor<bf16, (H, G, D)>,
    k: &Tensor<bf16, (H, S, D)>,
    v: &Tensor<bf16, (H, S, D)>,
    out: &mut Tensor<bf16, (H, G, D)>,
    scale: f32,
) {
    let h = H::program(0);
    let query = q.load((h, .., ..));
    let mut state = Online::<G, D>::new();
    for n in S::tiles::<BN>() {
        state.push(dot(query, k.load((h, n, ..)).t()), scale, v.load((h, n, ..)));
    }
    out.store((h, .., ..), state.mean().cast());
}

/// Flash decoding, first step: each of `P` parts of the context gives a mean and the log of its weight.
#[tile::python]
#[tile::autotune(BN = [64, 128], warps = [4, 2], stages = [3, 4], key = [S])]
#[tile::jit(fast_math)]
pub fn decode_parts<H: Dim, S: Dim, P: Dim, const G: usize, const D: usize, const BN: usize>(
    q: &Tensor<bf16, (H, G, D)>,
    k: &Tensor<bf16, (H, S, D)>,
    v: &Tensor<bf16, (H, S, D)>,
    len: &[i32],
    means: &mut Tensor<f32, (H, G, P, D)>,
    logs: &mut Tensor<f32, (H, G, P)>,
    scale: f32,
) {
    let (p, h, len) = (P::program(0), H::program(1), len.load(0) as i64);
    let share = len.div_ceil(P::len() * BN) * BN;
    let query = q.load((h, .., ..));
    let mut state = Online::<G, D>::new();
    for n in S::tiles::<BN>().from(p * share).until(len.min((p + 1) * share)) {
        let s = dot(query, k.load((h, n, ..)).t());
        state.push((n.index() < len).row().select(s, HIDDEN), scale, v.load((h, n, ..)));
    }
    means.store((h, .., p, ..), state.sum / state.total.max(1e-30));
    logs.store((h, .., p), (state.top + state.total.log2()).squeeze::<1>());
}

/// Flash decoding, second step.
#[tile::python(returns = [out])]
#[tile::jit(fast_math)]
pub fn decode_merge<H: Dim, const P: usize, const D: usize>(
    means: &Tensor<f32, (H, P, D)>,
    logs: &Tensor<f32, (H, P)>,
    out: &mut Tensor<bf16, (H, D)>,
) {
    let h = H::program(0);
    let log = logs.load((h, ..));
    let weight = (log - log.amax::<0>()).exp2();
    let sum = (means.load((h, .., ..)) * weight.col()).sum::<0>().squeeze::<0>();
    out.store((h, ..), (sum / weight.sum::<0>()).cast());
}

/// DeepSeek's latent attention. A cached row is the key, and its first 512 elements are the value.
#[tile::python(returns = [out])]
#[tile::autotune(BH = [64, 32], BN = [64, 32], warps = [8], stages = [2, 3], key = [B])]
#[tile::jit(fast_math)]
pub fn mla_decode<B: Dim, H: Dim, Pages: Dim, P: Dim, const BH: usize, const BN: usize>(
    q: &Tensor<bf16, shape![B, H, 576]>,
    cache: &Tensor<bf16, shape![Pages, 64, 576]>,
    table: &Tensor<i32, (B, P)>,
    lens: &Tensor<i32, (B,)>,
    out: &mut Tensor<bf16, shape![B, H, 512]>,
    scale: f32,
) {
    let (h, b) = (H::program_tile::<BH>(0), B::program(1));
    let (query, len) = (q.load((b, h, ..)), lens.load(b) as i64);
    let mut state = Online::new();
    for start in (0..len).step_by(BN) {
        let rows = cache.load((table.load((b, start / 64)), start % 64 + arange::<BN>(), ..));
        let s = dot(query, rows.t());
        state.push(
            (start + arange::<BN>() < len).row().select(s, HIDDEN),
            scale,
            rows.slice::<1, 512>(0),
        );
    }
    out.store((b, h, ..), state.mean().cast());
}

/// Contorted latent attention: 512 and 64 are loaded apart.
#[tile::python(returns = [out])]
#[tile::autotune(
    BH = [64], BN = [64, 32], warps = [8], stages = [2, 3], schedule = [Schedule::Turns, Schedule::Warpgroups],
    key = [B],
)]
#[tile::jit(fast_math)]
pub fn mla_halved<B: Dim, H: Dim, Pages: Dim, P: Dim, const BH: usize, const BN: usize>(
    q: &Tensor<bf16, shape![B, H, 576]>,
    cache: &Tensor<bf16, shape![Pages, 64, 576]>,
    table: &Tensor<i32, (B, P)>,
    lens: &Tensor<i32, (B,)>,
    out: &mut Tensor<bf16, shape![B, H, 512]>,
    scale: f32,
) {
    let (h, b) = (H::program_tile::<BH>(0), B::program(1));
    let (latent, rotary, len) = (arange::<512>(), arange::<64>() + 512, lens.load(b) as i64);
    let (q0, q1) = (q.load((b, h, latent)), q.load((b, h, rotary)));
    let mut state = Online::new();
    for start in (0..len).step_by(BN) {
        let (page, slot) = (table.load((b, start / 64)), start % 64 + arange::<BN>());
        let rows = cache.load((page, slot, latent));
        let mut s = dot(q0, rows.t());
        s += dot(q1, cache.load((page, slot, rotary)).t());
        state.push((start + arange::<BN>() < len).row().select(s, HIDDEN), scale, rows);
    }
    out.store((b, h, ..), state.mean().cast());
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

/// One product of a mixture of experts. `ids` has (token, choice) pairs by expert, padded to blocks of `BM`.
#[tile::python]
#[tile::autotune(
    BN = [128, 256, 64], BK = [64, 128], warps = [8, 4], stages = [4, 3], key = [R, N, K],
    keep = if BM < 64 { warps == 4 && BN <= 128 } else { warps == 8 && BN >= 128 },
)]
#[tile::jit(grid = [N.div_ceil(BN), experts.len()])]
pub fn fused_moe<
    T: Dim,
    R: Dim,
    E: Dim,
    N: Dim,
    K: Dim,
    const BN: usize,
    const BK: usize,
    const BM: usize,
    const RETURNS: bool,
>(
    x: &Tensor<bf16, (T, K)>,
    w: &Tensor<bf16, (E, N, K)>,
    ids: &[i32],
    experts: &[i32],
    padded: &[i32],
    gates: &[f32],
    out: &mut Tensor<bf16, (R, N)>,
    choices: i32,
) {
    let (n, block) = (N::tile::<BN>(program_id(0) * BN), program_id(1));
    let is_idle = block * BM >= padded.load(0) as i64;
    if RETURNS && is_idle {
        return;
    }
    if RETURNS || !is_idle {
        // Padding has the id `R`, which is out of range.
        let (rows, e) = (ids.load(block * BM + arange::<BM>()), experts.load(block));
        let mut acc = zeros::<f32, (BM, BN)>();
        for k in K::tiles::<BK>() {
            acc += dot(x.load((rows / choices, k)), w.load((e, n, k)).t());
        }
        out.store((rows, n), (acc * gates.load(rows).col()).cast());
    }
}

/// fp8 product with a scale for each 1 × 128 of `a` and each 128 × 128 of `b`.
#[tile::python(returns = [out])]
#[tile::autotune(
    BM = [128, 64], BN = [128, 64], warps = [8, 4], stages = [4, 6], key = [M, N, K], keep = BM == 16 * warps,
)]
#[tile::jit]
pub fn fp8_blocks<M: Dim, N: Dim, K: Dim, KB: Dim, NB: Dim, const BM: usize, const BN: usize>(
    a: &Tensor<f8e4m3, (M, K)>,
    b: &Tensor<f8e4m3, (N, K)>,
    a_scales: &Tensor<f32, (M, KB)>,
    b_scales: &Tensor<f32, (NB, KB)>,
    out: &mut Tensor<bf16, (M, N)>,
) {
    let (m, n) = (M::program_tile::<BM>(0), N::program_tile::<BN>(1));
    let mut acc = zeros::<f32, (BM, BN)>();
    for g in 0..KB::len() {
        let k = K::tile::<128>(g * 128);
        let scale = a_scales.load((m, g)) * b_scales.load((n.start() / 128, g));
        acc += dot_fast_sum(a.load((m, k)), b.load((n, k)).t()) * scale.col();
    }
    out.store((m, n), acc.cast());
}

/// Contorted: scales are fetched a trip ahead by hand, and a trip starts `U` products before it scales any.
#[tile::python(returns = [out])]
#[tile::autotune(
    BM = [128, 64], BN = [128, 64], warps = [8, 4], stages = [2, 3, 4, 6], key = [M, N, K],
    keep = BM == 16 * warps && matches!(stages * U, 4 | 6),
)]
#[tile::jit]
pub fn fp8_ahead<
    M: Dim,
    N: Dim,
    K: Dim,
    KB: Dim,
    NB: Dim,
    const BM: usize,
    const BN: usize,
    const U: usize,
>(
    a: &Tensor<f8e4m3, (M, K)>,
    b: &Tensor<f8e4m3, (N, K)>,
    a_scales: &Tensor<f32, (M, KB)>,
    b_scales: &Tensor<f32, (NB, KB)>,
    out: &mut Tensor<bf16, (M, N)>,
) {
    let (m, n) = (M::program_tile::<BM>(0), N::program_tile::<BN>(1));
    let fetch = |g: Scalar<i64>| {
        Vec::from_iter(
            (0..U).map(|u| (a_scales.load((m, g + u)), b_scales.load((n.start() / 128, g + u)))),
        )
    };
    let (mut acc, mut next) = (zeros::<f32, (BM, BN)>(), fetch(scalar(0)));
    for g in (0..KB::len()).step_by(U) {
        let scales = next.clone();
        next = fetch(g + U);
        let spans = (0..U).map(|u| K::tile::<128>((g + u) * 128));
        let sums = Vec::from_iter(spans.map(|k| dot_fast_sum(a.load((m, k)), b.load((n, k)).t())));
        for (sum, (rows, block)) in sums.into_iter().zip(scales) {
            acc += sum * (rows * block).col();
        }
    }
    out.store((m, n), acc.cast());
}

/// Weights in GPTQ's layout: eight nibbles along K in a word, and a scale and a zero for each 128.
#[tile::python(returns = [out])]
#[tile::autotune(
    BM = [16, 128, 256], BN = [64, 128], warps = [4, 8], stages = [3, 4], key = [M, N, K],
    keep = if M <= 16 { BM == 16 } else { BM > 16 && warps == 8 },
)]
#[tile::jit]
pub fn w4a16<M: Dim, N: Dim, K: Dim, W: Dim, G: Dim, const BM: usize, const BN: usize>(
    x: &Tensor<bf16, (M, K)>,
    words: &Tensor<i32, (W, N)>,
    scales: &Tensor<bf16, (G, N)>,
    points: &Tensor<bf16, (G, N)>,
    out: &mut Tensor<bf16, (M, N)>,
) {
    let (m, n) = (M::program_tile::<BM>(0), N::program_tile::<BN>(1));
    let shifts = (arange::<8>().cast::<i32>() * 4).col();
    let mut acc = zeros::<f32, (BM, BN)>();
    for g in 0..G::len() {
        let packed = words.load((W::tile::<16>(g * 16), n)).unsqueeze::<1>();
        let nibbles = ((packed >> shifts) & 15).reshape::<shape![128, BN]>();
        let w = (nibbles.cast::<bf16>() - points.load((g, n))) * scales.load((g, n));
        acc += dot(x.load((m, K::tile::<128>(g * 128))), w);
    }
    out.store((m, n), acc.cast());
}

/// Contorted: the product is transposed so that weights stay in registers, and nibbles end a mantissa.
/// With `WIDE` the arithmetic is in `f32`, and with `AHEAD` scales are fetched a trip early.
#[tile::python(returns = [out])]
#[tile::autotune(
    BM = [16, 128, 256], BN = [64, 128], warps = [4, 8], stages = [3, 4], key = [M, N, K],
    keep = BN == 16 * warps && if M <= 16 { BM == 16 } else { BM > 16 },
)]
#[tile::jit]
pub fn w4a16_swapped<
    M: Dim,
    N: Dim,
    K: Dim,
    W: Dim,
    G: Dim,
    const BM: usize,
    const BN: usize,
    const WIDE: bool,
    const AHEAD: bool,
>(
    x: &Tensor<bf16, (M, K)>,
    words: &Tensor<i32, (W, N)>,
    scales: &Tensor<bf16, (G, N)>,
    points: &Tensor<bf16, (G, N)>,
    out: &mut Tensor<bf16, (M, N)>,
) {
    let (m, n) = (M::program_tile::<BM>(0), N::program_tile::<BN>(1));
    let shifts = arange::<8>().cast::<i32>() * 4;
    let (mut acc, mut next) =
        (zeros::<f32, (BN, BM)>(), (points.load((0, n)), scales.load((0, n))));
    for g in 0..G::len() {
        let packed = words.load((W::tile::<16>(g * 16), n)).t().unsqueeze::<2>();
        let nibbles = ((packed >> shifts) & 15).reshape::<shape![BN, 128]>();
        let (point, scale) = if AHEAD { next } else { (points.load((g, n)), scales.load((g, n))) };
        if AHEAD {
            next = (points.load((g + 1, n)), scales.load((g + 1, n)));
        }
        let (point, scale) = (point.col(), scale.col());
        let w = if WIDE {
            let biased = (nibbles | 0x4B00_0000).bitcast::<f32>();
            ((biased - (point.cast::<f32>() + 8_388_608.0)) * scale.cast::<f32>()).cast()
        } else {
            ((nibbles | 0x4300).cast::<i16>().bitcast::<bf16>() - (point + 128.0)) * scale
        };
        acc += dot(w, x.load((m, K::tile::<128>(g * 128))).t());
    }
    out.store((m, n), acc.t().cast());
}

/// One row times 4-bit weights, without tensor cores. `x` and `words` are viewed by groups.
#[tile::python(returns = [out])]
#[tile::autotune(BG = [2, 4], BN = [32, 64], warps = [4, 8], key = [N, G])]
#[tile::jit]
pub fn w4a16_row<N: Dim, G: Dim, const BG: usize, const BN: usize>(
    x: &Tensor<bf16, shape![G, 16, 8]>,
    words: &Tensor<i32, shape![G, 16, N]>,
    scales: &Tensor<bf16, (G, N)>,
    points: &Tensor<bf16, (G, N)>,
    out: &mut Tensor<bf16, (N,)>,
) {
    let n = N::program_tile::<BN>(0);
    let mut acc = zeros::<f32, shape![BG, 16, BN]>();
    for g in G::tiles::<BG>() {
        let (packed, mut sum) = (words.load((g, .., n)), acc.zeros_like());
        let point = points.load((g, n)).cast::<f32>().unsqueeze::<1>() + 8_388_608.0;
        for j in unroll(0..8) {
            let biased = (((packed >> (4 * j)) & 15) | 0x4B00_0000).bitcast::<f32>();
            sum += (biased - point) * x.load((g, .., j)).cast::<f32>().unsqueeze::<2>();
        }
        acc += sum * scales.load((g, n)).cast::<f32>().unsqueeze::<1>();
    }
    out.store(n, acc.sum::<0>().sum::<1>().reshape::<(BN,)>().cast());
}

/// Weights in mxfp4: two numbers in a byte, and a power of two for each 32.
#[tile::python(returns = [out])]
#[tile::autotune(BN = [64, 128], BW = [128, 256], warps = [4, 8], stages = [3, 4, 6], key = [M, N, K], keep = BN >= 16 * warps)]
#[tile::derive(BK = 2 * BW, BG = BW / 16)]
#[tile::jit]
pub fn mxfp4_linear<
    M: Dim,
    N: Dim,
    K: Dim,
    W: Dim,
    G: Dim,
    const BN: usize,
    const BW: usize,
    const BK: usize,
    const BG: usize,
>(
    x: &Tensor<bf16, (M, K)>,
    weights: &Tensor<u8, (N, W)>,
    scales: &Tensor<u8, (N, G)>,
    out: &mut Tensor<bf16, (M, N)>,
) {
    let (m, n) = (M::program_tile::<16>(0), N::program_tile::<BN>(1));
    let mut acc = zeros::<f32, shape![16, BN]>();
    for w in W::tiles::<BW>() {
        let (k, g) = (K::tile::<BK>(w.start() * 2), G::tile::<BG>(w.start() / 16));
        let pairs = weights.load((n, w)).bitcast::<f4e2m1x2>();
        let powers = scales.load((n, g)).bitcast::<f8e8m0>();
        acc += dot_scaled(x.load((m, k)), (pairs.t(), powers.t()));
    }
    out.store((m, n), acc.cast());
}

/// Greedy sampling, first step: the best of each chunk. The contorted form reduces `TWICE`.
#[tile::python]
#[tile::autotune(warps = [2, 4, 8, 16], key = [V])]
#[tile::jit]
pub fn argmax_parts<B: Dim, V: Dim, P: Dim, const CHUNK: usize, const TWICE: bool>(
    logits: &Tensor<f32, (B, V)>,
    values: &mut Tensor<f32, (B, P)>,
    tokens: &mut Tensor<i32, (B, P)>,
) {
    let (n, b) = (V::program_tile::<CHUNK>(0), B::program(1));
    let chunk = logits.load_or((b, n), HIDDEN);
    let (value, at) = if TWICE {
        let top = chunk.amax::<0>();
        (
            top,
            (chunk == top)
                .select(arange::<CHUNK>().cast::<i32>(), i32::MAX)
                .amin::<0>()
                .cast::<i64>(),
        )
    } else {
        chunk.amax_with_index::<0>()
    };
    values.store((b, program_id(0)), value);
    tokens.store((b, program_id(0)), (n.start() + at) as i32);
}

/// Greedy sampling, second step.
#[tile::python(returns = [out])]
#[tile::derive(BP = snug(P))]
#[tile::jit(warps = 1)]
pub fn argmax_merge<B: Dim, P: Dim, const BP: usize>(
    values: &Tensor<f32, (B, P)>,
    tokens: &Tensor<i32, (B, P)>,
    out: &mut Tensor<i32, (B,)>,
) {
    let b = B::program(0);
    out.store(b, tokens.load((b, values.load_or((b, P::whole::<BP>()), HIDDEN).argmax::<0>())));
}

/// The greatest 64 of each pair of sorted rows, sorted.
#[tile::func]
fn halve<const R: usize, const HALF: usize>(
    x: Tile<i64, shape![R, 64]>,
) -> Tile<i64, shape![HALF, 64]> {
    let (a, b) = (x.slice::<0, HALF>(0), x.slice::<0, HALF>(HALF));
    a.max(b.flip::<1>()).bitonic_merge::<1>(Order::Descending)
}

/// Contorted `top_k`: floats and positions are packed in integers, and sorted rows are halved by hand.
#[tile::func]
fn best_64(x: Tile<f32, shape![4096]>) -> (Tile<f32, shape![64]>, Tile<i64, shape![64]>) {
    let flip = |bits: Tile<i32, _>| bits ^ ((bits >> 31) & 0x7FFF_FFFF);
    let keys = (flip(x.bitcast()).cast::<i64>() << 32) | (4095 - arange::<4096>());
    let rows = keys.reshape::<shape![64, 64]>().sort::<1>(Order::Descending);
    let rows = halve::<16, 8>(halve::<32, 16>(halve::<64, 32>(rows)));
    let pair = halve::<4, 2>(halve::<8, 4>(rows)).unstack(); // rustc refuses `halve::<2, 1>`.
    let best = pair[0].max(pair[1].flip::<0>()).bitonic_merge::<0>(Order::Descending);
    let bits = (best >> 32).cast::<i32>();
    ((bits ^ ((bits >> 31) & 0x7FFF_FFFF)).bitcast(), 4095 - (best & 4095))
}

/// Top-k sampling, first step: the best 64 of each chunk.
#[tile::python]
#[tile::autotune(warps = [4, 8, 16, 32], key = [V])]
#[tile::jit]
pub fn top_parts<B: Dim, V: Dim, P: Dim, const BY_HAND: bool>(
    logits: &Tensor<f32, (B, V)>,
    values: &mut Tensor<f32, shape![B, P, 64]>,
    tokens: &mut Tensor<i32, shape![B, P, 64]>,
) {
    let (n, b) = (V::program_tile::<4096>(0), B::program(1));
    let chunk = logits.load_or((b, n), HIDDEN);
    let (best, at) = if BY_HAND { best_64(chunk) } else { chunk.top_k::<0, 64>() };
    values.store((b, program_id(0), ..), best);
    tokens.store((b, program_id(0), ..), (n.start() + at).cast());
}

/// Top-k sampling, second step: the best 64 of all, cut at the mass `top_p`, and one drawn by `draws`.
#[tile::python(returns = [out])]
#[tile::autotune(warps = [4, 8, 16, 32], key = [C])]
#[tile::jit]
pub fn top_sample<B: Dim, C: Dim, const BY_HAND: bool>(
    values: &Tensor<f32, (B, C)>,
    tokens: &Tensor<i32, (B, C)>,
    draws: &Tensor<f32, (B,)>,
    out: &mut Tensor<i32, (B,)>,
    top_p: f32,
) {
    let b = B::program(0);
    let all = values.load_or((b, C::whole::<4096>()), HIDDEN);
    let (best, at) = if BY_HAND { best_64(all) } else { all.top_k::<0, 64>() };
    let p = best.softmax::<0>();
    let upto = p.cumsum::<0>();
    let mass = (upto - p < top_p).select(p, 0.0).sum::<0>();
    let rank = (upto < draws.load(b) * mass).count::<0>();
    out.store(b, tokens.load((b, (arange::<64>() == rank).select(at, 0).sum::<0>())));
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

tile::python_module!(serving: dense_attention, halved_attention, varlen_prefill, paged_prefill, plain_decode,
    decode_parts, decode_merge, mla_decode, mla_halved, block_sparse, fused_moe, fp8_blocks, fp8_ahead, w4a16,
    w4a16_swapped, w4a16_row, mxfp4_linear, argmax_parts, argmax_merge, top_parts, top_sample, linear_attention);
