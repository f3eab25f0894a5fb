//! Intervals of `i64` values.

use crate::facts::{Facts, IntFacts, SMALL_INT};
use tile_ir::{BinaryOp, ElemType, Kernel};

/// The values from `lo` to `hi`, both included. It is computed in `i128`, so that leaving `i64` shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    pub lo: i128,
    pub hi: i128,
}

impl Range {
    pub const I64: Range = Range { lo: i64::MIN as i128, hi: i64::MAX as i128 };
    pub const I32: Range = Range { lo: i32::MIN as i128, hi: i32::MAX as i128 };
    /// A few such values can be added, or one multiplied by a small count, without wrapping.
    pub const FAR_FROM_LIMITS: Range = Range { lo: -1 << 58, hi: 1 << 58 };

    pub fn new(lo: impl Into<i128>, hi: impl Into<i128>) -> Range {
        Range { lo: lo.into(), hi: hi.into() }
    }

    pub fn point(value: impl Into<i128> + Copy) -> Range {
        Range::new(value, value)
    }

    /// What a value of this type can be once cast to `i64`.
    pub fn of_type(elem: ElemType) -> Range {
        if elem.is_float() {
            Range::I64
        } else {
            Range::new(elem.int_range().0, elem.int_range().1).wrapped()
        }
    }

    pub fn of_extent(facts: IntFacts) -> Range {
        match facts.snug {
            0 => Range::new(0, if facts.small { SMALL_INT } else { i64::MAX }),
            side => Range::new(tile_ir::least_snug_in(side as usize) as i64, side),
        }
    }

    pub fn of_scalar(facts: IntFacts, elem: ElemType) -> Range {
        if facts.small { Range::new(0, SMALL_INT) } else { Range::of_type(elem) }
    }

    /// The number of programs on an axis of the grid.
    pub fn of_grid(kernel: &Kernel, facts: &Facts, axis: usize) -> Range {
        let most = facts.grid.max_programs(axis);
        let Some(sized) = kernel.grid[axis] else {
            return Range::new(1, most);
        };
        let extent = Range::of_extent(facts.dims[sized.dim]).hi as u64;
        Range::new(1, most.min(extent.div_ceil(sized.tile as u64)))
    }

    /// The counter of a loop, inside its body.
    pub fn of_counter(start: Range, end: Range) -> Range {
        Range::new(start.lo, (end.hi - 1).max(start.lo))
    }

    pub fn within(self, other: Range) -> bool {
        other.lo <= self.lo && self.hi <= other.hi
    }

    pub fn as_point(self) -> Option<i128> {
        (self.lo == self.hi).then_some(self.lo)
    }

    /// Itself, or everything if the arithmetic may have wrapped.
    pub fn wrapped(self) -> Range {
        if self.within(Range::I64) { self } else { Range::I64 }
    }

    pub fn union(self, other: Range) -> Range {
        Range::new(self.lo.min(other.lo), self.hi.max(other.hi))
    }

    pub fn intersect(self, other: Range) -> Range {
        Range::new(self.lo.max(other.lo), self.hi.min(other.hi))
    }

    /// Without wrapping. Saturation keeps a sum that left `i64` outside it.
    pub fn plus(self, other: Range) -> Range {
        Range::new(self.lo.saturating_add(other.lo), self.hi.saturating_add(other.hi))
    }

    /// Without wrapping. Both must lie within `i64`.
    pub fn times(self, other: Range) -> Range {
        self.corners(other, |a, b| a * b)
    }

    fn corners(self, other: Range, f: impl Fn(i128, i128) -> i128) -> Range {
        let ends = [f(self.lo, other.hi), f(self.hi, other.lo), f(self.hi, other.hi)];
        ends.into_iter().map(Range::point).fold(Range::point(f(self.lo, other.lo)), Range::union)
    }

    /// Holds every result of `op` on `i64` operands from `a` and `b`.
    pub fn binary(op: BinaryOp, a: Range, b: Range) -> Range {
        let toward_zero = a.union(Range::point(0));
        let shift = b.as_point().filter(|count| (0..63).contains(count));
        let size = [a.lo, a.hi, b.lo, b.hi].into_iter().map(|end| end.max(!end)).max().unwrap_or(0);
        let ones = (size as u128 + 1).next_power_of_two() as i128 - 1;
        let result = match (op, shift) {
            (BinaryOp::Add, _) => a.plus(b),
            (BinaryOp::Sub, _) => a.plus(Range::new(-b.hi, -b.lo)),
            (BinaryOp::Mul, _) => a.times(b),
            (BinaryOp::Div, _) if b.lo > 0 => a.corners(b, |a, b| a / b),
            (BinaryOp::Div, _) if b.lo == 0 => toward_zero,
            (BinaryOp::Div, _) => toward_zero.union(Range::new(-a.hi, -a.lo)),
            (BinaryOp::Rem, _) if b.lo > 0 => toward_zero.intersect(Range::new(1 - b.hi, b.hi - 1)),
            (BinaryOp::Min, _) => Range::new(a.lo.min(b.lo), a.hi.min(b.hi)),
            (BinaryOp::Max, _) => Range::new(a.lo.max(b.lo), a.hi.max(b.hi)),
            (BinaryOp::Shl, Some(count)) => a.times(Range::point(1i64 << count)),
            (BinaryOp::Shr, Some(count)) => Range::new(a.lo >> count, a.hi >> count),
            (BinaryOp::Rem | BinaryOp::Shr, _) => toward_zero,
            (BinaryOp::And, _) if a.lo >= 0 || b.lo >= 0 => Range::new(
                0,
                [a, b].into_iter().filter(|x| x.lo >= 0).map(|x| x.hi).min().unwrap_or(ones),
            ),
            (BinaryOp::Or | BinaryOp::Xor, _) if a.lo >= 0 && b.lo >= 0 => Range::new(0, ones),
            (BinaryOp::And | BinaryOp::Or | BinaryOp::Xor, _) => Range::new(!ones, ones),
            (BinaryOp::Shl | BinaryOp::MulHigh | BinaryOp::CopySign, _) => Range::I64,
        };
        result.wrapped()
    }
}
