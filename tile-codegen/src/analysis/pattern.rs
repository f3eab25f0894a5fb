//! Access patterns: which axis of a global access is contiguous, and how wide a vector it allows.

use super::axis::AxisInfo;
use super::range::Range;
use super::span::Span;
use crate::facts::{Facts, StrideFacts};
use crate::layout::shared::VECTOR_BYTES;
use tile_ir::{Access, BinaryOp, ElemType, Kernel, Shape, Table, Type, Value};

/// Global memory moves in sectors of 32 bytes.
pub const SECTOR_BYTES: usize = 32;
/// In a shorter row, the single elements at its ends cost more than its vectors save.
const MIN_REALIGNED_ROW_BYTES: usize = 256;

/// How the addresses of an access run.
pub struct Pattern {
    pub shape: Shape,
    /// The tile's axes, the most contiguous first.
    pub order: Shape,
    /// Whether neighbours along the first are neighbours in memory.
    pub contiguous: bool,
    /// The most elements that one instruction can move, as a power of two.
    pub vector_log2: u32,
    /// Why that is under 16 bytes.
    pub limit: Option<String>,
    /// How it runs, if its rows are misaligned and long enough to be worth realigning.
    pub misaligned: Option<Span>,
    /// As `vector_log2`, once it is peeled or realigned in registers.
    pub realigned_log2: u32,
    pub elem_bytes: usize,
}

impl Pattern {
    /// Of a tile whose aligned rows run along an axis.
    pub fn of_rows(ty: &Type, axis: usize) -> Pattern {
        let elem_bytes = ty.elem.bytes();
        let others = (0..ty.shape.len()).rev().filter(|&other| other != axis);
        let vector_log2 = (VECTOR_BYTES / elem_bytes).ilog2().min(ty.shape[axis].trailing_zeros());
        Pattern {
            shape: ty.shape.clone(),
            order: [axis].into_iter().chain(others).collect(),
            contiguous: true,
            vector_log2,
            limit: None,
            misaligned: None,
            realigned_log2: vector_log2,
            elem_bytes,
        }
    }

    /// Of an access to a run of whole records. A thread that holds enough of them moves whole vectors.
    pub fn of_records(
        kernel: &Kernel,
        facts: &Facts,
        axes: &Table<Value, AxisInfo>,
        access: &Access,
    ) -> Option<Pattern> {
        let tensor = &facts.tensors[access.tensor];
        let (outer, len) = tensor.strides.iter().enumerate().find_map(|(axis, stride)| {
            if let StrideFacts::Record(len) = stride { Some((axis, *len)) } else { None }
        })?;
        let record = kernel.common_shape(&access.indices[outer + 1..]);
        let shape = kernel.common_shape(&[access.indices, &[access.mask]].concat());
        let elem_bytes = kernel.signature.tensors[access.tensor].elem.bytes();
        let elements_log2 = (VECTOR_BYTES / elem_bytes).ilog2();
        let vector_log2 = elements_log2.saturating_sub(len.trailing_zeros());
        let run = |axis: usize| axes[access.indices[outer]].along(axis).aligned_run();
        let along = (0..shape.len()).find(|&axis| run(axis) >= vector_log2.max(1))?;
        let is_aligned = u32::from(tensor.align_log2) >= VECTOR_BYTES.ilog2()
            && tensor.unaligned_axes(elements_log2).all(|axis| axis >= outer);
        let mut pattern = Pattern::of_rows(&Type::new(ElemType::U8, &shape), along);
        pattern.order[1..].sort_by_key(|&axis| record.get(axis).is_some_and(|&side| side > 1));
        (is_aligned && record.iter().product::<usize>() == len.into()).then_some(Pattern {
            vector_log2,
            realigned_log2: vector_log2,
            elem_bytes,
            ..pattern
        })
    }

    /// As the addresses are, before any realignment.
    pub fn of(
        kernel: &Kernel,
        facts: &Facts,
        axes: &Table<Value, AxisInfo>,
        access: &Access,
    ) -> Pattern {
        let (tensor, shape) = (
            &facts.tensors[access.tensor],
            kernel.common_shape(&[access.indices, &[access.mask]].concat()),
        );
        let elem_bytes = kernel.signature.tensors[access.tensor].elem.bytes();
        let mut offset = AxisInfo::constant(0);
        let mut unit_indices = Vec::new();
        for (&index, stride) in access.indices.iter().zip(tensor.strides) {
            let term = match stride {
                StrideFacts::Zero => continue,
                StrideFacts::Unit => {
                    unit_indices.push(index);
                    axes[index].clone()
                }
                _ => AxisInfo::binary(
                    BinaryOp::Mul,
                    &axes[index],
                    &AxisInfo::uniform(Range::I64, stride.align_log2()),
                ),
            };
            offset = AxisInfo::binary(BinaryOp::Add, &offset, &term);
        }
        let unit_shape = kernel.common_shape(&unit_indices);
        let varies = |axis: usize| unit_shape.get(axis).is_some_and(|&side| side > 1);
        let mut order: Shape = (0..shape.len()).collect();
        order.sort_by_key(|&axis| {
            std::cmp::Reverse((offset.along(axis).contiguity, varies(axis), shape[axis] > 1, axis))
        });

        let along = order.first().map_or(Default::default(), |&axis| offset.along(axis));
        let elem_log2 = elem_bytes.ilog2();
        let base_log2 = u32::from(tensor.align_log2).saturating_sub(elem_log2);
        let bytes = |log2: u32| elem_bytes << log2.min(4);
        let bounds = [
            (VECTOR_BYTES.ilog2() - elem_log2, None),
            (
                along.contiguity,
                Some(match along.contiguity {
                    0 => "no axis is known to be contiguous".into(),
                    log2 => format!("only runs of {} elements are contiguous", 1u64 << log2),
                }),
            ),
            (
                base_log2,
                Some(format!("the view starts at a multiple of only {} bytes", bytes(base_log2))),
            ),
            (
                along.divisibility,
                Some(format!(
                    "a stride or an offset is a multiple of only {} bytes",
                    bytes(along.divisibility)
                )),
            ),
        ];
        let (vector_log2, limit) =
            bounds.into_iter().min_by_key(|bound| bound.0).unwrap_or_default();
        let is_long = |&&axis: &&usize| {
            let row_bytes = shape[axis] * elem_bytes;
            row_bytes >= MIN_REALIGNED_ROW_BYTES && row_bytes.is_multiple_of(2 * SECTOR_BYTES)
        };
        let is_bool = kernel.signature.tensors[access.tensor].elem == ElemType::Bool;
        let misaligned = order.first().filter(is_long).filter(|_| limit.is_some() && !is_bool);
        let misaligned = misaligned.and_then(|&axis| Span::of(kernel, facts, access, axis));
        let (contiguous, realigned_log2) = (along.contiguity > 0, vector_log2);
        Pattern {
            shape,
            order,
            contiguous,
            vector_log2,
            limit,
            misaligned,
            realigned_log2,
            elem_bytes,
        }
    }
}
