//! The heads of loops. Any Rust iterator unrolls; [`Steps`] is traced once and runs on the device.

use super::count::{Count, Counter};
use super::{CompileTime, RunTime};
use crate::elem::Host;
use crate::index::Position;
use crate::tile::{Scalar, Tile};
use crate::trace::{self, Raw};
use std::iter;
use tile_ir::ElemType;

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
    /// When its iterations are decided.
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
pub struct Iterations<M>(pub M);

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
impl<M: Time> Iterate for Iterations<M> {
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

/// The items of [`Steps`], once its loop is planned.
pub struct Counted<V> {
    counter: Counter,
    item: fn(Raw) -> V,
}

/// [`Counted`] with the number of each item.
pub struct Numbered<V>(Counted<V>);

impl Steps<Scalar<i64>> {
    /// A range in the head of a `for`. `Range` cannot serve: its two ends must have one type.
    #[doc(hidden)]
    #[track_caller]
    pub fn range(start: impl Position, end: impl Position, is_closed: bool) -> Self {
        Steps { count: Count::range(start.bound(), end.bound(), is_closed), item: Tile::new }
    }

    /// `start..` in the head of a `for`.
    #[doc(hidden)]
    #[track_caller]
    pub fn range_from(start: impl Position) -> Self {
        Steps { count: without_end(start.bound()), item: Tile::new }
    }
}

fn without_end(start: Raw) -> Count {
    let elem = if start.unmarked().elem() == ElemType::U64 { ElemType::U64 } else { ElemType::I64 };
    Count::range(start, Raw::int(elem, elem.int_range().1), false)
}

impl<V> Steps<V> {
    pub(crate) fn new(start: Raw, end: Raw, step: usize, item: fn(Raw) -> V) -> Self {
        Steps { count: Count::axis(start, end, step), item }
    }

    /// Every `step`th item, from the first. With a run-time step under 1 the loop never runs.
    #[track_caller]
    pub fn step_by(self, step: impl Position) -> Self {
        Steps { count: self.count.step_by(step.bound()), ..self }
    }

    /// Starts at `start`, which need not be a multiple of the step.
    #[track_caller]
    pub fn from(self, start: impl Position) -> Self {
        Steps { count: self.count.from(start.position()), ..self }
    }

    /// Only the steps that start before `end`.
    #[track_caller]
    pub fn until(self, end: impl Position) -> Self {
        Steps { count: self.count.until(end.position()), ..self }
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
    type Items = Counted<V>;
    fn plan(self) -> (RunTime, Plan, Counted<V>) {
        let counter = self.count.counter();
        (RunTime, Plan::Counted(counter.bounds), Counted { counter, item: self.item })
    }
}

impl<V> Items for Counted<V> {
    type Iter = iter::Once<V>;
    fn items(self, counter: Option<Raw>) -> Self::Iter {
        iter::once((self.item)(self.counter.item(counter.expect("a counted loop has a counter"))))
    }
}

impl<V> Iterate for Enumerate<V> {
    type Time = RunTime;
    type Items = Numbered<V>;
    fn plan(self) -> (RunTime, Plan, Numbered<V>) {
        let (time, plan, items) = self.0.plan();
        (time, plan, Numbered(items))
    }
}

impl<V> Items for Numbered<V> {
    type Iter = iter::Once<(Scalar<i64>, V)>;
    fn items(self, counter: Option<Raw>) -> Self::Iter {
        let (Counted { counter: all, item }, now) = (self.0, counter.expect("it is counted"));
        iter::once((Tile::new(all.number(now)), item(all.item(now))))
    }
}
