//! The IR and PTX of a few small kernels. After a change that is meant, run `cargo insta review`.

use crate::bench::kernels::{attention, matmul, saxpy, softmax, transpose};
use tile::Compiled;
use tile::prelude::*;

#[tile::jit(B = 128)]
fn logistic<N: Dim, const B: usize>(x: &mut Tensor<f32, (N,)>) {
    let n = N::program_tile::<B>(0);
    x.store(n, 1.0 / (1.0 + (-x.load(n)).exp()));
}

/// Attention's heads, positions and head size.
const HEADS: [usize; 3] = [2, 256, 16];

/// Each kernel's name and code. The tiles are small, to keep the texts readable.
pub fn compiled(target: Target) -> Vec<(&'static str, Compiled)> {
    let (vector, mut other_vector) = (placeholder([4096]), placeholder([4096]));
    let (floats, mut other_floats) = (placeholder::<f32, 2>([256, 256]), placeholder([256, 256]));
    let (halves, mut other_halves) = (placeholder::<f16, 2>([256, 256]), placeholder([256, 256]));
    let blocks = matmul::Config { BM: 32, BN: 32, BK: 32, warps: 4, ..Default::default() };
    let squares = transpose::Config { BR: 32, BC: 32, ..Default::default() };
    let line = saxpy::Config { B: 512, ..Default::default() };
    let (heads, mut other_heads) = (placeholder::<f16, 3>(HEADS), placeholder(HEADS));
    let tiles = attention::Config { BM: 16, BN: 16, warps: 1, stages: 2, ..Default::default() };
    let causal = attention(&heads, &heads, &heads, &mut other_heads, 0.25, true).config(tiles);
    let all = [
        ("attention", causal.compile(target)),
        ("saxpy", saxpy(2.0, &vector, &vector, &mut other_vector).config(line).compile(target)),
        ("logistic", logistic(&mut placeholder([1001])).compile(target)),
        ("softmax", softmax(&floats, &mut other_floats).warps(2).compile(target)),
        ("transpose", transpose(&floats, &mut other_floats).config(squares).compile(target)),
        ("matmul", matmul(&halves, &halves, &mut other_halves).config(blocks).compile(target)),
    ];
    all.into_iter().map(|(name, compiled)| (name, compiled.unwrap())).collect()
}

#[test]
fn ir() {
    for (name, kernel) in compiled(Target::Sm80) {
        insta::assert_snapshot!(format!("{name}_ir"), kernel.ir());
    }
}

#[test]
fn ptx() {
    for (name, kernel) in compiled(Target::Sm80) {
        insta::assert_snapshot!(format!("{name}_ptx"), kernel.ptx());
    }
}

/// A producer warp, a TMA pipeline of two stages, `wgmma`, a persistent loop and a TMA store.
#[test]
fn hopper_matmul() {
    let (x, mut out) = (placeholder::<f16, 2>([256, 256]), placeholder([256, 256]));
    let config =
        matmul::Config { BM: 64, BN: 32, BK: 32, warps: 4, stages: 5, ..Default::default() };
    let kernel = matmul(&x, &x, &mut out).config(config).compile(Target::Sm90).unwrap();
    assert!(kernel.ptx().contains("cp.async.bulk.tensor") && kernel.ptx().contains("wgmma"));
    insta::assert_snapshot!("hopper_matmul_ptx", kernel.ptx());
}

/// Two warpgroups in ping-pong, each with its second dot one iteration behind its first.
#[test]
fn hopper_attention() {
    let (x, mut out) = (placeholder::<f16, 3>(HEADS), placeholder(HEADS));
    let config = attention::Config { BM: 128, BN: 16, warps: 8, stages: 2, ..Default::default() };
    let launch = attention(&x, &x, &x, &mut out, 0.25, false).config(config);
    let kernel = launch.compile(Target::Sm90).unwrap();
    assert!(kernel.ptx().contains("cp.async.bulk.tensor") && kernel.ptx().contains("bar.arrive"));
    insta::assert_snapshot!("hopper_attention_ptx", kernel.ptx());
}
