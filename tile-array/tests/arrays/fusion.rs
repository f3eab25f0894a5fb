//! How many kernels an expression takes, and that long and wide ones are right.

use super::*;
use tile_array::{AdamW, Keep, explain};

fn stored(shape: &[usize]) -> Array<f32> {
    Array::from(cpu().scratch::<f32, 1>([shape.iter().product()]).unwrap()).reshape(shape)
}

#[test]
fn each_kind_of_fusion_gives_one_kernel() {
    let (x, w, bias) = (stored(&[512, 1024]), stored(&[1024, 1024]), stored(&[1024]));
    let normal = (&x - x.mean_axis(Keep(1))) * (x.var_axis(Keep(1)) + 1e-5).rsqrt() * &bias;
    let padded = x.pad(&[(1, 1), (1, 1)]);
    let ids = Array::<i32>::zeros(&cpu(), &[4, 9]);
    for expression in [
        (&x * 2.0 + &bias).tanh().greater(&x).select(x.exp(), 0.0),
        (&w + w.t()).reshape(&[32, 32, 1024]).permute_dims(&[1, 0, 2]).slice_by(2, .., 2) * 3.0,
        padded.slice(0, 2..).slice(1, 1..-1) + padded.slice(0, 1..-1).slice(1, ..-2) - &x,
        x.softmax(1),
        normal,
        (&x * &x).sum_axis(0).sqrt(),
        x.argmax_axis(1).cast(),
        (x.matmul(&w.t()).reshape(&[8, 64, 1024]) + &bias).gelu(),
        w.take(&ids, 0) * 2.0 + &bias,
        x.max_pool([2, 2], [2, 2]),
    ] {
        assert_eq!(kernels(&expression), 1, "{}", expression.explain().unwrap());
    }
}

#[test]
fn the_report_says_why_it_cuts() {
    let (x, w) = (stored(&[512, 1024]), stored(&[1024, 1024]));
    let report = ((&x - x.mean()) / x.std()).explain().unwrap();
    assert!(
        report.starts_with("2 kernels") && report.contains("too long for one program"),
        "{report}"
    );
    let report = x.exp().matmul(&w).softmax(1).explain().unwrap();
    assert!(
        report.starts_with("3 kernels")
            && report.contains("a matmul takes it")
            && report.contains("fusion.rs:"),
        "{report}"
    );
}

#[test]
fn an_update_joins_the_kernel_of_its_gradient() {
    let (x, w) = (stored(&[512, 1024]), stored(&[1024, 256]));
    let mut optimizer = AdamW::new(&w);
    let new = optimizer.step(&w, &grad(|w: &Array<f32>| x.matmul(w).tanh().sum())(&w), 0.1);
    let report = explain(&[&new, &optimizer]).unwrap();
    // The step's factors, and two products.
    assert!(report.starts_with("3 kernels"), "{report}");
}

#[test]
fn long_rows_and_columns_take_several_passes() {
    for dev in devices() {
        for (shape, along) in [([2, 17_000], 1), ([300, 40], 0), ([600, 70], 0)] {
            let x = noise(&dev, &shape, 1);
            let (weights, total) = (
                x.exp().eval().unwrap().clone(),
                x.exp().sum_axis(Keep(along)).eval().unwrap().clone(),
            );
            assert_alike(&x.softmax(along), &(weights / total), 1e-12);
        }
    }
}

#[test]
fn a_stencil_of_many_steps_stays_small() {
    let first = noise(&cpu(), &[9, 11], 1);
    let step = |u: &Doubles| (u.roll(0, 1) + u.roll(1, -1) + u) * 0.33;
    let fused = (0..40).fold(first.clone(), |u, _| step(&u));
    assert!(kernels(&fused) <= 40);
    assert_alike(&fused, &(0..40).fold(first, |u, _| step(&u).eval().unwrap().clone()), 1e-12);
}

#[test]
fn a_dear_row_that_serves_many_is_computed_once() {
    let x = Array::<f32>::zeros(&cpu(), &[1 << 16, 64]).eval().unwrap().clone();
    let scaled = |x: &Array<f32>| (x / x.std_axis(tile_array::Keep(0))).explain().unwrap();
    assert!(
        scaled(&x).starts_with("2 kernels") && scaled(&x).contains("serves many rows"),
        "{}",
        scaled(&x)
    );
    assert!(!scaled(&x.slice(0, ..100)).contains("serves many rows"));
}

#[test]
fn long_rows_have_one_softmax_whether_or_not_they_stay_in_registers() {
    for dev in devices().into_iter().filter(|it| !it.is_sim()) {
        for len in [20_001, 32_768, 32_769] {
            let x = noise(&dev, &[len], 1);
            let rows =
                x.cast::<f32>().broadcast_to(&[256, len]).contiguous().eval().unwrap().clone();
            let last = rows.softmax(1).eval().unwrap().index_axis(0, -1);
            assert_close(&values(&last), &values(&x.softmax(0)), 1e-5);
        }
    }
}

#[test]
fn long_unaligned_rows_are_joined() {
    for dev in devices() {
        let x = noise(&dev, &[2, 4099], 1).cast::<f32>().eval().unwrap().clone();
        let mut want = values(&x);
        want.chunks_mut(4099).for_each(|row| row.rotate_right(5));
        assert_eq!(
            x.roll(1, 5).to_vec().unwrap(),
            Vec::from_iter(want.iter().map(|&it| it as f32))
        );
    }
}

#[test]
fn a_long_expression_before_a_reduction_compiles() {
    for (shape, along) in [([2, 5000], 1), ([300, 32], 0)] {
        let [got, want] = [Device::sim(tile::Target::Sm90).unwrap(), cpu()].map(|dev| {
            let x = noise(&dev, &shape, 1).cast::<f32>().eval().unwrap().clone();
            (0..40).fold(x, |x, _| x.sin()).softmax(along)
        });
        assert_alike(&got, &want, 1e-5);
    }
}
