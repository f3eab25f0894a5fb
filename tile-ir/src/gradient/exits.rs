//! Removes `Exit`, so that every program runs to its end and can be reversed from there.
//!
//! A flag says whether the program is still alive. Once it is not, writes are masked and loops are skipped.

use super::prune::is_write;
use crate::{
    BinaryOp, CompareOp, ElemType, Inst, Kernel, Op, RegionId, Result, Rewriter, Value, Values,
};

pub(super) fn has_exit(kernel: &Kernel, region: RegionId) -> bool {
    let mut found = false;
    kernel.walk(region, &mut |_, inst| found |= inst.op == Op::Exit);
    found
}

pub(super) fn remove(kernel: &Kernel) -> Result<Kernel> {
    let mut r = Rewriter::new(kernel);
    let alive = r.b.truth(true);
    region(&mut r, Kernel::BODY, &[], alive);
    r.b.finish("remove exits")
}

/// Copies a region to the current place. Gives what it yields, and then the flag.
fn region(r: &mut Rewriter, id: RegionId, params: &[Value], mut alive: Value) -> Values {
    let old = r.old;
    r.bind(&old.regions[id].params, params);
    for inst in old.regions[id].insts.iter().map(|&id| &old.insts[id]) {
        r.b.loc = inst.loc;
        let mut args = r.get_all(&inst.args);
        let may_be_dead = r.b.kernel.constant(alive).is_none_or(|it| it.bits == 0);
        let exits = inst.regions.iter().any(|&inner| has_exit(old, inner));
        let mut results = match inst.op {
            Op::Exit => {
                alive = r.b.truth(false);
                continue;
            }
            _ if !may_be_dead && !exits => r.copy(inst, &args, &mut |_, _, _| None),
            Op::If | Op::For | Op::While => control(r, inst, &args, alive, exits),
            _ if inst.op.has_scalar_region() && old.needs_real_operands(inst) => match inst.op {
                Op::Reduce { .. } | Op::Scan { .. } => r.masked_reduction(inst, &args, alive),
                _ => r.masked_map(inst, &args, alive),
            },
            _ => {
                if let Some(access) = old.access(inst).filter(|_| is_write(inst)) {
                    let mask = access.indices.len();
                    args[mask] = r.b.and(args[mask], alive);
                }
                r.copy(inst, &args, &mut |_, _, _| None)
            }
        };
        if exits {
            alive = results.pop().expect("the flag comes last");
        }
        r.bind(&inst.results, &results);
    }
    r.get_all(&old.regions[id].yields).into_iter().chain([alive]).collect()
}

/// Gives the results of a branch or a loop, and then the flag if it `exits`.
fn control(r: &mut Rewriter, inst: &Inst, args: &[Value], alive: Value, exits: bool) -> Values {
    let (body, count) = (inst.regions[0], inst.results.len());
    if inst.op == Op::If {
        let arms = [0, 1].map(|arm| {
            r.b.open(&[]);
            let yields = region(r, inst.regions[arm], &[], alive);
            r.b.close(&yields[..count + usize::from(exits)])
        });
        return r.b.push(Op::If, args, &arms);
    } else if inst.op == Op::For && !exits {
        let bounds = [args[0], r.b.select(alive, args[1], args[0]), args[2]];
        let params = r.b.open_loop(&args[3..]);
        let yields = region(r, body, &params, alive);
        return r.b.close_loop(bounds, &args[3..], &yields[..count]);
    }
    // A `For` becomes a `While`, since its end may be too far to reach.
    let (runs, counter) = match inst.op {
        Op::For => {
            let runs = r.b.loop_runs([args[0], args[1], args[2]]);
            (r.b.and(runs, alive), &args[..1])
        }
        _ => (alive, &args[..0]),
    };
    let carried = [&args[args.len() - count..], &[alive]].concat();
    let initial = [counter, &carried].concat();
    r.b.open(&[]);
    let params = r.b.open(&r.b.types(&initial));
    let is_alive = r.b.truth(true);
    let mut next = region(r, body, &params[..params.len() - 1], is_alive);
    if inst.op == Op::For {
        let left = r.b.sub(args[1], params[0]);
        let [left, step] = [left, args[2]].map(|distance| r.b.cast(distance, ElemType::U64));
        let head =
            [r.b.compare(CompareOp::Gt, left, step), r.b.binary(BinaryOp::Add, params[0], args[2])];
        next.insert_from_slice(0, &head);
    }
    next[0] = r.b.and(next[0], next[next.len() - 1]);
    let repeated = r.b.close(&next);
    let results = r.b.push(Op::While, &initial, &[repeated]);
    let mut results = r.b.close_branch(runs, &results[counter.len()..], &carried);
    results.truncate(count + usize::from(exits));
    results
}
