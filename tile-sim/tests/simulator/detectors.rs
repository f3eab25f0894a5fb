//! Each detector, proved by an edit that breaks a good snippet.

use tile_sim::FaultKind::*;

use crate::snippet::{FIRST_LINE, breaks, edited, launch, run_with, words};

const REVERSE_IN_SHARED: &str = "st.shared.b32 [%shared], %t;
    bar.sync 0;
    xor.b32 %r0, %t, 63; mad.lo.u32 %r0, %r0, 4, %smem;
    ld.shared.b32 %r1, [%r0];
    st.global.b32 [%global], %r1;";

#[test]
fn a_race_on_shared_memory_names_both_sides() {
    assert_eq!(words(64, REVERSE_IN_SHARED), (0..64).rev().collect::<Vec<_>>());
    let within_warps = edited(REVERSE_IN_SHARED, "63", "1");
    let fault = breaks(&within_warps, "bar.sync 0;", "", SharedRace);
    let sides =
        [fault.site, fault.other].map(|site| site.map(|site| (site.ptx_line, site.thread[0])));
    assert_eq!(sides, [Some((FIRST_LINE + 3, 0)), Some((FIRST_LINE, 1))]);
}

#[test]
fn a_lock_orders_the_threads_of_a_block() {
    let good = "SPIN: atom.acquire.gpu.global.exch.b32 %r0, [%data+4], 7;
        setp.eq.u32 %p0, %r0, 7; @%p0 bra SPIN;
        ld.global.b32 %r1, [%data]; add.u32 %r1, %r1, 1; st.global.b32 [%data], %r1;
        st.release.gpu.global.b32 [%data+4], 0;";
    breaks(good, "atom.acquire", "atom.relaxed", GlobalRace);
    breaks(good, "st.release", "st.relaxed", GlobalRace);
}

#[test]
fn only_barriers_order_the_lanes_of_a_warp() {
    let good = edited(&edited(REVERSE_IN_SHARED, "63", "17"), "bar.sync 0", "bar.warp.sync -1");
    breaks(&good, "bar.warp.sync -1", "shfl.sync.bfly.b32 %r2, %t, 1, 31, -1", SharedRace);
    breaks(&good, "bar.warp.sync -1", "fence.acq_rel.gpu", SharedRace);
    let halves = "and.b32 %r2, %t, 16; shl.b32 %r2, 0xffff, %r2; bar.warp.sync %r2";
    let good = edited(&edited(REVERSE_IN_SHARED, "63", "1"), "bar.sync 0", halves);
    breaks(&good, "%t, 1;", "%t, 17;", SharedRace);
}

#[test]
fn a_write_races_with_any_of_many_earlier_readers() {
    for writer in [32, 33, 63] {
        let good = format!(
            "st.shared.b32 [%shared], %t; bar.sync 0; ld.shared.b32 %r0, [smem];
             bar.sync 1; setp.eq.u32 %p0, %t, {writer}; @%p0 st.shared.b8 [smem+3], %t;"
        );
        breaks(&good, "bar.sync 1;", "", SharedRace);
        breaks(&good, "bar.sync 1;", "bar.warp.sync -1;", SharedRace);
    }
}

#[test]
fn neighbouring_bytes_of_one_word_do_not_race() {
    let good = "add.u32 %r0, %smem, %t; st.shared.b8 [%r0], %t; ld.shared.u8 %r1, [%r0];";
    breaks(good, "%r1, [%r0]", "%r1, [smem+1]", SharedRace);
}

#[test]
fn threads_may_store_one_value_to_a_shared_word_but_not_two() {
    breaks("st.shared.b32 [smem], 7;", "7", "%t", SharedRace);
}

#[test]
fn atomics_race_with_plain_accesses_only() {
    let good = "st.shared.b32 [%shared], 0; bar.sync 0; red.shared.add.u32 [smem], 1; bar.sync 1;
        ld.shared.b32 %r0, [smem]; st.global.b32 [%global], %r0;";
    assert_eq!(words(64, good), [64; 64]);
    breaks(good, "bar.sync 0;", "", SharedRace);
    breaks(good, "bar.sync 1;", "", SharedRace);
    breaks(good, "st.shared.b32 [%shared], 0;", "", UninitializedShared);
    let good = "ld.relaxed.gpu.global.b32 %r0, [%data]; atom.global.add.u32 %r1, [%data], 1;";
    breaks(good, ".relaxed.gpu", "", GlobalRace);
}

#[test]
fn a_store_and_a_reversed_load_of_global_memory_need_a_barrier() {
    let good = "st.global.b32 [%global+256], %t; bar.sync 0;
        xor.b32 %r0, %t, 63; mad.wide.u32 %rd0, %r0, 4, %data;
        ld.global.b32 %r1, [%rd0+256]; st.global.b32 [%global], %r1;";
    assert_eq!(words(64, good), (0..64).rev().collect::<Vec<_>>());
    breaks(good, "bar.sync 0;", "", GlobalRace);
}

#[test]
fn duplicate_scatter_targets_race_unless_tolerated() {
    let scatter = "st.global.b32 [%data], %t;";
    let mut launch = launch(1, 64);
    assert_eq!(run_with(scatter, &launch).unwrap_err().kind, GlobalRace);
    launch.tolerate_global_write_races = true;
    assert!(run_with(scatter, &launch).unwrap().0[0] < 64);
    let read_back = format!("{scatter} setp.eq.u32 %p0, %t, 63; @%p0 ld.global.b32 %r0, [%data];");
    assert_eq!(run_with(&read_back, &launch).unwrap_err().kind, GlobalRace);
}

#[test]
fn shared_accesses_are_checked_for_bounds_alignment_and_initialisation() {
    breaks(REVERSE_IN_SHARED, "[%r0]", "[%r0+256]", UninitializedShared);
    breaks(REVERSE_IN_SHARED, "st.shared.b32", "st.shared.b16", UninitializedShared);
    breaks(REVERSE_IN_SHARED, "[%shared]", "[%shared+3844]", OutOfBounds);
    breaks(REVERSE_IN_SHARED, "[%shared]", "[%shared+-4]", OutOfBounds);
    breaks(REVERSE_IN_SHARED, "[%r0]", "[%r0+2]", Misaligned);
    let good = "mad.lo.u32 %r0, %t, 16, %smem; stmatrix.sync.aligned.m8n8.x4.shared.b16 [%r0], {%t, %t, %t, %t};";
    breaks(good, "[%r0]", "[%r0+8]", Misaligned);
}

#[test]
fn nothing_is_left_over_from_the_previous_block() {
    let mut launch = launch(2, 1);
    launch.host_threads = Some(1.try_into().unwrap());
    for (body, kind) in [
        ("@%p0 st.shared.b32 [smem], 1; ld.shared.b32 %r0, [smem];", UninitializedShared),
        ("@%p0 mov.u32 %r0, 1; st.global.b32 [%data], %r0;", UninitializedRegister),
    ] {
        let fault = run_with(&format!("setp.eq.u32 %p0, %block, 0; {body}"), &launch).unwrap_err();
        assert_eq!((fault.kind, fault.site.unwrap().block), (kind, [1, 0, 0]));
    }
}

#[test]
fn an_undefined_value_is_a_fault_only_where_it_matters() {
    let good = "setp.lt.u32 %p0, %t, 5; @%p0 mov.u32 %r0, 9; add.u32 %r1, %r0, 1;
        selp.u32 %r2, %r1, 0, %p0; st.global.b32 [%global], %r2;
        setp.eq.u32 %p1, %r0, 9; and.pred %p2, %p0, %p1; @%p2 mov.u32 %r3, 0;";
    assert_eq!(words(64, good)[4..6], [10, 0]);
    breaks(good, "%r1, 0, %p0", "0, %r1, %p0", UninitializedRegister);
    breaks(good, "and.pred", "or.pred", UninitializedRegister);
    breaks(good, "[%global]", "[%rd0]", UninitializedRegister);
    breaks(
        good,
        "selp.u32",
        "shfl.sync.down.b32 %r1, %r1, 1, 31, -1; selp.u32",
        UninitializedRegister,
    );
    breaks(good, "selp.u32", "redux.sync.add.u32 %r1, %r1, -1; selp.u32", UninitializedRegister);
}

#[test]
fn an_undefined_row_spoils_only_its_row_of_a_product() {
    let good = "mov.u32 %r0, 0; and.b32 %r2, %t, 31; setp.ne.u32 %p0, %r2, 5; @%p0 mov.u32 %r1, 0;
        mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%r4, %r5, %r6, %r7}, {%r0, %r1}, {%r0}, {%r0, %r0, %r0, %r0};
        st.global.b32 [%global], %r5;";
    let fault = breaks(good, "], %r5", "], %r6", UninitializedRegister);
    assert_eq!(fault.site.unwrap().thread, [4, 0, 0]);
}

#[test]
fn unspecified_results_are_not_friendly_values() {
    let good = "div.s32 %r0, 100, %t; setp.ne.u32 %p0, %t, 0; selp.u32 %r1, %r0, 0, %p0;
        st.global.b32 [%global], %r1;";
    assert_eq!(words(64, good)[..4], [0, 100, 50, 33]);
    breaks(good, "], %r1", "], %r0", UnspecifiedValue);
    let good = "setp.ge.u32 %p0, %t, 16; @%p0 ret;
        shfl.sync.bfly.b32 %r0, %t, 8, 31, 0xffff; st.global.b32 [%global], %r0;";
    breaks(good, "%t, 8,", "%t, 16,", UnspecifiedValue);
}

#[test]
fn a_copy_is_off_limits_until_its_own_group_is_awaited() {
    let good = "cp.async.ca.shared.global [%shared], [%global], 4; cp.async.commit_group;
        cp.async.ca.shared.global [%shared+256], [%global], 4; cp.async.commit_group;
        cp.async.commit_group; cp.async.wait_group 2; ld.shared.b32 %r0, [%shared];
        cp.async.wait_all;";
    breaks(good, "cp.async.wait_all;", "", CopyInFlight);
    breaks(good, "%r0, [%shared]", "%r0, [%shared+256]", CopyInFlight);
    breaks(good, "ld.shared.b32 %r0, [%shared]", "st.shared.b32 [%shared+256], 0", CopyInFlight);
    breaks(good, "cp.async.wait_group 2", "bar.sync 0", CopyInFlight);
    breaks(good, "%r0, [%shared]", "%r0, [smem]", SharedRace);
    breaks(good, "4;", "4, %t;", InvalidOperand);
    breaks(good, "[%global], 4", "[%global+2], 4", Misaligned);
}

#[test]
fn a_copy_holds_its_source_until_it_is_awaited() {
    let good = "cp.async.ca.shared.global [%shared], [%global], 4; ld.global.b32 %r0, [%global];
        cp.async.wait_all; st.global.b32 [%global], 1;";
    assert!(
        breaks(good, "cp.async.wait_all", "bar.sync 0", CopyInFlight).message.contains("reading")
    );
}

#[test]
fn a_short_copy_reads_only_its_source_size_and_fills_with_zeros() {
    let good = "setp.eq.u32 %p0, %t, 0; @%p0 st.global.b32 [%data+4092], 0x44332211; bar.sync 0;
        min.u32 %r0, %t, 4; selp.b64 %rd0, 0, %data, %p0;
        cp.async.ca.shared.global [%shared], [%rd0+4092], 4, %r0; cp.async.wait_all;
        ld.shared.b32 %r1, [%shared]; st.global.b32 [%global], %r1;";
    assert_eq!(words(64, good)[..5], [0, 0x11, 0x2211, 0x33_2211, 0x4433_2211]);
    breaks(good, "4, %r0;", "4;", OutOfBounds);
    assert_eq!(words(64, &edited(good, "4, %r0;", "4, %p0;"))[..2], [0, 0x4433_2211]);
}

#[test]
fn a_non_coherent_load_conflicts_with_a_write_of_any_block() {
    let good = "mad.wide.u32 %rd0, %block, 256, %global;
        st.global.b32 [%rd0], %t; ld.global.nc.b32 %r0, [%data+1024];";
    run_with(good, &launch(4, 64)).unwrap();
    let fault = run_with(&edited(good, "[%data+1024]", "[%rd0+256]"), &launch(4, 64)).unwrap_err();
    let blocks = [&fault.site, &fault.other].map(|site| site.as_ref().unwrap().block[0]);
    assert_eq!((fault.kind, blocks), (NonCoherentLoad, [0, 1]));
}

#[test]
fn every_thread_must_reach_the_same_barrier() {
    let good =
        "setp.lt.u32 %p0, %t, 64; @!%p0 bra ELSE; bar.sync 0; bra END; ELSE: mov.u32 %r0, 0; END:";
    for threads in ["32", "40"] {
        let fault = breaks(good, "64", threads, DivergentBarrier);
        assert_eq!(fault.other.unwrap().opcode, "ret");
        breaks(&edited(good, "mov.u32 %r0, 0", "bar.sync 0"), "64", threads, DivergentBarrier);
        breaks("setp.lt.u32 %p0, %t, 64; @%p0 bar.sync 0;", "64", threads, DivergentBarrier);
    }
}

#[test]
fn warp_instructions_need_their_lanes() {
    let matrix = "mad.lo.u32 %r0, %t, 16, %smem; setp.lt.u32 %p0, %t, 32;
        @%p0 stmatrix.sync.aligned.m8n8.x1.shared.b16 [%r0], {%t};";
    breaks(matrix, "%t, 32", "%t, 31", DivergentWarp);
    breaks(&edited(matrix, "@%p0", "@!%p0 ret;"), "%t, 32", "%t, 31", DivergentWarp);
    breaks("bar.warp.sync -1;", "-1", "1", DivergentWarp);
    breaks("setp.lt.u32 %p0, %t, 32; @%p0 bra.uni END; END:", "%t, 32", "%t, 31", DivergentWarp);
}

#[test]
fn a_shuffle_and_a_barrier_that_wait_for_each_other_deadlock() {
    let good =
        "setp.lt.u32 %p0, %t, 16; @%p0 shfl.sync.idx.b32 %r0, %t, 0, 31, 0xffff; bar.sync 0;";
    let fault = breaks(good, "0xffff", "-1", Deadlock);
    assert_eq!(fault.other.unwrap().opcode, "bar.sync");
}

#[test]
fn a_trap_names_its_thread() {
    let fault = breaks("setp.eq.u32 %p0, %t, 64; @%p0 trap;", "64", "37", Trap);
    assert_eq!(fault.site.unwrap().thread, [37, 0, 0]);
}
