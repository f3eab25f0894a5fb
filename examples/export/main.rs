//! Exports a tuned matmul, runs it from `run.c`, and times that beside Tile's own launch.
//!
//! `cargo run --release --example export -- 4096` takes matrices of that size. Without a GPU or a C
//! compiler it only exports.

use std::error::Error;
use std::fs;
use std::process::Command;
use tile::prelude::*;

const ROUNDS: usize = 5;
const LAUNCHES: u32 = 50;

#[tile::autotune(BM = [128], BN = [128, 256], BK = [64], warps = [8], stages = [3, 4], key = [M, N, K])]
#[tile::jit]
fn matmul<M: Dim, N: Dim, K: Dim, const BM: usize, const BN: usize, const BK: usize>(
    a: &Tensor<bf16, (M, K)>,
    b: &Tensor<bf16, (K, N)>,
    c: &mut Tensor<bf16, (M, N)>,
) {
    let (m, n) = (M::program_tile::<BM>(0), N::program_tile::<BN>(1));
    let mut acc = zeros::<f32, (BM, BN)>();
    for k in K::tiles::<BK>() {
        acc += dot(a.load((m, k)), b.load((k, n)));
    }
    c.store((m, n), acc.cast());
}

fn bytes(values: &[bf16]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

/// What a command prints, if it succeeds.
fn run(command: &mut Command) -> Result<String, Box<dyn Error>> {
    let output = command.output()?;
    if !output.status.success() {
        return Err(format!("{command:?}: {}", String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}

fn main() -> Result<(), Box<dyn Error>> {
    // `cargo test` may pass words of its own.
    let size = std::env::args().nth(1).and_then(|word| word.parse().ok()).unwrap_or(512usize);
    let (dev, folder, shape) = (Device::best()?, tempfile::tempdir()?, [size, size]);
    let exported = folder.path().join("matmul");

    let has_cc = Command::new("cc").arg("--version").output().is_ok();
    let Some(target) = dev.target().filter(|_| dev.is_gpu() && has_cc) else {
        let (x, mut c) = (placeholder(shape), placeholder(shape));
        let export = matmul(&x, &x, &mut c)
            .stages(2)
            .export("matmul", dev.target().unwrap_or(Target::Sm90))?;
        export.save(&exported)?;
        assert_eq!(tile::Export::load(&exported)?, export);
        println!("{export:?} was saved. Skipped its launch, which needs a GPU and `cc`.");
        return Ok(());
    };

    let values =
        Vec::from_iter((0..size * size).map(|at| bf16::from_f32((at % 251) as f32 / 125.0 - 1.0)));
    let (a, b, mut c) =
        (dev.upload(&values, shape)?, dev.upload(&values, shape)?, dev.zeros(shape)?);
    let tuned = matmul(&a, &b, &mut c).prepare(&dev)?;
    matmul(&a, &b, &mut c).config(tuned).export("matmul", target)?.save(&exported)?;

    fs::write(folder.path().join("run.c"), include_str!("run.c"))?;
    fs::write(folder.path().join("input"), bytes(&values))?;
    let words = [
        "-O2",
        "-Wall",
        "-Wextra",
        "run.c",
        "matmul/tile_matmul.c",
        "-l:libcuda.so.1",
        "-o",
        "run",
    ];
    run(Command::new("cc").args(words).current_dir(&folder))?;

    // Each program warms up with one batch and times the next. The rounds alternate, and the
    // median counts.
    let (mut native, mut from_c) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let mut batch = || {
            (0..LAUNCHES).try_for_each(|_| matmul(&a, &b, &mut c).launch(&dev))?;
            dev.record()
        };
        let (start, end) = (batch()?, batch()?);
        end.synchronize()?;
        native.push(end.since(&start)?.as_secs_f64() * 1e6 / f64::from(LAUNCHES));

        let mut program = Command::new(folder.path().join("run"));
        program.args([size.to_string(), LAUNCHES.to_string()]).current_dir(&folder);
        from_c.push(run(&mut program)?.trim().parse()?);
    }
    let [native, from_c] = [native, from_c].map(|mut times| {
        times.sort_by(f64::total_cmp);
        times[ROUNDS / 2]
    });
    assert!(fs::read(folder.path().join("output"))? == bytes(&c.to_vec()?), "the results differ");
    println!(
        "{size}^3 on {} with {tuned}: equal results; {native:.2} us from Rust, {from_c:.2} us from C, \
         a ratio of {:.3}",
        dev.name(),
        from_c / native
    );
    Ok(())
}
