//! Operations across the lanes of vectors.

use super::{Emitter, Val, built, result};
use melior::dialect::arith;
use melior::ir::Attribute;
use melior::ir::attribute::{DenseElementsAttribute, DenseI64ArrayAttribute};
use tile_ir::ElemType;

impl<'c> Emitter<'c> {
    /// A scalar in each of these lanes. A vector stays as it is.
    pub fn splat(&self, x: Val<'c>, lanes: usize) -> Val<'c> {
        if x.lanes >= lanes {
            return x;
        }
        x.constant().map(|constant| self.constant(constant, lanes)).unwrap_or_else(|| {
            let ty = self.ty(x.elem, lanes);
            self.push(built(self.named("vector.broadcast", &[x.raw], &[], &[ty])), x.elem, lanes)
        })
    }

    pub(super) fn widest<const N: usize>(&self, values: [Val<'c>; N]) -> [Val<'c>; N] {
        let lanes = values.iter().map(|x| x.lanes).max().unwrap_or(1);
        values.map(|x| self.splat(x, lanes))
    }

    /// The `i64` vector `first`, `first + 1` and so on.
    pub fn count_from(&self, first: Val<'c>, lanes: usize) -> Val<'c> {
        let (ty, steps) = (self.ty(ElemType::I64, lanes), Vec::from_iter(0..lanes as i64));
        let steps = DenseElementsAttribute::i64_values(ty, &steps).into();
        let steps = result(self.hoist(arith::constant(self.context, steps, self.location)), 0);
        self.add(first, Val::new(steps, ElemType::I64, lanes))
    }

    /// These lanes of `a` followed by `b`, which are vectors. One lane gives a scalar.
    pub fn pick(&self, a: Val<'c>, b: Val<'c>, lanes: impl IntoIterator<Item = usize>) -> Val<'c> {
        let lanes = Vec::from_iter(lanes.into_iter().map(|lane| lane as i64));
        let list = |lanes: &[i64]| DenseI64ArrayAttribute::new(self.context, lanes).into();
        let ty = [self.ty(a.elem, lanes.len())];
        let operation = match lanes[..] {
            [lane] => {
                let (from, lane) =
                    if lane < a.lanes as i64 { (a, lane) } else { (b, lane - a.lanes as i64) };
                self.named(
                    "vector.extract",
                    &[from.raw],
                    &[("static_position", list(&[lane]))],
                    &ty,
                )
            }
            _ => self.named("vector.shuffle", &[a.raw, b.raw], &[("mask", list(&lanes))], &ty),
        };
        self.push(built(operation), a.elem, lanes.len())
    }

    /// The columns of a square whose side is a power of two, from its rows.
    pub fn transpose(&self, mut rows: Vec<Val<'c>>) -> Vec<Val<'c>> {
        let side = rows.len();
        for _ in 0..side.ilog2() {
            let interleave = |row: usize| {
                let lanes = (0..side).map(|lane| (row % 2 * side + lane) / 2 + lane % 2 * side);
                self.pick(rows[row / 2], rows[row / 2 + side / 2], lanes)
            };
            rows = (0..side).map(interleave).collect();
        }
        rows
    }

    /// Whether any lane of a mask is true.
    pub fn any(&self, mask: Val<'c>) -> Val<'c> {
        if mask.lanes == 1 {
            return mask;
        }
        // The C API has no constructor for this attribute.
        let kind =
            Attribute::parse(self.context, "#vector.kind<or>").expect("the dialect is loaded");
        let ty = [self.ty(ElemType::Bool, 1)];
        let operation = self.named("vector.reduction", &[mask.raw], &[("kind", kind)], &ty);
        self.push(built(operation), ElemType::Bool, 1)
    }
}
