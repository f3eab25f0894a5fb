//! Sizes, broadcasting and the operations that move elements.

use crate::bench::*;
use tile::prelude::*;

const W: usize = 6;
const WIDE: usize = 12;

#[tile::func]
fn ramp<const B: usize, const DOWN: bool>() -> Tile<i64, (B,)> {
    if DOWN { -arange::<B>() } else { arange::<B>() }
}

#[tile::jit]
fn sizes<const B: usize>(out: &mut [i64]) {
    out.store(0, (arange::<{ B * 2 }>() + arange::<{ 2 * B }>()).amax::<0>());
    out.store(1, (arange::<{ B / 2 }>() + arange::<Half<B>>()).amax::<0>());
    out.store(2, arange::<{ (B + W) * B - 1 }>().amax::<0>());
    out.store(3, (arange::<W>() + arange::<6>()).amax::<0>());
    out.store(
        4,
        (full::<i64, (B, W)>(1) + zeros::<i64, shape![B, W]>())
            .sum::<0>()
            .sum::<1>()
            .reshape::<()>(),
    );
    out.store(5, ramp::<WIDE, true>().amin::<0>());
    out.store(6, ramp::<{ B * B }, false>().amax::<0>());
}

#[test]
fn sizes_take_arithmetic_and_outer_constants() {
    everywhere(|on| {
        assert_eq!(on.output(7, |out| on.run(sizes(out, 4))), [14, 2, 38, 10, 24, -11, 15])
    });
}

#[tile::jit]
fn broadcasting(out: &mut [i64]) {
    let first = arange::<2>().reshape::<shape![2, 1, 1, 1]>() * 1000;
    let second = arange::<3>().col().unsqueeze::<2>() * 100;
    let all = first + second + arange::<5>().col() * 10 + arange::<4>();
    put(out, 0, all);
    put(out, 120, arange::<4>().broadcast::<shape![3, 4]>());
    out.store(arange::<4>() + 132, arange::<4>().zeros_like());
}

#[test]
fn shapes_align_at_their_last_axis() {
    let digits = table(120, |i| (i / 60 * 1000 + i / 20 % 3 * 100 + i / 4 % 5 * 10 + i % 4) as i64);
    let want = [digits, [0, 1, 2, 3].repeat(3), vec![0; 4]].concat();
    everywhere(|on| assert_eq!(on.output(136, |out| on.run(broadcasting(out))), want));
}

#[tile::jit]
fn moves<const R: usize, const C: usize>(out: &mut [i64]) {
    let x = arange::<{ R * C }>().reshape::<(R, C)>();
    let count = R * C;
    let (left, right) = (x.slice::<1, 3>(0), x.slice::<1, { C - 3 }>(3));
    let (even, odd) = x.reshape::<shape![R, { C / 2 }, 2]>().split();
    put(out, 0, x.t());
    put(out, count, x.flip::<0>());
    put(out, 2 * count, x.flip::<1>());
    put(out, 3 * count, right.concat::<1, C>(left));
    put(out, 4 * count, odd.interleave::<C>(even));
    put(out, 5 * count, even.join(odd).permute::<2, 0, 1>());
    put(out, 6 * count, even.join(odd).t());
}

#[test]
fn elements_move_as_documented() {
    for (rows, cols) in [(8, 16), (3, 10)] {
        let (count, half) = (rows * cols, cols / 2);
        let want = table(7 * count, |at| {
            let (i, r, c) = (at % count, at % count / cols, at % cols);
            let source = match at / count {
                0 => i % rows * cols + i / rows,
                1 => (rows - 1 - r) * cols + c,
                2 => r * cols + cols - 1 - c,
                3 => r * cols + (c + 3) % cols,
                4 => i ^ 1,
                5 => i % (count / 2) * 2 + i / (count / 2),
                _ => r * cols + c % half * 2 + c / half,
            };
            source as i64
        });
        everywhere(|on| {
            assert_eq!(on.output(7 * count, |out| on.run(moves(out, rows, cols))), want)
        });
    }
}

#[tile::jit]
fn pick_and_place(index: &[i32], out: &mut [i32]) {
    let x = (arange::<8>() as i32 + 1).reshape::<shape![2, 4]>();
    let index = index.load(arange::<6>()).reshape::<shape![2, 3]>();
    put(out, 0, x.gather::<1>(index));
    put(out, 6, x.gather::<0>((1 - arange::<2>()).col()));
    put(out, 14, x.scatter::<1>(index, x.slice::<1, 3>(0) * 10));
    put(out, 22, x.scatter_add::<1>(index / 2, scalar::<i32>(100)));
}

#[test]
fn gather_and_scatter_work_within_a_tile() {
    let want = [
        &[4, 1, 0, 6, 0, 7][..],
        &[5, 6, 7, 8, 1, 2, 3, 4],
        &[20, 2, 3, 10, 5, 50, 70, 8],
        &[101, 102, 3, 4, 205, 106, 7, 8],
    ];
    everywhere(|on| {
        let got = on.output(30, |out| on.run(pick_and_place(&on.up(&[3, 0, 9, 1, -1, 2]), out)));
        assert_eq!(got, want.concat());
    });
}

#[tile::jit]
fn count_bins(x: &[i32], out: &mut [i32]) {
    out.store(
        arange::<10>(),
        x.load(arange::<300>()).reshape::<shape![20, 15]>().histogram::<10>(),
    );
}

#[test]
fn a_histogram_skips_what_has_no_bin() {
    let x = noise(300, 12);
    let want = table(10, |bin| x.iter().filter(|&&x| x == bin as i32).count() as i32);
    everywhere(|on| assert_eq!(on.output(10, |out| on.run(count_bins(&on.up(&x), out))), want));
}
