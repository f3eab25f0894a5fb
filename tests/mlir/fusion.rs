//! Kernels whose results would change if a load were moved too far, or a buffer reused too early.

use crate::{agreed, iota};
use tile::prelude::*;

const SIDE: usize = 40;

#[tile::jit]
fn in_place<const CASE: usize>(x: &mut Tensor<i32, shape![SIDE, SIDE]>) {
    let i = arange::<SIDE>();
    match CASE {
        0 => x.store((i, i), x.load((i, i - 1)) + x.load((i - 1, i))),
        1 => x.store((i, i), x.load((i, i)).t()),
        2 => x.store((i, i), x.load((i, i)) + x.load((0, i))),
        // Every element is named twice, with the same new value.
        3 => x.store((i % 20, i), x.load((i % 20, i)) + 1),
        _ => {
            let (first, second) = (x.load((0, i)), x.load((1, i)));
            x.store((0, i), second);
            x.store((1, i), first);
        }
    }
}

#[test]
fn a_store_does_not_overtake_a_load() {
    agreed(|dev| {
        let mut x = iota(dev, [SIDE, SIDE])?;
        (0..5).try_for_each(|case| in_place(&mut x, case).launch(dev))?;
        x.to_vec()
    });
}

#[tile::jit]
fn carry(x: &mut Tensor<i32, shape![SIDE, SIDE]>, trips: i64, stop: i64) {
    let i = arange::<SIDE>();
    let outside = x.load((i, i)) % 5;
    let (mut a, mut b) = (outside + 1, outside.t());
    let mut acc = zeros::<f32, shape![SIDE, SIDE]>();
    for trip in 0..trips {
        (a, b) = (b, (a.t() + outside) % 7);
        acc = acc.add_dot(a.cast::<f32>(), acc.cast::<i32>().cast::<f32>() % 3.0 + 1.0);
        if trip == stop {
            x.store((i, i), a);
            return;
        }
    }
    x.store((i, i), a - b * 8 + acc.cast::<i32>());
}

#[test]
fn carried_tiles_may_swap_turn_and_feed_their_own_product() {
    for (trips, stop) in [(0, -1), (1, -1), (4, -1), (5, -1), (i64::MAX, 2)] {
        agreed(|dev| {
            let mut x = iota(dev, [SIDE, SIDE])?;
            carry(&mut x, trips, stop).launch(dev)?;
            x.to_vec()
        });
    }
}

#[tile::jit]
fn collatz(x: &mut [i32]) {
    let i = arange::<37>();
    let steps = x.load(i).map_elementwise(|start| {
        let (mut n, mut steps) = (start, 0);
        // A lane that holds 0 would never leave this loop.
        if n > 0 {
            while n != 1 {
                n = if n % 2 == 0 { n / 2 } else { 3 * n + 1 };
                steps += 1;
            }
        }
        steps
    });
    x.store(i, steps);
}

#[test]
fn each_lane_takes_its_own_path() {
    let steps = agreed(|dev| {
        let mut x = iota(dev, [37])?;
        collatz(&mut x).launch(dev)?;
        x.to_vec()
    });
    assert_eq!(steps[27], 111);
}
