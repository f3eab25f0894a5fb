//! Choosing the next token.

use super::HIDDEN;
use tile::prelude::*;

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
