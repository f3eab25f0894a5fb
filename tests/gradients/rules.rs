//! Gradients that the user states.

use super::*;
use tile::ErrorKind;

/// Rounds, and passes the gradient straight through where `x` is positive.
#[tile::func]
fn quantised(x: Tile<f32, shape![4]>) -> Tile<f32, shape![4]> {
    x.round().with_gradient(x, |dy| (x > 0.0).select(dy, 0.0))
}

#[tile::jit]
fn steps(x: &[f32], y: &mut [f32]) {
    let v = x.load(arange::<4>());
    y.store(arange::<4>(), quantised(v) * 10.0 + v * v.stop_gradient());
}

#[test]
fn a_function_has_its_own_rule_and_a_value_none() {
    for dev in Device::for_tests().unwrap() {
        let (x, mut y) = (dev.upload(&[0.25, 1.75, -1.25], [3]).unwrap(), dev.zeros([3]).unwrap());
        let pullback = steps(&x, &mut y).pullback(&dev, &x).unwrap();
        assert_eq!(y.to_vec().unwrap(), [0.0625, 23.0625, -8.4375]);
        let dx =
            pullback.seed(&y, &dev.upload(&[1.0, 2.0, 1.0], [3]).unwrap()).launch(&dev).unwrap();
        assert_eq!(dx.to_vec().unwrap(), [10.25, 23.5, -1.25], "on {dev}");
    }
}

#[tile::jit]
fn cube<const SLOPE: usize>(x: &[f32], y: &mut [f32]) {
    let v = x.load(arange::<4>());
    // SAFETY: the instruction writes only its result.
    let cubed = unsafe { (v, v * v).inline_ptx("mul.f32 $0, $1, $2;", |(a, b)| a * b) };
    y.store(arange::<4>(), cubed.with_gradient(v, |dy| dy * v * v * SLOPE as f32));
}

#[test]
fn gradcheck_tells_a_right_rule_from_a_wrong_one() {
    let (x, mut y) = (random([4], 1), random([4], 2));
    cube(&x, &mut y, 3).gradcheck(&x).unwrap();
    let error = cube(&x, &mut y, 2).gradcheck(&x).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Disagreement);
    says(error, &["the gradient of `x` at [", "finite differences"]);
    assert_eq!(y.to_vec().unwrap(), random::<f32, 1>([4], 2).to_vec().unwrap());
}

#[tile::jit]
fn exponential_backward<N: Dim>(
    y: &Tensor<f32, (N,)>,
    dy: &Tensor<f32, (N,)>,
    rate: f32,
    dx: &mut Tensor<f32, (N,)>,
) {
    let n = N::program_tile::<32>(0);
    dx.store(n, y.load(n) * dy.load(n) * rate);
}

#[tile::gradient(exponential_backward(y, d_y, claimed, d_x).launch(stream))]
#[tile::jit]
fn exponential<N: Dim>(
    x: &Tensor<f32, (N,)>,
    bias: &[f32],
    rate: f32,
    claimed: f32,
    y: &mut Tensor<f32, (N,)>,
) {
    let n = N::program_tile::<32>(0);
    y.store(n, (x.load(n) * rate + bias.load(0) + claimed * 0.0).exp());
}

#[test]
fn a_kernel_has_its_own_backward_kernel() {
    for dev in Device::for_tests().unwrap() {
        let (x, bias, mut y) =
            (dev.zeros([2]).unwrap(), dev.zeros([1]).unwrap(), dev.zeros([2]).unwrap());
        let pullback = exponential(&x, &bias, 2.0, 5.0, &mut y).pullback(&dev, &x).unwrap();
        let dx = pullback.seed(&y, &dev.upload(&[1.0, 2.0], [2]).unwrap()).launch(&dev).unwrap();
        assert_eq!(dx.to_vec().unwrap(), [5.0, 10.0], "on {dev}");

        exponential(&x, &bias, 3.0, 5.0, &mut y).launch(&dev).unwrap();
        says(pullback.seed(&y, &dx).launch(&dev).unwrap_err(), &["`y` has been written"]);
    }
}

#[test]
fn a_kernels_rule_is_checked_and_must_give_what_is_wanted() {
    let (x, bias, mut y) = (random([37], 1), random([1], 2), random([37], 3));
    exponential(&x, &bias, 2.0, 2.0, &mut y).gradcheck(&x).unwrap();
    let wrong = exponential(&x, &bias, 2.0, 2.1, &mut y).gradcheck(&x).unwrap_err();
    assert_eq!(wrong.kind(), ErrorKind::Disagreement);
    let missing = exponential(&x, &bias, 2.0, 2.0, &mut y).pullback(&cpu(), &bias).unwrap_err();
    says(missing, &["does not write `d_bias`"]);
}

#[tile::jit]
fn kinks(x: &[f32], y: &mut [f32]) {
    let v = x.load(arange::<4>());
    y.store(0, v.amax::<0>());
    y.store(1, v.abs().sum::<0>());
    y.store(2, v.max(0.0).sum::<0>());
    y.store(3, v.clamp(0.0, 2.0).sum::<0>());
    y.store(4, (v > 0.0).select(v.sqrt(), 0.0).sum::<0>());
}

#[test]
fn kinks_have_pytorchs_slopes_and_a_mask_hides_an_infinite_one() {
    let slopes = [
        [0.0, 0.0, 0.5, 0.5],
        [-1.0, 0.0, 1.0, 1.0],
        [0.0, 0.5, 1.0, 1.0],
        [0.0, 1.0, 0.0, 0.0],
        [0.0, 0.0, 0.25, 0.25],
    ];
    for dev in Device::for_tests().unwrap() {
        let (x, mut y) =
            (dev.upload(&[-1.0, 0.0, 4.0, 4.0], [4]).unwrap(), dev.zeros([5]).unwrap());
        let pullback = kinks(&x, &mut y).pullback(&dev, &x).unwrap();
        for (output, want) in slopes.into_iter().enumerate() {
            let dy = dev.upload(&[0, 1, 2, 3, 4].map(|at| f32::from(at == output)), [5]).unwrap();
            assert_eq!(
                pullback.seed(&y, &dy).launch(&dev).unwrap().to_vec().unwrap(),
                want,
                "on {dev}"
            );
        }
    }
}
