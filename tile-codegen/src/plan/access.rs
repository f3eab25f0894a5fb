//! Coalescing: which layouts serve the pattern of a global access well.

use super::Plan;
use super::dot::accumulator_lanes;
use crate::analysis::pattern::{Pattern, SECTOR_BYTES};
use crate::analysis::span::Span;
use crate::analysis::usage::Evaluation;
use crate::layout::shared::{BANK_ROW_BYTES, VECTOR_BYTES};
use crate::layout::{Bit, LANE_BITS, Layout, Owners};
use crate::sched::Buffer;
use tile_ir::{Access, ElemType, Inst, Op, ScheduledOp, Shape, StageBuffer, Value};

/// A load that reads the aligned pieces around each of its vectors, and shifts them into place.
#[derive(Clone, Copy)]
pub struct Realignment {
    /// The axis of the tile, and that of the tensor.
    pub axis: usize,
    pub unit: usize,
    /// The elements in a vector, and in a piece.
    pub len: usize,
    pub piece_len: usize,
}

/// What the accesses of one shape and contiguous axis allow, so that they can share a layout.
#[derive(Clone, Copy)]
pub(super) struct Vectors {
    longest_log2: u32,
    /// Longer vectors would leave gaps between lanes in the access with the widest type.
    gapless_log2: u32,
}

impl Plan<'_> {
    pub fn access_shape(&self, access: &Access) -> Shape {
        self.kernel.common_shape(&[access.indices, &[access.mask]].concat())
    }

    pub fn pattern(&self, access: &Access) -> Pattern {
        let peeled = self.peeling.of(access);
        let records = || Pattern::of_records(self.kernel, self.facts, &self.axes, access);
        if let Some(pattern) = peeled.is_none().then(records).flatten() {
            return pattern;
        }
        let straight = peeled.map_or(*access, |peeled| peeled.straight(access));
        let mut pattern = Pattern::of(self.kernel, self.facts, &self.axes, &straight);
        if self.stencils[access.tensor] {
            pattern.misaligned = None;
        }
        if let Some(peeled) = peeled {
            pattern.order.sort_by_key(|&axis| axis != peeled.axis);
            (pattern.contiguous, pattern.misaligned) = (true, None);
            pattern.realigned_log2 = peeled.vector_log2;
        } else if pattern.misaligned.is_some()
            && !self.kernel.signature.tensors[access.tensor].mutable
        {
            pattern.realigned_log2 = (VECTOR_BYTES / pattern.elem_bytes).ilog2();
        }
        pattern
    }

    /// That of a global access, or of the reading of a stage's buffer.
    pub(super) fn pattern_of(&self, inst: &Inst) -> Option<Pattern> {
        if let Op::Scheduled(ScheduledOp::View { buffer, .. }) = inst.op {
            let buffer = Buffer::at(self.pipelines, buffer);
            return Some(Pattern::of_rows(&buffer.ty, buffer.row_axis));
        }
        self.kernel.access(inst).map(|access| self.pattern(&access))
    }

    /// Whether the indices and the mask can be computed in any layout, by any thread alone.
    pub fn has_free_subscripts(&self, access: &Access) -> bool {
        let is_free = |&value: &Value| {
            self.kernel.ty(value).is_scalar()
                || self.usage.evaluation[value] == Evaluation::Rematerializable
        };
        access.indices.iter().chain([&access.mask]).all(is_free)
    }

    /// Whether a load goes with peeled rows, and serves many of them, as a norm's weights do.
    pub fn is_shared_line(&self, access: &Access) -> bool {
        self.peeling.of(access).is_some_and(|peeled| peeled.is_shared_line)
    }

    /// How a load is realigned in registers, if it is.
    pub fn realignment(&self, access: &Access, layout: &Layout) -> Option<Realignment> {
        let tensor =
            Some(&self.kernel.signature.tensors[access.tensor]).filter(|it| !it.mutable)?;
        let pattern = self.pattern(access);
        let (axis, unit) = match self.peeling.of(access) {
            Some(peeled) => (!peeled.aligned).then_some((peeled.axis, peeled.unit))?,
            None => pattern.misaligned.map(|span| (span.axis, span.unit))?,
        };
        let held = layout.vector_log2(&pattern.shape, axis).min(pattern.realigned_log2);
        let pays = held > pattern.vector_log2 && tensor.elem.bytes() << held >= 8;
        let len = 1 << held;
        // The L1 cache holds a shared line. Half a vector balances its accesses against selects.
        let piece_len = match (self.is_shared_line(access), tensor.elem.bytes()) {
            (false, _) => len,
            (true, 4..) => 1,
            (true, _) => len / 2,
        };
        (pays && piece_len > 1 && tensor.elem != ElemType::Bool).then_some(Realignment {
            axis,
            unit,
            len,
            piece_len,
        })
    }

    /// How a store runs, if it goes from this layout through shared memory to be realigned.
    pub fn staged_span(&self, inst: &Inst, layout: &Layout) -> Option<Span> {
        let access = self.kernel.access(inst).filter(|_| matches!(inst.op, Op::Store(_)))?;
        let pattern = self.pattern(&access);
        let indirect = !self.is_direct(inst, &pattern, layout) && self.has_free_subscripts(&access);
        let mask_side = |span: &Span| self.kernel.shape(access.mask).get(span.axis).copied();
        pattern.misaligned.filter(|span| indirect && mask_side(span).unwrap_or(1) == 1)
    }

    pub(super) fn record_vectors(&mut self, inst: &Inst) {
        let Some(pattern) = self.pattern_of(inst) else { return };
        // An atomic has no cache to close the gaps between its lanes, and most move one element.
        let bytes = match inst.op {
            Op::Atomic { op, tensor, .. }
                if inst.results.iter().all(|&old| self.usage.users[old].is_empty()) =>
            {
                self.machine.red_bytes(op, self.kernel.signature.tensors[tensor].elem)
            }
            Op::Atomic { .. } | Op::AsyncCopy { .. } => return,
            _ => VECTOR_BYTES,
        };
        if pattern.realigned_log2 > 0 {
            let own = Vectors {
                longest_log2: pattern.realigned_log2,
                gapless_log2: (bytes / pattern.elem_bytes).ilog2(),
            };
            let all = self.vectors.entry((pattern.shape, pattern.order[0])).or_insert(own);
            all.longest_log2 = all.longest_log2.max(own.longest_log2);
            all.gapless_log2 = all.gapless_log2.min(own.gapless_log2);
        }
    }

    /// The layout for an access and the arithmetic around it, which other accesses will share.
    pub(super) fn shared_layout(&self, pattern: &Pattern) -> Layout {
        let vectors = pattern
            .order
            .first()
            .and_then(|&axis| self.vectors.get(&(pattern.shape.clone(), axis)));
        self.coalesced(pattern, vectors.map_or(0, |all| all.longest_log2.min(all.gapless_log2)))
    }

    /// Shortens the vector before it leaves threads idle.
    fn coalesced(&self, pattern: &Pattern, vector_log2: u32) -> Layout {
        let spare_bits = Bit::all(&pattern.shape).len().saturating_sub(self.thread_bits);
        self.blocked(&pattern.shape, &pattern.order, vector_log2.min(spare_bits as u32))
    }

    /// The layout in which a pipeline's stage is filled. Copies hold no registers, so vectors come
    /// first.
    pub fn copy_layout(&self, pattern: &Pattern, to: StageBuffer) -> Layout {
        // No asynchronous copy is under 4 bytes, so narrower ones pass through registers.
        let is_async = pattern.elem_bytes << pattern.vector_log2 >= 4;
        let vector_log2 = if is_async { pattern.vector_log2 } else { pattern.realigned_log2 };
        let mut layout = self.blocked(&pattern.shape, &pattern.order, vector_log2);
        if self.pipelines[to.pipeline].has_producer() {
            // A producer has few threads. Beyond the lanes that share a cache line, they take the highest
            // bits, which leaves each with a few neighbouring rows whose addresses have much in common.
            let line_lanes =
                ((BANK_ROW_BYTES / pattern.elem_bytes) >> vector_log2).ilog2() as usize;
            let (line, others) = layout.0.split_at_mut(line_lanes.min(LANE_BITS));
            let highest_first = pattern
                .order
                .iter()
                .rev()
                .flat_map(|&axis| Bit::of_axis(&pattern.shape, axis).rev());
            let is_free = |bit: &Bit| {
                !line.contains(&Some(*bit))
                    && (bit.axis != pattern.order[0] || bit.bit >= vector_log2)
            };
            let mut bits = Vec::from_iter(highest_first.filter(is_free).take(others.len()));
            others.iter_mut().for_each(|basis| *basis = bits.pop());
        }
        layout
    }

    /// An accumulator's layout after each four lanes have transposed their words, so that each holds 16 bytes
    /// of a row. That takes shuffles alone. Beside a producer, a store does better with those than through
    /// shared memory, which the stages fill, and whose barriers would make the warpgroups run in step.
    fn transposed_in_quads(
        &self,
        inst: &Inst,
        pattern: &Pattern,
        accumulator: &Layout,
    ) -> Option<Layout> {
        let [upper, top] = [3, 4].map(|bit| Bit::new(1, bit));
        let suits = matches!(inst.op, Op::Store(_))
            && self.has_producer()
            && pattern.order[..] == [1, 0]
            && pattern.elem_bytes == 2
            && pattern.elem_bytes << pattern.vector_log2 == VECTOR_BYTES
            && top.exists_in(&pattern.shape)
            && accumulator.0[..LANE_BITS] == accumulator_lanes(&pattern.shape).0[..]
            && [0, 3, 4].into_iter().all(|bit| accumulator.is_local(Bit::new(1, bit)));
        let mut layout = accumulator.clone();
        (layout.0[0], layout.0[1]) = (Some(upper), Some(top));
        suits.then_some(layout)
    }

    /// `wanted` if the access can go straight to or from it, else the access's own best layout.
    pub(super) fn serve(&self, inst: &Inst, pattern: &Pattern, wanted: &Layout) -> Layout {
        if let Op::AsyncCopy { to, .. } = inst.op {
            return self.copy_layout(pattern, to);
        }
        if self.is_direct(inst, pattern, wanted) || self.staged_span(inst, wanted).is_some() {
            return wanted.clone();
        }
        let transposed = self.transposed_in_quads(inst, pattern, wanted);
        transposed.unwrap_or_else(|| self.coalesced(pattern, pattern.realigned_log2))
    }

    fn is_direct(&self, inst: &Inst, pattern: &Pattern, wanted: &Layout) -> bool {
        let own = self.coalesced(pattern, pattern.realigned_log2);
        let duplicated = wanted.free_mask().count_ones() > own.free_mask().count_ones();
        if duplicated || !pattern.contiguous || matches!(inst.op, Op::Atomic { .. }) {
            return true;
        }
        let axis = pattern.order[0];
        let held = wanted.vector_log2(&pattern.shape, axis);
        let sector_log2 = (SECTOR_BYTES / pattern.elem_bytes).ilog2().max(held + 1);
        let is_lane = |bit| wanted.position(bit).is_some_and(|position| position < LANE_BITS);
        let adjacent = Bit::of_axis(&pattern.shape, axis)
            .filter(|bit| (held..sector_log2).contains(&bit.bit))
            .all(is_lane);
        // A thread's neighbours that need several instructions leave gaps in each. The L1 cache closes those of loads.
        let most = if matches!(inst.op, Op::Load(_)) {
            pattern.realigned_log2.max(2) + 1
        } else {
            pattern.realigned_log2 + 1
        };
        adjacent && held <= most
    }

    /// Which thread makes the access to each element, if the element's index alone decides that.
    pub fn owners(&self, access: &Access, layout: &Layout) -> Option<Owners> {
        let source = |bit: Bit| {
            let mirrors = |&index| bit.bit < self.axes[index].along(bit.axis).aligned_run();
            access.indices.iter().position(mirrors).map(|axis| Bit { axis, ..bit })
        };
        let owners = layout.map(source);
        (owners.free_mask() == layout.free_mask()).then_some(Owners::Threads(owners.0.to_vec()))
    }
}
