//! Some candidate of each kernel that needs shared memory fits each target, in each type.

use tile::prelude::*;
use tile_kernels::model::epilogue::Identity;
use tile_kernels::model::*;

#[track_caller]
fn assert_fits<T>(case: &str, mut compile: impl FnMut(Target) -> tile::Result<tile::Compiled>) {
    // Turing has the least shared memory, and the others keep several stages in theirs.
    for target in [Target::Sm75, Target::Sm86, Target::Sm90] {
        if let Err(error) = compile(target) {
            panic!("{case} in {} for {target}: {error}", std::any::type_name::<T>());
        }
    }
}

/// `small` is a candidate's tile and stages, and `depth` the greatest that relies on it.
fn check_heads<T: Float>(depth: usize, small: [usize; 3]) {
    let ([rows, cols, stages], case) = (small, format!("attention of depth {depth}"));
    let (x, mut out) = (placeholder::<T, 3>([2, 200, depth]), placeholder([2, 200, depth]));
    let config = attention::Config { BM: rows, BN: cols, stages, ..Default::default() };
    assert_fits::<T>(&case, |target| {
        attention(&x, &x, &x, &mut out, 0.1, true).config(config).compile(target)
    });
}

#[test]
fn attention_fits_at_any_depth() {
    check_heads::<f32>(64, [64, 32, 2]);
    check_heads::<bf16>(512, [16, 16, 1]);
    check_heads::<f64>(128, [16, 16, 1]);
    check_heads::<f64>(575, [4, 4, 1]);
}

#[test]
fn a_launch_finds_a_candidate_for_a_large_head() -> tile::Result<()> {
    let dev = Device::sim(Target::Sm86)?;
    let (x, mut out) = (dev.zeros::<f32, 3>([1, 70, 256])?, dev.zeros([1, 70, 256])?);
    assert_eq!(attention(&x, &x, &x, &mut out, 0.1, true).prepare(&dev)?.BN, 16);
    Ok(())
}

#[test]
fn compiling_takes_the_first_candidate_that_fits() -> tile::Result<()> {
    let (x, mut out) = (placeholder::<f32, 3>([2, 200, 128]), placeholder([2, 200, 128]));
    for (target, tile) in [(Target::Sm90, "BM=64 BN=32"), (Target::Sm75, "BN=16")] {
        let text =
            attention(&x, &x, &x, &mut out, 0.1, true).compile(target)?.explain().to_string();
        assert!(text.contains(tile), "{text}");
    }
    Ok(())
}

fn check_products<T: Float>() {
    let (x, mut out) = (placeholder::<T, 2>([1024; 2]), placeholder::<T, 2>([1024; 2]));
    assert_fits::<T>("matmul", |target| matmul(&x, &x, &mut out).compile(target));
    assert_fits::<T>("matmul_with", |target| {
        matmul_with::<Identity, _, _>(&x, &x, None, None, &mut out).compile(target)
    });
    let (x, mut out) = (placeholder::<T, 3>([2, 1024, 1024]), placeholder([2, 1024, 1024]));
    assert_fits::<T>("matmul_batched", |target| matmul_batched(&x, &x, &mut out).compile(target));
}

/// Compiles each kernel of serving at a real size, and gives its explanation for Hopper.
fn check_serving<T: Float>() -> Vec<String> {
    let mut explanations = Vec::new();
    let mut check =
        |case: &str, compile: &mut dyn FnMut(Target) -> tile::Result<tile::Compiled>| {
            assert_fits::<T>(case, &mut *compile);
            explanations.push(compile(Target::Sm90).unwrap().explain().to_string());
        };
    let (starts, table, lens) = (placeholder([9]), placeholder([8, 64]), placeholder([8]));

    let (q, k) = (placeholder::<T, 4>([4096, 8, 4, 128]), placeholder([4096, 8, 128]));
    let mut out = placeholder(q.shape());
    check("packed", &mut |to| {
        packed_attention(&q, &k, &k, &starts, &mut out, 0.1, true).compile(to)
    });

    let (q, k) = (placeholder::<T, 5>([8, 8, 4, 512, 128]), placeholder([512, 16, 8, 128]));
    let mut out = placeholder(q.shape());
    check("paged", &mut |to| {
        paged_attention(&q, &k, &k, &table, &lens, &mut out, 0.1, true).compile(to)
    });

    let (q, k) = (placeholder::<T, 3>([8, 128, 576]), placeholder([512, 64, 576]));
    let mut out = placeholder([8, 128, 512]);
    check("latent", &mut |to| latent_attention(&q, &k, &table, &lens, &mut out, 0.1).compile(to));

    let (x, mut out) = (placeholder::<T, 2>([1024; 2]), placeholder([1024; 2]));
    let (w, tokens) = (placeholder([8, 1024, 1024]), placeholder([1024]));
    check("experts", &mut |to| {
        grouped_matmul(&x, Some(&tokens), &w, &starts, &mut out).compile(to)
    });

    let (words, scales) = (placeholder([128, 1024]), placeholder([8, 1024]));
    check("int4", &mut |to| int4_linear(&x, &words, &scales, &scales, &mut out)?.compile(to));

    let (x, rows, blocks) = (placeholder([1024; 2]), placeholder([1024, 8]), placeholder([8, 8]));
    check("fp8", &mut |to| fp8_linear(&x, &rows, &x, &blocks, &mut out)?.compile(to));

    let (x, w) = (placeholder::<T, 4>([8, 56, 56, 128]), placeholder([128, 3, 3, 128]));
    let mut out = placeholder(x.shape());
    check("convolution", &mut |to| conv2d_nhwc(&x, &w, None, &mut out, 1, 1, 1).compile(to));
    explanations
}

#[test]
fn the_kernels_of_serving_fit_and_are_pipelined() {
    check_serving::<f32>();
    for text in check_serving::<bf16>() {
        assert!(text.contains("dot: wgmma") && text.contains("a pipeline of"), "{text}");
        assert!(!text.contains("not pipelined"), "{text}");
    }
}

#[test]
fn products_fit() {
    check_products::<bf16>();
    check_products::<f32>();
    check_products::<f64>();
}
