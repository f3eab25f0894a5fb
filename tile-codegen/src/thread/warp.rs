//! What the lanes of a warp do together. All of them must take part.

use super::{Builder, Class, Opcode, Operand, Reg, Shuffle, Ty, Val, Vote};
use crate::analysis::range::Range;
use crate::layout::LANE_BITS;
use tile_ir::ElemType;

impl Builder {
    /// This thread's place in its warp.
    pub fn lane_id(&mut self) -> Val {
        self.thread_xor((0..LANE_BITS).map(|lane| (lane, 1 << lane)))
    }

    /// Combines a value of class `from` in every lane into one of class `to`, by a vote or a `redux`.
    pub fn across_warp(&mut self, opcode: Opcode, val: Val, from: Class, to: Class) -> Reg {
        let operands = [self.reg(val, from).into(), (-1).into()];
        self.pinned(to, 1, opcode, &operands)[0]
    }

    /// Whether a condition holds in any or in all lanes.
    pub fn vote(&mut self, mode: Vote, holds: Val) -> Reg {
        self.across_warp(Opcode::Vote(mode), holds, Class::Pred, Class::Pred)
    }

    /// The lanes in which a condition holds.
    pub fn ballot(&mut self, holds: Val) -> Val {
        if holds == Val::TRUE {
            return Val::Imm(u32::MAX.into());
        }
        self.across_warp(Opcode::Vote(Vote::Ballot), holds, Class::Pred, Class::B32).into()
    }

    /// The value that the lane whose index differs in the bits of `lanes` has.
    pub fn shuffle(&mut self, elem: ElemType, val: Val, lanes: u32) -> Val {
        if lanes == 0 {
            val
        } else {
            self.shuffle_by(Shuffle::Butterfly, elem, val, Val::Imm(lanes.into()))
        }
    }

    /// The value of another lane, by one of the modes of `shfl`. Past the warp's ends it is its own.
    pub fn shuffle_by(&mut self, mode: Shuffle, elem: ElemType, val: Val, lane: Val) -> Val {
        if matches!(val, Val::Imm(_)) {
            return val;
        }
        let exchange = |b: &mut Builder, word: Reg| {
            let bound = if mode == Shuffle::Up { 0 } else { 31 };
            let operands = [word.into(), b.operand(lane), bound.into(), (-1).into()];
            b.pinned(Class::B32, 1, Opcode::Shfl(mode), &operands)[0]
        };
        if elem == ElemType::I64 && self.range(val).within(Range::I32) {
            let (range, word) = (self.range(val), self.narrow(val));
            let word = self.reg(word, Class::B32);
            // A thread's range for a symbolic sum holds for the same sum in every other thread.
            let other = exchange(self, word);
            return self.atom(other, range, 0);
        }
        if elem.bytes() == 8 {
            let whole = self.operand(val);
            let halves = self
                .pure_many::<2>(Class::B32, Opcode::Mov(Ty::B64), &[whole])
                .map(|word| exchange(self, word));
            return self.pure(Opcode::Mov(Ty::B64), &[Operand::list(&halves)]).into();
        }
        let word = if Class::of(elem) == Class::B32 { val } else { self.pack(elem, &[val])[0] };
        let word = self.reg(word, Class::B32);
        let other = exchange(self, word);
        if Class::of(elem) == Class::B32 { other.into() } else { self.unpack(elem, &[other], 1)[0] }
    }
}
