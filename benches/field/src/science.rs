//! Scientific and data workloads, written from the manual alone. `science_races.py` times them.
//!
//! A name that ends in `_contorted` is a second try at a kernel whose plain form was slow.

use tile::prelude::*;
use tile::random::{rand4, randn4};

/// A heat step in a cube with cold walls.
#[tile::python(returns = [out])]
#[tile::autotune(BZ = [1, 4], BY = [4, 8], BX = [64, 128], warps = [4, 8], key = [Z, Y, X])]
#[tile::jit]
pub fn stencil7<Z: Dim, Y: Dim, X: Dim, const BZ: usize, const BY: usize, const BX: usize>(
    u: &Tensor<f64, (Z, Y, X)>,
    out: &mut Tensor<f64, (Z, Y, X)>,
) {
    let (x, y, z) = (X::program_tile::<BX>(0), Y::program_tile::<BY>(1), Z::program_tile::<BZ>(2));
    let around = u.load((z - 1, y, x))
        + u.load((z + 1, y, x))
        + u.load((z, y - 1, x))
        + u.load((z, y + 1, x))
        + u.load((z, y, x - 1))
        + u.load((z, y, x + 1));
    out.store((z, y, x), 0.4 * u.load((z, y, x)) + 0.1 * around);
}

const STAR: [f32; 4] = [1.6, -0.2, 0.025396825, -0.0017857143];

/// An eighth-order Laplacian, as in seismic codes.
#[tile::python(returns = [out])]
#[tile::autotune(BZ = [1, 4, 8], BY = [4, 8], BX = [64, 128], warps = [4, 8], key = [Z, Y, X])]
#[tile::jit]
pub fn stencil25<Z: Dim, Y: Dim, X: Dim, const BZ: usize, const BY: usize, const BX: usize>(
    u: &Tensor<f32, (Z, Y, X)>,
    out: &mut Tensor<f32, (Z, Y, X)>,
) {
    let (x, y, z) = (X::program_tile::<BX>(0), Y::program_tile::<BY>(1), Z::program_tile::<BZ>(2));
    let mut sum = -8.541667 * u.load((z, y, x));
    for (k, weight) in STAR.into_iter().enumerate() {
        let d = k + 1;
        sum += weight
            * (u.load((z - d, y, x))
                + u.load((z + d, y, x))
                + u.load((z, y - d, x))
                + u.load((z, y + d, x))
                + u.load((z, y, x - d))
                + u.load((z, y, x + d)));
    }
    out.store((z, y, x), sum);
}

const CX: [i64; 9] = [0, 1, 0, -1, 0, 1, -1, -1, 1];
const CY: [i64; 9] = [0, 0, 1, 0, -1, 1, 1, -1, -1];
const WEIGHTS: [f32; 9] =
    [4. / 9., 1. / 9., 1. / 9., 1. / 9., 1. / 9., 1. / 36., 1. / 36., 1. / 36., 1. / 36.];

/// Streams and collides a periodic D2Q9 lattice.
#[tile::python(returns = [out])]
#[tile::autotune(BY = [1, 2, 4], BX = [128, 256, 512], warps = [4, 8], key = [Y, X])]
#[tile::jit]
pub fn lbm<Y: Dim, X: Dim, const BY: usize, const BX: usize>(
    f: &Tensor<f32, shape![9, Y, X]>,
    out: &mut Tensor<f32, shape![9, Y, X]>,
    omega: f32,
) {
    let (x, y) = (X::program_tile::<BX>(0), Y::program_tile::<BY>(1));
    let mut pulled = Vec::new();
    for q in unroll(0..9) {
        let from_y = (y.index() - CY[q]).rem_euclid(Y::len());
        let from_x = (x.index() - CX[q]).rem_euclid(X::len());
        pulled.push(f.load((q, from_y, from_x)));
    }
    let p = &pulled;
    let rho = p[0] + p[1] + p[2] + p[3] + p[4] + p[5] + p[6] + p[7] + p[8];
    let ux = (p[1] - p[3] + p[5] - p[6] - p[7] + p[8]) / rho;
    let uy = (p[2] - p[4] + p[5] + p[6] - p[7] - p[8]) / rho;
    let rest = 1.0 - 1.5 * (ux * ux + uy * uy);
    for q in unroll(0..9) {
        let cu = CX[q] as f32 * ux + CY[q] as f32 * uy;
        let calm = WEIGHTS[q] * rho * (rest + 3.0 * cu + 4.5 * cu * cu);
        out.store((q, y, x), p[q] + omega * (calm - p[q]));
    }
}

/// `y = A x` for a CSR matrix: `BK` entries of each of `BR` rows at a time.
#[tile::python]
#[tile::autotune(BR = [1, 2, 4, 16], BK = [8, 32, 128], warps = [1, 2, 4], key = [R], keep = BR * BK >= 32 * warps)]
#[tile::jit]
pub fn spmv<R: Dim, const BR: usize, const BK: usize>(
    offsets: &[i32],
    columns: &[i32],
    values: &[f32],
    x: &[f32],
    y: &mut Tensor<f32, (R,)>,
) {
    let r = R::program_tile::<BR>(0);
    let (start, end) = (offsets.load(r.index()), offsets.load(r.index() + 1));
    let mut sum = zeros::<f32, (BR, BK)>();
    for k in (0..(end - start).amax::<0>()).step_by(BK) {
        let i = start.col() + k as i32 + arange::<BK>().cast::<i32>().row();
        let live = i < end.col();
        sum += values.load(i.when(live)) * x.load(columns.load(i.when(live)).when(live));
    }
    y.store(r, sum.sum::<1>().squeeze::<1>());
}

/// Escape times, each pixel on its own path.
#[tile::python]
#[tile::autotune(BY = [1, 4, 16], BX = [16, 32, 128], warps = [4, 8], key = [Y, X])]
#[tile::jit]
pub fn mandelbrot<Y: Dim, X: Dim, const BY: usize, const BX: usize>(
    out: &mut Tensor<i32, (Y, X)>,
    step: f32,
    limit: i32,
) {
    let (x, y) = (X::program_tile::<BX>(0), Y::program_tile::<BY>(1));
    let re = (x.index().cast::<f32>() * step - 2.0).row().broadcast::<(BY, BX)>();
    let im = (y.index().cast::<f32>() * step - 1.5).col().broadcast::<(BY, BX)>();
    let times = (re, im).map_elementwise(|(re, im)| {
        let (mut a, mut b, mut n) = (scalar(0.0f32), scalar(0.0f32), scalar(0i32));
        while n < limit && a * a + b * b <= 4.0 {
            (a, b) = (a * a - b * b + re, 2.0 * a * b + im);
            n += 1;
        }
        n
    });
    out.store((y, x), times);
}

/// The prices of European calls and puts.
#[tile::python(returns = [call, put])]
#[tile::autotune(B = [256, 512, 1024], warps = [4, 8], key = [N])]
#[tile::jit]
pub fn black_scholes<N: Dim, const B: usize>(
    spot: &Tensor<f64, (N,)>,
    strike: &Tensor<f64, (N,)>,
    years: &Tensor<f64, (N,)>,
    call: &mut Tensor<f64, (N,)>,
    put: &mut Tensor<f64, (N,)>,
    rate: f64,
    vol: f64,
) {
    let n = N::program_tile::<B>(0);
    let (s, k, t) = (spot.load(n), strike.load(n), years.load(n));
    let spread = vol * t.sqrt();
    let d1 = ((s / k).ln() + (rate + 0.5 * vol * vol) * t) / spread;
    let cdf = |d: Tile<f64, (B,)>| 0.5 + 0.5 * (d * std::f64::consts::FRAC_1_SQRT_2).erf();
    let owed = k * (-rate * t).exp();
    let price = s * cdf(d1) - owed * cdf(d1 - spread);
    call.store(n, price);
    put.store(n, price - s + owed);
}

/// The payoff of an Asian call on each random path of `4 * quads` steps.
#[tile::python]
#[tile::autotune(B = [128, 256, 512], warps = [4, 8], key = [N])]
#[tile::jit]
pub fn monte_carlo<N: Dim, const B: usize>(
    payoff: &mut Tensor<f32, (N,)>,
    seed: u64,
    quads: usize,
    drift: f32,
    vol: f32,
) {
    let n = N::program_tile::<B>(0);
    let (mut price, mut sum) = (full::<f32, (B,)>(100.0), zeros::<f32, (B,)>());
    for quad in 0..quads {
        for z in randn4(seed, n.index() * quads + quad) {
            price *= (drift + vol * z).exp();
            sum += price;
        }
    }
    payoff.store(n, (sum / (4 * quads) as f32 - 100.0).max(0.0));
}

/// The nearest centre of each point.
#[tile::python(returns = [labels])]
#[tile::autotune(BN = [64, 128, 256], BK = [32, 64, 128], warps = [4, 8], key = [N, K])]
#[tile::jit]
pub fn kmeans_assign<N: Dim, K: Dim, const D: usize, const BN: usize, const BK: usize>(
    points: &Tensor<f32, (N, D)>,
    centres: &Tensor<f32, (K, D)>,
    labels: &mut Tensor<i64, (N,)>,
) {
    let n = N::program_tile::<BN>(0);
    let p = points.load((n, ..));
    let mut best = full::<f32, (BN, One)>(f32::INFINITY);
    let mut label = zeros::<i64, (BN, One)>();
    for k in K::tiles::<BK>() {
        let c = centres.load((k, ..));
        let score = (c * c).sum::<1>().t() - 2.0 * dot(p, c.t());
        let (least, at) = k.valid().row().select(score, f32::INFINITY).amin_with_index::<1>();
        label = (least < best).select(at + k.start(), label);
        best = best.min(least);
    }
    labels.store(n, label.squeeze::<1>());
}

/// Adds each value to the sum of its key.
#[tile::python]
#[tile::autotune(B = [256, 1024, 4096], warps = [4, 8], key = [N])]
#[tile::jit]
pub fn group_sum<N: Dim, const B: usize>(
    keys: &Tensor<i32, (N,)>,
    values: &Tensor<f32, (N,)>,
    sums: &mut [f32],
) {
    let n = N::program_tile::<B>(0);
    sums.atomic_add(keys.load(n).when(n.valid()), values.load(n), Ordering::Relaxed);
}

/// The same for few keys: each program first sums into a tile.
#[tile::python]
#[tile::autotune(B = [1024, 4096], TRIPS = [1, 4, 16], warps = [4, 8], key = [N])]
#[tile::derive(BG = G.next_power_of_two())]
#[tile::jit(grid = N.div_ceil(B * TRIPS))]
pub fn group_sum_contorted<N: Dim, G: Dim, const B: usize, const TRIPS: usize, const BG: usize>(
    keys: &Tensor<i32, (N,)>,
    values: &Tensor<f32, (N,)>,
    sums: &mut Tensor<f32, (G,)>,
) {
    let mut own = zeros::<f32, (BG,)>();
    for trip in 0..TRIPS {
        let n = N::tile::<B>((program_id(0) * TRIPS + trip) * B);
        own = own.scatter_add::<0>(keys.load(n), values.load(n));
    }
    sums.atomic_add(G::whole::<BG>(), own, Ordering::Relaxed);
}

/// Sums by sparse keys in an open-addressed table, whose length is a power of two. -1 is a free slot.
#[tile::python]
#[tile::autotune(B = [32, 128, 512], warps = [1, 4], key = [N], keep = B >= 32 * warps)]
#[tile::jit]
pub fn hash_sum<N: Dim, const B: usize>(
    keys: &Tensor<i32, (N,)>,
    values: &Tensor<f32, (N,)>,
    slots: &mut [i32],
    sums: &mut [f32],
) {
    let n = N::program_tile::<B>(0);
    let (key, last) = (keys.load(n), (slots.len() - 1) as u32);
    let mut slot = ((key.cast::<u32>() * 2654435761u32) >> 8) & last;
    let mut looking = n.valid();
    while looking.any::<0>() {
        let found = slots.atomic_compare_exchange(slot.when(looking), -1, key, Ordering::Relaxed);
        looking = looking & (found != -1) & (found != key);
        slot = looking.select((slot + 1) & last, slot);
    }
    sums.atomic_add(slot.when(n.valid()), values.load(n), Ordering::Relaxed);
}

/// `hash_sum`, with a loop for each element.
#[tile::python]
#[tile::autotune(B = [128, 256, 512], warps = [4, 8], key = [N], keep = B >= 32 * warps)]
#[tile::jit]
pub fn hash_sum_closure<N: Dim, const B: usize>(
    keys: &Tensor<i32, (N,)>,
    values: &Tensor<f32, (N,)>,
    slots: &mut [i32],
    sums: &mut [f32],
) {
    let (n, last) = (N::program_tile::<B>(0), (slots.len() - 1) as u32);
    (keys.load(n), values.load(n)).map_elementwise(|(key, value)| {
        let mut slot = ((key.cast::<u32>() * 2654435761u32) >> 8) & last;
        loop {
            let found = slots.atomic_compare_exchange(slot, -1, key, Ordering::Relaxed);
            if found == -1 || found == key {
                break;
            }
            slot = (slot + 1) & last;
        }
        sums.atomic_add(slot, value, Ordering::Relaxed);
    });
}

/// Rotates and scales an RGB image, with bilinear weights and black outside.
#[tile::python]
#[tile::autotune(BY = [1, 4, 16], BX = [32, 64, 256], warps = [4, 8], key = [Y, X], keep = BY * BX <= 1024)]
#[tile::jit]
pub fn warp<H: Dim, W: Dim, Y: Dim, X: Dim, const BY: usize, const BX: usize>(
    image: &Tensor<u8, shape![H, W, 3]>,
    out: &mut Tensor<u8, shape![Y, X, 3]>,
    cos: f32,
    sin: f32,
    left: f32,
    top: f32,
) {
    let (x, y) = (X::program_tile::<BX>(0), Y::program_tile::<BY>(1));
    let (u, v) = (x.index().cast::<f32>().row(), y.index().cast::<f32>().col());
    let sx = (cos * u - sin * v + left).unsqueeze::<2>();
    let sy = (sin * u + cos * v + top).unsqueeze::<2>();
    let (i, j) = (sy.floor().cast::<i32>(), sx.floor().cast::<i32>());
    let (fy, fx) = (sy - sy.floor(), sx - sx.floor());
    let at = |di: i32, dj: i32| image.gather((i + di, j + dj, arange::<3>())).cast::<f32>();
    let upper = at(0, 0) + fx * (at(0, 1) - at(0, 0));
    let lower = at(1, 0) + fx * (at(1, 1) - at(1, 0));
    out.store((y, x, ..), (upper + fy * (lower - upper) + 0.5).cast());
}

fn middle<T: Num, S: Shape>(a: Tile<T, S>, b: Tile<T, S>, c: Tile<T, S>) -> Tile<T, S> {
    a.min(b).max(a.max(b).min(c))
}

fn median9<T: Num, S: Shape>(rows: [[Tile<T, S>; 3]; 3]) -> Tile<T, S> {
    let [a, b, c] = rows.map(|[a, b, c]| a.min(b).min(c));
    let low = a.max(b).max(c);
    let [a, b, c] = rows.map(|[a, b, c]| a.max(b).max(c));
    let high = a.min(b).min(c);
    let [a, b, c] = rows.map(|[a, b, c]| middle(a, b, c));
    middle(low, middle(a, b, c), high)
}

/// A 3 × 3 median that repeats the edge pixels.
#[tile::python(T = [u8, f32], returns = [out])]
#[tile::autotune(BY = [4, 16, 32], BX = [64, 128, 256], warps = [4, 8], key = [Y, X])]
#[tile::jit]
pub fn median<T: Num, Y: Dim, X: Dim, const BY: usize, const BX: usize>(
    image: &Tensor<T, (Y, X)>,
    out: &mut Tensor<T, (Y, X)>,
) {
    let (x, y) = (X::program_tile::<BX>(0), Y::program_tile::<BY>(1));
    let rows = [-1, 0, 1].map(|d| (y.index() + d).clamp(0, Y::len() - 1));
    let cols = [-1, 0, 1].map(|d| (x.index() + d).clamp(0, X::len() - 1));
    out.store((y, x), median9(rows.map(|row| cols.map(|col| image.load((row, col))))));
}

/// Many 4 × 4 products.
#[tile::python(returns = [out])]
#[tile::autotune(B = [32, 64, 128, 256], warps = [4, 8], key = [N])]
#[tile::jit]
pub fn product4<N: Dim, const B: usize>(
    a: &Tensor<f32, shape![N, 4, 4]>,
    b: &Tensor<f32, shape![N, 4, 4]>,
    out: &mut Tensor<f32, shape![N, 4, 4]>,
) {
    let at = (N::program_tile::<B>(0), .., ..);
    out.store(at, dot(a.load(at), b.load(at)));
}

/// Many 4 × 4 systems, by elimination without pivots.
#[tile::python(returns = [out])]
#[tile::autotune(B = [128, 256, 512], warps = [4, 8], key = [N])]
#[tile::jit]
pub fn solve4<N: Dim, const B: usize>(
    a: &Tensor<f32, shape![N, 4, 4]>,
    b: &Tensor<f32, shape![N, 4]>,
    out: &mut Tensor<f32, shape![N, 4]>,
) {
    let n = N::program_tile::<B>(0);
    let mut m = [0, 1, 2, 3].map(|i| [0, 1, 2, 3].map(|j| a.load((n, i, j))));
    let mut v = [0, 1, 2, 3].map(|i| b.load((n, i)));
    for k in unroll(0..4) {
        for i in unroll(k + 1..4) {
            let factor = m[i][k] / m[k][k];
            for j in unroll(k + 1..4) {
                m[i][j] = m[i][j] - factor * m[k][j];
            }
            v[i] = v[i] - factor * v[k];
        }
    }
    for i in [3, 2, 1, 0] {
        for j in unroll(i + 1..4) {
            v[i] = v[i] - m[i][j] * v[j];
        }
        v[i] = v[i] / m[i][i];
        out.store((n, i), v[i]);
    }
}

/// NCHW to NHWC, with the pixels of an image as one axis.
#[tile::python(T = [u8, f32], returns = [out])]
#[tile::autotune(B = [256, 512, 1024, 2048, 4096], warps = [4, 8], key = [P])]
#[tile::jit]
pub fn channels_last<T: Num, N: Dim, P: Dim, const B: usize>(
    x: &Tensor<T, shape![N, 3, P]>,
    out: &mut Tensor<T, shape![N, P, 3]>,
) {
    let (p, n) = (P::program_tile::<B>(0), N::program(1));
    out.store((n, p, ..), x.load((n, .., p)).t());
}

/// The sum of each row of three.
#[tile::python(returns = [out])]
#[tile::autotune(B = [256, 512, 1024, 2048], warps = [4, 8], key = [R])]
#[tile::jit]
pub fn row_sum3<R: Dim, const B: usize>(
    x: &Tensor<f32, shape![R, 3]>,
    out: &mut Tensor<f32, (R,)>,
) {
    let r = R::program_tile::<B>(0);
    out.store(r, x.load((r, ..)).sum::<1>().squeeze::<1>());
}

/// All Euclidean distances between two sets of points, from their differences.
#[tile::python(returns = [out])]
#[tile::autotune(BM = [8, 32, 64], BN = [32, 64, 128], warps = [4, 8], key = [M, N])]
#[tile::jit]
pub fn distances<M: Dim, N: Dim, const D: usize, const BM: usize, const BN: usize>(
    a: &Tensor<f32, (M, D)>,
    b: &Tensor<f32, (N, D)>,
    out: &mut Tensor<f32, (M, N)>,
) {
    let (n, m) = (N::program_tile::<BN>(0), M::program_tile::<BM>(1));
    let gap = a.load((m, ..)).unsqueeze::<1>() - b.load((n, ..)).unsqueeze::<0>();
    out.store((m, n), (gap * gap).sum::<2>().squeeze::<2>().sqrt());
}

/// `stencil25`, marching along z with the planes in registers.
#[tile::python(returns = [out])]
#[tile::autotune(BY = [4, 8, 16], BX = [64, 128], RUN = [32, 128], warps = [4, 8], key = [Z, Y, X])]
#[tile::jit(grid = [X.div_ceil(BX), Y.div_ceil(BY), Z.div_ceil(RUN)])]
pub fn stencil25_contorted<
    Z: Dim,
    Y: Dim,
    X: Dim,
    const BY: usize,
    const BX: usize,
    const RUN: usize,
>(
    u: &Tensor<f32, (Z, Y, X)>,
    out: &mut Tensor<f32, (Z, Y, X)>,
) {
    let (x, y) = (X::tile::<BX>(program_id(0) * BX), Y::tile::<BY>(program_id(1) * BY));
    let first = program_id(2) * RUN;
    let mut line = [0, -4, -3, -2, -1, 0, 1, 2, 3].map(|d| u.load((first + d, y, x)));
    for z in first..first + RUN {
        line.rotate_left(1);
        line[8] = u.load((z + 4, y, x));
        let mut sum = -8.541667 * line[4];
        for (k, weight) in STAR.into_iter().enumerate() {
            let d = k + 1;
            sum += weight
                * (line[4 - d]
                    + line[4 + d]
                    + u.load((z, y - d, x))
                    + u.load((z, y + d, x))
                    + u.load((z, y, x - d))
                    + u.load((z, y, x + d)));
        }
        out.store((z, y, x), sum);
    }
}

/// `median`, by shifted spans and selects at the edges, so that the loads share a window.
#[tile::python(T = [u8, f32], returns = [out])]
#[tile::autotune(BY = [4, 16, 32], BX = [64, 128, 256], warps = [4, 8], key = [Y, X])]
#[tile::jit]
pub fn median_contorted<T: Num, Y: Dim, X: Dim, const BY: usize, const BX: usize>(
    image: &Tensor<T, (Y, X)>,
    out: &mut Tensor<T, (Y, X)>,
) {
    let (x, y) = (X::program_tile::<BX>(0), Y::program_tile::<BY>(1));
    let row = |y: Span<Y, BY>| {
        let centre = image.load((y, x));
        [x - 1, x, x + 1].map(|x| x.valid().row().select(image.load((y, x)), centre))
    };
    let centre = row(y);
    let edged = |y: Span<Y, BY>| {
        let own = row(y);
        [0, 1, 2].map(|j| y.valid().col().select(own[j], centre[j]))
    };
    out.store((y, x), median9([edged(y - 1), centre, edged(y + 1)]));
}

/// `channels_last`, with the pixels and channels of the output as one axis.
#[tile::python(T = [u8, f32])]
#[tile::autotune(B = [256, 512, 1024, 2048, 4096], warps = [4, 8], key = [P])]
#[tile::jit]
pub fn channels_last_contorted<T: Num, N: Dim, P: Dim, Q: Dim, const B: usize>(
    x: &Tensor<T, shape![N, 3, P]>,
    out: &mut Tensor<T, (N, Q)>,
) {
    let (p, n) = (P::program_tile::<B>(0), N::program(1));
    let flat = x.load((n, .., p)).t().reshape::<shape![{ B * 3 }]>();
    out.store((n, Q::tile::<{ B * 3 }>(p.start() * 3)), flat);
}

/// `distances`, as a sum of outer differences.
#[tile::python(returns = [out])]
#[tile::autotune(BM = [32, 64, 128], BN = [64, 128], warps = [4, 8], key = [M, N])]
#[tile::jit]
pub fn distances_contorted<M: Dim, N: Dim, const D: usize, const BM: usize, const BN: usize>(
    a: &Tensor<f32, (M, D)>,
    b: &Tensor<f32, (N, D)>,
    out: &mut Tensor<f32, (M, N)>,
) {
    let (n, m) = (N::program_tile::<BN>(0), M::program_tile::<BM>(1));
    let mut sum = zeros::<f32, (BM, BN)>();
    for first in (0..D).step_by(4) {
        for d in unroll(0..D.min(4)) {
            let gap = a.load((m, first + d)).col() - b.load((n, first + d)).row();
            sum += gap * gap;
        }
    }
    out.store((m, n), sum.sqrt());
}

/// `spmv` into zeros, with `B` entries for each program: a search for their rows, and a segmented scan.
#[tile::python]
#[tile::autotune(B = [512, 1024, 2048], warps = [2, 4, 8], key = [N])]
#[tile::jit]
pub fn spmv_contorted<N: Dim, const B: usize>(
    offsets: &[i32],
    columns: &Tensor<i32, (N,)>,
    values: &Tensor<f32, (N,)>,
    x: &[f32],
    y: &mut [f32],
) {
    let n = N::program_tile::<B>(0);
    let terms = values.load(n) * x.load(columns.load(n));
    let (start, mut first) = (n.start() as i32, scalar(0i64));
    for stride in [1 << 21, 1 << 14, 1 << 7, 1] {
        let probes = offsets.load_or(first + arange::<128>() * stride, i32::MAX);
        first += ((probes <= start).count::<0>() - 1) * stride;
    }
    let (mut heads, mut next) = (zeros::<i32, (B,)>(), first + 1);
    while offsets.load_or(next, i32::MAX) - start < B as i32 {
        let at = offsets.load_or(next + arange::<256>(), i32::MAX) - start;
        heads = heads.scatter_add::<0>(at, full::<i32, shape![256]>(1));
        next += 256;
    }
    let (row, sum) = (heads, terms).scan::<0>(|(a, u), (b, v)| (a + b, (b == 0).select(u + v, v)));
    let is_last = (heads.gather::<0>(arange::<B>() + 1) != 0) | (arange::<B>() == B - 1);
    y.atomic_add((row.cast::<i64>() + first).when(is_last), sum, Ordering::Relaxed);
}

/// `mandelbrot`, with the test moved to the end of the loop and the squares shared by hand.
#[tile::python]
#[tile::autotune(BY = [4, 16], BX = [16, 32], warps = [4, 8], key = [Y, X], keep = BY * BX >= 32 * warps)]
#[tile::jit]
pub fn mandelbrot_contorted<Y: Dim, X: Dim, const BY: usize, const BX: usize>(
    out: &mut Tensor<i32, (Y, X)>,
    step: f32,
    limit: i32,
) {
    let (x, y) = (X::program_tile::<BX>(0), Y::program_tile::<BY>(1));
    let re = (x.index().cast::<f32>() * step - 2.0).row().broadcast::<(BY, BX)>();
    let im = (y.index().cast::<f32>() * step - 1.5).col().broadcast::<(BY, BX)>();
    let times = (re, im).map_elementwise(|(re, im)| {
        let (mut a, mut b, mut n) = (scalar(0.0f32), scalar(0.0f32), scalar(0i32));
        let (mut aa, mut bb) = (a, b);
        loop {
            (a, b) = (aa - bb + re, 2.0 * a * b + im);
            (aa, bb, n) = (a * a, b * b, n + 1);
            if !((n < limit) & (aa + bb <= 4.0)) {
                break;
            }
        }
        n
    });
    out.store((y, x), times);
}

/// `monte_carlo`, with its own Box-Muller transform on the fast sine and cosine.
#[tile::python]
#[tile::autotune(B = [128, 256, 512], warps = [4, 8], key = [N])]
#[tile::jit]
pub fn monte_carlo_contorted<N: Dim, const B: usize>(
    payoff: &mut Tensor<f32, (N,)>,
    seed: u64,
    quads: usize,
    drift: f32,
    vol: f32,
) {
    let n = N::program_tile::<B>(0);
    let (mut price, mut sum) = (full::<f32, (B,)>(100.0), zeros::<f32, (B,)>());
    for quad in 0..quads {
        let [a, b, c, d] = rand4(seed, n.index() * quads + quad);
        for (u, v) in [(a, b), (c, d)] {
            let (radius, angle) = ((-2.0 * u.max(1e-10).ln()).sqrt(), v * std::f32::consts::TAU);
            for z in [radius * angle.fast_cos(), radius * angle.fast_sin()] {
                price *= (drift + vol * z).exp();
                sum += price;
            }
        }
    }
    payoff.store(n, (sum / (4 * quads) as f32 - 100.0).max(0.0));
}

/// `group_sum` by PTX's `red`, to show what `atom` costs. It works only on a GPU, with keys in range:
/// `address` is that of `sums`.
#[tile::python]
#[tile::autotune(B = [256, 1024], warps = [4, 8], key = [N], compare = false)]
#[tile::jit]
pub fn group_sum_red<N: Dim, const B: usize>(
    keys: &Tensor<i32, (N,)>,
    values: &Tensor<f32, (N,)>,
    sums: &mut [f32],
    address: u64,
) {
    let n = N::program_tile::<B>(0);
    let operands = (keys.load(n).cast::<u64>() * 4 + address, values.load(n));
    let text = "red.relaxed.gpu.global.add.f32 [$1], $2; mov.b32 $0, 0;";
    // SAFETY: the caller gives the address of `sums`, and keys that index it.
    let zero = unsafe { operands.inline_ptx(text, |(_, value)| value * 0.0) };
    sums.store(n.index().when(zero != 0.0), zero); // Never stores, but keeps the instruction alive.
}

/// A product in `f64`, which the library refuses.
#[tile::python(returns = [out])]
#[tile::autotune(BM = [64, 128], BN = [64, 128], BK = [16, 32], warps = [4, 8], key = [M, N, K], keep = BM * BN <= 2048 * warps)]
#[tile::jit]
pub fn dgemm<M: Dim, N: Dim, K: Dim, const BM: usize, const BN: usize, const BK: usize>(
    a: &Tensor<f64, (M, K)>,
    b: &Tensor<f64, (K, N)>,
    out: &mut Tensor<f64, (M, N)>,
) {
    let (m, n) = (M::program_tile::<BM>(0), N::program_tile::<BN>(1));
    let mut sum = zeros::<f64, (BM, BN)>();
    for k in K::tiles::<BK>() {
        sum = sum.add_dot(a.load((m, k)), b.load((k, n)));
    }
    out.store((m, n), sum);
}

tile::python_module!(science: stencil7, stencil25, lbm, spmv, mandelbrot, black_scholes, monte_carlo,
    kmeans_assign, group_sum, group_sum_contorted, hash_sum, hash_sum_closure, warp, median, product4, solve4,
    channels_last, row_sum3, distances, stencil25_contorted, median_contorted,
    channels_last_contorted, distances_contorted, spmv_contorted, mandelbrot_contorted,
    monte_carlo_contorted, group_sum_red, dgemm);
