//! A loop that is split among blocks gives what it gives whole, for each kind of state.

use crate::pipelining::Operands;
use tile::prelude::*;

const COUNTS: [usize; 4] = [1, 2, 3, 7];

fn devices() -> tile::Result<Vec<Device>> {
    let mut devices = Device::for_tests()?;
    devices.retain(|dev| dev.target().is_some());
    Ok(devices)
}

/// Checks whether the kernel is split, and gives its explanation.
fn explain<C: tile::Config>(launch: tile::Launch<C>, is_split: bool) -> tile::Result<String> {
    let text = launch.splits(2).compile(Target::Sm90)?.explain().to_string();
    assert_eq!(text.contains("splits its first loop among 2 blocks"), is_split, "{text}");
    Ok(text)
}

/// Starts from `c` and adds to `count`, so that a prologue or an epilogue that counted twice would show.
#[tile::jit(B = 64)]
fn product<M: Dim, N: Dim, K: Dim, const B: usize>(
    a: &Tensor<f16, (M, K)>,
    b: &Tensor<f16, (K, N)>,
    c: &mut Tensor<f32, (M, N)>,
    count: &mut [i32],
) {
    let (m, n) = (M::program_tile::<B>(0), N::program_tile::<B>(1));
    let mut acc = c.load((m, n));
    for k in K::tiles::<32>() {
        acc += dot(a.load((m, k)), b.load((k, n)));
    }
    c.store((m, n), acc.abs());
    count.atomic_add(0, 1, Ordering::Relaxed);
}

struct Problem {
    a: Array<f16, 2>,
    b: Array<f16, 2>,
    sums: Vec<f32>,
    shape: [usize; 2],
}

impl Problem {
    fn new(dev: &Device, [m, n, k]: [usize; 3]) -> tile::Result<Problem> {
        let Operands { a, b, .. } = Operands::new(m, n, k);
        let sum = |at: usize| (0..k).map(|i| a[at / n * k + i] * b[i * n + at % n]).sum();
        let halves = |values: &[f32]| Vec::from_iter(values.iter().map(|&x| f16::from_f32(x)));
        let sums = (0..m * n).map(sum).collect();
        let (a, b) = (dev.upload(&halves(&a), [m, k])?, dev.upload(&halves(&b), [k, n])?);
        Ok(Problem { a, b, sums, shape: [m, n] })
    }

    fn outputs(&self, dev: &Device) -> tile::Result<(Array<f32, 2>, Array<i32, 1>)> {
        Ok((dev.upload(&vec![5.0; self.sums.len()], self.shape)?, dev.zeros([1])?))
    }

    fn after(&self, launches: usize) -> Vec<f32> {
        let step = |sum: &f32| (0..launches).fold(5.0f32, |c, _| (c + sum).abs());
        self.sums.iter().map(step).collect()
    }
}

#[test]
fn a_product_starts_once_and_ends_once() -> tile::Result<()> {
    let sizes =
        [[64, 64, 0], [64, 64, 16], [40, 64, 200], [130, 40, 96], [64, 128, 320], [1100, 72, 64]];
    for (dev, size) in devices()?.iter().flat_map(|dev| sizes.map(|size| (dev, size))) {
        let p = Problem::new(dev, size)?;
        for splits in COUNTS {
            let (mut c, mut count) = p.outputs(dev)?;
            product(&p.a, &p.b, &mut c, &mut count).splits(splits).launch(dev)?;
            assert!(c.to_vec()? == p.after(1), "on {dev} at {size:?} in {splits} parts");
            assert_eq!(count.to_vec()?, [(size[0].div_ceil(64) * size[1].div_ceil(64)) as i32]);
        }
    }
    let (a, mut c) = (placeholder([256, 256]), placeholder([256, 256]));
    let text = explain(product(&a, &a, &mut c, &mut placeholder([1])), true)?;
    assert!(text.contains("load a: by TMA"), "{text}");
    Ok(())
}

const IN_PLACE: usize = 0;
const BY_ROWS: usize = 1;
const BY_COLUMNS: usize = 2;
const TRANSPOSED: usize = 3;
const MIXES_ALL: usize = 4;
const READS_ANOTHER_ROW: usize = 5;

/// Its state is large enough for the parts to share the merge, if what follows the loop allows that.
#[tile::jit(warps = 8)]
fn large_product<M: Dim, N: Dim, K: Dim, const HOW: usize>(
    a: &Tensor<f16, (M, K)>,
    b: &Tensor<f16, (K, N)>,
    c: &mut Tensor<f32, (M, N)>,
    turned: &mut Tensor<f32, (N, M)>,
) {
    let (m, n) = (M::program_tile::<128>(0), N::program_tile::<64>(1));
    let mut acc = zeros::<f32, shape![128, 64]>();
    for k in K::tiles::<32>() {
        acc += dot(a.load((m, k)), b.load((k, n)));
    }
    if HOW == IN_PLACE {
        c.store((m, n), (acc + c.load((m, n))).abs());
    } else if HOW == BY_ROWS {
        c.store((m, n), acc - acc.sum::<1>() + m.index().cast::<f32>().col());
    } else if HOW == BY_COLUMNS {
        c.store((m, n), acc.cumsum::<0>());
    } else if HOW == TRANSPOSED {
        let old = c.load((m, n));
        c.store((m, n), acc);
        turned.store((n, m), (acc + old).t());
    } else if HOW == MIXES_ALL {
        c.store((m, n), acc - acc.sum::<1>().sum::<0>());
    } else {
        c.store((m, n), acc + c.load((m.start(), n)).row());
    }
}

#[test]
fn the_parts_share_a_large_merge_where_each_slice_stands_alone() -> tile::Result<()> {
    for how in IN_PLACE..=READS_ANOTHER_ROW {
        let (a, [mut c, mut turned]) =
            (placeholder([256, 256]), [(); 2].map(|()| placeholder([256, 256])));
        let code =
            large_product(&a, &a, &mut c, &mut turned, how).splits(4).compile(Target::Sm90)?;
        assert_eq!(code.ptx().contains("ld.acquire"), how < MIXES_ALL, "{how}");
        // The simulator has two blocks, so the early parts leave their slices to the late ones.
        let cases =
            [([128, 64, 0], 2), ([100, 56, 72], 5), ([120, 64, 330], 9), ([300, 136, 96], 3)];
        for dev in devices()? {
            for (size @ [m, n, _], splits) in cases {
                let p = Problem::new(&dev, size)?;
                let run = |splits| -> tile::Result<_> {
                    let (mut c, mut turned) = (p.outputs(&dev)?.0, dev.zeros([n, m])?);
                    for _ in 0..2 {
                        large_product(&p.a, &p.b, &mut c, &mut turned, how)
                            .splits(splits)
                            .launch(&dev)?;
                    }
                    Ok((c.to_vec()?, turned.to_vec()?))
                };
                let (whole, split) = (run(1)?, run(splits)?);
                assert!(split == whole, "{how} on {dev} at {size:?} in {splits} parts");
                assert!(how != IN_PLACE || split.0 == p.after(2), "on {dev} at {size:?}");
            }
        }
    }
    Ok(())
}

#[test]
fn graphs_and_streams_each_have_a_workspace_that_is_left_clean() -> tile::Result<()> {
    for dev in devices()? {
        let p = Problem::new(&dev, [64, 128, 256])?;
        let (streams, mut outputs) =
            ([dev.stream()?, dev.stream()?], [p.outputs(&dev)?, p.outputs(&dev)?]);
        let (mut c, mut count) = p.outputs(&dev)?;
        let graph = dev.capture(|| {
            product(&p.a, &p.b, &mut c, &mut count).splits(2).launch(&dev)?;
            product(&p.a, &p.b, &mut c, &mut count).splits(5).launch(&dev)
        })?;
        for round in 0..3 {
            for (stream, (c, count)) in streams.iter().zip(&mut outputs) {
                product(&p.a, &p.b, c, count).splits(2 + round).launch(stream)?;
            }
            graph.launch(&dev)?;
        }
        assert!(c.to_vec()? == p.after(6), "the graph on {dev}");
        for (c, _) in outputs {
            assert!(c.to_vec()? == p.after(3), "a stream on {dev}");
        }
    }
    Ok(())
}

/// For each row: its least element, the bits that all share, its first greatest one and where that is.
#[tile::jit]
fn extremes<R: Dim, N: Dim>(x: &Tensor<i32, (R, N)>, out: &mut Tensor<i32, { (R, 4) }>) {
    let row = R::program(0);
    let (mut least, mut bits) = (full::<i32, shape![32]>(i32::MAX), scalar(0));
    let (mut best, mut place) = (scalar(i32::MIN), scalar(-1));
    for n in N::tiles::<32>() {
        let values = x.load((row, n));
        least = least.min(values);
        if n.start() % 64 == 0 {
            bits ^= values.sum::<0>();
        }
        let top = values.amax::<0>();
        let at = (values == top).select(n.index().cast::<i32>(), i32::MAX).amin::<0>();
        place = (top > best).select(at, place);
        best = best.max(top);
    }
    for (column, value) in [least.amin::<0>(), bits, best, place].into_iter().enumerate() {
        out.store((row, column), value);
    }
}

#[test]
fn extremes_and_an_argmax_are_merged_in_order() -> tile::Result<()> {
    for (dev, length) in devices()?.iter().flat_map(|dev| [0, 5, 100, 700].map(|it| (dev, it))) {
        let values = Vec::from_iter((0..3 * length).map(|at| (at * at / 7 % 41) as i32 - 50));
        let expected = |row: usize| {
            let row = &values[row * length..][..length];
            let best = row.iter().copied().max().unwrap_or(i32::MIN);
            let bits = row.chunks(32).step_by(2).fold(0, |all, it| all ^ it.iter().sum::<i32>());
            let place = row.iter().position(|&it| it == best).map_or(-1, |at| at as i32);
            [row.iter().copied().min().unwrap_or(i32::MAX), bits, best, place]
        };
        let (x, mut out) = (dev.upload(&values, [3, length])?, dev.zeros([3, 4])?);
        for splits in COUNTS {
            extremes(&x, &mut out).splits(splits).launch(dev)?;
            let want = Vec::from_iter((0..3).flat_map(expected));
            assert_eq!(out.to_vec()?, want, "on {dev} at {length} in {splits} parts");
        }
    }
    explain(extremes(&placeholder([3, 640]), &mut placeholder([3, 4])), true).map(drop)
}

/// Attention of 16 queries, of which query `i` sees the keys from `first[i]` to `last[i]`.
#[tile::jit(GUARDED = false)]
fn decode<S: Dim, const GUARDED: bool>(
    q: &Tensor<f16, shape![16, 32]>,
    k: &Tensor<f16, { (S, 32) }>,
    first: &[i32],
    last: &[i32],
    out: &mut Tensor<f32, shape![16, 32]>,
    tops: &mut [f32],
) {
    let (query, rows) = (q.load((.., ..)), arange::<16>());
    let (first, last) = (first.load(rows).cast::<i64>().col(), last.load(rows).cast::<i64>().col());
    let mut top = full::<f32, shape![16, 1]>(f32::NEG_INFINITY);
    let (mut total, mut acc) = (top.zeros_like(), zeros::<f32, shape![16, 32]>());
    for n in S::tiles::<16>() {
        let (key, at) = (k.load((n, ..)), n.index().row());
        let s =
            ((at >= first) & (at <= last)).select(dot(query, key.t()) * 0.05, f32::NEG_INFINITY);
        let new_top = top.max(s.amax::<1>());
        let shift =
            if GUARDED { (new_top == f32::NEG_INFINITY).select(0.0, new_top) } else { new_top };
        let (p, fade) = ((s - shift).exp(), (top - shift).exp());
        total = total * fade + p.sum::<1>();
        acc = acc * fade + dot(p.cast(), key);
        top = new_top;
    }
    out.store((.., ..), (top == f32::NEG_INFINITY).select(0.0, acc / total));
    tops.store(rows, top.squeeze::<1>());
}

#[test]
fn an_online_softmax_is_right_where_whole_parts_are_masked() -> tile::Result<()> {
    const KEYS: usize = 150;
    let Operands { a, b, .. } = Operands::new(16, KEYS, 32);
    let halves = |values: &[f32]| Vec::from_iter(values.iter().map(|&x| f16::from_f32(x)));
    for (dev, is_guarded) in devices()?.iter().flat_map(|dev| [(dev, false), (dev, true)]) {
        let (q, k) = (dev.upload(&halves(&a), [16, 32])?, dev.upload(&halves(&b), [KEYS, 32])?);
        // Only the guarded kernel allows a query that sees nothing of the first block, or nothing at all.
        let first =
            Vec::from_iter((0..16).map(|row| if is_guarded { row * 37 % 160 } else { row }));
        let last = Vec::from_iter((0..16).map(|row| 15 + row * 10));
        let (first, last) = (dev.upload(&first, [16])?, dev.upload(&last, [16])?);
        let (mut out, mut tops) = (dev.zeros([16, 32])?, dev.zeros([16])?);
        let mut results = Vec::new();
        for splits in COUNTS {
            let config = decode::Config { GUARDED: is_guarded, splits, ..Default::default() };
            explain(decode(&q, &k, &first, &last, &mut out, &mut tops).config(config), true)?;
            decode(&q, &k, &first, &last, &mut out, &mut tops).config(config).launch(dev)?;
            results.push((out.to_vec()?, tops.to_vec()?));
        }
        let (want, want_tops) = &results[0];
        assert_eq!(want_tops.contains(&f32::NEG_INFINITY), is_guarded);
        for (got, tops) in &results {
            assert_eq!(tops, want_tops, "on {dev}");
            assert!(got.iter().zip(want).all(|(a, b)| (a - b).abs() < 0.01), "on {dev}: {got:?}");
        }
    }
    Ok(())
}

const RECURRENCE: usize = 0;
const LAST_GREATEST: usize = 1;
const UNBOUNDED_WEIGHTS: usize = 2;
const NARROW_SUM: usize = 3;
const STORES: usize = 4;
const BREAKS: usize = 5;
const ASSERTS: usize = 6;

#[tile::jit]
fn unsplittable<N: Dim, const HOW: usize>(x: &Tensor<f32, (N,)>, out: &mut Tensor<f32, (N,)>) {
    let (mut sum, mut top, mut narrow) = (scalar(0.0f32), scalar(-1.0f32), scalar(f16::ZERO));
    for at in 0..N::len() {
        let value = x.load(at);
        if HOW == RECURRENCE {
            sum = sum * 0.5 + value;
        } else if HOW == LAST_GREATEST {
            sum = (value >= top).select(at as f32, sum);
            top = top.max(value);
        } else if HOW == UNBOUNDED_WEIGHTS {
            let new_top = top.max(value);
            sum = sum * (top - new_top).exp() + (x.load(0) - new_top).exp();
            top = new_top;
        } else if HOW == NARROW_SUM {
            narrow += value.cast::<f16>();
        } else if HOW == STORES {
            out.store(at, value);
        } else if HOW == BREAKS && value < 0.0 {
            break;
        } else {
            sum += value;
        }
    }
    if HOW == ASSERTS {
        tile::assert!(sum >= 0.0);
    }
    out.store(0, sum + top + narrow.cast::<f32>());
}

#[test]
fn other_loops_run_whole_and_explain_says_why() -> tile::Result<()> {
    let state = "carries something other than";
    let reasons = [state, state, state, state, "writes memory", "no `break`", "prints or asserts"];
    for (how, reason) in reasons.into_iter().enumerate() {
        let text = explain(unsplittable(&placeholder([99]), &mut placeholder([99]), how), false)?;
        assert!(text.contains(reason), "{text}");
        for dev in devices()? {
            let x = dev.upload(&[3.0, 1.0, 3.0, -2.0, 0.5, 3.0, 1.0], [7])?;
            let (mut whole, mut split) = (dev.zeros([7])?, dev.zeros([7])?);
            unsplittable(&x, &mut whole, how).splits(1).launch(&dev)?;
            unsplittable(&x, &mut split, how).splits(3).launch(&dev)?;
            assert_eq!(split.to_vec()?, whole.to_vec()?);
        }
    }
    let mut out = placeholder([9]);
    let error =
        unsplittable(&placeholder([9]), &mut out, 0).splits(257).compile(Target::Sm90).unwrap_err();
    assert!(error.to_string().contains("`splits` is 257, and must be at most 256"), "{error}");
    let text =
        explain(extremes(&placeholder([1 << 20, 640]), &mut placeholder([1 << 20, 4])), false)?;
    assert!(text.contains("the grid has too many programs"), "{text}");
    Ok(())
}
