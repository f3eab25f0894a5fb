//! Turns a trace's blocks, jumps and variables into structured SSA.
//!
//! Requires a [`Record`] whose constructs nest and whose values are used only where they are visible.
//!
//! A variable becomes a result of each construct that sets it and ends before it is read. A jump
//! raises its label's *flag*, and what it skips is put under a branch on that flag. Flags are
//! constants until a run-time branch disagrees about them, so code without run-time jumps has none.
//! The time is the trace's length times its depth, which is limited.

mod loops;

use super::event::{Construct, Event, Label, Record, Var};
use super::{MAX_NESTING, too_deep};
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use tile_ir::{
    Arena, BinaryOp, Builder, ElemType, Id, InstId, Kernel, Loc, Op, Result, Table, Type, UnaryOp,
    Value, Values,
};

/// Something that changes along a path.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Slot {
    Var(Var),
    /// Whether the path has jumped to this label.
    Flag(Label),
}

/// What a slot holds. A flag starts as `Known(false)`, and so does a variable that is not set.
#[derive(Clone, Copy, PartialEq)]
enum Held {
    Known(bool),
    Value(Value),
}

/// How the paths through some code end.
#[derive(Default)]
struct Flow {
    /// Whether one reaches the end.
    falls: bool,
    /// The labels beyond the end that others jump to.
    escapes: Vec<Label>,
}

impl Flow {
    fn merge(mut self, other: Flow) -> Flow {
        self.falls |= other.falls;
        self.escapes.extend(other.escapes);
        self.escapes.sort();
        self.escapes.dedup();
        self
    }

    /// The flow after the end that a label names.
    fn past(mut self, label: Label) -> Flow {
        self.falls |= self.escapes.contains(&label);
        self.escapes.retain(|&other| other != label);
        self
    }
}

/// Stretches of events that run one after another, the next one last.
type Work = Vec<Range<usize>>;

struct Structurer<'a> {
    draft: &'a Kernel,
    record: &'a Record,
    b: Builder,
    values: Table<Value, Option<Value>>,
    /// For an `Open`, the position of its `Else`, if any, and of its `End`.
    ends: HashMap<usize, (usize, usize)>,
    /// The position after which nothing reads a slot.
    last_read: HashMap<Slot, usize>,
    held: HashMap<Slot, Held>,
    /// Each change of a slot, with what it held before.
    undo: Vec<(Slot, Held)>,
    /// What the whole program shares is read once, outside every region.
    inputs: HashMap<Op, Value>,
}

pub(super) fn structure(draft: &Kernel, record: &Record) -> Result<Kernel> {
    let kernel = Kernel {
        grid: draft.grid,
        limits: draft.limits.clone(),
        fast_math: draft.fast_math,
        files: Arena::clone(&draft.files),
        ..Kernel::new(draft.signature.clone())
    };
    let mut structurer = Structurer {
        draft,
        record,
        b: Builder::new(kernel),
        values: Table::default(),
        ends: HashMap::new(),
        last_read: HashMap::new(),
        held: HashMap::new(),
        undo: Vec::new(),
        inputs: HashMap::new(),
    };
    structurer.survey();
    structurer.stretch(0..record.events.len())?;
    structurer.b.finish("structure")
}

impl Structurer<'_> {
    fn survey(&mut self) {
        let mut open = Vec::new();
        for (position, event) in self.record.events.iter().enumerate() {
            match event {
                Event::Get(reads) => {
                    self.last_read.extend(reads.iter().map(|&(_, var)| (Slot::Var(var), position)));
                }
                Event::Open(construct, _) => open.push((position, construct, position)),
                Event::Else => open.last_mut().expect("an `Else` is inside an `If`").2 = position,
                Event::End => {
                    let (start, construct, middle) = open.pop().expect("constructs nest");
                    self.ends.insert(start, (middle, position));
                    match *construct {
                        Construct::Block(label) => {
                            self.last_read.insert(Slot::Flag(label), position)
                        }
                        // A loop reads its flag after its body.
                        Construct::Loop(exit) | Construct::For { exit, .. } => {
                            self.last_read.insert(Slot::Flag(exit), position + 1)
                        }
                        _ => None,
                    };
                }
                _ => {}
            }
        }
    }

    fn is_read_after(&self, slot: Slot, position: usize) -> bool {
        self.last_read.get(&slot).is_some_and(|&read| read > position)
    }

    fn value(&self, old: Value) -> Value {
        self.values[old].expect("the trace checks that values are visible")
    }

    fn all(&self, old: &[Value]) -> Values {
        old.iter().map(|&value| self.value(value)).collect()
    }

    fn bind(&mut self, old: &[Value], new: &[Value]) {
        old.iter().zip(new).for_each(|(&old, &new)| self.values[old] = Some(new));
    }

    fn get(&self, slot: Slot) -> Held {
        self.held.get(&slot).copied().unwrap_or(Held::Known(false))
    }

    fn set(&mut self, slot: Slot, held: Held) {
        self.undo.push((slot, self.get(slot)));
        self.held.insert(slot, held);
    }

    /// Takes back the changes since `mark`, and gives what the changed slots held last.
    fn rewind(&mut self, mark: usize) -> BTreeMap<Slot, Held> {
        let mut changed = BTreeMap::new();
        for (slot, before) in self.undo.split_off(mark).into_iter().rev() {
            changed.entry(slot).or_insert(self.get(slot));
            self.held.insert(slot, before);
        }
        changed
    }

    fn ty(&self, slot: Slot) -> Type {
        match slot {
            Slot::Var(var) => self.record.vars[var].clone(),
            Slot::Flag(_) => Type::scalar(ElemType::Bool),
        }
    }

    fn materialise(&mut self, slot: Slot, held: Held) -> Value {
        match held {
            Held::Value(value) => value,
            Held::Known(true) => self.b.int(ElemType::Bool, 1),
            Held::Known(false) => self.b.zeros(&self.ty(slot)),
        }
    }

    /// Whether the path has jumped to any of these labels.
    fn jumped(&mut self, labels: &[Label]) -> Held {
        let mut any = Held::Known(false);
        for &label in labels {
            any = match (any, self.get(Slot::Flag(label))) {
                (Held::Known(true), _) | (_, Held::Known(true)) => Held::Known(true),
                (Held::Known(false), held) | (held, Held::Known(false)) => held,
                (Held::Value(a), Held::Value(b)) => Held::Value(self.b.binary(BinaryOp::Or, a, b)),
            };
        }
        any
    }

    fn not(&mut self, value: Value) -> Value {
        match self.b.kernel.def(value) {
            Some(inst) if inst.op == Op::Unary(UnaryOp::Not) => inst.args[0],
            _ => self.b.unary(UnaryOp::Not, value),
        }
    }

    fn open(&mut self, params: &[Type]) -> Result<Values> {
        let depth = self.b.open_regions().len();
        if depth > MAX_NESTING {
            return Err(too_deep(depth, self.draft.place(self.b.loc)));
        }
        Ok(self.b.open(params))
    }

    fn stretch(&mut self, events: Range<usize>) -> Result<Flow> {
        self.sequence(Vec::from([events]))
    }

    fn sequence(&mut self, mut work: Work) -> Result<Flow> {
        while let Some(range) = work.last_mut() {
            let Some(position) = range.next() else {
                work.pop();
                continue;
            };
            match &self.record.events[position] {
                Event::Nothing | Event::Else | Event::End => {}
                Event::Inst(id) if self.draft.insts[*id].op == Op::Exit => {
                    self.instruction(*id);
                    return Ok(Flow::default());
                }
                Event::Inst(id) => self.instruction(*id),
                Event::Set(writes) => {
                    for &(var, value) in writes {
                        self.set(Slot::Var(var), Held::Value(self.value(value)));
                    }
                }
                Event::Get(reads) => {
                    for &(value, var) in reads {
                        let slot = Slot::Var(var);
                        self.values[value] = Some(self.materialise(slot, self.get(slot)));
                    }
                }
                Event::Jump(label) => {
                    self.set(Slot::Flag(*label), Held::Known(true));
                    return Ok(Flow { falls: false, escapes: vec![*label] });
                }
                Event::Open(construct, loc) => {
                    range.start = self.ends[&position].1 + 1;
                    let flow = self.construct(position, construct, *loc, &mut work)?;
                    if !flow.falls {
                        return Ok(flow);
                    } else if !flow.escapes.is_empty() {
                        return self.guard(flow, *loc, work);
                    }
                }
            }
        }
        Ok(Flow { falls: true, escapes: Vec::new() })
    }

    fn instruction(&mut self, id: InstId) {
        let inst = &self.draft.insts[id];
        self.b.loc = inst.loc;
        let results = match &inst.op {
            op @ (Op::Param(_) | Op::Extent(_) | Op::ProgramId(_) | Op::NumPrograms(_)) => {
                let read =
                    || self.b.try_push_at(0, op.clone(), &[], &[]).expect("the draft took it")[0];
                Values::from_elem(*self.inputs.entry(op.clone()).or_insert_with(read), 1)
            }
            op => self.b.push(op.clone(), &self.all(&inst.args), &[]),
        };
        self.bind(&inst.results, &results);
    }

    /// Builds the construct that opens at `start`. It may take over the `rest` of the sequence.
    fn construct(
        &mut self,
        start: usize,
        construct: &Construct,
        loc: Loc,
        rest: &mut Work,
    ) -> Result<Flow> {
        let (middle, end) = self.ends[&start];
        let body = start + 1..end;
        self.b.loc = loc;
        match *construct {
            Construct::If { condition, only } => {
                let arms = [start + 1..middle, middle + 1..end];
                let jumps = |arm: &Range<usize>| {
                    self.record.events[arm.clone()].iter().any(|e| matches!(e, Event::Jump(_)))
                };
                // If one arm jumps away, the rest belongs in the other, and needs no guard.
                let host = only.map(|arm| usize::from(!arm)).filter(|host| jumps(&arms[1 - host]));
                let (mut arms, mut end) = (arms.map(|arm| Vec::from([arm])), end);
                if let Some(host) = host {
                    end = rest[0].end;
                    arms[host].splice(0..0, std::mem::take(rest));
                }
                self.branch(self.value(condition), arms, end, false)
            }
            Construct::Block(label) => Ok(self.stretch(body)?.past(label)),
            Construct::For { exit, bounds, counter } => {
                let bounds = bounds.map(|bound| self.value(bound));
                self.repeat(exit, Some((bounds, counter)), body)
            }
            Construct::Loop(exit) => self.repeat(exit, None, body),
            Construct::Closure(id) => self.closure(id.expect("the closure was completed"), body),
        }
    }

    fn closure(&mut self, id: InstId, body: Range<usize>) -> Result<Flow> {
        let inst = &self.draft.insts[id];
        let old = &self.draft.regions[inst.regions[0]];
        let types: Vec<Type> = old.params.iter().map(|&p| self.draft.ty(p).clone()).collect();
        let params = self.open(&types)?;
        self.bind(&old.params, &params);
        let flow = self.stretch(body)?;
        let region = self.b.close(&self.all(&old.yields));
        self.b.loc = inst.loc;
        let results = self.b.push(inst.op.clone(), &self.all(&inst.args), &[region]);
        self.bind(&inst.results, &results);
        Ok(flow)
    }

    /// Builds the `rest` of a sequence for the paths that have not jumped past it.
    fn guard(&mut self, before: Flow, loc: Loc, rest: Work) -> Result<Flow> {
        let is_idle = |position: usize| match &self.record.events[position] {
            Event::Set(writes) => writes.is_empty(),
            Event::Get(_) | Event::Nothing => true,
            _ => false,
        };
        if rest.iter().cloned().flatten().all(is_idle) {
            return Ok(before);
        }
        self.b.loc = loc;
        let jumped = self.jumped(&before.escapes);
        let jumped = self.materialise(Slot::Flag(before.escapes[0]), jumped);
        let (condition, end) = (self.not(jumped), rest[0].end);
        let flow = self.branch(condition, [rest, Vec::new()], end, true)?;
        Ok(flow.merge(Flow { falls: false, ..before }))
    }

    /// An `If` whose arms end at `end`. A guard's second arm is that of the paths that have jumped.
    fn branch(
        &mut self,
        condition: Value,
        arms: [Work; 2],
        end: usize,
        is_guard: bool,
    ) -> Result<Flow> {
        let (loc, mark, first_inner) = (self.b.loc, self.undo.len(), self.b.kernel.values.len());
        let (mut flow, mut regions, mut changes) = (Flow::default(), Vec::new(), Vec::new());
        for arm in arms {
            self.open(&[])?;
            if !(is_guard && arm.is_empty()) {
                flow = flow.merge(self.sequence(arm)?);
            }
            regions.push(self.b.close(&[]));
            changes.push(self.rewind(mark));
        }
        self.b.loc = loc;
        let mut slots: Vec<Slot> = changes.iter().flat_map(BTreeMap::keys).copied().collect();
        slots.sort();
        slots.dedup();
        slots.retain(|&slot| self.is_read_after(slot, end));
        let mut outputs = Vec::new();
        for slot in slots {
            let held = [0, 1].map(|arm| changes[arm].get(&slot).copied());
            let settled = match (slot, held, held.map(|held| held.unwrap_or(self.get(slot)))) {
                // The path through the other arm never reads this.
                (Slot::Var(_), [Some(Held::Value(v)), None] | [None, Some(Held::Value(v))], _)
                    if !is_guard && v.index() < first_inner =>
                {
                    Held::Value(v)
                }
                (_, _, [Held::Known(true), Held::Known(false)]) => Held::Value(condition),
                (_, _, [Held::Known(false), Held::Known(true)]) => Held::Value(self.not(condition)),
                (_, _, [a, b])
                    if a == b && !matches!(a, Held::Value(v) if v.index() >= first_inner) =>
                {
                    a
                }
                (_, _, both) => {
                    for (&region, held) in regions.iter().zip(both) {
                        let value = self.materialise(slot, held);
                        self.b.kernel.regions[region].yields.push(value);
                    }
                    outputs.push(slot);
                    continue;
                }
            };
            self.set(slot, settled);
        }
        let is_empty = regions.iter().all(|&arm| self.b.kernel.regions[arm].insts.is_empty());
        if !(is_empty && outputs.is_empty()) {
            let results = self.b.push(Op::If, &[condition], &regions);
            outputs.iter().zip(results).for_each(|(&slot, v)| self.set(slot, Held::Value(v)));
        }
        Ok(flow)
    }
}
