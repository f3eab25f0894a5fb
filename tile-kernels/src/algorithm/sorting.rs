//! A stable radix sort that reads and writes the data once for each byte of a key, after the method of
//! Adinets and Merrill's Onesweep (arXiv 2206.01784).
//!
//! One launch counts every pass's digits. In a pass, each program sorts its tile by the digit, and
//! looks back along a table, with a row for each turn, for where its run of each digit goes.

use super::look_back::{cleared, take_turn};
use crate::Item;
use crate::refusal::{refusal, shape_of};
use tile::Result;
use tile::argument::{Ranked, RankedMut};
use tile::prelude::*;

pub(super) const DIGITS: usize = 256;
/// The keys of a program.
const TILE: usize = 4096;
/// Each program looks back once, so larger ones are faster while two still fit a multiprocessor.
const LARGE_TILE: usize = 6144;
/// The most programs that count digits.
pub(super) const MAX_COUNTERS: usize = 2048;
/// The rows of the table that a program reads at once.
const WINDOW: usize = 4;
/// A word of the table has a count in these low bits, and its stage above them. In pass `p`, stage
/// `2 p + 1` is a tile's own count, and `2 p + 2` is where the next tile's run goes.
const COUNT_BITS: u32 = 56;
/// Where all tiles end before this, places take 32-bit arithmetic.
const NARROW_PLACES: usize = 1 << 30;

type PerDigit<T> = Tile<T, (Size<DIGITS>,)>;
type Table<Rows> = Tensor<u64, (Rows, Size<DIGITS>)>;

/// One byte of each key's radix, counted from the lowest.
pub(super) fn digit<W: Int, S: Shape>(radix: Tile<W, S>, byte: Scalar<u8>) -> Tile<u8, S> {
    (radix >> (byte.cast::<W>() * 8)).cast()
}

/// The keys past the end are `last`, whose digits are all the greatest, which nothing comes after.
#[tile::jit(grid = N.div_ceil(TILE).min(MAX_COUNTERS), warps = 8)]
fn count_digits<K: Elem + Item, N: Dim, const DESCENDING: bool>(
    keys: &Tensor<K, (N,)>,
    last: K,
    totals: &mut [u64],
) {
    let mut counts = vec![zeros::<u64, (DIGITS,)>(); size_of::<K>()];
    for start in (program_id(0) * TILE..N::len()).step_by(num_programs(0) * TILE) {
        let radix = K::radix(keys.load_or(N::tile::<TILE>(start), last), DESCENDING);
        for (byte, count) in counts.iter_mut().enumerate() {
            *count += digit(radix, scalar(byte)).histogram::<DIGITS>() as u64;
        }
    }
    for (byte, count) in counts.into_iter().enumerate() {
        totals.atomic_add(arange::<DIGITS>() + byte * DIGITS, count, Ordering::Relaxed);
    }
}

/// Sums each digit's counts from a row backwards, up to the first that says where a run goes.
#[tile::func]
fn look_back<Rows: Dim>(table: &Table<Rows>, from: i64, stage: u8) -> PerDigit<u64> {
    // A digit that has its sum gets the row -1, where nothing is read.
    let (mut sum, mut row) = (zeros::<u64, (DIGITS,)>(), full::<i32, (DIGITS,)>(from as i32));
    loop {
        let read = |back| {
            table.atomic_load(pairs((row as i64 - back, arange::<DIGITS>())), Ordering::Relaxed)
        };
        let window: [_; WINDOW] = std::array::from_fn(read);
        let mut is_open = full::<bool, (DIGITS,)>(true);
        for word in window {
            let found = (word >> COUNT_BITS) as u8;
            is_open &= found >= stage;
            sum += is_open.select(word, 0);
            let is_done = is_open & (found > stage);
            row = is_done.select(-1, row - is_open as i32);
            is_open &= !is_done;
        }
        if (row < 0).all::<0>() {
            break;
        }
    }
    sum & (u64::MAX >> (64 - COUNT_BITS))
}

/// Without `values`, the positions of the keys stand for them.
#[tile::jit(grid = N.div_ceil(B), warps = 8)]
#[tile::derive(NARROW = N + B <= NARROW_PLACES)]
fn sort_by_digit<
    K: Elem + Item,
    V: Item,
    N: Dim,
    Rows: Dim,
    const NARROW: bool,
    const B: usize,
    const DESCENDING: bool,
>(
    keys: &Tensor<K, (N,)>,
    values: Option<&Tensor<V, (N,)>>,
    last: K,
    byte: u8,
    counter: &mut [u64],
    totals: &[u64],
    table: &mut Tensor<u64, shape![Rows, DIGITS]>,
    out_keys: &mut Tensor<K, (N,)>,
    out_values: Option<&mut Tensor<V, (N,)>>,
) {
    let (turn, stage) = (take_turn(counter), 2 * byte + 1);
    let (n, each) = (N::tile::<B>(turn * B), arange::<DIGITS>());
    let (own_mark, end_mark) = ((stage as u64) << COUNT_BITS, (stage as u64 + 1) << COUNT_BITS);
    let own = keys.load_or(n, last);
    let digits = digit(K::radix(own, DESCENDING), byte);
    let counts = digits.histogram::<DIGITS>();
    table.atomic_store((turn + 1, each), counts as u64 | own_mark, Ordering::Relaxed);
    if turn == 0 {
        let totals = totals.load(each + byte as i64 * DIGITS);
        table.atomic_store(
            (0, each),
            (totals.cumsum::<0>() - totals) | end_mark,
            Ordering::Relaxed,
        );
    }

    let starts = counts.cumsum::<0>() - counts;
    let places = starts.tickets(digits);
    let values = out_values.is_some().then(|| match values {
        Some(values) => values.load(n),
        None => n.index().cast::<V>(),
    });
    let sorted = own.zeros_like().scatter::<0>(places, own);
    let values = values.map(|values| values.zeros_like().scatter::<0>(places, values));

    let first = look_back(table, turn, stage);
    table.atomic_store((turn + 1, each), (first + counts as u64) | end_mark, Ordering::Relaxed);
    let (shifts, digits) =
        (first as i64 - starts as i64, digit(K::radix(sorted, DESCENDING), byte));
    // The keys past the end come last of all, where stores are dropped.
    let to = if NARROW {
        ((shifts as i32).gather::<0>(digits) + arange::<B>() as i32) as i64 & (NARROW_PLACES - 1)
    } else {
        shifts.gather::<0>(digits) + arange::<B>()
    };
    out_keys.store(to, sorted);
    if let (Some(out), Some(values)) = (out_values, values) {
        out.store(to, values);
    }
}

/// `value_bytes` is 0 without values.
fn keys_of_a_program<K>(stream: &Stream, value_bytes: usize) -> usize {
    let room = |target: Target| target.max_shared_bytes() / (size_of::<K>() + value_bytes + 1);
    match stream.target().map(room) {
        // Wider keys would not fit the registers.
        Some(keys) if keys >= 2 * LARGE_TILE && size_of::<K>() <= 4 => LARGE_TILE,
        Some(keys) if keys < TILE => TILE / 2,
        _ => TILE,
    }
}

/// Keys, and the values that go with them if there are any.
type Pairs<K, V> = (K, Option<V>);

pub(super) fn radix_sort<K: Item, V: Item>(
    stream: &Stream,
    (keys, values): Pairs<View<K, 1>, View<V, 1>>,
    order: Order,
    (out_keys, out_values): Pairs<ViewMut<K, 1>, ViewMut<V, 1>>,
) -> Result<()> {
    let (len, passes) = (shape_of(&keys)?[0], size_of::<K>());
    let lens = [
        ("the values", values.as_ref().map(shape_of)),
        ("the output for keys", Some(shape_of(&out_keys))),
        ("the other output", out_values.as_ref().map(shape_of)),
    ];
    for (name, found) in lens {
        if let Some([found]) = found.transpose()?.filter(|&found| found != [len]) {
            return Err(refusal(format!("there are {len} keys, and {found} elements in {name}")));
        }
    }
    let tile = keys_of_a_program::<K>(stream, out_values.as_ref().map_or(0, |_| size_of::<V>()));
    let (descending, rows) = (order == Order::Descending, len.div_ceil(tile) + 1);
    let last = K::LAST[usize::from(descending)];
    let mut words = cleared(stream, (1 + passes + rows) * DIGITS)?;
    let (mut counters, rest) = words.split_at_mut(0, DIGITS);
    let (mut totals, table) = rest.split_at_mut(0, passes * DIGITS);
    let mut table = table.reshape_mut([rows, DIGITS])?;
    count_digits(&keys, last, &mut totals, descending).launch(stream)?;

    let spare_len = if passes > 1 { len } else { 0 };
    let mut spare_keys = stream.scratch([spare_len])?;
    let mut spare_values = out_values.is_some().then(|| stream.scratch([spare_len])).transpose()?;
    let spare = (spare_keys.view_mut(), spare_values.as_mut().map(Array::view_mut));
    let (mut from, mut to) = ((out_keys, out_values), spare);
    if passes % 2 == 1 {
        std::mem::swap(&mut from, &mut to);
    }
    for byte in 0..passes {
        let (keys, values) = match byte {
            0 => (keys, values),
            _ => (from.0.view(), from.1.as_ref().map(ViewMut::view)),
        };
        sort_by_digit(
            &keys,
            values.as_ref().map(|values| values as _),
            last,
            byte as u8,
            &mut counters.view_mut().slice_mut(byte..),
            &totals,
            &mut table,
            &mut to.0,
            to.1.as_mut().map(|values| values as _),
            tile,
            descending,
        )
        .launch(stream)?;
        std::mem::swap(&mut from, &mut to);
    }
    Ok(())
}

/// Sorts `keys` into `out`. In either order NaN goes last, and -0.0 counts as less than 0.0.
pub fn sort<K: Item>(
    stream: &Stream,
    keys: &impl Ranked<K, 1>,
    order: Order,
    out: &mut impl RankedMut<K, 1>,
) -> Result<()> {
    radix_sort::<K, i64>(stream, (keys.as_view(), None), order, (out.as_view_mut(), None))
}

/// As [`sort`], and moves each value with its key. Equal keys, and all NaNs, keep their order.
pub fn sort_pairs<K: Item, V: Item>(
    stream: &Stream,
    keys: &impl Ranked<K, 1>,
    values: &impl Ranked<V, 1>,
    order: Order,
    out_keys: &mut impl RankedMut<K, 1>,
    out_values: &mut impl RankedMut<V, 1>,
) -> Result<()> {
    let out = (out_keys.as_view_mut(), Some(out_values.as_view_mut()));
    radix_sort(stream, (keys.as_view(), Some(values.as_view())), order, out)
}

/// As [`sort_pairs`], with each key's position as its value.
pub fn argsort<K: Item>(
    stream: &Stream,
    keys: &impl Ranked<K, 1>,
    order: Order,
    out_keys: &mut impl RankedMut<K, 1>,
    indices: &mut impl RankedMut<i64, 1>,
) -> Result<()> {
    let out = (out_keys.as_view_mut(), Some(indices.as_view_mut()));
    radix_sort(stream, (keys.as_view(), None), order, out)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pairs_of_wide_keys_and_values_fit_the_least_shared_memory() -> Result<()> {
        let (sim, len) = (Device::sim(Target::Sm75)?, TILE / 2 + 5);
        let keys = sim.upload(&Vec::from_iter((0..len).map(|at| -(at as f64))), [len])?;
        let (mut sorted, mut order) = (sim.zeros([len])?, sim.zeros([len])?);
        argsort(&sim, &keys, Order::Ascending, &mut sorted, &mut order)?;
        assert_eq!(order.to_vec()?, Vec::from_iter((0..len as i64).rev()));
        Ok(())
    }

    #[test]
    fn a_pass_stores_runs_and_moves_its_data_through_shared_memory_once() -> Result<()> {
        let sim = Device::sim(Target::Sm90)?;
        let keys = sim.upload(&Vec::from_iter((0..TILE as u32).map(|i| i * 77 % 256)), [TILE])?;
        let totals = sim.upload(&[(TILE / DIGITS) as u64; DIGITS], [DIGITS])?;
        let (mut counter, mut table) = (sim.zeros([1])?, sim.zeros([2, DIGITS])?);
        let mut out = sim.zeros([TILE])?;
        let kernel = sort_by_digit::<u32, i64>;
        let pass = kernel(
            &keys,
            None,
            !0,
            0,
            &mut counter,
            &totals,
            &mut table,
            &mut out,
            None,
            TILE,
            false,
        );
        let counters = pass.simulate(&sim)?;
        assert!(counters.is_fully_coalesced(), "{counters}");
        // The keys, the zeros that they replace, and twice 8 warps' counters, with a little to spare.
        assert!(counters.total.shared_stores.bytes < 13 * TILE as u64, "{counters}");
        Ok(())
    }
}
