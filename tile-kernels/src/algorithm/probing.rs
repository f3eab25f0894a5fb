//! The steps of a [`HashTable`](super::HashTable) for one key, which a kernel of your own can take in
//! `map_elementwise`. Keys are `u32` or `u64`.
//!
//! A table is an array of *cells*. A power of two of them hold keys, or all ones if they are free. The key that is
//! all ones itself has one more, which is zero once it is taken.

use crate::refusal::refusal;
use crate::{Item, array};
use tile::Result;
use tile::prelude::*;

/// A key tries so many slots. In a table that is half full, the odds that all are taken are about 2^-256.
const MAX_PROBES: usize = 256;

/// An empty table with room for at least so many distinct keys.
pub fn cells<W: Item + Int>(stream: &Stream, capacity: usize) -> Result<Array<W, 1>> {
    let Some(len) = capacity.checked_mul(2).and_then(usize::checked_next_power_of_two) else {
        return Err(refusal(format!("no table has room for {capacity} keys")));
    };
    let mut cells = stream.scratch([len + 1])?;
    array::fill(stream, W::BOUNDS[1], &mut cells).map(|()| cells)
}

pub(super) fn free<W: Int>() -> Scalar<W> {
    !zeros::<W, ()>()
}

/// What a key's cell holds, the slot that it tries first, and how many it tries. The hash is MurmurHash3's last step.
#[tile::func]
fn route<W: Int>(cells: &[W], key: Scalar<W>) -> (Scalar<W>, Scalar<i64>, Scalar<i64>) {
    let (mut hash, len) = (key.cast::<u64>(), cells.len() - 1);
    for factor in [0xFF51_AFD7_ED55_8CCD_u64, 0xC4CE_B9FE_1A85_EC53] {
        hash = (hash ^ (hash >> 33)) * factor;
    }
    let first = (hash ^ (hash >> 33)).cast::<i64>() & (len - 1);
    if key == free::<W>() {
        (key.zeros_like(), len, scalar(1i64))
    } else {
        (key, first, len.min(MAX_PROBES as i64))
    }
}

/// Steps of 1, 2, 3 and so on reach every slot, and form no long runs.
#[tile::func]
fn next<W: Int>(cells: &[W], slot: i64, probe: i64) -> Scalar<i64> {
    (slot + probe + 1) & (cells.len() - 2)
}

/// Gives a key's slot, or -1 if it finds no free one, and whether this call added it.
#[tile::func]
pub fn insert<W: Int>(cells: &mut [W], key: Scalar<W>) -> (Scalar<i64>, Scalar<bool>) {
    let (word, mut slot, probes) = route(cells, key);
    for probe in 0..probes {
        // Most keys repeat, and reading does not queue as an exchange does.
        let mut held = cells.atomic_load(slot, Ordering::Relaxed);
        if held == free::<W>() {
            held = cells.atomic_compare_exchange(slot, held, word, Ordering::Relaxed);
        }
        if held == word || held == free::<W>() {
            return (slot, held != word);
        }
        slot = next(cells, slot, probe);
    }
    (scalar(-1i64), scalar(false))
}

/// Gives a key's slot, or -1 if the table lacks it. The same launch must not insert.
#[tile::func]
pub fn find<W: Int>(cells: &[W], key: Scalar<W>) -> Scalar<i64> {
    let (word, mut slot, probes) = route(cells, key);
    for probe in 0..probes {
        let held = cells.load(slot);
        if held == word {
            return slot;
        } else if held == free::<W>() {
            break;
        }
        slot = next(cells, slot, probe);
    }
    scalar(-1i64)
}

/// The key in a slot that is taken.
#[tile::func]
pub fn key<W: Int>(cells: &[W], slot: i64) -> Scalar<W> {
    (slot == cells.len() - 1).select(free::<W>(), cells.load(slot))
}
