//! The state of one `if`, loop or block while it is traced.

use super::meeting::{Arrival, Carried, Given, Meeting, RESULT, Snapshot, restore};
use super::steps::Plan;
use super::{Carries, CompileTime, Decision, Slots, hidden};
use crate::trace::event::{Construct, Event};
use crate::trace::{self, Raw, Trace};
use std::any::type_name;
use tile_ir::{ElemType, Loc, Op, Type};

/// A kernel's `return`.
#[track_caller]
pub fn exit((): ()) {
    trace::here();
    Raw::effect(Op::Exit, &[]);
}

/// What follows a function that no path leaves.
#[track_caller]
pub fn never_returns() -> ! {
    trace::here();
    trace::fail("this function never returns: end its loop with `break` or `return`")
}

enum Kind {
    /// A compile-time `if`.
    Known(bool),
    /// A run-time `if`: the arm being traced, and the last that reached its end.
    Branch { arm: bool, arrived: bool, condition: Raw },
    /// A function, a labelled block or an unrolled loop.
    Block,
    /// A run-time loop.
    Loop(Head),
}

/// What a run-time loop knows at the start of an iteration.
struct Head {
    counter: Option<Raw>,
    /// The place kept for the `Set` of the first values.
    entry: Arrival,
    /// The place kept for the `Get` of `params`.
    reads: usize,
    params: Vec<Raw>,
    /// The paths that go round again.
    repeats: Vec<Arrival>,
}

/// A [`Join`] without its types.
struct State {
    kind: Kind,
    loc: Loc,
    /// The variables as they were on entry.
    entry: Snapshot,
    exit: Meeting,
    /// The end of the current iteration of a loop.
    iteration: Option<Meeting>,
    /// Whether the last iteration reached its end.
    continues: bool,
    /// Why the join must not turn out to be a run-time one.
    objection: Option<String>,
    /// Whether the loop's iterator outlives it.
    borrows_iterator: bool,
    is_closed: bool,
}

/// The expansion closes every join. Only a `return` that the macro did not see, because another macro
/// wrote it, leaves one open. That is right only if every path takes it.
impl Drop for State {
    fn drop(&mut self) {
        let is_met = |meeting: &Meeting| !meeting.arrivals.is_empty();
        let has_other_paths = match self.kind {
            Kind::Known(_) => false,
            Kind::Block => is_met(&self.exit) || self.iteration.as_ref().is_some_and(is_met),
            Kind::Branch { .. } | Kind::Loop(_) => true,
        };
        if has_other_paths && !self.is_closed && !std::thread::panicking() {
            self.with(|_, trace| {
                trace.fail(
                    "a macro returns from inside this run-time code, where the kernel cannot see \
                     it: write the `return` in the function itself, or in the macro's arguments",
                )
            })
        }
    }
}

/// A point where paths meet. `V` is its result.
pub struct Join<V> {
    state: State,
    result: Option<Given<V>>,
}

impl<V> Join<V> {
    /// An `if`.
    #[track_caller]
    pub fn branch(decision: Decision, vars: &mut [Carried]) -> Self {
        Join { state: State::branch(decision, vars), result: None }
    }

    /// A function or a labelled block.
    #[track_caller]
    pub fn block() -> Self {
        Join { state: State::new(Kind::Block, &mut []), result: None }
    }

    /// A loop.
    #[track_caller]
    pub fn repeat(plan: Plan, vars: &mut [Carried]) -> Self {
        Join { state: State::repeat(plan, vars), result: None }
    }

    /// Notes a variable that the code mentions and the join does not carry.
    pub fn watch(&mut self, name: &str, ty: &str, is_frozen: bool) {
        self.state.watch(name, ty, is_frozen);
    }

    /// Whether to trace the arm that runs when the condition is `arm`.
    pub fn enter(&mut self, arm: bool, vars: &mut [Carried]) -> bool {
        self.state.enter(arm, vars)
    }

    /// The end of an arm or a block.
    pub fn arrive(&mut self, result: Given<V>, vars: &mut [Carried]) {
        self.state.arrive(Carried(RESULT, self.result.insert(result)), vars, false);
    }

    /// `break` and `return`.
    pub fn jump(&mut self, result: Given<V>, vars: &mut [Carried]) {
        self.state.arrive(Carried(RESULT, self.result.insert(result)), vars, true);
    }

    /// The counter of a run-time `for`.
    pub fn counter(&self) -> Option<Raw> {
        self.state.counter()
    }

    /// Notes the iterator of a loop that has a `break`.
    pub fn watch_items<I: Iterator>(&mut self, items: I) -> I {
        self.state.borrows_iterator = hidden::in_iterator(type_name::<I>(), type_name::<I::Item>());
        items
    }

    /// Starts an iteration whose item writes through `now`.
    pub fn open_slots(&mut self, slots: &mut Slots, now: &mut [Carried]) {
        slots.open(&mut self.state.exit.arrivals, now);
    }

    /// Ends that iteration.
    pub fn close_slots(&mut self, slots: &mut Slots, now: &mut [Carried]) {
        slots.close(&mut self.state.exit.arrivals, now);
    }

    /// The start of a loop's body.
    pub fn open_iteration(&mut self) {
        self.state.open_iteration();
    }

    /// The end of a loop's body.
    pub fn end_iteration(&mut self, (): (), vars: &mut [Carried]) {
        self.state.end_iteration(vars, false);
    }

    /// `continue`.
    pub fn skip_iteration(&mut self, (): (), vars: &mut [Carried]) {
        self.state.end_iteration(vars, true);
    }

    /// Whether to trace another iteration.
    pub fn close_iteration(&mut self, vars: &mut [Carried]) -> bool {
        self.state.close_iteration(vars)
    }

    /// `None` if no path arrived, which makes the code that follows unreachable.
    pub fn close(mut self, vars: &mut [Carried]) -> Option<V> {
        match &mut self.result {
            Some(result) => self.state.close(Carried(RESULT, result), vars),
            None => self.state.close(Carried(RESULT, &mut ()), vars),
        }
        self.result.map(|result| result.value)
    }
}

impl Join<()> {
    /// The path that runs out of items.
    pub fn exhaust(&mut self, vars: &mut [Carried]) {
        if self.state.exhaust(vars) {
            self.result = Some(CompileTime.give(()));
        }
    }
}

impl State {
    #[track_caller]
    fn new(kind: Kind, vars: &mut [Carried]) -> State {
        trace::here();
        let entry = Snapshot::of(vars);
        let (loc, exit) = trace::with(|trace| (trace.draft.loc, Meeting::new(trace)));
        State {
            kind,
            loc,
            entry,
            exit,
            iteration: None,
            continues: true,
            objection: None,
            borrows_iterator: false,
            is_closed: false,
        }
    }

    /// Works on the trace, at the join's own line.
    fn with<R>(&mut self, work: impl FnOnce(&mut State, &mut Trace) -> R) -> R {
        trace::with(|trace| {
            trace.draft.loc = self.loc;
            work(self, trace)
        })
    }

    #[track_caller]
    fn branch(decision: Decision, vars: &mut [Carried]) -> State {
        let condition = match decision {
            Decision::Known(taken) => return State::new(Kind::Known(taken), vars),
            Decision::Device(condition) => condition,
        };
        let mut state = State::new(Kind::Branch { arm: true, arrived: true, condition }, vars);
        state.with(|state, trace| {
            let condition = trace.value(condition);
            state.exit.opening = trace.open(Construct::If { condition, only: None });
        });
        state
    }

    #[track_caller]
    fn repeat(plan: Plan, vars: &mut [Carried]) -> State {
        let mut state = State::new(Kind::Block, vars);
        let bounds = match plan {
            Plan::Unrolled => return state,
            Plan::Forever => None,
            Plan::Counted(bounds) => Some(bounds),
        };
        let head = state.with(|state, trace| {
            let entry = Arrival::record(trace, state.entry.clone(), Snapshot::default());
            let (exit, bounds) = (state.exit.label, bounds.map(|all| all.map(|b| trace.value(b))));
            let counter = bounds.map(|_| trace.fresh(Type::scalar(ElemType::I64)));
            trace.open(bounds.zip(counter).map_or(Construct::Loop(exit), |(bounds, counter)| {
                Construct::For { exit, bounds, counter: counter.value }
            }));
            let param = |&raw: &Raw| {
                let is_set = raw != Raw::unset();
                if is_set { trace.fresh(trace.draft.kernel.ty(raw.value).clone()) } else { raw }
            };
            let mut params = Vec::from_iter(entry.vars.raws.iter().map(param));
            for (index, (param, first)) in params.iter_mut().zip(&entry.vars.raws).enumerate() {
                let becomes_usize = trace.record.carried_usizes.contains(&(exit, index));
                param.is_usize = *first != Raw::unset() && (first.is_usize || becomes_usize);
            }
            Head { counter, entry, reads: trace.event(Event::Nothing), params, repeats: Vec::new() }
        });
        restore(vars, &head.params);
        state.kind = Kind::Loop(head);
        state
    }

    fn watch(&mut self, name: &str, ty: &str, is_frozen: bool) {
        self.objection = hidden::in_variable(name, ty, is_frozen).or(self.objection.take());
    }

    /// Refuses an iterator that has changed something on behalf of an iteration that may not run.
    fn check_advance(&self, trace: &Trace) {
        if self.exit.arrivals.is_empty() {
            return;
        }
        if let Some(name) = trace.record.changed_capture {
            trace.fail(format!(
                "this loop's iterator changes `{name}`, and would do so even after the device has \
                 taken a `break`: change it in the loop's body"
            ));
        }
        if self.borrows_iterator {
            trace.fail(
                "only the device knows where `break` leaves the iterator that this loop borrows: \
                 count the items in a `let mut` variable, and skip that many in the next loop",
            );
        }
    }

    fn object(&self, trace: &Trace) {
        if let Some(objection) = &self.objection {
            trace.fail(objection);
        }
    }

    fn enter(&mut self, arm: bool, vars: &mut [Carried]) -> bool {
        match &mut self.kind {
            Kind::Known(taken) => return *taken == arm,
            Kind::Branch { arm: current, .. } => *current = arm,
            _ => {}
        }
        let now = Snapshot::of(vars);
        self.with(|state, trace| {
            state.object(trace);
            if !arm {
                state.entry.check(&now, trace);
                trace.hide(state.exit.horizon);
                trace.event(Event::Else);
            }
        });
        restore(vars, &self.entry.raws);
        true
    }

    fn arrive(&mut self, result: Carried, vars: &mut [Carried], jumps: bool) {
        match &mut self.kind {
            Kind::Known(_) => return,
            Kind::Branch { arm, arrived, .. } => *arrived = *arm,
            _ => {}
        }
        let (vars, result) = (Snapshot::of(vars), Snapshot::of(&mut [result]));
        self.with(|state, trace| {
            state.exit.arrivals.push(Arrival::record(trace, vars, result));
            if jumps {
                trace.event(Event::Jump(state.exit.label));
            }
        });
    }

    fn counter(&self) -> Option<Raw> {
        if let Kind::Loop(head) = &self.kind { head.counter } else { None }
    }

    fn open_iteration(&mut self) {
        self.with(|state, trace| {
            trace.count();
            state.check_advance(trace);
            state.iteration = Some(Meeting::new(trace));
        });
    }

    fn end_iteration(&mut self, vars: &mut [Carried], jumps: bool) {
        let vars = Snapshot::of(vars);
        self.with(|state, trace| {
            let iteration = state.iteration.as_mut().expect("an iteration is open");
            iteration.arrivals.push(Arrival::record(trace, vars, Snapshot::default()));
            if jumps {
                trace.event(Event::Jump(iteration.label));
            }
        });
    }

    /// Ends a block, unless tracing has simply run through it.
    fn end_block(&self, meeting: &Meeting, trace: &mut Trace) -> bool {
        if meeting.dissolve(trace) {
            return false;
        }
        self.object(trace);
        trace.record.events[meeting.opening] =
            Event::Open(Construct::Block(meeting.label), self.loc);
        trace.hide(meeting.horizon);
        trace.event(Event::End);
        true
    }

    fn close_iteration(&mut self, vars: &mut [Carried]) -> bool {
        let iteration = self.iteration.take().expect("an iteration is open");
        self.continues = !iteration.arrivals.is_empty();
        let is_run_time = self.with(|state, trace| {
            trace.record.changed_capture = None;
            state.end_block(&iteration, trace)
        });
        if let Kind::Loop(head) = &mut self.kind {
            head.repeats = iteration.arrivals;
            return false;
        }
        if is_run_time {
            self.merge_vars(&iteration, vars);
        }
        self.continues
    }

    fn merge_vars(&self, meeting: &Meeting, vars: &mut [Carried]) {
        let now = Snapshot::of(vars);
        let merged = trace::with(|trace| {
            meeting.arrivals.iter().take(1).for_each(|arrival| arrival.vars.check(&now, trace));
            meeting.merge(trace, |arrival| &arrival.vars)
        });
        restore(vars, &merged);
    }

    fn exhaust(&mut self, vars: &mut [Carried]) -> bool {
        if let Kind::Loop(_) = self.kind {
            return true;
        }
        if self.continues {
            self.with(|state, trace| state.check_advance(trace));
            self.arrive(Carried(RESULT, &mut ()), vars, false);
        }
        self.continues
    }

    fn close(mut self, result: Carried, vars: &mut [Carried]) {
        self.is_closed = true;
        match std::mem::replace(&mut self.kind, Kind::Block) {
            Kind::Known(_) => return,
            Kind::Branch { arrived, condition, .. } => {
                let now = Snapshot::of(vars);
                self.with(|state, trace| {
                    state.entry.check(&now, trace);
                    let only = (state.exit.arrivals.len() == 1).then_some(arrived);
                    let construct = Construct::If { condition: condition.value, only };
                    trace.record.events[state.exit.opening] = Event::Open(construct, state.loc);
                    trace.end(state.exit.horizon);
                });
                self.merge_vars(&self.exit, vars);
            }
            Kind::Block => {
                if !self.with(|state, trace| state.end_block(&state.exit, trace)) {
                    return;
                }
                self.merge_vars(&self.exit, vars);
            }
            Kind::Loop(head) => {
                let now = Snapshot::of(vars);
                let after = self.with(|state, trace| state.close_loop(&head, &now, trace));
                restore(vars, &after);
            }
        }
        let merged = trace::with(|trace| self.exit.merge(trace, |arrival| &arrival.result));
        restore(&mut [result], &merged);
    }

    /// Gives each carried value a variable, which only the paths of a loop that changes it set.
    fn close_loop(&self, head: &Head, now: &Snapshot, trace: &mut Trace) -> Vec<Raw> {
        self.object(trace);
        trace.end(self.exit.horizon);
        let paths = Vec::from_iter(head.repeats.iter().chain(&self.exit.arrivals));
        paths.iter().map(|path| &path.vars).chain([now]).for_each(|at| self.entry.check(at, trace));
        let (mut after, mut first_reads, mut last_reads) = (Vec::new(), Vec::new(), Vec::new());
        for (index, (&first, &param)) in self.entry.raws.iter().zip(&head.params).enumerate() {
            let at = |path: &Arrival| path.vars.raws[index];
            let changed = paths.iter().map(|path| at(path)).find(|&raw| raw != param);
            let Some(like) = changed.into_iter().chain([first]).find(|&raw| raw != Raw::unset())
            else {
                after.push(first);
                continue;
            };
            let var = trace.variable(like);
            head.entry.set(trace, var, first);
            if first != Raw::unset() {
                first_reads.push((param.value, var));
            }
            if changed.is_none() {
                after.push(first);
                continue;
            }
            paths.iter().for_each(|path| path.set(trace, var, at(path)));
            let is_usize = param.is_usize || paths.iter().any(|path| at(path).is_usize);
            if is_usize && !param.is_usize && first != Raw::unset() {
                trace.record.carried_usizes.push((self.exit.label, index));
            }
            let last = trace.fresh(trace.record.vars[var].clone()).marked(is_usize);
            last_reads.push((last.value, var));
            let mut exits = self.exit.arrivals.iter().map(at).chain(head.counter.map(|_| first));
            after.push(if exits.any(|raw| raw == Raw::unset()) { Raw::unset() } else { last });
        }
        trace.record.events[head.reads] = Event::Get(first_reads);
        trace.event(Event::Get(last_reads));
        after
    }
}
