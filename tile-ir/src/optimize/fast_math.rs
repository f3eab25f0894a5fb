//! What `fast_math` allows, on a simplified kernel: every function takes its fast form, and an `f32`
//! `exp(x)` becomes `exp2(x * log2(e))`.
//!
//! Attention's speed depends on `exp(s * scale - top)` being one multiply-add for each score:
//! `exp2(fma(s, scale * log2(e), -top * log2(e)))`. That exponent is off by the rounding of
//! `top * log2(e)`, which is harmless only while `top` is small. So a row with a large `top` is first
//! scaled and shifted as written, and the others get a factor of 1 and a shift of 0 there. The code
//! generator skips those two steps while no row of a warp needs them.
//!
//! Where a maximum or a mask of -inf also uses `s * scale`, the product goes away only if `scale` is a
//! positive constant, as only then do they commute.
//!
//! A mask of zeros on an exponential becomes one of -inf on its exponent, as early as it can. It then joins
//! the steps that are skipped, and nothing stands between the multiply-add and the sums.

use crate::uses::use_counts;
use crate::{BinaryOp::*, ElemType::F32, *};
use std::f64::consts::LOG2_E;

/// The largest shift that is fused, as a power of two. It moves a weight by at most 3e-6 of itself.
const MAX_FUSED_SHIFT: f64 = 128.0;
/// The same for `exp2`, whose shift is exact. Fusing only drops the rounding of `s * scale`, and up to here
/// that moves a weight by less than its rounding to `f16` does.
const MAX_EXACT_SHIFT: f64 = 8192.0;
/// The largest scale that is fused. Its product with `log2(e)` must stay finite.
const MAX_FUSED_SCALE: f64 = 1e30;

pub(super) fn run(old: &Kernel) -> Result<Kernel> {
    let pass = Pass::new(old);
    Rewriter::run(old, "fast math", |r, inst, args| {
        let fast = |op| Op::Math { op, fast: true };
        if let Some(factor) = exponent_factor(old, inst) {
            let exponent = pass.exponent(r, inst.args[0], factor);
            return Some(r.b.push(fast(MathOp::Exp2), &[exponent], &[]));
        }
        if let Some(exponent) = pass.masked_exponent(r, inst) {
            return Some(r.b.push(fast(MathOp::Exp2), &[exponent], &[]));
        }
        let op = match inst.op {
            Op::Math { op, .. } => op,
            Op::Binary(Div) if old.elem(inst.args[0]).is_float() => MathOp::Div,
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

/// `x`, with -inf where a mask is false.
fn hide(b: &mut Builder, mask: Option<Value>, x: Value) -> Value {
    let Some(mask) = mask else { return x };
    let hidden = b.float(F32, f64::NEG_INFINITY);
    b.select(mask, x, hidden)
}

/// If the instruction is an exponential in `f32`: what makes its argument a power of two.
fn exponent_factor(kernel: &Kernel, inst: &Inst) -> Option<f64> {
    let factor = match inst.op {
        Op::Math { op: MathOp::Exp, .. } => LOG2_E,
        Op::Math { op: MathOp::Exp2, .. } => 1.0,
        _ => return None,
    };
    (kernel.elem(inst.results[0]) == F32).then_some(factor)
}

fn is_maximum(kernel: &Kernel, inst: &Inst) -> bool {
    matches!(inst.op, Op::Reduce { .. }) && kernel.binary_region(inst.regions[0]) == Some(Max)
}

/// The values that reach an operand of a `Dot` in a loop by element-wise steps.
fn dot_operands(kernel: &Kernel) -> Table<Value, bool> {
    let (mut pending, mut found) = (Vec::new(), Table::<Value, bool>::default());
    kernel.walk(Kernel::BODY, &mut |_, inst| {
        for &body in inst.regions.iter().filter(|_| matches!(inst.op, Op::For | Op::While)) {
            kernel.walk(body, &mut |_, inner| {
                if let Op::Dot(_) = inner.op {
                    pending.extend(&inner.args[..2]);
                }
            });
        }
    });
    while let Some(value) = pending.pop() {
        if !std::mem::replace(&mut found[value], true)
            && let Some(inst) = kernel.def(value)
            && (inst.op.is_elementwise() || matches!(inst.op, Op::Permute(_)))
        {
            pending.extend(&inst.args);
        }
    }
    found
}

struct Pass<'a> {
    old: &'a Kernel,
    uses: Table<Value, usize>,
    /// The differences `scores - top` that join the multiply-add of their exponential.
    is_fused: Table<Value, bool>,
    /// How many of a value's uses can do without its scale.
    absorbed: Table<Value, usize>,
    /// The positive constant by which a value was multiplied, before masks of -inf that only it feeds.
    scales: Table<Value, Option<Value>>,
}

impl<'a> Pass<'a> {
    fn new(old: &'a Kernel) -> Self {
        let (is_fused, absorbed, scales) = Default::default();
        let mut pass = Pass { old, uses: use_counts(old), is_fused, absorbed, scales };
        let feeds_dot = dot_operands(old);
        old.walk(Kernel::BODY, &mut |_, inst| {
            let Some(&result) = inst.results.first().filter(|&&result| old.elem(result) == F32)
            else {
                return;
            };
            match (&inst.op, &inst.args[..]) {
                (Op::Binary(Mul), &[_, scale])
                    if pass.float(scale).is_some_and(|x| x > 0.0 && x < MAX_FUSED_SCALE) =>
                {
                    pass.scales[result] = Some(scale);
                }
                (Op::Select, _) => {
                    pass.scales[result] =
                        pass.masked(inst).and_then(|at| pass.scales[inst.args[at]]);
                }
                (_, &[x]) if feeds_dot[result] && exponent_factor(old, inst).is_some() => {
                    pass.fuse(x)
                }
                (_, &[x]) if is_maximum(old, inst) => pass.absorbed[x] += 1,
                _ => {}
            }
        });
        pass
    }

    fn float(&self, value: Value) -> Option<f64> {
        self.old.constant(value).and_then(Constant::as_float)
    }

    /// The definition of a value that has one use.
    fn private(&self, value: Value) -> Option<&'a Inst> {
        self.old.def(value).filter(|_| self.uses[value] == 1)
    }

    /// If the instruction puts a mask of -inf on a value with no other use: that value's position.
    fn masked(&self, inst: &Inst) -> Option<usize> {
        let is_kept = |&at: &usize| {
            self.float(inst.args[3 - at]) == Some(f64::NEG_INFINITY)
                && self.uses[inst.args[at]] == 1
        };
        [1, 2].into_iter().filter(|_| inst.op == Op::Select).find(is_kept)
    }

    /// Whether a value is the same all along each row.
    fn is_per_row(&self, value: Value) -> bool {
        self.old.constant(value).is_some() || self.old.shape(value).last().is_none_or(|&n| n == 1)
    }

    /// Notes an exponent that is `scores - top`, perhaps under masks.
    fn fuse(&mut self, exponent: Value) {
        let Some(inst) = self.private(exponent) else { return };
        if let Some(at) = self.masked(inst) {
            self.fuse(inst.args[at]);
        } else if let (Op::Binary(Sub), &[scores, top]) = (&inst.op, &inst.args[..])
            && self.is_per_row(top)
            && !self.is_per_row(scores)
        {
            self.is_fused[exponent] = true;
            self.absorbed[scores] += 1;
        }
    }

    /// A value's scale, if none of its uses needs it applied.
    fn positive_scale(&self, value: Value) -> Option<Value> {
        self.scales[value].filter(|_| self.absorbed[value] == self.uses[value])
    }

    /// Builds a mask again, around another value.
    fn remask(r: &mut Rewriter, mask: &Inst, at: usize, value: Value) -> Value {
        let (mut args, loc) = (r.get_all(&mask.args), std::mem::replace(&mut r.b.loc, mask.loc));
        args[at] = value;
        let masked = r.b.op(Op::Select, &args);
        r.b.loc = loc;
        masked
    }

    /// Builds a value that has a scale without it. `simplify` merges the copies.
    fn unscale(&self, r: &mut Rewriter, value: Value) -> Value {
        let inst = self.old.def(value).expect("a scaled value is a product or a mask");
        match self.masked(inst) {
            Some(at) => {
                let kept = self.unscale(r, inst.args[at]);
                Self::remask(r, inst, at, kept)
            }
            None => r.get(inst.args[0]),
        }
    }

    /// Scores as a tile and its scale, where that product need not be computed for another use.
    fn factors(&self, r: &mut Rewriter, scores: Value) -> Option<[Value; 2]> {
        if let Some(scale) = self.positive_scale(scores) {
            return Some([self.unscale(r, scores), r.get(scale)]);
        }
        let product = self.private(scores).filter(|inst| inst.op == Op::Binary(Mul))?;
        let at = [1, 0].into_iter().find(|&at| self.is_per_row(product.args[at]))?;
        Some([1 - at, at].map(|at| r.get(product.args[at])))
    }

    /// `x * factor`, for a positive `factor`.
    fn exponent(&self, r: &mut Rewriter, x: Value, factor: f64) -> Value {
        let (mut x, mut factor) = (x, factor);
        if let Some(inst) = self.private(x) {
            if self.is_fused[x] {
                return self.fused_exponent(r, inst, factor, None);
            } else if let Some(at) = self.masked(inst) {
                let kept = self.exponent(r, inst.args[at], factor);
                return Self::remask(r, inst, at, kept);
            }
            let constant = match (&inst.op, &inst.args[..]) {
                (Op::Unary(UnaryOp::Neg), _) => Some(-1.0),
                (Op::Binary(Mul), &[_, by]) if self.old.ty(by).is_scalar() => self.float(by),
                _ => None,
            };
            if let Some(constant) = constant.filter(|by| by.abs() < MAX_FUSED_SCALE) {
                (x, factor) = (inst.args[0], factor * constant);
            }
        }
        let (x, factor) = (r.get(x), r.b.float(F32, factor));
        r.b.binary(Mul, x, factor)
    }

    /// If the instruction is `mask.select(exp(x), 0)`: a power of two that gives the same.
    fn masked_exponent(&self, r: &mut Rewriter, inst: &Inst) -> Option<Value> {
        let (Op::Select, &[mask, weights, fill]) = (&inst.op, &inst.args[..]) else { return None };
        let power = self
            .private(weights)
            .filter(|_| self.old.constant(fill).is_some_and(|it| it.bits == 0))?;
        let (factor, x, mask) = (exponent_factor(self.old, power)?, power.args[0], r.get(mask));
        if self.old.ty(weights) != self.old.ty(inst.results[0]) {
            return None;
        }
        Some(match self.private(x).filter(|_| self.is_fused[x]) {
            Some(difference) => self.fused_exponent(r, difference, factor, Some(mask)),
            None => {
                let exponent = self.exponent(r, x, factor);
                hide(&mut r.b, Some(mask), exponent)
            }
        })
    }

    /// `(scores - top) * factor`, and -inf where `mask` is false.
    fn fused_exponent(
        &self,
        r: &mut Rewriter,
        difference: &Inst,
        factor: f64,
        mask: Option<Value>,
    ) -> Value {
        let (scores, top) = (difference.args[0], r.get(difference.args[1]));
        let factors = self.factors(r, scores);
        if factors.is_none() && factor == 1.0 {
            let scores = r.get(scores);
            let difference = r.b.binary(Sub, scores, top);
            return hide(&mut r.b, mask, difference);
        }
        let (mut scores, b) = (r.get(scores), &mut r.b);
        let limit = if factor == 1.0 { MAX_EXACT_SHIFT } else { MAX_FUSED_SHIFT };
        let [zero, one, factor, minus_factor, mut limit] =
            [0.0, 1.0, factor, -factor, limit].map(|x| b.float(F32, x));
        let exceeds = |b: &mut Builder, x: Value, limit: Value| {
            let size = b.unary(UnaryOp::Abs, x);
            if mask.is_none() {
                return b.compare(CompareOp::Gt, size, limit);
            }
            // The multiply-add must keep -inf, so it takes no NaN.
            let is_within = b.compare(CompareOp::Le, size, limit);
            b.unary(UnaryOp::Not, is_within)
        };
        if let Some([_, scale]) = factors {
            let [max_scale, none] = [MAX_FUSED_SCALE, -1.0].map(|x| b.float(F32, x));
            let is_huge = exceeds(b, scale, max_scale);
            limit = b.select(is_huge, none, limit);
            if mask.is_some() {
                let is_positive = b.compare(CompareOp::Gt, scale, zero);
                limit = b.select(is_positive, limit, none);
            }
        }
        let shift = b.binary(Mul, top, minus_factor);
        let is_large = exceeds(b, shift, limit);

        let mut slope = factor;
        if let Some([unscaled, scale]) = factors {
            let (first, fused) = (b.select(is_large, scale, one), b.binary(Mul, scale, factor));
            (scores, slope) = (b.binary(Mul, unscaled, first), b.select(is_large, factor, fused));
        }
        let (first, shift) = (b.select(is_large, top, zero), b.select(is_large, zero, shift));
        let scores = b.binary(Sub, scores, first);
        let scores = hide(b, mask, scores);
        b.op(Op::Fma, &[scores, slope, shift])
    }
}
