//! Which accesses TMA can make: rectangles of a tensor whose rows are aligned.
//!
//! A tile moves as *boxes* of at most 256 rows and 128 bytes. Any width that is a multiple of 32 bytes
//! has such boxes: 96 elements of `bf16` are three boxes of 64 bytes side by side.

use super::axis::AxisInfo;
use super::span::start_of_run;
use crate::facts::{Facts, IntFacts, StrideFacts};
use crate::layout::shared::{VECTOR_BYTES, panel_bytes};
use crate::output::TensorMap;
use crate::refusal::{Refusal, require};
use tile_ir::{Access, ElemType, Kernel, Table, Value};

/// The limits of `cuTensorMapEncodeTiled`.
const MAX_MAP_RANK: usize = 5;
const MAX_BOX_ROWS: usize = 256;
/// A swizzle repeats every 8 rows, and the narrowest one is 32 bytes wide.
pub const SWIZZLE_ROWS: usize = 8;
const MIN_BOX_BYTES: usize = 32;

/// A matrix tile as boxes of a tensor map.
#[derive(Clone, Debug)]
pub struct Boxes {
    /// Its first axis runs along the tile's `row_axis`, and its second along the other one.
    pub map: TensorMap,
    pub row_axis: usize,
}

pub struct BoxFinder<'a> {
    pub kernel: &'a Kernel,
    pub facts: &'a Facts,
    pub axes: &'a Table<Value, AxisInfo>,
}

impl BoxFinder<'_> {
    pub fn of_load(&self, access: &Access) -> Result<Boxes, Refusal> {
        let boxes = self.boxes(access)?;
        let fill = self.kernel.constant(access.values[0]);
        require(fill.is_some_and(|fill| fill.bits == 0), Refusal::NonZeroFill)?;
        Ok(boxes)
    }

    /// TMA writes whole 16-byte words, and takes no negative position for a store.
    pub fn of_store(&self, access: &Access) -> Result<Boxes, Refusal> {
        let boxes = self.boxes(access)?;
        let row_end_log2 = self.extent(access, boxes.map.axes[0]).align_log2;
        require(u32::from(row_end_log2) >= self.vector_log2(access), Refusal::RaggedRowEnd)?;
        let is_forward = |&index: &Value| self.axes[index].range.lo >= 0;
        require(access.indices.iter().all(is_forward), Refusal::NegativeIndex)?;
        Ok(boxes)
    }

    fn boxes(&self, access: &Access) -> Result<Boxes, Refusal> {
        let (kernel, facts) = (self.kernel, &self.facts.tensors[access.tensor]);
        let elem = kernel.signature.tensors[access.tensor].elem;
        let shape = kernel.common_shape(&[access.indices, &[access.mask]].concat());
        require(shape.len() == 2 && elem != ElemType::Bool, Refusal::NotMatrix)?;
        let [first, second] = self.spanned_axes(access, &shape).ok_or(Refusal::Gathered)?;
        require(kernel.ty(access.mask).count() == 1, Refusal::Masked)?;
        let row_axis = usize::from(facts.strides[first] != StrideFacts::Unit);
        let (along, across) = if row_axis == 0 { (first, second) } else { (second, first) };
        require(facts.strides[along] == StrideFacts::Unit, Refusal::NoUnitStride)?;

        let is_mapped = |&axis: &usize| {
            axis != along && axis != across && facts.strides[axis] != StrideFacts::Zero
        };
        let others = (0..access.indices.len()).rev().filter(is_mapped);
        let axes: Vec<usize> = [along, across].into_iter().chain(others).collect();
        let vector_log2 = self.vector_log2(access);
        let is_aligned = |&axis: &usize| match facts.strides[axis] {
            StrideFacts::Zero => true,
            StrideFacts::Unit => false,
            stride => stride.align_log2() >= vector_log2,
        };
        let panel_bytes = panel_bytes(shape[row_axis], elem.bytes());
        let rows = shape[1 - row_axis];
        let is_regular = panel_bytes >= MIN_BOX_BYTES && rows.is_multiple_of(SWIZZLE_ROWS);
        require(is_regular, Refusal::OddTile)?;
        let rows_align = axes[1..].iter().all(is_aligned) && 1 << facts.align_log2 >= VECTOR_BYTES;
        require(rows_align, Refusal::Misaligned)?;
        let start_log2 = self.axes[access.indices[along]].along(row_axis).divisibility;
        require(start_log2 >= vector_log2, Refusal::UnalignedStart)?;
        let is_mappable = facts.mappable
            && axes.len() <= MAX_MAP_RANK
            && axes.iter().all(|&axis| self.extent(access, axis).small);
        require(is_mappable, Refusal::Unmappable)?;

        let heights = (SWIZZLE_ROWS..=MAX_BOX_ROWS).rev().step_by(SWIZZLE_ROWS);
        let mut sides = vec![1; axes.len()];
        sides[0] = panel_bytes / elem.bytes();
        sides[1] = heights.into_iter().find(|&box_rows| rows.is_multiple_of(box_rows)).unwrap_or(1);
        let map = TensorMap {
            tensor: access.tensor,
            axes,
            swizzle_bytes: panel_bytes,
            sides,
            rounds_to_tf32: false,
        };
        Ok(Boxes { map, row_axis })
    }

    /// For each axis of the tile, the one axis of the tensor whose index counts up along it.
    fn spanned_axes(&self, access: &Access, shape: &[usize]) -> Option<[usize; 2]> {
        let mut spanned = [None; 2];
        for (axis, &index) in access.indices.iter().enumerate() {
            let own = self.kernel.shape(index);
            if self.kernel.ty(index).count() == 1 {
                continue;
            }
            let along = (0..2).find(|&along| own[1 - along] == 1)?;
            let counts_up = 1 << self.axes[index].along(along).contiguity.min(30) == shape[along]
                || start_of_run(self.kernel, index, along).is_some();
            if !counts_up || spanned[along].replace(axis).is_some() {
                return None;
            }
        }
        Some([spanned[0]?, spanned[1]?])
    }

    fn vector_log2(&self, access: &Access) -> u32 {
        (VECTOR_BYTES / self.kernel.signature.tensors[access.tensor].elem.bytes()).ilog2()
    }

    fn extent(&self, access: &Access, axis: usize) -> IntFacts {
        self.facts.extent(self.kernel.signature.tensors[access.tensor].axes[axis])
    }
}
