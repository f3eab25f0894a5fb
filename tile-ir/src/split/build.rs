//! Writes the split kernel.

use super::merge::neutral;
use super::state::Merge;
use super::task::Task;
use super::workspace::Workspace;
use super::{Split, Splittable};
use crate::BinaryOp::Max;
use crate::{
    Builder, CompareOp, ElemType, Inst, InstId, Kernel, Op, Result, Rewriter, Type, Value, Values,
};

struct Splitter<'a> {
    r: Rewriter<'a>,
    task: Task,
}

pub(super) fn split(source: &Splittable, batch: usize) -> Result<Split> {
    let (old, mut r) = (&source.kernel, Rewriter::new(&source.kernel));
    r.b.kernel.grid = [None; 3];
    let task = Task::decode(&mut r.b);
    let mut splitter = Splitter { r, task };
    let (insts, header) = (&old.regions[Kernel::BODY].insts, &old.insts[source.repeat]);
    let (before, rest) =
        insts.split_at(insts.iter().take_while(|&&id| id != source.repeat).count());
    splitter.copy(before);

    splitter.r.b.loc = header.loc;
    let args = splitter.r.get_all(&header.args);
    let mut state = State::of(&mut splitter.r.b, source, &args[3..]);
    let (bounds, parts) = splitter.task.share(&mut splitter.r.b, [args[0], args[1], args[2]]);
    state.values = splitter.run_part(header, bounds, &state);
    let Splitter { r: Rewriter { b, .. }, task } = &mut splitter;
    let workspace = Workspace::declare(&mut b.kernel, &state.values);
    let (is_done, mut whole) = workspace.meet(b, task, parts, &state, batch);

    for (at, &slot) in state.tops.iter().enumerate() {
        whole[slot] = whole[header.results.len() + at];
    }
    splitter.r.bind(&header.results, &whole);
    splitter.r.b.open(&[]);
    splitter.copy(&rest[1..]);
    let mut b = splitter.r.b;
    b.loc = header.loc;
    let arms = [b.close(&[]), b.region(&[], |_, _| Values::new())];
    b.push(Op::If, &[is_done], &arms);
    Ok(Split { kernel: b.finish("split")?, state: workspace.types() })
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

impl<'a> Splitter<'a> {
    fn copy(&mut self, insts: &[InstId]) {
        let Splitter { r, task } = self;
        for inst in insts.iter().map(|&id| &r.old.insts[id]) {
            let args = r.get_all(&inst.args);
            let results = task
                .replace(inst)
                .unwrap_or_else(|| r.copy(inst, &args, &mut |_, it, _| task.replace(it)));
            r.bind(&inst.results, &results);
        }
    }

    fn run_part(&mut self, header: &'a Inst, bounds: [Value; 3], state: &State) -> Values {
        let Splitter { r, task } = self;
        let zero = r.b.index(0);
        let is_first = r.b.compare(CompareOp::Eq, task.part, zero);
        let mut args = Values::from_slice(&bounds);
        args.extend(
            state
                .values
                .iter()
                .zip(&state.neutral)
                .map(|(&own, &later)| r.b.select(is_first, own, later)),
        );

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
}

/// Starts the body of a `for` that carries values like these.
pub(super) fn open_loop(b: &mut Builder, carried: &[Value]) -> Values {
    let types = carried.iter().map(|&it| b.kernel.ty(it).clone());
    b.open(&Vec::from_iter([Type::scalar(ElemType::I64)].into_iter().chain(types)))
}
