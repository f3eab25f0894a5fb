//! Computes what a load's operands will be in a later iteration of its loop.
//!
//! They follow from the counter, and from those carried values whose own next values can be computed
//! without the iteration's work. Both arms of a branch are computed, and a `select` picks one. A later
//! iteration matters only if the loop goes on, so a branch that would end it counts as not taken.

use super::dependences::{MAX_CHAIN, is_repeatable};
use crate::analysis::nesting::{Nesting, carried, iteration};
use rustc_hash::{FxHashMap, FxHashSet};
use tile_ir::{
    BinaryOp, CompareOp, Def, Inst, InstId, Kernel, Op, Rewriter, Table, UnaryOp, Value, Values,
};

/// The new values that stand for a loop's old ones in one iteration.
pub type Iteration = FxHashMap<Value, Value>;

pub struct Lookahead<'a> {
    kernel: &'a Kernel,
    nesting: &'a Nesting<'a>,
    id: InstId,
    /// For each carried parameter, its value in the next iteration if there is one.
    next: FxHashMap<Value, Value>,
    /// The conditions that have these values whenever the loop goes on.
    assumed: FxHashMap<Value, bool>,
    /// The length of the chain that computes each value of the loop ahead, if one does.
    chains: Table<Value, Option<u8>>,
}

impl<'a> Lookahead<'a> {
    pub fn of(kernel: &'a Kernel, nesting: &'a Nesting<'a>, id: InstId) -> Self {
        let inst = &kernel.insts[id];
        let (body, [_, params, yields]) = (&kernel.regions[inst.regions[0]], carried(kernel, inst));
        let mut assumed = FxHashMap::default();
        if inst.op == Op::While {
            assume(kernel, body.yields[0], true, &mut assumed);
        }
        let next =
            params.iter().zip(yields).map(|(&param, &next)| (param, given(kernel, next, &assumed)));
        let mut this = Lookahead {
            kernel,
            nesting,
            id,
            next: next.collect(),
            assumed,
            chains: Table::default(),
        };

        body.params.iter().for_each(|&param| this.chains[param] = Some(0));
        loop {
            this.measure_chains(inst);
            let is_lost =
                |param: &&Value| this.is_known(**param) && !this.is_known(this.next[*param]);
            let lost = Vec::from_iter(params.iter().filter(is_lost));
            if lost.is_empty() {
                return this;
            }
            lost.into_iter().for_each(|&param| this.chains[param] = None);
        }
    }

    fn measure_chains(&mut self, repeat: &Inst) {
        let kernel = self.kernel;
        let mut insts = iteration(kernel, repeat.regions[0]);
        // A branch comes after what its arms hold.
        insts.sort_by_key(|&id| {
            let places = self.nesting.places(id);
            (*places.end(), std::cmp::Reverse(*places.start()))
        });
        for inst in insts.into_iter().map(|id| &kernel.insts[id]) {
            let is_possible = inst.op == Op::If || is_repeatable(kernel, inst);
            for &result in inst.results.iter().filter(|_| is_possible) {
                let longest = self
                    .inputs(result)
                    .iter()
                    .try_fold(0, |most, &input| Some(self.chain(input)?.max(most)));
                self.chains[result] = longest.filter(|&it| it < MAX_CHAIN).map(|it| it + 1);
            }
        }
    }

    fn chain(&self, value: Value) -> Option<u8> {
        if self.is_inside(value) { self.chains[value] } else { Some(0) }
    }

    fn is_inside(&self, value: Value) -> bool {
        self.nesting.is_inside(value, self.id)
    }

    pub fn is_known(&self, value: Value) -> bool {
        self.chain(value).is_some()
    }

    /// What a value is computed from: for a branch's result, the condition and what the arms yield.
    fn inputs(&self, value: Value) -> Values {
        let Def::Result(id, slot) = self.kernel.values[value].def else { return Values::new() };
        let inst = &self.kernel.insts[id];
        let arms = inst.regions.iter().filter(|_| inst.op == Op::If);
        inst.args
            .iter()
            .copied()
            .chain(arms.map(|&arm| self.kernel.regions[arm].yields[slot]))
            .collect()
    }

    /// The conditions of the branches between the loop and a load, and the value that each must have.
    pub fn conditions(&self, load: InstId) -> Vec<(Value, bool)> {
        let branches = self.nesting.ancestors(load).take_while(|&outer| outer != self.id);
        let condition = |branch: InstId| {
            let inst = &self.kernel.insts[branch];
            (inst.args[0], self.nesting.holder(load, inst.regions[0]).is_some())
        };
        branches.map(condition).collect()
    }

    /// Whether it is known ahead if a load runs, in all iterations but the last.
    pub fn is_predictable(&self, load: InstId) -> bool {
        let is_decided = |(condition, _): (Value, bool)| {
            self.is_known(condition) || self.assumed.contains_key(&condition)
        };
        self.conditions(load).into_iter().all(is_decided)
    }

    /// What decides where a load reads and whether it runs, as far as that is known ahead.
    pub fn operands(&self, load: InstId) -> impl Iterator<Item = Value> + '_ {
        let conditions = self.conditions(load).into_iter().map(|(condition, _)| condition);
        self.kernel.insts[load]
            .args
            .iter()
            .copied()
            .chain(conditions.filter(|&it| self.is_known(it)))
    }

    /// The loop's values that are computed to know these ones, in this iteration or an earlier one.
    pub fn slice(&self, values: impl IntoIterator<Item = Value>) -> FxHashSet<Value> {
        let (mut pending, mut found) = (Vec::from_iter(values), FxHashSet::default());
        while let Some(value) = pending.pop() {
            if self.is_inside(value) && found.insert(value) {
                pending
                    .extend(self.inputs(value).into_iter().chain(self.next.get(&value).copied()));
            }
        }
        found
    }

    /// The positions of the carried values that these loads depend on.
    pub fn state(&self, loads: &[InstId]) -> Vec<usize> {
        let slice = self.slice(loads.iter().flat_map(|&load| self.operands(load)));
        let [_, params, _] = carried(self.kernel, &self.kernel.insts[self.id]);
        (0..params.len()).filter(|&slot| slice.contains(&params[slot])).collect()
    }

    /// An iteration in which the carried values at the positions `state` have these new values.
    pub fn iteration(
        &self,
        counter: Option<Value>,
        state: &[usize],
        values: &[Value],
    ) -> Iteration {
        let inst = &self.kernel.insts[self.id];
        let [_, params, _] = carried(self.kernel, inst);
        let counter = counter.map(|new| (self.kernel.regions[inst.regions[0]].params[0], new));
        state.iter().map(|&slot| params[slot]).zip(values.iter().copied()).chain(counter).collect()
    }

    /// Writes what those carried values become after an iteration.
    pub fn advance(&self, r: &mut Rewriter, at: &mut Iteration, state: &[usize]) -> Values {
        let [_, params, _] = carried(self.kernel, &self.kernel.insts[self.id]);
        state.iter().map(|&slot| self.write(r, at, self.next[&params[slot]])).collect()
    }

    /// Writes a known value as it is in an iteration.
    pub fn write(&self, r: &mut Rewriter, at: &mut Iteration, value: Value) -> Value {
        if !self.is_inside(value) {
            return r.get(value);
        } else if let Some(&new) = at.get(&value) {
            return new;
        }
        let inst = self.kernel.def(value).expect("an iteration has every parameter that is needed");
        let inputs: Values =
            self.inputs(value).iter().map(|&input| self.write(r, at, input)).collect();
        let new = match inst.op {
            Op::If => r.b.op(Op::Select, &inputs),
            _ => r.copy(inst, &inputs, &mut |_, _, _| None)[0],
        };
        at.insert(value, new);
        new
    }

    /// Writes whether a load may run in an iteration, unless that is certain.
    pub fn may_run(
        &self,
        r: &mut Rewriter,
        at: &mut Iteration,
        load: InstId,
        exists: Option<Value>,
    ) -> Option<Value> {
        let mut all = exists;
        for (condition, wanted) in
            self.conditions(load).into_iter().filter(|it| self.is_known(it.0))
        {
            let holds = self.write(r, at, condition);
            let holds = if wanted { holds } else { r.b.unary(UnaryOp::Not, holds) };
            all = Some(all.map_or(holds, |all| r.b.binary(BinaryOp::And, all, holds)));
        }
        all
    }
}

/// The counter of a `for` with these bounds, some iterations after `from`, and whether the loop gets there.
pub fn later_counter(
    r: &mut Rewriter,
    bounds: &[Value],
    from: Value,
    iterations: usize,
) -> (Value, Value) {
    let count = r.b.index(iterations as i64);
    let distance = r.b.binary(BinaryOp::Mul, bounds[2], count);
    let counter = r.b.binary(BinaryOp::Add, from, distance);
    (counter, r.b.compare(CompareOp::Lt, counter, bounds[1]))
}

/// Records a `bool` scalar's value, and what follows from that.
fn assume(kernel: &Kernel, condition: Value, holds: bool, assumed: &mut FxHashMap<Value, bool>) {
    let Def::Result(id, slot) = kernel.values[condition].def else { return };
    if assumed.len() > usize::from(MAX_CHAIN) || assumed.insert(condition, holds).is_some() {
        return;
    }
    let inst = &kernel.insts[id];
    match (&inst.op, holds) {
        (Op::Unary(UnaryOp::Not), _) => assume(kernel, inst.args[0], !holds, assumed),
        (Op::Binary(BinaryOp::And), true) | (Op::Binary(BinaryOp::Or), false) => {
            inst.args.iter().for_each(|&part| assume(kernel, part, holds, assumed))
        }
        (Op::If, _) => {
            let arms = [0, 1].map(|arm| kernel.regions[inst.regions[arm]].yields[slot]);
            let denies =
                |arm: Value| kernel.constant(arm).is_some_and(|it| (it.bits != 0) != holds);
            if let Some(excluded) = arms.into_iter().position(denies) {
                assume(kernel, inst.args[0], excluded == 1, assumed);
                assume(kernel, arms[1 - excluded], holds, assumed);
            }
        }
        _ => {}
    }
}

/// What a value is, where the branches that give it go as assumed.
fn given(kernel: &Kernel, value: Value, assumed: &FxHashMap<Value, bool>) -> Value {
    let Def::Result(id, slot) = kernel.values[value].def else { return value };
    let inst = &kernel.insts[id];
    match inst.args.first().and_then(|condition| assumed.get(condition)) {
        Some(&holds) if inst.op == Op::If => {
            given(kernel, kernel.regions[inst.regions[usize::from(!holds)]].yields[slot], assumed)
        }
        _ => value,
    }
}
