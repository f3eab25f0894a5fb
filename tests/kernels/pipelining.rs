//! The ring that feeds a loop's `dot` works for any trip count, and on shared memory that was in use.

use tile::prelude::*;

const SIDE: usize = 32;
const SENTINEL: f32 = -7.0;

#[tile::jit]
fn product<K: Dim, const B: usize>(
    a: &Tensor<f16, (B, K)>,
    b: &Tensor<f16, (K, B)>,
    out: &mut Tensor<f32, (B, B)>,
) {
    let mut acc = zeros::<f32, (B, B)>();
    for k in K::tiles::<32>() {
        acc += dot(a.load((.., k)), b.load((k, ..)));
    }
    out.store((.., ..), acc);
}

/// The sums cross warps, so they pass through shared memory before and after the ring uses it.
#[tile::jit]
fn product_between_sums<K: Dim, const B: usize, const L: usize>(
    x: &Tensor<f32, (L,)>,
    a: &Tensor<f16, (B, K)>,
    b: &Tensor<f16, (K, B)>,
    out: &mut Tensor<f32, (B, B)>,
    sums: &mut [f32],
) {
    sums.store(0, x.load(..).sum::<0>());
    let mut acc = zeros::<f32, (B, B)>();
    for k in K::tiles::<32>() {
        acc += dot(a.load((.., k)), b.load((k, ..)));
    }
    sums.store(1, acc.sum::<1>().squeeze::<1>().sum::<0>());
    out.store((.., ..), acc);
}

/// Operands of exactly their size, so that the simulator sees any read past their ends.
fn ones(dev: &Device, depth: usize) -> [Array<f16, 2>; 2] {
    let ones = vec![f16::ONE; SIDE * depth];
    [[SIDE, depth], [depth, SIDE]].map(|shape| dev.upload(&ones, shape).unwrap())
}

/// Checks that a launch writes `want` to all of a matrix, and nothing to the rows around it.
fn check(dev: &Device, want: f32, case: String, launch: impl FnOnce(&mut ViewMut<f32, 2>)) {
    let mut out = dev.upload(&[SENTINEL; (SIDE + 2) * SIDE], [SIDE + 2, SIDE]).unwrap();
    launch(&mut out.slice_mut(1..=SIDE));
    let wanted = [&[SENTINEL; SIDE][..], &[want; SIDE * SIDE], &[SENTINEL; SIDE]].concat();
    assert_eq!(out.to_vec().unwrap(), wanted, "on {dev} with {case}");
}

fn configs() -> impl Iterator<Item = (usize, usize)> {
    [1, 4, 8].into_iter().flat_map(|warps| (1..=5).map(move |stages| (warps, stages)))
}

#[test]
fn any_trip_count_suits_any_number_of_stages() {
    for dev in Device::for_tests().unwrap() {
        for trips in 0..=6 {
            let [a, b] = ones(&dev, 32 * trips);
            for (warps, stages) in configs() {
                let case = format!("{trips} trips, {warps} warps and {stages} stages");
                check(&dev, 32.0 * trips as f32, case, |out| {
                    product(&a, &b, out).warps(warps).stages(stages).launch(&dev).unwrap();
                });
            }
        }
    }
}

#[test]
fn the_ring_reuses_the_scratch_of_a_reduction() {
    for dev in Device::for_tests().unwrap() {
        let ([a, b], x) = (ones(&dev, 128), dev.upload(&[3.0; 1024], [1024]).unwrap());
        for (warps, stages) in configs().filter(|&(_, stages)| stages == 3) {
            let mut sums = dev.upload(&[SENTINEL; 3], [3]).unwrap();
            check(&dev, 128.0, format!("{warps} warps"), |out| {
                let launch = product_between_sums(&x, &a, &b, out, &mut sums);
                launch.warps(warps).stages(stages).launch(&dev).unwrap();
            });
            assert_eq!(sums.to_vec().unwrap(), [3072.0, 131_072.0, SENTINEL], "on {dev}");
        }
    }
}
