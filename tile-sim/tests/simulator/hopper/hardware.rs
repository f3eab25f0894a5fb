//! `wgmma` against outputs that `hardware/record_wgmma.py` recorded on a GPU.

use std::io::Write;

use tile_sim::{Launch, Memory, Region};

use super::accumulators;
use crate::ptxas;
use crate::snippet::DATA;

const FRAME: &str = include_str!("../../../hardware/wgmma.ptx");
const PROBES: &str = include_str!("../../../hardware/wgmma_probes.txt");
const RECORDS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/hardware/wgmma_records.txt");

/// Each thread's digest of its accumulators, in hexadecimal.
fn simulate(probe: &str) -> String {
    let fields = ["$KEEP", "$SET", "$A", "$B", "$FORM"].into_iter().zip(probe.splitn(5, ' '));
    let ptx = fields.fold(FRAME.to_owned(), |ptx, (name, field)| ptx.replace(name, field));
    let ptx = ptx.replace("$D64", &accumulators(64)).replace("$D32", &accumulators(32));
    let mut launch = Launch::new([1; 3], [128, 1, 1], DATA.to_le_bytes());
    launch.shared_bytes = 32 << 10;
    let mut out = [0; 512];
    let memory = Memory::from_iter([Region::writable(DATA, &mut out)]);
    let result = ptxas::parse(&ptx).unwrap().launch("probe", &launch, &memory);
    result.unwrap_or_else(|fault| panic!("{probe}\n{fault}"));
    out.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn every_recorded_probe_matches() {
    let records = std::fs::read_to_string(RECORDS).unwrap_or_default();
    assert!(records.lines().next().is_none_or(|line| line == "tile-sim-wgmma-records 1"));
    let (mut skipped, mut mismatches) = (0, Vec::new());
    for probe in PROBES.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let simulated = simulate(probe);
        match records.lines().filter_map(|line| line.split_once(' ')).find(|it| it.1 == probe) {
            Some((recorded, _)) if recorded != simulated => mismatches.push(probe),
            Some(_) => {}
            None => skipped += 1,
        }
    }
    if skipped > 0 {
        // Written directly, so that the test harness does not hide it.
        let note = format!("skipped: {skipped} wgmma probes have no record from a GPU\n");
        std::io::stderr().write_all(note.as_bytes()).unwrap();
    }
    assert!(mismatches.is_empty(), "these differ from the GPU:\n{}", mismatches.join("\n"));
}
