//! The simulator against outputs that `hardware/record.py` recorded on a GPU.

use std::collections::HashMap;

use half::{bf16, f16};
use tile_sim::{Launch, Memory, Region};

use crate::ptxas;

const FRAME: &str = include_str!("../../hardware/probe.ptx");
const RECORDS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/hardware/records.txt");
const INPUT_BYTES: usize = 40;
const OUTPUT_BYTES: usize = 16;

/// How far a float may be from the GPU's. Any NaN matches any other.
#[derive(Clone, Copy, Debug)]
enum Tolerance {
    Exact,
    /// Either within this many representable values, or within this distance.
    Within {
        ulps: u64,
        absolute: f64,
    },
}

/// PTX fixes the bits of every probe that is not listed here.
fn tolerance(inputs: &str, result: &str, ptx: &str) -> Tolerance {
    let within = |ulps, absolute| Tolerance::Within { ulps, absolute };
    let opcode = ptx.split(' ').next().unwrap();
    let is_approximate = opcode.contains(".approx") || opcode.contains(".full");
    match (opcode.split('.').next().unwrap(), result) {
        // The sums reach 16, where an ulp is 2^-19; tensor cores truncate each term to that.
        ("mma", "f32") if inputs.ends_with("normal") => within(0, 2f64.powi(-18)),
        _ if !is_approximate => Tolerance::Exact,
        ("sin" | "cos", _) => within(0, 2f64.powf(-20.5)),
        ("lg2", _) => within(2, 2f64.powi(-22)),
        // A relative error of 2^-11.
        ("tanh", "f32") => within(1 << 13, 0.0),
        // These compute only the upper word.
        (_, "f64") if opcode.contains(".ftz") => within(2 << 32, 0.0),
        (_, "f32" | "f64") => within(2, 0.0),
        _ => within(1, 0.0),
    }
}

type Decoder = fn(u64) -> f64;

/// The size of one value of a result type, and how to read it if it is a float.
fn element(result: &str) -> (usize, Option<Decoder>) {
    match result.trim_end_matches("x2") {
        "f16" => (2, Some(|bits| f16::from_bits(bits as u16).into())),
        "bf16" => (2, Some(|bits| bf16::from_bits(bits as u16).into())),
        "f32" | "tf32" => (4, Some(|bits| f32::from_bits(bits as u32).into())),
        "f64" => (8, Some(f64::from_bits)),
        _ => (4, None),
    }
}

fn agree(result: &str, tolerance: Tolerance, simulated: u64, recorded: u64) -> bool {
    let Some(value) = element(result).1 else { return simulated == recorded };
    let (a, b) = (value(simulated), value(recorded));
    match tolerance {
        _ if a.is_nan() || b.is_nan() => a.is_nan() && b.is_nan(),
        Tolerance::Exact => simulated == recorded,
        Tolerance::Within { ulps, absolute } => {
            simulated.abs_diff(recorded) <= ulps || (absolute > 0.0 && (a - b).abs() <= absolute)
        }
    }
}

/// Splits hexadecimal text into one row of `bytes` for each thread.
fn rows(hex: &str, bytes: &str) -> Vec<Vec<u8>> {
    let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
    let all: Vec<u8> = (0..hex.len()).step_by(2).map(byte).collect();
    all.chunks(bytes.parse().unwrap()).map(<[u8]>::to_vec).collect()
}

fn number(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| (value << 8) | u64::from(byte))
}

/// Runs a probe with one row of input per thread, and returns 16 bytes per thread.
pub fn simulate(ptx: &str, rows: &[Vec<u8>]) -> Vec<u8> {
    let module = ptxas::parse(&FRAME.replace("// PROBE", ptx)).unwrap();
    let mut inputs = vec![0; INPUT_BYTES * rows.len()];
    for (input, row) in inputs.chunks_mut(INPUT_BYTES).zip(rows) {
        input[..row.len()].copy_from_slice(row);
    }
    let mut outputs = vec![0; OUTPUT_BYTES * rows.len()];
    let addresses = [1 << 32, 2 << 32];
    let memory = Memory::from_iter([
        Region::read_only(addresses[0], &inputs),
        Region::writable(addresses[1], &mut outputs),
    ]);
    let params = addresses.map(u64::to_le_bytes).concat();
    let mut launch = Launch::new([rows.len() as u32 / 32, 1, 1], [32, 1, 1], params);
    launch.shared_bytes = 512;
    module.launch("probe", &launch, &memory).unwrap_or_else(|fault| panic!("{ptx}\n{fault}"));
    outputs
}

#[test]
fn every_probe_matches_its_record() {
    let records = std::fs::read_to_string(RECORDS).expect(RECORDS);
    let mut lines = records.lines();
    assert_eq!(lines.next(), Some("tile-sim-records 1"));
    let (mut sets, mut probes, mut mismatches) = (HashMap::new(), 0, Vec::new());
    for line in lines {
        match line.splitn(6, ' ').collect::<Vec<_>>()[..] {
            ["device", ..] => {}
            ["inputs", name, bytes, hex] => drop(sets.insert(name, rows(hex, bytes))),
            ["probe", inputs, result, bytes, hex, ptx] => {
                probes += 1;
                let (tolerance, size) = (tolerance(inputs, result, ptx), element(result).0);
                let outputs = simulate(ptx, &sets[inputs]);
                let mut differences = Vec::new();
                for (thread, recorded) in rows(hex, bytes).iter().enumerate() {
                    let simulated = outputs[OUTPUT_BYTES * thread..].chunks(size).map(number);
                    for (a, b) in simulated.zip(recorded.chunks(size).map(number)) {
                        if !agree(result, tolerance, a, b) {
                            let input = &sets[inputs][thread];
                            let input = number(&input[..input.len().min(8)]);
                            differences.push(format!("from {input:#x}: {a:#x}, GPU {b:#x}"));
                        }
                    }
                }
                if !differences.is_empty() {
                    let (count, first) =
                        (differences.len(), &differences[..differences.len().min(4)]);
                    mismatches.push(format!("{ptx}\n  {count} differ: {first:?}"));
                }
            }
            _ => panic!("unknown record: {line}"),
        }
    }
    assert!(probes > 200, "only {probes} probes are recorded");
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
}
