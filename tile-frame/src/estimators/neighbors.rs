//! Exact nearest neighbours by brute force, with no matrix of all distances in memory.

use super::{check_targets, computed, rows_to_use, shape_to_fit};
use crate::error::refuse;
use tile::Result;
use tile::prelude::*;
use tile_array::{Array, Real};

/// A program holds a query's neighbours in registers.
const MAX_NEIGHBORS: usize = 1024;

/// Finds the rows at the least Euclidean distance.
#[derive(Clone, Copy, Debug)]
pub struct NearestNeighbors {
    /// How many, up to 1,024.
    pub n_neighbors: usize,
}

/// A fitted [`NearestNeighbors`].
#[derive(Clone, Debug)]
pub struct Neighbors<T: Real> {
    /// A column for each row that it was fitted to.
    points: Array<T>,
    count: usize,
}

/// It keeps the nearest so far in no order. While a tile of points has a nearer one, that replaces the farthest.
#[tile::derive(BK = K.next_power_of_two(), BQ = (2048 / K.next_power_of_two()).min(16))]
#[tile::jit]
fn nearest<T: Real, Q: Dim, N: Dim, D: Dim, K: Dim, const BQ: usize, const BK: usize>(
    queries: &Tensor<T, (Q, D)>,
    points: &Tensor<T, (D, N)>,
    distances: &mut Tensor<T, (Q, K)>,
    rows: &mut Tensor<i64, (Q, K)>,
) {
    let (q, slots) = (Q::program_tile::<BQ>(0).index(), arange::<BK>());
    // Spare slots, and those of queries that do not exist, are never the farthest.
    let is_used = (q < Q::len()).col() & (slots < K::len()).row();
    let mut kept = is_used.select(full::<T, (BQ, BK)>(f64::INFINITY), -1.0);
    let (mut found, mut farthest) = ((-1 - slots).row().broadcast::<(BQ, BK)>(), kept.amax::<1>());
    for n in N::tiles::<256>() {
        let (n, mut squares) = (n.index(), zeros::<T, shape![BQ, 256]>());
        for d in 0..D::len() {
            let difference = queries.load((q, d)).col() - points.load((d, n)).row();
            squares += difference * difference;
        }
        squares = (n < N::len()).row().select(squares, f64::INFINITY);
        while (squares.amin::<1>() < farthest).squeeze::<1>().any::<0>() {
            let (least, at) = squares.amin_with_index::<1>();
            let last = (kept == farthest).select(found, i64::MIN).amax::<1>();
            let is_replaced = (found == last) & (least < farthest);
            let row = n.amin::<0>() + at;
            (kept, found) = (is_replaced.select(least, kept), is_replaced.select(row, found));
            squares = (n.row() == row).select(f64::INFINITY, squares);
            farthest = kept.amax::<1>();
        }
    }
    distances.store((q, slots), kept.sqrt());
    rows.store((q, slots), found);
}

impl NearestNeighbors {
    /// Keeps some rows.
    pub fn fit<T: Real>(&self, x: &Array<T>) -> Result<Neighbors<T>> {
        let (most, count) = (shape_to_fit(x)?.0.min(MAX_NEIGHBORS), self.n_neighbors);
        if !(1..=most).contains(&count) {
            refuse!("`n_neighbors` must be from 1 to {most} here, and is {count}");
        }
        Ok(Neighbors { points: computed(x.t().contiguous())?, count })
    }
}

impl<T: Real> Neighbors<T> {
    /// For each row, the distances and the numbers of its neighbours, from the nearest on. Of equals, the first counts.
    pub fn kneighbors(&self, x: &Array<T>) -> Result<(Array<T>, Array<i64>)> {
        let (shape, dev) =
            ([rows_to_use(x, self.points.shape()[0])?, self.count], self.points.device()?);
        let (mut distances, mut rows) =
            (dev.scratch::<T, 2>(shape)?, dev.scratch::<i64, 2>(shape)?);
        nearest(&*x.lend()?, &*self.points.lend()?, &mut distances, &mut rows).launch(dev)?;
        let (distances, rows) = (Array::from(distances), Array::from(rows));
        if rows.less(0).any().item()? {
            refuse!("the squared distances overflow: scale the data down first");
        }
        // The second sort is stable.
        let by_row = rows.argsort(1);
        let order = by_row
            .take_along_axis(&distances.cast::<f64>().take_along_axis(&by_row, 1).argsort(1), 1);
        Ok((
            computed(distances.take_along_axis(&order, 1))?,
            computed(rows.take_along_axis(&order, 1))?,
        ))
    }

    /// The values of each row's neighbours, given one for each row that it was fitted to.
    fn values<U: Elem>(&self, x: &Array<T>, y: &Array<U>) -> Result<Array<U>> {
        check_targets(y, self.points.shape()[1])?;
        Ok(y.take(&self.kneighbors(x)?.1, 0))
    }

    /// The mean of `y` over each row's neighbours, as `KNeighborsRegressor` predicts.
    pub fn predict(&self, x: &Array<T>, y: &Array<T>) -> Result<Array<T>> {
        computed(self.values(x, y)?.mean_axis(1))
    }

    /// The commonest label among them, and the least of those that tie, as `KNeighborsClassifier` predicts.
    pub fn classify(&self, x: &Array<T>, y: &Array<i64>) -> Result<Array<i64>> {
        let labels = computed(self.values(x, y)?.sort(1))?;
        let votes = labels.expand_dims(2).equal(labels.expand_dims(1)).cast::<i32>().sum_axis(2);
        computed(labels.take_along_axis(&votes.argmax_axis(1).expand_dims(1), 1).squeeze(1))
    }
}
