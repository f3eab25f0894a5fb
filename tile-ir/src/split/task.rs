//! Writes what a block works out from the number of its task: its program, and its part's iterations.

use super::{MAX_SIDE, MAX_SPLIT_PROGRAMS, MAX_TASKS, WORKSPACE_PREFIX};
use crate::BinaryOp::{self, Add, Div, Max, Min, Mul, Rem, Sub};
use crate::{Builder, CompareOp, ElemType, Inst, Op, Rewriter, ScalarParam, Value, Values};

/// Programs run in bands of this many along axis 0, so that those of a wave share operands in the L2 cache.
const BAND: i64 = 16;

/// What a block finds out about its task. All are `i64` scalars but `is_split`.
pub(super) struct Task {
    grid: [Value; 3],
    program: [Value; 3],
    is_split: Value,
    /// Its program's number among those that are split,
    pub counter: Value,
    /// and how many those are.
    pub split_programs: Value,
    pub part: Value,
    parts: Value,
}

/// `x op number`.
pub(super) fn with(b: &mut Builder, op: BinaryOp, x: Value, number: i64) -> Value {
    let number = b.index(number);
    b.binary(op, x, number)
}

/// `x`, which lies in this range anyway. A back end can then tell that it does.
pub(super) fn within(b: &mut Builder, x: Value, least: i64, most: usize) -> Value {
    let above = with(b, Max, x, least);
    with(b, Min, above, most as i64)
}

impl Task {
    pub fn decode(b: &mut Builder) -> Task {
        let names = [("grid_0", 1), ("grid_1", 1), ("grid_2", 1), ("whole", 0), ("parts", 1)];
        let [rows, columns, layers, whole, parts] = names.map(|(name, least)| {
            let param =
                ScalarParam { name: format!("{WORKSPACE_PREFIX}{name}"), elem: ElemType::I64 };
            let id = b.kernel.signature.scalars.push(param);
            let value = b.op(Op::Param(id), &[]);
            within(b, value, least, MAX_TASKS)
        });
        let product = |b: &mut Builder, x, y| {
            let product = b.binary(Mul, x, y);
            within(b, product, 1, MAX_TASKS)
        };
        let plane = product(b, rows, columns);
        let programs = product(b, plane, layers);
        let split_programs = b.binary(Sub, programs, whole);
        let split_programs = within(b, split_programs, 1, MAX_SPLIT_PROGRAMS);

        // The parts that run together have the same iterations, so they too share operands.
        let task = b.op(Op::ProgramId(0), &[]);
        let is_split = b.compare(CompareOp::Ge, task, whole);
        let row = b.binary(Sub, task, whole);
        let row = within(b, row, 0, MAX_TASKS);
        let [part, counter] = [Div, Rem].map(|op| b.binary(op, row, split_programs));
        let index = b.binary(Min, task, whole);
        let index = b.binary(Add, index, counter);

        let [layer, index] = [Div, Rem].map(|op| b.binary(op, index, plane));
        let band_size = with(b, Mul, columns, BAND);
        let [band, index] = [Div, Rem].map(|op| b.binary(op, index, band_size));
        let top = with(b, Mul, band, BAND);
        let height = b.binary(Sub, rows, top);
        let height = within(b, height, 1, BAND as usize);
        let [column, down] = [Div, Rem].map(|op| b.binary(op, index, height));
        let row = b.binary(Add, top, down);
        let mut program = [row, column, layer];
        let grid = [rows, columns, layers];
        program.iter_mut().for_each(|id| *id = within(b, *id, 0, MAX_SIDE - 1));
        Task { grid, program, is_split, counter, split_programs, part, parts }
    }

    pub fn replace(&self, inst: &Inst) -> Option<Values> {
        match inst.op {
            Op::ProgramId(axis) => Some(Values::from_elem(self.program[axis], 1)),
            Op::NumPrograms(axis) => Some(Values::from_elem(self.grid[axis], 1)),
            _ => None,
        }
    }

    /// Copies an instruction of the old kernel, as this task's program runs it.
    pub fn copy(&self, r: &mut Rewriter, inst: &Inst) {
        let args = r.get_all(&inst.args);
        let results = self
            .replace(inst)
            .unwrap_or_else(|| r.copy(inst, &args, &mut |_, it, _| self.replace(it)));
        r.bind(&inst.results, &results);
    }

    /// The bounds of this part's iterations, and how many parts of its program have any, or else 1.
    pub fn share(&self, b: &mut Builder, [start, end, step]: [Value; 3]) -> ([Value; 3], Value) {
        let (iterations, one) = (b.iterations([start, end, step]), b.index(1));
        let parts = b.select(self.is_split, self.parts, one);
        let parts = b.binary(Min, parts, iterations);
        let parts = b.binary(Max, parts, one);
        let [each, longer] = [Div, Rem].map(|op| b.binary(op, iterations, parts));
        let next = b.binary(Add, self.part, one);
        let [first, last] = [self.part, next].map(|part| {
            let [even, extra] = [(Mul, each), (Min, longer)].map(|(op, it)| b.binary(op, part, it));
            let done = b.binary(Add, even, extra);
            let done = b.binary(Min, done, iterations);
            let distance = b.binary(Mul, done, step);
            b.binary(Add, start, distance)
        });
        ([first, b.binary(Min, last, end), step], parts)
    }
}
