//! A hash table with open addressing, which gives each distinct integer key a slot.

use super::probing;
use crate::{Item, array};
use tile::Result;
use tile::argument::{Ranked, RankedMut};
use tile::prelude::*;

/// Gives each distinct key a *slot*: a number below [`slots`](HashTable::slots) that stays its own. Keep
/// values in arrays of that length.
///
/// Which slot a key gets can differ between runs.
pub struct HashTable<K: Item + Int> {
    cells: Array<K::Word, 1>,
}

impl<K: Item + Int> HashTable<K> {
    /// An empty table with room for at least so many distinct keys.
    pub fn new(stream: &Stream, capacity: usize) -> Result<Self> {
        Ok(HashTable { cells: probing::cells(stream, capacity)? })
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

#[tile::jit(B = 256, warps = 8)]
fn insert<K: Item, N: Dim, const B: usize>(
    cells: &mut [K::Word],
    keys: &Tensor<K, (N,)>,
    slots: &mut Tensor<i64, (N,)>,
) {
    let n = N::program_tile::<B>(0);
    slots.store(n, K::to_word(keys.load(n)).map_elementwise(|key| probing::insert(cells, key).0));
}

#[tile::jit(B = 256, warps = 8)]
fn find<K: Item, N: Dim, const B: usize>(
    cells: &[K::Word],
    keys: &Tensor<K, (N,)>,
    slots: &mut Tensor<i64, (N,)>,
) {
    let n = N::program_tile::<B>(0);
    slots.store(n, K::to_word(keys.load(n)).map_elementwise(|key| probing::find(cells, key)));
}

#[tile::jit(B = 1024)]
fn entries<K: Item, Slots: Dim, const B: usize>(
    cells: &Tensor<K::Word, (Slots,)>,
    is_taken: &mut Tensor<bool, (Slots,)>,
    keys: &mut Tensor<K, (Slots,)>,
) {
    let slot = Slots::program_tile::<B>(0);
    let held = cells.load(slot);
    is_taken.store(slot, held != probing::free::<K::Word>());
    keys.store(slot, K::from_word((slot.index() == Slots::len() - 1).select(!held, held)));
}
