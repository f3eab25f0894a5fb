//! Executes a warp's loads, stores and atomics, lane by lane in increasing order.

use super::access::Request;
use super::block::{Block, Warp};
use super::race::Access;
use super::registers::{Registers, Undefined};
use super::{Step, each_lane};
use crate::alu::Update;
use crate::program::{Address, Destination, Lanes, Slot, Space, Strength, WARP_LANES};
use crate::types::Type;

/// The index of an instruction, and the lanes that execute it.
pub(super) type Issue = (usize, u32);

/// The number in up to eight bytes.
#[inline]
pub(super) fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| (value << 8) | u64::from(byte))
}

/// The accesses that the lanes of a warp make in one instruction.
pub(super) struct Requests {
    pub addresses: Lanes,
    /// The request of lane 0, but for its address.
    template: Request,
}

impl Requests {
    pub fn new(
        registers: &Registers<'_>,
        (pc, lanes): Issue,
        address: Address,
        access: Access,
        len: usize,
    ) -> Step<Requests> {
        let bases = registers.defined(address.base, lanes, pc, "the address")?;
        let actor = registers.actor(pc, 0);
        Ok(Requests {
            addresses: bases.map(|base| base.wrapping_add(address.offset) & address.mask),
            template: Request { actor, access, space: address.space, address: 0, len },
        })
    }

    #[inline]
    pub fn of(&self, lane: usize) -> Request {
        let mut request = Request { address: self.addresses[lane], ..self.template };
        request.actor.thread += lane;
        request
    }
}

impl Block<'_> {
    /// Counts the traffic of requests that were all legal.
    pub fn count(&mut self, requests: &Requests, lanes: u32) {
        let Request { actor, space, len, .. } = requests.template;
        let tally = &mut self.tallies[actor.pc];
        match space {
            Space::Global => {
                tally.count_sectors(each_lane(lanes).map(|lane| (requests.addresses[lane], len)))
            }
            Space::Shared => tally.count_banks(&requests.addresses, lanes, len),
        }
    }

    /// Orders the threads of a block through a word of global memory, as a lock does.
    #[inline]
    fn synchronize(&mut self, request: Request, [acquires, releases]: [bool; 2]) -> Step {
        let Request { actor, space, address, .. } = request;
        if acquires
            && space == Space::Global
            && let Some(clock) = self.released.get(&address)
        {
            self.order.acquire(actor.warp(), actor.lane_bit(), clock);
        }
        if releases && space == Space::Global {
            self.order.release(
                actor,
                actor.lane_bit(),
                self.released.entry(address).or_default(),
            )?;
        }
        Ok(())
    }

    /// Notes a strong access, with which the warp may be waiting for another thread.
    fn poll(&mut self, warp: &mut Warp<'_>, space: Space, changed: bool) {
        warp.polls = warp.polls.saturating_add(1);
        match space {
            Space::Global if changed => self.progress.advance(),
            Space::Global => self.progress.poll(&mut self.steps),
            Space::Shared => {}
        }
    }

    pub fn load(
        &mut self,
        warp: &mut Warp<'_>,
        issue @ (_, lanes): Issue,
        dsts: &[Destination],
        ty: Type,
        address: Address,
        strength: Strength,
    ) -> Step {
        let access = if strength.is_strong() { Access::StrongRead } else { Access::Read };
        let len = ty.bytes() * dsts.len();
        let requests = Requests::new(&warp.registers, issue, address, access, len)?;
        let mut data = [[0; 16]; WARP_LANES];
        for lane in each_lane(lanes) {
            let request = requests.of(lane);
            request.check_alignment()?;
            self.read(request, strength == Strength::NonCoherent, &mut data[lane][..len])?;
            self.synchronize(request, [strength == Strength::Ordered, false])?;
        }
        for (index, &dst) in (0..).zip(dsts) {
            let values = data
                .map(|bytes| ty.extend((u128::from_le_bytes(bytes) >> (index * ty.bits)) as u64));
            warp.registers.set(dst, lanes, &values, Undefined::NONE);
        }
        self.count(&requests, lanes);
        if strength.is_strong() {
            self.poll(warp, address.space, false);
        }
        Ok(())
    }

    /// It moves nothing and races with nothing, but must keep to its tensor.
    pub fn prefetch(&mut self, warp: &Warp<'_>, issue: Issue, address: Address) -> Step {
        let requests = Requests::new(&warp.registers, issue, address, Access::Read, 1)?;
        each_lane(issue.1).try_for_each(|lane| self.readable(requests.of(lane)).map(drop))
    }

    pub fn store(
        &mut self,
        warp: &Warp<'_>,
        issue @ (pc, lanes): Issue,
        srcs: &[Slot],
        ty: Type,
        address: Address,
        strength: Strength,
    ) -> Step {
        let access = if strength.is_strong() { Access::StrongWrite } else { Access::Write };
        let len = ty.bytes() * srcs.len();
        let requests = Requests::new(&warp.registers, issue, address, access, len)?;
        let mut data = [0u128; WARP_LANES];
        for (index, &src) in (0..).zip(srcs) {
            let values = warp.registers.defined(src, lanes, pc, "the stored value")?;
            for (data, value) in data.iter_mut().zip(values) {
                *data |= u128::from(value & ty.mask()) << (index * ty.bits);
            }
        }
        for lane in each_lane(lanes) {
            let request = requests.of(lane);
            self.write(request, &data[lane].to_le_bytes()[..len])?;
            // Unlike an atomic update, a store does not pass on what earlier writers released.
            if request.space == Space::Global && !self.released.is_empty() {
                self.released.remove(&request.address);
            }
            self.synchronize(request, [false, strength == Strength::Ordered])?;
        }
        self.count(&requests, lanes);
        Ok(())
    }

    /// Returns the value that each lane found.
    pub fn atomic(
        &mut self,
        warp: &mut Warp<'_>,
        issue @ (pc, lanes): Issue,
        update: &Update,
        ty: Type,
        (address, orders): (Address, [bool; 2]),
        srcs: [Slot; 2],
    ) -> Step<Lanes> {
        let requests = Requests::new(&warp.registers, issue, address, Access::Atomic, ty.bytes())?;
        let [b, c] = srcs.map(|src| warp.registers.defined(src, lanes, pc, "the atomic's operand"));
        let (b, c) = (b?, c?);
        let (mut found, mut any_changed) = ([0; WARP_LANES], false);
        for lane in each_lane(lanes) {
            let (old, changed) =
                self.update(requests.of(lane), |old| update(old, b[lane], c[lane]))?;
            self.synchronize(requests.of(lane), orders)?;
            found[lane] = old;
            any_changed |= changed;
        }
        self.count(&requests, lanes);
        self.poll(warp, address.space, any_changed);
        Ok(found)
    }

    pub fn reduce_vector(
        &mut self,
        warp: &mut Warp<'_>,
        issue @ (pc, lanes): Issue,
        update: &Update,
        ty: Type,
        address: Address,
        srcs: &[Slot],
    ) -> Step {
        let len = ty.bytes();
        let requests =
            Requests::new(&warp.registers, issue, address, Access::Atomic, len * srcs.len())?;
        each_lane(lanes).try_for_each(|lane| requests.of(lane).check_alignment())?;
        let mut any_changed = false;
        for (offset, &src) in (0..).step_by(len).zip(srcs) {
            let addends = warp.registers.defined(src, lanes, pc, "the atomic's operand")?;
            for lane in each_lane(lanes) {
                let word = Request {
                    address: requests.addresses[lane] + offset,
                    len,
                    ..requests.of(lane)
                };
                any_changed |= self.update(word, |old| update(old, addends[lane], 0))?.1;
            }
        }
        self.count(&requests, lanes);
        self.poll(warp, address.space, any_changed);
        Ok(())
    }
}
