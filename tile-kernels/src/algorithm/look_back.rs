//! Gives each program of one launch the fold of what all programs before it hold.
//!
//! Programs take their turns from a counter, so each waits only for programs that already run, in
//! whatever order a device starts them. Turns form groups. A group's first slot holds the fold of all
//! earlier groups, and each of its programs writes its own total to one of the others. A program folds
//! the slots before its own, and the last passes the result on to the next group. So what is combined
//! with what depends on the turn alone, and float sums are the same in every run.
//!
//! Each word is written once, with its lowest bit set, so no ordering is needed beyond its own.

use crate::Item;
use crate::operator::Combine;
use tile::Result;
use tile::prelude::*;

/// The slots of a group, which a program reads at once.
const SLOTS: usize = 256;
/// The words before the first slot. The counter has a cache line to itself.
const HEAD: usize = 16;

/// One word of each slot.
pub(crate) type Window<T> = Tile<T, (Size<SLOTS>,)>;

#[tile::jit(B = 1024)]
fn clear<N: Dim, const B: usize>(words: &mut Tensor<u64, (N,)>) {
    words.store(N::program_tile::<B>(0), 0);
}

/// Scratch words that a launch clears, so that a graph's replay does too.
pub(crate) fn cleared(stream: &Stream, len: usize) -> Result<Array<u64, 1>> {
    let mut words = stream.scratch([len])?;
    clear(&mut words).launch(stream)?;
    Ok(words)
}

/// What this many programs need, if each writes `width` words.
pub(crate) fn slots(stream: &Stream, programs: usize, width: usize) -> Result<Array<u64, 1>> {
    cleared(stream, HEAD + (programs + programs / (SLOTS - 1) + 1) * width)
}

/// How many elements past its own a program prefetches.
///
/// A program holds its tile in registers while it waits for the slowest load before its own. With
/// every load coming from the L2 cache, it waits far less. On Hopper the gain is greatest at about a
/// seventh of the cache, and is lost at a quarter.
pub(crate) fn lead<T>(stream: &Stream) -> usize {
    let bytes = stream.gpu_info().map_or(0, |gpu| gpu.l2_bytes / 7);
    bytes / 4096 * 4096 / size_of::<T>()
}

/// The words that a value takes.
pub(crate) fn width<A>() -> usize {
    size_of::<A>().div_ceil(4)
}

pub(crate) fn to_words<A: Item>(value: Scalar<A>) -> Vec<Scalar<u64>> {
    let bits = A::to_word(value).cast::<u64>();
    (0..width::<A>()).map(|at| (bits >> (32 * at)) & u32::MAX).collect()
}

pub(crate) fn from_words<A: Item>(words: &[Window<u64>]) -> Window<A> {
    let bits = words[1..].iter().fold(words[0], |low, &high| low | (high << 32));
    A::from_word(bits.cast())
}

/// The next number from the counter in the first of some words.
pub(crate) fn take_turn(words: &mut Tensor<u64, Flat>) -> Scalar<i64> {
    // A grid has under 2^31 programs, which keeps the indices that follow narrow.
    words.atomic_add(0, 1, Ordering::Relaxed).cast::<i32>().cast::<i64>() & i32::MAX
}

/// The first slot of a turn's group, and its own within that.
fn place(turn: Scalar<i64>) -> (Scalar<i64>, Scalar<i64>) {
    (turn / (SLOTS - 1) * SLOTS, turn % (SLOTS - 1) + 1)
}

fn write(
    words: &mut Tensor<u64, Flat>,
    slot: Scalar<i64>,
    is_due: Scalar<bool>,
    parts: &[Scalar<u64>],
) {
    for (at, &part) in parts.iter().enumerate() {
        let word = slot * parts.len() + (HEAD + at);
        words.atomic_store(word.when(is_due), (part << 1) | 1, Ordering::Relaxed);
    }
}

/// Writes a program's own total, in words of under 64 bits.
pub(crate) fn publish(words: &mut Tensor<u64, Flat>, turn: Scalar<i64>, total: &[Scalar<u64>]) {
    let (first, own) = place(turn);
    write(words, first + own, scalar(true), total);
}

/// Waits for the slots before a program's own. Gives which those are, and each word of them. The other
/// slots hold zeros.
#[tile::func]
pub(crate) fn earlier(
    words: &[u64],
    turn: i64,
    width: std::ops::Range<usize>,
) -> (Window<bool>, Vec<Window<u64>>) {
    let (first, own) = place(turn);
    let slot = first + arange::<SLOTS>();
    let is_earlier = (slot > 0) & (slot < first + own);
    let mut seen = Vec::from_iter(width.clone().map(|_| zeros::<u64, (SLOTS,)>()));
    loop {
        seen = Vec::from_iter(width.clone().map(|at| {
            let word = slot * width.len() + HEAD + at;
            words.atomic_load(word.when(is_earlier), Ordering::Relaxed)
        }));
        let written = seen.iter().fold(seen[0], |all, &word| all & word) as u32;
        if (((written & 1) != 0) | !is_earlier).all::<0>() {
            break;
        }
    }
    (is_earlier, Vec::from_iter(seen.iter().map(|&word| word >> 1)))
}

/// Writes the fold up to and with a program's own total, if the next group needs it.
#[tile::func]
pub(crate) fn pass_on(words: &mut [u64], turn: i64, through: &[Scalar<u64>]) {
    let (first, own) = place(turn);
    write(words, first + SLOTS, own == SLOTS - 1, through);
}

/// The fold of the totals before a program's own, which it has published.
pub(crate) fn prefix<A: Item, O: Combine<A>>(
    words: &mut Tensor<u64, Flat>,
    turn: Scalar<i64>,
    total: Scalar<A>,
    identity: Scalar<A>,
) -> Scalar<A> {
    let (is_earlier, seen) = earlier(words, turn, 0..width::<A>());
    let before = O::line(is_earlier.select(from_words::<A>(&seen), identity));
    pass_on(words, turn, &to_words(O::pair(before, total)));
    before
}

/// As [`prefix`], for sums of counts, each in one word.
pub(crate) fn counts_before<const N: usize>(
    words: &mut Tensor<u64, Flat>,
    turn: Scalar<i64>,
    counts: [Scalar<u64>; N],
) -> [Scalar<i64>; N] {
    let seen = earlier(words, turn, 0..N).1;
    let before: [_; N] = std::array::from_fn(|at| seen[at].sum::<0>());
    pass_on(words, turn, &Vec::from_iter((0..N).map(|at| before[at] + counts[at])));
    before.map(Tile::cast)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Composes maps `x -> a x + b` on 32 bits, which do not commute.
    struct Compose;

    impl Combine<u64> for Compose {
        fn pair(f: Scalar<u64>, g: Scalar<u64>) -> Scalar<u64> {
            (((f >> 32) * (g >> 32)) << 32) | ((f * (g >> 32) + g) & u32::MAX)
        }
    }

    #[tile::jit(grid = x.len(), warps = 1)]
    fn compose(x: &[u64], words: &mut [u64], out: &mut [u64]) {
        let turn = take_turn(words);
        let own = x.load(turn);
        publish(words, turn, &to_words(own));
        out.store(turn, prefix::<u64, Compose>(words, turn, own, scalar(1 << 32)));
    }

    #[tile::jit(grid = out.len(), warps = 1)]
    fn count(words: &mut [u64], out: &mut [i64]) {
        let turn = take_turn(words);
        let own = (turn << 31) as u64;
        publish(words, turn, &[own]);
        out.store(turn, counts_before(words, turn, [own])[0]);
    }

    #[test]
    fn folds_pass_from_group_to_group_in_order() -> Result<()> {
        let len = 2 * (SLOTS - 1) + 2;
        let maps = Vec::from_iter((0..len as u64).map(|i| (2 * i + 3) << 32 | (i * i)));
        let composed = Vec::from_iter(maps.iter().scan([1u32, 0], |[a, b], &map| {
            let before = u64::from(*a) << 32 | u64::from(*b);
            let gain = (map >> 32) as u32;
            (*a, *b) = (a.wrapping_mul(gain), b.wrapping_mul(gain).wrapping_add(map as u32));
            Some(before)
        }));
        for dev in Device::for_tests()? {
            let (mut out, mut counts) = (dev.zeros([len])?, dev.zeros([len])?);
            compose(&dev.upload(&maps, [len])?, &mut slots(&dev, len, 2)?, &mut out)
                .launch(&dev)?;
            assert_eq!(out.to_vec()?, composed, "on {dev}");
            count(&mut slots(&dev, len, 1)?, &mut counts).launch(&dev)?;
            assert!(counts.to_vec()?.into_iter().eq((0..len as i64).map(|i| (i * (i - 1)) << 30)));
        }
        Ok(())
    }
}
