//! What the examples from language models share: their command line, their data and their check.
//!
//! Each runs at a small, ragged size on every device for tests. With `--full` it runs on the best
//! device, at the size of a model of 7 billion parameters.

// No example needs all of it.
#![allow(dead_code)]

use rayon::prelude::*;
use tile::prelude::*;

/// Runs an example at the size that the command line asks for.
pub fn run<S: Copy + std::fmt::Debug>(
    small: S,
    full: S,
    example: impl Fn(&Device, S) -> tile::Result<()>,
) -> tile::Result<()> {
    let is_full = std::env::args().any(|arg| arg == "--full");
    let (size, devices) =
        if is_full { (full, vec![Device::best()?]) } else { (small, Device::for_tests()?) };
    for dev in devices {
        example(&dev, size)?;
        println!("{} is right on {dev} at {size:?}", env!("CARGO_CRATE_NAME"));
    }
    Ok(())
}

/// Values made from 32 random bits each.
pub fn random_with<T: Send>(len: usize, seed: u64, make: impl Fn(u32) -> T + Sync) -> Vec<T> {
    let mix = |x: u64| (x ^ x >> 31).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let bits = |index: usize| (mix(mix(mix(seed << 40 | index as u64))) >> 32) as u32;
    (0..len).into_par_iter().map(|index| make(bits(index))).collect()
}

/// Uniform numbers of mean 0 and variance 1.
pub fn random(len: usize, seed: u64) -> Vec<bf16> {
    random_with(len, seed, |bits| bf16::from_f32(bits as i32 as f32 / i32::MIN as f32 * 1.732))
}

/// Reads a matrix a row at a time.
pub fn rows_of<T: Copy + Into<f64> + Sync>(
    matrix: &[T],
    width: usize,
) -> impl Fn(usize) -> Vec<f64> + Sync + Copy {
    move |row| matrix[row * width..][..width].iter().map(|&x| x.into()).collect()
}

/// All of a few rows; of many, the last and some 200 at an odd step, which meets every position
/// within a tile.
pub fn sample(rows: usize) -> Vec<usize> {
    (0..rows - 1).step_by((rows / 200) | 1).chain([rows - 1]).collect()
}

/// Panics unless all of `got` is finite, and these rows of it are as near to `want` as bf16 allows.
pub fn assert_rows(
    name: &str,
    (got, width): (&[bf16], usize),
    rows: &[usize],
    want: impl Fn(usize) -> Vec<f64> + Sync,
) {
    assert!(got.par_iter().all(|x| x.is_finite()), "{name} is not finite");
    let wanted: Vec<Vec<f64>> = rows.par_iter().map(|&row| want(row)).collect();
    let squares: f64 = wanted.iter().flatten().map(|x| x * x).sum();
    let typical = (squares / (rows.len() * width) as f64).sqrt();
    for (&row, want) in rows.iter().zip(wanted) {
        assert_eq!(want.len(), width);
        let typical = typical.max((want.iter().map(|x| x * x).sum::<f64>() / width as f64).sqrt());
        for (col, (got, want)) in rows_of(got, width)(row).into_iter().zip(want).enumerate() {
            let is_near = (got - want).abs() <= 2.5e-2 * (want.abs() + typical);
            assert!(is_near, "{name}[{row}, {col}] is {got}, not {want}");
        }
    }
}
