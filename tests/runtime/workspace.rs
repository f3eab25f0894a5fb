//! A split launch that gets no workspace runs its programs whole.

use crate::child::in_child;
use tile::prelude::*;

#[tile::jit(grid = 1, splits = 4)]
fn total<N: Dim>(x: &Tensor<i32, (N,)>, out: &mut [i32]) {
    let mut sums = zeros::<i32, shape![128]>();
    for n in N::tiles::<128>() {
        sums += x.load(n);
    }
    out.store(arange::<1>(), sums.sum::<0>());
}

/// How many parts reported that they had ended.
fn arrivals() -> tile::Result<u64> {
    let dev = Device::sim(Target::Sm80)?;
    let (x, mut out) = (dev.upload(&Vec::from_iter(0..1000), [1000])?, dev.zeros([1])?);
    let counters = total(&x, &mut out).simulate(&dev)?;
    assert_eq!(out.to_vec()?, [499_500]);
    Ok(counters.total.global_atomics.requests)
}

#[test]
fn without_a_workspace_nothing_is_split() {
    for (limit, parts) in [("1", 4), ("0", 0)] {
        in_child(&[("TILE_WORKSPACE_MB", limit)], || {
            assert_eq!(arrivals()?, parts);
            Ok(())
        });
    }
}
