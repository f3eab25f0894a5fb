//! Sorting, top-k, and the parts of a counting sort.

use crate::bench::*;
use std::cmp::Ordering::Equal;
use tile::prelude::*;

#[tile::jit]
fn sort_rows<T: Num, const R: usize, const C: usize, const DOWN: bool>(
    x: &Tensor<T, (R, C)>,
    sorted: &mut Tensor<T, (Size<2>, R, C)>,
    index: &mut Tensor<i64, (R, C)>,
) {
    let (x, order) = (x.load((.., ..)), if DOWN { Order::Descending } else { Order::Ascending });
    let (values, origins) = x.t().sort_with_index::<0>(order);
    sorted.store((0, .., ..), x.sort::<1>(order));
    sorted.store((1, .., ..), values.t());
    index.store((.., ..), origins.t());
}

fn check<T: Num>(on: &Bench, x: &[T], cols: usize) {
    let is_nan = |x: &T| x.partial_cmp(x).is_none();
    for down in [false, true] {
        let (mut values, mut origins) = (Vec::new(), Vec::new());
        for row in x.chunks(cols) {
            let mut order = table(cols, |i| i);
            order.sort_by(|&i, &j| {
                let upwards = row[i].partial_cmp(&row[j]).unwrap_or(Equal);
                let by_value = if down { upwards.reverse() } else { upwards };
                is_nan(&row[i]).cmp(&is_nan(&row[j])).then(by_value)
            });
            values.extend(order.iter().map(|&i| row[i]));
            origins.extend(order.iter().map(|&i| i as i64));
        }
        let (rows, x) = (x.len() / cols, on.shaped(x, [x.len() / cols, cols]));
        let index = on.shaped_output([rows, cols], |index| {
            let got =
                on.shaped_output([2, rows, cols], |out| on.run(sort_rows(&x, out, index, down)));
            assert_same(&got, &values.repeat(2));
        });
        assert_eq!(index, origins);
    }
}

#[test]
fn sorting_is_stable_and_puts_nan_last() {
    let floats =
        [1.5, f32::NAN, -2.0, f32::INFINITY, 1.5, -f32::NAN, f32::NEG_INFINITY, 0.0, -1e-40];
    everywhere(|on| {
        check(on, &noise(128, 20), 64);
        check(on, &floats, 9);
        check(on, &floats[..8].iter().map(|&x| bf16::from_f32(x)).collect::<Vec<_>>(), 4);
        check(on, &[255u8, 0, 255, 7, 128, 255], 3);
        check(on, &[i64::MAX, i64::MIN], 1);
    });
}

#[tile::jit]
fn best_three(x: &[f32], values: &mut [f32], index: &mut [i64]) {
    let (best, origins) = x.load(arange::<6>()).top_k::<0, 3>();
    values.store(arange::<3>(), best);
    index.store(arange::<3>(), origins);
}

#[test]
fn top_k_takes_the_first_of_equals_and_skips_nan() {
    everywhere(|on| {
        let x = on.up(&[2.0, f32::NAN, 9.0, -1.0, 9.0, 2.0]);
        let index = on.output(3, |index| {
            assert_eq!(on.output(3, |out| on.run(best_three(&x, out, index))), [9.0, 9.0, 2.0]);
        });
        assert_eq!(index, [2, 4, 0]);
    });
}

/// The same, along each axis.
#[tile::jit]
fn greatest<T: Num, N: Dim, const B: usize, const K: usize>(
    x: &Tensor<T, shape![2, N]>,
    values: &mut Tensor<T, shape![2, K]>,
    index: &mut Tensor<i64, shape![2, K]>,
) {
    let rows = x.load((.., N::whole::<B>()));
    values.store((.., ..), rows.top_k::<1, K>().0);
    index.store((.., ..), rows.t().top_k::<0, K>().1.t());
}

fn check_greatest<T: Num + PartialOrd + std::fmt::Debug>(
    of: impl Fn(i32) -> T,
) -> tile::Result<()> {
    // By rounds, by a threshold and by sorting, in tiles with an overhang.
    for (len, side, count) in [(90, 96, 8), (300, 384, 20), (30, 256, 30), (50, 64, 20)] {
        let x = Vec::from_iter((0..2 * len).map(|at: i32| of(at * at % 41 - 20)));
        let (mut best, mut origins) = (Vec::new(), Vec::new());
        for row in x.chunks(len as usize) {
            let mut order = Vec::from_iter(0..row.len());
            let is_nan = |at: usize| row[at].partial_cmp(&row[at]).is_none();
            order
                .sort_by(|&a, &b| row[b].partial_cmp(&row[a]).unwrap_or(is_nan(a).cmp(&is_nan(b))));
            best.extend(order[..count].iter().map(|&at| row[at]));
            origins.extend(order[..count].iter().map(|&at| at as i64));
        }
        for dev in &Device::for_tests()? {
            let (mut values, mut index) = (dev.zeros([2, count])?, dev.zeros([2, count])?);
            greatest(&dev.upload(&x, [2, len as usize])?, &mut values, &mut index, side)
                .launch(dev)?;
            assert_eq!(
                format!("{:?}", values.to_vec()?),
                format!("{best:?}"),
                "{count} of {len} on {dev}"
            );
            assert_eq!(index.to_vec()?, origins, "{count} of {len} on {dev}");
        }
    }
    Ok(())
}

#[test]
fn top_k_selects_what_a_stable_sort_would() -> tile::Result<()> {
    check_greatest(|x| if x % 3 == 0 { f32::NAN } else { x as f32 })?;
    check_greatest(|x| if x < 17 { i8::MIN } else { x as i8 })?;
    check_greatest(|x| i64::from(x) << 40)
}

#[tile::jit]
fn merge(x: &[i32], out: &mut [i32]) {
    let (x, i) = (x.load(arange::<8>()), arange::<8>());
    out.store(i, x.bitonic_merge::<0>(Order::Ascending));
    out.store(i + 8, x.bitonic_merge::<0>(Order::Descending));
}

#[test]
fn a_bitonic_run_merges() {
    everywhere(|on| {
        let got = on.output(16, |out| on.run(merge(&on.up(&[-3, 1, 4, 9, 8, 2, 0, -5]), out)));
        assert_eq!(got, [-5, -3, 0, 1, 2, 4, 8, 9, 9, 8, 4, 2, 1, 0, -3, -5]);
    });
}

#[tile::jit]
fn draw<const BINS: usize, const N: usize>(index: &[i32], out: &mut [i32]) {
    let first = (arange::<BINS>() * 1000) as i32;
    out.store(arange::<N>(), first.tickets(index.load(arange::<N>())));
}

#[test]
fn tickets_go_out_in_order() {
    everywhere(|on| {
        for (bins, len) in [(1, 1), (5, 7), (6, 96), (37, 250), (256, 1024)] {
            let index = table(len, |i| (i * i / 3 % (bins + 2)) as i32 - 1);
            let want = table(len, |i| {
                let earlier = index[..i].iter().filter(|&&other| other == index[i]).count() as i32;
                if (0..bins as i32).contains(&index[i]) { index[i] * 1000 + earlier } else { -1 }
            });
            assert_eq!(on.output(len, |out| on.run(draw(&on.up(&index), out, bins, len))), want);
        }
    });
}

#[tile::jit]
fn count_many(x: &[i32], out: &mut [i32]) {
    out.store(arange::<6>(), x.load(arange::<1024>()).histogram::<6>());
}

#[test]
fn a_histogram_of_many_elements_counts_each_once() {
    everywhere(|on| {
        let x = noise(1024, 7);
        let want = table(6, |bin| x.iter().filter(|&&x| x == bin as i32).count() as i32);
        assert_eq!(on.output(6, |out| on.run(count_many(&on.up(&x), out))), want);
    });
}

#[tile::jit]
fn reverse_rows(x: &[i32], out: &mut [i32]) {
    let at = arange::<3>().col() * 64 + arange::<64>();
    let mut rows = x.load(at).unstack();
    rows.reverse();
    out.store(at, Tile::<i32, shape![3, 64]>::stack(&rows));
}

/// Horner's rule, with coefficients that the threads of a warp hold.
#[tile::jit]
fn polynomial<const TERMS: usize>(coefficients: &[i64], x: &[i64], out: &mut [i64]) {
    let (terms, i) = (coefficients.load(arange::<TERMS>()).unstack(), arange::<256>());
    let x = x.load(i);
    out.store(i, terms.into_iter().fold(x.zeros_like(), |sum, term| sum * x + term));
}

#[test]
fn the_elements_of_a_short_line_are_unstacked() {
    everywhere(|on| {
        for terms in [2, 12, 32, 40] {
            let coefficients = table(terms, |at| (at as i64 - 5) << 30);
            let x = table(256, |at| at as i64 % 7 - 3);
            let horner =
                |x| coefficients.iter().fold(0i64, |sum, it| sum.wrapping_mul(x).wrapping_add(*it));
            let got = on.output(256, |out| {
                on.run(polynomial(&on.up(&coefficients), &on.up(&x), out, terms))
            });
            assert_eq!(got, table(256, |at| horner(x[at])));
        }
    });
    let [coefficients, x, mut out] = [32, 256, 256].map(|len| tile::placeholder::<i64, 1>([len]));
    let compiled = polynomial(&coefficients, &x, &mut out, 32).compile(tile::Target::Sm90).unwrap();
    assert!(!compiled.ptx().contains("bar.sync"), "{}", compiled.ptx());
}

#[test]
fn rows_are_unstacked_and_stacked() {
    everywhere(|on| {
        let x = noise(192, 99);
        let want = Vec::from_iter(x.chunks(64).rev().flatten().copied());
        assert_eq!(on.output(192, |out| on.run(reverse_rows(&on.up(&x), out))), want);
    });
}
