//! Each mistake gives an error that names its cause, and leaves the buffers as they were.

use crate::{add_one, another, assert_fails, copy, iota, on_each_device};
use tile::ErrorKind::{Argument, Device as NoDevice, Limit, OutOfMemory};
use tile::prelude::*;

#[test]
fn unknown_devices() {
    for name in ["gpu", "cuda:", "cuda:-1", "sim", "sim:sm_70", "CPU", ""] {
        assert_fails(Device::open(name), NoDevice, &["unknown device", "`cuda:N`", "sm_90"]);
    }
    assert_fails(Device::open("cuda:4096"), NoDevice, &["cannot open cuda:4096"]);
    on_each_device(|dev| {
        let again = Device::open(&dev.name())?;
        add_one(&iota(dev, [2])?, &mut again.zeros([2])?).launch(&again)
    });
}

#[test]
fn axes_that_disagree() {
    on_each_device(|dev| {
        let (x, mut y) = (iota(dev, [2, 3])?, dev.upload(&[7; 8], [2, 4])?);
        let parts = ["kernel `copy`", "`C` is 3 in `x`", "4 in `y`", "[2, 4]"];
        assert_fails(copy(&x, &mut y).launch(dev), Argument, &parts);
        assert_fails(copy(&x, &mut y).sweep(dev), Argument, &parts);
        assert_fails(copy(&x, &mut y).compile(Target::Sm80), Argument, &parts);
        assert_eq!(y.to_vec()?, [7; 8]);
        Ok(())
    });
}

#[test]
fn views_outside_their_array() {
    on_each_device(|dev| {
        let mut x = iota(dev, [12])?;
        assert_fails(x.strided([3, 4], [5, 1]), Argument, &["outside its array", "element 13"]);
        assert_fails(x.strided([3, 3], [usize::MAX; 2]), Argument, &["outside its array"]);
        assert_fails(x.slice(4..8).strided([5], [1]), Argument, &["outside its array"]);
        assert_fails(x.strided([usize::MAX, 2], [0, 0]), Argument, &["too large"]);
        assert_fails(x.flip(0).strided([2], [1]), Argument, &["contiguous"]);
        assert_fails(x.strided_mut([3, 4], [3, 1]), Argument, &["overlap"]);
        assert_fails(x.strided_mut([2], [0]), Argument, &["overlap"]);
        assert_fails(x.reshape([5, 2]), Argument, &["[12]", "[5, 2]"]);
        assert_fails(x.copy_from(&[1; 11]), Argument, &["12 elements", "has 11"]);
        assert_fails(dev.upload(&[1; 5], [2, 3]), Argument, &["6 elements", "has 5"]);
        assert_eq!(x.to_vec()?, Vec::from_iter(0..12));
        Ok(())
    });
}

#[test]
fn a_bad_range_is_reported_where_it_is_used() {
    on_each_device(|dev| {
        let (x, mut y) = (iota(dev, [10])?, dev.upload(&[7; 10], [10])?);
        let (low, high) = (2, 6);
        for (view, says) in [
            (x.slice(5..11), "5..11"),
            (x.slice(high..low), "6..2"),
            (x.slice(..=usize::MAX), "extent is 10"),
            (x.slice(11..).slice(..).flip(0), "11..10"),
            (x.narrow(1, ..), "no axis 1"),
            (x.flip(7), "no axis 7"),
            (x.permute([1]), "each axis once"),
        ] {
            assert_fails(add_one(&view, &mut y).launch(dev), Argument, &["`x`", says]);
            assert_fails(view.to_vec(), Argument, &[says]);
        }
        assert_fails(x.index_axis::<0>(0, 10).to_vec(), Argument, &["10..11"]);
        let (mut first, mut second) = y.split_at_mut(0, 11);
        assert_fails(add_one(&x, &mut first).launch(dev), Argument, &["`y`", "0..11"]);
        assert_fails(add_one(&x, &mut second).launch(dev), Argument, &["`y`", "0..11"]);
        assert_eq!(y.to_vec()?, [7; 10]);
        Ok(())
    });
}

#[test]
fn a_slice_must_be_contiguous() {
    on_each_device(|dev| {
        let (x, mut y) = (iota(dev, [2, 3])?, dev.zeros([6])?);
        assert_fails(add_one(&x.t(), &mut y).launch(dev), Argument, &["`x`", "contiguous"]);
        assert_eq!(y.to_vec()?, [0; 6]);
        Ok(())
    });
}

#[test]
fn tensors_that_are_elsewhere() {
    on_each_device(|dev| {
        let (other, mut y) = (another(dev)?, dev.upload(&[7; 2], [2])?);
        let parts = [format!("`x` is on {}", other.name()), format!("launch is on {}", dev.name())];
        let launched = add_one(&iota(&other, [2])?, &mut y).launch(dev);
        assert_fails(launched, Argument, &[&parts[0], &parts[1]]);
        let nowhere = placeholder([2]);
        assert_fails(add_one(&nowhere, &mut y).launch(dev), Argument, &["`x` is a placeholder"]);
        assert_fails(nowhere.to_vec(), Argument, &["placeholder"]);
        assert_eq!(y.to_vec()?, [7; 2]);
        Ok(())
    });
}

#[test]
fn configurations_beyond_the_hardware() {
    on_each_device(|dev| {
        let (x, mut y) = (iota(dev, [2])?, dev.upload(&[7; 2], [2])?);
        for warps in [0, 3, 64] {
            assert_fails(add_one(&x, &mut y).warps(warps).launch(dev), Argument, &["`warps`"]);
        }
        for stages in [0, 9] {
            assert_fails(add_one(&x, &mut y).stages(stages).launch(dev), Argument, &["`stages`"]);
        }
        let huge = add_one::Config { B: 1 << 24, ..Default::default() };
        assert_fails(add_one(&x, &mut y).config(huge).launch(dev), Limit, &["16777216"]);
        assert_eq!(y.to_vec()?, [7; 2]);
        Ok(())
    });
}

#[tile::jit(B = 8)]
fn clear_whole<N: Dim, const B: usize>(x: &mut Tensor<i32, (N,)>, value: usize) {
    x.store(N::whole::<B>(), value as i32);
}

#[test]
fn an_axis_that_does_not_fit_its_tile() {
    on_each_device(|dev| {
        let mut x = iota(dev, [9])?;
        clear_whole(&mut x.slice_mut(..1), 0).launch(dev)?;
        let parts = ["bad_input.rs:", "`N` is 9", "tile of 8"];
        assert_fails(clear_whole(&mut x, 5).launch(dev), Limit, &parts);
        assert_fails(clear_whole(&mut x, 5).compile(Target::Sm90), Limit, &parts);
        let launched = clear_whole(&mut x.slice_mut(..8), usize::MAX).launch(dev);
        assert_fails(launched, Argument, &["`value`", "2^63"]);
        assert_eq!(x.to_vec()?, Vec::from_iter(0..9));
        Ok(())
    });
}

#[test]
fn out_of_memory() {
    on_each_device(|dev| {
        let parts = ["out of memory", &dev.name(), "1152921504606846976 bytes"];
        assert_fails(dev.zeros::<u8, 1>([1 << 60]), OutOfMemory, &parts);
        assert_fails(dev.zeros::<f32, 2>([1 << 40, 1 << 40]), Argument, &["too large"]);
        let x = iota(dev, [1])?;
        assert_fails(x.strided([1 << 58], [0])?.to_vec(), OutOfMemory, &["on the host"]);
        assert_eq!(x.to_vec()?, [0]);
        Ok(())
    });
}

#[tile::jit]
fn chase(indices: &[i64], x: &[i32], y: &mut [i32]) {
    let i = indices.load(arange::<8>());
    y.store(i, x.load(i + 1) + 100);
}

#[test]
fn an_index_out_of_range_touches_nothing() {
    on_each_device(|dev| {
        let indices = [-1, 4, 3, 1 << 32, i64::MIN, i64::MAX - 1, -(1 << 32) + 1, 0];
        let (x, mut y) = (iota(dev, [12])?, dev.upload(&[7; 12], [12])?);
        chase(&dev.upload(&indices, [8])?, &x.slice(4..8), &mut y.slice_mut(4..8)).launch(dev)?;
        assert_eq!(y.to_vec()?, [7, 7, 7, 7, 105, 7, 7, 100, 7, 7, 7, 7]);
        Ok(())
    });
}
