//! Bounds on an integer or a `bool`, read from the instructions that made it.

use super::event::{Construct, Event};
use super::{Raw, Trace, with};
use tile_ir::{BinaryOp, Def, ElemType, Op, UnaryOp, Value};

/// How many instructions back the search looks.
const DEPTH: usize = 8;
/// No launch gets further than this: it would take days, at a billion programs a second.
const PROGRAMS: i128 = 1 << 48;

impl Raw {
    /// The least and the greatest that an element can be, as its element type reads it.
    pub(crate) fn interval(self) -> (i128, i128) {
        with(|trace| trace.interval(trace.value(self), DEPTH))
    }

    /// Whether no element can be negative.
    pub(crate) fn is_natural(self) -> bool {
        self.interval().0 >= 0
    }
}

impl Trace {
    /// The value of a `bool` that follows from constants.
    pub fn truth(&self, raw: Raw) -> Option<bool> {
        let is_bool = self.draft.kernel.elem(raw.value) == ElemType::Bool;
        let (least, most) = is_bool.then(|| self.interval(raw.value, DEPTH))?;
        (least == most).then_some(least == 1)
    }

    /// Notes that every path gives a `bool` this value.
    pub fn assume(&mut self, raw: Raw, truth: bool) {
        self.known[raw.value] = Some(truth.into());
    }

    fn interval(&self, value: Value, depth: usize) -> (i128, i128) {
        let elem = self.draft.kernel.elem(value);
        let (least, most) = if elem == ElemType::Bool { (0, 1) } else { elem.int_range() };
        let found = match self.known[value] {
            Some(known) => Some((known, known)),
            None => depth.checked_sub(1).and_then(|depth| self.derive(value, depth)),
        };
        // What may have wrapped can be anything.
        found.filter(|found| least <= found.0 && found.1 <= most).unwrap_or((least, most))
    }

    fn derive(&self, value: Value, depth: usize) -> Option<(i128, i128)> {
        let kernel = &self.draft.kernel;
        let Def::Result(id, _) = kernel.values[value].def else {
            return self.counter(value, depth);
        };
        let (inst, is_bool) = (&kernel.insts[id], kernel.elem(value) == ElemType::Bool);
        let operand = |index: usize| self.interval(inst.args[index], depth);
        match inst.op {
            Op::Const(constant) => constant.as_int().map(|known| (known, known)),
            Op::Extent(_) => Some((0, i64::MAX.into())),
            Op::ProgramId(_) | Op::NumPrograms(_) => Some((0, PROGRAMS)),
            Op::Arange(size) => Some((0, size as i128 - 1)),
            Op::Reshape(_) | Op::Broadcast(_) | Op::Permute(_) => Some(operand(0)),
            Op::Cast(_) if !kernel.elem(inst.args[0]).is_float() => Some(operand(0)),
            Op::Unary(UnaryOp::Not) if is_bool => {
                let (least, most) = operand(0);
                Some((1 - most, 1 - least))
            }
            Op::Binary(op) => binary(op, operand(0), operand(1), is_bool),
            _ => None,
        }
    }

    fn counter(&self, value: Value, depth: usize) -> Option<(i128, i128)> {
        if self.draft.kernel.elem(value) != ElemType::I64 {
            return None;
        }
        let [start, end, _] = self.record.events.iter().rev().find_map(|event| match *event {
            Event::Open(Construct::For { bounds, counter, .. }, _) if counter == value => {
                Some(bounds)
            }
            _ => None,
        })?;
        let least = self.interval(start, depth).0;
        Some((least, least.max(self.interval(end, depth).1 - 1)))
    }
}

fn binary(op: BinaryOp, a: (i128, i128), b: (i128, i128), is_bool: bool) -> Option<(i128, i128)> {
    let are_natural = a.0 >= 0 && b.0 >= 0;
    match op {
        BinaryOp::Add => Some((a.0 + b.0, a.1 + b.1)),
        BinaryOp::Sub => Some((a.0 - b.1, a.1 - b.0)),
        BinaryOp::Mul if are_natural => Some((a.0.checked_mul(b.0)?, a.1.checked_mul(b.1)?)),
        BinaryOp::Div if are_natural => Some((0, a.1 / b.0.max(1))),
        BinaryOp::Rem if are_natural && b.0 > 0 => Some((0, a.1.min(b.1 - 1))),
        BinaryOp::Rem | BinaryOp::Shr if a.0 >= 0 => Some((0, a.1)),
        BinaryOp::Min => Some((a.0.min(b.0), a.1.min(b.1))),
        BinaryOp::Max => Some((a.0.max(b.0), a.1.max(b.1))),
        BinaryOp::And if is_bool => Some((a.0 & b.0, a.1 & b.1)),
        BinaryOp::Or if is_bool => Some((a.0 | b.0, a.1 | b.1)),
        BinaryOp::And if b.0 >= 0 => Some((0, b.1)),
        _ => None,
    }
}
