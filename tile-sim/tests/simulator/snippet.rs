//! Runs a few lines of PTX inside a standard kernel.
//!
//! The kernel has 4096 zeroed bytes each of global memory at `%data` and of shared memory at
//! `%smem`. `%t` and `%block` are the thread's and the block's number, and `%global` and `%shared`
//! point at word `%t`. `%p<4>`, `%h<4>`, `%r<16>` and `%rd<8>` are free.

use tile_sim::{Counters, Fault, FaultKind, Launch, Memory, Region};

use crate::ptxas;

pub const DATA: u64 = 0x7000_0000_0000;

pub fn module_text(target: &str, version: &str, body: &str) -> String {
    format!(
        ".version {version}
         .target {target}
         .address_size 64
         .extern .shared .align 16 .b8 smem[];
         .visible .entry snippet(.param .b64 data) {{
         .reg .pred %p<4>; .reg .b16 %h<4>; .reg .b32 %r<16>, %t, %block, %smem, %shared;
         .reg .b64 %rd<8>, %data, %global;
         ld.param.b64 %data, [data]; mov.u32 %t, %tid.x; mov.u32 %block, %ctaid.x;
         mov.u32 %smem, smem; mad.lo.u32 %shared, %t, 4, %smem; mad.wide.u32 %global, %t, 4, %data;
         {body}
         }}"
    )
}

/// The line of [`module_text`] on which the body starts.
pub const FIRST_LINE: u32 = 10;

pub fn launch(blocks: u32, threads: u32) -> Launch {
    let mut launch = Launch::new([blocks, 1, 1], [threads, 1, 1], DATA.to_le_bytes());
    launch.shared_bytes = 4096;
    launch
}

pub fn run_in(body: &str, launch: &Launch, memory: &Memory) -> Result<Counters, Fault> {
    let module = ptxas::parse(&module_text("sm_90", "8.4", body)).unwrap();
    module.launch("snippet", launch, memory)
}

/// The words of global memory afterwards, and the counters.
pub fn run_with(body: &str, launch: &Launch) -> Result<(Vec<u32>, Counters), Fault> {
    let mut data = [0; 4096];
    let counters = run_in(body, launch, &Memory::from_iter([Region::writable(DATA, &mut data)]))?;
    Ok((data.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect(), counters))
}

/// The word of each of one block's threads afterwards.
#[track_caller]
pub fn words(threads: u32, body: &str) -> Vec<u32> {
    run_with(body, &launch(1, threads)).unwrap().0[..threads as usize].to_vec()
}

/// `text` with its first `from` replaced by `to`.
#[track_caller]
pub fn edited(text: &str, from: &str, to: &str) -> String {
    assert!(text.contains(from), "`{from}` is not in the PTX");
    text.replacen(from, to, 1)
}

/// Asserts that `good` runs cleanly in a block of two warps, and has a fault of `kind` once edited.
#[track_caller]
pub fn breaks(good: &str, from: &str, to: &str, kind: FaultKind) -> Fault {
    run_with(good, &launch(1, 64)).unwrap();
    let fault = run_with(&edited(good, from, to), &launch(1, 64)).map(drop).unwrap_err();
    assert_eq!(fault.kind, kind, "{fault}");
    fault
}
