//! Runs single passes from text to text, and shows that the verifier misses no synchronisation.
//!
//! `tests/passes/PASS/CASE.ir` is what a pass gets, and `CASE.snap` what it must give.

use super::{Context, PASSES};
use crate::sched::{Scheduled, parse, verify};
use crate::target::{Machine, Options, Schedule};
use crate::testing::{dense_facts, header};
use std::fs;
use std::path::{Path, PathBuf};

/// The input files of a pass.
fn cases(pass: &str) -> Vec<PathBuf> {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/passes").join(pass);
    let files = fs::read_dir(dir).into_iter().flatten().map(|entry| entry.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|it| it == "ir")).collect()
}

/// Runs the passes from this one on, up to a count.
fn run(text: &str, first: &str, count: usize) -> (Scheduled, Machine) {
    let (mut scheduled, (target, options)) = (parse(text).unwrap(), header(text));
    let facts = dense_facts(&scheduled.consumer.kernel.signature);
    let options = Options { schedule: Schedule::Clusters, ..options };
    let machine = Machine::new(&scheduled.consumer.kernel, &options, target).unwrap();
    let mut cx = Context::new(&facts, machine);
    for (_, pass) in PASSES.iter().skip_while(|(name, _)| *name != first).take(count) {
        pass(&mut scheduled, &mut cx).unwrap();
        verify::structure(&scheduled).unwrap();
    }
    (scheduled, machine)
}

#[test]
fn each_pass_gives_what_its_files_say() {
    for &(pass, _) in PASSES {
        assert!(!cases(pass).is_empty(), "{pass} has no file test");
        for path in cases(pass) {
            let text = fs::read_to_string(&path).unwrap();
            let output = run(&text, pass, 1).0.to_string();
            assert_ne!(output, parse(&text).unwrap().to_string(), "{path:?} shows nothing");
            assert_eq!(parse(&output).unwrap().to_string(), output, "{path:?} does not parse back");
            insta::with_settings!(
                { snapshot_path => path.parent().unwrap(), prepend_module_to_snapshot => false },
                { insta::assert_snapshot!(path.file_stem().unwrap().to_str(), output) }
            );
        }
    }
}

/// So the passes insert none that is needless, either.
#[test]
fn the_verifier_misses_no_deleted_wait_barrier_fence_or_release() {
    let steps = ["barrier", "warp_barrier", "proxy_fence", "mma_wait", "wait", "release"];
    let mut untried = Vec::from(steps);
    for path in cases("insert_barriers") {
        let (scheduled, machine) = run(&fs::read_to_string(&path).unwrap(), "insert_barriers", 1);
        verify::synchronization(&scheduled, machine).unwrap();
        let text = scheduled.to_string();
        let lines = Vec::from_iter(text.lines());
        for (at, line) in lines.iter().enumerate() {
            let word = line.split_whitespace().next().unwrap_or_default();
            if steps.contains(&word) {
                untried.retain(|&step| step != word);
                let broken = parse(&[&lines[..at], &lines[at + 1..]].concat().join("\n")).unwrap();
                let checked = verify::synchronization(&broken, machine);
                assert!(checked.is_err(), "{path:?} passes without line {}:\n{text}", at + 1);
            }
        }
    }
    assert_eq!(untried, [] as [&str; 0]);
}
