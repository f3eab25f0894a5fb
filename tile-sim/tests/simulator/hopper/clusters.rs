//! Two blocks that share a box by multicast, and release it to each other.

use tile_sim::{Fault, FaultKind, Memory, Region};

use super::{BYTES, INIT_FENCE, text, wait, word_map};
use crate::ptxas;
use crate::snippet::{DATA, edited, launch};

const MEET: &str = "barrier.cluster.arrive; barrier.cluster.wait;";
const RELEASE: &str =
    "mapa.shared::cluster.u32 %d1, %d0, 0; mbarrier.arrive.shared::cluster.b64 _, [%d1];";
const RELEASED: &str =
    "{ R: mbarrier.try_wait.parity.shared::cta.b64 %p3, [%d0], 0; @!%p3 bra R; }";

/// Block 0 sends rows 0 to 3 to both blocks, and once both have read them, rows 4 to 7. Each thread writes
/// the sum of its two words to row 16 or later.
fn exchange() -> String {
    let send = |row: u32| {
        format!(
            "@%first mbarrier.arrive.expect_tx.shared::cta.b64 _, [%bar], 512; \
             @%p1 cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes\
             .multicast::cluster [%smem], [%map, {{0, {row}}}], [%bar], %h0;"
        )
    };
    let body = format!(
        "mov.u32 %d2, %ctaid.x; setp.eq.u32 %p0, %d2, 0; and.pred %p1, %p0, %first; mov.b16 %h0, 3; \
         sub.u32 %d0, %bar, 8; mad.lo.u32 %d3, %t, 4, %smem; \
         @%first mbarrier.init.shared::cta.b64 [%bar], 1; @%first mbarrier.init.shared::cta.b64 [%d0], 256; \
         {INIT_FENCE} {MEET} {} {} ld.shared.b32 %d4, [%d3]; fence.proxy.async; {RELEASE} \
         @!%p0 bra Later; {RELEASED} Later: bar.sync 0; {} {} ld.shared.b32 %d5, [%d3]; add.u32 %d4, %d4, %d5; \
         mad.lo.u32 %d6, %d2, 128, %t; mad.wide.u32 %rd0, %d6, 4, %data; st.global.b32 [%rd0+2048], %d4; \
         {MEET} ret;",
        send(0),
        wait(0),
        send(4),
        wait(1),
    );
    edited(&text(&body), "[128])", "[128]) .reqnctapercluster 2")
}

fn run(ptx: &str, blocks: u32) -> Result<Vec<u32>, Fault> {
    let mut data = Vec::from_iter((0..BYTES as u32 / 4).flat_map(u32::to_le_bytes));
    let mut launch = launch(blocks, 128);
    launch.shared_bytes = BYTES as u32;
    word_map().append_to(&mut launch.params);
    let memory = Memory::from_iter([Region::writable(DATA, &mut data)]);
    ptxas::parse(ptx).unwrap().launch("snippet", &launch, &memory)?;
    Ok(data.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect())
}

#[test]
fn both_blocks_get_a_multicast_box() {
    let sums = (0..256).map(|thread| 2 * (thread % 128) + 128);
    assert_eq!(run(&exchange(), 2).unwrap()[512..768], Vec::from_iter(sums));
}

#[test]
fn each_step_between_the_blocks_is_needed() {
    for (from, to, kind) in [
        (
            &format!("{INIT_FENCE} {MEET}")[..],
            &format!("{INIT_FENCE} bar.sync 0;")[..],
            FaultKind::Mbarrier,
        ),
        ("[%d0], 256;", "[%d0], 128;", FaultKind::Mbarrier),
        ("fence.proxy.async;", "", FaultKind::MissingProxyFence),
        ("mbarrier.arrive.shared::cluster", "mbarrier.arrive.shared::cta", FaultKind::Mbarrier),
        ("%d1, %d0, 0;", "%d1, %d0, 2;", FaultKind::InvalidOperand),
        ("%h0, 3;", "%h0, 1;", FaultKind::Deadlock),
        (&format!("{MEET} ret;"), "ret;", FaultKind::OutOfBounds),
    ] {
        let fault = run(&edited(&exchange(), from, to), 2).unwrap_err();
        assert_eq!(fault.kind, kind, "without {from}: {fault}");
    }
    assert_eq!(run(&exchange(), 3).unwrap_err().kind, FaultKind::InvalidLaunch);
}
