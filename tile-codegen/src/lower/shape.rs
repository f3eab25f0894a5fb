//! Operations that give the same elements other positions. Most only rename registers.

use super::{Lowerer, Tile};
use crate::layout::{Coord, LANE_BITS, Layout};
use crate::path::Path;
use crate::thread::Val;
use tile_ir::{Inst, Op};

impl Lowerer<'_> {
    /// `Broadcast`, `Permute` and `Reshape`.
    pub(super) fn rearrange(&mut self, inst: &Inst, layout: &Layout) -> Tile {
        let (x, ty) = (inst.args[0], self.kernel.ty(inst.results[0]));
        let from = self.kernel.shape(x);
        let vals = match &inst.op {
            Op::Permute(order) => {
                let tile = self.get(x, &layout.unpermuted(order));
                let source = |coord: &Coord| {
                    let mut source = coord.clone();
                    order.iter().zip(coord).for_each(|(&axis, &position)| source[axis] = position);
                    tile.at(&source)
                };
                layout.offsets(&ty.shape).iter().map(source).collect()
            }
            Op::Reshape(_) => match layout.reshaped(&ty.shape, from) {
                Some(source) => {
                    self.report.took(Path::ReshapeRegisters);
                    self.get(x, &source).vals
                }
                None => return self.reshape_through_shared(x, &ty.shape, layout),
            },
            _ => self.get_all(x, &ty.shape, layout),
        };
        Tile::new(ty.elem, &ty.shape, layout, vals)
    }

    /// `Slice` and `Concat`, in a layout whose threads take no bit that the cut would move.
    pub(super) fn cut_or_join(&mut self, inst: &Inst, wanted: &Layout) -> Tile {
        let (ty, block) = (self.kernel.ty(inst.results[0]), self.kernel.common_block(inst));
        let planned = self.plan.layout(inst.args[0]);
        if let Op::Slice { axis, start, .. } = inst.op
            && ty.count() == 1
            && planned.bases().map(|(position, _)| position).max().is_some_and(|it| it < LANE_BITS)
        {
            let (tile, mut coord) =
                (self.get(inst.args[0], &planned), Coord::from_elem(0, ty.shape.len()));
            coord[axis] = start;
            let element = self.read_in_warp(&tile, &coord);
            return Tile::new(ty.elem, &ty.shape, wanted, vec![element]);
        }
        let is_busy = |layout: &Layout| layout.free_mask() == 0;
        let layout = match wanted.project(&block) {
            fitted if fitted == *wanted => fitted,
            _ if is_busy(&planned.project(&block)) => planned,
            _ => wanted.refit(&block),
        };
        let parts: Vec<Tile> = inst.args.iter().map(|&arg| self.get(arg, &layout)).collect();
        self.report.took(if parts.len() == 1 { Path::Slice } else { Path::Concat });
        let element = |mut coord: Coord| match inst.op {
            Op::Slice { axis, start, .. } => {
                coord[axis] += start;
                parts[0].at(&coord)
            }
            Op::Concat { axis } if coord[axis] >= parts[0].shape[axis] => {
                coord[axis] -= parts[0].shape[axis];
                parts[1].at(&coord)
            }
            _ => parts[0].at(&coord),
        };
        Tile::new(
            ty.elem,
            &ty.shape,
            &layout,
            layout.offsets(&ty.shape).into_iter().map(element).collect::<Vec<Val>>(),
        )
    }
}
