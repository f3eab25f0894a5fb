//! Writes the split kernel.

use super::merge::{merge, neutral};
use super::state::Merge;
use super::{MAX_SIDE, MAX_SPLIT_PROGRAMS, MAX_TASKS, Split, Splittable, WORKSPACE_PREFIX};
use crate::BinaryOp::{self, Add, Div, Max, Min, Mul, Rem, Sub};
use crate::{
    AtomicOp, Builder, CompareOp, ElemType, Extent, Inst, InstId, Kernel, Op, Ordering, Result,
    Rewriter, ScalarParam, TensorId, TensorParam, Type, Value, Values,
};

/// Programs run in bands of this many along axis 0, so that those of a wave share operands in the L2 cache.
const BAND: i64 = 16;

/// What a block finds out about its task. All are `i64` scalars but `is_split`.
struct Task {
    grid: [Value; 3],
    program: [Value; 3],
    is_split: Value,
    /// Its program's number among those that are split,
    counter: Value,
    /// and how many those are.
    split_programs: Value,
    part: Value,
    parts: Value,
}

/// The tensors through which parts meet.
struct Workspace {
    arrivals: TensorId,
    state: Vec<TensorId>,
}

struct Splitter<'a> {
    r: Rewriter<'a>,
    task: Task,
}

pub(super) fn split(source: &Splittable, batch: usize) -> Result<Split> {
    let (old, mut r) = (&source.kernel, Rewriter::new(&source.kernel));
    r.b.kernel.grid = [None; 3];
    let task = Task::decode(&mut r.b);
    let mut splitter = Splitter { r, task };
    let (insts, header) = (&old.regions[Kernel::BODY].insts, &old.insts[source.repeat]);
    let (before, rest) =
        insts.split_at(insts.iter().take_while(|&&id| id != source.repeat).count());
    splitter.copy(before);

    splitter.r.b.loc = header.loc;
    let args = splitter.r.get_all(&header.args);
    let mut state = State::of(&mut splitter.r.b, source, &args[3..]);
    let (bounds, parts) = splitter.task.share(&mut splitter.r.b, [args[0], args[1], args[2]]);
    state.values = splitter.run_part(header, bounds, &state);
    let Splitter { r: Rewriter { b, .. }, task } = &mut splitter;
    let types = Vec::from_iter(state.values.iter().map(|&it| b.kernel.ty(it).clone()));
    let workspace = Workspace::declare(&mut b.kernel, &types);
    let (is_done, mut whole) = workspace.meet(b, task, parts, &state, batch);

    for (at, &slot) in state.tops.iter().enumerate() {
        whole[slot] = whole[header.results.len() + at];
    }
    splitter.r.bind(&header.results, &whole);
    splitter.r.b.open(&[]);
    splitter.copy(&rest[1..]);
    let mut b = splitter.r.b;
    b.loc = header.loc;
    let arms = [b.close(&[]), b.region(&[], |_, _| Values::new())];
    b.push(Op::If, &[is_done], &arms);
    Ok(Split { kernel: b.finish("split")?, state: types })
}

/// What the loop carries. A softmax's top starts above negative infinity in later parts, so its true value is
/// carried too, after all the others.
struct State {
    merges: Vec<Merge>,
    values: Values,
    neutral: Values,
    /// The positions of the tops that are carried twice.
    tops: Vec<usize>,
}

impl State {
    fn of(b: &mut Builder, source: &Splittable, initial: &[Value]) -> State {
        let (kernel, mut merges) = (&source.kernel, source.merges.clone());
        let mut used = Vec::new();
        kernel.walk(Kernel::BODY, &mut |_, inst| {
            let yields = inst.regions.iter().flat_map(|&region| &kernel.regions[region].yields);
            used.extend(inst.args.iter().chain(yields));
        });
        let results = &kernel.insts[source.repeat].results;
        let is_read_top =
            |&slot: &usize| matches!(merges[slot], Merge::Top(_)) && used.contains(&&results[slot]);
        let tops = Vec::from_iter((0..merges.len()).filter(is_read_top));
        merges.extend(tops.iter().map(|_| Merge::Fold(Max)));
        let values: Values =
            initial.iter().copied().chain(tops.iter().map(|&slot| initial[slot])).collect();
        let neutral =
            merges.iter().zip(&values).map(|(merge, &it)| neutral(b, merge, it)).collect();
        State { merges, values, neutral, tops }
    }
}

impl<'a> Splitter<'a> {
    fn copy(&mut self, insts: &[InstId]) {
        let Splitter { r, task } = self;
        for inst in insts.iter().map(|&id| &r.old.insts[id]) {
            let args = r.get_all(&inst.args);
            let results = task
                .replace(inst)
                .unwrap_or_else(|| r.copy(inst, &args, &mut |_, it, _| task.replace(it)));
            r.bind(&inst.results, &results);
        }
    }

    fn run_part(&mut self, header: &'a Inst, bounds: [Value; 3], state: &State) -> Values {
        let Splitter { r, task } = self;
        let zero = r.b.index(0);
        let is_first = r.b.compare(CompareOp::Eq, task.part, zero);
        let mut args = Values::from_slice(&bounds);
        args.extend(
            state
                .values
                .iter()
                .zip(&state.neutral)
                .map(|(&own, &later)| r.b.select(is_first, own, later)),
        );

        let params = open_loop(&mut r.b, &args[3..]);
        let (own, true_tops) = params.split_at(1 + header.results.len());
        let mut next = r.inline(header.regions[0], own, &mut |_, inst, _| task.replace(inst));
        r.b.loc = header.loc;
        for (&slot, &top) in state.tops.iter().zip(true_tops) {
            let Merge::Top(new) = state.merges[slot] else {
                unreachable!("only tops are carried twice")
            };
            let new = r.get(new);
            next.push(r.b.binary(Max, top, new));
        }
        let body = r.b.close(&next);
        r.b.push(Op::For, &args, &[body])
    }
}

/// Starts the body of a `for` that carries values like these.
fn open_loop(b: &mut Builder, carried: &[Value]) -> Values {
    let types = carried.iter().map(|&it| b.kernel.ty(it).clone());
    b.open(&Vec::from_iter([Type::scalar(ElemType::I64)].into_iter().chain(types)))
}

/// `x op number`.
fn with(b: &mut Builder, op: BinaryOp, x: Value, number: i64) -> Value {
    let number = b.index(number);
    b.binary(op, x, number)
}

/// `x`, which lies in this range anyway. A back end can then tell that it does.
fn within(b: &mut Builder, x: Value, least: i64, most: usize) -> Value {
    let above = with(b, Max, x, least);
    with(b, Min, above, most as i64)
}

impl Task {
    fn decode(b: &mut Builder) -> Task {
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

    fn replace(&self, inst: &Inst) -> Option<Values> {
        match inst.op {
            Op::ProgramId(axis) => Some(Values::from_elem(self.program[axis], 1)),
            Op::NumPrograms(axis) => Some(Values::from_elem(self.grid[axis], 1)),
            _ => None,
        }
    }

    /// The bounds of this part's iterations, and how many parts of its program have any, or else 1.
    fn share(&self, b: &mut Builder, [start, end, step]: [Value; 3]) -> ([Value; 3], Value) {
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

impl Workspace {
    fn declare(kernel: &mut Kernel, state: &[Type]) -> Workspace {
        let mut tensor = |name: String, elem, rows: usize, shape: &[usize]| {
            let axes = [rows].iter().chain(shape).map(|&side| Extent::Fixed(side)).collect();
            kernel.signature.tensors.push(TensorParam { name, elem, axes, mutable: true })
        };
        let arrivals =
            tensor(format!("{WORKSPACE_PREFIX}arrivals"), ElemType::U32, MAX_SPLIT_PROGRAMS, &[]);
        let state = state.iter().enumerate();
        let state = state.map(|(slot, ty)| {
            tensor(format!("{WORKSPACE_PREFIX}state_{slot}"), ty.elem, MAX_TASKS, &ty.shape)
        });
        Workspace { arrivals, state: state.collect() }
    }

    /// Gives whether this block has its program's whole state, and if so that state.
    fn meet(
        &self,
        b: &mut Builder,
        task: &Task,
        parts: Value,
        state: &State,
        batch: usize,
    ) -> (Value, Values) {
        let (zero, one, yes) = (b.index(0), b.index(1), b.int(ElemType::Bool, 1));
        let has_iterations = b.compare(CompareOp::Lt, task.part, parts);
        let has_partners = b.compare(CompareOp::Gt, parts, one);
        let meets = b.binary(BinaryOp::And, has_iterations, has_partners);

        b.open(&[]);
        for (&tensor, &value) in self.state.iter().zip(&state.values) {
            let args = [&Self::place(b, task, task.part, value)[..], &[yes, value]].concat();
            b.push(Op::Store(tensor), &args, &[]);
        }
        let atomic = |op, ordering| Op::Atomic { tensor: self.arrivals, op, ordering };
        let [none, own] = [0, 1].map(|count| b.int(ElemType::U32, count));
        let before = b.op(atomic(AtomicOp::Add, Ordering::AcqRel), &[task.counter, yes, own]);
        let before = b.cast(before, ElemType::I64);
        let arrived = b.binary(Add, before, one);
        let is_last = b.compare(CompareOp::Eq, arrived, parts);
        b.push(atomic(AtomicOp::Store, Ordering::Relaxed), &[task.counter, is_last, none], &[]);
        let count = b.select(is_last, parts, zero);
        let mut merged = self.merge_parts(b, task, count, state, batch);
        merged.push(is_last);
        let alone = [&state.values[..], &[has_iterations]].concat();
        let arms = [b.close(&merged), b.region(&[], |_, _| alone.into())];
        let mut results = b.push(Op::If, &[meets], &arms);
        (results.pop().unwrap_or(yes), results)
    }

    fn merge_parts(
        &self,
        b: &mut Builder,
        task: &Task,
        count: Value,
        state: &State,
        batch: usize,
    ) -> Values {
        let args = [&[b.index(0), count, b.index(batch as i64)], &state.neutral[..]].concat();
        let params = open_loop(b, &state.neutral);
        let mut load = |turn: usize| -> Values {
            let part = with(b, Add, params[0], turn as i64);
            let exists = if turn == 0 {
                b.int(ElemType::Bool, 1)
            } else {
                b.compare(CompareOp::Lt, part, count)
            };
            let load = |(&tensor, &fill): (&TensorId, &Value)| {
                let args = [&Self::place(b, task, part, fill)[..], &[exists, fill]].concat();
                b.op(Op::Load(tensor), &args)
            };
            self.state.iter().zip(&state.neutral).map(load).collect()
        };
        let loaded = Vec::from_iter((0..batch).map(&mut load));
        let merged = loaded
            .iter()
            .fold(Values::from(&params[1..]), |all, part| merge(b, &state.merges, &all, part));
        let body = b.close(&merged);
        b.push(Op::For, &args, &[body])
    }

    /// The indices of a part's tile, which is like this one.
    fn place(b: &mut Builder, task: &Task, part: Value, tile: Value) -> Values {
        let row = b.binary(Mul, part, task.split_programs);
        let row = b.binary(Add, row, task.counter);
        let (row, shape) = (within(b, row, 0, MAX_TASKS - 1), b.kernel.shape(tile).clone());
        [row].into_iter().chain((0..shape.len()).map(|axis| b.positions(&shape, axis))).collect()
    }
}
