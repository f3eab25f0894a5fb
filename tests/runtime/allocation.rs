//! A warm launch allocates nothing.

use crate::{iota, on_each_device};
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use tile::prelude::*;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    /// The provided method would write every page of a large array.
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn allocations(work: impl FnOnce() -> tile::Result<()>) -> tile::Result<usize> {
    let before = ALLOCATIONS.get();
    work().map(|()| ALLOCATIONS.get() - before)
}

#[tile::autotune(BR = vec![2, 4], warps = [1, 4], key = [C, bias.len()], keep = BR * warps < 16)]
#[tile::derive(BC = C.next_power_of_two())]
#[tile::jit]
fn affine<R: Dim, C: Dim, const BR: usize, const BC: usize, const NEGATE: bool>(
    x: &Tensor<i32, (R, C)>,
    bias: &[i32],
    y: &mut Tensor<i32, (R, C)>,
    scale: i32,
) {
    let (r, c) = (R::program_tile::<BR>(0), C::whole::<BC>());
    let sum = x.load((r, c)) * scale + bias.load(c.index());
    y.store((r, c), if NEGATE { -sum } else { sum });
}

/// The interpreter and the simulator allocate to run a kernel, so there this stops just short of it.
#[test]
fn a_warm_launch_allocates_nothing() {
    on_each_device(|dev| {
        let (x, bias, mut y) = (iota(dev, [9, 24])?, iota(dev, [20])?, dev.zeros([8, 20])?);
        let (other, config) = (dev.stream()?, affine::Config { BR: 8, ..Default::default() });
        let mut launch = || {
            for (stream, pinned) in [(&**dev, false), (&other, false), (&other, true)] {
                let x = x.slice(1..).narrow(1, ..20);
                let mut launch = affine(&x, &bias, &mut y, 3, true);
                if pinned {
                    launch = launch.config(config).warps(2);
                }
                if dev.is_gpu() { launch.launch(stream)? } else { _ = launch.prepare(stream)? }
            }
            Ok(())
        };
        assert_ne!(allocations(&mut launch)?, 0);
        assert_eq!(allocations(&mut launch)?, 0);
        Ok(())
    });
}
