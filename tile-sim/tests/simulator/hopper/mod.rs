//! Warp roles, mbarriers, TMA and `wgmma`, and the kernel around their snippets.
//!
//! It is the standard one for sm_90a, with 64 KiB each of global and shared memory. `%map` is a
//! tensor map's address, `%warp` the warp's number, and `%first` holds in thread 0. `%bar` is the
//! address of eight bytes for an mbarrier, and `%d<128>` are free.

mod barriers;
mod blackwell;
mod clusters;
mod copies;
mod dependent_launch;
mod hardware;
mod products;
mod reference;
mod tma;

use tile_sim::{Fault, FaultKind, Memory, Region, Swizzle, TensorMap};

use crate::ptxas;
use crate::snippet::{DATA, edited, launch, module_text};

const BYTES: usize = 1 << 16;
const INIT_FENCE: &str = "fence.mbarrier_init.release.cluster;";

fn text(body: &str) -> String {
    let body = format!(
        ".reg .pred %first; .reg .b32 %warp, %bar, %d<128>; .reg .b64 %map; mov.b64 %map, map; \
         cvta.param.u64 %map, %map; shr.u32 %warp, %t, 5; setp.eq.u32 %first, %t, 0; \
         add.u32 %bar, %smem, 65528; {body}"
    );
    let text = edited(&module_text("sm_90a", "8.4", &body), ".align 16", ".align 1024");
    edited(&text, ".b64 data)", ".b64 data, .param .align 64 .b8 map[128])")
}

/// Runs one block, and returns global memory, which starts with `data`.
fn run_on(body: &str, threads: u32, map: &TensorMap, data: &[u8]) -> Result<Vec<u8>, Fault> {
    run_module(&text(body), threads, map, data)
}

fn run_module(ptx: &str, threads: u32, map: &TensorMap, data: &[u8]) -> Result<Vec<u8>, Fault> {
    let mut data = data.to_vec();
    data.resize(BYTES, 0);
    let mut launch = launch(1, threads);
    launch.shared_bytes = BYTES as u32;
    map.append_to(&mut launch.params);
    let memory = Memory::from_iter([Region::writable(DATA, &mut data)]);
    ptxas::parse(ptx).unwrap().launch("snippet", &launch, &memory)?;
    Ok(data)
}

/// Global memory as 64 rows of 32 words, in boxes of 4 rows.
fn word_map() -> TensorMap {
    TensorMap::new(DATA, 4, &[32, 64], &[128], &[32, 4], Swizzle::None).unwrap()
}

/// Runs one warpgroup, and returns the words of global memory.
fn run(body: &str) -> Result<Vec<u32>, Fault> {
    let data = run_on(body, 128, &word_map(), &[])?;
    Ok(data.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect())
}

/// Asserts that `good` runs cleanly in one warpgroup, and has a fault of `kind` once edited.
#[track_caller]
fn breaks(good: &str, from: &str, to: &str, kind: FaultKind) -> Fault {
    run(good).unwrap();
    let fault = run(&edited(good, from, to)).map(drop).unwrap_err();
    assert_eq!(fault.kind, kind, "{fault}");
    fault
}

/// Spins until the phase of `%bar` with this parity has ended.
fn wait(parity: u32) -> String {
    format!("{{ W: mbarrier.try_wait.parity.shared::cta.b64 %p3, [%bar], {parity}; @!%p3 bra W; }}")
}

/// Makes `%bar` count this many arrivals.
fn init(count: u32) -> String {
    format!("@%first mbarrier.init.shared::cta.b64 [%bar], {count}; {INIT_FENCE} bar.sync 0;")
}

/// The first `count` of the registers `%d`.
fn accumulators(count: usize) -> String {
    format!("{{{}}}", (0..count).map(|index| format!("%d{index}")).collect::<Vec<_>>().join(", "))
}
