//! `mma.sync`: which lane holds which element, and the product D = A·B + C.
//!
//! The layouts follow the PTX manual's section on matrix fragments. Lanes form eight groups of
//! four. Each register of A or B holds a run of consecutive elements along k: the lane's group picks
//! the row of A or the column of B, and its place in the group picks the run. Further registers step
//! eight rows down first, if A has sixteen, and then along k. In C and D a lane holds two
//! neighbouring columns of its group's row, and of the row eight below.
//!
//! PTX leaves the order and rounding of float sums open. Here they are summed in `f64` and rounded
//! once, to nearest; `f64` itself is a chain of fused multiply-adds.

use super::block_scale::{BlockScale, ROW_BYTES};
use super::format::{Format, Rounding};
use crate::parse::opcode::Opcode;
use crate::program::{Lanes, WARP_LANES};
use crate::types::{Class, Type};

const N: usize = 8;
const MAX_M: usize = 16;
const MAX_K: usize = 32;

const SHAPES: [(&str, (usize, usize)); 5] = [
    ("m8n8k4", (8, 4)),
    ("m8n8k16", (8, 16)),
    ("m16n8k8", (16, 8)),
    ("m16n8k16", (16, 16)),
    ("m16n8k32", (16, 32)),
];

#[derive(Clone, Copy, Debug)]
pub(crate) struct Mma {
    m: usize,
    k: usize,
    a: Type,
    b: Type,
    accumulator: Type,
    saturate: bool,
    /// With two `e2m1` in a byte, `k`, `a` and `b` describe the bytes.
    pub scale: Option<BlockScale>,
}

/// The type of the registers that hold elements of `ty`.
pub(crate) fn register_type(ty: Type) -> Type {
    if ty.bits < 32 { Type::B32 } else { ty }
}

pub(super) fn per_register(ty: Type) -> usize {
    (register_type(ty).bits / ty.bits) as usize
}

#[inline]
pub(crate) fn element(ty: Type, register: u64, index: usize) -> f64 {
    let bits = register >> (index as u32 * ty.bits);
    ty.format().map_or_else(|| ty.extend(bits) as i64 as f64, |format| format.decode(bits))
}

/// The bits of a sum in an accumulator of type `ty`.
#[inline]
pub(super) fn round_sum(ty: Type, sum: f64, saturate: bool) -> u64 {
    match ty.format() {
        Some(format) => format.encode(sum, Rounding::NearestEven),
        None if saturate => sum as i32 as u64,
        None => sum as i64 as u64,
    }
}

impl Mma {
    pub fn decode(opcode: &mut Opcode<'_>) -> Option<Mma> {
        let scale =
            if opcode.flag("block_scale") { Some(BlockScale::decode(opcode)?) } else { None };
        let is_fp4 = scale.is_some_and(|scale| scale.is_fp4);
        let (m, k) =
            opcode.choose(if is_fp4 { &[("m16n8k64", (16, ROW_BYTES))] } else { &SHAPES })?;
        let pair = |opcode: &mut Opcode<'_>| opcode.flag("e2m1").then(|| Type::from_name("u8"))?;
        let factor = |opcode: &mut Opcode<'_>| if is_fp4 { pair(opcode) } else { opcode.ty() };
        let (d, a, b, c) = (opcode.ty()?, factor(opcode)?, factor(opcode)?, opcode.ty()?);
        if !opcode.flag("sync") || !opcode.flag("aligned") || !opcode.sequence(["row", "col"]) {
            return None;
        }
        let is_byte = |ty: Type| ty.is_integer() && ty.bits == 8;
        let is_fp8 = |ty: Type| matches!(ty.class, Class::Float(_)) && ty.bits == 8;
        let integers = is_byte(a) && is_byte(b) && d.is_signed() && d.bits == 32;
        let halves = a.class == Class::Float(Format::F16) && a == b && (d == a || d == Type::F32);
        let into_f32 = |format| a.class == Class::Float(format) && a == b && d == Type::F32;
        let (sm, version) = match (m, k) {
            _ if c != d => return None,
            (16, 32) if scale.is_some() && d == Type::F32 && (is_fp4 || is_fp8(a) && is_fp8(b)) => {
                (120, (8, 7))
            }
            _ if scale.is_some() => return None,
            (8, 4) if [a, b, d] == [Type::F64; 3] => (80, (7, 0)),
            (16, 8) if [a, b, d] == [Type::F64; 3] => (90, (7, 8)),
            (8, 16) if integers => (75, (6, 5)),
            (16, 8) if halves => (75, (6, 5)),
            (16, 8) if into_f32(Format::BF16) || into_f32(Format::TF32) => (80, (7, 0)),
            (16, 16) if halves || into_f32(Format::BF16) => (80, (7, 0)),
            (16, 16 | 32) if integers => (80, (7, 0)),
            (16, 32) if is_fp8(a) && is_fp8(b) && d == Type::F32 => (89, (8, 4)),
            _ => return None,
        };
        opcode.needs(sm, version);
        Some(Mma {
            m,
            k,
            a,
            b,
            accumulator: d,
            saturate: integers && opcode.flag("satfinite"),
            scale,
        })
    }

    /// The type and number of a lane's registers of A, of B, and of C or D.
    pub fn registers(&self) -> [(Type, usize); 3] {
        [(self.a, self.m * self.k), (self.b, self.k * N), (self.accumulator, self.m * N)]
            .map(|(ty, elements)| (register_type(ty), elements / WARP_LANES / per_register(ty)))
    }

    pub fn flops(&self) -> u64 {
        let per_byte = if self.scale.is_some_and(|scale| scale.is_fp4) { 2 } else { 1 };
        (2 * self.m * N * self.k * per_byte) as u64
    }

    /// Reads A, or B transposed, from its registers.
    pub(super) fn gather(ty: Type, rows: usize, registers: &[&Lanes]) -> [[f64; MAX_K]; MAX_M] {
        let mut matrix = [[0.0; MAX_K]; MAX_M];
        let (run, bands) = (per_register(ty), rows / 8);
        for (index, register) in registers.iter().enumerate() {
            for (lane, &bits) in register.iter().enumerate() {
                let row = &mut matrix[lane / 4 + 8 * (index % bands)];
                let start = (4 * (index / bands) + lane % 4) * run;
                for (i, value) in row[start..start + run].iter_mut().enumerate() {
                    *value = element(ty, bits, i);
                }
            }
        }
        matrix
    }

    /// The registers of D. Those beyond the number that D has are zero. `scales` gives those of a row of A,
    /// which is side 0, or of a column of B.
    pub fn multiply(
        &self,
        [a, b, c]: [&[&Lanes]; 3],
        scales: impl Fn(usize, usize) -> u64,
    ) -> [Lanes; 4] {
        let (a, b) = (Mma::gather(self.a, self.m, a), Mma::gather(self.b, N, b));
        let (ty, packed) = (self.accumulator, per_register(self.accumulator));
        let mut d = [[0; WARP_LANES]; 4];
        for index in 0..self.m / 4 {
            let (register, part) = (index / packed, index % packed);
            for lane in 0..WARP_LANES {
                let (row, column) = (lane / 4 + 8 * (index / 2), 2 * (lane % 4) + index % 2);
                let terms = a[row][..self.k].iter().zip(&b[column]);
                let start = element(ty, c[register][lane], part);
                let sum = if let Some(scale) = self.scale {
                    let scales = [scales(0, row), scales(1, column)];
                    let terms =
                        terms.enumerate().map(|(k, (&a, &b))| scale.term([a, b], scales, k));
                    terms.fold(start, |sum, term| sum + term)
                } else if ty == Type::F64 {
                    terms.fold(start, |sum, (a, b)| a.mul_add(*b, sum))
                } else {
                    terms.fold(start, |sum, (a, b)| sum + a * b)
                };
                let bits = round_sum(ty, sum, self.saturate);
                d[register][lane] |= bits << (part as u32 * ty.bits);
            }
        }
        d
    }

    /// The lanes in which a register of D depends on the given lanes of the registers of A and B.
    pub fn dependents(&self, register: usize, a: &[u32], b: &[u32]) -> u32 {
        let (packed, bands) = (per_register(self.accumulator), self.m / 8);
        let in_group = |lanes: u32, group: usize| (lanes >> (4 * group)) & 0xf != 0;
        let columns = b.iter().fold(0, |all, lanes| all | lanes);
        let mut dependents = 0;
        for index in register * packed..(register + 1) * packed {
            let rows = a.iter().skip(index / 2).step_by(bands).fold(0, |all, lanes| all | lanes);
            for lane in 0..WARP_LANES {
                let depends =
                    in_group(rows, lane / 4) || in_group(columns, 2 * (lane % 4) + index % 2);
                dependents |= u32::from(depends) << lane;
            }
        }
        dependents
    }
}
