//! Loads by TMA, and the operands that name a box of a tensor map.

use super::Lowerer;
use crate::facts::{SMALL_INT, StrideFacts};
use crate::layout::Layout;
use crate::output::{NoteKind, Param, TensorMap};
use crate::path::Path;
use crate::sched::{Buffer, CLUSTER_BLOCKS};
use crate::target::Target;
use crate::thread::{Class, Opcode, Operand, Reg, Ty, Val, print};
use std::ops::Range;
use tile_ir::{Access, BinaryOp, ElemType, StageBuffer};

impl Lowerer<'_> {
    pub(super) fn tma_load(&mut self, access: &Access, to: StageBuffer, map: &TensorMap) {
        let buffer = Buffer::at(self.plan.pipelines, to);
        let origin = self.box_origin(access, map);
        let (tile, full) = (self.filling_tile(to), self.filling_mbarrier(to.pipeline));
        // Hopper has only the form for clusters, which sm_120 runs slowly.
        let to_cluster = self.plan.target == Target::Sm90;
        let (rank, is_multicast) = (map.axes.len() as u8, self.is_multicast(to.pipeline));
        let opcode = Opcode::TmaLoad { rank, to_cluster };
        let copy = |this: &mut Self, opcode, rows: Range<usize>, ranks: Option<Operand>| {
            let cursor = this.cursor(&tile, [].into_iter());
            for along in (0..tile.shape[buffer.row_axis]).step_by(map.sides[0]) {
                for across in rows.clone().step_by(map.sides[1]) {
                    let corner =
                        if buffer.row_axis == 0 { [along, across] } else { [across, along] };
                    let to = this.shared_address(&tile, cursor, &corner);
                    let from = this.box_operand(
                        map,
                        &origin,
                        [along, across].map(|it| Val::Imm(it as i64)),
                    );
                    let operands =
                        Vec::from_iter([to, from, full.clone()].into_iter().chain(ranks.clone()));
                    this.b.effect(Val::TRUE, opcode, &operands);
                }
            }
        };
        self.in_tma_thread(|this| {
            // A box counts in full even where it overhangs the tensor.
            let announce =
                [Operand::Name("_".into()), full.clone(), (buffer.bytes() as i64).into()];
            this.b.effect(Val::TRUE, Opcode::MbarrierArriveExpectTx, &announce);
            let rows = tile.shape[1 - buffer.row_axis];
            if !is_multicast {
                return copy(this, opcode, 0..rows, None);
            }
            let length = rows / CLUSTER_BLOCKS;
            for half in 0..CLUSTER_BLOCKS {
                let (loads, ranks) = this.multicast_of_half(half);
                let rows = half * length..(half + 1) * length;
                this.only_if(loads, |this| {
                    copy(this, Opcode::TmaMulticast { rank }, rows, Some(ranks))
                });
            }
        });
        self.report.took(Path::TmaLoad);
        let name = &self.kernel.signature.tensors[access.tensor].name;
        let (width, axis) = (map.swizzle_bytes, buffer.row_axis);
        let partner = self.scheduled.cluster.as_ref().filter(|_| is_multicast);
        let partner =
            partner.map(|it| format!(", multicast to two neighbours on grid axis {}", it.axis));
        self.note(
            NoteKind::Access,
            format!(
                "load {name}: by TMA, in rows of {width} bytes along axis {axis}{}",
                partner.unwrap_or_default()
            ),
        );
        self.note_stages(name, to, "a producer warp");
    }

    /// The position of a tile's first element on each axis of its map. If the mask is false, or an
    /// axis that the map leaves out is out of range, the tile lies beyond the tensor.
    pub(super) fn box_origin(&mut self, access: &Access, map: &TensorMap) -> Vec<Val> {
        let everywhere = Layout::replicated(self.plan.thread_bits);
        let mut first = |value| self.get(value, &everywhere).vals[0];
        let (indices, mut guard) = (
            access.indices.iter().map(|&index| first(index)).collect::<Vec<_>>(),
            first(access.mask),
        );
        guard = self.b.and(guard, self.may_access(access.tensor));
        let strides = &self.plan.facts.tensors[access.tensor].strides;
        for (axis, &index) in
            indices.iter().enumerate().filter(|&(axis, _)| strides[axis] == StrideFacts::Zero)
        {
            let extent = self.axis_extent(self.kernel.signature.tensors[access.tensor].axes[axis]);
            let in_range = self.b.in_range(index, extent);
            guard = self.b.and(guard, in_range);
        }
        let mut origin: Vec<Val> = map.axes.iter().map(|&axis| indices[axis]).collect();
        origin[1] = self.b.select(ElemType::I64, guard, origin[1], Val::Imm(SMALL_INT));
        for position in &mut origin {
            // TMA takes 32 bits. No small extent reaches these limits, so nothing changes.
            *position = self.b.index_binary(BinaryOp::Min, *position, Val::Imm(SMALL_INT));
            *position = self.b.index_binary(BinaryOp::Max, *position, Val::Imm(-SMALL_INT));
        }
        origin
    }

    pub(super) fn box_operand(
        &mut self,
        map: &TensorMap,
        origin: &[Val],
        offsets: [Val; 2],
    ) -> Operand {
        let mut positions = smallvec::SmallVec::new();
        for (axis, &start) in origin.iter().enumerate() {
            let position =
                self.b.add_scaled(start, offsets.get(axis).copied().unwrap_or(Val::Imm(0)), 1);
            let position = self.b.narrow(position);
            positions.push(self.b.reg(position, Class::B32));
        }
        positions.insert(0, self.tensor_map(map));
        Operand::Box(positions)
    }

    /// The generic address of a map among the parameters.
    pub(super) fn tensor_map(&mut self, map: &TensorMap) -> Reg {
        let index = self.maps.iter().position(|other| other == map).unwrap_or_else(|| {
            self.maps.push(map.clone());
            self.maps.len() - 1
        });
        self.params.insert(Param::Map(index));
        let name = Operand::Name(print::param_name(self.kernel, Param::Map(index)).into());
        let address = self.b.pure(Opcode::Mov(Ty::B64), &[name]);
        self.b.pure(Opcode::CvtaParam, &[address.into()])
    }
}
