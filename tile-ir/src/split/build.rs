//! Writes the split kernel.

use super::epilogue;
use super::meeting::Meeting;
use super::merge::neutral;
use super::state::Merge;
use super::task::Task;
use super::workspace::{Workspace, declare_counters};
use super::{Merging, Split, Splittable};
use crate::BinaryOp::Max;
use crate::{
    Builder, CompareOp, ElemType, Inst, InstId, Kernel, Op, Result, Rewriter, Type, Value, Values,
};

/// Gives `None` if the code after the loop cannot run in so many slices.
pub(super) fn split(source: &Splittable, merging: Merging) -> Result<Option<Split>> {
    let (old, mut r) = (&source.kernel, Rewriter::new(&source.kernel));
    r.b.kernel.grid = [None; 3];
    let task = Task::decode(&mut r.b);
    let copy = |r: &mut Rewriter, insts: &[InstId]| {
        insts.iter().for_each(|&id| task.copy(r, &old.insts[id]));
    };
    let (insts, header) = (&old.regions[Kernel::BODY].insts, &old.insts[source.repeat]);
    let at = insts.iter().take_while(|&&id| id != source.repeat).count();
    let (epilogue, is_sliced) = (&insts[at + 1..], merging.slices > 1);
    copy(&mut r, &insts[..at]);

    r.b.loc = header.loc;
    let args = r.get_all(&header.args);
    let mut state = State::of(&mut r.b, source, &args[3..]);
    let (bounds, parts) = task.share(&mut r.b, [args[0], args[1], args[2]]);
    let meeting = Meeting { counters: declare_counters(&mut r.b.kernel), task: &task, parts };
    let at_start = is_sliced.then(|| meeting.start(&mut r.b));
    state.values = run_part(&mut r, &task, header, bounds, &state);
    let workspace = Workspace::declare(&mut r.b.kernel, &task, &state, merging);
    let finish = |r: &mut Rewriter, is_done: Value, mut whole: Values| {
        for (at, &slot) in state.tops.iter().enumerate() {
            whole[slot] = whole[header.results.len() + at];
        }
        r.bind(&header.results, &whole);
        r.b.open(&[]);
        copy(r, epilogue);
        r.b.loc = header.loc;
        let arms = [r.b.close(&[]), r.b.region(&[], |_, _| Values::new())];
        r.b.push(Op::If, &[is_done], &arms);
    };

    let (meets, has_iterations) = (meeting.takes_place(&mut r.b), meeting.has_iterations(&mut r.b));
    r.b.open(&[]);
    workspace.store(&mut r.b);
    if let Some(at_start) = at_start {
        let sharing = meeting.begin_slices(&mut r.b, at_start, merging.slices);
        let slice = sharing.slice;
        let merge =
            |b: &mut Builder, slot, axis| workspace.merge_slice(b, parts, slot, slice, axis);
        if epilogue::write_slice(&mut r, &task, (&header.results, epilogue), slice, &merge)
            .is_none()
        {
            return Ok(None);
        }
        r.b.loc = header.loc;
        meeting.end_slices(&mut r.b, sharing);
        let shared = r.b.close(&[]);
        r.b.open(&[]);
        finish(&mut r, has_iterations, state.values.clone());
        let arms = [shared, r.b.close(&[])];
        r.b.push(Op::If, &[meets], &arms);
    } else {
        let (is_last, zero) = (meeting.arrive(&mut r.b), r.b.index(0));
        let count = r.b.select(is_last, parts, zero);
        let merged = [&workspace.merge(&mut r.b, count)[..], &[is_last]].concat();
        let alone = [&state.values[..], &[has_iterations]].concat();
        let arms = [r.b.close(&merged), r.b.region(&[], |_, _| alone.into())];
        let results = r.b.push(Op::If, &[meets], &arms);
        finish(&mut r, results[state.values.len()], results[..state.values.len()].into());
    }
    Ok(Some(Split { kernel: r.b.finish("split")?, state: workspace.types() }))
}

/// What the loop carries. A softmax's top starts above negative infinity in later parts, so its true value is
/// carried too, after all the others.
pub(super) struct State {
    pub merges: Vec<Merge>,
    pub values: Values,
    pub neutral: Values,
    /// The positions of the tops that are carried twice.
    tops: Vec<usize>,
}

impl State {
    fn of(b: &mut Builder, source: &Splittable, initial: &[Value]) -> State {
        let (kernel, mut merges) = (&source.kernel, source.merges.clone());
        let mut used = Vec::new();
        kernel.walk(Kernel::BODY, &mut |_, inst| {
            let yields = inst.regions.iter().flat_map(|&region| &kernel.regions[region].yields);
            used.extend(inst.args.iter().chain(yields));
        });
        let results = &kernel.insts[source.repeat].results;
        let is_read_top =
            |&slot: &usize| matches!(merges[slot], Merge::Top(_)) && used.contains(&&results[slot]);
        let tops = Vec::from_iter((0..merges.len()).filter(is_read_top));
        merges.extend(tops.iter().map(|_| Merge::Fold(Max)));
        let values: Values =
            initial.iter().copied().chain(tops.iter().map(|&slot| initial[slot])).collect();
        let neutral =
            merges.iter().zip(&values).map(|(merge, &it)| neutral(b, merge, it)).collect();
        State { merges, values, neutral, tops }
    }
}

fn run_part(
    r: &mut Rewriter,
    task: &Task,
    header: &Inst,
    bounds: [Value; 3],
    state: &State,
) -> Values {
    let zero = r.b.index(0);
    let is_first = r.b.compare(CompareOp::Eq, task.part, zero);
    let mut args = Values::from_slice(&bounds);
    let starts = state.values.iter().zip(&state.neutral);
    args.extend(starts.map(|(&own, &later)| r.b.select(is_first, own, later)));

    let params = open_loop(&mut r.b, &args[3..]);
    let (own, true_tops) = params.split_at(1 + header.results.len());
    let mut next = r.inline(header.regions[0], own, &mut |_, inst, _| task.replace(inst));
    r.b.loc = header.loc;
    for (&slot, &top) in state.tops.iter().zip(true_tops) {
        let Merge::Top(new) = state.merges[slot] else {
            unreachable!("only tops are carried twice")
        };
        let new = r.get(new);
        next.push(r.b.binary(Max, top, new));
    }
    let body = r.b.close(&next);
    r.b.push(Op::For, &args, &[body])
}

/// Starts the body of a `for` that carries values like these.
pub(super) fn open_loop(b: &mut Builder, carried: &[Value]) -> Values {
    let types = carried.iter().map(|&it| b.kernel.ty(it).clone());
    b.open(&Vec::from_iter([Type::scalar(ElemType::I64)].into_iter().chain(types)))
}
