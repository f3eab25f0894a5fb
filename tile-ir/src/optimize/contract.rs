//! Joins a product with the sum that is its only use. Both passes take a simplified kernel, and leave
//! the old product for `sweep`.

use crate::uses::use_counts;
use crate::{BinaryOp::*, *};

/// `x + Dot(a, b, zeros)` becomes `Dot(a, b, x)`, unless that moves the `Dot` into a loop or a branch.
pub(super) fn dots(old: &Kernel) -> Result<Kernel> {
    let uses = use_counts(old);
    let mut home = Table::<Value, Option<RegionId>>::default();
    Rewriter::run(old, "fuse dots", |r, inst, args| {
        let (&result, here) = (inst.results.first()?, r.b.open_regions().last().copied());
        home[result] = here;
        if inst.op != Op::Binary(Add) {
            return None;
        }
        let (dot, other) = [1, 0].into_iter().find_map(|at| {
            let product = inst.args[at];
            let dot = old.def(product).filter(|def| matches!(def.op, Op::Dot(_)))?;
            let from_zero = old.constant(dot.args[2])?.bits == 0;
            let fits =
                uses[product] == 1 && home[product] == here && old.ty(product) == old.ty(result);
            (from_zero && fits).then_some((dot, args[1 - at]))
        })?;
        let operands =
            [r.get(dot.args[0]), r.get(dot.args[1]), r.b.broadcast(other, old.shape(result))];
        r.b.loc = dot.loc;
        Some(r.b.push(dot.op.clone(), &operands, &[]))
    })
}

/// `a * b + c` and its three kin become an `Fma` in `f32` and `f64`. A product that is smaller than
/// the sum is cheaper alone. One with other uses stays, so that `x * s - max(x * s)` has an exact 0.
pub(super) fn products(old: &Kernel) -> Result<Kernel> {
    let uses = use_counts(old);
    Rewriter::run(old, "contract", |r, inst, args| {
        let Op::Binary(op @ (Add | Sub)) = inst.op else { return None };
        let ty = Some(old.ty(inst.results[0])).filter(|ty| ty.elem >= ElemType::F32)?;
        let (at, product) = [0, 1].into_iter().find_map(|at| {
            let value = inst.args[at];
            let product = old.def(value).filter(|def| def.op == Op::Binary(Mul))?;
            (uses[value] == 1 && old.ty(value).count() == ty.count()).then_some((at, product))
        })?;
        let mut operands = [r.get(product.args[0]), r.get(product.args[1]), args[1 - at]];
        if op == Sub {
            let smaller =
                usize::from(old.ty(product.args[1]).count() <= old.ty(product.args[0]).count());
            let negated = if at == 0 { 2 } else { smaller };
            operands[negated] = r.b.unary(UnaryOp::Neg, operands[negated]);
        }
        Some(r.b.push(Op::Fma, &operands, &[]))
    })
}
