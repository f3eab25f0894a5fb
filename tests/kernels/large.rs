//! Large tiles, large grids, and what `explain()` advises.

use tile::prelude::*;
use tile::{Compiled, ErrorKind};

#[tile::jit]
fn divergence<R: Dim, N: Dim, const B: usize>(
    x: &Tensor<f32, (R, N)>,
    y: &Tensor<f32, (R, N)>,
    out: &mut Tensor<f32, (R, N)>,
) {
    let at = (R::program_tile::<4>(0), N::whole::<B>());
    let v = x.load(at).softmax::<1>();
    out.store(at, v * (v.ln() - y.load(at)));
}

#[tile::jit]
fn ranks<const R: usize, const N: usize>(x: &Tensor<f32, (R, N)>, out: &mut Tensor<i64, (R, N)>) {
    out.store((.., ..), x.load((.., ..)).sort_with_index::<1>(Order::Descending).1);
}

#[test]
fn code_that_would_be_too_long_gets_more_warps_or_is_refused() -> tile::Result<()> {
    let compile = |len, warps| {
        let (x, mut out) = (placeholder([4, len]), placeholder([4, len]));
        divergence(&x, &x, &mut out, len).warps(warps).compile(Target::Sm90)
    };
    assert_eq!(compile(2048, 4)?.threads(), 128);
    let widened = compile(16384, 4)?;
    assert_eq!(widened.threads(), 512);
    assert!(widened.explain().to_string().contains("a program has 16 warps, since with 4"));
    let error = compile(65536, 16).unwrap_err();
    assert!(
        error.kind() == ErrorKind::Limit && error.to_string().contains("smaller tiles"),
        "{error}"
    );
    Ok(())
}

#[test]
fn a_long_sort_is_right_with_the_warps_that_it_gets() -> tile::Result<()> {
    let x = Vec::from_iter((0..8192).map(|at| (at * 77 % 8192) as f32));
    for dev in &Device::for_tests()? {
        let mut out = dev.zeros([1, 8192])?;
        ranks(&dev.upload(&x, [1, 8192])?, &mut out).launch(dev)?;
        let sorted = out.to_vec()?.into_iter().map(|at| x[at as usize] as usize);
        assert!(sorted.eq((0..8192).rev()), "{dev}");
    }
    Ok(())
}

#[tile::jit]
fn sum_with_transposes<N: Dim, const B: usize>(
    x: &Tensor<f32, shape![N, B, B]>,
    picks: &Tensor<i32, (B, B)>,
    out: &mut [f32],
) {
    let mut sum = zeros::<f32, (B, B)>();
    for at in 0..N::len() {
        sum = sum.t() * 0.5 + x.load((at, .., ..));
    }
    out.store(picks.load((.., ..)), sum);
}

/// Each line of the advice, after its place, with the source line at that place.
fn advice(kernel: &Compiled) -> Vec<(String, &'static str)> {
    let text = kernel.explain().to_string();
    let lines = text.split("Likely costs:\n").nth(1).unwrap_or_default().lines();
    let parts = lines.map(|line| line.split_once("large.rs:").unwrap().1.split_once(": ").unwrap());
    let source =
        |line: &str| include_str!("large.rs").lines().nth(line.parse::<usize>().unwrap() - 1);
    parts.map(|(line, text)| (text.into(), source(line).unwrap().trim())).collect()
}

#[test]
fn explain_ends_with_the_likely_costs() -> tile::Result<()> {
    let (x, picks) = (placeholder([9, 128, 128]), placeholder([128, 128]));
    let kernel =
        sum_with_transposes(&x, &picks, &mut placeholder([99])).warps(2).compile(Target::Sm90)?;
    let wanted = [
        ("registers are live", "sum"),
        ("store out may not be coalesced", "out.store"),
        ("each iteration converts the layout of f32[128, 128]", "sum = sum.t()"),
        ("occupancy is low", "sum = sum.t()"),
    ];
    let found = advice(&kernel);
    assert_eq!(found.len(), wanted.len(), "{found:#?}");
    for ((text, line), (cost, source)) in found.iter().zip(wanted) {
        assert!(
            text.contains(cost) && text.contains("remedy: ") && line.contains(source),
            "{found:#?}"
        );
    }
    let (x, mut out) = (placeholder([4, 1024]), placeholder([4, 1024]));
    assert_eq!(advice(&divergence(&x, &x, &mut out, 1024).compile(Target::Sm90)?), []);
    Ok(())
}

#[tile::jit(warps = 1)]
fn number<N: Dim>(out: &mut Tensor<i64, shape![2, N]>) {
    let n = N::program(0);
    if n % 3 == 0 {
        return;
    }
    out.store((arange::<2>(), n), arange::<2>() * num_programs(0) + n);
}

#[test]
fn many_small_programs_share_blocks() -> tile::Result<()> {
    const LEN: usize = 70_001;
    let want = (0..2 * LEN).map(|at| if (at % LEN).is_multiple_of(3) { 0 } else { at as i64 });
    for dev in &Device::for_tests()? {
        let mut out = dev.zeros([2, LEN])?;
        number(&mut out).launch(dev)?;
        assert!(out.to_vec()?.into_iter().eq(want.clone()), "{dev}");
    }
    for (len, is_shared) in [(LEN, true), (1000, false)] {
        let kernel = number(&mut placeholder([2, len])).compile(Target::Sm80)?;
        assert_eq!(kernel.output().paths.contains(&"PersistentSmall"), is_shared);
    }
    Ok(())
}

/// Its sum passes through two loops, and takes half of the registers.
#[tile::jit(warps = 8)]
fn convolution<H: Dim, W: Dim, C: Dim, O: Dim, M: Dim, const BM: usize, const BN: usize>(
    x: &Tensor<bf16, (H, W, C)>,
    w: &Tensor<bf16, shape![O, 9, C]>,
    y: &mut Tensor<bf16, (M, O)>,
) {
    let (o, m) = (O::program_tile::<BN>(0), M::program_tile::<BM>(1));
    let (row, column) = (m.index().col() / W::len(), m.index().col() % W::len());
    let mut sum = zeros::<f32, (BM, BN)>();
    for tap in 0..9 {
        for c in C::tiles::<64>() {
            let patch = x.gather((row + tap / 3 - 1, column + tap % 3 - 1, c.index().row()));
            sum += dot(patch, w.load((o, tap, c)).t());
        }
    }
    y.store((m, o), sum.cast());
}

#[test]
fn a_sum_that_nested_loops_carry_counts_once() -> tile::Result<()> {
    let (x, w) = (placeholder([64, 64, 256]), placeholder([256, 9, 256]));
    for (rows, columns) in [(128, 256), (256, 128)] {
        let kernel = convolution(&x, &w, &mut placeholder([4096, 256]), rows, columns)
            .compile(Target::Sm90)?;
        assert!(!kernel.output().spills_badly, "{}", kernel.explain());
    }
    Ok(())
}
