//! Products of `f64`, of TF32 and of quantised weights take their fast paths, and are exact.

use crate::pipelining::Operands;
use tile::prelude::*;

fn takes<C: tile::Config>(
    launch: tile::Launch<C>,
    target: Target,
    paths: &[&str],
) -> tile::Result<()> {
    let kernel = launch.compile(target)?;
    assert!(paths.iter().all(|path| kernel.output().paths.contains(path)), "{}", kernel.explain());
    Ok(())
}

#[tile::jit]
fn doubles<M: Dim, N: Dim, K: Dim>(
    a: &Tensor<f64, (M, K)>,
    b: &Tensor<f64, (K, N)>,
    c: &mut Tensor<f64, (M, N)>,
) {
    let (m, n) = (M::program_tile::<32>(0), N::program_tile::<64>(1));
    let mut acc = zeros::<f64, shape![32, 64]>();
    for k in K::tiles::<16>() {
        acc = acc.add_dot(a.load((m, k)), b.load((k, n)));
    }
    c.store((m, n), acc);
}

#[test]
fn f64_keeps_all_its_digits_on_the_tensor_cores() -> tile::Result<()> {
    let (m, n, k) = (40, 70, 50);
    let Operands { a, b, .. } = Operands::new(m, n, k);
    // Sums of these need 40 bits or so, and are exact in any order.
    let a = Vec::from_iter(a.iter().map(|&x| f64::from(x) * (1.0 + 0.5f64.powi(30))));
    let b = Vec::from_iter(b.iter().map(|&x| f64::from(x)));
    let sum = |at: usize| (0..k).map(|i| a[at / n * k + i] * b[i * n + at % n]).sum::<f64>();
    for dev in Device::for_tests()? {
        let (x, y, mut c) = (dev.upload(&a, [m, k])?, dev.upload(&b, [k, n])?, dev.zeros([m, n])?);
        doubles(&x, &y, &mut c).launch(&dev)?;
        assert!(c.to_vec()? == Vec::from_iter((0..m * n).map(sum)), "on {dev}");
        for target in [Target::Sm80, Target::Sm90] {
            takes(doubles(&x, &y, &mut c), target, &["DotF64"])?;
        }
    }
    Ok(())
}

#[tile::jit]
fn tf32<K: Dim>(
    a: &Tensor<f32, { (64, K) }>,
    b: &Tensor<f32, { (K, 64) }>,
    c: &mut Tensor<f32, shape![64, 64]>,
) {
    let mut acc = zeros::<f32, shape![64, 64]>();
    for k in K::tiles::<32>() {
        acc += dot_tf32(a.load((.., k)), b.load((k, ..)));
    }
    c.store((.., ..), acc);
}

#[test]
fn tf32_rounds_to_nearest_however_its_operands_lie() -> tile::Result<()> {
    let ulp = 0.5f32.powi(10);
    // Each value and what it may become. Only a tie has a choice.
    let cases = [
        (1.0 + 0.49 * ulp, [1.0; 2]),
        (1.0 + 0.51 * ulp, [1.0 + ulp; 2]),
        (-2.0 + 0.25 * ulp, [-2.0; 2]),
        (1.0 + 0.5 * ulp, [1.0, 1.0 + ulp]),
        (1.0 + 1.5 * ulp, [1.0 + 2.0 * ulp; 2]),
    ];
    let values = Vec::from_iter((0..64 * 64).map(|at| cases[at % cases.len()].0));
    let identity = Vec::from_iter((0..64 * 64).map(|at| f32::from(at % 65 == 0)));
    for dev in Device::for_tests()? {
        let (x, one) = (dev.upload(&values, [64, 64])?, dev.upload(&identity, [64, 64])?);
        let mut c = dev.zeros([64, 64])?;
        for (a, b) in [
            (x.view(), one.view()),
            (x.view(), one.t()),
            (one.view(), x.view()),
            (one.t(), x.view()),
        ] {
            tf32(&a, &b, &mut c).launch(&dev)?;
            for (at, got) in c.to_vec()?.into_iter().enumerate() {
                let (value, allowed) = cases[at % cases.len()];
                assert!(allowed.contains(&got), "{value} became {got} on {dev}");
            }
        }
        takes(tf32(&x, &x.t(), &mut c), Target::Sm90, &["TmaRoundsToTf32", "WgmmaShared"])?;
        takes(tf32(&x, &x, &mut c), Target::Sm90, &["TmaRoundsToTf32", "DotTransposed"])?;
    }
    Ok(())
}

/// Each word of `words` holds `PER_WORD` weights along K.
#[tile::jit]
fn quantised<T: Float, G: Dim, K: Dim, W: Dim, const PER_WORD: usize>(
    x: &Tensor<T, { (16, K) }>,
    words: &Tensor<i32, { (W, 64) }>,
    scales: &Tensor<T, { (G, 64) }>,
    out: &mut Tensor<f32, shape![16, 64]>,
) {
    let bits = 32 / PER_WORD as i32;
    let shifts = (arange::<PER_WORD>().cast::<i32>() * bits).col();
    let mut acc = zeros::<f32, shape![16, 64]>();
    for g in 0..G::len() {
        let packed = words.load((W::tile::<8>(g * 8), ..)).unsqueeze::<1>();
        let codes =
            ((packed >> shifts) & ((1 << bits) - 1)).reshape::<shape![{ 8 * PER_WORD }, 64]>();
        let weights = (codes.cast::<T>() - scalar::<f32>(3.0).cast::<T>()) * scales.load((g, ..));
        acc += dot(x.load((.., K::tile::<{ 8 * PER_WORD }>(g * 8 * PER_WORD))), weights);
    }
    out.store((.., ..), acc);
}

fn check_quantised<T: Float>(
    dev: &Device,
    per_word: usize,
    round: fn(f32) -> T,
    widen: fn(T) -> f32,
) -> tile::Result<()> {
    let (groups, bits) = (3, 32 / per_word);
    let k = groups * 8 * per_word;
    let x = Operands::new(16, 64, k).a;
    let words =
        Vec::from_iter((0..groups * 8 * 64).map(|at| (at as i32).wrapping_mul(0x2F1B_C8E5)));
    let scales = Vec::from_iter((0..groups * 64).map(|at| (at % 7) as f32 * 0.75 - 2.25));
    let weight = |k: usize, n: usize| {
        let code = words[k / per_word * 64 + n] >> (k % per_word * bits) & ((1 << bits) - 1);
        widen(round((code - 3) as f32 * scales[k / per_word / 8 * 64 + n]))
    };
    let want = (0..16 * 64).map(|at| (0..k).map(|i| x[at / 64 * k + i] * weight(i, at % 64)).sum());
    let narrow = |values: &[f32]| Vec::from_iter(values.iter().map(|&it| round(it)));
    let (x_there, scales_there) =
        (dev.upload(&narrow(&x), [16, k])?, dev.upload(&narrow(&scales), [groups, 64])?);
    let (packed, mut out) = (dev.upload(&words, [groups * 8, 64])?, dev.zeros([16, 64])?);
    quantised(&x_there, &packed, &scales_there, &mut out, per_word).launch(dev)?;
    assert!(out.to_vec()? == want.collect::<Vec<f32>>(), "on {dev} with {bits} bits");
    let launch = quantised(&x_there, &packed, &scales_there, &mut out, per_word);
    takes(launch, Target::Sm90, &["DotTransposed", "PackedArithmetic", "WgmmaRegisters"])
}

#[test]
fn dequantised_weights_stay_in_registers() -> tile::Result<()> {
    for dev in Device::for_tests()? {
        for per_word in [4, 8, 16] {
            check_quantised(&dev, per_word, bf16::from_f32, bf16::to_f32)?;
            check_quantised(&dev, per_word, f16::from_f32, f16::to_f32)?;
        }
    }
    Ok(())
}

#[tile::jit]
fn mixed<T: Mixes<U>, U: Elem, K: Dim>(
    a: &Tensor<T, { (64, K) }>,
    b: &Tensor<U, { (32, K) }>,
    c: &mut Tensor<f32, shape![64, 32]>,
) {
    let mut acc = zeros::<T::Sum, shape![64, 32]>();
    for k in K::tiles::<64>() {
        acc += dot_mixed(a.load((.., k)), b.load((.., k)).t());
    }
    c.store((.., ..), acc.cast());
}

/// Each operand repeats some values that the other's type would read differently.
fn check_mixed<T: Mixes<U>, U: Elem>(
    left: [(T, f32); 3],
    right: [(U, f32); 3],
    path: &str,
) -> tile::Result<()> {
    let k = 144;
    let a = Vec::from_iter((0..64 * k).map(|at| left[at * at / 7 % 3]));
    let b = Vec::from_iter((0..32 * k).map(|at| right[at * at / 5 % 3]));
    let sum = |at: usize| (0..k).map(|i| a[at / 32 * k + i].1 * b[at % 32 * k + i].1).sum::<f32>();
    for dev in Device::for_tests()? {
        let x = dev.upload(&Vec::from_iter(a.iter().map(|it| it.0)), [64, k])?;
        let y = dev.upload(&Vec::from_iter(b.iter().map(|it| it.0)), [32, k])?;
        let mut c = dev.zeros([64, 32])?;
        mixed(&x, &y, &mut c).launch(&dev)?;
        assert!(c.to_vec()? == Vec::from_iter((0..64 * 32).map(sum)), "on {dev}");
        takes(mixed(&x, &y, &mut c), Target::Sm89, &[path])?;
        takes(mixed(&x, &y, &mut c), Target::Sm90, &["WgmmaShared"])?;
    }
    Ok(())
}

#[test]
fn operands_of_two_types_each_keep_their_own() -> tile::Result<()> {
    let unsigned = [1u8, 128, 255].map(|x| (x, f32::from(x)));
    let signed = [-128i8, -1, 127].map(|x| (x, f32::from(x)));
    check_mixed(unsigned, signed, "DotInt8")?;
    check_mixed(signed, unsigned, "DotInt8")?;
    let precise = [-2.0, 1.0, 3.0].map(|x| (f8e4m3::from_f32(x), x));
    let wide = [-1.0, 2.0, 4.0].map(|x| (f8e5m2::from_f32(x), x));
    check_mixed(precise, wide, "DotFp8")?;
    check_mixed(wide, precise, "DotFp8")
}
