//! Complex numbers, transforms, solves and images.

use super::*;
use std::f64::consts::TAU;
use tile_array::image::{Border, correlate1d, gaussian_filter, label};
use tile_array::sparse::{Csr, conjugate_gradient};
use tile_array::{Complex, concat, fft, linalg};

#[test]
fn complex_arithmetic() {
    let z =
        Complex::new(&Array::vector(&cpu(), &[3.0, 1e300]), &Array::vector(&cpu(), &[4.0, -1e300]));
    assert_close((&z / &z).to_vec().unwrap().as_flattened(), &[1.0, 0.0, 1.0, 0.0], 1e-15);
    let z = z.each(|part| part.slice(0, ..1));
    assert_close(
        (z.sqrt() * z.conj() - z.log().exp()).to_vec().unwrap().as_flattened(),
        &[7.0, -9.0],
        1e-14,
    );
}

#[test]
fn transforms_of_any_length_match_the_definition() {
    for (dev, len) in [1, 8, 6, 37]
        .map(|len| (cpu(), len))
        .into_iter()
        .chain(devices().into_iter().map(|dev| (dev, 12)))
    {
        let z = Complex::new(&noise(&dev, &[len, 3], 1), &noise(&dev, &[len, 3], 2));
        let at = Doubles::arange(&dev, len);
        let want =
            Complex::from_polar(1.0, &(at.expand_dims(1) * &at * (-TAU / len as f64))).matmul(&z);
        assert_close(
            fft::fft(&z, 0).to_vec().unwrap().as_flattened(),
            want.to_vec().unwrap().as_flattened(),
            1e-12,
        );
        assert_alike(&fft::ifft2(&fft::fft2(&z)).im, &z.im, 1e-12);
    }
    check_gradient(
        |[re, im]| fft::ifft(&fft::fft2(&Complex::new(re, im)), 0).abs(),
        &[noise(&cpu(), &[4, 3], 1), noise(&cpu(), &[4, 3], 2)],
    );
}

fn positive(a: &Doubles) -> Doubles {
    a.matmul(&a.t()) + Doubles::eye(a.device().unwrap(), a.shape()[a.ndim() - 1])
}

#[test]
fn solves_leave_no_residual() {
    for dev in devices() {
        for &n in if dev.is_sim() { &[11][..] } else { &[1, 5, 70, 290] } {
            // The zeros on its diagonal need pivots.
            let a = if n == 1 {
                noise(&dev, &[1, 1], 1)
            } else {
                noise(&dev, &[n, n], 1) * (1 - Doubles::eye(&dev, n))
            };
            let (b, spd) = (noise(&dev, &[n, 2], 2), positive(&a));
            assert_alike(&a.matmul(&linalg::solve(&a, &b)), &b, 1e-9);
            assert_alike(
                &spd.matmul(&linalg::cholesky_solve(&linalg::cholesky(&spd.tril(0)), &b)),
                &b,
                1e-9,
            );
        }
    }
    let batch = noise(&cpu(), &[2, 4, 4], 3).cast::<f32>();
    assert_alike(
        &batch.matmul(&linalg::inv(&batch)),
        &Array::eye(&cpu(), 4).broadcast_to(&[2, 4, 4]),
        1e-4,
    );
}

#[test]
fn a_matrix_without_factors_gives_nan() {
    let (singular, b) =
        (Array::from_slice(&cpu(), &[1.0, 2.0, 2.0, 4.0], &[2, 2]), Doubles::ones(&cpu(), &[2]));
    for result in [
        linalg::solve(&singular, &b),
        linalg::cholesky(&singular),
        linalg::cholesky(&-&singular),
        linalg::lstsq(&singular, &b),
    ] {
        assert!(result.isnan().all().item().unwrap(), "{result}");
    }
}

#[test]
fn least_squares_of_tall_and_wide_matrices() {
    let (a, b) = (
        noise(&cpu(), &[30, 3], 1) * Array::vector(&cpu(), &[1.0, 1e6, 1e-6]),
        noise(&cpu(), &[30], 2),
    );
    let slopes = (a.matmul(&linalg::lstsq(&a, &b)) - &b).matmul(&a) / a.std_axis(0);
    assert!(slopes.abs().max().item().unwrap() < 1e-12);
    let shortest = linalg::lstsq(
        &Array::from_slice(&cpu(), &[3.0f32, 4.0], &[1, 2]),
        &Array::vector(&cpu(), &[25.0]),
    );
    assert_close(&values(&shortest), &[3.0, 4.0], 1e-6);
}

#[test]
fn solves_have_gradients() {
    let at = [positive(&noise(&cpu(), &[4, 4], 1)), noise(&cpu(), &[4, 2], 2)];
    check_gradient(|[a, b]| linalg::solve(a, b), &at);
    check_gradient(|[a, b]| linalg::cholesky_solve(&linalg::cholesky(a), b), &at);
    check_gradient(|[a, b]| linalg::lstsq(b, a), &at);
}

#[test]
fn conjugate_gradients_solve_a_chain_of_springs() {
    let entries = Vec::from_iter((0..20).flat_map(|row| {
        (row - 1..=row + 1).filter(|it| (0..20).contains(it)).map(move |column| (row, column))
    }));
    for dev in devices() {
        let matrix = Csr {
            offsets: Array::vector(
                &dev,
                &Vec::from_iter(
                    (0..=20).map(|row| entries.partition_point(|it| it.0 < row) as i32),
                ),
            ),
            columns: Array::vector(&dev, &Vec::from_iter(entries.iter().map(|it| it.1))),
            values: Array::vector(
                &dev,
                &Vec::from_iter(entries.iter().map(|it| if it.0 == it.1 { 2.0 } else { -1.0 })),
            ),
        };
        let (b, at) = (Doubles::ones(&dev, &[20]), Doubles::arange(&dev, 20));
        let (x, iterations) = conjugate_gradient(|x| matrix.matvec(x), &b, 1e-12, 100).unwrap();
        assert_alike(&x, &((&at + 1) * (20 - &at) / 2), 1e-10);
        assert!(iterations <= 16);
        says(conjugate_gradient(|x| matrix.matvec(x), &b, 1e-12, 2), &["after 2 iterations"]);
        check_gradient(
            |[values, x]| Csr { values: values.clone(), ..matrix.clone() }.matvec(x),
            &[matrix.values.clone(), at],
        );
    }
}

#[test]
fn filters_at_each_border() {
    let (x, weights) = (
        Array::vector(&cpu(), &[1.0, 2.0, 4.0]),
        Array::vector(&cpu(), &[100.0, 10.0, 0.0, 0.0, 1.0]),
    );
    for (border, want) in [
        (Border::Zero, [4.0, 10.0, 120.0]),
        (Border::Nearest, [114.0, 114.0, 124.0]),
        (Border::Reflect, [214.0, 114.0, 122.0]),
    ] {
        assert_eq!(values(&correlate1d(&x, &weights, 0, border)), want);
    }
    let point = Doubles::ones(&cpu(), &[1, 1]).pad(&[(8, 8), (8, 8)]);
    let blurred = gaussian_filter(&point, 1.5, Border::Reflect);
    let spread = (blurred.sum_axis(0) * (Doubles::arange(&cpu(), 17) - 8).square()).sum();
    assert_close(
        &values(&concat(&[blurred.sum().flatten(), spread.flatten()], 0)),
        &[1.0, 2.25],
        1e-3,
    );
}

fn flood(mask: &[bool], columns: usize, diagonals: bool) -> Vec<i32> {
    let (mut labels, mut count) = (vec![0; mask.len()], 0);
    for first in 0..mask.len() {
        let mut pending = vec![first];
        count += i32::from(mask[first] && labels[first] == 0);
        while let Some(at) = pending.pop() {
            if mask[at] && labels[at] == 0 {
                labels[at] = count;
                let steps = |other: usize| {
                    [
                        (other / columns).abs_diff(at / columns),
                        (other % columns).abs_diff(at % columns),
                    ]
                };
                pending.extend((0..mask.len()).filter(|&it| {
                    matches!(steps(it), [0, 1] | [1, 0]) || diagonals && steps(it) == [1, 1]
                }));
            }
        }
    }
    labels
}

#[test]
fn components_are_those_of_a_flood_fill() {
    for dev in devices() {
        for (diagonals, least) in [(false, -0.15), (true, 0.15)] {
            let mask = noise(&dev, &[2, 9, 140], 1).greater(least);
            let want = Vec::from_iter(
                mask.to_vec()
                    .unwrap()
                    .chunks(9 * 140)
                    .flat_map(|image| flood(image, 140, diagonals)),
            );
            assert_eq!(label(&mask, diagonals).to_vec().unwrap(), want);
        }
    }
}
