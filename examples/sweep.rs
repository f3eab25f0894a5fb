//! Sweeps a matmul over configurations and sizes, and saves the report as CSV, JSON and HTML.
//!
//! `cargo run --release --features report --example sweep -- FOLDER`. Run again with the same folder,
//! it resumes. With no folder it keeps nothing.

use std::path::PathBuf;
use tile::prelude::*;

#[tile::autotune(
    BM = [64, 128], BN = [64, 128, 256], BK = [64], warps = [4, 8],
    keep = BM * BN <= 4096 * warps && 16 * warps <= BM,
)]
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

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let dev = Device::best()?;
    let scratch = tempfile::tempdir()?;
    let folder = std::env::args_os().nth(1).map_or(scratch.path().into(), PathBuf::from);
    std::fs::create_dir_all(&folder)?;

    let sizes = if dev.is_gpu() { [512, 1024, 2048, 4096] } else { [16, 32, 48, 64] };
    let series = tile::Series::new("matmul").resume(folder.join("progress.json"));
    let report = series.run(&dev, sizes, |n: usize| {
        // A GPU multiplies zeros faster than other numbers, since they draw less power.
        let value = |i: usize| bf16::from_f32((i.wrapping_mul(40_503) % 1021) as f32 / 510.0 - 1.0);
        let a = dev.upload(&Vec::from_iter((0..n * n).map(value)), [n, n])?;
        let (b, mut c) = (dev.upload(&a.to_vec()?, [n, n])?, dev.zeros([n, n])?);
        let sweep = matmul(&a, &b, &mut c).sweep(&dev)?;

        // The counts follow from the kernel and its arguments.
        let n = n as u64;
        assert_eq!((sweep.bytes(), sweep.flops()), (Some(6 * n * n), Some(2 * n * n * n)));
        Ok(sweep)
    })?;

    println!("{report}\n");
    let paths = report.save_in(&folder)?;
    if folder == scratch.path() {
        println!("Name a folder to keep this as CSV, JSON and HTML.");
    } else {
        paths.into_iter().for_each(|path| println!("saved {}", path.display()));
    }
    Ok(())
}
