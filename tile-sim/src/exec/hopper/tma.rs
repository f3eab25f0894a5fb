//! `cp.async.bulk.tensor`: boxes between a tensor and shared memory, one 16-byte word at a time.
//!
//! A load is exact to the element and fills the rest with zeros. A store skips the words that lie
//! outside the tensor, but writes all of a word that straddles its last column, as the hardware does.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::alu::format::{Format, Rounding};
use crate::exec::access::Request;
use crate::exec::block::Block;
use crate::exec::ledger::{Effect, End, Operation};
use crate::exec::race::Access;
use crate::exec::registers::Registers;
use crate::exec::{Actor, Step, each_lane};
use crate::fault::FaultKind;
use crate::program::hopper::{PARAM_WINDOW, TensorBox};
use crate::program::{SHARED_WINDOW, Space};
use crate::tensor_map::{MAX_RANK, Swizzle, TensorMap, WORD_BYTES};

const SHARED_ALIGNMENT: u64 = 128;

/// A box of a tensor, and its place in shared memory.
pub(super) struct Tile {
    map: TensorMap,
    origin: [i64; MAX_RANK],
    /// Within the window of a block.
    shared: u64,
}

impl Tile {
    /// Each word's shared address, its global address, and how many of its bytes are in the tensor.
    fn words(&self) -> impl Iterator<Item = (u64, u64, usize)> {
        self.map.words(self.origin).enumerate().map(|(index, (global, len))| {
            let shared = self.shared.wrapping_add((index * WORD_BYTES) as u64);
            (self.map.swizzle.apply(shared), global, len)
        })
    }
}

struct Store {
    group: u64,
    source: Operation,
    target: Operation,
}

/// One thread's stores whose writes are in flight, oldest first.
#[derive(Default)]
struct StoreQueue {
    stores: VecDeque<Store>,
    /// How many of them have finished reading.
    read: usize,
    committed_groups: u64,
}

#[derive(Default)]
pub(super) struct StoreQueues(FxHashMap<usize, StoreQueue>);

impl StoreQueues {
    fn of(&mut self, actor: Actor) -> &mut StoreQueue {
        self.0.entry(actor.thread).or_default()
    }

    pub fn commit(&mut self, actor: Actor) {
        self.of(actor).committed_groups += 1;
    }
}

impl Block<'_> {
    pub(super) fn tensor_map(&self, actor: Actor, address: u64) -> Step<TensorMap> {
        let offset = usize::try_from(address.wrapping_sub(PARAM_WINDOW)).ok();
        let offset = offset.filter(|offset| offset.is_multiple_of(TensorMap::ALIGNMENT));
        let bytes = offset.and_then(|offset| self.grid.launch.params.get(offset..)?.first_chunk());
        bytes.and_then(TensorMap::decode).ok_or_else(|| {
            let message = format!(
                "{address:#x} is not the generic address of a 64-byte aligned parameter that holds \
                 a tensor map"
            );
            actor.fault(FaultKind::InvalidOperand, message, None)
        })
    }

    pub(super) fn tile(
        &self,
        registers: &Registers<'_>,
        actor: Actor,
        operand: &TensorBox,
        shared: u64,
    ) -> Step<Tile> {
        let map = self.tensor_map(actor, registers.address(actor, operand.map)?)?;
        let mut origin = [0; MAX_RANK];
        for (value, &slot) in origin.iter_mut().zip(&operand.origin) {
            *value = (registers.operand(actor, slot, "the coordinate")? as i32).into();
        }
        let (rank, row) = (operand.origin.len(), map.row_bytes());
        let start = origin[0] * map.element_bytes as i64;
        let (kind, message) = if rank != map.rank {
            let message = format!("the copy has rank {rank}, and its tensor map {}", map.rank);
            (FaultKind::InvalidOperand, message)
        } else if map.swizzle != Swizzle::None && row != map.swizzle.row_bytes() as u64 {
            let message = format!("box rows of {row} bytes in a wider swizzle are not simulated");
            (FaultKind::InvalidOperand, message)
        } else if start % WORD_BYTES as i64 != 0 {
            let message = format!("the box starts at byte {start} of a row, not a multiple of 16");
            (FaultKind::Misaligned, message)
        } else if !shared.is_multiple_of(SHARED_ALIGNMENT) {
            let message = format!("the box's shared address {shared} is not a multiple of 128");
            (FaultKind::Misaligned, message)
        } else {
            return Ok(Tile { map, origin, shared: shared.wrapping_sub(self.grid.window(actor)) });
        };
        Err(actor.fault(kind, message, None))
    }

    /// Each block whose bit is set gets the box, and counts it on its own mbarrier.
    pub(super) fn load_tensor(
        &mut self,
        actor: Actor,
        tile: Tile,
        barrier: u64,
        ranks: u32,
    ) -> Step {
        self.check_own(actor, barrier)?;
        for (turn, rank) in each_lane(ranks).enumerate() {
            let barrier = self.map_address(actor, barrier, rank as u64)?;
            self.reach(actor, barrier);
            let read = self.load_into(actor, &tile, rank as u64 * SHARED_WINDOW, barrier)?;
            if turn == 0 {
                self.tallies[actor.pc].count_bulk(read, tile.map.box_bytes());
            }
        }
        Ok(())
    }

    /// Gives the bytes that lie in the tensor.
    fn load_into(&mut self, actor: Actor, tile: &Tile, window: u64, barrier: u64) -> Step<u64> {
        let end = self.end_of_copy(actor, barrier)?;
        let [source, target] = [Effect::TensorLoadRead, Effect::TensorLoadWrite]
            .map(|effect| self.ledger.issue(&self.order, actor, effect, end));
        let mut read = 0;
        for (shared, address, len) in tile.words() {
            let mut data = [0; WORD_BYTES];
            if len > 0 {
                let request =
                    Request { actor, access: Access::Read, space: Space::Global, address, len };
                self.read_async(request, source, &mut data[..len])?;
                read += len as u64;
            }
            for element in data.as_chunks_mut().0.iter_mut().filter(|_| tile.map.rounds_to_tf32) {
                let number = f32::from_le_bytes(*element);
                if number.is_finite() {
                    let bits = Format::TF32.encode(number.into(), Rounding::NearestEven);
                    *element = (bits as u32).to_le_bytes();
                }
            }
            *self.word((actor, Access::Copy), target, (window, shared))? = data;
        }
        self.complete_copy(actor, barrier, tile.map.box_bytes()).map(|()| read)
    }

    pub(super) fn store_tensor(&mut self, actor: Actor, tile: &Tile, adds: bool) -> Step {
        if adds && tile.map.element_bytes != 4 {
            let message = "of the additions by TMA, only that of `f32` is simulated";
            return Err(actor.fault(FaultKind::InvalidOperand, message, None));
        }
        let origin = &tile.origin[..tile.map.rank];
        if origin.iter().any(|&coordinate| coordinate < 0) {
            let message = format!("a TMA store cannot start at negative coordinates: {origin:?}");
            return Err(actor.fault(FaultKind::InvalidOperand, message, None));
        }
        let [source, target] = [Effect::TensorStoreRead, Effect::TensorStoreWrite]
            .map(|effect| self.ledger.issue(&self.order, actor, effect, End::Open));
        let (access, mut written) = (Access::Copy, 0);
        for (shared, address, _) in tile.words().filter(|word| word.2 > 0) {
            let data =
                *self.word((actor, Access::Read), source, (self.grid.window(actor), shared))?;
            let request = Request { actor, access, space: Space::Global, address, len: WORD_BYTES };
            if adds {
                self.add_floats(request, &data)?;
            } else {
                self.write_async(request, target, &data)?;
            }
            written += WORD_BYTES as u64;
        }
        self.tallies[actor.pc].count_bulk(written, tile.map.box_bytes());
        let queue = self.roles.stores.of(actor);
        queue.stores.push_back(Store { group: queue.committed_groups, source, target });
        Ok(())
    }

    /// Each takes effect at once, as a relaxed atomic of the thread. Subnormals are kept.
    fn add_floats(&mut self, word: Request, addends: &[u8]) -> Step {
        for (address, &addend) in (word.address..).step_by(4).zip(addends.as_chunks().0) {
            let add =
                |old| (f32::from_bits(old as u32) + f32::from_le_bytes(addend)).to_bits().into();
            self.update(Request { access: Access::Atomic, address, len: 4, ..word }, add)?;
        }
        Ok(())
    }

    /// Completes the thread's committed groups, except for the `pending` latest.
    pub(super) fn wait_for_stores(&mut self, actor: Actor, pending: u64, only_reads: bool) {
        let Some(queue) = self.roles.stores.0.get_mut(&actor.thread) else { return };
        let StoreQueue { stores, read, committed_groups } = queue;
        let done = stores.partition_point(|store| store.group + pending < *committed_groups);
        for store in stores.range(done.min(*read)..done) {
            self.ledger.finish(&self.order, store.source);
        }
        *read = done.max(*read);
        if !only_reads {
            *read -= done;
            stores.drain(..done).for_each(|store| self.ledger.finish(&self.order, store.target));
        }
    }

    pub(super) fn check_stores_finished(&self) -> Step {
        let unread = self.ledger.find(Effect::TensorStoreRead, |end| matches!(end, End::Open));
        unread.map_or(Ok(()), |store| {
            let message =
                "the thread exits without waiting until this TMA store has read its source";
            Err(store.fault(FaultKind::CopyInFlight, message, None))
        })
    }
}
