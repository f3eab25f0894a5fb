//! Sparse matrices, and conjugate gradients.

use crate::graph::{Node, Primitive, Run};
use crate::{Array, Real, eval, tree};
use std::marker::PhantomData;
use tile::{Error, ErrorKind, Result};

/// The residual is read only after so many iterations, as that waits for the device.
const ITERATIONS_A_CHECK: usize = 8;

/// A matrix in compressed sparse rows, as [`tile_kernels::sparse::Csr`] describes it.
#[derive(Clone, Debug)]
pub struct Csr<T: Real> {
    /// Where each row starts among the entries, and where the last ends.
    pub offsets: Array<i32>,
    /// The column of each entry.
    pub columns: Array<i32>,
    /// The value of each.
    pub values: Array<T>,
}
tree!(impl[T: Real] Csr<T> { offsets, columns, values });

struct Product<T>(PhantomData<T>);

impl<T: Real> Primitive for Product<T> {
    fn name(&self) -> &'static str {
        "sparse product"
    }

    fn run(&self, Run { dev, inputs, outputs, .. }: Run) -> Result<()> {
        let (offsets, columns, values) =
            (inputs[0].typed::<i32>()?, inputs[1].typed::<i32>()?, inputs[2].typed::<T>()?);
        let (offsets, columns, values) = (offsets.view()?, columns.view()?, values.view()?);
        let matrix = tile_kernels::sparse::Csr::new(&offsets, &columns, &values)?;
        matrix.matvec(dev, &inputs[3].typed()?.view()?, &mut outputs[0].typed()?.view_mut()?)
    }

    fn pull(
        &self,
        _: &Node,
        inputs: &[Node],
        seeds: &[Option<Node>],
        wanted: &[usize],
    ) -> Vec<Node> {
        let [offsets, columns] = [0, 1].map(|at| inputs[at].cast(tile::dynamic::ElemType::I64));
        // An entry's row is the number of rows that start up to it, less one. Before the first and after the last it is out of range.
        let starts = Array::<i64>::of(offsets.like(1.0).scatter_add(
            &[offsets.binary(tile::dynamic::BinaryOp::Max, &offsets.like(0.0))],
            columns.shape(),
        ));
        let of_rows = seeds[0].as_ref().expect("it has one output").gather(&[(starts
            .cumulative_sum(0)
            - 1)
        .node()
        .clone()]);
        let columns = [columns];
        let gradient = |&at: &usize| {
            if at == 2 {
                &of_rows * inputs[3].gather(&columns)
            } else {
                (&of_rows * &inputs[2]).scatter_add(&columns, inputs[3].shape())
            }
        };
        wanted.iter().map(gradient).collect()
    }
}

impl<T: Real> Csr<T> {
    /// Its product with a vector.
    #[track_caller]
    pub fn matvec(&self, x: &Array<T>) -> Array<T> {
        let inputs = [self.offsets.node(), self.columns.node(), self.values.node(), x.node()];
        Array::of(Node::checked(inputs, || match inputs.map(Node::shape) {
            [&[ends @ 1..=usize::MAX], &[entries], &[values], &[_]] if entries == values => Ok(
                Node::call_for(Product::<T>(PhantomData), &inputs, inputs[2].elem(), &[ends - 1]),
            ),
            shapes => Err(format!(
                "offsets, columns, values and a vector cannot have the shapes {shapes:?}"
            )),
        }))
    }
}

/// Solves `apply(x) = b`, where `apply` multiplies by a symmetric positive definite matrix: `|x| matrix.matvec(x)`.
///
/// It stops once the residual's norm is within `tolerance` of that of `b`, as a share, and gives the number of
/// iterations too. It is an error if `most_iterations` do not suffice.
pub fn conjugate_gradient<T: Real>(
    apply: impl Fn(&Array<T>) -> Array<T>,
    b: &Array<T>,
    tolerance: f64,
    most_iterations: usize,
) -> Result<(Array<T>, usize)> {
    let b = b.eval()?;
    let (mut x, mut residual, mut direction, mut square) =
        (b.zeros_like(), b.clone(), b.clone(), b.square().sum());
    let (first, mut done) = (square.eval()?.cast::<f64>().item()?.sqrt(), 0);
    loop {
        let share = square.cast::<f64>().item()?.sqrt() / first;
        if share <= tolerance || first == 0.0 {
            return Ok((x, done));
        } else if done == most_iterations || share.is_nan() {
            let message = format!(
                "conjugate gradients leave {share:.1e} of the residual after {done} iterations: allow more, if the matrix is symmetric and positive definite"
            );
            return Err(Error::new(ErrorKind::Argument, message));
        }
        for _ in 0..ITERATIONS_A_CHECK.min(most_iterations - done) {
            // A residual of exactly zero stays so.
            let (image, is_open) = (apply(&direction), square.greater(0));
            let step = is_open.select::<T>(&square / (&direction * &image).sum(), 0);
            (x, residual) = (x + &step * &direction, residual - step * image);
            let next = residual.square().sum();
            direction = &residual + is_open.select::<T>(&next / square, 0) * direction;
            (square, done) = (next, done + 1);
        }
        eval(&[&x, &residual, &direction, &square])?;
    }
}
