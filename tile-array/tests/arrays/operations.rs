//! What the random expressions leave out: other types, special values, and operations with kernels of their own.

use super::*;
use tile::{bf16, f16};
use tile_array::{concat, stack};

#[test]
fn integers_and_masks() {
    for dev in devices() {
        let x = Array::<i32>::arange(&dev, 6).reshape(&[2, 3]) - 2;
        assert_eq!(((&x * 3 % 4) << 1).to_vec().unwrap(), [-4, -6, 0, 6, 4, 2]);
        assert_eq!(x.matmul(&x.t()).to_vec().unwrap(), [5, -4, -4, 14]);
        assert_eq!((x.sign() + x.abs().clip(1, 2)).to_vec().unwrap(), [1, 0, 1, 2, 3, 3]);
        assert_eq!((x.min().item().unwrap(), x.prod_axis(1).to_vec().unwrap()), (-2, vec![0, 6]));
        let mask = x.greater(0) ^ x.equal(2);
        assert_eq!(
            (mask.any_axis(1).to_vec().unwrap(), (!mask).all().item().unwrap()),
            (vec![false, true], false)
        );
        let bytes = Array::<u8>::full(&dev, &[3], 250).scatter_add(
            &Array::vector(&dev, &[0, 0, 7, -1]),
            0,
            4,
        );
        assert_eq!(bytes.to_vec().unwrap(), [2, 250, 254]);
        assert_eq!(x.one_hot::<u8>(2).sum_axis([0, 1]).to_vec().unwrap(), [1, 1]);
    }
}

#[test]
fn narrow_floats_are_summed_in_f32() {
    for dev in devices() {
        let x = Array::<f16>::full(&dev, &[5000], 100.0).eval().unwrap().clone();
        assert_eq!(x.mean().item().unwrap(), f16::from_f32(100.0));
        assert_eq!(
            Array::<bf16>::ones(&dev, &[1024]).sum().item().unwrap(),
            bf16::from_f32(1024.0)
        );
        let (a, b) =
            (noise(&dev, &[37, 70], 1).cast::<bf16>(), noise(&dev, &[70, 33], 2).cast::<bf16>());
        assert_close(
            &values(&a.matmul(&b).relu()),
            &values(&a.cast::<f64>().matmul(&b.cast()).relu()),
            1e-2,
        );
        // An extreme is found again, although it is rounded only when it is stored.
        let scaled = a * 1.001;
        assert_alike(
            &scaled.take_along_axis(&scaled.argmax_axis(1).expand_dims(1), 1).squeeze(1),
            &scaled.max_axis(1),
            1e-2,
        );
    }
}

#[test]
fn nan_spreads_and_goes_last() {
    for dev in devices() {
        let x = Array::from_slice(
            &dev,
            &[1.0, f32::NAN, 3.0, f32::NAN, 0.0, 2.0, 5.0, -1.0, 5.0, 4.0],
            &[2, 5],
        );
        assert_close(&values(&x.max_axis(1)), &[f64::NAN, 5.0], 0.0);
        assert_close(
            &values(&x.slice(0, ..1).minimum(2.0).relu()),
            &[1.0, f64::NAN, 2.0, f64::NAN, 0.0],
            0.0,
        );
        assert_eq!(
            (x.argmax_axis(1).to_vec().unwrap(), x.argmin_axis(-1).to_vec().unwrap()),
            (vec![1, 1], vec![1, 2])
        );
        assert_eq!(x.argsort(1).to_vec().unwrap(), [4, 0, 2, 1, 3, 2, 0, 4, 1, 3]);
        let hidden = Array::vector(&dev, &[f32::NEG_INFINITY, 1e30, 1e30]);
        assert_eq!(hidden.softmax(0).to_vec().unwrap(), [0.0, 0.5, 0.5]);
        assert_eq!(hidden.slice(0, ..1).logsumexp().item().unwrap(), f32::NEG_INFINITY);
    }
}

#[test]
fn a_long_variance_survives_an_offset_and_an_outlier() {
    let x = concat(&[Doubles::full(&cpu(), &[1], 300.0), noise(&cpu(), &[40_000], 1)], 0) + 1e4;
    let narrow = x.cast::<f32>().eval().unwrap().clone();
    assert_close(&values(&narrow.var()), &values(&narrow.cast::<f64>().var()), 1e-6);
    assert_close(&values(&Array::vector(&cpu(), &[1.0, 3.0]).sample_var()), &[2.0], 0.0);
}

#[test]
fn long_rows_are_sorted_and_summed() {
    for shape in [[1, 2500], [2, 2100]] {
        let x = noise(&cpu(), &shape, 1);
        let mut want = values(&x);
        want.chunks_mut(shape[1]).for_each(|row| row.sort_by(f64::total_cmp));
        assert_eq!(values(&x.sort(1)), want);
        assert_alike(&x.cumulative_sum(1).index_axis(1, -1), &x.sum_axis(1), 1e-12);
    }
    check_gradient(|[x]| x.sort(0), &[noise(&cpu(), &[5, 3], 1)]);
}

#[test]
fn views_and_constructors() {
    let dev = cpu();
    let x = Array::<i32>::arange(&dev, 6).reshape(&[2, 3]);
    assert_eq!(x.roll(1, 1).to_vec().unwrap(), [2, 0, 1, 5, 3, 4]);
    assert_eq!(x.slice(1, -2..9).flip(0).to_vec().unwrap(), [4, 5, 1, 2]);
    assert_eq!(
        (x.tril(0).to_vec().unwrap(), x.diagonal().to_vec().unwrap()),
        (vec![0, 0, 0, 3, 4, 0], vec![0, 4])
    );
    assert_eq!(
        stack(&vec![x.clone(); 70], 1).sum_axis(1).to_vec().unwrap(),
        [0, 70, 140, 210, 280, 350]
    );
    assert_eq!(
        x.gather(&[&Array::vector(&dev, &[1, 0, 2]), &Array::vector(&dev, &[-1])])
            .to_vec()
            .unwrap(),
        [5, 2, 0]
    );
    assert_eq!(Array::<f32>::linspace(&dev, 1.0, 2.0, 3).to_vec().unwrap(), [1.0, 1.5, 2.0]);
    assert_eq!(Array::<i32>::eye(&dev, 2).to_string(), "[[1, 0],\n [0, 1]]");
}

#[test]
fn random_numbers_have_their_moments_on_every_device() {
    let draw = |dev: &Device| Array::<f32>::normal(dev, 3, &[40, 50]);
    devices().iter().for_each(|dev| assert_alike(&draw(dev), &draw(&cpu()), 1e-5));
    let (normal, dice) =
        (Doubles::normal(&cpu(), 1, &[10_000]), Array::<i32>::integers(&cpu(), 2, 6, &[1000]));
    assert!(
        normal.mean().item().unwrap().abs() < 0.04
            && (normal.std().item().unwrap() - 1.0).abs() < 0.04
    );
    assert_eq!((dice.min().item().unwrap(), dice.max().item().unwrap()), (0, 5));
}

#[test]
fn every_function_has_its_slope() {
    let at = [noise(&cpu(), &[9], 1) * 0.4 + 0.5, noise(&cpu(), &[9], 2) + 1.5];
    let unary: [fn(&Doubles) -> Doubles; 26] = [
        Doubles::exp,
        Doubles::expm1,
        Doubles::log,
        Doubles::log2,
        Doubles::log10,
        Doubles::log1p,
        Doubles::sin,
        Doubles::cos,
        Doubles::tan,
        Doubles::asin,
        Doubles::acos,
        Doubles::atan,
        Doubles::sinh,
        Doubles::cosh,
        Doubles::tanh,
        Doubles::erf,
        Doubles::erfc,
        Doubles::sigmoid,
        Doubles::rsqrt,
        Doubles::sqrt,
        Doubles::reciprocal,
        Doubles::silu,
        Doubles::gelu,
        Doubles::std,
        Doubles::logsumexp,
        Doubles::prod,
    ];
    unary.into_iter().for_each(|f| check_gradient(|[x, y]| f(x) * y, &at));
    check_gradient(
        |[x, y]| {
            x.pow(y) + x.atan2(y) + x.hypot(y) + y % x + x.maximum(y - 1)
                - (x - 0.5).abs().copysign(y - 1.5)
        },
        &at,
    );
    check_gradient(
        |[x, y]| {
            (x - 0.5).relu()
                + y.clip(1, 2)
                + x.minimum(0.5)
                + y.log_softmax(0)
                + x.floor()
                + x.sign()
        },
        &at,
    );
    let with_zeros = Array::from_slice(&cpu(), &[2.0, 0.0, 3.0, 0.0, 0.0, 5.0], &[2, 3]);
    check_gradient(
        |[x]| grad(|x: &Doubles| x.prod_axis(1).sum())(x) + x.prod_axis(0),
        &[with_zeros],
    );
}

#[test]
fn convolution_and_pooling() {
    for dev in devices() {
        let x = Array::<f32>::arange(&dev, 20).reshape(&[1, 1, 4, 5]);
        assert_eq!(
            x.conv2d(&Array::ones(&dev, &[1, 1, 2, 2]), [3, 4], [1, 1]).to_vec().unwrap(),
            [0.0, 7.0, 25.0, 64.0]
        );
        assert_eq!(x.max_pool([2, 2], [2, 2]).to_vec().unwrap(), [6.0, 8.0, 16.0, 18.0]);
        assert_eq!(x.mean_pool([3, 3], [1, 2]).to_vec().unwrap(), [6.0, 8.0, 11.0, 13.0]);
    }
    let at = [noise(&cpu(), &[2, 3, 8, 7], 1), noise(&cpu(), &[4, 3, 3, 2], 2)];
    for (stride, padding) in [([1, 1], [1, 0]), ([2, 3], [0, 3])] {
        let layer = |[x, w]: &[Doubles; 2]| x.conv2d(w, stride, padding).tanh();
        check_gradient(|it| layer(it).max_pool([2, 2], [1, 2]), &at);
        check_gradient(|it| grad(|it: &[Doubles; 2]| layer(it).sum())(it)[1].clone(), &at);
    }
}
