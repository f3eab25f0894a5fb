//! Loops that add up one product in each iteration, or only what they load.

use super::sweeps::{Cursor, Sweep};
use super::{Generator, MAX_NESTING, Scale};
use crate::Feature;
use tile_ir::{BinaryOp::*, *};

impl Generator {
    pub(super) fn matmul(&mut self) {
        if self.nesting() == MAX_NESTING {
            return self.lone_dot();
        }
        let p = self.product();
        if p.elem.bytes() == 1
            && p.precision == Precision::Exact
            && p.batch.is_none()
            && self.one_in(2)
        {
            return self.block_scaled_matmul(p);
        }
        let (sweep, ty) = (self.plan_products(p, p.k), p.sum(p.n));
        // Only a plain loop of scaled products is unrolled, and the stress run must meet that too.
        let is_plainly_scaled = self.scale == Scale::Stress && !sweep.is_varied && self.one_in(2);
        let is_scaled = is_plainly_scaled || self.varies(sweep, 4, Feature::ScaledProduct);
        let has_bias = sweep.is_varied && self.one_in(5);
        let left = self.matrix(sweep, p.elem, p.shape(p.m, p.k), 1, !is_scaled && p.k <= 64);
        let right_elem = match p.elem {
            ElemType::I8 | ElemType::U8 => self.pick(&[ElemType::I8, ElemType::U8]),
            ElemType::E4M3 | ElemType::E5M2 => self.pick(&[ElemType::E4M3, ElemType::E5M2]),
            elem => elem,
        };
        let right = self.matrix(sweep, right_elem, p.shape(p.k, p.n), 0, false);
        let invariant = self.one_in(8).then(|| self.whole_operand(p.elem, p.shape(p.m, p.k)));
        let mut initial = vec![self.initial_sum(&ty)];
        let carries_scale = is_scaled && self.one_in(2);
        if carries_scale {
            self.note(sweep, Feature::CarriedLoad);
            initial.push(self.b.zeros(&p.sum(1)));
        }
        let sums = self.sweep(&right, &initial, |g: &mut Self, cursor, carried: &[Value]| {
            let a = invariant.unwrap_or_else(|| g.block(&left, cursor, p.elem));
            let b = g.block(&right, cursor, right_elem);
            let mut sum = if is_scaled {
                // As with quantisation by blocks, which has a scale for one operand or for each.
                let zeros = g.b.zeros(&ty);
                let mut product = g.b.op(Op::Dot(p.precision), &[a, b, zeros]);
                for _ in 0..g.rng.usize(1..=2) {
                    let scale = match carried.get(1) {
                        Some(&earlier) => earlier,
                        None => g.scale_or_bias(sweep, cursor, &ty),
                    };
                    product = g.b.binary(Mul, product, scale);
                }
                g.b.binary(Add, carried[0], product)
            } else {
                g.accumulate(p.precision, a, b, carried[0])
            };
            if has_bias {
                let bias = g.scale_or_bias(sweep, cursor, &ty);
                sum = g.b.binary(Add, sum, bias);
            }
            let next = carries_scale.then(|| g.column_to_carry(sweep, cursor, &p.sum(1)));
            [sum].into_iter().chain(next).collect()
        });
        self.store_after(&left);
        self.store_after(&right);
        if p.batch.is_none() && self.one_in(4) {
            return self.add_sum(sums[0]);
        }
        self.conclude(sums[0]);
    }

    /// A loaded value of exactly this type, for the next iteration.
    pub(super) fn column_to_carry(&mut self, sweep: Sweep, cursor: Cursor, ty: &Type) -> Value {
        let column = self.scale_or_bias(sweep, cursor, ty);
        self.b.broadcast(column, &ty.shape)
    }

    /// A loop with no dot, whose loads could be fetched ahead: a sum of blocks, which may be weighted.
    pub(super) fn block_sum(&mut self) {
        if self.nesting() == MAX_NESTING {
            return self.lone_dot();
        }
        let p = self.product();
        let sweep = self.plan_sweep(p.k);
        self.note(sweep, Feature::NoDot);
        let (block_ty, is_reduced) = (p.sum(p.k), self.one_in(2));
        let matrix = self.matrix(sweep, p.elem, block_ty.shape.clone(), 1, false);
        let sum = self.b.zeros(&p.sum(if is_reduced { 1 } else { p.k }));
        let sums = self.sweep(&matrix, &[sum], |g: &mut Self, cursor, carried: &[Value]| {
            let mut term = g.block(&matrix, cursor, block_ty.elem);
            if g.one_in(2) {
                let weights = g.scale_or_bias(sweep, cursor, &block_ty);
                term = g.b.binary(Mul, term, weights);
            }
            if is_reduced {
                term = g.b.reduce(Add, term, block_ty.shape.len() - 1);
            }
            Values::from_elem(g.b.binary(Add, carried[0], term), 1)
        });
        self.store_after(&matrix);
        self.conclude(sums[0]);
    }
}
