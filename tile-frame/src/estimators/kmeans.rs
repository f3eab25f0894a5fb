//! Lloyd's k-means, from a greedy k-means++.
//!
//! Each cluster keeps the sum of its points in `f64`, and only a point that changes its cluster touches those sums. So
//! after the first few iterations, nearly all the time goes to finding the nearest centres.

use super::{computed, means, rows_to_use, shape_to_fit};
use crate::error::refuse;
use tile::Result;
use tile::prelude::*;
use tile_array::{Array, Real, stack};

/// Groups rows around centres.
#[derive(Clone, Copy, Debug)]
pub struct KMeans {
    /// How many centres. The default is 8.
    pub n_clusters: usize,
    /// The default is 300.
    pub max_iter: usize,
    /// It ends once the squares of the centres' moves sum to this share of a column's mean variance. The default is 1e-4.
    pub tol: f64,
    /// That of the first centres.
    pub seed: u64,
}

impl Default for KMeans {
    fn default() -> KMeans {
        KMeans { n_clusters: 8, max_iter: 300, tol: 1e-4, seed: 0 }
    }
}

/// A fitted [`KMeans`].
#[derive(Clone, Debug)]
pub struct Clusters {
    /// A row for each.
    pub cluster_centers: Array<f64>,
    /// The nearest centre of each row that it was fitted to.
    pub labels: Array<i64>,
    /// The sum of those rows' squared distances.
    pub inertia: f64,
    /// The iterations that it took.
    pub n_iter: usize,
}

/// With `IS_WHOLE`, one tile holds all columns, and a program loads its points once.
#[tile::autotune(BN = [64, 128, 256], BK = [64, 128], warps = [4, 8], key = [K, D],
    keep = BN * BK * size_of::<T>() <= 8192 * warps)]
#[tile::derive(BD = if D <= 64 { D.next_power_of_two().max(8) } else { 16 }, IS_WHOLE = D <= 64)]
#[tile::jit]
fn nearest_centres<
    T: Real,
    N: Dim,
    K: Dim,
    D: Dim,
    const BN: usize,
    const BK: usize,
    const BD: usize,
    const IS_WHOLE: bool,
>(
    points: &Tensor<T, (N, D)>,
    centres: &Tensor<T, (D, K)>,
    half_norms: &Tensor<T, (K,)>,
    labels: &mut Tensor<i32, (N,)>,
) {
    let n = N::program_tile::<BN>(0);
    let whole = IS_WHOLE.then(|| points.load((n, D::whole::<BD>())));
    let (mut best, mut label) =
        (full::<T, (BN, One)>(f64::NEG_INFINITY), zeros::<i32, (BN, One)>());
    for k in K::tiles::<BK>() {
        let mut products = zeros::<T, (BN, BK)>();
        if let Some(whole) = whole {
            products = products.add_dot(whole, centres.load((D::whole::<BD>(), k)));
        } else {
            for d in D::tiles::<BD>() {
                products = products.add_dot(points.load((n, d)), centres.load((d, k)));
            }
        }
        let (greatest, at) = (products - half_norms.load(k).row()).amax_with_index::<1>();
        label = (greatest > best).select((at + k.start()) as i32, label);
        best = best.max(greatest);
    }
    labels.store(n, label.squeeze::<1>());
}

/// Moves each point whose label has changed between the sums, whose last column counts the points.
#[tile::derive(BD = D.next_power_of_two().min(64))]
#[tile::jit]
fn move_points<T: Real, N: Dim, K: Dim, D: Dim, Wider: Dim, const BD: usize>(
    points: &Tensor<T, (N, D)>,
    before: &Tensor<i32, (N,)>,
    after: &Tensor<i32, (N,)>,
    sums: &mut Tensor<f64, (K, Wider)>,
) {
    let n = N::program_tile::<32>(0);
    let (from, to) = (before.load(n), after.load(n));
    let has_moved = from != to;
    if has_moved.any::<0>() {
        for d in D::tiles::<BD>() {
            let point = points.load((n.when(has_moved), d)).cast::<f64>();
            sums.atomic_add((from.when(has_moved), d.index()), -point, Ordering::Relaxed);
            sums.atomic_add((to.when(has_moved), d.index()), point, Ordering::Relaxed);
        }
        sums.atomic_add((from.when(has_moved), D::len()), -1.0, Ordering::Relaxed);
        sums.atomic_add((to.when(has_moved), D::len()), 1.0, Ordering::Relaxed);
    }
}

/// The points must lie about the origin, or rounding would hide their distances.
fn labels_of<T: Real>(points: &Array<T>, centres: &Array<f64>) -> Result<tile::Array<i32, 1>> {
    let (dev, centres) = (points.device()?, centres.cast::<T>());
    let (turned, half_norms) = (centres.t().contiguous(), centres.square().sum_axis(1) / 2);
    let mut labels = dev.scratch([points.shape()[0]])?;
    nearest_centres(&*points.lend()?, &*turned.lend()?, &*half_norms.lend()?, &mut labels)
        .launch(dev)?;
    Ok(labels)
}

/// One iteration's result.
struct Step {
    centres: Array<f64>,
    labels: tile::Array<i32, 1>,
    /// The sum of the squares of the centres' moves.
    shift: f64,
    has_empty: bool,
}

/// Moves each centre to the mean of its points. It queues the search for the nearest before it waits for anything.
fn step<T: Real>(points: &Array<T>, old: &Array<f64>, sums: &Array<f64>) -> Result<Step> {
    let counts = sums.slice(1, -1..);
    let centres = computed(counts.greater(0).select(sums.slice(1, ..-1) / &counts, old))?;
    let state = computed(stack(&[(&centres - old).square().sum(), counts.min()], 0))?;
    let (labels, state) = (labels_of(points, &centres)?, state.to_vec()?);
    Ok(Step { centres, labels, shift: state[0], has_empty: state[1] == 0.0 })
}

/// From each of some centres to each point.
fn squared_distances<T: Real>(centres: &Array<T>, points: &Array<T>) -> Array<T> {
    (centres.expand_dims(1) - points).square().sum_axis(2)
}

fn errors<T: Real>(points: &Array<T>, centres: &Array<f64>, labels: &Array<i32>) -> Array<f64> {
    (points.cast::<f64>() - centres.take(labels, 0)).square().sum_axis(1)
}

impl KMeans {
    fn check(&self, rows: usize) -> Result<()> {
        if !(1..=rows.min(i32::MAX as usize)).contains(&self.n_clusters) {
            refuse!("{rows} rows cannot form {} clusters", self.n_clusters);
        }
        Ok(())
    }

    /// Fits some rows, from centres that k-means++ picks.
    pub fn fit<T: Real>(&self, x: &Array<T>) -> Result<Clusters> {
        let ((rows, _), dev) = (shape_to_fit(x)?, x.device()?);
        self.check(rows)?;
        let mut random = fastrand::Rng::with_seed(self.seed);
        let mut centres = vec![computed(x.index_axis(0, random.usize(..rows) as isize))?];
        let mut nearest = squared_distances(&centres[0].expand_dims(0), x).flatten();
        let trials = 2 + (self.n_clusters as f64).ln() as usize;
        // Each further centre is the best of a few points, drawn in proportion to their squared distances.
        while centres.len() < self.n_clusters {
            let through = computed(nearest.cast::<f64>().cumulative_sum(0))?;
            let draws = Array::from_slice(
                dev,
                &Vec::from_iter((0..trials).map(|_| random.f64())),
                &[trials, 1],
            );
            let drawn = through.less(draws * through.index_axis(0, -1)).cast::<i64>().sum_axis(1);
            let tried = computed(x.take(&drawn, 0))?;
            let outcomes = computed(squared_distances(&tried, x).minimum(&nearest))?;
            let best = outcomes.cast::<f64>().sum_axis(1).argmin();
            centres.push(computed(tried.take(&best, 0))?);
            nearest = computed(outcomes.take(&best, 0))?;
        }
        let rows =
            centres.iter().map(|it| it.cast::<f64>().to_vec()).collect::<Result<Vec<_>>>()?;
        self.fit_from(
            x,
            &Array::from_slice(dev, &rows.concat(), &[rows.len(), x.shape()[1]]).cast(),
        )
    }

    /// Fits some rows, from these centres.
    pub fn fit_from<T: Real>(&self, x: &Array<T>, centres: &Array<T>) -> Result<Clusters> {
        let ((rows, columns), dev) = (shape_to_fit(x)?, x.device()?);
        self.check(rows)?;
        if centres.eval()?.shape() != [self.n_clusters, columns] {
            refuse!(
                "expected {} centres of {columns} columns, and found the shape {:?}",
                self.n_clusters,
                centres.shape()
            );
        }
        super::check_finite(centres, "centres")?;
        let mean = means(x)?;
        let points = computed((x.cast::<f64>() - &mean).cast::<T>())?;
        let variance = points.cast::<f64>().square().mean().item()?;
        let most = if size_of::<T>() == 4 { f32::MAX.into() } else { f64::MAX };
        if variance * points.len() as f64 > most / 4.0 {
            refuse!("the squares of `x` overflow: scale it down first");
        }
        let mut centres = computed(centres.cast::<f64>() - &mean)?;
        let mut sums = Array::<f64>::zeros(dev, &[self.n_clusters, columns + 1]);
        let mut before = Array::<i32>::full(dev, &[rows], -1).into_tile::<1>()?;
        let (mut labels, mut n_iter) = (labels_of(&points, &centres)?, 0);
        while n_iter < self.max_iter {
            let mut changes = dev.zeros::<f64, 2>([self.n_clusters, columns + 1])?;
            move_points(&*points.lend()?, &before, &labels, &mut changes).launch(dev)?;
            sums = computed(sums + Array::from(changes))?;
            let mut next = step(&points, &centres, &sums)?;
            if next.has_empty {
                next = step(&points, &centres, &refilled(&sums, &points, &centres, &labels)?)?;
            }
            (before, labels, centres, n_iter) = (labels, next.labels, next.centres, n_iter + 1);
            if next.shift <= self.tol * variance {
                break;
            }
        }
        let labels = Array::from(labels);
        let inertia = errors(&points, &centres, &labels).sum().item()?;
        Ok(Clusters {
            cluster_centers: computed(centres + mean)?,
            labels: computed(labels.cast())?,
            inertia,
            n_iter,
        })
    }
}

/// The sums, where each empty cluster has taken one of the points that are farthest from their centres.
fn refilled<T: Real>(
    all: &Array<f64>,
    points: &Array<T>,
    centres: &Array<f64>,
    labels: &tile::Array<i32, 1>,
) -> Result<Array<f64>> {
    let (mut sums, width) = (all.to_vec()?, all.shape()[1]);
    let empty =
        Vec::from_iter((0..all.shape()[0]).filter(|at| sums[at * width + width - 1] == 0.0));
    let labels = Array::vector(points.device()?, &labels.to_vec()?);
    let errors = computed(errors(points, centres, &labels))?;
    let farthest = computed((-&errors).argsort(0).slice(0, ..empty.len() as isize))?;
    let taken =
        stack(&[errors.take(&farthest, 0), labels.take(&farthest, 0).cast()], 1).to_vec()?;
    let moved = (points.take(&farthest, 0).cast::<f64>()).to_vec()?;
    for ((to, taken), point) in empty.into_iter().zip(taken.chunks(2)).zip(moved.chunks(width - 1))
    {
        let (error, from) = (taken[0], taken[1] as usize);
        // What is left of its earlier points is rounding.
        sums[to * width..][..width].fill(0.0);
        for (at, value) in point.iter().chain(&[1.0]).enumerate().filter(|_| error > 0.0) {
            sums[from * width + at] -= value;
            sums[to * width + at] += value;
        }
    }
    Ok(Array::from_slice(all.device()?, &sums, all.shape()))
}

impl Clusters {
    /// The nearest centre of each row.
    pub fn predict<T: Real>(&self, x: &Array<T>) -> Result<Array<i64>> {
        rows_to_use(x, self.cluster_centers.shape()[1])?;
        let middle = means(&self.cluster_centers)?;
        let labels =
            labels_of(&(x.cast::<f64>() - &middle).cast::<T>(), &(&self.cluster_centers - middle))?;
        computed(Array::from(labels).cast())
    }

    /// Each row's distance from each centre.
    pub fn transform<T: Real>(&self, x: &Array<T>) -> Result<Array<T>> {
        rows_to_use(x, self.cluster_centers.shape()[1])?;
        computed(squared_distances(x, &self.cluster_centers.cast()).sqrt())
    }
}
