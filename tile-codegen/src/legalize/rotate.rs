//! Moves the test of a `while` loop to its end, so that an iteration has one branch and no copies.
//!
//! ```text
//! loop { c = test(x);  if c { x = body(x) } else { break } }
//! becomes
//! c = test(x);  if c { loop { x = body(x);  c = test(x);  if !c { break } } }
//! ```
//!
//! The floats that the test computes are carried on to the body, which often needs them too.

use crate::analysis::nesting::{find_all, holds, is_control};
use crate::analysis::usage::{is_arithmetic, is_view};
use tile_ir::{
    BinaryOp, Inst, InstId, Kernel, Op, Result, Rewriter, Type, Value, Values, simplify,
};

/// The most instructions of a test, which is written twice,
const MAX_TEST: usize = 32;
/// and of the right side of its `&&` or `||`, which then runs in any case.
const MAX_SPECULATED: usize = 8;

/// The new kernel, if the old one has a `while`.
pub fn rotate_loops(kernel: &Kernel) -> Result<Option<Kernel>> {
    let loops = find_all(kernel, |inst| parts(kernel, inst).is_some());
    if loops.is_empty() {
        return Ok(None);
    }
    let tests = loops.iter().filter_map(|&id| parts(kernel, &kernel.insts[id]));
    let branches = Vec::from_iter(tests.flat_map(|it| it.0).map(|&id| &kernel.insts[id]));
    let straight = Rewriter::run(kernel, "speculate", |r, inst, args| {
        (branches.contains(&inst) && is_cheap_branch(kernel, inst)).then_some(())?;
        let [then, otherwise] =
            [0, 1].map(|arm| r.inline(inst.regions[arm], &[], &mut |_, _, _| None));
        Some(then.iter().zip(otherwise).map(|(&a, b)| r.b.select(args[0], a, b)).collect())
    })?;
    simplify(&Rewriter::run(&simplify(&straight)?, "rotate", rotate)?).map(Some)
}

/// The test and the branch of a loop that goes on exactly if its last branch is taken. Dots have their own
/// pipeliner, which takes the loop as it was written.
fn parts<'k>(kernel: &'k Kernel, repeat: &Inst) -> Option<(&'k [InstId], &'k Inst)> {
    let &region = repeat.regions.first().filter(|_| repeat.op == Op::While)?;
    let (&last, test) = kernel.regions[region].insts.split_last()?;
    let branch = &kernel.insts[last];
    let suits = branch.op == Op::If
        && branch.args[0] == kernel.regions[region].yields[0]
        && test.len() <= MAX_TEST
        && !holds(kernel, region, |inst| matches!(inst.op, Op::Dot(_)));
    suits.then_some((test, branch))
}

fn is_cheap_branch(kernel: &Kernel, inst: &Inst) -> bool {
    let is_cheap = |inst: &Inst| {
        is_arithmetic(inst)
            && !matches!(inst.op, Op::Math { .. } | Op::Binary(BinaryOp::Div | BinaryOp::Rem))
    };
    let insts = || inst.regions.iter().flat_map(|&arm| &kernel.regions[arm].insts);
    inst.op == Op::If
        && inst.results.iter().all(|&result| kernel.ty(result).is_scalar())
        && insts().count() <= MAX_SPECULATED
        && insts().all(|&id| is_cheap(&kernel.insts[id]))
}

fn rotate<'a>(r: &mut Rewriter<'a>, repeat: &'a Inst, initial: &[Value]) -> Option<Values> {
    let (old, (test, branch)) = (r.old, parts(r.old, repeat)?);
    let (region, test) = (&old.regions[repeat.regions[0]], test.iter().map(|&id| &old.insts[id]));
    test.clone().all(|inst| !is_control(inst)).then_some(())?;
    // An index is worked out again, so that what is known of it stays known.
    let is_repeated = |inst: &&Inst| {
        (is_arithmetic(inst) || is_view(old, inst)) && !old.elem(inst.results[0]).is_float()
    };
    let computed = test.clone().filter(|inst| !is_repeated(inst)).flat_map(|inst| &inst.results);
    let state = Values::from_iter(region.params.iter().chain(computed).copied());
    let copy = |r: &mut Rewriter<'a>, inst: &'a Inst| {
        let results = r.copy(inst, &r.get_all(&inst.args), &mut rotate);
        r.bind(&inst.results, &results);
    };
    let run_test = |r: &mut Rewriter<'a>, carried: &[Value]| {
        r.bind(&region.params, carried);
        test.clone().for_each(|inst| copy(r, inst));
        r.b.loc = repeat.loc;
        (r.get(branch.args[0]), r.get_all(&state))
    };
    let run_arm = |r: &mut Rewriter<'a>, arm: usize, values: &[Value]| {
        r.bind(&state, values);
        test.clone().filter(is_repeated).for_each(|inst| copy(r, inst));
        let results = r.inline(branch.regions[arm], &[], &mut rotate);
        r.bind(&branch.results, &results);
        r.get_all(&region.yields[1..])
    };

    let (enters, first) = run_test(r, initial);
    r.b.open(&[]);
    let params = r.b.open(&Vec::<Type>::from_iter(state.iter().map(|&it| old.ty(it).clone())));
    let carried = run_arm(r, 0, &params);
    let (again, next) = run_test(r, &carried);
    let body = r.b.close(&[&[again], &next[..]].concat());
    let last = r.b.push(Op::While, &first, &[body]);
    let arms = [r.b.close(&last), r.b.region(&[], |_, _| first.clone())];
    let last = r.b.push(Op::If, &[enters], &arms);
    Some(run_arm(r, 1, &last))
}
