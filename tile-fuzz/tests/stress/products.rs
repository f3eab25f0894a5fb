//! The plain matmul, for each operand type, transposition, tile and schedule.

use crate::{Stress, stress};
use std::collections::HashSet;
use tile::prelude::*;

const SIDES: [usize; 3] = [3072, 2048, 1024];
/// The rows of A and the columns of B repeat after these primes, which keeps the host's product small.
const PERIODS: [usize; 2] = [61, 67];
/// Rows, columns and warps: too few rows for `wgmma`, one warpgroup, and two.
const TILES: [[usize; 3]; 3] = [[16, 64, 4], [64, 64, 4], [128, 128, 8]];

/// An integer from 0 to 2, less `bias`.
fn element(line: usize, k: usize, bias: i32) -> i32 {
    let hash = ((line * 4099 + k) as u64).pow(2).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((hash >> 40) % 3) as i32 - bias
}

#[tile::jit(B = 1024, grid = out.len().div_ceil(B))]
fn convert<T: Num, const B: usize>(x: &[i32], out: &mut [T]) {
    let at = program_id(0) * B + arange::<B>();
    out.store(at, x.load(at).cast::<T>());
}

fn matrix<T: Num>(
    dev: &Device,
    [rows, columns]: [usize; 2],
    value: impl Fn(usize, usize) -> i32,
) -> tile::Result<Array<T, 2>> {
    let values: Vec<i32> =
        (0..rows * columns).map(|at| value(at / columns, at % columns)).collect();
    let mut out = dev.zeros([rows, columns])?;
    convert(&dev.upload(&values, [values.len()])?, &mut out).launch(dev)?;
    Ok(out)
}

/// A and B, each by rows and by columns, and their product.
struct Operands<A: Num, B: Num, C: Num> {
    a: [Array<A, 2>; 2],
    b: [Array<B, 2>; 2],
    product: Array<C, 2>,
}

impl<A: Num, B: Num, C: Num> Operands<A, B, C> {
    fn new(dev: &Device, [m, n, k]: [usize; 3], bias: i32) -> tile::Result<Self> {
        let a = |row: usize, k| element(row % PERIODS[0], k, bias);
        let b = |k, column: usize| element(100 + column % PERIODS[1], k, bias);
        let sums: Vec<Vec<i32>> = (0..PERIODS[0])
            .map(|i| (0..PERIODS[1]).map(|j| (0..k).map(|l| a(i, l) * b(l, j)).sum()).collect())
            .collect();
        Ok(Operands {
            a: [matrix(dev, [m, k], a)?, matrix(dev, [k, m], |l, i| a(i, l))?],
            b: [matrix(dev, [k, n], b)?, matrix(dev, [n, k], |j, l| b(l, j))?],
            product: matrix(dev, [m, n], |i, j| sums[i % PERIODS[0]][j % PERIODS[1]])?,
        })
    }

    fn transpositions(&self) -> [(&'static str, View<'_, A, 2>, View<'_, B, 2>); 4] {
        let Operands { a, b, .. } = self;
        [
            ("nn", a[0].view(), b[0].view()),
            ("nt", a[0].view(), b[1].t()),
            ("tn", a[1].t(), b[0].view()),
            ("tt", a[1].t(), b[1].t()),
        ]
    }
}

/// A test of a matmul whose loop does `$step`, with tiles that are `$depth` deep.
macro_rules! matmul {
    ($name:ident: $A:ty, $B:ty => $Sum:ty => $C:ty, depth $depth:expr, bias $bias:expr, |$sum:ident, $a:ident, $b:ident| $step:expr) => {
        #[test]
        fn $name() {
            #[tile::jit(BM = 64, BN = 64, BK = $depth)]
            fn matmul<M: Dim, N: Dim, K: Dim, const BM: usize, const BN: usize, const BK: usize>(
                left: &Tensor<$A, (M, K)>,
                right: &Tensor<$B, (K, N)>,
                out: &mut Tensor<$C, (M, N)>,
            ) {
                let (m, n) = (M::program_tile::<BM>(0), N::program_tile::<BN>(1));
                let mut $sum = zeros::<$Sum, (BM, BN)>();
                for k in K::tiles::<BK>() {
                    let ($a, $b) = (left.load((m, k)), right.load((k, n)));
                    $sum = $step;
                }
                out.store((m, n), $sum.cast::<$C>());
            }

            stress(|stress| {
                let operands = Operands::<$A, $B, $C>::new(&stress.dev, SIDES, $bias)?;
                let target = stress.dev.target().unwrap();
                for (turn, (order, a, b)) in operands.transpositions().into_iter().enumerate() {
                    for (at, [rows, columns, warps]) in TILES.into_iter().enumerate() {
                        // A schedule that has nothing to add to the one before gives the same code.
                        let mut seen = HashSet::new();
                        for &schedule in Schedule::ALL {
                            // Only with five do the middle tiles keep a `wgmma` outstanding across iterations.
                            let stages = if at == 1 { 2 + turn } else { 1 + (turn + at) % 4 };
                            let config = matmul::Config {
                                BM: rows,
                                BN: columns,
                                warps,
                                stages,
                                schedule,
                                ..Default::default()
                            };
                            let mut out = tile::placeholder(operands.product.shape());
                            let code = matmul(&a, &b, &mut out).config(config).compile(target)?;
                            if seen.insert(code.ptx().to_owned()) {
                                let name = format!("{order} {config:?}");
                                stress.expect(&name, &operands.product, |dev, out| {
                                    matmul(&a, &b, out).config(config).launch(dev)
                                })?;
                            }
                        }
                    }
                }
                Ok(())
            });
        }
    };
}

matmul!(half: f16, f16 => f32 => f16, depth 64, bias 1, |sum, a, b| sum + dot(a, b));
matmul!(bfloat: bf16, bf16 => f32 => f32, depth 32, bias 1, |sum, a, b| sum + dot(a, b));
matmul!(single: f32, f32 => f32 => f32, depth 32, bias 1, |sum, a, b| sum + dot(a, b));
matmul!(tf32: f32, f32 => f32 => f32, depth 32, bias 1, |sum, a, b| sum + dot_tf32(a, b));
matmul!(double: f64, f64 => f64 => f64, depth 16, bias 1, |sum, a, b| sum.add_dot(a, b));
matmul!(e4m3: f8e4m3, f8e4m3 => f32 => f32, depth 128, bias 1, |sum, a, b| sum + dot(a, b));
matmul!(e5m2: f8e5m2, f8e5m2 => f32 => f16, depth 64, bias 1, |sum, a, b| sum + dot_fast_sum(a, b));
matmul!(signed: i8, i8 => i32 => i32, depth 128, bias 1, |sum, a, b| sum.add_dot(a, b));
matmul!(unsigned: u8, u8 => i32 => i32, depth 64, bias 0, |sum, a, b| sum.add_dot(a, b));
matmul!(cast_left: i8, f16 => f32 => f32, depth 64, bias 1, |sum, a, b| sum + dot(a.cast::<f16>(), b));
matmul!(cast_right: bf16, i8 => f32 => f32, depth 64, bias 1, |sum, a, b| sum + dot(a, b.cast::<bf16>()));

/// The library's tuned product, at a shape that may have few rows.
fn library_product<T: Float>(stress: &mut Stress, rows: usize) -> tile::Result<()> {
    let operands = Operands::<T, T, T>::new(&stress.dev, [rows, 16384, 1024], 1)?;
    for (order, a, b) in operands.transpositions().into_iter().take(2) {
        stress.expect(&format!("{rows} rows, {order}"), &operands.product, |dev, out| {
            tile_kernels::array::matmul(dev, &a, &b, out)
        })?;
    }
    Ok(())
}

#[test]
fn library_half() {
    stress(|stress| [1, 16, 512].into_iter().try_for_each(|m| library_product::<f16>(stress, m)));
}

#[test]
fn library_single() {
    stress(|stress| [1, 64].into_iter().try_for_each(|m| library_product::<f32>(stress, m)));
}

/// Each row of the result is the first row of `x`, less the one that `permutation` picks.
#[tile::jit(warps = 8)]
fn pick_rows<M: Dim, N: Dim>(
    permutation: &Tensor<f16, (M, M)>,
    x: &Tensor<f16, (M, N)>,
    out: &mut Tensor<f16, (M, N)>,
) {
    let (m, n) = (M::program_tile::<128>(0), N::program_tile::<128>(1));
    let first = x.load((0, n)).cast::<f32>();
    let mut sum = zeros::<f32, shape![128, 128]>();
    for k in M::tiles::<64>() {
        sum += dot(permutation.load((m, k)), x.load((k, n)));
    }
    out.store((m, n), (first - sum).cast());
}

/// Each launch reads what the one before wrote, and overwrites what that read. Short ones start early, the split ones
/// share their merges, and the grids are odd along their clusters.
#[test]
fn a_chain_of_products() {
    const STEPS: usize = 12;
    stress(|stress| {
        for (m, n) in [(384, 384), (640, 2944), (1152, 1152)] {
            let source = |row: usize| (row * 7 + 1) % m;
            let start = |row: usize, column: usize| element(row % 61, column % 67, 1);
            let step = |x: Vec<i32>, _| {
                Vec::from_iter((0..m * n).map(|at| x[at % n] - x[source(at / n) * n + at % n]))
            };
            let end =
                (0..STEPS).fold(Vec::from_iter((0..m * n).map(|at| start(at / n, at % n))), step);
            let dev = &stress.dev;
            let permutation = matrix::<f16>(dev, [m, m], |row, k| i32::from(k == source(row)))?;
            let (x, mut other) = (matrix::<f16>(dev, [m, n], start)?, dev.zeros([m, n])?);
            let want = matrix::<f16>(dev, [m, n], |row, column| end[row * n + column])?;
            for (schedule, splits) in [
                (Schedule::Turns, 1),
                (Schedule::Clusters, 1),
                (Schedule::Turns, 2),
                (Schedule::Turns, 5),
            ] {
                let config = pick_rows::Config { schedule, splits, ..Default::default() };
                stress.expect(&format!("{m} × {n} {config:?}"), &want, |dev, out| {
                    for turn in 0..STEPS / 2 {
                        let from = if turn == 0 { &x } else { &*out };
                        pick_rows(&permutation, from, &mut other).config(config).launch(dev)?;
                        pick_rows(&permutation, &other, out).config(config).launch(dev)?;
                    }
                    Ok(())
                })?;
            }
        }
        Ok(())
    });
}
