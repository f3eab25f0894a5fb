//! Sorting within a tile, by a bitonic network. `top_k` first selects, and sorts only what it keeps.
//!
//! Elements become unsigned keys whose order is the one wanted, so the network only ever sorts upwards
//! and NaN needs no care. Each step's partner is `position ^ constant`, which a GPU does by shuffles.

mod select;

use crate::elem::{Elem, Num};
use crate::rearrange::gather;
use crate::shape::rules::HasAxis;
use crate::shape::{Axis, Shape};
use crate::tile::Tile;
use crate::trace::{self, Raw};
use tile_ir::{BinaryOp, CompareOp, ElemType, Op, OverhangOp};

/// A round for each costs less than a round for each bit of a key and a sort, up to this many.
const MOST_BY_ROUNDS: usize = 8;
/// A shorter axis is sorted in fewer steps than a key has bits.
const SHORTEST_BY_THRESHOLD: usize = 256;

/// Which way to sort. Either way, NaN goes last, and -0.0 counts as less than 0.0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The least first.
    Ascending,
    /// The greatest first.
    Descending,
}

impl<T: Elem, S: Shape> Tile<T, S> {
    /// Sorts along an axis.
    #[track_caller]
    pub fn sort<const AXIS: usize>(self, order: Order) -> Self
    where
        T: Num,
        S: HasAxis<AXIS>,
    {
        Tile::new(sort(self.raw(), AXIS, order))
    }

    /// Sorts along an axis, and gives where each element was. Equal elements keep their order.
    #[track_caller]
    pub fn sort_with_index<const AXIS: usize>(self, order: Order) -> (Self, Tile<i64, S>)
    where
        T: Num,
        S: HasAxis<AXIS>,
    {
        let [values, index] = first(self.raw(), AXIS, order, S::Side::side());
        (Tile::new(values), Tile::new(index))
    }

    /// The `K` greatest along an axis, greatest first, and where each was. The first of equals wins.
    #[track_caller]
    #[allow(clippy::type_complexity)]
    pub fn top_k<const AXIS: usize, K: Axis>(self) -> (Tile<T, S::With<K>>, Tile<i64, S::With<K>>)
    where
        T: Num,
        S: HasAxis<AXIS>,
    {
        let [values, index] = first(self.raw(), AXIS, Order::Descending, K::side());
        (Tile::new(values), Tile::new(index))
    }

    /// Sorts an axis that already rises and then falls, or falls and then rises. Its size must be a
    /// power of two.
    #[track_caller]
    pub fn bitonic_merge<const AXIS: usize>(self, order: Order) -> Self
    where
        T: Num,
        S: HasAxis<AXIS>,
    {
        Tile::new(merge(self.raw(), AXIS, order))
    }
}

fn sort(x: Raw, axis: usize, order: Order) -> Raw {
    let mut network = Network::new(x, axis, order, false);
    network.sort();
    let size = x.shape()[axis];
    network.values(size).absent_like(x).differentiated_as(|| first(x, axis, order, size)[0])
}

fn first(x: Raw, axis: usize, order: Order, count: usize) -> [Raw; 2] {
    let size = x.shape()[axis];
    if count > size {
        trace::fail(format!("an axis of {size} has no {count} greatest: ask for fewer"));
    }
    let mut network = Network::new(x, axis, order, true);
    let origins = network.origins.expect("the network keeps origins");
    if count <= MOST_BY_ROUNDS && count < size {
        network.keep(select::by_rounds([network.keys, origins], axis, count));
    } else {
        if size >= SHORTEST_BY_THRESHOLD && 4 * count <= size {
            let count = count.next_power_of_two();
            network.keep(select::by_threshold([network.keys, origins], axis, count));
        }
        network.sort();
    }
    let origins = network.origins.expect("the network keeps origins");
    let index = origins.slice(axis, 0, count).cast(ElemType::I64);
    let values =
        network.values(count).differentiated_as(|| gather(x.filled(axis, x.like(0)), index, axis));
    [values, index].map(|sorted| sorted.absent_like(x.slice(axis, 0, count)))
}

fn merge(x: Raw, axis: usize, order: Order) -> Raw {
    let size = x.shape()[axis];
    if !size.is_power_of_two() {
        trace::fail(format!("`bitonic_merge` takes a power of two, not {size}: write `sort`"));
    }
    let mut network = Network::new(x.overhang(OverhangOp::Refuse, axis, &[]), axis, order, false);
    network.merge(size);
    network.values(size).differentiated_as(|| first(x, axis, order, size)[0])
}

struct Network {
    elem: ElemType,
    is_usize: bool,
    axis: usize,
    order: Order,
    /// Absent elements, and the padding to a power of two, have the greatest key.
    keys: Raw,
    /// Where each key started, which breaks ties.
    origins: Option<Raw>,
    positions: Raw,
}

fn sign_bit(bits: Raw) -> Raw {
    bits.like(1 << (bits.elem().bits() - 1))
}

impl Network {
    fn new(x: Raw, axis: usize, order: Order, keeps_origins: bool) -> Network {
        let (elem, mut shape, is_usize) = (x.unmarked().elem(), x.shape(), x.is_usize);
        let mut keys = x.bitcast(elem.unsigned());
        let (sign, last) = (sign_bit(keys), keys.like(-1));
        if elem.is_float() {
            keys = keys ^ keys.compare(CompareOp::Ge, sign).select(last, sign);
        } else if elem.is_signed() {
            keys = keys ^ sign;
        }
        if order == Order::Descending {
            keys = !keys;
        }
        if elem.is_float() {
            keys = x.is_nan().select(last, keys);
        }
        keys = keys.overhang(OverhangOp::FillEnd, axis, &[last]);
        shape[axis] = shape[axis].next_power_of_two() - shape[axis];
        if shape[axis] > 0 {
            keys = Raw::op(Op::Concat { axis }, &[keys, last.broadcast(&shape)]);
        }
        let positions = Raw::positions(&keys.shape(), axis);
        let origins = keeps_origins.then(|| positions.cast(ElemType::I32).broadcast(&keys.shape()));
        Network { elem, is_usize, axis, order, keys, origins, positions }
    }

    /// Goes on with some of its keys, and their origins.
    fn keep(&mut self, [keys, origins]: [Raw; 2]) {
        self.positions = Raw::positions(&keys.shape(), self.axis);
        (self.keys, self.origins) = (keys, Some(origins));
    }

    /// The first `count` elements. The key of a NaN turns back into one in either order.
    fn values(&self, count: usize) -> Raw {
        let mut bits = self.keys.slice(self.axis, 0, count);
        if self.order == Order::Descending {
            bits = !bits;
        }
        let sign = sign_bit(bits);
        if self.elem.is_float() {
            bits = bits ^ bits.compare(CompareOp::Ge, sign).select(sign, bits.like(-1));
        } else if self.elem.is_signed() {
            bits = bits ^ sign;
        }
        if self.is_usize { bits.to_usize() } else { bits.bitcast(self.elem) }
    }

    /// Mirroring the first step of each round lets every run be sorted upwards.
    fn sort(&mut self) {
        for round in 1..=self.keys.shape()[self.axis].ilog2() {
            self.exchange((1 << round) - 1);
            self.merge(1 << (round - 1));
        }
    }

    /// Sorts each bitonic run of `len` keys.
    fn merge(&mut self, len: usize) {
        (0..len.ilog2()).rev().for_each(|bit| self.exchange(1 << bit));
    }

    /// Orders each key and its partner at `position ^ distance`.
    fn exchange(&mut self, distance: usize) {
        let partner = self.positions ^ Raw::index(distance);
        let highest = self.positions & Raw::index(1 << distance.ilog2());
        let is_lower = highest.compare(CompareOp::Eq, Raw::index(0));
        let (own, other) = (self.keys, gather(self.keys, partner, self.axis));
        let Some(origin) = self.origins else {
            let [least, most] = [BinaryOp::Min, BinaryOp::Max].map(|op| own.binary(op, other));
            self.keys = is_lower.select(least, most);
            return;
        };
        let other_origin = gather(origin, partner, self.axis);
        let wins_tie =
            own.compare(CompareOp::Eq, other) & origin.compare(CompareOp::Lt, other_origin);
        let is_less = own.compare(CompareOp::Lt, other) | wins_tie;
        let swaps = is_less ^ is_lower;
        self.keys = swaps.select(other, own);
        self.origins = Some(swaps.select(other_origin, origin));
    }
}
