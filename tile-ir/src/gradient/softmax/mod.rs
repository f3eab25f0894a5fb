//! Finds the maxima that only keep exponentials in range, as in a softmax.
//!
//! No output changes if such a maximum is moved, so its gradient is zero and need not be computed. If it is
//! the running maximum of a loop, every iteration may as well use the final one:
//!
//! ```text
//! next = max(top, amax(s))
//! sum = sum * exp(top - next) + f(exp(s - next))      becomes      sum = sum + f(exp(s - final))
//! ```
//!
//! The loop is then a plain sum, whose adjoint needs no tape. That is the backward pass of flash attention.

mod response;

use super::analysis::{is_view, without_views};
use super::prune::is_write;
use crate::*;
use response::{Online, Probe, Rate, Response};

/// It takes a simplified kernel, and the outputs that have gradients.
pub(super) fn fix_maxima(kernel: &Kernel, seeded: &[TensorId]) -> Result<Kernel> {
    let insts = &kernel.regions[Kernel::BODY].insts;
    let (mut loops, mut reductions) = (Vec::<Online>::new(), Vec::new());
    for (at, &id) in insts.iter().enumerate().rev() {
        let inst = &kernel.insts[id];
        let probe = || Probe {
            kernel,
            seeded,
            known: &loops,
            next: None,
            responses: Table::default(),
            is_seen: false,
        };
        let is_unseen = |responses: &[Response]| {
            let mut probe = probe();
            inst.results
                .iter()
                .zip(responses)
                .for_each(|(&value, it)| probe.responses[value] = it.clone());
            probe.run(&insts[at + 1..]);
            !probe.is_seen
        };
        let moved =
            |slot: usize| Response::Shifted(Rate::of(kernel, inst.results[slot], [1.0, 0.0]));
        match inst.op {
            Op::Reduce { .. } if kernel.binary_region(inst.regions[0]) == Some(BinaryOp::Max) => {
                reductions.extend(
                    (kernel.elem(inst.results[0]).is_float() && is_unseen(&[moved(0)]))
                        .then_some(id),
                );
            }
            Op::For => {
                let mut found = (0..inst.results.len()).filter_map(|top| online(probe(), id, top));
                let online = found.find(|online| {
                    let response = |(slot, sum): (usize, &Option<Rate>)| match sum {
                        _ if slot == online.top => moved(slot),
                        _ => sum.clone().map_or(Response::Steady, Response::Scaled),
                    };
                    is_unseen(&Vec::from_iter(online.sums.iter().enumerate().map(response)))
                });
                loops.extend(online);
            }
            _ => {}
        }
    }

    let mut r = Rewriter::new(kernel);
    for &id in insts {
        let (inst, online) = (&kernel.insts[id], loops.iter().find(|it| it.id == id));
        // The loop as it was only finds the final maximum, unless that is saved.
        r.rewrite(id, &mut |r, inst, _| {
            let is_dropped = online.is_some() && is_write(inst);
            is_dropped.then(|| inst.results.iter().map(|&it| r.b.zeros(kernel.ty(it))).collect())
        });
        if let Some(online) = online {
            let results = with_final_top(&mut r, online);
            r.bind(&inst.results, &results);
        } else if reductions.contains(&id) {
            let top = fixed(&mut r, inst.results[0]);
            r.bind(&inst.results, &[top]);
        }
    }
    r.b.finish("fix maxima")
}

/// A maximum without a gradient: as the forward pass saved it, if it did.
fn fixed(r: &mut Rewriter, top: Value) -> Value {
    let mut insts = r.old.regions[Kernel::BODY].insts.iter().map(|&id| &r.old.insts[id]);
    let saved = insts.find(|it| it.op == Op::Gradient(GradientOp::Through) && it.args[0] == top);
    let is_loaded = |it: &&Inst| {
        r.old.def(without_views(r.old, it.args[1])).is_some_and(|it| matches!(it.op, Op::Load(_)))
    };
    let top =
        r.demand(&[saved.filter(is_loaded).map_or(top, |it| it.args[1])], &mut |_, _, _| None);
    r.b.op(Op::Gradient(GradientOp::Stop), &top)
}

/// The loop as one whose sums follow the maximum at this position, if it is that.
fn online(mut probe: Probe, id: InstId, top: usize) -> Option<Online> {
    let (kernel, body) = (probe.kernel, probe.kernel.insts[id].regions[0]);
    let (params, yields) = (&kernel.regions[body].params[1..], &kernel.regions[body].yields);
    let (uses, mut reads_atomics) = (uses::use_counts(kernel), false);
    kernel.walk(body, &mut |_, inst| {
        reads_atomics |= is_write(inst) && inst.results.iter().any(|&it| uses[it] > 0);
        let is_update = match inst.op {
            Op::Binary(BinaryOp::Max) => probe.next.is_none() && inst.args.contains(&params[top]),
            Op::Gradient(GradientOp::Stop) => probe.next == Some(inst.args[0]),
            _ => false,
        };
        if is_update && kernel.ty(inst.results[0]) == kernel.ty(params[top]) {
            probe.next = Some(inst.results[0]);
        }
    });
    let next = probe.next.filter(|&next| kernel.elem(next).is_float() && !reads_atomics)?;
    let top_moved = |of| Response::Shifted(Rate::of(kernel, next, of));
    // With sums of zero, an iteration shows how they must scale. A second shows that they keep doing so.
    params.iter().for_each(|&param| probe.responses[param] = Response::Zero);
    probe.responses[params[top]] = top_moved([1.0, 0.0]);
    probe.run(&kernel.regions[body].insts);
    let sums = Vec::from_iter(yields.iter().map(|&next| match probe.of(next) {
        Response::Scaled(rate) if rate.axes.is_sorted() => {
            Some(Rate { of: [rate.of[1], 0.0], ..rate })
        }
        _ => None,
    }));
    let expected = |slot: usize, new: bool| {
        let turned = |of: [f64; 2]| if new { [0.0, of[0]] } else { of };
        match &sums[slot] {
            _ if slot == top => top_moved(turned([1.0, 0.0])),
            Some(rate) => Response::Scaled(Rate { of: turned(rate.of), ..rate.clone() }),
            None => Response::Steady,
        }
    };
    (0..params.len()).for_each(|slot| probe.responses[params[slot]] = expected(slot, false));
    probe.is_seen = false;
    probe.run(&kernel.regions[body].insts);
    let holds = |slot: usize| match expected(slot, true) {
        Response::Steady => probe.of(yields[slot]).is_steady(),
        expected => probe.of(yields[slot]) == expected,
    };
    let is_online =
        !probe.is_seen && (0..params.len()).all(holds) && sums.iter().any(Option::is_some);
    is_online.then_some(Online { id, top, next, sums })
}

/// Writes the loop again, after itself, and gives the new results.
fn with_final_top(r: &mut Rewriter, online: &Online) -> Values {
    let (old, inst) = (r.old, &r.old.insts[online.id]);
    let (top, mut args) = (fixed(r, inst.results[online.top]), r.get_all(&inst.args));
    let first_top = std::mem::replace(&mut args[3 + online.top], top);
    for (slot, rate) in online.sums.iter().enumerate() {
        let is_zero =
            old.constant(inst.args[3 + slot]).is_some_and(|it| it.as_float() == Some(0.0));
        if let Some(rate) = rate.as_ref().filter(|_| !is_zero) {
            args[3 + slot] = rescaled(r, args[3 + slot], rate, [first_top, top]);
        }
    }
    let tops = [old.regions[inst.regions[0]].params[1 + online.top], online.next];
    let (mut params, mut vanishing) = (r.b.open_loop(&args[3..]), Vec::new());
    params[1 + online.top] = top;
    let next = r.inline(inst.regions[0], &params, &mut |r, inst, _| {
        let &[result] = &inst.results[..] else { return None };
        let vanishes = match inst.op {
            _ if result == online.next => return Some(Values::from_elem(top, 1)),
            Op::Binary(BinaryOp::Sub) => {
                inst.args[0] != inst.args[1]
                    && are_twins(old, [inst.args[0], inst.args[1]], tops, 4)
            }
            Op::Binary(BinaryOp::Mul) => inst.args.iter().any(|arg| vanishing.contains(arg)),
            _ => false,
        };
        vanishing.extend(vanishes.then_some(result));
        vanishes.then(|| Values::from_elem(r.b.zeros(old.ty(result)), 1))
    });
    r.b.loc = inst.loc;
    let mut results = r.b.close_loop([args[0], args[1], args[2]], &args[3..], &next);
    results[online.top] = top;
    results
}

/// A sum that is relative to one maximum, as it is relative to another.
fn rescaled(r: &mut Rewriter, sum: Value, rate: &Rate, [from, to]: [Value; 2]) -> Value {
    let (factors, b) = (r.get_all(&rate.factors), &mut r.b);
    let (distance, has_any) = (b.sub(to, from), b.test(CompareOp::Ne, to, f64::NEG_INFINITY));
    let mut exponent = b.only_if(has_any, distance);
    for factor in factors {
        let factor = b.cast(factor, b.kernel.elem(exponent));
        exponent = b.mul(exponent, factor);
    }
    let exponent = b.with(BinaryOp::Mul, exponent, rate.of[0]);
    let fade = b.op(Op::Math { op: MathOp::Exp, fast: false }, &[exponent]);
    let Type { elem, shape } = b.kernel.ty(sum).clone();
    let sides =
        (0..shape.len()).map(|axis| if rate.axes.contains(&axis) { shape[axis] } else { 1 });
    let fade = b.reshape(fade, &Vec::from_iter(sides));
    let fade = b.cast(fade, elem);
    b.mul(sum, fade)
}

/// Whether two values are computed alike, one from each of the old and the new maximum.
fn are_twins(kernel: &Kernel, pair: [Value; 2], tops: [Value; 2], depth: usize) -> bool {
    // A guard puts a constant in the place of a maximum of negative infinity.
    let unguarded = |value: Value| match kernel.def(value).map(|inst| (&inst.op, &inst.args[..])) {
        Some((Op::Select, &[test, a, b]))
            if kernel.def(test).is_some_and(|it| it.args.iter().any(|it| tops.contains(it))) =>
        {
            [(a, b), (b, a)]
                .into_iter()
                .find(|it| kernel.constant(it.1).is_some())
                .map_or(value, |it| it.0)
        }
        _ => value,
    };
    let [a, b] = pair.map(unguarded);
    match (kernel.def(a), kernel.def(b)) {
        _ if a == b || tops.contains(&a) && tops.contains(&b) => true,
        (Some(a), Some(b))
            if depth > 0
                && a.op == b.op
                && a.regions.is_empty()
                && (a.op.is_elementwise() || is_view(kernel, a)) =>
        {
            a.args.iter().zip(&b.args).all(|(&a, &b)| are_twins(kernel, [a, b], tops, depth - 1))
        }
        _ => false,
    }
}
