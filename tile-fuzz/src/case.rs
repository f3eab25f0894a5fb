//! One random program with its arguments and options.

use crate::Feature;
use std::fmt;
use std::ops::Range;
use tile_codegen::{Options, Target};
use tile_ir::*;

/// A launch whose results the semantics fix.
#[derive(Clone, Debug)]
pub struct Case {
    /// The program. Each instruction has a line of its own.
    pub kernel: Kernel,
    /// The number of programs on each axis.
    pub grid: [u64; 3],
    /// The value of each `Dim`.
    pub extents: Vec<i64>,
    /// The value of each scalar.
    pub scalars: Vec<Constant>,
    /// The memory of each tensor.
    pub buffers: Vec<Buffer>,
    /// How to compile it.
    pub options: Options,
    /// Among how many blocks a GPU or a simulator splits its first loop, if that can be.
    pub splits: usize,
    /// What to compile it for, where the device leaves the choice.
    pub target: Target,
    /// What the generator put in its loops, each with the number of blocks that its loop moves along.
    pub features: Vec<(Feature, usize)>,
}

/// The allocation that holds a tensor, with guard bands and gaps.
#[derive(Clone, Debug)]
pub struct Buffer {
    /// The bits of each element before the launch.
    pub bits: Vec<u64>,
    /// Elements of the allocation that `bits` leaves out. They are 0, and lie between rows that are only read.
    pub gap: Range<usize>,
    /// Where the tensor's element 0 is.
    pub offset: usize,
    /// The stride of each axis, in elements.
    pub strides: Vec<i64>,
    /// How far devices may differ in what they store there.
    pub tolerance: Tolerance,
}

impl Buffer {
    /// Where each of `bits` is in the allocation.
    pub(crate) fn positions(&self) -> impl Iterator<Item = usize> {
        (0..self.gap.start).chain(self.gap.end..self.bits.len() + self.gap.len())
    }
}

/// How two stored floats may differ. Any NaN equals any NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tolerance {
    /// Not at all.
    Exact,
    /// As accurate math may: 4 ulps and the reference's own rounding, or 1 in a small float.
    Accurate,
    /// As `Accurate`, or by as many ulps of 1/2, as `lgamma` may near its negative zeros.
    Cancelling,
    /// As fast math and approximations may on tame operands.
    Loose,
}

impl Tolerance {
    /// Whether two elements are as good as equal.
    pub fn accepts(self, a: Constant, b: Constant) -> bool {
        let (Some(x), Some(y)) = (a.as_float(), b.as_float()) else { return a == b };
        if x.is_nan() || y.is_nan() {
            return x.is_nan() == y.is_nan();
        }
        let sign = 1 << (a.elem.bits() - 1);
        let rank = |c: Constant| {
            if c.bits & sign == 0 { i128::from(c.bits) } else { -i128::from(c.bits ^ sign) }
        };
        let near = (rank(a) - rank(b)).abs() <= if a.elem.is_small_float() { 1 } else { 5 };
        match self {
            Tolerance::Exact => a == b,
            Tolerance::Accurate => near,
            Tolerance::Cancelling => {
                let epsilon = if a.elem.bits() == 64 { f64::EPSILON } else { f32::EPSILON.into() };
                near || (x - y).abs() <= 2.5 * epsilon
            }
            Tolerance::Loose => near || (x - y).abs() <= 2e-3 * x.abs().min(y.abs()).max(1.0),
        }
    }
}

/// The file of the instructions that others count on: an index without duplicates, a small integer.
pub(crate) fn pinned_file() -> FileId {
    FileId::new(0)
}

/// The file of the instructions whose effects may go, and whose results may become any other value,
/// without making the program's results unspecified.
pub(crate) fn free_file() -> FileId {
    FileId::new(1)
}

impl Case {
    /// The extents of a tensor.
    pub fn shape(&self, tensor: TensorId) -> Vec<usize> {
        let side = |axis: &Extent| match *axis {
            Extent::Dim(dim) => self.extents[dim.index()] as usize,
            Extent::Fixed(side) => side,
        };
        self.kernel.signature.tensors[tensor].axes.iter().map(side).collect()
    }
}

/// The program in the text form, with the launch in comments.
impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const SHOWN: usize = 8;
        let (signature, Options { warps, stages, schedule, .. }) =
            (&self.kernel.signature, self.options);
        writeln!(
            f,
            "// grid {:?}, {warps} warps, {stages} stages, {schedule:?}, {} splits, {}",
            self.grid, self.splits, self.target
        )?;
        for ((_, name), extent) in signature.dims.iter().zip(&self.extents) {
            writeln!(f, "// {name} = {extent}")?;
        }
        for ((_, scalar), value) in signature.scalars.iter().zip(&self.scalars) {
            writeln!(f, "// {} = {value}", scalar.name)?;
        }
        for ((id, tensor), Buffer { bits, offset, strides, .. }) in
            signature.tensors.iter().zip(&self.buffers)
        {
            let element = |&bits| Constant::from_bits(tensor.elem, bits).to_string();
            let first: Vec<_> = bits[*offset..].iter().take(SHOWN).map(element).collect();
            let (name, shape, first) = (&tensor.name, self.shape(id), first.join(", "));
            writeln!(
                f,
                "// {name}: shape {shape:?}, strides {strides:?}, from element {offset}: {first}, .."
            )?;
        }
        write!(f, "{}", self.kernel.with_locations())
    }
}
