//! Keeps some elements, in order and in one pass. A program packs its own before it stores them.

use super::look_back::{counts_before, lead, publish, slots, take_turn, width};
use crate::function::{Cast, Transform};
use crate::{Item, Source};
use tile::Result;
use tile::argument::{Ranked, RankedMut};
use tile::prelude::*;

/// A program holds 32 KiB of elements. It packs them a half at a time, which halves the places that
/// take registers.
const TILE_WORDS: usize = 8192;

fn programs<T>(len: usize) -> usize {
    len.div_ceil(TILE_WORDS / width::<T>()).max(1)
}

/// Without `keep`, it tests `x` itself, or for `UNIQUE` keeps what differs from the element before.
#[tile::jit(grid = programs::<T>(N), warps = 8)]
#[tile::derive(B = TILE_WORDS / 2 / width::<T>())]
fn compact<
    T: Item,
    K: Item,
    P: Elem + Item,
    F: Transform<K, P, Output = bool>,
    N: Dim,
    Kept: Dim,
    Rest: Dim,
    const B: usize,
    const UNIQUE: bool,
>(
    x: &Tensor<T, (N,)>,
    keep: Option<&Tensor<K, (N,)>>,
    param: P,
    lead: usize,
    words: &mut [u64],
    kept: &mut Tensor<T, (Kept,)>,
    rest: Option<&mut Tensor<T, (Rest,)>>,
    count: &mut [i64],
) {
    let (turn, i) = (take_turn(words), arange::<B>());
    let halves = [0, 1].map(|half| N::tile::<B>((2 * turn + half) * B));
    let (loaded, ahead) = (halves.map(|n| (n, x.load(n))), halves[0].start() + lead);
    x.prefetch(ahead, 2 * B);
    if let Some(keep) = keep {
        keep.prefetch(ahead, 2 * B);
    }
    let (mut parts, mut total) = (Vec::new(), 0i64);
    for (n, values) in loaded {
        let is_kept = match keep {
            Some(keep) => F::apply(keep.load(n), param),
            None if UNIQUE => (values != x.load(n - 1)) | (n.index() == 0),
            None => F::apply(values.cast::<K>(), param),
        };
        let ones = (is_kept & n.valid()) as i32;
        let own = ones.sum::<0>();
        total += own as i64;
        if !parts.is_empty() {
            publish(words, turn, &[total as u64]);
        }
        // Products, unlike a mask, take no predicate registers. A place of -1 is dropped.
        let through = ones.cumsum::<0>();
        let mut places = ones * through - 1;
        if rest.is_some() {
            places += (1 - ones) * (own + i as i32 - through + 1);
        }
        parts.push((n, own as i64, values.zeros_like().scatter::<0>(places, values)));
    }

    let ([mut before], mut rest) = (counts_before(words, turn, [total as u64]), rest);
    for (n, own, packed) in parts {
        // This changes nothing, but tells the compiler how few bits the places take.
        let (first, own) = (before.clamp(0, N::len()), own.clamp(0, B));
        kept.store((first + i).when(i < own), packed);
        if let Some(rest) = &mut rest {
            rest.store((n.index() - first - own).when((i >= own) & n.valid()), packed);
        }
        before += own;
    }
    if turn == num_programs(0) - 1 {
        count.store(0, before);
    }
}

fn keep_flagged<T: Item, K: Source<1, Item = bool>>(
    stream: &Stream,
    x: View<T, 1>,
    keep: K,
    mut kept: ViewMut<T, 1>,
    rest: Option<&mut dyn RankedMut<T, 1>>,
    mut count: ViewMut<i64, 0>,
) -> Result<()> {
    let ((keep, param), mut words) = (keep.parts(), slots(stream, programs::<T>(x.len()), 1)?);
    let rest = rest.map(|rest| rest as _);
    let keep = Some(&keep as _).filter(|_| !x.is_same(&keep));
    let kernel = compact::<T, K::Stored, _, K::Transform>;
    let lead = if keep.is_some() { lead::<(T, K::Stored)>(stream) } else { lead::<T>(stream) };
    kernel(&x, keep, param, lead, &mut words, &mut kept, rest, &mut count, false).launch(stream)
}

/// Copies the elements for which `keep` is true to the start of `kept`, in order, and counts them.
///
/// `keep` is an array of flags, or a test such as `x.map(is_wanted)`. Elements that `kept` has no room
/// for are dropped, but counted.
pub fn select<T: Item>(
    stream: &Stream,
    x: &impl Ranked<T, 1>,
    keep: impl Source<1, Item = bool>,
    kept: &mut impl RankedMut<T, 1>,
    count: &mut impl RankedMut<i64, 0>,
) -> Result<()> {
    keep_flagged(stream, x.as_view(), keep, kept.as_view_mut(), None, count.as_view_mut())
}

/// As [`select`], and copies the other elements to the start of `rest`, also in order.
pub fn partition<T: Item>(
    stream: &Stream,
    x: &impl Ranked<T, 1>,
    keep: impl Source<1, Item = bool>,
    kept: &mut impl RankedMut<T, 1>,
    rest: &mut impl RankedMut<T, 1>,
    count: &mut impl RankedMut<i64, 0>,
) -> Result<()> {
    keep_flagged(stream, x.as_view(), keep, kept.as_view_mut(), Some(rest), count.as_view_mut())
}

/// As [`select`], for the first of each run of equal elements. They are compared by `==`, so every NaN
/// is kept, and -0.0 equals 0.0.
pub fn unique<T: Item>(
    stream: &Stream,
    x: &impl Ranked<T, 1>,
    kept: &mut impl RankedMut<T, 1>,
    count: &mut impl RankedMut<i64, 0>,
) -> Result<()> {
    let mut words = slots(stream, programs::<T>(x.as_view().len()), 1)?;
    compact::<_, bool, _, Cast<bool>>(
        x,
        None,
        false,
        lead::<T>(stream),
        &mut words,
        kept,
        None,
        count,
        true,
    )
    .launch(stream)
}
