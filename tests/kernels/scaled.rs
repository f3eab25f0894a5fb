//! Block-scaled products and their formats, against the host's arithmetic.

use crate::ptxas::Assembler;
use std::fmt::Debug;
use tile::prelude::*;

/// With Turing, which lacks `bf16`, and the card that scales blocks itself.
fn devices() -> tile::Result<Vec<Device>> {
    let others = [Device::sim(Target::Sm75)?, Device::sim(Target::Sm120)?];
    Ok(Device::for_tests()?.into_iter().chain(others).collect())
}

/// A matrix of some values in no regular order.
fn drawn<T: Copy>(values: &[T], count: usize, salt: usize) -> Vec<T> {
    (0..count).map(|at| values[(at + salt).pow(3) % 1009 % values.len()]).collect()
}

fn every_pair() -> Vec<f4e2m1x2> {
    (0..=255).map(f4e2m1x2::from_bits).collect()
}

fn powers() -> [f8e8m0; 3] {
    [126, 127, 129].map(f8e8m0::from_bits)
}

/// Each row's numbers times their scales.
fn scaled(numbers: Vec<f32>, scales: Vec<f32>, rows: usize, block: usize) -> Vec<Vec<f32>> {
    let rows = numbers.chunks(numbers.len() / rows).zip(scales.chunks(scales.len() / rows));
    rows.map(|(row, scales)| (0..row.len()).map(|k| row[k] * scales[k / block]).collect()).collect()
}

fn product(a: &[Vec<f32>], b: &[Vec<f32>]) -> Vec<f32> {
    let sum = |x: &[f32], y: &[f32]| x.iter().zip(y).map(|(x, y)| x * y).sum::<f32>();
    a.iter().flat_map(|x| b.iter().map(move |y| sum(x, y))).collect()
}

#[tile::jit]
fn both_scaled<T: ScaledBy<U>, U: Elem, M: Dim, N: Dim, K: Dim, G: Dim, const BG: usize>(
    a: &Tensor<T, (M, K)>,
    a_scales: &Tensor<U, (M, G)>,
    b: &Tensor<T, (N, K)>,
    b_scales: &Tensor<U, (N, G)>,
    c: &mut Tensor<f32, (M, N)>,
) {
    let (m, n) = (M::program_tile::<64>(0), N::program_tile::<32>(1));
    let mut acc = zeros::<f32, shape![64, 32]>();
    for k in K::tiles::<128>() {
        let g = G::tile::<BG>(k.start() / 128 * BG);
        let left = (a.load((m, k)), a_scales.load((m, g)));
        acc += dot_scaled(left, (b.load((n, k)).t(), b_scales.load((n, g)).t()));
    }
    c.store((m, n), acc);
}

/// `block` counts bytes. Every side has an overhang, and the last block is short. The tables of scales
/// are padded with NaN.
fn check_format<T: ScaledBy<U>, U: Elem>(
    (numbers, value): (&[T], impl Fn(T) -> Vec<f32>),
    (scales, nan, scale): (&[U], U, fn(U) -> f32),
    block: usize,
    is_native: bool,
) -> tile::Result<()> {
    let ([m, n], k) = ([70, 40], 336_usize);
    let blocks = k.div_ceil(block);
    let [a, b] =
        [m, n].map(|rows| (drawn(numbers, rows * k, rows), drawn(scales, rows * blocks, rows)));
    let [x, y] = [(&a, m), (&b, n)].map(|((bytes, scales), rows)| {
        let block = block * value(bytes[0]).len();
        let scales = scales.iter().map(|&it| scale(it)).collect();
        scaled(bytes.iter().flat_map(|&it| value(it)).collect(), scales, rows, block)
    });
    let padded = |scales: &[U]| {
        Vec::from_iter(scales.chunks(blocks).flat_map(|row| [row, &[nan; 3]].concat()))
    };
    for dev in devices()? {
        let (a, sa) = (dev.upload(&a.0, [m, k])?, dev.upload(&padded(&a.1), [m, blocks + 3])?);
        let (b, sb) = (dev.upload(&b.0, [n, k])?, dev.upload(&padded(&b.1), [n, blocks + 3])?);
        let mut c = dev.zeros([m, n])?;
        let stages = if dev.target() == Some(Target::Sm75) { 1 } else { 2 };
        both_scaled(&a, &sa, &b, &sb, &mut c, 128 / block).stages(stages).launch(&dev)?;
        assert!(c.to_vec()? == product(&x, &y), "on {dev}");
        if dev.target() == Some(Target::Sm120) {
            let kernel = both_scaled(&a, &sa, &b, &sb, &mut c, 128 / block)
                .stages(2)
                .compile(Target::Sm120)?;
            assert_eq!(
                kernel.output().paths.contains(&"DotScaled"),
                is_native,
                "{}",
                kernel.explain()
            );
            assert!(
                !is_native || !kernel.output().paths.contains(&"GatherShared"),
                "{}",
                kernel.explain()
            );
            Assembler::find().inspect(|ptxas| ptxas.assemble(&kernel, true).unwrap());
        }
    }
    Ok(())
}

#[test]
fn mxfp4_and_nvfp4_are_exact() -> tile::Result<()> {
    let (pairs, both) = (every_pair(), |pair: f4e2m1x2| pair.to_f32().to_vec());
    check_format((&pairs, both), (&powers(), f8e8m0::NAN, f8e8m0::to_f32), 16, true)?;
    let scales = [0.0, 0.5, 1.5, -2.0].map(f8e4m3::from_f32);
    check_format((&pairs, both), (&scales, f8e4m3::NAN, |it| it.to_f32().abs()), 8, true)?;
    // No instruction takes blocks of this length.
    check_format((&pairs, both), (&powers(), f8e8m0::NAN, f8e8m0::to_f32), 64, false)
}

#[test]
fn mxfp8_and_blocks_with_f32_scales_are_exact() -> tile::Result<()> {
    let numbers = [-2.0, 0.0, 1.0, 3.0];
    let (precise, wide) = (numbers.map(f8e4m3::from_f32), numbers.map(f8e5m2::from_f32));
    check_format(
        (&precise, |it| vec![it.to_f32()]),
        (&powers(), f8e8m0::NAN, f8e8m0::to_f32),
        32,
        true,
    )?;
    check_format(
        (&wide, |it| vec![it.to_f32()]),
        (&powers(), f8e8m0::NAN, f8e8m0::to_f32),
        32,
        true,
    )?;
    for block in [128, 64] {
        check_format(
            (&precise, |it| vec![it.to_f32()]),
            (&[0.25, -3.0, 5.0], f32::NAN, |it| it),
            block,
            false,
        )?;
    }
    Ok(())
}

#[tile::jit]
fn mxfp4_linear<M: Dim, N: Dim, K: Dim, W: Dim, G: Dim>(
    x: &Tensor<bf16, (M, K)>,
    weights: &Tensor<u8, (N, W)>,
    scales: &Tensor<u8, (N, G)>,
    out: &mut Tensor<f32, (M, N)>,
) {
    let (m, n) = (M::program_tile::<16>(0), N::program_tile::<64>(1));
    let mut acc = zeros::<f32, shape![16, 64]>();
    for w in W::tiles::<128>() {
        let (k, g) = (K::tile::<256>(w.start() * 2), G::tile::<8>(w.start() / 16));
        let pairs = weights.load((n, w)).bitcast::<f4e2m1x2>();
        let powers = scales.load((n, g)).bitcast::<f8e8m0>();
        acc += dot_scaled(x.load((m, k)), (pairs.t(), powers.t()));
    }
    out.store((m, n), acc);
}

#[test]
fn weights_alone_are_widened_in_registers_over_the_whole_range_of_scales() -> tile::Result<()> {
    let [m, n, k] = [5, 100, 1056];
    let (x, pairs) = (drawn(&[-1.0, 0.0, 1.0, 2.0], m * k, 1), drawn(&every_pair(), n * k / 2, 2));
    // One scale for each output, so that its sum stays exact.
    let codes = [0, 1, 16, 100, 127, 200, 240, 255];
    let scales = Vec::from_iter((0..n * k / 32).map(|at| codes[at / (k / 32) % codes.len()]));
    let numbers = pairs.iter().flat_map(|pair| pair.to_f32()).collect();
    let factors = scales.iter().map(|&bits| f8e8m0::from_bits(bits).to_f32()).collect();
    let wanted =
        product(&Vec::from_iter(x.chunks(k).map(Vec::from)), &scaled(numbers, factors, n, 32));
    for dev in devices()? {
        let x = dev.upload(&Vec::from_iter(x.iter().map(|&it| bf16::from_f32(it))), [m, k])?;
        let weights =
            dev.upload(&Vec::from_iter(pairs.iter().map(|it| it.to_bits())), [n, k / 2])?;
        let (scales, mut out) = (dev.upload(&scales, [n, k / 32])?, dev.zeros([m, n])?);
        if dev.target() != Some(Target::Sm75) {
            mxfp4_linear(&x, &weights, &scales, &mut out).stages(2).launch(&dev)?;
            assert_same(&out.to_vec()?, &wanted, &dev);
        }
    }
    let (x, mut out) = (placeholder([16, 4096]), placeholder([16, 4096]));
    let (weights, scales) = (placeholder([4096, 2048]), placeholder([4096, 128]));
    let kernel = mxfp4_linear(&x, &weights, &scales, &mut out).compile(Target::Sm90)?;
    let paths = &kernel.output().paths;
    // Only the tile in which the weights end takes `x` through registers, to mask it.
    let looped =
        kernel.ir().split(" = for ").nth(1).unwrap().split("yield").next().unwrap().to_owned();
    let is_in_registers =
        paths.contains(&"DotTransposed") && !looped.contains("bf16[16, 256] = select");
    assert!(is_in_registers, "{}", kernel.explain());
    Assembler::find().inspect(|ptxas| ptxas.assemble(&kernel, true).unwrap());
    Ok(())
}

#[tile::jit]
fn fp8_linear<U: Elem, M: Dim, K: Dim, W: Dim, G: Dim>(
    x: &Tensor<bf16, (M, K)>,
    weights: &Tensor<f8e4m3, shape![W, 32]>,
    scales: &Tensor<U, shape![G, 32]>,
    out: &mut Tensor<f32, shape![M, 32]>,
) where
    f8e4m3: ScaledBy<U>,
{
    let (m, mut acc) = (M::program_tile::<16>(0), zeros::<f32, shape![16, 32]>());
    for w in W::tiles::<64>() {
        let (k, g) = (K::tile::<64>(w.start()), G::tile::<2>(w.start() / 32));
        acc += dot_scaled(x.load((m, k)), (weights.load((w, ..)), scales.load((g, ..))));
    }
    out.store((m, ..), acc);
}

#[test]
fn what_a_longer_operand_holds_past_the_scaled_ones_end_is_left_out() -> tile::Result<()> {
    let row = Vec::from_iter((0..512).map(|at| if at < 304 { bf16::ONE } else { bf16::NAN }));
    for dev in Device::for_tests()? {
        let (x, mut out) = (dev.upload(&row, [1, 512])?, dev.zeros([1, 32])?);
        let pairs = dev.upload(&[f4e2m1x2::from_f32([1.0, 2.0]).to_bits(); 32 * 152], [32, 152])?;
        mxfp4_linear(&x, &pairs, &dev.upload(&[127; 320], [32, 10])?, &mut out)
            .stages(2)
            .launch(&dev)?;
        assert_eq!(out.to_vec()?, [456.0; 32], "{dev}");

        let weights = dev.upload(&[f8e4m3::from_f32(1.0); 304 * 32], [304, 32])?;
        let powers = dev.upload(&[f8e8m0::from_bits(128); 320], [10, 32])?;
        fp8_linear(&x, &weights, &powers, &mut out).launch(&dev)?;
        assert_eq!(out.to_vec()?, [608.0; 32], "{dev}");
        fp8_linear(&x, &weights, &dev.upload(&[3f32; 320], [10, 32])?, &mut out).launch(&dev)?;
        assert_eq!(out.to_vec()?, [912.0; 32], "{dev}");
    }
    Ok(())
}

/// NaN equals itself here.
fn assert_same<T: PartialEq + Debug>(found: &[T], wanted: &[T], dev: &Device) {
    assert_eq!(found.len(), wanted.len());
    for (at, (x, y)) in found.iter().zip(wanted).enumerate() {
        assert!(x == y || format!("{x:?}") == format!("{y:?}"), "{x:?} for {y:?} at {at} on {dev}");
    }
}

#[tile::jit]
fn encode<N: Dim>(
    x: &Tensor<f32, (N,)>,
    pairs: &mut Tensor<f4e2m1x2, (N,)>,
    scales: &mut Tensor<f8e8m0, (N,)>,
) {
    let n = N::program_tile::<128>(0);
    let x = x.load(n);
    pairs.store(n, x.pack_fp4(-x));
    scales.store(n, x.ceil_to_scale());
}

#[tile::jit]
fn decode<N: Dim>(bytes: &Tensor<u8, (N,)>, out: &mut Tensor<f32, shape![3, N]>) {
    let n = N::program_tile::<128>(0);
    let (first, second) = bytes.load(n).bitcast::<f4e2m1x2>().unpack_fp4();
    out.store((0, n), first);
    out.store((1, n), second);
    out.store((2, n), bytes.load(n).bitcast::<f8e8m0>() as f32);
}

#[test]
fn conversions_agree_with_the_hosts() -> tile::Result<()> {
    let ties = [0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0, 7.0];
    let rounded = ties.map(|tie| f4e2m1x2::from_f32([tie, 0.0]).to_f32()[0]);
    assert_eq!(rounded, [0.0, 1.0, 1.0, 2.0, 2.0, 4.0, 4.0, 6.0]);
    let raised = [0.0, -1.0, 1.1, f32::INFINITY].map(|x| f8e8m0::at_least(x).to_bits());
    assert_eq!(raised, [0, 127, 128, 254]);

    let powers = (0..=255).map(|bits| f8e8m0::from_bits(bits).to_f32());
    let edges = (0..30).map(|at| at as f32 / 4.0).chain(powers.clone()).chain([f32::INFINITY]);
    let x = Vec::from_iter(edges.flat_map(|x| [x.next_down(), x, x.next_up()]));
    let halves = [0, 1].map(|at| Vec::from_iter(every_pair().iter().map(|it| it.to_f32()[at])));
    for dev in devices()? {
        let (mut pairs, mut scales) = (dev.zeros([x.len()])?, dev.zeros([x.len()])?);
        encode(&dev.upload(&x, [x.len()])?, &mut pairs, &mut scales).launch(&dev)?;
        let wanted = Vec::from_iter(x.iter().map(|&x| f4e2m1x2::from_f32([x, -x])));
        assert_same(&pairs.to_vec()?, &wanted, &dev);
        assert_same(
            &scales.to_vec()?,
            &Vec::from_iter(x.iter().map(|&x| f8e8m0::at_least(x))),
            &dev,
        );
        let mut out = dev.zeros([3, 256])?;
        decode(&dev.upload(&Vec::from_iter(0..=255), [256])?, &mut out).launch(&dev)?;
        assert_same(&out.to_vec()?, &[halves.concat(), powers.clone().collect()].concat(), &dev);
    }
    Ok(())
}

#[tile::jit]
fn mistaken<const CASE: usize>(out: &mut Tensor<f32, shape![16, 16]>) {
    let (pairs, x) = (zeros::<f4e2m1x2, shape![16, 16]>(), zeros::<bf16, shape![16, 16]>());
    let bytes = zeros::<f8e4m3, shape![16, 16]>();
    let result = match CASE {
        0 => dot_scaled((pairs, zeros::<f8e8m0, shape![16, 1]>()), x),
        1 => dot_scaled((bytes, zeros::<f8e8m0, shape![16, 3]>()), x),
        2 => dot_scaled(x, (bytes, zeros::<f8e8m0, shape![16, 2]>())),
        3 => dot_scaled(
            (bytes, zeros::<f32, shape![16, 2]>()),
            (bytes, zeros::<f32, shape![1, 1]>()),
        ),
        4 => pairs.cast(),
        _ => x.cast::<f8e8m0>().cast(),
    };
    out.store((.., ..), result);
}

#[test]
fn mistakes_are_named() {
    let messages = [
        "has 32 numbers along the sum, and the right one 16",
        "must divide its 16 elements",
        "must be 16 or 1",
        "must have equally many",
        ".unpack_fp4()",
        ".ceil_to_scale()",
    ];
    for (case, message) in messages.into_iter().enumerate() {
        let error = mistaken(&mut placeholder([16, 16]), case).compile(Target::Sm90).unwrap_err();
        let text = error.to_string();
        assert!(text.contains(message) && text.contains("tests/kernels/scaled.rs"), "{text}");
    }
}
