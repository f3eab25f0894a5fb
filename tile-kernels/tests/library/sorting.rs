//! Sorts, top-k and binary search.

use crate::*;
use Order::{Ascending, Descending};
use std::cmp::Ordering;
use tile_kernels::Item;
use tile_kernels::algorithm::*;

/// The positions of some keys after a stable sort, and the keys.
fn sorted<K: Copy>(keys: &[K], compare: impl Fn(&K, &K) -> Ordering) -> (Vec<i64>, Vec<K>) {
    let mut pairs = Vec::from_iter((0..).zip(keys.iter().copied()));
    pairs.sort_by(|a, b| compare(&a.1, &b.1));
    pairs.into_iter().unzip()
}

fn floats_in<K: Copy + Into<f64>>(order: Order) -> impl Fn(&K, &K) -> Ordering {
    move |&a, &b| {
        let (a, b): (f64, f64) = (a.into(), b.into());
        match order {
            _ if a.is_nan() || b.is_nan() => a.is_nan().cmp(&b.is_nan()),
            Ascending => a.total_cmp(&b),
            Descending => b.total_cmp(&a),
        }
    }
}

fn check_argsort<K: Item>(
    dev: &Device,
    keys: &[K],
    order: Order,
    compare: impl Fn(&K, &K) -> Ordering,
) -> Result<()> {
    let (want, mut out) = (sorted(keys, compare), dev.zeros([keys.len()])?);
    let sort = |indices: &mut _| argsort(dev, &up(dev, keys), order, &mut out, indices);
    assert_same(&output(dev, (-7, [keys.len()]), sort)?, &want.0);
    assert_same(&out.to_vec()?, &want.1);
    Ok(())
}

#[test]
fn pairs_are_sorted_stably() {
    everywhere(|dev| {
        for len in lengths(dev, 6300) {
            let keys = noise(len, |bits| bits as i32 & !0x7E7E_7E7E);
            let (origins, want) = sorted(&keys, Ord::cmp);
            let values = Vec::from_iter((0..len as i64).map(|i| i << 32 | i));
            let (keys, values, mut out) = (up(dev, &keys), up(dev, &values), dev.zeros([len])?);
            let sort = |moved: &mut _| sort_pairs(dev, &keys, &values, Ascending, &mut out, moved);
            let moved = output(dev, (-7, [len]), sort)?;
            assert_same(&moved, &Vec::from_iter(origins.iter().map(|i| i << 32 | i)));
            assert_same(&out.to_vec()?, &want);
        }
        Ok(())
    });
}

#[test]
fn equal_keys_and_keys_of_one_byte_are_sorted() {
    everywhere(|dev| {
        check_argsort(dev, &noise(12_301, |bits| bits as u8), Descending, |a, b| b.cmp(a))?;
        check_argsort(dev, &[0u8; 4101], Descending, |a, b| b.cmp(a))?;
        check_argsort(dev, &[true, false, true, false], Ascending, Ord::cmp)
    });
}

#[test]
fn nan_goes_last_and_the_zeros_differ() {
    everywhere(|dev| {
        let (nan, inf) = (f64::NAN, f64::INFINITY);
        let keys = [-nan, 0.0, 2.5, -0.0, nan, -inf, inf, -2.5, 0.0, 1e-310, -0.0];
        check_argsort(dev, &keys.map(bf16::from_f64), Descending, floats_in(Descending))?;
        let (x, want) = (up(dev, &keys), sorted(&keys, floats_in(Ascending)).1);
        let got = output(dev, (7.0, [11]), |out| sort(dev, &x, Ascending, out))?;
        assert_eq!(
            Vec::from_iter(got.iter().map(|x| x.to_bits())),
            Vec::from_iter(want.iter().map(|x| x.to_bits()))
        );
        let short = output(dev, (7.0, [10]), |out| sort(dev, &x, Ascending, out));
        assert_fails(short, ErrorKind::Argument, &["11 keys", "10 elements"]);
        Ok(())
    });
}

#[test]
fn top_k_is_the_start_of_a_stable_sort() {
    everywhere(|dev| {
        let long = if dev.is_gpu() { 9_000_001 } else { 4301 };
        for (len, k) in [(0, 0), (7, 7), (long, 1), (long, 301)] {
            let value = |bits| if bits % 7 == 0 { f32::NAN } else { (bits % 99) as f32 - 90.5 };
            let keys = noise(len, |bits| f16::from_f32(value(bits)));
            let (want, mut best) = (sorted(&keys, floats_in(Descending)), dev.zeros([k])?);
            let top = |indices: &mut _| top_k(dev, &up(dev, &keys), Descending, &mut best, indices);
            assert_same(&output(dev, (-7, [k]), top)?, &want.0[..k]);
            assert_same(&best.to_vec()?, &want.1[..k]);
        }
        let (keys, mut best) = (up(dev, &[f16::ONE]), dev.zeros([2])?);
        let top = |indices: &mut _| top_k(dev, &keys, Descending, &mut best, indices);
        assert_fails(output(dev, (-7, [2]), top), ErrorKind::Argument, &["2 keys", "only 1"]);
        Ok(())
    });
}

#[test]
fn bounds_agree_with_the_order_of_a_sort() {
    everywhere(|dev| {
        let value =
            |bits: u32| [f32::NAN, -0.0, (bits % 50) as f32 - 20.0][(bits % 7).min(2) as usize];
        let (wanted, compare) = (noise(601, value), floats_in::<f32>(Ascending));
        for len in [0, 1, 77] {
            let keys = sorted(&noise(len, |bits| value(bits / 3)), &compare).1;
            let count = |holds: fn(Ordering) -> bool| {
                let count = |x| keys.iter().filter(|key| holds(compare(key, x))).count() as i64;
                Vec::from_iter(wanted.iter().map(count))
            };
            let (keys, x) = (up(dev, &keys), up(dev, &wanted));
            let lower = output(dev, (-7, [601]), |out| lower_bound(dev, &keys, &x, out))?;
            let upper = output(dev, (-7, [601]), |out| upper_bound(dev, &keys, &x, out))?;
            assert_eq!((lower, upper), (count(Ordering::is_lt), count(Ordering::is_le)));
        }
        Ok(())
    });
}
