//! Executes the instructions in which the lanes of a warp exchange values.
//!
//! Of these only `bar.warp.sync` orders memory accesses.

use super::block::{Block, Warp};
use super::race::Access;
use super::registers::{Origin, Registers, Undefined};
use super::transfer::{Issue, Requests};
use super::{Step, each_lane};
use crate::alu::block_scale::scale_lane;
use crate::alu::mma::Mma;
use crate::fault::FaultKind;
use crate::program::{
    Address, Collective, Destination, Lanes, ShuffleMode, Slot, Vote, WARP_LANES,
};

/// The bytes of one row of an 8×8 matrix of 16-bit elements.
const ROW_BYTES: usize = 16;

/// The lanes that `active` must still wait for. Without `members`, that is the whole warp.
pub(super) fn missing_lanes(
    warp: &Warp<'_>,
    pc: usize,
    active: u32,
    members: Option<Slot>,
) -> Step<u32> {
    let (registers, live) = (&warp.registers, warp.paths.live);
    let Some(members) = members else {
        if live != u32::MAX {
            let message = format!("it needs all 32 lanes, and only lanes {live:#010x} are running");
            return Err(registers.first_actor(pc, active).fault(
                FaultKind::DivergentWarp,
                message,
                None,
            ));
        }
        return Ok(!active);
    };
    let masks = registers.defined(members, active, pc, "the member mask")?;
    let mut needed = 0;
    for lane in each_lane(active) {
        let mask = masks[lane] as u32;
        if (mask >> lane) & 1 == 0 {
            let message =
                format!("lane {lane} executes it, but is not in its member mask {mask:#010x}");
            return Err(registers.actor(pc, lane).fault(FaultKind::DivergentWarp, message, None));
        }
        needed |= mask;
    }
    Ok(needed & live & !active)
}

/// The result of a vote other than a ballot.
pub(super) fn tally_votes(vote: Vote, ayes: u32, voters: u32) -> u64 {
    match vote {
        Vote::All => (ayes == voters).into(),
        Vote::Any => (ayes > 0).into(),
        Vote::Uniform => (ayes == 0 || ayes == voters).into(),
        Vote::Ballot | Vote::Count => ayes.into(),
    }
}

/// The lane that `lane` reads in a shuffle, or none if that is out of range.
fn shuffle_source(mode: ShuffleMode, lane: usize, operand: u64, bounds: u64) -> Option<usize> {
    let (operand, clamp, segment) =
        (operand as usize % 32, bounds as usize % 32, (bounds as usize >> 8) % 32);
    let bound = (lane & segment) | (clamp & !segment);
    let source = match mode {
        ShuffleMode::Up => return lane.checked_sub(operand).filter(|&source| source >= bound),
        ShuffleMode::Down => lane + operand,
        ShuffleMode::Butterfly => lane ^ operand,
        ShuffleMode::Index => (lane & segment) | (operand & !segment),
    };
    (source <= bound).then_some(source)
}

/// The row, and the byte within it, of one 16-bit half of a lane's register of an 8×8 matrix.
fn matrix_position(lane: usize, half: usize, transpose: bool) -> (usize, usize) {
    let (major, minor) = (lane / 4, 2 * (lane % 4) + half);
    if transpose { (minor, 2 * major) } else { (major, 2 * minor) }
}

/// The lanes that supply the rows of `matrices` matrices.
fn row_lanes(matrices: usize) -> u32 {
    u32::MAX >> (WARP_LANES - 8 * matrices)
}

impl Block<'_> {
    /// Executes a collective at which all of its members have arrived.
    pub fn collective(
        &mut self,
        warp: &mut Warp<'_>,
        (pc, active): Issue,
        members: Option<Slot>,
        collective: &Collective,
    ) -> Step {
        let registers = &mut warp.registers;
        // Disjoint groups of lanes can execute one instruction, each with its own mask.
        let mut remaining = active;
        while remaining != 0 {
            let first = registers.first_actor(pc, remaining);
            let mut lanes = remaining;
            if let Some(members) = members {
                let mask = registers.get(members)[first.thread % WARP_LANES];
                lanes &= registers.lanes_equal(members, mask);
                let strangers = mask as u32 & active & !lanes;
                if strangers != 0 {
                    let other = Some(registers.first_actor(pc, strangers));
                    return Err(first.fault(
                        FaultKind::DivergentWarp,
                        "two members have different member masks",
                        other,
                    ));
                }
            }
            self.exchange(registers, (pc, lanes), collective)?;
            remaining &= !lanes;
        }
        Ok(())
    }

    fn exchange(
        &mut self,
        registers: &mut Registers<'_>,
        issue @ (pc, lanes): Issue,
        collective: &Collective,
    ) -> Step {
        match *collective {
            Collective::Shuffle { mode, dst, in_range, value, lane, bounds } => {
                registers.shuffle(issue, mode, [dst, in_range], [value, lane, bounds])?;
            }
            Collective::Vote { vote, dst, predicate } => {
                let ayes = registers.lanes_equal(predicate, 1) & lanes;
                let result = match vote {
                    Vote::Ballot => ayes.into(),
                    _ => tally_votes(vote, ayes.count_ones(), lanes.count_ones()),
                };
                registers.share(issue, dst, result, predicate);
            }
            Collective::Reduce { ref combine, dst, value } => {
                let values = each_lane(lanes).map(|lane| registers.get(value)[lane]);
                let result = values.reduce(|a, b| combine(a, b, 0)).unwrap_or_default();
                registers.share(issue, dst, result, value);
            }
            Collective::Barrier => {
                self.order.pass_warp_barrier(registers.first_actor(pc, lanes), lanes)?
            }
            Collective::Elect { leader, chosen } => {
                let first = lanes.trailing_zeros() as usize;
                registers.broadcast(leader, lanes, first as u64);
                let values = std::array::from_fn(|lane| (lane == first).into());
                registers.set(chosen, lanes, &values, Undefined::NONE);
            }
            Collective::LoadMatrix { ref dsts, address, transpose, all_valid } => {
                if all_valid {
                    let requests =
                        Requests::new(registers, issue, address, Access::Read, ROW_BYTES)?;
                    each_lane(lanes)
                        .try_for_each(|lane| self.shared_offset(requests.of(lane)).map(drop))?;
                }
                self.load_matrices(registers, pc, dsts, address, transpose)?;
            }
            Collective::StoreMatrix { ref srcs, address, transpose } => {
                self.store_matrices(registers, pc, srcs, address, transpose)?;
            }
            Collective::Mma { ref mma, ref d, ref a, ref b, ref c, ref scales } => {
                registers.mma(pc, mma, d, [a, b, c], scales)
            }
        }
        Ok(())
    }

    /// Each row counts as read by the lane that supplies its address.
    fn load_matrices(
        &mut self,
        registers: &mut Registers<'_>,
        pc: usize,
        dsts: &[Destination],
        address: Address,
        transpose: bool,
    ) -> Step {
        let lanes = row_lanes(dsts.len());
        let requests = Requests::new(registers, (pc, lanes), address, Access::Read, ROW_BYTES)?;
        let mut rows = [[0; ROW_BYTES]; WARP_LANES];
        for lane in each_lane(lanes) {
            requests.of(lane).check_alignment()?;
            self.read(requests.of(lane), false, &mut rows[lane])?;
        }
        for (&dst, matrix) in dsts.iter().zip(rows.chunks(8)) {
            let element = |lane, half| {
                let (row, byte) = matrix_position(lane, half, transpose);
                u64::from(u16::from_le_bytes([matrix[row][byte], matrix[row][byte + 1]]))
            };
            let values = std::array::from_fn(|lane| element(lane, 0) | (element(lane, 1) << 16));
            registers.set(dst, u32::MAX, &values, Undefined::NONE);
        }
        self.count(&requests, lanes);
        Ok(())
    }

    fn store_matrices(
        &mut self,
        registers: &Registers<'_>,
        pc: usize,
        srcs: &[Slot],
        address: Address,
        transpose: bool,
    ) -> Step {
        let lanes = row_lanes(srcs.len());
        let requests = Requests::new(registers, (pc, lanes), address, Access::Write, ROW_BYTES)?;
        let mut rows = [[0; ROW_BYTES]; WARP_LANES];
        for (&src, matrix) in srcs.iter().zip(rows.chunks_mut(8)) {
            let values = registers.defined(src, u32::MAX, pc, "the stored value")?;
            for (lane, value) in values.iter().enumerate() {
                for (half, element) in value.to_le_bytes()[..4].chunks(2).enumerate() {
                    let (row, byte) = matrix_position(lane, half, transpose);
                    matrix[row][byte..byte + 2].copy_from_slice(element);
                }
            }
        }
        each_lane(lanes).try_for_each(|lane| self.write(requests.of(lane), &rows[lane]))?;
        self.count(&requests, lanes);
        Ok(())
    }
}

impl Registers<'_> {
    /// Gives every lane a result that depends on `src` in all of them.
    fn share(&mut self, (pc, lanes): Issue, dst: Destination, result: u64, src: Slot) {
        let mut undefined = self.undefined(src, pc).within(lanes);
        if undefined.lanes != 0 {
            undefined.lanes = lanes;
        }
        self.set(dst, lanes, &[result; WARP_LANES], undefined);
    }

    fn shuffle(
        &mut self,
        (pc, lanes): Issue,
        mode: ShuffleMode,
        [dst, in_range]: [Destination; 2],
        [value, operand, bounds]: [Slot; 3],
    ) -> Step {
        let operands = self.defined(operand, lanes, pc, "the source lane")?;
        let bounds = self.defined(bounds, lanes, pc, "the shuffle's bounds")?;
        let (held, undefined) = (self.get(value), self.undefined(value, pc));
        let (mut values, mut found) = ([0; WARP_LANES], [0; WARP_LANES]);
        let mut inherited = Undefined { lanes: 0, ..undefined };
        let mut absent = Undefined { lanes: 0, origin: Origin::AbsentLane(pc as u32) };
        for lane in each_lane(lanes) {
            let source = shuffle_source(mode, lane, operands[lane], bounds[lane]);
            found[lane] = source.is_some().into();
            let source = source.unwrap_or(lane);
            values[lane] = held[source];
            inherited.lanes |= ((undefined.lanes >> source) & 1) << lane;
            absent.lanes |= ((!lanes >> source) & 1) << lane;
        }
        self.set(dst, lanes, &values, absent.or(inherited));
        self.set(in_range, lanes, &found, Undefined::NONE);
        Ok(())
    }

    fn mma(
        &mut self,
        pc: usize,
        mma: &Mma,
        d: &[Destination],
        [a, b, c]: [&[Slot]; 3],
        scales: &[Slot],
    ) {
        let values =
            |slots: &[Slot]| -> Vec<&Lanes> { slots.iter().map(|&slot| self.get(slot)).collect() };
        let scales_of = |side: usize, row: usize| self.get(scales[side])[scale_lane(row)];
        let results = mma.multiply([&values(a), &values(b), &values(c)], scales_of);
        // A scale that is read but undefined spoils the whole product.
        let mut spoiled = Undefined::NONE;
        for (&slot, rows) in scales.iter().zip([16, 8]) {
            let found = self.undefined(slot, pc);
            if (0..rows).any(|row| found.lanes >> scale_lane(row) & 1 != 0) {
                spoiled = Undefined { lanes: u32::MAX, ..found };
            }
        }
        let mut undefined = [Undefined::NONE; 4];
        let factors = a
            .iter()
            .chain(b)
            .map(|&slot| self.undefined(slot, pc))
            .fold(Undefined::NONE, Undefined::or);
        for (register, &slot) in c.iter().enumerate() {
            undefined[register] = self.undefined(slot, pc).or(spoiled);
            if factors.lanes != 0 {
                let masks = |slots: &[Slot]| -> Vec<u32> {
                    slots.iter().map(|&slot| self.undefined_lanes(slot)).collect()
                };
                let lanes = mma.dependents(register, &masks(a), &masks(b));
                undefined[register] = undefined[register].or(Undefined { lanes, ..factors });
            }
        }
        for ((&dst, values), undefined) in d.iter().zip(&results).zip(undefined) {
            self.set(dst, u32::MAX, values, undefined);
        }
    }
}
