//! Loops in which products feed other products: attention and its gradients.

use super::dots::Product;
use super::{Generator, MAX_NESTING, Scale};
use crate::Feature;
use tile_ir::{BinaryOp::*, *};

impl Generator {
    /// A loop in which one product, masked, reduced and cast, feeds another.
    pub(super) fn attention(&mut self) {
        if self.nesting() == MAX_NESTING {
            return self.lone_dot();
        }
        let mut p = self.product();
        let sweep = self.plan_products(p, p.n);
        // The columns of the keys that are the values, if those have no matrix of their own.
        let mut shared = self.varies(sweep, 4, Feature::KeysAreValues).then_some(0..p.k);
        if shared.is_none() && p.k > 1 && self.varies(sweep, 3, Feature::ValuesSliceKeys) {
            if self.for_tma && p.elem.bytes() == 2 && p.m.max(p.n) <= 64 && self.one_in(2) {
                p.k = 192;
            }
            let len = if p.k.is_multiple_of(3) { p.k / 3 * 2 } else { p.k / 2 };
            shared = Some(if self.one_in(3) { p.k - len..p.k } else { 0..len });
        }
        let (scores, out) = (p.sum(p.n), p.sum(shared.as_ref().map_or(p.k, |range| range.len())));
        let queries = self.whole_operand(p.elem, p.shape(p.m, p.k));
        let keys = self.matrix(sweep, p.elem, p.shape(p.k, p.n), 1, false);
        let values =
            shared.is_none().then(|| self.matrix(sweep, p.elem, p.shape(p.n, p.k), 0, false));
        let (mut initial, last) =
            (vec![self.b.zeros(&out), self.b.zeros(&p.sum(1))], scores.shape.len() - 1);
        let carries_bias = self.varies(sweep, 5, Feature::CarriedLoad);
        initial.extend(carries_bias.then_some(initial[1]));
        let results = self.sweep(&keys, &initial, |g: &mut Self, cursor, carried: &[Value]| {
            let (key, zeros) = (g.block(&keys, cursor, p.elem), g.b.zeros(&scores));
            let mut weights = g.b.op(Op::Dot(p.precision), &[queries, key, zeros]);
            if sweep.is_varied && g.one_in(4) {
                let bias = g.scale_or_bias(sweep, cursor, &scores);
                weights = g.b.binary(Add, weights, bias);
            }
            if let Some(&earlier) = carried.get(2) {
                weights = g.b.binary(Add, weights, earlier);
            }
            if g.one_in(2) {
                weights = g.causal(weights, cursor.position);
            }
            let (mut sum, mut fade) = (carried[0], None);
            if p.precision == Precision::FastSum {
                weights = g.clamp(weights, -2.0, 2.0);
            } else {
                let top = g.b.reduce(Max, weights, last);
                if g.one_in(3) {
                    weights = g.update_some_rows(weights, top);
                }
                // A long loop would double its sums until they were inexact.
                let gain = g.clamp(top, 1.0, if g.scale == Scale::Stress { 1.0 } else { 2.0 });
                sum = g.b.binary(Mul, sum, gain);
                fade = (scores.elem.is_float() && g.one_in(2)).then_some(gain);
            }
            let total = g.b.reduce(Add, weights, last);
            let weights = g.b.cast(weights, p.elem);
            let mut value = match &values {
                Some(values) => g.block(values, cursor, p.elem),
                None => g.transposed(key),
            };
            if let Some(range) = shared.filter(|range| range.len() < p.k) {
                let slice = Op::Slice { axis: last, start: range.start, len: range.len() };
                value = g.b.op(slice, &[value]);
            }
            let mut next = Values::from_slice(&[
                g.accumulate(p.precision, weights, value, sum),
                match fade {
                    Some(fade) => g.b.op(Op::Fma, &[carried[1], fade, total]),
                    None => g.b.binary(Add, carried[1], total),
                },
            ]);
            next.extend(carries_bias.then(|| g.column_to_carry(sweep, cursor, &p.sum(1))));
            next
        });
        self.store_after(&keys);
        values.inspect(|values| self.store_after(values));
        let result = self.b.binary(Sub, results[0], results[1]);
        self.conclude(result);
    }

    /// Zeroes the scores above the diagonal, in a block whose columns start at `position`.
    fn causal(&mut self, scores: Value, position: Value) -> Value {
        let ty = self.b.kernel.ty(scores).clone();
        let last = ty.shape.len() - 1;
        let row = self.b.positions(&ty.shape, last - 1);
        let column = self.span_from(position, &ty.shape, last);
        let (is_kept, zeros) = (self.b.compare(CompareOp::Ge, row, column), self.b.zeros(&ty));
        self.b.select(is_kept, scores, zeros)
    }

    /// Negates or lowers the rows whose `top` is high.
    fn update_some_rows(&mut self, scores: Value, top: Value) -> Value {
        let (op, identity, amount) = self.pick(&[(Mul, 1, -1), (Sub, 0, 3)]);
        let (elem, limit) = (self.elem_of(scores), self.pick(&[8, 24, 48]));
        let [identity, amount, limit] = [identity, amount, limit].map(|x| self.b.int(elem, x));
        let is_high = self.b.compare(CompareOp::Gt, top, limit);
        let operand = self.b.select(is_high, amount, identity);
        self.b.binary(op, scores, operand)
    }

    /// The loop of attention's backward pass, named as for the keys and values:
    ///
    /// ```text
    /// P = K·Qᵀ    dS = P * (V·dOᵀ - delta)    dK += dS·Q    dV += P·dO
    /// ```
    ///
    /// Without the last dot it has the shape of the loop for the queries.
    pub(super) fn attention_backward(&mut self) {
        if self.nesting() == MAX_NESTING {
            return self.lone_dot();
        }
        // Twice the dots and the accumulators of attention must fit the same registers and time.
        let mut p = self.product();
        if p.m.max(p.n) == 128 {
            (p.m, p.n) = (p.m.min(16 * self.warps.max(4)), p.n.min(32));
        }
        let (sweep, has_four) = (self.plan_products(p, p.n), self.one_in(2));
        self.note(sweep, if has_four { Feature::FourDots } else { Feature::ThreeDots });
        let [key, value] = [(); 2].map(|()| self.whole_operand(p.elem, p.shape(p.m, p.k)));
        let [queries, gradients] =
            [(); 2].map(|()| self.matrix(sweep, p.elem, p.shape(p.n, p.k), 0, false));
        let initial = vec![self.b.zeros(&p.sum(p.k)); 1 + usize::from(has_four)];
        let sums = self.sweep(&queries, &initial, |g: &mut Self, cursor, carried: &[Value]| {
            let [query, gradient] = [&queries, &gradients].map(|it| g.block(it, cursor, p.elem));
            let scores = g.scores(p, key, query);
            let mut weights = g.clamp(scores, -2.0, 2.0);
            if g.one_in(2) {
                weights = g.causal(weights, cursor.position);
            }
            let mut sums = Values::from_slice(carried);
            if has_four {
                let weights = g.b.cast(weights, p.elem);
                sums[1] = g.accumulate(p.precision, weights, gradient, sums[1]);
            }
            let mut slopes = g.scores(p, value, gradient);
            if g.one_in(2) {
                let delta = g.scale_or_bias(sweep, cursor, &p.sum(p.n));
                slopes = g.b.binary(Sub, slopes, delta);
            }
            let slopes = g.b.binary(Mul, weights, slopes);
            let slopes = g.clamp(slopes, -2.0, 2.0);
            let slopes = g.b.cast(slopes, p.elem);
            sums[0] = g.accumulate(p.precision, slopes, query, sums[0]);
            sums
        });
        self.store_after(&queries);
        self.store_after(&gradients);
        sums.into_iter().for_each(|sum| self.conclude(sum));
    }

    /// `a · bᵀ`.
    fn scores(&mut self, p: Product, a: Value, b: Value) -> Value {
        let (b, zeros) = (self.transposed(b), self.b.zeros(&p.sum(p.n)));
        self.b.op(Op::Dot(p.precision), &[a, b, zeros])
    }
}
