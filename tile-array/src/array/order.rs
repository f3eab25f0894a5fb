//! Cumulative sums and sorts, by the library's algorithms.

use super::{Array, axis};
use crate::graph::{Node, Primitive, Run, Stride};
use std::marker::PhantomData;
use tile::Result;
use tile::dynamic::ElemType;
use tile::prelude::{Dim, Num, Order, Tensor, snug};
use tile_kernels::{Item, Sum, algorithm, array};

/// Each program sorts rows up to this long in its registers.
const MAX_SHORT_ROW: usize = 2048;

/// The running sums along the last axis.
struct CumulativeSum<T>(PhantomData<T>);

fn running<T: Item<Wide: Num> + Num>(x: &Node) -> Node {
    Node::call_for(CumulativeSum::<T>(PhantomData), &[x], x.elem(), x.shape())
}

impl<T: Item<Wide: Num> + Num> Primitive for CumulativeSum<T> {
    fn name(&self) -> &'static str {
        "cumulative_sum"
    }

    fn run(&self, Run { dev, inputs, outputs, .. }: Run) -> Result<()> {
        let (len, row) = (
            inputs[0].shape().iter().product(),
            inputs[0].shape().last().map_or(1, |&it| it.max(1)),
        );
        let (x, mut sums) =
            (inputs[0].reshape(&[len])?.typed::<T>()?, outputs[0].reshape(&[len])?.typed::<T>()?);
        if len == row {
            return algorithm::scan(dev, &x.view::<1>()?, Sum, &mut sums.view_mut()?);
        }
        let mut starts = dev.scratch([len / row + 1])?;
        multiples(&mut starts, row).launch(dev)?;
        algorithm::segmented_scan(dev, &x.view::<1>()?, &starts, Sum, &mut sums.view_mut()?)
    }

    fn pull(&self, _: &Node, _: &[Node], seeds: &[Option<Node>], _: &[usize]) -> Vec<Node> {
        let flipped = |x: &Node| match x.shape().split_last() {
            Some((&len, others)) => {
                x.along(others.len(), Stride { start: len as i64 - 1, step: -1 }, len)
            }
            None => x.clone(),
        };
        seeds.iter().flatten().map(|g| flipped(&running::<T>(&flipped(g)))).collect()
    }

    fn takes_batches(&self) -> bool {
        true
    }
}

#[tile::jit]
fn multiples<N: Dim>(out: &mut Tensor<i64, (N,)>, step: usize) {
    let n = N::program_tile::<1024>(0);
    out.store(n, n.index() * step);
}

#[tile::derive(BN = snug(N), BR = (1024 / N.next_power_of_two()).max(1))]
#[tile::jit]
fn argsort_rows<T: Num, R: Dim, N: Dim, const BR: usize, const BN: usize>(
    x: &Tensor<T, (R, N)>,
    order: &mut Tensor<i64, (R, N)>,
) {
    let at = (R::program_tile::<BR>(0), N::whole::<BN>());
    order.store(at, x.load(at).sort_with_index::<1>(Order::Ascending).1);
}

/// The order that sorts the last axis.
struct Argsort<T>(PhantomData<T>);

impl<T: Item<Wide: Num> + Num> Primitive for Argsort<T> {
    fn name(&self) -> &'static str {
        "argsort"
    }

    fn run(&self, Run { dev, inputs, outputs, .. }: Run) -> Result<()> {
        let (len, row): (usize, _) = (
            inputs[0].shape().iter().product(),
            inputs[0].shape().last().map_or(1, |&it| it.max(1)),
        );
        if row <= MAX_SHORT_ROW {
            let [x, order] = [&inputs[0], &outputs[0]].map(|it| it.reshape(&[len / row, row]));
            return argsort_rows(&x?.typed::<T>()?, &mut order?.typed()?).launch(dev);
        }
        let (x, mut order) =
            (inputs[0].reshape(&[len])?.typed::<T>()?, outputs[0].reshape(&[len])?.typed::<i64>()?);
        let (x, mut order) = (x.view::<1>()?, order.view_mut::<1>()?);
        algorithm::argsort(dev, &x, Order::Ascending, &mut dev.scratch([len])?, &mut order)?;
        if len > row {
            // A stable sort by row then leaves each row in order.
            use tile_kernels::Map;
            let (mut rows, mut columns) =
                (dev.scratch::<u32, 1>([len])?, dev.scratch::<i64, 1>([len])?);
            array::copy(dev, order.map_with(row as i64, |at, row| (at / row).cast()), &mut rows)?;
            array::copy(dev, order.map_with(row as i64, |at, row| at % row), &mut columns)?;
            algorithm::sort_pairs(
                dev,
                &rows,
                &columns,
                Order::Ascending,
                &mut dev.scratch([len])?,
                &mut order,
            )?;
        }
        Ok(())
    }

    fn pull(&self, _: &Node, inputs: &[Node], _: &[Option<Node>], _: &[usize]) -> Vec<Node> {
        vec![inputs[0].full_like(0.0)]
    }

    fn takes_batches(&self) -> bool {
        true
    }
}

impl<T: Item<Wide: Num> + Num> Array<T> {
    #[track_caller]
    fn along_last<U: Item>(&self, along: isize, work: impl FnOnce(&Node) -> Node) -> Array<U> {
        self.then(|x| {
            let (along, last) = (axis(along, x.shape())?, x.rank() - 1);
            Ok(work(&x.move_axis(along, last)).move_axis(last, along))
        })
    }

    /// The sum of each element and those before it along an axis.
    #[track_caller]
    pub fn cumulative_sum(&self, along: isize) -> Self {
        self.along_last(along, running::<T>)
    }

    /// The positions that put an axis in rising order. Equal elements keep theirs, and NaN goes last.
    #[track_caller]
    pub fn argsort(&self, along: isize) -> Array<i64> {
        self.along_last(along, |x| {
            Node::call_for(Argsort::<T>(PhantomData), &[x], ElemType::I64, x.shape())
        })
    }

    /// With an axis in that order.
    #[track_caller]
    pub fn sort(&self, along: isize) -> Self {
        self.take_along_axis(&self.argsort(along), along)
    }
}
