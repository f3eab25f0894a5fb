//! Grids that are empty or past CUDA's limits, and offsets past 2^31.

use crate::{add_one, assert_fails, iota, on_each_device};
use tile::__rt::testing::LaunchTesting;
use tile::ErrorKind::Limit;
use tile::prelude::*;

#[tile::jit(grid = x.len().div_ceil(1024))]
fn fill_sevens(x: &mut [u8]) {
    x.store(program_id(0) * 1024 + arange::<1024>(), 7);
}

#[test]
fn program_id_times_block_size_passes_two_to_the_31() {
    on_each_device(|dev| {
        let (guard, len, last) = (4096, (1 << 31) + 1000, 1 << 21);
        let mut x = dev.zeros([guard + len + guard])?;
        fill_sevens(&mut x.slice_mut(guard..guard + len)).launch_part(dev, last - 1..last + 1)?;
        assert_eq!(x.slice(guard + len - 2024..guard + len).to_vec()?, [7; 2024]);
        assert_eq!(x.slice(..guard).to_vec()?, vec![0; guard]);
        assert_eq!(x.slice(guard + len..).to_vec()?, vec![0; guard]);
        Ok(())
    });
}

#[tile::jit]
fn read_row<R: Dim, C: Dim>(x: &Tensor<u8, (R, C)>, out: &mut [u8], row: usize) {
    out.store(arange::<64>(), x.load((row, C::tile::<64>(0))));
}

#[test]
fn row_times_stride_passes_two_to_the_31() {
    on_each_device(|dev| {
        let row = 524_288;
        let (mut x, mut out) = (dev.zeros([row + 1, 4096])?, dev.zeros([64])?);
        x.slice_mut(row..).copy_from(&[9; 4096])?;
        read_row(&x, &mut out, row).launch(dev)?;
        assert_eq!(out.to_vec()?, [9; 64]);

        let mut out = dev.zeros([64])?;
        read_row(&x.strided([2, 64], [1 << 31, 1])?, &mut out, 1).launch(dev)?;
        assert_eq!(out.to_vec()?, [9; 64]);
        Ok(())
    });
}

#[tile::jit(grid = [x, y, z])]
fn mark_last(out: &mut [i64], x: usize, y: usize, z: usize) {
    if program_id(0) == x - 1 && program_id(1) == y - 1 && program_id(2) == z - 1 {
        out.store(0, num_programs(0) * num_programs(1) * num_programs(2));
    }
}

/// The last three programs each write their position and the grid's size.
#[tile::jit(grid = [x, y, z], warps = 4)]
fn report_last(out: &mut [i64], x: usize, y: usize, z: usize) {
    let number = (program_id(2) * y + program_id(1)) * x + program_id(0);
    let slot = x * y * z - 1 - number;
    if slot < 3 {
        for axis in [0, 1, 2] {
            out.store(slot * 6 + axis, program_id(axis));
            out.store(slot * 6 + 3 + axis, num_programs(axis));
        }
    }
}

#[test]
fn programs_know_their_place_on_an_axis_of_any_size() {
    on_each_device(|dev| {
        let large = [[1, 65_536, 1], [1, 1, 65_536], [3, 70_001, 2], [2, 5, 1 << 20], [4, 3, 2]];
        // A GPU runs the whole grid, at about a second for each 2^30 programs.
        let huge = [[(1 << 31) + 1, 1, 1], [1, (1 << 32) + 1, 1], [3, 5, 1 << 40], [1 << 62, 1, 1]];
        for [x, y, z] in large.into_iter().chain(huge) {
            let all = (x * y * z) as u64;
            if dev.is_gpu() && all > 1 << 32 {
                continue;
            }
            let mut out = dev.zeros([18])?;
            report_last(&mut out, x, y, z).launch_part(dev, all - 3..all)?;
            let report = |n: usize| [n % x, n / x % y, n / x / y, x, y, z].map(|it| it as i64);
            let want = [1, 2, 3].map(|back| report(all as usize - back)).concat();
            assert_eq!(out.to_vec()?, want, "{:?}", [x, y, z]);
        }
        Ok(())
    });
}

#[tile::jit(grid = (1usize << 31) + 1, warps = 1)]
fn count_programs(count: &mut [i32]) {
    count.atomic_add(0, 1, Ordering::Relaxed);
}

#[test]
fn a_block_past_the_last_program_does_nothing() -> tile::Result<()> {
    // Two rows of blocks hold an odd number of programs, and the simulator can run the spare one.
    let (dev, all) = (Device::sim(Target::Sm80)?, (1 << 31) + 1);
    let mut count = dev.zeros([1])?;
    count_programs(&mut count).launch_part(&dev, all - 1..all + 1)?;
    assert_eq!(count.to_vec()?, [1]);
    Ok(())
}

#[test]
fn more_than_two_to_the_62_programs_are_refused() {
    on_each_device(|dev| {
        let mut out = dev.zeros([1])?;
        for [x, y, z] in [[(1 << 62) + 1, 1, 1], [1 << 32, 1 << 32, 1], [1 << 40; 3]] {
            assert_fails(mark_last(&mut out, x, y, z).launch(dev), Limit, &["2^62 programs"]);
        }
        Ok(())
    });
}

/// Each program waits for the one before it, and adds 1 to its count.
#[tile::jit(grid = [2, counts.len() / 2], warps = 1)]
fn relay(counts: &mut [i32]) {
    let own = program_id(1) * 2 + program_id(0);
    let mut before = scalar::<i32>(0);
    while own > 0 && before == 0 {
        before = counts.atomic_load(own - 1, Ordering::Acquire);
    }
    counts.atomic_store(own, before + 1, Ordering::Release);
}

#[test]
fn programs_of_a_long_axis_may_wait_for_earlier_ones() {
    on_each_device(|dev| {
        let (len, checked) = (140_000, if dev.is_gpu() { 140_000 } else { 200 });
        let mut counts = dev.zeros([len])?;
        relay(&mut counts).launch_part(dev, 0..checked as u64)?;
        assert!(counts.slice(..checked).to_vec()?.into_iter().eq(1..=checked as i32));
        Ok(())
    });
}

#[tile::autotune(B = [1, 2], warps = [1])]
#[tile::jit]
fn add_index<N: Dim, const B: usize>(x: &mut Tensor<i32, (N,)>) {
    let n = N::program_tile::<B>(2);
    x.store(n, x.load(n) + n.index().cast::<i32>());
}

#[test]
fn a_long_axis_is_tuned_and_replayed() {
    on_each_device(|dev| {
        let len = 66_000;
        let mut x = dev.zeros([len])?;
        add_index(&mut x).prepare(dev)?;
        let config = add_index::Config { B: 1, ..Default::default() };
        dev.capture(|| add_index(&mut x).config(config).launch(dev))?.launch(dev)?;
        assert!(x.to_vec()?.into_iter().eq(0..len as i32));
        Ok(())
    });
}

#[tile::jit(BM = 64, BN = 64, BK = 64)]
fn matmul<M: Dim, N: Dim, K: Dim, const BM: usize, const BN: usize, const BK: usize>(
    a: &Tensor<f16, (M, K)>,
    b: &Tensor<f16, (N, K)>,
    c: &mut Tensor<f16, (M, N)>,
) {
    let (m, n) = (M::program_tile::<BM>(1), N::program_tile::<BN>(0));
    let mut acc = zeros::<f32, (BM, BN)>();
    for k in K::tiles::<BK>() {
        acc += dot(a.load((m, k)), b.load((n, k)).t());
    }
    c.store((m, n), acc.cast());
}

#[test]
fn a_kernel_stays_persistent_up_to_two_to_the_30_programs() -> tile::Result<()> {
    let compile = |m: usize, n: usize| {
        let (a, b, mut c) = (placeholder([m, 64]), placeholder([n, 64]), placeholder([m, n]));
        matmul(&a, &b, &mut c).compile(Target::Sm90).map(|code| code.output().clone())
    };
    for (m, n, persists) in
        [(1 << 23, 64, true), (1 << 21, 1 << 22, false), (1 << 30, 1 << 13, false)]
    {
        let output = compile(m, n)?;
        assert_eq!(output.persistent.is_some(), persists, "{m} x {n}");
        assert!(output.paths.contains(&"TmaLoad"), "{m} x {n}");
    }
    Ok(())
}

#[test]
fn a_product_has_a_long_second_axis_under_each_schedule() {
    on_each_device(|dev| {
        let (m, n, k) = (64 * 65_537, 16, 16);
        let (mut a, mut c) = (dev.zeros([m, k])?, dev.zeros([m, n])?);
        let values = |len| Vec::from_iter((0..len).map(|at| (at * at % 7) as f32 - 3.0));
        let halves = |all: &[f32]| Vec::from_iter(all.iter().copied().map(f16::from_f32));
        let (tail, b) = (values(64 * k), values(n * k));
        let sum = |at: usize| (0..k).map(|l| tail[at / n * k + l] * b[at % n * k + l]).sum();
        let want = halves(&Vec::from_iter((0..64 * n).map(sum)));
        a.slice_mut(m - 64..).copy_from(&halves(&tail))?;
        let b = dev.upload(&halves(&b), [n, k])?;
        // The simulator would take minutes over a persistent block, which runs half of the grid.
        let last = if dev.is_gpu() { tile::Schedule::Turns } else { tile::Schedule::Roles };
        for &schedule in tile::Schedule::ALL.iter().filter(|&&schedule| schedule <= last) {
            c.slice_mut(m - 64..).copy_from(&[f16::NAN; 64 * 16])?;
            matmul(&a, &b, &mut c).schedule(schedule).launch_part(dev, 65_536..65_537)?;
            assert_eq!(c.slice(m - 64..).to_vec()?, want, "{schedule:?}");
        }
        Ok(())
    });
}

#[test]
fn two_to_the_32_programs_are_not_an_empty_grid() {
    on_each_device(|dev| {
        let mut out = dev.zeros([1])?;
        let plan = mark_last(&mut out, 65_536, 256, 256).plan(dev)?;
        assert_eq!((plan.grid, plan.programs), ([65_536, 256, 256], 1 << 32));
        let launch = mark_last(&mut out, 65_536, 256, 256).warps(1);
        launch.launch_part(dev, (1 << 32) - 1..1 << 32)?;
        assert_eq!(out.to_vec()?, [1 << 32]);
        Ok(())
    });
}

#[tile::autotune(B = [32, 64])]
#[tile::jit]
fn negate<N: Dim, const B: usize>(x: &mut Tensor<i32, (N,)>) {
    let n = N::program_tile::<B>(0);
    x.store(n, -x.load(n));
}

#[test]
fn an_empty_grid_does_nothing_and_teaches_the_tuner_nothing() {
    on_each_device(|dev| {
        let (x, mut y, mut empty) = (iota(dev, [32])?, dev.zeros([32])?, dev.zeros([0])?);
        add_one(&x, &mut y).launch(dev)?;
        add_one(&x, &mut empty).launch(dev)?;
        assert_eq!(add_one(&x, &mut empty).plan(dev)?.programs, 0);
        assert_eq!(empty.to_vec()?, [0; 0]);
        let mut out = dev.zeros([1])?;
        mark_last(&mut out, 4, 0, 1).launch(dev)?;
        assert_eq!(out.to_vec()?, [0]);

        negate(&mut empty).launch(dev)?;
        let untuned = dev.capture(|| negate(&mut y).launch(dev));
        assert_fails(untuned, tile::ErrorKind::Capture, &["not been tuned"]);
        negate(&mut y).launch(dev)?;
        negate(&mut empty).launch(dev)?;
        assert_eq!(y.to_vec()?, Vec::from_iter((1..33).map(|i| -i)));

        // An empty input still leaves work to do.
        add_one(&empty, &mut y).launch(dev)?;
        assert_eq!(y.to_vec()?, [1; 32]);
        Ok(())
    });
}
