//! The host side, on every device: arrays, launches, tuning, streams, graphs and debugging.

mod agreement;
mod allocation;
mod arguments;
mod bad_input;
mod bare;
mod borrowing;
mod cache;
mod checking;
mod child;
mod configs;
mod display;
mod graphs;
mod grids;
#[cfg(feature = "ndarray")]
mod host_arrays;
mod layers;
mod lists;
mod memory;
mod printing;
mod process;
mod profiling;
#[cfg(feature = "nccl")]
mod ranks;
mod reports;
mod rounding;
mod shipping;
mod slices;
mod streams;
mod sweeps;
mod tuning;
mod verdicts;
mod views;
mod workspace;

use std::fmt::Debug;
use std::io::Write;
use tile::prelude::*;
use tile::{ErrorKind, Result};

/// Runs a test on each device, and says on which one it failed.
fn on_each_device(test: impl Fn(&Device) -> Result<()>) {
    for dev in Device::for_tests().unwrap() {
        println!("on {dev}");
        test(&dev).unwrap();
    }
}

/// Says so past the harness, which would hide what `eprintln!` says.
fn skip(what: &str, why: &str) {
    std::io::stderr().write_all(format!("Skipped {what}: {why}\n").as_bytes()).unwrap();
}

/// Asserts that something failed, with an error of this kind that says all of these things.
#[track_caller]
fn assert_fails<T: Debug>(result: Result<T>, kind: ErrorKind, parts: &[&str]) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert_says(&error.to_string(), parts);
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no `{part}` in:\n{text}");
    }
}

/// An array of 0, 1, 2 and so on.
fn iota<const R: usize>(dev: &Device, shape: [usize; R]) -> Result<Array<i32, R>> {
    dev.upload(&Vec::from_iter(0..shape.iter().product::<usize>() as i32), shape)
}

/// A device that is not this one.
fn another(dev: &Device) -> Result<Device> {
    if dev.target().is_some() { Device::cpu() } else { Device::sim(Target::Sm80) }
}

#[tile::jit(B = 256, grid = y.len().div_ceil(B))]
fn add_one<const B: usize>(x: &[i32], y: &mut [i32]) {
    let i = program_id(0) * B + arange::<B>();
    y.store(i, x.load(i) + 1);
}

#[tile::jit(BR = 8, BC = 16)]
fn copy<T: Elem, R: Dim, C: Dim, const BR: usize, const BC: usize>(
    x: &Tensor<T, (R, C)>,
    y: &mut Tensor<T, (R, C)>,
) {
    let at = (R::program_tile::<BR>(0), C::program_tile::<BC>(1));
    y.store(at, x.load(at));
}
