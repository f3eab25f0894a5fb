//! A warp's registers, and which of their lanes hold a defined value.
//!
//! Computing with an undefined value is harmless and gives another, because compilers do that in
//! masked lanes. It is a fault once the value reaches memory, an address or a decision.

use super::{Actor, Step, each_lane};
use crate::fault::FaultKind;
use crate::program::{Destination, Kernel, Lanes, Slot, WARP_LANES};

/// Where an undefined value came from. Each slot remembers the latest for all of its lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    /// The slot itself has not been written.
    Unwritten,
    /// The instruction at this index read that unwritten slot.
    Read(u32, Slot),
    DivisionByZero(u32),
    /// A shuffle read a lane that did not take part.
    AbsentLane(u32),
}

/// The lanes of a value that are undefined, and why.
#[derive(Clone, Copy, Debug)]
pub(super) struct Undefined {
    pub lanes: u32,
    pub origin: Origin,
}

impl Undefined {
    pub const NONE: Undefined = Undefined { lanes: 0, origin: Origin::Unwritten };

    pub fn within(self, lanes: u32) -> Undefined {
        Undefined { lanes: self.lanes & lanes, ..self }
    }

    pub fn or(self, other: Undefined) -> Undefined {
        let origin = if self.lanes != 0 { self.origin } else { other.origin };
        Undefined { lanes: self.lanes | other.lanes, origin }
    }
}

pub(super) struct Registers<'a> {
    kernel: &'a Kernel,
    /// The index within the block of lane 0.
    pub first_thread: usize,
    values: Vec<u64>,
    undefined: Vec<u32>,
    origins: Vec<Origin>,
}

impl<'a> Registers<'a> {
    pub fn new(kernel: &'a Kernel, first_thread: usize) -> Registers<'a> {
        let slots = kernel.slot_names.len();
        Registers {
            kernel,
            first_thread,
            values: vec![0; slots * WARP_LANES],
            undefined: vec![u32::MAX; slots],
            origins: vec![Origin::Unwritten; slots],
        }
    }

    /// Makes every register undefined, and the presets defined with whatever they hold.
    pub fn reset(&mut self) {
        self.undefined.fill(u32::MAX);
        self.origins.fill(Origin::Unwritten);
        for (slot, _) in &self.kernel.presets {
            self.undefined[slot.index()] = 0;
        }
    }

    pub fn actor(&self, pc: usize, lane: usize) -> Actor {
        Actor { pc, thread: self.first_thread + lane }
    }

    /// The actor that is the lowest of `lanes`.
    pub fn first_actor(&self, pc: usize, lanes: u32) -> Actor {
        self.actor(pc, lanes.trailing_zeros() as usize)
    }

    #[inline]
    pub fn get(&self, slot: Slot) -> &Lanes {
        &self.values.as_chunks().0[slot.index()]
    }

    #[inline]
    pub fn get_mut(&mut self, slot: Slot) -> &mut Lanes {
        &mut self.values.as_chunks_mut().0[slot.index()]
    }

    /// The lanes in which the slot holds `value`.
    #[inline]
    pub fn lanes_equal(&self, slot: Slot, value: u64) -> u32 {
        self.get(slot).iter().rev().fold(0, |lanes, &held| (lanes << 1) | u32::from(held == value))
    }

    #[inline]
    pub fn undefined_lanes(&self, slot: Slot) -> u32 {
        self.undefined[slot.index()]
    }

    /// What is undefined in the slot as the instruction at `pc` reads it.
    pub fn undefined(&self, slot: Slot, pc: usize) -> Undefined {
        let origin = match self.origins[slot.index()] {
            Origin::Unwritten => Origin::Read(pc as u32, slot),
            origin => origin,
        };
        Undefined { lanes: self.undefined_lanes(slot), origin }
    }

    /// The slot's values, which must be defined in `lanes`. `role` says what they are used as.
    #[inline]
    pub fn defined(&self, slot: Slot, lanes: u32, pc: usize, role: &str) -> Step<&Lanes> {
        let undefined = self.undefined_lanes(slot) & lanes;
        if undefined == 0 {
            return Ok(self.get(slot));
        }
        let actor = self.first_actor(pc, undefined);
        let unwritten = |slot: Slot| {
            let name = &self.kernel.slot_names[slot.index()];
            (FaultKind::UninitializedRegister, format!("`{name}`, which was never written"))
        };
        let unspecified = |cause: &str| (FaultKind::UnspecifiedValue, cause.to_owned());
        let ((kind, cause), origin) = match self.origins[slot.index()] {
            Origin::Unwritten => (unwritten(slot), None),
            Origin::Read(pc, slot) => (unwritten(slot), Some(pc)),
            Origin::DivisionByZero(pc) => (unspecified("a division by zero"), Some(pc)),
            Origin::AbsentLane(pc) => {
                (unspecified("a lane that took no part in a shuffle"), Some(pc))
            }
        };
        let origin = origin.map(|pc| Actor { pc: pc as usize, ..actor });
        Err(actor.fault(kind, format!("{role} comes from {cause}"), origin))
    }

    #[inline]
    pub fn set(&mut self, dst: Destination, lanes: u32, values: &Lanes, undefined: Undefined) {
        let held = self.get_mut(dst.slot);
        if lanes == u32::MAX {
            held.iter_mut().zip(values).for_each(|(held, value)| *held = value & dst.mask);
        } else {
            each_lane(lanes).for_each(|lane| held[lane] = values[lane] & dst.mask);
        }
        let index = dst.slot.index();
        self.undefined[index] = (self.undefined[index] & !lanes) | (undefined.lanes & lanes);
        if undefined.lanes & lanes != 0 {
            self.origins[index] = undefined.origin;
        }
    }
}
