//! The user's functions and kernels in an expression.

use super::*;
use tile::prelude::{Dim, Scalar, Tensor, snug};
use tile_array::{Keep, call, map, vmap};

#[tile::func]
fn huber(x: f64) -> f64 {
    if x.abs() < 0.5 { x * x } else { x.abs() - 0.25 }
}

#[tile::derive(BN = snug(N))]
#[tile::jit]
fn normalise<R: Dim, N: Dim, const BN: usize>(
    x: &Tensor<f64, (R, N)>,
    w: &[f64],
    by: f64,
    out: &mut Tensor<f64, (R, N)>,
    lengths: &mut Tensor<f64, (R,)>,
) {
    let (r, n) = (R::program(0), N::whole::<BN>());
    let v = x.load((r, n));
    let length = (v * v).sum::<0>().sqrt();
    out.store((r, n), v / length * w.load(n.index()) * by);
    lengths.store(r, length);
}

fn normalised(x: &Doubles, w: &Doubles, by: f64) -> (Doubles, Doubles) {
    call(
        &(x.clone(), w.contiguous()),
        &(x.clone(), x.sum_axis(1)),
        move |(x, w), (out, lengths)| normalise(x, w, by, out, lengths),
    )
}

#[test]
fn a_function_fuses_and_has_a_gradient() {
    for dev in devices() {
        let at = [noise(&dev, &[3, 7], 1), noise(&dev, &[7], 2)];
        let f = |[x, y]: &[Doubles; 2]| {
            map(&((x * 2).map(huber), y.clone()), |(a, b): (Scalar<f64>, Scalar<f64>)| a * b.sin())
                .sum_axis(1)
        };
        let size = (&at[0] * 2).abs();
        assert_eq!(kernels(&f(&at)), 1);
        assert_alike(
            &f(&at),
            &(size.less(0.5).select::<f64>(size.square(), &size - 0.25) * at[1].sin()).sum_axis(1),
            1e-12,
        );
        check_gradient(f, &at);
        assert_alike(
            &vmap(grad(|x: &Doubles| x.map(huber).sum()))(&at[0]),
            &grad(|x: &Doubles| x.map(huber).sum())(&at[0]),
            0.0,
        );
    }
}

#[test]
fn a_kernel_is_a_node_with_the_derived_gradient() {
    for dev in devices() {
        let at = [noise(&dev, &[7, 3], 1), noise(&dev, &[7], 2)];
        let (x, w) = (at[0].t(), at[1].flip(0));
        // What the closure captures is no part of a cached plan.
        for by in [1.0, 2.0, 3.0, 4.0] {
            assert_alike(
                &normalised(&x, &w, by).0,
                &(&x / x.square().sum_axis(Keep(1)).sqrt() * &w * by),
                1e-12,
            );
        }
        check_gradient(|[x, w]| normalised(&x.t(), &w.flip(0), 2.0).0.sum_axis(0), &at);
        check_gradient(|[x, w]| normalised(&x.t(), w, 2.0).1, &at);
        let looking = |[x, w]: &[Doubles; 2]| {
            let (out, lengths) = normalised(&x.t(), w, 2.0);
            out.eval().unwrap().t() * lengths
        };
        check_gradient(looking, &at);
    }
}

#[test]
fn a_kernel_has_gradients_for_each_example() {
    let (x, w) = (noise(&cpu(), &[2, 3, 7], 1), noise(&cpu(), &[7], 2));
    let of = |x: &Doubles| grad(|w: &Doubles| normalised(x, w, 1.0).0.sin().sum())(&w);
    assert_alike(&vmap(of)(&x).index_axis(0, 1), &of(&x.index_axis(0, 1)), 1e-12);
}

#[test]
fn a_second_derivative_of_either_is_refused() {
    let x = noise(&cpu(), &[2, 3], 1);
    let functions: [fn(&Doubles) -> Doubles; 2] =
        [|x| x.map(huber), |x| normalised(x, &x.index_axis(0, 0), 1.0).0];
    for f in functions {
        says(
            grad(|x: &Doubles| grad(|x: &Doubles| f(x).sum())(x).sum())(&x).to_vec(),
            &["custom.rs:", "no second derivative"],
        );
    }
}

#[test]
fn arrays_pass_to_and_from_kernels() {
    for dev in devices() {
        let x = Array::from(dev.upload(&[3.0, 4.0], [1, 2]).unwrap()) * 2.0;
        let (mut out, mut lengths) =
            (Array::<f64>::zeros(&dev, &[1, 2]).into_tile::<2>().unwrap(), dev.zeros([1]).unwrap());
        normalise(&*x.lend().unwrap(), &*x.lend().unwrap(), 1.0, &mut out, &mut lengths)
            .launch(&dev)
            .unwrap();
        assert_eq!(lengths.to_vec().unwrap(), [10.0]);
        // While another array holds the elements, a writer gets a copy.
        x.clone().into_tile::<2>().unwrap().copy_from(&[0.0; 2]).unwrap();
        assert_eq!(x.to_vec().unwrap(), [6.0, 8.0]);
        says(
            normalise(
                &*x.flatten().lend().unwrap(),
                &lengths,
                1.0,
                &mut out,
                &mut dev.zeros([1]).unwrap(),
            )
            .launch(&dev),
            &["`x` must have rank 2"],
        );
    }
}
