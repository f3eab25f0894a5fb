//! sm_120's block-scaled products. No such card was tried, so Triton's code stands witness for the layouts.

use tile_sim::{Launch, Memory, Region};

use crate::ptxas;
use crate::snippet::edited;

const MXFP8: &str = include_str!("../ptx/triton/mxfp8.ptx");
const MXFP4: &str = include_str!("../ptx/triton/mxfp4.ptx");
const NVFP4: &str = include_str!("../ptx/triton/nvfp4.ptx");

/// Some bytes, and the numbers that each stands for.
type Codes<'a> = &'a [(u8, &'a [f32])];

const E4M3: Codes =
    &[(0x38, &[1.0]), (0x44, &[3.0]), (0x30, &[0.5]), (0x00, &[0.0]), (0x3C, &[1.5])];
const E8M0: Codes = &[(127, &[1.0]), (126, &[0.5]), (129, &[4.0])];
const E2M1: Codes =
    &[(0x10, &[0.0, 0.5]), (0xB2, &[1.0, -1.5]), (0x5C, &[-2.0, 3.0]), (0x76, &[4.0, 6.0])];

/// Bytes in no regular order, and their numbers.
fn drawn(codes: Codes, count: usize, salt: usize) -> (Vec<u8>, Vec<f32>) {
    let picks = (0..count).map(|at| codes[(at + salt).pow(3) % 1009 % codes.len()]);
    (picks.clone().map(|it| it.0).collect(), picks.flat_map(|it| it.1).copied().collect())
}

/// The kernel multiplies 32 rows by 16 columns, each of 64 bytes.
fn check(ptx: &str, numbers: Codes, scales: Codes, blocks: usize) {
    let [a, b] = [(32, 1), (16, 2)].map(|(rows, salt)| drawn(numbers, rows * 64, 50 * salt));
    let [sa, sb] = [(32, 3), (16, 4)].map(|(rows, salt)| drawn(scales, rows * blocks, 50 * salt));
    let (mut c, addresses) =
        (vec![0xff; 4 * 32 * 16], [1, 2, 3, 4, 5, 0, 0].map(|at: u64| at << 32));
    let inputs = [&a.0, &b.0, &sa.0, &sb.0].into_iter().zip(addresses);
    let inputs = inputs.map(|(bytes, address)| Region::read_only(address, bytes));
    let memory = Memory::from_iter(inputs.chain([Region::writable(addresses[4], &mut c)]));
    let mut launch = Launch::new([1; 3], [64, 1, 1], addresses.map(u64::to_le_bytes).concat());
    launch.shared_bytes = 3072;
    let counters = ptxas::parse(ptx).unwrap().launch("product", &launch, &memory).unwrap();

    let depth = a.1.len() / 32;
    assert_eq!(counters.total.tensor_flops, 2 * 32 * 16 * depth as u64);
    for (index, bytes) in c.as_chunks().0.iter().enumerate() {
        let terms = (0..depth).map(|k| {
            let [i, j] = [index / 16, index % 16].map(|row| row * depth + k);
            a.1[i] * sa.1[i * blocks / depth] * b.1[j] * sb.1[j * blocks / depth]
        });
        assert_eq!(f32::from_le_bytes(*bytes), terms.sum::<f32>(), "element {index}");
    }
}

#[test]
fn tritons_products_are_right() {
    check(MXFP8, E4M3, E8M0, 2);
    check(MXFP4, E2M1, E8M0, 4);
    check(NVFP4, E2M1, E4M3, 8);
}

#[test]
fn other_targets_and_formats_are_refused() {
    for (from, to, message) in [
        ("sm_120a", "sm_120", "needs sm_120a"),
        ("scale_vec::2X", "scale_vec::1X", "unsupported instruction"),
    ] {
        let error = ptxas::parse(&edited(MXFP4, from, to)).unwrap_err();
        assert!(error.message.contains(message), "{error}");
    }
}
