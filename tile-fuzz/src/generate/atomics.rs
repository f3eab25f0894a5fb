//! Atomics whose outcome does not depend on the order of programs or of elements.

use super::Generator;
use super::arguments::Data;
use tile_ir::{ElemType::*, *};

fn takes(op: AtomicOp, elem: ElemType) -> bool {
    elem.bytes() >= 2
        && (elem.is_int() || !matches!(op, AtomicOp::And | AtomicOp::Or | AtomicOp::Xor))
}

impl Generator {
    /// An ordering that Rust allows for the operation.
    fn ordering(&mut self, op: AtomicOp) -> Ordering {
        match (op, if self.one_in(2) { Ordering::Relaxed } else { self.pick(Ordering::ALL) }) {
            (AtomicOp::Load, Ordering::Release | Ordering::AcqRel) => Ordering::Acquire,
            (AtomicOp::Store, Ordering::Acquire | Ordering::AcqRel) => Ordering::Release,
            (_, ordering) => ordering,
        }
    }

    /// All programs combine values into the same cells, and nothing uses the old values.
    pub(super) fn shared_atomic(&mut self) {
        use AtomicOp::*;
        let op = self.pick(&[Add, Add, Add, Min, Max, And, Or, Xor]);
        // A sum in a small float is exact only if few values reach each cell.
        let few = self.nesting() <= 1 && self.one_in(2);
        let value =
            self.any(|elem| takes(op, elem) && (few || op != Add || !elem.is_small_float()));
        let (elem, shape) = (self.elem_of(value), self.shape_of(value));
        let sums = op == Add && elem.is_float();
        let value = if sums { self.small(value, elem) } else { value };
        let (mut args, reaches) = if few {
            self.distinct(&shape, shape.len())
        } else {
            let cells = self.pick(&[1, 4, 33]);
            let index = if self.one_in(4) { self.b.index(0) } else { self.gathered(&shape, cells) };
            (vec![self.b.broadcast(index, &shape)], vec![cells as usize])
        };
        let extents: Vec<usize> =
            reaches.into_iter().map(|reach| self.extent_near(reach)).collect();
        let tensor = self.tensor(elem, &extents, true, if sums { Data::Small } else { Data::Any });
        args.extend([self.mask(tensor, &args, &shape), value]);
        let ordering = self.ordering(op);
        self.emit(Op::Atomic { tensor, op, ordering }, &args, &[]);
        self.pool.pop();
    }

    /// Any atomic on distinct cells that this program has to itself, so the old values are fixed too.
    pub(super) fn private_atomic(&mut self) {
        let op = self.pick(AtomicOp::ALL);
        let tensor = self.private_tensor(|elem| takes(op, elem));
        let Type { elem, shape } = self.private_part(tensor);
        let mut args = self.private_indices(&shape);
        args.push(self.mask(tensor, &args, &shape));
        if op == AtomicOp::CompareExchange {
            let other = self.operand(elem, &shape);
            let (current, right) = (
                self.b.op(Op::Load(tensor), &[&args[..], &[other]].concat()),
                self.operand(Bool, &shape),
            );
            let expected = self.b.select(right, current, other);
            args.push(self.without_nan(expected));
        }
        if op != AtomicOp::Load {
            args.push(self.operand(elem, &shape));
        }
        let ordering = self.ordering(op);
        let olds = self.emit(Op::Atomic { tensor, op, ordering }, &args, &[]);
        // Several threads hold each element of a small tile, and a wider one needs all their copies.
        let count: usize = shape.iter().product();
        if let (Some(&old), 1..=16) = (olds.first(), count) {
            let column = self.b.reshape(old, &[count, 1]);
            let wide = self.b.broadcast(column, &[count, 32]);
            self.observe(wide, crate::Tolerance::Exact);
        }
    }

    /// Each program adds a tile to shared cells with plain loads and stores, under a lock.
    pub(super) fn locked_update(&mut self) {
        let value = self.any(ElemType::is_int);
        let (elem, shape, wanted) =
            (self.elem_of(value), self.shape_of(value), self.operand(Bool, &[]));
        let (mut args, extents) = self.distinct(&shape, shape.len());
        let (lock, sums) =
            (self.tensor(U32, &[], true, Data::Zero), self.tensor(elem, &extents, true, Data::Any));
        let (on, open, held) = (self.b.int(Bool, 1), self.b.int(U32, 0), self.b.int(U32, 1));
        let atomic = |op, ordering| Op::Atomic { tensor: lock, op, ordering };
        let locked = self.b.region(&[], |b, _| {
            let spin = b.region(&[], |b, _| {
                let old =
                    b.op(atomic(AtomicOp::CompareExchange, Ordering::Acquire), &[on, open, held]);
                b.push(Op::Compare(CompareOp::Ne), &[old, open], &[])
            });
            b.push(Op::While, &[], &[spin]);
            args.extend([on, b.int(elem, 0)]);
            let old = b.op(Op::Load(sums), &args);
            args[shape.len() + 1] = b.binary(BinaryOp::Add, old, value);
            b.push(Op::Store(sums), &args, &[]);
            b.push(atomic(AtomicOp::Store, Ordering::Release), &[on, open], &[])
        });
        let skipped = self.b.region(&[], |_, _| Values::new());
        self.emit(Op::If, &[wanted], &[locked, skipped]);
    }
}
