//! The heat equation on a plate with cold edges: a five-point stencil.

use tile::prelude::*;

/// A span shifts with `+` and `-`. What falls off the plate loads as zero.
#[tile::autotune(BR = [8, 32], BC = [32, 64], key = [R, C])]
#[tile::jit]
fn step<R: Dim, C: Dim, const BR: usize, const BC: usize>(
    u: &Tensor<f32, (R, C)>,
    next: &mut Tensor<f32, (R, C)>,
    alpha: f32,
) {
    let (r, c) = (R::program_tile::<BR>(0), C::program_tile::<BC>(1));
    let around = u.load((r - 1, c)) + u.load((r + 1, c)) + u.load((r, c - 1)) + u.load((r, c + 1));
    next.store((r, c), (1.0 - 4.0 * alpha) * u.load((r, c)) + alpha * around);
}

const ROWS: usize = 45;
const COLS: usize = 70;
const ALPHA: f32 = 0.2;

fn main() -> tile::Result<()> {
    let dev = Device::best()?;
    let mut plate: Vec<f32> = (0..ROWS * COLS).map(|i| (i * i % 97) as f32).collect();
    let mut u = dev.upload(&plate, [ROWS, COLS])?;
    let mut next = dev.zeros([ROWS, COLS])?;

    for _ in 0..10 {
        step(&u, &mut next, ALPHA).launch(&dev)?;
        std::mem::swap(&mut u, &mut next);
        plate = reference(&plate);
    }
    for (got, want) in u.to_vec()?.iter().zip(&plate) {
        assert!((got - want).abs() < 1e-3, "got {got}, want {want}");
    }
    Ok(())
}

fn reference(u: &[f32]) -> Vec<f32> {
    let at = |r: usize, c: usize| if r < ROWS && c < COLS { u[r * COLS + c] } else { 0.0 };
    let cell = |r: usize, c: usize| {
        let around =
            at(r.wrapping_sub(1), c) + at(r + 1, c) + at(r, c.wrapping_sub(1)) + at(r, c + 1);
        (1.0 - 4.0 * ALPHA) * at(r, c) + ALPHA * around
    };
    (0..ROWS * COLS).map(|i| cell(i / COLS, i % COLS)).collect()
}
