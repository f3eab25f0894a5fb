//! Whole kernels: their results and counters, and the faults that small edits give them.

use half::f16;
use tile_sim::{Counters, Fault, FaultKind, Launch, Memory, Region};

use crate::ptxas;
use crate::snippet::edited;

pub const SAXPY: &str = include_str!("../ptx/saxpy.ptx");
pub const MATMUL: &str = include_str!("../ptx/matmul.ptx");
const ADDRESSES: [u64; 3] = [1 << 32, 2 << 32, 3 << 32];

fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
}

/// Runs y += 2·x on x = y = 0, 1, 2 and so on.
fn saxpy(ptx: &str, n: u32) -> Result<(Vec<f32>, Counters), Fault> {
    let x: Vec<u8> = (0..n).flat_map(|i| (i as f32).to_le_bytes()).collect();
    let mut y = x.clone();
    let memory = Memory::from_iter([
        Region::read_only(ADDRESSES[0], &x).with_name("x"),
        Region::writable(ADDRESSES[1], &mut y).with_name("y"),
    ]);
    let params = [ADDRESSES[0], ADDRESSES[1], 2f32.to_bits().into(), n.into()];
    let params = params.map(u64::to_le_bytes).concat();
    let launch = Launch::new([n.div_ceil(128), 1, 1], [128, 1, 1], params);
    let counters = ptxas::parse(ptx).unwrap().launch("saxpy", &launch, &memory)?;
    Ok((floats(&y), counters))
}

/// Multiplies matrices of small integers, and asserts that the product is right.
fn matmul(ptx: &str, side: usize) -> Result<Counters, Fault> {
    let element = |salt: usize, index: usize| ((index * index + salt * index) % 13) as f32 - 6.0;
    let [a, b] = [3, 5].map(|salt| -> Vec<u8> {
        (0..side * side).flat_map(|i| f16::from_f32(element(salt, i)).to_le_bytes()).collect()
    });
    let mut c = vec![0xff; 4 * side * side];
    let memory = Memory::from_iter([
        Region::read_only(ADDRESSES[0], &a),
        Region::read_only(ADDRESSES[1], &b),
        Region::writable(ADDRESSES[2], &mut c),
    ]);
    let params = [ADDRESSES[0], ADDRESSES[1], ADDRESSES[2], side as u64];
    let tiles = side as u32 / 32;
    let mut launch =
        Launch::new([tiles, tiles, 1], [128, 1, 1], params.map(u64::to_le_bytes).concat());
    launch.shared_bytes = 8192;
    let counters = ptxas::parse(ptx).unwrap().launch("matmul", &launch, &memory)?;
    for (index, value) in floats(&c).into_iter().enumerate() {
        let (row, column) = (index / side, index % side);
        let terms = (0..side).map(|k| element(3, row * side + k) * element(5, k * side + column));
        assert_eq!(value, terms.sum::<f32>(), "row {row}, column {column}");
    }
    Ok(counters)
}

/// The source lines of both sides of a fault.
fn source_lines(fault: &Fault) -> [u32; 2] {
    [&fault.site, &fault.other].map(|site| site.as_ref().unwrap().source.as_ref().unwrap().line)
}

#[test]
fn saxpy_is_right_and_counted_by_line() {
    let (y, counters) = saxpy(SAXPY, 1000).unwrap();
    assert!(y.iter().enumerate().all(|(i, &value)| value == 3.0 * i as f32));
    assert!(counters.is_fully_coalesced(), "{counters}");
    assert_eq!((counters.blocks, counters.total.global_bytes()), (8, 12_000));
    assert_eq!(counters.total.flops, 2 * 1024);
    assert_eq!(counters.opcodes["fma.rn.f32"], 32);
    let stores = counters.lines.iter().filter(|(_, counts)| counts.global_stores.requests > 0);
    let stores: Vec<_> =
        stores.map(|(at, counts)| (at.to_string(), counts.global_stores.sectors)).collect();
    assert_eq!(stores, [("src/saxpy.rs:7".to_owned(), 125)]);
}

#[test]
fn a_dropped_mask_is_out_of_bounds_and_the_report_says_where() {
    let fault = saxpy(&edited(SAXPY, "@%inside ld.global.b32", "ld.global.b32"), 1000).unwrap_err();
    assert_eq!(
        fault.to_string(),
        "out-of-bounds access: the 4-byte read at global address 0x200000fa0 is at offset 4000 of \
         `y` (4000 bytes at 0x200000000)\n   \
         at src/saxpy.rs:5, PTX line 31 (`ld.global.b32`), block [7, 0, 0], thread [104, 0, 0]"
    );
}

#[test]
fn a_widened_load_is_misaligned_in_the_lowest_block() {
    let fault = saxpy(&edited(SAXPY, "nc.b32 %v0", "nc.v2.b32 {%v0, %v2}"), 1000).unwrap_err();
    let site = fault.site.unwrap();
    assert_eq!((fault.kind, site.block, site.thread), (FaultKind::Misaligned, [0; 3], [1, 0, 0]));
}

#[test]
fn a_store_to_an_input_is_refused() {
    let fault = saxpy(&edited(SAXPY, "[%y], %v1", "[%x], %v1"), 128).unwrap_err();
    assert_eq!(fault.kind, FaultKind::ReadOnly);
}

#[test]
fn a_dropped_load_is_traced_from_the_store_to_the_first_read() {
    let fault = saxpy(&edited(SAXPY, "@%inside ld.global.nc.b32 %v0, [%x];", ""), 128).unwrap_err();
    assert_eq!((fault.kind, source_lines(&fault)), (FaultKind::UninitializedRegister, [7, 6]));
    assert!(fault.message.contains("`%v0`"), "{fault}");
}

#[test]
fn a_non_coherent_load_of_the_output_is_a_fault() {
    let fault = saxpy(&edited(SAXPY, "ld.global.b32", "ld.global.nc.b32"), 1000).unwrap_err();
    assert_eq!((fault.kind, source_lines(&fault)), (FaultKind::NonCoherentLoad, [5, 7]));
}

#[test]
fn the_pipelined_matmul_is_right_coalesced_and_free_of_conflicts() {
    for side in [32, 64, 96] {
        let counters = matmul(MATMUL, side).unwrap();
        assert!(counters.is_fully_coalesced() && counters.is_conflict_free(), "{counters}");
        let (total, tiles) = (&counters.total, side as u64 / 32);
        assert_eq!(total.tensor_flops, 2 * (side as u64).pow(3));
        assert_eq!(total.global_loads.bytes, 4096 * tiles.pow(3));
        assert_eq!(total.global_loads.narrowest_bytes(), Some(16));
        assert_eq!(total.barriers, 2 * tiles.pow(3));
    }
}

#[test]
fn without_its_swizzle_the_matmul_has_conflicts_on_the_line_of_the_dot() {
    let plain = MATMUL.replace("bfe.u32 %swizzle, %row, 1, 2", "mov.u32 %swizzle, 0");
    let counters = matmul(&plain, 32).unwrap();
    // Four warps run four ldmatrix of four phases, each with four rows per bank.
    assert_eq!(counters.total.shared_loads.bank_conflicts, 4 * 4 * 4 * 3);
    assert!(counters.to_string().contains("src/matmul.rs:14\n  shared loads"), "{counters}");
}

#[test]
fn each_piece_of_the_pipeline_is_needed() {
    use FaultKind::{CopyInFlight, OutOfBounds, SharedRace, UninitializedShared};
    for (from, to, kind) in [
        ("wait_group 1", "wait_group 2", CopyInFlight),
        ("cp.async.wait_group 1;", "", CopyInFlight),
        ("cp.async.commit_group;\n    cp.async.wait", "cp.async.wait", CopyInFlight),
        ("bar.sync 0; // filled", "", SharedRace),
        // The first warp then reads before the others have even started their copies.
        ("bar.sync 0; // filled", "bar.warp.sync -1;", UninitializedShared),
        (
            "cp.async.wait_group 1;\n    bar.sync 0;",
            "bar.sync 0; cp.async.wait_group 1;",
            SharedRace,
        ),
        ("bar.sync 0; // drained", "", SharedRace),
        ("[%b], 16, %size", "[%b], 16", OutOfBounds),
    ] {
        let fault = matmul(&edited(MATMUL, from, to), 64).unwrap_err();
        assert_eq!(fault.kind, kind, "without `{from}`: {fault}");
    }
    let fault = matmul(&edited(MATMUL, "wait_group 1", "wait_group 2"), 64).unwrap_err();
    assert_eq!(source_lines(&fault), [14, 12]);
}
