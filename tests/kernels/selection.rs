//! Shorter instruction sequences that only some kernels get. Each is taken, and gives the plain result.

use tile::prelude::*;
use tile::{Compiled, Result};

fn took(kernel: &Compiled, path: &str) -> bool {
    kernel.output().paths.contains(&path)
}

/// Writes the positions of the inner axis in this order, and then the first of them again.
#[tile::jit]
fn interleave<T: Num, N: Dim, const AGAIN: bool>(
    x: &Tensor<T, (N,)>,
    out: &mut Tensor<T, { (N, 4) }>,
) {
    let n = N::program_tile::<128>(0);
    let mut value = x.load(n);
    for position in [2, 0, 3, 1] {
        out.store((n, position), value);
        value += x.load(n);
    }
    if AGAIN {
        out.store((n, 2), value);
    }
}

#[test]
fn stores_along_a_short_inner_axis_share_vectors() -> Result<()> {
    let (x, mut out) = (placeholder::<f32, 1>([256]), placeholder([256, 4]));
    let kernel = interleave(&x, &mut out, false).compile(Target::Sm80)?;
    assert!(took(&kernel, "StoreInterleaved"));
    assert_eq!(kernel.ptx().matches("st.global").count(), 1, "{}", kernel.ptx());
    for dev in Device::for_tests()? {
        for (again, factors) in [(false, [2, 4, 1, 3]), (true, [2, 4, 5, 3])] {
            let bytes = Vec::from_iter((0..201).map(|at| at % 50));
            let (x, mut out) = (dev.upload::<u8, 1>(&bytes, [201])?, dev.zeros([201, 4])?);
            interleave(&x, &mut out, again).launch(&dev)?;
            let want = bytes.iter().flat_map(|byte| factors.map(|factor| byte * factor));
            assert_eq!(out.to_vec()?, Vec::from_iter(want));
        }
    }
    Ok(())
}

#[tile::jit]
fn differences<const N: usize>(x: &Tensor<i32, (N,)>, out: &mut Tensor<i32, (N, N)>) {
    let sums = x.load(..).cumsum::<0>();
    out.store((.., ..), sums.col() - sums.row());
}

#[test]
fn a_short_scan_and_its_conversions_need_no_barrier() -> Result<()> {
    let kernel = differences(&placeholder([64]), &mut placeholder([64, 64]))
        .warps(8)
        .compile(Target::Sm80)?;
    assert!(
        took(&kernel, "ConvertWithinWarps") && !kernel.ptx().contains("bar.sync"),
        "{}",
        kernel.ptx()
    );
    for dev in Device::for_tests()? {
        for len in [8, 48, 64, 128] {
            let x = dev.upload(&Vec::from_iter(0..len as i32), [len])?;
            let mut out = dev.zeros([len, len])?;
            differences(&x, &mut out).warps(8).launch(&dev)?;
            let sum = |at: usize| (at * (at + 1) / 2) as i32;
            let want = (0..len * len).map(|at| sum(at / len) - sum(at % len));
            assert_eq!(out.to_vec()?, Vec::from_iter(want));
        }
    }
    Ok(())
}

#[tile::jit]
fn quantise<N: Dim>(x: &Tensor<f32, (N,)>, out: &mut Tensor<f8e4m3, (N,)>) {
    let n = N::program_tile::<1024>(0);
    out.store(n, x.load(n).cast());
}

#[test]
fn one_instruction_rounds_two_numbers_to_fp8() -> Result<()> {
    let kernel = quantise(&placeholder([1024]), &mut placeholder([1024])).compile(Target::Sm90)?;
    assert_eq!(kernel.ptx().matches("e4m3x2.f32").count(), 1024 / 128 / 2, "{}", kernel.ptx());
    let numbers = Vec::from_iter((0..1024).map(|at| (at - 500) as f32 * 0.97));
    for dev in Device::for_tests()? {
        let mut out = dev.zeros([1024])?;
        quantise(&dev.upload(&numbers, [1024])?, &mut out).launch(&dev)?;
        assert_eq!(out.to_vec()?, Vec::from_iter(numbers.iter().map(|&it| f8e4m3::from_f32(it))));
    }
    Ok(())
}
