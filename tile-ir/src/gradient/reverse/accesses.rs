//! The adjoints of memory accesses. A store's is a load of the output's gradient. A load's is an addition
//! to the input's gradient, or a store if no other load reaches its elements.

use super::Reverse;
use super::cotangent::Cotangent;
use crate::gradient::analysis::{Nest, Sweep};
use crate::gradient::prune::is_write;
use crate::gradient::source::are_counted;
use crate::{
    Access, AtomicOp, CompareOp, Inst, InstId, Kernel, Op, Result, TensorId, UnaryOp, Value,
};

/// Where the gradient of an output is.
#[derive(Clone, Copy)]
pub(crate) struct Seed {
    pub tensor: TensorId,
    /// Whether it is a copy, in which each store's adjoint leaves zeros. An earlier store to the same element
    /// then gets no gradient, and what remains is that of the output's old contents.
    pub is_consumed: bool,
}

/// Where the gradient of an input goes.
#[derive(Clone, Copy)]
pub(crate) struct Sink {
    pub tensor: TensorId,
    /// Whether it is stored, and not added.
    pub is_stored: bool,
}

/// The instructions that access some tensors, and pass a test.
pub(crate) fn accesses(
    kernel: &Kernel,
    tensors: &[TensorId],
    test: impl Fn(&Inst) -> bool,
) -> Vec<InstId> {
    let mut found = Vec::new();
    kernel.walk(Kernel::BODY, &mut |id, inst| {
        found.extend(inst.op.tensor().filter(|it| tensors.contains(it) && test(inst)).map(|_| id));
    });
    found
}

/// Whether a program may write an element of an output and then store to it again. Two programs may not.
pub(crate) fn is_overwritten(nest: &Nest, output: TensorId) -> bool {
    let (kernel, writes) = (nest.kernel, accesses(nest.kernel, &[output], is_write));
    let is_store = |id: &InstId| matches!(kernel.insts[*id].op, Op::Store(_));
    let is_single = |&id: &InstId| {
        let (loops, indices) = (nest.loops(id), nest.access(id).indices);
        let repeats_lanes =
            kernel.common_shape(indices) != kernel.common_shape(&kernel.insts[id].args);
        !repeats_lanes
            && (loops.is_empty() || are_counted(kernel, &loops) && nest.is_distinct(id, &loops))
    };
    let are_apart = |a: InstId, b: InstId| {
        let mut paths = nest.around(a).into_iter().zip(nest.around(b));
        let fork = paths.find(|(a, b)| a != b || kernel.insts[a.0].op != Op::If);
        fork.is_some_and(|(a, b)| a.0 == b.0 && a.1 != b.1)
            || nest.are_disjoint(a, b, nest.bits(&[nest.loops(a), nest.loops(b)].concat()))
    };
    let mut stores = writes.iter().filter(|id| is_store(id));
    stores.any(|store| {
        !is_single(store) || writes.iter().any(|other| other != store && !are_apart(*store, *other))
    })
}

impl Reverse<'_> {
    pub(super) fn write(&mut self, id: InstId, inst: &Inst) -> Result<()> {
        let access = self.nest.access(id);
        let Some(Seed { tensor, is_consumed }) = self.ends.seeds[access.tensor] else {
            return Ok(());
        };
        let is_store = match inst.op {
            Op::Atomic { op: AtomicOp::Add, .. } => false,
            Op::Atomic { op, .. } => {
                let what = format!("an atomic `{}` has no gradient", op.name());
                return Err(self.refusal(inst, &what, "leave this output out of the loss"));
            }
            _ => true,
        };
        if !(self.varied[access.values[0]] || is_store && is_consumed) {
            return Ok(());
        }
        self.effects += usize::from(is_consumed);
        let (indices, mut mask) = (self.r.get_all(access.indices), self.r.get(access.mask));
        // Programs that store the same value in the same place count once.
        let branches =
            self.nest.around(id).into_iter().flat_map(|(parent, _)| &self.r.old.insts[parent].args);
        let deciding = Vec::from_iter(inst.args[..=indices.len()].iter().chain(branches).copied());
        for sweep in
            self.nest.grid().into_iter().filter(|&it| is_store && !self.nest.follow(&deciding, it))
        {
            let Sweep::Grid(axis) = sweep else { continue };
            let program = self.r.b.op(Op::ProgramId(axis), &[]);
            let is_first = self.r.b.test(CompareOp::Eq, program, 0.0);
            mask = self.r.b.and(mask, is_first);
        }
        let b = &mut self.r.b;
        let zero = b.int(b.kernel.signature.tensors[tensor].elem, 0);
        let loaded = match (is_consumed, is_store) {
            (false, _) => b.op(Op::Load(tensor), &[&indices[..], &[mask, zero]].concat()),
            (true, false) => b.atomic(AtomicOp::Load, tensor, &indices, &[mask]),
            (true, true) => b.atomic(AtomicOp::Swap, tensor, &indices, &[mask, zero]),
        };
        let loaded = b.widened(loaded);
        let g =
            if is_consumed { Cotangent::unless_zero(b, loaded) } else { Cotangent::new(loaded) };
        let bounds = self.bounds(access);
        let g = bounds.into_iter().chain([mask]).fold(g, |g, mask| g.known(&self.r.b, mask));
        self.give(access.values[0], g);
        Ok(())
    }

    /// The conditions for an access to lie in its tensor, but for those that always hold.
    fn bounds(&mut self, access: Access) -> Vec<Value> {
        let mut bounds = Vec::new();
        for (axis, &index) in access.indices.iter().enumerate() {
            let (new, b) = (self.r.get(index), &mut self.r.b);
            if !self.nest.is_natural(index) {
                bounds.push(b.test(CompareOp::Ge, new, 0.0));
            }
            if !self.nest.is_below(index, b.kernel.signature.tensors[access.tensor].axes[axis]) {
                let extent = b.extent(access.tensor, axis);
                bounds.push(b.compare(CompareOp::Lt, new, extent));
            }
        }
        bounds
    }

    pub(super) fn load(&mut self, id: InstId, inst: &Inst, g: Cotangent) -> Result<()> {
        let access = self.nest.access(id);
        if self.ends.written[access.tensor] {
            return Err(unrepeatable(self.r.old, inst));
        }
        let (indices, mask) = (self.r.get_all(access.indices), self.r.get(access.mask));
        if self.varied[access.values[0]] {
            let bounds = self.bounds(access);
            let is_loaded = bounds.into_iter().fold(mask, |all, bound| self.r.b.and(all, bound));
            let is_filled = self.r.b.unary(UnaryOp::Not, is_loaded);
            self.give(access.values[0], g.clone().within(&self.r.b, is_filled, true));
        }
        let Some(Sink { tensor, is_stored }) = self.ends.sinks[access.tensor] else {
            return Ok(());
        };
        let (b, shape) = (&mut self.r.b, self.r.old.common_shape(access.indices));
        let is_summed = g.shape(b) != shape;
        let value = g.within(b, mask, true).summed_to(b, &shape).dense(b);
        if is_stored {
            b.store(tensor, &indices, None, value);
        } else {
            // The value is zero outside the mask, which only spares the additions.
            let mask = if is_summed { b.truth(true) } else { mask };
            b.atomic(AtomicOp::Add, tensor, &indices, &[mask, value]);
        }
        Ok(())
    }
}

/// The refusal of a load or an atomic whose result the backward pass cannot get again.
pub(crate) fn unrepeatable(kernel: &Kernel, inst: &Inst) -> crate::Error {
    let name = inst.op.tensor().map_or("", |tensor| &kernel.signature.tensors[tensor].name);
    let what = format!(
        "the gradient needs this value of `{name}`, which the kernel itself may have written"
    );
    super::refusal(kernel, inst, &what, "keep the value in a tile, or read it in a second kernel")
}
