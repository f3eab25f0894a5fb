//! Writes the prologue and the body of a loop whose loads start early.
//!
//! With S stages, the copies of iterations 0 to S - 2 start before the loop. Each iteration waits for its
//! own stage, and then fills the one that the iteration before it read. Every fetch commits, even an empty
//! one, so the count that a wait needs never slips. A load into registers is carried by the loop instead.
//!
//! ```text
//! open p0;  fetch 0;  fetch 1                   %first = load x[0]
//! for i {                                       for i, %x = %first {
//!   wait p0;  fetch i + 2                         %next = load x[i + 1]
//!   %x = view p0.0  ..                            ..
//! }                                               yield %next
//! close p0                                      }
//! ```
//!
//! Moving a register waits for its load. So a loop that is several iterations ahead in registers is unrolled
//! that often, and each copy of the body loads again into the registers that it has just used.

use super::loads::{async_copy, view};
use super::lookahead::{Iteration, Lookahead, later_counter};
use crate::sched::Pipeline;
use rustc_hash::FxHashMap;
use tile_ir::{
    BinaryOp, Inst, InstId, Kernel, Op, PipelineStep, RegionId, Result, Rewriter, StageBuffer,
    Type, Value, Values,
};

/// The loads of one loop that start early.
pub struct Fetch<'a> {
    pub lookahead: Lookahead<'a>,
    pub loads: Vec<InstId>,
    pub into: Destination,
}

#[derive(Clone, Copy)]
pub enum Destination {
    /// The loads fill its buffers, in order.
    Pipeline(usize),
    /// So many iterations ahead. More than one needs a `for` whose counter is far from wrapping.
    Registers(usize),
}

pub struct Expander<'a> {
    old: &'a Kernel,
    pipelines: &'a [Pipeline],
    /// By the loop's body.
    fetches: FxHashMap<RegionId, Fetch<'a>>,
}

impl<'a> Expander<'a> {
    pub fn run(
        old: &'a Kernel,
        pipelines: &'a [Pipeline],
        fetches: Vec<(InstId, Fetch<'a>)>,
    ) -> Result<Kernel> {
        let fetches = fetches.into_iter().map(|(id, fetch)| (old.insts[id].regions[0], fetch));
        let expander = Expander { old, pipelines, fetches: fetches.collect() };
        tile_ir::simplify(&Rewriter::run(old, "pipeline", |r, inst, args| {
            expander.rewrite(r, inst, args)
        })?)
    }

    fn rewrite(&self, r: &mut Rewriter<'a>, inst: &'a Inst, args: &[Value]) -> Option<Values> {
        let fetch = self.fetches.get(inst.regions.first()?)?;
        let repeat = Loop { inst, args, fetch, state: fetch.lookahead.state(&fetch.loads) };
        let mut results = match fetch.into {
            Destination::Pipeline(pipeline) => self.through_shared(r, &repeat, pipeline),
            Destination::Registers(1) => self.through_registers(r, &repeat),
            Destination::Registers(depth) => self.unrolled(r, &repeat, depth),
        };
        results.truncate(inst.results.len());
        Some(results)
    }

    fn through_shared(
        &self,
        r: &mut Rewriter<'a>,
        repeat: &Loop<'_, 'a>,
        pipeline: usize,
    ) -> Values {
        let Pipeline { stages, buffers, .. } = &self.pipelines[pipeline];
        let distance = stages - 1;
        // Starts the copies of an iteration, and gives the state of the one after it.
        let copy = |r: &mut Rewriter<'a>, from: Option<Value>, ahead: usize, state: &[Value]| {
            let (mut at, exists) = repeat.iteration(r, from, ahead, state);
            let next = repeat.fetch.lookahead.advance(r, &mut at, &repeat.state);
            r.b.loc = repeat.inst.loc;
            r.b.step(PipelineStep::Acquire, pipeline);
            repeat.copy_all(r, &mut at, exists, pipeline);
            r.b.loc = repeat.inst.loc;
            r.b.step(PipelineStep::Commit, pipeline);
            next
        };

        r.b.step(PipelineStep::Open, pipeline);
        let mut state = repeat.select(repeat.initial());
        for ahead in 0..distance {
            state = copy(r, repeat.start(), ahead, &state);
        }
        let (params, state_params) = repeat.open(r, &state);
        if distance > 0 {
            r.b.step(PipelineStep::Wait, pipeline);
        }
        let next = copy(r, repeat.counter(&params), distance, &state_params);
        if distance == 0 {
            r.b.step(PipelineStep::Wait, pipeline);
        }
        let yields = self.body(r, repeat, &params, &|r, load, index| {
            view(r, load, StageBuffer { pipeline, index }, &buffers[index].ty)
        });
        let results = repeat.close(r, &[&yields[..], &next].concat(), &state);
        r.b.step(PipelineStep::Close, pipeline);
        results
    }

    fn through_registers(&self, r: &mut Rewriter<'a>, repeat: &Loop<'_, 'a>) -> Values {
        let lookahead = &repeat.fetch.lookahead;
        let (mut at, exists) =
            repeat.iteration(r, repeat.start(), 0, &repeat.select(repeat.initial()));
        let first = repeat.load_all(r, &mut at, exists);

        let (params, tiles) = repeat.open(r, &first);
        let (counter, own) =
            (repeat.counter(&params), &params[params.len() - repeat.inst.results.len()..]);
        let mut now = lookahead.iteration(counter, &repeat.state, &repeat.select(own));
        let results = repeat.fetch.loads.iter().map(|&load| self.old.insts[load].results[0]);
        now.extend(results.zip(tiles.iter().copied()));
        let state = lookahead.advance(r, &mut now, &repeat.state);
        let (mut at, exists) = repeat.iteration(r, counter, 1, &state);
        let next = repeat.load_all(r, &mut at, exists);
        let yields =
            self.body(r, repeat, &params, &|_, _, index| Values::from_elem(tiles[index], 1));
        repeat.close(r, &[&yields[..], &next].concat(), &first)
    }

    fn unrolled(&self, r: &mut Rewriter<'a>, repeat: &Loop<'_, 'a>, depth: usize) -> Values {
        // Loads the tiles of an iteration, and moves the state on to the one after it.
        let load = |r: &mut Rewriter<'a>, from: Value, ahead: usize, state: &mut Values| {
            let (mut at, exists) = repeat.iteration(r, Some(from), ahead, state);
            *state = repeat.fetch.lookahead.advance(r, &mut at, &repeat.state);
            repeat.load_all(r, &mut at, exists)
        };
        let mut state = repeat.select(repeat.initial());
        let mut first: Values =
            (0..depth).flat_map(|ahead| load(r, repeat.args[0], ahead, &mut state)).collect();
        first.extend(state);

        let (params, added) = repeat.open(r, &first);
        let (tiles, state) = added.split_at(depth * repeat.fetch.loads.len());
        let (mut own, mut state) = (Values::from(&params[1..]), Values::from(state));
        let mut next = Values::new();
        for (turn, tiles) in tiles.chunks(repeat.fetch.loads.len()).enumerate() {
            let (counter, exists) = later_counter(r, repeat.args, params[0], turn);
            let run = |r: &mut Rewriter<'a>| {
                let params = [&[counter], &own[..]].concat();
                self.body(r, repeat, &params, &|_, _, index| Values::from_elem(tiles[index], 1))
            };
            own = if turn == 0 {
                run(r)
            } else {
                r.b.open(&[]);
                let results = run(r);
                let arms = [r.b.close(&results), r.b.region(&[], |_, _| own.clone())];
                r.b.push(Op::If, &[exists], &arms)
            };
            next.extend(load(r, params[0], depth + turn, &mut state));
        }
        let body = r.b.close(&[&own[..], &next, &state].concat());
        r.b.loc = repeat.inst.loc;
        let (mut args, count) = ([repeat.args, &first].concat(), r.b.index(depth as i64));
        args[2] = r.b.binary(BinaryOp::Mul, args[2], count);
        r.b.push(Op::For, &args, &[body])
    }

    /// Copies a loop's body, with something else in the place of each load that started early.
    fn body(
        &self,
        r: &mut Rewriter<'a>,
        repeat: &Loop<'_, 'a>,
        params: &[Value],
        arrived: &dyn Fn(&mut Rewriter<'a>, &Inst, usize) -> Values,
    ) -> Values {
        r.inline(repeat.inst.regions[0], params, &mut |r, inst, args| {
            let mut loads = repeat.fetch.loads.iter();
            match loads.position(|&load| std::ptr::eq(&self.old.insts[load], inst)) {
                Some(index) => Some(arrived(r, inst, index)),
                None => self.rewrite(r, inst, args),
            }
        })
    }
}

/// A loop that is being written.
struct Loop<'l, 'a> {
    inst: &'a Inst,
    /// Its new operands.
    args: &'l [Value],
    fetch: &'l Fetch<'a>,
    /// The positions of the carried values that the loads depend on.
    state: Vec<usize>,
}

impl<'a> Loop<'_, 'a> {
    fn initial(&self) -> &[Value] {
        &self.args[self.args.len() - self.inst.results.len()..]
    }

    fn select(&self, carried: &[Value]) -> Values {
        self.state.iter().map(|&slot| carried[slot]).collect()
    }

    fn start(&self) -> Option<Value> {
        self.counter(self.args)
    }

    /// The first of some values, if the loop has a counter.
    fn counter(&self, values: &[Value]) -> Option<Value> {
        (self.inst.op == Op::For).then(|| values[0])
    }

    /// The iteration that comes `ahead` after the counter `from`, and whether it exists, if that is known.
    fn iteration(
        &self,
        r: &mut Rewriter,
        from: Option<Value>,
        ahead: usize,
        state: &[Value],
    ) -> (Iteration, Option<Value>) {
        let (counter, exists) = from.map(|from| later_counter(r, self.args, from, ahead)).unzip();
        (self.fetch.lookahead.iteration(counter, &self.state, state), exists)
    }

    /// Starts the body, which carries more values. Gives the old parameters and the added ones.
    fn open(&self, r: &mut Rewriter, added: &[Value]) -> (Values, Values) {
        let own = &r.old.regions[self.inst.regions[0]].params;
        let old_types = own.iter().map(|&param| r.old.ty(param).clone());
        let types: Vec<Type> =
            old_types.chain(added.iter().map(|&it| r.b.kernel.ty(it).clone())).collect();
        r.b.loc = self.inst.loc;
        let params = r.b.open(&types);
        (params[..own.len()].into(), params[own.len()..].into())
    }

    fn close(&self, r: &mut Rewriter, yields: &[Value], added: &[Value]) -> Values {
        let body = r.b.close(yields);
        r.b.loc = self.inst.loc;
        r.b.push(self.inst.op.clone(), &[self.args, added].concat(), &[body])
    }

    fn copy_all(
        &self,
        r: &mut Rewriter<'a>,
        at: &mut Iteration,
        exists: Option<Value>,
        pipeline: usize,
    ) {
        let (old, lookahead) = (r.old, &self.fetch.lookahead);
        only_if(r, exists, at, |r, at| {
            for (index, &load) in self.fetch.loads.iter().enumerate() {
                let (inst, may_run) = (&old.insts[load], lookahead.may_run(r, at, load, None));
                only_if(r, may_run, at, |r, at| {
                    let args: Values =
                        inst.args.iter().map(|&arg| lookahead.write(r, at, arg)).collect();
                    async_copy(r, inst, &args, StageBuffer { pipeline, index });
                });
            }
        });
    }

    fn load_all(&self, r: &mut Rewriter<'a>, at: &mut Iteration, exists: Option<Value>) -> Values {
        let (old, lookahead) = (r.old, &self.fetch.lookahead);
        let load = |&id: &InstId| {
            let inst = &old.insts[id];
            let mut args: Values =
                inst.args.iter().map(|&arg| lookahead.write(r, at, arg)).collect();
            if let Some(may_run) = lookahead.may_run(r, at, id, exists) {
                let mask = args.len() - 2;
                args[mask] = r.b.binary(BinaryOp::And, args[mask], may_run);
            }
            let tile = r.copy(inst, &args, &mut |_, _, _| None)[0];
            // Only what runs under the same conditions can use it, so the mask changes nothing.
            *at.entry(inst.results[0]).or_insert(tile)
        };
        self.fetch.loads.iter().map(load).collect()
    }
}

/// Writes `body` under a branch, if there is a condition.
fn only_if<'a>(
    r: &mut Rewriter<'a>,
    condition: Option<Value>,
    at: &mut Iteration,
    body: impl FnOnce(&mut Rewriter<'a>, &mut Iteration),
) {
    let Some(condition) = condition else { return body(r, at) };
    r.b.open(&[]);
    body(r, &mut at.clone());
    let arms = [r.b.close(&[]), r.b.region(&[], |_, _| Values::new())];
    r.b.push(Op::If, &[condition], &arms);
}
