//! Recognises the sums of an online softmax:
//!
//! ```text
//! next_top = max(top, amax(scores));    sum = sum * exp(top - next_top) + f(exp(scores - next_top))
//! ```
//!
//! `f` must be linear, and must not mix elements that have different tops. Then `sum * exp(top)` is a plain
//! sum over the iterations, so two of them can be brought to one top and added.

use super::state::Body;
use crate::{BinaryOp, CompareOp, ElemType, MathOp, Op, Value};

/// How a value follows a running maximum: it is proportional to `function(-factor * top)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Scaling {
    /// The position of the maximum among the carried values.
    pub top: usize,
    /// `Exp` or `Exp2`.
    pub function: MathOp,
    pub factor: f64,
    /// The value's axis along which the maximum varies, unless that is one number.
    pub axis: Option<usize>,
}

/// The sum at `slot`, and the maximum that it may follow.
struct Matcher<'b, 'a> {
    body: &'b Body<'a>,
    slot: usize,
    top: usize,
    /// What each iteration folds into the maximum.
    new_top: Value,
}

/// What the new maximum is subtracted from.
#[derive(Clone, Copy, PartialEq)]
enum Minuend {
    OldTop,
    Scores,
}

pub(super) fn scaling(body: &Body, slot: usize) -> Option<Scaling> {
    let is_wide =
        |slot: usize| matches!(body.kernel.elem(body.params[slot]), ElemType::F32 | ElemType::F64);
    (0..body.params.len()).filter(|&top| top != slot && is_wide(top) && is_wide(slot)).find_map(
        |top| {
            let new_top = body.new_extreme(top, BinaryOp::Max)?;
            Matcher { body, slot, top, new_top }.faded(body.yields[slot])
        },
    )
}

impl Matcher<'_, '_> {
    /// The old sum times the fade, plus any terms.
    fn faded(&self, value: Value) -> Option<Scaling> {
        let same = |a: Option<Scaling>, b: Option<Scaling>| a.filter(|_| a == b);
        match self.body.def(value)? {
            (Op::Binary(BinaryOp::Mul), &[a, b]) => self.fade_of_sum(a, b),
            (Op::Binary(BinaryOp::Add), &[a, b]) => [(a, b), (b, a)]
                .into_iter()
                .find_map(|(old, new)| same(self.faded(old), self.term(new))),
            (Op::Fma, &[a, b, c]) => match self.fade_of_sum(a, b) {
                Some(fade) => same(Some(fade), self.term(c)),
                None => same(self.faded(c), self.product(a, b)),
            },
            (Op::Dot(_), &[a, b, sum]) => same(self.faded(sum), self.dot(a, b)),
            _ => None,
        }
    }

    fn fade_of_sum(&self, a: Value, b: Value) -> Option<Scaling> {
        let sum = self.body.params[self.slot];
        self.fade(if a == sum { b } else { Some(a).filter(|_| b == sum)? })
    }

    /// `exp(top - next_top)`, in some shape.
    fn fade(&self, value: Value) -> Option<Scaling> {
        match self.body.def(value)? {
            (&Op::Math { op, .. }, &[x]) => self.exponent(x, op, Minuend::OldTop),
            (_, &[x]) => self.rearranged(value, self.fade(x)?),
            _ => None,
        }
    }

    /// A linear function of `exp(scores - next_top)`.
    fn term(&self, value: Value) -> Option<Scaling> {
        let (body, kernel) = (self.body, self.body.kernel);
        let is_zero = |value| kernel.constant(value).is_some_and(|it| it.as_float() == Some(0.0));
        let same = |a: Option<Scaling>, b: Option<Scaling>| a.filter(|_| a == b);
        match body.def(value)? {
            (&Op::Math { op, .. }, &[x]) => self.exponent(x, op, Minuend::Scores),
            (Op::Cast(to), &[x]) if to.is_float() => self.term(x),
            (Op::Binary(BinaryOp::Mul), &[a, b]) => self.product(a, b),
            (Op::Binary(BinaryOp::Add), &[a, b]) => same(self.term(a), self.term(b)),
            (Op::Select, &[mask, a, b]) if body.is_free(mask) && is_zero(b) => self.term(a),
            (Op::Select, &[mask, a, b]) if body.is_free(mask) && is_zero(a) => self.term(b),
            (Op::Dot(_), &[a, b, sum]) if is_zero(sum) => self.dot(a, b),
            (Op::Dot(_), &[a, b, sum]) => same(self.term(sum), self.dot(a, b)),
            (&Op::Reduce { axis, .. }, &[x]) => {
                let adds =
                    kernel.binary_region(kernel.def(value)?.regions[0]) == Some(BinaryOp::Add);
                self.term(x).filter(|it| adds && it.axis != Some(axis))
            }
            (_, &[x]) => self.rearranged(value, self.term(x)?),
            _ => None,
        }
    }

    fn product(&self, a: Value, b: Value) -> Option<Scaling> {
        self.term(self.body.bound_and_free(a, b)?.0)
    }

    fn dot(&self, a: Value, b: Value) -> Option<Scaling> {
        let (weights, rank) = (self.body.bound_and_free(a, b)?.0, self.body.kernel.shape(a).len());
        let summed = if weights == a { rank - 1 } else { rank - 2 };
        self.term(weights).filter(|it| it.axis != Some(summed))
    }

    /// `(minuend - next_top) * constants`, as the operand of `function`.
    fn exponent(&self, value: Value, function: MathOp, minuend: Minuend) -> Option<Scaling> {
        let (body, kernel) = (self.body, self.body.kernel);
        matches!(function, MathOp::Exp | MathOp::Exp2).then_some(())?;
        let (from, shift) = match body.def(value)? {
            (Op::Binary(BinaryOp::Mul), &[a, b]) => {
                let (gap, factor) = body.bound_and_free(a, b)?;
                let factor =
                    kernel.constant(factor)?.as_float().filter(|it| it.is_normal() && *it > 0.0)?;
                let scaling = self.exponent(gap, function, minuend)?;
                return Some(Scaling { factor: scaling.factor * factor, ..scaling });
            }
            (Op::Binary(BinaryOp::Sub), &[from, shift]) => (vec![from], shift),
            (Op::Fma, &[a, b, negated]) => match body.def(negated)? {
                (Op::Unary(crate::UnaryOp::Neg), &[shift]) => (vec![a, b], shift),
                _ => return None,
            },
            _ => return None,
        };
        let unit = Scaling { top: self.top, function, factor: 1.0, axis: None };
        let scaling = self.arranged(shift, unit, &|it| self.is_shift(it))?;
        let fits = match (minuend, &from[..]) {
            (Minuend::OldTop, &[old]) => {
                self.arranged(old, unit, &|it| it == body.params[self.top]) == Some(scaling)
            }
            (Minuend::OldTop, _) => false,
            // A part's top may be far below the whole loop's, so it must bound its scores by itself.
            (Minuend::Scores, _) => {
                from.iter().all(|&it| body.is_free(it))
                    && self.factors(&from) == self.factors(&[self.new_top])
            }
        };
        fits.then_some(scaling)
    }

    /// The new maximum, or that with a constant in the place of negative infinity.
    fn is_shift(&self, value: Value) -> bool {
        let (kernel, next) = (self.body.kernel, self.body.yields[self.top]);
        let is_guarded = || {
            let (Op::Select, &[condition, a, b]) = self.body.def(value)? else { return None };
            let (&Op::Compare(compare), &[tested, bound]) = self.body.def(condition)? else {
                return None;
            };
            let (kept, other) = match compare {
                CompareOp::Eq => (b, a),
                CompareOp::Ne | CompareOp::Gt => (a, b),
                _ => return None,
            };
            let is_lowest = kernel.constant(bound)?.as_float()? == f64::NEG_INFINITY;
            Some(
                tested == next
                    && kept == next
                    && is_lowest
                    && kernel.constant(other)?.as_float()?.is_finite(),
            )
        };
        value == next || is_guarded() == Some(true)
    }

    /// The values whose product this is, if masks, shapes and maxima are looked through.
    fn factors(&self, values: &[Value]) -> Vec<Value> {
        let (kernel, mut pending, mut found) = (self.body.kernel, values.to_vec(), Vec::new());
        let takes_max = |value| {
            kernel.def(value).and_then(|it| kernel.binary_region(it.regions[0]))
                == Some(BinaryOp::Max)
        };
        while let Some(value) = pending.pop() {
            match self.body.def(value) {
                Some((Op::Reshape(_) | Op::Broadcast(_) | Op::Binary(BinaryOp::Mul), args)) => {
                    pending.extend(args)
                }
                Some((Op::Reduce { .. }, &[x])) if takes_max(value) => pending.push(x),
                Some((Op::Select, &[_, x, fill])) if kernel.constant(fill).is_some() => {
                    pending.push(x)
                }
                _ => found.push(value),
            }
        }
        found.sort();
        found
    }

    /// The scaling of a value that is one of the maximum's shape, or a rearrangement of that.
    fn arranged(
        &self,
        value: Value,
        unit: Scaling,
        is_source: &dyn Fn(Value) -> bool,
    ) -> Option<Scaling> {
        if !is_source(value) {
            let (_, &[x]) = self.body.def(value)? else { return None };
            return self.rearranged(value, self.arranged(x, unit, is_source)?);
        }
        let mut long = long_axes(self.body.kernel.shape(value));
        let axis = long.next();
        long.next().is_none().then_some(Scaling { axis, ..unit })
    }

    /// The scaling of a value that only rearranges one with this scaling.
    fn rearranged(&self, value: Value, of_operand: Scaling) -> Option<Scaling> {
        let inst = self.body.kernel.def(value)?;
        let from = self.body.kernel.shape(inst.args[0]);
        let sides = |shape: &[usize]| Vec::from_iter(long_axes(shape).map(|axis| shape[axis]));
        let axis = match (&inst.op, of_operand.axis) {
            (Op::Broadcast(_), axis) | (Op::Reshape(_) | Op::Permute(_), axis @ None) => axis,
            (Op::Permute(order), Some(axis)) => order.iter().position(|&it| it == axis),
            (Op::Reshape(to), Some(axis)) if sides(from) == sides(to) => {
                long_axes(to).nth(long_axes(from).position(|it| it == axis)?)
            }
            _ => return None,
        };
        Some(Scaling { axis, ..of_operand })
    }
}

fn long_axes(shape: &[usize]) -> impl Iterator<Item = usize> {
    (0..shape.len()).filter(|&axis| shape[axis] > 1)
}
