//! Matrix products. Float operands are small integers, so sums are exact in any order: under 2^12 in a
//! plain product, which leaves room for `Data::Fine` and for 14-bit sums, and under 2^24 in attention.

use super::sweeps::{Cursor, Sweep};
use super::{Generator, Scale};
use crate::{Feature, Tolerance};
use tile_ir::{BinaryOp::*, ElemType::*, *};

/// Sides that tensor cores take whole, although they are no powers of two.
const UNEVEN_SIDES: [usize; 5] = [48, 80, 96, 160, 192];

/// The type and sides of a product.
#[derive(Clone, Copy)]
pub(super) struct Product {
    pub elem: ElemType,
    pub precision: Precision,
    pub batch: Option<usize>,
    pub m: usize,
    pub n: usize,
    pub k: usize,
}

impl Product {
    pub fn shape(&self, rows: usize, columns: usize) -> Shape {
        self.batch.into_iter().chain([rows, columns]).collect()
    }

    pub fn sum(&self, columns: usize) -> Type {
        Type { elem: self.elem.accumulator().unwrap_or(F32), shape: self.shape(self.m, columns) }
    }
}

impl Generator {
    pub(super) fn product(&mut self) -> Product {
        use Precision::*;
        let (elem, precision) = self.pick(&[
            (F16, Exact),
            (F16, Exact),
            (F16, Exact),
            (BF16, Exact),
            (BF16, Exact),
            (F32, Exact),
            (F32, Tf32),
            (F32, Tf32),
            (F64, Exact),
            (I8, Exact),
            (U8, Exact),
            (E4M3, Exact),
            (E5M2, Exact),
            (E4M3, FastSum),
            (E5M2, FastSum),
        ]);
        let [mut m, mut n, mut k] = match self.one_in(4) {
            true => [(); 3].map(|()| self.pick(&[1, 2, 3, 4, 5, 6, 8, 12, 16, 24])),
            false => [
                self.pick(&[16, 16, 32, 32, 48, 64, 64, 128]),
                self.pick(&[8, 16, 16, 24, 32, 32, 64, 80, 96]),
                self.pick(&[8, 16, 16, 32, 32, 48, 64]),
            ],
        };
        if self.nesting() == 0 && self.tidy() {
            return self.tidy_product(elem, precision);
        }
        let batch = self.one_in(8).then(|| self.pick(&[1, 2, 3]));
        // Five stages must fit any card, and the sums the registers.
        let halve = |side: &mut usize| *side = side.div_ceil(2);
        while batch.unwrap_or(1) * m * n > (1024 * self.warps.min(4)) >> self.nesting().min(2) {
            halve(if m > n { &mut m } else { &mut n });
        }
        while batch.unwrap_or(1) * (m + n) * k * elem.bytes() > 8192 {
            halve(if k > 16 {
                &mut k
            } else if m > n {
                &mut m
            } else {
                &mut n
            });
        }
        Product { elem, precision, batch, m, n, k }
    }

    /// A product of the sizes that TMA and `wgmma` take.
    fn tidy_product(&mut self, elem: ElemType, precision: Precision) -> Product {
        let (elem, precision) = if self.one_in(2) {
            (self.pick(&[F16, BF16]), Precision::Exact)
        } else {
            (elem, precision)
        };
        let mut k = self.pick(&[32, 32, 64, 128]) / elem.bytes().max(2) * 2;
        if self.one_in(3) {
            k /= elem.bytes().min(2);
        }
        k = k.min(64);
        let mut m = self.pick(&[64, 64, 64, 64, 128, 128, 128, 16, 1]);
        let mut n = self.pick(&[16, 32, 32, 48, 64, 64, 128]);
        if m * n > 2048 * self.warps || elem.bytes() > 2 {
            (m, n) = (m.min(64), n.min(64));
        }
        if self.one_in(3) {
            // One side is uneven. The others shrink, so that the product costs no more.
            let is_roomy = self.warps >= 4 && elem.bytes() <= 2;
            let side = self.pick(&UNEVEN_SIDES[..if is_roomy { 5 } else { 3 }]);
            let most = if side > 96 { 32 } else { 64 };
            (m, n, k) = match self.rng.u8(..5) {
                0 => (side, n.min(most), k.min(most)),
                1 | 2 => (m.min(64), side, k.min(most)),
                _ => (m.min(64), n.min(most), side),
            };
        }
        Product { elem, precision, batch: None, m, n, k }
    }

    /// Plans a loop of such products, over blocks of side `step`.
    pub(super) fn plan_products(&mut self, p: Product, step: usize) -> Sweep {
        let sweep = self.plan_sweep(step);
        if [p.m, p.n, p.k].iter().any(|side| UNEVEN_SIDES.contains(side)) {
            self.note(sweep, Feature::UnevenSide);
        }
        if p.m == 1 {
            self.note(sweep, Feature::OneRow);
        }
        sweep
    }

    /// An operand outside a loop: loaded or computed.
    pub(super) fn whole_operand(&mut self, elem: ElemType, shape: Shape) -> Value {
        match self.one_in(2) {
            true if elem.is_int() => self.exactly(elem, &shape),
            true => self.small_tile(elem, &shape),
            false => {
                let (side, zero) = (shape[shape.len() - 1], self.b.index(0));
                let sweep = Sweep::plain(side, self.extent_near(side));
                let matrix = self.matrix(sweep, elem, shape, 1, false);
                self.block(&matrix, Cursor::at(zero), elem)
            }
        }
    }

    pub(super) fn initial_sum(&mut self, ty: &Type) -> Value {
        if self.one_in(3) { self.small_tile(ty.elem, &ty.shape) } else { self.b.zeros(ty) }
    }

    /// `sum + a · b`, in one of the ways that users write it.
    pub(super) fn accumulate(
        &mut self,
        precision: Precision,
        a: Value,
        b: Value,
        sum: Value,
    ) -> Value {
        if self.one_in(2) {
            return self.b.op(Op::Dot(precision), &[a, b, sum]);
        }
        let zeros = self.b.zeros(&self.b.kernel.ty(sum).clone());
        let mut terms = [sum, self.b.op(Op::Dot(precision), &[a, b, zeros])];
        self.rng.shuffle(&mut terms);
        self.b.op(Op::Binary(Add), &terms)
    }

    /// Stores a product as an epilogue does, or offers it to other statements.
    pub(super) fn conclude(&mut self, sum: Value) {
        let is_block = self.scale == Scale::Stress && self.one_in(2);
        if !is_block && self.one_in(2) && self.b.kernel.ty(sum).count() <= self.warps * 1024 {
            return self.offer_sum(sum);
        }
        let elem = self.pick(&[self.elem_of(sum), self.elem_of(sum), F16, BF16]);
        let result = self.b.cast(sum, elem);
        if is_block { self.observe_block(result) } else { self.observe(result, Tolerance::Exact) }
    }

    pub(super) fn lone_dot(&mut self) {
        let p = self.product();
        let (a, b) = (
            self.whole_operand(p.elem, p.shape(p.m, p.k)),
            self.whole_operand(p.elem, p.shape(p.k, p.n)),
        );
        let sum = self.initial_sum(&p.sum(p.n));
        let sum = self.accumulate(p.precision, a, b, sum);
        self.conclude(sum);
    }
}
