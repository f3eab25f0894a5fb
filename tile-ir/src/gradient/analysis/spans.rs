//! Finds the tile axes that run along a span of a sweep, and whether the kernel cares where the tiles end.
//!
//! A *span* is `start + arange(B)`, where a grid axis or a loop advances `start` by `B`. An axis that stems
//! from one is labelled with that sweep. The sweep's tiles can be cut smaller if all that the kernel does along
//! those axes is element-wise work and plain sums. Otherwise the sweep is *pinned*.

use super::affine::{Affine, Atom};
use super::nest::{Nest, Sweep, Sweeps};
use super::views::{is_view, moved_axis};
use crate::{AtomicOp, BinaryOp, Inst, InstId, Kernel, Op, RegionId, Table, UnaryOp, Value};
use smallvec::SmallVec;
use std::collections::BTreeSet;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Label {
    /// The value is the same all along the axis.
    #[default]
    Uniform,
    Span(Sweep),
    Fixed,
}

/// Axes of an instruction's operands that have one side.
pub(crate) struct Group {
    /// The position of an operand, and its axis.
    pub members: Vec<(usize, usize)>,
    fate: Fate,
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    /// Each position goes to the same one on this axis of the results.
    Kept(usize),
    Summed,
    Mixed,
}

/// The groups of any instruction but a branch or a loop.
pub(crate) fn groups(kernel: &Kernel, inst: &Inst) -> Vec<Group> {
    let group = |members: &[(usize, usize)], fate| {
        let is_long = |&&(arg, axis): &&(usize, usize)| {
            kernel.shape(inst.args[arg]).get(axis).is_some_and(|&side| side > 1)
        };
        Group { members: members.iter().filter(is_long).copied().collect(), fate }
    };
    let rank = inst.args.iter().map(|&arg| kernel.shape(arg).len()).max().unwrap_or(0);
    let across = |fate: &dyn Fn(usize) -> Fate| {
        let members = |axis| Vec::from_iter((0..inst.args.len()).map(|arg| (arg, axis)));
        Vec::from_iter((0..rank).map(|axis| group(&members(axis), fate(axis))))
    };
    let but = |along, fate| across(&|axis| if axis == along { fate } else { Fate::Kept(axis) });
    match inst.op {
        _ if is_view(kernel, inst) => {
            let long = (0..rank).filter(|&axis| kernel.shape(inst.args[0])[axis] > 1);
            long.map(|axis| group(&[(0, axis)], Fate::Kept(moved_axis(kernel, inst, axis))))
                .collect()
        }
        Op::Dot(_) => {
            let (m, n) = (rank - 2, rank - 1);
            let mut groups = across(&Fate::Kept);
            groups.truncate(m);
            groups.push(group(&[(0, m), (2, m)], Fate::Kept(m)));
            groups.push(group(&[(1, n), (2, n)], Fate::Kept(n)));
            groups.push(group(&[(0, n), (1, m)], Fate::Summed));
            groups
        }
        Op::Reduce { axis, .. } if is_sum(kernel, inst) => but(axis, Fate::Summed),
        Op::Reduce { axis, .. }
        | Op::Scan { axis, .. }
        | Op::Slice { axis, .. }
        | Op::Concat { axis }
        | Op::Gather { axis }
        | Op::Scatter { axis, .. } => but(axis, Fate::Mixed),
        Op::Gradient(_) => (0..rank).map(|axis| group(&[(0, axis)], Fate::Kept(axis))).collect(),
        _ if inst.op.is_elementwise() || inst.op.is_access() => across(&Fate::Kept),
        _ => across(&|_| Fate::Mixed),
    }
}

fn is_sum(kernel: &Kernel, inst: &Inst) -> bool {
    matches!(inst.op, Op::Reduce { .. })
        && kernel.binary_region(inst.regions[0]) == Some(BinaryOp::Add)
}

#[derive(Clone, Default, PartialEq)]
struct Facts {
    /// Those that it lacks are `Uniform`.
    labels: SmallVec<[Label; 3]>,
    /// The sweeps on whose spans it depends.
    spanned: Sweeps,
    /// Those on whose program id or counter it depends in any other way.
    direct: Sweeps,
    /// Those over whose tile it is a sum, so that smaller tiles would each give a share of it.
    partial: Sweeps,
    /// The loops whose running sum it includes.
    running: Sweeps,
}

pub(crate) struct Spans<'a> {
    nest: &'a Nest<'a>,
    facts: Table<Value, Facts>,
    pinned: BTreeSet<Sweep>,
    /// The sweeps along which something is summed, or whose place matters apart from their spans.
    bounded: BTreeSet<Sweep>,
    /// Those around the current instruction.
    open: Vec<Sweep>,
    has_changed: bool,
}

impl<'a> Spans<'a> {
    pub fn of(nest: &'a Nest<'a>) -> Spans<'a> {
        let mut spans = Spans {
            nest,
            facts: Table::default(),
            pinned: BTreeSet::new(),
            bounded: BTreeSet::new(),
            open: nest.grid(),
            has_changed: true,
        };
        // What a loop carries is known only after its body, so only the last pass's findings count.
        while std::mem::take(&mut spans.has_changed) {
            spans.pinned.clear();
            spans.region(Kernel::BODY);
        }
        spans
    }

    pub fn label(&self, value: Value, axis: usize) -> Label {
        self.facts[value].labels.get(axis).copied().unwrap_or_default()
    }

    /// Whether the result is the same, but for rounding, if each tile of a sweep is cut into equal parts.
    pub fn may_cut(&self, sweep: Sweep) -> bool {
        !self.pinned.contains(&sweep)
    }

    /// Whether each position of a sweep is computed by itself.
    pub fn is_parallel(&self, sweep: Sweep) -> bool {
        self.may_cut(sweep) && !self.bounded.contains(&sweep)
    }

    /// The sweep whose span an instruction makes, the axis of that, and what it adds to each position.
    pub fn span(&self, inst: &Inst) -> Option<(Sweep, usize, Affine)> {
        let (nest, Op::Binary(BinaryOp::Add), &[a, b]) = (self.nest, &inst.op, &inst.args[..])
        else {
            return None;
        };
        let (start, lanes) = if nest.kernel.ty(a).count() == 1 { (a, b) } else { (b, a) };
        let [(lane @ Atom::Lane { axis, len }, 1)] = nest.form(lanes).terms[..] else {
            return None;
        };
        if nest.kernel.ty(start).count() > 1 || nest.kernel.ty(inst.results[0]).count() != len {
            return None;
        }
        let form = nest.form(inst.results[0]).plus(&Affine::of(lane), -1);
        form.terms.iter().rev().find_map(|&(atom, _)| {
            let sweep = match atom {
                Atom::Program(axis) => Sweep::Grid(axis),
                Atom::Counter(id) => Sweep::Loop(id),
                _ => return None,
            };
            let rest = form.plus(&nest.start(sweep)?, -1);
            let is_fixed = rest.terms.iter().all(|term| nest.movers(term.0) & nest.bit(sweep) == 0);
            (is_fixed && nest.tile(sweep) == Some(len)).then_some((sweep, axis, rest))
        })
    }

    fn among(&self, bits: Sweeps) -> Vec<Sweep> {
        self.open.iter().copied().filter(|&sweep| self.nest.bit(sweep) & bits != 0).collect()
    }

    fn pin(&mut self, bits: Sweeps) {
        self.pinned.extend(self.among(bits));
    }

    fn meet(&mut self, a: Label, b: Label) -> Label {
        match (a, b) {
            (Label::Uniform, other) | (other, Label::Uniform) => other,
            _ if a == b => a,
            _ => {
                [a, b].into_iter().for_each(|label| self.mix(label));
                Label::Fixed
            }
        }
    }

    fn mix(&mut self, label: Label) {
        if let Label::Span(sweep) = label {
            self.pinned.insert(sweep);
        }
    }

    /// Adds to what is known of a value.
    fn learn(&mut self, value: Value, new: &Facts) {
        let old = self.facts[value].clone();
        let rank = self.nest.kernel.shape(value).len();
        let given = |axis: usize| new.labels.get(axis).copied().unwrap_or_default();
        let facts = Facts {
            labels: (0..rank).map(|axis| self.meet(self.label(value, axis), given(axis))).collect(),
            spanned: old.spanned | new.spanned,
            direct: old.direct | new.direct,
            partial: old.partial | new.partial,
            running: old.running | new.running,
        };
        self.has_changed |= facts != old;
        self.facts[value] = facts;
    }

    fn union(&self, values: &[Value]) -> Facts {
        values.iter().map(|&value| &self.facts[value]).fold(Facts::default(), |all, it| Facts {
            labels: all.labels,
            spanned: all.spanned | it.spanned,
            direct: all.direct | it.direct,
            partial: all.partial | it.partial,
            running: all.running | it.running,
        })
    }

    /// Pins the sweeps in `partial` of which some of these terms is neither a share nor zero.
    fn require_shares(&mut self, terms: &[Value], partial: Sweeps) {
        for &term in terms {
            if self.nest.kernel.constant(term).is_none_or(|it| it.as_float() != Some(0.0)) {
                self.pin(partial & !self.facts[term].partial);
            }
        }
    }

    /// Notes a condition, a bound, or an operand of an effect.
    fn steer(&mut self, values: &[Value]) {
        let facts = self.union(values);
        self.pin(facts.partial);
        self.bounded.extend(self.among(facts.direct));
    }

    fn region(&mut self, region: RegionId) {
        let kernel = self.nest.kernel;
        for &id in &kernel.regions[region].insts {
            let inst = &kernel.insts[id];
            match inst.op {
                Op::If | Op::For | Op::While => self.control(id, inst),
                _ => self.instruction(inst),
            }
        }
    }

    fn control(&mut self, id: InstId, inst: &Inst) {
        let (kernel, count) = (self.nest.kernel, inst.results.len());
        let own = if inst.op == Op::If { 0 } else { self.nest.bit(Sweep::Loop(id)) };
        let (steering, initial) =
            inst.args.split_at(inst.args.len() - if own == 0 { 0 } else { count });
        let mut steering = steering.to_vec();
        self.open.extend((own != 0).then_some(Sweep::Loop(id)));
        for &inner in &inst.regions {
            let region = &kernel.regions[inner];
            if inst.op == Op::For {
                self.learn(region.params[0], &Facts { direct: own, ..Facts::default() });
            }
            let params = &region.params[region.params.len() - initial.len()..];
            for (&param, &first) in params.iter().zip(initial) {
                let facts = self.facts[first].clone();
                self.learn(param, &Facts { running: facts.running | own, ..facts });
            }
            self.region(inner);
            let (condition, yields) = region.yields.split_at(region.yields.len() - count);
            steering.extend(condition);
            for (slot, &next) in yields.iter().enumerate() {
                let mut facts = self.facts[next].clone();
                if let Some(&param) = params.get(slot) {
                    self.learn(param, &facts);
                    self.pin(own & !(facts.partial & facts.running));
                    facts = self.facts[param].clone();
                    self.require_shares(&[initial[slot]], facts.partial);
                }
                self.require_shares(&[next], self.facts[inst.results[slot]].partial);
                let around = self.union(&steering);
                let mut outside = Facts {
                    labels: facts.labels,
                    spanned: (facts.spanned | around.spanned) & !own,
                    direct: (facts.direct | around.direct) & !own,
                    partial: facts.partial & !own,
                    running: facts.running & !own,
                };
                for label in
                    outside.labels.iter_mut().filter(|it| **it == Label::Span(Sweep::Loop(id)))
                {
                    self.mix(std::mem::replace(label, Label::Fixed));
                }
                self.learn(inst.results[slot], &outside);
            }
        }
        self.steer(&steering);
        self.pin(self.union(&steering).spanned);
        self.open.truncate(self.open.len() - usize::from(own != 0));
    }

    fn instruction(&mut self, inst: &Inst) {
        let (nest, kernel) = (self.nest, self.nest.kernel);
        let inputs = crate::uses::inputs(kernel, inst);
        let mut facts = self.union(&inputs);
        // A closure takes what it captures whole.
        self.pin(self.union(&inputs[inst.args.len()..]).partial);
        facts.labels.resize(crate::MAX_RANK, Label::Uniform);
        let mut summed = 0;
        for Group { members, fate } in groups(kernel, inst) {
            let labels =
                Vec::from_iter(members.iter().map(|&(arg, axis)| self.label(inst.args[arg], axis)));
            match (fate, labels.into_iter().fold(Label::Uniform, |a, b| self.meet(a, b))) {
                (Fate::Kept(axis), label) => facts.labels[axis] = label,
                (Fate::Summed, Label::Span(sweep)) => summed = nest.bit(sweep),
                (_, label) => self.mix(label),
            }
        }
        let side =
            |axis: usize| inst.results.first().and_then(|&it| kernel.shape(it).get(axis).copied());
        let mixed = match inst.op {
            Op::Arange(_) => 0..1,
            Op::Scan { axis, .. } | Op::Slice { axis, .. } | Op::Concat { axis } => axis..axis + 1,
            Op::Gather { axis } | Op::Scatter { axis, .. } => axis..axis + 1,
            Op::Reshape(_) if is_view(kernel, inst) => 0..0,
            Op::Reshape(_) | Op::Tickets | Op::Dequantize | Op::ForEach => 0..crate::MAX_RANK,
            _ => 0..0,
        };
        mixed
            .filter(|&axis| side(axis) > Some(1))
            .for_each(|axis| facts.labels[axis] = Label::Fixed);
        if let Some((sweep, axis, _)) = self.span(inst) {
            facts.labels[axis] = Label::Span(sweep);
            facts.spanned |= nest.bit(sweep);
            facts.direct &= !nest.bit(sweep);
        } else if let Op::ProgramId(axis) = inst.op {
            facts.direct = nest.bit(Sweep::Grid(axis));
        }
        self.bounded.extend(self.among(summed));
        match kernel.access(inst) {
            _ if inst.op == Op::ForEach => self.pin(Sweeps::MAX),
            Some(access) if inst.op.has_effect() => self.effect(inst, access.indices.len()),
            _ => self.require_linear(inst, summed),
        }
        facts.partial |= summed;
        inst.results.iter().for_each(|&result| self.learn(result, &facts));
    }

    /// Shares may only be added, and scaled by what is the same for each. A running sum may only be added to.
    fn require_linear(&mut self, inst: &Inst, summed: Sweeps) {
        use BinaryOp::{Add, Div, Mul, Sub};
        let (kernel, all) = (self.nest.kernel, self.union(&inst.args));
        let of = |at: usize| self.facts[inst.args[at]].clone();
        let scaled = |x: Facts, by: Facts| by.partial | x.partial & by.spanned;
        let broken = match inst.op {
            Op::Binary(op @ (Add | Sub)) => {
                let twice = of(1).running & if op == Add { of(0).running } else { Sweeps::MAX };
                self.require_shares(&inst.args, all.partial);
                twice
            }
            Op::Dot(_) => {
                let operands = self.union(&inst.args[..2]);
                let broken = operands.partial | operands.running | of(2).partial & !summed;
                self.require_shares(&inst.args[2..], summed);
                broken
            }
            Op::Select => {
                let condition = of(0);
                self.require_shares(&inst.args[1..], all.partial);
                condition.partial | all.partial & condition.spanned | all.running
            }
            Op::Binary(Mul) if of(0).partial == 0 => scaled(of(1), of(0)) | all.running,
            Op::Binary(Mul | Div) => scaled(of(0), of(1)) | all.running,
            Op::Unary(UnaryOp::Neg) => all.running,
            Op::Cast(to) if to.is_float() => all.running,
            _ if is_view(kernel, inst) || is_sum(kernel, inst) => all.running,
            _ => all.partial | all.running,
        };
        self.pin(broken);
    }

    /// Each sweep must either place the elements by its span, or give shares that are added up.
    fn effect(&mut self, inst: &Inst, rank: usize) {
        let (place, values) = inst.args.split_at(rank + 1);
        let (value, adds) =
            (self.union(values), matches!(inst.op, Op::Atomic { op: AtomicOp::Add, .. }));
        self.steer(place);
        self.bounded.extend(self.among(value.direct));
        let is_along = |sweep| {
            place[..rank].iter().any(|&it| self.facts[it].labels.contains(&Label::Span(sweep)))
        };
        let placed =
            self.nest.bits(&Vec::from_iter(self.open.iter().copied().filter(|&it| is_along(it))));
        let shared = if adds { value.partial & !self.union(place).spanned } else { 0 };
        self.pin(!(placed & !value.partial | shared) | value.running);
    }
}
