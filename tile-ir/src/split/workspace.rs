//! Writes how the parts of a program meet: each stores its state, and the last to arrive merges them all.

use super::build::{State, open_loop};
use super::merge::merge;
use super::task::{Task, with, within};
use super::{MAX_SPLIT_PROGRAMS, MAX_TASKS, WORKSPACE_PREFIX};
use crate::BinaryOp::{self, Add, Mul};
use crate::{
    AtomicOp, Builder, CompareOp, ElemType, Extent, Inst, Kernel, Op, Ordering, TensorId,
    TensorParam, Type, Value, Values,
};

/// Tensor cores hold a product in fragments of 16 × 8. Stored in this order of `[blocks of rows, halves, rows,
/// blocks of columns, pairs, columns]`, each thread's part of one is a vector, and a warp's is contiguous.
const FRAGMENT_ORDER: [usize; 6] = [0, 3, 2, 4, 1, 5];
const FRAGMENT_ORDER_UNDONE: [usize; 6] = [0, 4, 2, 1, 3, 5];

pub(super) struct Workspace {
    arrivals: TensorId,
    slots: Vec<Slot>,
}

/// Where the parts put one of the values that the loop carries.
struct Slot {
    tensor: TensorId,
    /// Of each part's row.
    stored: Type,
    /// The value's shape, if it is stored by fragments.
    matrix: Option<[usize; 2]>,
}

impl Slot {
    fn pack(&self, b: &mut Builder, value: Value) -> Value {
        let Some([rows, columns]) = self.matrix else { return value };
        let cut = b.reshape(value, &[rows / 16, 2, 8, columns / 8, 4, 2]);
        let ordered = b.op(Op::Permute(FRAGMENT_ORDER[..].into()), &[cut]);
        b.reshape(ordered, &self.stored.shape)
    }

    fn unpack(&self, b: &mut Builder, stored: Value) -> Value {
        let Some([rows, columns]) = self.matrix else { return stored };
        let cut = b.reshape(stored, &[rows / 16, columns / 8, 8, 4, 2, 2]);
        let ordered = b.op(Op::Permute(FRAGMENT_ORDER_UNDONE[..].into()), &[cut]);
        b.reshape(ordered, &[rows, columns])
    }
}

impl Workspace {
    pub fn declare(kernel: &mut Kernel, state: &[Value]) -> Workspace {
        let arrivals =
            add_tensor(kernel, "arrivals", MAX_SPLIT_PROGRAMS, &Type::scalar(ElemType::U32));
        let slot = |(at, &value): (usize, &Value)| {
            let ty = kernel.ty(value).clone();
            let is_product =
                kernel.insts.iter().any(|(_, inst)| gives_fragments(kernel, inst, &ty));
            let matrix = <[usize; 2]>::try_from(&ty.shape[..]).ok();
            let matrix =
                matrix.filter(|[rows, columns]| is_product && rows % 16 == 0 && columns % 8 == 0);
            let stored = matrix.map_or(ty.clone(), |[rows, columns]| {
                Type::new(ty.elem, &[rows / 16, columns / 8, 128])
            });
            Slot {
                tensor: add_tensor(kernel, &format!("state_{at}"), MAX_TASKS, &stored),
                stored,
                matrix,
            }
        };
        Workspace { arrivals, slots: state.iter().enumerate().map(slot).collect() }
    }

    pub fn types(&self) -> Vec<Type> {
        self.slots.iter().map(|slot| slot.stored.clone()).collect()
    }

    /// Gives whether this block has its program's whole state, and if so that state.
    pub fn meet(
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
        for (slot, &value) in self.slots.iter().zip(&state.values) {
            let value = slot.pack(b, value);
            let args = [&Self::place(b, task, task.part, value)[..], &[yes, value]].concat();
            b.push(Op::Store(slot.tensor), &args, &[]);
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
            let load = |(slot, &fill): (&Slot, &Value)| {
                let fill = slot.pack(b, fill);
                let args = [&Self::place(b, task, part, fill)[..], &[exists, fill]].concat();
                let stored = b.op(Op::Load(slot.tensor), &args);
                slot.unpack(b, stored)
            };
            self.slots.iter().zip(&state.neutral).map(load).collect()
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

fn add_tensor(kernel: &mut Kernel, name: &str, rows: usize, row: &Type) -> TensorId {
    let axes = [rows].iter().chain(&row.shape).map(|&side| Extent::Fixed(side)).collect();
    let name = format!("{WORKSPACE_PREFIX}{name}");
    kernel.signature.tensors.push(TensorParam { name, elem: row.elem, axes, mutable: true })
}

/// Whether this is a dot with such a result that a back end is sure to hold as it stands. One whose right
/// operand is computed, or is not of 16 bits, may be transposed.
fn gives_fragments(kernel: &Kernel, inst: &Inst, ty: &Type) -> bool {
    let is_loaded = |mut value: Value| {
        while let Some(Inst { op: Op::Permute(_), args, .. }) = kernel.def(value) {
            value = args[0];
        }
        kernel.elem(value).bytes() == 2
            && kernel.def(value).is_some_and(|it| matches!(it.op, Op::Load(_)))
    };
    matches!(inst.op, Op::Dot(_)) && kernel.ty(inst.results[0]) == ty && is_loaded(inst.args[1])
}
