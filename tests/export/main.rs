//! Exported kernels: their files, and their C launchers against a stand-in for the driver.

#[path = "../runtime/child.rs"]
mod child;
mod files;
mod launches;
mod refusals;
mod stand_in;

use tile::prelude::*;

#[tile::jit(B = 256, grid = y.len().div_ceil(B))]
fn affine<const B: usize>(x: &[f32], y: &mut [f32], scale: f32, shift: i32, skip: usize) {
    let i = program_id(0) * B + arange::<B>();
    y.store(i, x.load(i + skip) * scale + shift.cast::<f32>());
}

/// Subtracts each row's maximum.
#[tile::jit(BN = 320, warps = 1)]
fn centre<R: Dim, N: Dim, const BN: usize>(x: &Tensor<f32, (R, N)>, y: &mut Tensor<f32, (R, N)>) {
    let at = (R::program_tile::<1>(0), N::whole::<BN>());
    let v = x.load_or(at, f32::NEG_INFINITY);
    y.store(at, v - v.amax::<1>());
}

#[tile::jit(BM = 64, BN = 64, BK = 64, stages = 4)]
fn matmul<M: Dim, N: Dim, K: Dim, const BM: usize, const BN: usize, const BK: usize>(
    a: &Tensor<bf16, (M, K)>,
    b: &Tensor<bf16, (K, N)>,
    c: &mut Tensor<bf16, (M, N)>,
) {
    let (m, n) = (M::program_tile::<BM>(0), N::program_tile::<BN>(1));
    let mut acc = zeros::<f32, (BM, BN)>();
    for k in K::tiles::<BK>() {
        acc += dot(a.load((m, k)), b.load((k, n)));
    }
    c.store((m, n), acc.cast());
}

/// For rows of 301, which both tensors start at the same odd places.
fn export_centre() -> tile::Result<tile::Export> {
    centre(&placeholder([5, 301]), &mut placeholder([5, 301])).export("centre", Target::Sm90)
}

fn export_matmul() -> tile::Result<tile::Export> {
    let (a, b, mut c) = (placeholder([257, 72]), placeholder([72, 80]), placeholder([257, 80]));
    matmul(&a, &b, &mut c).export("matmul", Target::Sm90)
}
