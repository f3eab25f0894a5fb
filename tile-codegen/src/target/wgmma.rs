//! When a `Dot` runs on Hopper's `wgmma`.

use super::{MIXED_INT_WGMMA_PTX, Machine, Mma, Schedule};
use tile_ir::{ElemType, Inst, Kernel, Op, RegionId};

/// A warpgroup has 128 threads.
pub const WARPGROUP_BITS: usize = 7;
/// An instruction has 64 rows, and at most 256 columns.
pub const ROWS: usize = 64;
pub const MAX_COLUMNS: usize = 256;
/// A narrower operand would need the form without a swizzle.
const MIN_COLUMNS: usize = 16;
/// With more accumulators than this in a thread, one more warpgroup is faster than the spills.
pub const MAX_ACCUMULATORS: usize = 128;

impl Machine {
    /// The operand type and depth, which are those of `mma.sync`, if this dot uses `wgmma`.
    pub fn wgmma(self, kernel: &Kernel, dot: &Inst) -> Option<Mma> {
        self.fits_wgmma(kernel, dot).then(|| Mma::of(kernel, dot, self))?
    }

    /// Whether this is a dot whose shape and schedule allow `wgmma`.
    pub(super) fn fits_wgmma(self, kernel: &Kernel, dot: &Inst) -> bool {
        let Op::Dot(_) = dot.op else { return false };
        let [rows, columns] = kernel.shape(dot.results[0])[..] else { return false };
        self.has_wgmma_for(kernel, dot, rows, columns)
    }

    /// Whether this is a dot whose transpose would use `wgmma`.
    pub fn takes_transposed(self, kernel: &Kernel, dot: &Inst) -> bool {
        let Op::Dot(_) = dot.op else { return false };
        let [columns, rows] = kernel.shape(dot.results[0])[..] else { return false };
        self.has_wgmma_for(kernel, dot, rows, columns) && Mma::of(kernel, dot, self).is_some()
    }

    fn has_wgmma_for(self, kernel: &Kernel, dot: &Inst, rows: usize, columns: usize) -> bool {
        let [left, right] = [0, 1].map(|at| kernel.elem(dot.args[at]));
        left != ElemType::F64
            && (left == right || left.is_float() || self.max_ptx_version >= MIXED_INT_WGMMA_PTX)
            && rows.is_multiple_of(ROWS)
            && columns.is_multiple_of(MIN_COLUMNS)
            && self.thread_bits >= WARPGROUP_BITS
            && self.schedule >= Schedule::Warpgroups
            && self.target.has_wgmma()
    }

    /// Whether one warpgroup would not hold the accumulators of a loop that two could divide.
    pub(super) fn needs_second_warpgroup(self, kernel: &Kernel) -> bool {
        let mut needed = false;
        kernel.walk(Kernel::BODY, &mut |_, inst| {
            if matches!(inst.op, Op::For | Op::While) && self.thread_bits == WARPGROUP_BITS {
                let divisible = |dot: &Inst| {
                    let ty = kernel.ty(dot.results[0]);
                    if ty.shape[0].is_multiple_of(2 * ROWS) { ty.count() } else { 0 }
                };
                let accumulators = self.sum_over_wgmma(kernel, inst.regions[0], &divisible);
                needed |= accumulators >> WARPGROUP_BITS > MAX_ACCUMULATORS;
            }
        });
        needed
    }

    /// Adds up a measure of the dots on `wgmma` in a loop's body. Of a branch, the greater arm counts.
    pub fn sum_over_wgmma(
        self,
        kernel: &Kernel,
        body: RegionId,
        measure: &dyn Fn(&Inst) -> usize,
    ) -> usize {
        let of_inst = |inst: &Inst| match inst.op {
            Op::If => {
                let arms = inst.regions.iter();
                arms.map(|&arm| self.sum_over_wgmma(kernel, arm, measure)).max().unwrap_or(0)
            }
            _ => self.wgmma(kernel, inst).map_or(0, |_| measure(inst)),
        };
        kernel.regions[body].insts.iter().map(|&id| of_inst(&kernel.insts[id])).sum()
    }
}
