//! The control flow of a loop along matrices, and the position of each iteration's blocks.
//!
//! Any of these can hold any body. At its deepest a loop is:
//!
//! ```text
//! exit?
//! if condition {
//!     for tap in 0..taps {
//!         for, or one of three `While`s {
//!             exit?
//!             if condition { position, rows, body }
//!             exit?
//! }   }   }
//! exit?
//! ```

use super::matrices::Matrix;
use super::tables::Rows;
use super::{Generator, MAX_NESTING, MAX_TRIPS, STRESS_TRIPS, Scale};
use crate::Feature;
use tile_ir::{BinaryOp::*, ElemType::*, *};

/// What the matrices must know of a loop before it is written.
#[derive(Clone, Copy)]
pub(super) struct Sweep {
    /// The side of a block along the loop, and the matrices' extent there, in elements.
    pub step: usize,
    pub length: usize,
    /// The iterations of an outer loop, if there is one.
    pub taps: Option<usize>,
    pub is_paged: bool,
    /// Whether it may have any [`Feature`].
    pub is_varied: bool,
}

impl Sweep {
    pub fn plain(step: usize, length: usize) -> Sweep {
        Sweep { step, length, taps: None, is_paged: false, is_varied: false }
    }

    /// The most that a program makes, for each tap.
    pub fn iterations(self) -> usize {
        self.length.div_ceil(self.step)
    }
}

/// Where an iteration finds its blocks.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    pub position: Value,
    pub rows: Option<Rows>,
    pub tap: Option<Value>,
}

impl Cursor {
    pub fn at(position: Value) -> Cursor {
        Cursor { position, rows: None, tap: None }
    }
}

/// A loop that is being written. It carries a position, and then the body's accumulators.
#[derive(Clone, Copy)]
struct Loop {
    sweep: Sweep,
    end: Value,
    /// What each iteration adds to the counter: 1, or a block's side.
    stride: i64,
    tap: Option<Value>,
}

/// Gives the next accumulators from the current ones.
pub(super) trait Body: FnOnce(&mut Generator, Cursor, &[Value]) -> Values {}
impl<F: FnOnce(&mut Generator, Cursor, &[Value]) -> Values> Body for F {}

impl Generator {
    pub(super) fn note(&mut self, sweep: Sweep, feature: Feature) {
        self.features.push((feature, sweep.iterations()));
    }

    /// Whether the loop gets a feature, which one in `n` varied loops do.
    pub(super) fn varies(&mut self, sweep: Sweep, n: usize, feature: Feature) -> bool {
        self.vary_among(sweep, n, &[feature]).is_some()
    }

    fn vary_among(&mut self, sweep: Sweep, n: usize, features: &[Feature]) -> Option<Feature> {
        let feature = (sweep.is_varied && self.one_in(n)).then(|| self.pick(features))?;
        self.note(sweep, feature);
        Some(feature)
    }

    /// Plans a loop over blocks of this side.
    pub(super) fn plan_sweep(&mut self, step: usize) -> Sweep {
        let is_varied = self.nesting() == 0 && self.rng.u8(..5) < 3;
        let taps = (is_varied && self.one_in(8)).then(|| self.pick(&[0, 1, 2, 2, 2, 3, 3, 3]));
        let (least, most) = match self.scale {
            Scale::Stress => STRESS_TRIPS.into_inner(),
            Scale::Small if self.nesting() == 0 => (0, MAX_TRIPS as usize),
            Scale::Small => (0, 2),
        };
        let repeats = taps.unwrap_or(1).max(1);
        let mut length = self.rng.usize(least / repeats..=most.div_ceil(repeats)) * step;
        if self.one_in(3) {
            length = length.saturating_sub(self.rng.usize(..step));
        }
        let mut sweep = Sweep { step, length, taps, is_paged: false, is_varied };
        sweep.is_paged = self.varies(sweep, 7, Feature::PagedRows);
        sweep
    }

    /// Writes the loop along a matrix, and gives the final accumulators.
    pub(super) fn sweep(&mut self, matrix: &Matrix, initial: &[Value], body: impl Body) -> Values {
        let sweep = matrix.sweep;
        let is_loop = |(_, inst): (_, &Inst)| matches!(inst.op, Op::For | Op::While);
        if self.nesting() == 0 && !self.b.kernel.insts.iter().any(is_loop) {
            self.first_sweep = Some(sweep.iterations());
        }
        if self.varies(sweep, 16, Feature::ExitBefore) {
            self.exit();
        }
        let (end, stride) = self.bounds(matrix);
        let plan = Loop { sweep, end, stride, tap: None };
        let results = if self.varies(sweep, 10, Feature::UnderIf) {
            let zero = self.b.index(0);
            let runs = self.mostly_true(sweep, zero, initial[0]);
            self.update_if(runs, true, initial, |g| g.tap_loop(plan, initial, body))
        } else {
            self.tap_loop(plan, initial, body)
        };
        if self.varies(sweep, 16, Feature::ExitAfter) {
            self.exit();
        }
        results
    }

    /// The counter's end and stride.
    fn bounds(&mut self, matrix: &Matrix) -> (Value, i64) {
        let (sweep, mut end) = (matrix.sweep, self.length_of(matrix));
        let mut stride = sweep.step as i64;
        if self.one_in(4) {
            let rounded = self.with(Add, end, stride - 1);
            (end, stride) = (self.with(Div, rounded, stride), 1);
        }
        // These give a stress case its loops of no iteration, and of fewer than the stages.
        let program = self.b.op(Op::ProgramId(0), &[]);
        let odds = if self.scale == Scale::Stress { 3 } else { 10 };
        let iterations = if self.varies(sweep, odds, Feature::TableEnd) {
            let program = self.program();
            self.look_up_below(self.programs(), program, sweep.iterations() + 2)
        } else if self.for_tma && self.one_in(4) {
            // Later programs make more iterations, as under a causal mask.
            let first = self.pick(&[0, 1, 1]);
            self.with(Add, program, first)
        } else {
            return (end, stride);
        };
        let own_end = self.with(Mul, iterations, stride);
        (self.b.binary(Min, end, own_end), stride)
    }

    /// An `If` that gives the values of `update` if the condition equals `when`, and else `old`.
    fn update_if(
        &mut self,
        condition: Value,
        when: bool,
        old: &[Value],
        update: impl FnOnce(&mut Self) -> Values,
    ) -> Values {
        let updates = self.region(&[], false, |g, _| update(g));
        let keeps = self.region(&[], false, |_, _| old.into());
        self.b.push(Op::If, &[condition], &if when { [updates, keeps] } else { [keeps, updates] })
    }

    /// A region whose parameters have the types of these values.
    fn region_like(
        &mut self,
        values: &[Value],
        body: impl FnOnce(&mut Self, &[Value]) -> Values,
    ) -> RegionId {
        self.region(&self.types(values), false, body)
    }

    fn tap_loop(&mut self, plan: Loop, initial: &[Value], body: impl Body) -> Values {
        let Some(taps) = plan.sweep.taps else { return self.block_loop(plan, initial, body) };
        self.note(plan.sweep, Feature::Nested);
        let end =
            if self.one_in(2) { self.b.index(taps as i64) } else { self.unknown(taps as i64) };
        let args = [&[self.b.index(0), end, self.b.index(1)], initial].concat();
        let region = self.region_like(&args[2..], |g, params| {
            g.block_loop(Loop { tap: Some(params[0]), ..plan }, &params[1..], body)
        });
        self.b.push(Op::For, &args, &[region])
    }

    fn block_loop(&mut self, plan: Loop, initial: &[Value], body: impl Body) -> Values {
        use Feature::{DoWhile, ForWithBreak, While};
        // The counter, the position and the accumulators.
        let zero = self.b.index(0);
        let first = [&[zero, zero], initial].concat();
        let forms = [DoWhile, While, While, ForWithBreak, ForWithBreak];
        let results = match self.vary_among(plan.sweep, 3, &forms) {
            Some(DoWhile) => self.do_while(plan, &first, body),
            Some(While) => self.traced_while(plan, &first, body),
            Some(_) => self.for_with_break(plan, &first, body),
            None => {
                let args = [&[zero, plan.end, self.b.index(plan.stride)], &first[1..]].concat();
                let region = self.region_like(&first, |g, params| g.iterate(plan, params, body));
                self.b.push(Op::For, &args, &[region])
            }
        };
        results[results.len() - initial.len()..].into()
    }

    /// `loop { body; counter += stride; if !(counter < end && condition) { break } }`.
    fn do_while(&mut self, plan: Loop, first: &[Value], body: impl Body) -> Values {
        let (has_room, is_guarded) =
            (self.b.compare(CompareOp::Lt, first[0], plan.end), self.one_in(2));
        let write = |g: &mut Self| {
            let region = g.region_like(first, |g, params| {
                let mut next = g.iterate(plan, params, body);
                next.insert(0, g.with(Add, params[0], plan.stride));
                let again = g.goes_on(plan, &next);
                next.insert(0, again);
                next
            });
            g.b.push(Op::While, first, &[region])
        };
        if is_guarded { self.update_if(has_room, true, first, write) } else { write(self) }
    }

    /// `while counter < end && condition { body; counter += stride }`, as the tracer writes it.
    fn traced_while(&mut self, plan: Loop, first: &[Value], body: impl Body) -> Values {
        let region = self.region_like(first, |g, params| {
            let runs = g.goes_on(plan, params);
            let mut next = g.update_if(runs, true, params, |g| {
                let mut next = g.iterate(plan, params, body);
                next.insert(0, g.with(Add, params[0], plan.stride));
                next
            });
            next.insert(0, runs);
            next
        });
        self.b.push(Op::While, first, &[region])
    }

    /// `counter < end`, mostly with a further condition after `&` or `&&`.
    fn goes_on(&mut self, plan: Loop, state: &[Value]) -> Value {
        let has_room = self.b.compare(CompareOp::Lt, state[0], plan.end);
        match self.rng.u8(..4) {
            0 => has_room,
            1 => {
                let holds = self.condition_at(plan, state[0], state[2]);
                self.b.binary(And, has_room, holds)
            }
            _ => {
                let no = self.b.int(Bool, 0);
                let test =
                    |g: &mut Self| Values::from_elem(g.condition_at(plan, state[0], state[2]), 1);
                self.update_if(has_room, true, &[no], test)[0]
            }
        }
    }

    fn condition_at(&mut self, plan: Loop, counter: Value, accumulator: Value) -> Value {
        let iteration = self.with(Div, counter, plan.stride);
        self.mostly_true(plan.sweep, iteration, accumulator)
    }

    /// A `for` with `if condition { break }` before or after its body, as the tracer writes it.
    fn for_with_break(&mut self, plan: Loop, first: &[Value], body: impl Body) -> Values {
        let (zero, stride) = (first[0], self.b.index(plan.stride));
        let has_room = self.b.compare(CompareOp::Lt, zero, plan.end);
        let advances = self.b.compare(CompareOp::Gt, stride, zero);
        let runs = self.b.binary(And, has_room, advances);
        self.update_if(runs, true, &first[1..], |g| {
            let region = g.region_like(first, |g, params| {
                let counter = params[0];
                let breaks_at = |g: &mut Self, accumulator| {
                    let holds = g.condition_at(plan, counter, accumulator);
                    g.b.unary(UnaryOp::Not, holds)
                };
                let (breaks, next) = if g.one_in(2) {
                    let breaks = breaks_at(g, params[2]);
                    let iterate = |g: &mut Self| g.iterate(plan, params, body);
                    (breaks, g.update_if(breaks, false, &params[1..], iterate))
                } else {
                    let next = g.iterate(plan, params, body);
                    (breaks_at(g, next[1]), next)
                };
                let stays = g.b.unary(UnaryOp::Not, breaks);
                let left = g.b.binary(Sub, plan.end, counter);
                let [left, unsigned_stride] = [left, stride].map(|value| g.b.cast(value, U64));
                let has_room = g.b.compare(CompareOp::Gt, left, unsigned_stride);
                let head = [g.b.binary(And, stays, has_room), g.b.binary(Add, counter, stride)];
                head.into_iter().chain(next).collect()
            });
            g.b.push(Op::While, first, &[region])[1..].into()
        })
    }

    /// One iteration, from the counter, position and accumulators. Gives all but the counter anew.
    fn iterate(&mut self, plan: Loop, state: &[Value], body: impl Body) -> Values {
        let (sweep, counter, accumulators) = (plan.sweep, state[0], &state[2..]);
        let exits_first = self.varies(sweep, 10, Feature::ExitInside).then(|| self.one_in(2));
        if exits_first == Some(true) {
            self.exit_unless(plan, counter, accumulators[0]);
        }
        let (position, next_position) = self.positions(plan, counter, state[1]);
        let work = |g: &mut Self| {
            let rows =
                sweep.is_paged.then(|| g.gather_rows(sweep, position, sweep.step, sweep.length));
            g.amid_statements(|g| body(g, Cursor { position, rows, tap: plan.tap }, accumulators))
        };
        let mut next = if self.varies(sweep, 8, Feature::HoldsIf) {
            let runs = self.condition_at(plan, counter, accumulators[0]);
            self.update_if(runs, true, accumulators, work)
        } else {
            work(self)
        };
        if exits_first == Some(false) {
            self.exit_unless(plan, counter, next[0]);
        }
        next.insert(0, next_position);
        next
    }

    fn exit_unless(&mut self, plan: Loop, counter: Value, accumulator: Value) {
        let stays = self.condition_at(plan, counter, accumulator);
        let leaves = self.b.unary(UnaryOp::Not, stays);
        self.update_if(leaves, true, &[], |g| g.b.push(Op::Exit, &[], &[]));
    }

    /// Now and then puts any other statement before or after `work`.
    fn amid_statements(&mut self, work: impl FnOnce(&mut Self) -> Values) -> Values {
        let has_room = self.scale == Scale::Small && self.nesting() <= MAX_NESTING;
        let (first, extra) = (self.pool.len(), has_room.then(|| self.rng.u8(..12)));
        if extra == Some(0) {
            self.statement();
        }
        let results = work(self);
        if extra == Some(1) {
            self.statement();
        }
        self.observe_unused(first);
        results
    }

    /// This iteration's position, and the one to carry into the next.
    fn positions(&mut self, plan: Loop, counter: Value, carried: Value) -> (Value, Value) {
        use Feature::{IrregularPosition, LinkedPosition, ReducedPosition, TablePosition};
        let (step, blocks) = (plan.sweep.step as i64, plan.sweep.iterations());
        let iteration = self.with(Div, counter, plan.stride);
        let ways = [IrregularPosition, LinkedPosition, TablePosition, ReducedPosition];
        match self.vary_among(plan.sweep, 3, &ways) {
            None if self.one_in(4) => (carried, self.with(Add, carried, step)),
            None => (self.with(Mul, counter, step / plan.stride), carried),
            Some(IrregularPosition) => {
                let jump = self.with(Mul, iteration, step);
                let jumped = self.b.binary(Add, carried, jump);
                let next = self.with(Add, jumped, step);
                (carried, self.with(Rem, next, blocks.max(1) as i64 * step))
            }
            Some(LinkedPosition) => {
                let block = self.with(Div, carried, step);
                let next = self.look_up_below(blocks, block, blocks);
                (carried, self.with(Mul, next, step))
            }
            Some(TablePosition) if self.one_in(3) => {
                // The compiler cannot know that these are aligned, and some are not.
                let unit = self.pick(&[1, step]);
                let entry =
                    |rng: &mut fastrand::Rng| rng.i64(0..blocks as i64 * step) / unit * unit;
                (self.look_up(blocks, iteration, entry), carried)
            }
            Some(way) => {
                let block = match way {
                    TablePosition => self.look_up_below(blocks, iteration, blocks),
                    _ => self.reduced_block(iteration, blocks),
                };
                (self.with(Mul, block, step), carried)
            }
        }
    }
}
