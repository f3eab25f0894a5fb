//! The elements that one step of a loop takes, and what is known of their values across the lanes.
//!
//! That knowledge finds adjacent addresses and full masks with scalar arithmetic. The vectors are
//! emitted too, and are removed, or sunk into the slow path, where only the knowledge is used.

use crate::mlir::emit::{Emitter, Val};
use smallvec::SmallVec;
use tile_ir::{BinaryOp, CompareOp, ElemType};

/// The steepest line whose ends are compared. Its span cannot overflow.
const MAX_STEP: i64 = 1 << 32;

/// `lanes` elements of a tile, from some coordinates on along one axis.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Point<'c> {
    pub coords: SmallVec<[Val<'c>; 3]>,
    /// 0 if there is one lane.
    pub axis: usize,
    pub lanes: usize,
}

impl<'c> Point<'c> {
    /// The first element of a tile.
    pub fn origin(e: &Emitter<'c>, rank: usize) -> Self {
        Point { coords: SmallVec::from_elem(e.index(0), rank), axis: 0, lanes: 1 }
    }

    /// The same with another coordinate on one axis.
    pub fn at(&self, axis: usize, coord: Val<'c>) -> Self {
        let mut point = self.clone();
        point.coords[axis] = coord;
        point
    }

    /// The same start, with other lanes.
    pub fn along(self, axis: usize, lanes: usize) -> Self {
        Point { axis: if lanes > 1 { axis } else { 0 }, lanes, ..self }
    }

    /// The elements of an operand that broadcast to these.
    pub fn within(&self, e: &Emitter<'c>, shape: &[usize]) -> Self {
        let coord = |(&coord, &side): (_, &usize)| if side > 1 { coord } else { e.index(0) };
        let coords = self.coords.iter().zip(shape).map(coord).collect();
        let varies = shape.get(self.axis).is_some_and(|&side| side > 1);
        Point { coords, ..*self }.along(self.axis, if varies { self.lanes } else { 1 })
    }
}

/// The values at a [`Point`]: a vector, or a scalar that stands for all its lanes.
#[derive(Clone, Copy)]
pub struct Lanes<'c> {
    pub val: Val<'c>,
    /// The first lane and the step to the next, of 64-bit integers that are evenly spaced as they wrap.
    pub line: Option<(Val<'c>, i64)>,
    /// For a mask: a scalar that is true only if every lane is.
    pub all: Option<Val<'c>>,
}

impl<'c> From<Val<'c>> for Lanes<'c> {
    fn from(val: Val<'c>) -> Self {
        let uniform = |elem| (val.lanes == 1 && val.elem == elem).then_some(val);
        Lanes {
            val,
            line: uniform(ElemType::I64).map(|val| (val, 0)),
            all: uniform(ElemType::Bool),
        }
    }
}

impl<'c> Lanes<'c> {
    /// `first`, `first + 1` and so on.
    pub fn counting(e: &Emitter<'c>, first: Val<'c>, lanes: usize) -> Self {
        match lanes {
            1 => first.into(),
            _ => Lanes { val: e.count_from(first, lanes), line: Some((first, 1)), all: None },
        }
    }

    /// The bits of `i64`s as `u64`s.
    pub fn unsigned(self) -> Self {
        let line = self.line.map(|(first, step)| (first.retyped(ElemType::U64), step));
        Lanes { val: self.val.retyped(ElemType::U64), line, all: None }
    }

    pub fn apply(self, e: &Emitter<'c>, op: BinaryOp, other: Self) -> Self {
        let mut result = Lanes::from(e.apply(op, self.val, other.val));
        if result.val.lanes == 1 {
            return result;
        }
        if let Some(((a, a_step), (b, b_step))) = self.line.zip(other.line) {
            let factor = |x: Val, step| x.as_int().filter(|_| step == 0).map(|x| x as i64);
            let step = match (op, factor(a, a_step), factor(b, b_step)) {
                (BinaryOp::Add, ..) => Some(a_step.wrapping_add(b_step)),
                (BinaryOp::Sub, ..) => Some(a_step.wrapping_sub(b_step)),
                (BinaryOp::Mul, Some(by), _) => Some(b_step.wrapping_mul(by)),
                (BinaryOp::Mul, _, Some(by)) => Some(a_step.wrapping_mul(by)),
                (BinaryOp::Shl, _, Some(by @ 0..64)) => Some(a_step << by),
                _ => None,
            };
            result.line = step.map(|step| (e.apply(op, a, b), step));
        }
        if matches!(op, BinaryOp::And | BinaryOp::Or) {
            result.all = self.all.zip(other.all).map(|(a, b)| e.apply(op, a, b));
        }
        result
    }

    pub fn compare(self, e: &Emitter<'c>, op: CompareOp, other: Self) -> Self {
        use CompareOp::*;
        let mut result = Lanes::from(e.compare(op, self.val, other.val));
        let (rising, is_below, strictly, limit) = match (op, self.val.lanes, other.val.lanes) {
            (Eq | Ne, ..) => return result,
            (_, 2.., 1) => (self, matches!(op, Lt | Le), matches!(op, Lt | Gt), other.val),
            (_, 1, 2..) => (other, matches!(op, Gt | Ge), matches!(op, Lt | Gt), self.val),
            _ => return result,
        };
        let Some((first, step @ 0..=MAX_STEP)) = rising.line else { return result };
        let span = i128::from(step) * (rising.val.lanes as i128 - 1);
        let (int, (least, most)) = (|value| e.int(limit.elem, value), limit.elem.int_range());
        result.all = Some(if is_below {
            let room = e.sub(e.apply(BinaryOp::Max, limit, int(least + span)), int(span));
            e.compare(Lt, first, room)
        } else {
            let never_wraps = e.compare(Le, first, int(most - span));
            e.and(e.compare(if strictly { Gt } else { Ge }, first, limit), never_wraps)
        });
        result
    }
}
