//! Operands for which LLVM's own instructions trap or are undefined, and programs of extreme size.

use crate::{agreed, iota};
use tile::ErrorKind;
use tile::prelude::*;

/// Not a multiple of any vector, so that whole vectors and the rest are both tested.
const SIDE: usize = 19;

#[tile::jit]
fn on_integers<T: Int>(x: &[T], out: &mut Tensor<T, shape![7, SIDE, SIDE]>) {
    let i = arange::<SIDE>();
    let (a, b) = (x.load(i).col(), x.load(i).row());
    let all = [a / b, a % b, a << b, a >> b, a * b + a, a.mul_high(b), a.abs() - b.leading_zeros()];
    for (at, result) in all.into_iter().enumerate() {
        out.store((at, i, i), result);
    }
}

#[test]
fn division_shifts_and_overflow() {
    fn check<T: Int>() {
        let least = 1u64 << (8 * size_of::<T>() - 1);
        let edges = [
            0,
            1,
            2,
            7,
            8,
            15,
            16,
            31,
            32,
            63,
            64,
            65,
            !0,
            !1,
            !63,
            least,
            least - 1,
            least + 1,
            99,
        ];
        agreed(|dev| {
            let mut out = dev.zeros([7, SIDE, SIDE])?;
            on_integers(&dev.upload(&edges.map(T::from_low_bits), [SIDE])?, &mut out)
                .launch(dev)?;
            out.to_vec()
        });
    }
    check::<i8>();
    check::<u16>();
    check::<i32>();
    check::<i64>();
    check::<u64>();
}

#[tile::jit]
fn on_floats(x: &[f32], out: &mut Tensor<f32, shape![5, SIDE, SIDE]>) {
    let i = arange::<SIDE>();
    let (a, b) = (x.load(i).col(), x.load(i).row());
    let all = [a.max(b), a.min(b), a.max(0.0) * b.min(0.0), a.max(-0.0) / b.min(-0.0), a % b];
    for (at, result) in all.into_iter().enumerate() {
        out.store((at, i, i), result);
    }
}

#[tile::jit(B = 67, grid = x.len().div_ceil(B))]
fn convert<T: Elem, U: Elem, const B: usize>(x: &[T], out: &mut [U]) {
    let i = program_id(0) * B + arange::<B>();
    out.store(i, x.load(i).cast());
}

fn converts<T: Elem, U: Elem>(x: &[T]) {
    agreed(|dev| {
        let mut out = dev.zeros::<U, 1>([x.len()])?;
        convert(&dev.upload(x, [x.len()])?, &mut out).launch(dev)?;
        out.to_vec()
    });
}

#[test]
fn nans_zeros_and_floats_that_no_integer_holds() {
    let signalling = f32::from_bits(0x7F80_0001);
    let sizes = [
        0.0,
        1e-45,
        0.9,
        128.0,
        2f32.powi(31),
        2f32.powi(63),
        2f32.powi(64),
        f32::INFINITY,
        f32::NAN,
    ];
    let edges = [&sizes[..], &sizes.map(|x| -x), &[signalling]].concat();
    agreed(|dev| {
        let mut out = dev.zeros([5, SIDE, SIDE])?;
        on_floats(&dev.upload(&edges, [SIDE])?, &mut out).launch(dev)?;
        out.to_vec()
    });
    converts::<_, i8>(&edges);
    converts::<_, i32>(&edges);
    converts::<_, u32>(&edges);
    converts::<_, i64>(&edges);
    converts::<_, u64>(&edges);
}

#[test]
fn every_half_converts_and_every_tie_rounds() {
    let halves = Vec::from_iter((0..=u16::MAX).map(f16::from_bits));
    converts::<_, f32>(&halves);
    let near =
        |bits: u32| [0xFFF, 0x1000, 0x1001, 0x8000].map(|by| f32::from_bits(bits.wrapping_add(by)));
    let mut floats = Vec::from_iter(halves.iter().flat_map(|half| near(half.to_f32().to_bits())));
    floats.extend((0..4100).map(|quarters| quarters as f32 * 2f32.powi(-26)));
    converts::<_, f16>(&floats);
    converts::<_, bf16>(&floats);
}

#[tile::jit]
fn from_anywhere(x: &[i32], out: &mut [i32], start: i64, step: i64) {
    let i = arange::<SIDE>();
    let (run, apart) = (start + i, start + i * step);
    out.store(i, x.load(run.when(run < step)) + x.load(apart) + x.load((i - 3).when(run >= step)));
    out.store(run.when(i != 2), x.load(i).gather::<0>(apart) - 1);
}

#[test]
fn indices_that_wrap_reach_nothing() {
    let edges = [0, -1, -9, 11, 1 << 32, 1 << 62, i64::MAX - 5, i64::MAX, i64::MIN, i64::MIN + 5];
    agreed(|dev| {
        let (x, mut all) = (iota(dev, [64])?, Vec::new());
        for (start, step) in edges.into_iter().flat_map(|start| edges.map(|step| (start, step))) {
            for len in [0, 24] {
                let mut out = dev.zeros([64])?;
                from_anywhere(&x.slice(20..20 + len), &mut out.slice_mut(20..44), start, step)
                    .launch(dev)?;
                all.extend(out.to_vec()?);
            }
        }
        Ok(all)
    });
}

#[tile::jit]
fn trips(out: &mut [i64], start: i64, end: i64, step: i64) {
    for i in (start..end).step_by(step) {
        out.store(0, out.load(0) + 1);
        out.store(1, i);
    }
}

#[test]
fn a_counter_never_wraps() {
    let (min, max) = (i64::MIN, i64::MAX);
    for [start, end, step, count] in
        [[max - 4, max, 3, 2], [min, max, max, 3], [0, 9, 0, 0], [9, 0, -1, 0]]
    {
        let out = agreed(|dev| {
            let mut out = dev.zeros([2])?;
            trips(&mut out, start, end, step).launch(dev)?;
            out.to_vec()
        });
        assert_eq!(out[0], count);
    }
}

#[tile::jit]
fn largest(x: &mut Tensor<i32, shape![1024, 1024]>) {
    let wide = x.load((.., ..)).cast::<i64>();
    x.store((.., ..), (wide.t() - wide.cumsum::<1>() + wide.sum::<0>()).cast());
}

#[test]
fn the_largest_tiles_need_no_stack() {
    let run = || {
        agreed(|dev| {
            let mut x = iota(dev, [1024, 1024])?;
            largest(&mut x).launch(dev)?;
            x.slice(1000..).to_vec()
        })
    };
    std::thread::Builder::new().stack_size(512 << 10).spawn(run).unwrap().join().unwrap();
}

#[tile::jit]
fn long(x: &mut [i32], bad: i32) {
    let i = arange::<32>();
    let mut v = x.load(i);
    for k in unroll(0..1500) {
        v = (v ^ v >> 3) + k as i32;
    }
    for k in unroll(0..50) {
        tile::assert!(bad != k as i32, "not that one");
    }
    x.store(i, v);
}

#[test]
fn long_chains_and_many_exits() {
    agreed(|dev| {
        let mut x = iota(dev, [32])?;
        assert_eq!(long(&mut x, 40).launch(dev).unwrap_err().kind(), ErrorKind::Assertion);
        assert_eq!(x.to_vec()?, iota(dev, [32])?.to_vec()?);
        long(&mut x, -1).launch(dev)?;
        x.to_vec()
    });
}

/// LLVM calls the C library's function of this name to clear a tile.
#[tile::jit]
fn memset(x: &mut [i32], trips: i64) {
    let (i, mut sums) = (arange::<4096>(), zeros::<i32, shape![4096]>());
    for _ in 0..trips {
        sums += x.load(i);
    }
    x.store(i, sums);
}

#[test]
fn a_kernel_may_have_the_name_of_a_c_function() {
    agreed(|dev| {
        let mut x = iota(dev, [4096])?;
        memset(&mut x, 3).launch(dev)?;
        x.to_vec()
    });
}
