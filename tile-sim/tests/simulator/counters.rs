//! Sectors and bank conflicts of one warp's access, for known patterns.

use tile_sim::Counts;

use crate::snippet::{launch, run_with};

/// The counts of `access` by one warp whose lane `t` is `t * stride` bytes into either memory.
fn counts(stride: u32, access: &str) -> Counts {
    let body = format!(
        "mad.wide.u32 %rd0, %t, {stride}, %data; mad.lo.u32 %r0, %t, {stride}, %smem; {access}"
    );
    run_with(&body, &launch(1, 32)).unwrap().1.total
}

#[test]
fn global_requests_count_sectors_and_their_use() {
    for (stride, access, sectors, excess, used) in [
        (4, "ld.global.b32 %r1, [%rd0];", 4, 0, 1.0),
        (4, "ld.global.b32 %r1, [%rd0+4];", 5, 1, 0.8),
        (8, "ld.global.b32 %r1, [%rd0];", 8, 4, 0.5),
        (128, "ld.global.b32 %r1, [%rd0];", 32, 28, 0.125),
        (0, "ld.global.b32 %r1, [%rd0];", 1, 0, 0.125),
        (1, "ld.global.u8 %r1, [%rd0];", 1, 0, 1.0),
        (16, "ld.global.v4.b32 {%r1, %r2, %r3, _}, [%rd0];", 16, 0, 1.0),
        (16, "cp.async.cg.shared.global [%r0], [%rd0], 16, 8; cp.async.wait_all;", 16, 8, 0.5),
        (16, "cp.async.cg.shared.global [%r0], [%rd0], 16, 0; cp.async.wait_all;", 0, 0, 1.0),
    ] {
        let counts = counts(stride, access);
        let loads = &counts.global_loads;
        let found = (loads.sectors, loads.excess_sectors, loads.sector_use());
        assert_eq!(found, (sectors, excess, used), "stride {stride}: {access}");
        assert_eq!(counts.is_fully_coalesced(), excess == 0);
    }
}

#[test]
fn bank_conflicts_are_counted_within_each_phase() {
    const WORD: &str = "st.shared.b32 [%r0], 0;";
    const PAIR: &str = "st.shared.v2.b32 [%r0], {0, 0};";
    const QUAD: &str = "st.shared.v4.b32 [%r0], {0, 0, 0, 0};";
    for (stride, access, wavefronts, conflicts) in [
        (0, WORD, 1, 0),
        (4, WORD, 1, 0),
        (8, WORD, 2, 1),
        (128, WORD, 32, 31),
        (132, WORD, 1, 0),
        (1, "st.shared.b8 [%r0], 0;", 1, 0),
        (8, PAIR, 2, 0),
        (16, PAIR, 4, 2),
        (16, QUAD, 4, 0),
        (32, QUAD, 8, 4),
        (80, QUAD, 4, 0),
        (128, QUAD, 32, 28),
        (64, "stmatrix.sync.aligned.m8n8.x2.shared.b16 [%r0], {%t, %t};", 8, 6),
        (32, "cp.async.ca.shared.global [%r0], [%rd0], 8; cp.async.wait_all;", 8, 6),
    ] {
        let stores = counts(stride, access).shared_stores;
        let found = (stores.wavefronts, stores.bank_conflicts);
        assert_eq!(found, (wavefronts, conflicts), "stride {stride}: {access}");
    }
}

#[test]
fn flops_count_active_lanes_and_both_halves_of_a_pair() {
    let access = "setp.lt.u32 %p0, %t, 10; @%p0 add.f32 %r1, %t, %t; fma.rn.f16x2 %r1, %t, %t, %t;";
    assert_eq!(counts(0, access).flops, 10 + 32 * 4);
}

#[test]
fn counters_of_launches_add_up() {
    let run = |blocks| run_with("red.global.add.u32 [%global], 1;", &launch(blocks, 64)).unwrap().1;
    let mut sum = run(1);
    sum += &run(2);
    assert_eq!(sum, run(3));
    assert_eq!(sum.total.global_atomics.requests_by_width, [(4, 6)].into());
}
