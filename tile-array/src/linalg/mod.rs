//! Dense solves. A matrix is the last two axes of an array, and any others are a batch.
//!
//! No call waits for the device, so a matrix that has no factorisation gives NaN in all of its result, as in JAX.

mod blocks;
mod factors;
mod triangles;

use crate::graph::{Node, Primitive, Run};
use crate::{Array, Keep, Real, concat, vmap};
use blocks::Matrix;
use std::marker::PhantomData;
use tile::Result;

/// Under this, a pivot of the scaled normal equations is lost in their rounding.
const LEAST_PIVOT: f64 = 3e-7;

#[derive(Clone, Copy)]
enum Method {
    /// `(a) -> l`
    Cholesky,
    /// `(t, b) -> x`, with whether `t` is lower.
    Triangular(bool),
    /// `([a, b]) -> [lu, x]`
    Eliminate,
}

struct Solver<T>(Method, PhantomData<T>);

fn solver<T: Real>(method: Method, inputs: &[&Array<T>]) -> Array<T> {
    let nodes = Vec::from_iter(inputs.iter().map(|it| it.node()));
    let like = nodes[nodes.len() - 1];
    Array::of(Node::call_for(Solver::<T>(method, PhantomData), &nodes, like.elem(), like.shape()))
}

impl<T: Real> Primitive for Solver<T> {
    fn name(&self) -> &'static str {
        match self.0 {
            Method::Cholesky => "cholesky",
            Method::Triangular(_) => "solve_triangular",
            Method::Eliminate => "solve",
        }
    }

    fn run(&self, Run { dev, inputs, outputs, .. }: Run) -> Result<()> {
        let (given, out) =
            (Matrix::<T>::new(dev, &inputs[inputs.len() - 1]), Matrix::<T>::new(dev, &outputs[0]));
        out.copy_from(&given)?;
        match self.0 {
            Method::Cholesky => factors::cholesky(&out),
            Method::Triangular(is_lower) => {
                factors::substitute(&Matrix::new(dev, &inputs[0]), &out, is_lower)
            }
            Method::Eliminate => factors::eliminate(&out),
        }
    }

    fn pull(
        &self,
        call: &Node,
        inputs: &[Node],
        seeds: &[Option<Node>],
        wanted: &[usize],
    ) -> Vec<Node> {
        let [a, y, g] =
            [&inputs[0], &call.outputs()[0], seeds[0].as_ref().expect("it has one output")]
                .map(|it| Array::<T>::of(it.clone()));
        let gradients = match self.0 {
            Method::Cholesky => {
                let (l, back) =
                    (y.tril(0), |b: &Array<T>| solver(Method::Triangular(false), &[&y.t(), b]));
                let inner = l.t().matmul(&g.tril(0));
                // It reads the lower triangle alone, which so gets the share of the upper one too.
                let whole = back(&back(&(inner.tril(-1) + inner.tril(0)).t()).t()) * 0.5;
                vec![whole.tril(0) + whole.t().tril(-1)]
            }
            Method::Triangular(is_lower) => {
                let of_b = solver(Method::Triangular(!is_lower), &[&a.t(), &g]);
                let of_t = -of_b.matmul(&y.t());
                vec![if is_lower { of_t.tril(0) } else { of_t.triu(0) }, of_b]
            }
            // Of the factors, only whether a pivot is zero is ever read.
            Method::Eliminate => {
                let n = a.shape()[0] as isize;
                let of_b = solve(&a.slice(1, ..n).t(), &g.slice(1, n..));
                vec![concat(&[-of_b.matmul(&y.slice(1, n..).t()), of_b], 1)]
            }
        };
        wanted.iter().map(|&at| gradients[at].node().clone()).collect()
    }

    fn settings(&self) -> Vec<usize> {
        vec![match self.0 {
            Method::Triangular(is_lower) => is_lower.into(),
            Method::Cholesky => 2,
            Method::Eliminate => 3,
        }]
    }

    fn takes_views(&self) -> bool {
        true
    }

    fn launches_many(&self) -> bool {
        true
    }
}

/// Does `work` for each matrix of a batch, whose right sides it gets as a matrix too.
#[track_caller]
fn each_system<T: Real>(
    a: &Array<T>,
    b: &Array<T>,
    is_square: bool,
    work: &impl Fn(&Array<T>, &Array<T>) -> Array<T>,
) -> Array<T> {
    let batch = Node::checked([a.node(), b.node()], || {
        let misfit = || {
            format!(
                "a {}matrix and its right sides cannot have the shapes {:?} and {:?}",
                if is_square { "square " } else { "" },
                a.shape(),
                b.shape()
            )
        };
        let (own, &[rows, columns]) = a.shape().split_last_chunk().ok_or_else(misfit)?;
        let (its, sides) = b.shape().split_at(b.ndim().saturating_sub(2));
        let fits = sides.first() == Some(&rows) && (rows == columns || !is_square);
        let batch =
            crate::graph::broadcast_shapes([own, its]).ok().filter(|_| fits).ok_or_else(misfit)?;
        Ok(a.node().broadcast(&[&batch[..], &[rows, columns]].concat()))
    });
    let a = Array::<T>::of(batch);
    match a.ndim() {
        0 => a,
        _ if b.ndim() == 1 => each_system(&a, &b.expand_dims(1), is_square, work).squeeze(-1),
        2 => work(&a, b),
        rank => {
            let b = b.broadcast_to(&[&a.shape()[..rank - 2], &b.shape()[b.ndim() - 2..]].concat());
            vmap(|(a, b): &(Array<T>, Array<T>)| each_system(a, b, is_square, work))(&(a, b))
        }
    }
}

fn unless<T: Real>(fails: Array<bool>, x: Array<T>) -> Array<T> {
    // By a product, so that its gradient is NaN too.
    x * fails.any().select::<T>(f64::NAN, 1)
}

/// The lower triangular `l` for which `l.matmul(l.t())` is a symmetric positive definite matrix. It reads only the
/// lower triangle of that.
#[track_caller]
pub fn cholesky<T: Real>(a: &Array<T>) -> Array<T> {
    each_system(a, a, true, &|a, _| {
        let l = solver(Method::Cholesky, &[a]);
        unless(!l.diagonal().greater(0), l.tril(0))
    })
}

/// The `x` for which `t.matmul(x)` is `b`, a vector or a matrix. It reads one triangle of `t`.
#[track_caller]
pub fn solve_triangular<T: Real>(t: &Array<T>, b: &Array<T>, is_lower: bool) -> Array<T> {
    each_system(t, b, true, &|t, b| {
        unless(t.diagonal().equal(0), solver(Method::Triangular(is_lower), &[t, b]))
    })
}

/// As [`solve`], for the matrix whose [`cholesky`] factor this is.
#[track_caller]
pub fn cholesky_solve<T: Real>(l: &Array<T>, b: &Array<T>) -> Array<T> {
    each_system(l, b, true, &|l, b| solve_triangular(&l.t(), &solve_triangular(l, b, true), false))
}

/// The `x` for which `a.matmul(x)` is `b`, a vector or a matrix. It factorises `a` as LU, with partial pivoting.
#[track_caller]
pub fn solve<T: Real>(a: &Array<T>, b: &Array<T>) -> Array<T> {
    each_system(a, b, true, &|a, b| {
        // Rows of whole vectors are aligned for every kernel.
        let (n, sides) = (a.shape()[0] as isize, b.shape()[1]);
        let done = solver(
            Method::Eliminate,
            &[&concat(&[a, &b.pad(&[(0, sides.next_multiple_of(16) - sides)])], 1)],
        );
        unless(done.diagonal().equal(0), done.slice(1, n..n + sides as isize))
    })
}

/// The inverse.
#[track_caller]
pub fn inv<T: Real>(a: &Array<T>) -> Array<T> {
    a.device().map_or_else(
        |_| a.clone(),
        |dev| solve(a, &Array::eye(dev, a.shape().last().map_or(0, |&it| it))),
    )
}

/// The `x` that brings `a.matmul(x)` nearest to `b`. If `a` is wider than tall, it is the shortest of those.
///
/// It solves the scaled normal equations in `f64` and refines that twice. So `a` must have full rank, and once its
/// columns have one length, a condition number under about a million.
#[track_caller]
pub fn lstsq<T: Real>(a: &Array<T>, b: &Array<T>) -> Array<T> {
    each_system(a, b, false, &|a, b| {
        let (a, b, is_tall) = (a.cast::<f64>(), b.cast::<f64>(), a.shape()[0] >= a.shape()[1]);
        let tall = if is_tall { a.clone() } else { a.t() };
        let lengths = tall.square().sum_axis(Keep(0)).sqrt().stop_gradient();
        let scaled = tall / &lengths;
        let l = cholesky(&scaled.t().matmul(&scaled));
        let fit = |b: &Array<f64>| match is_tall {
            true => cholesky_solve(&l, &scaled.t().matmul(b)) / lengths.t(),
            false => scaled.matmul(&cholesky_solve(&l, &(b / lengths.t()))),
        };
        let x = (0..2).fold(fit(&b), |x, _| fit(&(&b - a.matmul(&x))) + x);
        unless(l.diagonal().less(LEAST_PIVOT), x).cast()
    })
}
