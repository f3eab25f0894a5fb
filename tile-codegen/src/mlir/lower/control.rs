//! The branches and loops of a program.
//!
//! A loop carries a tile in two buffers that change places, so an iteration never writes what it
//! may still read. Only an accumulator that nothing but its `Dot` reads stays in one. `scf` has no
//! early exit, so a region that may exit also yields whether the program is still alive.

use super::scratch::Buffer;
use super::{Home, Lowering, YIELD_THREAD};
use crate::analysis::nesting::is_or_holds;
use crate::mlir::emit::Val;
use tile_ir::CompareOp::{Eq, Gt, Lt};
use tile_ir::{BinaryOp, ElemType, Inst, Op, RegionId, Value};

/// A loop that may be waiting for a program whose thread has no core gives way after this many
/// iterations.
const ITERATIONS_PER_YIELD: usize = 1024;

/// How a loop carries a value.
enum Carry<'c> {
    Scalar,
    InPlace(Buffer<'c>),
    /// The state holds the memory that is read, then the one that is written.
    Swapped(Buffer<'c>),
}

/// What a loop carries. Its state is a list of each value's parts, and lastly `alive`.
struct Carried<'a, 'c> {
    inst: &'a Inst,
    carries: Vec<Carry<'c>>,
    exits: bool,
}

impl<'a, 'c> Lowering<'a, 'c> {
    /// A zero of each value's element type.
    pub(super) fn zeros(&self, values: &[Value]) -> Vec<Val<'c>> {
        values.iter().map(|&value| self.e.int(self.kernel.elem(value), 0)).collect()
    }

    pub(super) fn has_iterations(&self, [start, end, step]: [Val<'c>; 3]) -> Val<'c> {
        self.e.and(self.e.compare(Lt, start, end), self.e.compare(Gt, step, self.e.index(0)))
    }

    /// The distance to the end fits a `u64`, where the next counter might wrap.
    pub(super) fn has_next_iteration(&self, [counter, end, step]: [Val<'c>; 3]) -> Val<'c> {
        let [left, step] = [self.e.sub(end, counter), step].map(|x| x.retyped(ElemType::U64));
        self.e.compare(Gt, left, step)
    }

    /// Runs a region, and leaves each tile that it yields in its buffer. Gives the other yields.
    fn run(&mut self, region: RegionId, buffers: &[Option<Buffer<'c>>]) -> Vec<Val<'c>> {
        let yields = &self.kernel.regions[region].yields;
        yields.iter().zip(buffers).for_each(|(&value, buffer)| self.wanted[value] = buffer.clone());
        self.region(region);
        let mut scalars = Vec::new();
        for (&value, buffer) in yields.iter().zip(buffers) {
            match buffer {
                Some(_) if self.has_exited() => {}
                Some(buffer) => self.e.when(self.alive, || self.copy(value, buffer)),
                None if self.has_exited() => scalars.extend(self.zeros(&[value])),
                None => scalars.push(self.scalar(value)),
            }
        }
        scalars
    }

    fn may_exit(&self, inst: &Inst) -> bool {
        is_or_holds(self.kernel, inst, |it| it.op == Op::Exit)
    }

    pub(super) fn branch(&mut self, inst: &'a Inst) {
        let open = |&result: &Value| (!self.is_single(result)).then(|| self.open(result));
        let buffers = Vec::from_iter(inst.results.iter().map(open));
        let (alive, exits) = (self.alive, self.may_exit(inst));
        let mut scalars = self.e.branch(self.scalar(inst.args[0]), |taken| {
            self.alive = alive;
            let mut scalars = self.run(inst.regions[usize::from(!taken)], &buffers);
            scalars.extend(exits.then_some(self.alive));
            scalars
        });
        self.alive = scalars.pop_if(|_| exits).unwrap_or(alive);
        let mut scalars = scalars.into_iter();
        for (&result, buffer) in inst.results.iter().zip(buffers) {
            self.homes[result] =
                buffer.map(Home::Buffer).or_else(|| scalars.next().map(Home::Scalar));
        }
    }

    pub(super) fn for_loop(&mut self, inst: &'a Inst) {
        let (e, counter) = (self.e, self.kernel.regions[inst.regions[0]].params[0]);
        let bounds @ [start, end, step] = [0, 1, 2].map(|at| self.scalar(inst.args[at]));
        let (carried, initial) = self.enter(inst);
        let alive = self.alive;
        let has_iterations = e.and(alive, self.has_iterations(bounds));
        let last = if !carried.exits {
            // Counting iterations never wraps, as the counter itself might.
            let [length, pace, zero, one] =
                [e.sub(end, start), step, e.index(0), e.index(1)].map(|x| x.retyped(ElemType::U64));
            let iterations = e.add(e.apply(BinaryOp::Div, e.sub(length, one), pace), one);
            e.count(
                [zero, e.select(has_iterations, iterations, zero), one],
                &initial,
                |iteration, state| {
                    self.bind(
                        &[counter],
                        &[e.add(start, e.mul(iteration.retyped(ElemType::I64), step))],
                    );
                    self.iteration(&carried, state).1
                },
            )
        } else {
            e.branch(has_iterations, |has_iterations| {
                if !has_iterations {
                    return initial.clone();
                }
                let mut last = e.repeat(&[&[start], &initial[..]].concat(), |state| {
                    self.bind(&[counter], &state[..1]);
                    let next = self.iteration(&carried, &state[1..]).1;
                    let again = e.and(self.alive, self.has_next_iteration([state[0], end, step]));
                    (again, [vec![e.add(state[0], step)], next].concat())
                });
                last.split_off(1)
            })
        };
        self.leave(&carried, &last, alive);
    }

    pub(super) fn while_loop(&mut self, inst: &'a Inst) {
        let (e, tensors) = (self.e, &self.kernel.signature.tensors);
        let may_wait = is_or_holds(self.kernel, inst, |it| {
            it.op.tensor().is_some_and(|id| tensors[id].mutable)
        });
        self.may_wait |= may_wait;
        let (carried, initial) = self.enter(inst);
        let alive = self.alive;
        let last = e.repeat(&[&[e.index(0)], &initial[..]].concat(), |state| {
            let (again, next) = self.iteration(&carried, &state[1..]);
            let iterations = e.add(state[0], e.index(1));
            if may_wait {
                let is_due =
                    e.compare(Eq, e.and(iterations, e.index(ITERATIONS_PER_YIELD - 1)), e.index(0));
                e.when(is_due, || e.call(YIELD_THREAD));
            }
            (e.and(again[0], self.alive), [vec![iterations], next].concat())
        });
        self.leave(&carried, &last[1..], alive);
    }

    /// Whether a carried tile's only use is as the accumulator of the `Dot` that gives its next value.
    fn accumulates(&self, region: RegionId, param: Value, next: Value) -> bool {
        let kernel = self.kernel;
        let count = |values: &[Value]| values.iter().filter(|&&value| value == param).count();
        let mut uses = count(&kernel.regions[region].yields);
        kernel.walk(region, &mut |_, inst| {
            uses += count(&inst.args);
            uses += inst
                .regions
                .iter()
                .map(|&inner| count(&kernel.regions[inner].yields))
                .sum::<usize>();
        });
        uses == 1
            && kernel
                .def(next)
                .is_some_and(|inst| matches!(inst.op, Op::Dot(_)) && inst.args[2] == param)
    }

    /// Puts the initial values where the first iteration finds them, and gives the first state.
    fn enter(&mut self, inst: &'a Inst) -> (Carried<'a, 'c>, Vec<Val<'c>>) {
        let region = &self.kernel.regions[inst.regions[0]];
        let (mut carries, mut state) = (Vec::new(), Vec::new());
        for from_end in (1..=inst.results.len()).rev() {
            let [initial, param, next] = [&inst.args, &region.params, &region.yields]
                .map(|list| list[list.len() - from_end]);
            if self.is_single(initial) {
                state.push(self.scalar(initial));
                carries.push(Carry::Scalar);
                continue;
            }
            let first = self.allocate_like(initial);
            self.e.when(self.alive, || self.copy(initial, &first));
            carries.push(if self.accumulates(inst.regions[0], param, next) {
                Carry::InPlace(first)
            } else {
                let second = self.allocate_like(initial);
                state.extend([first.memory, second.memory]);
                Carry::Swapped(Buffer { slots: [first.slots[0], second.slots[0]], ..first })
            });
        }
        let exits = self.may_exit(inst);
        state.extend(exits.then_some(self.alive));
        self.scratch.enter_loop();
        (Carried { inst, carries, exits }, state)
    }

    /// Gives the carried values their homes in a state, and the buffers that their next values go to.
    fn unpack(
        &mut self,
        carried: &Carried<'a, 'c>,
        mut state: &[Val<'c>],
        values: &[Value],
    ) -> Vec<Option<Buffer<'c>>> {
        let mut targets = Vec::new();
        for (carry, &value) in carried.carries.iter().zip(values) {
            let (home, target, parts) = match carry {
                Carry::Scalar => (Home::Scalar(state[0]), None, 1),
                Carry::InPlace(buffer) => (Home::Buffer(buffer.clone()), Some(buffer.clone()), 0),
                Carry::Swapped(pair) => {
                    let [read, written] =
                        [0, 1].map(|at| Buffer { memory: state[at], ..pair.clone() });
                    (Home::Buffer(read), Some(written), 2)
                }
            };
            target.iter().for_each(|buffer| self.scratch.touch(buffer));
            (self.homes[value], state) = (Some(home), &state[parts..]);
            targets.push(target);
        }
        if carried.exits {
            self.alive = state[0];
        }
        targets
    }

    /// Runs a loop's region once. Gives what it yields before the carried values, and the next state.
    fn iteration(
        &mut self,
        carried: &Carried<'a, 'c>,
        state: &[Val<'c>],
    ) -> (Vec<Val<'c>>, Vec<Val<'c>>) {
        let (id, count) = (carried.inst.regions[0], carried.carries.len());
        let region = &self.kernel.regions[id];
        let params = &region.params[region.params.len() - count..];
        let (targets, leading) = (self.unpack(carried, state, params), region.yields.len() - count);
        let mut scalars =
            self.run(id, &[vec![None; leading], targets.clone()].concat()).into_iter();
        let (leading, mut next) = (scalars.by_ref().take(leading).collect(), Vec::new());
        for ((carry, &param), target) in carried.carries.iter().zip(params).zip(targets) {
            match (carry, &self.homes[param], target) {
                (Carry::Swapped(_), Some(Home::Buffer(read)), Some(written)) => {
                    next.extend([written.memory, read.memory]);
                }
                (Carry::Scalar, ..) => next.extend(scalars.next()),
                _ => {}
            }
        }
        next.extend(carried.exits.then_some(self.alive));
        (leading, next)
    }

    fn leave(&mut self, carried: &Carried<'a, 'c>, state: &[Val<'c>], alive: Val<'c>) {
        self.scratch.leave_loop();
        self.alive = alive;
        self.unpack(carried, state, &carried.inst.results);
    }
}
