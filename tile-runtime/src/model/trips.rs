//! How many iterations a loop has, as a formula in a launch's arguments.

use crate::backend::operands::Operands;
use tile_ir::{BinaryOp, DimId, Id, Inst, Kernel, Op, ScalarId, Value};

/// Deeper arithmetic counts as unknown, which bounds a formula's size.
const MAX_DEPTH: usize = 8;

/// A loop's start, end and step.
pub(crate) struct Trips([Formula; 3]);

enum Formula {
    Number(i64),
    Extent(DimId),
    Scalar(ScalarId),
    ProgramId(usize),
    NumPrograms(usize),
    Binary(BinaryOp, Box<[Formula; 2]>),
    /// It depends on memory, or on another loop.
    Unknown,
}

impl Trips {
    pub(crate) fn of(kernel: &Kernel, repeat: &Inst) -> Trips {
        Trips([0, 1, 2].map(|at| match repeat.op {
            Op::For => Formula::of(kernel, repeat.args[at], MAX_DEPTH),
            _ => Formula::Unknown,
        }))
    }

    /// For the program in the middle of the grid. An unknown bound that is clamped counts as its clamp.
    pub(crate) fn estimate(&self, operands: &Operands, grid: [u64; 3]) -> Option<u64> {
        let [start, end, step] = self.0.each_ref().map(|it| it.evaluate(operands, grid));
        let (length, step) = (end?.saturating_sub(start?), step.filter(|&step| step > 0)?);
        Some((length.max(0) as u64).div_ceil(step as u64))
    }
}

impl Formula {
    fn of(kernel: &Kernel, value: Value, depth: usize) -> Formula {
        let Some(inst) = kernel.def(value).filter(|_| depth > 0) else { return Formula::Unknown };
        let operand = |at: usize| Formula::of(kernel, inst.args[at], depth - 1);
        match inst.op {
            Op::Const(constant) => {
                constant.as_int().map_or(Formula::Unknown, |it| Formula::Number(it as i64))
            }
            Op::Extent(dim) => Formula::Extent(dim),
            Op::Param(scalar) => Formula::Scalar(scalar),
            Op::ProgramId(axis) => Formula::ProgramId(axis),
            Op::NumPrograms(axis) => Formula::NumPrograms(axis),
            Op::Cast(_) => operand(0),
            Op::Binary(op) => Formula::Binary(op, Box::new([operand(0), operand(1)])),
            _ => Formula::Unknown,
        }
    }

    fn evaluate(&self, operands: &Operands, grid: [u64; 3]) -> Option<i64> {
        match self {
            Formula::Number(number) => Some(*number),
            Formula::Extent(dim) => Some(operands.dims[dim.index()] as i64),
            Formula::Scalar(id) => operands.scalars[id.index()].as_int().map(|it| it as i64),
            Formula::ProgramId(axis) => Some((grid[*axis] / 2) as i64),
            Formula::NumPrograms(axis) => Some(grid[*axis] as i64),
            Formula::Binary(op, sides) => {
                let [a, b] = sides.each_ref().map(|side| side.evaluate(operands, grid));
                match (op, a, b) {
                    (BinaryOp::Add, Some(a), Some(b)) => a.checked_add(b),
                    (BinaryOp::Sub, Some(a), Some(b)) => a.checked_sub(b),
                    (BinaryOp::Mul, Some(a), Some(b)) => a.checked_mul(b),
                    (BinaryOp::Div, Some(a), Some(b)) => a.checked_div(b),
                    (BinaryOp::Min, ..) => a.into_iter().chain(b).min(),
                    (BinaryOp::Max, ..) => a.into_iter().chain(b).max(),
                    _ => None,
                }
            }
            Formula::Unknown => None,
        }
    }
}
