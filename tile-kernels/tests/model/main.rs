//! The model kernels against plain `f64` on the host, on every device for tests.

mod attention;
mod elements;
mod products;
mod rows;

use tile::prelude::*;

/// Numbers from -2 to 2 that `bf16` holds exactly.
fn random(len: usize, seed: u64) -> Vec<f64> {
    let mix = |x: u64| (x ^ x >> 31).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (0..len as u64).map(|at| (mix(mix(seed << 40 | at)) >> 56) as f64 / 64.0 - 2.0).collect()
}

trait Real: Float + Into<f64> {
    const TOLERANCE: f64;
    fn of(x: f64) -> Self;
}

impl Real for f32 {
    const TOLERANCE: f64 = 2e-5;
    fn of(x: f64) -> f32 {
        x as f32
    }
}

impl Real for bf16 {
    const TOLERANCE: f64 = 1.2e-2;
    fn of(x: f64) -> bf16 {
        bf16::from_f64(x)
    }
}

fn upload<T: Real, const R: usize>(dev: &Device, data: &[f64], shape: [usize; R]) -> Array<T, R> {
    dev.upload(&Vec::from_iter(data.iter().map(|&x| T::of(x))), shape).unwrap()
}

/// An output that shows any element which a kernel leaves out.
fn poisoned<T: Real, const R: usize>(dev: &Device, shape: [usize; R]) -> Array<T, R> {
    upload(dev, &vec![f64::NAN; shape.iter().product()], shape)
}

/// An element may be off by a share of its own size and of the typical one.
#[track_caller]
fn assert_near<T: Real, const R: usize>(got: &Array<T, R>, want: &[f64]) {
    assert_eq!(got.len(), want.len());
    let typical = (want.iter().map(|x| x * x).sum::<f64>() / want.len() as f64).sqrt();
    for (at, (value, want)) in got.to_vec().unwrap().into_iter().zip(want).enumerate() {
        let value: f64 = value.into();
        let is_near = (value - want).abs() <= T::TOLERANCE * (want.abs() + typical);
        assert!(is_near, "element {at} of {got:?} is {value}, not {want}");
    }
}

fn softmax_of(row: &[f64]) -> Vec<f64> {
    let total: f64 = row.iter().map(|x| x.exp()).sum();
    row.iter().map(|x| x.exp() / total).collect()
}

fn devices() -> Vec<Device> {
    Device::for_tests().unwrap()
}
