//! Loops: repeated steps, which replay graphs, and optimisers.

use super::*;
use tile_array::{AdamW, Sgd, eval, jit, value_and_grad};

type Weights = [Doubles; 2];

fn loss(weights: &Weights, x: &Doubles) -> Doubles {
    x.matmul(&weights[0]).tanh().matmul(&weights[1]).square().mean()
}

fn first_weights(dev: &Device) -> Weights {
    [noise(dev, &[5, 6], 1), noise(dev, &[6, 2], 2)]
}

/// Every array that a step gave keeps its value, whichever are kept and however late they are read.
#[test]
fn replays_take_new_inputs_and_scalars_and_overwrite_nothing() {
    let train = |dev: &Device, keeps: fn(u64) -> bool, is_replayed: bool| {
        let (mut weights, mut kept) = (first_weights(dev), Vec::new());
        for step in 0..24 {
            let x = noise(dev, &[7, 5], step);
            let (value, gradients) = value_and_grad(|it: &Weights| loss(it, &x))(&weights);
            weights = [0, 1].map(|at| &weights[at] - &gradients[at] * (0.1 + 0.01 * step as f64));
            if is_replayed {
                eval(&[&value, &weights]).unwrap();
            } else {
                weights.iter().chain([&value]).for_each(|it| _ = it.to_vec().unwrap());
                tile_array::clear_cache();
            }
            kept.extend([value].into_iter().chain(keeps(step).then(|| weights[0].clone())));
        }
        Vec::from_iter(kept.iter().chain(&weights).flat_map(|it| it.to_vec().unwrap()))
    };
    for keeps in [|_| false, |step| step % 5 == 0] {
        let want = train(&cpu(), keeps, false);
        devices()
            .iter()
            .filter(|it| !it.is_sim())
            .for_each(|dev| assert_close(&train(dev, keeps, true), &want, 1e-10));
    }
}

#[test]
fn jit_traces_once_for_each_shape_and_number() {
    for dev in devices() {
        let traces = std::cell::Cell::new(0);
        let step = |(weights, optimizer, x, rate): &(Weights, AdamW, Doubles, f64)| {
            traces.set(traces.get() + 1);
            let mut optimizer = optimizer.clone();
            (optimizer.step(weights, &grad(|it: &Weights| loss(it, x))(weights), *rate), optimizer)
        };
        let (mut compiled, first) =
            (jit(step), (first_weights(&dev), AdamW::new(&first_weights(&dev))));
        let batch = |at: u64| {
            (noise(&dev, &[if at == 7 { 3 } else { 7 }, 5], at), if at < 9 { 0.1 } else { 0.05 })
        };
        let got = (0..12).map(batch).fold(first.clone(), |(weights, optimizer), (x, rate)| {
            compiled.call(&(weights, optimizer, x, rate)).unwrap()
        });
        assert_eq!(traces.get(), 3);
        if !dev.is_sim() {
            let want = (0..12).map(batch).fold(first, |(weights, optimizer), (x, rate)| {
                step(&(weights, optimizer, x, rate))
            });
            assert_alike(&got.0[0], &want.0[0], 1e-10);
        }
    }
}

#[test]
fn the_optimisers_follow_their_formulas() {
    let first = (Array::<f32>::full(&cpu(), &[1, 1], 3.0), Array::<f32>::full(&cpu(), &[1], 3.0));
    let (mut adam, mut sgd) = (AdamW::new(&first), Sgd::new(&first, 0.5));
    (adam.decay, adam.decays_vectors) = (0.5, false);
    let (mut by_adam, mut by_sgd) = (first.clone(), first.clone());
    let (mut decayed, mut plain, mut mean, mut square) = (3.0, 3.0, 0.0, 0.0);
    for (step, slope) in (1..).zip([2.0, -1.0, 4.0]) {
        let gradients = (first.0.ones_like() * slope, first.1.ones_like() * slope);
        (by_adam, by_sgd) =
            (adam.step(&by_adam, &gradients, 0.1), sgd.step(&by_sgd, &gradients, 0.1));
        (mean, square) = (0.9 * mean + 0.1 * slope, 0.999 * square + 0.001 * slope * slope);
        let push =
            0.1 * mean / (1.0 - 0.9f64.powi(step)) / (square / (1.0 - 0.999f64.powi(step))).sqrt();
        (decayed, plain) = (decayed * 0.95 - push, plain - push);
    }
    assert_close(
        &[by_adam.0, by_adam.1, by_sgd.0].map(|it| values(&it)[0]),
        &[decayed, plain, 3.0 - 0.1 * (2.0 + 0.0 + 4.0)],
        1e-6,
    );
}

#[test]
fn a_long_loop_that_never_looks_holds_a_short_chain() {
    let (mut u, mut v) = (Doubles::ones(&cpu(), &[2]), Doubles::zeros(&cpu(), &[2]));
    for _ in 0..100_000 {
        u = &u - &v * 1e-5;
        v = &v + &u * 1e-5;
    }
    assert!(kernels(&u) < 30, "{}", u.explain().unwrap());
    assert_close(&[values(&u)[0], values(&v)[1]], &[1f64.cos(), 1f64.sin()], 1e-4);
}

#[test]
fn a_long_chain_under_grad_overflows_no_stack() {
    let chain = |x: &Doubles| (0..100_000).fold(x.clone(), |y, _| -y);
    assert_eq!(grad(chain)(&Doubles::ones(&cpu(), &[])).item().unwrap(), 1.0);
}
