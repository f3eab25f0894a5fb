//! Rules for changes of shape. A `Broadcast` sinks as low as it can, and never feeds another.

use super::fold::Folder;
use crate::*;

impl Folder<'_> {
    /// What a value repeats, or else itself.
    pub(super) fn unbroadcast(&self, value: Value) -> Value {
        match self.parts(value) {
            Some((Op::Broadcast(_), &[x])) => x,
            _ => value,
        }
    }

    pub(super) fn unbroadcast_all(&self, values: &[Value]) -> Values {
        values.iter().map(|&value| self.unbroadcast(value)).collect()
    }

    /// A simpler value for an operation that is not element-wise.
    pub(super) fn reshaped(&mut self, op: &Op, args: &[Value]) -> Option<Value> {
        let &x = args.first()?;
        let (from, inner) = (self.kernel().shape(x).clone(), self.unbroadcast(x));
        let narrow = self.kernel().shape(inner).clone();
        let source = self.parts(x).map(|(op, args)| (op.clone(), args.first().copied()));
        Some(match (op, source) {
            (Op::Broadcast(shape) | Op::Reshape(shape), _) if *shape == from => x,
            (Op::Broadcast(shape), _) if inner != x => self.broadcast(inner, shape),
            (Op::Reshape(shape), _) if narrow.is_empty() => self.broadcast(inner, shape),
            (Op::Reshape(_), Some((Op::Reshape(_), Some(first)))) => self.op(op.clone(), &[first]),
            (Op::Permute(order), source) => {
                let shape: Shape = order.iter().map(|&axis| from[axis]).collect();
                match source {
                    _ if order.iter().filter(|&&axis| from[axis] > 1).is_sorted() => {
                        self.op(Op::Reshape(shape), &[x])
                    }
                    _ if narrow.is_empty() => self.broadcast(inner, &shape),
                    _ if inner != x => {
                        let turned = self.op(op.clone(), &[inner]);
                        self.broadcast(turned, &shape)
                    }
                    Some((Op::Permute(earlier), Some(first))) => self.op(
                        Op::Permute(order.iter().map(|&axis| earlier[axis]).collect()),
                        &[first],
                    ),
                    _ => return None,
                }
            }
            (&Op::Slice { axis, len, .. }, _) if len == from[axis] => x,
            (&Op::Slice { axis, len, .. }, _) if inner != x => {
                let mut shape = from;
                shape[axis] = len;
                let repeated = narrow.get(axis).is_none_or(|&side| side == 1);
                let part = if repeated { inner } else { self.op(op.clone(), &[inner]) };
                self.broadcast(part, &shape)
            }
            (&Op::Gather { axis }, _) => {
                let (given, index) = (args[1], self.unbroadcast(args[1]));
                let side = |value| self.kernel().shape(value).get(axis);
                if index == given || side(index) != side(given) {
                    return None;
                }
                self.op(op.clone(), &[x, index])
            }
            _ => return None,
        })
    }

    /// A load, store or atomic whose operands repeat no more than its shape needs. A load of a tensor
    /// that nothing writes shrinks, and its result is repeated instead.
    pub(super) fn access(&mut self, inst: &Inst, args: &[Value]) -> Values {
        let Some(Access { tensor, indices, .. }) = self.r.old.access(inst) else {
            return Values::new();
        };
        let (mask, shape) = (indices.len(), self.kernel().common_shape(args));
        let is_load = matches!(inst.op, Op::Load(_));
        let dropped = self.kernel().constant(args[mask]).is_some_and(|mask| mask.bits == 0);
        let mut narrow = self.unbroadcast_all(args);
        let results = match inst.op {
            Op::Store(_) if dropped => Values::new(),
            Op::Load(_) if dropped => narrow[mask + 1..].into(),
            _ => {
                let shrinks = is_load && !self.kernel().signature.tensors[tensor].mutable;
                let needed =
                    if shrinks { self.kernel().common_shape(&narrow) } else { shape.clone() };
                if self.kernel().common_shape(&narrow[..=mask]) != needed {
                    narrow[mask] = self.broadcast(narrow[mask], &needed);
                }
                self.place(inst.op.clone(), &narrow, &[])
            }
        };
        results.iter().map(|&result| self.broadcast(result, &shape)).collect()
    }
}
