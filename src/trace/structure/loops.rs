//! Loops. A counted loop that no jump leaves is a `For`; any other is a `While`.

use super::{Flow, Held, Slot, Structurer};
use crate::trace::event::{Event, Label};
use std::collections::BTreeSet;
use std::ops::Range;
use tile_ir::{BinaryOp, CompareOp, ElemType, Op, Result, Type, Value, Values};

/// The start, end and step, and the draft's value for the counter.
type Counted = ([Value; 3], Value);

impl Structurer<'_> {
    pub(super) fn repeat(
        &mut self,
        exit: Label,
        counted: Option<Counted>,
        body: Range<usize>,
    ) -> Result<Flow> {
        let mut slots = BTreeSet::new();
        for event in &self.record.events[body.clone()] {
            match event {
                Event::Set(writes) => slots.extend(writes.iter().map(|&(var, _)| Slot::Var(var))),
                Event::Jump(label) => slots.extend([Slot::Flag(*label)]),
                _ => {}
            }
        }
        slots.retain(|&slot| self.is_read_after(slot, body.end));
        let is_left = slots.iter().any(|slot| matches!(slot, Slot::Flag(_)));
        slots.remove(&Slot::Flag(exit));
        let slots = Vec::from_iter(slots);
        let initial = self.snapshot(&slots);
        let (results, mut flow) = match counted {
            Some(counted) if !is_left => self.whole_count(counted, &slots, &initial, body)?,
            Some(counted) => self.broken_count(counted, &slots, &initial, body)?,
            None => self.until_jump(None, &slots, &initial, body)?,
        };
        slots.iter().zip(results).for_each(|(&slot, value)| self.set(slot, Held::Value(value)));
        flow.falls = counted.is_some();
        Ok(flow.past(exit))
    }

    fn snapshot(&mut self, slots: &[Slot]) -> Values {
        slots.iter().map(|&slot| self.materialise(slot, self.get(slot))).collect()
    }

    /// Opens a loop's region and builds its body. Gives the counter, if it has one.
    fn iteration(
        &mut self,
        counter: Option<Value>,
        slots: &[Slot],
        body: Range<usize>,
    ) -> Result<(Values, Flow)> {
        let index = counter.map(|_| Type::scalar(ElemType::I64));
        let types: Vec<Type> = index.into_iter().chain(slots.iter().map(|&s| self.ty(s))).collect();
        let (params, loc) = (self.open(&types)?, self.b.loc);
        let (own, carried) = params.split_at(params.len() - slots.len());
        self.bind(counter.as_slice(), own);
        for (&slot, &param) in slots.iter().zip(carried) {
            // No flag is raised when an iteration starts.
            if let Slot::Var(_) = slot {
                self.set(slot, Held::Value(param));
            }
        }
        let flow = self.stretch(body)?;
        self.b.loc = loc;
        Ok((own.into(), flow))
    }

    fn whole_count(
        &mut self,
        (bounds, counter): Counted,
        slots: &[Slot],
        initial: &[Value],
        body: Range<usize>,
    ) -> Result<(Values, Flow)> {
        let mark = self.undo.len();
        let (_, flow) = self.iteration(Some(counter), slots, body)?;
        let yields = self.snapshot(slots);
        let region = self.b.close(&yields);
        self.rewind(mark);
        Ok((self.b.push(Op::For, &[&bounds, initial].concat(), &[region]), flow))
    }

    /// A `While` runs at least once, so it goes under a test for an empty range.
    fn broken_count(
        &mut self,
        counted: Counted,
        slots: &[Slot],
        initial: &[Value],
        body: Range<usize>,
    ) -> Result<(Values, Flow)> {
        let ([start, end, step], zero) = (counted.0, self.b.index(0));
        let has_room = self.b.compare(CompareOp::Lt, start, end);
        let advances = self.b.compare(CompareOp::Gt, step, zero);
        let runs = self.b.binary(BinaryOp::And, has_room, advances);
        self.open(&[])?;
        let (results, flow) = self.until_jump(Some(counted), slots, initial, body)?;
        let taken = self.b.close(&results);
        let skipped = self.b.region(&[], |_, _| initial.into());
        Ok((self.b.push(Op::If, &[runs], &[taken, skipped]), flow))
    }

    fn until_jump(
        &mut self,
        counted: Option<Counted>,
        slots: &[Slot],
        initial: &[Value],
        body: Range<usize>,
    ) -> Result<(Values, Flow)> {
        let mark = self.undo.len();
        let (counter, flow) = self.iteration(counted.map(|(_, counter)| counter), slots, body)?;
        let mut head = match self.jumped(&flow.escapes) {
            Held::Known(jumped) => vec![self.b.int(ElemType::Bool, (!jumped).into())],
            Held::Value(jumped) => vec![self.not(jumped)],
        };
        let mut first = Vec::new();
        if let Some(([start, end, step], _)) = counted {
            // Without a sign the distance to the end always fits, so the counter never wraps.
            let left = self.b.binary(BinaryOp::Sub, end, counter[0]);
            let [left, stride] = [left, step].map(|value| self.b.cast(value, ElemType::U64));
            let has_room = self.b.compare(CompareOp::Gt, left, stride);
            head[0] = self.b.binary(BinaryOp::And, head[0], has_room);
            head.push(self.b.binary(BinaryOp::Add, counter[0], step));
            first.push(start);
        }
        let yields = self.snapshot(slots);
        let region = self.b.close(&[&head, &yields[..]].concat());
        self.rewind(mark);
        let results = self.b.push(Op::While, &[&first, initial].concat(), &[region]);
        Ok((results.get(first.len()..).unwrap_or_default().into(), flow))
    }
}
