//! The heads of loops. Any Rust iterator unrolls; [`Steps`] is traced once and runs on the device.

use super::{CompileTime, RunTime};
use crate::elem::Host;
use crate::index::Position;
use crate::tile::{Scalar, Tile};
use crate::trace::{self, Raw};
use std::iter;
use tile_ir::BinaryOp;

/// How a loop runs.
#[derive(Clone, Copy)]
pub enum Plan {
    /// Once for each item, while tracing.
    Unrolled,
    /// On the device, until a jump leaves it.
    Forever,
    /// On the device, from a start to an end by a step.
    Counted([Raw; 3]),
}

/// What `for` takes: a range or [`Steps`], which the device runs, or any Rust iterator, which unrolls.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot loop over `{Self}`",
    label = "not a range, `tiles()` or a Rust iterator",
    note = "a tile's elements are worked on all at once: use its operators, `reduce` or `scan`"
)]
pub trait Iterate {
    /// When its trips are decided.
    type Time;
    #[doc(hidden)]
    type Items: Items;
    #[doc(hidden)]
    fn plan(self) -> (Self::Time, Plan, Self::Items);
}

/// The items to trace a loop's body with.
pub trait Items {
    /// Their iterator.
    type Iter: Iterator;
    /// Makes them, from the counter of a run-time loop.
    fn items(self, counter: Option<Raw>) -> Self::Iter;
}

/// Items that need no counter.
pub struct Plain<I>(I);

impl<I: Iterator> Items for Plain<I> {
    type Iter = I;
    fn items(self, _: Option<Raw>) -> I {
        self.0
    }
}

#[diagnostic::do_not_recommend]
impl<I: IntoIterator> Iterate for I {
    type Time = CompileTime;
    type Items = Plain<I::IntoIter>;
    fn plan(self) -> (CompileTime, Plan, Self::Items) {
        (CompileTime, Plan::Unrolled, Plain(self.into_iter()))
    }
}

/// Never applies. It is here so that a loop over a tile gets this trait's advice.
#[diagnostic::do_not_recommend]
impl<T, S> Iterate for Tile<T, S>
where
    Self: Host,
{
    type Time = CompileTime;
    type Items = Plain<iter::Empty<Scalar<T>>>;
    fn plan(self) -> (CompileTime, Plan, Self::Items) {
        (CompileTime, Plan::Unrolled, Plain(iter::empty()))
    }
}

/// Repeats a `for` loop's body while compiling, so that its counter is a plain Rust number.
///
/// `for k in 0..3` is a run-time loop; `for k in unroll(0..3)` is three copies of the body.
pub fn unroll<I: IntoIterator>(items: I) -> I::IntoIter {
    items.into_iter()
}

/// The head of a `loop` or a `while`, which is decided at the time `M`.
pub struct Trips<M>(pub M);

/// A time at which a loop without a counter can run.
pub trait Time {
    /// How it then runs.
    const PLAN: Plan;
}

impl Time for CompileTime {
    const PLAN: Plan = Plan::Unrolled;
}

impl Time for RunTime {
    const PLAN: Plan = Plan::Forever;
}

#[diagnostic::do_not_recommend]
impl<M: Time> Iterate for Trips<M> {
    type Time = M;
    type Items = Plain<iter::Repeat<()>>;
    fn plan(self) -> (M, Plan, Self::Items) {
        (self.0, M::PLAN, Plain(iter::repeat(())))
    }
}

/// A run-time loop's items: a range in the head of a `for`, or [`Dim::tiles`](crate::Dim::tiles).
#[derive(Clone, Copy)]
pub struct Steps<V> {
    count: Count,
    item: fn(Raw) -> V,
}

/// [`Steps`] with the number of each, from 0.
#[derive(Clone, Copy)]
pub struct Enumerate<V>(Steps<V>);

#[derive(Clone, Copy)]
struct Count {
    start: Raw,
    end: Raw,
    step: Raw,
    /// In a reversed loop, the item is this less the counter.
    mirror: Option<Raw>,
}

impl Steps<Scalar<i64>> {
    /// A range in the head of a `for`. `Range` cannot serve: its two ends must have one type.
    #[doc(hidden)]
    #[track_caller]
    pub fn range(start: impl Position, end: impl Position, is_closed: bool) -> Self {
        let (start, end) = (start.position(), end.position());
        Steps::new(start, if is_closed { end + end.like(1) } else { end }, 1, Tile::new)
    }
}

impl Count {
    fn step_by(self, step: Raw) -> Count {
        if let Some(step @ ..=0) = step.known() {
            trace::fail(format!("a loop cannot step by {step}: to count down, write `.rev()`"));
        }
        let step = if self.step.known() == Some(1) { step } else { self.step * step };
        Count { step, ..self }
    }

    fn forward(self, method: &str) -> Count {
        if self.mirror.is_some() {
            trace::fail(format!("write `.{method}(..)` before `.rev()`, and `.rev()` once"));
        }
        self
    }

    fn rev(self) -> Count {
        let Count { start, end, step, .. } = self.forward("rev");
        let reach = end - start - end.like(1);
        let reach = if step.known() == Some(1) { reach } else { reach / step * step };
        Count { mirror: Some(start + start + reach), ..self }
    }

    fn position(self, counter: Option<Raw>) -> Raw {
        let counter = counter.expect("a counted loop has a counter");
        self.mirror.map_or(counter, |mirror| mirror - counter)
    }

    fn number(self, counter: Option<Raw>) -> Raw {
        (counter.expect("a counted loop has a counter") - self.start) / self.step
    }

    fn plan(self) -> Plan {
        Plan::Counted([self.start, self.end, self.step])
    }
}

impl<V> Steps<V> {
    pub(crate) fn new(start: Raw, end: Raw, step: usize, item: fn(Raw) -> V) -> Self {
        Steps { count: Count { start, end, step: Raw::index(step), mirror: None }, item }
    }

    /// Every `step`th item, from the first. With a run-time step under 1 the loop never runs.
    #[track_caller]
    pub fn step_by(self, step: impl Position) -> Self {
        Steps { count: self.count.step_by(step.position()), ..self }
    }

    /// Starts at `start`, which need not be a multiple of the step.
    #[track_caller]
    pub fn from(self, start: impl Position) -> Self {
        let start = start.position();
        Steps { count: Count { start, ..self.count.forward("from") }, ..self }
    }

    /// Only the steps that start before `end`.
    #[track_caller]
    pub fn until(self, end: impl Position) -> Self {
        let end = self.count.end.binary(BinaryOp::Min, end.position());
        Steps { count: Count { end, ..self.count.forward("until") }, ..self }
    }

    /// The same items, last first.
    #[track_caller]
    pub fn rev(self) -> Self {
        trace::here();
        Steps { count: self.count.rev(), ..self }
    }

    /// Pairs each item with its number, a `Scalar<i64>`.
    pub fn enumerate(self) -> Enumerate<V> {
        Enumerate(self)
    }
}

impl<V> Iterate for Steps<V> {
    type Time = RunTime;
    type Items = Self;
    fn plan(self) -> (RunTime, Plan, Self) {
        (RunTime, self.count.plan(), self)
    }
}

impl<V> Items for Steps<V> {
    type Iter = iter::Once<V>;
    fn items(self, counter: Option<Raw>) -> Self::Iter {
        iter::once((self.item)(self.count.position(counter)))
    }
}

impl<V> Iterate for Enumerate<V> {
    type Time = RunTime;
    type Items = Self;
    fn plan(self) -> (RunTime, Plan, Self) {
        (RunTime, self.0.count.plan(), self)
    }
}

impl<V> Items for Enumerate<V> {
    type Iter = iter::Once<(Scalar<i64>, V)>;
    fn items(self, counter: Option<Raw>) -> Self::Iter {
        let Steps { count, item } = self.0;
        iter::once((Tile::new(count.number(counter)), item(count.position(counter))))
    }
}
