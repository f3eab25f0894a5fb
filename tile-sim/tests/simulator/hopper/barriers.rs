//! mbarriers and named barriers: what they order, and each way to misuse them.

use tile_sim::{FaultKind, Module};

use super::{breaks, init, run, text, wait};
use crate::snippet::edited;

const ARRIVE: &str = "mbarrier.arrive.shared::cta.b64 _, [%bar];";

/// Warps 1 to 3 read a word, and lane 0 of each says so. Thread 0 then overwrites it.
fn handover() -> String {
    format!(
        "@%first st.shared.b32 [%smem], 1; {} @%first bra WRITE;
         setp.eq.u32 %p0, %warp, 0; @%p0 ret;
         ld.shared.b32 %r0, [%smem]; st.global.b32 [%global], %r0;
         bar.warp.sync 0xffffffff; elect.sync _|%p1, 0xffffffff; @%p1 {ARRIVE} ret;
         WRITE: {} st.shared.b32 [%smem], 2;",
        init(3),
        wait(0)
    )
}

#[test]
fn an_arrival_stands_for_the_lanes_that_are_ordered_before_it() {
    assert_eq!(run(&handover()).unwrap()[32..128], [1; 96]);
    breaks(&handover(), "bar.warp.sync 0xffffffff;", "", FaultKind::SharedRace);
    breaks(&handover(), &wait(0), &wait(1), FaultKind::SharedRace);
}

#[test]
fn no_reader_is_forgotten() {
    let two = edited(&handover(), "[%bar], 3", "[%bar], 2");
    for silent in 1..4 {
        let skip = format!("setp.eq.u32 %p2, %warp, {silent}; @%p2 ret; elect");
        let fault = run(&edited(&two, "elect", &skip)).unwrap_err();
        assert_eq!(fault.kind, FaultKind::SharedRace, "{fault}");
        assert_eq!(fault.other.unwrap().thread[0] / 32, silent);
    }
}

#[test]
fn an_mbarrier_must_be_initialised_first_and_left_alone() {
    let complaint =
        |from: &str, to: &str| breaks(&handover(), from, to, FaultKind::Mbarrier).message;
    let both = init(3);
    let early = edited(&both, "bar.sync 0;", "");
    assert!(complaint(&both, "bar.sync 0;").contains("not been initialised"));
    assert!(complaint(&both, &format!("bar.sync 0; {early}")).contains("no barrier between"));
    assert!(complaint("[%bar], 3", "[%bar], %t").contains("cannot count 0"));
    assert!(complaint("_, [%bar]", "_, [%bar], 2").contains("gets 2 arrivals"));
    assert!(complaint("[%smem], 2", "[%bar], 2").contains("touches an mbarrier"));
    let reuse = "mbarrier.inval.shared::cta.b64 [%bar]; st.shared.b32 [%bar], 2";
    run(&edited(&handover(), "st.shared.b32 [%smem], 2", reuse)).unwrap();
}

#[test]
fn a_phase_must_not_be_able_to_overtake_a_waiter() {
    let meet = "bar.sync 1, 128;";
    let good =
        format!("{} @%first {ARRIVE} {} {meet} @%first {ARRIVE} {}", init(1), wait(0), wait(1));
    // Whether the signalling warp runs before the waiters or after them.
    for signaller in [0, 96] {
        let good = good
            .replace("bar.sync 0;", &format!("bar.sync 0; setp.eq.u32 %first, %t, {signaller};"));
        let fault = breaks(&good, meet, "", FaultKind::Mbarrier);
        assert!(fault.message.contains("two phases ahead"), "{fault}");
    }
    // Here the waiters do get their turn between the phases, but nothing promises it.
    let lucky = format!(
        "{} @%first {ARRIVE} {} setp.ne.u32 %p0, %warp, 3; @%p0 ret; setp.eq.u32 %p0, %t, 96; @%p0 {ARRIVE}",
        init(1),
        wait(0)
    );
    assert_eq!(run(&lucky).unwrap_err().kind, FaultKind::Mbarrier);
}

#[test]
fn phases_that_a_block_barrier_has_passed_need_no_wait() {
    let round = format!("{ARRIVE} bar.sync 0;");
    run(&format!("{} {round} {round} {round} {ARRIVE} {}", init(128), wait(1))).unwrap();
}

#[test]
fn a_single_try_may_fail() {
    let peek = "mbarrier.try_wait.parity.shared::cta.b64 %p0, [%bar], 0; selp.b32 %r0, 1, 2, %p0;";
    let words = run(&format!("{} {peek} st.global.b32 [%global], %r0;", init(1))).unwrap();
    assert_eq!(words[..128], [2; 128]);
}

/// Each pair of warps has a barrier, on which the even warp hands words to the odd one.
const PAIRS: &str = "shr.u32 %r1, %warp, 1; add.u32 %r1, %r1, 1;
    and.b32 %r0, %warp, 1; setp.eq.u32 %p0, %r0, 1; @%p0 bra READ;
    st.shared.b32 [%shared], %t; bar.arrive %r1, 64; ret;
    READ: bar.sync %r1, 64; ld.shared.b32 %r0, [%shared+-128]; st.global.b32 [%global], %r0;";

#[test]
fn a_named_barrier_orders_only_its_own_threads() {
    let words = run(PAIRS).unwrap();
    assert!((32..64).chain(96..128).all(|thread| words[thread] == thread as u32 - 32));
    let other_pair = "and.b32 %r2, %t, 31; mad.lo.u32 %r2, %r2, 4, %smem; ld.shared.b32 %r0, [%r2]";
    breaks(PAIRS, "ld.shared.b32 %r0, [%shared+-128]", other_pair, FaultKind::SharedRace);
    let (store, arrive) = ("st.shared.b32 [%shared], %t;", "bar.arrive %r1, 64;");
    breaks(
        PAIRS,
        &format!("{store} {arrive}"),
        &format!("{arrive} {store}"),
        FaultKind::SharedRace,
    );
}

#[test]
fn a_named_barrier_must_be_used_consistently() {
    let arrive = "bar.arrive %r1, 64;";
    breaks(PAIRS, "add.u32 %r1, %r1, 1;", "mov.b32 %r1, 1;", FaultKind::DivergentBarrier);
    breaks(PAIRS, arrive, "bar.arrive %r1, 96;", FaultKind::DivergentBarrier);
    breaks(PAIRS, arrive, &arrive.repeat(2), FaultKind::DivergentBarrier);
    breaks(PAIRS, arrive, "bar.arrive %t, 64;", FaultKind::DivergentWarp);
    breaks(PAIRS, "%r1, %r1, 1;", "%r1, %r1, 15;", FaultKind::InvalidOperand);
    breaks(PAIRS, arrive, "", FaultKind::Deadlock);
}

#[test]
fn a_part_of_the_block_can_vote_after_the_rest_has_exited() {
    let body = "setp.ge.u32 %p0, %t, 40; @%p0 ret; setp.ge.u32 %p1, %t, 5;
        bar.red.popc.u32 %r0, 1, 64, %p1; st.global.b32 [%global], %r0;";
    assert_eq!(run(body).unwrap()[..40], [35; 40]);
}

#[test]
fn undeclared_clusters_and_older_targets_are_refused_by_name() {
    let multicast = "cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes\
        .multicast::cluster [%smem], [%map, {0}], [%bar], %h0;";
    let fence = text("wgmma.fence.sync.aligned;");
    for (ptx, reason) in [
        (text(multicast), "`.multicast::cluster`"),
        (text("mov.u32 %r0, %cluster_ctarank;"), "`%cluster_ctarank`"),
        (edited(&fence, "[128])", "[128]) .explicitcluster"), "`.explicitcluster`"),
        (edited(&fence, "sm_90a", "sm_90"), "needs sm_90a"),
        (edited(&text("elect.sync _|%p0, 1;"), "sm_90a", "sm_89"), "needs sm_90"),
    ] {
        let error = Module::parse(&ptx).unwrap_err();
        assert!(error.message.contains(reason), "{error}");
    }
}
