//! NVIDIA's assembler accepts our PTX, and keeps the benchmark's kernels in registers.
//!
//! The assembler is the one that `TILE_PTXAS` names, which must then work, or else `ptxas` on the
//! path. With neither, these tests say that they were skipped.

use crate::bench::workloads::{Visitor, Workload, basics, suite};
use crate::paths::placeholders;
use crate::snapshots;
use std::ffi::OsString;
use std::io::Write;
use std::process::{Command, Stdio};
use tile::Compiled;
use tile::prelude::*;

pub struct Assembler(OsString);

impl Assembler {
    pub fn find() -> Option<Assembler> {
        let named = std::env::var_os("TILE_PTXAS").filter(|path| !path.is_empty());
        if named.is_none() && Command::new("ptxas").arg("--version").output().is_err() {
            // Past the test harness, which would hide it.
            std::io::stderr().write_all(b"ptxas tests skipped: TILE_PTXAS is not set\n").unwrap();
            return None;
        }
        Some(Assembler(named.unwrap_or("ptxas".into())))
    }

    /// With `strict`, any use of local memory is an error.
    pub fn assemble(&self, kernel: &Compiled, strict: bool) -> Result<(), String> {
        let mut command = Command::new(&self.0);
        let target = kernel.ptx().lines().find_map(|line| line.strip_prefix(".target ")).unwrap();
        command.args(["--gpu-name", target, "--warning-as-error"]);
        if strict {
            command.args(["--warn-on-spills", "--warn-on-local-memory-usage"]);
        }
        let name = format!("tile-{}-{:?}.cubin", std::process::id(), std::thread::current().id());
        let cubin = std::env::temp_dir().join(name);
        command.arg("--output-file").arg(&cubin).arg("-");
        let spawned = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.map_err(|error| format!("cannot run {:?}: {error}", self.0))?;
        // If it stops reading, its status and message say why.
        let _ = child.stdin.take().unwrap().write_all(kernel.ptx_with_lines().as_bytes());
        let output = child.wait_with_output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        // It only informs that it made `wgmma` wait, with a code from C7500.
        if !output.status.success() || message.contains("(C75") {
            return Err(format!("{kernel:?}: {message}"));
        }
        std::fs::remove_file(cubin).map_err(|error| format!("{kernel:?} gave no code: {error}"))
    }
}

#[test]
fn snapshots_assemble() {
    let Some(ptxas) = Assembler::find() else { return };
    for (_, kernel) in Target::ALL.iter().copied().flat_map(snapshots::compiled) {
        ptxas.assemble(&kernel, false).unwrap();
    }
}

#[tile::jit(BM = 64, BN = 64, BK = 32)]
fn product<M: Dim, N: Dim, K: Dim, const BM: usize, const BN: usize, const BK: usize>(
    a: &Tensor<f16, (M, K)>,
    b: &Tensor<f16, (K, N)>,
    c: &mut Tensor<f32, (M, N)>,
) {
    let (m, n) = (M::program_tile::<BM>(0), N::program_tile::<BN>(1));
    let mut acc = zeros::<f32, (BM, BN)>();
    for k in K::tiles::<BK>() {
        acc += dot(a.load((m, k)), b.load((k, n)));
    }
    c.store((m, n), acc);
}

#[test]
fn grids_past_the_limits_of_cuda_assemble() {
    let Some(ptxas) = Assembler::find() else { return };
    for [m, n] in [[64, 1 << 23], [1 << 23, 1 << 23]] {
        let (a, b, mut c) = (placeholder([m, 64]), placeholder([64, n]), placeholder([m, n]));
        for &target in Target::ALL {
            ptxas.assemble(&product(&a, &b, &mut c).compile(target).unwrap(), false).unwrap();
        }
    }
}

struct Failures(Assembler, Vec<String>, Vec<Target>);

impl Visitor for Failures {
    fn visit(&mut self, name: &str, work: impl Workload) {
        let mut arrays = placeholders(&work);
        for &target in &self.2 {
            let kernel = work.call(&mut arrays, |launch| launch.compile(target));
            let kernel = kernel.map_err(|error| format!("for {target}: {error}"));
            let assembled = kernel.and_then(|kernel| self.0.assemble(&kernel, true));
            self.1.extend(assembled.err().map(|error| format!("{name}: {error}")));
        }
    }
}

#[test]
fn benchmark_kernels_assemble_without_spills() {
    let Some(ptxas) = Assembler::find() else { return };
    let mut failures = Failures(ptxas, Vec::new(), vec![Target::Sm90]);
    suite(&mut failures);
    // The other workloads have candidates for Hopper alone.
    failures.2 = Target::ALL.iter().copied().filter(|&target| target != Target::Sm90).collect();
    basics(&mut failures);
    assert!(failures.1.is_empty(), "{}", failures.1.join("\n"));
}
