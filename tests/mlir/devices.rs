//! What `cpu` and `interpreter` are, and what the runtime does around machine code.

use crate::child::in_child;
use crate::{agreed, iota, with_ptx};
use rayon::prelude::*;
use tile::prelude::*;
use tile::{Checks, ErrorKind, Result};

#[tile::autotune(BR = [1, 8], BC = [8, 64], key = [R, C])]
#[tile::jit]
fn add_to<R: Dim, C: Dim, const BR: usize, const BC: usize>(
    x: &Tensor<i32, (R, C)>,
    y: &mut Tensor<i32, (R, C)>,
) {
    let at = (R::program_tile::<BR>(0), C::program_tile::<BC>(1));
    y.store(at, y.load(at) + x.load(at));
}

fn add_once(dev: &Device) -> Result<()> {
    let mut y = iota(dev, [3, 2])?;
    add_to(&iota(dev, [3, 2])?, &mut y).warps(4).launch(dev)?;
    assert_eq!(y.to_vec()?, [0, 2, 4, 6, 8, 10]);
    Ok(())
}

#[test]
fn only_cpu_compiles_and_it_uses_the_vectors_that_it_is_allowed() {
    for (name, is_compiled) in [("cpu", true), ("interpreter", false)] {
        let variables = [("TILE_DEVICE", name), ("TILE_DUMP", "1"), ("TILE_VECTOR_BITS", "128")];
        if let Some(text) = in_child(&variables, || add_once(&Device::best()?)) {
            assert_eq!(
                text.contains("`add_to` as MLIR") && text.contains("vector<4xi32>"),
                is_compiled,
                "{text}"
            );
        }
    }
    in_child(&[("TILE_VECTOR_BITS", "wide")], || {
        assert!(Device::cpu().unwrap_err().to_string().contains("TILE_VECTOR_BITS is `wide`"));
        add_once(&Device::interpreter()?)
    });
}

#[test]
fn compiling_leaves_no_files() {
    in_child(&[("JITDUMPDIR", "."), ("HOME", ".")], || {
        let folder = tempfile::tempdir().unwrap();
        std::env::set_current_dir(&folder).unwrap();
        add_once(&Device::cpu()?)?;
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
        Ok(())
    });
}

#[test]
fn inline_ptx_runs_in_the_interpreter_and_says_so() {
    let printed = in_child(&[], || {
        let dev = Device::cpu()?;
        let mut x = iota(&dev, [3])?;
        (0..3).try_for_each(|_| with_ptx(&mut x).launch(&dev))?;
        assert_eq!(x.to_vec()?, [0, -1, -2]);
        Ok(())
    });
    let Some(text) = printed else { return };
    assert_eq!(text.matches("kernel `with_ptx` runs in the interpreter").count(), 1, "{text}");
}

#[test]
fn each_kind_of_stride_gets_its_own_code() {
    agreed(|dev| {
        let (x, mut y) = (iota(dev, [40, 40])?, dev.zeros([40, 40])?);
        let config = add_to::Config { BR: 8, BC: 64, ..Default::default() };
        for x in [x.view(), x.t(), x.flip(1), x.t().flip(0), x.strided([40, 40], [1, 0])?] {
            add_to(&x, &mut y).config(config).launch(dev)?;
            add_to(&x, &mut y.t_mut()).config(config).launch(dev)?;
        }
        y.to_vec()
    });
}

#[test]
fn tuning_and_sweeps_time_machine_code_and_change_nothing() -> Result<()> {
    let dev = Device::cpu()?;
    let (x, mut y) = (iota(&dev, [300, 500])?, iota(&dev, [300, 500])?);
    let sweep = add_to(&x, &mut y).sweep(&dev)?;
    assert_eq!(
        sweep.rows().iter().filter(|row| row.time.is_some() && row.spread.is_some()).count(),
        4
    );
    add_to(&x, &mut y).launch(&dev)?;
    assert_eq!(y.to_vec()?, Vec::from_iter((0..150_000).map(|i| 2 * i)));
    Ok(())
}

#[tile::jit(grid = 2)]
fn race(x: &mut [i64]) {
    x.store(0, program_id(0));
}

#[test]
fn the_checking_mode_still_interprets() -> Result<()> {
    let dev = Device::cpu()?;
    let mut x = dev.zeros([1])?;
    race(&mut x).launch(&dev)?;
    let checked = race(&mut x).launch(&dev.with_checks(Checks::default()));
    assert_eq!(checked.unwrap_err().kind(), ErrorKind::Fault);
    Ok(())
}

/// Each program waits for the one before it, with no ticket.
#[tile::jit(grid = totals.len())]
fn chain(totals: &mut [i64]) {
    let (me, mut before) = (program_id(0), scalar::<i64>(0));
    while me > 0 && before == 0 {
        before = totals.atomic_load(me - 1, Ordering::Acquire);
    }
    totals.atomic_store(me, before + 1, Ordering::Release);
}

#[test]
fn a_program_may_wait_for_an_earlier_one_with_more_threads_than_cores() {
    in_child(&[("RAYON_NUM_THREADS", "9")], || {
        let dev = Device::cpu()?;
        let mut totals = dev.zeros([200])?;
        chain(&mut totals).launch(&dev)?;
        assert_eq!(totals.to_vec()?, Vec::from_iter(1..=200));
        Ok(())
    });
}

#[test]
fn the_users_own_threads_may_launch_on_a_shared_input() -> Result<()> {
    let dev = Device::cpu()?;
    let x = iota(&dev, [64, 8])?;
    (0..32).into_par_iter().try_for_each(|_| {
        let mut y = dev.zeros([64, 8])?;
        add_to(&x, &mut y).warps(4).launch(&dev)?;
        assert_eq!(y.to_vec()?, x.to_vec()?);
        Ok(())
    })
}
