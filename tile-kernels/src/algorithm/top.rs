//! The first few keys of a sorted order, without sorting the others.
//!
//! The last of them is found a byte at a time, from the highest, by counting the keys that agree with
//! it so far. One more pass picks those before it and enough of its equals, and only these are sorted.

use super::look_back::{cleared, counts_before, publish, slots, take_turn};
use super::sorting::{DIGITS, MAX_COUNTERS, digit, radix_sort};
use crate::Item;
use crate::refusal::{refusal, shape_of};
use tile::Result;
use tile::argument::{Ranked, RankedMut};
use tile::prelude::*;

const TILE: usize = 4096;

/// The highest bytes of the `k`th radix, and how many of the first `k` have those bytes.
#[tile::func]
fn boundary(counts: &[u64], bytes: i64, k: i64) -> (u64, i64) {
    let (mut prefix, mut wanted) = (0u64, k);
    for byte in 0..bytes {
        let counts = counts.load(byte * DIGITS + arange::<DIGITS>()) as i64;
        let is_before = counts.cumsum::<0>() < wanted;
        prefix = (prefix << 8) | is_before.count::<0>() as u64;
        wanted -= is_before.select(counts, 0).sum::<0>();
    }
    (prefix, wanted)
}

#[tile::jit(grid = N.div_ceil(TILE).min(MAX_COUNTERS), warps = 8)]
fn count_next_byte<K: Item, N: Dim, const DESCENDING: bool>(
    keys: &Tensor<K, (N,)>,
    k: usize,
    known: u8,
    earlier: &[u64],
    counts: &mut [u64],
) {
    let prefix = boundary(earlier, known as i64, k).0.cast::<K::Word>();
    let unknown = size_of::<K>() - known;
    let mut own = zeros::<u64, (DIGITS,)>();
    for start in (program_id(0) * TILE..N::len()).step_by(num_programs(0) * TILE) {
        let n = N::tile::<TILE>(start);
        let radix = K::radix(keys.load(n), DESCENDING);
        let agrees = n.valid() & (radix >> (unknown.cast::<K::Word>() * 8) == prefix);
        own += agrees.select(digit(radix, unknown - 1) as i32, -1).histogram::<DIGITS>() as u64;
    }
    counts.atomic_add(arange::<DIGITS>(), own, Ordering::Relaxed);
}

#[tile::jit(grid = N.div_ceil(TILE), warps = 8)]
fn pick<K: Item, N: Dim, Picked: Dim, const DESCENDING: bool>(
    keys: &Tensor<K, (N,)>,
    counts: &[u64],
    words: &mut [u64],
    picked: &mut Tensor<K, (Picked,)>,
    indices: &mut Tensor<i64, (Picked,)>,
) {
    let turn = take_turn(words);
    let n = N::tile::<TILE>(turn * TILE);
    let own = keys.load(n);
    let (last, equals) = boundary(counts, size_of::<K>(), Picked::len());
    let (radix, last) = (K::radix(own, DESCENDING), last.cast::<K::Word>());
    let (is_before, is_equal) = (n.valid() & (radix < last), n.valid() & (radix == last));
    // Both counts share one scan, in 16 bits each.
    let ones = is_before as u32 | (is_equal as u32) << 16;
    let (total, through) = (ones.sum::<0>() as u64, ones.cumsum::<0>() as i64);
    let totals = [total & 0xFFFF, total >> 16];
    publish(words, turn, &totals);
    let [before, equal] = counts_before(words, turn, totals);
    let among_equals = Picked::len() - equals + equal + (through >> 16);
    let to = (is_before.select(before + (through & 0xFFFF), among_equals) - 1)
        .when(is_before | is_equal);
    picked.store(to, own);
    indices.store(to, n.index());
}

/// The start of what [`argsort`](super::argsort) gives, as far as the outputs reach. So
/// `Order::Descending` gives the greatest, the first of equals wins, and NaN is taken last.
pub fn top_k<K: Item>(
    stream: &Stream,
    keys: &impl Ranked<K, 1>,
    order: Order,
    out_keys: &mut impl RankedMut<K, 1>,
    indices: &mut impl RankedMut<i64, 1>,
) -> Result<()> {
    let (keys, out_keys) = (keys.as_view(), out_keys.as_view_mut());
    let (len, k) = (shape_of(&keys)?[0], out_keys.len());
    if k > len {
        return Err(refusal(format!("the output asks for {k} keys, and there are only {len}")));
    }
    let (descending, mut counts) =
        (order == Order::Descending, cleared(stream, size_of::<K>() * DIGITS)?);
    for known in 0..size_of::<K>() {
        let (earlier, mut next) = counts.split_at_mut(0, known * DIGITS);
        count_next_byte(&keys, k, known as u8, &earlier, &mut next, descending).launch(stream)?;
    }
    let (mut picked, mut origins) = (stream.scratch([k])?, stream.scratch([k])?);
    let mut words = slots(stream, len.div_ceil(TILE), 2)?;
    pick(&keys, &counts, &mut words, &mut picked, &mut origins, descending).launch(stream)?;
    let out = (out_keys, Some(indices.as_view_mut()));
    radix_sort(stream, (picked.view(), Some(origins.view())), order, out)
}
