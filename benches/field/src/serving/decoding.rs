//! Attention of one token over a long context.

use super::HIDDEN;
use super::online::Online;
use tile::prelude::*;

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
