//! Work on different streams and threads is ordered wherever it shares an array.
//!
//! On a GPU each test starts with a slow kernel, which the next step would overtake if it did not wait.

use crate::{add_one, assert_fails, iota, on_each_device};
use rayon::prelude::*;
use std::{mem, thread};
use tile::ErrorKind;
use tile::prelude::*;

/// `y = x + 1` on 64 elements. The addresses depend on the loop, so it reads and writes only after.
#[tile::jit]
pub fn slow_add_one(x: &[i32], y: &mut [i32], trips: usize) {
    let mut state = trips as u32;
    for _ in 0..trips {
        state = (state ^ (state >> 7)) * 1_664_525 + 1;
    }
    let i = arange::<64>() + (state == 0) as i64;
    y.store(i, x.load(i) + 1);
}

/// Enough trips for some tens of milliseconds on a GPU.
pub fn delay(dev: &Device) -> usize {
    if dev.is_gpu() { 4_000_000 } else { 16 }
}

/// Two streams, and arrays whose kernels are loaded, since loading one may wait for the GPU.
fn setup(dev: &Device) -> tile::Result<([Stream; 2], [Array<i32, 1>; 3])> {
    let (x, mut scratch) = (iota(dev, [64])?, dev.zeros([64])?);
    slow_add_one(&x, &mut scratch, delay(dev)).prepare(dev)?;
    add_one(&x, &mut scratch).prepare(dev)?;
    Ok(([dev.stream()?, dev.stream()?], [x, scratch, dev.zeros([64])?]))
}

#[test]
fn a_reader_waits_for_the_writer() {
    on_each_device(|dev| {
        let ([a, b], [x, mut y, mut z]) = setup(dev)?;
        slow_add_one(&x, &mut y, delay(dev)).launch(&a)?;
        add_one(&y, &mut z).launch(&b)?;
        assert_eq!(z.to_vec()?, Vec::from_iter(2..66));
        Ok(())
    });
}

#[test]
fn a_writer_waits_for_readers_and_the_writer() {
    on_each_device(|dev| {
        let ([a, b], [mut x, mut y, z]) = setup(dev)?;
        slow_add_one(&x, &mut y, delay(dev)).launch(&a)?;
        add_one(&z, &mut x).launch(&b)?;
        assert_eq!(y.to_vec()?, Vec::from_iter(1..65));

        slow_add_one(&x, &mut y, delay(dev)).launch(&a)?;
        add_one(&z, &mut y).launch(&b)?;
        dev.synchronize()?;
        assert_eq!(y.to_vec()?, [1; 64]);

        slow_add_one(&x, &mut y, delay(dev)).launch(&a)?;
        x.copy_from(&[50; 64])?;
        assert_eq!(y.to_vec()?, [2; 64]);
        Ok(())
    });
}

#[test]
fn work_outlives_a_dropped_array_or_stream() {
    on_each_device(|dev| {
        let ([a, b], [x, mut y, mut z]) = setup(dev)?;
        slow_add_one(&x, &mut y, delay(dev)).launch(&a)?;
        drop(x);
        let reused = b.upload(&[-1; 64], [64])?;
        slow_add_one(&y, &mut z, delay(dev)).launch(&a)?;
        drop(a);
        assert_eq!((z.to_vec()?, reused.to_vec()?), (Vec::from_iter(2..66), vec![-1; 64]));
        Ok(())
    });
}

#[test]
fn forgetting_only_leaks() {
    on_each_device(|dev| {
        let ([a, b], [x, mut y, mut z]) = setup(dev)?;
        mem::forget(add_one(&x, &mut y));
        assert_eq!(y.to_vec()?, [0; 64]);

        slow_add_one(&x, &mut y, delay(dev)).launch(&a)?;
        mem::forget((a.record()?, a));
        let graph = b.capture(|| slow_add_one(&y, &mut z, delay(dev)).launch(&b))?;
        graph.launch(&b)?;
        mem::forget((graph, b, x));
        drop(y);
        assert_eq!(z.to_vec()?, Vec::from_iter(2..66));
        Ok(())
    });
}

#[test]
fn threads_write_the_halves_of_a_split() {
    on_each_device(|dev| {
        let (streams, [x, ..]) = setup(dev)?;
        let mut y = dev.zeros([128])?;
        let halves = <[_; 2]>::from(y.split_at_mut(0, 64));
        thread::scope(|scope| {
            for ((mut half, stream), trips) in
                halves.into_iter().zip(&streams).zip([delay(dev), 16])
            {
                let x = &x;
                scope.spawn(move || slow_add_one(x, &mut half, trips).launch(stream).unwrap());
            }
        });
        assert_eq!(y.to_vec()?, Vec::from_iter((1..65).chain(1..65)));
        Ok(())
    });
}

/// The interpreter uses rayon too, and must not make these tasks wait for each other in a circle.
#[test]
fn tasks_of_a_thread_pool_share_an_input() {
    on_each_device(|dev| {
        let x = iota(dev, [1000])?;
        (0..32).into_par_iter().try_for_each(|_| {
            let mut y = dev.zeros([1000])?;
            add_one(&x, &mut y).launch(dev)?;
            assert_eq!(y.to_vec()?, Vec::from_iter(1..1001));
            Ok(())
        })
    });
}

#[test]
fn an_array_moves_to_a_thread_that_has_not_used_the_device() {
    on_each_device(|dev| {
        let ([a, _b], [x, mut y, _z]) = setup(dev)?;
        slow_add_one(&x, &mut y, delay(dev)).launch(&a)?;
        thread::spawn(move || drop(x)).join().unwrap();
        assert_eq!(thread::spawn(move || y.to_vec()).join().unwrap()?, Vec::from_iter(1..65));
        Ok(())
    });
}

#[test]
fn events_order_and_time_work() {
    on_each_device(|dev| {
        let ([a, b], [x, mut y, _z]) = setup(dev)?;
        let start = a.record()?;
        slow_add_one(&x, &mut y, delay(dev)).launch(&a)?;
        let middle = a.record()?;
        b.wait(&middle)?;
        let end = b.record()?;
        end.synchronize()?;
        if dev.is_sim() {
            assert_fails(end.since(&start), ErrorKind::Device, &["does not measure time"]);
        } else {
            assert!(!middle.since(&start)?.is_zero());
            assert!(end.since(&start)? >= middle.since(&start)?);
            assert!(start.since(&end)?.is_zero());
        }
        let elsewhere = crate::another(dev)?.record()?;
        assert_fails(end.since(&elsewhere), ErrorKind::Argument, &["different devices"]);
        Ok(())
    });
}
