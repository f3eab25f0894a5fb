//! Writes how the parts of a program find out, through one counter, who merges what.
//!
//! Either the last to arrive merges everything, or the parts share that work in slices. They must then wait for
//! each other, which a part does only if it knows that all have started, and so are resident or done. One that
//! arrives earlier leaves its slices to the others.

use super::MAX_PARTS;
use super::task::{Task, with, within};
use crate::BinaryOp::{Add, And, Shl, Shr, Sub};
use crate::slice::Slice;
use crate::{AtomicOp, Builder, CompareOp, ElemType, Op, Ordering, TensorId, Type, Value, Values};

/// The fields of a counter. Each holds twice [`MAX_PARTS`].
#[derive(Clone, Copy)]
enum Field {
    /// The parts that have stored their state.
    Arrived,
    /// Those that did so before the last one started, and did not wait.
    Left,
    /// The parts that have started, plus those that have finished their slices.
    Steps,
}

const FIELD_BITS: i64 = MAX_PARTS.ilog2() as i64 + 2;

impl Field {
    fn of(self, b: &mut Builder, counter: Value) -> Value {
        let shifted = with(b, Shr, counter, self as i64 * FIELD_BITS);
        with(b, And, shifted, (1 << FIELD_BITS) - 1)
    }

    fn holding(self, b: &mut Builder, count: Value) -> Value {
        with(b, Shl, count, self as i64 * FIELD_BITS)
    }
}

pub(super) struct Meeting<'a> {
    pub counters: TensorId,
    pub task: &'a Task,
    /// How many parts have iterations.
    pub parts: Value,
}

/// An open loop over slices. Its step is the number of parts that stay.
pub(super) struct Sharing {
    pub slice: Slice,
    stays: Value,
    bounds: [Value; 3],
}

impl Meeting<'_> {
    /// Whether this block is one of several that have iterations of its program.
    pub fn takes_place(&self, b: &mut Builder) -> Value {
        let (has_iterations, one) = (self.has_iterations(b), b.index(1));
        let has_partners = b.compare(CompareOp::Gt, self.parts, one);
        b.binary(And, has_iterations, has_partners)
    }

    pub fn has_iterations(&self, b: &mut Builder) -> Value {
        b.compare(CompareOp::Lt, self.task.part, self.parts)
    }

    /// Gives whether this part is the last, which then sees every part's state.
    pub fn arrive(&self, b: &mut Builder) -> Value {
        let one = b.index(1);
        let before = self.add(b, one, Ordering::AcqRel);
        let is_last = is_one_short(b, before, self.parts);
        self.clear(b, is_last);
        is_last
    }

    /// Says that this part has started. Gives the counter as it was, for [`Meeting::begin_slices`].
    pub fn start(&self, b: &mut Builder) -> Value {
        let takes_place = self.takes_place(b);
        let arms = [true, false].map(|is_taken| {
            b.open(&[]);
            let counter = if is_taken { self.step(b) } else { b.index(0) };
            b.close(&[counter])
        });
        b.push(Op::If, &[takes_place], &arms)[0]
    }

    /// Arrives, and opens a loop over the slices that fall to this part.
    pub fn begin_slices(&self, b: &mut Builder, at_start: Value, count: usize) -> Sharing {
        // The last to start knows how many have left, and tells the others as it arrives.
        let [steps, early] = [Field::Steps, Field::Arrived].map(|field| field.of(b, at_start));
        let (started_last, zero) = (is_one_short(b, steps, self.parts), b.index(0));
        let left = b.select(started_last, early, zero);
        let left = Field::Left.holding(b, left);
        let arrival = with(b, Add, left, 1);
        let before = self.add(b, arrival, Ordering::Release);
        let [steps, rank] = [Field::Steps, Field::Arrived].map(|field| field.of(b, before));
        let stays = b.compare(CompareOp::Ge, steps, self.parts);

        b.open(&[]);
        let counter = self.wait_for_all(b);
        let left = Field::Left.of(b, counter);
        let [first, staying] = [rank, self.parts].map(|it| b.binary(Sub, it, left));
        let bounds = [first, b.index(count as i64), staying];
        let index = b.open(&[Type::scalar(ElemType::I64)])[0];
        let index = within(b, index, 0, count - 1);
        Sharing { slice: Slice { index, count }, stays, bounds }
    }

    pub fn end_slices(&self, b: &mut Builder, Sharing { stays, bounds, .. }: Sharing) {
        let body = b.close(&[]);
        b.push(Op::For, &bounds, &[body]);

        let before = self.step(b);
        let (steps, all) = (Field::Steps.of(b, before), b.binary(Add, self.parts, bounds[2]));
        let is_last = is_one_short(b, steps, all);
        self.clear(b, is_last);
        let arms = [b.close(&[]), b.region(&[], |_, _| Values::new())];
        b.push(Op::If, &[stays], &arms);
    }

    fn wait_for_all(&self, b: &mut Builder) -> Value {
        let unread = b.index(0);
        let body = b.region(&[Type::scalar(ElemType::I64)], |b, _| {
            let counter = self.atomic(b, AtomicOp::Load, Ordering::Acquire, &[]);
            let arrived = Field::Arrived.of(b, counter);
            [b.compare(CompareOp::Lt, arrived, self.parts), counter].into_iter().collect()
        });
        b.push(Op::While, &[unread], &[body])[0]
    }

    fn step(&self, b: &mut Builder) -> Value {
        let one = b.index(1);
        let step = Field::Steps.holding(b, one);
        self.add(b, step, Ordering::Relaxed)
    }

    fn add(&self, b: &mut Builder, addend: Value, ordering: Ordering) -> Value {
        let addend = b.cast(addend, ElemType::U32);
        self.atomic(b, AtomicOp::Add, ordering, &[addend])
    }

    fn atomic(&self, b: &mut Builder, op: AtomicOp, ordering: Ordering, values: &[Value]) -> Value {
        let args = [&[self.task.counter, b.int(ElemType::Bool, 1)], values].concat();
        let old = b.op(Op::Atomic { tensor: self.counters, op, ordering }, &args);
        b.cast(old, ElemType::I64)
    }

    /// The counter is zero again for the next launch.
    fn clear(&self, b: &mut Builder, is_last: Value) {
        let (op, ordering) = (AtomicOp::Store, Ordering::Relaxed);
        let args = [self.task.counter, is_last, b.int(ElemType::U32, 0)];
        b.push(Op::Atomic { tensor: self.counters, op, ordering }, &args, &[]);
    }
}

fn is_one_short(b: &mut Builder, count: Value, all: Value) -> Value {
    let next = with(b, Add, count, 1);
    b.compare(CompareOp::Eq, next, all)
}
