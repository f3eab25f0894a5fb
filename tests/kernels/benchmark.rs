//! The benchmark's kernels at small sizes: right on every device, and frugal with memory.

use crate::bench::check::Case;
use crate::bench::kernels::{attention, matmul};
use crate::bench::library::ALGORITHMS;
use crate::bench::workloads::*;
use tile::prelude::*;
use tile::sim::Counters;

/// Tuning would compile the whole space, so the default configuration is pinned. The CPU compiles
/// little, and tunes to show that the candidates agree.
pub fn check<W: Workload>(work: W) {
    let (cpu, case) = (Device::cpu().unwrap(), Case::new(work));
    case.work.call(&mut case.upload(&cpu).unwrap(), |launch| launch.prepare(&cpu)).unwrap();
    let work = case.work;
    check_with(work, W::Config::default());
}

pub fn check_with<W: Workload>(work: W, config: W::Config) {
    let case = Case::new(work);
    for dev in Device::for_tests().unwrap() {
        let mut arrays = case.upload(&dev).unwrap();
        case.work.launch(&dev, &mut arrays, config).unwrap();
        case.check(&arrays, true).unwrap_or_else(|error| panic!("on {dev} with {config}: {error}"));
    }
}

#[test]
fn elementwise_kernels_are_right() {
    for len in [4096, 2051] {
        check(Negate(len));
        check(Saxpy(len));
        check(Swiglu(len));
    }
}

#[test]
fn row_kernels_are_right() {
    for shape in [[3, 4096], [5, 781], [2, 5120]] {
        check(Softmax(shape));
        check(LayerNorm(shape));
    }
}

#[test]
fn grid_kernels_are_right() {
    for shape in [[128, 64], [67, 131], [9, 1024]] {
        check(Transpose(shape));
        check(HeatStep(shape));
    }
}

#[test]
fn matmul_is_right() {
    check(Matmul { m: 130, n: 72, k: 136 });
    check(Matmul { m: 33, n: 131, k: 45 });
    let wide = matmul::Config { BN: 256, BK: 64, stages: 2, ..Default::default() };
    check_with(Matmul { m: 32, n: 256, k: 192 }, wide);
}

#[test]
fn attention_is_right() {
    for causal in [false, true] {
        check(Attention { heads: 2, len: 75, depth: 64, causal });
    }
    let tall = attention::Config { BM: 128, BN: 64, warps: 8, ..Default::default() };
    check_with(Attention { heads: 1, len: 144, depth: 128, causal: true }, tall);
}

#[test]
fn the_algorithms_are_right_in_a_graph_and_their_checks_can_fail() {
    // The library's own tests cover the simulators.
    let dev = Device::best().unwrap();
    for algorithm in ALGORITHMS {
        let (mut call, name) = ((algorithm.upload)(&dev, 9000).unwrap(), algorithm.name);
        assert!(call.check().is_err(), "{name} is right before it runs");
        let graph = dev.capture(|| (0..2).try_for_each(|_| call.run(&dev))).unwrap();
        (0..2).for_each(|_| graph.launch(&dev).unwrap());
        call.check().unwrap_or_else(|error| panic!("{name} on {dev}: {error}"));
    }
}

#[test]
fn the_check_finds_one_wrong_or_unwritten_element() {
    // Long enough that a kernel makes the data.
    let (dev, case) = (Device::cpu().unwrap(), Case::new(Negate(150_000)));
    let mut arrays = case.upload(&dev).unwrap();
    assert!(case.check(&arrays, false).unwrap_err().to_string().contains("NaN"));
    case.work.call(&mut arrays, |launch| launch.warps(4).launch(&dev)).unwrap();
    case.check(&arrays, true).unwrap();
    arrays.output.slice_mut(140_007..140_008).copy_from(&[9.0]).unwrap();
    assert!(case.check(&arrays, true).unwrap_err().to_string().contains("is 9, not"));
}

/// What the simulators count for the default configuration.
fn counters<W: Workload>(work: W) -> [Counters; 2] {
    let case = Case::new(work);
    [Target::Sm80, Target::Sm90].map(|target| {
        let dev = Device::sim(target).unwrap();
        let mut arrays = case.upload(&dev).unwrap();
        let config = W::Config::default();
        case.work.call(&mut arrays, |launch| launch.config(config).simulate(&dev)).unwrap()
    })
}

#[track_caller]
fn assert_frugal<W: Workload>(work: W) {
    let (amount, [rows, width]) = (work.amount() as u64, work.output_shape());
    for counters in counters(work) {
        assert!(counters.is_fully_coalesced(), "{counters}");
        assert!(counters.is_conflict_free(), "{counters}");
        let total = &counters.total;
        assert_eq!(total.global_loads.narrowest_bytes(), Some(16), "{counters}");
        assert_eq!(total.global_stores.bytes, (rows * width * size_of::<W::Elem>()) as u64);
        let done = if W::IS_COMPUTE_BOUND { total.tensor_flops } else { total.global_bytes() };
        assert_eq!(done, amount, "{counters}");
    }
}

#[test]
fn memory_bound_kernels_are_coalesced_and_free_of_conflicts() {
    assert_frugal(Negate(4096));
    assert_frugal(Saxpy(4096));
    assert_frugal(Swiglu(4096));
    assert_frugal(Softmax([2, 4096]));
    assert_frugal(LayerNorm([1, 4096]));
    assert_frugal(Transpose([128, 64]));
}

#[test]
fn tensor_core_kernels_are_coalesced_and_free_of_conflicts() {
    assert_frugal(Matmul { m: 128, n: 128, k: 128 });
    assert_frugal(Attention { heads: 1, len: 64, depth: 128, causal: false });
}

/// The neighbours to the left and right are misaligned, so those two loads go element by element.
#[test]
fn the_stencil_is_coalesced_but_for_its_shifted_loads() {
    for counters in counters(HeatStep([8, 1024])) {
        let total = &counters.total;
        assert!(total.global_stores.is_fully_coalesced(), "{counters}");
        assert!(total.global_loads.sector_use() > 0.55, "{counters}");
        assert!(counters.is_conflict_free(), "{counters}");
    }
}
