//! Reductions and scans of sequences, whole, by segment and by key.

use crate::*;
use ErrorKind::Argument;
use tile_kernels::algorithm::*;
use tile_kernels::{Map, Max, Min, Operator, Sum, operator};

/// Composes maps `x -> a x + b` on 16 bits, which do not commute.
macro_rules! compose {
    ($f:expr, $g:expr) => {
        ((($f >> 16) * ($g >> 16)) << 16) | ((($f & 0xFFFF) * ($g >> 16) + ($g & 0xFFFF)) & 0xFFFF)
    };
}
const UNCHANGED: u32 = 1 << 16;

fn composition() -> impl Operator<u32> {
    operator(UNCHANGED, |f, g| compose!(f, g))
}

fn maps(len: usize) -> Vec<u32> {
    noise(len, |bits| bits | UNCHANGED)
}

/// The fold of each prefix, from the empty one.
fn prefixes(maps: &[u32]) -> Vec<u32> {
    let mut all = vec![UNCHANGED];
    maps.iter().for_each(|&g| all.push(compose!(all[all.len() - 1], g)));
    all
}

#[test]
fn an_operator_that_does_not_commute_keeps_its_order() {
    everywhere(|dev| {
        for len in lengths(dev, 16_999) {
            let (x, want) = (up(dev, &maps(len)), prefixes(&maps(len)));
            let total = output(dev, (7, []), |out| reduce(dev, &x, composition(), out))?;
            assert_eq!(total, [want[len]]);
            let running = output(dev, (7, [len]), |out| scan(dev, &x, composition(), out))?;
            assert_same(&running, &want[1..]);
        }
        let (x, want) = (up(dev, &maps(8195)), prefixes(&maps(8195)));
        let before = output(dev, (7, [8195]), |out| exclusive_scan(dev, &x, composition(), out))?;
        assert_same(&before, &want[..8195]);
        Ok(())
    });
}

#[test]
fn a_transform_is_fused_into_a_sum_and_a_scan() {
    everywhere(|dev| {
        let host = noise(4101, |bits| bits as i8);
        let all = up(dev, &host);
        let backwards = all.flip(0);
        let x = backwards.map_with(1i64 << 33, |x, by| x.cast::<i64>() * by + 1);
        let want = Vec::from_iter(host.iter().rev().scan(0, |sum, &x| {
            *sum += (i64::from(x) << 33) + 1;
            Some(*sum)
        }));
        assert_eq!(output(dev, (7, []), |out| reduce(dev, x, Sum, out))?, want[4100..]);
        assert_same(&output(dev, (7, [4101]), |out| scan(dev, x, Sum, out))?, &want);
        Ok(())
    });
}

#[test]
fn float_sums_are_close_and_the_same_in_every_replay() {
    everywhere(|dev| {
        let len = if dev.is_gpu() { 30_000_000 } else { 16_400 };
        let host = noise(len, |bits| bits as f32 / 4e9);
        let (x, mut total, mut running) = (up(dev, &host), dev.zeros([])?, dev.zeros([len])?);
        let graph = dev.capture(|| {
            reduce(dev, &x, Sum, &mut total)?;
            scan(dev, &x, Sum, &mut running)
        })?;
        let replay = || graph.launch(dev).and_then(|()| Ok([total.to_vec()?, running.to_vec()?]));
        let first = replay()?;
        assert!(first == replay()?);
        let exact: f64 = host.iter().map(|&x| f64::from(x)).sum();
        for sum in [first[0][0], first[1][len - 1]] {
            assert!((f64::from(sum) / exact - 1.0).abs() < 1e-5, "{sum} is not {exact}");
        }
        let ones = up(dev, &[bf16::ONE; 1024]);
        let sum = output(dev, (bf16::NAN, []), |out| reduce(dev, &ones, Sum, out))?;
        assert_eq!(sum, [bf16::from_f32(1024.0)]);
        Ok(())
    });
}

#[test]
fn extremes_skip_nan_and_take_the_first_of_equals() {
    everywhere(|dev| {
        let (nan, inf) = (f32::NAN, f32::INFINITY);
        let mut long = vec![1.0; 17_000];
        (long[5], long[16_500], long[16_999], long[9000], long[16_600]) = (nan, 2.0, 2.0, 0.5, 0.5);
        for (x, bounds, places) in [
            (&[][..], [inf, -inf], [-1, -1]),
            (&[nan, nan], [inf, -inf], [0, 0]),
            (&[nan, 0.0, -0.0, 0.0, -0.0], [-0.0, 0.0], [2, 1]),
            (&[nan, -inf], [-inf, -inf], [1, 1]),
            (&long, [0.5, 2.0], [9000, 16_500]),
        ] {
            let x = up(dev, x);
            if x.len() < 10 {
                let least = output(dev, (7.0, []), |out| reduce(dev, &x, Min, out))?;
                let most = output(dev, (7.0, []), |out| reduce(dev, &x, Max, out))?;
                assert_same(&[least[0], most[0]], &bounds);
            }
            assert_eq!(output(dev, (7, []), |out| argmin(dev, &x, out))?, places[..1]);
            assert_eq!(output(dev, (7, []), |out| argmax(dev, &x, out))?, places[1..]);
        }
        Ok(())
    });
}

#[test]
fn segments_may_be_empty_long_or_out_of_range() {
    everywhere(|dev| {
        let (host, ends) = (maps(900), [3, 3, 4, 700, 890, 2000, 900]);
        let (x, offsets) = (up(dev, &host), up(dev, &ends));
        let folds = ends.windows(2).map(|pair: &[i32]| {
            prefixes(&host[pair[0].min(900) as usize..pair[1].min(900) as usize])
        });
        let totals = Vec::from_iter(folds.clone().map(|fold| fold[fold.len() - 1]));
        let running = [vec![7; 3], folds.flat_map(|fold| fold[1..].to_vec()).collect()].concat();
        let by_segment = |out: &mut _| segmented_reduce(dev, &x, &offsets, composition(), out);
        assert_eq!(output(dev, (7, [6]), by_segment)?, totals);
        assert_fails(output(dev, (7, [7]), by_segment), Argument, &["7 elements", "6 segments"]);
        let scans = |out: &mut _| segmented_scan(dev, &x, &offsets, composition(), out);
        assert_same(&output(dev, (7, [900]), scans)?, &running);
        let none = |out: &mut _| segmented_reduce(dev, &x, &offsets.slice(..0), composition(), out);
        assert_fails(output(dev, (7, [0]), none), Argument, &["`offsets` is empty"]);
        Ok(())
    });
}

#[test]
fn runs_of_keys_are_folded_across_tiles() {
    everywhere(|dev| {
        for len in lengths(dev, 6500) {
            // One run covers a whole tile and more.
            let mut keys = noise(len, |bits| (bits % 5 / 4) as u8);
            keys.iter_mut().take(4200).skip(2000).for_each(|key| *key = 9);
            let (host, mut start) = (maps(len), 0);
            let fold = |run: &[u8]| {
                start += run.len();
                (run[0], prefixes(&host[start - run.len()..start])[run.len()])
            };
            let (firsts, folds): (Vec<_>, Vec<_>) = keys.chunk_by(PartialEq::eq).map(fold).unzip();
            let (keys, x, runs) = (up(dev, &keys), up(dev, &host), firsts.len());
            let (mut out_keys, mut out) = (dev.zeros([runs])?, dev.zeros([runs])?);
            let count = output(dev, (7, []), |count| {
                reduce_by_key(dev, &keys, &x, composition(), &mut out_keys, &mut out, count)
            })?;
            assert_eq!(count, [runs as i64]);
            assert_same(&out_keys.to_vec()?, &firsts);
            assert_same(&out.to_vec()?, &folds);
        }
        Ok(())
    });
}

#[test]
fn a_wrong_output_or_view_is_refused() {
    everywhere(|dev| {
        let (x, mut out) = (up(dev, &[1.0f32; 5]), up(dev, &[7.0; 4]));
        assert_fails(scan(dev, &x, Sum, &mut out), Argument, &["`x`", "5", "`out`", "4"]);
        assert_fails(reduce(dev, &x.slice(2..9), Sum, &mut dev.zeros([])?), Argument, &["2..9"]);
        assert_eq!(out.to_vec()?, [7.0; 4]);
        Ok(())
    });
}
