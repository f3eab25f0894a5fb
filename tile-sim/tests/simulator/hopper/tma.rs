//! Tensor maps, and the boxes that TMA moves.

use tile_sim::{FaultKind, Swizzle, TensorMap};

use super::{INIT_FENCE, breaks, init, run_on, wait};
use crate::snippet::DATA;

const LOAD: &str = "shared::cluster.global.mbarrier::complete_tx::bytes";
const STORE: &str = "global.shared::cta.bulk_group";

/// Where a test's dense copy of shared memory lies in global memory.
const IMAGE: usize = 1 << 15;

/// A tensor with padded rows, and a box that overhangs it.
struct Case {
    map: TensorMap,
    origin: String,
    /// For each byte of the box in shared memory, its offset in global memory: if a load reads it,
    /// and if a store writes it.
    bytes: Vec<(Option<usize>, Option<usize>)>,
}

fn case(rank: usize, element: usize, swizzle: usize, first: i64) -> Case {
    let row = if swizzle == 0 { 48 } else { swizzle };
    let columns = (row - 8) / element;
    let extents = &[columns as u64, 9, 2, 2, 2][..rank];
    let strides = &[144, 1440, 2880, 5760][..rank - 1];
    let sides = &[(row / element) as u32, 11, 2, 1, 2][..rank];
    let origin = &[first * 16 / element as i64, first, 0, 1, first][..rank];
    let mut bytes = vec![(None, None); sides.iter().product::<u32>() as usize * element];
    for dense in 0..bytes.len() {
        let column = first * 16 + (dense % row) as i64;
        let (mut rest, mut offset, mut inside) = (dense / row, column, column >= 0);
        for axis in 1..rank {
            let index = origin[axis] + (rest % sides[axis] as usize) as i64;
            rest /= sides[axis] as usize;
            inside &= (0..extents[axis] as i64).contains(&index);
            offset += index * strides[axis - 1] as i64;
        }
        let within = |width: usize| (inside && column < width as i64).then_some(offset as usize);
        let place = dense ^ (dense / 128 % (swizzle / 16).max(1) * 16);
        bytes[place] = (within(columns * element), within(row));
    }
    let swizzle = Swizzle::from_bytes(swizzle as u32).unwrap();
    let map = TensorMap::new(DATA, element as u32, extents, strides, sides, swizzle).unwrap();
    let origin: Vec<_> = origin.iter().map(i64::to_string).collect();
    Case { map, origin: origin.join(", "), bytes }
}

fn shapes() -> impl Iterator<Item = (usize, usize, usize)> {
    (0..20)
        .map(|index| (1 + index / 4, 1 << ((index + index / 4) % 4), [0, 32, 64, 128][index % 4]))
}

fn pattern() -> Vec<u8> {
    (0..2 * IMAGE).map(|index| (1 + index * 7 % 251) as u8).collect()
}

/// Moves each thread's share of `bytes` by `step`, which finds it at `%shared` and `%global`.
fn each_word(bytes: usize, step: &str) -> String {
    format!(
        "mul.lo.u32 %r1, %t, 4; NEXT: setp.ge.u32 %p0, %r1, {bytes}; @%p0 bra DONE; {step}
         add.u32 %r1, %r1, 512; add.u32 %shared, %shared, 512; add.u64 %global, %global, 512;
         bra NEXT; DONE:"
    )
}

#[test]
fn loads_are_exact_to_the_element_and_fill_with_zeros() {
    let data = pattern();
    for ((rank, element, swizzle), first) in shapes().flat_map(|shape| [(shape, -1), (shape, 1)]) {
        let Case { map, origin, bytes } = case(rank, element, swizzle, first);
        let dump = format!("ld.shared.b32 %r0, [%shared]; st.global.b32 [%global+{IMAGE}], %r0;");
        let body = format!(
            "prefetch.tensormap [%map]; {}
             @%first mbarrier.arrive.expect_tx.shared::cta.b64 _, [%bar], {};
             @%first cp.async.bulk.tensor.{rank}d.{LOAD} [%smem], [%map, {{{origin}}}], [%bar]; {} {}",
            init(1),
            bytes.len(),
            wait(0),
            each_word(bytes.len(), &dump)
        );
        let expected: Vec<_> = bytes.iter().map(|byte| byte.0.map_or(0, |at| data[at])).collect();
        let out = run_on(&body, 128, &map, &data).unwrap();
        assert_eq!(out[IMAGE..][..bytes.len()], expected, "{map:?} at {origin}");
    }
}

#[test]
fn an_outer_stride_of_zero_repeats_a_row() {
    let data = pattern();
    let map = TensorMap::new(DATA, 4, &[32, 3], &[0], &[32, 4], Swizzle::None).unwrap();
    let dump = format!("ld.shared.b32 %r0, [%shared]; st.global.b32 [%global+{IMAGE}], %r0;");
    let out = run_on(&format!("{} {} {dump}", init(1), load(0)), 128, &map, &data).unwrap();
    assert_eq!(out[IMAGE..][..512], [data[..128].repeat(3), vec![0; 128]].concat());
}

#[test]
fn stores_write_the_words_that_start_inside_the_tensor() {
    let data = pattern();
    for (rank, element, swizzle) in shapes() {
        let Case { map, origin, bytes } = case(rank, element, swizzle, 1);
        let fill = format!("ld.global.b32 %r0, [%global+{IMAGE}]; st.shared.b32 [%shared], %r0;");
        let body = format!(
            "{} fence.proxy.async; bar.sync 0; @!%first ret;
             cp.async.bulk.tensor.{rank}d.{STORE} [%map, {{{origin}}}], [%smem];
             cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;",
            each_word(bytes.len(), &fill)
        );
        let mut expected = data.clone();
        for (byte, &value) in bytes.iter().zip(&data[IMAGE..]) {
            byte.1.into_iter().for_each(|at| expected[at] = value);
        }
        assert!(run_on(&body, 128, &map, &data).unwrap() == expected, "{map:?} at {origin}");
    }
}

#[test]
fn a_load_needs_aligned_places_a_real_map_and_a_wait() {
    let good = format!(
        "{} @%first mbarrier.arrive.expect_tx.shared::cta.b64 _, [%bar], 512;
         @%first cp.async.bulk.tensor.2d.{LOAD} [%smem], [%map, {{0, 0}}], [%bar];
         {} ld.shared.b32 %r0, [%shared]; st.global.b32 [%global], %r0;",
        init(1),
        wait(0)
    );
    breaks(&good, "{0, 0}", "{2, 0}", FaultKind::Misaligned);
    breaks(&good, "[%smem],", "[%smem+64],", FaultKind::Misaligned);
    breaks(&good, "[%smem],", "[%smem+65536],", FaultKind::OutOfBounds);
    breaks(&good, "[%map,", "[%data,", FaultKind::InvalidOperand);
    breaks(&good, &init(1), &format!("mov.b64 %map, map; {}", init(1)), FaultKind::InvalidOperand);
    let (flat, line) =
        (format!("2d.{LOAD} [%smem], [%map, {{0, 0"), format!("1d.{LOAD} [%smem], [%map, {{0"));
    breaks(&good, &flat, &line, FaultKind::InvalidOperand);
    breaks(&good, &wait(0), "bar.sync 0;", FaultKind::CopyInFlight);
    assert!(breaks(&good, &wait(0), "ret;", FaultKind::CopyInFlight).message.contains("exits"));
}

#[test]
fn a_store_holds_its_source_until_it_has_read_and_its_target_until_it_has_written() {
    let good = format!(
        "st.shared.b32 [%shared], %t; fence.proxy.async.shared::cta; bar.sync 0; @!%first ret;
         cp.async.bulk.tensor.2d.{STORE} [%map, {{0, 0}}], [%smem]; cp.async.bulk.commit_group;
         cp.async.bulk.wait_group.read 0; st.shared.b32 [%smem], 0;
         cp.async.bulk.wait_group 0; ld.global.b32 %r0, [%data];"
    );
    breaks(&good, "cp.async.bulk.wait_group.read 0;", "", FaultKind::CopyInFlight);
    breaks(&good, "cp.async.bulk.commit_group;", "", FaultKind::CopyInFlight);
    breaks(&good, "cp.async.bulk.wait_group 0;", "", FaultKind::CopyInFlight);
    breaks(&good, "fence.proxy", "@%first fence.proxy", FaultKind::MissingProxyFence);
    breaks(&good, "async.shared::cta", "async.global", FaultKind::MissingProxyFence);
    breaks(&good, "{0, 0}", "{0, -1}", FaultKind::InvalidOperand);
}

/// Thread 0 loads the tensor's first box, and all wait for it.
fn load(parity: u32) -> String {
    format!(
        "@%first mbarrier.arrive.expect_tx.shared::cta.b64 _, [%bar], 512;
         @%first cp.async.bulk.tensor.2d.{LOAD} [%smem], [%map, {{0, 0}}], [%bar]; {}",
        wait(parity)
    )
}

/// Thread 0 starts to store that box.
fn store() -> String {
    format!(
        "@%first cp.async.bulk.tensor.2d.{STORE} [%map, {{0, 0}}], [%smem];
         cp.async.bulk.commit_group;"
    )
}

#[test]
fn a_load_needs_a_fence_after_every_ordinary_use_of_its_stage() {
    let fence = "fence.proxy.async.shared::cta;";
    for (access, noun) in [
        ("ld.shared.b32 %r0, [%shared];", "read"),
        ("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [%smem];", "read"),
        ("st.shared.b32 [%shared], 0;", "write"),
        ("red.shared.add.u32 [%shared], 1;", "write"),
        ("cp.async.ca.shared.global [%shared], [%global+512], 4; cp.async.wait_all;", "write"),
    ] {
        let right = format!("{access} {fence} bar.sync 0;");
        let good = format!("{} {} bar.sync 0; {right} {}", init(1), load(0), load(1));
        for wrong in [
            format!("{access} bar.sync 0;"),
            format!("{fence} {access} bar.sync 0;"),
            format!("{access} bar.sync 0; {fence}"),
            format!("{access} @%first {fence} bar.sync 0;"),
            format!("{access} fence.proxy.async.global; bar.sync 0;"),
        ] {
            let fault = breaks(&good, &right, &wrong, FaultKind::MissingProxyFence);
            assert!(fault.message.contains(&format!("an ordinary {noun}")), "{fault}");
        }
    }
}

#[test]
fn a_load_needs_a_fence_after_its_mbarrier_is_initialised() {
    let good = format!("{} {}", init(1), load(0));
    breaks(&good, INIT_FENCE, "", FaultKind::MissingProxyFence);
    super::run(&good.replace(INIT_FENCE, "fence.proxy.async.shared::cta;")).unwrap();
}

#[test]
fn a_load_follows_a_fenced_global_write_and_holds_its_source() {
    let good = format!(
        "st.global.b32 [%global], 1; fence.proxy.async.global; {} {} st.global.b32 [%global], 2;",
        init(1),
        load(0)
    );
    breaks(&good, "async.global", "async.shared::cta", FaultKind::MissingProxyFence);
    let fault = breaks(&good, &wait(0), "bar.sync 0;", FaultKind::CopyInFlight);
    assert!(fault.message.contains("a TMA load may still be reading"), "{fault}");
}

#[test]
fn a_store_follows_fenced_uses_of_its_target_and_holds_it_across_barriers() {
    for access in ["ld.global.b32 %r0, [%global];", "st.global.b32 [%global], 1;"] {
        let good = format!(
            "{access} st.shared.b32 [%shared], %t; fence.proxy.async; bar.sync 0; {}
             cp.async.bulk.wait_group 0; bar.sync 0; {access}",
            store()
        );
        breaks(&good, "proxy.async;", "proxy.async.shared::cta;", FaultKind::MissingProxyFence);
        let fault = breaks(&good, "wait_group 0", "wait_group.read 0", FaultKind::CopyInFlight);
        assert!(fault.message.contains("may still be writing"), "{fault}");
    }
}

#[test]
fn a_stage_that_was_stored_is_loaded_again_only_after_the_store_has_read_it() {
    let good = format!(
        "{} {} {} cp.async.bulk.wait_group 0; bar.sync 0; {}",
        init(1),
        load(0),
        store(),
        load(1)
    );
    breaks(&good, "cp.async.bulk.wait_group 0;", "", FaultKind::CopyInFlight);
    breaks(&good, "wait_group 0", "wait_group.read 0", FaultKind::CopyInFlight);
}

#[test]
fn a_map_is_refused_where_the_driver_refuses_it() {
    let new = |address, element, extents: &[u64], strides: &[u64], sides: &[u32]| {
        TensorMap::new(address, element, extents, strides, sides, Swizzle::Bytes64)
    };
    new(16, 2, &[1 << 31, 1], &[(1 << 40) - 16], &[32, 256]).unwrap();
    for (result, reason) in [
        (new(8, 2, &[8, 8], &[16], &[32, 8]), "address 0x8"),
        (new(0, 3, &[8, 8], &[16], &[16, 8]), "element size 3"),
        (new(0, 2, &[], &[], &[]), "rank 0"),
        (new(0, 2, &[8; 6], &[16; 5], &[8; 6]), "rank 6"),
        (new(0, 2, &[8, 8], &[], &[32, 8]), "needs 1 strides"),
        (new(0, 2, &[8, 0], &[16], &[32, 8]), "extents"),
        (new(0, 2, &[8, (1 << 31) + 1], &[16], &[32, 8]), "extents"),
        (new(0, 2, &[8, 8], &[24], &[32, 8]), "strides [24]"),
        (new(0, 2, &[8, 8], &[1 << 40], &[32, 8]), "below 2^40"),
        (new(0, 2, &[8, 8], &[16], &[32, 257]), "box sides"),
        (new(0, 2, &[8, 8], &[16], &[12, 8]), "rows of 24 bytes"),
        (new(0, 2, &[8, 8], &[16], &[64, 8]), "wider than its swizzle"),
    ] {
        let fault = result.unwrap_err();
        assert!(fault.message.contains(reason), "{fault}");
    }
}
