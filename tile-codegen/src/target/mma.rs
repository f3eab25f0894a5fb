//! Which `mma.sync` instruction a `Dot` takes, if any.

use super::{FP8_MMA_PTX, Machine};
use crate::layout::Bit;
use crate::path::Path;
use tile_ir::{ElemType, Inst, Kernel, Op, Precision, Type};

/// Every shape that we use has 16 rows and 8 columns.
pub const ROWS_LOG2: u32 = 4;
pub const COLUMNS_LOG2: u32 = 3;

/// An `mma.sync` instruction. The fragments are those of the PTX manual's "Matrix fragments for
/// mma.m16n8k*": four neighbouring lanes hold four words along K, and the eight groups hold eight
/// rows of A or columns of B. A tile too small for a fragment gives it duplicates.
#[derive(Clone, Copy, Debug)]
pub struct Mma {
    /// The left operand's type. The right one's is as wide.
    pub elem: ElemType,
    pub right_elem: ElemType,
    /// The elements along K of one instruction.
    pub depth: usize,
    pub scale: Option<BlockScale>,
    pub path: Path,
}

/// The formats of sm_120's block-scaled instructions. Their operands lie in registers as any other bytes do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BlockScale {
    Mxfp8,
    Mxfp4,
    Nvfp4,
}

impl BlockScale {
    /// The bytes along K of one instruction.
    const DEPTH: usize = 32;

    /// The format of an operand with this many bytes along K, if it has one.
    pub fn of(elem: ElemType, depth: usize, scales: &Type) -> Option<BlockScale> {
        let format = match (elem, scales.elem) {
            (ElemType::U8, ElemType::U8) => BlockScale::Mxfp4,
            (ElemType::U8, _) => BlockScale::Nvfp4,
            _ => BlockScale::Mxfp8,
        };
        let is_whole = depth >= Self::DEPTH && depth.is_power_of_two();
        (is_whole && scales.shape[1] == depth / Self::DEPTH * format.per_step()).then_some(format)
    }

    /// The scales of one row in one instruction.
    pub fn per_step(self) -> usize {
        match self {
            BlockScale::Mxfp8 => 1,
            BlockScale::Mxfp4 => 2,
            BlockScale::Nvfp4 => 4,
        }
    }
}

impl Mma {
    pub fn of(kernel: &Kernel, dot: &Inst, machine: Machine) -> Option<Mma> {
        let (elem, target) = (kernel.elem(dot.args[0]), machine.target);
        // `wgmma` took fp8 before `mma.sync` did.
        let has_fp8 = target.has_fp8()
            && (machine.max_ptx_version >= FP8_MMA_PTX || machine.fits_wgmma(kernel, dot));
        let total = *kernel.shape(dot.args[0]).last()?;
        let scale = dot.args.get(3).and_then(|&it| BlockScale::of(elem, total, kernel.ty(it)));
        let (depth, path) = match (elem, &dot.op) {
            _ if scale.is_some() => (BlockScale::DEPTH, Path::DotScaled),
            (ElemType::F16, _) if !target.has_ampere() => (8, Path::DotHalfTuring),
            _ if !target.has_ampere() => return None,
            (ElemType::F16 | ElemType::BF16, _) => (16, Path::DotHalf),
            (ElemType::I8 | ElemType::U8, _) => (32, Path::DotInt8),
            (ElemType::F64, _) if target.has_fast_f64() => (8, Path::DotF64),
            (_, Op::Dot(Precision::Tf32)) => (8, Path::DotTf32),
            (_, Op::Dot(Precision::FastSum)) if has_fp8 => (32, Path::DotFp8),
            _ => return None,
        };
        let mma = Mma { elem, right_elem: kernel.elem(dot.args[1]), depth, scale, path };
        total.is_multiple_of(depth).then_some(mma)
    }

    /// The bits that tell an operand's registers apart, in the instruction's order. Only the left
    /// operand has an axis of rows.
    pub fn register_bits(self, rows: Option<usize>, summed: usize) -> Vec<Bit> {
        let far = Bit::new(summed, self.run().ilog2() + 2);
        rows.map(|axis| Bit::new(axis, ROWS_LOG2 - 1)).into_iter().chain([far]).collect()
    }

    /// The elements in one register.
    pub fn word(self) -> usize {
        (4 / self.elem.bytes()).max(1)
    }

    /// The neighbours along K that one lane holds. Any order along K gives the same sum, so a lane takes
    /// two `f64`, which are one vector, although the manual's figure has them four apart.
    pub fn run(self) -> usize {
        if self.elem == ElemType::F64 { 2 } else { self.word() }
    }

    /// Where along K each of a lane's registers for one row starts, from the lane's first.
    pub fn register_starts(self) -> impl Iterator<Item = usize> + Clone {
        let runs = (0..self.depth).step_by(4 * self.run());
        runs.flat_map(move |start| (start..start + self.run()).step_by(self.word()))
    }
}
