//! Finds the stores that fill a short inner axis one position at a time, so that they can share vectors:
//!
//! ```text
//! out.store((n, 0), red);  out.store((n, 1), green);  out.store((n, 2), blue);  out.store((n, 3), alpha);
//! ```

use super::Plan;
use crate::analysis::usage::{is_arithmetic, is_view};
use crate::facts::StrideFacts;
use tile_ir::{Access, InstId, Kernel, Op, RegionId};

impl Plan<'_> {
    /// The last store of a group makes them all, and the others make none.
    pub(super) fn find_interleaved_stores(&mut self) {
        let mut regions = vec![Kernel::BODY];
        self.kernel.walk(Kernel::BODY, &mut |_, inst| regions.extend(&inst.regions));
        for group in Vec::from_iter(regions.into_iter().flat_map(|region| self.groups_of(region))) {
            self.interleaved.extend(group.iter().map(|&store| (store, Vec::new())));
            self.interleaved.insert(group[group.len() - 1], group);
        }
    }

    fn groups_of(&self, region: RegionId) -> Vec<Vec<InstId>> {
        let (kernel, mut groups, mut open) = (self.kernel, Vec::new(), Vec::new());
        for &id in &kernel.regions[region].insts {
            let inst = &kernel.insts[id];
            match inst.op {
                Op::Store(_) => {
                    if !open.iter().all(|&earlier| self.are_interleaved(earlier, id)) {
                        groups.push(std::mem::take(&mut open));
                    }
                    open.push(id);
                }
                Op::Load(tensor) if !kernel.signature.tensors[tensor].mutable => {}
                _ if is_arithmetic(inst) || is_view(kernel, inst) => {}
                _ => groups.push(std::mem::take(&mut open)),
            }
        }
        groups.push(open);
        groups.retain(|group| group.len() > 1);
        groups
    }

    /// Whether two stores differ only in a constant index on the contiguous axis. Their order is then free.
    fn are_interleaved(&self, first: InstId, second: InstId) -> bool {
        let access =
            |id: InstId| self.kernel.access(&self.kernel.insts[id]).expect("a store is an access");
        let (a, b) = (access(first), access(second));
        let constant =
            |access: &Access, axis: usize| match self.kernel.def(access.indices[axis])?.op {
                Op::Const(constant) => constant.as_int(),
                _ => None,
            };
        let are_neighbours = |axis: usize| {
            self.facts.tensors[a.tensor].strides[axis] == StrideFacts::Unit
                && constant(&a, axis).zip(constant(&b, axis)).is_some_and(|(a, b)| a != b)
        };
        let mut differing = (0..a.indices.len()).filter(|&axis| a.indices[axis] != b.indices[axis]);
        a.tensor == b.tensor
            && a.mask == b.mask
            && differing.next().is_some_and(are_neighbours)
            && differing.next().is_none()
            && self.access_layout(first) == self.access_layout(second)
            && self.peeling.of(&a).or(self.peeling.of(&b)).is_none()
    }
}
