//! The autotuner and sweeps.

use crate::{assert_fails, assert_says, iota, on_each_device};
use std::sync::Barrier;
use tile::ErrorKind::{Argument, Kernel, Limit};
use tile::prelude::*;

#[tile::autotune(B = [32, 64, 128], key = [x.len()])]
#[tile::jit(grid = x.len().div_ceil(B))]
fn double<const B: usize>(x: &mut [i32]) {
    let i = program_id(0) * B + arange::<B>();
    x.store(i, x.load(i) * 2);
}

#[test]
fn an_update_in_place_is_applied_once() {
    on_each_device(|dev| {
        let mut x = iota(dev, [103])?;
        for factor in [2, 4] {
            double(&mut x.slice_mut(1..101)).launch(dev)?;
            let want = (0..103).map(|i| if i <= 100 { i * factor } else { i });
            assert_eq!(x.to_vec()?, Vec::from_iter(want));
        }
        Ok(())
    });
}

#[tile::autotune(B = [16, 32, 64], warps = [1, 4, 8])]
#[tile::jit(grid = x.len().div_ceil(B))]
fn total<const B: usize>(x: &[i32], cell: &mut [i32]) {
    let part = x.load(program_id(0) * B + arange::<B>()).sum::<0>();
    cell.atomic_add(0, part, Ordering::Relaxed);
}

#[test]
fn trials_do_not_pile_up_in_an_accumulator() {
    on_each_device(|dev| {
        let mut cell = dev.upload(&[5], [1])?;
        total(&iota(dev, [121])?, &mut cell).launch(dev)?;
        assert_eq!(cell.to_vec()?, [7265]);
        Ok(())
    });
}

#[tile::autotune(BR = [2, 4])]
#[tile::jit]
fn bump<R: Dim, C: Dim, const BR: usize>(x: &mut Tensor<i32, (R, C)>) {
    let at = (R::program_tile::<BR>(0), C::whole::<8>());
    x.store(at, x.load(at) + 1);
}

#[test]
fn threads_tune_the_interleaved_halves_of_one_array() {
    on_each_device(|dev| {
        let (mut x, start) = (iota(dev, [5, 12])?, Barrier::new(3));
        let (left, rest) = x.split_at_mut(1, 4);
        let (middle, right) = rest.split_at_mut(1, 4);
        std::thread::scope(|scope| {
            for mut part in [left, middle.flip_mut(0), right] {
                let start = &start;
                scope.spawn(move || {
                    let stream = dev.stream().unwrap();
                    start.wait();
                    bump(&mut part).launch(&stream).unwrap();
                });
            }
        });
        assert_eq!(x.to_vec()?, Vec::from_iter(1..61));
        Ok(())
    });
}

/// The ring of a stage holds 32 KiB.
#[tile::autotune(stages = [1, 4, 2, 5], warps = [8], keep = stages >= least, key = [least])]
#[tile::jit]
fn product<K: Dim>(
    a: &Tensor<f16, shape![128, K]>,
    b: &Tensor<f16, shape![K, 128]>,
    c: &mut Tensor<f32, shape![128, 128]>,
    least: usize,
) {
    let mut acc = zeros::<f32, shape![128, 128]>();
    for k in K::tiles::<64>() {
        acc += dot(a.load((.., k)), b.load((k, ..)));
    }
    c.store((.., ..), acc + least as f32);
}

#[test]
fn a_configuration_with_too_much_shared_memory_is_skipped() -> tile::Result<()> {
    let dev = Device::sim(Target::Sm86)?;
    let ones = vec![f16::ONE; 128 * 64];
    let (a, b) = (dev.upload(&ones, [128, 64])?, dev.upload(&ones, [64, 128])?);
    let mut c = dev.zeros([128, 128])?;

    let parts = ["stages=4: ", "stages=5: ", "bytes of shared memory", "101376"];
    for _ in 0..2 {
        assert_fails(product(&a, &b, &mut c, 3).launch(&dev), Limit, &parts);
    }
    assert_eq!(c.to_vec()?, vec![0.0; 128 * 128]);

    let sweep = product(&a, &b, &mut c, 0).sweep(&dev)?;
    let skipped = Vec::from_iter(sweep.rows().iter().map(|row| row.skipped.is_some()));
    assert_eq!(skipped, [false, true, false, true], "{sweep}");
    assert_eq!(product(&a, &b, &mut c, 2).prepare(&dev)?.stages, 2);
    product(&a, &b, &mut c, 2).launch(&dev)?;
    assert_eq!(c.to_vec()?, vec![66.0; 128 * 128]);
    Ok(())
}

/// It has no key, so one winner cannot serve every length.
#[tile::autotune(B = [4, 8, 16, 1 << 24, 64], keep = B != 8, compare = false)]
#[tile::jit]
fn fill_with_side<N: Dim, const B: usize>(x: &mut Tensor<i32, (N,)>) {
    assert!(B != 16, "16 will not do");
    x.store(N::whole::<B>(), B as i32);
}

#[test]
fn a_winner_is_not_used_where_it_cannot_run() {
    on_each_device(|dev| {
        let mut x = dev.zeros([100])?;
        fill_with_side(&mut x.slice_mut(..3)).launch(dev)?;
        fill_with_side(&mut x.slice_mut(..7)).launch(dev)?;
        assert_eq!(x.slice(..8).to_vec()?, [64, 64, 64, 64, 64, 64, 64, 0]);

        let parts = ["B=4 warps=4 stages=3: ", "`N` is 100", "16 will not do", "B=16777216"];
        assert_fails(fill_with_side(&mut x).launch(dev), Kernel, &parts);
        assert_eq!(x.slice(7..).to_vec()?, [0; 93]);
        Ok(())
    });
}

#[test]
fn a_sweep_reports_every_configuration_and_changes_nothing() {
    on_each_device(|dev| {
        let mut x = dev.zeros([4])?;
        let sweep = fill_with_side(&mut x).sweep(dev)?;
        assert_eq!(x.to_vec()?, [0; 4]);
        let rows =
            Vec::from_iter(sweep.rows().iter().map(|row| (row.config.B, row.skipped.is_some())));
        assert_eq!(rows, [(4, false), (8, true), (16, true), (1 << 24, true), (64, false)]);
        for row in sweep.rows().iter().filter(|row| row.skipped.is_none()) {
            assert_eq!(row.time.is_some(), !dev.is_sim());
            assert_eq!(row.registers.is_some_and(|registers| registers > 0), dev.is_gpu());
            assert_eq!(row.spill_bytes, dev.is_gpu().then_some(0));
            assert_eq!(row.shared_bytes.is_some(), dev.target().is_some());
        }
        assert_eq!(sweep.best().is_some(), !dev.is_sim());
        assert_says(&sweep.to_string(), &[&dev.name(), "`keep` rejects it", "16 will not do"]);

        let rejected = fill_with_side::Config { B: 8, ..Default::default() };
        let pinned = fill_with_side(&mut x).config(rejected).sweep(dev)?;
        assert!(matches!(pinned.rows(), [row] if row.skipped.is_none()), "{pinned}");
        Ok(())
    });
}

#[tile::autotune(VALUE = [1, 2, 3], keep = VALUE == wanted)]
#[tile::jit]
fn store_choice<const VALUE: usize>(out: &mut [i64], wanted: usize) {
    out.store(0, VALUE as i64 + 10 * wanted);
}

#[test]
fn keep_decides_for_every_launch_and_for_compile() {
    on_each_device(|dev| {
        let mut out = dev.zeros([1])?;
        for wanted in [3, 2, 3] {
            store_choice(&mut out, wanted).launch(dev)?;
            assert_eq!(out.to_vec()?, [11 * wanted as i64]);
        }
        assert_fails(store_choice(&mut out, 9).launch(dev), Argument, &["`keep` rejects every"]);
        Ok(())
    });
    let kernel = store_choice(&mut placeholder([1]), 2).compile(Target::Sm80).unwrap();
    assert_says(&kernel.explain().to_string(), &["VALUE=2"]);
}

/// A grid of no programs would be the fastest of all.
#[tile::autotune(B = [4, 64])]
#[tile::jit(grid = x.len() / B)]
fn rounds_down<const B: usize>(x: &mut [i32]) {
    x.store(program_id(0) * B + arange::<B>(), 1);
}

#[test]
fn a_configuration_that_would_do_nothing_never_wins() {
    on_each_device(|dev| {
        let mut x = dev.zeros([32])?;
        rounds_down(&mut x).launch(dev)?;
        assert_eq!(x.to_vec()?, [1; 32]);
        Ok(())
    });
}

#[tile::autotune(B = [16, 512], key = [x.len()])]
#[tile::jit(grid = 1, warps = 4, splits = 1)]
fn row_sums<const B: usize>(x: &[i32], out: &mut [i32]) {
    let (rows, mut sums) = (arange::<128>(), zeros::<i32, shape![128, B]>());
    for start in (0..x.len() / 128).step_by(B) {
        sums += x.load(rows.col() * 512 + start + arange::<B>().row());
    }
    out.store(rows, sums.sum::<1>().squeeze::<1>());
}

#[tile::autotune(BN = [32, 64], key = [K])]
#[tile::jit(grid = 1)]
fn gram<K: Dim, const BN: usize>(
    x: &Tensor<f16, shape![64, K]>,
    out: &mut Tensor<f32, shape![64, 64]>,
) {
    let mut sum = zeros::<f32, shape![64, 64]>();
    for k in K::tiles::<BN>() {
        sum += dot(x.load((.., k)), x.load((.., k)).t());
    }
    out.store((.., ..), sum);
}

#[tile::autotune(BK = [32, 64], key = [M, K])]
#[tile::jit]
fn tall<M: Dim, K: Dim, const BK: usize>(
    x: &Tensor<f16, (M, K)>,
    out: &mut Tensor<f32, shape![M, 64]>,
) {
    let (m, mut sum) = (M::program_tile::<64>(0), zeros::<f32, shape![64, 64]>());
    for k in K::tiles::<BK>() {
        sum += dot(x.load((m, k)), x.load((m, k)).t());
    }
    out.store((m, ..), sum);
}

#[test]
fn a_gpu_tunes_again_within_a_bucket_only_when_several_sizes_grow() {
    let Some(dev) = Device::for_tests().unwrap().into_iter().find(|dev| dev.is_gpu()) else {
        return println!("skipped: there is no GPU");
    };
    let printed = crate::child::in_child(&[("TILE_LOG", "1"), ("TILE_CACHE_MB", "0")], || {
        for (m, k) in [(576, 576), (768, 576), (576, 768), (768, 768), (768, 704)] {
            tall(&dev.zeros([m, k])?, &mut dev.zeros([m, 64])?).launch(&dev)?;
            eprintln!("ran {m} by {k}");
        }
        Ok(())
    });
    let Some(text) = printed else { return };
    let tunings = text.split("ran ").map(|part| part.matches("tuned `tall`").count());
    assert_eq!(Vec::from_iter(tunings), [1, 0, 0, 1, 0, 0], "{text}");
}

#[test]
fn a_gpu_drops_what_would_spill_and_tunes_apart_rows_that_straddle_lines() {
    for (side, spills) in [(16, false), (512, true)] {
        let (x, mut sums) = (placeholder([128 * 512]), placeholder([128]));
        let launch =
            row_sums(&x, &mut sums).config(row_sums::Config { B: side, ..Default::default() });
        assert_eq!(launch.compile(Target::Sm90).unwrap().output().spills_badly, spills);
    }
    let Some(dev) = Device::for_tests().unwrap().into_iter().find(|dev| dev.is_gpu()) else {
        return println!("skipped: there is no GPU");
    };
    let printed = crate::child::in_child(&[("TILE_LOG", "1"), ("TILE_CACHE_MB", "0")], || {
        let mut sums = dev.zeros([128])?;
        row_sums(&dev.upload(&[1; 128 * 512], [128 * 512])?, &mut sums).launch(&dev)?;
        assert_eq!(sums.to_vec()?, [512; 128]);
        for len in [512, 448, 496, 464] {
            gram(&dev.zeros([64, len])?, &mut dev.zeros([64, 64])?).launch(&dev)?;
        }
        Ok(())
    });
    let Some(text) = printed else { return };
    assert_says(&text, &["skipped B=512", "than its registers hold"]);
    assert_eq!(text.matches("tuned `gram`").count(), 2, "{text}");
}
