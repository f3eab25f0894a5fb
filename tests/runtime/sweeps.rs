//! What a sweep counts, and the rates that follow.

use crate::{add_one, assert_says, copy, iota, on_each_device};
use tile::prelude::*;
use tile::{Arithmetic, Result};

#[tile::autotune(B = [16, 32])]
#[tile::jit]
fn product<M: Dim, N: Dim, K: Dim, const B: usize>(
    a: &Tensor<f16, (M, K)>,
    b: &Tensor<f16, (K, N)>,
    c: &mut Tensor<f32, (M, N)>,
) {
    let (m, n) = (M::program_tile::<B>(0), N::program_tile::<B>(1));
    let mut acc = zeros::<f32, (B, B)>();
    for k in K::tiles::<B>() {
        acc += dot(a.load((m, k)), b.load((k, n)));
    }
    c.store((m, n), acc);
}

#[test]
fn a_product_is_counted_without_its_padding() {
    on_each_device(|dev| {
        let (m, n, k) = (40, 24, 56);
        let (a, b, mut c) = (dev.zeros([m, k])?, dev.zeros([k, n])?, dev.zeros([m, n])?);
        let sweep = product(&a, &b, &mut c).sweep(dev)?;
        let (bytes, flops) = (2 * m * k + 2 * k * n + 4 * m * n, 2 * m * n * k);
        assert_eq!((sweep.bytes(), sweep.flops()), (Some(bytes as u64), Some(flops as u64)));

        let stated = sweep.with_bytes(1000).with_flops(1 << 30);
        for row in stated.rows() {
            let over_time = |count: f64| row.time.map(|time| count / time.as_secs_f64());
            assert_eq!(row.bytes_per_second, over_time(1000.0));
            assert_eq!(row.flops_per_second, over_time(f64::from(1 << 30)));
            let share = row.flops_per_second.zip(dev.peak_flops_per_second(Arithmetic::F16));
            if let Some((rate, peak)) = share {
                assert_eq!(row.share_of_peak, Some(rate / peak));
            }
            assert_eq!(row.share_of_peak.is_some(), dev.is_gpu());
            assert!(row.spread.is_some() || !dev.is_gpu());
        }
        assert_says(&stated.to_string(), &["`product`", "B=32", "GB/s", "TFLOP/s", "of peak"]);
        Ok(())
    });
}

#[tile::jit]
fn look_up(table: &[i32], keys: &[i32], out: &mut [i32]) {
    let i = arange::<8>();
    out.store(i, table.load(keys.load(i).cast::<i64>()));
}

#[tile::jit]
fn double_the_first_eight(x: &mut [i32], _unused: &[i32]) {
    x.store(arange::<8>(), x.load(arange::<8>()) * 2);
}

#[tile::jit]
fn triangle<M: Dim, K: Dim>(a: &Tensor<f16, (M, K)>, c: &mut Tensor<f32, (M, K)>) {
    let (m, k) = (M::program_tile::<16>(0), K::tile::<16>(0));
    let mut acc = zeros::<f32, shape![16, 16]>();
    for _ in 0..program_id(0) {
        acc += dot(a.load((m, k)), a.load((m, k)));
    }
    c.store((m, k), acc);
}

#[tile::jit]
fn square<N: Dim>(a: &Tensor<f16, (N, N)>, c: &mut Tensor<f32, (N, N)>) {
    let at = (N::tile::<16>(0), N::tile::<16>(0));
    c.store(at, dot(a.load(at), a.load(at)));
}

#[test]
fn only_what_is_known_is_counted() -> Result<()> {
    let dev = Device::cpu()?;
    let (x, mut y) = (iota(&dev, [1000])?, dev.zeros([1000])?);
    let sweep = add_one(&x, &mut y).sweep(&dev)?;
    assert_eq!((sweep.bytes(), sweep.flops()), (Some(8000), None));
    assert_eq!(double_the_first_eight(&mut y, &x).sweep(&dev)?.bytes(), Some(64));
    assert_eq!(look_up(&x, &x, &mut y).sweep(&dev)?.bytes(), None);

    let repeated = x.strided([10, 100], [0, 1])?;
    assert_eq!(copy(&repeated, &mut dev.zeros([10, 100])?).sweep(&dev)?.bytes(), Some(4400));
    let sweep = triangle(&dev.zeros([64, 16])?, &mut dev.zeros([64, 16])?).sweep(&dev)?;
    assert_eq!((sweep.bytes(), sweep.flops()), (Some(64 * 16 * 6), None));
    for (n, flops) in [(16, Some(2 * 16 * 16 * 16)), (10, None)] {
        assert_eq!(
            square(&dev.zeros([n, n])?, &mut dev.zeros([n, n])?).sweep(&dev)?.flops(),
            flops
        );
    }
    Ok(())
}

#[test]
fn only_a_gpu_has_peaks() {
    on_each_device(|dev| {
        let (bytes, flops) =
            (dev.peak_bytes_per_second(), dev.peak_flops_per_second(Arithmetic::F16));
        println!("{} multiprocessors, {bytes:?} B/s, {flops:?} flop/s", dev.multiprocessors());
        assert!((1..=4096).contains(&dev.multiprocessors()));
        assert_eq!(bytes.map(|bytes| (1e10..1e14).contains(&bytes)), dev.is_gpu().then_some(true));
        assert!(flops.is_none_or(|flops| dev.is_gpu() && (1e12..1e17).contains(&flops)));
        Ok(())
    });
}
