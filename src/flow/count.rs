//! The arithmetic of a counted loop.
//!
//! The device counts in `i64`, up to an end that it leaves out. Mostly that counter can be the item. In
//! `a..=i64::MAX`, or in a range of `u64`, it cannot: such a loop counts its iterations from 0, and
//! computes each item from that number.

use crate::trace::{self, Raw};
use tile_ir::{BinaryOp, CompareOp, ElemType};

/// No loop gets from below this to `i64::MAX` by steps of 1.
const FAR: i128 = 1 << 62;

/// A range with its adaptors. An end that has no sign is marked as a `usize`.
#[derive(Clone, Copy)]
pub(super) struct Count {
    start: Raw,
    end: Raw,
    is_closed: bool,
    /// Whether it runs along an axis, so that the distance between its ends fits `i64`.
    is_axis: bool,
    /// Whether the user wrote an end as a `usize`, which the items then are.
    is_usize: bool,
    until: Option<Raw>,
    step: Raw,
    /// In a reversed loop, the product of the steps that follow `rev`.
    step_back: Option<Raw>,
}

/// A loop as the device runs it.
#[derive(Clone, Copy)]
pub(super) struct Counter {
    /// The counter's start, end and step.
    pub bounds: [Raw; 3],
    item: Item,
    is_usize: bool,
    /// Whether the distance between the bounds fits `i64`.
    is_short: bool,
}

/// How an item follows from the counter.
#[derive(Clone, Copy)]
enum Item {
    Same,
    /// This less the counter.
    Mirrored(Raw),
    /// `first + counter * stride`.
    Scaled {
        first: Raw,
        stride: Raw,
    },
}

fn is_one(step: Raw) -> bool {
    step.known() == Some(1)
}

fn is_near_zero(value: Raw) -> bool {
    let (least, most) = value.interval();
    let floor = if value.is_usize { 0 } else { -FAR };
    floor <= least && most < FAR
}

/// `a < b`, where each has a sign or not.
fn is_below(a: Raw, b: Raw) -> Raw {
    let is_below = a.compare(CompareOp::Lt, b);
    match (a.is_usize, b.is_usize) {
        (false, true) => is_below | a.compare(CompareOp::Lt, a.like(0)),
        (true, false) => is_below & b.compare(CompareOp::Ge, b.like(0)),
        _ => is_below,
    }
}

/// A distance over a step. A long distance fits only without a sign.
fn quotient(distance: Raw, step: Raw, is_short: bool) -> Raw {
    if is_one(step) { distance } else { (distance.marked(!is_short) / step).marked(false) }
}

/// A step for a counter that covers at most `i64::MAX`, where any longer one has the same effect.
fn signed(step: Raw) -> Raw {
    if step.is_usize { step.binary(BinaryOp::Min, step.like(i64::MAX.into())) } else { step }
        .marked(false)
}

impl Count {
    pub fn axis(start: Raw, end: Raw, step: usize) -> Count {
        Count { is_axis: true, step: Raw::index(step), ..Count::range(start, end, false) }
    }

    /// From ends of any integer type.
    pub fn range(start: Raw, end: Raw, is_closed: bool) -> Count {
        let is_usize = start.is_usize || end.is_usize;
        let [start, end] = [start, end].map(Count::bound);
        let step = Raw::index(1);
        Count {
            start,
            end,
            is_closed,
            is_axis: false,
            is_usize,
            until: None,
            step,
            step_back: None,
        }
    }

    /// In an `i64`, which is marked only if it may stand for more than `i64::MAX`.
    fn bound(value: Raw) -> Raw {
        let has_no_sign = value.is_usize || value.elem() == ElemType::U64;
        let bound = value.cast(ElemType::I64);
        bound.marked(has_no_sign && !bound.is_natural())
    }

    pub fn step_by(self, step: Raw) -> Count {
        let step = Count::bound(step);
        if let Some(step @ ..=0) = step.unmarked().known() {
            trace::fail(format!("a loop cannot step by {step}: to count down, write `.rev()`"));
        }
        match self.step_back {
            None => Count { step: self.product(self.step, step), ..self },
            Some(earlier) => Count { step_back: Some(self.product(earlier, step)), ..self },
        }
    }

    /// Two steps as one, which is under 1 if either is. It saturates.
    fn product(self, a: Raw, b: Raw) -> Raw {
        if is_one(a) || is_one(b) {
            return if is_one(a) { b } else { a };
        }
        if self.is_axis && a.is_natural() && !b.is_usize {
            return a * b;
        }
        let [a, b] =
            [a, b].map(|step| step.binary(BinaryOp::Max, step.like(0)).cast(ElemType::U64));
        if a.interval().1.saturating_mul(b.interval().1) <= i64::MAX.into() {
            return (a * b).cast(ElemType::I64);
        }
        a.binary(BinaryOp::MulHigh, b).cast(ElemType::Bool).select(a.like(-1), a * b).to_usize()
    }

    pub fn from(self, start: Raw) -> Count {
        Count { start, ..self.forward("from") }
    }

    pub fn until(self, end: Raw) -> Count {
        let until = self.until.map_or(end, |earlier| earlier.binary(BinaryOp::Min, end));
        Count { until: Some(until), ..self.forward("until") }
    }

    pub fn rev(self) -> Count {
        Count { step_back: Some(Raw::index(1)), ..self.forward("rev") }
    }

    fn forward(self, method: &str) -> Count {
        if self.step_back.is_some() {
            trace::fail(format!("write `.{method}(..)` before `.rev()`, and `.rev()` once"));
        }
        self
    }

    pub fn counter(self) -> Counter {
        let counter = self.signed_end().and_then(|end| self.count_items(end));
        counter.unwrap_or_else(|| self.count_iterations())
    }

    /// An `i64` past the last item, if one can serve.
    fn signed_end(self) -> Option<Raw> {
        let Count { start, end, is_closed, .. } = self;
        let past = |end: Raw| if is_closed { end + end.like(1) } else { end };
        if start.is_usize {
            return None;
        }
        if !end.is_usize && (!is_closed || end.interval().1 < i64::MAX.into()) {
            return Some(past(end));
        }
        let never_gets_far = is_near_zero(start) && is_one(self.step) && self.step_back.is_none();
        never_gets_far.then(|| past(end.binary(BinaryOp::Min, end.like(FAR * 2 - 2)).marked(false)))
    }

    /// With the item, or its mirror image, as the counter. That takes a step that `i64` holds.
    fn count_items(self, end: Raw) -> Option<Counter> {
        let Count { start, step, step_back, is_usize, .. } = self;
        let end = self.until.map_or(end, |until| end.binary(BinaryOp::Min, until));
        let is_short =
            self.is_axis || start.is_natural() || is_near_zero(start) && is_near_zero(end);
        let stride = step_back.map_or(step, |back| self.product(step, back));
        if stride.is_usize && !is_short {
            return None;
        }
        let item = step_back.map_or(Item::Same, |_| {
            let (reach, step) = (end - start - end.like(1), signed(step));
            let reach = if is_one(step) { reach } else { quotient(reach, step, is_short) * step };
            Item::Mirrored(start + start + reach)
        });
        Some(Counter { bounds: [start, end, signed(stride)], item, is_usize, is_short })
    }

    fn count_iterations(self) -> Counter {
        let Count { start, end, step, is_closed, .. } = self;
        let (zero, one) = (start.like(0), start.like(1));
        let mut runs = if is_closed { !is_below(end, start) } else { is_below(start, end) };
        let mut reach = (if is_closed { end - start } else { end - start - one }).marked(true);
        if let Some(until) = self.until {
            runs = runs & is_below(start, until);
            reach = reach.binary(BinaryOp::Min, until - start - one);
        }
        let (mut first, mut stride, mut last_iteration) =
            (start, step, quotient(reach, step, false));
        runs = runs & step.compare(CompareOp::Gt, zero);
        if let Some(step_back) = self.step_back {
            (first, stride) = (start + last_iteration * step, zero - step * step_back);
            last_iteration = quotient(last_iteration, step_back, false);
            runs = runs & step_back.compare(CompareOp::Gt, zero);
        }
        // No loop lives to see 2^63 iterations.
        let iterations =
            last_iteration.marked(true).binary(BinaryOp::Min, one.like(FAR * 2 - 2)) + one;
        Counter {
            bounds: [zero, runs.select(iterations, zero).marked(false), one],
            item: Item::Scaled { first, stride },
            is_usize: self.is_usize || start.is_usize || end.is_usize,
            is_short: true,
        }
    }
}

impl Counter {
    pub fn item(self, counter: Raw) -> Raw {
        let item = match self.item {
            Item::Same => counter,
            Item::Mirrored(mirror) => mirror - counter,
            Item::Scaled { first, stride } => first + counter * stride,
        };
        item.marked(self.is_usize)
    }

    /// How many iterations came before.
    pub fn number(self, counter: Raw) -> Raw {
        let [start, _, step] = self.bounds;
        quotient(counter - start, step, self.is_short)
    }
}
