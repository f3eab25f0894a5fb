//! Programs whose threads must wait for each other, in loops and branches.

use crate::bench::*;
use tile::prelude::*;

#[tile::jit]
fn transposes(x: &Tensor<f32, shape![64, 64]>, trips: i32, out: &mut Tensor<f32, shape![64, 64]>) {
    let mut x = x.load((.., ..));
    for _ in 0..trips {
        x = x.t() + 1.0;
    }
    out.store((.., ..), x);
}

#[test]
fn a_loop_reuses_its_staging_buffer() {
    everywhere(|on| {
        let x = on.shaped(&table(4096, |i| i as f32), [64, 64]);
        let got = on.shaped_output([64, 64], |out| on.run(transposes(&x, 3, out)));
        assert_eq!(got, table(4096, |i| (i % 64 * 64 + i / 64 + 3) as f32));
    });
}

#[tile::jit(grid = 2)]
fn sum_if(flags: &[i32], x: &[f32], out: &mut [f32]) {
    if flags.load(program_id(0)) <= 0 {
        return;
    }
    out.store(program_id(0), x.load(arange::<256>()).sum::<0>());
}

#[test]
fn a_reduction_may_follow_an_early_return() {
    everywhere(|on| {
        let got = on.output(2, |out| on.run(sum_if(&on.up(&[1, 0]), &on.up(&[1.0; 256]), out)));
        assert_eq!(got, [256.0, sentinel()]);
    });
}

#[tile::jit]
fn sum_then_multiply<K: Dim>(
    a: &Tensor<f16, (Size<32>, K)>,
    b: &Tensor<f16, (K, Size<32>)>,
    x: &[f32],
    out: &mut Tensor<f32, shape![32, 32]>,
) {
    let mut acc = full::<f32, shape![32, 32]>(x.load(arange::<512>()).sum::<0>() - 512.0);
    for k in K::tiles::<32>() {
        acc += dot(a.load((.., k)), b.load((k, ..)));
    }
    out.store((.., ..), acc);
}

#[test]
fn pipelining_holds_for_any_trip_count_after_a_reduction() {
    everywhere(|on| {
        let x = on.up(&[1.0; 512]);
        for (stages, k) in (1..=5).flat_map(|stages| (0..=6).map(move |trips| (stages, 32 * trips)))
        {
            let ones = vec![f16::ONE; 32 * k];
            let (a, b) = (on.shaped(&ones, [32, k]), on.shaped(&ones, [k, 32]));
            let got = on.shaped_output([32, 32], |out| {
                on.run(sum_then_multiply(&a, &b, &x, out).stages(stages));
            });
            assert_eq!(got, [k as f32; 1024], "with {stages} stages");
        }
    });
}
