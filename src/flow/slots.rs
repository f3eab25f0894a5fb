//! The places that an unrolled loop writes through its items, as in `for slot in v.iter_mut()`.
//!
//! A run-time `break` must leave the later places as they were. The iterator borrows `v`, so the loop
//! cannot carry that. It keeps each item instead, and gives every path that leaves it a value for all of
//! them: the last for the iterations before, the present one for its own, and the first for those to come.

use super::meeting::{Arrival, Carried, Snapshot};
use super::value::Value;

/// The items of the iterations so far.
#[derive(Default)]
pub struct Slots<'a> {
    kept: Vec<(&'static str, Box<dyn Value + 'a>)>,
    /// What they held when their iterations ended.
    last: Snapshot,
    /// How many paths had left the loop when this iteration started.
    earlier: usize,
}

impl<'a> Slots<'a> {
    pub(super) fn open(&mut self, exits: &mut [Arrival], now: &mut [Carried]) {
        let first = Snapshot::of(now);
        exits.iter_mut().for_each(|exit| exit.vars.append(&first));
        self.earlier = exits.len();
    }

    pub(super) fn close(&mut self, exits: &mut [Arrival], now: &mut [Carried]) {
        let last = Snapshot::of(now);
        exits[self.earlier..].iter_mut().for_each(|exit| exit.vars.insert(&self.last, &last));
        self.last.append(&last);
    }

    /// Keeps an item whose iteration has ended.
    pub fn keep<V: Value + ?Sized>(&mut self, name: &'static str, slot: &'a mut V) {
        self.kept.push((name, Box::new(slot)));
    }

    /// The loop's variables, and then every item.
    pub fn after<'b>(&'b mut self, vars: &'b mut [Carried]) -> Vec<Carried<'b>> {
        let vars = vars.iter_mut().map(|Carried(name, value)| Carried(name, &mut **value));
        vars.chain(self.kept.iter_mut().map(|(name, slot)| Carried(name, &mut **slot))).collect()
    }
}
