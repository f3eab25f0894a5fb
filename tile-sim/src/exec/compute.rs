//! Executes the instructions that touch only a thread's own registers.

use super::registers::{Origin, Registers, Undefined};
use crate::alu::{Defined, Function};
use crate::program::{Destination, Slot, WARP_LANES};

impl Registers<'_> {
    #[inline]
    pub fn compute(
        &mut self,
        pc: usize,
        lanes: u32,
        function: &Function,
        dst: Destination,
        srcs: [Slot; 4],
    ) {
        let mut values = [0; WARP_LANES];
        (function.apply)(srcs.map(|src| self.get(src)), &mut values);
        let any_undefined = srcs.iter().any(|&src| self.undefined_lanes(src) & lanes != 0);
        let undefined = if any_undefined || function.defined == Defined::WithNonZeroDivisor {
            self.undefined_result(pc, lanes, function.defined, srcs)
        } else {
            Undefined::NONE
        };
        self.set(dst, lanes, &values, undefined);
    }

    fn undefined_result(&self, pc: usize, lanes: u32, rule: Defined, srcs: [Slot; 4]) -> Undefined {
        let [a, b, c, d] = srcs.map(|src| self.undefined(src, pc).within(lanes));
        match rule {
            Defined::WithSources => a.or(b).or(c).or(d),
            Defined::WithSelected => {
                let takes_a = self.lanes_equal(srcs[2], 1);
                c.or(a.within(takes_a)).or(b.within(!takes_a))
            }
            Defined::DecidedBy(value) => {
                let a_decides = self.lanes_equal(srcs[0], value) & !a.lanes;
                let b_decides = self.lanes_equal(srcs[1], value) & !b.lanes;
                a.within(!b_decides).or(b.within(!a_decides))
            }
            Defined::WithNonZeroDivisor => {
                let origin = Origin::DivisionByZero(pc as u32);
                a.or(b).or(Undefined { lanes: self.lanes_equal(srcs[1], 0), origin })
            }
        }
    }

    pub fn unpack(
        &mut self,
        pc: usize,
        lanes: u32,
        dsts: &[Destination],
        src: Slot,
        part_bits: u32,
    ) {
        let (whole, undefined) = (*self.get(src), self.undefined(src, pc));
        for (index, &dst) in (0..).zip(dsts) {
            self.set(dst, lanes, &whole.map(|bits| bits >> (index * part_bits)), undefined);
        }
    }

    /// Gives all of `lanes` the same defined value.
    pub fn broadcast(&mut self, dst: Destination, lanes: u32, value: u64) {
        self.set(dst, lanes, &[value; WARP_LANES], Undefined::NONE);
    }
}
