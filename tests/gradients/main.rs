//! Tests of derived gradients. `tile-fuzz --gradients` covers each operation in random company.

mod interface;
mod models;
mod plans;
mod refusals;
mod rules;

use tile::__rt::gradcheck::Problem;
use tile::prelude::*;
use tile::{Before, Config, Launch, Wrt};

/// Numbers between -1 and 1 that do not repeat.
fn noise(len: usize, seed: usize) -> impl Iterator<Item = f64> {
    (1..=len).map(move |at| ((at * at) as f64 * 0.618_034 + seed as f64 * 1.7 * at as f64).sin())
}

fn cpu() -> Device {
    Device::open("interpreter").unwrap()
}

fn random<T: Float, const R: usize>(shape: [usize; R], seed: usize) -> Array<T, R> {
    let rounded = |value| T::from_low_bits(tile_ir::Constant::float(T::TYPE, value).bits);
    cpu().upload(&Vec::from_iter(noise(shape.iter().product(), seed).map(rounded)), shape).unwrap()
}

#[track_caller]
fn says(error: tile::Error, parts: &[&str]) {
    assert!(parts.iter().all(|part| error.to_string().contains(part)), "{error}");
}

/// Holds a launch's gradients against finite differences in `f64`, and against those in its own types on every
/// device, with several tiles.
#[track_caller]
fn check<C: Config>(launch: Launch<C>, wrt: impl Wrt, tolerance: f64) {
    let problem = Problem::of(launch, wrt).unwrap();
    let wide = problem.widened().unwrap();
    let want = wide.gradients(&cpu(), None).unwrap();
    wide.verify(&want).unwrap();
    assert!(want.gradients.iter().all(|gradient| gradient.iter().any(|&it| it != 0.0)));
    for (seed, dev) in (0..).zip(Device::for_tests().unwrap()) {
        for tiles in [None, Some(seed)] {
            let got =
                problem.gradients(&dev, tiles).unwrap_or_else(|error| panic!("on {dev}: {error}"));
            for (which, (got, want)) in got.gradients.iter().zip(&want.gradients).enumerate() {
                let allowed = tolerance * want.iter().fold(0.0, |most, it| it.abs().max(most));
                for (at, (got, want)) in got.iter().zip(want).enumerate() {
                    let is_close = (got - want).abs() <= allowed;
                    assert!(
                        is_close,
                        "on {dev} with tiles {tiles:?}, element {at} of gradient {which} is {got}, not {want}"
                    );
                }
            }
        }
    }
}
