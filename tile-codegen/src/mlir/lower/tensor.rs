//! Loads and stores. No lane reaches memory unless its mask is true and its indices are in range.
//!
//! Adjacent elements are one vector access, which has no mask where a scalar test shows that all its
//! lanes are in. Other elements are gathered or scattered.

use super::Lowering;
use super::element::long_axes;
use super::lanes::{Lanes, Point};
use super::nest::last_axis;
use crate::mlir::emit::Val;
use tile_ir::{Access, BinaryOp, CompareOp, Id, Inst};

pub struct Tensor<'c> {
    /// All from its lowest element to its highest.
    pub memory: Val<'c>,
    /// The offset of element 0.
    pub origin: Val<'c>,
    /// The extent and the stride of each axis.
    pub axes: Vec<(Val<'c>, Val<'c>)>,
}

/// The elements that one step of an access names.
pub struct Reach<'c> {
    pub memory: Val<'c>,
    pub offsets: Lanes<'c>,
    pub mask: Lanes<'c>,
    /// Whether an index varies on an axis whose stride is 1.
    may_be_adjacent: bool,
}

/// How the lanes of an access reach memory.
enum Path<'c> {
    /// All of them, from this offset on.
    Whole(Val<'c>),
    /// Those of the mask, from this offset on or at each of these.
    Masked(Val<'c>),
}

impl<'a, 'c> Lowering<'a, 'c> {
    pub(super) fn access(&self, inst: &'a Inst) -> Access<'a> {
        self.kernel.access(inst).expect("the instruction names a tensor")
    }

    /// The axis of a tile along which an access may reach adjacent elements.
    pub(super) fn access_grain(&self, inst: &Inst) -> Option<usize> {
        let access = self.kernel.access(inst)?;
        let axes = access.indices.iter().zip(&self.params.tensors[access.tensor.index()].axes);
        let unit = axes.filter(|(_, (_, stride))| stride.as_int() == Some(1));
        unit.filter_map(|(&index, _)| long_axes(self.shape(index)).next_back()).max()
    }

    pub(super) fn reach(&mut self, access: &Access, point: &Point<'c>) -> Reach<'c> {
        let (e, Tensor { memory, origin, axes }) =
            (self.e, &self.params.tensors[access.tensor.index()]);
        let (memory, mut offsets, axes) = (*memory, Lanes::from(*origin), axes.clone());
        let (mut mask, mut may_be_adjacent) = (self.element(access.mask, point), false);
        for (&index, (extent, stride)) in access.indices.iter().zip(axes) {
            let index = self.element(index, point);
            let in_range =
                index.unsigned().compare(e, CompareOp::Lt, Lanes::from(extent).unsigned());
            mask = mask.apply(e, BinaryOp::And, in_range);
            offsets = offsets.apply(e, BinaryOp::Add, index.apply(e, BinaryOp::Mul, stride.into()));
            may_be_adjacent |= index.val.lanes > 1 && stride.as_int() == Some(1);
        }
        Reach { memory, offsets, mask, may_be_adjacent }
    }

    /// Chooses among the paths that an access of several lanes can take.
    fn take_path(
        &self,
        reach: &Reach<'c>,
        lanes: usize,
        take: impl Fn(Path<'c>) -> Vec<Val<'c>>,
    ) -> Vec<Val<'c>> {
        let (e, offsets) = (self.e, self.e.splat(reach.offsets.val, lanes));
        match reach.offsets.line {
            Some((first, 1)) => e.branch(reach.mask.all.unwrap_or(e.truth(false)), |is_whole| {
                take(if is_whole { Path::Whole(first) } else { Path::Masked(first) })
            }),
            None if reach.may_be_adjacent => {
                let first = e.pick(offsets, offsets, [0]);
                let strays = e.compare(CompareOp::Ne, offsets, e.count_from(first, lanes));
                e.branch(e.any(strays), |is_apart| {
                    take(Path::Masked(if is_apart { offsets } else { first }))
                })
            }
            _ => take(Path::Masked(offsets)),
        }
    }

    pub(super) fn load(&mut self, inst: &'a Inst, point: &Point<'c>) -> Val<'c> {
        let (e, access) = (self.e, self.access(inst));
        let (reach, fill) = (self.reach(&access, point), self.element(access.values[0], point).val);
        let (memory, mask, offsets) = (reach.memory, reach.mask.val, reach.offsets.val);
        let (elem, fill, lanes) = (fill.elem, e.bitcast(fill, memory.elem), offsets.lanes);
        let loaded = if lanes == 1 {
            let one = e.branch(e.any(mask), |is_read| {
                vec![if is_read { e.load(memory, offsets, 1) } else { e.int(memory.elem, 0) }]
            });
            e.select(mask, one[0], fill)
        } else {
            self.take_path(&reach, lanes, |path| match path {
                Path::Whole(first) => vec![e.load(memory, first, lanes)],
                Path::Masked(offsets) => {
                    vec![e.load_where(memory, offsets, e.splat(mask, lanes), fill)]
                }
            })[0]
        };
        e.bitcast(loaded, elem)
    }

    pub(super) fn store(&mut self, inst: &'a Inst) {
        let (e, access, shape) = (self.e, self.access(inst), self.kernel.common_shape(&inst.args));
        let axis = self.access_grain(inst).or(last_axis(&shape));
        self.transfer(access.values[0], &shape, axis, &mut |this, point, val| {
            let reach = this.reach(&access, point);
            let (memory, mask) = (reach.memory, reach.mask.val);
            let val = e.splat(e.bitcast(val, memory.elem), point.lanes);
            if point.lanes == 1 {
                return e.when(mask, || e.store(memory, reach.offsets.val, val));
            }
            this.take_path(&reach, point.lanes, |path| {
                match path {
                    Path::Whole(first) => e.store(memory, first, val),
                    Path::Masked(offsets) => e.store_where(memory, offsets, mask, val),
                }
                Vec::new()
            });
        });
    }
}
