//! Awkward sizes: every width at every offset, and what they cost.

use crate::bench::sizes::workloads::*;
use crate::bench::sizes::{kernels::lennard_jones, point, sweep_names};
use crate::bench::workloads::{LayerNorm, Softmax, Transpose, Visitor, Workload};
use crate::bench::{check::Case, kernels};
use crate::benchmark::{check, check_with};
use tile::prelude::*;
use tile::sim::Counters;
use tile::{ErrorKind, Result};

#[tile::jit(BR = 2, warps = 1)]
fn copy_rows<T: Elem, R: Dim, N: Dim, const BR: usize, const B: usize>(
    x: &Tensor<T, (R, N)>,
    out: &mut Tensor<T, (R, N)>,
) {
    let at = (R::program_tile::<BR>(0), N::program_tile::<B>(1));
    out.store(at, x.load(at));
}

#[tile::jit(BR = 8, warps = 1)]
fn copy_turned<T: Elem, R: Dim, N: Dim, const BR: usize, const B: usize>(
    x: &Tensor<T, (N, R)>,
    out: &mut Tensor<T, (R, N)>,
) {
    let (r, n) = (R::program_tile::<BR>(0), N::program_tile::<B>(1));
    out.store((r, n), x.load((n, r)).t());
}

/// Copies three rows of each width between views at each offset within 16 bytes. The simulator
/// refuses any access outside a view, and all around the output must keep its sentinel.
fn copy_at_every_offset<T: Elem + PartialEq + std::fmt::Debug>(
    value: fn(usize) -> T,
) -> Result<()> {
    const GUARD: usize = 32;
    let dev = Device::sim(Target::Sm90)?;
    let (vector, side, rows) = (16 / size_of::<T>(), 1024 / size_of::<T>(), 3);
    for (width, to) in
        (1..=70).chain(side - 1..=side + 2).flat_map(|w| (0..vector).map(move |to| (w, to)))
    {
        // The input is as misaligned as the output, or aligned, or misaligned in its own way.
        let from = [to, 0, (to + width) % vector][(width + to) % 3];
        let pitch = width + width % 4;
        let len = 2 * GUARD + vector + rows * pitch;
        let source = Vec::from_iter((0..len).map(|at| value(1 + at % 250)));
        let mut want = vec![value(0); len];
        for at in (0..rows).flat_map(|row| row * pitch..row * pitch + width) {
            want[GUARD + to + at] = source[GUARD + from + at];
        }
        let x = dev.upload(&source, [len])?;
        let x = x.slice(GUARD + from..).strided([rows, width], [pitch, 1])?;
        let turned = dev.upload(&x.t().to_vec()?, [width, rows])?;
        for turns in [false, true] {
            let mut buffer = dev.upload(&vec![value(0); len], [len])?;
            let mut out = buffer.slice_mut(GUARD + to..).strided_mut([rows, width], [pitch, 1])?;
            match turns {
                true => copy_turned(&turned, &mut out, side / 4).launch(&dev)?,
                false => copy_rows(&x, &mut out, side).launch(&dev)?,
            }
            assert_eq!(
                buffer.to_vec()?,
                want,
                "{width} wide, from {from} to {to}, turned: {turns}"
            );
        }
    }
    Ok(())
}

#[test]
fn bytes_are_copied_at_every_offset() -> Result<()> {
    copy_at_every_offset(|at| at as u8)
}

#[test]
fn wider_types_are_copied_at_every_offset() -> Result<()> {
    copy_at_every_offset(|at| bf16::from_f32(at as f32))?;
    copy_at_every_offset(|at| at as f32)?;
    copy_at_every_offset(|at| at as i64)
}

#[tile::derive(BN = snug(N))]
#[tile::jit(warps = 1)]
fn add_line<T: Num, R: Dim, N: Dim, const BN: usize>(
    x: &Tensor<T, (R, N)>,
    line: &Tensor<T, (N,)>,
    out: &mut Tensor<T, (R, N)>,
) {
    let (r, n) = (R::program(0), N::whole::<BN>());
    out.store((r, n), x.load((r, n)) + line.load(n));
}

/// The line ends with its buffer, so the simulator reports any read past it.
fn add_line_at_every_offset<T: Num + PartialEq + std::fmt::Debug>(
    value: fn(usize) -> T,
) -> Result<()> {
    let (dev, vector) = (Device::sim(Target::Sm90)?, 16 / size_of::<T>());
    let lens = [1, 3, 9, 32 * vector - 5, 32 * vector - 1].map(|more| 128 * vector + more);
    for (len, from) in lens.into_iter().flat_map(|len| (0..vector).map(move |from| (len, from))) {
        let rows = vector + 1;
        let x =
            dev.upload(&Vec::from_iter((0..rows * len).map(|at| value(at % 7))), [rows, len])?;
        let line = Vec::from_iter((0..from + len).map(|at| value(at % 241)));
        let (line, mut out) = (dev.upload(&line, [from + len])?, dev.zeros([rows, len])?);
        add_line(&x, &line.slice(from..), &mut out).launch(&dev)?;
        let want = (0..rows * len).map(|at| value(at % 7 + (from + at % len) % 241));
        assert!(out.to_vec()?.into_iter().eq(want), "{len} elements from {from}");
    }
    Ok(())
}

#[test]
fn a_line_that_rows_share_is_read_at_every_offset() -> Result<()> {
    add_line_at_every_offset(|value| value as u8)?;
    add_line_at_every_offset(|value| value as u16)?;
    add_line_at_every_offset(|value| value as u32)
}

#[test]
fn row_kernels_are_right_at_awkward_lengths() {
    for len in (1..=70).step_by(3).chain([127, 129, 250, 509, 1031]) {
        check_with(
            Softmax([9, len]),
            kernels::softmax::Config { BR: 4, warps: 2, ..Default::default() },
        );
        check_with(
            LayerNorm([9, len + 1]),
            kernels::layer_norm::Config { BR: 4, warps: 2, ..Default::default() },
        );
    }
}

#[test]
fn a_row_is_right_at_both_ends_of_its_snug_size() {
    // Nine rows of an odd length start at every offset.
    for (len, rows, warps) in [
        (1025, 1, 1),
        (1279, 2, 2),
        (1273, 1, 4),
        (3585, 1, 2),
        (16385, 1, 16),
        (32769, 1, 8),
        (36863, 1, 16),
    ] {
        let config = kernels::layer_norm::Config { BR: rows, warps, ..Default::default() };
        check_with(LayerNorm([9, len]), config);
    }
}

#[test]
fn the_benchmarks_kernels_are_right() {
    for shape in [[3, 4099], [2, 8192], [2, 100]] {
        check(LoopedSoftmax(shape));
        check(LoopedLayerNorm(shape));
        check(CrossEntropy::new(shape));
    }
    check(Conv5x5([20, 256]));
    check(Conv5x5([19, 131]));
    check_with(LennardJones::new(5), lennard_jones::Config { BJ: 64, ..Default::default() });
    for (from, to) in [(3, 3), (5, 0), (0, 7)] {
        check(ShiftedCopy { len: 5000, from, to });
    }
}

#[test]
fn every_point_of_the_sweep_is_a_workload() {
    struct Count(usize);
    impl Visitor for Count {
        fn visit(&mut self, _: &str, _: impl Workload) {
            self.0 += 1;
        }
    }
    let mut count = Count(0);
    let names = sweep_names()
        .into_iter()
        .chain(["softmax@0", "copy@16-0", "copy@1", "sum@4"].map(From::from));
    names.for_each(|name| _ = point(&name, &mut count));
    assert_eq!(count.0, 2 * 40 + 22);
}

/// What the simulator counts, and what the compiler says.
fn profile<W: Workload>(work: W, config: W::Config) -> (Counters, String) {
    let (case, dev) = (Case::new(work), Device::sim(Target::Sm90).unwrap());
    let mut arrays = case.upload(&dev).unwrap();
    let counters = case.work.call(&mut arrays, |launch| launch.config(config).simulate(&dev));
    case.check(&arrays, true).unwrap();
    let kernel = case.work.call(&mut arrays, |launch| launch.config(config).compile(Target::Sm90));
    (counters.unwrap(), kernel.unwrap().explain().to_string())
}

#[test]
fn misaligned_rows_move_as_vectors() {
    // With 16 bytes to each lane a request moves 512, and with single elements 128 at most.
    let profiles = [
        profile(Softmax([3, 5119]), Default::default()),
        profile(Transpose([255, 255]), Default::default()),
        profile(ShiftedCopy { len: 9000, from: 0, to: 3 }, Default::default()),
    ];
    for (counters, explanation) in profiles {
        for traffic in [&counters.total.global_loads, &counters.total.global_stores] {
            assert!(traffic.bytes > 160 * traffic.requests, "{counters}\n{explanation}");
        }
    }
}

#[test]
fn weights_of_misaligned_rows_move_as_words() {
    let (counters, explanation) = profile(LayerNorm([3, 5119]), Default::default());
    let (loads, stores) = (&counters.total.global_loads, &counters.total.global_stores);
    assert!(loads.bytes > 100 * loads.requests, "{counters}\n{explanation}");
    assert!(stores.bytes > 160 * stores.requests, "{counters}\n{explanation}");
}

#[test]
fn a_product_stores_misaligned_rows_as_vectors() {
    let work = crate::bench::workloads::Matmul { m: 128, n: 255, k: 64 };
    let (counters, explanation) = profile(work, Default::default());
    let stores = &counters.total.global_stores;
    assert!(
        stores.bytes == 2 * 128 * 255 && stores.bytes > 160 * stores.requests,
        "{counters}\n{explanation}"
    );
}

#[test]
fn threads_meet_only_after_a_loop_of_reductions() {
    let barriers = |len| profile(CrossEntropy::new([1, len]), Default::default()).0.total.barriers;
    assert_eq!(barriers(4097), barriers(5 * 4096 + 1));
    let barriers = |len| profile(LoopedLayerNorm([1, len]), Default::default()).0.total.barriers;
    assert_eq!(barriers(4096), barriers(4 * 4096));
}

#[test]
fn a_stencil_loads_each_window_once() {
    let (counters, _) = profile(Conv5x5([16, 128]), Default::default());
    // Four warps each read 25 weights, and three vectors of each of their eight rows.
    assert!(counters.total.global_loads.requests <= 4 * (25 + 3 * 8), "{counters}");
}

#[test]
fn a_long_row_stays_packed() {
    let config = kernels::softmax::Config { warps: 32, ..Default::default() };
    assert!(profile(Softmax([1, 50257]), config).1.contains("stays packed"));
}

#[test]
fn a_row_too_long_for_any_program_asks_for_a_loop() {
    let (x, mut out) = (placeholder::<bf16, 2>([1, 500_000]), placeholder([1, 500_000]));
    let error = kernels::softmax(&x, &mut out).warps(4).compile(Target::Sm90).unwrap_err();
    assert!(
        error.kind() == ErrorKind::Limit && error.to_string().contains("loop over the axis"),
        "{error}"
    );
}

#[test]
fn snug_sizes_waste_under_a_quarter() {
    for len in 1..70_000 {
        let side = snug(len);
        let odd = side >> side.trailing_zeros();
        assert!(
            len <= side && 4 * side < 5 * len && (odd <= 7 || odd <= 15 && side > 32768),
            "{len}"
        );
    }
    assert_eq!([0, usize::MAX].map(snug), [1, usize::MAX]);
}

#[tile::jit]
fn odd_sides<const M: usize, const N: usize>(
    x: &Tensor<i32, (M, N)>,
    sums: &mut Tensor<i32, (M, N)>,
    flat: &mut Tensor<i32, (N, M)>,
) {
    let v = x.load((.., ..)) + 1;
    sums.store((.., ..), v.cumsum::<1>() + v.sum::<1>() + v.amin::<0>());
    flat.store((.., ..), v.reshape::<(N, M)>());
}

#[test]
fn a_tile_side_may_be_any_number() -> Result<()> {
    for [m, n] in [[17, 781], [1, 4099], [33, 19]] {
        let data = Vec::from_iter((0..m * n).map(|at| (at * 37 % 101) as i32 + 5));
        let results = |dev: &Device| {
            let (mut sums, mut flat) = (dev.zeros([m, n])?, dev.zeros([n, m])?);
            odd_sides(&dev.upload(&data, [m, n])?, &mut sums, &mut flat).warps(8).launch(dev)?;
            Ok::<_, tile::Error>((sums.to_vec()?, flat.to_vec()?))
        };
        let want = results(&Device::cpu()?)?;
        assert!(want.1.iter().zip(&data).all(|(got, x)| *got == x + 1));
        for dev in Device::for_tests()? {
            assert_eq!(results(&dev)?, want, "{m} by {n} on {dev}");
        }
    }
    Ok(())
}

#[tile::jit(BR = 2, B = 128, warps = 2)]
fn log_sum_exp<R: Dim, N: Dim, const BR: usize, const B: usize>(
    x: &Tensor<f32, (R, N)>,
    out: &mut Tensor<f32, (R,)>,
) {
    let r = R::program_tile::<BR>(0);
    let (mut top, mut total) = (full::<f32, (BR, One)>(f32::NEG_INFINITY), zeros());
    for n in N::tiles::<B>() {
        (top, total) = x.load_or((r, n), f32::NEG_INFINITY).max_and_sum::<1>(top, total);
    }
    out.store(r, (top + total.ln()).reshape::<(BR,)>());
}

#[test]
fn an_online_sum_survives_tiles_and_rows_of_minus_infinity() -> Result<()> {
    let mut rows = [[f32::NEG_INFINITY; 257]; 4];
    rows[0][255..].fill(0.0);
    rows[1] = std::array::from_fn(|at| 1000.0 + at as f32);
    rows[2][130] = f32::NAN;
    let geometric = 1256.0 - (1.0 - (-1.0f32).exp()).ln();
    for dev in Device::for_tests()? {
        let mut out = dev.zeros([4])?;
        log_sum_exp(&dev.upload(rows.as_flattened(), [4, 257])?, &mut out).launch(&dev)?;
        let got = out.to_vec()?;
        assert!(
            (got[0] - 2f32.ln()).abs() < 1e-6 && (got[1] - geometric).abs() < 3e-4,
            "{got:?} on {dev}"
        );
        assert!(got[2].is_nan() && got[3] == f32::NEG_INFINITY, "{got:?} on {dev}");
    }
    let kernel =
        log_sum_exp(&placeholder([4, 257]), &mut placeholder([4])).compile(Target::Sm90)?;
    assert!(kernel.explain().to_string().contains("only after the loop"));
    Ok(())
}
