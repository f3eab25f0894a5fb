//! A matmul and an attention kernel that are known to be right on an H100, run whole and broken.
//!
//! Each has a producer warp that feeds rings of slots by TMA, and two consumer warpgroups.

use half::bf16;
use tile_sim::{Counters, Fault, FaultKind, Launch, Memory, Region, Swizzle, TensorMap, View};

use crate::ptxas;
use crate::snippet::edited;

pub const MATMUL: &str = include_str!("../../ptx/hopper/matmul.ptx");
/// With three slots, and a watchdog in each wait.
const MATMUL_SWIZZLE32: &str = include_str!("../../ptx/hopper/matmul_swizzle32.ptx");
const ATTENTION: &str = include_str!("../../ptx/hopper/attention.ptx");
/// With the queries in registers, the 64-byte swizzle and one tile per block.
const ATTENTION_CAUSAL: &str = include_str!("../../ptx/hopper/attention_causal.ptx");

const HEAD: usize = 128;

/// Multiples of 1/4 between -1 and 1.
fn values(seed: usize, count: usize) -> Vec<f32> {
    let hash =
        |index: usize| ((index + 7919 * seed) as u64).pow(2).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (0..count).map(|index| ((hash(index) >> 40) % 9) as f32 / 4.0 - 1.0).collect()
}

fn to_bytes(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|&value| bf16::from_f32(value).to_le_bytes()).collect()
}

fn address(tensor: usize) -> u64 {
    (1 + tensor as u64) << 32
}

/// The map of a dense bf16 tensor, innermost extent first, whose box is one swizzled panel.
fn map(tensor: usize, extents: &[usize], rows: u32, swizzle: u32) -> TensorMap {
    let extents: Vec<u64> = extents.iter().map(|&extent| extent as u64).collect();
    let strides: Vec<u64> =
        (1..extents.len()).map(|axis| 2 * extents[..axis].iter().product::<u64>()).collect();
    let sides = &[swizzle / 2, rows, 1][..extents.len()];
    let swizzle = Swizzle::from_bytes(swizzle).unwrap();
    TensorMap::new(address(tensor), 2, &extents, &strides, sides, swizzle).unwrap()
}

fn launch(blocks: u32, maps: &[TensorMap], sizes: &[usize]) -> Launch {
    let mut params = Vec::new();
    maps.iter().for_each(|map| map.append_to(&mut params));
    params.extend(sizes.iter().flat_map(|&size| (size as u32).to_le_bytes()));
    let mut launch = Launch::new([blocks, 1, 1], [384, 1, 1], params);
    launch.shared_bytes = 225 * 1024;
    launch
}

fn run(
    ptx: &str,
    launch: &Launch,
    inputs: &[&[f32]],
    outputs: usize,
) -> Result<(Vec<f32>, Counters), Fault> {
    let module = ptxas::parse(ptx).unwrap();
    let inputs: Vec<_> = inputs.iter().map(|input| to_bytes(input)).collect();
    let mut out = vec![0xff; 2 * outputs];
    let mut memory: Memory =
        inputs.iter().enumerate().map(|(i, bytes)| Region::read_only(address(i), bytes)).collect();
    memory.add(Region::writable(address(inputs.len()), &mut out));
    let counters = module.launch(module.entries().next().unwrap(), launch, &memory)?;
    let out = out.as_chunks().0.iter().map(|&bits| bf16::from_le_bytes(bits).to_f32());
    Ok((out.collect(), counters))
}

/// Runs a matmul in one block, and checks its result.
fn matmul(ptx: &str, swizzle: u32, [m, n, k]: [usize; 3]) -> Result<Counters, Fault> {
    let (a, b) = (values(0, m * k), values(1, n * k));
    let maps =
        [map(0, &[k, m], 128, swizzle), map(1, &[k, n], 256, swizzle), map(2, &[n, m], 64, 128)];
    let (out, counters) = run(ptx, &launch(1, &maps, &[m, n, k]), &[&a, &b], m * n)?;
    for (index, &got) in out.iter().enumerate() {
        let sum: f32 = (0..k).map(|i| a[index / n * k + i] * b[index % n * k + i]).sum();
        assert_eq!(got, bf16::from_f32(sum).to_f32(), "element {index}");
    }
    Ok(counters)
}

/// Runs attention for one head, and checks its result.
fn attention(ptx: &str, length: usize) -> Result<Counters, Fault> {
    let causal = ptx == ATTENTION_CAUSAL;
    let (swizzle, blocks) = if causal { (64, length.div_ceil(128)) } else { (128, 1) };
    let [mut q, k, v] = [0, 1, 2].map(|seed| values(seed, length * HEAD));
    q.iter_mut().for_each(|value| *value *= 8.0);
    let mut maps = [0, 1, 2].map(|tensor| map(tensor, &[HEAD, length, 1], 128, swizzle)).to_vec();
    maps.push(map(3, &[HEAD, length, 1], 64, 128));
    let launch = launch(blocks as u32, &maps, &[1, length]);
    let (out, counters) = run(ptx, &launch, &[&q, &k, &v], length * HEAD)?;
    for (row, (query, out)) in q.chunks(HEAD).zip(out.chunks(HEAD)).enumerate() {
        let score = |key: &[f32]| query.iter().zip(key).map(|(q, k)| q * k).sum::<f32>();
        let keys = k.chunks(HEAD).take(if causal { row + 1 } else { length });
        let weights: Vec<_> = keys.map(|key| (score(key) / (HEAD as f32).sqrt()).exp()).collect();
        let total: f32 = weights.iter().sum();
        for (column, got) in out.iter().enumerate() {
            let sum: f32 = weights.iter().zip(v.chunks(HEAD)).map(|(w, v)| w * v[column]).sum();
            assert!((got - sum / total).abs() < 0.01, "({row}, {column}): {got}, {}", sum / total);
        }
    }
    Ok(counters)
}

#[test]
fn a_persistent_matmul_is_right_at_ragged_edges_and_counted() {
    let [m, n, k] = [136, 40, 136];
    let counters = matmul(MATMUL, 128, [m, n, k]).unwrap();
    assert_eq!(counters.total.tensor_flops, 2 * 256 * 256 * 192);
    assert_eq!(counters.total.global_loads.bytes, (2 * (m + 2 * n) * k) as u64);
    assert_eq!(counters.total.global_stores.bytes, (2 * m * n) as u64);
    assert!(counters.is_fully_coalesced() && counters.is_conflict_free(), "{counters}");
}

#[test]
fn a_matmul_with_narrow_panels_and_a_watchdog_is_right() {
    matmul(MATMUL_SWIZZLE32, 32, [72, 256, 200]).unwrap();
}

#[test]
fn attention_is_right() {
    attention(ATTENTION, 140).unwrap();
}

#[test]
fn causal_attention_with_queries_in_registers_is_right() {
    attention(ATTENTION_CAUSAL, 140).unwrap();
}

/// Five steps along k, so that a slot is used again.
#[track_caller]
fn matmul_breaks(from: &str, to: &str, kind: FaultKind) -> Fault {
    let fault = matmul(&edited(MATMUL, from, to), 128, [128, 256, 320]).map(drop).unwrap_err();
    assert_eq!(fault.kind, kind, "{fault}");
    fault
}

#[track_caller]
fn attention_breaks(from: &str, to: &str, kind: FaultKind) -> Fault {
    let fault = attention(&edited(ATTENTION, from, to), 140).map(drop).unwrap_err();
    assert_eq!(fault.kind, kind, "{fault}");
    fault
}

/// The first line of the matmul that contains `part`.
fn line(part: &str) -> &'static str {
    MATMUL.lines().find(|line| line.contains(part)).unwrap()
}

#[test]
fn a_consumer_must_wait_for_its_slot() {
    let fault =
        matmul_breaks(line("b64 %pred_12,"), "mov.pred %pred_12, 1;", FaultKind::CopyInFlight);
    assert!(fault.other.unwrap().opcode.starts_with("cp.async.bulk.tensor"));
}

#[test]
fn a_slot_must_not_be_released_while_a_product_reads_it() {
    let wait = "wgmma.wait_group.sync.aligned 1;";
    let fault = matmul_breaks(wait, &wait.replace('1', "2"), FaultKind::ProductInFlight);
    assert!(fault.site.unwrap().opcode.starts_with("cp.async.bulk.tensor"));
}

#[test]
fn every_warp_must_release_a_slot() {
    matmul_breaks("[%b32_16], 8;", "[%b32_16], 7;", FaultKind::ProductInFlight);
    let fault = matmul_breaks("[%b32_16], 8;", "[%b32_16], 9;", FaultKind::Deadlock);
    assert!(fault.message.contains("lacks 1 of 9 arrivals"), "{fault}");
    for waiter in ["b64 %pred_6,", "b64 %pred_12,"] {
        let number = 1 + MATMUL.lines().position(|line| line.contains(waiter)).unwrap();
        assert!(fault.message.contains(&format!("PTX line {number} ")), "{fault}");
    }
}

#[test]
fn byte_counts_must_match_the_boxes() {
    let expect = |bytes: u32, kind| matmul_breaks("], 49152;", &format!("], {bytes};"), kind);
    assert!(expect(49_168, FaultKind::Deadlock).message.contains("and 16 bytes"));
    assert!(expect(49_136, FaultKind::Mbarrier).message.contains("16 bytes more"));
    // The phase ends with the first of two boxes.
    expect(16_384, FaultKind::CopyInFlight);
}

#[test]
fn the_staged_store_needs_its_fence_its_barriers_and_its_waits() {
    matmul_breaks("fence.proxy.async.shared::cta;", "", FaultKind::MissingProxyFence);
    let (fence, barrier) = ("fence.proxy.async.shared::cta;", "bar.sync %b32_266, 128;");
    let (good, late) = (format!("{fence}\n  {barrier}"), format!("{barrier} {fence}"));
    matmul_breaks(&good, &late, FaultKind::MissingProxyFence);
    matmul_breaks("bar.sync %b32_422, 128;", "", FaultKind::CopyInFlight);
    let exit = matmul_breaks("cp.async.bulk.wait_group.read 0;", "", FaultKind::CopyInFlight);
    assert!(exit.message.contains("exits"), "{exit}");
    let lax = MATMUL.replace("wait_group.read 1", "wait_group.read 2");
    assert!(matmul_breaks(MATMUL, &lax, FaultKind::CopyInFlight).message.contains("TMA store"));
}

#[test]
fn an_overdrawn_register_pool_is_a_deadlock() {
    let fault = matmul_breaks(".u32 24;", ".u32 32;", FaultKind::Deadlock);
    assert!(fault.message.contains("for 240 registers"), "{fault}");
    matmul_breaks(".u32 240;", ".u32 160;", FaultKind::InvalidOperand);
}

#[test]
fn attention_needs_each_wait_and_its_first_turn() {
    let wait = "wgmma.wait_group.sync.aligned 1;";
    attention_breaks(wait, &wait.replace('1', "2"), FaultKind::ProductInFlight);
    let wait = "pmevent 0;\n  wgmma.wait_group.sync.aligned 0;";
    attention_breaks(wait, "", FaultKind::ProductInFlight);
    let fault = attention_breaks("bar.arrive %b32_299, 256;", "", FaultKind::Deadlock);
    assert!(fault.message.contains("barrier 3, which has 128 of 256"), "{fault}");
}

#[test]
fn a_store_writes_whole_words_past_the_last_column() {
    let (m, n, pitch, k) = (4, 11, 24, 8);
    let out_map =
        TensorMap::new(address(2), 2, &[n, m], &[2 * pitch], &[64, 64], Swizzle::Bytes128).unwrap();
    let maps = [map(0, &[k, 4], 128, 128), map(1, &[k, 11], 256, 128), out_map];
    let launch = launch(1, &maps, &[4, 11, k]);
    let ones = [1.0; 11 * 8];
    let (out, _) = run(MATMUL, &launch, &[&ones, &ones], (m * pitch) as usize).unwrap();
    for row in out.chunks(pitch as usize) {
        assert_eq!((&row[..11], &row[11..16]), (&[8.0; 11][..], &[0.0; 5][..]));
        assert!(row[16..].iter().all(|value| value.is_nan()));
    }

    let (ones, mut out) = (to_bytes(&ones), vec![0; (2 * m * pitch) as usize]);
    let memory = Memory::from_iter([
        Region::read_only(address(0), &ones),
        Region::read_only(address(1), &ones),
        Region::writable(address(2), &mut out).with_view(View::new(
            0,
            2,
            [(m, pitch as i64), (n, 1)],
        )),
    ]);
    let fault = ptxas::parse(MATMUL).unwrap().launch("gemm", &launch, &memory).unwrap_err();
    assert!(fault.message.contains("outside its view"), "{fault}");
}
