//! Kernels as users write them, at sizes that no tile divides.

use super::*;

const HIDDEN: f32 = f32::NEG_INFINITY;

#[tile::jit(BM = 32, BN = 32, BK = 32)]
pub fn linear<
    T: Float<Acc = f32>,
    M: Dim,
    N: Dim,
    K: Dim,
    const BM: usize,
    const BN: usize,
    const BK: usize,
>(
    x: &Tensor<T, (M, K)>,
    w: &Tensor<T, (N, K)>,
    bias: &Tensor<T, (N,)>,
    out: &mut Tensor<T, (M, N)>,
) {
    let (m, n) = (M::program_tile::<BM>(0), N::program_tile::<BN>(1));
    let mut acc = zeros::<f32, (BM, BN)>();
    for k in K::tiles::<BK>() {
        acc += dot(x.load((m, k)), w.load((n, k)).t());
    }
    out.store((m, n), (acc + bias.load(n).cast::<f32>()).tanh().cast());
}

#[test]
fn a_linear_layer() {
    fn of<T: Float<Acc = f32>>(tolerance: f64) {
        let (x, w, bias) = (random::<T, 2>([37, 9], 1), random([35, 9], 2), random([35], 3));
        check(linear(&x, &w, &bias, &mut random([37, 35], 4)), (&x, &w, &bias), tolerance);
    }
    of::<f32>(1e-4);
    of::<bf16>(2e-2);
}

/// Causal attention in which `GROUP` heads share their keys and values.
#[tile::jit(fast_math, BM = 64, BN = 32)]
pub fn attention<
    H: Dim,
    G: Dim,
    S: Dim,
    const GROUP: usize,
    const D: usize,
    const BM: usize,
    const BN: usize,
>(
    q: &Tensor<bf16, (H, S, D)>,
    k: &Tensor<bf16, (G, S, D)>,
    v: &Tensor<bf16, (G, S, D)>,
    scale: f32,
    out: &mut Tensor<bf16, (H, S, D)>,
) {
    let (m, h) = (S::program_tile::<BM>(0), H::program(1));
    let (query, g) = (q.load((h, m, ..)), h / GROUP as i64);
    let (mut top, mut total) = (full::<f32, (BM, One)>(HIDDEN), zeros::<f32, (BM, One)>());
    let mut acc = zeros::<f32, (BM, D)>();
    for n in S::tiles::<BN>().until(m.end()) {
        let s = dot(query, k.load((g, n, ..)).t()) * scale;
        let s = (n.index().row() <= m.index().col()).select(s, HIDDEN);
        let new_top = top.max(s.amax::<1>());
        let (p, fade) = ((s - new_top).exp(), (top - new_top).exp());
        total = total * fade + p.sum::<1>();
        acc = acc * fade + dot(p.cast(), v.load((g, n, ..)));
        top = new_top;
    }
    out.store((h, m, ..), (acc / total).cast());
}

#[test]
fn attention_with_and_without_shared_heads() {
    for group in [1, 2] {
        let shared = [2 / group, 70, 16];
        let (q, k, v) = (random([2, 70, 16], 1), random(shared, 2), random(shared, 3));
        let mut out = random([2, 70, 16], 4);
        check(attention(&q, &k, &v, 0.7, &mut out, group), (&q, &k, &v), 3e-2);
    }
}

#[tile::jit(BR = 2)]
#[tile::derive(BN = snug(N))]
pub fn layer_norm<T: Float, R: Dim, N: Dim, const BR: usize, const BN: usize>(
    x: &Tensor<T, (R, N)>,
    w: &Tensor<T, (N,)>,
    out: &mut Tensor<T, (R, N)>,
) {
    let (r, n) = (R::program_tile::<BR>(0), N::whole::<BN>());
    let v = x.load((r, n)).cast::<f32>();
    let centred = v - v.sum::<1>() / N::len() as f32;
    let scale = ((centred * centred).sum::<1>() / N::len() as f32).rsqrt();
    out.store((r, n), (centred * scale * w.load(n).cast::<f32>()).cast());
}

/// Without an epsilon, the row past the end divides zero by zero.
#[test]
fn a_norm_whose_overhang_is_nan() {
    let (x, w) = (random::<f16, 2>([7, 45], 1), random([45], 2));
    check(layer_norm(&x, &w, &mut random([7, 45], 3)), (&x, &w), 3e-3);
}

#[tile::jit(B = 32)]
fn cross_entropy<R: Dim, V: Dim, const B: usize>(
    logits: &Tensor<bf16, (R, V)>,
    labels: &Tensor<i64, (R,)>,
    out: &mut Tensor<f32, (R,)>,
) {
    let r = R::program(0);
    let (mut top, mut total) = (scalar(HIDDEN), scalar(0.0));
    for v in V::tiles::<B>() {
        (top, total) = logits.load((r, v)).max_and_sum::<0>(top, total);
    }
    out.store(r, top + total.ln() - logits.load((r, labels.load(r))).cast::<f32>());
}

#[test]
fn a_loss_with_a_label_out_of_range() {
    let (logits, labels) = (random([3, 75], 1), cpu().upload(&[74, -100, 0], [3]).unwrap());
    check(cross_entropy(&logits, &labels, &mut random([3], 2)), &logits, 1e-2);
}

#[tile::jit(BR = 4, BD = 32)]
pub fn embedding<T: Float, V: Dim, D: Dim, R: Dim, const BR: usize, const BD: usize>(
    table: &Tensor<T, (V, D)>,
    ids: &Tensor<i64, (R,)>,
    out: &mut Tensor<T, (R, D)>,
) {
    let (d, r) = (D::program_tile::<BD>(0), R::program_tile::<BR>(1));
    out.store((r, d), table.load((ids.load(r), d)) * 2.0);
}

#[test]
fn an_embedding_with_common_absent_and_bad_rows() {
    fn of<T: Float>(tolerance: f64) {
        let id = |at: i64| if at % 5 == 0 { at % 11 - 2 } else { 3 + at % 2 };
        let ids = cpu().upload(&Vec::from_iter((0..401).map(id)), [401]).unwrap();
        let table = random::<T, 2>([8, 37], 1);
        check(embedding(&table, &ids, &mut random([401, 37], 2)), &table, tolerance);
    }
    of::<f32>(1e-6);
    of::<bf16>(4e-3);
}

#[tile::jit(BY = 4, BX = 16)]
pub fn stencil<Y: Dim, X: Dim, const BY: usize, const BX: usize>(
    u: &Tensor<f32, (Y, X)>,
    out: &mut Tensor<f32, (Y, X)>,
) {
    let (x, y) = (X::program_tile::<BX>(0), Y::program_tile::<BY>(1));
    let around = u.load((y - 1, x)) * u.load((y + 1, x)) + u.load((y, x - 2));
    out.store((y, x), (around + u.load((y, x))).sin());
}

#[test]
fn a_stencil_that_is_not_linear() {
    let u = random([9, 21], 1);
    check(stencil(&u, &mut random([9, 21], 2)), &u, 1e-5);
}

#[tile::jit(BL = 8, BD = 16)]
pub fn recurrence<L: Dim, D: Dim, const BL: usize, const BD: usize>(
    x: &Tensor<f32, (L, D)>,
    gain: &Tensor<f32, (L, D)>,
    out: &mut Tensor<f32, (L, D)>,
) {
    let d = D::program_tile::<BD>(0);
    let mut state = zeros::<f32, (One, BD)>();
    for l in L::tiles::<BL>() {
        let (g, v) =
            (gain.load((l, d)), x.load((l, d))).scan::<0>(|(g, v), (h, w)| (g * h, v * h + w));
        let h = g * state + v;
        out.store((l, d), h);
        state = h.slice::<0, 1>(BL - 1);
    }
}

#[test]
fn a_recurrence_across_chunks() {
    let (x, gain) = (random([21, 19], 1), random([21, 19], 2));
    check(recurrence(&x, &gain, &mut random([21, 19], 3)), (&x, &gain), 1e-5);
}

/// In Triton's style: flat tensors, a grid from the launch, and masks by hand.
#[tile::jit(grid = [columns.div_ceil(B), rows], B = 16)]
fn scale_rows<const B: usize>(x: &[f32], w: &[f32], y: &mut [f32], rows: usize, columns: usize) {
    let column = program_id(0) * B + arange::<B>();
    let at = (program_id(1) * columns + column).when(column < columns);
    let v = x.load(at);
    y.store(at, v.slice::<0, 8>(3).sum::<0>() * v * w.load(column) + y.load(at).exp());
}

#[test]
fn a_flat_kernel_that_works_in_place() {
    let (x, w, mut y) = (random([5 * 21], 1), random([21], 2), random([5 * 21 + 3], 3));
    let before = Before::of(&y);
    check(scale_rows(&x, &w, &mut y, 5, 21), (&x, &w, before), 1e-5);
}

#[tile::jit(BL = 16)]
fn convolution<C: Dim, L: Dim, const BL: usize>(
    x: &Tensor<bf16, (C, L)>,
    taps: &Tensor<bf16, { (C, 4) }>,
    out: &mut Tensor<bf16, (C, L)>,
) {
    let (l, c) = (L::program_tile::<BL>(0), C::program(1));
    let mut acc = zeros::<f32, (BL,)>();
    for tap in 0..4 {
        acc += x.load((c, l - tap)).cast::<f32>() * taps.load((c, tap)).cast::<f32>();
    }
    out.store((c, l), (acc * acc.sigmoid()).cast());
}

#[test]
fn a_causal_convolution() {
    let (x, taps) = (random([3, 37], 1), random([3, 4], 2));
    check(convolution(&x, &taps, &mut random([3, 37], 3)), (&x, &taps), 1e-2);
}

#[tile::jit(BR = 4)]
fn rotary<R: Dim, const D: usize, const HALF: usize, const BR: usize>(
    x: &Tensor<f16, (R, D)>,
    angle: &Tensor<f32, (R, HALF)>,
    out: &mut Tensor<f16, (R, D)>,
) {
    let r = R::program_tile::<BR>(0);
    let (even, odd) = x.load((r, ..)).cast::<f32>().reshape::<shape![BR, HALF, 2]>().split();
    let (sin, cos) = (angle.load((r, ..)).sin(), angle.load((r, ..)).cos());
    out.store((r, ..), (even * cos - odd * sin).interleave::<D>(even * sin + odd * cos).cast());
}

#[test]
fn a_rotary_embedding() {
    let (x, angle) = (random([7, 12], 1), random([7, 6], 2));
    check(rotary(&x, &angle, &mut random([7, 12], 3)), (&x, &angle), 2e-3);
}

/// Sums each row of a sparse matrix times a vector, in a loop whose length is data.
#[tile::jit]
fn sparse_product<R: Dim>(
    starts: &[i64],
    columns: &[i64],
    values: &[f64],
    x: &[f64],
    out: &mut Tensor<f64, (R,)>,
) {
    let r = R::program(0);
    let (end, mut sum) = (starts.load(r + 1), scalar(0.0f64));
    for first in (starts.load(r)..end).step_by(4) {
        let at = first + arange::<4>();
        sum = sum.sin() + (values.load(at.when(at < end)) * x.load(columns.load(at))).sum::<0>();
    }
    out.store(r, sum);
}

#[test]
fn a_loop_whose_length_is_data() {
    let starts = cpu().upload(&[0, 3, 3, 400], [4]).unwrap();
    let columns = cpu().upload(&Vec::from_iter((0..400).map(|at| at * at % 7)), [400]).unwrap();
    let (values, x) = (random([400], 1), random([7], 2));
    check(
        sparse_product(&starts, &columns, &values, &x, &mut random([3], 3)),
        (&values, &x),
        1e-10,
    );
}
