//! Finds the loads of a loop that can be fetched some trips ahead, into a ring in shared memory.

use super::Plan;
use crate::analysis::usage::{MAX_CHAIN, is_arithmetic, is_view};
use rustc_hash::FxHashMap;
use tile_ir::{ElemType, Inst, InstId, Op, Value};

/// A load of more elements than this in each thread would hold too many registers if it went first.
const MAX_EARLY_ELEMENTS: usize = 32;

impl Plan<'_> {
    /// The loads of a `For` that go through its ring.
    pub fn ring_loads(&self, repeat: &Inst) -> Vec<InstId> {
        self.movable_loads(repeat)
            .into_iter()
            .filter(|&id| self.feeds_dot(&self.kernel.insts[id]))
            .collect()
    }

    /// The small loads of a `For` that a trip starts with, so that they arrive while it waits for products.
    pub fn early_loads(&self, repeat: &Inst) -> Vec<InstId> {
        let is_small = |&id: &InstId| {
            self.access_layout(id).local_count(self.kernel.shape(self.kernel.insts[id].results[0]))
                <= MAX_EARLY_ELEMENTS
        };
        self.movable_loads(repeat)
            .into_iter()
            .filter(|&id| !self.feeds_dot(&self.kernel.insts[id]))
            .filter(is_small)
            .collect()
    }

    /// In a `For` with a `Dot`: the loads that no producer makes, whose tensor nothing writes, and
    /// whose addresses follow from the counter alone.
    fn movable_loads(&self, repeat: &Inst) -> Vec<InstId> {
        let kernel = self.kernel;
        let body = &kernel.regions[repeat.regions[0]];
        let is_pure_load = |inst: &Inst| matches!(inst.op, Op::Load(tensor) if !kernel.signature.tensors[tensor].mutable);
        // For the values of this loop, the length of the chain that computes them ahead, if there is one.
        let mut chains: FxHashMap<Value, Option<u8>> =
            body.params[1..].iter().map(|&param| (param, None)).collect();
        let has_dot = body.insts.iter().any(|&id| matches!(kernel.insts[id].op, Op::Dot(_)));
        let mut loads = Vec::new();
        for &id in &body.insts {
            let inst = &kernel.insts[id];
            let longest = inst.args.iter().try_fold(0, |most, arg| {
                Some(chains.get(arg).copied().unwrap_or(Some(0))?.max(most))
            });
            let is_streamed = self.roles.stream_of.contains_key(&id);
            let pure =
                is_arithmetic(inst) || is_view(kernel, inst) || is_pure_load(inst) && !is_streamed;
            let chain =
                longest.filter(|&length| pure && length < MAX_CHAIN).map(|length| length + 1);
            chains.extend(inst.results.iter().map(|&result| (result, chain)));
            loads.extend((chain.is_some() && is_pure_load(inst) && has_dot).then_some(id));
        }
        loads
    }

    /// Whether a load fills with zeros, as an asynchronous copy does, and ends up in a product.
    pub(super) fn feeds_dot(&self, load: &Inst) -> bool {
        let kernel = self.kernel;
        let (ty, fill) = (kernel.ty(load.results[0]), load.args[load.args.len() - 1]);
        let feeds = |user: &Inst, value| {
            let same_size = kernel.ty(value).count() <= 8 * ty.count();
            matches!(user.op, Op::Dot(_)) && user.args[..2].contains(&value) && same_size
        };
        let fills_zero = kernel.constant(fill).is_some_and(|constant| constant.bits == 0);
        fills_zero
            && !ty.is_scalar()
            && ty.elem != ElemType::Bool
            && self.reaches(load.results[0], feeds)
    }
}
