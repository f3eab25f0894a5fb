//! `cp.async` that an mbarrier tracks: who may touch the bytes, and each way to misuse the arrival.

use tile_sim::FaultKind::{CopyInFlight, Deadlock, Mbarrier, SharedRace};

use super::{breaks, init, run, run_on, wait, word_map};
use crate::snippet::edited;

const COPY: &str = "cp.async.ca.shared.global [%shared], [%global], 4;";
const NOINC: &str = "cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%bar];";
const TRACK: &str = "cp.async.mbarrier.arrive.shared::cta.b64 [%bar];";
const ARRIVE: &str = "mbarrier.arrive.shared::cta.b64 _, [%bar]; ";
const STORE: &str = "st.shared.b32 [%shared], %t;";

/// Warp 0 runs `producer`. The others wait for 32 arrivals, and then read what their lane of
/// warp 0 wrote.
fn handover(producer: &str) -> String {
    format!(
        "st.global.b32 [%global], %t; {} setp.ne.u32 %p0, %warp, 0; @%p0 bra READ; {producer} ret;
         READ: and.b32 %r1, %t, 31; mad.lo.u32 %r1, %r1, 4, %smem;
         {} ld.shared.b32 %r0, [%r1]; st.global.b32 [%global], %r0;",
        init(32),
        wait(0)
    )
}

#[test]
fn a_thread_that_observes_the_phase_may_read_the_copies() {
    for arrival in [NOINC.to_owned(), format!("{TRACK} {ARRIVE}")] {
        for exit in ["", "cp.async.wait_all;"] {
            let words = run(&handover(&format!("{COPY} {arrival} {exit}"))).unwrap();
            assert!((0..128).all(|thread| words[thread] == thread as u32 % 32));
        }
    }
}

#[test]
fn no_other_thread_may_touch_them() {
    let good = handover(&format!("{COPY} {NOINC}"));
    breaks(&good, &wait(0), "", CopyInFlight);
    for touch in ["ld.shared.b32 %r0, [%shared];", "st.global.b32 [%global], 0;"] {
        breaks(&good, NOINC, &format!("{NOINC} {touch}"), CopyInFlight);
        for own_wait in [&wait(0), "cp.async.wait_all;"] {
            run(&edited(&good, NOINC, &format!("{NOINC} {own_wait} {touch}"))).unwrap();
        }
    }
    // The producer's own wait says nothing to the others.
    breaks(&edited(&good, NOINC, &format!("{NOINC} cp.async.wait_all;")), &wait(0), "", SharedRace);
}

#[test]
fn a_block_barrier_passes_on_an_observation_and_does_not_replace_it() {
    let observe = format!("setp.ne.u32 %p0, %warp, 3; @%p0 bra MEET; {} MEET:", wait(0));
    let good = format!("{} {COPY} {NOINC} {observe} bar.sync 0; {STORE}", init(128));
    breaks(&good, &observe, "", CopyInFlight);
}

#[test]
fn an_arrival_tracks_all_earlier_copies_and_no_later_one() {
    let right = format!("{COPY} {NOINC}");
    let good = handover(&right);
    breaks(&good, &right, &format!("{NOINC} {COPY}"), CopyInFlight);
    breaks(&good, NOINC, ARRIVE, CopyInFlight);
    // Another barrier, which nobody waits for, tracks them first.
    let other = format!(
        "mad.lo.u32 %r2, %t, 8, %smem; mbarrier.init.shared::cta.b64 [%r2+1024], 1; {} {NOINC}",
        edited(NOINC, "%bar", "%r2+1024")
    );
    run(&edited(&good, NOINC, &other)).unwrap();
}

#[test]
fn only_an_ordinary_arrival_releases_ordinary_stores() {
    let both = format!("{TRACK} {ARRIVE}");
    breaks(&handover(&format!("{STORE} {both}")), &both, NOINC, SharedRace);
}

#[test]
fn only_noinc_is_among_the_counted_arrivals() {
    let good = handover(&format!("{COPY} {NOINC}"));
    breaks(&good, NOINC, TRACK, Deadlock);
    breaks(&good, "[%bar], 32", "[%bar], 33", Deadlock);
    breaks(&good, "[%bar], 32", "[%bar], 31", CopyInFlight);
    breaks(&good, NOINC, &edited(NOINC, "%bar", "%smem+1024"), Mbarrier);
}

#[test]
fn an_increment_must_precede_an_arrival_of_its_phase() {
    let right = format!("{TRACK} {ARRIVE}");
    let late = format!("{ARRIVE} {TRACK}");
    breaks(&handover(&format!("{COPY} {right}")), &right, &late, CopyInFlight);
    // Here the other warps hold the phase open, but only on this schedule.
    let good = format!("{} {COPY} {right} {}", init(128), wait(0));
    assert!(breaks(&good, &right, &late, Mbarrier).message.contains("pending count"));
}

#[test]
fn an_observer_may_overwrite_the_source() {
    let overwrite = "sub.u64 %rd0, %global, 128; setp.eq.u32 %p0, %warp, 1;
        @%p0 st.global.b32 [%rd0], 7;";
    let body = handover(&format!("{COPY} {NOINC}"));
    let body = edited(&body, "st.global.b32 [%global], %r0;", overwrite);
    assert_eq!(run(&body).unwrap()[..32], [7; 32]);
}

#[test]
fn somebody_must_wait_before_the_block_exits() {
    let good = format!("{} {COPY} {NOINC} {}", init(128), wait(0));
    assert!(breaks(&good, &wait(0), "", CopyInFlight).message.contains("exits"));
    run(&edited(&good, &wait(0), "cp.async.wait_all;")).unwrap();
}

/// Warp 0 sends seven rows of 32 words through two stages, and the other warps add them up. A
/// stage's full barrier is at `%r4`, and its empty barrier 16 bytes further on.
const PIPELINE: &str = "
    @%first mbarrier.init.shared::cta.b64 [%smem+1024], 32;
    @%first mbarrier.init.shared::cta.b64 [%smem+1032], 32;
    @%first mbarrier.init.shared::cta.b64 [%smem+1040], 96;
    @%first mbarrier.init.shared::cta.b64 [%smem+1048], 96;
    bar.sync 0; mov.b32 %r0, 0; mov.b32 %r8, 0; and.b32 %r1, %t, 31; setp.ne.u32 %p0, %warp, 0;
    NEXT: and.b32 %r2, %r0, 1; bfe.u32 %r3, %r0, 1, 1;
    mad.lo.u32 %r4, %r2, 8, %smem; add.u32 %r4, %r4, 1024;
    mad.lo.u32 %r5, %r2, 32, %r1; mad.lo.u32 %r5, %r5, 4, %smem; @%p0 bra FULL;
    xor.b32 %r3, %r3, 1;
    EMPTY: mbarrier.try_wait.parity.shared::cta.b64 %p1, [%r4+16], %r3; @!%p1 bra EMPTY;
    mad.wide.u32 %rd0, %r0, 128, %global; cp.async.ca.shared.global [%r5], [%rd0], 4;
    cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%r4]; bra STEP;
    FULL: mbarrier.try_wait.parity.shared::cta.b64 %p1, [%r4], %r3; @!%p1 bra FULL;
    ld.shared.b32 %r7, [%r5]; mbarrier.arrive.shared::cta.b64 _, [%r4+16]; add.u32 %r8, %r8, %r7;
    STEP: add.u32 %r0, %r0, 1; setp.lt.u32 %p2, %r0, 7; @%p2 bra NEXT;
    cp.async.wait_all; @%p0 st.global.b32 [%global], %r8;";

#[test]
fn a_pipeline_wraps_its_stages() {
    let data: Vec<u8> = (0..7 * 32u32).flat_map(u32::to_le_bytes).collect();
    let out = run_on(PIPELINE, 128, &word_map(), &data).unwrap();
    for (thread, &word) in out.as_chunks().0.iter().enumerate().take(128).skip(32) {
        assert_eq!(u32::from_le_bytes(word), 21 * 32 + 7 * (thread as u32 % 32));
    }
    let wait = "mbarrier.try_wait.parity.shared::cta.b64 %p1, [%r4+16], %r3; @!%p1 bra EMPTY;";
    breaks(PIPELINE, wait, "", CopyInFlight);
    let (read, release) =
        ("ld.shared.b32 %r7, [%r5];", "mbarrier.arrive.shared::cta.b64 _, [%r4+16];");
    breaks(PIPELINE, &format!("{read} {release}"), &format!("{release} {read}"), SharedRace);
}
