//! `wgmma`: every form against a plain product, and the rules for its registers and its memory.

use half::{bf16, f16};
use tile_sim::FaultKind;

use super::{accumulators, breaks, init, run, run_on, wait, word_map};
use crate::snippet::edited;

/// Where things lie in global memory. The first 40 KiB are copied to shared memory.
const B_START: usize = 8 << 10;
const FRAGMENTS: usize = 40 << 10;
const OUT: usize = 42 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Source {
    KMajor,
    MnMajor,
    Registers,
}

/// A small integer, or for `u8` one on either side of the sign bit.
fn value(ty: &str, seed: usize, mn: usize, k: usize) -> i32 {
    let hash = ((seed + 3 * mn + 1021 * k) as u64).pow(2).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
    match ty {
        "u8" => 120 + hash as i32 % 16,
        _ => hash as i32 % 7 - 3,
    }
}

fn encode(ty: &str, value: i32) -> Vec<u8> {
    let sign = u8::from(value < 0) << 7;
    match ty {
        "f16" => f16::from_f32(value as f32).to_le_bytes().into(),
        "bf16" => bf16::from_f32(value as f32).to_le_bytes().into(),
        // The low bits are cut off.
        "tf32" => ((value as f32).to_bits() | 0x1fff).to_le_bytes().into(),
        "e4m3" => vec![sign | [0, 0x38, 0x40, 0x44][value.unsigned_abs() as usize]],
        "e5m2" => vec![sign | [0, 0x3c, 0x40, 0x42][value.unsigned_abs() as usize]],
        _ => vec![value as u8],
    }
}

/// The leading and the stride byte offset, both wider than they need be.
fn offsets(source: Source, swizzle: usize) -> (usize, usize) {
    match (source, swizzle) {
        (_, 16) => (256, 512),
        (Source::MnMajor, _) => (32 * swizzle, 16 * swizzle),
        _ => (16, 1024),
    }
}

/// The manual's canonical layouts, in bytes.
fn position(source: Source, swizzle: usize, size: usize, mn: usize, k: usize) -> usize {
    let ((leading, stride), t) = (offsets(source, swizzle), 16 / size);
    let plain = match (source, swizzle) {
        (Source::MnMajor, 16) => mn % t * size + mn / t * stride + k % 8 * 16 + k / 8 * leading,
        (Source::MnMajor, _) => {
            let panel = swizzle / size;
            mn % panel * size + mn / panel * leading + k % 8 * swizzle + k / 8 * stride
        }
        (_, 16) => mn % 8 * 16 + mn / 8 * stride + k % t * size + k / t * leading,
        _ => mn % 8 * swizzle + mn / 8 * stride + k * size,
    };
    plain ^ (plain / 128 % (swizzle / 16) * 16)
}

/// Checks `10 + A·B`, or `-A·B` without `scale-d` for a float, where `types` is like `f32.f16.f16`.
fn check(types: &str, n: usize, sources: [Source; 2], swizzle: usize, accumulate: bool) {
    let [d, a, b] = types.split('.').collect::<Vec<_>>()[..] else { panic!("{types}") };
    let size = encode(a, 0).len();
    let (depth, t) = (32 / size, 4 / size);
    let mut data = vec![0; OUT];
    for (side, ty, start, count) in [(0, a, 0, 64), (1, b, B_START, n)] {
        for (mn, k) in (0..count).flat_map(|mn| (0..depth).map(move |k| (mn, k))) {
            let at = if sources[side] == Source::Registers {
                let thread = mn / 16 * 32 + mn % 8 * 4 + k / t % 4;
                FRAGMENTS + 16 * thread + 4 * (mn / 8 % 2 + 2 * (k / t / 4)) + k % t * size
            } else {
                start + position(sources[side], swizzle, size, mn, k)
            };
            data[at..at + size].copy_from_slice(&encode(ty, value(ty, side, mn, k)));
        }
    }
    let descriptor = |side: usize, start: usize| {
        let (leading, stride) = offsets(sources[side], swizzle);
        let mode = [16, 128, 64, 32].iter().position(|&bytes| bytes == swizzle).unwrap();
        let bits = (start >> 4) | (leading >> 4 << 16) | (stride >> 4 << 32) | (mode << 62);
        format!(
            "cvt.u64.u32 %rd0, %smem; shr.u64 %rd0, %rd0, 4; add.u64 %rd{}, %rd0, {bits:#x};",
            side + 1
        )
    };
    let mut operands = match sources[0] {
        Source::Registers => "{%r0, %r1, %r2, %r3}, %rd2, %p1".to_owned(),
        _ => "%rd1, %rd2, %p1".to_owned(),
    };
    let negate = d != "s32" && !accumulate;
    if d != "s32" {
        operands += if negate { ", 1, -1" } else { ", 1, 1" };
    }
    for source in sources.iter().filter(|&&source| size == 2 && source != Source::Registers) {
        operands += if *source == Source::MnMajor { ", 1" } else { ", 0" };
    }
    let (count, ten) = match d {
        "f16" => (n / 4, 0x4900_4900),
        "f32" => (n / 2, 10f32.to_bits()),
        _ => (n / 2, 10),
    };
    // Global memory has room for the last 44 registers.
    let stored = count.saturating_sub(44)..count;
    let set: String = (0..count).map(|index| format!("mov.b32 %d{index}, {ten};")).collect();
    let store = |(at, index)| format!("st.global.b32 [%global+{}], %d{index};", OUT + 512 * at);
    let body = format!(
        "mul.lo.u32 %r4, %t, 16; COPY: add.u32 %r5, %smem, %r4; mad.wide.u32 %rd3, %r4, 1, %data;
         cp.async.cg.shared.global [%r5], [%rd3], 16; add.u32 %r4, %r4, 2048;
         setp.lt.u32 %p0, %r4, {FRAGMENTS}; @%p0 bra COPY;
         ld.global.v4.b32 {{%r0, %r1, %r2, %r3}}, [%rd3+2048];
         cp.async.wait_all; fence.proxy.async; bar.sync 0; setp.eq.u32 %p1, {}, 1; {} {} {set}
         wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n{n}k{depth}.{types} {}, {operands};
         wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; {}",
        u32::from(accumulate),
        descriptor(0, 0),
        descriptor(1, B_START),
        accumulators(count),
        stored.clone().enumerate().map(store).collect::<String>(),
    );
    let out = run_on(&body, 128, &word_map(), &data).unwrap();
    for (at, word) in out[OUT..].as_chunks::<4>().0.iter().enumerate().take(128 * stored.len()) {
        let (register, thread) = (stored.start + at / 128, at % 128);
        let values = match d {
            "f16" => word.as_chunks().0.iter().map(|&h| f16::from_le_bytes(h).into()).collect(),
            "f32" => vec![f32::from_le_bytes(*word)],
            _ => vec![i32::from_le_bytes(*word) as f32],
        };
        for (index, &got) in (register * values.len()..).zip(&values) {
            let row = thread / 32 * 16 + thread % 32 / 4 + index / 2 % 2 * 8;
            let column = index / 4 * 8 + thread % 4 * 2 + index % 2;
            let sum: i32 = (0..depth).map(|k| value(a, 0, row, k) * value(b, 1, column, k)).sum();
            let expected = if negate { -sum } else { sum } + 10 * i32::from(accumulate);
            assert_eq!(got, expected as f32, "{types} {sources:?} {swizzle}: ({row}, {column})");
        }
    }
}

#[test]
fn every_type_multiplies_from_registers_and_from_shared_memory() {
    for (index, types) in [
        "f32.f16.f16",
        "f16.f16.f16",
        "f32.bf16.bf16",
        "f32.tf32.tf32",
        "f32.e4m3.e5m2",
        "f16.e5m2.e4m3",
        "s32.s8.u8",
        "s32.u8.s8",
    ]
    .into_iter()
    .enumerate()
    {
        check(types, 24, [Source::KMajor; 2], 16 << (index % 4), true);
        check(types, 48, [Source::Registers, Source::KMajor], 128 >> (index % 4), false);
    }
}

#[test]
fn every_swizzle_works_with_both_transposes() {
    for swizzle in [16, 32, 64, 128] {
        check("f32.f16.f16", 80, [Source::MnMajor, Source::KMajor], swizzle, true);
        check("f32.bf16.bf16", 80, [Source::KMajor, Source::MnMajor], swizzle, true);
    }
}

#[test]
fn widths_of_several_panels_work_in_both_majors() {
    for (n, swizzle) in [(48, 32), (80, 32), (96, 64), (160, 64), (192, 128)] {
        for b in [Source::KMajor, Source::MnMajor] {
            check("f32.bf16.bf16", n, [Source::KMajor, b], swizzle, true);
        }
    }
}

#[test]
fn every_width_works() {
    for n in (8..=256).step_by(8) {
        check("f32.bf16.bf16", n, [Source::Registers, Source::KMajor], 128, true);
    }
}

const FENCE: &str = "wgmma.fence.sync.aligned;";
const COMMIT: &str = "wgmma.commit_group.sync.aligned;";
const WAIT: &str = "wgmma.wait_group.sync.aligned 0;";
const PRODUCT: &str = "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%d0, %d1, %d2, %d3}, \
    {%r0, %r1, %r2, %r3}, %rd0, 1, 1, 1, 0;";

/// Two products chained on one accumulator, whose B comes by `cp.async`.
fn chain() -> String {
    chain_after(
        "cp.async.ca.shared.global [%shared], [%global], 4; cp.async.wait_all; fence.proxy.async;
         bar.sync 0;",
    )
}

/// The same after `fill` has written B.
fn chain_after(fill: &str) -> String {
    let zeros = ["%d0", "%d1", "%d2", "%d3", "%r0", "%r1", "%r2", "%r3"];
    let zeros: String = zeros.iter().map(|name| format!("mov.b32 {name}, 0; ")).collect();
    format!(
        "{fill} shr.u32 %r4, %smem, 4; add.u32 %r4, %r4, 0x80000; mov.b64 %rd0, {{%r4, 16}};
         {zeros} {FENCE} {PRODUCT} {PRODUCT} {COMMIT} {WAIT} st.global.b32 [%global], %d0;
         bar.sync 1; st.shared.b32 [%shared], 0;"
    )
}

#[test]
fn a_product_holds_its_registers_until_its_wait() {
    let meddle =
        |what: &str| breaks(&chain(), WAIT, &format!("{what} {WAIT}"), FaultKind::ProductInFlight);
    assert!(meddle("mov.b32 %r5, %d2;").message.contains("`%d2`"));
    meddle("mov.b32 %d1, 0;");
    meddle("ld.global.b32 %r3, [%global];");
    meddle(&format!("{FENCE} {}", edited(PRODUCT, "%d0, %d1", "%d1, %d0")));
    meddle(&format!("{FENCE} {}", edited(&PRODUCT.replace("%d", "%d1"), "%r0,", "%d0,")));
    breaks(&chain(), COMMIT, "", FaultKind::ProductInFlight);
    meddle("mov.b32 %r5, %r0;");
}

#[test]
fn a_product_needs_a_fence_after_its_registers_are_touched() {
    breaks(&chain(), FENCE, "", FaultKind::MissingProductFence);
    for touch in ["mov.b32 %d3, 0;", "mov.b32 %r5, %d3;", "mov.b32 %r1, 0;", "mov.b32 %r5, %r1;"] {
        breaks(&chain(), FENCE, &format!("{FENCE} {touch}"), FaultKind::MissingProductFence);
    }
}

#[test]
fn a_product_reads_only_fenced_writes_and_holds_them_in_every_warp() {
    let (wait, fence) = ("cp.async.wait_all;", "fence.proxy.async;");
    breaks(&chain(), fence, "", FaultKind::MissingProxyFence);
    let (good, early) = (format!("{wait} {fence}"), format!("{fence} {wait}"));
    breaks(&chain(), &good, &early, FaultKind::MissingProxyFence);
    breaks(&chain(), wait, "", FaultKind::CopyInFlight);
    let (good, early) =
        (format!("{WAIT} st.global.b32 [%global], %d0;"), format!("bar.sync 1; {WAIT}"));
    let late = edited(&chain(), "bar.sync 1; st.shared.b32 [%shared], 0;", "");
    let store = "setp.eq.u32 %p0, %t, 127; @%p0 st.shared.b32 [%smem], 0;";
    breaks(&late, &good, &format!("{early} {store}"), FaultKind::ProductInFlight);
    breaks(&chain(), "{%r4, 16}", "{%r4, 0x20010}", FaultKind::InvalidOperand);
}

#[test]
fn any_thread_between_a_write_and_a_product_may_execute_the_proxy_fence() {
    let copy = "cp.async.ca.shared.global [%shared], [%global], 4; cp.async.wait_all;";
    let (fence, missing) = ("fence.proxy.async.shared::cta;", FaultKind::MissingProxyFence);
    let arrive = format!("mbarrier.arrive.shared::cta.b64 _, [%bar]; {}", wait(0));
    for write in [copy, "st.shared.b32 [%shared], 0;"] {
        for meet in ["bar.sync 0;", "bar.sync 2, 128;", &arrive] {
            let right = format!("{meet} {fence}");
            let good = chain_after(&format!("{} {write} {right}", init(128)));
            for wrong in [
                meet.to_owned(),
                format!("@%first {fence} {meet}"),
                format!("{meet} @%first {fence}"),
                format!("{meet} fence.proxy.async.global;"),
            ] {
                breaks(&good, &right, &wrong, missing);
            }
            let relayed = format!("{meet} @%first {fence} bar.sync 3, 128;");
            run(&edited(&good, &right, &relayed)).unwrap();
        }
    }
}

#[test]
fn a_fence_before_the_wait_does_not_count_even_if_it_runs_after_the_write() {
    // Warp 0 writes, and runs first. The others fence.
    let fence = "setp.ne.u32 %p1, %warp, 0; @%p1 fence.proxy.async;";
    let right = format!("bar.sync 2, 128; {fence}");
    let good = chain_after(&format!(
        "setp.eq.u32 %p0, %warp, 0; mad.lo.u32 %r6, %t, 16, %smem; mov.b32 %r7, 0;
         @%p0 st.shared.v4.b32 [%r6], {{%r7, %r7, %r7, %r7}}; {right} bar.sync 3, 128;"
    ));
    breaks(&good, &right, &format!("{fence} bar.sync 2, 128;"), FaultKind::MissingProxyFence);
}

#[test]
fn a_copy_that_an_mbarrier_tracks_is_fenced_after_the_wait() {
    let (fence, missing) = ("fence.proxy.async.shared::cta;", FaultKind::MissingProxyFence);
    for exit in ["", "cp.async.wait_all;"] {
        let right = format!("{} {fence}", wait(0));
        let good = chain_after(&format!(
            "{} cp.async.ca.shared.global [%shared], [%global], 4;
             cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%bar]; {exit} {right}",
            init(128)
        ));
        breaks(&good, &right, &wait(0), missing);
        breaks(&good, &right, &format!("{fence} {}", wait(0)), missing);
    }
}

#[test]
fn a_warpgroup_must_issue_together() {
    for warp in [0, 3] {
        let skip = format!("setp.ne.u32 %p0, %warp, {warp}; {FENCE} @%p0");
        breaks(&chain(), FENCE, &skip, FaultKind::DivergentWarpgroup);
    }
    let own = "and.b32 %r5, %warp, 1; add.u32 %r4, %r4, %r5; mov.b64";
    breaks(&chain(), "mov.b64", own, FaultKind::DivergentWarpgroup);
    breaks(&chain(), FENCE, &format!("@%first {FENCE}"), FaultKind::DivergentWarp);
    let alone = edited(&chain(), "bar.sync 1; st.shared.b32 [%shared], 0;", "");
    assert_eq!(
        run_on(&alone, 96, &word_map(), &[]).unwrap_err().kind,
        FaultKind::DivergentWarpgroup
    );
}

#[test]
fn undefined_registers_spoil_only_what_depends_on_them() {
    breaks(&chain(), "mov.b32 %d0, 0;", "", FaultKind::UninitializedRegister);
    breaks(&chain(), "mov.b32 %r2, 0;", "", FaultKind::UninitializedRegister);
    run(&edited(&chain(), "mov.b32 %r1, 0;", "")).unwrap();
    run(&edited(&edited(&chain(), "mov.b32 %d0, 0;", ""), "%rd0, 1,", "%rd0, 0,")).unwrap();
}
