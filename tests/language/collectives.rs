//! Reductions, scans, and closures on single elements.

use crate::bench::*;
use tile::prelude::*;

#[tile::jit]
fn fold_rows<const R: usize, const C: usize>(x: &Tensor<i32, (R, C)>, out: &mut [i64]) {
    let x = x.load((.., ..));
    let numbers = [x.sum::<1>(), (x | 1).product::<1>(), x.amax::<1>(), x.amin::<1>()];
    let bits = [x.reduce_and::<1>(), x.reduce_or::<1>(), x.reduce_xor::<1>()];
    let tests = [(x > 48).any::<1>(), (x > -49).all::<1>()].map(|mask| mask as i32);
    let narrow = [&numbers[..], &bits, &tests].concat().into_iter().map(|x| x as i64);
    let wide = [(x > 0).count::<1>(), x.argmax::<1>(), x.t().argmin::<0>().t()];
    for (column, result) in narrow.chain(wide).enumerate() {
        out.store(arange::<R>() * 12 + column, result.squeeze::<1>());
    }
}

#[test]
fn reductions_match_iterators() {
    for (rows, cols) in [(4, 64), (5, 21), (3, 1)] {
        let x = noise(rows * cols, 50);
        let want = x.chunks(cols).flat_map(|row| {
            let all = || row.iter().copied();
            let (most, least) = (all().max().unwrap(), all().min().unwrap());
            let find = |wanted| all().position(|x| x == wanted).unwrap() as i32;
            let fold = |rule: fn(i32, i32) -> i32| all().reduce(rule).unwrap();
            let product = all().fold(1i32, |product, x| product.wrapping_mul(x | 1));
            let bits = [fold(|a, b| a & b), fold(|a, b| a | b), fold(|a, b| a ^ b)];
            let tests = [(most > 48).into(), (least > -49).into()];
            let wide = [all().filter(|&x| x > 0).count() as i32, find(most), find(least)];
            [&[all().sum(), product, most, least][..], &bits, &tests, &wide].concat()
        });
        let want = Vec::from_iter(want.map(i64::from));
        everywhere(|on| {
            let x = on.shaped(&x, [rows, cols]);
            assert_eq!(on.output(rows * 12, |out| on.run(fold_rows(&x, out))), want);
        });
    }
}

#[tile::jit]
fn half_sums(out: &mut [bf16]) {
    let ones = full::<bf16, shape![1000]>(1);
    out.store(0, ones.sum::<0>());
    out.store(1, ones.cumsum::<0>().amax::<0>());
}

#[test]
fn half_precision_sums_accumulate_in_f32() {
    everywhere(|on| {
        assert_eq!(on.output(2, |out| on.run(half_sums(out))), [bf16::from_f32(1e3); 2])
    });
}

#[tile::jit]
fn extremes<const B: usize>(x: &Tensor<f32, (B,)>, out: &mut [f32]) {
    let x = x.load(..);
    let ((most, first), (least, at)) = (x.amax_with_index::<0>(), (-x).amin_with_index::<0>());
    for (i, result) in [x.amax::<0>(), most, -least, first as f32, at as f32].iter().enumerate() {
        out.store(i, *result);
    }
}

#[test]
fn max_and_argmax_skip_nan() {
    let (nan, inf) = (f32::NAN, f32::INFINITY);
    let cases: [(&[f32], f32, f32); 5] = [
        (&[nan, 2.0, 9.0, 9.0], 9.0, 2.0),
        (&[inf, nan], inf, 0.0),
        (&[nan, inf], inf, 1.0),
        (&[nan, -inf], -inf, 1.0),
        (&[nan; 64], nan, 0.0),
    ];
    everywhere(|on| {
        for (x, most, at) in cases {
            let got = on.output(5, |out| on.run(extremes(&on.up(x), out)));
            assert_same(&got, &[most, most, most, at, at]);
        }
    });
}

#[tile::jit]
fn running(x: &[i32], out: &mut [i32]) {
    let x = x.load(arange::<60>()).reshape::<shape![5, 12]>();
    put(out, 0, x.cumsum::<1>());
    put(out, 60, x.cumprod::<0>());
}

#[test]
fn running_sums_and_products() {
    let x = noise(60, 9);
    let sums = table(60, |i| x[i - i % 12..=i].iter().sum::<i32>());
    let products = table(60, |i| x[i % 12..=i].iter().step_by(12).product());
    everywhere(|on| {
        let got = on.output(120, |out| on.run(running(&on.up(&x), out)));
        assert_eq!(got, [&sums[..], &products].concat());
    });
}

#[tile::jit]
fn recurrence(gain: &[i32], input: &[i32], out: &mut [i32]) {
    let i = arange::<4>();
    let steps = (gain.load(i), input.load(i));
    out.store(i, steps.scan::<0>(|(g, v), (h, w)| (g * h, v * h + w)).1);
    out.store(i + 4, steps.scan_rev::<0>(|(g, v), (h, w)| (g * h, v * h + w)).1);
}

#[tile::jit]
fn keep_one<const B: usize>(out: &mut [i64]) {
    let i = arange::<B>();
    out.store(i, (i + 1).scan::<0>(|left, _| left));
    out.store(B, (i + 1).reduce::<0>(|left, _| left));
    out.store(B + 1, (i + 1).reduce::<0>(|_, right| right));
}

#[test]
fn closures_need_not_commute() {
    everywhere(|on| {
        let (gain, input) = (on.up(&[2, 3, 1, 2]), on.up(&[1, 1, 5, 0]));
        let got = on.output(8, |out| on.run(recurrence(&gain, &input, out)));
        assert_eq!(got, [1, 4, 9, 18, 33, 16, 5, 0]);
        for n in [32, 64, 100, 128, 1024] {
            let got = on.output(n + 2, |out| on.run(keep_one(out, n)));
            assert_eq!(got, [vec![1; n + 1], vec![n as i64]].concat());
        }
    });
}

#[tile::jit]
fn moments(out: &mut [f32]) {
    let i = arange::<1024>();
    let x = (i + 1) as f32;
    let each = (x, x.zeros_like(), x.zeros_like() + 1.0);
    let (mean, squares, count) = each.reduce::<0>(|(a, sa, na), (b, sb, nb)| {
        let (step, count) = (b - a, na + nb);
        (a + step * nb / count, sa + sb + step * step * na * nb / count, count)
    });
    out.store(i, mean);
    out.store(i + 1024, squares / count);
}

#[test]
fn every_copy_of_a_reduction_has_the_same_bits() {
    everywhere(|on| {
        let got = on.output(2048, |out| on.run(moments(out)));
        assert_close(&[got[0], got[1024]], &[512.5, 87381.25], 1e-5);
        assert_eq!(got, [[got[0]; 1024], [got[1024]; 1024]].concat());
    });
}

#[tile::jit]
fn online_softmax<N: Dim>(x: &Tensor<f32, (N,)>, out: &mut Tensor<f32, (Size<2>, N)>) {
    let (mut top, mut total) = (f32::NEG_INFINITY, 0.0);
    for n in N::tiles::<128>() {
        let x = x.load_or(n, f32::NEG_INFINITY);
        let next = top.max(x.amax::<0>());
        total = total * top.exp_sub(next) + x.exp_sub(next).sum::<0>();
        top = next;
    }
    let n = N::whole::<256>();
    out.store((0, n), x.load(n).exp_sub(top) / total);
    out.store((1, n), x.load(n).softmax::<0>());
}

#[test]
fn softmax_survives_a_chunk_of_negative_infinity() {
    let x = table(256, |i| if i < 254 { f32::NEG_INFINITY } else { 0.0 });
    everywhere(|on| {
        let got = on.shaped_output([2, 256], |out| on.run(online_softmax(&on.up(&x), out)));
        assert_eq!(got, table(512, |i| if i % 256 < 254 { 0.0 } else { 0.5 }));
    });
}

#[tile::jit]
fn walks(limit: i32, out: &mut [i32]) {
    let i = arange::<40>();
    let (steps, is_long) = (i as i32 + 1).map_elementwise(|mut n| {
        let mut steps = 0;
        while n != 1 {
            if steps == limit {
                return (steps, scalar(true));
            }
            n = if n % 2 == 0 { n / 2 } else { 3 * n + 1 };
            steps += 1;
        }
        (steps, scalar(false))
    });
    out.store(i, is_long.select(-steps, steps));
    out.store(40, steps.reduce::<0>(|a, b| if a < b { b } else { a }));
}

#[test]
fn each_element_takes_its_own_path_through_a_closure() {
    let next = |&n: &usize| (n != 1).then_some(if n % 2 == 0 { n / 2 } else { 3 * n + 1 });
    let mut want = table(40, |i| match std::iter::successors(Some(i + 1), next).count() - 1 {
        steps @ ..=20 => steps as i32,
        _ => -20,
    });
    want.push(20);
    everywhere(|on| assert_eq!(on.output(41, |out| on.run(walks(20, out))), want));
}

#[tile::jit]
fn add_in_ptx(x: &[i32], out: &mut [i32]) {
    let i = arange::<50>();
    let operands = (x.load(i), i as i32);
    // SAFETY: the instruction writes only its result.
    out.store(i, unsafe { operands.inline_ptx("add.s32 $0, $1, $2;", |(a, b)| a + b) });
}

#[test]
fn inline_ptx_and_its_closure_agree() {
    let x = noise(50, 1000);
    everywhere(|on| {
        let got = on.output(50, |out| on.run(add_in_ptx(&on.up(&x), out)));
        assert_eq!(got, table(50, |i| x[i] + i as i32));
    });
}
