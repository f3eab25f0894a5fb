//! What has no gradient is refused with its line and a remedy, before the kernel runs.

use super::*;

/// Each case is one line, so that the error can be held to it.
const FIRST_LINE: u32 = line!() + 7;

#[rustfmt::skip]
#[tile::jit]
fn opaque<const CASE: usize>(x: &[f32], y: &mut [f32]) {
    let (i, v) = (arange::<4>(), x.load(arange::<4>()));
    // SAFETY: the instruction writes only its result.
    if CASE == 0 { y.store(i, unsafe { v.inline_ptx("neg.f32 $0, $1;", |v| -v) }) }
    if CASE == 1 { y.store(i, (v.bitcast::<u32>() & 0xffff_0000u32).bitcast::<f32>()) }
    if CASE == 2 { y.atomic_max(i, v, Ordering::Relaxed); }
    if CASE == 3 { y.store(i, v); y.store(i, y.load(3 - i) * v) }
    if CASE == 4 { let old = y.atomic_add(i, v, Ordering::Relaxed); y.store(i + 4, old * v) }
}

#[test]
fn each_names_its_line_and_a_remedy() {
    let causes = [
        ["inline PTX", "`with_gradient`"],
        ["the bits of a float", "`stop_gradient`"],
        ["an atomic `max`", "`#[tile::gradient]`"],
        ["the kernel itself may have written", "keep the value in a tile"],
        ["the kernel itself may have written", "keep the value in a tile"],
    ];
    for (case, [cause, remedy]) in causes.into_iter().enumerate() {
        let (x, mut y) = (random([4], 1), cpu().zeros([8]).unwrap());
        let error = opaque(&x, &mut y, case).pullback(&cpu(), &x).unwrap_err();
        says(error, &[&format!("refusals.rs:{}", FIRST_LINE + case as u32), cause, remedy]);
        assert_eq!(y.to_vec().unwrap(), [0.0; 8]);
    }
}

#[tile::jit]
fn with_statistic(x: &[f32], y: &mut [f32], greatest: &mut [f32]) {
    let v = x.load(arange::<4>());
    y.store(arange::<4>(), v * 2.0);
    greatest.atomic_max(0, v.amax::<0>(), Ordering::Relaxed);
}

#[test]
fn an_output_without_a_gradient_matters_only_in_the_loss() {
    let (dev, x, mut y, mut greatest) = (cpu(), random([4], 1), random([4], 2), random([1], 3));
    let pullback = with_statistic(&x, &mut y, &mut greatest).pullback(&dev, &x).unwrap();
    let dx = pullback.seed(&y, &x).launch(&dev).unwrap();
    assert_eq!(dx.to_vec().unwrap(), y.to_vec().unwrap());
    says(pullback.seed(&greatest, &greatest).launch(&dev).unwrap_err(), &["an atomic `max`"]);
}

#[tile::jit]
fn truncated(x: &[i32], y: &mut [f32]) {
    y.store(0, x.load(0) as f32);
}

#[test]
fn integers_have_no_gradient() {
    let (x, mut y) = (cpu().zeros([1]).unwrap(), random([1], 1));
    says(truncated(&x, &mut y).pullback(&cpu(), &x).unwrap_err(), &["`x` has no gradient"]);
}
