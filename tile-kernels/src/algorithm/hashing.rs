//! A hash table with open addressing, which gives each distinct integer key a slot.

use crate::refusal::refusal;
use crate::{Item, array};
use tile::Result;
use tile::argument::{Ranked, RankedMut};
use tile::prelude::*;

/// A key tries so many slots. In a table that is half full, the odds that all are taken are about 2^-256.
const MAX_PROBES: usize = 256;

/// Gives each distinct key a *slot*: a number below [`slots`](HashTable::slots) that stays its own. Keep
/// values in arrays of that length.
///
/// Which slot a key gets can differ between runs.
pub struct HashTable<K: Item + Int> {
    /// A power of two of them hold keys, or all ones if they are free. The key that is all ones itself has one
    /// more, which is zero once it is taken.
    cells: Array<K::Word, 1>,
}

impl<K: Item + Int> HashTable<K> {
    /// An empty table with room for at least so many distinct keys.
    pub fn new(stream: &Stream, capacity: usize) -> Result<Self> {
        let Some(len) = capacity.checked_mul(2).and_then(usize::checked_next_power_of_two) else {
            return Err(refusal(format!("no table has room for {capacity} keys")));
        };
        let mut table = HashTable { cells: stream.zeros([len + 1])? };
        table.clear(stream).map(|()| table)
    }

    /// How many slots there are: more than twice the capacity.
    pub fn slots(&self) -> usize {
        self.cells.len()
    }

    /// Forgets every key.
    pub fn clear(&mut self, stream: &Stream) -> Result<()> {
        array::fill(stream, K::Word::BOUNDS[1], &mut self.cells)
    }

    /// Adds the keys that are new, and gives each key's slot. Past the table's capacity, a key that finds no free
    /// slot is left out, and gets -1.
    pub fn insert(
        &mut self,
        stream: &Stream,
        keys: &impl Ranked<K, 1>,
        slots: &mut impl RankedMut<i64, 1>,
    ) -> Result<()> {
        insert(&mut self.cells, keys, slots).launch(stream)
    }

    /// Gives each key's slot, or -1 if the table lacks it.
    pub fn find(
        &self,
        stream: &Stream,
        keys: &impl Ranked<K, 1>,
        slots: &mut impl RankedMut<i64, 1>,
    ) -> Result<()> {
        find(&self.cells, keys, slots).launch(stream)
    }

    /// Says of each slot whether it is taken, and if so by which key.
    pub fn entries(
        &self,
        stream: &Stream,
        is_taken: &mut impl RankedMut<bool, 1>,
        keys: &mut impl RankedMut<K, 1>,
    ) -> Result<()> {
        entries(&self.cells, is_taken, keys).launch(stream)
    }
}

fn free<W: Int>() -> Scalar<W> {
    !zeros::<W, ()>()
}

/// What a key's cell holds, the slot that it tries first, and how many it tries. The hash is MurmurHash3's last step.
#[tile::func]
fn route<K: Item, Slots: Dim>(key: Scalar<K>) -> (Scalar<K::Word>, Scalar<i64>, Scalar<i64>) {
    let (word, len) = (K::to_word(key), Slots::len() as i64 - 1);
    let mut hash = word.cast::<u64>();
    for factor in [0xFF51_AFD7_ED55_8CCD_u64, 0xC4CE_B9FE_1A85_EC53] {
        hash = (hash ^ (hash >> 33)) * factor;
    }
    let first = (hash ^ (hash >> 33)).cast::<i64>() & (len - 1);
    if word == free::<K::Word>() {
        (word.zeros_like(), len, scalar(1i64))
    } else {
        (word, first, len.min(MAX_PROBES as i64))
    }
}

/// Steps of 1, 2, 3 and so on reach every slot, and form no long runs.
#[tile::func]
fn next<Slots: Dim>(slot: i64, probe: i64) -> Scalar<i64> {
    (slot + probe + 1) & (Slots::len() as i64 - 2)
}

#[tile::jit(B = 256, warps = 8)]
fn insert<K: Item, Slots: Dim, N: Dim, const B: usize>(
    cells: &mut Tensor<K::Word, (Slots,)>,
    keys: &Tensor<K, (N,)>,
    slots: &mut Tensor<i64, (N,)>,
) {
    let n = N::program_tile::<B>(0);
    let found = keys.load(n).map_elementwise(|key| {
        let (word, mut slot, probes) = route::<K, Slots>(key);
        for probe in 0..probes {
            // Most keys repeat, and reading does not queue as an exchange does.
            let mut held = cells.atomic_load(slot, Ordering::Relaxed);
            if held == free::<K::Word>() {
                held = cells.atomic_compare_exchange(slot, held, word, Ordering::Relaxed);
            }
            if held == word || held == free::<K::Word>() {
                return slot;
            }
            slot = next::<Slots>(slot, probe);
        }
        scalar(-1i64)
    });
    slots.store(n, found);
}

#[tile::jit(B = 256, warps = 8)]
fn find<K: Item, Slots: Dim, N: Dim, const B: usize>(
    cells: &Tensor<K::Word, (Slots,)>,
    keys: &Tensor<K, (N,)>,
    slots: &mut Tensor<i64, (N,)>,
) {
    let n = N::program_tile::<B>(0);
    let found = keys.load(n).map_elementwise(|key| {
        let (word, mut slot, probes) = route::<K, Slots>(key);
        for probe in 0..probes {
            let held = cells.load(slot);
            if held == word {
                return slot;
            } else if held == free::<K::Word>() {
                break;
            }
            slot = next::<Slots>(slot, probe);
        }
        scalar(-1i64)
    });
    slots.store(n, found);
}

#[tile::jit(B = 1024)]
fn entries<K: Item, Slots: Dim, const B: usize>(
    cells: &Tensor<K::Word, (Slots,)>,
    is_taken: &mut Tensor<bool, (Slots,)>,
    keys: &mut Tensor<K, (Slots,)>,
) {
    let slot = Slots::program_tile::<B>(0);
    let held = cells.load(slot);
    is_taken.store(slot, held != free::<K::Word>());
    keys.store(slot, K::from_word((slot.index() == Slots::len() - 1).select(!held, held)));
}
