//! Divergence, reconvergence, and threads and blocks that wait for each other.

use tile_sim::{FaultKind, Launch};

use crate::snippet::{edited, launch, run_with, words};

fn on_threads(mut launch: Launch, host_threads: usize) -> Launch {
    launch.host_threads = host_threads.try_into().ok();
    launch
}

#[test]
fn a_loop_with_a_trip_count_per_lane_reconverges() {
    let body = "mov.u32 %r0, 0; mov.u32 %r1, %t;
        LOOP: setp.eq.u32 %p0, %r1, 0; @%p0 bra DONE;
        add.u32 %r0, %r0, %r1; sub.u32 %r1, %r1, 1; bra LOOP;
        DONE: st.global.b32 [%global], %r0;";
    let (data, counters) = run_with(body, &launch(1, 40)).unwrap();
    assert!((0..40).all(|t| data[t as usize] == t * (t + 1) / 2));
    assert_eq!(counters.total.global_stores.requests, 2);
}

#[test]
fn a_shuffle_waits_for_lanes_in_code_further_down() {
    let body = "mov.u32 %r0, %t; and.b32 %r1, %t, 1; setp.eq.u32 %p0, %r1, 1; @%p0 bra ODD;
        JOIN: shfl.sync.bfly.b32 %r2, %r0, 1, 31, -1; st.global.b32 [%global], %r2; ret;
        ODD: neg.s32 %r0, %t; bra JOIN;";
    assert_eq!(words(32, body)[..4], [-1i32 as u32, 0, -3i32 as u32, 2]);
}

#[test]
fn halves_of_a_warp_reduce_and_vote_separately() {
    let body = "and.b32 %r0, %t, 16; shl.b32 %r0, 0xffff, %r0; redux.sync.add.u32 %r1, %t, %r0;
        setp.lt.u32 %p0, %t, 20; vote.sync.all.pred %p1, %p0, %r0; @%p1 add.u32 %r1, %r1, 1000;
        st.global.b32 [%global], %r1;";
    assert_eq!(words(32, body), [[1120; 16], [376; 16]].concat());
}

#[test]
fn barrier_reductions_span_the_block() {
    let body = "setp.lt.u32 %p0, %t, 40; bar.red.popc.u32 %r0, 0, !%p0;
        bar.red.and.pred %p1, 0, %p0; bar.red.or.pred %p2, 0, %p0;
        @%p1 add.u32 %r0, %r0, 100; @%p2 add.u32 %r0, %r0, 1000; st.global.b32 [%global], %r0;";
    assert_eq!(words(70, body), [1030; 70]);
}

#[test]
fn inner_scopes_have_their_own_registers_and_labels() {
    let inline = "{ .reg .b32 %r0, n; .reg .pred more; mov.u32 %r0, 3; mov.u32 n, 0;
        AGAIN: add.u32 %r1, %r1, %r0; add.u32 n, n, 1; setp.lt.u32 more, n, 2; @more bra AGAIN; }";
    let body = format!(
        "mov.u32 %r0, 100; mov.u32 %r1, 0; {inline} {inline} {{ bra OUT; }} trap;
         OUT: add.u32 %r1, %r1, %r0; st.global.b32 [%global], %r1;"
    );
    assert_eq!(words(1, &body), [112]);
}

#[test]
fn moves_pack_unpack_and_narrow_loads_extend() {
    let body = "mov.b64 %rd0, 0x1122334480f0a0b0; mov.b64 {%h0, %h1, _, %h3}, %rd0;
        mov.b32 %r0, {%h3, %h0}; st.global.v2.b32 [%data], {%r0, -1};
        ld.global.s8 %r1, [%data+3]; ld.global.u8 %r2, [%data+3]; ld.global.s16 %rd1, [%data+2];
        st.global.v2.b32 [%data+8], {%r1, %r2}; st.global.b64 [%data+16], %rd1;
        ld.param.u16 %r3, [data+4]; st.global.b32 [%data+24], %r3;";
    let expected = [0xa0b0_1122, !0, 0xffff_ffa0, 0xa0, 0xffff_a0b0, !0, 0x7000];
    assert_eq!(run_with(body, &launch(1, 1)).unwrap().0[..7], expected);
}

#[test]
fn clocks_advance_and_repeat_from_run_to_run() {
    let body = "mov.u32 %r0, %clock; mov.u64 %rd0, %globaltimer; mov.u32 %r1, %clock;
        mov.u32 %r2, %smid; st.global.v4.b32 [%data], {%r0, %r1, %r2, %r2};";
    let [first, second] = [(); 2].map(|()| run_with(body, &launch(1, 1)).unwrap().0);
    assert!(first[0] < first[1]);
    assert_eq!(first, second);
}

#[test]
fn compare_and_swap_loops_of_many_blocks_lose_nothing() {
    let body = "ld.relaxed.gpu.global.b16 %h0, [%data+2];
        RETRY: add.u16 %h1, %h0, 1; atom.global.cas.b16 %h2, [%data+2], %h0, %h1;
        setp.ne.u16 %p0, %h2, %h0; mov.b16 %h0, %h2; @%p0 bra RETRY;
        redux.sync.add.u32 %r0, 1, -1; red.global.add.u32 [%data+4], %r0;";
    let (data, _) = run_with(body, &on_threads(launch(16, 64), 4)).unwrap();
    assert_eq!(data[..2], [1024 << 16, 1024 * 32]);
}

const LOCK: &str = "SPIN: atom.acquire.gpu.global.cas.b32 %r0, [%data], 0, 1;
    setp.ne.u32 %p0, %r0, 0; @%p0 bra SPIN;
    ld.relaxed.gpu.global.b32 %r1, [%data+4]; add.u32 %r1, %r1, 1;
    st.relaxed.gpu.global.b32 [%data+4], %r1; st.release.gpu.global.b32 [%data], 0;";

#[test]
fn a_lock_is_fair_between_lanes_warps_and_blocks() {
    for host_threads in [1, 3] {
        let (data, _) = run_with(LOCK, &on_threads(launch(3, 36), host_threads)).unwrap();
        assert_eq!(data[..2], [0, 3 * 36]);
    }
}

#[test]
fn a_warp_may_wait_for_a_later_warp() {
    let body = "setp.eq.u32 %p0, %t, 63; @%p0 st.release.gpu.global.b32 [%data+512], 5;
        WAIT: ld.acquire.gpu.global.b32 %r0, [%data+512]; setp.eq.u32 %p0, %r0, 0; @%p0 bra WAIT;
        st.global.b32 [%global], %r0;";
    assert_eq!(words(64, body), [5; 64]);
}

/// Each block works for a while, then waits for the running sum of the block before it.
const LOOK_BACK: &str = "mad.wide.u32 %rd0, %block, 4, %data; mov.u32 %r0, 0; mov.u32 %r1, 0;
    setp.ne.u32 %p1, %block, 0; @%p1 bra WAIT;
    WORK: add.u32 %r1, %r1, 1; setp.lt.u32 %p0, %r1, 20000; @%p0 bra WORK; bra DONE;
    WAIT: nanosleep.u32 20; atom.acquire.gpu.global.add.u32 %r0, [%rd0+-4], 0;
    setp.eq.u32 %p0, %r0, 0; @%p0 bra WAIT;
    DONE: add.u32 %r0, %r0, 1; st.release.gpu.global.b32 [%rd0], %r0;";

#[test]
fn look_back_finishes_on_any_number_of_host_threads() {
    for host_threads in [1, 2, 8] {
        let (data, _) = run_with(LOOK_BACK, &on_threads(launch(200, 1), host_threads)).unwrap();
        assert_eq!(data[..200], (1..=200).collect::<Vec<_>>());
    }
}

#[test]
fn blocks_that_wait_for_a_faulted_one_stop_with_it() {
    let mut launch = on_threads(launch(8, 1), 4);
    launch.step_limit = u64::MAX;
    let fault = run_with(&edited(LOOK_BACK, "bra DONE", "trap"), &launch).unwrap_err();
    assert_eq!((fault.kind, fault.site.unwrap().block), (FaultKind::Trap, [0; 3]));
}

#[test]
fn a_lock_that_is_never_released_is_a_deadlock() {
    let mut launch = on_threads(launch(4, 1), 3);
    launch.step_limit = 20_000;
    let body = edited(LOCK, "st.release.gpu.global.b32 [%data], 0;", "");
    assert_eq!(run_with(&body, &launch).unwrap_err().kind, FaultKind::Deadlock);
}

#[test]
fn an_endless_loop_stops_at_the_step_limit() {
    let mut launch = on_threads(launch(1000, 64), 2);
    launch.step_limit = 5000;
    for body in
        ["AGAIN: bra AGAIN;", "AGAIN: red.global.add.u32 [%data], 1; bar.sync 0; bra AGAIN;"]
    {
        let fault = run_with(body, &launch).unwrap_err();
        assert_eq!((fault.kind, fault.site.unwrap().block), (FaultKind::StepLimit, [0; 3]));
    }
}
