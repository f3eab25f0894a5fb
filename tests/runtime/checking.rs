//! The switches of the CPU's checking mode and of the simulator.

use crate::{add_one, assert_fails, iota};
use tile::ErrorKind::Fault;
use tile::prelude::*;
use tile::{Checks, Result};

pub const RACE_LINE: u32 = line!() + 3;
#[tile::jit(grid = 3)]
pub fn race(out: &mut [i64]) {
    out.store(program_id(0) / 2, program_id(0));
}

#[test]
fn a_race_is_reported_with_its_line_and_programs() -> Result<()> {
    let (plain, checked) = (Device::cpu()?, Device::cpu()?.with_checks(Checks::default()));
    let mut out = plain.zeros([2])?;
    let line = format!("checking.rs:{RACE_LINE}");
    assert_fails(race(&mut out).launch(&checked), Fault, &[&line, "0, 0, 0", "1, 0, 0"]);
    race(&mut out).launch(&plain.with_checks(Checks::default().races(false)))?;
    assert_eq!(out.to_vec()?[1], 2);
    Ok(())
}

#[tile::jit]
fn root(x: &mut [f32]) {
    let i = arange::<4>();
    x.store(i, x.load(i).sqrt());
}

#[test]
fn nans_and_indices_are_reported_on_request() -> Result<()> {
    let run = |checks, data: &[f32]| {
        let dev = Device::cpu()?.with_checks(checks);
        root(&mut dev.upload(data, [data.len()])?).launch(&dev)
    };
    let races = Checks::default();
    run(races, &[1.0, -1.0, 4.0])?;
    run(races.nans(true).indices(true), &[1.0; 4])?;
    assert_fails(run(races.nans(true), &[1.0, -1.0, 4.0, 9.0]), Fault, &["checking.rs:", "NaN"]);
    assert_fails(run(races.indices(true), &[1.0; 3]), Fault, &["checking.rs:", "`x[3]`"]);
    Ok(())
}

#[tile::jit]
pub fn endless(x: &[i32], out: &mut [i32]) {
    let mut n = x.load(0);
    while n != 1 {
        n += 2;
    }
    out.store(0, n);
}

#[test]
fn the_simulator_stops_at_its_step_limit() -> Result<()> {
    let dev = Device::sim(Target::Sm80)?.with_step_limit(5000);
    let (x, mut out) = (iota(&dev, [4])?, dev.zeros([4])?);
    assert_fails(endless(&x, &mut out).launch(&dev), Fault, &["step limit", "checking.rs:"]);
    add_one(&x, &mut out).launch(&dev)?;
    assert_eq!(out.to_vec()?, [1, 2, 3, 4]);
    Ok(())
}

#[tile::jit]
fn scatter_ones(indices: &[i32], out: &mut [i32]) {
    out.store(indices.load(arange::<128>()) % 2, indices.load(arange::<128>()) + 1);
}

#[test]
fn the_simulator_can_allow_duplicate_stores() -> Result<()> {
    let dev = Device::sim(Target::Sm80)?;
    let (indices, mut out) = (iota(&dev, [128])?, dev.zeros([2])?);
    assert_fails(scatter_ones(&indices, &mut out).launch(&dev), Fault, &["with_duplicate_stores"]);
    scatter_ones(&indices, &mut out).launch(&dev.with_duplicate_stores())?;
    assert_eq!(Vec::from_iter(out.to_vec()?.iter().map(|value| value % 2)), [1, 0]);
    Ok(())
}
