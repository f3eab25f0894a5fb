//! A few hundred random programs, and the tester's own parts.

use std::ops::Range;
use std::process::Command;
use tile_fuzz::*;
use tile_ir::{BinaryOp, Constant, ElemType, Op};

/// Runs the binary, and gives its exit code and output.
fn fuzz(args: &str) -> (Option<i32>, String) {
    fuzz_with(&[], args)
}

fn fuzz_with(variables: &[(&str, &str)], args: &str) -> (Option<i32>, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tile-fuzz"));
    let ran = command.args(args.split(' ')).envs(variables.iter().copied()).output().unwrap();
    (ran.status.code(), String::from_utf8_lossy(&[ran.stdout, ran.stderr].concat()).into())
}

fn agree(device: &str, seeds: Range<u64>) {
    let count = seeds.end - seeds.start;
    let (code, output) =
        fuzz(&format!("--device {device} --seed {} --count {count} --shrink 1", seeds.start));
    assert!(code == Some(0) && output.contains(" 0 failed"), "{output}");
}

fn small(seed: u64) -> Recipe {
    Recipe::new(seed, Scale::Small)
}

#[test]
fn the_simulator_agrees() {
    agree("sim", 0..200);
}

#[test]
fn the_gpu_agrees() {
    match tile_runtime::Device::cuda(0) {
        Ok(_) => agree("cuda:0", 0..200),
        Err(error) => {
            use std::io::Write;
            // The test harness would swallow `eprintln!`.
            writeln!(std::io::stderr(), "random programs on the GPU skipped: {error}").unwrap();
        }
    }
}

/// A host that lacks a width runs its seeds with the widest that it has.
#[cfg(feature = "mlir")]
#[test]
fn machine_code_agrees() {
    for (bits, seed) in [("512", 400), ("256", 480), ("128", 560)] {
        let args = format!("--device cpu --seed {seed} --count 80 --shrink 1");
        let (code, output) = fuzz_with(&[("TILE_VECTOR_BITS", bits)], &args);
        assert!(code == Some(0) && output.contains("80 agreed"), "{bits} bits: {output}");
    }
}

#[test]
fn the_optimiser_agrees() {
    agree("interpreter", 200..400);
}

fn gradients_agree(device: &str, seeds: Range<u64>) {
    let (seed, count) = (seeds.start, seeds.end - seeds.start);
    let (code, output) =
        fuzz(&format!("--gradients --device {device} --seed {seed} --count {count}"));
    assert!(code == Some(0) && output.starts_with("0 failed"), "{output}");
}

#[test]
fn gradients_match_finite_differences() {
    gradients_agree("interpreter", 0..250);
}

#[test]
fn gradients_match_on_the_simulator() {
    gradients_agree("sim", 250..300);
}

#[test]
fn a_seed_always_gives_the_same_case() {
    let text = |seed| generate(seed, Scale::Small).unwrap().to_string();
    assert_eq!(text(7), text(7));
    assert_ne!(text(7).replace("case_7", "case_8"), text(8));
    tile_ir::parse(&text(7)).unwrap();
}

#[test]
fn every_loop_feature_comes_with_no_iteration_and_with_fewer_than_the_stages() {
    let [mut empty, mut short, mut long] = [(); 3].map(|()| Feature::ALL.to_vec());
    // The optimiser may remove an empty loop, and the one that is then first may not be exact in any order.
    empty.retain(|&feature| feature != Feature::Split);
    for seed in 0..3000 {
        let case = generate(seed, Scale::Small).unwrap();
        for (feature, iterations) in case.features {
            let missing = match iterations {
                0 => &mut empty,
                _ if iterations < case.options.stages => &mut short,
                _ => &mut long,
            };
            missing.retain(|&other| other != feature);
        }
        if empty.is_empty() && short.is_empty() && long.is_empty() {
            return;
        }
    }
    panic!("never empty: {empty:?}, never short: {short:?}, never long: {long:?}");
}

#[test]
fn a_stress_case_fills_the_card_and_replays_by_its_name() {
    let recipe = Recipe::new(3, Scale::Stress);
    assert_eq!("stress-3".parse(), Ok(recipe.clone()));
    assert_eq!(recipe.to_string(), "stress-3");
    assert!(recipe.build().unwrap().grid.iter().product::<u64>() >= 4 * 132);
}

#[test]
fn a_failure_shrinks_and_replays() {
    let guilty = |recipe: &Recipe| {
        let kernel = recipe.build().unwrap().kernel;
        kernel.insts.iter().any(|(_, inst)| inst.op == Op::Binary(BinaryOp::MulHigh))
    };
    let size = |recipe: &Recipe| recipe.build().unwrap().kernel.insts.len();
    let large = (0..).map(small).find(|recipe| guilty(recipe) && size(recipe) > 300).unwrap();
    let test = |recipe: &Recipe| {
        if guilty(recipe) {
            Outcome::Failed(Stage::Results, "guilty".into())
        } else {
            Outcome::Agreed(Vec::new())
        }
    };
    let (small, _) = shrink(large, Stage::Results, String::new(), test);
    assert!(guilty(&small) && size(&small) < 60, "{}", small.build().unwrap());

    let (code, output) = fuzz(&format!("--device interpreter --replay {small}"));
    assert!(code == Some(0) && output.contains(&small.build().unwrap().to_string()), "{output}");
}

#[test]
fn tolerances() {
    use Tolerance::*;
    for (a, b, strictest) in [
        (f32::NAN, -f32::NAN, Some(Exact)),
        (0.0, -0.0, Some(Accurate)),
        (1.0, 1.0 + 5.0 * f32::EPSILON, Some(Accurate)),
        (0.0, 2.0 * f32::EPSILON, Some(Cancelling)),
        (0.0, 3.0 * f32::EPSILON, Some(Loose)),
        (1.0, 1.0 + 6.0 * f32::EPSILON, Some(Loose)),
        (1.0, 1.01, None),
        (1.0, f32::INFINITY, None),
        (f32::NAN, f32::INFINITY, None),
    ] {
        let [x, y] = [a, b].map(|x| Constant::float(ElemType::F32, x.into()));
        assert_eq!(
            [Exact, Accurate, Cancelling, Loose]
                .into_iter()
                .find(|tolerance| tolerance.accepts(x, y)),
            strictest,
            "{a} {b}"
        );
    }
}

#[test]
fn a_case_that_overruns_costs_only_itself() {
    let (code, output) = fuzz("--device interpreter --count 3 --timeout 0 --shrink 0");
    assert!(
        code == Some(1) && output.contains("no result within") && output.contains(" 3 failed"),
        "{output}"
    );
}

#[test]
fn bad_flags_are_named() {
    for (args, want) in [
        ("--device tpu", "unknown device `tpu`"),
        ("--count many", "many"),
        ("--sede 1", "--sede"),
        ("--jobs 0", "zero"),
    ] {
        let (code, output) = fuzz(args);
        assert!(code == Some(2) && output.contains(want), "{output}");
    }
}
