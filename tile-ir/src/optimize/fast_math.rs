//! What `fast_math` allows, on a simplified kernel: every function takes its fast form, and an `f32`
//! `exp(x)` becomes `exp2(x * log2(e))` with that factor pushed to the smallest operands.
//!
//! So `exp(s * scale - m)` is `exp2(fma(s, scale * log2(e), -m * log2(e)))`, which holds for either
//! sign of `scale`, and gives 0 where `s * scale` is -inf. Where a maximum or a mask of -inf also uses
//! `s * scale`, the product goes away only if `scale` is a positive constant, as only then do they commute.

use crate::uses::use_counts;
use crate::{BinaryOp::*, *};
use std::f64::consts::LOG2_E;

pub(super) fn run(old: &Kernel) -> Result<Kernel> {
    let pass = Pass::new(old);
    Rewriter::run(old, "fast math", |r, inst, args| {
        let &result = inst.results.first()?;
        let fast = |op| Op::Math { op, fast: true };
        let op = match inst.op {
            Op::Math { op: MathOp::Exp, .. } if old.elem(result) == ElemType::F32 => {
                let exponent = pass.exponent(r, inst.args[0]);
                return Some(r.b.push(fast(MathOp::Exp2), &[exponent], &[]));
            }
            Op::Math { op, .. } => op,
            Op::Binary(Div) if old.elem(result).is_float() => MathOp::Div,
            Op::Unary(UnaryOp::Sqrt) => MathOp::Sqrt,
            Op::Reduce { axis, .. } if is_maximum(old, inst) => {
                let scale = pass.positive_scale(inst.args[0])?;
                let base = pass.unscale(r, inst.args[0]);
                let (top, scale) = (r.b.reduce(Max, base, axis), r.get(scale));
                return Some(r.b.push(Op::Binary(Mul), &[top, scale], &[]));
            }
            _ => return None,
        };
        Some(r.b.push(fast(op), args, &[]))
    })
}

fn is_maximum(kernel: &Kernel, inst: &Inst) -> bool {
    matches!(inst.op, Op::Reduce { .. }) && kernel.binary_region(inst.regions[0]) == Some(Max)
}

struct Pass<'a> {
    old: &'a Kernel,
    uses: Table<Value, usize>,
    /// How many of a value's uses can do without its scale.
    absorbed: Table<Value, usize>,
    /// The positive constant by which a value was multiplied, before masks of -inf that only it feeds.
    scales: Table<Value, Option<Value>>,
}

impl<'a> Pass<'a> {
    fn new(old: &'a Kernel) -> Self {
        let (absorbed, scales) = Default::default();
        let mut pass = Pass { old, uses: use_counts(old), absorbed, scales };
        let float = |value| old.constant(value).and_then(Constant::as_float);
        old.walk(Kernel::BODY, &mut |_, inst| {
            let Some(&result) =
                inst.results.first().filter(|&&result| old.elem(result) == ElemType::F32)
            else {
                return;
            };
            match (&inst.op, &inst.args[..]) {
                (Op::Binary(Mul), &[_, scale])
                    if float(scale).is_some_and(|x| x > 0.0 && x < 1e30) =>
                {
                    pass.scales[result] = Some(scale);
                }
                (Op::Select, &[_, x, fill] | &[_, fill, x])
                    if float(fill) == Some(f64::NEG_INFINITY) && pass.uses[x] == 1 =>
                {
                    pass.scales[result] = pass.scales[x];
                }
                (Op::Math { op: MathOp::Exp, .. }, &[x]) => {
                    if let Some((big, ..)) = pass.shifted(x) {
                        pass.absorbed[big] += 1;
                    }
                }
                (_, &[x]) if is_maximum(old, inst) => pass.absorbed[x] += 1,
                _ => {}
            }
        });
        pass
    }

    /// The operands of a value that has one use, if this operation makes it: the larger one first.
    fn lopsided(&self, value: Value, op: BinaryOp) -> Option<(Value, Value, bool)> {
        let inst = self
            .old
            .def(value)
            .filter(|inst| inst.op == Op::Binary(op) && self.uses[value] == 1)?;
        let size = |x| if self.old.constant(x).is_some() { 0 } else { self.old.ty(x).count() };
        let swapped = size(inst.args[0]) < size(inst.args[1]);
        let (big, small) = (inst.args[usize::from(swapped)], inst.args[usize::from(!swapped)]);
        (size(small) < size(big) && size(big) == size(value)).then_some((big, small, swapped))
    }

    /// A value as `big * sign + small * sign`.
    fn shifted(&self, value: Value) -> Option<(Value, f64, Value, f64)> {
        match (self.lopsided(value, Add), self.lopsided(value, Sub)) {
            (Some((big, small, _)), _) => Some((big, 1.0, small, 1.0)),
            (_, Some((big, small, false))) => Some((big, 1.0, small, -1.0)),
            (_, Some((big, small, true))) => Some((big, -1.0, small, 1.0)),
            _ => None,
        }
    }

    /// A value's scale, if none of its uses needs it applied.
    fn positive_scale(&self, value: Value) -> Option<Value> {
        self.scales[value].filter(|_| self.absorbed[value] == self.uses[value])
    }

    /// Builds a value that has a scale without it. `simplify` merges the copies.
    fn unscale(&self, r: &mut Rewriter, mut value: Value) -> Value {
        let mut masks = Vec::new();
        let mut base = loop {
            match self.old.def(value) {
                Some(mask) if mask.op == Op::Select => {
                    let kept = if self.scales[mask.args[1]].is_some() { 1 } else { 2 };
                    masks.push((mask, kept));
                    value = mask.args[kept];
                }
                product => break r.get(product.map_or(value, |product| product.args[0])),
            }
        };
        let loc = r.b.loc;
        for (mask, kept) in masks.into_iter().rev() {
            let mut args = r.get_all(&mask.args);
            (args[kept], r.b.loc) = (base, mask.loc);
            base = r.b.op(Op::Select, &args);
        }
        r.b.loc = loc;
        base
    }

    /// `value * by`, as a large factor and a small one.
    fn factors(&self, r: &mut Rewriter, value: Value, by: f64) -> [Value; 2] {
        let (base, scale) =
            match (self.positive_scale(value), self.lopsided(value, Mul), self.old.def(value)) {
                (Some(scale), ..) => (self.unscale(r, value), scale),
                (_, Some((big, small, _)), _) => (r.get(big), small),
                (.., Some(inst)) if inst.op == Op::Unary(UnaryOp::Neg) => {
                    return [r.get(inst.args[0]), r.b.float(ElemType::F32, -by)];
                }
                _ => return [r.get(value), r.b.float(ElemType::F32, by)],
            };
        let (scale, by) = (r.get(scale), r.b.float(ElemType::F32, by));
        [base, r.b.binary(Mul, scale, by)]
    }

    /// `x * log2(e)`.
    fn exponent(&self, r: &mut Rewriter, x: Value) -> Value {
        let Some((big, big_sign, small, small_sign)) = self.shifted(x) else {
            let [base, factor] = self.factors(r, x, LOG2_E);
            return r.b.binary(Mul, base, factor);
        };
        let [base, factor] = self.factors(r, big, big_sign * LOG2_E);
        let (small, by) = (r.get(small), r.b.float(ElemType::F32, small_sign * LOG2_E));
        let shift = r.b.binary(Mul, small, by);
        r.b.op(Op::Fma, &[base, factor, shift])
    }
}
