//! Finds the least few unsigned keys along an axis without sorting the others. Each function takes and gives
//! keys with their `i32` origins. Of equal keys, the earlier comes first.

use crate::trace::{Raw, with_closure};
use tile_ir::{BinaryOp, CompareOp, ElemType, Op};

/// Takes the least key out, `count` times. They come in order.
pub(super) fn by_rounds([mut keys, mut origins]: [Raw; 2], axis: usize, count: usize) -> [Raw; 2] {
    let (last, nowhere) = (keys.like(-1), origins.like(i32::MAX.into()));
    let shape = with_side(keys, axis, count);
    let (slots, mut found) = (Raw::positions(&shape, axis), [last, nowhere]);
    for round in 0..count {
        let least = keys.reduce(BinaryOp::Min, axis);
        let holders = keys.compare(CompareOp::Eq, least).select(origins, nowhere);
        let origin = holders.reduce(BinaryOp::Min, axis);
        let is_slot = slots.compare(CompareOp::Eq, Raw::index(round));
        found = [is_slot.select(least, found[0]), is_slot.select(origin, found[1])];
        let is_taken = origins.compare(CompareOp::Eq, origin);
        (keys, origins) = (is_taken.select(last, keys), is_taken.select(nowhere, origins));
    }
    found
}

/// Radix selection. It finds the greatest of the `count` least keys bit by bit, by counting the keys below each
/// guess, and then packs those that it keeps. They come in no useful order.
pub(super) fn by_threshold([keys, origins]: [Raw; 2], axis: usize, count: usize) -> [Raw; 2] {
    let wanted = origins.like(count as i128);
    let below = |limit| keys.compare(CompareOp::Lt, limit).cast(ElemType::I32);
    let mut threshold = keys.like(0).broadcast(&with_side(keys, axis, 1));
    for bit in (0..keys.elem().bits()).rev() {
        let guess = threshold | keys.like(1 << bit);
        let is_low = below(guess).reduce(BinaryOp::Add, axis).compare(CompareOp::Lt, wanted);
        threshold = is_low.select(guess, threshold);
    }

    // The keys below the threshold come first. Those that equal it follow, and a scatter drops the surplus.
    let (less, is_equal) = (below(threshold), keys.compare(CompareOp::Eq, threshold));
    let scan = Op::Scan { axis, reverse: false };
    let mut add = |both: &[Raw]| vec![both[0] + both[2], both[1] + both[3]];
    let ranks = with_closure(scan, &[less, is_equal.cast(ElemType::I32)], 2, &mut add);
    let rank = is_equal.select(less.reduce(BinaryOp::Add, axis) + ranks[1], less * ranks[0]);
    let slots = (rank + rank.like(-1)).cast(ElemType::I64);
    [keys, origins].map(|all| {
        let empty = all.like(0).broadcast(&with_side(keys, axis, count));
        Raw::op(Op::Scatter { axis, add: false }, &[empty, slots, all])
    })
}

fn with_side(x: Raw, axis: usize, side: usize) -> Vec<usize> {
    let mut shape = x.shape();
    shape[axis] = side;
    shape
}
