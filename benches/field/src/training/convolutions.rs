//! Convolutions, and the selective scan of a state-space layer.

use tile::prelude::*;

/// `x` is batch × channels × time.
#[tile::python(returns = [y])]
#[tile::autotune(BD = [1, 4], BL = [512, 1024, 2048], warps = [2, 4, 8], key = [L], keep = BD * BL <= 1024 * warps)]
#[tile::jit]
pub fn causal_conv<B: Dim, D: Dim, L: Dim, const W: usize, const BD: usize, const BL: usize>(
    x: &Tensor<bf16, (B, D, L)>,
    w: &Tensor<bf16, (D, W)>,
    bias: &Tensor<bf16, (D,)>,
    y: &mut Tensor<bf16, (B, D, L)>,
) {
    let (l, d, b) = (L::program_tile::<BL>(0), D::program_tile::<BD>(1), B::program(2));
    let mut acc = bias.load(d).cast::<f32>().col().broadcast::<(BD, BL)>();
    for tap in unroll(0..W) {
        acc +=
            w.load((d, tap)).cast::<f32>().col() * x.load((b, d, l - (W - 1 - tap))).cast::<f32>();
    }
    y.store((b, d, l), (acc * acc.fast_sigmoid()).cast());
}

/// `x` is batch × time × channels.
#[tile::python(returns = [y])]
#[tile::autotune(BL = [8, 16, 32], BD = [128, 512], warps = [2, 4, 8], key = [D], keep = BD * BL <= 2048 * warps)]
#[tile::jit]
pub fn causal_conv_last<
    B: Dim,
    D: Dim,
    L: Dim,
    const W: usize,
    const BD: usize,
    const BL: usize,
>(
    x: &Tensor<bf16, (B, L, D)>,
    w: &Tensor<bf16, (D, W)>,
    bias: &Tensor<bf16, (D,)>,
    y: &mut Tensor<bf16, (B, L, D)>,
) {
    let (d, l, b) = (D::program_tile::<BD>(0), L::program_tile::<BL>(1), B::program(2));
    let mut acc = bias.load(d).cast::<f32>().broadcast::<(BL, BD)>();
    for tap in unroll(0..W) {
        acc += w.load((d, tap)).cast::<f32>() * x.load((b, l - (W - 1 - tap), d)).cast::<f32>();
    }
    y.store((b, l, d), (acc * acc.fast_sigmoid()).cast());
}

/// Mamba's scan, by chunks of time. `u` and `delta` are batch × channels × time. `MASKED` takes a chunk's last
/// state as a Triton kernel must, by a masked sum.
#[tile::python(returns = [y])]
#[tile::autotune(BD = [1, 2, 4], BL = [32, 64, 128, 256], warps = [1, 2, 4], key = [L], keep = BD * BL <= 128 * warps && BD * BL >= 32 * warps)]
#[tile::jit(fast_math)]
pub fn selective_scan<
    B: Dim,
    D: Dim,
    L: Dim,
    const N: usize,
    const BD: usize,
    const BL: usize,
    const MASKED: bool,
>(
    u: &Tensor<bf16, (B, D, L)>,
    delta: &Tensor<bf16, (B, D, L)>,
    a: &Tensor<f32, (D, N)>,
    b_in: &Tensor<bf16, (B, N, L)>,
    c_out: &Tensor<bf16, (B, N, L)>,
    skip: &Tensor<f32, (D,)>,
    y: &mut Tensor<bf16, (B, D, L)>,
) {
    let (d, b) = (D::program_tile::<BD>(0), B::program(1));
    let (rates, direct) = (a.load((d, ..)).unsqueeze::<2>(), skip.load(d).col());
    let mut state = zeros::<f32, (BD, N, One)>();
    for l in L::tiles::<BL>() {
        let (input, dt) = (u.load((b, d, l)).cast::<f32>(), delta.load((b, d, l)).cast::<f32>());
        let gain = (dt.unsqueeze::<1>() * rates).exp();
        let push = (dt * input).unsqueeze::<1>() * b_in.load((b, .., l)).cast::<f32>();
        let (gain, push) = (gain, push).scan::<2>(|(g, v), (h, w)| (g * h, v * h + w));
        let h = gain * state + push;
        let out = (h * c_out.load((b, .., l)).cast::<f32>()).sum::<1>().squeeze::<1>();
        y.store((b, d, l), (out + direct * input).cast());
        state = if MASKED {
            (arange::<BL>() == BL - 1).select(h, 0.0).sum::<2>()
        } else {
            h.slice::<2, 1>(BL - 1)
        };
    }
}

/// The same scan with the states unrolled, so that each is a scan of rank 2 and nothing is reduced.
#[tile::python(returns = [y])]
#[tile::autotune(BD = [1, 2, 4], BL = [256, 512], warps = [1, 2, 4], key = [L], keep = BD * BL <= 512 * warps && BD >= warps)]
#[tile::jit(fast_math)]
pub fn selective_scan_unrolled<
    B: Dim,
    D: Dim,
    L: Dim,
    const N: usize,
    const BD: usize,
    const BL: usize,
>(
    u: &Tensor<bf16, (B, D, L)>,
    delta: &Tensor<bf16, (B, D, L)>,
    a: &Tensor<f32, (D, N)>,
    b_in: &Tensor<bf16, (B, N, L)>,
    c_out: &Tensor<bf16, (B, N, L)>,
    skip: &Tensor<f32, (D,)>,
    y: &mut Tensor<bf16, (B, D, L)>,
) {
    let (d, b) = (D::program_tile::<BD>(0), B::program(1));
    let mut states = vec![zeros::<f32, (BD, One)>(); N];
    for l in L::tiles::<BL>() {
        let (input, dt) = (u.load((b, d, l)).cast::<f32>(), delta.load((b, d, l)).cast::<f32>());
        let mut out = skip.load(d).col() * input;
        for n in unroll(0..N) {
            let gain = (dt * (a.load((d, n)).col() * std::f32::consts::LOG2_E)).exp2();
            let push = dt * input * b_in.load((b, n, l)).cast::<f32>();
            let (gain, push) = (gain, push).scan::<1>(|(g, v), (h, w)| (g * h, v * h + w));
            let h = gain * states[n] + push;
            out += h * c_out.load((b, n, l)).cast::<f32>();
            states[n] = h.slice::<1, 1>(BL - 1);
        }
        y.store((b, d, l), out.cast());
    }
}

/// An implicit GEMM whose rows are the pixels of all images. `w` is outputs × 3 × 3 × inputs.
#[tile::python]
#[tile::autotune(BM = [128, 256], BN = [128, 256], BK = [32, 64], warps = [4, 8], stages = [3, 4], key = [C, O], keep = BM * BN <= 4096 * warps)]
#[tile::jit]
pub fn conv3x3<
    I: Dim,
    H: Dim,
    W: Dim,
    C: Dim,
    O: Dim,
    M: Dim,
    const BM: usize,
    const BN: usize,
    const BK: usize,
>(
    x: &Tensor<bf16, (I, H, W, C)>,
    w: &Tensor<bf16, shape![O, 3, 3, C]>,
    y: &mut Tensor<bf16, (M, O)>,
) {
    let (o, m) = (O::program_tile::<BN>(0), M::program_tile::<BM>(1));
    let pixel = m.index().col();
    let (image, row, col) =
        (pixel / (H::len() * W::len()), pixel / W::len() % H::len(), pixel % W::len());
    let mut acc = zeros::<f32, (BM, BN)>();
    for tap in 0..9 {
        let (dy, dx) = (tap / 3, tap % 3);
        for c in C::tiles::<BK>() {
            let patch = x.gather((image, row + dy - 1, col + dx - 1, c.index().row()));
            acc += dot(patch, w.load((o, dy, dx, c)).t());
        }
    }
    y.store((m, o), acc.cast());
}

/// The same with one loop over taps and channels, as a pipeline wants it.
#[tile::python]
#[tile::autotune(BM = [128, 256], BN = [128, 256], BK = [32, 64], warps = [4, 8], stages = [3, 4], key = [C, O], keep = BM * BN <= 4096 * warps)]
#[tile::jit]
pub fn conv3x3_flat<
    I: Dim,
    H: Dim,
    W: Dim,
    C: Dim,
    O: Dim,
    M: Dim,
    const BM: usize,
    const BN: usize,
    const BK: usize,
>(
    x: &Tensor<bf16, (I, H, W, C)>,
    w: &Tensor<bf16, shape![O, 3, 3, C]>,
    y: &mut Tensor<bf16, (M, O)>,
) {
    let (o, m) = (O::program_tile::<BN>(0), M::program_tile::<BM>(1));
    let pixel = m.index().col();
    let (image, row, col) =
        (pixel / (H::len() * W::len()), pixel / W::len() % H::len(), pixel % W::len());
    let mut acc = zeros::<f32, (BM, BN)>();
    for step in 0..9 * C::len().div_ceil(BK) {
        let (dy, dx, c) = (step % 9 / 3, step % 3, C::tile::<BK>(step / 9 * BK));
        let patch = x.gather((image, row + dy - 1, col + dx - 1, c.index().row()));
        acc += dot(patch, w.load((o, dy, dx, c)).t());
    }
    y.store((m, o), acc.cast());
}

/// The Triton kernel line by line: a masked load of shifted pixels. The schedule is tuned too.
#[tile::python]
#[tile::autotune(
    BM = [128, 256], BN = [128, 256], BK = [32, 64], warps = [8], stages = [3, 4],
    schedule = [Schedule::Turns, Schedule::Warpgroups], key = [C, O], keep = BM * BN <= 4096 * warps,
)]
#[tile::jit]
pub fn conv3x3_shifted<
    C: Dim,
    O: Dim,
    M: Dim,
    const BM: usize,
    const BN: usize,
    const BK: usize,
>(
    x: &Tensor<bf16, (M, C)>,
    w: &Tensor<bf16, shape![O, 3, 3, C]>,
    height: i32,
    width: i32,
    y: &mut Tensor<bf16, (M, O)>,
) {
    let (o, m) = (O::program_tile::<BN>(0), M::program_tile::<BM>(1));
    let pixel = m.index() as i32;
    let (row, col) = (pixel / width % height, pixel % width);
    let mut acc = zeros::<f32, (BM, BN)>();
    for step in 0..9 * C::len().div_ceil(BK) {
        let (dy, dx, c) = (step % 9 / 3, step % 3, C::tile::<BK>(step / 9 * BK));
        let (down, right) = (dy as i32 - 1, dx as i32 - 1);
        let inside =
            (row + down >= 0) & (row + down < height) & (col + right >= 0) & (col + right < width);
        acc += dot(
            x.load(((pixel + down * width + right).when(inside), c)),
            w.load((o, dy, dx, c)).t(),
        );
    }
    y.store((m, o), acc.cast());
}

/// A program makes a rectangle of pixels, so that every load is a box of spans.
#[tile::python]
#[tile::autotune(BH = [2, 4], BN = [128, 256], BK = [64], warps = [8], stages = [3, 4], key = [C, O], keep = BH * BN <= 512)]
#[tile::jit(BW = 64)]
pub fn conv3x3_boxes<
    I: Dim,
    H: Dim,
    W: Dim,
    C: Dim,
    O: Dim,
    const BH: usize,
    const BW: usize,
    const BN: usize,
    const BK: usize,
>(
    x: &Tensor<bf16, (I, H, W, C)>,
    w: &Tensor<bf16, shape![O, 3, 3, C]>,
    y: &mut Tensor<bf16, (I, H, W, O)>,
) {
    let (o, h, i) = (O::program_tile::<BN>(0), H::program_tile::<BH>(1), I::program(2));
    for cols in W::tiles::<BW>() {
        let mut acc = zeros::<f32, shape![{ BH * BW }, BN]>();
        for tap in 0..9 {
            let (dy, dx) = (tap / 3, tap % 3);
            for c in C::tiles::<BK>() {
                let patch =
                    x.load((i, h + dy - 1, cols + dx - 1, c)).reshape::<shape![{ BH * BW }, BK]>();
                acc += dot(patch, w.load((o, dy, dx, c)).t());
            }
        }
        y.store((i, h, cols, o), acc.reshape::<(BH, BW, BN)>().cast());
    }
}

/// One accumulator for each row of an image, so that each load is two spans, which TMA takes.
#[tile::python]
#[tile::autotune(ROWS = [1, 2, 4], BN = [128, 256], warps = [4, 8], stages = [3, 4], key = [C, O], keep = ROWS * BN <= 64 * warps)]
#[tile::jit(BW = 64, BK = 64, grid = [O.div_ceil(BN) * W.div_ceil(BW), H.div_ceil(ROWS), I])]
pub fn conv3x3_rows<
    I: Dim,
    H: Dim,
    W: Dim,
    C: Dim,
    O: Dim,
    const ROWS: usize,
    const BW: usize,
    const BN: usize,
    const BK: usize,
>(
    x: &Tensor<bf16, (I, H, W, C)>,
    w: &Tensor<bf16, shape![O, 3, 3, C]>,
    y: &mut Tensor<bf16, (I, H, W, O)>,
) {
    let (across, h, i) = (O::len().div_ceil(BN), program_id(1) * ROWS, program_id(2));
    let (o, cols) =
        (O::tile::<BN>(program_id(0) % across * BN), W::tile::<BW>(program_id(0) / across * BW));
    let mut accs = vec![zeros::<f32, (BW, BN)>(); ROWS];
    for step in 0..9 * C::len().div_ceil(BK) {
        let (dy, dx, c) = (step % 9 / 3, step % 3, C::tile::<BK>(step / 9 * BK));
        let taps = w.load((o, dy, dx, c)).t();
        for row in unroll(0..ROWS) {
            accs[row] += dot(x.load((i, h + row + dy - 1, cols + dx - 1, c)), taps);
        }
    }
    for row in unroll(0..ROWS) {
        y.store((i, h + row, cols, o), accs[row].cast());
    }
}
