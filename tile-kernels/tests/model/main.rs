//! The model kernels against plain `f64` on the host, on every device for tests.

mod attention;
mod elements;
mod hard_attention;
mod hard_rows;
mod layers;
mod products;
mod rows;
mod serving;
mod targets;

use tile::prelude::*;

/// Numbers from -2 to 2 that `bf16` holds exactly.
fn random(len: usize, seed: u64) -> Vec<f64> {
    let mix = |x: u64| (x ^ x >> 31).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (0..len as u64).map(|at| (mix(mix(seed << 40 | at)) >> 56) as f64 / 64.0 - 2.0).collect()
}

trait Real: Float + Into<f64> {
    const TOLERANCE: f64;
    /// The greatest finite value.
    const GREATEST: f64;
    fn of(x: f64) -> Self;
}

impl Real for f64 {
    const TOLERANCE: f64 = 1e-12;
    const GREATEST: f64 = f64::MAX;
    fn of(x: f64) -> f64 {
        x
    }
}

impl Real for f16 {
    const TOLERANCE: f64 = 2e-3;
    const GREATEST: f64 = f16::MAX.to_f64_const();
    fn of(x: f64) -> f16 {
        f16::from_f64(x)
    }
}

impl Real for f32 {
    const TOLERANCE: f64 = 2e-5;
    const GREATEST: f64 = f32::MAX as f64;
    fn of(x: f64) -> f32 {
        x as f32
    }
}

impl Real for bf16 {
    const TOLERANCE: f64 = 1.2e-2;
    const GREATEST: f64 = bf16::MAX.to_f64_const();
    fn of(x: f64) -> bf16 {
        bf16::from_f64(x)
    }
}

/// The nearest finite values that `T` holds.
fn rounded<T: Real>(values: impl IntoIterator<Item = f64>) -> Vec<f64> {
    values.into_iter().map(|x| T::of(x.clamp(-T::GREATEST, T::GREATEST)).into()).collect()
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
    let top = row.iter().copied().fold(f64::MIN, f64::max);
    let total: f64 = row.iter().map(|x| (x - top).exp()).sum();
    row.iter().map(|x| (x - top).exp() / total).collect()
}

/// As [`assert_near`] for one row on the host, whose values may be too large to square.
#[track_caller]
fn assert_row_near<T: Real>(case: &str, got: &[T], want: &[f64]) {
    assert_eq!(got.len(), want.len());
    let typical: f64 = want.iter().map(|x| x.abs() / want.len() as f64).sum();
    // Subnormal halves have few bits.
    let floor = if T::GREATEST < 1e5 { 1e-7 } else { 0.0 };
    for (at, (&value, want)) in got.iter().zip(want).enumerate() {
        let value: f64 = value.into();
        let allowed = T::TOLERANCE * want.abs() + T::TOLERANCE * typical + floor;
        let name = std::any::type_name::<T>();
        assert!((value - want).abs() <= allowed, "{case}, {name}: {at} is {value:e}, not {want:e}");
    }
}

fn devices() -> Vec<Device> {
    Device::for_tests().unwrap()
}
