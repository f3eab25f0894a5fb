//! `pullback`, and what it makes of mistakes.

use super::*;

#[tile::autotune(B = [32, 64], key = [N])]
#[tile::jit]
fn product_and_sum<N: Dim, const B: usize>(
    a: &Tensor<f32, (N,)>,
    b: &Tensor<f32, (N,)>,
    product: &mut Tensor<f32, (N,)>,
    sum: &mut [f32],
) {
    let n = N::program_tile::<B>(0);
    product.store(n, a.load(n) * b.load(n));
    sum.atomic_add(0, a.load(n).sum::<0>(), Ordering::Relaxed);
}

fn line(dev: &Device, values: &[f32]) -> Array<f32, 1> {
    dev.upload(values, [values.len()]).unwrap()
}

#[test]
fn a_pullback_runs_the_kernel_and_takes_any_of_its_outputs() {
    for dev in Device::for_tests().unwrap() {
        let (a, b) = (line(&dev, &[1.0, 2.0, 3.0]), line(&dev, &[4.0, 5.0, 6.0]));
        let (mut product, mut sum) = (line(&dev, &[0.0; 3]), line(&dev, &[10.0]));
        let wrt = (&a, &b, Before::of(&sum));
        let pullback = product_and_sum(&a, &b, &mut product, &mut sum).pullback(&dev, wrt).unwrap();
        assert_eq!(
            (product.to_vec().unwrap(), sum.to_vec().unwrap()),
            (vec![4.0, 10.0, 18.0], vec![16.0])
        );

        let (d_product, d_sum) = (line(&dev, &[1.0, 0.0, -1.0]), line(&dev, &[0.5]));
        let seeded = [
            (
                pullback.seed(&product, &d_product),
                [&[4.0, 0.0, -6.0][..], &[1.0, 0.0, -3.0], &[0.0]],
            ),
            (pullback.seed(&sum, &d_sum), [&[0.5; 3], &[0.0; 3], &[0.5]]),
            (
                pullback.seed(&sum, &d_sum).seed(&product, &d_product),
                [&[4.5, 0.5, -5.5], &[1.0, 0.0, -3.0], &[0.5]],
            ),
        ];
        for (seeded, want) in seeded {
            let (da, db, before) = seeded.launch(&dev).unwrap();
            assert_eq!([da, db, before].map(|it| it.to_vec().unwrap()), want, "on {dev}");
        }
    }
}

#[test]
fn a_tensor_that_is_passed_twice_gets_both_shares() {
    for dev in Device::for_tests().unwrap() {
        let (a, mut square) = (line(&dev, &[1.0, 2.0, 3.0]), line(&dev, &[0.0; 3]));
        let pullback = product_and_sum(&a, &a, &mut square, &mut line(&dev, &[0.0]))
            .pullback(&dev, &a)
            .unwrap();
        let da = pullback.seed(&square, &line(&dev, &[1.0; 3])).launch(&dev).unwrap();
        assert_eq!(da.to_vec().unwrap(), [2.0, 4.0, 6.0], "on {dev}");
    }
}

#[test]
fn a_pullback_keeps_its_inputs_and_notices_that_one_was_written() {
    for dev in Device::for_tests().unwrap() {
        let (a, mut b) = (line(&dev, &[1.0, 2.0]), line(&dev, &[3.0, 4.0]));
        let (mut product, mut sum, ones) =
            (line(&dev, &[0.0; 2]), line(&dev, &[0.0]), line(&dev, &[1.0; 2]));
        let pullback =
            product_and_sum(&a, &b, &mut product, &mut sum).pullback(&dev, (&a, &b)).unwrap();
        drop(a);
        let (_, db) = pullback.seed(&product, &ones).launch(&dev).unwrap();
        assert_eq!(db.to_vec().unwrap(), [1.0, 2.0]);

        product_and_sum(&ones, &ones, &mut b, &mut sum).launch(&dev).unwrap();
        let error = pullback.seed(&product, &ones).launch(&dev).unwrap_err();
        assert!(
            error.to_string().contains("`b` has been written since the forward pass"),
            "{error}"
        );
    }
}

#[test]
fn a_mistake_is_named() {
    let dev = cpu();
    let [a, b, other, mut product] = [(); 4].map(|()| line(&dev, &[1.0, 2.0]));
    let mut sum = line(&dev, &[0.0]);
    let stranger = product_and_sum(&a, &b, &mut product, &mut sum).pullback(&dev, (&a, &other));
    says(stranger.unwrap_err(), &["wanted tensor 2", "none of its tensors"]);
    let twice = product_and_sum(&a, &b, &mut product, &mut sum).pullback(&dev, (&a, &a));
    says(twice.unwrap_err(), &["`a` is wanted twice"]);
    assert_eq!(sum.to_vec().unwrap(), [0.0]);

    let pullback = product_and_sum(&a, &b, &mut product, &mut sum).pullback(&dev, &a).unwrap();
    says(pullback.seed(&b, &other).launch(&dev).unwrap_err(), &["none of its outputs"]);
    says(pullback.seed(&product, &sum).launch(&dev).unwrap_err(), &["`product`", "[1]"]);
    says(pullback.seed(&product, &a).seed(&product, &b).launch(&dev).unwrap_err(), &["`product`"]);
}

#[test]
fn no_elements_give_no_gradient() {
    for dev in Device::for_tests().unwrap() {
        let (x, w) = (dev.zeros::<f32, 2>([0, 5]).unwrap(), line(&dev, &[1.0; 5]));
        let mut out = dev.zeros([0, 5]).unwrap();
        let pullback = models::layer_norm(&x, &w, &mut out).pullback(&dev, (&x, &w)).unwrap();
        let (dx, dw) = pullback.seed(&out, &x).launch(&dev).unwrap();
        assert_eq!((dx.shape(), dw.to_vec().unwrap()), ([0, 5], vec![0.0; 5]), "on {dev}");
    }
}
