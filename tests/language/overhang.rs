//! The positions of a span past the end of its axis reach no result, whatever the tile's size.

use crate::bench::{assert_close, assert_same, everywhere, noise, put};
use tile::prelude::*;
use tile::{ErrorKind, Result};

const X: [f32; 5] = [5.0, 3.0, 4.0, 6.0, 2.0];

/// Runs a check on each device for tiles that fit five elements exactly, loosely and very loosely.
fn for_each_tile(check: impl Fn(&Device, usize) -> Result<()>) {
    for dev in Device::for_tests().unwrap() {
        for side in [5, 8, 64] {
            println!("on {dev}, with a tile of {side}");
            check(&dev, side).unwrap();
        }
    }
}

#[tile::jit]
fn folds<N: Dim, const B: usize>(x: &Tensor<f32, (N,)>, out: &mut [f32]) {
    let v = x.load(N::whole::<B>());
    let centred = v - v.sum::<0>() / N::len() as f32;
    let (top, total) = (-v).max_and_sum::<0>(scalar(f32::NEG_INFINITY), scalar(0.0));
    let results = [
        v.amin::<0>(),
        (-v).amax::<0>(),
        (-v).argmax::<0>() as f32,
        (v as i32).argmin::<0>() as f32,
        (centred * centred).sum::<0>(),
        v.product::<0>(),
        (v < 4.0).count::<0>() as f32,
        (v > 0.0).all::<0>() as i32 as f32,
        v.reduce::<0>(|_, later| later),
        v.cumprod::<0>().amin::<0>(),
        (v + 1.0).cumsum::<0>().slice::<0, One>(B - 1).sum::<0>(),
        v.scan_rev::<0>(|a, b| a * b).amax::<0>(),
        v.top_k::<0, 2>().0.sum::<0>() + (-v).top_k::<0, 2>().1.sum::<0>() as f32,
        (v as i32 % 3).histogram::<3>().product::<0>() as f32,
        ((-v).softmax::<0>() + 1.0).sum::<0>().round(),
        top + total.floor(),
        v.flip::<0>().cumsum::<0>().flip::<0>().amin::<0>(),
        v.concat::<0, { B * 2 }>(v + 1.0).amin::<0>(),
        v.sort_with_index::<0>(Order::Ascending).1.slice::<0, One>(0).sum::<0>() as f32,
        (arange::<B>() == B - 1).select(v.scan::<0>(|a, b| a * b), 0.0).sum::<0>(),
        (-v).join(-v).reshape::<shape![{ B * 2 }]>().top_k::<0, 3>().0.sum::<0>(),
    ];
    put(out, scalar(0), Tile::<f32, shape![21]>::stack(&results));
}

#[test]
fn reductions_scans_sorts_and_histograms_skip_it() {
    for_each_tile(|dev, side| {
        let mut out = dev.zeros([21])?;
        folds(&dev.upload(&X, [5])?, &mut out, side).launch(dev)?;
        let want = [2, -2, 4, 4, 10, 720, 2, 1, 2, 5, 25, 720, 16, 4, 6, -1, 2, 2, 4, 720, -7];
        assert_same(&out.to_vec()?, &want.map(|x| x as f32));
        Ok(())
    });
}

#[tile::jit]
fn greatest<N: Dim, const B: usize>(x: &Tensor<f32, (N,)>, out: &mut [f32]) {
    let (value, index) = x.load(N::whole::<B>()).amax_with_index::<0>();
    out.store(0, x.load(N::whole::<B>()).amax::<0>());
    out.store(1, value);
    out.store(2, index as f32);
}

#[test]
fn a_row_of_nans_stays_one() {
    for_each_tile(|dev, side| {
        let mut out = dev.zeros([3])?;
        greatest(&dev.upload(&[f32::NAN; 5], [5])?, &mut out, side).launch(dev)?;
        assert_same(&out.to_vec()?, &[f32::NAN, f32::NAN, 0.0]);
        Ok(())
    });
}

/// The least of `(a + 1) × exp(b)` over both of its outer sides, where `b` may be longer than `K`.
#[tile::jit]
fn least_product<M: Dim, K: Dim, L: Dim, N: Dim, const B: usize>(
    a: &Tensor<f32, (M, K)>,
    b: &Tensor<f32, (L, N)>,
    out: &mut [f32],
) {
    let (m, n, mut acc) = (M::whole::<B>(), N::whole::<B>(), zeros::<f32, (B, B)>());
    for k in K::tiles::<B>() {
        acc += dot(a.load((m, k)) + 1.0, b.load((k.index(), n)));
    }
    out.store(0, acc.t().reshape::<shape![{ B * B }]>().amin::<0>());
    out.store(1, acc.amin::<0>().amin::<1>().reshape::<()>());
}

#[test]
fn a_product_skips_it_on_the_summed_side_and_keeps_it_on_the_others() {
    for_each_tile(|dev, side| {
        let b = Vec::from_iter((0..27).map(|i| if i < 21 { (i % 3 + 1) as f32 } else { f32::NAN }));
        let (a, mut out) = (dev.upload(&[1.0; 28], [4, 7])?, dev.zeros([2])?);
        least_product(&a, &dev.upload(&b, [9, 3])?, &mut out, side).launch(dev)?;
        assert_eq!(out.to_vec()?, [14.0; 2]);
        Ok(())
    });
}

#[tile::jit]
fn writes<N: Dim, M: Dim, const B: usize>(
    keys: &Tensor<i32, (N,)>,
    counts: &mut [i32],
    marks: &mut [i32],
    longer: &mut [i32],
    padded: &mut Tensor<i32, (M,)>,
) {
    let n = N::whole::<B>();
    let key = keys.load(n);
    tile::assert!(key > 0);
    counts.atomic_add(key, 1, Ordering::Relaxed);
    counts.atomic_add(n.index() * 0 + 6, key + 1, Ordering::Relaxed);
    marks.store(key, 1);
    longer.store(n.index(), key + 1);
    let all = keys.load(N::whole::<64>());
    padded.store(M::whole::<64>(), all - all.amin::<0>());
}

#[test]
fn writes_skip_it_unless_they_cover_an_axis_of_their_own() {
    for_each_tile(|dev, side| {
        let keys = dev.upload(&[1, 2, 3, 4, 5], [5])?;
        let [mut counts, mut marks, mut longer, mut padded] =
            [(); 4].map(|()| dev.zeros([7]).unwrap());
        writes(&keys, &mut counts, &mut marks, &mut longer, &mut padded, side).launch(dev)?;
        assert_eq!(counts.to_vec()?, [0, 1, 1, 1, 1, 1, 20]);
        assert_eq!(marks.to_vec()?, [0, 1, 1, 1, 1, 1, 0]);
        assert_eq!(longer.to_vec()?, [2, 3, 4, 5, 6, 0, 0]);
        assert_eq!(padded.to_vec()?, [0, 1, 2, 3, 4, -1, -1]);
        Ok(())
    });
}

/// The last sum starts again at each row.
#[tile::jit]
fn carried<R: Dim, N: Dim, const B: usize>(x: &Tensor<i32, (R, N)>, out: &mut [i32]) {
    let (mut low, mut count) = (full::<i32, (B,)>(i32::MAX), zeros::<i32, (B,)>());
    let (mut odd_rows, mut last_row) = (full::<i32, (B,)>(i32::MAX), zeros::<i32, (B,)>());
    for r in 0..R::len() {
        for n in N::tiles::<B>() {
            let v = x.load((r, n));
            low = low.min(v);
            count += (v < 100) as i32;
            if r % 2 == 1 {
                odd_rows = odd_rows.min(v);
            }
            if n.start() == 0 {
                last_row = zeros();
            }
            last_row += v + 1;
        }
    }
    let results = [low.amin::<0>(), count.sum::<0>(), odd_rows.amin::<0>(), last_row.sum::<0>()];
    put(out, scalar(0), Tile::<i32, shape![4]>::stack(&results));
}

#[test]
fn a_carried_tile_keeps_its_old_value() {
    for_each_tile(|dev, side| {
        let (x, mut out) = (dev.upload(&Vec::from_iter(1..=21), [3, 7])?, dev.zeros([4])?);
        carried(&x, &mut out, side).launch(dev)?;
        assert_eq!(out.to_vec()?, [1, 21, 8, (15..=21).sum::<i32>() + 7]);
        Ok(())
    });
}

/// Running products, each tile's from the total of the one before. `last` takes the final one if given.
#[tile::jit]
fn running<N: Dim, const B: usize>(x: &mut Tensor<f32, (N,)>, last: Option<&mut [f32]>) {
    let mut carry = full::<f32, (One,)>(1.0);
    for n in N::tiles::<B>() {
        let products = x.load(n).scan::<0>(|a, b| a * b + 0.0) * carry;
        x.store(n, products);
        carry = products.slice::<0, One>(B - 1);
    }
    if let Some(last) = last {
        last.store(0, carry.sum::<0>());
    }
}

#[test]
fn the_last_element_of_a_scan_is_its_total() {
    for_each_tile(|dev, side| {
        let (mut x, mut last) = (dev.upload(&[2.0; 11], [11])?, dev.zeros([1])?);
        running(&mut x, Some(&mut last), side).launch(dev)?;
        assert_eq!(last.to_vec()?, [2048.0]);
        x.copy_from(&[2.0; 11])?;
        running(&mut x, None, side).launch(dev)?;
        assert_eq!(x.to_vec()?, Vec::from_iter((1..12).map(|power| 2f32.powi(power))));
        let ir = running(&mut x, None, side).compile(Target::Sm90)?.ir().to_string();
        assert!(!ir.contains("select"), "{ir}");
        Ok(())
    });
}

#[tile::jit]
fn stated<N: Dim, const B: usize>(x: &Tensor<f32, (N,)>, out: &mut [f32]) {
    let n = N::whole::<B>();
    out.store(0, x.load_or(n, -1.0).amin::<0>());
    out.store(1, x.load(n).or_fill::<0>(-1.0).amin::<0>());
    out.store(2, n.valid().select(x.load(n), -1.0).amin::<0>());
    out.store(3, x.load(n + 1).amin::<0>());
    out.store(4, x.load(N::tile::<B>(1)).amin::<0>());
    out.store(5, (x.load(n.when(n.index() > 1)) == 0.0).count::<0>() as f32);
}

#[test]
fn fills_shifts_and_masks_give_real_values() {
    for_each_tile(|dev, side| {
        let (mut out, fill) = (dev.zeros([6])?, if side == 5 { 2.0 } else { -1.0 });
        stated(&dev.upload(&X, [5])?, &mut out, side).launch(dev)?;
        assert_eq!(out.to_vec()?, [fill, fill, fill, 0.0, 0.0, 2.0]);
        Ok(())
    });
}

/// From 0 it would never end.
#[tile::jit]
fn collatz_steps<N: Dim, const B: usize>(x: &mut Tensor<i32, (N,)>) {
    let n = N::whole::<B>();
    let steps = x.load(n).map_elementwise(|mut value| {
        let mut steps = 0;
        while value != 1 {
            value = if value % 2 == 0 { value / 2 } else { 3 * value + 1 };
            steps += 1;
        }
        steps
    });
    x.store(n, steps);
}

#[test]
fn a_closure_with_a_loop_does_not_run_on_it() {
    for_each_tile(|dev, side| {
        let mut x = dev.upload(&[1, 2, 3, 4, 5], [5])?;
        collatz_steps(&mut x, side).launch(dev)?;
        assert_eq!(x.to_vec()?, [0, 1, 7, 2, 5]);
        Ok(())
    });
}

/// Each point's distance to the nearest after `first`, which masks far more than it loads.
#[tile::jit]
fn nearest<N: Dim, const B: usize>(x: &Tensor<f32, (N,)>, out: &mut Tensor<f32, (N,)>, first: i64) {
    let i = N::program_tile::<32>(0);
    let (own, mut least) = (x.load(i), full::<f32, (One, Size<32>)>(f32::INFINITY));
    for j in N::tiles::<B>().from(first) {
        least = least.min((x.load(j).col() - own.row() + 0.5).abs().amin::<0>());
    }
    out.store(i, least.squeeze::<0>());
}

#[test]
fn a_loop_that_is_split_covers_each_tile_once() {
    let x = Vec::from_iter(noise(70, 300).into_iter().map(|x| x as f32));
    everywhere(|bench| {
        for (side, first) in [(7, 0), (8, 0), (16, 3), (128, 0), (8, 69)] {
            let mut out = bench.up(&[0.0; 70]);
            nearest(&bench.up(&x), &mut out, first, side)
                .warps(bench.warps)
                .launch(&bench.dev)
                .unwrap();
            let distances = |own: f32| {
                x[first as usize..].iter().map(move |other| f64::from(other - own + 0.5).abs())
            };
            let want = Vec::from_iter(x.iter().map(|&own| distances(own).fold(f64::MAX, f64::min)));
            assert_close(&out.to_vec().unwrap(), &want, 0.0);
        }
    });
}

#[tile::jit]
fn sum_and_product<M: Dim, K: Dim>(a: &Tensor<f16, (M, K)>, out: &mut Tensor<f32, (M, M)>) {
    let (m, mut acc, mut sums) =
        (M::whole::<64>(), zeros::<f32, shape![64, 64]>(), zeros::<f32, shape![64, 64]>());
    for k in K::tiles::<64>() {
        let v = a.load((m, k));
        acc += dot(v, v.t());
        sums += v.cast::<f32>() * v.cast::<f32>();
    }
    out.store((m, m), acc + sums.sum::<1>());
}

#[test]
fn zeros_that_do_no_harm_cost_no_mask() -> Result<()> {
    let (a, mut out) = (placeholder([50, 1000]), placeholder([50, 50]));
    let ir = sum_and_product(&a, &mut out).compile(Target::Sm90)?.ir().to_string();
    assert!(ir.contains("dot") && !ir.contains("select"), "{ir}");
    Ok(())
}

#[tile::jit]
fn online_total<N: Dim>(x: &Tensor<f32, (N,)>, out: &mut [f32]) {
    let (mut top, mut total) = (scalar(f32::NEG_INFINITY), scalar(0.0));
    for n in N::tiles::<256>() {
        let v = x.load(n);
        let new_top = top.max(v.amax::<0>());
        total = total * (top - new_top).exp() + (v - new_top).exp().sum::<0>();
        top = new_top;
    }
    out.store(0, total);
}

#[test]
fn the_fill_of_its_load_serves_a_whole_softmax() -> Result<()> {
    let dev = Device::best()?;
    let (x, mut out) = (dev.upload(&[-7.0; 300], [300])?, dev.zeros([1])?);
    let ir = online_total(&x, &mut out).compile(Target::Sm90)?.ir().to_string();
    assert!(ir.contains("const f32 -inf") && !ir.contains("select"), "{ir}");
    online_total(&x, &mut out).launch(&dev)?;
    assert_eq!(out.to_vec()?, [300.0]);
    Ok(())
}

#[tile::jit]
fn mixed<N: Dim, const CASE: usize, const FILLED: bool>(x: &mut Tensor<f32, (N,)>) {
    let n = N::whole::<8>();
    let v = if FILLED { x.load_or(n, 9.0) } else { x.load(n) };
    let (low, high) = (v.slice::<0, 4>(0), v.slice::<0, 4>(4));
    match CASE {
        0 => x.store(0, low.min(high).amin::<0>()),
        1 => x.store(n, v.flip::<0>()),
        2 => x.store(n, v.flip::<0>().sort::<0>(Order::Ascending)),
        3 => x.store(n, v.bitonic_merge::<0>(Order::Ascending)),
        4 => x.store(0, v.unstack().into_iter().reduce(|a, b| a.min(b)).unwrap()),
        5 => {
            if v.unstack()[7] > 0.0 {
                x.store(0, 1.0);
            }
        }
        _ => x.store(0, (low + high).sum::<0>()),
    }
}

#[test]
fn losing_track_is_refused_with_a_remedy() -> Result<()> {
    let dev = Device::cpu()?;
    for case in 0..6 {
        let error = mixed(&mut dev.upload(&X, [5])?, case, false).launch(&dev).unwrap_err();
        let text = error.to_string();
        assert!(
            error.kind() == ErrorKind::Kernel
                && text.contains("overhang.rs:")
                && text.contains("`load_or"),
            "{text}"
        );
        mixed(&mut dev.upload(&X, [5])?, case, true).launch(&dev)?;
    }
    let mut x = dev.upload(&X, [5])?;
    mixed(&mut x, 6, false).launch(&dev)?;
    assert_eq!(x.to_vec()?[0], 20.0);
    Ok(())
}

#[tile::jit]
fn least_of_each_parity<N: Dim, const B: usize>(x: &Tensor<f32, (N,)>, out: &mut [f32]) {
    let pairs = x.load(N::whole::<{ B * 2 }>()).reshape::<shape![B, 2]>();
    out.store(0, pairs.slice::<1, One>(0).reshape::<(B,)>().amin::<0>());
    out.store(1, pairs.slice::<1, One>(1).reshape::<(B,)>().amin::<0>());
}

#[test]
fn one_position_of_each_group_keeps_its_own_overhang() {
    for_each_tile(|dev, side| {
        let mut out = dev.zeros([2])?;
        least_of_each_parity(&dev.upload(&X, [5])?, &mut out, side).launch(dev)?;
        assert_same(&out.to_vec()?, &[2.0, 3.0]);
        Ok(())
    });
}
