use crate::{kernel, launch};
use tile_ir::interpret::Checks;
use tile_ir::*;

/// Runs lines on the tensors `x`, `flag` and `slice`, each of 8 zeros, and gives `x` or the finding.
fn check(lines: &str, programs: u64, checks: Option<Checks>) -> Result<Vec<f64>, String> {
    let text = format!(
        "kernel k dim N dim \"slice.len()\" tensor x: mut f32[N] tensor flag: mut i64[N] tensor slice: f32[\"slice.len()\"]
         file \"k.rs\" {{ %on = const bool true; %zero = const i64 0; %one = const i64 1; %f = const f32 1
         %p = program_id 0; %all = arange 8\n{lines}\n}}"
    );
    let after =
        launch(&optimize(&kernel(&text)).unwrap(), programs, 8, &[&[0.0; 8][..]; 3], checks);
    after.map(|mut tensors| tensors.remove(0)).map_err(|error| error.to_string())
}

fn races(lines: &str, programs: u64) -> Result<Vec<f64>, String> {
    check(lines, programs, Some(Checks::default()))
}

#[test]
fn a_race_names_both_programs_and_lines() {
    let error =
        races("%q = sub %p, %one; %v = load x[%q] if %on, %f @0:5\nstore x[%p] if %on, %v @0:6", 2)
            .unwrap_err();
    let want = "k.rs:5: race on `x[0]`: program (1, 0, 0) reads it here, and program (0, 0, 0) writes it at k.rs:6,";
    assert!(error.starts_with(want), "{error}");
}

#[test]
fn which_pairs_of_accesses_race() {
    let accesses = [
        "%v = load x[%zero] if %on, %f; %w = add %p, %one; store x[%w] if %on, %v",
        "%v = atomic load relaxed x[%zero] if %on",
        "store x[%zero] if %on, %f",
        "%v = atomic add relaxed x[%zero] if %on, %f",
    ];
    let race = [[0, 0, 1, 1], [0, 0, 1, 0], [1, 1, 1, 1], [1, 0, 1, 0]];
    for (first, race) in accesses.iter().zip(race) {
        for (second, race) in accesses.iter().zip(race) {
            let lines = format!("%first = eq %p, %zero; if %first {{ {first} }} {{ {second} }}");
            assert_eq!(races(&lines, 2).is_err(), race == 1, "{lines}");
            races(&format!("if %on {{ {first} }} {{}}; {second}"), 1).unwrap();
        }
    }
}

fn lock(take: &str, give: &str) -> String {
    format!(
        "while {{ %old = atomic compare_exchange {take} flag[%zero] if %on, %zero, %one; %busy = ne %old, %zero; yield %busy }}
         %v = load x[%all] if %on, %f; %w = add %v, %f; store x[%all] if %on, %w
         atomic store {give} flag[%zero] if %on, %zero"
    )
}

#[test]
fn a_lock_orders_programs() {
    for checks in [None, Some(Checks::default())] {
        assert_eq!(check(&lock("acquire", "release"), 2000, checks).unwrap(), [2000.0; 8]);
    }
    assert!(races(&lock("relaxed", "release"), 2).is_err());
    assert!(races(&lock("acquire", "relaxed"), 2).is_err());
    let late = lock("acquire", "release") + "\nstore x[%zero] if %on, %f";
    assert!(races(&late, 2).is_err());
}

#[test]
fn a_look_back_orders_programs_through_others() {
    let lines = "%q = sub %p, %one; %waits = gt %p, %zero
        while { %ready = atomic load acquire flag[%q] if %on; %not = eq %ready, %zero; %again = and %not, %waits; yield %again }
        %earlier = lt %all, %p; %none = const f32 0; %v = load x[%all] if %earlier, %none
        %sum = reduce axis 0 %v { |%a: f32, %b: f32| %s = add %a, %b; yield %s }
        %total = reshape [] %sum; %next = add %total, %f; store x[%p] if %on, %next
        atomic store release flag[%p] if %on, %one";
    for checks in [None, Some(Checks::default())] {
        assert_eq!(check(lines, 8, checks).unwrap(), [1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0]);
    }
}

#[test]
fn the_last_to_count_sees_all_who_released() {
    let lines = |reader: &str| {
        format!(
        "{reader}; %count = atomic add acq_rel flag[%zero] if %on, %one; %seven = const i64 7; %last = eq %count, %seven
         if %last {{ store x[%all] if %on, %f }} {{}}"
    )
    };
    races(&lines("store x[%p] if %on, %f"), 8).unwrap();
    // Program 2 reads and leaves without counting, between readers that do count.
    let stray = "%v = atomic load relaxed x[%zero] if %on; %two = const i64 2; %leaves = eq %p, %two; if %leaves { exit } {}";
    assert!(races(&lines(stray), 9).unwrap_err().contains("program (2, 0, 0) atomically reads"));
}

#[test]
fn the_first_nan() {
    let checks = Some(Checks { nans: true, ..Checks::default() });
    let lines = "%v = cast f32 %p; %w = sub %f, %v; %root = sqrt %w @0:3\n%twice = add %root, %root @0:4\nstore x[%p] if %on, %twice";
    assert_eq!(
        check(lines, 4, checks).unwrap_err(),
        "k.rs:3: the first NaN arose in program (2, 0, 0): `sqrt` of -1.0"
    );
    races(lines, 4).unwrap();
    let stored = "%nan = const f32 nan; store x[%one] if %on, %nan; %v = load x[%all] if %on, %f @0:8\nstore x[%all] if %on, %v";
    assert!(check(stored, 1, checks).unwrap_err().ends_with("it was read from `x[1]`"));
    let padded = "%nan = const f32 nan; %i = add %all, %one; %v = load x[%i] if %on, %nan; %w = max %v, %f; store x[%all] if %on, %w";
    check(padded, 1, checks).unwrap();
}

#[test]
fn indices_out_of_range() {
    let read = |index: &str, tensor: &str, mask: &str| {
        let lines = format!(
            "%i = {index}; %in = lt %all, %one; %v = load {tensor}[%i] if {mask}, %f @0:2\nstore x[%all] if %on, %v"
        );
        races(&lines, 1).unwrap();
        check(&lines, 1, Some(Checks { indices: true, ..Checks::default() }))
    };
    read("add %one, %all", "x", "%on").unwrap();
    read("sub %all, %one", "x", "%on").unwrap();
    read("add %all, %all", "x", "%in").unwrap();
    let want = "k.rs:2: `x[8]` is out of range in program (0, 0, 0), where the shape is [8]";
    assert!(read("add %all, %all", "x", "%on").unwrap_err().starts_with(want));
    assert!(read("sub %one, %all", "x", "%on").unwrap_err().contains("`x[-1]`"));
    assert!(read("add %one, %all", "slice", "%on").unwrap_err().contains("`slice[8]`"));
}
