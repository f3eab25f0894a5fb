//! Hopper's paths: each is taken where it should be, and gives way where it would be wrong.

use crate::bench::kernels::{attention, matmul};
use crate::bench::workloads::{Attention, Matmul};
use crate::benchmark::check_with;
use crate::pipelining::Operands;
use tile::ErrorKind;
use tile::prelude::*;

const SENTINEL: bf16 = bf16::from_f32_const(-7.5);

fn rounded(values: &[f32]) -> Vec<bf16> {
    values.iter().map(|&value| bf16::from_f32(value)).collect()
}

fn blocks(schedule: Schedule) -> matmul::Config {
    matmul::Config { BM: 64, BN: 64, BK: 32, warps: 4, stages: 5, schedule, ..Default::default() }
}

fn explain(launch: tile::Result<tile::Compiled>) -> String {
    launch.unwrap().explain().to_string()
}

#[test]
fn every_schedule_gives_the_same_results() {
    for &schedule in Schedule::ALL {
        check_with(Matmul { m: 136, n: 80, k: 72 }, blocks(schedule));
        let config =
            attention::Config { BM: 128, BN: 32, warps: 8, schedule, ..Default::default() };
        check_with(Attention { heads: 1, len: 150, depth: 64, causal: true }, config);
    }
}

#[test]
fn each_schedule_adds_its_instructions() {
    let (x, mut out) = (placeholder::<bf16, 3>([8, 1024, 128]), placeholder([8, 1024, 128]));
    let mut ptx = |schedule| {
        let config =
            attention::Config { BM: 128, BN: 64, warps: 8, schedule, ..Default::default() };
        let launch = attention(&x, &x, &x, &mut out, 0.1, true).config(config);
        launch.compile(Target::Sm90).unwrap().ptx().to_owned()
    };
    let added = [
        "wgmma.mma_async",
        "cp.async.bulk.tensor",
        "%nctaid.x",
        "wait_group.sync.aligned 1",
        "bar.arrive",
    ];
    let texts: Vec<String> = Schedule::ALL.iter().map(|&schedule| ptx(schedule)).collect();
    for (pair, instruction) in texts.windows(2).zip(added) {
        assert!(!pair[0].contains(instruction) && pair[1].contains(instruction), "{instruction}");
    }
}

/// Clusters pair rows of tiles or columns, whichever shares more. A grid that is odd there gets spare blocks.
#[test]
fn clusters_share_tiles_in_any_grid() {
    for (bm, bn, axis) in [(64, 128, 1), (128, 64, 0), (64, 96, 1)] {
        let config = matmul::Config { BM: bm, BN: bn, ..blocks(Schedule::Clusters) };
        let (x, mut out) = (placeholder::<bf16, 2>([1024, 1024]), placeholder([1024, 1024]));
        let text = matmul(&x, &x, &mut out)
            .config(config)
            .compile(Target::Sm90)
            .unwrap()
            .explain()
            .to_string();
        assert_eq!(
            text.matches(&format!("two neighbours on grid axis {axis}")).count(),
            1,
            "{text}"
        );
        for (rows, columns, k) in [
            (2, 2, 200),
            (4, 2, 8),
            (3, 2, 72),
            (2, 3, 72),
            (3, 3, 72),
            (9, 2, 40),
            (1, 1, 40),
            (2, 2, 0),
        ] {
            check_with(Matmul { m: rows * bm - 8, n: columns * bn - 16, k }, config);
        }
    }
    let config = attention::Config {
        BM: 128,
        BN: 32,
        warps: 8,
        schedule: Schedule::Clusters,
        ..Default::default()
    };
    let (x, mut out) = (placeholder::<bf16, 3>([8, 1024, 64]), placeholder([8, 1024, 64]));
    for (causal, says) in [(false, "multicast"), (true, "blocks form no clusters, because")] {
        let kernel = attention(&x, &x, &x, &mut out, 0.1, causal)
            .config(config)
            .compile(Target::Sm90)
            .unwrap();
        assert!(kernel.explain().to_string().contains(says), "{}", kernel.explain());
        check_with(Attention { heads: 2, len: 200, depth: 64, causal }, config);
    }
}

#[test]
fn any_number_of_iterations_suits_any_number_of_stages() {
    for dev in Device::for_tests().unwrap() {
        for (iterations, stages) in
            (0..=6).flat_map(|iterations| (1..=5).map(move |stages| (iterations, stages)))
        {
            let operands = Operands::new(192, 32, 32 * iterations);
            let a = dev.upload(&rounded(&operands.a), [192, 32 * iterations]).unwrap();
            let b = dev.upload(&rounded(&operands.b), [32 * iterations, 32]).unwrap();
            let mut out = dev.upload(&[SENTINEL; 192 * 32], [192, 32]).unwrap();
            let config = matmul::Config { BN: 32, stages, ..blocks(Schedule::default()) };
            matmul(&a, &b, &mut out).config(config).launch(&dev).unwrap();
            let want = rounded(&operands.product);
            assert!(
                out.to_vec().unwrap() == want,
                "on {dev}: {iterations} iterations, {stages} stages"
            );
        }
    }
}

#[test]
fn a_view_that_starts_off_alignment_takes_a_path_without_tma() {
    let values: Vec<bf16> = (0..2 + 64 * 64).map(|at| bf16::from_f32((at % 13) as f32)).collect();
    let identity: Vec<bf16> =
        (0..64 * 64).map(|at| bf16::from_f32(f32::from(at % 65 == 0))).collect();
    for dev in Device::for_tests().unwrap() {
        let (all, b) = (
            dev.upload(&values, [values.len()]).unwrap(),
            dev.upload(&identity, [64, 64]).unwrap(),
        );
        let (shifted, mut out) = (all.slice(2..), dev.zeros([64, 64]).unwrap());
        let (a, config) =
            (shifted.strided([64, 64], [64, 1]).unwrap(), blocks(Schedule::default()));
        matmul(&a, &b, &mut out).config(config).launch(&dev).unwrap();
        assert_eq!(out.to_vec().unwrap(), values[2..], "on {dev}");
        let text = explain(matmul(&a, &b, &mut out).config(config).compile(Target::Sm90));
        assert!(text.contains("a cannot use TMA, because its rows do not start"), "{text}");
        assert!(text.contains("load b: by TMA") && text.contains("wgmma"), "{text}");
    }
}

#[test]
fn a_store_keeps_what_lies_beside_its_view() {
    let (rows, pitch, depth) = (100, 1256, 32);
    for dev in Device::for_tests().unwrap() {
        for columns in [1004, 1008] {
            let operands = Operands::new(rows, columns, depth);
            let transposed =
                (0..columns * depth).map(|at| operands.b[at % depth * columns + at / depth]);
            let a = dev.upload(&rounded(&operands.a), [rows, depth]).unwrap();
            let b = dev.upload(&rounded(&Vec::from_iter(transposed)), [columns, depth]).unwrap();
            let mut all = dev.upload(&vec![SENTINEL; rows * pitch], [rows, pitch]).unwrap();
            let (mut out, config) = (
                all.strided_mut([rows, columns], [pitch, 1]).unwrap(),
                blocks(Schedule::default()),
            );
            let text = explain(matmul(&a, &b.t(), &mut out).config(config).compile(Target::Sm90));
            assert_eq!(text.contains("store out: by TMA"), columns == 1008, "{text}");
            matmul(&a, &b.t(), &mut out).config(config).launch(&dev).unwrap();
            let product = rounded(&operands.product);
            let want = |at: usize| {
                let (row, column) = (at / pitch, at % pitch);
                if column < columns { product[row * columns + column] } else { SENTINEL }
            };
            assert!(all.to_vec().unwrap().into_iter().eq((0..rows * pitch).map(want)), "on {dev}");
        }
    }
}

#[test]
fn a_configuration_that_cannot_fit_is_refused_with_the_amounts() {
    let (a, mut out) = (placeholder::<bf16, 2>([1024, 1024]), placeholder([1024, 1024]));
    let wide = matmul::Config { BM: 256, BN: 256, BK: 64, ..Default::default() };
    for (config, amounts) in [
        (
            matmul::Config { warps: 16, ..wide },
            "needs 128 registers in each thread for the accumulators of one `wgmma`, and the limit is 68",
        ),
        (
            matmul::Config { warps: 8, stages: 4, BM: 128, BK: 128, ..wide },
            "bytes of shared memory, and the limit is 232448",
        ),
    ] {
        let pinned = matmul(&a, &a, &mut out).config(config).schedule(Schedule::default());
        let error = pinned.compile(Target::Sm90).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Limit);
        assert!(error.to_string().contains(amounts), "{error}");
    }
}

#[test]
fn a_configuration_that_fits_a_simpler_schedule_takes_it() -> tile::Result<()> {
    let dev = Device::sim(Target::Sm90)?;
    let operands = Operands::new(64, 64, 64);
    let a = dev.upload(&rounded(&operands.a), [64, 64])?;
    let (b, mut out) = (dev.upload(&rounded(&operands.b), [64, 64])?, dev.zeros([64, 64])?);
    let config = matmul::Config { BM: 256, BN: 256, BK: 64, warps: 16, ..Default::default() };
    let text = matmul(&a, &b, &mut out).config(config).compile(Target::Sm90)?.explain().to_string();
    assert!(text.contains("the schedule is Portable, since under Turns"), "{text}");
    matmul(&a, &b, &mut out).config(config).launch(&dev)?;
    assert_eq!(out.to_vec()?, rounded(&operands.product));
    Ok(())
}

/// The scaled queries stay in registers, and have the size of the weights, which could take their registers.
#[test]
fn an_operand_in_registers_outlives_the_other_dots_of_its_loop() -> tile::Result<()> {
    use tile_kernels::model::attention;
    let shape = [1, 256, 64];
    let data = Vec::from_iter((0..256 * 64).map(|i| f16::from_f32((i as f32 * 0.37).sin())));
    let mut hoppers = Device::for_tests()?;
    hoppers.retain(|dev| dev.target() == Some(Target::Sm90));
    if hoppers.is_empty() {
        // `TILE_DEVICE` names another device.
        hoppers.push(Device::sim(Target::Sm90)?);
    }
    for dev in &hoppers {
        let (x, mut out) = (dev.upload(&data, shape)?, dev.zeros(shape)?);
        let mut results = Vec::new();
        for schedule in [Schedule::Portable, Schedule::Warpgroups, Schedule::Roles] {
            let config =
                attention::Config { BM: 128, BN: 64, warps: 8, schedule, ..Default::default() };
            let kernel =
                attention(&x, &x, &x, &mut out, 0.1, false).config(config).compile(Target::Sm90)?;
            assert_eq!(kernel.ptx().contains("nanosleep"), schedule != Schedule::Portable);
            attention(&x, &x, &x, &mut out, 0.1, false).config(config).launch(dev)?;
            results.push(out.to_vec()?);
        }
        let is_near = |(a, b): (&f16, &f16)| (a.to_f32() - b.to_f32()).abs() < 4e-3;
        assert!(
            results.iter().all(|result| result.iter().zip(&results[0]).all(is_near)),
            "on {dev}"
        );
    }
    Ok(())
}

#[test]
fn two_small_blocks_of_attention_get_the_registers_to_share_a_multiprocessor() -> tile::Result<()> {
    use tile_kernels::model::attention;
    let (q, mut out) = (placeholder::<bf16, 3>([8, 1024, 64]), placeholder([8, 1024, 64]));
    for (keys, is_paired) in [(128, true), (32, false)] {
        let config = attention::Config { BM: 64, BN: keys, warps: 4, ..Default::default() };
        let kernel =
            attention(&q, &q, &q, &mut out, 0.1, true).config(config).compile(Target::Sm90)?;
        assert_eq!(kernel.ptx().contains(".maxnreg 128"), is_paired);
    }
    Ok(())
}
