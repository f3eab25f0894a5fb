//! The pool, pinned memory, copies between devices, and what a GPU says of itself.

use crate::child::in_child;
use crate::streams::{delay, slow_add_one};
use crate::{add_one, another, assert_fails, iota, on_each_device};
use std::mem;
use tile::ErrorKind::{Argument, Capture};
use tile::prelude::*;

/// The pool belongs to the process, so these run in one of their own.
fn alone(test: impl Fn(&Device) -> tile::Result<()>) {
    let named = std::env::var("TILE_DEVICE").ok();
    let variables = Vec::from_iter(named.as_deref().map(|name| ("TILE_DEVICE", name)));
    in_child(&variables, || Device::for_tests()?.iter().try_for_each(test));
}

#[test]
fn memory_is_reused_but_never_shared() {
    alone(|dev| {
        let x = iota(dev, [5000])?;
        let (mut a, mut b) = (dev.scratch([5000])?, dev.scratch([5000])?);
        add_one(&x, &mut a).launch(dev)?;
        add_one(&a, &mut b).launch(dev)?;
        assert_eq!((a.to_vec()?[7], b.to_vec()?[7]), (8, 9));
        drop(a);
        assert_eq!(dev.scratch::<i32, 1>([4500])?.to_vec()?[7], 8);
        assert_eq!(dev.zeros::<i32, 1>([4500])?.to_vec()?, [0; 4500]);
        assert_eq!((dev.release_memory(), dev.release_memory()), (20000, 0));
        assert_eq!(b.to_vec()?[7], 9);
        Ok(())
    });
}

#[test]
fn the_pool_keeps_only_the_newest_buffers() {
    alone(|dev| {
        let arrays = (0..300).map(|at| dev.scratch::<u8, 1>([1000 + at]));
        drop(arrays.collect::<tile::Result<Vec<_>>>()?);
        assert_eq!(dev.release_memory(), (1044..1300).sum::<usize>());
        Ok(())
    });
}

#[test]
fn reused_memory_waits_for_the_kernels_of_its_last_array() {
    alone(|dev| {
        let (a, b) = (dev.stream()?, dev.stream()?);
        let mut outputs = (0..8).map(|_| dev.zeros([64])).collect::<tile::Result<Vec<_>>>()?;
        let inputs = (0..8).map(|_| iota(dev, [64])).collect::<tile::Result<Vec<_>>>()?;
        for (x, y) in inputs.into_iter().zip(&mut outputs) {
            slow_add_one(&x, y, delay(dev)).launch(&a)?;
        }
        let fresh = (0..8).map(|_| b.zeros::<i32, 1>([64])).collect::<tile::Result<Vec<_>>>()?;
        for (y, fresh) in outputs.iter().zip(&fresh) {
            assert_eq!((y.to_vec()?, fresh.to_vec()?), (Vec::from_iter(1..65), vec![0; 64]));
        }
        Ok(())
    });
}

#[test]
fn copies_of_pinned_memory_are_ordered_with_kernels_and_the_host() {
    on_each_device(|dev| {
        let (a, b) = (dev.stream()?, dev.stream()?);
        let (mut x, mut y) = (dev.zeros([64])?, dev.zeros([8, 8])?);
        let (mut input, mut output) = (dev.pinned::<i32>(70)?, dev.pinned(66)?);
        input.as_mut_slice()?.copy_from_slice(&Vec::from_iter(0..70));
        // This holds up the upload, which the host must then not overtake.
        slow_add_one(&y, &mut x, delay(dev)).launch(&a)?;
        b.upload_async(&input, 6, &mut x)?;
        input.as_mut_slice()?.fill(-1);
        slow_add_one(&x, &mut y, delay(dev)).launch(&a)?;
        b.download_async(&y, &mut output, 1)?;
        drop((x, y, input));
        assert_eq!(output.as_slice()?, [vec![0], (7..71).collect(), vec![0]].concat());

        // Memory that is dropped or forgotten outlives its copy.
        let mut z = dev.zeros([64])?;
        slow_add_one(&iota(dev, [64])?, &mut z, delay(dev)).launch(&a)?;
        b.upload_async(&output, 1, &mut z)?;
        b.download_async(&z, &mut dev.pinned(64)?, 0)?;
        mem::forget(output);
        assert_eq!(z.to_vec()?, Vec::from_iter(7..71));
        Ok(())
    });
}

#[test]
fn a_copy_goes_between_any_devices_and_within_one_array() {
    on_each_device(|dev| {
        let (other, a) = (another(dev)?, dev.stream()?);
        let (mut x, mut there) = (dev.zeros([128])?, other.zeros([64])?);
        slow_add_one(&iota(dev, [64])?, &mut x.slice_mut(..64), delay(dev)).launch(&a)?;
        let (low, mut high) = x.split_at_mut(0, 64);
        dev.copy(&low, &mut high)?;
        dev.copy(&high, &mut there)?;
        other.copy(&there.slice(60..), &mut x.slice_mut(..4))?;
        assert_eq!(there.to_vec()?, Vec::from_iter(1..65));
        assert_eq!(x.slice(..6).to_vec()?, [61, 62, 63, 64, 5, 6]);
        dev.copy(&there.slice(..0), &mut x.slice_mut(128..))
    });
}

#[test]
fn a_copy_goes_between_two_gpus() -> tile::Result<()> {
    if Device::gpu_count().unwrap_or(0) < 2 {
        crate::skip("the copy between GPUs", "it needs two");
        return Ok(());
    }
    let (first, second) = (Device::cuda(0)?, Device::cuda(1)?);
    let (mut x, mut y, mut z) = (first.zeros([64])?, second.zeros([64])?, second.zeros([64])?);
    slow_add_one(&iota(&first, [64])?, &mut x, delay(&first)).launch(&first)?;
    second.copy(&x, &mut y)?;
    slow_add_one(&y, &mut z, delay(&second)).launch(&second)?;
    second.copy(&z, &mut x)?;
    assert_eq!(x.to_vec()?, Vec::from_iter(2..66));
    Ok(())
}

#[test]
fn a_bad_copy_names_its_cause_and_writes_nothing() {
    on_each_device(|dev| {
        let (x, mut y, mut pinned) = (iota(dev, [2, 3])?, dev.zeros([3, 2])?, dev.pinned(6)?);
        assert_fails(dev.copy(&x, &mut y), Argument, &["`from`", "[2, 3]", "[3, 2]"]);
        assert_fails(dev.copy(&x.t(), &mut y), Argument, &["`from` must be contiguous"]);
        assert_fails(dev.copy(&x.slice(..9), &mut y), Argument, &["`from`", "0..9"]);
        assert_fails(dev.copy(&placeholder([3, 2]), &mut y), Argument, &["`from`", "placeholder"]);
        for start in [1, usize::MAX] {
            assert_fails(dev.download_async(&x, &mut pinned, start), Argument, &["6 elements"]);
            assert_fails(dev.upload_async(&pinned, start, &mut y), Argument, &["the 6 that"]);
        }
        let elsewhere = another(dev)?.download_async(&x, &mut pinned, 0);
        assert_fails(elsewhere, Argument, &["`from` is on", &dev.name()]);
        assert_fails(dev.capture(|| dev.download_async(&x, &mut pinned, 0)), Capture, &["a copy"]);
        assert_fails(dev.pinned::<bool>(1), Argument, &["`bool`"]);
        assert_fails(dev.pinned::<f32>(usize::MAX), Argument, &["too large"]);
        assert_eq!((y.to_vec()?, pinned.as_slice()?), (vec![0; 6], &[0; 6][..]));
        Ok(())
    });
}

#[test]
fn a_gpu_describes_itself() {
    alone(|dev| {
        assert_eq!(dev.gpu_info().is_some(), dev.is_gpu());
        let Some(info) = dev.gpu_info() else {
            assert_fails(dev.memory_use(), Argument, &[&dev.name(), "no GPU"]);
            return Ok(());
        };
        assert!(Device::gpu_count()? >= 1 && dev.to_string().contains(info.model));
        assert!(info.capability >= (7, 5) && info.cuda_version >= (11, 4), "{info:?}");
        drop(dev.zeros::<u8, 1>([1 << 26])?);
        let now = dev.memory_use()?;
        assert_eq!(now.pooled_bytes, 1 << 26);
        assert!(now.free_bytes + now.pooled_bytes <= info.memory_bytes, "{now:?} of {info:?}");
        Ok(())
    });
}
