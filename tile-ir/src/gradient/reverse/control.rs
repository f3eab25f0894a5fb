//! The adjoints of branches and loops.
//!
//! Most loops only add to what they carry. Each iteration then gets the same cotangent, so their adjoints
//! run forwards too, and need no record. Any other loop runs backwards, from a tape of what it carried:
//!
//! ```text
//! for each stretch of iterations that the tape holds, last first:
//!     run up to the stretch, and then through it, writing the tape
//!     for each of its iterations, last first: read the tape, run the body, and reverse it
//! ```
//!
//! A tape holds the whole loop where the host can tell its length. In a closure there is none, and each
//! stretch is one iteration.

use super::Reverse;
use super::cotangent::{Cotangent, Mask};
use crate::gradient::memory::{Role, Size};
use crate::gradient::shorthand::wide;
use crate::{
    BinaryOp, Builder, Extent, Inst, InstId, MAX_RANK, Op, Result, TensorId, Type, Value, Values,
};
use std::collections::BTreeMap;

/// What reversing one iteration gave the values that it starts with.
type Carried = Vec<Option<Cotangent>>;

impl Reverse<'_> {
    /// Takes the cotangents of some values.
    pub(super) fn take(&mut self, values: &[Value]) -> Carried {
        values.iter().map(|value| self.cotangents.remove(value)).collect()
    }

    pub(super) fn give_all(&mut self, values: &[Value], cotangents: &[Option<Cotangent>]) {
        for (&value, g) in values.iter().rev().zip(cotangents.iter().rev()) {
            g.iter().for_each(|g| self.give(value, g.clone()));
        }
    }

    pub(super) fn zero_for(&mut self, value: Value) -> Value {
        let ty = self.r.old.ty(value);
        self.r.b.zeros(&Type::new(wide(ty.elem), &ty.shape))
    }

    pub(super) fn branch(&mut self, inst: &Inst, seeds: &Carried) -> Result<()> {
        let (outer, mut arms) = (std::mem::take(&mut self.cotangents), Vec::new());
        for &arm in &inst.regions {
            self.r.b.open(&[]);
            self.reverse_region(arm, &[], seeds)?;
            let found = std::mem::take(&mut self.cotangents).into_iter();
            let found =
                BTreeMap::from_iter(found.map(|(value, g)| (value, (g.dense(&mut self.r.b), g))));
            arms.push((self.r.b.close(&[]), found));
        }
        self.cotangents = outer;
        let mut reached = Vec::from_iter(arms.iter().flat_map(|arm| arm.1.keys().copied()));
        reached.sort();
        reached.dedup();
        // A cotangent that both arms only hand on stays itself, so that a sum under an `if` is still a sum.
        let handed_on = |value: &Value| {
            let [first, second] = [0, 1].map(|arm| arms[arm].1.get(value).map(|it| &it.1));
            first.filter(|&g| first == second && seeds.iter().flatten().any(|seed| seed == g))
        };
        let (same, joined): (Vec<Value>, Vec<Value>) =
            reached.iter().partition(|it| handed_on(it).is_some());
        same.iter().for_each(|value| {
            handed_on(value).into_iter().for_each(|g| self.give(*value, g.clone()))
        });
        for (region, found) in &arms {
            let mut yielded =
                |value: &Value| found.get(value).map_or_else(|| self.zero_for(*value), |it| it.0);
            let yields = joined.iter().map(&mut yielded).collect();
            self.r.b.kernel.regions[*region].yields = yields;
        }
        self.r.b.loc = inst.loc;
        let condition = self.r.get(inst.args[0]);
        for (value, result) in
            joined.into_iter().zip(self.r.b.push(Op::If, &[condition], &[arms[0].0, arms[1].0]))
        {
            let g = Cotangent::unless_zero(&mut self.r.b, result);
            self.give(value, g);
        }
        Ok(())
    }

    /// Writes a loop, which also sums the cotangents that `body` gives to values from outside. If `body`
    /// gives no yields, the loop is abandoned.
    fn summing_loop(
        &mut self,
        op: Op,
        args: &[Value],
        body: impl FnOnce(&mut Self, &[Value]) -> Result<Option<Values>>,
    ) -> Result<Option<Values>> {
        let (outer, loc) = (std::mem::take(&mut self.cotangents), self.r.b.loc);
        let params = self.r.b.open(&self.r.b.types(&args[if op == Op::For { 2 } else { 0 }..]));
        let first_inside = self.r.b.truth(true);
        let yields = body(self, &params)?;
        let found = std::mem::replace(&mut self.cotangents, outer);
        let (Some(mut yields), b) = (yields, &mut self.r.b) else {
            self.r.b.close(&[]);
            return Ok(None);
        };
        b.loc = loc;
        for g in found.values() {
            let term = g.dense(b);
            let sum = b.add_param(b.kernel.ty(term).clone());
            yields.push(b.add(sum, term));
        }
        let region = b.close(&yields);
        let zeros = Vec::from_iter(found.keys().map(|&value| self.zero_for(value)));
        let mut results = self.r.b.push(op, &[args, &zeros].concat(), &[region]);
        for ((value, g), sum) in found.into_iter().zip(results.drain(results.len() - zeros.len()..))
        {
            let mut sum = Cotangent::unless_zero(&mut self.r.b, sum);
            let outside = g
                .masks
                .iter()
                .filter(|mask| mask.value < first_inside && !params.contains(&mask.value));
            sum.masks.extend(outside.map(|&mask| Mask { is_applied: true, ..mask }));
            self.give(value, sum);
        }
        Ok(Some(results))
    }

    pub(super) fn repeat(&mut self, id: InstId, inst: &Inst, seeds: &Carried) -> Result<()> {
        let (args, count) = (self.r.get_all(&inst.args), inst.results.len());
        let mut reached = Vec::from_iter(seeds.iter().map(Option::is_some));
        let forwards = self.summing_loop(inst.op.clone(), &args, |this, params| {
            let effects = this.effects;
            let (yields, found) = this.reverse_region(inst.regions[0], params, seeds)?;
            let found = &found[found.len() - count..];
            reached.iter_mut().zip(found).for_each(|(reached, g)| *reached |= g.is_some());
            Ok((found == seeds && this.effects == effects).then_some(yields))
        })?;
        let mut initial = seeds.clone();
        if forwards.is_none() {
            self.r.b.loc = inst.loc;
            let trips = Trips::new(self, id, inst, &args);
            initial = loop {
                if let Some(found) = self.backwards(&trips, seeds, &mut reached)? {
                    break found;
                }
            };
            self.backward_loops.insert(inst.loc);
        }
        self.give_all(&inst.args, &initial);
        Ok(())
    }

    /// The cotangents of the initial values, unless more of the carried ones turn out to be `reached`.
    fn backwards(
        &mut self,
        trips: &Trips,
        seeds: &Carried,
        reached: &mut [bool],
    ) -> Result<Option<Carried>> {
        let (inst, slots) =
            (trips.inst, Vec::from_iter((0..reached.len()).filter(|&it| reached[it])));
        let pack = |this: &mut Self, all: &[Option<Cotangent>]| {
            let mut dense = |&slot: &usize| match &all[slot] {
                Some(g) => g.dense(&mut this.r.b),
                None => this.zero_for(inst.results[slot]),
            };
            Values::from_iter(slots.iter().map(&mut dense))
        };
        let unpack = |this: &mut Self, values: &[Value]| {
            let mut all = vec![None; seeds.len()];
            for (&slot, &value) in slots.iter().zip(values) {
                all[slot] = Some(Cotangent::unless_zero(&mut this.r.b, value));
            }
            all
        };
        let (last, b) = (pack(self, seeds), &mut self.r.b);
        let (zero, one) = (b.index(0), b.index(1));
        let stretches = b.iterations([zero, trips.count, trips.stretch]);
        let found = self.summing_loop(
            Op::For,
            &[&[zero, stretches, one], &last[..]].concat(),
            |this, params| {
                let b = &mut this.r.b;
                let (left, end) = (b.sub(stretches, params[0]), trips.count);
                let reach = b.mul(left, trips.stretch);
                let (first, end) = (b.sub(reach, trips.stretch), b.min(reach, end));
                let state = trips.run(this, trips.initial, [zero, first], None);
                trips.run(this, &state, [first, end], Some(first));
                let len = this.r.b.sub(end, first);
                this.summing_loop(
                    Op::For,
                    &[&[zero, len, one], &params[1..]].concat(),
                    |this, params| {
                        let b = &mut this.r.b;
                        let left = b.sub(len, params[0]);
                        let at = b.sub(left, one);
                        let (trip, state) = (b.add(first, at), trips.read(b, at).unwrap_or(state));
                        let (params, seeds) =
                            (trips.params(b, trip, &state), unpack(this, &params[1..]));
                        let (_, found) = this.reverse_region(inst.regions[0], &params, &seeds)?;
                        let found = &found[found.len() - seeds.len()..];
                        let is_closed =
                            found.iter().zip(&*reached).all(|(g, &reached)| reached || g.is_none());
                        reached
                            .iter_mut()
                            .zip(found)
                            .for_each(|(reached, g)| *reached |= g.is_some());
                        Ok(is_closed.then(|| pack(this, found)))
                    },
                )
            },
        )?;
        Ok(found.map(|values| unpack(self, &values)))
    }
}

/// A `For` or a `While` as numbered iterations.
struct Trips<'a> {
    inst: &'a Inst,
    /// The start, end and step of a `For`.
    bounds: &'a [Value],
    initial: &'a [Value],
    count: Value,
    /// How many iterations the tapes hold.
    stretch: Value,
    /// One for each carried value, unless the loop is in a closure.
    tapes: Vec<TensorId>,
}

impl<'a> Trips<'a> {
    fn new(reverse: &mut Reverse, id: InstId, inst: &'a Inst, args: &'a [Value]) -> Trips<'a> {
        let (bounds, initial) = args.split_at(args.len() - inst.results.len());
        let (b, mut tapes) = (&mut reverse.r.b, Vec::new());
        let mut stretch = b.index(1);
        if !reverse.is_in_closure {
            let memory = &mut *reverse.memory;
            let programs =
                b.kernel.grid.iter().flatten().map(|axis| Size::tiles(axis.dim, axis.tile));
            let programs = memory.dim("programs", Size::Product(programs.collect()));
            let len = memory.dim("tape", Size::of_tape(reverse.nest, id));
            for ty in b.types(initial) {
                let sides = taped_shape(&ty).into_iter().map(Extent::Fixed);
                let axes = [programs, len].map(Extent::Dim).into_iter().chain(sides).collect();
                tapes.push(memory.tensor("tape", ty.elem, axes, Role::Scratch));
            }
            memory.share(b);
            stretch = b.dim(len);
        }
        let count = if let &[start, end, step] = bounds {
            let (count, runs) = (b.iterations([start, end, step]), b.loop_runs([start, end, step]));
            b.only_if(runs, count)
        } else {
            let counted = [initial, &[b.index(0)]].concat();
            let params = b.open(&b.types(&counted));
            let mut yields = reverse.replay(inst.regions[0], &params[..initial.len()]);
            let b = &mut reverse.r.b;
            yields.push(b.with(BinaryOp::Add, params[initial.len()], 1.0));
            let region = b.close(&yields);
            b.push(Op::While, &counted, &[region])[initial.len()]
        };
        Trips { inst, bounds, initial, count, stretch, tapes }
    }

    /// The parameters of the body in one iteration.
    fn params(&self, b: &mut Builder, trip: Value, state: &[Value]) -> Vec<Value> {
        let &[start, _, step] = self.bounds else { return state.to_vec() };
        let travelled = b.mul(trip, step);
        [&[b.add(start, travelled)], state].concat()
    }

    /// Runs some iterations forwards. With `taped`, it records each at its distance from that one.
    fn run(
        &self,
        reverse: &mut Reverse,
        state: &[Value],
        [first, end]: [Value; 2],
        taped: Option<Value>,
    ) -> Values {
        let b = &mut reverse.r.b;
        let (one, params) = (b.index(1), b.open_loop(state));
        for (&tape, &value) in self.tapes.iter().zip(&params[1..]) {
            let Some(at) = taped.map(|taped| b.sub(params[0], taped)) else { break };
            let shape = taped_shape(b.kernel.ty(value));
            let (place, value) = (place(b, at, &shape), b.reshape(value, &shape));
            b.store(tape, &place, None, value);
        }
        let inner = self.params(b, params[0], &params[1..]);
        let yields = reverse.replay(self.inst.regions[0], &inner);
        reverse.r.b.loc = self.inst.loc;
        reverse.r.b.close_loop([first, end, one], state, &yields[yields.len() - state.len()..])
    }

    fn read(&self, b: &mut Builder, at: Value) -> Option<Values> {
        let types = b.types(self.initial);
        let read = |(&tape, ty): (&TensorId, Type)| {
            let place = place(b, at, &taped_shape(&ty));
            let loaded = b.load(tape, &place);
            b.reshape(loaded, &ty.shape)
        };
        (!self.tapes.is_empty()).then(|| self.tapes.iter().zip(types).map(read).collect())
    }
}

fn taped_shape(ty: &Type) -> Vec<usize> {
    let long = Vec::from_iter(ty.shape.iter().copied().filter(|&side| side > 1));
    if long.len() + 2 > MAX_RANK { vec![ty.count()] } else { long }
}

fn place(b: &mut Builder, at: Value, shape: &[usize]) -> Vec<Value> {
    let program = b.program_number(0..3);
    [program, at].into_iter().chain((0..shape.len()).map(|axis| b.positions(shape, axis))).collect()
}
