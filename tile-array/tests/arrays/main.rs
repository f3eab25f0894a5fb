//! Tests of the array layer, on the CPU, the simulators and the GPU.
#![allow(clippy::reversed_empty_ranges, reason = "a negative bound counts from the end")]

mod bad_input;
mod custom;
mod fusion;
mod numerics;
mod operations;
mod random;
mod steps;
mod transforms;

use tile::Device;
use tile::prelude::Elem;
use tile_array::{Array, Tree, grad};

type Doubles = Array<f64>;

fn cpu() -> Device {
    Device::cpu().unwrap()
}

fn devices() -> Vec<Device> {
    Device::for_tests().unwrap()
}

/// Stored numbers between -1 and 1 that do not repeat.
fn noise(dev: &Device, shape: &[usize], seed: u64) -> Doubles {
    let mut rng = fastrand::Rng::with_seed(seed);
    let values = Vec::from_iter((0..shape.iter().product()).map(|_| 2.0 * rng.f64() - 1.0));
    Array::from_slice(dev, &values, shape)
}

#[track_caller]
fn values<T: Elem>(x: &Array<T>) -> Vec<f64> {
    x.cast::<f64>().to_vec().unwrap()
}

#[track_caller]
fn assert_close(got: &[f64], want: &[f64], tolerance: f64) {
    assert_eq!(got.len(), want.len());
    let allowed = tolerance
        * want.iter().filter(|it| it.is_finite()).fold(1e-3, |most, it| it.abs().max(most));
    for (at, (got, want)) in got.iter().zip(want).enumerate() {
        assert!(
            got == want || got.is_nan() && want.is_nan() || (got - want).abs() <= allowed,
            "element {at} is {got}, not {want}"
        );
    }
}

#[track_caller]
fn assert_alike<T: Elem>(got: &Array<T>, want: &Array<T>, tolerance: f64) {
    assert_close(&values(got), &values(want), tolerance);
    assert_eq!(got.shape(), want.shape());
}

#[track_caller]
fn kernels<T: Elem>(x: &Array<T>) -> usize {
    x.explain().unwrap().split(' ').next().unwrap().parse().unwrap()
}

#[track_caller]
fn says<T: std::fmt::Debug>(result: tile::Result<T>, parts: &[&str]) {
    let error = result.unwrap_err().to_string();
    assert!(parts.iter().all(|part| error.contains(part)), "{error}");
}

/// Holds the gradient of a weighted sum of `f` against a finite difference along a random direction, for each input.
#[track_caller]
fn check_gradient<const N: usize>(f: impl Fn(&[Doubles; N]) -> Doubles, at: &[Doubles; N])
where
    [Doubles; N]: Tree,
{
    const STEP: f64 = 1e-6;
    let dev = at[0].device().unwrap();
    let weights = noise(dev, f(at).shape(), 99);
    let loss = |x: &[Doubles; N]| (f(x) * &weights).sum();
    for (which, gradient) in grad(loss)(at).iter().enumerate() {
        assert_eq!(gradient.shape(), at[which].shape(), "{gradient:?}");
        let direction = noise(dev, gradient.shape(), 7);
        let [above, below] = [STEP, -STEP].map(|by| {
            let mut moved = at.clone();
            moved[which] = (&at[which] + &direction * by).eval().unwrap().clone();
            loss(&moved).item().unwrap()
        });
        let terms = values(&(gradient * &direction));
        let (got, want) = (terms.iter().sum::<f64>(), (above - below) / (2.0 * STEP));
        let allowed =
            1e-5 * terms.iter().map(|it| it.abs()).sum::<f64>() + 1e-7 * (1.0 + above.abs());
        assert!(
            (got - want).abs() <= allowed,
            "input {which} has the slope {got}, and differences give {want}"
        );
    }
}
