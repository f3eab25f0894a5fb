use crate::{kernel, launch};
use tile_ir::*;

const PROGRAMS: u64 = 3;

/// The extents of a square `x` for which these lines are proved to overwrite it. Each proof is checked
/// by running them.
fn proved_extents(lines: &str) -> Vec<usize> {
    let kernel = kernel(&format!(
        "kernel k dim N tensor x: mut f32[N, N] {{
         %on = const bool true; %one = const f32 1; %zero = const i64 0; %four = const i64 4
         %n = extent N; %step = const i64 1; %twelve = const i64 12
         %p = program_id 0; %start = mul %p, %four; %a4 = arange 4; %a16 = arange 16
         %tile = add %start, %a4; %rows = reshape [4, 1] %tile; %columns = reshape [1, 16] %a16
         {lines}\n}}"
    ));
    let is_proved = |&n: &usize| {
        overwrites(&kernel, Id::new(0), &[n, n], Sizes { dims: &[n], grid: [PROGRAMS, 1, 1] })
    };
    let proved = Vec::from_iter((1..=20).filter(is_proved));
    for &n in &proved {
        let after = launch(&kernel, PROGRAMS, n, &[&vec![7.0; n * n]], None).unwrap();
        assert_eq!(after[0], vec![1.0; n * n], "{lines}");
    }
    proved
}

#[test]
fn blocks_cover_as_far_as_the_grid_and_the_tile_reach() {
    for (lines, most) in [
        ("store x[%rows, %columns] if %on, %one", 12),
        ("store x[%columns, %rows] if %on, %one", 12),
        ("store x[%p, %a16] if %on, %one", 3),
        ("store x[%tile, %zero] if %on, %one", 1),
        ("%r = reshape [4, 1] %a4; store x[%r, %columns] if %on, %one", 4),
    ] {
        assert_eq!(proved_extents(lines), Vec::from_iter(1..=most), "{lines}");
    }
}

#[test]
fn stores_at_constant_positions_cover_together() {
    for (rows, most) in
        [(&[0, 1, 2][..], 3), (&[2, 0, 0, 1, 4], 3), (&[0, 2, 3], 1), (&[-1, 1, 2], 0)]
    {
        let store =
            |(at, row)| format!("%c{at} = const i64 {row}; store x[%c{at}, %a16] if %on, %one\n");
        let lines = String::from_iter(rows.iter().enumerate().map(store));
        assert_eq!(proved_extents(&lines), Vec::from_iter(1..=most), "{lines}");
    }
    // A row and a column leave a corner.
    let crossed = "store x[%zero, %a16] if %on, %one; store x[%a16, %step] if %on, %one";
    assert_eq!(proved_extents(crossed), [1]);
}

#[test]
fn loops_cover_as_far_as_they_run() {
    let block = "%t = add %i, %a4; %r = reshape [4, 1] %t; store x[%r, %columns] if %on, %one";
    let both = "for %zero, %n, %step { |%j: i64|\n store x[%i, %j] if %on, %one\n}";
    for (bounds, body, most) in [
        ("%zero, %n, %four", block, 16),
        ("%zero, %twelve, %four", block, 12),
        ("%start, %n, %twelve", block, 16),
        ("%zero, %n, %step", both, 20),
        // Gaps, a late start, no iteration, a diagonal, and a row for only the program that has it.
        ("%zero, %n, %twelve", block, 0),
        ("%start, %n, %four", block, 0),
        ("%four, %n, %four", block, 0),
        ("%zero, %zero, %four", "store x[%rows, %columns] if %on, %one", 0),
        ("%zero, %n, %step", "store x[%i, %i] if %on, %one", 0),
        ("%start, %n, %twelve", "%t = add %i, %a4; store x[%t, %p] if %on, %one", 0),
    ] {
        let lines = format!("for {bounds} {{ |%i: i64|\n{body}\n}}");
        assert_eq!(proved_extents(&lines), Vec::from_iter(1..=most), "{lines}");
    }
}

#[test]
fn a_store_that_may_skip_an_element_proves_nothing() {
    let whole = "store x[%rows, %columns] if %on, %one";
    for lines in [
        "",
        // Gaps, diagonals and shifts.
        "store x[%start, %a16] if %on, %one",
        "store x[%a16, %a16] if %on, %one",
        "%c = reshape [1, 4] %tile; store x[%rows, %c] if %on, %one",
        "%r = add %rows, %four; store x[%r, %columns] if %on, %one",
        "%r = add %rows, %p; store x[%r, %columns] if %on, %one",
        "%c = add %columns, %columns; store x[%rows, %c] if %on, %one",
        "%c = mul %columns, %four; store x[%rows, %c] if %on, %one",
        "%s = reshape [4, 4] %a16; store x[%rows, %s] if %on, %one",
        // Masks and branches.
        "%m = lt %columns, %rows; store x[%rows, %columns] if %m, %one",
        "%off = const bool false; store x[%rows, %columns] if %off, %one",
        &format!("%m = eq %p, %zero; if %m {{ {whole} }} {{ }}"),
        &format!("%m = eq %p, %zero; if %m {{ exit }} {{ }}\n{whole}"),
        // What the tensor held matters.
        "%v = load x[%rows, %columns] if %on, %one; store x[%rows, %columns] if %on, %v",
    ] {
        assert_eq!(proved_extents(lines), [], "{lines}");
    }
}
