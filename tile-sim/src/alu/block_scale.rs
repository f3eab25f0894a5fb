//! The scales of sm_120's block-scaled `mma.sync`, from the PTX manual's section on block scaling.
//!
//! Each row of A and each column of B has one, two or four scales, for equal parts of k. They are the low bytes
//! of one register, in a lane of the group that holds that row or column. Selectors could name other bytes and
//! lanes, but nothing has confirmed their layout, so only `{0, 0}` is taken.

use super::format::Format;
use crate::parse::opcode::Opcode;

/// The bytes along k of one row of an operand.
pub(crate) const ROW_BYTES: usize = 32;

#[derive(Clone, Copy, Debug)]
pub(crate) struct BlockScale {
    /// The scales of one row.
    count: usize,
    /// Whether a byte holds two `e2m1`.
    pub is_fp4: bool,
    /// Whether a scale is `ue8m0`, and not `ue4m3`.
    is_power: bool,
}

/// The lane with the scales of a row of A, or of a column of B.
pub(crate) fn scale_lane(row: usize) -> usize {
    4 * (row % 8) + row / 8
}

impl BlockScale {
    /// Takes the modifiers that only a block-scaled instruction has.
    pub fn decode(opcode: &mut Opcode<'_>) -> Option<BlockScale> {
        let kind = opcode.one_of(&["kind::mxf8f6f4", "kind::mxf4", "kind::mxf4nvf4"])?;
        let counts = [("scale_vec::1X", 1), ("scale_vec::2X", 2), ("scale_vec::4X", 4)];
        let count = opcode.choose(&counts)?;
        let is_power = opcode.choose(&[("ue8m0", true), ("ue4m3", false)])?;
        let exists = matches!(
            (kind, count, is_power),
            ("kind::mxf8f6f4", 1, true)
                | ("kind::mxf4" | "kind::mxf4nvf4", 2, true)
                | ("kind::mxf4nvf4", 4, false)
        );
        exists.then_some(BlockScale { count, is_fp4: count > 1, is_power })
    }

    /// The scale of a row's byte `k`, from a register whose low bytes are the row's scales.
    fn scale(self, scales: u64, k: usize) -> f64 {
        let byte = scales >> (8 * (k * self.count / ROW_BYTES)) & 0xFF;
        match (self.is_power, byte) {
            (true, 255) => f64::NAN,
            (true, _) => 2f64.powi(byte as i32 - 127),
            // The manual wants the top bit clear, and gives it no meaning.
            (false, 0x80..) => f64::NAN,
            (false, _) => Format::E4M3.decode(byte),
        }
    }

    /// What byte `k` adds to a sum. `elements` are numbers, or the bytes themselves if those hold two.
    pub fn term(self, elements: [f64; 2], scales: [u64; 2], k: usize) -> f64 {
        let [a, b] = elements;
        let product = match self.is_fp4 {
            true => [0, 4].map(|by| e2m1(a as u8 >> by) * e2m1(b as u8 >> by)).iter().sum(),
            false => a * b,
        };
        product * self.scale(scales[0], k) * self.scale(scales[1], k)
    }
}

fn e2m1(code: u8) -> f64 {
    let (exponent, half) = (i32::from(code >> 1 & 3), f64::from(code & 1) / 2.0);
    let size = if exponent == 0 { half } else { (1.0 + half) * 2f64.powi(exponent - 1) };
    if code & 8 == 0 { size } else { -size }
}
