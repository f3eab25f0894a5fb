//! The algorithms and the array operations, against plain Rust.

mod arrays;
mod beyond_32_bits;
mod folds;
mod irregular;
mod selection;
mod signals;
mod sorting;

use std::fmt::Debug;
use tile::prelude::*;
use tile::{ErrorKind, Result};

/// Runs a check on each device.
fn everywhere(check: impl Fn(&Device) -> Result<()>) {
    for dev in Device::for_tests().unwrap() {
        // No kernel here but the products differs between the simulated cards.
        if dev.name() != "sim:sm_80" || std::env::var_os("TILE_DEVICE").is_some() {
            // The harness shows this only for a failure.
            println!("on {dev}");
            check(&dev).unwrap();
        }
    }
}

/// Lengths 0 and 1, and one of a few tiles. A GPU also gets one that fills it many times over.
fn lengths(dev: &Device, few_tiles: usize) -> Vec<usize> {
    [0, 1, few_tiles].into_iter().chain(dev.is_gpu().then_some(9_000_001)).collect()
}

/// A value for each position, from 32 bits with no simple pattern.
fn noise<T>(len: usize, value: impl Fn(u32) -> T) -> Vec<T> {
    let mix = |x: u64| (x ^ x >> 29).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    (1..=len as u64)
        .map(|i| value((mix(i.wrapping_mul(0x9E37_79B9_7F4A_7C15)) >> 32) as u32))
        .collect()
}

fn up<T: Elem>(dev: &Device, data: &[T]) -> Array<T, 1> {
    dev.upload(data, [data.len()]).unwrap()
}

/// What `write` leaves in an array of this shape, which holds `stale` before.
fn output<T: Elem, const R: usize>(
    dev: &Device,
    (stale, shape): (T, [usize; R]),
    write: impl FnOnce(&mut Array<T, R>) -> Result<()>,
) -> Result<Vec<T>> {
    let mut out = dev.upload(&vec![stale; shape.iter().product()], shape)?;
    write(&mut out).and_then(|()| out.to_vec())
}

/// Equality that takes NaN as equal to NaN, tells the zeros apart, and names the first difference.
#[track_caller]
fn assert_same<T: Debug + PartialEq>(got: &[T], want: &[T]) {
    assert_eq!(got.len(), want.len());
    let differ = |(a, b): (&T, &T)| format!("{a:?}") != format!("{b:?}");
    if let Some(at) = got.iter().zip(want).position(differ) {
        panic!("element {at} of {} is {:?}, not {:?}", got.len(), got[at], want[at]);
    }
}

#[track_caller]
fn assert_fails<T: Debug>(result: Result<T>, kind: ErrorKind, parts: &[&str]) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(parts.iter().all(|part| error.to_string().contains(part)), "{error}");
}
