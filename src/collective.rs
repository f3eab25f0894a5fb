//! Operations that take the user's closure, which is traced once, on scalars.

use crate::elem::Elem;
use crate::flow::value::{Value, raws};
use crate::reduce::reduced;
use crate::shape::Shape;
use crate::shape::rules::HasAxis;
use crate::tile::Tile;
use crate::trace::{self, Raw, with_closure};
use tile_ir::{ElemType, Op};

/// A tile, or a tuple of up to six tiles of one shape.
///
/// A closure gets single elements. It may branch, loop and use scalars from outside, but not use a
/// tile. It is traced once, so it cannot change the variables that it captures.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tile, nor a tuple of tiles of one shape",
    note = "write `.broadcast()` to give tiles one shape, and `scalar(..)` around a number"
)]
pub trait Collective: Value + Sized {
    /// The shape of each tile.
    type Shape: Shape;
    /// The same elements in another shape. `With<()>` is what a closure takes.
    type With<R: Shape>: Value;
    #[doc(hidden)]
    fn assemble<R: Shape>(raws: &[Raw]) -> Self::With<R>;

    /// Folds an axis by an associative closure, whose first argument is the earlier one.
    #[track_caller]
    fn reduce<const AXIS: usize>(
        self,
        combine: impl Fn(Self::With<()>, Self::With<()>) -> Self::With<()>,
    ) -> Self::With<<Self::Shape as HasAxis<AXIS>>::Reduced>
    where
        Self::Shape: HasAxis<AXIS>,
    {
        Self::assemble(&fold(self, Op::Reduce { axis: AXIS, commutative: false }, &combine))
    }

    /// Every inclusive prefix of such a fold.
    #[track_caller]
    fn scan<const AXIS: usize>(
        self,
        combine: impl Fn(Self::With<()>, Self::With<()>) -> Self::With<()>,
    ) -> Self::With<Self::Shape>
    where
        Self::Shape: HasAxis<AXIS>,
    {
        Self::assemble(&fold(self, Op::Scan { axis: AXIS, reverse: false }, &combine))
    }

    /// As `scan`, from the end. The closure's first argument is the one nearer the end.
    #[track_caller]
    fn scan_rev<const AXIS: usize>(
        self,
        combine: impl Fn(Self::With<()>, Self::With<()>) -> Self::With<()>,
    ) -> Self::With<Self::Shape>
    where
        Self::Shape: HasAxis<AXIS>,
    {
        Self::assemble(&fold(self, Op::Scan { axis: AXIS, reverse: true }, &combine))
    }

    /// Runs a closure on each element, which may take a path of its own through branches and loops.
    ///
    /// It may load, store and use atomics, and may give nothing. The elements run in any order or all at once.
    #[track_caller]
    fn map_elementwise<U: Collective<Shape = ()>>(
        self,
        mut each: impl FnMut(Self::With<()>) -> U,
    ) -> U::With<Self::Shape> {
        U::assemble(&map(self, Op::Map, &mut each))
    }

    /// Runs PTX on each element. Devices that run no PTX run `meaning`, which also gives the types.
    ///
    /// `$0`, `$1` and so on name the results, then the operands, and `$$` is a dollar sign. A `bool`
    /// is a predicate; any other type is a `.b16`, `.b32` or `.b64` register, the narrowest that fits.
    ///
    /// # Safety
    ///
    /// The text must write only its results and registers of its own, and must not touch memory, wait
    /// for other threads or jump out of itself. It may run any number of times for one element.
    #[track_caller]
    unsafe fn inline_ptx<U: Collective<Shape = ()>>(
        self,
        text: &str,
        mut meaning: impl Fn(Self::With<()>) -> U,
    ) -> U::With<Self::Shape> {
        U::assemble(&map(self, Op::InlinePtx { text: text.into() }, &mut meaning))
    }
}

type Combine<'a, V> = &'a dyn Fn(V, V) -> V;

#[track_caller]
fn fold<C: Collective>(mut tiles: C, op: Op, combine: Combine<C::With<()>>) -> Vec<Raw> {
    apply(op, &mut tiles, 2, &mut |both| {
        let (earlier, later) = both.split_at(both.len() / 2);
        raws(&mut combine(C::assemble(earlier), C::assemble(later)))
    })
}

#[track_caller]
fn map<C: Collective, U: Value>(
    mut tiles: C,
    op: Op,
    each: &mut dyn FnMut(C::With<()>) -> U,
) -> Vec<Raw> {
    apply(op, &mut tiles, 1, &mut |elements| {
        let results = raws(&mut each(C::assemble(elements)));
        // In the IR, the first result has the shape of the work.
        if results.is_empty() { vec![Raw::int(ElemType::I32, 0)] } else { results }
    })
}

#[track_caller]
fn apply(
    op: Op,
    tiles: &mut dyn Value,
    copies: usize,
    body: &mut dyn FnMut(&[Raw]) -> Vec<Raw>,
) -> Vec<Raw> {
    trace::here();
    let operands = raws(tiles);
    let results = with_closure(op.clone(), &operands, copies, body);
    match op {
        Op::Reduce { .. } => return results.into_iter().map(reduced).collect(),
        Op::InlinePtx { text } => check_registers(&text, results.len() + operands.len()),
        _ => {}
    }
    results
}

fn check_registers(text: &str, count: usize) {
    for after in text.replace("$$", " ").split('$').skip(1) {
        let digits = after.split(|c: char| !c.is_ascii_digit()).next().unwrap_or_default();
        if !digits.parse().is_ok_and(|register: usize| register < count) {
            trace::fail(format!(
                "this PTX names `${digits}`, but its results and operands are `$0` to `${}`: use \
                 those, and `$$` for a dollar sign",
                count - 1
            ));
        }
    }
}

impl<T: Elem, S: Shape> Collective for Tile<T, S> {
    type Shape = S;
    type With<R: Shape> = Tile<T, R>;
    fn assemble<R: Shape>(raws: &[Raw]) -> Tile<T, R> {
        Tile::new(raws[0])
    }
}

/// What a closure gives that only stores.
impl Collective for () {
    type Shape = ();
    type With<R: Shape> = ();
    fn assemble<R: Shape>(_: &[Raw]) {}
}

macro_rules! tuple {
    ($($field:literal: $T:ident),*) => {
        impl<S: Shape, $($T: Elem),*> Collective for ($(Tile<$T, S>,)*) {
            type Shape = S;
            type With<R: Shape> = ($(Tile<$T, R>,)*);
            fn assemble<R: Shape>(raws: &[Raw]) -> Self::With<R> {
                ($(Tile::new(raws[$field]),)*)
            }
        }
    };
}
tuple!(0: A, 1: B);
tuple!(0: A, 1: B, 2: C);
tuple!(0: A, 1: B, 2: C, 3: D);
tuple!(0: A, 1: B, 2: C, 3: D, 4: E);
tuple!(0: A, 1: B, 2: C, 3: D, 4: E, 5: F);
