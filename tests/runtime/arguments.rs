//! How a call's arguments and a kernel's attributes reach its body.

use crate::{add_one, assert_fails, copy, iota, on_each_device};
use tile::ErrorKind;
use tile::argument::{Input, Output};
use tile::prelude::*;

#[tile::jit]
fn optional<N: Dim>(
    out: &mut [i32],
    bias: Option<&Tensor<i32, (N,)>>,
    scale: Option<i32>,
    echo: Option<&mut [i32]>,
) {
    let mut x = arange::<4>().cast::<i32>();
    if let Some(bias) = bias {
        x += bias.load(N::whole::<4>());
    }
    if let Some(scale) = scale {
        x *= scale;
    }
    out.store(arange::<4>(), x);
    if let Some(echo) = echo {
        echo.store(arange::<4>(), x);
    }
}

#[test]
fn optional_arguments_may_be_left_out() {
    on_each_device(|dev| {
        let (bias, mut out, mut echo) = (iota(dev, [4])?, dev.zeros([4])?, dev.zeros([4])?);
        optional(&mut out, None, None, None).launch(dev)?;
        assert_eq!(out.to_vec()?, [0, 1, 2, 3]);
        optional(&mut out, None, Some(3), None).launch(dev)?;
        assert_eq!(out.to_vec()?, [0, 3, 6, 9]);
        optional(&mut out, Some(&bias.flip(0)), Some(2), Some(&mut echo)).launch(dev)?;
        assert_eq!([out.to_vec()?, echo.to_vec()?], [[6; 4]; 2]);
        Ok(())
    });
}

const WIDTH: usize = 3;
/// The kernel's own parameters of these names shadow them.
const N: usize = 2;
const EXTRA: usize = 100;

/// `TWICE` is declared before what it is derived from.
#[tile::derive(TWICE = 2 * SUM, SUM = B + D + N + extra + x.len() + EXTRA)]
#[tile::jit(B = 16, FLAG = true, warps = 2, grid = [1, extra])]
fn constants<
    N: Dim,
    const TWICE: usize,
    const SUM: usize,
    const B: usize,
    const D: usize,
    const FLAG: bool,
    const EXTRA: usize,
>(
    x: &Tensor<i32, shape![N, D, WIDTH, 1]>,
    out: &mut [i64],
    extra: usize,
) {
    if program_id(1) == 0 {
        out.store(0, TWICE as i64);
        out.store(1, D as i64 + N::len());
        out.store(2, if FLAG { B as i64 } else { -1 });
        out.store(3, num_programs(1) + extra + x.load((0, 0, 0, 0)) as i64);
    }
}

#[test]
fn constants_come_from_each_source() {
    let default = constants::Config::default();
    assert_eq!(default.to_string(), "B=16 FLAG=true warps=2 stages=3");
    assert_eq!(
        format!("{default:?}"),
        "Config { B: 16, FLAG: true, schedule: Turns, warps: 2, stages: 3, splits: 0 }"
    );
    on_each_device(|dev| {
        let (x, mut out) = (iota(dev, [N, 5, WIDTH, 1])?, dev.zeros([4])?);
        constants(&x, &mut out, 7, EXTRA).launch(dev)?;
        assert_eq!(out.to_vec()?, [2 * (16 + 5 + 2 + 7 + 30 + 100), 7, 16, 14]);
        let config = constants::Config { B: 32, FLAG: false, ..default };
        constants(&x, &mut out, 7, 200).config(config).launch(dev)?;
        assert_eq!(out.to_vec()?, [2 * (32 + 5 + 2 + 7 + 30 + 200), 7, -1, 14]);

        let wide = iota(dev, [2, 5, 4, 1])?;
        let launched = constants(&wide, &mut out, 7, 100).launch(dev);
        assert_fails(launched, ErrorKind::Argument, &["axis 2 of `x`", "extent 3", "[2, 5, 4, 1]"]);
        Ok(())
    });
}

#[test]
fn warps_and_stages_change_the_pinned_configuration() {
    on_each_device(|dev| {
        let (x, mut y) = (iota(dev, [4])?, dev.zeros([4])?);
        let config = add_one(&x, &mut y).warps(8).stages(2).prepare(dev)?;
        assert_eq!((config.B, config.warps, config.stages), (256, 8, 2));
        let config = add_one(&x, &mut y).config(add_one::Config { B: 64, ..config });
        assert_eq!(config.warps(1).prepare(dev)?.to_string(), "B=64 warps=1 stages=2");
        assert_eq!(y.to_vec()?, [0; 4]);
        Ok(())
    });
}

/// No argument has the type `U`, so only the type itself can tell its variants apart.
#[tile::jit]
fn wrap<U>(x: &mut [i32])
where
    U: Int,
{
    x.store(0, x.load(0).cast::<U>().cast::<i32>());
}

#[test]
fn each_type_parameter_has_its_own_variants() {
    on_each_device(|dev| {
        let mut x = dev.upload(&[0x12345], [1])?;
        wrap::<u16>(&mut x).launch(dev)?;
        assert_eq!(x.to_vec()?, [0x2345]);
        wrap::<u8>(&mut x).launch(dev)?;
        assert_eq!(x.to_vec()?, [0x45]);

        let (mut floats, mut flags) = (dev.zeros([1, 2])?, dev.zeros([1, 2])?);
        copy(&dev.upload(&[1.5f64, -2.0], [1, 2])?, &mut floats).launch(dev)?;
        copy(&dev.upload(&[true, false], [1, 2])?, &mut flags).launch(dev)?;
        assert_eq!((floats.to_vec()?, flags.to_vec()?), (vec![1.5, -2.0], vec![true, false]));
        Ok(())
    });
}

#[test]
fn a_function_can_pass_its_own_arguments_on() {
    fn twice(on: &Stream, x: &impl Input<i32>, y: &mut impl Output<i32>) -> tile::Result<()> {
        let mut between = on.zeros([3])?;
        add_one(x, &mut between).launch(on)?;
        add_one(&between, y).launch(on)
    }
    on_each_device(|dev| {
        let mut y = dev.zeros([4])?;
        twice(dev, &iota(dev, [3])?, &mut y.slice_mut(1..))?;
        assert_eq!(y.to_vec()?, [0, 2, 3, 4]);
        Ok(())
    });
}

#[tile::jit]
fn strict_exp(x: &mut [f32]) {
    x.store(0, x.load(0).exp());
}

#[tile::jit(fast_math)]
fn fast_exp(x: &mut [f32]) {
    x.store(0, x.load(0).exp());
}

#[test]
fn fast_math_makes_shorter_code() -> tile::Result<()> {
    let mut x = placeholder([1]);
    let strict = strict_exp(&mut x).compile(Target::Sm80)?;
    let fast = fast_exp(&mut x).compile(Target::Sm80)?;
    assert!(fast.ptx().lines().count() < strict.ptx().lines().count(), "{}", fast.ptx());
    Ok(())
}

static PROGRAMS: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);

#[tile::jit(grid = PROGRAMS.load(std::sync::atomic::Ordering::Relaxed))]
fn count_programs(count: &mut [i32]) {
    count.atomic_add(0, 1, Ordering::Relaxed);
}

#[test]
fn a_repeated_launch_sees_other_arrays_and_evaluates_its_grid_again() {
    on_each_device(|dev| {
        let (mut first, mut second) = (dev.zeros([1])?, dev.zeros([1])?);
        for programs in [1, 1, 5] {
            PROGRAMS.store(programs, std::sync::atomic::Ordering::Relaxed);
            count_programs(&mut first).launch(dev)?;
        }
        count_programs(&mut second).launch(dev)?;
        assert_eq!([first.to_vec()?, second.to_vec()?], [[7], [5]]);
        let elsewhere = count_programs(&mut crate::another(dev)?.zeros([1])?).launch(dev);
        assert_fails(elsewhere, ErrorKind::Argument, &["`count` is on"]);
        Ok(())
    });
}
