//! Random nests of branches, loops and jumps, against a direct evaluation. They drive the joins as a
//! macro's expansion does, since a macro takes no program made at run time.

use crate::bench::*;
use tile::__rt::{Carried, Items, Iterations, Join, exit};
use tile::bounds::{Carries, Compare, Condition, Iterate, RunTime};
use tile::prelude::*;

const VARIABLES: usize = 3;
const INPUTS: usize = 8;

enum Statement {
    /// `v[a] = v[a] * 3 + v[b] + 1`
    Mix(usize, usize),
    Copy(usize, usize),
    /// On whether `v[a] % 4` is under 2.
    If(usize, Vec<Statement>, Vec<Statement>),
    /// Up to three trips. A `loop` counts them itself.
    Repeat(Repeat, usize, Vec<Statement>),
    Block(Vec<Statement>),
    /// To the construct at this depth.
    Break(usize),
    Continue(usize),
    Exit,
}

#[derive(Clone, Copy)]
enum Repeat {
    Counted,
    Unrolled,
    Forever,
}

struct Dice(u64);

impl Dice {
    fn below(&mut self, sides: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % sides
    }

    /// `targets` says which of the constructs around are loops.
    fn body(&mut self, depth: usize, targets: &[bool]) -> Vec<Statement> {
        let mut body = Vec::new();
        for _ in 0..1 + self.below(3) {
            let (a, b) = (self.below(VARIABLES), self.below(VARIABLES));
            let inside = |is_loop| [targets, &[is_loop]].concat();
            body.push(match self.below(if depth < 4 { 10 } else { 3 }) {
                0 | 1 => Statement::Mix(a, b),
                2 => Statement::Copy(a, b),
                3..=6 => {
                    Statement::If(a, self.body(depth + 1, targets), self.body(depth + 1, targets))
                }
                7 => Statement::Block(self.body(depth + 1, &inside(false))),
                _ => {
                    let kind = [Repeat::Counted, Repeat::Unrolled, Repeat::Forever][b];
                    Statement::Repeat(kind, a, self.body(depth + 1, &inside(true)))
                }
            });
        }
        let target = self.below(targets.len().max(1));
        match (self.below(30), targets.get(target)) {
            (0, _) if depth > 1 => body.push(Statement::Exit),
            (1..=5, Some(true)) => body.push(Statement::Continue(target)),
            (1..=10, Some(_)) => body.push(Statement::Break(target)),
            _ => {}
        }
        body
    }
}

fn program(seed: usize) -> Vec<Statement> {
    Dice(seed as u64).body(0, &[])
}

/// Gives the jump that left the body, if any.
fn evaluate<'a>(
    body: &'a [Statement],
    v: &mut [u32; VARIABLES],
    depth: usize,
) -> Option<&'a Statement> {
    for statement in body {
        let (inner, trips) = match statement {
            &Statement::Mix(a, b) => {
                v[a] = v[a].wrapping_mul(3).wrapping_add(v[b]).wrapping_add(1);
                continue;
            }
            &Statement::Copy(a, b) => {
                v[a] = v[b];
                continue;
            }
            Statement::If(a, yes, no) => {
                match evaluate(if v[*a] % 4 < 2 { yes } else { no }, v, depth) {
                    None => continue,
                    jump => return jump,
                }
            }
            Statement::Repeat(Repeat::Unrolled, _, inner) => (inner, 2),
            Statement::Repeat(_, a, inner) => (inner, v[*a] % 4),
            Statement::Block(inner) => (inner, 1),
            jump => return Some(jump),
        };
        for _ in 0..trips {
            match evaluate(inner, v, depth + 1) {
                Some(&Statement::Break(target)) if target == depth => break,
                Some(&Statement::Continue(target)) if target == depth => {}
                None => {}
                jump => return jump,
            }
        }
    }
    None
}

/// The variables, and for each construct around, its join and the trips that a `loop` has left.
struct Tracer {
    v: [Scalar<u32>; VARIABLES],
    joins: Vec<Join<()>>,
    left: Vec<Scalar<u32>>,
}

/// What the construct at a depth carries.
macro_rules! vars {
    ($tracer:expr, $depth:expr) => {
        &mut [Carried("v", &mut $tracer.v), Carried("left", &mut $tracer.left[$depth])]
    };
}

impl Tracer {
    /// Whether tracing reaches the end.
    fn body(&mut self, body: &[Statement]) -> bool {
        body.iter().all(|statement| self.statement(statement))
    }

    fn statement(&mut self, statement: &Statement) -> bool {
        match *statement {
            Statement::Mix(a, b) => self.v[a] = self.v[a] * 3 + self.v[b] + 1,
            Statement::Copy(a, b) => self.v[a] = self.v[b],
            Statement::If(a, ref yes, ref no) => {
                return self.branch(Compare::lt(&(self.v[a] % 4), &2), yes, no);
            }
            Statement::Repeat(kind, a, ref body) => return self.repeat(kind, self.v[a] % 4, body),
            Statement::Block(ref body) => {
                let depth = self.joins.len();
                self.joins.push(Join::block());
                self.left.push(scalar(0));
                if self.body(body) {
                    self.joins[depth].arrive(RunTime.give(()), vars!(self, depth));
                }
                return self.close(depth);
            }
            Statement::Break(depth) => self.joins[depth].jump(RunTime.give(()), vars!(self, depth)),
            Statement::Continue(depth) => self.joins[depth].skip_iteration((), vars!(self, depth)),
            Statement::Exit => exit(()),
        }
        matches!(statement, Statement::Mix(..) | Statement::Copy(..))
    }

    fn branch(&mut self, condition: Scalar<bool>, yes: &[Statement], no: &[Statement]) -> bool {
        let (RunTime, decision) = condition.decide();
        let mut join = Join::branch(decision, &mut [Carried("v", &mut self.v)]);
        for (side, arm) in [(true, yes), (false, no)] {
            if join.enter(side, &mut [Carried("v", &mut self.v)]) && self.body(arm) {
                join.arrive(RunTime.give(()), &mut [Carried("v", &mut self.v)]);
            }
        }
        join.close(&mut [Carried("v", &mut self.v)]).is_some()
    }

    fn repeat(&mut self, kind: Repeat, trips: Scalar<u32>, body: &[Statement]) -> bool {
        let depth = self.joins.len();
        let plan = match kind {
            Repeat::Counted => tile::Steps::range(0, trips, false).plan().1,
            Repeat::Unrolled => [(); 2].plan().1,
            Repeat::Forever => Iterations(RunTime).plan().1,
        };
        self.left.push(trips);
        let join = Join::repeat(plan, vars!(self, depth));
        self.joins.push(join);
        for () in [(); 2].plan().2.items(None) {
            self.joins[depth].open_iteration();
            if let Repeat::Forever = kind {
                self.branch(Compare::lt(&self.left[depth], &1), &[Statement::Break(depth)], &[]);
                self.left[depth] -= 1;
            }
            if self.body(body) {
                self.joins[depth].end_iteration((), vars!(self, depth));
            }
            if !self.joins[depth].close_iteration(vars!(self, depth)) {
                break;
            }
        }
        if !matches!(kind, Repeat::Forever) {
            self.joins[depth].exhaust(vars!(self, depth));
        }
        self.close(depth)
    }

    fn close(&mut self, depth: usize) -> bool {
        let is_reached = self.joins.pop().unwrap().close(vars!(self, depth)).is_some();
        self.left.pop();
        is_reached
    }
}

fn trace(seed: usize, x: &Tensor<u32, Flat>, out: &mut Tensor<u32, Flat>) {
    let at = [0, 1, 2].map(|i| program_id(0) * VARIABLES + i);
    let mut tracer = Tracer { v: at.map(|at| x.load(at)), joins: Vec::new(), left: Vec::new() };
    if tracer.body(&program(seed)) {
        at.into_iter().zip(tracer.v).for_each(|(at, value)| out.store(at, value));
    }
}

#[tile::jit(grid = INPUTS)]
fn nest<const SEED: usize>(x: &[u32], out: &mut [u32]) {
    trace(SEED, x, out);
}

#[test]
fn structured_code_does_what_the_jumps_did() {
    let x = Vec::from_iter(noise(INPUTS * VARIABLES, 1000).into_iter().map(|x| x as u32));
    everywhere(|on| {
        for seed in 0..if on.dev.target().is_some() { 4 } else { 120 } {
            let want = x.chunks(VARIABLES).flat_map(|start| {
                let mut v = start.try_into().unwrap();
                if evaluate(&program(seed), &mut v, 0).is_none() {
                    v
                } else {
                    [sentinel(); VARIABLES]
                }
            });
            let got = on.output(x.len(), |out| on.run(nest(&on.up(&x), out, seed)));
            assert_eq!(got, Vec::from_iter(want), "seed {seed}");
        }
    });
}
