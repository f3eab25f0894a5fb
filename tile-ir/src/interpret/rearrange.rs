//! The operations that move a tile's elements.

use super::frame::Frame;
use super::lanes::{Lanes, Walk};
use crate::{Constant, Inst, InstId, Op};

/// A shape as three sides: all before an axis, the axis, and all after it.
pub(super) fn around(shape: &[usize], axis: usize) -> [usize; 3] {
    [shape[..axis].iter().product(), shape[axis], shape[axis + 1..].iter().product()]
}

/// For each element of `index` that is in range: its position, and the one that it names in `target`.
fn indexed(
    index: &Lanes,
    shape: [usize; 3],
    target: usize,
) -> impl Iterator<Item = (usize, usize)> {
    let [_, side, inner] = shape;
    let in_range =
        index.view::<u64>().iter().enumerate().filter(move |(_, at)| **at < target as u64);
    in_range
        .map(move |(i, &at)| (i, (i / (side * inner) * target + at as usize) * inner + i % inner))
}

impl Frame<'_> {
    pub(super) fn rearrange(&mut self, id: InstId, inst: &Inst, out: &mut Lanes) {
        let (kernel, args) = (self.kernel, &inst.args);
        let ty = kernel.ty(inst.results[0]);
        let shape = &ty.shape[..];
        out.resize(ty.elem.bytes(), ty.count());
        let Some(&first) = args.first() else {
            return out.view_mut().iter_mut().zip(0i64..).for_each(|(lane, i)| *lane = i);
        };
        let (x, from) = (self.get(first), kernel.shape(first));
        let walk = Walk::of(from);
        match inst.op {
            _ if shape.is_empty() => out.assign(x),
            Op::Broadcast(_) => out.collect(x, walk, shape),
            Op::Slice { axis, start, .. } => out.collect(x, walk.skip(axis, start), shape),
            Op::Permute(ref order) => {
                let steps =
                    std::array::from_fn(|axis| order.get(axis).map_or(0, |&old| walk.steps[old]));
                out.collect(x, Walk { start: 0, steps }, shape);
            }
            Op::Concat { axis } => {
                let (to, second) = (Walk::of(shape), kernel.shape(args[1]));
                out.copy(to, x, walk, from);
                out.copy(to.skip(axis, from[axis]), self.get(args[1]), Walk::of(second), second);
            }
            Op::Gather { axis } => {
                let mut spare = Lanes::default();
                let index = self.spread(args[1], shape, &mut spare);
                out.fill(x.bytes, ty.count(), 0);
                indexed(index, around(shape, axis), from[axis])
                    .for_each(|(i, at)| out.set(i, x.get(at)));
            }
            Op::Scatter { axis, .. } => {
                let (values, sides) = (self.get(args[2]), around(kernel.shape(args[2]), axis));
                let constant = |bits| Constant { elem: ty.elem, bits };
                out.assign(x);
                for (i, at) in indexed(self.get(args[1]), sides, from[axis]) {
                    let (old, new) = (constant(out.get(at)), constant(values.get(i)));
                    let add = self.plan.functions[id];
                    out.set(at, add.map_or(new, |add| add.on_constants(&[old, new])).bits);
                }
            }
            Op::Tickets => {
                let mut next = x.view::<u32>().to_vec();
                out.fill(x.bytes, ty.count(), u32::MAX.into());
                for (i, at) in indexed(self.get(args[1]), around(shape, 0), from[0]) {
                    out.set(i, next[at].into());
                    next[at] = next[at].wrapping_add(1);
                }
            }
            _ => out.assign(x),
        }
    }
}
