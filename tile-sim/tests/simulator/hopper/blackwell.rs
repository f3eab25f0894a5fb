//! Which of Hopper's instructions the later targets have.

use super::{init, run_module, text, wait, word_map};
use crate::ptxas;
use crate::snippet::edited;

const TARGETS: [&str; 2] = ["sm_100", "sm_120"];

fn text_for(target: &str, body: &str) -> String {
    edited(&edited(&text(body), "sm_90a", target), ".version 8.4", ".version 8.7")
}

#[test]
fn tma_mbarriers_elect_and_stmatrix_run() {
    // Rows 0 to 3 go to rows 4 to 7, through registers.
    let body = format!(
        "{} elect.sync _|%p0, 0xffffffff; setp.eq.u32 %p1, %warp, 0; and.pred %p0, %p0, %p1;
         @%p0 prefetch.tensormap [%map];
         @%p0 mbarrier.arrive.expect_tx.shared::cta.b64 _, [%bar], 512;
         @%p0 cp.async.bulk.tensor.2d.shared::cta.global.mbarrier::complete_tx::bytes
             [%smem], [%map, {{0, 0}}], [%bar];
         {} and.b32 %r1, %t, 7; mad.lo.u32 %r1, %warp, 8, %r1; mad.lo.u32 %r1, %r1, 16, %smem;
         ldmatrix.sync.aligned.m8n8.x1.shared.b16 {{%r0}}, [%r1];
         stmatrix.sync.aligned.m8n8.x1.shared.b16 [%r1+512], {{%r0}};
         fence.proxy.async.shared::cta; bar.sync 0;
         @%p0 cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%map, {{0, 4}}], [%smem+512];
         cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;",
        init(1),
        wait(0)
    );
    let data: Vec<u8> = (0..512).map(|index| (index % 251) as u8).collect();
    for target in TARGETS {
        let out = run_module(&text_for(target, &body), 128, &word_map(), &data).unwrap();
        assert_eq!(out[512..1024], data, "{target}");
    }
}

#[test]
fn wgmma_and_setmaxnreg_are_refused() {
    for target in TARGETS {
        for body in ["wgmma.fence.sync.aligned;", "setmaxnreg.dec.sync.aligned.u32 24;"] {
            let error = ptxas::parse(&text_for(target, body)).unwrap_err();
            assert!(error.message.contains("needs sm_90a"), "{error}");
        }
    }
}
