//! A stencil, which `tile_example.chunked` maps over a Dask array.

use tile::prelude::*;

/// One step of the heat equation on a plate with cold edges.
#[tile::python(returns = [out])]
#[tile::autotune(BR = [8, 32], BC = [32, 64], key = [R, C])]
#[tile::jit]
pub fn heat_step<R: Dim, C: Dim, const BR: usize, const BC: usize>(
    u: &Tensor<f32, (R, C)>,
    out: &mut Tensor<f32, (R, C)>,
    alpha: f32,
) {
    let (r, c) = (R::program_tile::<BR>(0), C::program_tile::<BC>(1));
    let around = u.load((r - 1, c)) + u.load((r + 1, c)) + u.load((r, c - 1)) + u.load((r, c + 1));
    out.store((r, c), (1.0 - 4.0 * alpha) * u.load((r, c)) + alpha * around);
}
