//! A kernel that works in place, on slices, with an optional argument.

use tile::prelude::*;

/// Adds `a * x` to `y`, or `a` alone if `x` is `None`.
#[tile::python]
#[tile::autotune(B = [256, 1024], key = [y.len()])]
#[tile::jit(grid = y.len().div_ceil(B))]
pub fn saxpy<const B: usize>(a: f32, x: Option<&[f32]>, y: &mut [f32]) {
    let i = program_id(0) * B + arange::<B>();
    match x {
        Some(x) => y.store(i, a * x.load(i) + y.load(i)),
        None => y.store(i, a + y.load(i)),
    }
}
