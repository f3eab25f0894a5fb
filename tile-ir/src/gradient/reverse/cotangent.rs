//! A cotangent: the gradient of the loss with respect to one value.
//!
//! It carries the masks outside which it is zero *whatever it is multiplied by*. A `select` that hides
//! `sqrt(-1)` thus also hides the slope there, and positions past the end of an axis reach no sum. A mask is
//! applied only where elements meet, so a chain of element-wise steps pays for it once.

use crate::gradient::analysis::moved_shape;
use crate::{BinaryOp, Builder, CompareOp, ElemType, Op, UnaryOp, Value};
use smallvec::SmallVec;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Mask {
    pub value: Value,
    /// The cotangent lives where the mask has this truth.
    pub holds: bool,
    /// Whether the cotangent's elements are zero elsewhere already.
    pub is_applied: bool,
}

impl Mask {
    fn is_same(&self, other: &Mask) -> bool {
        (self.value, self.holds) == (other.value, other.holds)
    }

    pub fn varies_along(&self, b: &Builder, axis: usize) -> bool {
        b.kernel.shape(self.value).get(axis).is_some_and(|&side| side > 1)
    }

    pub fn apply(&self, b: &mut Builder, x: Value) -> Value {
        let zero = b.like(x, 0.0);
        if self.holds { b.select(self.value, x, zero) } else { b.select(self.value, zero, x) }
    }
}

#[derive(Clone, PartialEq)]
pub(super) struct Cotangent {
    /// It has the shape of the value, and is `f32` or `f64`.
    value: Value,
    /// A scalar factor that is still to come, so that several cost one multiplication.
    scale: Option<Value>,
    pub masks: SmallVec<[Mask; 4]>,
}

impl Cotangent {
    pub fn new(value: Value) -> Cotangent {
        Cotangent { value, scale: None, masks: SmallVec::new() }
    }

    /// One whose masks were lost on the way. Its own zeros stand in for them.
    pub fn unless_zero(b: &mut Builder, value: Value) -> Cotangent {
        let is_live = b.test(CompareOp::Ne, value, 0.0);
        Cotangent::new(value).known(b, is_live)
    }

    pub fn shape(&self, b: &Builder) -> crate::Shape {
        b.kernel.shape(self.value).clone()
    }

    /// The same where a mask has this truth, and zero elsewhere.
    pub fn within(self, b: &Builder, mask: Value, holds: bool) -> Cotangent {
        self.with_mask(b, Mask { value: mask, holds, is_applied: false })
    }

    /// The same, which is known to be zero outside a mask.
    pub fn known(self, b: &Builder, mask: Value) -> Cotangent {
        self.with_mask(b, Mask { value: mask, holds: true, is_applied: true })
    }

    /// Keeps the factors of a conjunction apart, since a dot needs those of its rows and of its columns.
    pub fn with_mask(mut self, b: &Builder, mask: Mask) -> Cotangent {
        let conjunction = if mask.holds { BinaryOp::And } else { BinaryOp::Or };
        let part = |value| Mask { value, ..mask };
        match b.kernel.def(mask.value).map(|inst| (&inst.op, &inst.args[..])) {
            _ if self.masks.iter().any(|known| known.is_same(&mask)) => self,
            Some((Op::Const(truth), _)) if (truth.bits != 0) == mask.holds => self,
            Some((Op::Broadcast(_), &[x])) => self.with_mask(b, part(x)),
            Some((Op::Unary(UnaryOp::Not), &[x])) => {
                self.with_mask(b, Mask { holds: !mask.holds, ..part(x) })
            }
            Some((&Op::Binary(op), &[x, y])) if op == conjunction && self.masks.len() < 8 => {
                self.with_mask(b, part(x)).with_mask(b, part(y))
            }
            _ => {
                self.masks.push(mask);
                self
            }
        }
    }

    pub fn times(self, b: &mut Builder, slope: Value) -> Cotangent {
        let is_finite =
            b.kernel.constant(slope).and_then(|it| it.as_float()).is_some_and(f64::is_finite);
        let mut product = if b.kernel.ty(slope).count() == 1 {
            let slope = b.reshape(slope, &[]);
            Cotangent { scale: Some(self.scale.map_or(slope, |scale| b.mul(scale, slope))), ..self }
        } else {
            Cotangent { value: b.mul(self.value, slope), ..self }
        };
        product.masks.iter_mut().for_each(|mask| mask.is_applied &= is_finite);
        product
    }

    pub fn times_number(self, b: &mut Builder, factor: f64) -> Cotangent {
        let factor = b.like(self.value, factor);
        self.times(b, factor)
    }

    pub fn over(mut self, b: &mut Builder, divisor: Value) -> Cotangent {
        self.masks.iter_mut().for_each(|mask| mask.is_applied = false);
        Cotangent { value: b.div(self.value, divisor), ..self }
    }

    pub fn cast(self, b: &mut Builder, to: ElemType) -> Cotangent {
        Cotangent {
            value: b.cast(self.value, to),
            scale: self.scale.map(|it| b.cast(it, to)),
            ..self
        }
    }

    /// Its elements, with the masks that pass a test applied.
    fn applying(&self, b: &mut Builder, test: impl Fn(&Builder, &Mask) -> bool) -> Value {
        let mut value = self.scale.map_or(self.value, |scale| b.mul(self.value, scale));
        for mask in self.masks.iter().filter(|mask| !mask.is_applied) {
            if test(b, mask) {
                value = mask.apply(b, value);
            }
        }
        value
    }

    /// Its elements.
    pub fn dense(&self, b: &mut Builder) -> Value {
        self.applying(b, |_, _| true)
    }

    /// Changes it by a linear map that works along one axis, such as a sum.
    pub fn along(
        &self,
        b: &mut Builder,
        axis: usize,
        map: impl FnOnce(&mut Builder, Value) -> Value,
    ) -> Cotangent {
        let value = self.applying(b, |b, mask| mask.varies_along(b, axis));
        let value = map(b, value);
        let mut mapped = Cotangent::unless_zero(b, value);
        mapped.masks.extend(self.masks.iter().filter(|mask| !mask.varies_along(b, axis)).copied());
        mapped
    }

    pub fn broadcast(self, b: &mut Builder, shape: &[usize]) -> Cotangent {
        Cotangent { value: b.broadcast(self.value, shape), ..self }
    }

    /// The cotangent of a value that was broadcast from this shape.
    pub fn summed_to(mut self, b: &mut Builder, shape: &[usize]) -> Cotangent {
        for (axis, side) in self.shape(b).into_iter().enumerate() {
            if side > 1 && shape.get(axis).is_none_or(|&side| side == 1) {
                let (scale, is_masked) =
                    (self.scale.take(), self.masks.iter().any(|it| it.varies_along(b, axis)));
                let kept = self.masks.clone();
                self = self.along(b, axis, |b, x| b.reduce(BinaryOp::Add, x, axis));
                if !is_masked {
                    self.masks = kept;
                }
                self = scale.into_iter().fold(self, |sum, scale| sum.times(b, scale));
            }
        }
        self.reshape(b, shape)
    }

    pub fn reshape(mut self, b: &mut Builder, to: &[usize]) -> Cotangent {
        let from = self.shape(b);
        let is_long = |side: &&usize| **side > 1;
        let keeps_axes = from.iter().filter(is_long).eq(to.iter().filter(is_long));
        for mask in self.masks.iter_mut().filter(|_| from[..] != *to) {
            let shape = b.kernel.shape(mask.value).clone();
            mask.value = if shape.is_empty() {
                continue;
            } else if keeps_axes {
                b.reshape(mask.value, &moved_shape(&shape, &from, to))
            } else {
                let whole = b.broadcast(mask.value, &from);
                b.reshape(whole, to)
            };
        }
        Cotangent { value: b.reshape(self.value, to), ..self }
    }

    pub fn permute(mut self, b: &mut Builder, order: crate::Shape) -> Cotangent {
        let values = self.masks.iter_mut().map(|mask| &mut mask.value).chain([&mut self.value]);
        for value in values {
            if !b.kernel.ty(*value).is_scalar() {
                *value = b.op(Op::Permute(order.clone()), &[*value]);
            }
        }
        self
    }

    pub fn plus(self, b: &mut Builder, other: Cotangent) -> Cotangent {
        let own = |of: &Cotangent, beside: &Cotangent| {
            let is_own = |mask: &&Mask| !beside.masks.iter().any(|it| it.is_same(mask));
            Vec::from_iter(of.masks.iter().filter(is_own).copied())
        };
        let (first, second) = (own(&self, &other), own(&other, &self));
        let shared = self.masks.iter().filter_map(|mask| {
            let twin = other.masks.iter().find(|it| it.is_same(mask))?;
            Some(Mask { is_applied: mask.is_applied && twin.is_applied, ..*mask })
        });
        let shared = SmallVec::from_iter(shared);
        // The two arms of a `select` add up to what it got.
        if let ([a], [b]) = (&first[..], &second[..])
            && a.value == b.value
            && (self.value, self.scale) == (other.value, other.scale)
        {
            return Cotangent { masks: shared, ..self };
        }
        let terms = [(&self, &first), (&other, &second)]
            .map(|(term, own)| term.applying(b, |_, it| own.contains(it)));
        let value = b.add(terms[0], terms[1]);
        let mut sum = if first.is_empty() || second.is_empty() {
            Cotangent::new(value)
        } else {
            Cotangent::unless_zero(b, value)
        };
        sum.masks.extend(shared);
        sum
    }
}
