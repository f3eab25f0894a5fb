//! Writes how each part stores its state in the workspace, and how the states are read back and merged.

use super::build::{State, open_loop};
use super::merge::merge;
use super::state::Merge;
use super::task::{Task, with, within};
use super::{MAX_SPLIT_PROGRAMS, MAX_TASKS, Merging, WORKSPACE_PREFIX};
use crate::BinaryOp::{Add, Mul};
use crate::slice::Slice;
use crate::{
    Builder, CompareOp, ElemType, Extent, Inst, Kernel, Op, TensorId, TensorParam, Type, Value,
    Values,
};

/// Tensor cores hold a product in fragments of 16 × 8. Stored in this order of `[blocks of rows, halves, rows,
/// blocks of columns, pairs, columns]`, each thread's part of one is a vector, and a warp's is contiguous.
const FRAGMENT_ORDER: [usize; 6] = [0, 3, 2, 4, 1, 5];
const FRAGMENT_ORDER_UNDONE: [usize; 6] = [0, 4, 2, 1, 3, 5];

pub(super) struct Workspace<'a> {
    task: &'a Task,
    state: &'a State,
    batch: usize,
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

pub(super) fn declare_counters(kernel: &mut Kernel) -> TensorId {
    add_tensor(kernel, "arrivals", MAX_SPLIT_PROGRAMS, &Type::scalar(ElemType::U32))
}

impl<'a> Workspace<'a> {
    pub fn declare(kernel: &mut Kernel, task: &'a Task, state: &'a State, how: Merging) -> Self {
        let slot = |(at, &value): (usize, &Value)| {
            let ty = kernel.ty(value).clone();
            // A slice is merged in a layout of its own, which suits the stores after the loop.
            let is_product = how.slices == 1
                && kernel.insts.iter().any(|(_, inst)| gives_fragments(kernel, inst, &ty));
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
        let slots = state.values.iter().enumerate().map(slot).collect();
        Workspace { task, state, batch: how.batch, slots }
    }

    pub fn types(&self) -> Vec<Type> {
        self.slots.iter().map(|slot| slot.stored.clone()).collect()
    }

    pub fn store(&self, b: &mut Builder) {
        for (slot, &value) in self.slots.iter().zip(&self.state.values) {
            let (value, yes) = (slot.pack(b, value), b.int(ElemType::Bool, 1));
            let args = [&self.place(b, self.task.part, value)[..], &[yes, value]].concat();
            b.push(Op::Store(slot.tensor), &args, &[]);
        }
    }

    /// The state after the first `count` parts.
    pub fn merge(&self, b: &mut Builder, count: Value) -> Values {
        let State { merges, neutral, .. } = self.state;
        self.fold(b, count, (merges, neutral), &|b, part, exists| {
            let load = |(slot, &fill): (&Slot, &Value)| {
                let fill = slot.pack(b, fill);
                let args = [&self.place(b, part, fill)[..], &[exists, fill]].concat();
                let stored = b.op(Op::Load(slot.tensor), &args);
                slot.unpack(b, stored)
            };
            self.slots.iter().zip(neutral).map(load).collect()
        })
    }

    /// The same for a slice of one sum.
    pub fn merge_slice(
        &self,
        b: &mut Builder,
        count: Value,
        slot: usize,
        slice: Slice,
        axis: usize,
    ) -> Value {
        let (Slot { tensor, stored, .. }, merges) =
            (&self.slots[slot], &self.state.merges[slot..=slot]);
        let (shape, minus_zero) = (slice.shape(&stored.shape, axis), b.float(stored.elem, -0.0));
        let fill = b.broadcast(minus_zero, &shape);
        self.fold(b, count, (merges, &[fill]), &|b, part, exists| {
            let mut args = self.place(b, part, fill);
            let (positions, sides) =
                (slice.positions(b, stored.shape[axis]), b.kernel.shape(args[1 + axis]).clone());
            args[1 + axis] = b.reshape(positions, &sides);
            args.extend([exists, fill]);
            b.push(Op::Load(*tensor), &args, &[])
        })[0]
    }

    /// Merges in the order of the parts. `load` gives one's values, or neutral ones if it does not exist.
    fn fold(
        &self,
        b: &mut Builder,
        count: Value,
        (merges, neutral): (&[Merge], &[Value]),
        load: &dyn Fn(&mut Builder, Value, Value) -> Values,
    ) -> Values {
        let args = [&[b.index(0), count, b.index(self.batch as i64)], neutral].concat();
        let params = open_loop(b, neutral);
        let load = |turn: usize| {
            let part = with(b, Add, params[0], turn as i64);
            let exists = if turn == 0 {
                b.int(ElemType::Bool, 1)
            } else {
                b.compare(CompareOp::Lt, part, count)
            };
            load(b, part, exists)
        };
        let loaded = Vec::from_iter((0..self.batch).map(load));
        let merged = loaded
            .iter()
            .fold(Values::from(&params[1..]), |all, part| merge(b, merges, &all, part));
        let body = b.close(&merged);
        b.push(Op::For, &args, &[body])
    }

    /// The indices of a part's tile, which is like this one.
    fn place(&self, b: &mut Builder, part: Value, tile: Value) -> Values {
        let row = b.binary(Mul, part, self.task.split_programs);
        let row = b.binary(Add, row, self.task.counter);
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
