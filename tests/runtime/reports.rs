//! What `compile` and `simulate` give.

use crate::{add_one, assert_fails, assert_says, copy, iota};
use tile::prelude::*;
use tile::{ErrorKind, Result};

const LOAD_LINE: u32 = line!() + 4;
#[tile::jit(B = 32)]
fn transpose<R: Dim, C: Dim, const B: usize>(x: &Tensor<f32, (R, C)>, y: &mut Tensor<f32, (C, R)>) {
    let (r, c) = (R::program_tile::<B>(0), C::program_tile::<B>(1));
    let tile = x.load((r, c));
    y.store((c, r), tile.t());
}

#[test]
fn only_one_form_of_the_code_has_paths() -> Result<()> {
    let (x, mut y) = (placeholder([256, 512]), placeholder([512, 256]));
    let kernel = transpose(&x, &mut y).warps(8).compile(Target::Sm86)?;
    assert_eq!((kernel.target(), kernel.threads()), (Target::Sm86, 256));
    assert!(kernel.shared_bytes() >= 32 * 32 * 4);
    assert_says(kernel.ptx(), &[".target sm_86", ".entry transpose"]);
    assert_says(kernel.ptx_with_lines(), &["reports.rs", ".loc"]);
    assert_says(&kernel.ir(), &["transpose", "load"]);
    for text in [kernel.ptx(), &kernel.ir()] {
        assert!(!text.contains("reports.rs"), "{text}");
    }
    Ok(())
}

#[test]
fn explain_puts_each_note_under_its_line() -> Result<()> {
    let (x, mut y) = (placeholder([256, 512]), placeholder([512, 256]));
    let kernel = transpose(&x, &mut y).compile(Target::Sm90)?;
    let (text, place) = (kernel.explain().to_string(), format!("reports.rs:{LOAD_LINE} "));
    let shared = format!("{} bytes of shared memory", kernel.shared_bytes());
    assert_says(&text, &["`transpose` for sm_90 with B=32", &shared, "fn transpose<"]);
    let mut lines = text.lines().skip_while(|line| !line.contains(&place));
    assert_says(lines.next().unwrap(), &["|     let tile = x.load((r, c));"]);
    assert_says(lines.next().unwrap(), &["|     ^ ", "16-byte"]);
    Ok(())
}

#[test]
fn the_simulator_counts_a_launch() -> Result<()> {
    let dev = Device::sim(Target::Sm80)?;
    let (x, mut y) = (dev.upload(&[1.0; 64 * 96], [64, 96])?, dev.zeros([96, 64])?);
    let counters = transpose(&x, &mut y).simulate(&dev)?;
    assert_eq!(y.to_vec()?, [1.0; 64 * 96]);
    assert!(counters.is_fully_coalesced() && counters.is_conflict_free(), "{counters}");
    assert_eq!((counters.blocks, counters.total.global_bytes()), (6, 2 * 4 * 64 * 96));
    assert!(counters.lines.keys().any(|line| line.line == LOAD_LINE));

    let (x, mut y) = (iota(&dev, [4096])?, dev.zeros([8, 16])?);
    let counters = copy(&x.strided([8, 16], [256, 16])?, &mut y).simulate(&dev)?;
    assert!(!counters.is_fully_coalesced(), "{counters}");

    let cpu = Device::cpu()?;
    let counted = add_one(&iota(&cpu, [1])?, &mut cpu.zeros([1])?).simulate(&cpu);
    assert_fails(counted, ErrorKind::Argument, &["only a simulator"]);
    Ok(())
}
