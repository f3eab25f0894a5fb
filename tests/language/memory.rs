//! Loads and stores: indices, masks, spans and the grid.

use crate::bench::*;
use tile::prelude::*;

#[tile::jit]
fn look_up(table: &[i32], out: &mut [i32]) {
    let i = arange::<128>();
    out.store(i, table.load((i - 64) / 32 + 2));
}

#[test]
fn a_signed_quotient_is_not_constant_over_a_run() {
    let want = [vec![10], vec![20; 32], vec![30; 63], vec![40; 32]].concat();
    everywhere(|on| {
        assert_eq!(on.output(128, |out| on.run(look_up(&on.up(&[10, 20, 30, 40]), out))), want);
    });
}

#[tile::jit]
fn reverse(x: &[f32], out: &mut [f32]) {
    let i = arange::<512>();
    out.store(i, x.load(511 - i));
}

#[test]
fn descending_addresses_are_not_contiguous() {
    everywhere(|on| {
        let got = on.output(512, |out| on.run(reverse(&on.up(&table(512, |i| i as f32)), out)));
        assert_eq!(got, table(512, |i| (511 - i) as f32));
    });
}

#[tile::jit]
fn round_trip(scratch: &mut [f32], out: &mut [f32]) {
    let i = arange::<1024>();
    scratch.store(i, i as f32);
    out.store(i, scratch.load(1023 - i));
}

#[test]
fn a_program_sees_its_own_stores() {
    everywhere(|on| {
        let got = on.output(1024, |out| on.run(round_trip(&mut on.up(&[f32::NAN; 1024]), out)));
        assert_eq!(got, table(1024, |i| (1023 - i) as f32));
    });
}

#[tile::jit]
fn overhang<N: Dim>(x: &Tensor<f32, (N,)>, out: &mut [f32]) {
    let n = N::whole::<8>();
    out.store(0, x.load(n).sum::<0>());
    out.store(1, x.load_or(n - 2, 10).sum::<0>());
    out.store(2, (n - 2).valid().count::<0>() as f32);
    out.store(3, (n + 1).end() as f32);
}

#[test]
fn lanes_that_overhang_are_filled() {
    everywhere(|on| {
        let x = on.up(&table(12, |i| if (4..9).contains(&i) { 1.0 } else { f32::NAN }));
        assert_eq!(
            on.output(4, |out| on.run(overhang(&x.slice(4..9), out))),
            [5.0, 35.0, 5.0, 9.0]
        );
    });
}

#[tile::jit]
fn masks<R: Dim, C: Dim>(x: &Tensor<i32, (R, C)>, out: &mut Tensor<i32, (Size<3>, R, C)>) {
    let (r, c) = (R::whole::<8>(), C::whole::<16>());
    let below = r.index().col() > c.index().row();
    out.store((0, r, c), x.load_or((r, c).when(below), -1));
    out.store((1, r, c), x.load((r.when(r.index() % 2 == 0), c.when(c.index() > 3))));
    out.store((2, r, c).when(below), c.index().cast());
}

#[test]
fn masks_go_on_one_axis_or_on_all() {
    let x = table(60, |i| i as i32 + 1);
    let want = table(180, |i| match (i / 60, i % 60 / 10, i % 10) {
        (0, r, c) if r <= c => -1,
        (1, r, c) if r % 2 != 0 || c <= 3 => 0,
        (2, r, c) if r <= c => sentinel(),
        (2, _, c) => c as i32,
        _ => x[i % 60],
    });
    everywhere(|on| {
        let got = on.shaped_output([3, 6, 10], |out| on.run(masks(&on.shaped(&x, [6, 10]), out)));
        assert_eq!(got, want);
    });
}

#[tile::jit]
fn paired<R: Dim, C: Dim>(
    x: &Tensor<i32, (R, C)>,
    cols: &[u8],
    picked: &mut [i32],
    out: &mut Tensor<i32, (R, C)>,
) {
    let rows = arange::<4>();
    let cols = cols.load(rows);
    picked.store(rows, x.gather((rows, cols)));
    picked.store(rows + 4, x.load_or(pairs((rows, cols)).when(rows > 0), -1));
    out.scatter((rows, cols).when(rows != 1), 7);
}

#[test]
fn gather_and_scatter_pair_their_indices() {
    everywhere(|on| {
        let (x, cols) = (on.shaped(&table(12, |i| i as i32), [4, 3]), on.up(&[2, 0, 9, 1]));
        let got = on.shaped_output([4, 3], |out| {
            let picked = on.output(8, |picked| on.run(paired(&x, &cols, picked, out)));
            assert_eq!(picked, [2, 3, 0, 10, -1, 3, -1, 10]);
        });
        assert_eq!(got, table(12, |i| if i == 2 || i == 10 { 7 } else { sentinel() }));
    });
}

#[tile::jit]
fn embed<V: Dim, const D: usize>(table: &Tensor<i32, (V, D)>, out: &mut [i32]) {
    let ids = arange::<2>().col() * 3 - arange::<3>().row();
    put(out, 0, table.load((ids, ..)));
}

#[test]
fn an_index_of_rank_two_gives_two_axes() {
    let want =
        [0, -1, -2, 3, 2, 1].map(|id| table(4, |d| if id < 0 { 0 } else { id * 4 + d as i32 }));
    everywhere(|on| {
        let rows = on.shaped(&table(16, |i| i as i32), [4, 4]);
        assert_eq!(on.output(24, |out| on.run(embed(&rows, out))), want.concat());
    });
}

#[tile::jit]
fn rank_six<A: Dim, B: Dim, const C: usize>(
    x: &Tensor<i32, (A, B, Size<2>, C, One, Size<3>)>,
    out: &mut Tensor<i32, (A, B, Size<3>, One, C, Size<2>)>,
) {
    let (a, b) = (A::program(0), B::program(1));
    out.store((a, b, .., .., .., ..), x.load((a, b, .., .., .., ..)).permute::<3, 2, 1, 0>());
}

#[test]
fn tensors_have_six_axes_and_tiles_four() {
    let want = table(144, |i| (i / 24 * 24 + i % 2 * 12 + i / 2 % 4 * 3 + i / 8 % 3) as i32);
    everywhere(|on| {
        let x = on.shaped(&table(144, |i| i as i32), [2, 3, 2, 4, 1, 3]);
        assert_eq!(on.shaped_output([2, 3, 3, 1, 4, 2], |out| on.run(rank_six(&x, out))), want);
    });
}

#[tile::jit(grid = [5, 3])]
fn swizzled(out: &mut [i64]) {
    let (i, j, cols) = (program_id(0), program_id(1), num_programs(1));
    let (row, col) = swizzle2d((i, j), (num_programs(0), cols), 2);
    out.store(row * cols + col, i * cols + j);
}

#[test]
fn swizzle2d_walks_groups_of_rows() {
    let want = [0, 2, 4, 1, 3, 5, 6, 8, 10, 7, 9, 11, 12, 13, 14];
    everywhere(|on| assert_eq!(on.output(15, |out| on.run(swizzled(out))), want));
}

#[tile::jit]
fn optional(x: Option<&[i32]>, by: Option<i32>, extra: Option<&mut [i32]>, out: &mut [i32]) {
    let value = x.map_or(scalar(1), |x| x.load(0) + x.len() as i32 + x.is_empty() as i32);
    out.store(0, if let Some(by) = by { value * by } else { value });
    if let Some(extra) = extra {
        for i in 0..2 {
            extra.store(i, value);
        }
    }
}

#[test]
fn parameters_may_be_optional() {
    everywhere(|on| {
        assert_eq!(on.output(1, |out| on.run(optional(None, None, None, out))), [1]);
        let (x, mut extra) = (on.up(&[5, 0]), on.up(&[0, 0]));
        let got = on.output(1, |out| on.run(optional(Some(&x), Some(3), Some(&mut extra), out)));
        assert_eq!((got, extra.to_vec().unwrap()), (vec![21], vec![7, 7]));
    });
}

#[tile::jit]
fn hinted<R: Dim, C: Dim>(x: &Tensor<i16, (R, C)>, start: i64, out: &mut [i16]) {
    for row in -1..3 {
        x.prefetch((row, start), 9000);
    }
    out.store(arange::<2>(), x.load((1, arange::<2>())));
}

/// The simulator reports a hint that leaves its tensor.
#[test]
fn a_prefetch_keeps_to_its_tensor_and_changes_nothing() {
    everywhere(|on| {
        let x = on.up(&table(6002, |i| i as i16));
        let (rows, columns) = (x.reshape([2, 3001]).unwrap(), x.reshape([3001, 2]).unwrap().t());
        for (x, want) in [(rows, [3001, 3002]), (columns, [1, 3])] {
            for start in [-100, 0, 2999, i64::MAX] {
                assert_eq!(on.output(2, |out| on.run(hinted(&x, start, out))), want);
            }
        }
    });
}

#[test]
fn a_prefetch_hints_each_line_once_or_says_why_not() {
    let x = placeholder([2, 3001]);
    let compiled = |x| hinted(&x, 0, &mut placeholder([2])).warps(1).compile(Target::Sm80).unwrap();
    let (along, across) = (compiled(x.view()), compiled(x.t()));
    // 141 lines, for 32 threads, in each of the unrolled loop's three rows that may exist.
    assert_eq!(along.ptx().matches("prefetch.global.L2").count(), 3 * 5);
    assert!(!across.ptx().contains("prefetch.global"));
    assert!(across.explain().to_string().contains("its last axis is not contiguous"));
}
