//! Takes work for each element out of a derived kernel's loops, where it would stand between two dots.

use super::prune::settle;
use crate::*;

pub(super) fn polish(kernel: Kernel) -> Result<Kernel> {
    settle(scale_after_loops(&settle(mask_exponents(&kernel)?)?)?)
}

/// The instructions that take each value. A region that yields one counts as `None`.
fn users(kernel: &Kernel) -> Table<Value, Vec<Option<InstId>>> {
    let mut users = Table::<Value, Vec<Option<InstId>>>::default();
    kernel.walk(Kernel::BODY, &mut |id, inst| {
        inst.args.iter().for_each(|&arg| users[arg].push(Some(id)));
        let yields = inst.regions.iter().flat_map(|&region| &kernel.regions[region].yields);
        yields.for_each(|&value| users[value].push(None));
    });
    users
}

fn is_number(kernel: &Kernel, value: Value, number: f64) -> bool {
    kernel.constant(value).and_then(Constant::as_float) == Some(number)
}

/// `mask.select(exp(s - top).cast(), 0)` masks `s - top` instead, where it joins the kernel's own mask. That needs
/// every other use of the exponential to be under the mask too.
fn mask_exponents(old: &Kernel) -> Result<Kernel> {
    let (users, mut masks) = (users(old), Table::<Value, Option<Value>>::default());
    let mut done = Table::<Value, bool>::default();
    let region_of = |id: InstId| old.regions.iter().position(|(_, it)| it.insts.contains(&id));
    old.walk(Kernel::BODY, &mut |id, inst| {
        let (Op::Select, &[mask, kept, fill]) = (&inst.op, &inst.args[..]) else { return };
        let cast = old.def(kept).filter(|it| matches!(it.op, Op::Cast(to) if to.is_float()));
        let weights = cast.map_or(kept, |it| it.args[0]);
        let is_exponential =
            |it: &Inst| matches!(it.op, Op::Math { op: MathOp::Exp | MathOp::Exp2, .. });
        if is_number(old, fill, 0.0)
            && old.def(weights).is_some_and(is_exponential)
            && old.def_id(weights).and_then(region_of) == region_of(id)
            && old.ty(kept) == old.ty(inst.results[0])
            && masks[weights].is_none_or(|it| it == mask)
            && is_only_seen_within(old, &users, weights, mask)
            && crate::uses::upstream(old, &[mask], |_| false)
                .iter()
                .all(|&id| is_index_math(old, id))
        {
            (masks[weights], done[inst.results[0]]) = (Some(mask), true);
        }
    });
    Rewriter::run(old, "mask exponents", |r, inst, args| match inst.results[..] {
        [result] if done[result] => Some(Values::from_elem(args[1], 1)),
        [result] => {
            let mask = r.demand(&[masks[result]?], &mut |_, _, _| None)[0];
            let exponent = hidden(r, inst.args[0], mask);
            Some(r.b.push(inst.op.clone(), &[exponent], &[]))
        }
        _ => None,
    })
}

/// Whether an instruction may be computed earlier than it is.
fn is_index_math(kernel: &Kernel, id: InstId) -> bool {
    let inst = &kernel.insts[id];
    inst.regions.is_empty() && inst.op.tensor().is_none()
}

/// Whether all that is computed from a value ends in a `select` that drops it outside a mask.
fn is_only_seen_within(
    kernel: &Kernel,
    users: &Table<Value, Vec<Option<InstId>>>,
    value: Value,
    mask: Value,
) -> bool {
    users[value].iter().all(|user| {
        let Some(inst) = user.map(|id| &kernel.insts[id]) else { return false };
        let is_dropped =
            inst.op == Op::Select && inst.args[2] != value && implies(kernel, inst.args[0], mask);
        is_dropped
            || matches!(inst.op, Op::Cast(_) | Op::Binary(BinaryOp::Mul))
                && is_only_seen_within(kernel, users, inst.results[0], mask)
    })
}

fn implies(kernel: &Kernel, condition: Value, mask: Value) -> bool {
    let conjunction = kernel.def(condition).filter(|it| it.op == Op::Binary(BinaryOp::And));
    condition == mask
        || conjunction.is_some_and(|it| it.args.iter().any(|&part| implies(kernel, part, mask)))
}

/// An old exponent, and negative infinity outside a new mask. The exponent's own mask joins that.
fn hidden(r: &mut Rewriter, exponent: Value, mask: Value) -> Value {
    let (old, least) = (r.old, f64::NEG_INFINITY);
    let difference = old.def(exponent).filter(|it| it.op == Op::Binary(BinaryOp::Sub));
    let (mut scores, mut mask) = (difference.map_or(exponent, |it| it.args[0]), mask);
    if let Some((Op::Select, &[own, kept, fill])) = old.def(scores).map(|it| (&it.op, &it.args[..]))
        && is_number(old, fill, least)
    {
        let own = r.get(own);
        (scores, mask) = (kept, r.b.and(mask, own));
    }
    let mut value = r.get(scores);
    if let Some(top) = difference.map(|it| r.get(it.args[1])) {
        value = r.b.sub(value, top);
    }
    let least = r.b.like(value, least);
    r.b.select(mask, value, least)
}

/// A sum of dots whose operand has a scalar factor takes that once, after its loop.
fn scale_after_loops(old: &Kernel) -> Result<Kernel> {
    let users = users(old);
    // For a product that goes, its other operand. For a loop's result, the factor.
    let (mut unscaled, mut factors) =
        (Table::<Value, Option<Value>>::default(), Table::<Value, Option<Value>>::default());
    old.walk(Kernel::BODY, &mut |_, inst| {
        let (Op::For, Some(&region)) = (&inst.op, inst.regions.first()) else { return };
        let (body, outside) = (&old.regions[region], crate::uses::captures(old, region));
        for (slot, &next) in body.yields.iter().enumerate() {
            let sum = body.params[1 + slot];
            let Some(dot) = dot_added(old, &users, sum, next)
                .filter(|_| is_number(old, inst.args[3 + slot], 0.0))
            else {
                continue;
            };
            // Without its factor, an operand might leave the range of `f16`.
            let operands = dot.args[..2]
                .iter()
                .filter(|&&it| old.elem(it) >= ElemType::F32 || old.elem(it) == ElemType::BF16);
            let mut scaled = operands.filter_map(|&operand| scaled_behind(old, &users, operand));
            if let Some([product, other, factor]) =
                scaled.find(|it| outside.contains(&it[2]) && old.elem(it[2]) == old.elem(sum))
            {
                (unscaled[product], factors[inst.results[slot]]) = (Some(other), Some(factor));
            }
        }
    });
    fn rule<'a>(
        r: &mut Rewriter<'a>,
        inst: &'a Inst,
        args: &[Value],
        tables: [&Table<Value, Option<Value>>; 2],
    ) -> Option<Values> {
        let [unscaled, factors] = tables;
        if inst.op != Op::For {
            return Some(Values::from_elem(r.get(unscaled[*inst.results.first()?]?), 1));
        }
        let mut sums = r.copy(inst, args, &mut |r, inst, args| rule(r, inst, args, tables));
        for (sum, factor) in sums.iter_mut().zip(inst.results.iter().map(|&it| factors[it])) {
            *sum = factor.map(|it| r.get(it)).map_or(*sum, |factor| r.b.mul(*sum, factor));
        }
        Some(sums)
    }
    Rewriter::run(old, "scale after loops", |r, inst, args| {
        rule(r, inst, args, [&unscaled, &factors])
    })
}

/// The dot, if `next` is that added to `sum` and nothing else sees any of the three.
fn dot_added<'a>(
    kernel: &'a Kernel,
    users: &Table<Value, Vec<Option<InstId>>>,
    sum: Value,
    next: Value,
) -> Option<&'a Inst> {
    let private = |value: Value| {
        kernel.def(value).filter(|_| users[value].len() == 1 && users[sum].len() == 1)
    };
    let inst = private(next)?;
    match (&inst.op, &inst.args[..]) {
        (Op::Dot(_), &[_, _, start]) if start == sum => Some(inst),
        (Op::Binary(BinaryOp::Add), &[a, b]) if a == sum || b == sum => {
            private(if a == sum { b } else { a })
                .filter(|it| matches!(it.op, Op::Dot(_)) && is_number(kernel, it.args[2], 0.0))
        }
        _ => None,
    }
}

/// The product with a scalar of which a value is the only cast, transpose or masking. Then its tile and its scalar.
fn scaled_behind(
    kernel: &Kernel,
    users: &Table<Value, Vec<Option<InstId>>>,
    value: Value,
) -> Option<[Value; 3]> {
    let inst = kernel.def(value).filter(|_| users[value].len() == 1)?;
    match (&inst.op, &inst.args[..]) {
        (Op::Cast(_), &[x]) if kernel.elem(x) >= ElemType::F32 => scaled_behind(kernel, users, x),
        (Op::Permute(_), &[x]) => scaled_behind(kernel, users, x),
        (Op::Select, &[_, x, fill]) if is_number(kernel, fill, 0.0) => {
            scaled_behind(kernel, users, x)
        }
        (Op::Binary(BinaryOp::Mul), &[x, factor]) if kernel.ty(factor).is_scalar() => {
            Some([value, x, factor])
        }
        _ => None,
    }
}
