//! Which fast paths the benchmark's kernels take, so that none of them is lost in silence.

use crate::bench::check::Arrays;
use crate::bench::workloads::{Visitor, Workload, suite};
use std::fmt::Write;
use tile::Compiled;
use tile::prelude::*;

const FAST_PATHS: &[&str] = &[
    "TmaLoad",
    "CopyByProducer",
    "CopyAhead",
    "LoadAhead",
    "WgmmaShared",
    "WgmmaRegisters",
    "WgmmaAcrossIterations",
    "DotDelayed",
    "DotsUnrolled",
    "DotHoisted",
    "PingPong",
    "TmaStore",
];

/// A workload's arguments, with shapes but no memory.
pub fn placeholders<W: Workload>(work: &W) -> Arrays<W::Elem> {
    let inputs = work.input_lens().into_iter().map(|len| placeholder([len])).collect();
    let output = placeholder([work.output_shape().iter().product()]);
    Arrays { inputs, others: work.others(None).unwrap(), output }
}

/// Each workload's kernel in its default configuration.
fn compile_suite(target: Target) -> Vec<(String, Compiled)> {
    struct Kernels(Target, Vec<(String, Compiled)>);
    impl Visitor for Kernels {
        fn visit(&mut self, name: &str, work: impl Workload) {
            let compiled = work.call(&mut placeholders(&work), |launch| launch.compile(self.0));
            self.1.push((name.into(), compiled.unwrap()));
        }
    }
    let mut kernels = Kernels(target, Vec::new());
    suite(&mut kernels);
    kernels.1
}

#[test]
fn each_kernel_keeps_its_paths() {
    for target in [Target::Sm80, Target::Sm90, Target::Sm100] {
        let mut table = String::new();
        for (name, kernel) in compile_suite(target) {
            let output = kernel.output();
            let taken =
                Vec::from_iter(FAST_PATHS.iter().copied().filter(|it| output.paths.contains(it)));
            if !taken.is_empty() {
                writeln!(table, "{name}: {}", taken.join(" ")).unwrap();
            }
            for note in output.notes.iter().filter(|note| note.text.contains("(remedy: ")) {
                writeln!(table, "{name}: {}", note.text.split(" (remedy: ").next().unwrap())
                    .unwrap();
            }
        }
        insta::assert_snapshot!(target.to_string(), table);
    }
}

/// ptxas drops the predicate of a TMA load that an elected lane starts, so no other lane may get there.
#[test]
fn each_tma_load_stands_under_the_branch_of_an_election() {
    let mut copies = 0;
    for (name, kernel) in compile_suite(Target::Sm90) {
        let lines = Vec::from_iter(kernel.ptx().lines().map(str::trim).filter(|&it| it != "}"));
        let mut end_of_branch = None;
        for pair in lines.windows(2) {
            if let Some(rest) = pair[0].strip_prefix("elect.sync _|") {
                let branch = format!("@!{} bra ", rest.trim_end_matches(", -1;"));
                let label =
                    pair[1].strip_prefix(&branch).unwrap_or_else(|| panic!("{name}: {pair:?}"));
                end_of_branch = Some(label.replace(';', ":"));
            }
            end_of_branch.take_if(|label| label == pair[0]);
            if pair[0].contains("mbarrier::complete_tx") {
                assert!(end_of_branch.is_some(), "{name}: {}", pair[0]);
                copies += 1;
            }
        }
    }
    assert!(copies > 0);
}
