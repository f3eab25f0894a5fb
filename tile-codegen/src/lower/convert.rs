//! Moves a tile from one layout to another.

use super::shared::SharedTile;
use super::{Lowerer, Tile};
use crate::advice;
use crate::layout::shared::SharedLayout;
use crate::layout::{Bit, LANE_BITS, Layout};
use crate::output::NoteKind;
use crate::path::Path;
use crate::thread::{Class, Opcode, Shuffle, Ty, Val};
use tile_ir::{ElemType, Type};

/// A larger tile is exchanged in rounds where it can be, which leaves room for other programs.
const EXCHANGE_BYTES: usize = 32 << 10;

/// More rounds of shuffles than this cost more than shared memory.
const MAX_SWAPS: usize = 2;

/// So do more shuffles than this.
const MAX_SHUFFLES: usize = 16;

/// The thread bits of `to` that choose among the registers of `from`.
fn picks(from: &Layout, to: &Layout) -> Vec<(usize, Bit)> {
    to.bases().filter(|&(_, bit)| from.is_local(bit)).collect()
}

/// Whether each warp holds all that it needs, and that is little.
fn suits_shuffles(tile: &Tile, to: &Layout) -> bool {
    let mut warps = tile.layout.bases().filter(|&(position, _)| position >= LANE_BITS);
    warps.all(|(position, bit)| to.0[position] == Some(bit))
        && to.local_count(&tile.shape) << picks(&tile.layout, to).len() <= MAX_SHUFFLES
}

/// The lanes' bits that get new bases, if that is all that changes, each trades with a local bit, and the
/// tile is of 16-bit elements whose pairs stay together.
fn swapped_lanes(tile: &Tile, to: &Layout) -> Option<Vec<(usize, Bit)>> {
    let (from, pair) = (&tile.layout, Bit::new(tile.shape.len().checked_sub(1)?, 0));
    let swap = |position: usize| {
        let (old, new) = (from.0[position]?, to.0[position]?);
        (position < LANE_BITS && to.is_local(old) && from.is_local(new)).then_some((position, new))
    };
    let changed = (0..from.0.len()).filter(|&position| from.0[position] != to.0[position]);
    let swaps: Vec<(usize, Bit)> = changed.map(swap).collect::<Option<_>>()?;
    let has_pairs = tile.elem.bytes() == 2
        && pair.exists_in(&tile.shape)
        && from.is_local(pair)
        && to.is_local(pair);
    (has_pairs && (1..=MAX_SWAPS).contains(&swaps.len())).then_some(swaps)
}

impl Lowerer<'_> {
    pub(super) fn convert(&mut self, tile: &Tile, to: &Layout) -> Tile {
        if let Some(lanes) = swapped_lanes(tile, to).filter(|_| self.plan.has_producer()) {
            let ty = Type::new(tile.elem, &tile.shape);
            self.report.took(Path::ConvertShuffle);
            self.note(NoteKind::Conversion, format!("layout conversion of {ty} by shuffles"));
            return lanes
                .into_iter()
                .fold(tile.clone(), |tile, (lane, bit)| self.swap(&tile, lane, bit));
        }
        let is_covered = tile.layout.covers(to);
        if !is_covered && !suits_shuffles(tile, to) {
            let result = self.exchange(tile, to);
            let ty = Type::new(tile.elem, &tile.shape);
            self.note(
                NoteKind::Conversion,
                format!("layout conversion of {ty} through swizzled shared memory"),
            );
            if self.b.is_in_loop() {
                advice::on_conversion_in_loop(&mut self.report, self.b.loc, &ty);
            }
            return result;
        }
        if !is_covered {
            let ty = Type::new(tile.elem, &tile.shape);
            self.report.took(Path::ConvertWithinWarps);
            self.note(NoteKind::Conversion, format!("layout conversion of {ty} by shuffles"));
        }
        let read = |this: &mut Self, coord: &[usize]| match is_covered {
            true => tile.at(coord),
            false => this.read_from_lane(tile, to, coord),
        };
        let picks = picks(&tile.layout, to);
        let vals: Vec<Val> = to
            .offsets(&tile.shape)
            .iter()
            .map(|coord| self.pick(tile.elem, coord, &picks, &read))
            .collect();
        Tile::new(tile.elem, &tile.shape, to, vals)
    }

    /// Gives every thread one element of a tile that each warp holds whole.
    pub(super) fn read_in_warp(&mut self, tile: &Tile, coord: &[usize]) -> Val {
        let lanes = tile.layout.bases().filter(|(_, bit)| bit.is_set(coord));
        let lane = Val::Imm(lanes.map(|(lane, _)| 1 << lane).sum());
        self.report.took(Path::ConvertWithinWarps);
        self.b.shuffle_by(Shuffle::Index, tile.elem, tile.at(coord), lane)
    }

    /// The element at this offset from the thread's position in `to`, from the lane that holds it.
    fn read_from_lane(&mut self, tile: &Tile, to: &Layout, coord: &[usize]) -> Val {
        let lanes = || tile.layout.bases().filter(|&(position, _)| position < LANE_BITS);
        let own = self
            .b
            .thread_xor(lanes().filter_map(|(lane, bit)| Some((to.position(bit)?, 1 << lane))));
        let offset = lanes().filter(|(_, bit)| bit.is_set(coord)).map(|(lane, _)| 1 << lane).sum();
        let lane = self.b.op(Opcode::Or(Ty::B32), &[own, Val::Imm(offset)]);
        self.b.shuffle_by(Shuffle::Index, tile.elem, tile.at(coord), lane)
    }

    /// Gives a lane's bit another basis, which was local. Each lane trades half its words with its partner.
    fn swap(&mut self, tile: &Tile, lane: usize, basis: Bit) -> Tile {
        let (shape, mut layout) = (&tile.shape, tile.layout.clone());
        let old = layout.0[lane].replace(basis).expect("a lane that swaps has a basis");
        let (pair, is_lower) = (Bit::new(shape.len() - 1, 0), self.b.thread_bits_clear(1 << lane));
        let mut vals = tile.vals.to_vec();
        for first in
            tile.layout.offsets(shape).iter().filter(|at| !basis.is_set(at) && !pair.is_set(at))
        {
            let [low, high] = [first.clone(), basis.set_in(first)]
                .map(|at| self.b.pack(tile.elem, &[tile.at(&at), tile.at(&pair.set_in(&at))])[0]);
            let sent = self.b.select(ElemType::U32, is_lower, high, low);
            let received = self.b.shuffle(ElemType::U32, sent, 1 << lane);
            for (at, arms) in
                [(first.clone(), [low, received]), (old.set_in(first), [received, high])]
            {
                let word = self.b.select(ElemType::U32, is_lower, arms[0], arms[1]);
                let word = self.b.reg(word, Class::B32);
                for (at, val) in
                    [at.clone(), pair.set_in(&at)].iter().zip(self.b.unpack(tile.elem, &[word], 2))
                {
                    vals[layout.register(shape, at)] = val;
                }
            }
        }
        Tile::new(tile.elem, shape, &layout, vals)
    }

    /// Selects by the thread's index among the elements that `read` gives.
    fn pick(
        &mut self,
        elem: ElemType,
        coord: &[usize],
        picks: &[(usize, Bit)],
        read: &dyn Fn(&mut Self, &[usize]) -> Val,
    ) -> Val {
        let Some((&(position, bit), rest)) = picks.split_first() else { return read(self, coord) };
        self.report.took(Path::ConvertSelect);
        let (clear, set) =
            (self.pick(elem, coord, rest, read), self.pick(elem, &bit.set_in(coord), rest, read));
        let is_clear = self.b.thread_bits_clear(1 << position);
        self.b.select(elem, is_clear, clear, set)
    }

    /// Gives every holder of a duplicate the value that its first holder has.
    pub(super) fn share_from_owners(&mut self, tile: &Tile) -> Tile {
        self.report.took(Path::ShareFromOwners);
        self.exchange(tile, &tile.layout)
    }

    fn exchange(&mut self, tile: &Tile, to: &Layout) -> Tile {
        self.exchange_all(std::slice::from_ref(tile), to).remove(0)
    }

    /// Passes tiles of one shape and layout through shared memory, with one barrier a round for all.
    pub(super) fn exchange_all(&mut self, tiles: &[Tile], to: &Layout) -> Vec<Tile> {
        let (shape, from) = (&tiles[0].shape, &tiles[0].layout);
        let plan = |tile: &Tile| {
            SharedLayout::exchange(shape, tile.elem.bytes(), [from, to], EXCHANGE_BYTES)
        };
        let plans: Vec<(SharedLayout, Vec<Bit>)> = tiles.iter().map(plan).collect();
        let rounds = plans.iter().map(|(_, bits)| 1usize << bits.len()).max().unwrap_or(1);
        self.report.took(if rounds > 1 { Path::ConvertRounds } else { Path::ConvertShared });
        let mut results = vec![vec![Val::Imm(0); to.local_count(shape)]; tiles.len()];
        for round in 0..rounds {
            let mut written = Vec::new();
            for (index, (layout, bits)) in
                plans.iter().enumerate().filter(|(_, (_, bits))| round < 1 << bits.len())
            {
                let chosen = move |coord: &[usize]| {
                    bits.iter()
                        .enumerate()
                        .all(|(at, bit)| bit.is_set(coord) == (round >> at & 1 == 1))
                };
                let ty = Type::new(tiles[index].elem, shape);
                let shared = SharedTile::new(&ty, layout.clone(), self.b.buffer(layout.bytes));
                self.write_shared(&shared, &tiles[index], &chosen);
                written.push((index, shared, chosen));
            }
            self.b.barrier();
            for (index, shared, chosen) in written {
                self.read_some(&shared, to, &chosen, &mut results[index]);
            }
        }
        tiles
            .iter()
            .zip(results)
            .map(|(tile, vals)| Tile::new(tile.elem, shape, to, vals))
            .collect()
    }
}
