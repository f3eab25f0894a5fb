//! How each value responds if a maximum is moved by some δ: not at all, by a multiple of δ, or by a factor
//! that is exponential in δ. In a loop there are two such moves, of the old maximum and of the new one.

use crate::gradient::analysis::{is_view, moved_axis};
use crate::gradient::prune::is_write;
use crate::*;
use std::f64::consts::LN_2;

/// Constants such as `log2(e)` and `ln(2)` are rounded, so their product is this close to 1.
const TOLERANCE: f64 = 1e-6;

/// A multiple of the two moves.
#[derive(Clone, Debug)]
pub(super) struct Rate {
    pub of: [f64; 2],
    /// Scalars of the outermost region, by which it is also multiplied.
    pub factors: Vec<Value>,
    /// Where each long axis of the maximum is in this value.
    pub axes: Vec<usize>,
}

impl Rate {
    pub fn of(kernel: &Kernel, top: Value, of: [f64; 2]) -> Rate {
        let shape = kernel.shape(top);
        Rate {
            of,
            factors: Vec::new(),
            axes: (0..shape.len()).filter(|&it| shape[it] > 1).collect(),
        }
    }

    fn times(&self, by: f64) -> Rate {
        Rate { of: self.of.map(|it| it * by), ..self.clone() }
    }

    fn plus(&self, other: &Rate) -> Option<Rate> {
        let sum = |a: f64, b: f64| if (a + b).abs() <= TOLERANCE * a.abs() { 0.0 } else { a + b };
        let of = [0, 1].map(|at| sum(self.of[at], other.of[at]));
        ((&self.factors, &self.axes) == (&other.factors, &other.axes))
            .then(|| Rate { of, ..self.clone() })
    }
}

impl PartialEq for Rate {
    fn eq(&self, other: &Rate) -> bool {
        self.plus(&other.times(-1.0)).is_some_and(|rest| rest.of == [0.0; 2])
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Response {
    #[default]
    Steady,
    /// Steady, and any factor leaves it as it is too.
    Zero,
    /// A steady test for a row in which everything is masked.
    Guard,
    Shifted(Rate),
    /// By `exp(rate)`.
    Scaled(Rate),
    Unknown,
}

use Response::*;

impl Response {
    pub fn is_steady(&self) -> bool {
        matches!(self, Steady | Zero | Guard)
    }

    fn map(&self, change: impl FnOnce(&Rate) -> Option<Rate>) -> Response {
        match self {
            Shifted(rate) => Response::from(change(rate), Shifted),
            Scaled(rate) => Response::from(change(rate), Scaled),
            other => other.clone(),
        }
    }

    fn from(rate: Option<Rate>, kind: fn(Rate) -> Response) -> Response {
        rate.map_or(Unknown, |rate| if rate.of == [0.0; 2] { Steady } else { kind(rate) })
    }

    /// That of a value which is one of two, or their sum if they are scaled.
    fn or(&self, other: &Response) -> Response {
        match (self, other) {
            (Zero, Scaled(_)) => other.clone(),
            (Scaled(_), Zero) => self.clone(),
            _ if self == other => self.clone(),
            _ if self.is_steady() && other.is_steady() => Steady,
            _ => Unknown,
        }
    }
}

/// A loop whose sums are relative to a running maximum.
pub(super) struct Online {
    pub id: InstId,
    /// The position of the maximum among the carried values.
    pub top: usize,
    /// The maximum after one iteration.
    pub next: Value,
    /// For each carried value that is scaled by the maximum, how.
    pub sums: Vec<Option<Rate>>,
}

pub(super) struct Probe<'a> {
    pub kernel: &'a Kernel,
    /// The outputs that have gradients.
    pub seeded: &'a [TensorId],
    /// The later loops whose own maxima are known not to matter.
    pub known: &'a [Online],
    /// The new maximum of the loop that is being probed.
    pub next: Option<Value>,
    pub responses: Table<Value, Response>,
    /// Whether one of those outputs responds.
    pub is_seen: bool,
}

impl Probe<'_> {
    pub fn of(&self, value: Value) -> Response {
        match self.number(value) {
            Some(0.0) => Zero,
            _ => self.responses[value].clone(),
        }
    }

    fn number(&self, value: Value) -> Option<f64> {
        self.kernel.constant(value)?.as_float()
    }

    pub fn run(&mut self, insts: &[InstId]) {
        for &id in insts {
            let inst = &self.kernel.insts[id];
            let is_steady = |values: &[Value]| values.iter().all(|&it| self.of(it).is_steady());
            let results = match inst.op {
                _ if self.next.is_some_and(|next| inst.results[..] == [next]) => {
                    vec![Shifted(Rate::of(self.kernel, inst.results[0], [0.0, 1.0]))]
                }
                Op::If if is_steady(&inst.args) => self.branch(inst),
                Op::For if is_steady(&inst.args[..3]) => self.repeat(id, inst),
                _ if is_steady(&crate::uses::inputs(self.kernel, inst)) => {
                    vec![self.steady(inst); inst.results.len()]
                }
                _ => {
                    let is_seeded = |it: &Inst| {
                        is_write(it) && it.op.tensor().is_some_and(|it| self.seeded.contains(&it))
                    };
                    let mut is_seen = is_seeded(inst);
                    for &region in &inst.regions {
                        self.kernel.walk(region, &mut |_, inner| is_seen |= is_seeded(inner));
                    }
                    self.is_seen |= is_seen;
                    vec![self.moved(inst); inst.results.len()]
                }
            };
            inst.results.iter().zip(results).for_each(|(&value, it)| self.responses[value] = it);
        }
    }

    fn steady(&self, inst: &Inst) -> Response {
        let of = |at: usize| self.of(inst.args[at]);
        match inst.op {
            Op::Unary(UnaryOp::Not) if of(0) == Guard => Guard,
            _ if is_view(self.kernel, inst) => of(0),
            _ => Steady,
        }
    }

    fn yields(&mut self, region: RegionId) -> Vec<Response> {
        let region = &self.kernel.regions[region];
        self.run(&region.insts);
        region.yields.iter().map(|&value| self.of(value)).collect()
    }

    fn branch(&mut self, inst: &Inst) -> Vec<Response> {
        let arms = [0, 1].map(|arm| self.yields(inst.regions[arm]));
        let mut updates = [false; 2];
        for (arm, &region) in inst.regions.iter().enumerate() {
            self.kernel.walk(region, &mut |_, it| {
                updates[arm] |= self.next.is_some_and(|next| it.results.contains(&next))
            });
        }
        // Where the arm that updates the maximum does not run, the new one is the old one.
        let as_old = |it: &Response| {
            it.map(|rate| Some(Rate { of: [rate.of[0] + rate.of[1], 0.0], ..rate.clone() }))
        };
        let join = |slot: usize| match updates.iter().position(|&it| it) {
            Some(arm) if as_old(&arms[arm][slot]) == arms[1 - arm][slot] => arms[arm][slot].clone(),
            _ => arms[0][slot].or(&arms[1][slot]),
        };
        (0..inst.results.len()).map(join).collect()
    }

    fn repeat(&mut self, id: InstId, inst: &Inst) -> Vec<Response> {
        let (kernel, body) = (self.kernel, inst.regions[0]);
        let mut carried = Vec::from_iter(inst.args[3..].iter().map(|&it| self.of(it)));
        if let Some(online) = self.known.iter().find(|it| it.id == id)
            && let Shifted(moved) = carried[online.top].clone()
            && moved == Rate::of(kernel, inst.args[3 + online.top], moved.of)
        {
            // It goes on from sums that are relative to the maximum that it starts with.
            let fits = |(slot, sum): (usize, &Option<Rate>)| match sum {
                Some(rate) => {
                    carried[slot]
                        == Scaled(Rate { of: moved.of.map(|it| it * rate.of[0]), ..rate.clone() })
                }
                None => true,
            };
            if online.sums.iter().enumerate().all(fits) {
                let relative =
                    (0..carried.len()).filter(|&it| it == online.top || online.sums[it].is_some());
                relative.collect::<Vec<_>>().into_iter().for_each(|slot| carried[slot] = Steady);
            }
        }
        loop {
            let params = &kernel.regions[body].params[1..];
            params.iter().zip(&carried).for_each(|(&param, it)| self.responses[param] = it.clone());
            let joined = Vec::from_iter(
                self.yields(body).iter().zip(&carried).map(|(next, it)| it.or(next)),
            );
            if joined == carried {
                return carried;
            }
            carried = joined;
        }
    }

    /// The response of an instruction of which some operand moves.
    fn moved(&self, inst: &Inst) -> Response {
        use BinaryOp::{Add, Div, Mul, Sub};
        let (kernel, args) = (self.kernel, &inst.args);
        let of = |at: usize| self.of(args[at]);
        let across = |it: Response, axis: usize| {
            it.map(|rate| Some(rate.clone()).filter(|it| !it.axes.contains(&axis)))
        };
        match inst.op {
            _ if args.is_empty() => Unknown,
            _ if is_view(kernel, inst) => of(0).map(|rate| {
                Some(Rate {
                    axes: rate.axes.iter().map(|&it| moved_axis(kernel, inst, it)).collect(),
                    ..rate.clone()
                })
            }),
            Op::Cast(to) if to.is_float() => of(0),
            Op::Gradient(GradientOp::Through) => of(0),
            Op::Unary(UnaryOp::Neg) => negated(of(0)),
            Op::Binary(Add) => sum(of(0), of(1)),
            Op::Binary(Sub) => sum(of(0), negated(of(1))),
            Op::Binary(Mul) => self.product(args[0], args[1]),
            Op::Fma => sum(self.product(args[0], args[1]), of(2)),
            Op::Binary(Div) | Op::Math { op: MathOp::Div, .. } => {
                match (of(0), of(1), self.number(args[1])) {
                    (Shifted(rate), _, Some(divisor)) if divisor.is_normal() => {
                        Shifted(rate.times(1.0 / divisor))
                    }
                    (a, Scaled(rate), _) => scaled(a, Scaled(rate.times(-1.0))),
                    (a, b, _) => scaled(a, b),
                }
            }
            Op::Math { op, .. } => match (op, of(0)) {
                (MathOp::Exp, Shifted(rate)) => Scaled(rate),
                (MathOp::Exp2, Shifted(rate)) => Scaled(rate.times(LN_2)),
                (MathOp::Ln, Scaled(rate)) => Shifted(rate),
                (MathOp::Log2, Scaled(rate)) => Shifted(rate.times(1.0 / LN_2)),
                _ => Unknown,
            },
            Op::Compare(_) => match (of(0), self.number(args[1])) {
                (Shifted(_), Some(f64::NEG_INFINITY)) | (Scaled(_), Some(0.0)) => Guard,
                _ => Unknown,
            },
            Op::Select if of(0).is_steady() => {
                let is_hidden = |at: usize| match (of(3 - at), self.number(args[at])) {
                    (Shifted(_), Some(number)) if number.is_infinite() => true,
                    (_, number) => of(0) == Guard && number.is_some(),
                };
                [1, 2]
                    .into_iter()
                    .find(|&at| is_hidden(at))
                    .map_or_else(|| of(1).or(&of(2)), |at| of(3 - at))
            }
            Op::Reduce { axis, .. } if kernel.binary_region(inst.regions[0]) == Some(Add) => {
                scaled(across(of(0), axis), Steady)
            }
            Op::Dot(_) => {
                let rank = kernel.shape(args[0]).len();
                sum(scaled(across(of(0), rank - 1), across(of(1), rank - 2)), of(2))
            }
            Op::Slice { axis, .. } => across(of(0), axis),
            _ => Unknown,
        }
    }

    fn product(&self, a: Value, b: Value) -> Response {
        let is_outermost = |value: Value| {
            let id = self.kernel.def_id(value);
            self.kernel.ty(value).is_scalar()
                && id.is_some_and(|id| self.kernel.regions[Kernel::BODY].insts.contains(&id))
        };
        for (shifted, by) in [(a, b), (b, a)] {
            match (self.of(shifted), self.number(by)) {
                (Shifted(rate), Some(by)) if by.is_normal() => return Shifted(rate.times(by)),
                (Shifted(mut rate), None) if self.of(by).is_steady() && is_outermost(by) => {
                    rate.factors.push(by);
                    rate.factors.sort();
                    return Shifted(rate);
                }
                _ => {}
            }
        }
        scaled(self.of(a), self.of(b))
    }
}

fn negated(x: Response) -> Response {
    if let Shifted(rate) = x { Shifted(rate.times(-1.0)) } else { x }
}

fn sum(a: Response, b: Response) -> Response {
    match (&a, &b) {
        (Shifted(a), Shifted(b)) => Response::from(a.plus(b), Shifted),
        (Shifted(_), _) if b.is_steady() => a,
        (_, Shifted(_)) if a.is_steady() => b,
        _ => a.or(&b),
    }
}

/// That of a product.
fn scaled(a: Response, b: Response) -> Response {
    match (&a, &b) {
        (Zero, Scaled(_)) | (Scaled(_), Zero) => Zero,
        (Scaled(a), Scaled(b)) => Response::from(a.plus(b), Scaled),
        (Scaled(_), _) if b.is_steady() => a,
        (_, Scaled(_)) if a.is_steady() => b,
        _ if a.is_steady() && b.is_steady() => Steady,
        _ => Unknown,
    }
}
