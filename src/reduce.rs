//! The built-in reductions and scans. The axis is a real const generic, so rustc checks it against the
//! rank.

use crate::elem::{Elem, Float, Logical, Num};
use crate::math::float::{exp_sub, finite_top};
use crate::shape::Shape;
use crate::shape::rules::HasAxis;
use crate::tile::{SameElem, Tile};
use crate::trace::{Raw, with_closure};
use tile_ir::{BinaryOp, CompareOp, ElemType, MathOp, Op};

/// A reduced axis stays, with the size [`One`](crate::One), so that the result broadcasts back. A tile
/// of rank 1 gives a scalar.
impl<T: Elem, S: Shape> Tile<T, S> {
    /// The sum along an axis, in any order. Floats narrower than `f32` are summed in `f32`.
    #[track_caller]
    pub fn sum<const AXIS: usize>(self) -> Tile<T, S::Reduced>
    where
        T: Num,
        S: HasAxis<AXIS>,
    {
        Tile::new(fold(self.raw(), BinaryOp::Add, AXIS))
    }

    /// The product along an axis, in any order.
    #[track_caller]
    pub fn product<const AXIS: usize>(self) -> Tile<T, S::Reduced>
    where
        T: Num,
        S: HasAxis<AXIS>,
    {
        Tile::new(fold(self.raw(), BinaryOp::Mul, AXIS))
    }

    /// The greatest along an axis, skipping NaN.
    #[track_caller]
    pub fn amax<const AXIS: usize>(self) -> Tile<T, S::Reduced>
    where
        T: Num,
        S: HasAxis<AXIS>,
    {
        Tile::new(fold(self.raw(), BinaryOp::Max, AXIS))
    }

    /// The least along an axis, skipping NaN.
    #[track_caller]
    pub fn amin<const AXIS: usize>(self) -> Tile<T, S::Reduced>
    where
        T: Num,
        S: HasAxis<AXIS>,
    {
        Tile::new(fold(self.raw(), BinaryOp::Min, AXIS))
    }

    /// The greatest along an axis, and its `argmax`.
    #[track_caller]
    pub fn amax_with_index<const AXIS: usize>(self) -> (Tile<T, S::Reduced>, Tile<i64, S::Reduced>)
    where
        T: Num,
        S: HasAxis<AXIS>,
    {
        let [value, index] = extreme(self.raw(), BinaryOp::Max, AXIS);
        (Tile::new(value), Tile::new(index))
    }

    /// Where the greatest is: the first of equals, skipping NaN, and 0 if all are NaN.
    #[track_caller]
    pub fn argmax<const AXIS: usize>(self) -> Tile<i64, S::Reduced>
    where
        T: Num,
        S: HasAxis<AXIS>,
    {
        self.amax_with_index::<AXIS>().1
    }

    /// The least along an axis, and its `argmin`.
    #[track_caller]
    pub fn amin_with_index<const AXIS: usize>(self) -> (Tile<T, S::Reduced>, Tile<i64, S::Reduced>)
    where
        T: Num,
        S: HasAxis<AXIS>,
    {
        let [value, index] = extreme(self.raw(), BinaryOp::Min, AXIS);
        (Tile::new(value), Tile::new(index))
    }

    /// Where the least is: the first of equals, skipping NaN, and 0 if all are NaN.
    #[track_caller]
    pub fn argmin<const AXIS: usize>(self) -> Tile<i64, S::Reduced>
    where
        T: Num,
        S: HasAxis<AXIS>,
    {
        self.amin_with_index::<AXIS>().1
    }

    /// The running sums along an axis, each with its own element.
    #[track_caller]
    pub fn cumsum<const AXIS: usize>(self) -> Self
    where
        T: Num,
        S: HasAxis<AXIS>,
    {
        Tile::new(running(self.raw(), BinaryOp::Add, AXIS))
    }

    /// The running products along an axis, each with its own element.
    #[track_caller]
    pub fn cumprod<const AXIS: usize>(self) -> Self
    where
        T: Num,
        S: HasAxis<AXIS>,
    {
        Tile::new(running(self.raw(), BinaryOp::Mul, AXIS))
    }

    /// One step of an online softmax along an axis. Takes the greatest so far, `top`, and the sum of
    /// `e^(x - top)` so far, and gives both with this tile added. Start them at -inf and 0.
    ///
    /// In a loop that uses them for nothing else, threads combine theirs only once, after it.
    /// Each exponential is the fast one, whose error the sum does not show.
    #[track_caller]
    pub fn max_and_sum<const AXIS: usize>(
        self,
        top: Tile<f32, S::Reduced>,
        total: Tile<f32, S::Reduced>,
    ) -> (Tile<f32, S::Reduced>, Tile<f32, S::Reduced>)
    where
        T: Float,
        S: HasAxis<AXIS>,
    {
        let [top, total] = max_and_sum(self.raw(), top.raw(), total.raw(), AXIS);
        (Tile::new(top), Tile::new(total))
    }

    /// `e^x`, scaled so that it sums to 1 along an axis.
    #[track_caller]
    pub fn softmax<const AXIS: usize>(self) -> Self
    where
        T: Float,
        S: HasAxis<AXIS>,
    {
        Tile::new(softmax(self.raw(), AXIS))
    }

    /// The `&` of all along an axis.
    #[track_caller]
    pub fn reduce_and<const AXIS: usize>(self) -> Tile<T, S::Reduced>
    where
        T: Logical,
        S: HasAxis<AXIS>,
    {
        Tile::new(fold(self.raw(), BinaryOp::And, AXIS))
    }

    /// The `|` of all along an axis.
    #[track_caller]
    pub fn reduce_or<const AXIS: usize>(self) -> Tile<T, S::Reduced>
    where
        T: Logical,
        S: HasAxis<AXIS>,
    {
        Tile::new(fold(self.raw(), BinaryOp::Or, AXIS))
    }

    /// The `^` of all along an axis.
    #[track_caller]
    pub fn reduce_xor<const AXIS: usize>(self) -> Tile<T, S::Reduced>
    where
        T: Logical,
        S: HasAxis<AXIS>,
    {
        Tile::new(fold(self.raw(), BinaryOp::Xor, AXIS))
    }

    /// Whether any is true along an axis.
    #[track_caller]
    pub fn any<const AXIS: usize>(self) -> Tile<T, S::Reduced>
    where
        T: SameElem<bool>,
        S: HasAxis<AXIS>,
    {
        Tile::new(fold(self.raw(), BinaryOp::Or, AXIS))
    }

    /// Whether all are true along an axis.
    #[track_caller]
    pub fn all<const AXIS: usize>(self) -> Tile<T, S::Reduced>
    where
        T: SameElem<bool>,
        S: HasAxis<AXIS>,
    {
        Tile::new(fold(self.raw(), BinaryOp::And, AXIS))
    }

    /// How many are true along an axis.
    #[track_caller]
    pub fn count<const AXIS: usize>(self) -> Tile<i64, S::Reduced>
    where
        T: SameElem<bool>,
        S: HasAxis<AXIS>,
    {
        Tile::new(fold(self.raw().cast(ElemType::I32), BinaryOp::Add, AXIS).cast(ElemType::I64))
    }
}

/// The result of a reduction in the language's shape: a scalar, if it had one axis.
pub(crate) fn reduced(x: Raw) -> Raw {
    if x.shape().len() == 1 { x.reshape(&[]) } else { x }
}

fn fold(x: Raw, op: BinaryOp, axis: usize) -> Raw {
    let fold = |x: Raw| reduced(x.reduce(op, axis));
    if matches!(op, BinaryOp::Add | BinaryOp::Mul) { x.widened(fold) } else { fold(x) }
}

fn running(x: Raw, op: BinaryOp, axis: usize) -> Raw {
    let scan = Op::Scan { axis, reverse: false };
    x.widened(|x| with_closure(scan, &[x], 2, &mut |pair| vec![pair[0].binary(op, pair[1])])[0])
}

fn softmax(x: Raw, axis: usize) -> Raw {
    x.widened(|x| {
        let logits = x.filled(axis, x.like_float(f64::NEG_INFINITY));
        let weights = exp_sub(logits, logits.reduce(BinaryOp::Max, axis));
        (weights / weights.reduce(BinaryOp::Add, axis)).absent_like(x)
    })
}

fn max_and_sum(x: Raw, top: Raw, total: Raw, axis: usize) -> [Raw; 2] {
    let x = x.cast(ElemType::F32);
    let x = x.filled(axis, x.like_float(f64::NEG_INFINITY));
    let new_top = top.binary(BinaryOp::Max, fold(x, BinaryOp::Max, axis));
    let weight = |x: Raw| (x - finite_top(new_top)).math(MathOp::Exp, true);
    [new_top, total * weight(top) + fold(weight(x), BinaryOp::Add, axis)]
}

/// The extreme, and then the first position that has it. So no step has to test for NaN.
fn extreme(x: Raw, order: BinaryOp, axis: usize) -> [Raw; 2] {
    let top = x.reduce(order, axis);
    let positions = Raw::positions(&x.shape(), axis).cast(ElemType::I32);
    let nowhere = positions.like(x.shape()[axis] as i128);
    // Where all are NaN, so is the extreme, and the first wins.
    let is_top = x.compare(CompareOp::Eq, top) | top.compare(CompareOp::Ne, top);
    let first = is_top.select(positions, nowhere).filled(axis, nowhere).reduce(BinaryOp::Min, axis);
    let top = top.differentiated_as(|| {
        positions.compare(CompareOp::Eq, first).select(x, x.like(0)).reduce(BinaryOp::Add, axis)
    });
    [reduced(top), reduced(first).cast(ElemType::I64)]
}
