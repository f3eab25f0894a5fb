//! Atomics whose results are unused, reductions over pairs of rows, and loops that differ for each element.

use tile::prelude::*;

#[tile::jit(B = 1024)]
fn group_sum<T: Num, N: Dim, const B: usize>(
    keys: &Tensor<i32, (N,)>,
    values: &Tensor<T, (N,)>,
    sums: &mut [T],
) {
    let n = N::program_tile::<B>(0);
    sums.atomic_add(keys.load(n), values.load(n), Ordering::Relaxed);
}

#[tile::jit(BR = 8, BD = 128)]
fn add_rows<T: Float, R: Dim, V: Dim, D: Dim, const BR: usize, const BD: usize>(
    rows: &Tensor<T, (R, D)>,
    ids: &Tensor<i32, (R,)>,
    table: &mut Tensor<T, (V, D)>,
) {
    let (d, r) = (D::program_tile::<BD>(0), R::program_tile::<BR>(1));
    table.atomic_add((ids.load(r), d), rows.load((r, d)), Ordering::Relaxed);
}

#[tile::jit(B = 32)]
fn min_plus<M: Dim, N: Dim, K: Dim, const B: usize>(
    a: &Tensor<f32, (M, K)>,
    b: &Tensor<f32, (N, K)>,
    least: &mut Tensor<f32, (M, N)>,
    squares: &mut Tensor<f32, (M, N)>,
) {
    let (n, m, k) = (N::program_tile::<B>(0), M::program_tile::<B>(1), K::whole::<16>());
    let pair = || a.load((m, k)).unsqueeze::<1>() + b.load((n, k)).unsqueeze::<0>();
    least.store((m, n), pair().amin::<2>().squeeze::<2>());
    let gap = a.load((m, k)).unsqueeze::<1>() - b.load((n, k)).unsqueeze::<0>();
    squares.store((m, n), (gap * gap).sum::<2>().squeeze::<2>());
}

#[tile::jit(B = 64)]
fn growth_steps<N: Dim, const B: usize>(
    starts: &Tensor<f32, (N,)>,
    steps: &mut Tensor<f32, (N,)>,
    limit: i32,
) {
    let n = N::program_tile::<B>(0);
    let ends = starts.load(n).map_elementwise(|mut x| {
        let mut count = scalar(0i32);
        while count < limit && x * x < 900.0 {
            x = x * x + 1.0;
            count += 1;
        }
        x * 8.0 + count.cast::<f32>()
    });
    steps.store(n, ends);
}

#[test]
fn tables_of_any_length_get_their_sums() -> tile::Result<()> {
    // A block's copy has 2048 cells, or 1024 of 8 bytes. Some keys lie outside each table.
    let keys = Vec::from_iter((0..2500).map(|at| at * 37 % 2111 - 5));
    let values = Vec::from_iter((0..2500).map(|at| at % 13 - 6));
    let floats = Vec::from_iter(values.iter().map(|&it| it as f32));
    for dev in &Device::for_tests()? {
        for len in [0, 1, 100, 1024, 1025, 2048, 2049] {
            let mut want = vec![3; len];
            for (&key, value) in keys.iter().zip(&values) {
                want.get_mut(key as usize).into_iter().for_each(|sum| *sum += value);
            }
            let keys = dev.upload(&keys, [2500])?;
            let mut sums = dev.upload(&vec![3; len], [len])?;
            group_sum(&keys, &dev.upload(&values, [2500])?, &mut sums).launch(dev)?;
            assert_eq!(sums.to_vec()?, want, "{len} on {dev}");
            let mut sums = dev.upload(&vec![3f32; len], [len])?;
            group_sum(&keys, &dev.upload(&floats, [2500])?, &mut sums).launch(dev)?;
            assert_eq!(sums.to_vec()?, Vec::from_iter(want.iter().map(|&it| it as f32)), "{dev}");
            let (wide, mut sums) = (values.iter().map(|&it| i64::from(it)), dev.zeros([len])?);
            group_sum(&keys, &dev.upload(&Vec::from_iter(wide), [2500])?, &mut sums).launch(dev)?;
            assert_eq!(
                sums.to_vec()?,
                Vec::from_iter(want.iter().map(|&it| i64::from(it - 3))),
                "{dev}"
            );
        }
    }
    let (keys, values) = (placeholder::<i32, 1>([4096]), placeholder::<f32, 1>([4096]));
    let code = group_sum(&keys, &values, &mut placeholder([100])).compile(Target::Sm90)?;
    assert!(code.output().paths.contains(&"AtomicPrivatized"), "{}", code.explain());
    Ok(())
}

/// Adds `x × yᵀ` twice, in units of the least subnormal.
#[tile::jit(B = 64)]
fn add_products<M: Dim, N: Dim, const B: usize>(
    x: &Tensor<f32, shape![M, 32]>,
    y: &Tensor<f32, shape![N, 32]>,
    sums: &mut Tensor<f32, (M, N)>,
) {
    let m = M::program_tile::<B>(0);
    for _ in 0..2 {
        for n in N::tiles::<B>() {
            let product = dot(x.load((m, ..)).cast::<bf16>(), y.load((n, ..)).cast::<bf16>().t());
            sums.atomic_add((m, n), product * f32::from_bits(1), Ordering::Relaxed);
        }
    }
}

#[test]
fn a_product_is_added_in_bulk_and_keeps_subnormals() -> tile::Result<()> {
    let (m, n) = (100, 136);
    let [x, y] =
        [m, n].map(|rows| Vec::from_iter((0..rows * 32).map(|at| (at * rows % 7 / 6) as f32)));
    let want = (0..m * n).map(|at| {
        let sum: f32 = (0..32).map(|k| x[at / n * 32 + k] * y[at % n * 32 + k]).sum();
        5 + 2 * sum as u32
    });
    for dev in &Device::for_tests()? {
        let mut sums = dev.upload(&vec![f32::from_bits(5); m * n], [m, n])?;
        add_products(&dev.upload(&x, [m, 32])?, &dev.upload(&y, [n, 32])?, &mut sums)
            .launch(dev)?;
        assert!(sums.to_vec()?.into_iter().map(f32::to_bits).eq(want.clone()), "{dev}");
    }
    let (x, y) = (placeholder([m, 32]), placeholder([n, 32]));
    let code = add_products(&x, &y, &mut placeholder([m, n])).compile(Target::Sm90)?;
    assert!(code.output().paths.contains(&"TmaAdd"), "{}", code.explain());
    Ok(())
}

fn check_rows<T: Float + PartialEq>(of: impl Fn(usize, usize) -> T) -> tile::Result<()> {
    let ids = Vec::from_iter((0..19).map(|row| row % 7 - 1));
    for dev in &Device::for_tests()? {
        for width in [144, 131] {
            let count = |row: usize, column: usize| (row + column) % 4;
            let rows = (0..19 * width).map(|at| of(count(at / width, at % width), at % width));
            let want = (0..5 * width).map(|at| {
                let rows = (0..19).filter(|&row| ids[row] as usize == at / width);
                of(rows.map(|row| count(row, at % width)).sum(), at % width)
            });
            let (rows, mut table) =
                (dev.upload(&Vec::from_iter(rows), [19, width])?, dev.zeros([5, width])?);
            add_rows(&rows, &dev.upload(&ids, [19])?, &mut table).launch(dev)?;
            assert!(table.to_vec()? == Vec::from_iter(want), "{width} on {dev}");
        }
    }
    let (rows, ids) = (placeholder::<T, 2>([64, 256]), placeholder([64]));
    let code = add_rows(&rows, &ids, &mut placeholder([8, 256])).compile(Target::Sm90)?;
    assert!(code.output().paths.contains(&"AtomicVector"), "{}", code.explain());
    Ok(())
}

#[test]
fn rows_are_added_in_vectors_that_keep_subnormals() -> tile::Result<()> {
    let unit = |column| if column % 24 == 1 { f32::from_bits(1) } else { 1.0 };
    check_rows(|count, column| count as f32 * unit(column))?;
    check_rows(|count, _| bf16::from_f32(count as f32))?;
    check_rows(|count, _| f16::from_bits(count as u16))
}

#[test]
fn a_reduction_over_pairs_skips_the_overhang() -> tile::Result<()> {
    let (m, n) = (40, 35);
    for dev in &Device::for_tests()? {
        for k in [16, 11] {
            let [a, b] = [(m, 7), (n, 5)].map(|(rows, step)| {
                Vec::from_iter((0..rows * k).map(|at| (1 + at * step % 23) as f32))
            });
            let (mut least, mut squares) = (dev.zeros([m, n])?, dev.zeros([m, n])?);
            min_plus(&dev.upload(&a, [m, k])?, &dev.upload(&b, [n, k])?, &mut least, &mut squares)
                .launch(dev)?;
            let pairs = |at: usize| a[at / n * k..][..k].iter().zip(&b[at % n * k..]);
            let want = (0..m * n).map(|at| pairs(at).map(|(a, b)| a + b).fold(f32::MAX, f32::min));
            assert_eq!(least.to_vec()?, Vec::from_iter(want), "{k} on {dev}");
            let want = (0..m * n).map(|at| pairs(at).map(|(a, b)| (a - b) * (a - b)).sum::<f32>());
            assert_eq!(squares.to_vec()?, Vec::from_iter(want), "{k} on {dev}");
        }
    }
    let (rows, mut least, mut squares) =
        (placeholder([64, 16]), placeholder([64, 64]), placeholder([64, 64]));
    let code = min_plus(&rows, &rows, &mut least, &mut squares).compile(Target::Sm90)?;
    assert!(code.output().paths.contains(&"ReduceOuter"), "{}", code.explain());
    Ok(())
}

#[test]
fn a_while_loop_runs_never_once_or_often() -> tile::Result<()> {
    let starts = Vec::from_iter((0..100).map(|at| (at % 40) as f32));
    for dev in &Device::for_tests()? {
        for limit in [0, 1, 7] {
            let want = starts.iter().map(|&(mut x)| {
                let mut count = 0;
                while count < limit && x * x < 900.0 {
                    (x, count) = (x * x + 1.0, count + 1);
                }
                x * 8.0 + count as f32
            });
            let mut steps = dev.zeros([100])?;
            growth_steps(&dev.upload(&starts, [100])?, &mut steps, limit).launch(dev)?;
            assert_eq!(steps.to_vec()?, Vec::from_iter(want), "{limit} on {dev}");
        }
    }
    Ok(())
}

/// The indices of neighbours are sums of `i32`, which wrap.
#[tile::jit(B = 128)]
fn window_sums<N: Dim, const B: usize>(
    x: &[i32],
    starts: &Tensor<i32, (N,)>,
    out: &mut Tensor<i32, (N,)>,
) {
    let n = N::program_tile::<B>(0);
    let mut sum = zeros::<i32, (B,)>();
    for by in (-2..5).step_by(3) {
        sum += x.load(starts.load(n) + by as i32);
    }
    out.store(n, sum);
}

#[test]
fn a_short_loop_unrolls_and_its_constant_offsets_stay_in_range() -> tile::Result<()> {
    let starts = [i32::MIN, -5, -4, -1, 0, 2, 6, 9, 11, 12, i32::MAX - 3, i32::MAX];
    let at = |index: i32| if (0..10).contains(&index) { 1 << index } else { 0 };
    let want =
        starts.map(|start| [-2, 1, 4].map(|by| at(start.wrapping_add(by))).iter().sum::<i32>());
    for dev in &Device::for_tests()? {
        let (x, mut out) = (dev.upload(&Vec::from_iter((0..10).map(at)), [10])?, dev.zeros([12])?);
        window_sums(&x, &dev.upload(&starts, [12])?, &mut out).launch(dev)?;
        assert_eq!(out.to_vec()?, want, "{dev}");
    }
    let x = placeholder([256]);
    let code = window_sums(&x, &x, &mut placeholder([256])).compile(Target::Sm90)?;
    let loads = code.ptx().lines().filter(|line| line.contains("ld.global"));
    assert_eq!(loads.filter(|line| line.ends_with("+16];")).count(), 1, "{}", code.ptx());
    Ok(())
}
